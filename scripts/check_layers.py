#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""Check the layers of lib/. docs/contributing.md says what belongs in each."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. A folder may use those on earlier lines, and not its neighbours on one line.
LAYERS = [
    ["util"],
    ["crypto"],
    ["anchor"],
    ["engine"],
    ["engine/ondisk", "machine"],
    ["engine/runtime"],
    ["engine/device"],
    ["engine/merkle", "engine/journal"],
    ["engine/alloc"],
    ["engine/mapping"],
    ["engine/commit"],
    ["engine/channel"],
    ["engine/maintenance"],
    ["engine/volume"],
    ["posix"],
    ["fs"],
    ["fs/ondisk"],
    ["fs/store"],
    ["fs/index"],
    ["fs/core"],
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
LONGEST_CIRCLE = 5


def upward_uses(sources: dict[Path, str], uses: dict[Path, set[Path]]) -> Iterator[str]:
    for path, text in sources.items():
        level = LEVELS.get(str(path.parent))
        if level is None:
            yield f"{path}: its folder is not among the LAYERS of {Path(__file__).name}"
            continue
        included = {Path(name) for name in re.findall(r'^#include "(.*)"', text, re.MULTILINE)}
        for other in sorted(included | uses[path]):
            if ".." in other.parts:
                yield f"{path}: includes {other}; name it from the top of lib"
            elif other.parent != path.parent and LEVELS.get(str(other.parent), -1) >= level:
                yield f"{path}: uses {other}, which is not in a lower layer"
        if LEVELS["engine"] < level < LEVELS["engine/volume"] and "struct pac_volume" in text:
            yield f"{path}: only engine/volume may see struct pac_volume"


def foreign_stores(sources: dict[Path, str]) -> Iterator[str]:
    """A part stores to another's fields only to set a hook, whose name begins with on_."""
    volume = sources[Path("engine/volume/volume.h")]
    fields = volume[volume.index("struct pac_superblock sb;") : volume.index("pac_done_fn done;")]
    parts = "|".join(re.findall(r"struct \w+ (\w+)(?:\[\w+\])?;", fields)[1:])
    for path, text in sources.items():
        if len(path.parts) != 3 or path.parts[0] != "engine":
            continue
        others = [rf"(?!layout)\w+->(?:{parts})(?:\[[^]]*\])?"]
        if path.parent.name != "runtime":
            others.append(r"rt(?:->|\.)(?:health|lease|gate)")
        # A local pointer to a part is foreign, unless the file's own functions take that part.
        for kind, name in re.findall(rf"struct (\w+) \*(\w+) = &?\w+->(?:{parts});", text):
            if not re.search(rf"^pac_\w+\(struct {kind} ", text, re.MULTILINE):
                others.append(name)
        field = rf"\b(?:{'|'.join(others)})(?:->|\.)(?!on_)[\w.\[\]]+"
        store = rf"{field}\s*(?:(?:[-+*/%|&^]|<<|>>)?=(?!=)|\+\+|--)|(?:\+\+|--){field}"
        for found in re.findall(store, text):
            yield f"{path}: '{found}' stores to a field of another part"


def circles(uses: dict[Path, set[Path]]) -> Iterator[str]:
    reached = {path: set(others) for path, others in uses.items()}
    for via in reached:
        for others in reached.values():
            if via in others:
                others |= reached[via]
    groups = {
        frozenset(o for o in others if path in reached[o]) for path, others in reached.items()
    }
    for group in groups:
        if len(group) > LONGEST_CIRCLE:
            yield f"{min(group)}: is in a circle of calls with {sorted(map(str, group))[1:]}"


def main() -> int:
    root = Path(sys.argv[1])
    sources = {
        path.relative_to(root): re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        for path in sorted(root.glob("**/*.[ch]"))
    }
    # SPDK's style puts a function's name at the start of the line that defines it.
    homes = {
        name: path
        for path, text in sources.items()
        if path.suffix == ".c"
        for name in re.findall(r"^(pac(?:fs)?_\w+)\(", text, re.MULTILINE)
    }
    # A header only declares.
    uses = {
        path: {homes[name] for name in re.findall(r"\bpac\w+\b(?! ?\*)", text) if name in homes}
        if path.suffix == ".c"
        else set()
        for path, text in sources.items()
    }
    faults = [*upward_uses(sources, uses), *foreign_stores(sources), *circles(uses)]
    for fault in faults:
        print(f"{root}/{fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
