# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A target that is paused for longer than its timeouts, while its anchors are healthy."""

import threading
import time
from contextlib import contextmanager

import pytest

from bases import assert_untroubled
from etcd import Cluster, Link, paused
from harness.config import MIB
from harness.iostat import iostat
from harness.process import TIMEOUT, wait_for
from harness.volume import Volume
from model import content
from tpm import INDEX
from upkeep import send

TIMEOUT_MS = 5000


def pause(target, meanwhile=lambda: None):
    with paused(target):
        meanwhile()
        time.sleep(TIMEOUT_MS / 1000 + 0.2)


def new_volume(folder, target, name, anchor):
    timeouts = {"anchor_timeout_ms": TIMEOUT_MS, "lease_ms": TIMEOUT_MS, "seal_interval_ms": 0}
    volume = Volume(folder, 16 * MIB, name, anchor=anchor, **timeouts)
    volume.attach(target)
    volume.format()
    volume.connect().write(0, content(0, 1))
    return volume


def test_flush_open_and_close_outlast_a_pause(folder, tpm, target):
    flushed, opened, closed = (
        new_volume(folder, target, f"pac{n}", tpm.uri(hex(int(INDEX, 0) + n))) for n in range(3)
    )
    opened.close()
    closed.disconnect()
    target.unexport(closed.name)
    disk = flushed.connect()

    with paused(tpm.process):
        flush = disk.submit(disk.flush_command())
        requests = [
            send(target, "create", **opened.params),
            send(target, "delete", name=closed.name),
        ]
        with pytest.raises(TimeoutError):
            disk.wait(flush, timeout=0.3)
        pause(target)
        # The volume looks at its clock before the TPM answers.
        assert flushed.stats()["anchor_healthy"]
    assert disk.wait(flush) == 0
    for request in requests:
        request.result()
    assert_untroubled(flushed)
    assert opened.connect().read(0) == content(0, 1)


@contextmanager
def holding(link):
    """Requests wait on the link meanwhile. Yields a list of their methods."""
    held, over = [], threading.Event()

    def hold(method, forward):
        held.append(method)
        over.wait(TIMEOUT)
        return forward()

    link.meddle = hold
    try:
        yield held
    finally:
        link.restore()
        over.set()


def test_io_waits_for_the_lease_after_a_pause(folder, target):
    with (
        Cluster(folder, size=1, tls=False) as cluster,
        Link(cluster) as link,
        Link(cluster) as other_link,
    ):
        volume = new_volume(folder, target, "used", link.uri("used"))
        opened = new_volume(folder, target, "opened", other_link.uri("opened"))
        opened.close()
        disk = volume.connect()
        commands = [disk.write_command(1, content(1, 1)), disk.read_command(0)]
        commands += [disk.flush_command(), disk.unmap_command(2, 1000)]

        def base_io():
            stats = iostat(target, volume.base)
            return stats["num_read_ops"], stats["num_write_ops"]

        before = base_io()
        with holding(link), holding(other_link) as held:
            request = send(target, "create", **opened.params)
            wait_for(lambda: held, "the open to ask for its record")
            pause(target, lambda: [disk.submit(command) for command in commands])
            with pytest.raises(TimeoutError):
                disk.poll(0.3)
            assert (volume.stats()["lease_left_ms"], base_io()) == (0, before)

        assert [disk.wait(command) for command in commands] == [0] * len(commands)
        assert commands[1].data == content(0, 1)
        assert disk.read(0, 2) == content(0, 1, 2)
        assert_untroubled(volume)
        request.result()
        volume.close()
        opened.close()
