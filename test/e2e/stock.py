# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""SPDK's own programs, unchanged, with the module preloaded."""

from harness import config
from harness.paths import BUILD, spdk_dir
from harness.process import TIMEOUT, Process
from harness.target import core_map


def program(name):
    found = [*spdk_dir().glob(f"build/*/{name}"), *BUILD.glob(f"test/{name}")]
    assert found, f"{name} is missing: these tests need a built tree of SPDK, and make test-e2e"
    return found[0]


def preloaded():
    return {
        "LD_PRELOAD": str(BUILD / "lib" / "libspdk_bdev_pac.so"),
        "LD_LIBRARY_PATH": f"{spdk_dir()}/build/lib:{spdk_dir()}/dpdk/build/lib",
    }


def run(name, folder, calls, *flags, reactors=1):
    return run_program(program(name), preloaded(), folder, calls, *flags, reactors=reactors)


def run_program(path, env, folder, calls, *flags, reactors=1):
    """Run a program to its successful end, and return its output."""
    name = path.name
    argv = [
        path,
        "--no-huge",
        "--no-pci",
        "--disable-cpumask-locks",
        "--num-trace-entries=0",
        "--mem-size=512",
        f"--lcores={core_map(reactors)}",
        f"--rpc-socket={folder}/{name}.sock",
        f"--json={config.write_config(folder / f'{name}.json', calls)}",
        *flags,
    ]
    with Process(argv, folder, env) as process:
        process.wait(3 * TIMEOUT)
    return process.log()


def bdevperf(folder, calls, workload, depth, size, *flags, reactors=1):
    """One second on the bdev named pac. bdevperf exits with an error if any I/O has one."""
    job = ["-T", "pac", "-t", "1", "-w", workload, "-q", str(depth), "-o", str(size), *flags]
    return run("bdevperf", folder, calls, *job, reactors=reactors)
