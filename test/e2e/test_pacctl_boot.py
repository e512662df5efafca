# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A virtual machine's qcow2 image becomes a volume that boots, by the steps of docs/images.md."""

import hashlib
import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import pytest

from disks import convert, partitioned, tool
from harness import config
from harness.config import MIB
from harness.paths import BUILD, PAC_TGT, SCRIPTS
from harness.process import Process
from vm import KERNEL_ARGUMENTS, Machine

PAGE = (SCRIPTS.parent / "docs" / "images.md").read_text()
STEPS = dict(re.findall(r"<!-- step: (\S+) -->\n```sh\n(.*?)```", PAGE, re.DOTALL))
BOOT_CODE = Path("/usr/lib/syslinux/mbr")
# For each kind of table: what marks the partition to boot from, and the code that finds it.
TABLES = {"gpt": ("attrs=LegacyBIOSBootable", "gptmbr.bin"), "dos": ("bootable", "mbr.bin")}
PARTITION_MIB = 40


def install(folder, table):
    """A qcow2 image with SYSLINUX and the test guest on it, and its partition's first MiB."""
    fat = config.sparse_file(folder / "fat", PARTITION_MIB * MIB)
    menu = folder / "syslinux.cfg"
    menu.write_text(f"SERIAL 0\nDEFAULT vmlinuz initrd=initrd {KERNEL_ARGUMENTS}\n")
    tool("mkfs.fat", fat)
    tool("mcopy", "-i", fat, BUILD / "guest/debian/vmlinuz", menu, "::")
    tool("mcopy", "-i", fat, BUILD / "guest/initramfs", "::initrd")
    tool("syslinux", "--install", fat)

    mark, code = TABLES[table]
    script = f"label: {table}\nstart=2048, size={PARTITION_MIB}MiB, {mark}\n"
    raw, partition = partitioned(folder / "raw", 48 * MIB, script), fat.read_bytes()
    with open(raw, "r+b") as disk:
        disk.write((BOOT_CODE / code).read_bytes())
        disk.seek(MIB)
        disk.write(partition)
    return convert(raw, folder / "guest.qcow2"), partition[:MIB]


@pytest.mark.parametrize("table", TABLES)
def test_an_imported_image_boots(folder, start, table):
    image, first_mib = install(folder, table)
    target = start(flags=["-S", str(folder)])
    settings = {
        "STATE": folder,
        "RUN": folder,
        "BASE": folder / "base",
        "IMAGE": image,
        "VM": "-accel tcg -nodefaults -display none -no-reboot "
        "-serial stdio -serial unix:shell.sock",
        "MEMORY": "256M",
    }
    prelude = [
        "set -e",
        f"PATH={shlex.quote(f'{PAC_TGT.parent}:{SCRIPTS}')}:$PATH",
        f'rpc() {{ rpc.py -s {shlex.quote(str(target.socket))} "$@"; }}',
        *(f"{name}={shlex.quote(str(value))}" for name, value in settings.items()),
    ]
    with ExitStack() as stack:

        def shell(commands):
            argv = ["bash", "-c", "\n".join([*prelude, commands])]
            return stack.enter_context(Process(argv, folder))

        shell(STEPS["import"] + STEPS["serve"]).wait()
        image.unlink()
        guest = Machine(stack, folder, lambda: shell(f"exec {STEPS['boot']}"))
        assert "SYSLINUX" in guest.qemu.log()
        guest.run("until [ -b /dev/vda ]; do sleep 0.1; done")
        assert guest.run("cat /sys/block/vda/queue/logical_block_size") == "512"
        assert guest.run("cat /sys/block/vda/size") == str(48 * MIB // 512)
        found = guest.run(f"head -c {MIB} /dev/vda1 | md5sum")
        assert found.split()[0] == hashlib.md5(first_mib).hexdigest()
    assert target.call("bdev_pac_get_stats", name="Vm0")["integrity_errors"] == 0
