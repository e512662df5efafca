# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Other modules read neither a base nor a guest's data, yet the operator's stacks come back."""

import json
import subprocess

import pytest

import bases
import image
import planted
import stock
from bases import Stack
from frugal import frugal
from harness import config
from harness.config import BLOCK, MIB, call
from harness.jsonrpc import RpcError
from harness.nvme import Disk
from harness.paths import SCRIPTS
from harness.process import TIMEOUT, ProcessError, wait_for
from harness.target import Target
from harness.volume import Code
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


def assert_start_fails(saved, why):
    with pytest.raises(ProcessError, match=f"(?s)exited with status 1.*{why}"):
        Target(**frugal(config_file=saved)).kill()


@pytest.fixture
def volume(folder):
    volume = Stack(folder)
    volume.below = [planted.disk(volume.base, volume.image)]
    return volume


@pytest.fixture(scope="module")
def plants(tmp_path_factory):
    """The raid has the volume's name."""

    def written_by(*calls, **options):
        with Target(**frugal()) as target:
            return planted.written_by(target, tmp_path_factory.mktemp("plant"), *calls, **options)

    return {
        "raid": written_by(make_raid("pac", "scratch")),
        "lvol": written_by(make_store("scratch"), make_lvol("store", "guest", 4), size=16 * MIB),
        "gpt": planted.gpt(planted.SIZE // BLOCK),
    }


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    with Target(**frugal()) as target:
        folder = tmp_path_factory.mktemp("plant")
        return planted.written_by(target, folder, make_store("scratch"), size=16 * MIB)


@pytest.mark.parametrize("program", ["pac_tgt", "spdk_tgt"])
def test_a_new_disk_is_not_parsed(volume, start, plants, program):
    """Nothing says yet that the disk is a base."""
    if program == "spdk_tgt":
        target = start(calls=examining(), program=stock.program(program), env=stock.preloaded())
    else:
        target = start(calls=examining())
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


def test_a_saved_config_does_not_export_a_planted_raid(volume, start, folder, plants):
    volume.attach(start(calls=examining()))
    volume.format()
    write_and_export(volume.target, volume.name)
    saved = save(volume.target, folder)
    assert '"bdev_auto_examine": true' in saved.read_text()

    image.patch(volume.image, plants["raid"])
    edit(saved, lambda method: method != "bdev_pac_create")
    assert_start_fails(saved, "bdev pac cannot be opened")


@both_modes
def test_guests_data_is_not_parsed(volume, start, folder, plants, auto):
    """Neither in a volume, nor in an lvol on a volume."""
    pool = Stack(folder, "pool")
    target = start(calls=examining(auto))
    for each in (volume, pool):
        each.attach(target)
        each.format()
    target.apply(make_store("pool", "mine"), make_lvol("mine", "a"), make_lvol("mine", "b"))
    write_blocks(target, volume.name, plants["lvol"])
    write_blocks(target, "mine/a", plants["lvol"])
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


def test_a_deleted_store_leaves_no_permit(volume, start, folder, plants):
    volume.attach(start())
    volume.format()
    volume.target.apply(make_store("pac", "old"))
    target = start(config_file=save(volume.target, folder))
    target.call("bdev_lvol_delete_lvstore", lvs_name="old")
    write_blocks(target, "pac", plants["lvol"])
    for _ in range(2):
        target = start(config_file=save(target, folder))
        assert target.call("bdev_lvol_get_lvstores") == []


@pytest.mark.parametrize("how", ["auto", "bdev_examine"])
def test_the_disk_under_a_store_brings_up_no_raid(volume, start, folder, plants, how):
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

    image.patch(volume.image, plants["raid"])
    edit(saved, lambda method: method != "bdev_pac_create")
    target = start(config_file=saved)
    assert modules(target) == ["AIO disk"]
    assert target.call("bdev_raid_get_bdevs", category="all") == []


def test_a_store_below_cannot_take_the_names_of_lvols_above(volume, start, folder, plants):
    """The other disk gets a copy of the volume's store, with the same names and uuids."""
    other = volume.new_image("other")
    volume.below[:0] = [config.aio_bdev("other", other), make_store("other", "plain")]
    target = start()
    volume.attach(target)
    volume.format()
    write_blocks(target, "pac", plants["lvol"])
    target.call("bdev_pac_examine", name="pac")
    write_and_export(target, "store/guest")
    saved = save(target, folder)

    image.restore(other, plants["lvol"])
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
    volume, start, folder, plants, empty_store, where, lvol
):
    """The store above then fails to load, or its volume lacks a base."""
    calls = examining((where == "beside") == (lvol == "planted"))
    path = with_plain_store(volume, start(calls=calls), where)
    volume.target.apply(make_store("pac"))
    saved = save(volume.target, folder)

    image.restore(path, plants["lvol"] if lvol == "planted" else empty_store)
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
def test_a_name_that_is_reserved_by_hand(volume, start, plants, order):
    image.restore(volume.image, plants["lvol"])
    calls = [call("bdev_pac_examine", name=volume.base)]
    calls.insert(order == "after", call("bdev_pac_reserve_name", name="store/"))
    target = start(calls=[*volume.below, *calls])
    assert_useless(target, volume.image, lvs_name="store")
    with pytest.raises(RpcError):
        target.export("store/guest")


def test_a_store_below_cannot_take_a_name_that_was_not_saved(volume, start, folder, empty_store):
    path = with_plain_store(volume, start())
    volume.target.apply(make_store("pac", "old"))
    saved = folder / "saved.json"
    saved.write_text(rpc_py(volume.target, "save_config"))
    volume.target.call("bdev_lvol_rename_lvstore", old_name="old", new_name="store")
    volume.target.terminate()

    image.restore(path, empty_store)
    for _ in range(2):
        target = start(config_file=saved)
        assert_useless(target, path, lvs_name="store")
        saved = save(target, folder)


def test_a_store_below_cannot_take_the_uuid_of_a_store_above(volume, start, folder, empty_store):
    """It keeps its own name. lvol loads both stores, and a uuid then means the first."""
    target = start()
    path = with_plain_store(volume, target)
    write_blocks(target, "pac", empty_store)
    target.call("bdev_pac_examine", name="pac")
    (store,) = target.call("bdev_lvol_get_lvstores", lvs_name="store")
    saved = save(target, folder)

    image.restore(path, planted.renamed(empty_store, b"store", b"plain"))

    # First the volume is withheld. Then it is there, but nothing has reserved the uuid.
    whole = saved.read_text()
    for dropped in ("bdev_pac_create", "bdev_pac_reserve_name"):
        saved.write_text(whole)
        edit(saved, dropped.__ne__)
        target = start(config_file=saved)
        assert target.call("bdev_lvol_get_lvstores", lvs_name="plain")[0]["uuid"] == store["uuid"]
        assert_useless(target, path, lvs_name="plain")
        target.terminate()


def test_a_store_cannot_hide_behind_a_name_that_is_not_text(volume, start, empty_store):
    """lvol cannot write such a name in JSON, so it lists no store at all."""
    image.restore(volume.image, planted.renamed(empty_store, b"store", b"\xfftore"))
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
    assert_start_fails(saved, "nvme bdev 'nvmen2' is barred")


def test_a_store_below_cannot_take_a_volumes_name(folder, start, plants):
    volume = Stack(folder)
    volume.name = volume.params["name"] = "store/guest"
    other = volume.new_image("other")
    volume.below[:0] = [config.aio_bdev("other", other), make_store("other", "plain")]
    volume.attach(start(calls=examining()))
    volume.format()
    export = write_and_export(volume.target, volume.name)
    saved = save(volume.target, folder)

    image.restore(other, plants["lvol"])
    start(config_file=saved)
    assert read(export) == DATA


def test_a_raid_below_cannot_take_a_volumes_name(volume, start, folder, plants):
    """The operator's own raid has a superblock, which the disk rewrites."""
    volume.below.append(make_raid("below", volume.base))
    volume.params["base_bdev_name"] = "below"
    volume.attach(start())
    volume.format()
    saved = save(volume.target, folder)

    image.patch(volume.image, plants["raid"])
    edit(saved, lambda method: method != "bdev_pac_create")
    target = start(config_file=saved)
    with pytest.raises(RpcError):
        target.export("pac")
    assert "raid bdev 'pac' is barred" in target.log()


def uuid_of(target, name):
    return target.call("bdev_get_bdevs", name=name)[0]["uuid"]


def raid_members(target):
    raids = target.call("bdev_raid_get_bdevs", category="all")
    return {each["name"] for raid in raids for each in raid["base_bdevs_list"]} - {None}


@pytest.mark.parametrize("victim", ["pac", "store/guest"])
def test_a_raid_below_cannot_recruit_a_guests_data(volume, start, victim):
    """The disk lists the guest's bdev as a member, and the guest has written the same list."""
    other = volume.new_image("other")
    target = start(calls=[planted.disk("other", other, OTHER_UUID)])
    volume.attach(target)
    volume.format()
    if victim != "pac":
        target.apply(make_store("pac"), make_lvol("store", "guest"))
    superblock = planted.mirror("below", RAID_UUID, [OTHER_UUID, uuid_of(target, victim)])
    write_blocks(target, victim, superblock)
    image.patch(other, superblock)

    target.call("bdev_pac_examine", name="other", module="raid")
    assert raid_members(target) == {"other"}
    with target.connect(victim) as disk:
        assert disk.read(0, 1) == superblock[0]
    target.unexport(victim)

    # The plant is a real one.
    target.call("bdev_pac_examine", name=victim, module="raid")
    assert len(raid_members(target)) == 2


def test_a_disk_that_is_added_to_a_raid_cannot_recruit_a_volume(volume, start):
    """The raid lacks a member, so it takes a newer list from the disk that it is given."""
    first, second = volume.new_image("first"), volume.new_image("second")
    members = [OTHER_UUID, SECOND_UUID]
    image.patch(first, planted.mirror("below", RAID_UUID, members))
    target = start(calls=[planted.disk("first", first, OTHER_UUID)])
    target.call("bdev_pac_examine", name="first", module="raid")
    volume.attach(target)
    volume.format()
    superblock = planted.mirror("below", RAID_UUID, [SECOND_UUID, uuid_of(target, "pac")], 2)
    write_blocks(target, "pac", superblock)
    image.patch(second, superblock)
    target.apply(planted.disk("second", second, SECOND_UUID))

    def watches():
        (app,) = (t for t in target.call("thread_get_pollers")["threads"] if t["id"] == 1)
        return sum(p["run_count"] for p in app["timed_pollers"] if p["name"] == "screen_poll")

    seen = watches()
    wait_for(lambda: watches() > seen, "the new bdevs to be noticed")
    with pytest.raises(RpcError):
        target.call("bdev_raid_add_base_bdev", raid_bdev="below", base_bdev="second")
    assert raid_members(target) == {"second"}


@pytest.mark.parametrize("when", ["online", "awaited"])
def test_a_disk_cannot_join_a_raid_above_a_volume(volume, start, when):
    """It knows the raid's uuid, which clients see. A rebuild would copy plaintext to it."""
    other = volume.new_image("other")
    target = start(calls=[planted.disk("other", other, OTHER_UUID)])
    volume.attach(target)
    volume.format()
    target.apply(make_store("pac"), make_lvol("store", "a"), make_lvol("store", "b"))
    legs = [uuid_of(target, f"store/{leg}") for leg in "ab"]
    for leg in legs:
        write_blocks(target, leg, planted.mirror("above", RAID_UUID, legs))
    target.call("bdev_pac_reserve_name", name=RAID_UUID)
    target.call("bdev_pac_examine", name=legs[0], module="raid")
    if when == "online":
        target.call("bdev_pac_examine", name=legs[1], module="raid")
        target.call("bdev_raid_remove_base_bdev", name=legs[1])

    # An online raid heeds only a superblock that is exactly as new as its own.
    for sequence in range(1, 5):
        image.patch(other, planted.mirror("above", RAID_UUID, [legs[0], OTHER_UUID], sequence))
        target.call("bdev_pac_examine", name="other", module="raid")
        assert raid_members(target) == {legs[0]}


def test_raids_of_two_members_come_back_above_and_below(volume, start, folder):
    volume.below += [planted.disk("other", volume.new_image("other"), OTHER_UUID)]
    volume.below += [make_raid("below", volume.base, "other")]
    volume.params["base_bdev_name"] = "below"
    target = start()
    volume.attach(target)
    volume.format()
    target.apply(make_store("pac"), make_lvol("store", "a"), make_lvol("store", "b"))
    target.apply(make_raid("above", "store/a", "store/b"))
    export = write_and_export(target, "above")
    start(config_file=save(target, folder))
    assert read(export) == DATA


def test_a_mirror_below_comes_back_whichever_leg_is_newer(volume, start):
    """For a newer superblock, raid starts again, and looks for the members that it had."""
    paths = [volume.new_image(name) for name in ("first", "second")]
    target = start()
    for sequence, (path, leg) in enumerate(zip(paths, [OTHER_UUID, SECOND_UUID], strict=True), 1):
        image.patch(path, planted.mirror("below", RAID_UUID, [OTHER_UUID, SECOND_UUID], sequence))
        target.apply(planted.disk(path.stem, path, leg))
        target.call("bdev_pac_examine", name=path.stem, module="raid")
    write_and_export(target, "below")
    assert raid_members(target) == {"first", "second"}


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


def test_upgrade_of_a_config_that_relied_on_auto_examine(volume, start, folder):
    target = start(calls=examining())
    volume.attach(target)
    volume.format()
    target.apply(make_store("pac"), make_lvol("store", "guest"))
    export = write_and_export(target, "store/guest")
    saved = save(target, folder)
    edit(saved, lambda method: method != "bdev_pac_examine")
    assert_start_fails(saved, "cannot be opened")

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
