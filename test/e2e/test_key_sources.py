# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Keys from the kernel's keyring, from a systemd credential and from a command."""

import base64
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from harness import config
from harness.config import MIB
from harness.paths import PAC_TGT, SCRIPTS
from harness.process import TIMEOUT, wait_for
from harness.volume import Code, Volume
from model import content
from pacctl import PACCTL, Offline
from refusal import assert_refused
from test_key_refusals import refused_key, wrapped


class KeyServer(HTTPServer):
    """Gives its key in base64, or an error if it has none."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            key = self.server.key
            self.server.requests += 1
            self.send_response(200 if key else 503)
            self.end_headers()
            self.wfile.write(base64.b64encode(key or b""))

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.key, self.requests = os.urandom(32), 0
        url = f"http://127.0.0.1:{self.server_port}/key?a=1&b=$HOME"
        self.client = ["/usr/bin/curl", "-q", "-sS", "--fail", "--noproxy", "*", url]


@pytest.fixture
def server():
    with KeyServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def user():
    """A command to run a program in, as a user whose keyrings in the kernel are the test's own."""
    argv = ["unshare", "--map-root-user", "sh", "-c", "echo; read line"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield ["nsenter", "--user", "--preserve-credentials", f"--target={holder.pid}"]


def keyctl(user, *words, key=b""):
    argv = [*user, "keyctl", "session", "-", "sh", "-c", 'keyctl link @u @s && keyctl "$@"', "sh"]
    done = subprocess.run([*argv, *words], input=key, capture_output=True, check=True)
    return done.stdout.decode().strip()


def rpc(target, *words):
    argv = [SCRIPTS / "rpc.py", "-s", target.socket, *words]
    return subprocess.run(argv, stdout=subprocess.PIPE, timeout=TIMEOUT, check=True).stdout


def keyless(folder, target, name="pac"):
    """A volume with its base, whose key is yet to be added under the volume's name."""
    volume = Volume(folder, 16 * MIB, name, key_name=name)
    volume.key.unlink()
    volume.target = target
    target.apply(config.aio_bdev(volume.base, volume.image))
    return volume


def finding(volume):
    volume.scrub()
    stats = volume.stats()
    assert stats["state"] == "online"
    return "" if stats["key_healthy"] else stats["last_error"]


def forms(key):
    return [key, key.hex().encode(), key.hex().upper().encode(), base64.b64encode(key)[:-1]]


def test_each_source_comes_back_from_a_config_that_holds_no_key(folder, start, server, user):
    (credentials := folder / "credentials").mkdir()
    keys = {"credential": os.urandom(32), "kernel": os.urandom(32), "command": server.key}
    config.write_key(credentials / "disk", keys["credential"]).chmod(0o440)
    keyctl(user, "padd", "user", "pac:disk", "@u", key=keys["kernel"].hex().encode())
    # As under systemd, the session keyring does not lead to the user's.
    service = {
        "program": wrapped(folder / "service", *user, "keyctl", "session", "-", PAC_TGT),
        "env": {"CREDENTIALS_DIRECTORY": str(credentials)},
    }
    target = start(**service)
    rpc(target, "keyring_pac_add_key", "credential", "--credential", "disk")
    rpc(target, "keyring_pac_add_key", "kernel", "--kernel-key", "pac:disk")
    tuning = ["--timeout-ms", "50000", "--check-interval-s", "77"]
    rpc(target, "keyring_pac_add_key", "command", *tuning, "--command", *server.client)
    volumes = [keyless(folder, target, name) for name in keys]
    for number, volume in enumerate(volumes):
        volume.format()
        volume.connect().write(0, content(0, number + 1), fua=True)
        volume.disconnect()
    listed = target.call("keyring_get_keys")
    assert listed[2].items() >= {"command": server.client, "check_interval_s": 77}.items()
    (saved := folder / "saved.json").write_bytes(rpc(target, "save_config"))
    target.terminate()
    shown = saved.read_bytes() + json.dumps(listed).encode() + target.log().encode()
    assert not any(form in shown for key in keys.values() for form in forms(key))

    target = start(config_file=saved, **service)
    assert target.call("keyring_get_keys") == listed
    for number, volume in enumerate(volumes):
        volume.target = target
        assert finding(volume) == ""
        volume.close()
        exported = ["export", "-b", volume.image, "-a", volume.params["anchor"], "-"]
        target.call("bdev_aio_delete", name=volume.base)
        argv = [PACCTL, *exported, "-k", "/dev/stdin"]
        done = subprocess.run(argv, input=keys[volume.name], capture_output=True, check=True)
        assert done.stdout.startswith(content(0, number + 1))
    assert "LoadCredential" in refused_key(target, Code.NO_KEY, credential="other")
    rpc(target, "keyring_pac_remove_key", "command")
    assert len(target.call("keyring_get_keys")) == 2


def test_a_key_in_the_kernel_is_watched(folder, start, user):
    program = wrapped(folder / "service", *user, "keyctl", "session", "-", PAC_TGT)
    volume, key = keyless(folder, target := start(program=program)), os.urandom(32)
    assert "keyctl padd" in refused_key(target, Code.NO_KEY, kernel_key="disk")
    serial = keyctl(user, "padd", "user", "disk", "@u", key=key)
    target.call("keyring_pac_add_key", name="pac", kernel_key="disk")
    volume.format()
    keyctl(user, "pupdate", serial, key=os.urandom(32))
    assert "replaced" in finding(volume)
    keyctl(user, "revoke", serial)
    assert "is lost" in finding(volume)
    keyctl(user, "padd", "user", "disk", "@u", key=key)
    assert finding(volume) == ""
    keyctl(user, "clear", "@u")
    assert "is lost" in finding(volume)


def test_spdks_own_module_for_the_kernel(folder, start, user):
    serial = keyctl(user, "padd", "user", "pac", "@u", key=os.urandom(32))
    login = ["keyctl", "session", "-", "sh", "-c", 'keyctl link @u @s && exec "$@"', "sh"]
    enable = config.call("keyring_linux_set_options", enable=True)
    target = start(calls=[enable], program=wrapped(folder / "login", *user, *login, PAC_TGT))
    volume = keyless(folder, target)
    volume.format()
    assert finding(volume) == ""
    assert target.call("framework_get_config", name="keyring") == [enable]
    keyctl(user, "revoke", serial)
    assert "is lost" in finding(volume)


def test_a_key_server_is_asked_only_when_a_volume_comes_to_depend_on_it(folder, target, server):
    volume, key, server.key = keyless(folder, target), server.key, None
    message = refused_key(target, Code.NO_KEY, command=server.client)
    assert "status 22" in message and "503" in message
    server.key = key
    target.call("keyring_pac_add_key", name="pac", command=server.client)

    # A restart would not find the key that the target holds.
    server.key = None
    assert_refused(volume, Code.NO_KEY, "503", format=True)
    server.key = os.urandom(32)
    assert_refused(volume, Code.WRONG_KEY, "another key", format=True)
    server.key = key
    volume.format()

    server.key, server.requests = None, 0
    volume.close()
    volume.open()
    assert finding(volume) == ""
    assert server.requests == 0

    server.key = os.urandom(32)
    target.call("keyring_pac_add_key", name="next", command=server.client)
    volume.call("rekey", key_name="next")
    assert server.requests == 2


def test_a_key_server_is_watched(folder, target, server):
    volume, key = keyless(folder, target), server.key
    target.call("keyring_pac_add_key", name="pac", command=server.client, check_interval_s=1)
    volume.format()
    for server.key, cause in (None, "503"), (os.urandom(32), "another key"):
        wait_for(lambda cause=cause: cause in finding(volume), f"the report of {cause}")
    assert "do not restart" in target.log()
    server.key = key
    wait_for(lambda: finding(volume) == "", "the end of the alarm")


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def test_a_command_that_hangs_holds_up_neither_io_nor_a_stop(folder, volume):
    target, mark = volume.target, folder / "pid"
    volume.format()
    disk = volume.connect()
    script = 'echo dialling >&2; sleep 600 & echo $! > "$0"; wait'
    params = {"command": ["/bin/sh", "-c", script, str(mark)], "timeout_ms": 600000}
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(target.call, "keyring_pac_add_key", name="slow", **params)
        pid = int(wait_for(lambda: mark.exists() and mark.read_text(), "the command"))
        disk.write(0, content(0, 1), fua=True)
        assert disk.read(0, 1) == content(0, 1)
        wait_for(lambda: sorted(os.listdir(f"/proc/{pid}/fd")) == ["0", "1", "2"], "3 descriptors")
        message = refused_key(target, Code.NO_KEY, command=["/bin/sleep", "600"], timeout_ms=50)
        assert "within timeout_ms" in message
        assert not adding.done()
        volume.disconnect()
        target.terminate()
        assert adding.exception() is not None
    wait_for(lambda: not is_running(pid), "the end of the command's child")


def copies(pid, key):
    """How often the key is in the memory of the process, in any of its forms."""
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(each, 16) for each in line.split()[0].split("-"))
            # The large mappings are DPDK's, for I/O.
            if line.split()[1].startswith("rw") and end - start < 128 * MIB:
                with suppress(OSError):
                    data = os.pread(memory.fileno(), end - start, start)
                    count += sum(data.count(form) for form in forms(key))
    return count


def test_a_removed_key_is_wiped(target, server):
    target.call("keyring_pac_add_key", name="k", command=server.client)
    assert copies(target.pid, server.key) > 0
    target.call("keyring_pac_remove_key", name="k")
    assert copies(target.pid, server.key) == 0


def test_pacctl_takes_the_same_keys_through_a_pipe(folder, server, user):
    volume = Offline(folder)
    volume.key.unlink()
    keyctl(user, "padd", "user", "pac:disk", "@u", key=server.key)
    script = """
        set -e -- -b "$1" -a "$2"
        keyctl link @u @s
        "$0" format "$@" -k <(curl -q -sS --fail --noproxy '*' "$URL")
        echo written | "$0" import "$@" -k <(keyctl pipe %user:pac:disk) -
        curl -q -sS --fail --noproxy '*' "$URL" | "$0" export "$@" -k /dev/stdin -
    """
    argv = [*user, "keyctl", "session", "-", "bash", "-c", script, PACCTL]
    done = subprocess.run(
        [*argv, volume.image, volume.params["anchor"]],
        env={**os.environ, "URL": server.client[-1]},
        stdout=subprocess.PIPE,
        timeout=TIMEOUT,
        check=True,
    )
    assert b"written\n" in done.stdout
