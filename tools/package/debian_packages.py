"""Has debhelper split an installed tree into packages, and lintian check them."""

import email.utils
import re
import shutil
from pathlib import Path

from package.staging import (BUILD, HARDENING, LINK_HARDENING, SOURCE, empty_directory, install, output_of,
                             run, version)


def write_changelog(debian: Path, release: str) -> None:
    maintainer = re.findall(r"(?m)^Maintainer: (.*)", (debian / "control").read_text())[0]
    (debian / "changelog").write_text(
        f"weft ({release}) unstable; urgency=medium\n\n"
        f"  * Built from the source of weft {release}.\n\n"
        f" -- {maintainer}  {email.utils.formatdate(localtime=True)}\n")


def make(output: Path, options: list[str]) -> None:
    work = empty_directory("debian") / "weft"
    multiarch = output_of("dpkg-architecture", "--query", "DEB_HOST_MULTIARCH")
    build = BUILD / "system"
    install(build, work / "installed", [
        f"--libdir=lib/{multiarch}", "-Ddpdk=enabled", "-Dpkgconfig.relocatable=false",
        f"-Dc_args={HARDENING}",
        f"-Dcpp_args={HARDENING}", f"-Dcpp_link_args={LINK_HARDENING}", *options])
    debian = shutil.copytree(SOURCE / "tools/package/debian", work / "debian")
    shutil.copy(SOURCE / "LICENSE", debian / "copyright")
    write_changelog(debian, version(build))
    run("dpkg-buildpackage", "--build=binary", "--no-sign", cwd=work)
    run("lintian", "--allow-root", "--fail-on", "error", *work.parent.glob("*.changes"))
    for package in work.parent.glob("*.deb"):
        shutil.copy(package, output)
