# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The commands of docs/snapshots.md, as they stand."""

import os
import re
from pathlib import Path

import pytest

import image
from harness import config
from harness.config import MIB
from model import content
from node import DATA, serves
from planted import make_lvol, make_store
from snapshots import holds, write
from test_runbook import DOCS, STEP, Machine

PAGE = (DOCS / "snapshots.md").read_text()
STEPS = dict(re.findall(STEP, PAGE, re.DOTALL))
LATER = content(0, 2, 4)


class SnapshotMachine(Machine):
    steps = STEPS

    def make_volume_on_lvol(self):
        disk = config.aio_bdev("Disk0", config.sparse_file(self.base, 64 * MIB))
        key = config.file_key("k0", config.write_key(self.key, os.urandom(32)))
        self.target.apply(key, disk, make_store("Disk0"), make_lvol("store", "pac0"))
        names = {"name": "Pac0", "base_bdev_name": "store/pac0", "key_name": "k0"}
        anchor = f"file:{self.anchor}"
        self.call("bdev_pac_create", **names, anchor=anchor, assume_durable=True, format=True)
        self.export = self.serve("Pac0")

    def assert_hold_data(self, *names):
        assert [name for name in names if not holds(self.target, name, DATA)] == []


@pytest.fixture
def node(folder, start):
    return SnapshotMachine(folder / "a", start, folder)


def test_every_block_of_commands_is_run_here():
    """Machine.run() begins with "settings"."""
    own = Path(__file__).read_text()
    assert PAGE.count("```sh") == len(STEPS)
    assert [step for step in STEPS if f'"{step}"' not in own] == []


def test_on_an_lvol(node):
    node.make_volume_on_lvol()
    node.run("take-lvol", "delete-lvol", "take-lvol")
    write(node.target, "Pac0", LATER)
    node.run("read-lvol", "clone-lvol")
    node.target.unexport("Pac0")
    node.run("revert-lvol")
    node.assert_hold_data("Monday", "Guest1", "Pac0")


def test_on_a_file(node):
    node.make_volume()
    node.run("take-offline", "delete-file", "take-file")
    write(node.target, "Pac0", LATER)
    node.run("read-file", "clone-file", "revert-file")
    node.assert_hold_data("Monday", "Guest1")
    assert serves(node.export)


def test_a_slip_in_a_recipe_loses_nothing(node):
    """A second snapshot under the first one's names, and a return to a copy that is damaged."""
    node.make_volume()
    node.run("take-file")
    copy = node.base.with_name("monday.img")
    first = image.snapshot(copy)
    write(node.target, "Pac0", LATER)
    node.run("take-file", status=1)
    assert image.snapshot(copy) == first

    os.truncate(copy, MIB)
    node.run("revert-file", status=2)
    assert holds(node.target, "Pac0", LATER)
