# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A folder of secrets, laid out and renewed as Kubernetes does it."""

import shutil
import tempfile
from pathlib import Path


def publish(folder, mode=0o644, **entries):
    """Replace all entries in one step. Returns their paths, which are links through ..data."""
    folder.mkdir(exist_ok=True)
    old = list(folder.glob("..version*"))
    version = Path(tempfile.mkdtemp(prefix="..version", dir=folder))
    for name, content in entries.items():
        (version / name).write_bytes(content)
        (version / name).chmod(mode)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").rename(folder / "..data")
    for path in old:
        shutil.rmtree(path)
    return {name: folder / name for name in entries}
