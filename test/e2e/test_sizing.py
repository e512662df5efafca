# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The service's defaults serve a node's guests, within the amounts that docs/sizing.md gives."""

import re
import time
from pathlib import Path

from harness.config import MIB
from harness.paths import SCRIPTS
from harness.process import Process, wait_for
from harness.target import Target
from harness.volume import Volume

TOP = SCRIPTS.parent
GUESTS = 24


def documented(row):
    """A row of the page's first table: SPDK's memory, ordinary memory, threads and descriptors."""
    line = re.search(rf"^\| {row}.*?\|(.*)\|$", (TOP / "docs/sizing.md").read_text(), re.M)[1]
    return [int(cell.split()[0]) for cell in line.split("|")]


def entries(folder):
    time.sleep(0.1)
    return len(list(folder.iterdir()))


def measured(target, spdk_mib):
    """The same four amounts. SPDK's memory is one mapping, and the rest is ordinary."""
    dump = Path(target.call("env_dpdk_get_mem_stats")["filename"])
    allocated = int(re.search(r"Alloc_size:(\d+)", dump.read_text())[1])
    dump.unlink()
    process = Path(f"/proc/{target.pid}")
    sizes = re.findall(
        r"^Size: +(\d+).*?^Rss: +(\d+)", (process / "smaps").read_text(), re.M | re.S
    )
    ordinary_kib = sum(int(resident) for size, resident in sizes if int(size) != spdk_mib * 1024)
    # The thread of the last RPC may not have ended yet.
    counts = [min(entries(process / name) for _ in range(3)) for name in ("task", "fd")]
    return [allocated // MIB, ordinary_kib // 1024, *counts]


def qemu_with_disks(sockets):
    """Its firmware starts every disk, so it needs no operating system."""
    argv = "qemu-system-x86_64 -accel tcg -nodefaults -display none -m 64 -numa node,memdev=ram"
    argv = [*argv.split(), "-object", "memory-backend-memfd,id=ram,size=64M,share=on"]
    for number, path in enumerate(sockets):
        device = f"vhost-user-blk-pci,chardev=c{number},num-queues=1,addr={number + 2:x}"
        argv += ["-chardev", f"socket,id=c{number},path={path}", "-device", device]
    return argv


def test_the_defaults_serve_24_guests_within_the_formula(folder, report):
    flags = (TOP / "packaging/pac_tgt.default").read_text()
    spdk_mib = int(re.search(r"^PAC_TGT_FLAGS=.*-s (\d+)", flags, re.M)[1])
    service = {"config_file": folder / "config.json", "keep_config": True, "memory_mib": spdk_mib}
    with Target(**service, flags=[f"-S{folder}"]) as target:
        # A transport takes its share of the buffers that the guests' threads need.
        target.call("nvmf_create_transport", trtype="TCP")
        names = [f"pac{number}" for number in range(GUESTS)]
        for name in names:
            volume = Volume(folder, 64 * MIB, name)
            volume.attach(target)
            volume.format(block_size=512)
            target.call("vhost_create_blk_controller", ctrlr=name, dev_name=name)

        def served():
            assert "*ERROR*" not in target.log()
            threads = target.call("thread_get_io_channels")["threads"]
            own = [{each["name"] for each in t["io_channels"]} & {t["name"]} for t in threads]
            return set().union(*own) == set(names)

        with Process(qemu_with_disks(folder / name for name in names), folder):
            wait_for(served, "every guest's disk to start")
            found = measured(target, spdk_mib)
        # As at a node's shutdown, the guests are still disconnecting.
        target.terminate()

    with Target(**service, flags=[f"-S{folder}"]) as target:
        assert [each["state"] for each in target.call("bdev_pac_get_stats")] == ["online"] * GUESTS
        assert len(target.call("vhost_get_controllers")) == GUESTS
        assert "*ERROR*" not in target.log()

    rows = [documented(row) for row in ("The target", "Each volume", "Each vhost-user-blk")]
    expected = [base + GUESTS * (volume + disk) for base, volume, disk in zip(*rows, strict=True)]
    report(f"SPDK's MiB, other MiB, threads and descriptors: {found}; docs/sizing.md: {expected}")
    for amount, allowed in zip(found, expected, strict=True):
        assert allowed / 2 <= amount <= allowed
