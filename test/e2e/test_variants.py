# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Every tree, update mode and cipher, on an honest base."""

from harness.config import MIB
from harness.volume import Volume
from model import Load, Model
from recovery import recover
from variants import VARIANTS, settings


def test_each_keeps_its_data_and_its_kind_across_a_close_and_a_kill(folder, start):
    """They share each target, so that one kill serves for all. An open names only the mode."""
    volumes = {
        name: Volume(folder, 64 * MIB, name, update_mode=params["update_mode"], seal_interval_ms=0)
        for name, params in VARIANTS.items()
    }
    # More leaves than one branch holds at an arity of 16.
    models = {name: Model(2048) for name in volumes}
    target = start()
    for name, volume in volumes.items():
        volume.attach(target)
        volume.format(**VARIANTS[name])
        assert VARIANTS[name].items() <= settings(volume).items()
        Load(models[name], volume.connect(), seed=name).run(150)
        volume.close()
        volume.open()
        models[name].verify(volume.connect())

    loads = [Load(models[name], volume.connect(), seed=1) for name, volume in volumes.items()]
    for load in loads:
        load.start(100)
    target.kill()
    for load in loads:
        load.abandon()

    target = start()
    for name, volume in volumes.items():
        recover(volume, target, models[name])
        assert VARIANTS[name].items() <= settings(volume).items()
        assert volume.stats()["recovered_records"] > 0
        volume.close()
