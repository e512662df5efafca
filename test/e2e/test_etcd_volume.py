# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Volumes with an etcd: anchor: through failures of the cluster, and from node to node."""

import subprocess
import time
from contextlib import ExitStack, suppress

import pytest

import bases
import image
from etcd import Cluster, encode, paused
from harness import machine
from harness.config import MIB
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
from harness.process import TIMEOUT, ProcessError, wait_for
from harness.volume import Code
from model import Load, Model, content

CLUSTER_OPTIONS = {"version": "new", "split": True}
SEALED = content(0, 1, 16)
# No wait of a test lasts as long, so nothing that a test sees can come from its end.
ENDLESS_MS = 3_600_000


@pytest.fixture
def key(request, cluster, volume):
    volume.params["anchor"] = cluster.uri(request.node.name)
    return request.node.name


def succeeds(action, *args, **params):
    """For wait_for(): with a short lease or timeout, a loaded machine can fail any one try."""
    with suppress(NvmeError, RpcError):
        action(*args, **params)
        return True
    return False


def open_with_sealed_data(volume, cluster, key, **params):
    def opens():
        """A try that timed out may have left its claim."""
        cluster.put(f"{key}?owner", "released")
        return succeeds(volume.open, **params)

    volume.format()
    volume.connect().write(0, SEALED)
    volume.close()
    wait_for(opens, "the volume to open")
    return volume.connect()


def test_leader_is_killed_under_load(volume, start, cluster, key):
    leader = cluster.leader()
    volume.params["anchor"] = cluster.uri(key, [(leader + step) % 3 for step in range(3)])
    volume.format(lease_ms=ENDLESS_MS, anchor_timeout_ms=30_000)
    model = Model(512)
    load = Load(model, volume.connect(), seed=1, flush=10, fua=10)

    def seal_more():
        seals = volume.stats()["seals"]
        load.start_until(lambda: volume.stats()["seals"] >= seals + 5, "more seals")

    seal_more()
    old = image.snapshot(volume.image)
    seal_more()
    cluster.kill(cluster.leader())
    seal_more()
    volume.target.kill()
    load.abandon()

    # Its owner is known to be dead, so the lease is ended as the manual says.
    cluster.put(f"{key}?owner", "released")
    volume.attach(start())
    new = image.snapshot(volume.image)
    image.restore(volume.image, old)
    with pytest.raises(RpcError) as refusal:
        volume.open()
    assert refusal.value.code == Code.ROLLBACK
    image.restore(volume.image, new)
    volume.open()
    model.verify_recovery(volume.connect(), model.floor)


def test_volume_moves_once_it_is_released(volume, start, cluster, key):
    open_with_sealed_data(volume, cluster, key, lease_ms=ENDLESS_MS)
    first, second = volume.target, start()
    volume.attach(second)
    with pytest.raises(RpcError, match=f"process {first.pid} ") as refusal:
        volume.open()
    assert refusal.value.code == Code.IN_USE

    first.call("bdev_pac_delete", name=volume.name)
    volume.open(lease_ms=ENDLESS_MS)
    volume.connect().write(16, content(16, 2))
    volume.disconnect()
    second.terminate()

    volume.target = first
    first.unexport(volume.name)
    volume.open()
    assert volume.connect().read(0, 17) == SEALED + content(16, 2)
    first.unexport(volume.name)
    uuid = first.call("bdev_get_bdevs", name=volume.name)[0]["uuid"]
    first.call("bdev_pac_destroy", name=volume.name, uuid=uuid)
    assert (cluster.get(key), cluster.get(f"{key}?owner")) == (None, None)


def test_killed_target_restarts_at_once(volume, start, cluster, key):
    open_with_sealed_data(volume, cluster, key, lease_ms=1500)
    successor = start()
    volume.target.kill()
    volume.attach(successor)
    volume.open()
    assert volume.connect().read(0, 16) == SEALED


def test_paused_owner_does_no_more_io_and_never_seals_again(folder, start, cluster):
    """On a remote partition, from another container: only the lease stops the owner."""
    key = "paused_owner"
    volume = bases.Stack(folder, anchor=cluster.uri(key))
    bases.nvme(volume, bases.start_remote(start, volume))
    bases.partition(volume)
    volume.attach(start())
    open_with_sealed_data(volume, cluster, key, lease_ms=1000, seal_interval_ms=0)
    old, new = volume.target, start(env={machine.VARIABLE: str(folder / "run")})
    with old.connect(volume.name) as old_disk:
        wait_for(lambda: succeeds(old_disk.write, 16, content(16, 2)), "an unsealed write")
        with paused(old):
            volume.attach(new)
            volume.open()
            disk = volume.connect()
            disk.write(0, content(0, 3, 17), fua=True)
            volume.close()
            base, record = image.snapshot(volume.image), cluster.get(key)
            # The old owner meets these as it wakes, before it can have heard from the cluster.
            commands = [old_disk.write_command(0, content(0, 4)), old_disk.read_command(1)]
            commands += [old_disk.flush_command(), old_disk.unmap_command(2, 1)]
            for command in commands:
                old_disk.submit(command)
        assert all(old_disk.wait(command) != 0 for command in commands)

    def state():
        return old.call("bdev_pac_get_stats", name=volume.name)["state"]

    wait_for(lambda: state() == "fenced", "the old owner to be fenced")
    for method in ("bdev_pac_seal", "bdev_pac_delete"):
        with pytest.raises(RpcError):
            old.call(method, name=volume.name)
    assert (image.snapshot(volume.image), cluster.get(key)) == (base, record)
    volume.open()
    assert volume.connect().read(0, 17) == content(0, 3, 17)


def test_idle_volume_keeps_its_lease_and_adds_no_revision(volume, cluster, key):
    disk = open_with_sealed_data(volume, cluster, key, lease_ms=1000, seal_interval_ms=20)
    wait_for(lambda: succeeds(volume.seal), "the last seal")
    before = cluster.revision(), volume.stats()["seal_counter"]
    time.sleep(1)
    wait_for(lambda: succeeds(disk.flush), "a flush, a whole lease later")
    assert (cluster.revision(), volume.stats()["seal_counter"]) == before


def test_io_stops_while_the_lease_has_lapsed(volume, cluster, key):
    disk = open_with_sealed_data(volume, cluster, key, lease_ms=1000)
    cluster.kill(0, 1)
    wait_for(lambda: volume.stats()["lease_left_ms"] == 0, "the lease to lapse")
    assert not succeeds(disk.read, 0)
    assert not succeeds(disk.write, 0, content(0, 2))
    with pytest.raises(RpcError, match="has no lease"):
        volume.call("retry")

    cluster.start()
    wait_for(lambda: succeeds(disk.write, 16, content(16, 2), fua=True), "service to resume")

    def read():
        with suppress(NvmeError):
            return disk.read(0, 17)

    assert wait_for(read, "a read") == SEALED + content(16, 2)
    assert volume.stats()["state"] == "online"


def test_cluster_that_hangs_delays_by_the_timeout(volume, start, cluster, key, report):
    disk = open_with_sealed_data(volume, cluster, key, lease_ms=ENDLESS_MS, anchor_timeout_ms=700)
    target, times = volume.target, {}

    def timed(name, action):
        started = time.monotonic()
        action()
        times[name] = round(time.monotonic() - started, 1)
        assert times[name] < 15, "no load explains that, but the default timeout would"

    def exits_unsealed():
        with pytest.raises(ProcessError, match="exited with status 2;"):
            target.terminate()

    with ExitStack() as hang:
        for member in cluster.members.values():
            hang.enter_context(paused(member))
        disk.write(16, content(16, 2))
        flush = disk.submit(disk.flush_command())
        assert disk.read(0, 16) == SEALED
        timed("flush", lambda: disk.wait(flush))
        assert flush.status != 0
        wait_for(lambda: "a majority" in volume.stats()["last_error"], "the remedy")
        disk.submit(disk.flush_command())
        timed("reset", disk.reset)

    disk = volume.connect()
    wait_for(lambda: succeeds(disk.write, 17, content(17, 2), fua=True), "service to resume")
    with ExitStack() as hang:
        for member in cluster.members.values():
            hang.enter_context(paused(member))
        disk.write(18, content(18, 2))
        volume.disconnect()
        timed("shutdown", exits_unsealed)
    report(f"Seconds taken with etcd hung and anchor_timeout_ms=700: {times}")

    cluster.put(f"{key}?owner", "released")
    volume.attach(start())
    volume.open()
    assert volume.connect().read(0, 19) == SEALED + content(16, 2, 3)


def test_full_cluster(volume, folder):
    quota = MIB // 2
    with Cluster(folder, size=1, tls=False, flags=[f"--quota-backend-bytes={quota}"]) as cluster:
        volume.params["anchor"] = cluster.uri("pac")
        disk = open_with_sealed_data(volume, cluster, "pac", anchor_timeout_ms=700, lease_ms=5000)
        cluster.forward("/v3/kv/put", f'{{"key":"eA==","value":"{encode("x" * quota)}"}}')

        disk.write(16, content(16, 2))
        assert not succeeds(disk.flush)
        wait_for(lambda: "alarm disarm" in volume.stats()["last_error"], "the remedy")
        left = volume.stats()["lease_left_ms"]
        wait_for(lambda: volume.stats()["lease_left_ms"] > min(left, 4200), "a renewal")
        assert disk.read(0, 17) == SEALED + content(16, 2)

        etcdctl = ["etcdctl", f"--endpoints=127.0.0.1:{cluster.ports[0]}"]
        for step in (["compact", str(cluster.revision())], ["defrag"], ["alarm", "disarm"]):
            subprocess.run([*etcdctl, *step], check=True, timeout=TIMEOUT)
        wait_for(lambda: succeeds(disk.flush), "service to resume")
        assert volume.stats()["unsealed_blocks"] == 0
        volume.disconnect()
        volume.target.terminate()
