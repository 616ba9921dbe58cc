"""Gathers what the tarball is built with: conda-forge's GCC for an old glibc, and Debian 12's libraries."""

import getpass
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from package.staging import BUILD, PackagingError, run

GLIBC = "2.28"
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
CONDA_PLATFORMS = {"amd64": "linux-64", "arm64": "linux-aarch64"}
# Their code ends up in the tarball.
SHIPPED = ["libcli11-dev", "libexpected-dev", "libfmt-dev", "libisal2", "libpcap0.8-dev",
           "libtomlplusplus-dev",
           "liburing-dev", "zlib1g-dev"]
ONLY_TO_BUILD = ["libdw-dev", "libelf-dev", "libgmock-dev", "libgtest-dev", "libibverbs-dev", "libibverbs1",
                 "libisal-dev", "librdmacm-dev", "librdmacm1", "libsodium-dev", "linux-libc-dev"]


@dataclass
class Toolchain:
    architecture: str

    @property
    def machine(self) -> str:
        return MACHINES[self.architecture]

    @property
    def is_native(self) -> bool:
        return self.machine == platform.machine()

    @property
    def folder(self) -> Path:
        return BUILD / f"toolchain-{self.architecture}"

    @property
    def libraries(self) -> Path:
        return self.folder / f"debian/usr/lib/{self.machine}-linux-gnu"

    def program(self, name: str) -> Path:
        return self.folder / f"conda/bin/{self.machine}-conda-linux-gnu-{name}"

    def emulator(self) -> list[str]:
        """The words that run one of its programs here."""
        if self.is_native:
            return ["env", f"LD_LIBRARY_PATH={self.libraries}"]
        sysroot = self.folder / f"conda/{self.machine}-conda-linux-gnu/sysroot"
        runtime = next(self.folder.glob("conda/lib/gcc/*/*/libgcc_s.so.1")).parent
        return [f"qemu-{self.machine}-static", "-L", str(sysroot), "-E",
                f"LD_LIBRARY_PATH={self.libraries}:{runtime}"]

    def install_compiler(self) -> None:
        if not shutil.which("micromamba"):
            raise PackagingError(f"the tarball needs micromamba in PATH, for a compiler with glibc {GLIBC}")
        target = CONDA_PLATFORMS[self.architecture]
        run("micromamba", "create", "-qy", "-p", self.folder / "conda", "-c", "conda-forge",
            f"gxx_impl_{target}=14", f"sysroot_{target}={GLIBC}")

    def unpack_libraries(self) -> None:
        """apt keeps its lists here, so the system needs no foreign architecture."""
        if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
            raise PackagingError("build the tarball on Debian 12, whose static libraries suit an old glibc")
        state = self.folder / "apt"
        (state / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", f"-oAPT::Architecture={self.architecture}",
               f"-oAPT::Architectures={self.architecture}",
               f"-oDir::State::Lists={state}/lists", f"-oDir::Cache={state}",
               "-oDir::State::status=/dev/null",
               f"-oAPT::Sandbox::User={getpass.getuser()}"]
        run(*apt, "update")
        run(*apt, "download", *SHIPPED, *ONLY_TO_BUILD, cwd=state)
        for package in state.glob("*.deb"):
            run("dpkg-deb", "--extract", package, self.folder / "debian")
        shutil.rmtree(state)

    def cross_file(self, flags: list[str], link_flags: list[str]) -> Path:
        file = self.folder / "cross.ini"
        if not file.exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            self.unpack_libraries()
            self.install_compiler()
        headers = self.folder / "debian/usr/include"
        flags = [*flags, f"-isystem{headers}", f"-isystem{headers}/{self.machine}-linux-gnu"]
        # Debian's libibverbs is linked only into tests, and has its own idea of glibc.
        link_flags = [*link_flags, f"-L{self.libraries}", "-Wl,--allow-shlib-undefined"]
        cache = ["ccache"] if shutil.which("ccache") else []
        file.write_text(f"""[binaries]
c = {[*cache, str(self.program("gcc"))]}
cpp = {[*cache, str(self.program("g++"))]}
ar = '{self.program("ar")}'
strip = '{self.program("strip")}'
exe_wrapper = {self.emulator()}
[properties]
needs_exe_wrapper = true
[built-in options]
c_args = {flags}
cpp_args = {flags}
c_link_args = {link_flags}
cpp_link_args = {link_flags}
[host_machine]
system = 'linux'
cpu_family = '{self.machine}'
cpu = '{self.machine}'
endian = 'little'
""")
        return file
