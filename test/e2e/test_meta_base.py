# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""meta_bdev_name: data on one bdev, and everything else on another."""

import random

import pytest

import bases
import image
from bases import Stack
from harness.config import BLOCK, aio_bdev
from harness.iostat import iostat
from harness.nvme import NvmeError
from harness.volume import Code
from model import Load, Model, content
from recovery import kill_under, recover
from refusal import assert_refused


def split_volume(folder, target, name="pac", **params):
    volume = Stack(folder, name, **params)
    meta = bases.second_base(volume)
    volume.attach(target)
    volume.format(size_mib=4)
    return volume, meta


def bytes_written(target, bdev):
    return iostat(target, bdev)["bytes_written"]


def test_data_base_gets_data_and_nothing_else(folder, target):
    volume, meta = split_volume(folder, target)
    assert list(image.snapshot(volume.image)) == [0, 31]  # the label and the stamp
    label = image.snapshot(volume.image)[0]
    at_format = bytes_written(target, volume.base)
    meta_at_format = image.snapshot(meta)

    disk = volume.connect()
    disk.write(0, content(0, 1, 1000))
    disk.flush()
    volume.seal()
    volume.close()
    volume.open()

    # An open writes one unused block back as it is, to see that the base takes writes. It also
    # writes the stamp.
    assert bytes_written(target, volume.base) - at_format == (1000 + 2) * BLOCK
    blocks = image.snapshot(volume.image)
    assert (len(blocks), blocks[0]) == (2 + 1000, label)
    assert 0 < len(image.changed(meta_at_format, image.snapshot(meta))) < 100
    assert volume.connect().read(0, 1000) == content(0, 1, 1000)


def test_wrong_pairings(folder, target):
    volume, _ = split_volume(folder, target)
    other, _ = split_volume(folder, target, "other")
    single = Stack(folder, "single")
    single.attach(target)
    single.format()
    volume.connect().write(0, content(0, 1))
    for each in (volume, other, single):
        each.close()
    target.apply(aio_bdev("blank", volume.new_image("blank")))
    data, meta = volume.base, volume.params["meta_bdev_name"]

    alone = {"without": "meta_bdev_name"}
    assert_refused(volume, Code.INVALID, "second bdev", "meta_bdev_name", **alone)
    assert_refused(
        volume, Code.INVALID, "only this volume's metadata", base_bdev_name=meta, **alone
    )
    assert_refused(volume, Code.NOT_A_VOLUME, "metadata", base_bdev_name=meta, meta_bdev_name=data)
    assert_refused(volume, Code.NOT_A_VOLUME, "metadata", meta_bdev_name="blank")
    assert_refused(volume, Code.ANCHOR_FOREIGN, meta_bdev_name=other.params["meta_bdev_name"])
    for wrong in (other.base, single.base, "blank"):
        assert_refused(volume, Code.NOT_A_VOLUME, "goes with", base_bdev_name=wrong)
    pair = {"base_bdev_name": "blank", "meta_bdev_name": single.base}
    assert_refused(single, Code.INVALID, "one bdev", **pair)
    assert_refused(single, Code.NOT_A_VOLUME, "metadata", meta_bdev_name="blank")

    volume.open()
    assert volume.connect().read(0) == content(0, 1)


def test_neither_base_can_be_rolled_back_alone(folder, target):
    volume, meta = split_volume(folder, target)
    volume.connect().write(0, content(0, 1), fua=True)
    old_data, old_meta = image.snapshot(volume.image), image.snapshot(meta)
    volume.connect().write(0, content(0, 2), fua=True)
    volume.close()

    new_meta = image.snapshot(meta)
    image.restore(meta, old_meta)
    assert_refused(volume, Code.ROLLBACK)
    image.restore(meta, new_meta)

    # Opening does not read sealed data, so this shows at the first read.
    image.restore(volume.image, old_data)
    volume.open()
    with pytest.raises(NvmeError):
        volume.connect().read(0)
    assert volume.stats()["integrity_errors"] == 1


@pytest.mark.parametrize("write_mode", ["journaled", "write_back"])
def test_sigkill_under_load(folder, start, write_mode):
    volume, _ = split_volume(folder, start(), write_mode=write_mode)
    rng = random.Random(write_mode)
    model = Model(1024)
    for _ in range(2):
        load = Load(model, volume.connect(queues=2), rng.random(), depth=32)
        load.start(rng.randrange(200, 600))
        kill_under(load, volume)
        recover(volume, start(), model)
