# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Steps that the tests of lvol stores, raids and partitions share."""

import functools
import json
import subprocess
import tempfile
from pathlib import Path

import pytest

import planted
from bases import Stack
from frugal import frugal
from harness.config import BLOCK, MIB, call
from harness.nvme import Disk
from harness.paths import SCRIPTS
from harness.process import TIMEOUT
from harness.target import Target
from model import content
from planted import make_lvol, make_raid, make_store

DATA = content(0, 1, 4)
RAID_UUID, OTHER_UUID, SECOND_UUID = (f"5e1ec7ed-0000-4000-8000-00000000001{n}" for n in range(3))
both_modes = pytest.mark.parametrize("auto", [True, False], ids=["auto", "manual"])


def examining(auto=True):
    """SPDK's default is on. The harness's own is off."""
    return [call("bdev_set_options", bdev_auto_examine=auto)]


def rpc_py(target, *words):
    argv = [SCRIPTS / "rpc.py", "-s", target.socket, *words]
    return subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT, check=True).stdout


def save(target, folder):
    """Save the config, and stop the target."""
    path = folder / "saved.json"
    path.write_text(rpc_py(target, "save_config"))
    target.terminate()
    return path


def edit(path, keep):
    """Leave only the calls whose method passes keep."""
    saved = json.loads(path.read_text())
    for subsystem in saved["subsystems"]:
        subsystem["config"] = [each for each in subsystem["config"] or [] if keep(each["method"])]
    path.write_text(json.dumps(saved))


def not_an_export(method):
    return not method.startswith("nvmf_")


def modules(target):
    """The kind of each bdev."""
    target.call("bdev_wait_for_examine")
    return sorted(bdev["product_name"] for bdev in target.call("bdev_get_bdevs"))


def write_and_export(target, bdev):
    with target.connect(bdev) as disk:
        disk.write(0, DATA)
    return target.export(bdev)


def read(export):
    with Disk(*export) as disk:
        return disk.read(0, len(DATA) // BLOCK)


def write_blocks(target, bdev, blocks):
    with target.connect(bdev) as disk:
        for at, block in blocks.items():
            disk.write(at, block)
    target.unexport(bdev)


def assert_export_waits(saved, why):
    with Target(**frugal(config_file=saved)) as target:
        waiting = [each["method"] for each in target.call("bdev_pac_get_waiting")]
        assert waiting == ["nvmf_subsystem_add_ns", "nvmf_subsystem_add_listener"]
        assert not any(each.get("namespaces") for each in target.call("nvmf_get_subsystems"))
        assert why in target.log()
        target.terminate()


def new_volume(folder):
    """Its base has a fixed uuid."""
    volume = Stack(folder)
    volume.below = [planted.disk(volume.base, volume.image)]
    return volume


@functools.cache
def written_by(kind):
    """What a module leaves on a disk. The raid has the volume's name."""
    calls, size = {
        "raid": ([make_raid("pac", "scratch")], planted.SIZE),
        "lvol": ([make_store("scratch"), make_lvol("store", "guest", 4)], 16 * MIB),
        "empty store": ([make_store("scratch")], 16 * MIB),
    }[kind]
    with Target(**frugal()) as target, tempfile.TemporaryDirectory() as folder:
        return planted.written_by(target, Path(folder), *calls, size=size)
