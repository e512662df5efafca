# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl on block devices. It needs root and loop devices, so only "make test-devices" runs it."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.config import MIB
from harness.volume import Code
from pacctl import SIZE, UNCONFIRMED, Offline, Status, refused

OLD = b"\xee"


@pytest.fixture
def device(folder):
    """device(name, size) gives a new loop device, whose file is full of old data."""
    with ExitStack() as devices:

        def attach(name, size):
            (folder / name).write_bytes(OLD * size)
            argv = ["losetup", "--find", "--show", folder / name]
            path = Path(subprocess.check_output(argv, text=True).strip())
            devices.callback(subprocess.check_call, ["losetup", "--detach", path])
            return path

        yield attach


def test_a_base_and_an_image_may_be_devices(folder, device):
    volume, out = Offline(folder), device("out", SIZE + MIB)
    volume.image = device("base", 16 * MIB)
    volume.do("format", "--size-mib=4", "--force")
    data = (bytes(MIB // 2) + os.urandom(MIB) + bytes(MIB) + b"end").ljust(SIZE, b"\0")
    volume.do("import", "-", input=data)

    volume.refuses(Status.REFUSED, UNCONFIRMED, "export", out)
    volume.refuses(Status.USAGE, Code.BASE_TOO_SMALL, "export", "--force", device("small", MIB))
    volume.do("export", "--force", out)
    assert out.read_bytes() == data + OLD * MIB

    copy = Offline(folder, name="copy")
    copy.do("format", "--size-mib=5")
    copy.do("import", out)
    assert copy.contents() == data + OLD * MIB


def test_a_qcow2_image_and_a_new_base_may_be_devices(folder, device):
    volume, packed, data = Offline(folder), device("packed", 2 * SIZE), os.urandom(SIZE)
    volume.image = device("base", 16 * MIB)
    (folder / "raw").write_bytes(data)
    subprocess.check_call(["qemu-img", "convert", "-O", "qcow2", folder / "raw", packed])
    volume.do("import", "--create", "--force", "--image-format=qcow2", packed)
    assert volume.contents() == data


def test_a_failed_export_leaves_a_device_as_it_was(folder, device):
    volume, out = Offline(folder), device("out", SIZE)
    volume.make("--cipher=none")
    volume.spoil_data(1000)
    volume.do("export", "--force", out, status=Status.DAMAGED)
    assert out.read_bytes() == OLD * SIZE


def test_a_snapshot_on_a_device_is_shared(folder, device):
    volume = Offline(folder)
    volume.image = device("base", 16 * MIB)
    data = volume.make("--force")
    volume.do("snapshot", "--snapshot-anchor", snapshot := f"file:{folder}/snapshot")
    with open(os.open(volume.image, os.O_RDONLY | os.O_EXCL)):
        assert volume.contents(snapshot) == data


def test_a_device_in_use_is_refused(folder, device, target):
    volume = Offline(folder)
    volume.image = device("base", 16 * MIB)
    volume.make("--force")
    words = ["verify", "-b", folder / "base", "-k", volume.key, "-a", volume.params["anchor"]]
    refused(folder, Status.IN_USE, Code.IN_USE, *words)
    # As a mounted file system holds it.
    with open(os.open(volume.image, os.O_RDONLY | os.O_EXCL)):
        volume.refuses(Status.IN_USE, Code.IN_USE, "verify")

    volume.attach(target)
    volume.open()
    assert volume.do("info")["in_use"]
    words = ["adopt", "--accept-rollback"]
    volume.refuses(Status.IN_USE, Code.IN_USE, *words, anchor=f"file:{folder}/lost")
    volume.close()
    volume.detach()
    volume.do("verify")
