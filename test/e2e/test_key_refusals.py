# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The reply names why a key is refused, and a secret that Kubernetes mounts works if it is safe."""

import base64
import os
import shlex

import pytest

import stock
from harness import config
from harness.config import MIB
from harness.jsonrpc import RpcError
from harness.paths import PAC_TGT
from harness.volume import Code, Volume
from pacctl import Offline, Status, result
from refusal import assert_refused
from test_key_memory import POWERLESS

ADD_CALLS = ["keyring_file_add_key", "keyring_pac_add_key"]


def refused_key(target, code, method="keyring_pac_add_key", **params):
    """The message of a call that must fail, and leave the keyring as it was."""
    before = target.call("keyring_get_keys")
    with pytest.raises(RpcError) as refusal:
        target.call(method, **{"name": "k", **params})
    assert refusal.value.code == code, refusal.value.message
    assert target.call("keyring_get_keys") == before
    return refusal.value.message


def wrapped(path, *words):
    """A program that runs these words, followed by its own arguments."""
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    path.chmod(0o700)
    return path


@pytest.mark.parametrize("method", ADD_CALLS)
def test_the_reply_names_the_cause_and_the_remedy(shared_target, folder, method):
    config.write_key(folder / 'a "clé"', os.urandom(32)).chmod(0o644)
    (folder / "link").symlink_to("gone")
    (folder / "latin").symlink_to(os.fsdecode(b"cl\xe9"))
    os.mkfifo(folder / "pipe", 0o600)
    for path, *words in [
        (folder / 'a "clé"', "mode 0644", "chmod 600"),
        ("pac.key", "relative", "absolute"),
        (folder / "link", "link to 'gone'", "does not exist"),
        (folder / "latin", "link to 'cl?'"),
        (folder / "absent" / "key", "does not exist", "mounted"),
        (folder / "pipe", "pipe", "regular file"),
        ("/proc", "mount point", "a file inside it"),
    ]:
        message = refused_key(shared_target, Code.NO_KEY, method, path=str(path))
        assert all(word in message for word in ["key 'k'", f"'{path}'", *words]), message


def test_bad_parameters(shared_target):
    command = {"command": ["/bin/true"]}
    for params, words in [
        ({}, "exactly one of"),
        ({"path": "/a", **command}, "exactly one of"),
        ({"path": ""}, "path must be"),
        ({"path": "/a", "timeout_ms": 5}, "only with command"),
        ({"pth": "/a"}, "no parameter 'pth'"),
        ({"credential": "../a"}, "not a path"),
        ({"command": "/bin/true"}, "must be a list"),
        ({"command": []}, "must be a list"),
        ({"command": ["/bin/true", 1]}, "must be a list"),
        ({"command": ["/bin/true"] * 65}, "at most 64"),
        ({"command": ["true"]}, "absolute path"),
        ({"timeout_ms": 0, **command}, "from 1 to 600000"),
        ({"check_interval_s": -1, **command}, "from 0 to"),
    ]:
        assert words in refused_key(shared_target, Code.INVALID, **params)
    assert "path is required" in refused_key(shared_target, Code.INVALID, ADD_CALLS[0])
    assert "no such key" in refused_key(shared_target, Code.NO_KEY, "keyring_pac_remove_key")


def test_a_file_key_is_listed_and_saved_as_by_spdk(shared_target, folder, start):
    key = config.file_key("k", config.write_key(folder / "key", os.urandom(32)))
    views = []
    for target in shared_target, start(program=stock.program("spdk_tgt"), env=stock.preloaded()):
        target.apply(key)
        saved = target.call("framework_get_config", name="keyring")
        views.append([target.call("keyring_get_keys"), key in saved])
        refused_key(target, Code.NAME_TAKEN, key["method"], **key["params"])
        refused_key(target, Code.INVALID, key["method"], **{**key["params"], "name": "a:b"})
        target.call("keyring_file_remove_key", name="k")
        assert target.call("keyring_get_keys") == []
    assert views[0] == views[1] and views[0][1]


def test_a_volume_names_the_cause_with_spdks_own_module_too(folder, start):
    volume = Volume(folder, 16 * MIB)
    volume.attach(start(program=stock.program("spdk_tgt"), env=stock.preloaded()))
    volume.key.chmod(0o640)
    assert_refused(volume, Code.NO_KEY, volume.key_name, "mode 0640", "chmod 600", format=True)


def test_secrets_as_kubernetes_mounts_them(folder, start):
    """0644 is the default. With an fsGroup, a defaultMode of 0400 becomes 0440."""
    volume = Volume(folder, 16 * MIB)
    (files := folder / "layout" / "..2026_01_01").mkdir(parents=True)
    (files.parent / "..data").symlink_to(files.name)
    for mode in "0400", "0440", "0644":
        (files / mode).write_bytes(base64.b64encode(volume.key.read_bytes()))
        (files / mode).chmod(int(mode, 8))
        (files.parent / mode).symlink_to(f"..data/{mode}")
    (secret := folder / "secret").mkdir()
    script = 'mount -t tmpfs none "$0" && cp -a "$1/." "$0" && mount -o remount,ro,bind "$0"'
    pod = ["unshare", "--mount", "sh", "-c", f'{script} && shift && exec "$@"']
    program = wrapped(folder / "pod", *pod, secret, files.parent, PAC_TGT)
    volume.attach(target := start(program=program))

    for mode in "0400", "0440":
        target.apply(config.file_key(mode, secret / mode))
        volume.open(key_name=mode, format=mode == "0400")
        volume.close()
    for path, *words in [
        (secret / "0644", "mode 0644", "defaultMode: 0400"),
        (secret, "mount point", "a file inside it"),
        (files.parent / "0440", "its group", "read-only"),
    ]:
        message = refused_key(target, Code.NO_KEY, ADD_CALLS[0], path=str(path))
        assert all(word in message for word in words), message


def test_pacctl_names_the_cause_and_takes_any_mode(folder):
    volume = Offline(folder)
    volume.key.chmod(0o644)
    volume.do("format")
    volume.key.chmod(0)
    (folder / "link").symlink_to("gone")
    (folder / "text").write_text("a passphrase\n")
    for path, *words in [
        (volume.key, "mode 0000", "chmod 600"),
        (folder / "link", "link to 'gone'"),
        (folder / "text", "holds no key", "openssl rand"),
        ("absent.key", "relative"),
        ("/proc", "mount point"),
        ("/dev/stdin", "is empty", "command that writes"),
    ]:
        volume.key = path
        error = result(*volume.words("info"), status=Status.KEY, under=POWERLESS)["error"]
        assert all(word in error["message"] for word in [f"'{volume.key}'", *words]), error
