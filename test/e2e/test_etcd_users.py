# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""An etcd with the users and roles that docs/anchors.md sets up, in each version of etcd."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import pacctl
from anchor_owner import owners
from etcd import STEPS, VERSIONS, Cluster, encode
from harness.jsonrpc import RpcError
from harness.process import TIMEOUT, wait_for
from harness.volume import Code
from model import content
from secrets_mount import publish

# Passwords are quick to check.
FLAGS = ["--bcrypt-cost=4"]
# Without these, root is bound by a file's mode.
NO_OVERRIDE = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


@pytest.fixture(scope="module", params=VERSIONS)
def cluster(request):
    options = {"version": request.param, "split": request.param == "new"}
    with (
        tempfile.TemporaryDirectory(prefix="pac_etcd.") as path,
        Cluster(Path(path), size=1, flags=FLAGS, **options) as cluster,
    ):
        cluster.add_users("node1", "node2")
        yield cluster


@pytest.fixture
def key(request):
    return f"pac/node1/{request.node.name}"


@pytest.fixture
def owner():
    with owners() as start:
        yield start


def test_node_cannot_touch_the_anchor_of_another(cluster, key, owner):
    node, other = (owner(cluster.uri_as(user, key)) for user in ("node1", "node2"))
    node.succeed("create 1")
    revision, stopwatch = cluster.revision(), cluster.stopwatch(key)
    for line in ("load", "swap 2 1", "create 2", "remove 0 1"):
        other.fail(line, Code.ANCHOR_DOWN, "denies permission", "role")

    requests = [("lease/revoke", {"ID": stopwatch})]
    requests += [("kv/put", {"key": encode("pac/node2/x"), "lease": stopwatch})]
    for suffix in ("", "?owner", "?challenge", "?stopwatch"):
        requests += [
            (f"kv/{verb}", {"key": encode(key + suffix)}) for verb in ("put", "deleterange")
        ]
    for method, request in requests:
        reply = cluster.forward(f"/v3/{method}", json.dumps(request), user="node2")
        assert b"permission denied" in reply[1], (method, request)
    assert cluster.revision() == revision
    node.succeed("swap 2 1")


def test_a_snapshots_reader_needs_only_to_read_its_key(cluster, key, folder):
    (volume := pacctl.Offline(folder)).make()
    volume.do("snapshot", "--snapshot-anchor", cluster.uri_as("node1", key))
    volume.params["anchor"] = shared = cluster.uri_as("node2", key)
    assert "only read" in volume.refuses(pacctl.Status.ANCHOR, Code.ANCHOR_DOWN, "verify")
    cluster.as_root(STEPS["etcd-share-snapshot"], NODE="node2", ETCD_KEY=key)

    revision, leases = cluster.revision(), cluster.post("lease/leases").get("leases")
    for command in ("info", "verify", "key list"):
        assert volume.do(command)["snapshot"]
    pacctl.result("delete-snapshot", "--snapshot-anchor", shared, status=pacctl.Status.ANCHOR)
    new_key = ["--new-key-file", volume.key]
    volume.do("clone", "--snapshot-anchor", shared, *new_key, anchor=f"file:{folder}/clone")
    assert (cluster.revision(), cluster.post("lease/leases").get("leases")) == (revision, leases)


def test_shared_anchor_is_taken_over(cluster, key, owner):
    old = owner(cluster.uri_as("node1", key), 1000)
    old.succeed("create 1")
    cluster.as_root(STEPS["etcd-share"], NODE="node2", ETCD_KEY=key)
    old.succeed("swap 2 1")
    old.kill()
    old.wait()

    new = owner(cluster.uri_as("node2", key))
    assert new.succeed("load").record == 2
    for line in ("remove 0 2", "release"):
        new.succeed(line)
    assert "kvs" not in cluster.post("kv/range", key=encode(key), range_end=encode(f"{key}~"))
    owner(cluster.uri_as("node2", f"{key}2")).fail("load", Code.ANCHOR_DOWN, "denies permission")


def test_login_outlasts_a_restart_and_a_new_password(cluster, key, owner, folder):
    def change_password(password):
        cluster.post("auth/user/changepw", name="node3", password=password)
        publish(folder / "secret", password=f"\ufeff{password}\r\n".encode())

    cluster.as_root(STEPS["etcd-node"], NODE="node3")
    change_password('pä"ss \\ /&=%41')
    uri = cluster.uri("pac/node3/k", user="node3", password_file=folder / "secret/password")
    node = owner(uri, 2000)
    node.succeed("create 1")

    cluster.kill(0)
    cluster.start()
    node.succeed("swap 2 1")
    node.wait_for_renewal()
    change_password("another")
    node.succeed("swap 3 2")
    node.wait_for_renewal()


@pytest.mark.parametrize("version", VERSIONS)
def test_users_are_turned_on_and_tokens_expire_under_an_owner(folder, owner, version):
    for argv in (
        ["genrsa", "-traditional", "-out", "jwt", "2048"],
        ["rsa", "-pubout", "-in", "jwt", "-out", "jwt.pub"],
    ):
        subprocess.run(["openssl", *argv], cwd=folder, check=True, timeout=TIMEOUT)
    flags = [*FLAGS, "--auth-token=jwt,pub-key=jwt.pub,priv-key=jwt,sign-method=RS256,ttl=1s"]
    with Cluster(folder, size=1, tls=False, flags=flags, version=version) as cluster:
        node = owner(cluster.uri_as("node1", "pac/node1/k"), 2000)
        node.succeed("create 1")
        cluster.add_users("node1")
        node.succeed("swap 2 1")
        time.sleep(2)
        node.succeed("swap 3 2")
        assert "expired" in cluster.members[0].log()
        node.wait_for_renewal()


def test_refused_logins(cluster, key, owner, folder):
    def fails(uri, *words):
        owner(uri).fail("load", Code.ANCHOR_DOWN, *words)

    fails(cluster.uri(key), "names none", "password_file")
    cert, cert_key = cluster.authority.issue("named", "/CN=node1")
    fails(cluster.uri_as("node1", key, cert=cert, key=cert_key), "no CN")
    fails(cluster.uri_as("node1", key, user="nobody"), "no user 'nobody'")

    file = folder / "password"
    uri = cluster.uri_as("node1", key, password_file=file)
    fails(uri, f"'{file}' does not exist")
    file.write_text("x" * 1025)
    fails(uri, "more than the 1024 bytes")
    for password in (b"", b"hunter2\n", b"hunter2\xff", "hunter2".encode("utf-16")):
        file.write_bytes(password)
        message = owner(uri).call("load").message
        assert f"the password in '{file}' is wrong" in message and "hunter2" not in message


def test_wrong_password_is_not_tried_over_and_over(cluster, key, owner, folder):
    def logins():
        return cluster.gauge('grpc_server_started_total{grpc_method="Authenticate".*}')

    file = folder / "password"
    file.write_text("wrong")
    node = owner(cluster.uri_as("node1", key, password_file=file))
    before, started = logins(), time.monotonic()
    for _ in range(20):
        node.fail("create 1", Code.ANCHOR_DOWN, "is wrong")
    assert 1 <= logins() - before <= 1 + (time.monotonic() - started) / 2
    file.write_bytes(cluster.password_file("node1").read_bytes())
    wait_for(lambda: node.call("create 1").code == 0, "the right password to be tried")


def test_volume_with_mounted_secrets(cluster, key, volume, target, folder):
    files = {**cluster.options, "password_file": cluster.password_file("node1")}
    entries = {name: path.read_bytes() for name, path in files.items()}
    paths = publish(folder / "secret", **entries | {"password_file": b"wrong\n"})
    volume.params["anchor"] = cluster.uri(key, user="node1", **paths)
    with pytest.raises(RpcError, match=f"the password in '{paths['password_file']}' is wrong"):
        volume.format()

    publish(folder / "secret", **entries)
    volume.format()
    volume.connect().write(0, content(0, 1), fua=True)
    shown = json.dumps(target.call("framework_get_config", name="bdev")) + target.log()
    assert "password_file" in shown and cluster.credentials("node1")["password"] not in shown
    volume.disconnect()
    target.terminate()

    def verify(**options):
        words = ["-b", volume.image, "-k", volume.key, "-a", volume.params["anchor"]]
        return pacctl.result("verify", *words, under=NO_OVERRIDE, **options)

    publish(folder / "secret", 0o400, **entries)
    verify()
    for name, path in paths.items():
        path.chmod(0o040)
        message = verify(status=pacctl.Status.ANCHOR)["error"]["message"]
        assert all(word in message for word in (f"{name} is unusable", "mode 0040", "fsGroup"))
        path.chmod(0o440)
