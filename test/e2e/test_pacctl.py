# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl's command line, its new keys and volumes, and its refusal of a volume in use."""

import os
import pty
import re
import shutil
import socket
import stat
import subprocess
from contextlib import suppress

import pytest

from harness import config
from harness.config import BLOCK, MIB
from harness.paths import SCRIPTS
from harness.process import TIMEOUT, wait_for
from harness.volume import Code
from model import content
from pacctl import PACCTL, SIZE, UNCONFIRMED, Offline, Status, refused, result, run
from refusal import files_in

UUID = "0f1e2d3c-4b5a-4978-8695-a4b3c2d1e0f9"


def test_help_and_the_man_page_name_every_command_option_and_status():
    source = (SCRIPTS.parent / "app/pacctl/pacctl.1").read_text()
    manual = re.sub(r"\\f[BIR]|\\", "", source).lower()
    overview = run("--help").stdout.decode()
    commands = re.findall(r"^  ([a-z-]+(?: [a-z]+)?) +[A-Z]", overview, re.M)
    assert len(commands) == (SCRIPTS.parent / "app/pacctl/main.c").read_text().count(".run = ")
    for command in commands:
        done = run(*command.split(), "--help")
        text = done.stdout.decode()
        assert done.returncode == Status.OK
        assert f"pacctl {command} " in text.partition("Examples:")[2]
        assert f"\n.b {command}\n" in manual
        assert [option for option in re.findall(r"--[a-z-]+", text) if option not in manual] == []
    statuses = re.findall(r"^  (\d)  (.*)", overview, re.M)
    assert [int(status) for status, _ in statuses] == list(Status)
    for status, meaning in statuses:
        assert f".b {status}\n{meaning.lower()}." in manual


def test_each_command_describes_its_own_to():
    for command, value, other in (
        ("backup", b"FOLDER", b"URI"),
        ("move-anchor", b"URI", b"FOLDER"),
    ):
        text = run(command, "--help").stdout
        assert b"--to " + value in text and b"--to " + other not in text


def test_keygen_makes_a_private_key_and_never_replaces_one(folder):
    first, second = folder / "first", folder / "second"
    for path in (first, second):
        result("keygen", path, umask=0)
    assert re.fullmatch(r"[0-9a-f]{64}\n", first.read_text())
    assert first.read_text() != second.read_text()
    assert stat.S_IMODE(first.stat().st_mode) == 0o600
    refused(folder, Status.REFUSED, UNCONFIRMED, "keygen", first)
    refused(folder, Status.USAGE, Code.NO_DEVICE, "keygen", folder / "absent" / "key")


def test_bad_usage_is_named(folder):
    volume = Offline(folder)
    for words, cause in (
        (["frobnicate"], "frobnicate"),
        ([], "command"),
        (["verify", "-b", volume.image], "--key-file"),
        (["info"], "--base"),
        (["size", "--size-mib=1G"], "1G"),
        (["size", "--size-mib=-1"], "-1"),
        (["size", "--size-mib=0"], "--size-mib"),
        (["size", "--size-mib=18446744073709551617"], "large"),
        (["size", "--size-mib=1073741825"], "1073741824"),
        (volume.words("format", "--cipher=des"), "aes-256-gcm"),
        (volume.words("format", "--arity=3"), "arity"),
        (volume.words("format", "--uuid=1234"), "--uuid"),
        (volume.words("format", "--colour"), "--colour"),
        (volume.words("format", "--base", volume.image), "twice"),
        (volume.words("format", "--meta", volume.image), "both"),
        (volume.words("format", "extra"), "extra"),
        (volume.words("format", anchor="memory:"), "would end"),
        (volume.words("format", anchor="anchor"), "file:"),
        (volume.words("verify", "--force"), "--force"),
        (volume.words("adopt", "--accept"), "in full"),
        (volume.words("export"), "IMAGE"),
    ):
        assert cause in refused(folder, Status.USAGE, Code.INVALID, *words)


def test_any_path_stays_text_in_json(folder):
    odd = 'a "b" \\ %s\né'
    assert result("keygen", folder / odd)["key_file"] == str(folder / odd)
    not_utf8 = os.fsencode(folder) + b"/\xff\xed\xa0\x80x"
    assert "????x" in refused(folder, Status.USAGE, Code.NO_DEVICE, "info", "-b", not_utf8)


@pytest.mark.parametrize("shape", [[], ["--tree=DMT", "--spare-percent=50"]])
@pytest.mark.parametrize("two_bases", [False, True])
def test_size_is_the_least_that_format_takes(folder, shape, two_bases):
    shape = ["--size-mib=5000", *shape]
    needs = result("size", *shape, *["--two-bases"] * two_bases)
    volume = Offline(folder, needs["base_mib"] * MIB)
    bases = [volume.image, *([volume.add_meta(needs["meta_mib"] * MIB)] if two_bases else [])]
    for base in bases:
        size = base.stat().st_size
        os.truncate(base, size - MIB)
        volume.refuses(Status.USAGE, Code.BASE_TOO_SMALL, "format", *shape)
        os.truncate(base, size)
    assert volume.do("format", *shape)["size_mib"] == 5000


def test_format_overwrites_nothing_unasked(folder):
    volume = Offline(folder)
    volume.make()
    volume.refuses(Status.ANCHOR, Code.ANCHOR_TAKEN, "format", "--force")
    other = f"file:{folder}/other"
    volume.refuses(Status.REFUSED, Code.BASE_NOT_BLANK, "format", anchor=other)
    volume.do("format", "--force", "--size-mib=1", anchor=other)
    assert volume.contents(other) == bytes(MIB)


def test_info_shows_a_volume_or_one_of_its_parts(folder):
    volume = Offline(folder)
    meta = volume.add_meta()
    volume.make(f"--uuid={UUID.upper()}", "--block-size=512", "--cipher=none", "--tree=dmt")
    header = {"uuid": UUID, "size_mib": 4, "block_size": 512, "cipher": "none", "tree": "dmt"}
    before = files_in(folder)

    whole = volume.do("info")
    assert whole.items() >= {**header, "anchor_state": "ready", "authenticated": True}.items()
    assert result("info", "-b", meta).items() >= {**header, "authenticated": False}.items()
    assert result("info", "-b", volume.image).items() >= {"uuid": UUID, "holds": "data"}.items()
    anchor = result("info", "-a", volume.params["anchor"])
    assert (anchor["uuid"], anchor["seal_counter"]) == (UUID, whole["seal_counter"])
    lines = run(*volume.words("info")).stdout.decode().splitlines()
    assert [line.split()[0] for line in lines] == [f"{name}:" for name in whole]
    assert files_in(folder) == before

    volume.more = []
    assert b"--meta" in run(*volume.words("info")).stderr
    refused(folder, Status.USAGE, Code.NOT_A_VOLUME, "info", "-b", volume.key)


def test_each_fault_has_its_status(folder):
    volume, other = Offline(folder), Offline(folder, name="other")
    volume.make()
    other.make()
    key = volume.key.read_bytes()
    for text in (
        b"\xef\xbb\xbf" + key.hex().upper().encode() + b"\r\n",
        key.hex().encode("utf-16"),
    ):
        volume.key.write_bytes(text)
        volume.do("info")
    words = ["info", "-b", volume.image, "-a", volume.params["anchor"], "-k"]
    result(*words, "/dev/stdin", input=key)
    refused(folder, Status.KEY, Code.WRONG_KEY, *words, other.key)
    refused(folder, Status.KEY, Code.NO_KEY, *words, folder / "absent")
    refused(folder, Status.KEY, Code.KEY_MALFORMED, *words, other.image)
    for code, path in (
        (Code.ANCHOR_MISSING, folder / "absent"),
        (Code.ANCHOR_FOREIGN, other.anchor),
        (Code.ANCHOR_DAMAGED, other.key),
    ):
        volume.refuses(Status.ANCHOR, code, "recover", anchor=f"file:{path}")
    os.mkfifo(folder / "fifo")
    refused(folder, Status.USAGE, Code.INVALID, "info", "-b", folder / "fifo")


def test_messages_never_land_in_the_base(folder):
    """With standard error closed, the first file that it opens would take its place."""
    volume = Offline(folder)
    data = volume.make()
    closed = ["sh", "-c", 'exec "$@" 2>&-', "sh"]
    run(*volume.words("adopt", "--accept-rollback"), under=closed)
    assert volume.image.stat().st_size == 16 * MIB
    volume.do("verify")
    assert volume.contents() == data


def test_a_terminal_gets_a_progress_bar_and_no_image(folder):
    volume = Offline(folder)
    (folder / "raw").write_bytes(volume.make())
    commands = (["verify"], ["import", "--force", folder / "raw"], ["export", "/dev/null"])
    for words in commands:
        assert run(*volume.words(*words)).stderr == b""
        screen, terminal = pty.openpty()
        volume.do(*words, stderr=terminal)
        assert run(*volume.words("export", "-"), stdout=terminal).returncode == Status.USAGE
        os.close(terminal)
        shown = b""
        with suppress(OSError), open(screen, "rb", buffering=0) as file:
            while chunk := file.read(BLOCK):
                shown += chunk
        assert re.fullmatch(rb"(\r\w+ \[[# ]{30}\] +\d+%[^\r]*)+\r\x1b\[K", shown), shown


def test_a_target_and_pacctl_share_a_volume_but_never_at_once(folder, target):
    volume = Offline(folder)
    meta = volume.add_meta()
    data = volume.make()
    target.apply(config.aio_bdev("meta", meta))
    volume.attach(target)
    volume.open(meta_bdev_name="meta", seal_interval_ms=0)
    disk = volume.connect()
    assert disk.read(0, SIZE // BLOCK) == data
    disk.write(0, content(0, 2))
    volume.seal()

    copy, lost = f"file:{shutil.copy(volume.anchor, folder / 'copy')}", f"file:{folder}/lost"
    for words, anchor in (
        (["verify"], None),
        (["recover"], copy),
        (["import", "--force", "-"], copy),
        (["move-anchor", "--to", lost], copy),
        (["adopt", "--accept-rollback"], lost),
        (["format", "--force"], lost),
    ):
        message = volume.refuses(Status.IN_USE, Code.IN_USE, *words, anchor=anchor)
        assert f"process {target.pid} " in message

    # The anchor alone keeps pacctl from a base that it cannot see in use.
    twin = Offline(folder, name="twin")
    twin.refuses(Status.IN_USE, Code.IN_USE, "recover", anchor=volume.params["anchor"])

    volume.close()
    volume.detach()
    assert str(meta) in volume.refuses(Status.IN_USE, Code.IN_USE, "verify")
    target.call("bdev_aio_delete", name="meta")
    assert volume.contents() == content(0, 2) + data[BLOCK:]


def test_a_writer_that_no_process_shows_is_noticed(folder):
    """A descriptor in a socket's queue is as hidden as one in another container."""
    volume = Offline(folder)
    volume.make()
    sender, receiver = socket.socketpair()
    with sender, receiver:
        with open(volume.image, "r+b") as base:
            socket.send_fds(sender, [b"x"], [base.fileno()])
        assert "container" in volume.refuses(Status.IN_USE, Code.IN_USE, "recover")
    wait_for(lambda: run(*volume.words("recover")).returncode == Status.OK, "the writer's end")


def test_pacctl_keeps_out_another(folder):
    volume = Offline(folder)
    data = volume.make()
    with subprocess.Popen([PACCTL, *volume.words("export", "-")], stdout=subprocess.PIPE) as first:
        start = first.stdout.read(BLOCK)
        lost = f"file:{folder}/lost"
        volume.refuses(Status.IN_USE, Code.IN_USE, "format", "--force", anchor=lost)
        assert start + first.stdout.read() == data
        assert first.wait(TIMEOUT) == Status.OK
