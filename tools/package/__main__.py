"""Builds weft once, and links and packs it twice. Arguments are passed on to `meson setup`."""

import shutil
import subprocess
import sys

from package import debian_packages, tarball
from package.staging import BUILD, PackagingError


def main(options: list[str]) -> None:
    output = BUILD / "dist"
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir(parents=True)
    debian_packages.make(output, options)
    tarball.make(output, options)
    print(*sorted(output.iterdir()), sep="\n")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (PackagingError, subprocess.CalledProcessError) as error:
        sys.exit(f"tools/dev: {error}")
