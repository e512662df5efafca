# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The file of --keep-config, faults in a config, and the RPC socket in front of SPDK's."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from frugal import frugal
from harness import config
from harness.config import MIB
from harness.jsonrpc import RpcError
from harness.process import TIMEOUT, ProcessError, wait_for
from harness.target import Target
from harness.volume import Code
from node import Node, serves
from upkeep import add_key, refused


@pytest.fixture
def node(folder, start):
    return Node(folder, start)


def test_each_change_is_in_the_file_when_its_call_returns(node):
    volume = node.add("pac")
    add_key(volume, "new")
    volume.call("rekey", key_name="new")
    node.call("keyring_file_remove_key", name=volume.key_name)
    volume.call("set_options", cache_mib=5)
    node.add("gone").close()
    node.target.kill()
    volume.key.unlink()
    assert node.config.stat().st_mode & 0o777 == 0o600

    node.boot()
    assert node.states() == {"pac": "online"} and serves(volume.export)
    assert volume.stats()["cache_size_mib"] == 5
    assert "*ERROR*" not in node.target.log()


def test_a_stop_leaves_the_file_as_it_was(node):
    node.add("pac")
    before = node.config.read_text()
    for _ in range(2):
        node.target.terminate()
        assert node.config.read_text() == before
        node.boot()


@pytest.mark.parametrize("took_effect", [False, True])
def test_a_crash_during_a_rekey_leaves_a_config_that_opens_the_volume(node, took_effect):
    """The base holds up the rekey, which shows the file as a crash would find it."""
    volume = node.add("pac")
    volume.close()
    delay = {f"{kind}_{io}_latency": 0 for kind in ("avg", "p99") for io in ("read", "write")}
    node.call("bdev_delay_create", base_bdev_name=volume.base, name="slow", **delay)
    volume.open(base_bdev_name="slow")
    export = node.serve("pac")
    add_key(volume, "new")
    for kind in ("p99_write", "avg_write"):
        node.call(
            "bdev_delay_update_latency",
            delay_bdev_name="slow",
            latency_type=kind,
            latency_us=200000,
        )
    revision = volume.stats()["header_revision"]
    with ThreadPoolExecutor() as pool:
        rekey = pool.submit(volume.call, "rekey", key_name="new", reencrypt=False)
        wait_for(lambda: "other_key_name" in node.config.read_text(), "both keys' names")
        during = node.config.read_text()
        assert volume.stats()["header_revision"] == revision
        if took_effect:
            rekey.result()
        node.target.kill()
    node.config.write_text(during.replace("200000", "0"))
    node.boot()
    assert serves(export)
    (create,) = node.saved("bdev_pac_create")
    assert "other_key_name" not in create
    assert (create["key_name"] == "new") == (volume.stats()["header_revision"] > revision)
    assert create["key_name"] == "new" or not took_effect


def test_a_file_that_cannot_be_written_fails_the_call_and_stops_a_rekey(node):
    volume = node.add("pac")
    add_key(volume, "new")
    before, revision = node.config.read_text(), volume.stats()["header_revision"]
    (obstacle := node.config.with_name("config.json.tmp")).mkdir()
    assert "not saved" in refused(Code.UNDECIDED, volume.call, "set_options", cache_mib=5)
    assert "cannot be saved" in refused(Code.IO, volume.call, "rekey", key_name="new")
    assert (node.config.read_text(), volume.stats()["header_revision"]) == (before, revision)
    obstacle.rmdir()
    volume.call("set_options", cache_mib=5)
    assert node.saved("bdev_pac_create")[0]["cache_mib"] == 5


def test_an_emptied_file_loses_nothing(node, start):
    """That is what "save_config > FILE" does while the target is down."""
    volume = node.add("pac")
    node.target.terminate()
    node.config.write_text("")
    node.boot()
    assert serves(volume.export) and "loads its copy" in node.target.log()

    node.target.terminate()
    before = node.config.read_text()
    node.config.unlink()
    node.target = start(config_file=node.config, keep_config=True)
    assert (node.states(), node.config.with_name("config.json.old").read_text()) == ({}, before)


def test_an_edit_is_kept_aside_and_its_statements_hold_once(node):
    node.add("pac")
    node.target.terminate()
    once = '/* mine */ "base_fenced": true, "clients_restarted": true, "wait_for_base"'
    edited = "\ufeff" + node.config.read_text().replace('"wait_for_base"', once)
    node.config.write_text(edited)
    node.boot()
    assert node.states() == {"pac": "online"}
    assert not {"base_fenced", "clients_restarted"} & node.saved("bdev_pac_create")[0].keys()
    assert node.config.with_name("config.json.old").read_text() == edited


def test_what_must_happen_once_leaves_the_file_before_a_client_comes(node, monkeypatch):
    """A slow key keeps the start from ending, and so the file from its usual save."""
    volume = node.add("pac")
    node.target.terminate()
    text = json.loads(node.config.read_text().replace('"bdev_name": "pac"', '"bdev_name": "s/v"'))
    more = [
        config.call("keyring_pac_add_key", name="slow", command=["/bin/sleep", "9"]),
        config.call("bdev_lvol_create_lvstore", bdev_name="pac", lvs_name="s", cluster_sz=MIB),
        config.call("bdev_lvol_create", lvs_name="s", lvol_name="v", size_in_mib=4),
    ]
    text["subsystems"].append({"subsystem": "bdev", "config": more})
    stated = '"clients_restarted": true, "wait_for_base"'
    node.config.write_text(json.dumps(text).replace('"wait_for_base"', stated))
    monkeypatch.setattr(Target, "_started", lambda _: True)
    node.boot()
    wait_for(lambda: f"port {volume.export[0]}" in node.target.log(), "the export")
    node.target.kill()
    assert node.saved("bdev_lvol") == [] and "clients_restarted" not in node.config.read_text()


def test_what_must_happen_once_waits_for_a_file_that_can_be_written(node):
    node.add("pac")
    node.target.unexport("pac")
    node.target.terminate()
    text = json.loads(node.config.read_text())
    store = config.call("bdev_lvol_create_lvstore", bdev_name="pac", lvs_name="s", cluster_sz=MIB)
    text["subsystems"].append({"subsystem": "bdev", "config": [store]})
    node.config.write_text(json.dumps(text))
    (obstacle := node.config.with_name("config.json.tmp")).mkdir()
    node.boot()
    assert (node.waiting(), node.call("bdev_lvol_get_lvstores")) == ([store["method"]], [])
    obstacle.rmdir()
    node.call("bdev_pac_retry", name="pac")
    assert node.call("bdev_lvol_get_lvstores") and node.saved("bdev_lvol") == []


def test_a_link_stays_a_link_and_a_missing_subsystem_keeps_its_entries(node, folder):
    node.call("iscsi_create_initiator_group", tag=7, initiators=["ANY"], netmasks=["ANY"])
    node.target.terminate()
    real = node.config.rename(folder / "real.json")
    node.config.symlink_to(real)
    node.boot(flags=["--interrupt-mode"])
    node.target.apply(config.malloc_bdev("more", MIB))
    assert node.config.is_symlink() and node.saved("bdev_malloc")
    assert [each["tag"] for each in node.saved("iscsi_create")] == [7]
    node.target.terminate()
    node.config.write_text("")
    node.boot()
    assert node.saved("bdev_malloc")


def test_a_first_start_has_the_options_that_volumes_want(folder, start):
    path = folder / "config.json"
    start(config_file=path, keep_config=True)
    text = path.read_text()
    for option in ('flush": true', 'examine": false', '"small_cache_size": 16', 'cache_size": 32'):
        assert option in text


def entry(text):
    return f'{{"subsystems": [\n{{"subsystem": "bdev", "config": [\n{text}\n]}}]}}\n'.encode()


CREATE = {"name": "pac", "base_bdev_name": "b", "key_name": "k", "anchor": "memory:", "cashe": 1}
FAULTY = [
    (entry('{"method": "bdev_wait_for_examine"},'), 3, "no comma before a closing bracket"),
    (entry('{"method": "a"}\n{"method": "b"}'), 4, "missing comma"),
    (entry("{'method': 'a'}"), 3, "not JSON, at byte 2"),
    (entry('{"method": "a"}')[:-3], 4, "text ends"),
    (entry("") * 2, 5, "text follows"),
    (entry("").decode().encode("utf-16"), 1, "UTF-16"),
    (entry('{"method": "a", "param": {}}'), 3, '"params"'),
    (entry('"method"'), 3, '"method"'),
    (entry('\n{"method": "bdev_pac_creat"}'), 4, "no method 'bdev_pac_creat'"),
    (entry(json.dumps(config.call("bdev_pac_create", **CREATE))), 3, "no parameter 'cashe'"),
    (b'[\n"subsystems"]', 1, '"subsystems"'),
    (b'{"subsystems": [\n{"config": []}]}', 2, '"subsystem"'),
]


@pytest.mark.parametrize(("text", "line", "cause"), FAULTY, ids=[each[2] for each in FAULTY])
def test_a_fault_is_named_with_its_line_and_the_file_stays(folder, text, line, cause):
    (path := folder / "config.json").write_bytes(text)
    with pytest.raises(ProcessError, match="exited with status 1") as failure:
        Target(**frugal(config_file=path, keep_config=True)).kill()
    (message,) = (each for each in str(failure.value).splitlines() if "has a fault" in each)
    assert f"'{path}' has a fault in line {line}: " in message and cause in message
    assert (os.listdir(folder), path.read_bytes()) == ([path.name], text)


def exchange(target, text, replies):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(TIMEOUT)
        connection.connect(str(target.socket))
        connection.sendall(text.encode())
        with connection.makefile() as lines:
            return [json.loads(lines.readline()) for _ in range(replies)]


def test_the_socket_takes_what_spdk_takes(node):
    unanswered = json.dumps(config.malloc_bdev("quiet", MIB))
    asked = [json.dumps({"id": id_, "method": "bdev_get_bdevs"}) for id_ in ('"result"', 2)]
    replies = exchange(node.target, unanswered + "\n".join(asked), 2)
    assert [reply["id"] for reply in replies] == ['"result"', 2]
    assert [bdev["name"] for bdev in replies[0]["result"]] == ["quiet"]
    assert node.saved("bdev_malloc")

    for text, code in (("{]", -32700), ("[1]", -32600), ('{"id": "' + "x" * 32760, -32600)):
        assert exchange(node.target, text, 1)[0]["error"]["code"] == code
    with pytest.raises(RpcError, match="Method not found"):
        node.call("no_such_method")


def test_a_second_target_leaves_the_socket_alone(node):
    with pytest.raises(ProcessError, match=r"RPC socket .* is in use"):
        Target(**frugal(flags=[f"--rpc-socket={node.target.socket}"])).kill()
    assert node.states() == {}
