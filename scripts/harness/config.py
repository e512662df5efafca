# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The files that an SPDK process is started with: its JSON config, keys and disk images."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
TIB = 1 << 40
BLOCK = 4 * KIB

Call = dict[str, Any]


def call(method: str, /, **params: Any) -> Call:
    return {"method": method, "params": params}


def malloc_bdev(name: str, size: int) -> Call:
    return call("bdev_malloc_create", name=name, num_blocks=size // BLOCK, block_size=BLOCK)


def aio_bdev(name: str, image: Path) -> Call:
    return call("bdev_aio_create", name=name, filename=str(image), block_size=BLOCK)


def file_key(name: str, path: Path) -> Call:
    return call("keyring_file_add_key", name=name, path=str(path))


def write_config(path: Path, calls: Iterable[Call]) -> Path:
    """SPDK makes the calls in order. Each is filed under the subsystem that starts its name."""
    subsystems = [{"subsystem": c["method"].split("_")[0], "config": [c]} for c in calls]
    path.write_text(json.dumps({"subsystems": subsystems}, indent=1))
    return path


def write_key(path: Path, content: bytes) -> Path:
    """The file keyring accepts only a file that no one else can read."""
    path.touch(mode=0o600)
    path.write_bytes(content)
    return path


def sparse_file(path: Path, size: int) -> Path:
    path.write_bytes(b"")
    os.truncate(path, size)
    return path


@contextmanager
def sparse_memory_file(size: int) -> Iterator[Path]:
    """One that may be larger than a file system allows. Other processes can open the path."""
    with open(os.memfd_create("sparse"), "wb") as file:
        file.truncate(size)
        yield Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
