"""Packs a tree that runs from any directory, and needs no library but glibc's and rdma-core's."""

import os
import re
import shutil
from pathlib import Path

from package.staging import (BUILD, HARDENING, LINK_HARDENING, SOURCE, PackagingError, empty_directory,
                             install, output_of, run, version)
from package.toolchain import GLIBC, SHIPPED, Toolchain

# glibc needs libgcc_s itself, to cancel a thread, and a process must have only one unwinder.
FROM_THE_HOST = re.compile(r"(libc|libm|libdl|libpthread|librt|libgcc_s)\.so|ld-linux")
# Debian has no static ISA-L.
BUNDLED = "libisal.so.2"


def programs_in(top: Path) -> list[Path]:
    return [path for path in top.rglob("*")
            if path.is_file() and not path.is_symlink() and path.read_bytes().startswith(b"\x7fELF")]


def bundle_library(top: Path, toolchain: Toolchain) -> None:
    """The copy is renamed, so that it never stands in for a library that the application loads."""
    copy = top / "lib/weft" / BUNDLED.replace("lib", "libweft-", 1)
    shutil.copy(toolchain.libraries / BUNDLED, copy)
    run("patchelf", "--set-soname", copy.name, copy)
    for file in programs_in(top):
        run("patchelf", "--remove-rpath", file)
        for name in output_of("patchelf", "--print-needed", file).split():
            if name == BUNDLED:
                run("patchelf", "--replace-needed", name, copy.name, file)
                run("patchelf", "--set-rpath", f"$ORIGIN/{os.path.relpath(copy.parent, file.parent)}", file)
            elif not FROM_THE_HOST.match(name):
                raise PackagingError(f"{file.name} needs {name}: link it statically")


def check_glibc_versions(top: Path, toolchain: Toolchain) -> None:
    for file in programs_in(top):
        versions = output_of(toolchain.program("readelf"), "--version-info", file)
        for needed in re.findall(r"GLIBC_([\w.]+)", versions):
            if not needed[0].isdigit() or int(needed.split(".")[1]) > int(GLIBC.split(".")[1]):
                raise PackagingError(f"{file.name} needs GLIBC_{needed}, and the tarball promises {GLIBC}")


def copy_licences(top: Path, toolchain: Toolchain) -> None:
    documents = top / "share/doc/weft"
    shutil.copy(SOURCE / "LICENSE", documents)
    (documents / "third-party").mkdir()
    for package in SHIPPED:
        shutil.copy(toolchain.folder / f"debian/usr/share/doc/{package}/copyright",
                    documents / "third-party" / package)
    shutil.copy("/usr/share/doc/libstdc++6/copyright", documents / "third-party/libstdc++")


def make(output: Path, architecture: str, options: list[str]) -> None:
    toolchain = Toolchain(architecture)
    build = BUILD / architecture
    work = empty_directory("tarball-" + architecture)
    cross_file = toolchain.cross_file(HARDENING.split(), [LINK_HARDENING])
    install(build, work, ["--cross-file", str(cross_file), "--libdir=lib", "-Dself_contained=true", *options])
    top = (work / "usr").rename(work / f"weft-{version(build)}")
    bundle_library(top, toolchain)
    check_glibc_versions(top, toolchain)
    copy_licences(top, toolchain)
    # A tarball that cannot move data is not made. A foreign one is tried by `tools/dev fresh-root`.
    if toolchain.is_native:
        run(top / "bin/weft", "doctor")
    run("tar", "--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--mode=go=u,go-w",
        "--file", output / f"{top.name}-linux-{toolchain.machine}.tar.gz", top.name, cwd=work)
