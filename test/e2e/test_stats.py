# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_pac_get_stats: its figures, their reference, and their way into Prometheus."""

import re
import subprocess
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

import image
import pac_exporter
from harness.config import BLOCK, MIB
from harness.nvme import LOOPBACK, NvmeError
from harness.paths import SCRIPTS
from harness.process import TIMEOUT, Process, wait_for
from harness.target import unused_port
from harness.volume import Code, Volume
from model import content
from upkeep import format_and_fill, refused

EXPORTER = SCRIPTS / "pac_exporter.py"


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
