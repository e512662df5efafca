# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Snapshots and clones of lvols, as docs/stacks.md makes them, and back from a config."""

import random
import re
import subprocess

import pytest

from harness.config import BLOCK, KIB, MIB
from harness.jsonrpc import RpcError
from harness.nvme import Disk
from harness.paths import SCRIPTS
from harness.process import TIMEOUT
from harness.volume import Volume
from lvols import (
    lose_power,
    make_barrier,
    make_clone,
    make_lvol,
    make_snapshot,
    make_store,
    unsealed,
)
from model import content
from node import Node, serves
from stacks import examining, save
from test_faults import faulty, inject
from test_kept_stacks import assert_comes_back

PAGE = (SCRIPTS.parent / "docs" / "stacks.md").read_text()
STEPS = dict(re.findall(r"<!-- step: (\S+) -->\n```sh\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture
def node(folder, start):
    return Node(folder, start)


def new_volume(node, name="pac"):
    volume = Volume(node.folder, 96 * MIB, name, seal_interval_ms=0)
    node.volumes.append(volume)
    volume.attach(node.target)
    volume.format()
    return volume


def barriers(target):
    found = target.call("bdev_get_bdevs")
    return {each["name"]: each["uuid"] for each in found if each["product_name"] == "pac barrier"}


def read(export):
    with Disk(*export) as disk:
        return disk.read(0, 2)


def write(export, version):
    with Disk(*export) as disk:
        disk.write(0, content(0, version))


def test_the_pages_commands(node):
    def run(step):
        script = STEPS[step].replace("scripts/rpc.py", f"{SCRIPTS}/rpc.py -s {node.target.socket}")
        subprocess.run(["bash", "-ec", script], check=True, capture_output=True, timeout=TIMEOUT)

    def restart():
        before = barriers(node.target)
        lose_power(volume)
        node.boot()
        assert barriers(node.target) == before and node.waiting() == []
        assert volume.stats()["write_through_for"] == ""

    def version(number):
        return content(0, number) + content(1, 1)

    volume = new_volume(node, "Pac0")
    run("barrier")
    with node.target.connect("Image") as disk:
        disk.write(0, version(1))
    run("clones")
    first, second = map(node.target.export, ["Guest0", "Guest1"])
    write(first, 2)
    run("snapshot")
    write(first, 3)
    with Disk(*first) as disk:
        disk.flush()
    write(first, 4)
    restart()
    assert (read(first), read(second)) == (version(3), version(1))

    run("return")
    node.call("nvmf_subsystem_add_ns", nqn=first[1], namespace={"bdev_name": "Guest0"})
    assert read(first) == version(2)
    before = barriers(node.target)
    with pytest.raises(subprocess.CalledProcessError):
        run("return")
    assert barriers(node.target) == before
    node.call("bdev_lvol_delete", name="store/guest0-old")
    restart()
    assert (read(first), read(second)) == (version(2), version(1))
    assert list(STEPS) == ["barrier", "clones", "snapshot", "return"]


def test_a_kept_barrier_waits_for_its_volume_and_goes_only_when_asked(node):
    volume = new_volume(node)
    node.target.apply(make_store(), make_lvol("guest"), make_barrier("guest"))
    node.target.apply(make_lvol("other"), make_barrier("other"), make_lvol("third"))
    node.target.apply(make_barrier("third"))
    export = node.serve("guest")
    node.call("bdev_lvol_rename", old_name="store/guest", new_name="renamed")
    assert_comes_back(node, volume, export)

    node.call("bdev_lvol_delete", name="store/third")
    volume.call("offline")
    assert node.waiting().count("bdev_pac_barrier_create") == 2
    node.call("bdev_pac_barrier_delete", name="other")
    volume.call("retry")
    assert serves(export) and list(barriers(node.target)) == ["guest"]
    assert [each["name"] for each in node.saved("bdev_pac_barrier")] == ["guest"]

    node.call("bdev_pac_barrier_delete", name="guest")
    assert node.saved("bdev_pac_barrier", "nvmf_subsystem_add_ns") == node.waiting() == []


@pytest.mark.parametrize("auto", [True, False], ids=["auto", "manual"])
def test_a_saved_config(folder, start, auto):
    volume = Volume(folder, 32 * MIB, seal_interval_ms=0)
    volume.attach(start(calls=examining(auto)))
    volume.format()
    target = volume.target
    target.apply(make_store(), make_lvol("guest"), make_barrier("guest"))
    export, before = target.export("guest"), barriers(target)
    write(export, 1)

    volume.target = start(config_file=save(target, folder))
    assert barriers(volume.target) == before and read(export)[:BLOCK] == content(0, 1)
    write(export, 2)
    assert unsealed(volume) == 1


def test_twenty_clones_take_little_more_space_than_their_image(node):
    volume = new_volume(node)
    blocks = 16 * MIB // BLOCK
    golden = random.Random(1).randbytes(blocks * BLOCK)
    node.target.apply(make_store(cluster=64 * KIB), make_lvol("image", 16), make_barrier("image"))
    with node.target.connect("image") as disk:
        disk.write(0, golden)
    node.target.apply(make_snapshot("image", "golden"))
    one_image = volume.image.stat().st_blocks

    exports = []
    for number in range(20):
        node.target.apply(make_clone("golden", f"vm{number}"), make_barrier(f"vm{number}"))
        exports.append(node.target.export(f"vm{number}"))
        with Disk(*exports[-1]) as disk:
            disk.write(100 * number, content(0, number + 1))
            disk.flush()
    assert volume.image.stat().st_blocks < 1.25 * one_image

    lose_power(volume)
    node.boot()
    for number, export in enumerate(exports):
        at = 100 * number * BLOCK
        with Disk(*export) as disk:
            expected = golden[:at] + content(0, number + 1) + golden[at + BLOCK :]
            assert disk.read(0, blocks) == expected, number


def test_a_halted_store_comes_back_with_its_volume(node):
    volume = new_volume(node)
    node.target.apply(make_store(faulty(node.target, volume.name)), make_lvol("guest"))
    node.target.apply(make_barrier("guest"))
    export = node.serve("guest")
    inject(node.target, f"EE_{volume.name}", "write", num=1)
    with pytest.raises(RpcError):
        node.target.apply(make_lvol("other"))
    assert "is halted" in node.target.log()
    volume.call("offline")
    volume.call("retry")
    assert serves(export)
