"""Copies a build to where an unprivileged user can run it: the checkout may be closed to others."""

import os
import shutil
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = SOURCE / os.environ.get("BUILD_DIR", "build")

# Root runs the programs under test as nobody.
IS_ROOT = os.geteuid() == 0
USER_ID = 65534 if IS_ROOT else os.geteuid()


def make_user_directory(path: Path) -> Path:
    path.mkdir()
    path.chmod(0o755)
    if IS_ROOT:
        os.chown(path, USER_ID, USER_ID)
    return path


def copy_for_everyone(source: Path, target: Path) -> Path:
    """Copies a file or a tree, without the build's intermediate files."""
    if source.is_dir():
        intermediate = shutil.ignore_patterns("*.p", "*.a", "*.gch", "meson-*", ".*", "__pycache__")
        shutil.copytree(source, target, symlinks=True, ignore=intermediate)
    else:
        shutil.copy(source, target)
    for path in [target, *target.rglob("*")]:
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    return target
