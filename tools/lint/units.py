"""Writes a few C++ files that include many between them. Usage: units.py OUTPUT... -- SOURCE...

Sources that declare the same name go into different units.
"""

import sys
from pathlib import Path

from lint.batches import Batch, names_in


def main(outputs: list[Path], sources: list[Path]) -> None:
    units = [Batch([]) for _ in outputs]
    share = -(-len(sources) // len(units))
    for source in sources:
        names = names_in(source)
        # Neighbours read the same headers, so one unit is filled before the next is begun.
        unit = min(units, key=lambda unit: (bool(unit.names & names), len(unit.files) >= share))
        unit.files.append(source)
        unit.names |= names
    for output, unit in zip(outputs, units):
        text = "".join(f'#include "{source}"\n' for source in unit.files)
        if not output.exists() or output.read_text() != text:
            output.write_text(text)


if __name__ == "__main__":
    divider = sys.argv.index("--")
    main([Path(name) for name in sys.argv[1:divider]], [Path(name) for name in sys.argv[divider + 1:]])
