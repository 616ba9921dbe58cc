"""Runs each checker over the files of its language. Any finding is a failure."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lint.layers import violations

ROOT = Path(__file__).resolve().parents[2]
C_SOURCES = {".c", ".cpp"}
C_HEADERS = {".h", ".hpp"}
# Compiler warnings are left to g++, whose flags these are.
TIDY = ["clang-tidy-19", "--quiet", f"--config-file={ROOT}/.clang-tidy", "--extra-arg=-w"]

Command = list[str]


def is_generated(directory: Path) -> bool:
    hidden = directory.name.startswith(".") and directory.name != ".ci"
    return hidden or directory.name == "build-package" or (directory / "meson-private").exists()


def files_under(top: Path) -> list[Path]:
    if not top.is_dir():
        return [top]
    found = []
    for directory, children, names in os.walk(top):
        children[:] = [child for child in children if not is_generated(Path(directory, child))]
        found += [Path(directory, name) for name in names]
    return sorted(path for path in found if path.is_file())


def is_script_for(interpreters: str, path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rf"#!.*\b({interpreters})\b".encode(), file.readline(200)) is not None


def needs_types(path: Path) -> bool:
    return path.is_relative_to("tests/support") or not path.is_relative_to("tests")


def quick_checks(build: Path, files: list[Path]) -> list[Command]:
    c_family = [path for path in files if path.suffix in C_SOURCES | C_HEADERS]
    python = [path for path in files if path.suffix == ".py" or is_script_for("python3", path)]
    shell = [path for path in files if path.suffix == ".sh" or is_script_for("sh|bash", path)]
    checkers = [
        (["clang-format-19", "--dry-run", "--Werror"], c_family),
        (["shellcheck"], shell),
        ([sys.executable, "-m", "flake8"], python),
        ([sys.executable, "-m", "mypy", "--cache-dir", str(build / ".mypy"), "--no-error-summary"],
         [path for path in python if needs_types(path)]),
    ]
    return [[*checker, *map(str, paths)] for checker, paths in checkers if paths]


def keeps_layering(files: list[Path]) -> bool:
    found = [line for path in files if path.suffix in C_SOURCES | C_HEADERS
             for line in violations(path, path.read_text())]
    print(*(line + "\n" for line in found), sep="", end="", flush=True)
    return not found


def passes(command: Command) -> bool:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stdout), end="", flush=True)
    return result.returncode == 0


def units_for(build: Path, files: list[Path]) -> list[Path]:
    """The build joins sources into units, and clang-tidy saves as much time by that as the compiler does."""
    unit_of: dict[Path, Path] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = build / entry["file"]
        if "-unity" in unit.name:
            for source in re.findall(r"#include ?<(.*)>", unit.read_text()):
                unit_of.setdefault(Path(source).resolve(), unit)
    return list(dict.fromkeys(unit_of.get(path.resolve(), path) for path in files))


def main(build: Path, named: list[Path]) -> int:
    for path in named:
        if not path.exists() or not path.is_relative_to(ROOT):
            print(f"tools/dev: {path} is not a file of the project", file=sys.stderr)
            return 2
    files = [path.relative_to(ROOT) for top in named or [ROOT] for path in files_under(top)]
    os.chdir(ROOT)
    # A header is checked with the sources that include it, and by itself only when it is named.
    tidied = [path for path in files
              if path.suffix in C_SOURCES or (path.suffix in C_HEADERS and ROOT / path in named)]
    with ThreadPoolExecutor(int(os.environ.get("JOBS", len(os.sched_getaffinity(0))))) as pool:
        results = [keeps_layering(files), *pool.map(passes, quick_checks(build, files))]
        units = units_for(build, tidied)
        results += pool.map(passes, ([*TIDY, "-p", str(build), str(unit)] for unit in units))
    print(f"lint: {len(files)} files: {'no findings' if all(results) else 'FAILED'}")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(name).resolve() for name in sys.argv[2:]]))
