# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Anchors that seal as fast as they can, in an etcd with a small quota."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from anchor_owner import owners
from etcd import VERSIONS, Cluster, Link, encode
from harness.config import MIB
from harness.process import TIMEOUT, wait_for
from model import content

QUOTA = MIB
FLAGS = [f"--quota-backend-bytes={QUOTA}", "--bcrypt-cost=4"]
# With the longest key, fewer seals than this fill the quota.
FILL = QUOTA // 900


@pytest.fixture
def owner():
    with owners() as start:
        yield start


class Busy:
    """Three anchors. Each seal must succeed."""

    def __init__(self, owner, uri, **options):
        keys = [f"pac/node1/{number}".ljust(256, "x") for number in range(3)]
        self._nodes = [(owner(uri(key), **options), itertools.count(1)) for key in keys]
        self.seals, self.warnings = [], []
        for node, _ in self._nodes:
            node.succeed("create 0")

    def seal_until(self, condition):
        def work(node, records):
            while not condition():
                assert time.monotonic() < deadline
                record = next(records)
                message = node.succeed(f"swap {record % 256} {(record - 1) % 256}").message
                self.seals.append(record)
                self.warnings += [message] if message else []

        deadline = time.monotonic() + 2 * TIMEOUT
        with ThreadPoolExecutor() as pool:
            for job in [pool.submit(work, *node) for node in self._nodes]:
                job.result()

    def has_warned(self, words):
        return any(words in warning for warning in self.warnings)


def has_history(cluster, revision):
    request = json.dumps({"key": encode("any"), "revision": revision})
    return cluster.forward("/v3/kv/range", request)[0] == 200


def assert_not_full(cluster):
    request = json.dumps({"key": encode("another user's"), "value": encode("x" * 1000)})
    assert cluster.forward("/v3/kv/put", request)[0] == 200


def test_by_default_seals_slow_down_and_recent_history_stays(folder, owner):
    with Cluster(folder, size=1, tls=False, flags=FLAGS) as cluster:
        busy = Busy(owner, cluster.uri)
        busy.seal_until(lambda: len(busy.warnings) == 3)
        assert busy.has_warned("--quota-backend-bytes")
        assert len(busy.seals) > FILL // 3, "no seal waits while there is room"

        # At this rate, the room that is left lasts until there is history to compact.
        seals, started = len(busy.seals), time.monotonic()
        busy.seal_until(lambda: len(busy.seals) >= seals + 6)
        rate = (len(busy.seals) - seals - 3) / (time.monotonic() - started)
        assert rate / 3 * 300 < FILL / 2
        assert has_history(cluster, 1)
        assert_not_full(cluster)


@pytest.mark.parametrize("version", VERSIONS)
def test_anchors_compact_only_what_is_old(folder, owner, version):
    """The gauges lag by 0.1 s. At full speed, that is too much of a smaller quota."""
    flags = [f"--quota-backend-bytes={2 * QUOTA}"]
    with Cluster(folder, size=1, tls=False, flags=flags, version=version) as cluster:
        cluster.put("old", "but current")
        busy = Busy(owner, lambda key: cluster.uri(key, history_s=1))
        with ThreadPoolExecutor() as pool:
            sealing = pool.submit(busy.seal_until, lambda: len(busy.seals) > 2.2 * FILL)
            while not sealing.done():
                started, revision = time.monotonic(), cluster.revision()
                time.sleep(0.5)
                assert has_history(cluster, revision) or time.monotonic() - started >= 1
            sealing.result()
        assert cluster.get("old") == b"but current" and not has_history(cluster, 2)
        assert_not_full(cluster)


def test_anchors_that_may_not_compact_wait_for_the_members(folder, owner):
    with Cluster(folder, size=1, tls=False, flags=FLAGS, version="new") as cluster:
        cluster.add_users("node1")
        busy = Busy(owner, lambda key: cluster.uri_as("node1", key, history_s=1), timeout_ms=5000)
        busy.seal_until(lambda: busy.has_warned("--auto-compaction-retention"))
        assert has_history(cluster, 1)

        cluster.post("kv/compaction", revision=cluster.revision(), physical=True)
        seals = len(busy.seals)
        busy.seal_until(lambda: len(busy.seals) > seals + FILL // 3)
        assert_not_full(cluster)


def test_cluster_that_hides_its_size_gets_a_warning(folder, owner):
    with Cluster(folder, size=1, tls=False) as cluster, Link(cluster) as link:
        link.meddle = lambda method, forward: (404, b"") if method == "/metrics" else forward()
        node = owner(link.uri("k"))
        assert "/metrics" in node.succeed("create 1").message
        assert node.succeed("swap 2 1").message == ""


def test_volume_logs_why_its_flushes_wait(folder, volume, target):
    def is_logged():
        disk.write(0, content(0, 1), fua=True)
        return "flushes wait for them" in target.log()

    with Cluster(folder, size=1, tls=False, flags=FLAGS) as cluster:
        for number in range(QUOTA // 2 // 8000):
            cluster.put(f"another user's {number}", "x" * 8000)
        volume.params["anchor"] = cluster.uri("k", history_s=10)
        volume.format()
        disk = volume.connect()
        wait_for(is_logged, "the warning")
        volume.disconnect()
        target.terminate()
