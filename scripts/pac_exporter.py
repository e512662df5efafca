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

BLOCK, MIB = 4096, 1 << 20
STATES = ("waiting", "opening", "online", "read_only", "failed", "fenced", "closing")
KEPT_OUT_CLIENTS = ("none", "remote", "all")
TASKS = ("scrub", "reencrypt")
TASK_STATES = ("none", "running", "finished", "stopped", "failed")
INFO = ("uuid", "cipher", "tree", "crypto_kernel", "hash_kernel")


class Figure(NamedTuple):
    """A counter if its name ends in _total, else a gauge. Its value is stat * times / per."""

    name: str
    text: str
    times: int = 1
    per: int = 1


VOLUME_FIGURES = {
    "last_error_code": Figure("last_error_code", "The code of the latest trouble, or 0"),
    "format": Figure("format_version", "The version of the on-disk format"),
    "size_mib": Figure("size_bytes", "The size that clients see", MIB),
    "block_size": Figure("block_size_bytes", "The block size that clients see"),
    "spare_blocks": Figure("spare_bytes", "Room on the base beyond the size", BLOCK),
    "arity": Figure("tree_arity", "The children of a tree node"),
    "growths": Figure("growths_total", "Growths since the format, of 127 at most"),
    "header_revision": Figure("header_revision", "Rises with each change of the header"),
    "seal_counter": Figure("anchor_seal_number", "The anchor's counter, which never restarts"),
    "seals": Figure("seals_total", "Seals acknowledged"),
    "checkpoints": Figure("checkpoints_total", "Checkpoints acknowledged"),
    "unsealed_blocks": Figure("unsealed_bytes", "What a power loss could take now", BLOCK),
    "unsealed_age_ms": Figure("unsealed_age_seconds", "The oldest unsealed write's age", per=1000),
    "seal_latency_last_us": Figure("seal_last_duration_seconds", "The last seal", per=10**6),
    "seal_latency_max_us": Figure("seal_max_duration_seconds", "The slowest seal", per=10**6),
    "seal_latency_total_us": Figure("seal_duration_seconds_total", "Time sealing", per=10**6),
    "key_healthy": Figure("key_healthy", "Whether the keyring still gives the key"),
    "anchor_healthy": Figure("anchor_healthy", "Whether the anchor answers"),
    "anchor_errors": Figure("anchor_errors_total", "Calls to the anchor that failed"),
    "lease_left_ms": Figure("lease_left_seconds", "For how long the lease holds", per=1000),
    "io_errors": Figure("io_errors_total", "Errors that a base reported"),
    "integrity_errors": Figure("integrity_errors_total", "Reads that failed verification"),
    "violation_count": Figure("recent_violations", "Violations that the stats list, 8 at most"),
    "repaired_metadata": Figure("repaired_metadata_total", "Bad sectors that cost nothing"),
    "parked_blocks": Figure("parked_bytes", "Written beneath a damaged leaf", BLOCK),
    "lost_blocks": Figure("lost_bytes", "Given up by a repair, and not written since", BLOCK),
    "queue_depth": Figure("queue_entries", "Entries in the pending table"),
    "overrides": Figure("overrides_total", "Pending entries that newer ones replaced"),
    "throttles": Figure("throttles_total", "Times that the high watermark was reached"),
    "journal_records": Figure("journal_records_total", "Journal records written"),
    "journal_position": Figure("journal_position", "The last record, which never restarts"),
    "free_blocks": Figure("free_bytes", "Room that can be handed out now", BLOCK),
    "fragmentation_percent": Figure("fragmentation_ratio", "Free room in no 32 KiB run", per=100),
    "quarantined_blocks": Figure("quarantined_bytes", "Withheld after failed writes", BLOCK),
    "unmapped_blocks": Figure("unmapped_bytes_total", "Unmapped on the base", BLOCK),
    "cache_hits": Figure("cache_hits_total", "Lookups that a reactor did by itself"),
    "cache_misses": Figure("cache_misses_total", "Tree pages read from the base"),
    "prefetches": Figure("prefetches_total", "Leaves fetched ahead of sequential reads"),
    "splays": Figure("splays_total", "Branches of a DMT reshaped"),
    "hashes": Figure("hashes_total", "Pages and nodes hashed"),
    "data_bytes_written": Figure("data_written_bytes_total", "Data sent to the base"),
    "meta_bytes_written": Figure("meta_written_bytes_total", "Metadata sent to the bases"),
    "recovered_records": Figure("recovered_records", "Journal records that opening replayed"),
    "dropped_records": Figure("dropped_records", "Unsealed records that opening dropped"),
    "dropped_blocks": Figure("dropped_bytes", "Unsealed writes that opening dropped", BLOCK),
    "update_core": Figure("update_core", "Where the update thread is running"),
}

# Each run of a task starts these again.
TASK_FIGURES = {
    "percent": Figure("task_progress_ratio", "How far the phase has come", per=100),
    "done": Figure("task_steps_done", "The steps of the phase that are done"),
    "total": Figure("task_steps", "The steps of the phase"),
    "elapsed_ms": Figure("task_elapsed_seconds", "How long the task has run", per=1000),
    "verified_blocks": Figure("task_verified_bytes", "Data that passed verification", BLOCK),
    "rewritten_blocks": Figure("task_rewritten_bytes", "Data written again", BLOCK),
    "bad_blocks": Figure("task_bad_bytes", "Data that cannot be read", BLOCK),
    "bad_metadata": Figure("task_bad_metadata_pages", "Headers and pages that were wrong"),
    "mended_metadata": Figure("task_mended_metadata_pages", "Headers and pages written again"),
}

UP = Figure("up", "Whether the target answered")
STATE = Figure("state", "1 for the volume's state")
KEPT_OUT = Figure("kept_out", "1 for the clients that get errors until clients_restarted")
VOLUME_INFO = Figure("volume_info", "What does not change while the volume is open")
VIOLATION_AGE = Figure("last_violation_age_seconds", "The latest violation's age", per=1000)
TASK_STATE = Figure("task_state", "1 for the task's state")
TASK_PHASE = Figure("task_phase", "1 for the phase of a running task")

Sample = tuple[Figure, dict[str, str], int]


class TargetError(Exception):
    pass


def fetch(server: str, timeout: float) -> Sequence[Stats]:
    try:
        with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as replies:
            sock.settimeout(timeout)
            sock.connect(server)
            sock.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "bdev_pac_get_stats"}')
            reply = json.loads(replies.readline())
    except (OSError, ValueError) as cause:
        raise TargetError(f"no answer: {cause}; check that the target runs there") from cause
    if "error" in reply:
        raise TargetError(f"bdev_pac_get_stats failed: {reply['error']['message']}")
    volumes: Sequence[Stats] = reply["result"]
    return volumes


def numbers(figures: Mapping[str, Figure], stats: Stats, labels: dict[str, str]) -> list[Sample]:
    return [(figure, labels, stats[key]) for key, figure in figures.items() if key in stats]


def task_samples(task: Stats, labels: dict[str, str]) -> Iterator[Sample]:
    for state in TASK_STATES:
        yield TASK_STATE, {**labels, "state": state}, task["state"] == state
    if task["phase"]:
        yield TASK_PHASE, {**labels, "phase": task["phase"]}, 1
    yield from numbers(TASK_FIGURES, task, labels)


def volume_samples(stats: Stats) -> Iterator[Sample]:
    labels = {"volume": stats["name"]}
    for state in STATES:
        yield STATE, {**labels, "state": state}, stats["state"] == state
    yield from numbers(VOLUME_FIGURES, stats, labels)
    if "uuid" not in stats:
        return
    for clients in KEPT_OUT_CLIENTS:
        yield KEPT_OUT, {**labels, "clients": clients}, stats["kept_out"] == clients
    yield VOLUME_INFO, {**labels, **{key: stats[key] for key in INFO}}, 1
    if stats["recent_violations"]:
        yield VIOLATION_AGE, labels, stats["recent_violations"][0]["age_ms"]
    for task in TASKS:
        yield from task_samples(stats[task], {**labels, "task": task})


def families(samples: Sequence[Sample]) -> list[Metric]:
    metrics: dict[Figure, Metric] = {}
    for figure, labels, value in samples:
        name = f"pac_{figure.name}"
        if figure not in metrics:
            kind = "counter" if name.endswith("_total") else "gauge"
            metrics[figure] = Metric(name.removesuffix("_total"), f"{figure.text}.", kind)
        metrics[figure].add_sample(name, labels, value * figure.times / figure.per)
    return list(metrics.values())


class TargetCollector(Collector):
    def __init__(self, server: str, timeout: float) -> None:
        self._server = server
        self._timeout = timeout

    def collect(self) -> list[Metric]:
        try:
            volumes = fetch(self._server, self._timeout)
        except TargetError as error:
            print(f"pac_exporter: {self._server}: {error}", file=sys.stderr)
            return families([(UP, {}, 0)])
        return families([(UP, {}, 1), *(s for stats in volumes for s in volume_samples(stats))])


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
