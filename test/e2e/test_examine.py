# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Other modules read neither a base nor a guest's data, yet the operator's stacks come back."""

import json

import pytest

import image
import planted
import stock
from bases import Stack
from harness.config import BLOCK, MIB, call
from harness.jsonrpc import RpcError
from harness.volume import Code
from planted import make_lvol, make_raid, make_store
from stacks import (
    DATA,
    assert_export_waits,
    both_modes,
    edit,
    examining,
    modules,
    new_volume,
    read,
    save,
    write_and_export,
    write_blocks,
    written_by,
)


@pytest.fixture
def volume(folder):
    return new_volume(folder)


@pytest.mark.parametrize("program", ["pac_tgt", "spdk_tgt"])
def test_a_new_disk_is_not_parsed(volume, start, program):
    """Nothing says yet that the disk is a base."""
    if program == "spdk_tgt":
        target = start(calls=examining(), program=stock.program(program), env=stock.preloaded())
    else:
        target = start(calls=examining())
    plants = {module: written_by(module) for module in ("raid", "lvol")}
    plants["gpt"] = planted.gpt(planted.SIZE // BLOCK)
    for module, blocks in plants.items():
        image.restore(volume.image, blocks)
        volume.attach(target)
        assert modules(target) == ["AIO disk"]
        with pytest.raises(RpcError) as refusal:
            volume.open()
        assert refusal.value.code != Code.NAME_TAKEN
        with pytest.raises(RpcError):
            target.export(volume.name)
        assert image.snapshot(volume.image) == blocks

        # The plant is a real one, and each module finds only its own.
        for other in sorted(plants.keys() - {module}):
            target.call("bdev_pac_examine", name=volume.base, module=other)
        assert modules(target) == ["AIO disk"]
        target.call("bdev_pac_examine", name=volume.base, module=module)
        assert len(modules(target)) == 2
        if module == "raid":
            target.call("bdev_raid_delete", name="pac")
        volume.detach()


def test_a_saved_config_does_not_export_a_planted_raid(volume, start, folder):
    volume.attach(start(calls=examining()))
    volume.format()
    write_and_export(volume.target, volume.name)
    saved = save(volume.target, folder)
    assert '"bdev_auto_examine": true' in saved.read_text()

    image.patch(volume.image, written_by("raid"))
    edit(saved, lambda method: method != "bdev_pac_create")
    assert_export_waits(saved, "bdev 'pac' is not there")


@both_modes
def test_guests_data_is_not_parsed(volume, start, folder, auto):
    """Neither in a volume, nor in an lvol on a volume."""
    pool = Stack(folder, "pool")
    target = start(calls=examining(auto))
    for each in (volume, pool):
        each.attach(target)
        each.format()
    target.apply(make_store("pool", "mine"), make_lvol("mine", "a"), make_lvol("mine", "b"))
    write_blocks(target, volume.name, written_by("lvol"))
    write_blocks(target, "mine/a", written_by("lvol"))
    write_blocks(target, "mine/b", planted.gpt(16 * MIB // BLOCK))
    before = modules(target)

    target = start(config_file=save(target, folder))
    assert modules(target) == before
    assert [store["name"] for store in target.call("bdev_lvol_get_lvstores")] == ["mine"]


@both_modes
def test_stores_above_and_below_come_back(volume, start, folder, auto):
    """A store, a volume, a store, and a store in one of its lvols."""
    volume.below += [make_store(volume.base, "low"), make_lvol("low", "base", 48)]
    volume.params |= {"base_bdev_name": "low/base", "assume_durable": True}
    target = start(calls=examining(auto))
    volume.attach(target)
    volume.format()
    target.apply(make_store("pac", "high"), make_lvol("high", "pool", 24))
    target.apply(make_store("high/pool", "top"), make_lvol("top", "guest", 4))
    export = write_and_export(target, "top/guest")
    # Without auto-examine, a second save also holds SPDK's own bdev_examine calls.
    for _ in range(1 if auto else 2):
        target = start(config_file=save(target, folder))
        assert read(export) == DATA


@both_modes
def test_other_stacks_come_back(volume, start, folder, auto):
    """A raid with a superblock, a volume, a passthru, a store, and a raid of lvols."""
    volume.below.append(make_raid("below", volume.base))
    volume.params["base_bdev_name"] = "below"
    target = start(calls=examining(auto))
    volume.attach(target)
    volume.format()
    target.call("bdev_passthru_create", name="through", base_bdev_name="pac")
    target.apply(make_store("through"), make_lvol("store", "a"), make_lvol("store", "b"))
    target.apply(make_raid("above", "store/a", "store/b", superblock=False))
    export = write_and_export(target, "above")
    saved = save(target, folder)
    assert saved.read_text().count('"module": "raid"') == 1
    start(config_file=saved)
    assert read(export) == DATA


def test_a_deleted_store_leaves_no_permit(volume, start, folder):
    volume.attach(start())
    volume.format()
    volume.target.apply(make_store("pac", "old"))
    target = start(config_file=save(volume.target, folder))
    target.call("bdev_lvol_delete_lvstore", lvs_name="old")
    write_blocks(target, "pac", written_by("lvol"))
    for _ in range(2):
        target = start(config_file=save(target, folder))
        assert target.call("bdev_lvol_get_lvstores") == []


@pytest.mark.parametrize("how", ["auto", "bdev_examine"])
def test_the_disk_under_a_store_brings_up_no_raid(volume, start, folder, how):
    """The last is a config of the first release, which names the disk in SPDK's own call."""
    volume.below += [make_store(volume.base, "low"), make_lvol("low", "base", 48)]
    volume.params |= {"base_bdev_name": "low/base", "assume_durable": True}
    target = start(calls=examining(how == "auto"))
    volume.attach(target)
    volume.format()
    if how == "bdev_examine":
        target.call("bdev_examine", name=volume.base)
    saved = save(target, folder)
    if how == "bdev_examine":
        edit(saved, lambda method: method not in ("bdev_pac_examine", "bdev_pac_reserve_name"))

    image.patch(volume.image, written_by("raid"))
    edit(saved, lambda method: method != "bdev_pac_create")
    target = start(config_file=saved)
    assert modules(target) == ["AIO disk"]
    assert target.call("bdev_raid_get_bdevs", category="all") == []


def test_upgrade_of_a_config_that_relied_on_auto_examine(volume, start, folder):
    target = start(calls=examining())
    volume.attach(target)
    volume.format()
    target.apply(make_store("pac"), make_lvol("store", "guest"))
    export = write_and_export(target, "store/guest")
    saved = save(target, folder)
    edit(saved, lambda method: method != "bdev_pac_examine")
    assert_export_waits(saved, "is not there")

    text = json.loads(saved.read_text())
    (bdev,) = (each["config"] for each in text["subsystems"] if each["subsystem"] == "bdev")
    bdev.append(call("bdev_pac_examine", name="pac"))
    saved.write_text(json.dumps(text))
    start(config_file=saved)
    assert read(export) == DATA


def test_bad_requests(volume, target):
    volume.attach(target)
    volume.format()
    for method, params, code, cause in [
        ("examine", {}, Code.INVALID, "takes name"),
        ("examine", {"name": ""}, Code.INVALID, "not empty"),
        ("examine", {"name": "pac", "module": "ext4"}, Code.INVALID, "no module 'ext4'"),
        ("examine", {"name": "pac", "module": "gpt", "lvs_name": "a"}, Code.INVALID, "only lvol"),
        ("examine", {"name": volume.base}, Code.BASE_CLAIMED, "in use by module pac"),
        ("reserve_name", {"name": 1}, Code.INVALID, "takes name"),
    ]:
        with pytest.raises(RpcError, match=cause) as refusal:
            target.call(f"bdev_pac_{method}", **params)
        assert refusal.value.code == code
