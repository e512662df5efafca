# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""An lvol store on an untrusted disk cannot pass for one above a volume."""

import json
import time

import pytest

import bases
import image
import planted
from bases import Stack
from harness import config
from harness.config import BLOCK, MIB, call
from harness.jsonrpc import Request, RpcError
from harness.process import TIMEOUT, wait_for
from planted import make_lvol, make_raid, make_store
from stacks import (
    DATA,
    assert_export_waits,
    both_modes,
    edit,
    examining,
    new_volume,
    not_an_export,
    read,
    rpc_py,
    save,
    write_and_export,
    write_blocks,
    written_by,
)


@pytest.fixture
def volume(folder):
    return new_volume(folder)


def test_a_store_below_cannot_take_the_names_of_lvols_above(volume, start, folder):
    """The other disk gets a copy of the volume's store, with the same names and uuids."""
    other = volume.new_image("other")
    volume.below[:0] = [config.aio_bdev("other", other), make_store("other", "plain")]
    target = start()
    volume.attach(target)
    volume.format()
    write_blocks(target, "pac", written_by("lvol"))
    target.call("bdev_pac_examine", name="pac")
    write_and_export(target, "store/guest")
    saved = save(target, folder)

    image.restore(other, written_by("lvol"))
    edit(saved, not_an_export)
    target = start(config_file=saved)
    assert "is barred from use" in target.log()
    (lvol,) = target.call("bdev_lvol_get_lvols")
    for name in (lvol["uuid"], "store/guest"):
        with pytest.raises(RpcError):
            target.export(name)


def with_plain_store(volume, target, where="beside"):
    """Format the volume, and return the image of the untrusted disk that has the store."""
    if where == "beneath":
        path = volume.image
        volume.below += [make_store(volume.base, "plain"), make_lvol("plain", "base", 48)]
        volume.params |= {"base_bdev_name": "plain/base", "assume_durable": True}
    else:
        path = volume.new_image("other")
        volume.below[:0] = [config.aio_bdev("other", path), make_store("other", "plain")]
    volume.attach(target)
    volume.format()
    return path


def reserved_stores(saved):
    subsystems = json.loads(saved.read_text())["subsystems"]
    calls = (each for subsystem in subsystems for each in subsystem["config"] or [])
    names = (each["params"]["name"] for each in calls if each["method"] == "bdev_pac_reserve_name")
    return {name for name in names if name.endswith("/")}


def store_names(target):
    return sorted(store["name"] for store in target.call("bdev_lvol_get_lvstores"))


def saved_store_names(calls):
    permits = (each["params"] for each in calls if each["method"] == "bdev_pac_examine")
    return {each["name"]: each.get("lvs_name") for each in permits}


def assert_useless(target, path, **store):
    """The store makes no lvol, so there is none to export in a race. Its disk stays as it is."""
    before = image.snapshot(path)
    for thin in (False, True):
        with pytest.raises(RpcError):
            target.call(
                "bdev_lvol_create", lvol_name="new", size_in_mib=1, thin_provision=thin, **store
            )
    assert "is barred from use" in target.log()
    assert image.snapshot(path) == before


@pytest.mark.parametrize("lvol", ["planted", "created"])
@pytest.mark.parametrize("where", ["beside", "beneath"])
def test_a_store_below_cannot_take_the_name_of_an_empty_store_above(
    volume, start, folder, where, lvol
):
    """The store above then fails to load, or its volume lacks a base."""
    calls = examining((where == "beside") == (lvol == "planted"))
    path = with_plain_store(volume, start(calls=calls), where)
    volume.target.apply(make_store("pac"))
    saved = save(volume.target, folder)

    image.restore(path, written_by("lvol") if lvol == "planted" else written_by("empty store"))
    # A config that is saved meanwhile protects as well.
    for _ in range(2 if lvol == "created" else 1):
        target = start(config_file=saved)
        with pytest.raises(RpcError):
            if lvol == "created":
                target.apply(make_lvol("store", "guest", 4))
            target.export("store/guest")
        assert_useless(target, path, lvs_name="store")
        saved = save(target, folder)


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_name_that_is_reserved_by_hand(volume, start, order):
    image.restore(volume.image, written_by("lvol"))
    calls = [call("bdev_pac_examine", name=volume.base)]
    calls.insert(order == "after", call("bdev_pac_reserve_name", name="store/"))
    target = start(calls=[*volume.below, *calls])
    assert_useless(target, volume.image, lvs_name="store")
    with pytest.raises(RpcError):
        target.export("store/guest")


def test_a_store_below_cannot_take_a_name_that_was_not_saved(volume, start, folder):
    path = with_plain_store(volume, start())
    volume.target.apply(make_store("pac", "old"))
    saved = folder / "saved.json"
    saved.write_text(rpc_py(volume.target, "save_config"))
    volume.target.call("bdev_lvol_rename_lvstore", old_name="old", new_name="store")
    volume.target.terminate()

    image.restore(path, written_by("empty store"))
    for _ in range(2):
        target = start(config_file=saved)
        assert_useless(target, path, lvs_name="store")
        saved = save(target, folder)


def test_a_store_below_cannot_take_the_uuid_of_a_store_above(volume, start, folder):
    """It keeps its own name. lvol loads both stores, and a uuid then means the first."""
    target = start()
    path = with_plain_store(volume, target)
    write_blocks(target, "pac", written_by("empty store"))
    target.call("bdev_pac_examine", name="pac")
    (store,) = target.call("bdev_lvol_get_lvstores", lvs_name="store")
    saved = save(target, folder)

    image.restore(path, planted.renamed(written_by("empty store"), b"store", b"plain"))

    # First the volume is withheld. Then it is there, but nothing has reserved the uuid.
    whole = saved.read_text()
    for dropped in ("bdev_pac_create", "bdev_pac_reserve_name"):
        saved.write_text(whole)
        edit(saved, dropped.__ne__)
        target = start(config_file=saved)
        assert target.call("bdev_lvol_get_lvstores", lvs_name="plain")[0]["uuid"] == store["uuid"]
        assert_useless(target, path, lvs_name="plain")
        target.terminate()


def test_a_store_cannot_hide_behind_a_name_that_is_not_text(volume, start):
    """lvol cannot write such a name in JSON, so it lists no store at all."""
    image.restore(volume.image, planted.renamed(written_by("empty store"), b"store", b"\xfftore"))
    target = start(calls=[*volume.below, call("bdev_pac_reserve_name", name="mine/")])
    target.call("bdev_pac_examine", name=volume.base)
    assert "is barred from use" in target.log()
    with pytest.raises(RpcError, match="cannot be listed"):
        target.call("bdev_pac_reserve_name", name="another/")


def test_a_config_reserves_the_stores_of_today(volume, start, folder):
    """Honest stores are renamed and deleted, and their names are free again."""
    with_plain_store(volume, start())
    volume.target.apply(make_store("pac", "first"))
    target = start(config_file=save(volume.target, folder))
    uuid = target.call("bdev_lvol_get_lvstores", lvs_name="first")[0]["uuid"]
    target.call("bdev_lvol_rename_lvstore", old_name="first", new_name="second")
    target.call("bdev_lvol_rename_lvstore", old_name="plain", new_name="first")
    saved = save(target, folder)
    assert reserved_stores(saved) == {"second/", f"{uuid}/"}

    target = start(config_file=saved)
    assert store_names(target) == ["first", "second"]
    target.call("bdev_lvol_delete_lvstore", lvs_name="second")
    target.apply(make_lvol("first", "guest"))
    export = write_and_export(target, "first/guest")
    assert read(export) == DATA
    assert reserved_stores(save(target, folder)) == set()


def test_stores_that_cannot_be_listed_are_not_trusted(volume, start, folder):
    """An allow-list hides the call that lists them: first at a save, and then at a start."""
    target = start()
    methods = set(target.call("rpc_get_methods")) - {"bdev_lvol_get_lvstores"}
    flags = [f"--rpcs-allowed={','.join(methods)}"]
    target.terminate()

    path = with_plain_store(volume, start(flags=flags))
    volume.target.apply(make_store("pac"), make_lvol("store", "guest"))
    saved = save(volume.target, folder)
    assert "allow bdev_lvol_get_lvstores" in volume.target.log()
    assert reserved_stores(saved) == {"store/"}
    target = start(config_file=saved)
    assert_useless(target, path, lvs_name="plain")
    target.apply(make_lvol("store", "second"))
    target.terminate()

    saved.write_text(saved.read_text().replace('"lvs_name": ""', '"lvs_name": "plain"'))
    target = start(config_file=saved, flags=flags)
    assert_useless(target, path, lvs_name="plain")
    assert "allow bdev_lvol_get_lvstores" in target.log()
    target.terminate()
    start(config_file=saved).apply(make_lvol("plain", "new"))


@both_modes
def test_a_namespace_cannot_take_the_uuid_of_an_lvol_above(volume, start, folder, auto):
    """A saved export names an lvol by its uuid. Another namespace comes instead of the base."""
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote)
    volume.attach(start(calls=examining(auto)))
    volume.format()
    volume.target.apply(make_store("pac"), make_lvol("store", "guest"))
    volume.target.export("store/guest")
    (lvol,) = volume.target.call("bdev_lvol_get_lvols")
    saved = save(volume.target, folder)

    _, nqn = remote.export(volume.base)
    remote.apply(planted.disk("second", volume.new_image("second"), lvol["uuid"]))
    remote.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "second"})
    remote.call("nvmf_subsystem_remove_ns", nqn=nqn, nsid=1)
    assert_export_waits(saved, "nvme bdev 'nvmen2' is barred")


def test_a_store_below_cannot_take_a_volumes_name(folder, start):
    volume = Stack(folder)
    volume.name = volume.params["name"] = "store/guest"
    other = volume.new_image("other")
    volume.below[:0] = [config.aio_bdev("other", other), make_store("other", "plain")]
    volume.attach(start(calls=examining()))
    volume.format()
    export = write_and_export(volume.target, volume.name)
    saved = save(volume.target, folder)

    image.restore(other, written_by("lvol"))
    start(config_file=saved)
    assert read(export) == DATA


@pytest.mark.parametrize("first", ["store", "volume"])
def test_a_store_below_cannot_clone_a_volume(volume, start, folder, first):
    """A write to the clone would copy the rest of a cluster from the volume to the disk."""
    other = config.aio_bdev("other", volume.new_image("other"))
    volume.attach(start(calls=[other, make_store("other")]))
    volume.format()
    volume.target.call("bdev_lvol_clone_bdev", bdev="pac", lvs_name="store", clone_name="clone")
    volume.target.terminate()

    steps = [[other, call("bdev_pac_examine", name="other")]]
    steps.insert(first == "store", [*volume.prerequisites(), volume.create_call()])
    target = start(calls=[*examining(), *steps[0], *steps[1]])
    assert [lvol["alias"] for lvol in target.call("bdev_lvol_get_lvols")] == ["store/clone"]
    with pytest.raises(RpcError):
        target.export("store/clone")


@pytest.mark.parametrize("plant", ["empty store", "lvol"])
def test_a_barred_store_says_what_to_do_and_can_be_deleted(volume, start, plant):
    image.restore(volume.image, written_by(plant))
    target = start(calls=volume.below)
    target.call("bdev_pac_examine", name=volume.base, lvs_name="old")
    assert "its name is 'store' and lvs_name is 'old'" in target.log()
    for again in ({"lvs_name": "store"}, {}):
        with pytest.raises(RpcError, match="correct lvs_name in the config and restart"):
            target.call("bdev_pac_examine", name=volume.base, **again)
    calls = target.call("framework_get_config", name="bdev")
    assert saved_store_names(calls) == {volume.base: "old"}

    target.call("bdev_lvol_delete_lvstore", lvs_name="store")
    target.call("bdev_aio_delete", name=volume.base)
    target.apply(*volume.below, make_store(volume.base), make_lvol("store", "new"))


def test_a_store_that_cannot_be_read_stays_in_the_config(volume, start, folder):
    """The volume has lost a write in a kill, so it keeps its clients out, and lvol too."""
    volume.attach(start())
    volume.format()
    write_blocks(volume.target, "pac", written_by("lvol"))
    volume.seal()
    with volume.target.connect("pac") as disk:
        before = image.snapshot(volume.image)
        pblock, _ = image.write_and_locate(volume, disk, 32 * MIB // BLOCK, DATA[:BLOCK])
        volume.target.kill()
    image.restore(volume.image, before, [pblock])

    calls = [call("bdev_pac_examine", name="pac"), *volume.prerequisites(), volume.create_call()]
    target = start(calls=calls)
    assert store_names(target) == []
    saved = folder / "saved.json"
    saved.write_text(rpc_py(target, "save_config"))
    target.call("bdev_pac_retry", name="pac", clients_restarted=True)
    target.terminate()
    assert store_names(start(config_file=saved)) == ["store"]


@pytest.mark.parametrize("how", ["new bdev", "new store"])
def test_an_unread_disk_leaves_the_config_once_it_is_replaced(volume, start, how):
    """It may then go to a guest, whose data lvol must not search."""
    disk = f"EE_{volume.base}"
    make_disk = call("bdev_error_create", base_name=volume.base)
    target = start(calls=[*volume.below, make_disk])
    target.call("bdev_error_inject_error", name=disk, io_type="read", error_type="failure")
    target.call("bdev_pac_examine", name=disk)
    assert saved_store_names(target.call("framework_get_config", name="bdev"))[disk] == ""

    if how == "new bdev":
        target.apply(call("bdev_error_delete", name=disk), make_disk)
    else:
        target.apply(make_store(disk), call("bdev_lvol_delete_lvstore", lvs_name="store"))
    calls = target.call("framework_get_config", name="bdev")
    assert "lvol" not in [each["params"].get("module") for each in calls if "params" in each]


# Freed memory is overwritten, so that a use of it shows.
PERTURB = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}


def with_slow_store(volume, start, on):
    """A target with the stores "plain" and "going". The I/O of the second is slow."""
    kinds = [f"{share}_{way}" for share in ("avg", "p99") for way in ("read", "write")]
    delay = {f"{kind}_latency": 1 for kind in kinds}
    target = start(calls=[config.aio_bdev("other", volume.new_image("other"))], env=PERTURB)
    volume.below.append(call("bdev_delay_create", base_bdev_name=volume.base, name="slow", **delay))
    if on == "pac":
        volume.params |= {"base_bdev_name": "slow", "assume_durable": True}
        volume.attach(target)
        volume.format()
    else:
        # A raid has no command to write zeroes, so lvol's arrive as a write.
        target.apply(*volume.below, make_raid(on, "slow", superblock=False))
    target.apply(make_store("other", "old"), make_store(on, "going"))
    # A save makes the module watch new stores, or it could begin to in the middle of the rename.
    target.call("framework_get_config", name="bdev")
    target.call("bdev_lvol_rename_lvstore", old_name="old", new_name="plain")
    time.sleep(0.01)  # so that the poller which lists the stores is due before the next calls
    for kind in kinds:
        slower = {"latency_type": kind, "latency_us": 100_000}
        target.call("bdev_delay_update_latency", delay_bdev_name="slow", **slower)
    return target


def begin(target, method, **params):
    return Request(target.socket, method, params, TIMEOUT)


@pytest.mark.parametrize(
    ("how", "on"), [("remove", "raid"), ("delete", "raid"), ("delete", "pac"), ("stop", "raid")]
)
def test_a_config_is_saved_while_a_store_goes_away(volume, start, how, on):
    """lvol has freed the store, and still lists it."""
    target = with_slow_store(volume, start, on)
    method, params = {
        "remove": ("bdev_raid_delete", {"name": on}),
        "delete": ("bdev_lvol_delete_lvstore", {"lvs_name": "going"}),
        "stop": ("spdk_kill_instance", {"sig_name": "SIGTERM"}),
    }[how]
    request = begin(target, method, **params)

    def saved_meanwhile():
        names = saved_store_names(target.call("framework_get_config", name="bdev"))
        assert on == "pac" or names.get(on, "going") == "going"
        assert how == "stop" or names["other"] == "plain"
        return "is going away" in target.log()

    wait_for(saved_meanwhile, "a save while the store goes away")
    request.result()
    if how == "stop":
        target.terminate()


def use_another_store(volume, target):
    """Loads a store from a new disk and makes an lvol in it. Either call raises if it fails."""
    path = volume.new_image("new")
    image.restore(path, written_by("empty store"))
    target.apply(config.aio_bdev("new", path))
    target.call("bdev_pac_examine", name="new", lvs_name="store")
    target.apply(make_lvol("store", "guest", 1))


def test_a_store_is_loaded_after_another_could_not_be_erased(volume, start):
    """lvol never lets go of that disk, so not even its removal ever ends."""
    target = start(calls=volume.below)
    target.call("bdev_error_create", base_name=volume.base)
    target.apply(make_raid("raid", f"EE_{volume.base}", superblock=False), make_store("raid", "a"))
    failure = {"io_type": "write", "error_type": "failure", "num": 100}
    target.call("bdev_error_inject_error", name=f"EE_{volume.base}", **failure)
    with pytest.raises(RpcError):
        target.call("bdev_lvol_delete_lvstore", lvs_name="a")
    begin(target, "bdev_raid_delete", name="raid").abandon()
    use_another_store(volume, target)
    target.kill()


def test_a_store_is_loaded_after_another_could_not_be_unloaded(volume, start):
    """lvol never lets go of a disk whose first block it finds damaged."""
    target = start(calls=[*volume.below, make_store(volume.base, "a")])
    image.restore(volume.image, {}, [0])
    begin(target, "bdev_aio_delete", name=volume.base).abandon()
    wait_for(lambda: "closing lvstore a" in target.log(), "the unload")
    use_another_store(volume, target)
    target.kill()


@pytest.mark.parametrize("name", ["store", "expected"], ids=["honest", "impostor"])
def test_a_store_is_loaded_while_another_goes_away(volume, start, name):
    target = with_slow_store(volume, start, "raid")
    path = volume.new_image("new")
    image.restore(path, written_by("empty store"))
    target.apply(config.aio_bdev("new", path))
    removal = begin(target, "bdev_raid_delete", name="raid")
    wait_for(lambda: "closing lvstore going" in target.log(), "the unload")
    load = begin(target, "bdev_pac_examine", name="new", lvs_name=name)
    wait_for(lambda: target.call("bdev_get_bdevs", name="new")[0]["claimed"], "the load")
    if name != "store":
        with pytest.raises(RpcError):
            target.apply(make_lvol("store", "early", 1))
    load.result()
    removal.result()
    if name == "store":
        target.apply(make_lvol("store", "guest", 1))
        assert read(write_and_export(target, "store/guest")) == DATA
    else:
        assert_useless(target, path, lvs_name="store")
