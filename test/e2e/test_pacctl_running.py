# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl status and info, beside a target that runs."""

import json
import os
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from etcd import paused
from harness import config
from harness.config import BLOCK
from harness.process import TIMEOUT, wait_for
from harness.volume import Code
from model import content
from pacctl import Offline, Status, refused, result, run
from refusal import files_in

CLUSTER_OPTIONS = {"size": 1, "tls": False}
HEADINGS = "NAME STATE SIZE R/s W/s RMiB/s WMiB/s HITS SEAL-ms BAD LAST-ERROR"


def table(path):
    done = run("status", "-s", path, env={**os.environ, "TZ": "UTC"})
    assert (done.returncode, done.stderr) == (Status.OK, b"")
    headings, *lines = done.stdout.decode().splitlines()
    assert headings.split() == HEADINGS.split()
    return [re.split(r"  +", line, maxsplit=HEADINGS.count(" ")) for line in lines]


@contextmanager
def answering(path, *replies):
    """A socket that gives each reply to one caller: bytes as they are, or else as a result."""

    def serve():
        for reply in replies:
            with server.accept()[0] as caller:
                assert json.loads(caller.recv(BLOCK))["method"] == "bdev_pac_get_stats"
                raw = isinstance(reply, bytes)
                caller.sendall(reply if raw else json.dumps({"result": reply}).encode())

    with socket.socket(socket.AF_UNIX) as server, ThreadPoolExecutor() as pool:
        server.bind(str(path))
        server.listen()
        server.settimeout(TIMEOUT)
        serving = pool.submit(serve)
        yield path
        serving.result()
    path.unlink()


def test_status_shows_a_busy_volume_and_one_that_waits(folder, volume):
    volume.format(size_mib=32)
    waiting = Offline(folder, name="waiting")
    waiting.make()
    volume.target.apply(waiting.prerequisites()[0], waiting.create_call(wait_for_base=True))
    disk = volume.connect()
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(result, "status", "--socket", volume.target.socket)
        while not asked.done():
            disk.write(0, content(0, 1, 2), fua=True)
            disk.read(0, 1)
    busy, idle = asked.result()["volumes"]
    assert busy.items() >= {"name": "pac", "state": "online", "size_mib": 32}.items()
    for count, size, blocks in (("reads", "read", 1), ("writes", "written", 2)):
        rate = busy[f"{count}_per_second"]
        assert rate > 0
        assert busy[f"{size}_bytes_per_second"] / (blocks * BLOCK) == pytest.approx(rate, abs=3)
    assert busy["cache_hit_percent"] > 0 and busy["seal_latency_last_us"] > 0
    assert (idle["name"], idle["state"]) == ("waiting", "waiting") and "size_mib" not in idle

    first, second = table(volume.target.socket)
    seal_ms = f"{volume.stats()['seal_latency_last_us'] / 1000:.2f}"
    assert first[:7] == ["pac", "online", "32M", "0", "0", "0.0", "0.0"]
    assert re.fullmatch(r"\d+%", first[7]) and first[8:] == [seal_ms, "0", "-"]
    assert second[:10] == ["waiting", "waiting", *"-" * 8]


def test_status_gives_a_refused_volumes_reason_and_its_time(folder, start):
    volume = Offline(folder)
    volume.make()
    volume.anchor.unlink()
    target = start(calls=[*volume.prerequisites(), volume.create_call()])
    ((name, state, *_, error),) = table(target.socket)
    (stats,) = target.call("bdev_pac_get_stats")
    when = time.strftime("%F %T", time.gmtime(stats["last_error_time"]))
    assert (name, state, error) == ("pac", "refused", f"[active] {when} {stats['last_error']}")
    assert stats["last_error_time"] > 0


def test_status_works_out_rates_and_keeps_text_as_text(folder):
    def sample(name, uptime_ms, reads, hits, **more):
        counts = {"read_latency": {"count": reads}, "bytes_read": reads << 20, "cache_hits": hits}
        fixed = {"state": "online", "size_mib": 1536, "seals": 1, "seal_latency_last_us": 1500}
        return (
            {"name": name, "uptime_ms": uptime_ms, "cache_lookups": reads} | counts | fixed | more
        )

    odd = "a\x1b[2J\n\x9b\u202eé%s"
    ended = {"last_error": "old", "last_error_time": 86400, "last_error_active": False}
    bare = [
        {"name": odd, "state": "refused", "last_error": odd, "last_error_code": -116},
        {"name": "n", "state": "lease_lapsed", "last_error": "now", "last_error_active": True},
    ]
    before = [
        sample("reopened", 9000, 5, 5),
        sample("busy", 1000, 100, 100),
        sample("gone", 1, 0, 0),
    ]
    after = [sample("busy", 3000, 500, 200, **ended), sample("reopened", 500, 10, 9), *bare]
    with answering(folder / "sock", before, after) as path:
        bad, busy, lapsed, reopened = table(path)
    assert busy[:9] == ["busy", "online", "1.5G", "200", "0", "200.0", "0.0", "25%", "1.50"]
    assert busy[-1] == "[ended] 1970-01-02 00:00:00 old"
    assert (reopened[3], reopened[7]) == ("20", "90%")
    assert bad == ["a?[2J??????é%s", "refused", *"-" * 8, "a?[2J??????é%s"]
    assert (lapsed[1], lapsed[-1]) == ("lease_lapsed", "[active] now")
    with answering(folder / "sock", [], bare) as path:
        assert result("status", "-s", path) == {"volumes": bare}


def test_status_names_what_keeps_it_from_a_target(folder):
    for reply, code, cause in (
        (b"", Code.IO, "no whole"),
        (b'{"result": [{"name"', Code.IO, "no whole"),
        (b"HTTP/1.1 400\r\n", Code.IO, "no whole"),
        (True, Code.IO, "no list"),
        (b'{"error": {"code": -32601}}', Code.UNSUPPORTED, "without bdev_pac"),
        (b'{"error": {"code": -1, "message": "\\u001bnot yet"}}', Code.IO, "?not yet"),
    ):
        with answering(folder / "sock", reply) as path:
            assert cause in refused(folder, Status.FAILED, code, "status", "-s", path)
    assert "--socket" in refused(folder, Status.USAGE, Code.NO_DEVICE, "status", "-s", path)
    refused(folder, Status.USAGE, Code.INVALID, "status", "-s", folder / ("x" * 200))


def test_status_prefers_the_services_socket(folder):
    """The two default paths are in file systems of the test's own."""
    mounts = "mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /var/tmp && mkdir /run/pac"
    for links in (
        "ln -s $0 /var/tmp/spdk.sock",
        "ln -s $0 /run/pac/rpc.sock && touch /var/tmp/spdk.sock",
    ):
        with answering(folder / "sock", [], []) as path:
            script = f'{mounts} && {links} && exec "$@"'
            private = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, path]
            assert result("status", under=private) == {"volumes": []}


def assert_described(volume, authenticated=True):
    """Each form of info agrees with the owner, which seals only when it is asked to."""
    stats = volume.stats()
    header = {name: stats[name] for name in ("uuid", "size_mib", "header_revision")}
    anchor = {"uuid": stats["uuid"], "seal_counter": stats["seal_counter"]}
    flags = {"in_use": True, "authenticated": authenticated}
    assert volume.do("info").items() >= (header | anchor | flags).items()
    assert result("info", "-a", volume.params["anchor"]).items() >= anchor.items()
    assert result("info", "-b", volume.image)["uuid"] == stats["uuid"]


def opened(volume, target, **params):
    volume.make()
    volume.attach(target)
    volume.open(seal_interval_ms=0, **params)
    volume.connect().write(0, content(0, 2), fua=True)


def test_info_checks_an_open_volume_and_writes_nothing(folder, target):
    volume, other = Offline(folder), Offline(folder, name="other")
    other.make()
    assert not other.do("info")["in_use"]
    opened(volume, target)
    volume.seal()
    before, stale = files_in(folder), volume.anchor.read_bytes()
    assert_described(volume)
    assert files_in(folder) == before

    volume.call("grow", size_mib=6)
    assert_described(volume)
    volume.refuses(Status.ANCHOR, Code.ANCHOR_FOREIGN, "info", anchor=other.params["anchor"])
    volume.refuses(Status.ANCHOR, Code.ANCHOR_MISSING, "info", anchor=f"file:{folder}/absent")
    other.anchor.write_bytes(stale)
    volume.refuses(Status.ANCHOR, Code.ANCHOR_BEHIND, "info", anchor=other.params["anchor"])
    words = ["info", "-b", volume.image, "-a", volume.params["anchor"], "-k"]
    refused(folder, Status.KEY, Code.WRONG_KEY, *words, other.key)
    assert result(*words, "/dev/stdin", input=volume.key.read_bytes())["in_use"]


@pytest.mark.parametrize("kind", ["file", "tpm"])
def test_info_does_not_disturb_an_owner_that_keeps_sealing(folder, tpm, target, kind):
    volume = Offline(folder)
    if kind == "tpm":
        volume.params["anchor"] = tpm.uri()
    meta = volume.add_meta()
    volume.make()
    target.apply(config.aio_bdev("meta", meta))
    volume.attach(target)
    volume.open(meta_bdev_name="meta", seal_interval_ms=0)
    disk = volume.connect()
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(lambda: [volume.do("info")["seal_counter"] for _ in range(10)])
        while not asked.done():
            disk.write(0, content(0, 2), fua=True)
    assert asked.result() == sorted(asked.result())
    assert (volume.stats()["anchor_errors"], volume.stats()["last_error"]) == (0, "")
    assert_described(volume, authenticated=kind == "file")
    volume.image = Offline(folder, name="wrong").image
    assert "label" in volume.refuses(Status.USAGE, Code.NOT_A_VOLUME, "info")


def test_info_leaves_a_lease_alone_even_after_it_has_lapsed(folder, target, cluster):
    volume = Offline(folder, anchor=cluster.uri("info"))
    opened(volume, target, lease_ms=2000)
    counter = volume.stats()["seal_counter"]
    # To pacctl, this base is as free as one that another machine has open.
    (copy := folder / "copy").write_bytes(volume.image.read_bytes())
    with paused(target):
        time.sleep(2.1)
        revision = cluster.revision()
        for base in (volume.image, copy):
            volume.image = base
            assert volume.do("info").items() >= {"in_use": True, "seal_counter": counter}.items()
        assert result("info", "-a", volume.params["anchor"])["seal_counter"] == counter
        assert cluster.revision() == revision
    wait_for(lambda: volume.stats()["lease_left_ms"] > 0, "the lease")
    assert volume.stats()["state"] != "fenced"
