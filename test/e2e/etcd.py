# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""An etcd cluster of one's own, its certificates, and a link to it that can be interfered with."""

import base64
import http.client
import json
import os
import re
import shutil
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
from harness.paths import BUILD, SCRIPTS
from harness.process import TIMEOUT, Process, wait_for
from harness.target import unused_port

# Folders with etcd and etcdctl: the system's, and the one that mk/anchors.mk has fetched.
VERSIONS = {"system": Path(shutil.which("etcd")).parent, "new": BUILD / "test" / "new_etcd"}
PAGE = (SCRIPTS.parent / "docs" / "anchors.md").read_text()
STEPS = dict(re.findall(r"<!-- step: (\S+) -->\n```sh\n(.*?)```", PAGE, re.DOTALL))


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
    """Its members demand a client's certificate, unless tls is false. They are numbered from 0.

    The gateway is on ports. With split, gRPC is on other ports.
    """

    def __init__(self, folder, size=3, tls=True, flags=(), version="system", split=False):
        super().__init__()
        self.ports = [unused_port(self) for _ in range(size)]
        self.grpc_ports = [unused_port(self) if split else port for port in self.ports]
        self._programs = VERSIONS[version]
        self._login = None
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
        for member, peer in enumerate(self._peers):
            url = self._url(self.grpc_ports[member])
            argv = [
                self._programs / "etcd", f"--name=m{member}", f"--initial-cluster={cluster}",
                f"--listen-client-urls={url}", f"--advertise-client-urls={url}",
                f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}",
                "--heartbeat-interval=40", "--election-timeout=400", "--pre-vote", *self._flags,
            ]  # fmt: skip
            if self.ports != self.grpc_ports:
                argv.append(f"--listen-client-http-urls={self._url(self.ports[member])}")
            if member not in self.members:
                self.members[member] = self.enter_context(Process(argv, self._folder))
        for member in self.members:
            self.post("kv/range", member, key=encode("any"))

    def shell(self, script, **variables):
        """Run commands in the cluster's folder, with an etcdctl that reaches the cluster."""
        env = {
            "PATH": f"{self._programs}:{os.environ['PATH']}",
            "ETCDCTL_ENDPOINTS": self._url(self.grpc_ports[min(self.members)]),
            "ETCDCTL_DIAL_TIMEOUT": "30s",
            "ETCDCTL_COMMAND_TIMEOUT": "30s",
        }
        if self._context:
            for name, option in [("CACERT", "ca"), ("CERT", "cert"), ("KEY", "key")]:
                env[f"ETCDCTL_{name}"] = self.options[option]
        return subprocess.check_output(
            ["sh", "-euc", script], cwd=self._folder, env=env | variables, text=True,
            timeout=TIMEOUT,
        )  # fmt: skip

    def as_root(self, script, **variables):
        return self.shell(STEPS["etcd-as-root"] + script, **variables)

    def add_users(self, *nodes):
        """Follow the manual. From then on, the requests of this object are root's."""
        self.shell(STEPS["etcd-root"])
        for node in nodes:
            self.as_root(STEPS["etcd-node"], NODE=node)
        self.as_root(STEPS["etcd-enable"])
        self._login = self.credentials("root")

    def credentials(self, user):
        return {"name": user, "password": self.password_file(user).read_text().rstrip("\n")}

    def password_file(self, user):
        return self._folder / f"{user}.password"

    def uri_as(self, user, key, /, **options):
        return self.uri(key, **{"user": user, "password_file": self.password_file(user)} | options)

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

    def forward(self, path, body, member=None, user=None):
        """One request, to a member that runs. Returns the status and the body."""
        login = self.credentials(user) if user else self._login
        token = None
        if login:
            reply = self._send("/v3/auth/authenticate", json.dumps(login), member, {})
            token = json.loads(reply[1]).get("token")
        return self._send(path, body, member, {"Authorization": token} if token else {})

    def gauge(self, name):
        page = self._send("/metrics", None, None, {})[1].decode()
        return float(re.search(f"^{name} (.*)", page, re.MULTILINE)[1])

    def _send(self, path, body, member, headers):
        port = self.ports[min(self.members) if member is None else member]
        if self._context:
            connection = http.client.HTTPSConnection(
                LOOPBACK, port, timeout=2, context=self._context
            )
        else:
            connection = http.client.HTTPConnection(LOOPBACK, port, timeout=2)
        with closing(connection):
            connection.request("GET" if body is None else "POST", path, body, headers)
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

    def _url(self, port):
        return f"{'https' if self._context else 'http'}://{LOOPBACK}:{port}"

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

    def log_error(self, *_):
        """An anchor that is hung up on tries HTTP/2, which this server refuses."""

    def do_GET(self):
        self._relay(None)

    def do_POST(self):
        self._relay(self.rfile.read(int(self.headers["Content-Length"])))

    def _relay(self, body):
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
def shared_cluster(request):
    """A module may set CLUSTER_OPTIONS."""
    options = getattr(request.module, "CLUSTER_OPTIONS", {})
    with (
        tempfile.TemporaryDirectory(prefix="pac_etcd.") as path,
        Cluster(Path(path), **options) as cluster,
    ):
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Three members with mutual TLS, all running, whatever an earlier test did to them."""
    shared_cluster.start()
    return shared_cluster
