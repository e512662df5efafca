# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""fio's own verification, through scripts/fio.sh.

Each pass writes its own pattern, with the offset in it, so a stale or misplaced block fails.
"""

import pytest

from harness import config
from harness.config import GIB, MIB
from harness.fio import Fio
from harness.paths import SCRIPTS
from harness.process import TIMEOUT, Process
from harness.volume import Volume

COMMON = {"filename": "pac", "iodepth": 32, "verify_fatal": 1, "verify_state_save": 0}


def pattern(number):
    return {"verify": "pattern", "verify_pattern": f"0x{number:02x}5ac3e1%o"}


def run(folder, calls, jobs):
    """Returns fio's reports and the volume's stats, having checked both for errors."""
    jobs = {name: {**COMMON, **options} for name, options in jobs.items()}
    jobs["last"] = {"filename": "pac", "rw": "read", "size": "4k"}
    with Fio(folder, calls, jobs) as fio:
        fio.wait(3 * TIMEOUT)
    results, stats = fio.results(), fio.final_stats()["pac"]
    assert {name: job["error"] for name, job in results.items()} == dict.fromkeys(jobs, 0)
    assert (stats["state"], stats["integrity_errors"], stats["io_errors"]) == ("online", 0, 0)
    return results, stats


def on_malloc(folder, base_size, **params):
    volume = Volume(folder, 0, anchor="memory:", **params)
    return [
        config.file_key(volume.key_name, volume.key),
        config.malloc_bdev(volume.base, base_size),
        volume.create_call(format=True),
    ]


def on_file(volume, **params):
    return [*volume.prerequisites(), volume.create_call(**params)]


def test_mixed_sizes_survive_a_restart(folder):
    volume = Volume(folder, 128 * MIB)
    mixed = {"rw": "randwrite", "bsrange": "4k-1m", "verify": "crc32c", "randseed": 1}
    first, _ = run(folder, on_file(volume, format=True, size_mib=64), {"job": mixed})
    again, stats = run(folder, on_file(volume), {"job": {**mixed, "verify_only": 1}})
    assert again["job"]["read"]["io_bytes"] == first["job"]["write"]["io_bytes"] > 60 * MIB
    assert stats["data_bytes_written"] == 0


def test_several_threads_with_odd_buffers(folder):
    quarters = {"numjobs": 4, "size": "16m", "offset_increment": "16m", "bsrange": "4k-256k"}
    jobs = {
        "write": {"rw": "randwrite", "iomem_align": 1, "fsync": 50, **quarters, **pattern(1)},
        "mixed": {"rw": "randrw", "verify_backlog": 64, "verify": "crc32c", **quarters},
    }
    results, _ = run(folder, on_malloc(folder, 128 * MIB, size_mib=64), jobs)
    assert results["write"]["read"]["io_bytes"] == results["write"]["write"]["io_bytes"] > 60 * MIB


def test_trims(folder):
    zeroes = {"verify": "pattern", "verify_pattern": "0x00"}
    jobs = {
        "fill": {"rw": "write", "bs": "64k", **pattern(1)},
        "trim": {"rw": "randtrim", "bs": "16k", "size": "16m", "randseed": 1},
        "trimmed": {"rw": "read", "bs": "64k", "size": "16m", **zeroes},
        "kept": {"rw": "read", "bs": "64k", "offset": "16m", **pattern(1)},
        "refill": {"rw": "randwrite", "bs": "8k", **pattern(2)},
    }
    results, _ = run(folder, on_malloc(folder, 64 * MIB, size_mib=32), jobs)
    assert results["trim"]["trim"]["io_bytes"] == 16 * MIB
    assert results["trimmed"]["read"]["io_bytes"] == results["kept"]["read"]["io_bytes"] == 16 * MIB


@pytest.mark.parametrize(
    ("fsync", "seal_mode"), [(0, "journal"), (100, "journal"), (100, "root")], ids=str
)
def test_full_volume_takes_overwrites(folder, fsync, seal_mode):
    sizes = ["128k", "4k", "1m", "32k", "4k", "128k"]
    jobs = {
        f"pass{n}": {"rw": "randwrite", "bs": bs, "fsync": fsync, "randseed": n, **pattern(n)}
        for n, bs in enumerate(sizes, 1)
    }
    calls = on_malloc(folder, 64 * MIB, seal_mode=seal_mode, seal_interval_ms=0)
    results, stats = run(folder, calls, jobs)
    for name in jobs:
        assert results[name]["read"]["io_bytes"] == results[name]["write"]["io_bytes"] > 40 * MIB
    assert stats["data_bytes_written"] > 4 * 64 * MIB


def test_tiny_cache_and_queue(folder):
    """The queue is applied only when it is all but full, so writers wait at any speed."""
    volume = Volume(folder, 3 * GIB, cache_mib=1, queue_size=256, update_rate=0, low_watermark=99)
    scatter = {"rw": "randwrite", "bsrange": "4k-16k", "io_size": "64m", "randseed": 1}
    calls = on_file(volume, format=True, size_mib=2048)
    results, stats = run(folder, calls, {"job": {**scatter, "number_ios": 6000, **pattern(1)}})
    assert results["job"]["read"]["total_ios"] == results["job"]["write"]["total_ios"] >= 6000
    assert stats["cache_misses"] > 2000
    assert stats["throttles"] > 0


@pytest.mark.parametrize("engine_lines", ["", "ioengine=spdk_bdev\nthread=1\n"])
def test_job_file(folder, engine_lines):
    config.write_config(folder / "bdevs.json", on_malloc(folder, 64 * MIB, size_mib=8))
    (folder / "a job.fio").write_text(
        f"[global]\n{engine_lines}spdk_json_conf=bdevs.json\n"
        "[job]\nfilename=pac\nrw=randwrite\nverify=crc32c\nverify_state_save=0\n"
    )
    with Process([SCRIPTS / "fio.sh", "a job.fio"], folder, {"PAC_NO_HUGE": "1"}) as fio:
        fio.wait()
    assert "issued rwts: total=2048,2048,0,0" in fio.log()
