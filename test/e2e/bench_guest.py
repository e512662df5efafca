# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""make bench-guest: a volume beside LUKS2 and dm-integrity, in one guest on an emulated CPU."""

import argparse
import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import image
from debian_guest import DebianGuest
from harness import config
from harness.config import MIB
from vm import GuestError

GIB = 1024 * MIB
SECTIONS = ["memory", "format", "bytes", "speed", "rollback"]
KEY = "/etc/pac/key"
# The key is random, so stretching it would only add to the time of a format.
LUKS = f"--type luks2 --sector-size 4096 --pbkdf pbkdf2 --pbkdf-force-iterations 1000 -q -d {KEY}"
# What the timed loads work on. It is written first, because a volume reads no disk for a hole.
REGION = "--size=256m"
LOADS = {
    "Sequential 128 KiB writes": "--rw=write --bs=128k",
    "Sequential 128 KiB reads": "--rw=read --bs=128k",
    "Random 4 KiB writes": "--rw=randwrite --bs=4k",
    "Random 4 KiB reads": "--rw=randread --bs=4k",
    "Random 4 KiB writes at depth 1, each flushed": "--rw=randwrite --bs=4k --iodepth=1 --fsync=1",
}
WRITES = {
    "Sequential 128 KiB writes": f"--rw=write --bs=128k {REGION}",
    "Random 4 KiB writes in 256 MiB": f"--rw=randwrite --bs=4k {REGION} --io_size=64m",
    "Random 4 KiB writes all over the disk": "--rw=randwrite --bs=4k --io_size=64m",
    "Random 4 KiB writes at depth 1, each flushed": (
        f"--rw=randwrite --bs=4k {REGION} --io_size=1m --iodepth=1 --fsync=1"
    ),
}


@dataclass
class Candidate:
    """In the commands, $DISK is the disk and $NAME names what is on it."""

    title: str
    format: str
    open: str
    close: str
    folder: str


def luks(title, options):
    opening = f"cryptsetup open -d {KEY} $DISK $NAME"
    making = f"cryptsetup luksFormat {LUKS} {options} $DISK; {opening}"
    return Candidate(title, making, opening, "cryptsetup close $NAME", "/dev/mapper")


OPEN = f"pacctl open -b $DISK -k {KEY} $NAME"
CANDIDATES = [
    Candidate("bdev_pac", f"{OPEN} --format", OPEN, "pacctl close $NAME", "/dev/pac"),
    luks("LUKS2", ""),
    luks("LUKS2 with dm-integrity", "--integrity hmac-sha256 $(cat /tmp/wipe)"),
]


class Subject:
    """A candidate on a disk of its own."""

    def __init__(self, guest, candidate, disk):
        self.guest, self.candidate, self.disk = guest, candidate, disk
        self.device = f"{candidate.folder}/{disk.stem}"

    def do(self, action):
        """Returns the seconds that it took, by the guest's clock."""
        command = getattr(self.candidate, action)
        settings = f"DISK={self.guest.device(self.disk)} NAME={self.disk.stem}"
        timed = f"{settings}; start=$EPOCHREALTIME; {command}; echo $start $EPOCHREALTIME"
        begin, end = map(float, self.guest.machine.run(timed, timeout=3600).split()[-2:])
        return end - begin

    def fio(self, options):
        """Returns the bytes moved, and the MB/s."""
        common = "--name=job --ioengine=libaio --direct=1 --iodepth=32 --end_fsync=1"
        text = self.guest.run(
            f"fio {common} --filename={self.device} {options} --output-format=json"
        )
        (job,) = json.loads(text[text.index("{") :])["jobs"]
        moved = job["read"]["io_bytes"] + job["write"]["io_bytes"]
        return moved, moved / job["job_runtime"] / 1000

    def written_until_closed(self, work):
        """Returns the bytes written to the disk, and what the work returns."""
        before = self.guest.bytes_written(self.disk)
        result = work()
        self.do("close")
        written = self.guest.bytes_written(self.disk) - before
        self.do("open")
        return written, result

    def amplification(self, options):
        """A close empties journals and caches. What it costs after one write is left out."""
        one = f"dd if=/dev/zero of={self.device} bs=4k count=1 oflag=direct"
        fixed, _ = self.written_until_closed(lambda: self.guest.run(one))
        written, (moved, _) = self.written_until_closed(lambda: self.fio(options))
        return (written - fixed) / moved

    def takes_old_disk(self):
        write = f"printf %4096s {{}} | dd of={self.device} bs=4k oflag=direct iflag=fullblock"
        self.do("format")
        self.guest.run(write.format("old"))
        self.do("close")
        old = image.snapshot(self.disk)
        self.do("open")
        self.guest.run(write.format("new"))
        self.do("close")
        image.restore(self.disk, old)
        try:
            self.do("open")
        except GuestError as error:
            assert "rollback" in str(error)
            return "Refused"
        return f"Opens, and reads '{self.guest.run(f'head -c 4096 {self.device}')}'"


def row(title, cells, form="{}"):
    print("|", title, "|", " | ".join(map(form.format, cells)), "|", flush=True)


def heading(title):
    print()
    row(title, [candidate.title for candidate in CANDIDATES])
    print("|---" * (1 + len(CANDIDATES)) + "|")


def count_bytes(subjects):
    heading("Bytes written to the disk for each byte of")
    for title, options in WRITES.items():
        row(title, [subject.amplification(options) for subject in subjects], "{:.2f}")


def time_loads(subjects, rounds, seconds):
    for subject in subjects:
        subject.fio(f"--rw=write --bs=128k {REGION}")
    heading("MB/s: median (lowest to highest)")
    for title, options in LOADS.items():
        timed = f"{options} {REGION} --time_based --runtime={seconds}"
        speeds = [[subject.fio(timed)[1] for subject in subjects] for _ in range(rounds)]
        spreads = [
            (statistics.median(each), min(each), max(each)) for each in zip(*speeds, strict=True)
        ]
        row(title, spreads, "{0[0]:.3g} ({0[1]:.3g} to {0[2]:.3g})")


def weigh(subject):
    """Writes all over 100 GiB fill the cache and the pending table."""
    guest = subject.guest

    def ticks():
        return sum(
            map(int, guest.run("cut -d ' ' -f 14,15 /proc/$(pgrep pac_disk_worker)/stat").split())
        )

    def peak():
        peaks = guest.run("for pid in $(pgrep pac_disk); do grep VmHWM /proc/$pid/status; done")
        return sum(map(int, peaks.split()[1::3])) // 1024

    subject.do("format")
    empty = peak()
    for seed in range(4):
        subject.fio(f"--rw=randwrite --bs=4k --norandommap --io_size=80m --randseed={seed}")
    print(
        f"\nWith 100 GiB, pac_disk has {empty} MiB resident, and at most {peak()} MiB under load."
    )
    guest.run("sleep 90")
    before = ticks()
    guest.run("sleep 60")
    print(f"In an idle minute it takes {10 * (ticks() - before)} ms of the emulated CPU.")
    subject.do("close")


def measure(args, subjects, small, large):
    if "memory" in args.only:
        weigh(large)
    if "rollback" in args.only:
        heading("After the host puts back")
        row("An older disk", [subject.takes_old_disk() for subject in small])
    if "format" not in args.only:
        # It takes minutes, and no load reads what it has not written.
        large.guest.run("echo --integrity-no-wipe > /tmp/wipe")
    seconds = [subject.do("format") for subject in subjects]
    if "format" in args.only:
        heading("Seconds")
        row("Format and open", seconds, "{:.1f}")
    if "bytes" in args.only:
        count_bytes(subjects)
    if "speed" in args.only:
        time_loads(subjects, args.rounds, args.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size-mib", type=int, default=10240, help="of each disk")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=4, help="of each load in each round")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="pac_bench.") as path:
        folder, count = Path(path), len(CANDIDATES)
        sizes = [args.size_mib * MIB] * count + [48 * MIB] * count + [108 * GIB]
        disks = [config.sparse_file(folder / f"disk{i}", size) for i, size in enumerate(sizes)]
        with DebianGuest(folder, disks, memory_mib=1024) as guest:
            guest.boot()
            guest.install()
            guest.run(f"pacctl keygen {KEY}; touch /tmp/wipe")
            subjects = [Subject(guest, CANDIDATES[i % count], disk) for i, disk in enumerate(disks)]
            print(
                "The guest's one CPU is emulated, so the timings compare emulations of each cipher."
            )
            measure(args, subjects[:count], subjects[count:-1], subjects[-1])


if __name__ == "__main__":
    main()
