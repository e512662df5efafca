# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_pac_get_stats: its figures, their reference, and their way into Prometheus."""

import re
import subprocess
import time
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

import image
import pac_exporter
from etcd import Cluster, paused
from harness.config import BLOCK, MIB, malloc_bdev
from harness.nvme import LOOPBACK, NvmeError
from harness.paths import SCRIPTS
from harness.process import TIMEOUT, Process, wait_for
from harness.target import unused_port
from harness.volume import Code, Volume
from model import content
from upkeep import format_and_fill, refused, reopened

EXPORTER = SCRIPTS / "pac_exporter.py"
SLOW_US = 20_000


def samples(text):
    """Each value, by its name and the values of its labels."""
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def run_exporter(*args):
    return subprocess.run(
        [EXPORTER, *args], capture_output=True, text=True, timeout=TIMEOUT, check=False
    )


def test_figures_follow_what_happens(volume):
    volume.format(size_mib=8, update_rate=0)
    disk, new = volume.connect(), volume.stats()
    assert (new["size_mib"], new["lost_blocks"], new["fragmentation_percent"]) == (8, 0, 0)
    assert "lease_left_ms" not in new
    disk.write(0, content(0, 1, 2048))
    volume.seal()
    full = volume.stats()
    assert (full["data_bytes_written"], full["unsealed_age_ms"]) == (8 * MIB, 0)
    assert full["free_blocks"] <= new["free_blocks"] - 2048
    for figure in ("seal_counter", "seals", "hashes", "meta_bytes_written", "journal_position"):
        assert full[figure] > new[figure], figure

    disk.run(*(disk.unmap_command(at, 1) for at in range(0, 2048, 2)))
    volume.seal()
    assert volume.stats()["fragmentation_percent"] >= 40
    disk.write(1, content(1, 2))
    wait_for(lambda: volume.stats()["unsealed_age_ms"], "the write to age")


def test_clients_io_is_counted_on_every_reactor_and_outlasts_the_clients(folder, start):
    volume = Volume(folder, 64 * MIB)
    volume.attach(start(reactors=2))
    volume.format()
    for _ in range(2):
        disk = volume.connect(queues=2)
        disk.run(*(disk.write_command(at, content(at, 1, 2)) for at in range(0, 20, 2)))
        disk.run(*(disk.read_command(at) for at in range(7)))
        disk.unmap(0, 3)
        disk.flush()
        volume.disconnect()
        # Without an export, the volume has no channel.
        volume.target.unexport(volume.name)

    stats = volume.stats()
    counts = [stats[f"{kind}_latency"]["count"] for kind in ("write", "read", "discard", "flush")]
    assert counts == [20, 14, 2, 2]
    moved = [stats[f"bytes_{verb}"] // BLOCK for verb in ("written", "read", "discarded")]
    assert moved == [40, 14, 6]
    assert stats["cache_lookups"] == 14
    wait_for(lambda: volume.stats()["uptime_ms"] > stats["uptime_ms"], "time to pass")


def test_hits_and_failed_reads(volume):
    disk, _ = format_and_fill(volume, 8)
    pblock, _ = image.write_and_locate(volume, disk, 9, content(9, 1))
    disk = reopened(volume)
    for block in range(4):
        disk.read(block)
    stats = volume.stats()
    assert (stats["cache_lookups"], stats["cache_hits"]) == (4, 3)

    image.patch(volume.image, {pblock: image.EMPTY})
    with pytest.raises(NvmeError):
        disk.read(9)
    stats = volume.stats()
    assert (stats["read_latency"]["count"], stats["bytes_read"]) == (5, 4 * BLOCK)


def test_a_slow_disk_shows_in_the_histogram_and_in_the_seal(volume, target):
    delays = {
        f"{kind}_{io}_latency": 0 for kind in ("avg", "p99") for io in ("read", "write")
    } | dict.fromkeys(("avg_write_latency", "p99_write_latency"), SLOW_US)
    target.call("bdev_delay_create", name="slow", base_bdev_name=volume.base, **delays)
    volume.format(base_bdev_name="slow", write_mode="write_back")
    disk, before, started = volume.connect(), volume.stats(), time.monotonic()
    disk.write(0, content(0, 1), fua=True)
    waited_us, stats = (time.monotonic() - started) * 1e6, volume.stats()

    # The data, and then the journal record that the seal waits for.
    histogram = stats["write_latency"]
    assert 2 * SLOW_US <= histogram["sum_us"] <= waited_us
    for bound, count in histogram["buckets"].items():
        assert count == (histogram["sum_us"] < int(bound)) or histogram["sum_us"] == int(bound)
    assert stats["seal_disk_last_us"] >= SLOW_US / 2
    for part in ("disk", "anchor"):
        total = f"seal_{part}_total_us"
        assert stats[total] - before[total] == stats[f"seal_{part}_last_us"] > 0

    found = samples(run_exporter("-s", target.socket, "--once").stdout)
    name = "pac_write_latency_seconds"
    assert found[f"{name}_sum", "pac"] == histogram["sum_us"] / 1e6
    assert found[f"{name}_count", "pac"] == found[f"{name}_bucket", "+Inf", "pac"] == 1
    assert found[f"{name}_bucket", "0.016384", "pac"] == 0
    assert found[f"{name}_bucket", "33.554432", "pac"] == 1


def test_a_slow_anchor_shows_in_the_seal(volume, target, folder):
    target.apply(malloc_bdev("fast", 64 * MIB))
    volume.params["base_bdev_name"] = "fast"
    with Cluster(folder, size=1, tls=False) as cluster:
        volume.format(anchor=cluster.uri("pac"), lease_ms=3_600_000, anchor_timeout_ms=60_000)
        disk = volume.connect()
        disk.write(0, content(0, 1), fua=True)
        disk.write(1, content(1, 1))
        with paused(cluster.members[0]):
            flush = disk.submit(disk.flush_command())
            time.sleep(1)
        assert disk.wait(flush) == 0
        stats = volume.stats()
        volume.close()
    disk_us, anchor_us = stats["seal_disk_last_us"], stats["seal_anchor_last_us"]
    assert disk_us + anchor_us == stats["seal_latency_last_us"]
    assert anchor_us > disk_us
    assert stats["flush_latency"]["sum_us"] >= anchor_us


def test_exporter_shows_a_refused_volume_with_its_reason(target):
    stats = {"name": "pac", "state": "refused", "last_error_code": Code.ROLLBACK.value}
    tables = target.call("bdev_pac_describe_stats")
    found = {
        (figure.name, labels.get("state")): value
        for figure, labels, value in pac_exporter.volume_samples(stats, tables)
        if value
    }
    assert found == {("state", "refused"): 1, ("last_error_code", None): Code.ROLLBACK}


def test_every_method_and_code_is_documented(target):
    reference = (SCRIPTS.parent / "docs" / "rpc.md").read_text()
    methods = {name for name in target.call("rpc_get_methods") if name.startswith("bdev_pac_")}
    assert {code.value for code in Code} <= set(map(int, re.findall(r"\| (-\d+) \|", reference)))
    assert methods - set(re.findall(r"`(\w+)`", reference)) == set()


def test_every_number_is_exported(volume, target):
    volume.format()
    stats, described = volume.stats(), target.call("bdev_pac_describe_stats")
    for values, figures in [
        (stats, described["volume"] | pac_exporter.MODULE_FIGURES),
        (stats["scrub"], described["progress"]),
    ]:
        numbers = {name for name, value in values.items() if isinstance(value, int)}
        numbers |= {name for name in values if name.endswith("_latency")}
        assert numbers == figures.keys() - {"lease_left_ms"}


def test_exporter_serves_a_target_and_outlives_it(folder, target):
    name = 'a "quoted\\ näme\n'
    volume = Volume(folder, 64 * MIB)
    volume.name = volume.params["name"] = name
    volume.attach(target)
    disk, _ = format_and_fill(volume, 8, size_mib=8)
    pblock, _ = image.write_and_locate(volume, disk, 9, content(9, 1))
    image.patch(volume.image, {pblock: image.EMPTY})
    with pytest.raises(NvmeError):
        disk.read(9)
    volume.scrub()
    volume.open(name="late", base_bdev_name="absent", anchor="memory:", wait_for_base=True)
    address = f"{LOOPBACK}:{unused_port()}"
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        exporter.check_running()
        try:
            with client.open(f"http://{address}/metrics", timeout=TIMEOUT) as reply:
                return samples(reply.read().decode())
        except OSError:
            return None

    argv = [EXPORTER, "-s", target.socket, "-t", str(TIMEOUT), "--listen", address]
    with Process(argv, folder) as exporter:
        found, stats = wait_for(scrape, "the exporter to listen"), volume.stats()
        expected = {
            ("pac_up",): 1,
            ("pac_state", "online", name): 1,
            ("pac_state", "failed", name): 0,
            ("pac_state", "waiting", "late"): 1,
            ("pac_size_bytes", name): 8 * MIB,
            ("pac_data_written_bytes_total", name): 9 * BLOCK,
            ("pac_integrity_errors_total", name): stats["integrity_errors"],
            ("pac_seal_max_duration_seconds", name): stats["seal_latency_max_us"] / 1e6,
            ("pac_task_state", "finished", "scrub", name): 1,
            ("pac_task_bad_bytes", "scrub", name): BLOCK,
        }
        assert {key: found[key] for key in expected} == expected
        assert samples(run_exporter("-s", target.socket, "--once").stdout).keys() == found.keys()
        assert "change --listen" in run_exporter("-s", target.socket, "--listen", address).stderr

        target.terminate()
        assert scrape() == {("pac_up",): 0}
        assert "check that the target runs" in exporter.log()
        exporter.terminate()


@pytest.mark.parametrize("flag", ["--listen=9746", "--listen=localhost:99999", "--timeout=nan"])
def test_exporter_refuses_bad_flags(folder, flag):
    done = run_exporter("-s", folder / "rpc.sock", flag)
    assert (done.returncode, "must be" in done.stderr) == (2, True)


def test_bad_requests(volume, target):
    refused(Code.NO_DEVICE, volume.stats)
    assert "spelling" in refused(Code.INVALID, target.call, "bdev_pac_get_stats", nmae="pac")
