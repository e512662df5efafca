# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Volumes start and fail by themselves, and their exports follow them."""

import json
import os
import socket
from contextlib import contextmanager

import pytest

import bases
import image
from harness import config
from harness.config import MIB
from harness.jsonrpc import RpcError
from harness.nvme import LOOPBACK, Disk
from harness.process import wait_for
from harness.target import Target, unused_port
from harness.volume import Code, Volume
from model import content
from node import Node, away, serves
from stacks import rpc_py
from upkeep import refused

EXPORT = ["nvmf_subsystem_add_ns", "nvmf_subsystem_add_listener"]
SETUP = ("keyring_", "bdev_aio", "bdev_pac_create", "nvmf_subsystem", "vhost_", "iscsi_create")


@pytest.fixture
def node(folder, start):
    return Node(folder, start)


@contextmanager
def holding(path, data):
    before = path.read_bytes()
    path.write_bytes(data)
    yield
    path.write_bytes(before)


@contextmanager
def with_mode(path, mode):
    path.chmod(mode)
    yield
    path.chmod(0o600)


FAULTS = {
    "wiped": (lambda v: holding(v.image, bytes(32 * MIB)), Code.NOT_A_VOLUME, "wiped"),
    "no-disk": (lambda v: away(v.image), Code.NO_DEVICE, "No such file"),
    "no-anchor": (lambda v: away(v.anchor), Code.ANCHOR_MISSING, "anchor"),
    "wrong-key": (lambda v: holding(v.key, os.urandom(32)), Code.WRONG_KEY, "wrong key"),
    "open-key": (lambda v: with_mode(v.key, 0o644), Code.NO_KEY, "0644"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_refused_volume_holds_up_only_its_own_exports(node, fault):
    spoil, code, cause = FAULTS[fault]
    bad = node.add("bad", write_mode="write_through", cache_mib=3)
    good = node.add("good")
    worse = node.add_for_vhost("worse")
    before = node.saved(*SETUP)
    node.target.terminate()

    with spoil(bad), spoil(worse):
        node.boot()
        assert node.states() == {"bad": "refused", "good": "online", "worse": "refused"}
        stats = bad.stats()
        assert stats["last_error_code"] == code and cause in stats["last_error"]
        assert stats["last_error_active"] and stats["last_error_time"] > 0
        assert serves(good.export) and node.vhost_disks() == []
        assert refused(code, bad.call, "retry").startswith("volume 'bad'")
        assert node.saved(*SETUP) == before

    assert bad.call("retry") is worse.call("retry") is True
    assert serves(bad.export) and node.vhost_disks() == ["worse"]
    assert (node.waiting(), node.saved(*SETUP)) == ([], before)


def test_a_plain_config_waits_too_and_save_config_loses_nothing(node):
    volume = node.add("pac")
    node.target.terminate()
    before, text = node.saved(*SETUP), node.config.read_text()
    with away(volume.anchor):
        node.boot(keep_config=False)
        assert node.waiting() == EXPORT
        saved = rpc_py(node.target, "save_config")
    volume.call("retry")
    assert serves(volume.export) and node.config.read_text() == text
    node.config.write_text(saved.replace("null", "[]"))
    assert node.saved(*SETUP) == before


def test_a_volume_that_hangs_keeps_no_other_waiting(node, folder):
    """The first volume's key comes from a command, which ends once the second is served."""
    slow = node.add("slow")
    node.add_for_vhost("quick")
    node.target.terminate()
    script = 'until [ -e "$0/quick" ]; do sleep 0.05; done; cat "$0/slow.key"'
    text = json.loads(node.config.read_text())
    for subsystem in text["subsystems"]:
        for entry in subsystem["config"]:
            if entry.get("params", {}).get("name") == slow.key_name:
                entry["method"] = "keyring_pac_add_key"
                command = ["/bin/sh", "-c", script, str(folder)]
                entry["params"] = {"name": slow.key_name, "command": command, "timeout_ms": 30000}
    node.config.write_text(json.dumps(text))
    node.boot()
    assert serves(slow.export) and node.vhost_disks() == ["quick"]
    assert "*ERROR*" not in node.target.log()


def test_a_cause_that_passes_needs_no_operator(node):
    volume = node.add("pac")
    node.target.terminate()
    with away(volume.key):
        node.boot()
        assert node.states() == {"pac": "refused"}
    wait_for(lambda: not node.waiting(), "the export to start")
    assert serves(volume.export)


def test_a_subsystem_with_another_namespace_listens(node):
    first, second = node.add("first"), node.add("second")
    node.target.unexport("second")
    node.call("nvmf_subsystem_add_ns", nqn=first.export[1], namespace={"bdev_name": "second"})
    node.target.terminate()
    with away(second.anchor):
        node.boot()
    assert node.waiting() == ["nvmf_subsystem_add_ns"] and serves(first.export)


def test_no_other_bdev_gets_the_export_of_a_refused_volume(node):
    volume = node.add("pac")
    node.target.terminate()
    with away(volume.anchor):
        node.boot()
    node.target.apply(config.malloc_bdev("pac", 8 * MIB))
    refused(Code.CONFLICT, volume.call, "retry")
    assert node.waiting() == EXPORT and not serves(volume.export)
    node.call("bdev_malloc_delete", name="pac")
    volume.call("retry")
    assert serves(volume.export)


@pytest.mark.parametrize("layer", ["split", "passthru"])
def test_deleting_an_offline_volume_drops_all_that_rests_on_it(node, layer):
    volume = node.add("pac")
    node.target.unexport("pac")
    if layer == "split":
        top, _ = node.call("bdev_split_create", base_bdev="pac", split_count=2)
    else:
        top = node.call("bdev_passthru_create", base_bdev_name="pac", name="top")
    nqn = "nqn.2026-01.io.spdk:masked"
    node.call("nvmf_create_subsystem", nqn=nqn)
    hidden = {"bdev_name": top, "no_auto_visible": True}
    node.call("nvmf_subsystem_add_ns", nqn=nqn, namespace=hidden)
    node.call("nvmf_ns_add_host", nqn=nqn, nsid=1, host="nqn.2026-01.io.spdk:guest")
    volume.call("offline")
    assert "nvmf_ns_add_host" in node.waiting()
    volume.call("delete")

    assert node.saved("nvmf_subsystem_add_ns", "nvmf_ns_add_host", "bdev_passthru") == []


def test_a_new_namespace_leaves_a_waiting_one_its_number(node):
    volume, new = node.add("pac"), {"bdev_name": "new"}
    node.target.apply(config.malloc_bdev("new", MIB))
    volume.call("offline")
    assert node.call("nvmf_subsystem_add_ns", nqn=volume.export[1], namespace=new) == 2
    volume.call("retry")
    assert serves(volume.export)


def test_a_vhost_scsi_controller_starts_with_its_disk(node, folder):
    volume = node.add("pac")
    node.target.unexport("pac")
    node.call("vhost_create_scsi_controller", ctrlr="scsi")
    node.call("vhost_scsi_controller_add_target", ctrlr="scsi", scsi_target_num=0, bdev_name="pac")
    node.target.terminate()
    with away(volume.anchor):
        node.boot()
    assert not (folder / "scsi").exists()
    volume.call("retry")
    with socket.socket(socket.AF_UNIX) as guest:
        guest.connect(str(folder / "scsi"))


def test_a_disk_that_hangs_in_an_examine_keeps_no_volume_down(node, folder, monkeypatch):
    node.target.apply(config.aio_bdev("disk", config.sparse_file(folder / "disk", 32 * MIB)))
    delay = {f"{kind}_{io}_latency": 0 for kind in ("avg", "p99") for io in ("read", "write")}
    node.call("bdev_delay_create", name="slow", base_bdev_name="disk", **delay)
    node.call("bdev_lvol_create_lvstore", bdev_name="slow", lvs_name="plain", cluster_sz=MIB)
    export = store_on(node, node.add("pac"))
    node.target.terminate()
    hung = node.config.read_text().replace('read_latency": 0', 'read_latency": 600000000')
    node.config.write_text(hung)
    monkeypatch.setattr(Target, "_started", lambda _: True)
    node.boot()
    wait_for(lambda: serves(export), "the lvol on the healthy volume")
    node.target.kill()


def test_deleting_a_refused_volume_drops_its_exports(node):
    """The next volume of that name may be another guest's."""
    volumes = node.add("pac"), node.add_for_vhost("other")
    node.target.terminate()
    for volume in volumes:
        volume.anchor.unlink()
    node.boot()
    for volume in volumes:
        volume.call("delete")
        volume.format(force=True)
    assert node.waiting() == []
    assert node.saved("nvmf_subsystem_add_ns", "vhost_") == []


def test_the_usual_calls_drop_and_replace_waiting_entries(node, folder):
    volume = node.add("pac")
    other = node.add_for_vhost("other")
    node.target.terminate()
    other.anchor.unlink()
    moved = volume.image.rename(folder / "moved.img")
    node.boot()
    assert node.call("vhost_delete_controller", ctrlr="other") is True
    assert node.waiting() == ["bdev_aio_create", *EXPORT]
    node.target.apply(config.aio_bdev(volume.base, moved))
    wait_for(lambda: not node.waiting(), "the export to start")
    assert serves(volume.export) and node.saved("vhost_") == []
    assert {each["filename"] for each in node.saved("bdev_aio")} == {str(moved), str(other.image)}


def store_on(node, volume):
    node.target.unexport(volume.name)
    node.call("bdev_lvol_create_lvstore", bdev_name=volume.name, lvs_name="store", cluster_sz=MIB)
    node.call("bdev_lvol_create", lvs_name="store", lvol_name="guest", size_in_mib=4)
    return node.serve("store/guest")


@pytest.mark.parametrize("how", ["restart", "refusal", "offline", "offline-restart", "base"])
def test_lvols_and_their_exports_come_back(node, how):
    volume = node.add("pac")
    export = store_on(node, volume)
    before = node.saved(*SETUP)
    if how.startswith("offline"):
        volume.call("offline")
    if how == "base":
        (base,) = node.saved("bdev_aio")
        node.call("bdev_aio_delete", name=volume.base)
        wait_for(lambda: node.states() == {"pac": "waiting"}, "the volume to be listed")
        node.call("bdev_aio_create", **base)
        wait_for(lambda: not node.waiting(), "the export to start")
    elif how == "refusal":
        node.target.terminate()
        with away(volume.anchor):
            node.boot()
        volume.call("retry")
    elif how == "restart":
        for _ in range(2):
            node.target.kill()
            node.boot()
    else:
        if how == "offline-restart":
            node.target.kill()
            node.boot()
        assert (node.states(), node.call("bdev_get_bdevs")) == ({"pac": "offline"}, [])
        for verb in ("retry", "offline", "retry"):
            volume.call(verb)
    assert serves(export) and node.saved(*SETUP) == before
    assert how == "refusal" or "*ERROR*" not in node.target.log()


@pytest.mark.parametrize("was_refused", [False, True])
def test_a_deleted_volume_leaves_no_permit_for_the_next_of_its_name(node, was_refused):
    volume = node.add("pac")
    store_on(node, volume)
    node.call("bdev_lvol_create", lvs_name="store", lvol_name="base", size_in_mib=16)
    upper = Volume(node.folder, MIB, "upper", base_bdev_name="store/base", assume_durable=True)
    upper.attach(node.target)
    upper.format(force=True)
    node.target.terminate()
    with away(volume.anchor if was_refused else upper.anchor):
        node.boot()
    volume.call("delete")
    node.target.terminate()
    node.boot()
    volume.open()
    node.call("bdev_wait_for_examine")
    assert node.call("bdev_lvol_get_lvstores") == []


def test_a_retry_that_admits_clients_loads_the_store(node, start):
    volume = node.add("pac", seal_interval_ms=0)
    export = store_on(node, volume)
    node.target.terminate()
    volume.attach(start())
    volume.open()
    disk, before = volume.connect(), image.snapshot(volume.image)
    disk.write(5000, content(5000, 1))
    volume.target.kill()
    image.restore(volume.image, before)

    node.boot()
    assert volume.stats()["kept_out"] == "all" and node.waiting() == EXPORT
    volume.call("retry", clients_restarted=True)
    assert serves(export)


@pytest.mark.parametrize("keep_config", [True, False])
def test_offline_keeps_every_kind_of_export(node, folder, keep_config):
    volume = node.add("pac", write_mode="write_through")
    other = node.add_for_vhost("other")
    node.call("bdev_set_qos_limit", name="pac", rw_ios_per_sec=100000)
    node.target.terminate()
    node.boot(keep_config=keep_config)
    before = sorted(rpc_py(node.target, "save_config").splitlines())

    for _ in range(2):
        assert volume.call("offline") is other.call("offline") is True
    assert "offline" in refused(Code.NO_DEVICE, volume.open, write_mode="write_through")
    # The file may be replaced, not only rewritten.
    copy = folder / "copy.img"
    copy.write_bytes(volume.image.read_bytes())
    copy.rename(volume.image)
    volume.call("retry")
    other.call("retry")
    assert sorted(rpc_py(node.target, "save_config").splitlines()) == before
    assert node.vhost_disks() == ["other"]
    with Disk(*volume.export) as disk:
        disk.write(0, content(0, 2, 4))
    node.target.terminate()
    node.boot()
    with Disk(*volume.export) as disk:
        assert disk.read(0, 4) == content(0, 2, 4)


@pytest.mark.parametrize("away_lun", [0, 1])
def test_each_lun_of_an_iscsi_target_waits_alone(node, away_lun):
    volumes, name = [node.add("a"), node.add("b")], "iqn.2026-01.io.spdk:pac"
    luns = [{"bdev_name": each.name, "lun_id": n} for n, each in enumerate(volumes)]
    for volume in volumes:
        node.target.unexport(volume.name)
    portal = {"host": LOOPBACK, "port": str(unused_port())}
    node.call("iscsi_create_portal_group", tag=1, portals=[portal])
    node.call("iscsi_create_initiator_group", tag=1, initiators=["ANY"], netmasks=["ANY"])
    settings = {"alias_name": "a", "queue_depth": 8, "pg_ig_maps": [{"pg_tag": 1, "ig_tag": 1}]}
    node.call("iscsi_create_target_node", name=name, luns=luns, disable_chap=True, **settings)

    def served():
        found = node.call("iscsi_get_target_nodes")
        return [(each["luns"], each["require_chap"]) for each in found]

    volumes[away_lun].call("offline")
    node.call("iscsi_create_auth_group", tag=1, secrets=[{"user": "u", "secret": "123456789012"}])
    node.call("iscsi_target_node_set_auth", name=name, require_chap=True, chap_group=1)
    assert served() == [([luns[1 - away_lun]], True)]
    node.call("iscsi_create_initiator_group", tag=2, initiators=["ANY"], netmasks=["ANY"])
    for verb in ("add", "remove"):
        maps = [{"pg_tag": 1, "ig_tag": 2}]
        node.call(f"iscsi_target_node_{verb}_pg_ig_maps", name=name, pg_ig_maps=maps)
    node.target.apply(config.malloc_bdev("c", MIB))
    node.call("iscsi_target_node_add_lun", name=name, bdev_name="c")
    luns.append({"bdev_name": "c", "lun_id": 2})
    volumes[away_lun].call("retry")
    assert served() == [(luns, True)]

    node.target.terminate()
    with away(volumes[away_lun].anchor):
        node.boot()
    assert served() == ([(luns[::2], True)] if away_lun else [])
    volumes[away_lun].call("retry")
    assert served() == [(luns, True)]


def test_a_volume_beneath_a_raid_cannot_go_offline(node):
    volume, _ = node.add("a"), node.add("b")
    for name in "ab":
        node.target.unexport(name)
    node.call("bdev_passthru_create", base_bdev_name="a", name="top")
    node.call("bdev_raid_create", name="mirror", raid_level="raid1", base_bdevs=["top", "b"])
    assert "raid 'mirror'" in refused(Code.BASE_CLAIMED, volume.call, "offline")


@pytest.mark.parametrize("wrong", [{"key_name": "typo"}, {"anchor": "file:/nowhere/anchor"}])
def test_a_failed_retry_leaves_a_volume_offline(node, wrong):
    volume = node.add("pac")
    volume.call("offline")
    before = node.saved(*SETUP)
    with pytest.raises(RpcError):
        volume.call("retry", **wrong)
    assert (node.states(), node.call("bdev_get_bdevs")) == ({"pac": "offline"}, [])
    assert node.saved(*SETUP) == before
    volume.call("retry")
    assert serves(volume.export)


def test_deleting_something_else_drops_nothing_of_an_offline_volume(node):
    volume = node.add("vmp1")
    volume.call("offline")
    node.target.apply(config.malloc_bdev("vm", MIB))
    node.call("bdev_malloc_delete", name="vm")
    for method in ("bdev_pac_delete", "bdev_malloc_delete"):
        refused(Code.NO_DEVICE, node.call, method, name=volume.base)
    volume.call("retry")
    assert serves(volume.export)


def test_a_scratch_volume_cannot_go_offline(node):
    volume = node.add("pac", anchor="memory:")
    assert "memory:" in refused(Code.INVALID, volume.call, "offline")
    assert serves(volume.export)


@pytest.mark.parametrize("striped", [False, True])
def test_a_disk_that_goes_away_takes_nothing_out_of_the_config(node, folder, start, striped):
    volume = bases.Stack(folder)
    remote = bases.start_remote(start, volume)
    disk = volume.base
    bases.nvme(volume, remote)
    volume.below = [each for each in volume.below if each["method"] != "bdev_nvme_set_options"]
    volume.params["assume_durable"] = True
    if striped:
        raid = {"raid_level": "raid0", "strip_size_kb": 64, "base_bdevs": [bases.NAMESPACE, "leg"]}
        volume.below += [
            config.aio_bdev("leg", volume.new_image("leg")),
            config.call("bdev_raid_create", name="stripes", **raid),
        ]
        volume.params["base_bdev_name"] = "stripes"
    volume.attach(node.target)
    volume.format()
    export, before = node.serve(volume.name), node.saved("bdev_nvme_attach", *SETUP)

    _, nqn = remote.export(disk)
    remote.call("nvmf_subsystem_remove_ns", nqn=nqn, nsid=1)
    wait_for(lambda: node.states() == {"pac": "waiting"}, "the volume to wait")
    node.target.apply(config.malloc_bdev("other", MIB))
    node.call("bdev_malloc_delete", name="other")
    assert node.saved("bdev_nvme_attach", *SETUP) == before

    remote.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": disk})
    wait_for(lambda: not node.waiting(), "the export to start")
    assert serves(export)
