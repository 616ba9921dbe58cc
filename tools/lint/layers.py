"""Holds the layering: a folder includes only itself and the folders that it rests on."""

import re
from pathlib import Path

# What each folder rests on directly. It may include whatever those may.
RESTS_ON: dict[str, list[str]] = {
    "core": [],
    "mpa": ["core"],
    "ddp_rdmap": ["mpa"],
    "roce": ["core"],
    "trace": ["core"],
    "transport": ["core"],
    "provider/abi": ["core"],
    "provider/shim": ["provider/abi"],
    "provider/weftdv": ["provider/abi"],
    "provider/host": ["provider/shim"],
    "provider/engine": ["provider/host", "transport"],
    "provider/automatic": ["provider/engine"],
    "provider/iwarp": ["provider/engine", "ddp_rdmap"],
    "provider/roce": ["provider/engine", "roce"],
    "provider/verbs": ["provider/engine"],
    "provider/check": ["provider/verbs", "mpa"],
    "provider/cm": ["provider/check"],
    "provider/stat": ["provider/cm"],
    "provider/trace": ["provider/verbs", "ddp_rdmap", "roce", "trace"],
    "provider/fault": ["provider/trace"],
    "provider": ["provider/automatic", "provider/fault", "provider/iwarp", "provider/roce", "provider/stat"],
    "tools/cli": ["provider/host", "ddp_rdmap", "roce", "trace", "transport"],
}


def layer_of(path: Path) -> str | None:
    return next((str(folder) for folder in path.parents if str(folder) in RESTS_ON), None)


def reachable_from(layer: str) -> set[str]:
    return {layer}.union(*map(reachable_from, RESTS_ON[layer]))


def violations(path: Path, text: str) -> list[str]:
    """`path` is relative to the project's root."""
    layer = layer_of(path)
    if layer is None:
        return []
    return [f"{path}: {layer}/ may not include {name}; tools/lint/layers.py says what it rests on"
            for name in re.findall(r'(?m)^#include "(\w+/.*)"', text)
            if layer_of(Path(name)) not in reachable_from(layer)]
