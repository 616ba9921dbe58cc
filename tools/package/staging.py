"""Configures, builds and installs weft into a directory that is then packed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = SOURCE / "build-package"
# Debian 12's dpkg-buildflags, with bindnow. The other flags are CI's, so what is shipped is what was tested.
HARDENING = "-fstack-protector-strong -D_FORTIFY_SOURCE=2 -Wformat -Werror=format-security"
LINK_HARDENING = "-Wl,-z,relro,-z,now"


class PackagingError(Exception):
    pass


def run(*command: object, cwd: Path = SOURCE) -> None:
    subprocess.run([str(word) for word in command], cwd=cwd, check=True, stdout=sys.stderr, umask=0o022)


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], cwd=SOURCE, text=True).strip()


def version(build: Path) -> str:
    return str(json.loads(output_of("meson", "introspect", "--projectinfo", build))["version"])


def empty_directory(name: str) -> Path:
    shutil.rmtree(BUILD / name, ignore_errors=True)
    (BUILD / name).mkdir(parents=True)
    return BUILD / name


def install(build: Path, destination: Path, options: list[str]) -> None:
    again = ["--reconfigure"] if (build / "build.ninja").exists() else []
    run("meson", "setup", *again, build, "-Dtests=false", "--prefix=/usr", *options)
    targets = json.loads(output_of("meson", "introspect", "--targets", build))
    # Of the tests, only these compile against an old glibc. `tools/dev fresh-root` runs them.
    wanted = [os.path.relpath(target["filename"][0], build) for target in targets
              if target["installed"] or target["name"].endswith("_test")]
    run("ninja", "-C", build, "-j", os.environ.get("JOBS", len(os.sched_getaffinity(0))), *wanted)
    run("meson", "install", "-C", build, "--no-rebuild", "--quiet", "--strip", "--destdir", destination)
    documents = destination / "usr/share/doc/weft"
    shutil.copytree(SOURCE / "docs", documents / "docs")
    shutil.copy(SOURCE / "README.md", documents)
