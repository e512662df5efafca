# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Running pacctl, and a volume that it has made."""

import errno
import json
import subprocess
from enum import IntEnum

import image
from harness import config
from harness.config import BLOCK, MIB
from harness.paths import BUILD
from harness.process import TIMEOUT
from harness.volume import Volume
from model import content
from refusal import files_in

PACCTL = BUILD / "bin" / "pacctl"
DAMAGED, UNCONFIRMED, MOVED = -errno.ENODATA, -errno.ECANCELED, -errno.EREMCHG
SIZE = 4 * MIB


class Status(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    IN_USE = 3
    KEY = 4
    ANCHOR = 5
    TAMPERED = 6
    DAMAGED = 7
    REFUSED = 8


def run(*words, under=(), **options):
    """under is a command to run it in. The options are subprocess.run's."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if "input" not in options:
        streams["stdin"] = subprocess.DEVNULL
    return subprocess.run([*under, PACCTL, *words], timeout=TIMEOUT, **{**streams, **options})


def result(*words, status=Status.OK, **options):
    """The JSON that a command prints."""
    done = run(*words, "--json", **options)
    assert done.returncode == status, (done.stdout, done.stderr)
    found = json.loads(done.stdout.decode())
    assert ("error" in found) == (status != Status.OK)
    return found


def refused(folder, status, code, *words, **options):
    """The message of a command that must fail, and change nothing in the folder."""
    before = files_in(folder)
    error = result(*words, status=status, **options)["error"]
    assert error["code"] == code, error
    assert files_in(folder) == before
    return error["message"]


def injecting(calls, fault, when, paths=()):
    """A command to run pacctl in, under which the when-th of these system calls has a fault."""
    only = [f"--trace-path={path}" for path in paths]
    inject = f"--inject={calls}:{fault}:when={when}"
    return ["strace", "--follow-forks", "--output=/dev/null", f"--trace={calls}", inject, *only]


def listed(found):
    return [(item["block"], item["count"]) for item in found["bad_ranges"]]


class Offline(Volume):
    """A volume that pacctl works on. A target can open it too."""

    def __init__(self, folder, base_size=16 * MIB, name="pac", **params):
        super().__init__(folder, base_size, name, **params)
        self.folder = folder
        self.more = []

    def words(self, command, *rest, anchor=None):
        uri = anchor or self.params["anchor"]
        return [*command.split(), "-b", self.image, "-k", self.key, "-a", uri, *self.more, *rest]

    def do(self, *words, anchor=None, **options):
        return result(*self.words(*words, anchor=anchor), **options)

    def refuses(self, status, code, *words, anchor=None, **options):
        return refused(self.folder, status, code, *self.words(*words, anchor=anchor), **options)

    def make(self, *options):
        """Format it and fill it, and return what it holds."""
        self.do("format", f"--size-mib={SIZE // MIB}", *options)
        return self.fill(1)

    def fill(self, version):
        data = content(0, version, SIZE // BLOCK)
        self.do("import", "--force", "-", input=data)
        return data

    def contents(self, anchor=None):
        done = run(*self.words("export", "-", anchor=anchor))
        assert done.returncode == Status.OK, done.stderr
        return done.stdout

    def add_meta(self, size=8 * MIB):
        meta = config.sparse_file(self.folder / "meta.img", size)
        self.more = ["--meta", meta]
        return meta

    def spoil(self, address):
        """Flip a bit in a block of the base."""
        image.patch(self.image, {address: image.flipped(image.snapshot(self.image)[address], 999)})

    def spoil_data(self, block):
        """The volume must have no cipher, and have been filled once."""
        plain = content(block, 1)
        (pblock,) = (at for at, data in image.snapshot(self.image).items() if data == plain)
        self.spoil(pblock)
