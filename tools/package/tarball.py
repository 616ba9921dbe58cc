"""Packs a tree that runs from any directory, and needs no library but glibc's and rdma-core's."""

import os
import platform
import re
import shutil
from pathlib import Path

from package.staging import SOURCE, PackagingError, empty_directory, install, output_of, run, version

# glibc needs libgcc_s itself, to cancel a thread, and a process must have only one unwinder.
FROM_THE_HOST = re.compile(r"(libc|libm|libgcc_s|libibverbs|librdmacm)\.so|ld-linux")
# The Debian packages whose code is in the programs and libraries themselves.
LINKED_STATICALLY = ["libcli11-dev", "libexpected-dev", "libfmt-dev", "libpcap0.8-dev", "libstdc++6",
                     "libtomlplusplus-dev"]


def is_elf(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.read_bytes().startswith(b"\x7fELF")


def bundle_libraries(top: Path) -> set[Path]:
    """A copy gets a name of its own, so that it never stands in for a library that the application loads."""
    private = top / "lib/weft"
    originals = set()
    waiting = [path for path in top.rglob("*") if is_elf(path)]
    while waiting:
        file = waiting.pop()
        found = dict(re.findall(r"(\S+) => (/\S+)", output_of("ldd", file)))
        for name in output_of("patchelf", "--print-needed", file).split():
            if FROM_THE_HOST.match(name):
                continue
            if name.startswith("libstdc++"):
                raise PackagingError(f"{file.name} needs {name}: link its C++ libraries statically, "
                                     "in tools/package/meson.build")
            copy = private / name.replace("lib", "libweft-", 1)
            if not copy.exists():
                originals.add(Path(found[name]).resolve())
                shutil.copy(found[name], copy)
                run("patchelf", "--set-soname", copy.name, copy)
                waiting.append(copy)
            run("patchelf", "--replace-needed", name, copy.name, file)
            run("patchelf", "--set-rpath", f"$ORIGIN/{os.path.relpath(private, file.parent)}", file)
    return originals


def copy_licences(top: Path, bundled: set[Path]) -> None:
    documents = top / "share/doc/weft"
    shutil.copy(SOURCE / "LICENSE", documents)
    (documents / "third-party").mkdir()
    owners = [output_of("dpkg-query", "--search", f"*/{path.name}").partition(":")[0] for path in bundled]
    for package in LINKED_STATICALLY + owners:
        shutil.copy(f"/usr/share/doc/{package}/copyright", documents / "third-party" / package)


def make(output: Path, options: list[str]) -> None:
    work = empty_directory("tarball")
    install(work, ["--libdir=lib", "-Ddpdk=disabled", "-Dself_contained=true", "-Dpkgconfig.relocatable=true",
                   *options])
    top = (work / "usr").rename(work / f"weft-{version()}")
    copy_licences(top, bundle_libraries(top))
    # No test runs on these links, so a tarball that cannot move data is not made.
    run(top / "bin/weft", "doctor")
    run("tar", "--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--mode=go=u,go-w",
        "--file", output / f"{top.name}-linux-{platform.machine()}.tar.gz", top.name, cwd=work)
