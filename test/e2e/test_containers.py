# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A target in a container, which may lose its witnesses or move without changing its name."""

from uuid import uuid4

import pytest

from harness.config import BLOCK, MIB
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
from harness.volume import Code, Volume
from model import content
from takeover import lose_a_completed_write, program_in_container
from upkeep import format_and_fill


@pytest.fixture
def volume(folder):
    volume = Volume(folder, 64 * MIB, seal_interval_ms=0)
    yield volume
    volume.disconnect()


@pytest.fixture
def container(folder, start):
    return lambda **options: start(program=program_in_container(folder, **options))


def test_fresh_container_does_not_pass_for_a_reboot(volume, container):
    sealed = lose_a_completed_write(volume, container())

    # The demand outlasts a clean close, and a further container.
    for last in (False, True):
        volume.attach(container())
        volume.open()
        with pytest.raises(NvmeError):
            volume.connect().read(0)
        assert "witness is not in" in volume.stats()["last_error"]
        if not last:
            volume.target.terminate()

    volume.call("retry", clients_restarted=True)
    assert volume.connect().read(0) == sealed[:BLOCK]
    volume.target.terminate()
    volume.attach(container())
    volume.open()
    assert volume.connect().read(0) == sealed[:BLOCK]


def test_container_with_the_folder_mounted_needs_nobody(volume, container, runtime_dir):
    volume.attach(container(witnesses=runtime_dir))
    disk, _ = format_and_fill(volume, 8)
    disk.write(0, content(0, 2))
    volume.target.kill()
    volume.attach(container(witnesses=runtime_dir))
    volume.open()
    assert volume.connect().read(0) == content(0, 2)


@pytest.mark.parametrize(
    ("before", "after", "known"),
    [
        pytest.param({"firmware": "a"}, {"firmware": "a"}, True, id="rebooted"),
        pytest.param({}, {}, False, id="no id"),
        pytest.param(
            {"machine_id": "1", "firmware": "a"},
            {"machine_id": "1", "firmware": "b"},
            False,
            id="cloned",
        ),
    ],
)
def test_same_name_after_another_boot(volume, container, before, after, known):
    sealed = lose_a_completed_write(volume, container(boot_id=str(uuid4()), **before))
    volume.attach(container(boot_id=str(uuid4()), **after))
    if not known:
        with pytest.raises(RpcError) as refusal:
            volume.open()
        assert refusal.value.code == Code.UNFENCED
    volume.open(base_fenced=not known)
    assert volume.connect().read(0) == sealed[:BLOCK]
