# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A new key is random and durable, and an open volume notices that its key file has changed."""

import os
import re

import pytest

from harness import config
from harness.config import MIB
from harness.jsonrpc import RpcError
from harness.process import wait_for
from harness.volume import Code, Volume
from model import content
from pacctl import Offline, Status, injecting, result
from refusal import assert_refused, files_in
from test_golden import unpack
from tracing import attached

WEAK = [
    bytes(32),
    b"Error: permission denied (403).\n",
    b"my very secret disk passphrase1\n",
    b"my very secret disk passphrase1\n".hex().encode(),
    b"0123456789abcdef" * 4,
    bytes(range(32)),
]
TRACE = ["strace", "--follow-forks", "--decode-fds=path", "--trace=fsync,pwrite64"]


def nested_key(folder):
    """A link to a key in new folders, and all that must be synced for the link to lead to it."""
    (real := folder / "store" / "new").mkdir(parents=True)
    (links := folder / "links").mkdir()
    key = config.write_key(real / 'a "key"', os.urandom(32))
    (links / "key").symlink_to(key)
    return links / "key", {key, real, real.parent, links, folder}


def synced_first(trace, volume=None):
    """The paths that were synced before anything was done to the volume's anchor or base."""
    paths = []
    for path in re.findall(r"(?:fsync|pwrite64)\(\d+<(.*?)>", trace.read_text()):
        if volume and (volume.anchor.name in path or volume.image.name in path):
            return set(paths)
        paths.append(path.replace('\\"', '"'))
    assert volume is None, "the trace does not show the change"
    return set(paths)


def traced(target, output, *flags):
    return attached([*TRACE, f"--output={output}", f"--attach={target.pid}", *flags])


def refused_rekey(volume, code, key_name):
    before = files_in(volume.image.parent)
    with pytest.raises(RpcError) as refusal:
        volume.call("rekey", key_name=key_name)
    assert refusal.value.code == code
    assert files_in(volume.image.parent) == before
    return refusal.value.message


def test_pacctl_formats_with_no_weak_key(folder):
    volume = Offline(folder)
    for key in WEAK:
        volume.key.write_bytes(key)
        assert "not random" in volume.refuses(Status.KEY, Code.KEY_MALFORMED, "format", "--force")


def test_a_target_takes_no_weak_key(folder, volume):
    for key in WEAK:
        volume.key.write_bytes(key)
        assert_refused(volume, Code.KEY_MALFORMED, "not random", format=True)
    volume.key.write_bytes(os.urandom(32))
    volume.format()
    volume.target.apply(config.file_key("weak", config.write_key(folder / "weak", b"")))
    for key in WEAK:
        (folder / "weak").write_bytes(key)
        assert "not random" in refused_rekey(volume, Code.KEY_MALFORMED, "weak")


def test_a_volume_with_a_weak_key_opens_and_can_leave_it(folder, target):
    volume, _ = unpack("balanced-aes-256-gcm", folder)
    assert bytes.fromhex(volume.key.read_text()) == b"bdev_pac: a public key for tests"
    data = volume.contents()
    volume.attach(target)
    volume.open()
    volume.call("rekey", key_name=volume.key_name, reencrypt=False)
    result("keygen", folder / "new")
    target.apply(config.file_key("new", folder / "new"))
    volume.call("rekey", key_name="new")
    assert volume.await_task("reencrypt")["state"] == "finished"
    volume.close()
    volume.detach()
    volume.key = folder / "new"
    assert volume.contents() == data


def test_pacctl_syncs_the_key_first(folder):
    volume, trace = Offline(folder), folder / "trace"
    volume.key, needed = nested_key(folder)
    failing = injecting("fsync", "error=EIO", 1, [folder / "links"])
    assert "durable" in volume.refuses(Status.KEY, Code.NO_KEY, "format", under=failing)
    volume.do("format", under=[*TRACE, f"--output={trace}"])
    assert synced_first(trace, volume) >= set(map(str, needed))

    key = folder / "store" / "new" / "second"
    result("keygen", key, under=[*TRACE, f"--output={trace}"])
    assert synced_first(trace) >= set(map(str, [key, key.parent, key.parent.parent, folder]))


def test_pacctl_formats_with_a_key_from_a_pipe(folder):
    volume = Offline(folder)
    key, path, volume.key = volume.key.read_bytes(), volume.key, "/dev/stdin"
    volume.do("format", input=key)
    volume.key = path
    volume.do("verify")


@pytest.mark.parametrize("change", ["format", "rekey"])
def test_a_target_syncs_the_key_first(folder, volume, change, tmp_path):
    key, needed = nested_key(folder)
    target, trace = volume.target, tmp_path / "trace"
    target.apply(config.file_key("new", key))
    if change == "rekey":
        volume.format()
    with traced(target, trace, "--inject=fsync:error=EIO", f"--trace-path={key.parent}"):
        if change == "rekey":
            refused_rekey(volume, Code.NO_KEY, "new")
        else:
            assert_refused(volume, Code.NO_KEY, "durable", format=True, key_name="new")
    with traced(target, trace):
        if change == "rekey":
            volume.call("rekey", key_name="new")
        else:
            volume.format(key_name="new")
    assert synced_first(trace, volume) >= set(map(str, needed))


def test_a_scrub_notices_what_would_stop_the_next_open(folder, volume):
    key, target = volume.key.read_bytes(), volume.target
    volume.format()
    disk = volume.connect()

    def finding():
        volume.scrub()
        stats = volume.stats()
        assert stats["state"] == "online"
        assert stats["key_healthy"] == (stats["last_error_code"] == 0)
        assert stats["key_healthy"] or "bdev_pac_rekey" in stats["last_error"]
        assert stats["last_error"] in target.log()
        return stats["last_error_code"]

    for mishap, code in (
        (volume.key.unlink, Code.NO_KEY),
        (lambda: volume.key.chmod(0o644), Code.NO_KEY),
        (lambda: volume.key.write_bytes(b""), Code.KEY_MALFORMED),
        (lambda: volume.key.write_bytes(os.urandom(32)), Code.WRONG_KEY),
    ):
        mishap()
        assert finding() == code
        disk.write(0, content(0, 1), fua=True)
        # The same key in another form is no change.
        volume.key.unlink(missing_ok=True)
        config.write_key(volume.key, key.hex().encode())
        assert finding() == 0

    volume.key.write_bytes(os.urandom(32))
    assert finding() == Code.WRONG_KEY
    volume.call("rekey", key_name=volume.key_name)
    assert volume.stats()["key_healthy"]
    assert finding() == 0
    volume.close()
    volume.open()
    assert volume.connect().read(0, 1) == content(0, 1)


def test_a_lost_key_is_noticed_without_a_scrub(folder, start):
    volume = Volume(folder, 16 * MIB)
    volume.attach(target := start(flags=["--interrupt-mode"]))
    volume.format()
    volume.key.unlink()
    wait_for(lambda: "is lost" in target.log(), "the report")
    assert volume.stats()["last_error_code"] == Code.NO_KEY
