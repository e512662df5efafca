# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A target that keeps its config, as the service does."""

import json
from contextlib import contextmanager

from harness import config
from harness.config import MIB, call
from harness.nvme import Disk, NvmeError
from harness.target import SMALL_POOLS
from harness.volume import Volume
from model import content

DATA = content(0, 1, 4)


class Node:
    def __init__(self, folder, start):
        self.folder, self._start = folder, start
        tcp = call("nvmf_create_transport", trtype="TCP", acceptor_poll_rate=1000)
        self.config = config.write_config(folder / "config.json", [*SMALL_POOLS, tcp])
        self.volumes = []
        self.boot()

    def boot(self, **options):
        options = {"keep_config": True, "flags": [f"-S{self.folder}"], **options}
        self.target = self._start(config_file=self.config, memory_mib=512, **options)
        for volume in self.volumes:
            volume.target = self.target

    def call(self, method, /, **params):
        return self.target.call(method, **params)

    def add(self, name, **params):
        """A volume that holds DATA, and has an export of its own."""
        volume = Volume(self.folder, 32 * MIB, name, **params)
        self.volumes.append(volume)
        volume.attach(self.target)
        volume.format()
        volume.export = self.serve(name)
        return volume

    def add_for_vhost(self, name):
        """A volume on the vhost socket of the same name."""
        volume = self.add(name)
        self.target.unexport(name)
        self.call("vhost_create_blk_controller", ctrlr=name, dev_name=name)
        return volume

    def vhost_disks(self):
        found = self.call("vhost_get_controllers")
        return [each["backend_specific"]["block"]["bdev"] for each in found]

    def serve(self, bdev):
        export = self.target.export(bdev)
        with Disk(*export) as disk:
            disk.write(0, DATA, fua=True)
        return export

    def states(self):
        return {each["name"]: each["state"] for each in self.call("bdev_pac_get_stats")}

    def waiting(self):
        return [each["method"] for each in self.call("bdev_pac_get_waiting")]

    def saved(self, *prefixes):
        """The parameters of the file's entries whose methods begin so, in no order."""
        subsystems = json.loads(self.config.read_text())["subsystems"]
        entries = [entry for each in subsystems for entry in each["config"]]
        found = [entry.get("params") for entry in entries if entry["method"].startswith(prefixes)]
        return sorted(found, key=lambda params: json.dumps(params, sort_keys=True))


@contextmanager
def away(path):
    moved = path.rename(path.with_name(f"{path.name}.away"))
    yield
    moved.rename(path)


def serves(export):
    try:
        with Disk(*export) as disk:
            return disk.read(0, len(DATA) // disk.block_size) == DATA
    except (ConnectionRefusedError, NvmeError):
        return False
