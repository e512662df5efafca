# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""fio with the spdk_bdev engine, through scripts/fio.sh."""

import json
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from . import config, jsonrpc
from .paths import SCRIPTS
from .process import TIMEOUT, Process

Options = Mapping[str, str | int]

# The workload of the PAC paper's evaluation.
PAPER_LOAD: Options = {
    "rw": "randrw",
    "rwmixread": 1,
    "bs": "32k",
    "random_distribution": "zipf:2.5",
    "norandommap": 1,
    "iodepth": 32,
    "fsync": 1000,
}


class Fio(Process):
    """Runs the jobs one after another on the bdevs that the calls create.

    Its files go in the folder, whose path must be short enough to hold a socket.
    """

    def __init__(
        self,
        folder: Path,
        calls: Iterable[config.Call],
        jobs: Mapping[str, Options],
        memory_mib: int = 1024,
        preload: Iterable[Path] = (),
    ) -> None:
        self._folder = folder
        self._last_job = list(jobs)[-1]
        config.write_config(folder / "fio.json", calls)
        (folder / "fio.sock").unlink(missing_ok=True)
        argv: list[str | Path] = [
            SCRIPTS / "fio.sh",
            "--spdk_json_conf=fio.json",
            "--spdk_rpc_listen_addr=./fio.sock",
            f"--spdk_mem={memory_mib}",
            "--output-format=json",
            "--output=results.json",
            "--group_reporting",
        ]
        for name, options in jobs.items():
            argv += [f"--name={name}", "--stonewall"]
            argv += [f"--{option}={value}" for option, value in options.items()]
        # The volumes close with fio, so its last job fetches their stats.
        fetch = [sys.executable, str(SCRIPTS / "rpc.py"), "-s", "fio.sock", "bdev_pac_get_stats"]
        argv.append(f"--exec_postrun={shlex.join(fetch)}")
        libraries = ":".join(map(str, preload))
        super().__init__(argv, folder, {"PAC_NO_HUGE": "1", "PAC_PRELOAD": libraries})

    def call(self, method: str, /, **params: Any) -> Any:
        try:
            return jsonrpc.call(self._folder / "fio.sock", method, params, TIMEOUT)
        except OSError as cause:
            raise self.error(f"did not answer {method}") from cause

    def results(self) -> dict[str, Any]:
        """After wait(): fio's report on each job, by name."""
        text = (self._folder / "results.json").read_text()
        # fio puts its notices before the report, in the same file.
        report, _ = json.JSONDecoder().raw_decode(text, text.index('{\n  "fio version"'))
        return {job["jobname"]: job for job in report["jobs"]}

    def final_stats(self) -> dict[str, Any]:
        """After wait(): each volume's stats, by name. The last job must have had one thread."""
        volumes = json.loads((self._folder / f"{self._last_job}.postrun.txt").read_text())
        return {volume["name"]: volume for volume in volumes}
