# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacfs beside gocryptfs and CryFS, all with their default options.

Each load gets a new mount, so the kernel has not cached the plaintext. It has cached the
ciphertext, unless the load reads from the disk. A load that writes ends only when its
data is on the disk.
"""

import mmap
import os
import subprocess
import tarfile
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from harness.config import MIB
from harness.fio import Options
from harness.pacfs import Mount, Pacfs
from harness.page_cache import cache_drop

from .common import PAPER_LOAD, figure, fio, in_turn, megabytes_per_second, table, timed, workplace

Mounter = Callable[[], Mount]
# What a build leaves in a source tree.
BUILT = (".o", ".d", ".a", ".so", ".lo", ".p", ".git", "build", "build-tmp")


def pacfs(folder: Path) -> Mounter:
    system = Pacfs(folder)
    system.init()
    return system.mount


def gocryptfs(folder: Path) -> Mounter:
    store, password = folder / "store", folder / "password"
    store.mkdir()
    password.write_text("benchmark\n")
    words: list[str | Path] = ["gocryptfs", "-q", "-passfile", password]
    subprocess.run([*words, "-init", "-scryptn", "10", store], check=True)
    return lambda: Mount([*words, "-fg", store, folder / "mnt"], folder / "mnt")


def cryfs(folder: Path) -> Mounter:
    (folder / "store").mkdir()
    env = {
        "CRYFS_FRONTEND": "noninteractive",
        "CRYFS_NO_UPDATE_CHECK": "true",
        "CRYFS_LOCAL_STATE_DIR": str(folder / "state"),
    }
    argv = ["bash", "-c", 'exec cryfs -f "$PWD/store" "$PWD/mnt" <<< benchmark']
    return lambda: Mount(argv, folder / "mnt", env)


PEERS = {"gocryptfs": gocryptfs, "CryFS": cryfs}
SYSTEMS = {"pacfs": pacfs, **PEERS}


def source_pack(source: Path, archive: Path) -> str:
    def keep(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if member.name.endswith(BUILT) or ".so." in member.name else member

    with tarfile.open(archive, "w") as tar:
        tar.add(source, "tree", filter=keep)
        count = len(tar.getmembers())
    return f"The source tree has {count:,} files, in {archive.stat().st_size / 1e6:.0f} MB."


def file_loads(args: Namespace) -> dict[str, Options]:
    reads: Options = {"rw": "randread", "bs": "4k", **timed(args), "time_based": 0}
    return {
        "Sequential 1 MiB writes, new file": {"rw": "write", "bs": "1m"},
        "Sequential 1 MiB writes, over it": {"rw": "write", "bs": "1m", "overwrite": 1},
        "Sequential 4 KiB writes, over it": {"rw": "write", "bs": "4k", **timed(args)},
        "Sequential 1 MiB reads": {"rw": "read", "bs": "1m"},
        "The same, from the disk": {"rw": "read", "bs": "1m"},
        "Random 4 KiB reads": reads,
        "The paper's Zipf(2.5) load": {**PAPER_LOAD, **timed(args)},
        "Random 4 KiB writes": {"rw": "randwrite", "bs": "4k", **timed(args)},
        "The same, with an fsync each": {"rw": "randwrite", "bs": "4k", "fsync": 1, **timed(args)},
        # By now the file's blocks are scattered, in a store that does not overwrite them.
        "Sequential 1 MiB reads after those, from the disk": {"rw": "read", "bs": "1m"},
        "Random 4 KiB reads, 8 at once, from the disk": {**reads, "numjobs": 8},
    }


def memory_warm(size: int) -> None:
    """A VM's host may take free memory back, and is slow to return it to the page cache."""
    mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def measure(args: Namespace, name: str, folder: Path, archive: Path) -> Iterator[tuple[str, float]]:
    mount = SYSTEMS[name](folder)
    for load, options in list(file_loads(args).items())[: args.loads]:
        if load.endswith("from the disk"):
            os.sync()
            cache_drop(folder / "store")
        with mount() as mounted:
            if args.warm_memory:
                memory_warm(2 * args.size_mib * MIB)
            report = fio(mounted.path, {"file": {"size": f"{args.size_mib}m", **options}})
        yield f"{load}, MB/s", megabytes_per_second(report["file"])
    tree_loads: dict[str, list[str | Path]] = {
        "Unpack": ["tar", "-xf", archive],
        "List": ["ls", "-lR", "tree"],
        "Delete": ["rm", "-r", "tree"],
    }
    for load, argv in tree_loads.items() if args.loads is None else ():
        with mount() as mounted:
            os.sync()
            started = time.monotonic()
            subprocess.run(argv, cwd=mounted.path, stdout=subprocess.DEVNULL, check=True)
            seconds = time.monotonic() - started
        os.sync()
        yield f"{load} a source tree, s", seconds if load == "List" else time.monotonic() - started


def speedup(load: str, ours: list[float], theirs: list[float]) -> str:
    ratios = [b / a if load.endswith(", s") else a / b for a, b in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def run(args: Namespace) -> Iterator[str]:
    names = ["pacfs", *args.peers]
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with workplace(args) as shared:
        yield source_pack(args.source, shared / "tree.tar")
        for name in in_turn(names, args.rounds):
            with workplace(args) as folder:
                for load, value in measure(args, name, folder, shared / "tree.tar"):
                    results[load][name].append(value)
            os.sync()
    yield table(
        ["Load", *names, *(f"Speed against {peer}" for peer in names[1:2])],
        (
            [
                load,
                *(figure(median(rounds[name])) for name in names),
                *(speedup(load, rounds["pacfs"], rounds[peer]) for peer in names[1:2]),
            ]
            for load, rounds in results.items()
        ),
    )
