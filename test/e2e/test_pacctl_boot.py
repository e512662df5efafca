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
from harness.nvme import LOOPBACK
from harness.paths import BUILD, PAC_TGT, SCRIPTS
from harness.process import Process
from harness.target import unused_port
from iscsi import NODE
from vm import KERNEL_ARGUMENTS, Machine

PAGE = (SCRIPTS.parent / "docs" / "images.md").read_text()
STEPS = dict(re.findall(r"<!-- step: (\S+) -->\n```sh\n(.*?)```", PAGE, re.DOTALL))
VM = "-accel tcg -nodefaults -display none -no-reboot -serial stdio -serial unix:shell.sock"
DISK_MIB, PARTITION_MIB = 48, 40


def make_image(folder, table, boot_code, install_loader):
    """A qcow2 image with the test guest on it. Returns its one partition's first MiB."""
    fat = config.sparse_file(folder / "fat", PARTITION_MIB * MIB)
    tool("mkfs.fat", fat)
    tool("mcopy", "-i", fat, BUILD / "guest/debian/vmlinuz", "::")
    tool("mcopy", "-i", fat, BUILD / "guest/initramfs", "::initrd")
    install_loader(fat)
    script = f"{table}, start=2048, size={PARTITION_MIB}MiB\n"
    raw, partition = partitioned(folder / "raw", DISK_MIB * MIB, script), fat.read_bytes()
    with open(raw, "r+b") as disk:
        disk.write(boot_code)
        disk.seek(MIB)
        disk.write(partition)
    convert(raw, folder / "guest.qcow2")
    return partition[:MIB]


def put(fat, path, text):
    tool("mcopy", "-i", fat, "-", f"::{path}", input=text.encode())


def install_systemd_boot(fat):
    tool("mmd", "-i", fat, "EFI", "EFI/BOOT", "loader", "loader/entries")
    loader = "/usr/lib/systemd/boot/efi/systemd-bootx64.efi"
    tool("mcopy", "-i", fat, loader, "::EFI/BOOT/BOOTX64.EFI")
    entry = f"linux /vmlinuz\ninitrd /initrd\noptions {KERNEL_ARGUMENTS}\n"
    put(fat, "loader/entries/guest.conf", entry)


def install_syslinux(fat):
    put(fat, "syslinux.cfg", f"DEFAULT vmlinuz initrd=initrd {KERNEL_ARGUMENTS}\n")
    tool("syslinux", "--install", fat)


class Host(ExitStack):
    """Runs the page's steps against a target. Closing it kills the guest."""

    def __init__(self, folder, target):
        super().__init__()
        self.folder, self.target = folder, target

    def shell(self, commands, **more):
        settings = {"STATE": self.folder, "RUN": self.folder, "BASE": self.folder / "base"}
        settings |= {"IMAGE": "guest.qcow2", "MEMORY": "256M", **more}
        lines = [
            "set -e",
            f"PATH={shlex.quote(f'{PAC_TGT.parent}:{SCRIPTS}')}:$PATH",
            f'rpc() {{ rpc.py -s {shlex.quote(str(self.target.socket))} "$@"; }}',
            *(f"{name}={shlex.quote(str(value))}" for name, value in settings.items()),
        ]
        argv = ["bash", "-c", "\n".join([*lines, commands])]
        return self.enter_context(Process(argv, self.folder))

    def import_and_serve(self):
        self.shell(STEPS["import"] + STEPS["serve"]).wait()
        (self.folder / "guest.qcow2").unlink()

    def boot(self, command, flags, first_mib):
        """Boot, and check that the guest finds its partition."""
        guest = Machine(self, self.folder, lambda: self.shell(f"exec {command}", VM=flags))
        guest.run("until [ -b /dev/vda ]; do sleep 0.1; done")
        assert guest.run("cat /sys/block/vda/queue/logical_block_size") == "512"
        assert guest.run("cat /sys/block/vda/size") == str(DISK_MIB * MIB // 512)
        found = guest.run(f"head -c {MIB} /dev/vda1 | md5sum")
        assert found.split()[0] == hashlib.md5(first_mib).hexdigest()
        return guest


@pytest.fixture
def host(folder, start):
    with Host(folder, start(flags=["-S", str(folder)])) as host:
        yield host


def test_an_image_with_a_gpt_boots_under_uefi(folder, host):
    first_mib = make_image(folder, "label: gpt\ntype=uefi", b"", install_systemd_boot)
    host.import_and_serve()
    guest = host.boot(STEPS["boot"], f"{VM} -bios /usr/share/ovmf/OVMF.fd", first_mib)
    guest.run("test -d /sys/firmware/efi")


def test_an_image_with_an_mbr_boots_under_a_bios(folder, host):
    """Over iSCSI: an emulated CPU would not notice that vhost loads new code over the MBR's."""
    boot_code = Path("/usr/lib/syslinux/mbr/mbr.bin").read_bytes()
    first_mib = make_image(folder, "label: dos\nbootable", boot_code, install_syslinux)
    host.import_and_serve()
    call, port = host.target.call, unused_port(host)
    call("vhost_delete_controller", ctrlr="vm0.vhost")
    call("iscsi_create_portal_group", tag=1, portals=[{"host": LOOPBACK, "port": str(port)}])
    call("iscsi_create_initiator_group", tag=1, initiators=["ANY"], netmasks=["ANY"])
    call(
        "iscsi_create_target_node", name=NODE, alias_name="vm0", queue_depth=8, disable_chap=True,
        pg_ig_maps=[{"pg_tag": 1, "ig_tag": 1}], luns=[{"bdev_name": "Vm0", "lun_id": 0}],
    )  # fmt: skip
    size = call("bdev_get_bdevs", name="Vm0")[0]["block_size"]
    disk = (
        f"-drive file=iscsi://{LOOPBACK}:{port}/{NODE}/0,format=raw,if=none,id=vm0 "
        f"-device virtio-blk-pci,drive=vm0,logical_block_size={size},physical_block_size={size}"
    )
    host.boot("qemu-system-x86_64 $VM -m $MEMORY", f"{VM} {disk}", first_mib)
