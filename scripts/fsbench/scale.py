# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The time of an operation, and pacfs's memory, as the number of files grows."""

import os
import random
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness.config import MIB
from harness.pacfs import Pacfs

from .common import figure, table, workplace

SAMPLE = 5000
HEADER = ["Create, µs", "Look up, µs", "List, µs a name", "Delete, µs", "Mount, s", "Peak MiB"]


def create(path: str) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644))


def microseconds_each(action: Callable[[str], object], paths: Sequence[str]) -> float:
    started = time.monotonic()
    for path in paths:
        action(path)
    return (time.monotonic() - started) / len(paths) * 1e6


def peak_mib(pid: int) -> float:
    fields = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return int(fields["VmHWM"].split()[0]) * 1024 / MIB


def grow(args: Namespace, counts: Sequence[int], each_directory: int) -> Iterator[list[str]]:
    """At each count, work on random files through a new mount, whose caches are empty."""
    with workplace(args) as folder:
        system, have = Pacfs(folder), 0
        system.init()

        def path_of(number: int) -> str:
            return f"{system.path}/{number // each_directory}/file-{number}"

        for count in counts:
            with system.mount() as mount:
                for number in range(have, count):
                    if number % each_directory == 0:
                        os.mkdir(os.path.dirname(path_of(number)))
                    create(path_of(number))
                peak, have = peak_mib(mount.pid), count
            chosen = [*map(path_of, random.Random(1).sample(range(count), min(SAMPLE, count)))]
            started = time.monotonic()
            with system.mount() as mount:
                mounting = time.monotonic() - started
                look = microseconds_each(os.stat, chosen)
                listing = microseconds_each(os.listdir, [f"{system.path}/0"])
                delete = microseconds_each(os.unlink, chosen)
                made = microseconds_each(create, chosen)
                peak = max(peak, peak_mib(mount.pid))
            values = [made, look, listing / min(count, each_directory), delete, mounting, peak]
            yield [f"{count:,}", *map(figure, values)]


def run(args: Namespace) -> Iterator[str]:
    counts = [args.files // 100, args.files // 10, args.files]
    yield table(["Files, 1,000 to a directory", *HEADER], grow(args, counts, 1000))
    counts = [count // 10 for count in counts]
    yield table(["Files in one directory", *HEADER], grow(args, counts, counts[-1]))
