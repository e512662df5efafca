# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl after an owner that never closed the volume."""

import re

import pytest

import image
from harness.config import BLOCK
from harness.machine import reboot
from harness.volume import Code
from model import content
from pacctl import Offline, Status, run
from test_golden import unpack

ELSEWHERE = ["unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname other && exec "$@"', "sh"]


def killed_after_a_write(volume, target):
    """Returns the base as it was before that write, which completed without a flush."""
    volume.attach(target)
    volume.open(seal_interval_ms=0)
    disk = volume.connect()
    disk.write(1, content(1, 7), fua=True)
    before = image.snapshot(volume.image)
    disk.write(0, content(0, 7))
    target.kill()
    volume.disconnect()
    return before


def move_anchor(volume, **options):
    volume.anchor = volume.folder / "moved"
    volume.do("move-anchor", "--to", f"file:{volume.anchor}", **options)
    volume.params["anchor"] = f"file:{volume.anchor}"


def test_taking_over_from_another_machine_needs_base_fenced(folder, target):
    volume, raw = Offline(folder), folder / "raw"
    raw.write_bytes(volume.make())
    old_base = image.snapshot(volume.image)
    killed_after_a_write(volume, target)
    reboot()
    volume.do("verify", under=ELSEWHERE)
    # The demand follows the record.
    move_anchor(volume, under=ELSEWHERE)
    left = image.Backup(volume)
    for words in (["recover"], ["upgrade"], ["import", "--force", raw]):
        volume.refuses(Status.IN_USE, Code.UNFENCED, *words, under=ELSEWHERE)
        assert b"--base-fenced" in run(*volume.words(*words), under=ELSEWHERE).stderr
        volume.do(*words, "--base-fenced", under=ELSEWHERE)
        # That owner has let go.
        volume.do("recover")
        left.restore()

    # The same machine needs nothing.
    volume.do("recover")

    left.restore()
    image.restore(volume.image, old_base)
    words = ["adopt", "--accept-rollback"]
    volume.refuses(Status.IN_USE, Code.UNFENCED, *words, under=ELSEWHERE)
    assert volume.do(*words, "--base-fenced", under=ELSEWHERE)["adopted"]


def test_recover_says_that_it_lacks_the_witness(folder, target):
    (volume := Offline(folder)).make()
    assert "kept_out_cause" not in volume.do("recover")
    killed_after_a_write(volume, target)
    # As in a new container: the default folder, which is empty.
    script = 'mount -t tmpfs tmpfs /run && exec env -u PAC_RUNTIME_DIR "$@"'
    container = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    text = run(*volume.words("recover"), under=container).stdout.decode()
    assert re.search(r"^kept_out: +all\nkept_out_cause: .*witness.*clients_restarted", text, re.M)


@pytest.mark.parametrize("format_", [1, 2])
def test_no_command_lets_kept_out_clients_in(folder, start, format_):
    if format_ == 1:
        volume, _ = unpack("balanced-aes-256-gcm", folder)
    else:
        (volume := Offline(folder)).make()
    image.restore(volume.image, killed_after_a_write(volume, start()))

    move_anchor(volume)
    found = volume.do("recover")
    assert found["kept_out"] == "all" and "missing from the base" in found["kept_out_cause"]
    volume.do("upgrade")
    volume.do("verify")
    assert volume.contents()[BLOCK : 2 * BLOCK] == content(1, 7)
    volume.do("import", "--force", "-", input=content(0, 8))
    assert volume.contents().startswith(content(0, 8))

    volume.attach(start())
    volume.open()
    assert volume.stats()["last_error_code"] == Code.CLIENTS
