# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The kinds of volume that tests run over, and a way for many volumes to share one target."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness.volume import Volume

# Not the whole product: every tree, every pair of mode and cipher, and the DMT in both modes.
# Each kind of leaves has both modes, and the default tree.
VARIANTS = {
    f"{tree}{arity}-{leaves}-{mode}-{cipher}": {
        "tree": tree,
        "arity": arity,
        "leaves": leaves,
        "update_mode": mode,
        "cipher": cipher,
    }
    for tree, arity, leaves, mode, cipher in (
        ("balanced", 2, "sha-256", "sync", "aes-256-gcm"),
        ("balanced", 4, "sha-256", "async", "aes-128-gcm"),
        ("balanced", 8, "aes-gcm", "sync", "none"),
        ("balanced", 16, "sha-256", "async", "none"),
        ("balanced", 32, "sha-256", "sync", "aes-128-gcm"),
        ("balanced", 64, "aes-gcm", "async", "aes-128-gcm"),
        ("balanced", 128, "aes-gcm", "async", "aes-256-gcm"),
        ("balanced", 128, "sha-256", "async", "aes-256-gcm"),
        ("dmt", 2, "sha-256", "async", "aes-256-gcm"),
        ("dmt", 2, "aes-gcm", "sync", "none"),
    )
}
DMT_VARIANTS = [name for name, params in VARIANTS.items() if params["tree"] == "dmt"]


def settings(volume):
    (bdev,) = volume.target.call("bdev_get_bdevs", name=volume.name)
    return bdev["driver_specific"]["pac"]


def close_if_open(volume):
    if any(stats["name"] == volume.name for stats in volume.target.call("bdev_pac_get_stats")):
        volume.close()


@contextmanager
def lodger(target, base_size, **params):
    """A volume, not yet formatted, that leaves nothing in the target. It seals only when asked."""
    with tempfile.TemporaryDirectory(prefix="pac_e2e.") as path:
        folder = Path(path)
        volume = Volume(folder, base_size, f"pac{folder.suffix}", seal_interval_ms=0, **params)
        volume.attach(target)
        try:
            yield volume
        finally:
            close_if_open(volume)
            volume.detach()
