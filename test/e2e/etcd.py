# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""An etcd cluster of one's own, its certificates, and a link to it that can be interfered with."""

import base64
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness.nvme import LOOPBACK
from harness.process import TIMEOUT, Process, wait_for
from harness.target import unused_port


def encode(text):
    return base64.b64encode(os.fsencode(text)).decode()


@contextmanager
def paused(process):
    os.kill(process.pid, signal.SIGSTOP)
    try:
        threads = list(Path(f"/proc/{process.pid}/task").glob("*/stat"))
        wait_for(lambda: all(") T " in stat.read_text() for stat in threads), "the pause")
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)


class Authority:
    def __init__(self, folder):
        self._folder = folder
        folder.mkdir()
        self.ca, self._key = self._request("ca", "-subj", f"/CN={folder.name}")

    def issue(self, name, subject="/O=pac", host=f"IP:{LOOPBACK}"):
        """A certificate and its key, for a server or for a client."""
        return self._request(
            name, "-subj", subject, "-CA", self.ca, "-CAkey", self._key,
            "-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={host}",
            "-addext", "extendedKeyUsage=serverAuth,clientAuth",
        )  # fmt: skip

    def _request(self, name, *options):
        cert, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        subprocess.run(
            ["openssl", "req", "-x509", "-noenc", "-newkey", "ec", "-pkeyopt",
             "ec_paramgen_curve:P-256", "-out", cert, "-keyout", key, *options],
            check=True, capture_output=True, timeout=TIMEOUT,
        )  # fmt: skip
        return cert, key


class Cluster(ExitStack):
    """Its members demand a client's certificate, unless tls is false. They are numbered from 0."""

    def __init__(self, folder, size=3, tls=True, flags=()):
        super().__init__()
        self.ports = [unused_port(self) for _ in range(size)]
        self.members = {}
        self.options = {"insecure": 1}
        self._folder = folder
        self._peers = [f"http://{LOOPBACK}:{unused_port(self)}" for _ in range(size)]
        self._flags = list(flags)
        self._context = None
        if tls:
            self._set_up_tls()
        self.start()

    def uri(self, key, members=None, /, **options):
        """An option of None is left out."""
        ports = self.ports if members is None else [self.ports[member] for member in members]
        options = {**self.options, **options}
        query = "&".join(f"{name}={value}" for name, value in options.items() if value)
        return f"etcd://{','.join(f'{LOOPBACK}:{port}' for port in ports)}/{key}?{query}"

    def start(self):
        """Start the members that are not running, and wait until all of them serve."""
        cluster = ",".join(f"m{member}={peer}" for member, peer in enumerate(self._peers))
        for member, (port, peer) in enumerate(zip(self.ports, self._peers, strict=True)):
            url = f"{'https' if self._context else 'http'}://{LOOPBACK}:{port}"
            argv = [
                "etcd", f"--name=m{member}", f"--initial-cluster={cluster}",
                f"--listen-client-urls={url}", f"--advertise-client-urls={url}",
                f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}",
                "--heartbeat-interval=40", "--election-timeout=400", "--pre-vote", *self._flags,
            ]  # fmt: skip
            if member not in self.members:
                self.members[member] = self.enter_context(Process(argv, self._folder))
        for member in self.members:
            self.post("kv/range", member, key=encode("any"))

    def kill(self, *members):
        for member in members:
            self.members.pop(member).kill()

    def leader(self):
        def find():
            for member in self.members:
                status = self.post("maintenance/status", member)
                if status.get("leader") == status["header"]["member_id"]:
                    return [member]

        return wait_for(find, "a leader")[0]

    def forward(self, path, body, member=None):
        """One request, to a member that runs. Returns the status and the body."""
        port = self.ports[min(self.members) if member is None else member]
        if self._context:
            connection = http.client.HTTPSConnection(
                LOOPBACK, port, timeout=2, context=self._context
            )
        else:
            connection = http.client.HTTPConnection(LOOPBACK, port, timeout=2)
        with closing(connection):
            connection.request("POST", path, body)
            response = connection.getresponse()
            return response.status, response.read()

    def post(self, method, member=None, /, **request):
        """Tries until it succeeds."""

        def attempt():
            for process in self.members.values():
                process.check_running()
            with suppress(OSError, http.client.HTTPException):
                status, body = self.forward(f"/v3/{method}", json.dumps(request), member)
                return status == 200 and json.loads(body)

        return wait_for(attempt, f"etcd to serve {method}")

    def get(self, key):
        pairs = self.post("kv/range", key=encode(key)).get("kvs")
        return pairs and base64.b64decode(pairs[0].get("value", ""))

    def put(self, key, value):
        self.post("kv/put", key=encode(key), value=encode(value))

    def delete(self, key):
        self.post("kv/deleterange", key=encode(key))

    def revision(self):
        return int(self.post("kv/range", key=encode("any"))["header"]["revision"])

    def stopwatch(self, key):
        """The id of the etcd lease that the key's owner renews."""
        return json.loads(self.get(f"{key}?owner"))["id"]

    def _set_up_tls(self):
        self.authority = Authority(self._folder / "pki")
        ca = self.authority.ca
        cert, key = self.authority.issue("member")
        self._flags += [f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={ca}"]
        self._flags += ["--client-cert-auth"]
        cert, key = self.authority.issue("node")
        self.options = {"ca": ca, "cert": cert, "key": key}
        self._context = ssl.create_default_context(cafile=ca)
        self._context.load_cert_chain(cert, key)


class Link(ThreadingHTTPServer):
    """A way to a cluster, in plain HTTP unless it has a certificate and its key.

    Each request goes to meddle(method, forward). That returns a status and a body, as forward()
    does, or None to close the connection.
    """

    def __init__(self, cluster, certificate=None):
        super().__init__((LOOPBACK, 0), _Relay)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.cluster = cluster
        self.restore()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def uri(self, key, query="insecure=1", repeats=1):
        return f"etcd://{','.join([f'{LOOPBACK}:{self.server_port}'] * repeats)}/{key}?{query}"

    def cut(self):
        self.meddle = lambda method, forward: None

    def restore(self):
        self.meddle = lambda method, forward: forward()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        reply = self.server.meddle(
            self.path.removeprefix("/v3/"), lambda: self.server.cluster.forward(self.path, body)
        )
        if reply is None:
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        self.send_response_only(reply[0])
        self.send_header("Content-Length", str(len(reply[1])))
        self.end_headers()
        self.wfile.write(reply[1])


@pytest.fixture(scope="module")
def shared_cluster():
    with tempfile.TemporaryDirectory(prefix="pac_etcd.") as path, Cluster(Path(path)) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Three members with mutual TLS, all running, whatever an earlier test did to them."""
    shared_cluster.start()
    return shared_cluster
