# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl upgrade, on copies of the volumes that the first release made."""

import hashlib
import itertools
import signal

import pytest

import image
from harness.volume import Code
from model import content
from pacctl import Status, injecting, result, run
from test_golden import NAMES, unpack


def digest(volume):
    return hashlib.sha256(volume.contents()).hexdigest()


@pytest.mark.parametrize("name", NAMES)
def test_every_golden_volume_is_upgraded_whole(folder, name):
    volume, expected = unpack(name, folder)
    before = volume.do("info")
    done = volume.do("upgrade")
    assert (done["previous_format"], done["format"]) == (before["format"], 2)
    assert done["upgraded"] == (before["format"] == 1)

    after = volume.do("verify")
    assert (after["format"], after["uuid"]) == (2, before["uuid"])
    assert digest(volume) == expected["sha256"]
    assert not volume.do("upgrade")["upgraded"]
    volume.do("import", "--force", "-", input=content(0, 1))
    assert volume.contents().rstrip(b"\0") == content(0, 1).rstrip(b"\0")


def test_info_says_what_format_1_lacks_and_only_upgrade_converts_it(folder):
    volume, _ = unpack("grown", folder)
    volume.do("recover")
    volume.do("import", "--force", "-", input=b"data")
    volume.do("move-anchor", "--to", moved := f"file:{folder}/moved")
    volume.params["anchor"] = moved
    for found in (volume.do("info"), result("info", "-b", volume.image)):
        assert (found["format"], len(found["lacks"])) == (1, 4)
    assert result("info", "-a", moved)["format"] == 1
    text = run(*volume.words("info")).stdout.decode()
    assert text.count("\nlacks: ") == 4 and "pacctl upgrade" in text

    old = image.snapshot(volume.image)
    volume.do("upgrade")
    for found in (
        volume.do("info"),
        result("info", "-b", volume.image),
        result("info", "-a", moved),
    ):
        assert found["format"] == 2 and "lacks" not in found
    image.restore(volume.image, old)
    volume.refuses(Status.TAMPERED, Code.ROLLBACK, "upgrade")


def test_a_volume_on_a_tpm_is_upgraded(folder, tpm):
    volume, expected = unpack("reencrypted", folder)
    volume.do("move-anchor", "--to", tpm.uri())
    volume.params["anchor"] = tpm.uri()
    assert volume.do("upgrade")["upgraded"]
    assert volume.do("recover")["format"] == 2
    assert digest(volume) == expected["sha256"]


@pytest.mark.parametrize("calls", ["pwrite64", "fdatasync"])
def test_a_repeat_finishes_an_upgrade_that_was_killed_at_any_step(folder, calls):
    """The base is written with pwrite64, and each change of the anchor lies between two fsyncs."""
    formats = set()
    for when in itertools.count(1):
        (subfolder := folder / str(when)).mkdir()
        volume, expected = unpack("unclean", subfolder)
        under = injecting(calls, "signal=KILL", when)
        if (status := run(*volume.words("upgrade"), under=under).returncode) == Status.OK:
            break
        assert status == -signal.SIGKILL
        assert digest(volume) == expected["sha256"]
        done = volume.do("upgrade")
        formats.add(done["previous_format"])
        assert done["format"] == volume.do("verify")["format"] == 2
        assert digest(volume) == expected["sha256"]
    assert formats == {1, 2}
