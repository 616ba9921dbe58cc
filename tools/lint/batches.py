"""Groups C++ sources so that clang-tidy can read several as one unit.

Nearly all of its time goes into the standard headers, which a group reads once.
"""

import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

MOST_FILES = 16

# In formatted code, what starts a line is declared at namespace scope. This finds its unqualified name.
_DECLARATION = re.compile(
    r"(?m)^(?!namespace|using namespace)[\w\[][^\n(={]*?(?<![\w:])(\w+)(?: final)? ?(?:[(={;[]|: )")


@dataclass
class Batch:
    flags: list[str]
    files: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def _flags_by_file(build: Path) -> dict[Path, list[str]]:
    """Each file's compile flags, without those that only name its own target or output."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"].partition(" -MD ")[0])
        first_flag = next(index for index, word in enumerate(words) if word.startswith("-"))
        path = (build / entry["file"]).resolve()
        flags[path] = [word for word in words[first_flag:] if not word.endswith(".p")]
    return flags


def names_in(path: Path) -> set[str]:
    return {name for name in _DECLARATION.findall(path.read_text()) if not name.isupper()}


def group(build: Path, files: list[Path]) -> list[Batch]:
    """Files share a batch if they have the same flags and declare no name in common."""
    flags_by_file = _flags_by_file(build)
    batches: list[Batch] = []
    for path in files:
        flags = flags_by_file.get(path.resolve(), []) if path.suffix == ".cpp" else []
        names = names_in(path)
        for batch in batches:
            if flags and batch.flags == flags and len(batch.files) < MOST_FILES and not batch.names & names:
                break
        else:
            batch = Batch(flags)
            batches.append(batch)
        batch.files.append(path)
        batch.names |= names
    return sorted(batches, key=lambda batch: -len(batch.files))
