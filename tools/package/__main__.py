"""Builds the Debian packages, or a tarball. Further arguments are passed on to `meson setup`."""

import subprocess
import sys

from package import debian_packages, tarball
from package.staging import BUILD, PackagingError, output_of
from package.toolchain import MACHINES


def main(job: str, options: list[str]) -> None:
    output = BUILD / "dist"
    output.mkdir(parents=True, exist_ok=True)
    if job == "package":
        for old in output.glob("*.deb"):
            old.unlink()
        debian_packages.make(output, options)
    else:
        is_named = options and not options[0].startswith("-")
        architecture = options.pop(0) if is_named else output_of("dpkg", "--print-architecture")
        if architecture not in MACHINES:
            raise PackagingError(f"there is no tarball for '{architecture}': choose {' or '.join(MACHINES)}")
        tarball.make(output, architecture, options)
    print(*sorted(output.iterdir()), sep="\n")


if __name__ == "__main__":
    try:
        main(sys.argv[1], sys.argv[2:])
    except (PackagingError, subprocess.CalledProcessError) as error:
        sys.exit(f"tools/dev: {error}")
