#!/usr/bin/python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Give Prometheus the figures of bdev_pac_get_stats. Each scrape asks the target anew."""

import argparse
import json
import math
import signal
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Metric, generate_latest, start_http_server
from prometheus_client.registry import Collector

EXAMPLES = """\
examples:
  pac_exporter --listen 127.0.0.1:9746
  pac_exporter --once > pac.tmp && mv pac.tmp /var/lib/prometheus/node-exporter/pac.prom"""

Stats = Mapping[str, Any]

STATES = (
    "waiting",
    "refused",
    "opening",
    "online",
    "lease_lapsed",
    "read_only",
    "failed",
    "fenced",
    "closing",
)
KEPT_OUT_CLIENTS = ("none", "remote", "all")
TASKS = ("scrub", "reencrypt")
TASK_STATES = ("none", "running", "finished", "stopped", "failed")
INFO = ("uuid", "cipher", "tree", "leaves", "crypto_kernel", "hash_kernel")


class Figure(NamedTuple):
    """A histogram if marked, a counter if its name ends in _total, and otherwise a gauge.

    Its value is stat * times / per.
    """

    name: str
    text: str
    times: int = 1
    per: int = 1
    histogram: bool = False


# The last word of a statistic's name: Prometheus's unit for it, and the factors that convert it.
UNITS = {
    "blocks": ("bytes", 4096, 1),
    "mib": ("bytes", 1 << 20, 1),
    "ms": ("seconds", 1, 1000),
    "us": ("seconds", 1, 10**6),
    "percent": ("ratio", 1, 100),
}

# The numbers that the module adds to the engine's, which bdev_pac_describe_stats lists.
MODULE_FIGURES = {
    "last_error_code": Figure("last_error_code", "The code of the latest error, or 0"),
    "last_error_time": Figure("last_error_timestamp_seconds", "When that error was seen, or 0"),
    "last_error_active": Figure("last_error_active", "Whether that error's cause still holds"),
    "key_healthy": Figure("key_healthy", "Whether the keyring still gives the key"),
    "update_core": Figure("update_core", "The core on which the update thread is running"),
}

UP = Figure("up", "Whether the target answered")
STATE = Figure("state", "1 for the volume's state")
KEPT_OUT = Figure("kept_out", "1 for the clients that get errors until clients_restarted")
VOLUME_INFO = Figure("volume_info", "What does not change while the volume is open")
VIOLATION_AGE = Figure("last_violation_age_seconds", "The latest violation's age", per=1000)
TASK_STATE = Figure("task_state", "1 for the task's state")
TASK_PHASE = Figure("task_phase", "1 for the phase of a running task")

Sample = tuple[Figure, dict[str, str], Any]


class TargetError(Exception):
    pass


def fetch(server: str, timeout: float, method: str) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as replies:
            sock.settimeout(timeout)
            sock.connect(server)
            sock.sendall(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method}).encode())
            reply = json.loads(replies.readline())
    except (OSError, ValueError) as cause:
        raise TargetError(f"no answer: {cause}; check that the target runs there") from cause
    if "error" in reply:
        raise TargetError(f"{method} failed: {reply['error']['message']}")
    return reply["result"]


def figures_of(table: Stats, prefix: str = "") -> dict[str, Figure]:
    """The metric for each number in one of the tables of bdev_pac_describe_stats."""
    figures = {}
    for key, row in table.items():
        last = key.rpartition("_")[2]
        unit, times, per = UNITS.get(last, (last, 1, 1))
        name = prefix + (row["metric"] or key.removesuffix(last) + unit)
        name += "_total" * row["counter"]
        # A target that is older than this program, as after an upgrade, has no such mark.
        figures[key] = Figure(name, row["description"], times, per, row.get("histogram", False))
    return figures


def numbers(figures: Mapping[str, Figure], stats: Stats, labels: dict[str, str]) -> list[Sample]:
    return [(figure, labels, stats[key]) for key, figure in figures.items() if key in stats]


def task_samples(task: Stats, tables: Stats, labels: dict[str, str]) -> Iterator[Sample]:
    for state in TASK_STATES:
        yield TASK_STATE, {**labels, "state": state}, task["state"] == state
    if task["phase"]:
        yield TASK_PHASE, {**labels, "phase": task["phase"]}, 1
    yield from numbers(figures_of(tables["progress"], "task_"), task, labels)


def volume_samples(stats: Stats, tables: Stats) -> Iterator[Sample]:
    labels = {"volume": stats["name"]}
    for state in STATES:
        yield STATE, {**labels, "state": state}, stats["state"] == state
    yield from numbers(MODULE_FIGURES | figures_of(tables["volume"]), stats, labels)
    if "uuid" not in stats:
        return
    for clients in KEPT_OUT_CLIENTS:
        yield KEPT_OUT, {**labels, "clients": clients}, stats["kept_out"] == clients
    yield VOLUME_INFO, {**labels, **{key: stats[key] for key in INFO}}, 1
    if stats["recent_violations"]:
        yield VIOLATION_AGE, labels, stats["recent_violations"][0]["age_ms"]
    for task in TASKS:
        yield from task_samples(stats[task], tables, {**labels, "task": task})


def add_histogram(metric: Metric, labels: dict[str, str], histogram: Stats) -> None:
    for bound_us, count in histogram["buckets"].items():
        bound = str(int(bound_us) / 10**6)
        metric.add_sample(f"{metric.name}_bucket", {**labels, "le": bound}, count)
    metric.add_sample(f"{metric.name}_bucket", {**labels, "le": "+Inf"}, histogram["count"])
    metric.add_sample(f"{metric.name}_count", labels, histogram["count"])
    metric.add_sample(f"{metric.name}_sum", labels, histogram["sum_us"] / 10**6)


def families(samples: Sequence[Sample]) -> list[Metric]:
    metrics: dict[Figure, Metric] = {}
    for figure, labels, value in samples:
        name = f"pac_{figure.name}"
        if figure not in metrics:
            kind = "counter" if name.endswith("_total") else "gauge"
            kind = "histogram" if figure.histogram else kind
            metrics[figure] = Metric(name.removesuffix("_total"), f"{figure.text}.", kind)
        if figure.histogram:
            add_histogram(metrics[figure], labels, value)
        else:
            metrics[figure].add_sample(name, labels, value * figure.times / figure.per)
    return list(metrics.values())


class TargetCollector(Collector):
    def __init__(self, server: str, timeout: float) -> None:
        self._server = server
        self._timeout = timeout

    def collect(self) -> list[Metric]:
        try:
            tables = fetch(self._server, self._timeout, "bdev_pac_describe_stats")
            volumes = fetch(self._server, self._timeout, "bdev_pac_get_stats")
        except TargetError as error:
            print(f"pac_exporter: {self._server}: {error}", file=sys.stderr)
            return families([(UP, {}, 0)])
        return families(
            [(UP, {}, 1), *(s for each in volumes for s in volume_samples(each, tables))]
        )


def address(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.netloc == text and parts.port:
            return parts.hostname or "127.0.0.1", parts.port
    raise argparse.ArgumentTypeError("must be HOST:PORT or :PORT, such as 127.0.0.1:9746")


def seconds(text: str) -> float:
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("must be a number of seconds above 0")
    return value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pac_exporter",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "-s",
        "--server",
        default="/var/tmp/spdk.sock",
        metavar="SOCKET",
        help="the target's RPC socket (default: %(default)s)",
    )
    parser.add_argument(
        "-t",
        "--timeout",
        type=seconds,
        default=5.0,
        metavar="SECONDS",
        help="how long to wait for the target (default: %(default)s)",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--listen",
        type=address,
        default="127.0.0.1:9746",
        metavar="HOST:PORT",
        help="where to serve /metrics, with no authentication (default: %(default)s)",
    )
    mode.add_argument("--once", action="store_true", help="print the figures, and exit")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    registry = CollectorRegistry()
    registry.register(TargetCollector(args.server, args.timeout))
    if args.once:
        sys.stdout.buffer.write(generate_latest(registry))
        return
    host, port = args.listen
    try:
        start_http_server(port, host, registry)
    except OSError as error:
        sys.exit(f"pac_exporter: cannot listen on {host}, port {port}: {error}; change --listen")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    signal.pause()


if __name__ == "__main__":
    main()
