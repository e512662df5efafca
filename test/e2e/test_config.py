# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What SPDK's own RPCs see of a volume: its saved config, its description and its violations."""

import base64
import json
import subprocess
import uuid

import pytest

import bases
import image
from bases import Stack
from harness import config
from harness.nvme import Disk, NvmeError
from harness.paths import SCRIPTS
from harness.process import TIMEOUT, wait_for
from harness.target import SMALL_POOLS
from model import content

DATA = content(0, 1, 40)
SETTINGS = {
    "write_mode": "write_through",
    "seal_mode": "root",
    "seal_interval_ms": 1234,
    "anchor_timeout_ms": 23456,
    "cache_mib": 3,
    "queue_size": 4096,
    "high_watermark": 90,
    "low_watermark": 10,
    "update_rate": 5000,
    "update_cpumask": "0x1",
    "assume_durable": True,
}


def rpc_py(target, command, stdin=""):
    argv = [SCRIPTS / "rpc.py", "-s", target.socket, command]
    done = subprocess.run(
        argv, input=stdin, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def calls_in(text, method):
    subsystems = json.loads(text)["subsystems"]
    calls = [call for subsystem in subsystems for call in subsystem["config"] or []]
    return [call for call in calls if call["method"] == method]


def describe(volume):
    (bdev,) = volume.target.call("bdev_get_bdevs", name=volume.name)
    return bdev


def format_and_write(volume, **params):
    volume.format(**params)
    volume.connect().write(0, DATA)


def read_export(port, nqn):
    with Disk(port, nqn) as disk:
        return disk.read(0, len(DATA) // disk.block_size)


@pytest.mark.parametrize("how", ["json", "load_config"])
def test_saved_config_brings_a_volume_and_its_export_back(folder, start, how):
    volume = Stack(folder, **SETTINGS)
    bases.second_base(volume)
    volume.attach(start())
    format_and_write(volume, force=True, block_size=512, size_mib=8)
    before, export = describe(volume), volume.target.export(volume.name)
    saved = folder / "saved.json"
    saved.write_text(rpc_py(volume.target, "save_config"))
    volume.disconnect()
    volume.target.kill()

    if how == "json":
        volume.target = start(config_file=saved)
    else:
        volume.target = start(config_file=config.write_config(folder / "bare.json", SMALL_POOLS))
        rpc_py(volume.target, "load_config", saved.read_text())
    assert describe(volume) == before
    assert read_export(*export) == DATA


def test_saved_config_holds_no_key_and_never_formats(folder, volume, target):
    volume.format(force=True)
    scratch = Stack(folder, "scratch", anchor="memory:")
    scratch.attach(target)
    scratch.format()
    text = rpc_py(target, "save_config")

    (create,) = calls_in(text, "bdev_pac_create")
    assert (create["params"]["name"], create["params"]["wait_for_base"]) == (volume.name, True)
    assert not {"format", "force"} & create["params"].keys()
    key = volume.key.read_bytes()
    shown = text + json.dumps(describe(volume))
    assert key.hex()[:16] not in shown.lower()
    assert base64.b64encode(key).decode()[:12] not in shown


def test_saved_config_keeps_an_nvme_base_flushing(folder, start):
    volume = Stack(folder)
    bases.nvme(volume, bases.start_remote(start, volume))
    volume.attach(start())
    format_and_write(volume)
    export, saved = volume.target.export(volume.name), folder / "saved.json"
    saved.write_text(rpc_py(volume.target, "save_config"))
    volume.target.terminate()

    start(config_file=saved)
    assert read_export(*export) == DATA


@pytest.mark.parametrize("auto_examine", [False, True])
def test_bases_that_appear_later(folder, start, auto_examine):
    volume = Stack(folder)
    bases.second_base(volume)
    data_base, meta_base = volume.below
    volume.attach(start())
    format_and_write(volume)
    (create,) = calls_in(rpc_py(volume.target, "save_config"), "bdev_pac_create")
    volume.target.terminate()

    examine = config.call("bdev_set_options", bdev_auto_examine=auto_examine)
    target = volume.target = start(calls=[examine, volume.prerequisites()[0], create])
    target.apply(meta_base)
    assert volume.stats()["state"] == "waiting"
    assert calls_in(rpc_py(target, "save_config"), "bdev_pac_create") == [create]

    # Another disk under the base's name is neither formatted nor the end of the wait.
    stranger = volume.new_image("stranger")
    target.apply(config.aio_bdev(volume.base, stranger))
    assert "goes with" in wait_for(lambda: volume.stats()["last_error"], "the open to fail")
    assert (volume.stats()["state"], image.snapshot(stranger)) == ("refused", {})
    target.call("bdev_aio_delete", name=volume.base)

    target.apply(data_base)
    wait_for(lambda: volume.stats()["state"] == "online", "the volume to open")
    assert volume.connect().read(0, 40) == DATA


def test_other_modules_do_not_parse_an_awaited_base(folder, start):
    """The base's owner has put an lvol store in the volume's place."""
    volume = Stack(folder)
    volume.attach(start())
    volume.format()
    volume.close()
    volume.target.call("bdev_lvol_create_lvstore", bdev_name=volume.base, lvs_name="planted")
    volume.target.terminate()

    key, base = volume.prerequisites()
    examine = config.call("bdev_set_options", bdev_auto_examine=True)
    target = start(calls=[examine, key, volume.create_call(wait_for_base=True), base])
    target.call("bdev_wait_for_examine")
    (stats,) = target.call("bdev_pac_get_stats")
    assert (stats["state"], target.call("bdev_lvol_get_lvstores")) == ("refused", [])
    assert stats["last_error"]


def test_description(volume, start):
    volume.format(block_size=512, size_mib=8, **SETTINGS)
    bdev = describe(volume)
    assert (bdev["product_name"], bdev["block_size"], bdev["num_blocks"]) == ("pac", 512, 16384)
    fixed = {"cipher": "aes-256-gcm", "tree": "balanced", "block_size": 512, "uuid": bdev["uuid"]}
    expected = {**volume.params, **SETTINGS, **fixed, "read_only": False}
    assert {name: bdev["driver_specific"]["pac"][name] for name in expected} == expected

    # Each of these would pass the crypto by, if it were handed to the base.
    supported = {name for name, yes in bdev["supported_io_types"].items() if yes}
    assert not supported & {"nvme_admin", "nvme_io", "nvme_io_md", "zcopy", "compare"}
    assert {"read", "write", "flush", "unmap", "write_zeroes", "reset"} <= supported
    assert "memory_domains" not in bdev

    volume.target.kill()
    volume.attach(start())
    volume.open(read_only=True)
    again = describe(volume)
    assert (again["uuid"], uuid.UUID(again["uuid"]).int != 0) == (bdev["uuid"], True)
    assert not any(again["supported_io_types"][name] for name in ("write", "unmap"))


def test_violation_is_notified(volume, target):
    def violations():
        events = target.call("notify_get_notifications")
        return [event["ctx"] for event in events if event["type"] == "bdev_pac_violation"]

    assert "bdev_pac_violation" in target.call("notify_get_types")
    volume.format()
    disk = volume.connect()
    pblock, _ = image.write_and_locate(volume, disk, 7, content(7, 1))
    assert (disk.read(7), violations()) == (content(7, 1), [])

    image.patch(volume.image, {pblock: image.EMPTY})
    with pytest.raises(NvmeError):
        disk.read(7)
    assert violations() == [volume.name]
