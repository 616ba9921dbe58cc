"""`tools/dev lint`: runs each checker over the files of its language. Any finding is a failure."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
C_SOURCES = {".c", ".cpp"}
C_HEADERS = {".h", ".hpp"}

Command = list[str]


def is_generated(directory: Path) -> bool:
    hidden = directory.name.startswith(".") and directory.name != ".ci"
    return hidden or (directory / "meson-private").exists()


def files_under(top: Path) -> list[Path]:
    if not top.is_dir():
        return [top]
    found = []
    for directory, children, names in os.walk(top):
        children[:] = [child for child in children if not is_generated(Path(directory, child))]
        found += [Path(directory, name) for name in names]
    return sorted(found)


def is_script_for(interpreters: str, path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rf"#!.*\b({interpreters})\b".encode(), file.readline(200)) is not None


def needs_types(path: Path) -> bool:
    return path.is_relative_to("tests/support") or not path.is_relative_to("tests")


def tidy_commands(build: Path, files: list[Path]) -> list[Command]:
    # Compiler warnings are left to g++, whose flags these are.
    tidy = ["clang-tidy-19", "--quiet", "-p", str(build), "--extra-arg=-w"]
    return [[*tidy, str(path)] for path in files]


def plan(build: Path, files: list[Path], everything: bool) -> list[Command]:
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
    commands = [[*checker, *map(str, paths)] for checker, paths in checkers if paths]
    # Over the whole project, headers are checked with the sources that include them.
    tidied = [path for path in c_family if path.suffix in C_SOURCES or not everything]
    return commands + tidy_commands(build, tidied)


def passes(command: Command) -> bool:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=ROOT)
    if result.returncode != 0:
        print(re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stdout), end="", flush=True)
    return result.returncode == 0


def main(build: Path, named: list[Path]) -> int:
    for path in named:
        if not path.exists() or not path.is_relative_to(ROOT):
            print(f"tools/dev: {path} is not a file of the project", file=sys.stderr)
            return 2
    files = [path.relative_to(ROOT) for top in named or [ROOT] for path in files_under(top)]
    os.chdir(ROOT)
    with ThreadPoolExecutor(int(os.environ.get("JOBS", len(os.sched_getaffinity(0))))) as pool:
        results = list(pool.map(passes, plan(build, files, everything=not named)))
    print(f"lint: {results.count(False)} of {len(results)} checks failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(name).resolve() for name in sys.argv[2:]]))
