# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""make bench: that it measures, and keeps and judges what it measured. No speed is asserted."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from bench import actions, published, results, schedule, tables
from bench.plan import Batch, Session, Settings
from bench.sections import MAIN
from bench.sweeps import SWEEPS
from harness.paths import SCRIPTS
from harness.process import TIMEOUT, Process, ProcessError, wait_for
from harness.volume import Code

BRIEFLY = "--size-mib 16 --rounds 1 --seconds 0.02 --no-pin"
SECTION = {section.name: section for section in (*MAIN, *SWEEPS)}


def command(folder, arguments):
    folders = ["--dir", folder, "--out", folder / "out"]
    return [sys.executable, "-m", "bench", *f"{arguments} {BRIEFLY}".split(), *folders]


def bench(folder, arguments, status=0):
    done = subprocess.run(
        command(folder, arguments), cwd=SCRIPTS, capture_output=True, text=True, timeout=3 * TIMEOUT
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def saved(folder):
    return json.loads((folder / "out" / "results.json").read_text())["comparisons"]


def test_an_interrupted_run_keeps_its_results_and_resumes(folder):
    options = "--base ssd --load paper 1 --candidate pac"
    with Process(command(folder, f"table sweeps {options}"), SCRIPTS) as run:

        def in_a_later_process():
            run.check_running()
            return "==> 2 of" in run.log() and any(folder.glob("pac_bench.*"))

        wait_for(in_a_later_process, "a result", 3 * TIMEOUT)
        with pytest.raises(ProcessError, match="interrupted"):
            run.terminate()
    first = saved(folder)[0]
    assert [path.name for path in folder.iterdir()] == ["out"]

    bench(folder, f"table reads {options} --resume")
    table, *sweeps = saved(folder)
    assert table == first
    assert "reads" in [each["section"] for each in sweeps]
    for name in "crypto", "pac":
        figures = {key: value for key, (value,) in table["cells"][name]["rounds"].items()}
        assert min(figures["mb_s"], figures["cpu_all"], figures["rss_mib"]) > 0
        assert 0 < figures["p50_us"] <= figures["p99_us"] <= figures["p999_us"]
    assert "| The paper's load | " in (folder / "out" / "results.md").read_text()
    for plot in "table.png", "reads-ssd.png":
        assert (folder / "out" / plot).read_bytes().startswith(b"\x89PNG")


def test_nvme_and_aio_bases_and_the_bytes_that_reach_them(folder):
    bench(
        folder, "table space --base nvme --load read-4k sequential-128k --candidate pac --no-plots"
    )
    table, space = saved(folder)
    assert (table["base"], space["base"]) == ("nvme", "aio")
    assert table["cells"]["pac"]["rounds"]["mb_s"][0] > 0
    # A leaf for each 96 blocks is the least that 16 MiB can cost.
    assert 1 < space["cells"]["pac"]["rounds"]["extra_percent"][0] < 100


def test_the_cold_shallow_and_shared_core_sections_have_their_figures(folder):
    sections = "update latency one-core two-jobs cold bytes terabyte"
    loads = "write-4k write-4k-flush write-4k-cold"
    bench(folder, f"{sections} --base ssd --load {loads} --no-plots")
    found = {(each["section"], each["point"]): each for each in saved(folder)}

    def figure(section, point, name, candidate="pac"):
        return results.spread(found[section, point], candidate, name).median

    assert figure("update", "write-4k", "update_us") > 0
    # No write can be faster than the model's delay.
    assert figure("latency", "write-4k-flush", "period_us", "crypto") >= 20
    for section in "one-core", "two-jobs", "cold", "terabyte":
        assert figure(section, "write-4k", "p999_us") >= 20
    assert figure("bytes", "write-4k-cold", "bytes_per_byte", "crypto") == 1
    assert figure("bytes", "write-4k-cold", "bytes_per_byte") > 1


def test_a_barrier_is_measured_beside_a_volume_and_a_bare_lvol(folder):
    assert "≥ 0.9" in bench(folder, "barrier --base ssd --no-plots")
    (found,) = saved(folder)
    assert (found["baseline"], list(found["cells"])) == ("pac", ["pac", "lvol-barrier", "lvol"])
    assert all(cell["rounds"]["mb_s"][0] > 0 for cell in found["cells"].values())


def test_an_aged_volume_is_measured_with_no_idle_time_after_its_history():
    aged = SECTION["aged"]
    batch = Batch(aged, aged.comparisons(Settings("aio", 64))[:1], 2)
    steps, _ = schedule.arrange(Session("aio", [batch]), 1)
    for copy in 1, 2:
        own = [n for n, step in enumerate(steps) if step.bdev.copy == copy]
        *jobs, last = steps[own[0] : own[-1] + 1]
        assert [job.work["bs"] for job in jobs] == ["128k", "4k", "4k", "32k"]
        assert last.work is actions.idle
        assert not last.bdev.params


@pytest.mark.parametrize(("goal", "verdict"), [(0.9, "≥ 0.9: met"), (1.0, "≥ 1: **missed**")])
def test_a_target_is_judged_by_the_median_of_each_rounds_ratio(goal, verdict):
    """The ratio of the medians would be 1.5."""
    target = {"figure": "ratio", "bound": "least", "value": goal}
    cells = {
        "crypto": {"rounds": {"mb_s": [100, 200, 400]}},
        "pac": {"rounds": {"mb_s": [90, 300, 320]}, "goal": target},
    }
    comparison = {"baseline": "crypto", "cells": cells}
    assert results.spread(comparison, "pac", "ratio") == results.Spread(0.9, 0.8, 1.5)
    assert tables.verdict(comparison, "pac") == verdict


def test_candidates_are_filled_and_then_take_turns():
    latency = SECTION["latency"]
    batch = Batch(latency, latency.comparisons(Settings("aio", 64))[:1], 2)
    steps, _ = schedule.arrange(Session("aio", [batch, replace(batch, rounds=1)]), 1)
    assert [(step.bdev.kind, step.work["rw"]) for step in steps] == [
        *((kind, "write") for kind in ("crypto", "pac")),
        *((kind, "randread") for kind in ("crypto", "pac", "pac", "crypto", "crypto", "pac")),
    ]


@pytest.mark.parametrize("name", published.CLAIMS)
def test_each_published_value_has_something_to_stand_beside(name):
    points = {c.point: {*c.cells, ""} for c in SECTION[name].comparisons(Settings("aio", 64))}
    for claim in published.CLAIMS[name]:
        for point in claim.points.split() or points:
            assert set(claim.quantity) <= points[point]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("tabel", 2, "there is no section 'tabel'; choose from scrub"),
        ("table --load big", 1, "no --load 'big' here; choose from read-32k"),
        ("--report", 1, "holds no results"),
    ],
)
def test_bad_arguments(folder, arguments, status, message):
    assert message in bench(folder, arguments, status)


def test_a_damaged_file_of_results_is_left_alone(folder):
    (folder / "out").mkdir()
    (folder / "out" / "results.json").write_text("{")
    assert "move it, or use --out" in bench(folder, "latency", 1)
    assert (folder / "out" / "results.json").read_text() == "{"


def test_the_demo_measures_and_then_shows_a_rollback_refused():
    argv = [sys.executable, SCRIPTS / "demo.py", *BRIEFLY.split()]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=3 * TIMEOUT)
    assert done.returncode == 0, done.stderr
    for label in "Warm", "Cold", "Depth 1":
        assert re.search(rf"{label}: .* [\d,]+ +[\d,]+ +\d+\.\d\d \(", done.stdout)
    assert "AES-GCM kernel" in done.stdout
    assert f"Refused, with code {int(Code.ROLLBACK)}" in done.stdout


def test_the_recovery_benchmark_reopens_a_volume_after_each_load(folder):
    argv = [sys.executable, SCRIPTS / "bench_recovery.py", "--size-gib", "1", "--seconds", "0"]
    done = subprocess.run(
        [*argv, "--dir", folder], capture_output=True, text=True, timeout=3 * TIMEOUT
    )
    assert done.returncode == 0, done.stderr
    rows = [line.split()[:2] for line in done.stdout.splitlines()[2:]]
    assert rows == [["1", "paper"], ["1", "worst"]]


def test_the_backup_benchmark_runs_each_command(folder):
    argv = [sys.executable, SCRIPTS / "bench_backup.py", "--size-mib=64", "--dir", folder]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=3 * TIMEOUT)
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"fio wrote \d+ MiB/s before", done.stdout)) == 2
    for label in "full backup", "verify-backup", "restore":
        assert re.search(rf"^{label} +6\d\.\d ", done.stdout, re.MULTILINE), done.stdout
