# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Each mistake gets its own error, changes nothing, and leaves a correct create working."""

import hashlib
import os
import random
import uuid
from contextlib import contextmanager

import pytest

import image
from harness import config
from harness.config import KIB, MIB
from harness.jsonrpc import RpcError
from harness.volume import Code, Volume
from model import content
from refusal import assert_refused

DATA = content(0, 1, 8)
KEY = random.Random(1).randbytes(32)
HEX = KEY.hex().encode()


@pytest.fixture
def blank(folder, shared_target):
    """Each test has its own names, so that one failure does not spread through the target."""
    volume = Volume(folder, 32 * MIB, f"pac{folder.suffix}", seal_interval_ms=0)
    volume.key.write_bytes(KEY)
    volume.attach(shared_target)
    yield volume
    volume.detach()


@pytest.fixture
def closed(blank):
    """A volume with data, which must open and still hold it when the test is over."""
    volume = blank
    volume.format()
    volume.connect().write(0, DATA)
    volume.close()
    yield volume
    volume.open()
    assert volume.connect().read(0, 8) == DATA
    volume.close()


@pytest.fixture
def other(folder, blank):
    volume = Volume(folder, 32 * MIB, f"other{folder.suffix}")
    volume.key.write_bytes(KEY)
    volume.attach(blank.target)
    yield volume
    volume.detach()


@contextmanager
def replaced(path, data):
    original = path.read_bytes()
    path.write_bytes(data)
    yield
    path.write_bytes(original)


def assert_formats(volume, **params):
    volume.format(**params)
    volume.connect().write(0, DATA)
    volume.close()
    volume.open()
    assert volume.connect().read(0, 8) == DATA
    volume.close()


def test_wrong_key(closed):
    with replaced(closed.key, image.flipped(KEY, 255)):
        assert_refused(closed, Code.WRONG_KEY, "key")


def test_key_that_is_not_in_the_keyring(closed):
    assert_refused(closed, Code.NO_KEY, "absent", "keyring_file_add_key", key_name="absent")


def test_key_file_that_is_gone(closed):
    moved = closed.key.rename(closed.key.with_name("moved"))
    assert_refused(closed, Code.NO_KEY, closed.key_name)
    moved.rename(closed.key)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(b" \r\n", "white space", id="blank"),
        pytest.param(KEY[:31], "31 bytes", id="short"),
        pytest.param(KEY + b"\n", "33 bytes", id="raw_with_newline"),
        pytest.param(HEX[:32], "32 hex digits", id="128_bits"),
        pytest.param(HEX[:63], "63 hex digits", id="63_digits"),
        pytest.param(HEX * 2, "128 hex digits", id="512_bits"),
        pytest.param(b"0x" + HEX, "character 2", id="prefix"),
        pytest.param(HEX[:40] + b"g" + HEX[41:], "character 41", id="not_hex"),
        pytest.param(HEX * 4096, "larger", id="huge"),
    ],
)
def test_malformed_key_file(closed, text, found):
    with replaced(closed.key, text):
        message = assert_refused(closed, Code.KEY_MALFORMED, found, "openssl rand")
    assert KEY[:4].hex() not in message


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(HEX, id="lower"),
        pytest.param(HEX.upper(), id="upper"),
        pytest.param(HEX + b"\r\n", id="crlf"),
        pytest.param(b"\n\t " + HEX + b" \n\n", id="spaces"),
        pytest.param(b"\xef\xbb\xbf" + HEX + b"\r\n", id="bom"),
        pytest.param(f"{KEY.hex()}\r\n".encode("utf-16"), id="utf16"),
    ],
)
def test_every_form_of_a_key_opens_the_same_volume(closed, text):
    with replaced(closed.key, text):
        closed.open()
    assert closed.connect().read(0, 8) == DATA
    closed.close()


def test_missing_anchor(closed, folder):
    for path in (folder / "absent", folder / "no" / "folder"):
        assert_refused(closed, Code.ANCHOR_MISSING, str(path), anchor=f"file:{path}")
    assert_refused(closed, Code.ANCHOR_MISSING, "memory:", anchor="memory:")


def test_foreign_anchor(closed, other):
    assert_formats(other)
    assert_refused(closed, Code.ANCHOR_FOREIGN, "anchor", anchor=f"file:{other.anchor}")


def test_damaged_anchor(closed, folder):
    record = closed.anchor.read_bytes()
    damaged = [b"", record[:-1], record + b"\n", bytes(len(record))]
    damaged += [image.flipped(record, 8 * at) for at in range(0, len(record), 100)]
    for data in damaged:
        with replaced(closed.anchor, data):
            assert_refused(closed, Code.ANCHOR_DAMAGED, "anchor")
    assert_refused(closed, Code.ANCHOR_DAMAGED, str(folder), anchor=f"file:{folder}")


@pytest.mark.parametrize("opens", [1, 2, 3])
def test_stale_anchor(closed, opens):
    stale = closed.anchor.read_bytes()
    for version in range(1, opens + 1):
        closed.open()
        closed.connect().write(100, content(100, version), fua=True)
        closed.close()
    with replaced(closed.anchor, stale):
        assert_refused(closed, Code.ANCHOR_BEHIND, "anchor")


def test_rolled_back_base(closed):
    old = image.snapshot(closed.image)
    closed.open()
    closed.connect().write(100, content(100, 1))
    closed.close()
    new = image.snapshot(closed.image)
    image.restore(closed.image, old)
    assert_refused(closed, Code.ROLLBACK, "roll")
    image.restore(closed.image, new)


def with_digest(block):
    return block[:-32] + hashlib.sha256(block[:-32]).digest()


@pytest.mark.parametrize("fix", [bytes, with_digest], ids=["careless", "digest_fixed"])
@pytest.mark.parametrize("byte", [8, 32, 140, 2000])
def test_tampered_header(closed, byte, fix):
    """A header is a block that ends in its own SHA-256, which anyone can compute again."""
    honest = image.snapshot(closed.image)
    headers = {at: block for at, block in honest.items() if block == with_digest(block)}
    assert len(headers) == 2
    image.patch(closed.image, {at: fix(image.flipped(headers[at], 8 * byte)) for at in headers})
    assert_refused(closed, Code.HEADER, "header")

    # One good copy is enough.
    image.restore(closed.image, honest, {max(headers)})


def test_wiped_base_is_not_formatted(closed):
    honest = image.snapshot(closed.image)
    image.restore(closed.image, {})
    assert_refused(closed, Code.NOT_A_VOLUME, "volume")
    image.restore(closed.image, honest)


def test_blank_base_without_format(blank):
    assert_refused(blank, Code.ANCHOR_MISSING, "format")
    assert_formats(blank)


@pytest.mark.parametrize("force", [False, True])
def test_format_never_replaces_an_anchor(closed, other, force):
    assert_refused(closed, Code.ANCHOR_TAKEN, "anchor", format=True, force=force)
    taken = f"file:{closed.anchor}"
    assert_refused(other, Code.ANCHOR_TAKEN, "anchor", format=True, force=force, anchor=taken)


def test_format_over_a_volume_needs_force(blank):
    assert_formats(blank)
    blank.params["anchor"] = f"file:{blank.anchor}.new"
    assert_refused(blank, Code.BASE_NOT_BLANK, "force", format=True)
    blank.format(force=True)
    assert not any(blank.connect().read(0, 8))
    blank.close()


def test_format_with_an_anchor_that_cannot_be_written(blank, folder):
    path = folder / "no" / "folder"
    assert_refused(blank, Code.ANCHOR_DOWN, str(path), format=True, anchor=f"file:{path}")
    assert_formats(blank)


def test_base_too_small(blank):
    blank.target.apply(config.malloc_bdev("tiny", 256 * KIB))
    assert_refused(blank, Code.BASE_TOO_SMALL, "too small", format=True, base_bdev_name="tiny")
    blank.target.call("bdev_malloc_delete", name="tiny")
    assert_refused(blank, Code.BASE_TOO_SMALL, "too small", "32 MiB", format=True, size_mib=32)
    assert_formats(blank, size_mib=16)


def test_base_that_has_shrunk(closed):
    def resize(size):
        closed.detach()
        os.truncate(closed.image, size)
        closed.attach(closed.target)

    resize(24 * MIB)
    assert_refused(closed, Code.BASE_TOO_SMALL, "too small")
    resize(32 * MIB)


@pytest.mark.parametrize("parameter", ["base_bdev_name", "meta_bdev_name"])
def test_absent_base(closed, parameter):
    assert_refused(closed, Code.NO_DEVICE, "absent", **{parameter: "absent"})


def test_claimed_base(closed):
    closed.target.call("bdev_passthru_create", base_bdev_name=closed.base, name="claimer")
    assert_refused(closed, Code.BASE_CLAIMED, closed.base)
    closed.target.call("bdev_passthru_delete", name="claimer")


def test_name_that_is_taken(closed):
    assert_refused(closed, Code.CONFLICT, closed.base, name=closed.base)


def test_uuid_that_is_taken(blank):
    (base,) = blank.target.call("bdev_get_bdevs", name=blank.base)
    assert_refused(blank, Code.CONFLICT, base["uuid"], format=True, uuid=base["uuid"])
    assert_formats(blank)


def test_second_open_in_the_same_process(closed):
    closed.open()
    assert_refused(closed, Code.NAME_TAKEN, closed.name)
    assert_refused(closed, Code.BASE_CLAIMED, closed.base, name="second")
    closed.target.apply(config.aio_bdev("same_file", closed.image))
    assert_refused(closed, Code.IN_USE, "open", name="second", base_bdev_name="same_file")
    closed.target.call("bdev_aio_delete", name="same_file")
    closed.connect().write(100, content(100, 1), fua=True)
    closed.close()


def test_second_open_in_another_process(closed, target):
    first = closed.target
    closed.open()
    closed.attach(target)
    assert_refused(closed, Code.IN_USE, "open")

    with first.connect(closed.name) as disk:
        disk.write(100, content(100, 1), fua=True)
    first.unexport(closed.name)
    first.call("bdev_pac_delete", name=closed.name)
    closed.open()
    assert closed.connect().read(100) == content(100, 1)
    closed.close()
    closed.target = first


BAD_VALUES = {
    "name": ["", 7, None, "a\0b"],
    "base_bdev_name": [7, []],
    "key_name": [7, {}],
    "anchor": [7, "", "/a/path", "file:relative", "file:", "memory:?delay_ms=x", "nfs:/a"],
    "format": ["yes", 1],
    "force": ["yes"],
    "size_mib": [0, -1, 1.5, "8", 1 << 50, 1 << 64],
    "uuid": ["", "not-a-uuid", 7],
    "spare_percent": [-1, 101, "5"],
    "wait_for_base": ["yes"],
    "meta_bdev_name": [7],
    "cipher": ["aes-256-xts", 256],
    "tree": ["oak", True],
    "leaves": ["green", True],
    "arity": [0, 1, 129, "2"],
    "block_size": [0, 1024, 8192, "4096"],
    "update_cpumask": ["zz", "0x0", "0x100", 1],
    "update_mode": ["later", 1],
    "seal_mode": ["wax", 1],
    "write_mode": ["", "writeback", 1],
    "assume_durable": ["true"],
    "read_only": [0],
    "base_fenced": ["yes"],
    "clients_restarted": [1],
    "anchor_timeout_ms": [0, -1, 1 << 32],
    "cache_mib": [0, -1, 1 << 31, 1 << 32, "64"],
    "queue_size": [0, 63, 1 << 31, True],
    "high_watermark": [0, 101, 0.75],
    "low_watermark": [-1, 100, 0.5],
    "update_rate": [-1, 1 << 32, "fast"],
    "seal_interval_ms": [-1, 1 << 31, "5s"],
    "no_such_parameter": [1],
}


@pytest.mark.parametrize("parameter", BAD_VALUES)
def test_bad_parameter(blank, parameter):
    for value in BAD_VALUES[parameter]:
        assert_refused(blank, Code.INVALID, parameter, **{"format": True, parameter: value})
    assert_formats(blank)


@pytest.mark.parametrize("parameter", ["name", "base_bdev_name", "key_name", "anchor"])
def test_missing_parameter(closed, parameter):
    assert_refused(closed, Code.INVALID, parameter, without=parameter)


def test_parameters_that_conflict(closed):
    watermarks = {"low_watermark": 50, "high_watermark": 50}
    assert_refused(closed, Code.INVALID, *watermarks, **watermarks)
    assert_refused(closed, Code.INVALID, "force", "format", force=True)
    assert_refused(closed, Code.INVALID, "meta_bdev_name", meta_bdev_name=closed.base)


def test_open_that_contradicts_the_header(closed):
    assert_refused(closed, Code.INVALID, "size_mib", size_mib=3)
    assert_refused(closed, Code.INVALID, "uuid", uuid=str(uuid.UUID(int=1)))


@pytest.mark.parametrize("method", ["bdev_pac_delete", "bdev_pac_seal", "bdev_pac_get_stats"])
def test_other_rpcs_need_a_volume(blank, method):
    for name, code in (("absent", Code.NO_DEVICE), (blank.base, Code.NO_DEVICE), (7, Code.INVALID)):
        with pytest.raises(RpcError) as refusal:
            blank.target.call(method, name=name)
        assert refusal.value.code == code
        assert (name if code == Code.NO_DEVICE else "name") in refusal.value.message
    assert_formats(blank)


@pytest.mark.parametrize(
    "name", ["two words", "q\"uo\\te's", "%s%n%d", "$(true);`true`&?a=b#", "t\t\x9b\n", "üñí卷🔒"]
)
def test_odd_characters_in_names_and_paths(folder, shared_target, name):
    (folder / name).mkdir()
    volume = Volume(folder / name, 32 * MIB, name)
    volume.attach(shared_target)
    assert_refused(volume, Code.ANCHOR_MISSING, str(volume.anchor))
    assert_formats(volume)
    volume.open()
    assert volume.stats()["name"] == name
    logged = name.replace("\t", r"\x09").replace("\x9b", r"\x9b").replace("\n", r"\x0a")
    assert f"{logged}: open on" in shared_target.log()
    saved = shared_target.call("framework_get_config", name="bdev")
    creates = [call["params"] for call in saved if call["method"] == "bdev_pac_create"]
    assert {params["name"]: params["anchor"] for params in creates}[name] == f"file:{volume.anchor}"
    volume.close()
    volume.detach()


def test_message_cut_inside_a_character_is_still_sent(closed):
    for padding in range(4):
        path = f"/{'x' * padding}" + f"{'🔒' * 50}/" * 6 + "anchor"
        assert_refused(
            closed, Code.ANCHOR_MISSING, "anchor", anchor=f"file:{closed.image.parent}{path}"
        )
