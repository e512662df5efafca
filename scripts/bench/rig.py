# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The bdevs of one fio process, and the files and the remote target beneath them."""

import os
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness import config
from harness.config import BLOCK, MIB, Call, call
from harness.nvme import LOOPBACK
from harness.target import Target

from .plan import Bdev, BenchError

TMPFS = Path("/dev/shm")
# A job that only marks a pause reads this bdev, and so holds no channel of any other.
IDLE = "idle"
# The SSD model's, in microseconds.
SSD_LATENCIES = {
    "avg_read_latency": 80,
    "p99_read_latency": 80,
    "avg_write_latency": 20,
    "p99_write_latency": 20,
}
# An lvol store's metadata, in whole clusters.
STORE_MIB = 16


def volume_mib(bdev: Bdev) -> int:
    return bdev.size_mib + (STORE_MIB if bdev.top else 0)


def base_mib(bdev: Bdev) -> int:
    """A volume uses no more of its base than its size and its spare_percent call for."""
    if bdev.kind != "pac" or bdev.whole_base:
        return bdev.size_mib
    spare_percent: int = bdev.params.get("spare_percent", 5)
    return volume_mib(bdev) * (100 + spare_percent + 5) // 100 + 64


def dotted_mib(bdev: Bdev) -> int:
    """The memory that its blocks take. A volume adds a leaf for each, its cache, and rewrites."""
    data = bdev.size_mib * BLOCK // bdev.stride
    return 3 * data if bdev.kind == "pac" else data


class Rig(ExitStack):
    """Leaving a with block removes everything."""

    def __init__(self, base: str, disk: Path) -> None:
        super().__init__()
        self.base = base
        self.folder = self._new_folder(TMPFS)
        self.disk = self._new_folder(disk)
        self.remote: Target | None = None
        self.memory_mib = 1024
        self.calls = [config.malloc_bdev(IDLE, MIB)]
        if base == "nvme":
            self.calls.insert(0, call("bdev_nvme_set_options", enable_flush=True))
        # What files in memory will take, beside SPDK's own memory_mib.
        self._files_mib = 0
        self._images: list[Path] = []
        self._added: list[tuple[Bdev, str, str]] = []

    def add(self, bdev: Bdev) -> tuple[str, str]:
        """Return its name and its base's."""
        for known, name, base in self._added:
            if known == bdev:
                return name, base
        name = f"{bdev.kind}{len(self._added)}"
        if bdev.history == "dotted":
            self._files_mib += dotted_mib(bdev)
            image = self._new_image(f"{name}_file", self.folder, base_mib(bdev) * MIB)
            base = self._add_ssd(f"{name}_base", image)
        else:
            base = self._add_base(f"{name}_base", base_mib(bdev))
        if bdev.kind == "bare":
            name = base
        elif bdev.kind == "crypto":
            self._add_crypto(name, base)
        else:
            self._add_volume(name, base, bdev)
        if bdev.top:
            self._add_lvol(name, bdev)
        self._added.append((bdev, name, base))
        return name, base

    def add_top(self, bdev: Bdev) -> str:
        """Return the name of what fio drives."""
        name, _ = self.add(bdev)
        return {None: name, "lvol": f"{name}/lvol", "barrier": f"{name}_barrier"}[bdev.top]

    def check_memory(self) -> None:
        """Once all bdevs are added."""
        needed = self.memory_mib + self._files_mib
        (kib,) = re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
        if needed > (available := int(kib) // 1024):
            raise BenchError(
                f"this needs {needed:,} MiB of memory, and {available:,} are available: "
                "use a smaller --size-mib"
            )

    def unlink_images(self) -> None:
        """Once they are open, so that not even a killed run leaves them behind."""
        for image in self._images:
            image.unlink()

    def _new_image(self, name: str, folder: Path, size: int) -> Call:
        self._images.append(config.sparse_file(folder / name, size))
        return config.aio_bdev(name, self._images[-1])

    def _new_folder(self, parent: Path) -> Path:
        folder = tempfile.TemporaryDirectory(prefix="pac_bench.", dir=parent)
        return Path(self.enter_context(folder)).absolute()

    def _add_ssd(self, name: str, store: Call) -> str:
        """A delay bdev takes no accel sequences, so bdev_crypto too pays for the store's copy."""
        beneath = store["params"]["name"]
        delay = call("bdev_delay_create", name=name, base_bdev_name=beneath, **SSD_LATENCIES)
        self.calls += [store, delay]
        return name

    def _add_base(self, name: str, size_mib: int) -> str:
        size = size_mib * MIB
        if self.base == "ssd":
            self.memory_mib += size_mib
            return self._add_ssd(name, config.malloc_bdev(f"{name}_store", size))
        if self.base == "malloc":
            self.memory_mib += size_mib
            self.calls.append(config.malloc_bdev(name, size))
            return name
        if self.base == "aio":
            self.calls.append(self._new_image(name, self.disk, size))
            return name
        # A malloc bdev would keep the remote target from sleeping, so its disk is a file in memory.
        self.remote = self.remote or self.enter_context(Target(flags=["--interrupt-mode"]))
        self._files_mib += size_mib
        self.remote.apply(self._new_image(name, self.folder, size))
        port, nqn = self.remote.export(name)
        address = {"trtype": "tcp", "adrfam": "ipv4", "traddr": LOOPBACK, "trsvcid": str(port)}
        self.calls.append(call("bdev_nvme_attach_controller", name=name, subnqn=nqn, **address))
        return f"{name}n1"

    def _add_crypto(self, name: str, base: str) -> None:
        """Like a volume, it has 256-bit keys and 4 KiB blocks."""
        xts = {"cipher": "AES_XTS", "key": os.urandom(32).hex(), "key2": os.urandom(32).hex()}
        self.calls += [
            call("accel_crypto_key_create", name=name, **xts),
            call("bdev_crypto_create", name=name, base_bdev_name=base, key_name=name),
        ]

    def _add_lvol(self, volume: str, bdev: Bdev) -> None:
        shape = {"size_in_mib": bdev.size_mib, "thin_provision": True}
        self.calls += [
            call("bdev_lvol_create_lvstore", bdev_name=volume, lvs_name=volume),
            call("bdev_lvol_create", lvs_name=volume, lvol_name="lvol", **shape),
        ]
        if bdev.top == "barrier":
            names = {"name": f"{volume}_barrier", "base_bdev_name": f"{volume}/lvol"}
            self.calls.append(call("bdev_pac_barrier_create", **names))

    def _add_volume(self, name: str, base: str, bdev: Bdev) -> None:
        anchor = (self.disk if bdev.anchor_on_disk else self.folder) / f"{name}.anchor"
        params: dict[str, Any] = {"key_name": name, "anchor": f"file:{anchor}", "format": True}
        if not bdev.whole_base:
            params["size_mib"] = volume_mib(bdev)
        if bdev.second_base:
            params["meta_bdev_name"] = self._add_base(f"{name}_meta", bdev.size_mib // 16 + 64)
        # Its buffers come from the same memory as malloc bases.
        self.memory_mib += 32
        self.calls += [
            config.file_key(name, config.write_key(self.folder / f"{name}.key", os.urandom(32))),
            call("bdev_pac_create", name=name, base_bdev_name=base, **{**params, **bdev.params}),
        ]
