# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""make install and make uninstall. PREFIX and DESTDIR come in the environment, as they are."""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from stage import DOC, LIB, SHARE, stage

# What was installed. Nothing else is ever removed.
MANIFEST = SHARE / "manifest"


def read_manifest(root: Path) -> set[Path]:
    manifest = root / MANIFEST
    return set(map(Path, manifest.read_text().splitlines())) if manifest.exists() else set()


def write_manifest(root: Path, names: set[Path]) -> None:
    (root / MANIFEST).write_text("".join(f"{name}\n" for name in sorted(names)))


def remove(root: Path, names: set[Path]) -> None:
    """Remove the files, and those of our own folders that this empties."""
    for name in names:
        with suppress(FileNotFoundError, IsADirectoryError):
            (root / name).unlink()
    for folder in sorted({folder for name in names for folder in name.parents}, reverse=True):
        if any(folder.is_relative_to(ours) for ours in (DOC, LIB, SHARE)):
            with suppress(OSError):
                (root / folder).rmdir()


def install(root: Path, prefix: Path) -> None:
    os.umask(0o022)
    (root / SHARE).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        stage(tree, prefix)
        names = {p.relative_to(tree) for p in tree.rglob("*") if p.is_symlink() or p.is_file()}
        remove(root, read_manifest(root) - names)
        # The list comes first, so that an install that is interrupted can be removed too.
        write_manifest(root, names)
        for name in names:
            target = root / name
            target.parent.mkdir(parents=True, exist_ok=True)
            # A target that is running keeps the old file.
            target.unlink(missing_ok=True)
            shutil.copy(tree / name, target, follow_symlinks=False)


def uninstall(root: Path) -> None:
    names = read_manifest(root)
    if not names:
        sys.exit(f"Nothing is installed in {root}. Give the PREFIX and DESTDIR of make install.")
    remove(root, names)
    remove(root, {MANIFEST})


def main() -> None:
    if not os.environ["PREFIX"]:
        sys.exit("PREFIX is empty. Name a folder, or leave it out for /usr/local.")
    prefix = Path(os.path.abspath(os.path.expanduser(os.environ["PREFIX"])))
    root = Path(os.path.expanduser(os.environ.get("DESTDIR", "")) + str(prefix))
    try:
        if sys.argv[1] == "install":
            install(root, prefix)
        else:
            uninstall(root)
    except OSError as error:
        sys.exit(f"Cannot {sys.argv[1]} in {root}: {error}. Choose another PREFIX, or use sudo.")


if __name__ == "__main__":
    main()
