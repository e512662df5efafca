# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Add the golden pacfs stores that are missing from this folder. Usage: make golden"""

import json
import os
import shutil
import tempfile
from pathlib import Path

from make_volumes import HERE, KEY

from stores import Store, describe, plant, run


def make(store, tree, unclean):
    store.key.write_text(KEY.hex() + "\n")
    store.init("--tree", tree)
    splaying = ["--splay-probability=1"] * (tree == "dmt")
    with store.mount(*splaying, "--seal-interval-ms=0") as mount:
        plant(store.path)
        # A catalog of two levels.
        for number in range(12):
            (store.path / "a directory" / f"{number:0200}").touch()
        with open(store.path / "splayed", "wb") as file:
            for leaf in (0, 1, 2, 3, 4):
                os.pwrite(file.fileno(), b"cold", leaf * 96 * 4096)
            os.fsync(file.fileno())
            for _ in range(50):
                os.pwrite(file.fileno(), b"hot", 96 * 4096)
        with open(store.path / "orphan", "wb", buffering=0) as file:
            file.write(b"open, and without a name")
            os.unlink(store.path / "orphan")
            run("sync", store.path)
            expected = describe(store.path)
            if unclean:
                (store.path / "unsealed").write_bytes(b"lost")
                mount.kill()
                os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())
    return expected


def main():
    for tree, unclean in (("dmt", True), ("balanced", False)):
        if (saved := HERE / f"pacfs-{tree}").exists():
            continue
        with tempfile.TemporaryDirectory() as folder:
            store = Store(Path(folder))
            expected = make(store, tree, unclean)
            saved.mkdir()
            owner = ["--owner=0", "--group=0", "--numeric-owner"]
            run("tar", *owner, "-cJf", saved / "store.tar.xz", "-C", folder, "store")
            for path in (store.key, store.anchor):
                shutil.copyfile(path, saved / path.name)
        lines = (f" {json.dumps(name)}: {json.dumps(each)}" for name, each in expected.items())
        (saved / "files.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(f"made {saved.name}")


if __name__ == "__main__":
    main()
