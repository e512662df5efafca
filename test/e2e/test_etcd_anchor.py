# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The etcd: anchor alone, call by call. A record is one byte value, repeated."""

import itertools
import json
import os
import shutil
import subprocess
import threading
import time

import pytest

from anchor_owner import LONG, now, owners
from etcd import Authority, Cluster, Link, encode, paused
from harness.paths import BUILD
from harness.process import TIMEOUT, wait_for
from harness.volume import Code

# A lease that is meant to lapse.
SHORT = 400


@pytest.fixture
def key(request):
    return f'pac/"é & %41"/{request.node.name}'


@pytest.fixture
def link(cluster):
    with Link(cluster) as link:
        yield link


@pytest.fixture
def owner():
    with owners() as start:
        yield start


@pytest.fixture
def cut_off(link, key, owner):
    """An owner of record 1 that runs, but has just lost its way to the cluster."""
    old = owner(link.uri(key), SHORT)
    old.succeed("create 1")
    link.cut()
    return old


def from_old_term(reply, **fields):
    body = json.loads(reply[1])
    answer = body.get("result", body)
    answer["header"]["raft_term"] = "1"
    answer.update(fields)
    return reply[0], json.dumps(body).encode()


def test_conformance(cluster):
    suite = BUILD / "unit/asan/lib/anchor/conformance_ut"
    env = {**os.environ, "PAC_UT_ANCHOR": cluster.uri("suite")}
    leases = cluster.post("lease/leases").get("leases")
    subprocess.run(suite, env=env, check=True, timeout=TIMEOUT)
    assert "kvs" not in cluster.post("kv/range", key=encode("suite"), range_end=encode("suitf"))
    assert cluster.post("lease/leases").get("leases") == leases


@pytest.mark.parametrize("value", ["", "x" * 511, "x" * 513, "x" * 100_000], ids=len)
def test_foreign_value_is_left_alone(cluster, key, owner, value):
    cluster.put(key, value)
    revision, stranger = cluster.revision(), owner(cluster.uri(key))
    stranger.fail("load", Code.ANCHOR_DAMAGED, key, "512 bytes")
    stranger.fail("create 1", Code.IN_USE, "exists already")
    stranger.fail("remove 0 1", Code.IN_USE)
    assert cluster.revision() == revision


def test_tls_refusals(cluster, key, owner, folder):
    other = Authority(folder / "other")
    other_cert, other_key = other.issue("node")
    for name, *flags in [("locked", "-aes128", "-passout", "pass:x"), ("der", "-outform", "DER")]:
        argv = ["openssl", "pkey", "-in", cluster.options["key"], "-out", folder / name, *flags]
        subprocess.run(argv, check=True, timeout=TIMEOUT)
    for options, words in [
        ({"ca": other.ca}, "failed at TLS"),
        ({"cert": other_cert, "key": other_key}, "trusts cert"),
        ({"cert": None, "key": None}, "trusts cert"),
        ({"key": other_key}, "must be the certificate's"),
        ({"ca": folder / "absent"}, f"ca is unusable: the TLS file '{folder}/absent' does not"),
        ({"cert": folder / "absent"}, "cert is unusable"),
        ({"ca": folder}, "is a folder"),
        ({"key": cluster.options["cert"]}, "key takes a private key"),
        ({"key": folder / "locked"}, "has a passphrase"),
        ({"key": folder / "der"}, "not in PEM form"),
        ({"ca": None, "cert": None, "key": None, "insecure": 1}, "insecure=1"),
    ]:
        owner(cluster.uri(key, **options)).fail("create 1", Code.ANCHOR_DOWN, words)
    with Link(cluster, cluster.authority.issue("impostor", host="DNS:other.invalid")) as link:
        uri = link.uri(key, f"ca={cluster.authority.ca}")
        owner(uri).fail("create 1", Code.ANCHOR_DOWN, "must name that host")
    assert cluster.get(key) is None


def test_authorities_of_the_system_are_not_trusted(cluster, key, folder):
    def create(ca):
        argv = [BUILD / "test/anchor_call_release", cluster.uri(key, ca=ca), "create", *"0100"]
        return subprocess.check_output(argv, env=env, text=True, timeout=TIMEOUT)

    system = folder / "system"
    system.mkdir()
    shutil.copy(cluster.authority.ca, system)
    subprocess.run(["openssl", "rehash", system], check=True, timeout=TIMEOUT)
    env = {**os.environ, "LD_PRELOAD": BUILD / "test/libsystem_ca.so", "SYSTEM_CA_FOLDER": system}
    assert "failed at TLS" in create(Authority(folder / "other").ca)
    assert cluster.get(key) is None
    assert create(cluster.authority.ca).startswith("0 ")


def test_tls_files_are_read_anew_however_they_were_saved(cluster, key, owner, folder):
    files = {name: folder / f"{name} é.pem" for name in cluster.options}
    node = owner(cluster.uri(key, **files))
    node.fail("create 1", Code.ANCHOR_DOWN, "does not exist")
    for name, path in files.items():
        path.write_text(cluster.options[name].read_text(), "utf-8-sig", newline="\r\n")
    node.succeed("create 1")


def test_server_that_is_not_etcd(link, key, owner):
    node = owner(link.uri(key))
    for body in (b"", b"<html>\xff", b"[]", b'{"header":7}', b" " * (5 << 20)):
        link.meddle = lambda method, forward, body=body: (200, body)
        node.fail("load", Code.ANCHOR_DOWN, "JSON gateway")


@pytest.mark.parametrize("tls", [False, True])
def test_split_ports(owner, folder, tls):
    with Cluster(folder, size=1, tls=tls, version="new", split=True) as cluster:
        right = cluster.uri("k")
        wrong = right.replace(f":{cluster.ports[0]}/", f":{cluster.grpc_ports[0]}/")
        owner(wrong).fail("create 1", Code.ANCHOR_DOWN, "only gRPC", "--listen-client-http-urls")
        owner(right).succeed("create 1")


def test_every_reply_may_be_lost(link, key, owner):
    """The link is named repeatedly, so that the anchor has somewhere to fail over to."""
    lost = itertools.cycle([True, False])

    def lose_every_other(method, forward):
        reply = forward()
        return None if method != "kv/range" and next(lost) else reply

    link.meddle = lose_every_other
    uri = link.uri(key, repeats=4)
    first, second = owner(uri), owner(uri)
    for line in ("create 1", "swap 2 1", "release"):
        first.succeed(line)
    assert second.succeed("load").record == 2
    for line in ("remove 0 2", "release"):
        second.succeed(line)
    assert link.cluster.get(f"{key}?owner") is None


@pytest.mark.parametrize("line", ["create 1", "swap 2 1", "remove 0 1"])
def test_call_that_failed_but_landed_can_be_repeated_after_a_lapse(link, key, owner, line):
    def cut_after_the_write(method, forward):
        reply = forward()
        if method != "kv/txn" or link.cluster.get(key) == before or not once.acquire(False):
            return reply
        link.cut()

    once = threading.Lock()
    node = owner(link.uri(key), SHORT)
    if line != "create 1":
        node.succeed("create 1")
    before = link.cluster.get(key)
    link.meddle = cut_after_the_write
    node.fail(line, Code.ANCHOR_DOWN)
    node.wait_for_lapse()
    link.restore()
    node.wait_for_renewal()
    node.succeed(line)


def test_lease_counts_from_before_the_request(link, key, owner):
    arrivals = []

    def slow(method, forward):
        if method == "lease/keepalive":
            arrivals.append(now())
        time.sleep(0.02)
        return forward()

    link.meddle = slow
    node = owner(link.uri(key))
    assert node.lease_end() == 0
    end = node.succeed("create 1").lease_end
    assert now() < end <= arrivals[-1] + LONG * 900_000
    assert node.succeed("release").lease_end < now()


def test_renewed_lease_is_in_use_whatever_becomes_of_its_stopwatch(cluster, key, owner):
    old, rival = owner(cluster.uri(key), 5000), owner(cluster.uri(key))
    old.succeed("create 1")
    cluster.post("lease/revoke", ID=cluster.stopwatch(key))
    rival.fail("load", Code.IN_USE, f"process {old.pid} on", "renews its lease")
    assert rival.lease_end() == 0
    old.succeed("swap 2 1")


def test_other_lease_with_the_stopwatchs_id_lets_no_rival_in(cluster, key, owner):
    old, rival = owner(cluster.uri(key), 5000), owner(cluster.uri(key))
    old.succeed("create 1")
    cluster.post("lease/revoke", ID=cluster.stopwatch(key))
    cluster.post("lease/grant", ID=cluster.stopwatch(key), TTL=600)
    rival.fail("load", Code.IN_USE, "renews its lease")
    old.succeed("release")


def test_lease_that_outlasts_the_timeout_is_refused_at_once(cluster, key, owner):
    old = owner(cluster.uri(key), 3_600_000)
    old.succeed("create 1")
    with paused(old):
        owner(cluster.uri(key)).fail("load", Code.IN_USE, "anchor_timeout_ms")
        assert cluster.get(f"{key}?challenge") is None
    old.succeed("release")
    assert owner(cluster.uri(key)).succeed("load").record == 1


@pytest.mark.parametrize("by_hand", ["nothing", "revoke", "delete", "overwrite"])
def test_old_owner_has_stopped_before_the_next_begins(cluster, link, key, owner, cut_off, by_hand):
    if by_hand == "revoke":
        cluster.post("lease/revoke", ID=cluster.stopwatch(key))
    elif by_hand == "delete":
        cluster.delete(f"{key}?owner")
    elif by_hand == "overwrite":
        cluster.put(f"{key}?owner", "")
    new = owner(cluster.uri(key), SHORT)
    assert new.succeed("load").record == 1
    assert now() > cut_off.lease_end()

    # The record is as the old owner left it, and nobody owns it. Still there is no way back.
    new.succeed("release")
    link.restore()
    cut_off.wait_for_loss()
    cut_off.fail("swap 2 1", Code.IN_USE, "another owner")
    cut_off.fail("load", Code.IN_USE)
    assert cluster.get(key) == bytes([1]) * 512


@pytest.mark.parametrize("line", ["swap 2 1", "remove 0 1", "release"])
def test_old_owner_that_has_not_heard_changes_nothing(cluster, link, key, owner, cut_off, line):
    owner(cluster.uri(key)).succeed("load")
    revision = cluster.revision()
    link.meddle = lambda method, forward: None if method == "lease/keepalive" else forward()
    assert cut_off.call(line).code == (0 if line == "release" else Code.IN_USE)
    assert cluster.revision() == revision


def record_transactions(link):
    """Lists a function for each transaction from now on, which sends it again."""
    transactions = []

    def record(method, forward):
        if method == "kv/txn":
            transactions.append(forward)
        return forward()

    link.meddle = record
    return transactions


def test_claim_that_arrives_late_does_not_come_back(cluster, link, key, owner):
    transactions = record_transactions(link)
    for uri, line in [(cluster.uri(key), "create 1"), (link.uri(key), "load")]:
        node = owner(uri)
        node.succeed(line)
        node.succeed("release")
    transactions[0]()
    assert cluster.get(f"{key}?owner") == b"released"


def test_owner_that_answers_at_the_last_moment_stays(cluster, link, key, owner, cut_off):
    def let_the_owner_answer(method, forward):
        if method == "kv/txn":
            rival_link.cut()
            link.restore()
            cut_off.wait_for_renewal()
            forward()
            decided.set()
            return None
        return forward()

    decided = threading.Event()
    with Link(cluster) as rival_link:
        rival_link.meddle = let_the_owner_answer
        owner(rival_link.uri(key)).fail("load", Code.ANCHOR_DOWN)
        assert decided.wait(TIMEOUT)
    cut_off.succeed("swap 2 1")


def test_one_of_several_rivals_takes_an_expired_lease(cluster, key, owner):
    """They may not wait for long, so only the stopwatch can let one in."""
    old = owner(cluster.uri(key), 1000)
    old.succeed("create 1")
    old.kill()
    old.wait()
    stopwatch = cluster.stopwatch(key)

    def seconds_shown():
        lease = cluster.post("lease/timetolive", ID=stopwatch)
        return int(lease["grantedTTL"]) - int(lease["TTL"])

    wait_for(lambda: seconds_shown() >= 2, "the lease to expire")
    rivals = [owner(cluster.uri(key), timeout_ms=1) for _ in range(3)]

    def race():
        for rival in rivals:
            rival.send("load")
        codes = [rival.receive().code for rival in rivals]
        return 0 in codes and codes

    assert wait_for(race, "a rival to win").count(0) == 1


def test_deposed_leader_neither_renews_nor_expires_a_lease(cluster, link, key, owner):
    """Its answers differ from a true leader's only in their term."""
    old = owner(link.uri(key), SHORT)
    old.succeed("create 1")
    link.meddle = lambda method, forward: (
        from_old_term(forward()) if method == "lease/keepalive" else forward()
    )
    old.wait_for_lapse()
    link.restore()
    old.wait_for_renewal()

    with Link(cluster) as rival_link:
        rival_link.meddle = lambda method, forward: (
            from_old_term(forward(), TTL="1") if method == "lease/timetolive" else forward()
        )
        link.cut()
        new = owner(rival_link.uri(key))
        new.succeed("load")
        assert now() > old.lease_end()
        new.succeed("release")


def test_record_that_changed_during_a_lapse_ends_the_lease(cluster, link, key, cut_off):
    cut_off.wait_for_lapse()
    cluster.put(key, "\2" * 512)
    link.restore()
    cut_off.wait_for_loss()
    cut_off.fail("swap 3 2", Code.IN_USE, "changed while")


def test_deleted_record_is_restored_and_a_check_adds_no_revision(cluster, key, owner):
    node = owner(cluster.uri(key))
    node.succeed("create 1")
    for line, record in [("swap 1 1", 1), ("swap 2 1", 2)]:
        cluster.delete(key)
        assert node.succeed(line).message == "restored"
        assert cluster.get(key) == bytes([record]) * 512
    revision = cluster.revision()
    assert node.succeed("swap 2 2").message == ""
    assert cluster.revision() == revision


def test_record_that_was_deleted_during_a_lapse_is_restored(cluster, link, key, cut_off):
    cut_off.wait_for_lapse()
    cluster.delete(key)
    link.restore()
    cut_off.wait_for_renewal()
    assert cut_off.succeed("swap 1 1").message == "restored"


def test_old_owner_restores_nothing(cluster, link, key, owner, cut_off):
    new = owner(cluster.uri(key))
    for line in ("load", "remove 0 1", "release"):
        new.succeed(line)
    link.meddle = lambda method, forward: None if method == "lease/keepalive" else forward()
    cut_off.fail("swap 1 1", Code.IN_USE, "another owner")
    assert cluster.get(key) is None


def test_request_that_arrives_after_a_deletion_stores_no_old_record(cluster, link, key, owner):
    transactions = record_transactions(link)
    node = owner(link.uri(key))
    node.succeed("create 1")
    for line in ("swap 2 1", "swap 3 2"):
        cluster.delete(key)
        for transaction in transactions:
            transaction()
        assert cluster.get(key) is None
        assert node.succeed(line).message == "restored"


def test_member_that_hangs_costs_neither_a_call_nor_the_lease(cluster, key, owner):
    follower = (cluster.leader() + 1) % 3
    node = owner(cluster.uri(key, [follower, (follower + 1) % 3]), 3000)
    node.succeed("create 1")
    with paused(cluster.members[follower]):
        node.succeed("swap 2 1")
        node.wait_for_renewal()


def test_no_quorum_and_no_member(cluster, key, owner):
    node = owner(cluster.uri(key), SHORT, timeout_ms=1000)
    wait_for(lambda: node.call("create 1").code == 0, "the record")
    cluster.kill(0, 1)
    wait_for(lambda: "no quorum" in node.call("swap 2 1").message, "the cause to be named")
    node.wait_for_lapse()
    cluster.kill(2)
    node.fail("swap 2 1", Code.ANCHOR_DOWN, "cannot be reached", "start the members")
    cluster.start()
    node.wait_for_renewal()
    wait_for(lambda: node.call("swap 2 1").code == 0, "the anchor write")
