# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The check that a refused bdev_pac_create changed nothing and kept nothing."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

import image
from harness.jsonrpc import RpcError
from harness.process import wait_for


def holdings(target):
    """Threads, descriptors with their locks, bdevs, claims and references to keys."""
    process = Path(f"/proc/{target.pid}")
    held = Counter({"thread": len(os.listdir(process / "task"))})
    for fd in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            # The socket of the last RPC may not be closed yet.
            if not (what := os.readlink(fd)).startswith("socket:"):
                held[what] += 1
    held.update(thread["name"] for thread in target.call("thread_get_stats")["threads"])
    for bdev in target.call("bdev_get_bdevs"):
        held[f"bdev {bdev['name']}, claimed: {bdev['claimed']}"] += 1
    for key in target.call("keyring_get_keys"):
        held[f"key {key['name']}"] += key["refcnt"]
    return held


def files_in(folder):
    return {
        path.name: (path.stat().st_size, image.snapshot(path))
        for path in folder.iterdir()
        if path.is_file()
    }


def assert_refused(volume, code, *words, without=None, **params):
    """The message must hold each of the words. without names a parameter to leave out."""
    target, folder = volume.target, volume.image.parent
    request = volume.create_call(**params)
    request["params"].pop(without, None)
    held, files = holdings(target), files_in(folder)

    with pytest.raises(RpcError) as refusal:
        target.apply(request)
    assert refusal.value.code == code, refusal.value.message
    for word in words:
        assert word.lower() in refusal.value.message.lower()

    after = files_in(folder)
    assert [name for name in files | after if files.get(name) != after.get(name)] == []
    if kept := holdings(target) - held:
        # A thread may still be on its way out.
        wait_for(lambda: not holdings(target) - held, f"the release of {list(kept)}")
    return refusal.value.message
