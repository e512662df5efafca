# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A real Linux guest on a volume that docs/deploy.md made. One boot serves each transport."""

import hashlib
import io
import os
import random
import re
import signal
import tarfile
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

import image
from deployment import Deployment
from harness import machine
from harness.config import BLOCK, KIB, MIB
from harness.network import WILDCARD, private_network
from harness.process import wait_for
from harness.target import unused_port
from vm import GUEST_TIMEOUT, Guest, GuestError

# Only root can make a private network, and only there may a target listen beyond loopback.
NETWORKED = os.geteuid() == 0


def make_tree():
    """Contents by path, from a few bytes to several of the largest requests."""
    rng = random.Random(1)
    sizes = [rng.randrange(1 << rng.randrange(4, 17)) for _ in range(100)] + [700 * KIB] * 4
    rng.shuffle(sizes)
    return {f"{n % 3}/{n % 7}/{n}": rng.randbytes(size) for n, size in enumerate(sizes)}


TREE = make_tree()
TREE_BYTES = sum(map(len, TREE.values()))


def pack_tree(path):
    with tarfile.open(path, "w") as archive:
        for name, data in TREE.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def boot_vhost(deployment, archive):
    deployment.run("vhost-export")
    return Guest(deployment, "vhost-boot", archive)


def boot_nvme(deployment, archive):
    deployment.run("nvme-subsystem", "nvme-listen")
    if NETWORKED:
        # For all that the target knows, the guest is then on another machine.
        listener = {"trtype": "TCP", "traddr": WILDCARD, "trsvcid": str(unused_port())}
        nqn = deployment.settings["NQN"]
        deployment.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=listener)
    guest = Guest(deployment, "nvme-boot", archive)
    guest.run_step("nvme-connect")
    return guest


TRANSPORTS = {"vhost": (boot_vhost, "vdb", 512), "nvme": (boot_nvme, "nvme0n1", 4096)}


@pytest.fixture
def runtime_dir(shared_runtime_dir):
    """A target that one test restarts must find the witness of the target before it."""
    return shared_runtime_dir


@pytest.fixture(scope="module", params=TRANSPORTS)
def booted(request):
    boot, disk, block_size = TRANSPORTS[request.param]
    with (
        private_network() if NETWORKED else nullcontext(),
        tempfile.TemporaryDirectory(prefix="pac_e2e.") as folder,
        Deployment(Path(folder), f"--block-size {block_size}") as deployment,
    ):
        guest = boot(deployment, pack_tree(deployment.folder / "tree.tar"))
        guest.device, guest.queue = f"/dev/{disk}", f"/sys/block/{disk}/queue"
        guest.block_size, guest.transport = block_size, request.param
        guest.run(f"until [ -b {guest.device} ]; do sleep 0.1; done")
        # Data then streams out as it is written, with no flush.
        guest.run("echo 65536 > /proc/sys/vm/dirty_background_bytes")
        guest.run("echo 524288 > /proc/sys/vm/dirty_bytes")
        yield guest
        # The target must also exit cleanly under a guest that is still connected.
        deployment.target.terminate()


@pytest.fixture
def guest(booted):
    booted.run("dmesg -c > /dev/null")
    yield booted
    print(booted.deployment.target.log(), booted.qemu.log())


@pytest.fixture
def stats(guest):
    """stats(field) is the volume's current value."""
    return lambda field: guest.deployment.stats()[field]


def kernel_errors(guest):
    """Losing a connection is logged too, but is no error as long as the I/O waits."""
    pattern = r".*(?:I/O error|error, dev |EXT4-fs error|EXT4-fs warning|Aborting journal).*"
    return re.findall(pattern, guest.run("dmesg"), re.IGNORECASE)


@contextmanager
def ext4(guest):
    """A new file system on /mnt. It must end up clean, with no error on the way."""
    violations = guest.deployment.stats()["integrity_errors"]
    guest.run_step("mount", DEVICE=guest.device)
    try:
        # Only the test's syncs flush: no timer commits the journal or zeroes inode tables.
        guest.run("mount -o remount,commit=3600,noinit_itable /mnt")
        yield
    finally:
        guest.run("umount /mnt")
    guest.run(f"echo 3 > /proc/sys/vm/drop_caches; e2fsck -f -n {guest.device}")
    assert not kernel_errors(guest)
    assert guest.deployment.stats()["integrity_errors"] <= violations


def unpack(copy):
    return f"mkdir /mnt/{copy} && tar -x -f /dev/vda -C /mnt/{copy}"


def assert_whole(guest, *copies):
    expected = {name: hashlib.md5(data).hexdigest() for name, data in TREE.items()}
    guest.run("sync; echo 3 > /proc/sys/vm/drop_caches")
    for copy in copies:
        sums = guest.run(f"cd /mnt/{copy}; find * -type f | xargs md5sum")
        assert {name: md5 for md5, name in map(str.split, sums.splitlines())} == expected


def write_block(guest, block, text):
    where = f"of={guest.device} bs={BLOCK} seek={block}"
    guest.run(f"echo {text} | dd {where} conv=sync,notrunc oflag=direct")


def read_block(guest, block):
    """Through the guest's page cache, as files are read."""
    guest.run("echo 3 > /proc/sys/vm/drop_caches")
    return guest.run(f"dd if={guest.device} bs={BLOCK} skip={block} count=1 status=none | strings")


def test_guest_sees_block_size_and_write_cache(guest):
    assert int(guest.run(f"cat {guest.queue}/logical_block_size")) == guest.block_size
    assert guest.run(f"cat {guest.queue}/write_cache") == "write back"


def test_guest_splits_large_discards(guest):
    """Each piece has a timeout of its own, which a slow anchor's seals must fit into."""
    largest = {"vhost": 16 * MIB, "nvme": 256 * MIB}[guest.transport]
    assert int(guest.run(f"cat {guest.queue}/discard_max_bytes")) == largest
    assert int(guest.run(f"cat {guest.queue}/write_zeroes_max_bytes")) <= largest


def test_sync_seals(guest, stats):
    with ext4(guest):
        guest.run("touch /mnt/file; sync")
        seals = stats("seals")
        guest.run("dd if=/dev/vda of=/mnt/file bs=64k count=4 oflag=direct")
        assert stats("unsealed_blocks") >= 256 * KIB // BLOCK
        guest.run("sync /mnt/file")
        assert stats("seals") > seals
        assert stats("unsealed_blocks") < 256 * KIB // BLOCK


def test_fstrim_frees_deleted_files_only(guest, stats):
    def free_bytes():
        # A physical block is free once the entry that replaced it is in the tree.
        guest.deployment.call("bdev_pac_seal", name="Pac0")
        return stats("free_blocks") * BLOCK

    with ext4(guest):
        guest.run(f"{unpack('doomed')}; {unpack('kept')}; sync; rm -r /mnt/doomed; sync")
        before = free_bytes()
        guest.run("fstrim /mnt; sync")
        assert free_bytes() - before > TREE_BYTES // 2
        assert_whole(guest, "kept")


def writes_in_flight(guest):
    return sum(map(int, guest.run("cat /sys/block/*/inflight").split()[1::2]))


@pytest.mark.parametrize("holder", ["target", "disk"])
def test_guest_outlives_a_killed_target(guest, stats, holder):
    """Stopping one process makes sure that writes are in flight at the kill.

    If that is the disk, the target has taken them, and they reach the medium after its death.
    """
    deployment = guest.deployment
    overwrite = "dd of=/mnt/direct bs=256k count=4 oflag=direct conv=notrunc status=none"

    with ext4(guest):
        guest.run(f"{overwrite} if=/dev/zero; {unpack('sealed')}; fstrim /mnt; sync")
        finish_unpacking = guest.start(unpack("unsealed"))
        wait_for(
            lambda: stats("unsealed_blocks") * BLOCK > TREE_BYTES // 3,
            "writes that no seal covers",
            GUEST_TIMEOUT,
        )
        os.kill(getattr(deployment, holder).pid, signal.SIGSTOP)
        try:
            # This gets stuck even if the unpacking is over by now.
            finish_overwriting = guest.start(f"{overwrite} if=/dev/vda")
            wait_for(lambda: writes_in_flight(guest), "writes in flight", GUEST_TIMEOUT)
        finally:
            deployment.target.kill()
            os.kill(deployment.disk.pid, signal.SIGCONT)
            deployment.restart_target()

        finish_unpacking()
        finish_overwriting()
        assert_whole(guest, "sealed", "unsealed")
        guest.run(f"head -c {MIB} /dev/vda | cmp - /mnt/direct")
        assert stats("recovered_records") > 0
        assert stats("integrity_errors") == 0


def write_and_locate(guest, block, text):
    """Returns the physical block that holds the data, and the disk before and after."""
    # Once the guest is idle, the volume moves the scattered ranges that earlier tests have read.
    wait_for(lambda: not guest.deployment.stats()["compacting"], "idle compaction", GUEST_TIMEOUT)
    guest.deployment.call("bdev_pac_seal", name="Pac0")
    before = image.snapshot(guest.deployment.image)
    write_block(guest, block, text)
    after = image.snapshot(guest.deployment.image)
    # Of the blocks that changed, only ciphertext has next to no zero bytes.
    (pblock,) = (at for at in image.changed(before, after) if after[at].count(0) < 64)
    return pblock, before, after


@pytest.mark.parametrize("down", ["process", "machine"])
def test_guest_that_outlives_a_lost_write_gets_errors(guest, stats, down):
    if down == "machine" and not (guest.transport == "nvme" and NETWORKED):
        pytest.skip("this guest would go down with the machine")
    deployment, block = guest.deployment, 6000
    write_block(guest, block, "older")
    pblock, before, _ = write_and_locate(guest, block, "newer")
    assert stats("unsealed_blocks") == 1
    deployment.target.kill()
    image.restore(deployment.image, before, [pblock])
    if down == "machine":
        machine.reboot()
    deployment.restart_target()

    try:
        with pytest.raises(GuestError, match="Input/output error"):
            read_block(guest, block)
        with pytest.raises(GuestError, match="Input/output error"):
            write_block(guest, block + 1, "more")
        with pytest.raises(GuestError, match="Input/output error"):
            guest.run(f"sync {guest.device}")
    finally:
        # This guest holds nothing from before, so it is as good as restarted.
        deployment.call("bdev_pac_retry", name="Pac0", clients_restarted=True)
    assert read_block(guest, block) == "older"
    guest.run(f"sync {guest.device}")


def test_altered_block_is_an_io_error(guest, stats):
    victim, neighbour = 5000, 5001
    medium = guest.deployment.image
    write_block(guest, neighbour, "neighbour")
    pblock, _, after = write_and_locate(guest, victim, "victim")
    violations = stats("integrity_errors")

    image.patch(medium, {pblock: image.flipped(after[pblock], 12345)})
    with pytest.raises(GuestError, match="Input/output error"):
        read_block(guest, victim)
    assert kernel_errors(guest)
    assert stats("integrity_errors") > violations
    assert stats("recent_violations")[0]["block"] == victim
    assert read_block(guest, neighbour) == "neighbour"

    image.restore(medium, after, [pblock])
    assert read_block(guest, victim) == "victim"


def test_buffer_changed_in_flight_stays_readable(guest, stats):
    violations = stats("integrity_errors")
    assert guest.run(f"scribble {guest.device} {guest.block_size} 40") == "40"
    assert stats("integrity_errors") == violations


def test_vhost_scsi_has_each_write_sealed(folder):
    """SPDK's SCSI layer would drop a guest's FUA."""
    with Deployment(folder) as deployment:
        deployment.call("vhost_create_scsi_controller", ctrlr="scsi")
        deployment.call(
            "vhost_scsi_controller_add_target", ctrlr="scsi", scsi_target_num=0, bdev_name="Pac0"
        )
        memory, run = deployment.settings["MEMORY"], deployment.settings["RUN"]
        flags = [
            f"-object memory-backend-memfd,id=ram,size={memory},share=on",
            f"-machine memory-backend=ram -chardev socket,id=scsi,path={run}/scsi",
            "-device vhost-user-scsi-pci,chardev=scsi",
        ]
        guest = Guest(deployment, "nvme-boot", pack_tree(folder / "tree.tar"), flags)
        guest.device = "/dev/sda"
        guest.run("modprobe -a sd_mod virtio_scsi; until [ -b /dev/sda ]; do sleep 0.1; done")
        write_block(guest, 1, "sealed")
        assert deployment.stats()["unsealed_blocks"] == 0
        assert deployment.stats()["write_through_for"] == "vhost_scsi"
        assert read_block(guest, 1) == "sealed"
