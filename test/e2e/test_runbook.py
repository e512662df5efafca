# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The commands of the runbook and of the page on moving, as they stand."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import image
from harness import config
from harness.config import MIB
from harness.nvme import Disk
from harness.paths import PAC_TGT, SCRIPTS
from harness.process import TIMEOUT, wait_for
from harness.volume import Code
from model import content
from node import DATA, Node, serves

DOCS = SCRIPTS.parent / "docs"
STEP = r"<!-- step: (\S+) -->\n```sh\n(.*?)```"
PAGES = {name: (DOCS / f"{name}.md").read_text() for name in ("runbook", "moving", "keys")}
STEPS = dict(re.findall(STEP, "".join(PAGES.values()), re.DOTALL))
# What the anchor's record says of the owner's machine, and its checksum.
MACHINE, CHECKSUM = 352, 480


class Machine(Node):
    """A node whose paths are those of the manual, under its folder. carry and backup are shared."""

    steps = STEPS

    def __init__(self, folder, start, shared):
        folder.mkdir()
        super().__init__(folder, start)
        self.places = {
            "/srv": folder,
            "/etc/pac": folder,
            "/var/lib/pac": folder,
            "/backup": shared,
            "/mnt/carry": shared,
        }
        self.base, self.key, self.anchor = folder / "pac0.img", folder / "k0.key", folder / "pac0"

    def make_volume(self):
        config.sparse_file(self.base, 32 * MIB)
        config.write_key(self.key, os.urandom(32))
        self.target.apply(config.file_key("k0", self.key), config.aio_bdev("Disk0", self.base))
        names = {"name": "Pac0", "base_bdev_name": "Disk0", "key_name": "k0"}
        settings = {"cache_mib": 3, "seal_interval_ms": 0, "seal_mode": "root", "format": True}
        self.call("bdev_pac_create", **names, anchor=f"file:{self.anchor}", **settings)
        self.export = self.serve("Pac0")

    def run(self, *steps, status=0):
        places = {**self.places, "/run/pac": self.target.socket.parent}
        text = "set -e\n" + "".join(self.steps[step] for step in ("settings", *steps))
        text = re.sub("|".join(places), lambda found: str(places[found[0]]), text)
        shim = f'pac_rpc() {{ "{SCRIPTS}/rpc.py" "$@"; }}\n'
        env = {**os.environ, "PATH": f"{PAC_TGT.parent}:{os.environ['PATH']}"}
        done = subprocess.run(
            ["bash", "-c", shim + text], env=env, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def stats(self):
        return self.call("bdev_pac_get_stats", name="Pac0")

    def settings(self):
        """All that a recipe must keep."""
        (create,) = self.saved("bdev_pac_create")
        kept = {name: value for name, value in create.items() if name not in ("key_name", "anchor")}
        return kept, self.saved("nvmf_subsystem")

    def overwrite(self):
        with Disk(*self.export) as disk:
            disk.write(0, content(0, 2, 4), fua=True)
        assert not serves(self.export)


@pytest.fixture
def node(folder, start):
    """Whatever the test runs, the volume ends with its data, settings and exports."""
    node = Machine(folder / "a", start, folder)
    node.make_volume()
    before = node.settings()
    yield node
    for _ in range(2):
        assert serves(node.export) and node.settings() == before and not node.waiting()
        node.target.kill()
        node.boot()


def test_every_block_of_commands_is_run_here():
    own = Path(__file__).read_text()
    for page in ("runbook", "moving"):
        assert PAGES[page].count("```sh") == PAGES[page].count("<!-- step: ")
    assert [step for step in STEPS if f'"{step}"' not in own] == []


@pytest.mark.parametrize(("save", "restore"), [("backup", "restore"), ("export", "import")])
def test_backup_and_restore(node, save, restore):
    node.run(save)
    node.overwrite()
    node.run(restore)


def test_checking_a_backup_and_restoring_it_on_another_node(node, folder, start):
    node.run("backup", "verify-backup")
    other = Machine(folder / "b", start, folder)
    for name in ("k0.key", "pac0.monday"):
        shutil.copy(node.folder / name, other.folder)
    other.run("restore-elsewhere", "drill")
    assert serves(other.target.export("Pac0")) and serves(other.target.export("Drill"))


def test_a_lost_anchor(node):
    node.target.terminate()
    node.anchor.unlink()
    node.boot()
    assert node.stats()["last_error_code"] == Code.ANCHOR_MISSING
    assert "disk_counter" in node.run("adopt-preview", status=8)
    node.run("adopt")


def test_moving_the_anchor(node):
    node.run("move-anchor")
    assert not node.anchor.exists()


def test_clients_are_kept_out(node):
    before = image.snapshot(node.base)
    with Disk(*node.export) as disk:
        disk.write(9, content(9, 1))
    node.target.kill()
    image.restore(node.base, before)
    node.boot()
    assert node.stats()["last_error_code"] == Code.CLIENTS and not serves(node.export)
    node.run("clients")


def test_taking_over(node):
    node.target.kill()
    record = bytearray(node.anchor.read_bytes())
    record[MACHINE] ^= 1
    record[CHECKSUM:] = hashlib.sha256(record[:CHECKSUM]).digest()
    node.anchor.write_bytes(record)
    node.boot(env={"PAC_RUNTIME_DIR": str(node.folder / "elsewhere")})
    assert node.stats()["last_error_code"] == Code.UNFENCED
    assert "Pac0: cannot open" in node.target.log()
    node.run("takeover", "clients")
    node.target.terminate()
    node.boot()


def test_a_bad_sector(node, folder):
    before = image.snapshot(node.base)
    with Disk(*node.export) as disk:
        disk.write(999, content(999, 1), fua=True)
    pblock = max(image.changed(before, image.snapshot(node.base)))
    image.patch(node.base, {pblock: image.EMPTY})
    node.run("scrub")
    wait_for(lambda: node.stats()["scrub"]["state"] == "finished", "the scrub")
    assert node.stats()["scrub"]["bad_ranges"] == [{"block": 999, "count": 1}]
    node.run("recover")
    node.run("salvage")
    assert (folder / "salvage.raw").read_bytes().startswith(DATA)


@pytest.mark.parametrize("step", ["lost-key", "exposed-key"])
def test_changing_the_key(node, step):
    node.run(step)
    config.write_key(node.key, os.urandom(32))


def test_a_recovery_key(node):
    node.run("add")
    node.target.terminate()
    config.write_key(node.key, os.urandom(32))
    node.boot()
    assert node.stats()["last_error_code"] == Code.WRONG_KEY
    node.run("recovery-key")
    assert serves(node.export)
    listing = node.run("everyday-key")
    keys = json.loads(listing[listing.index("[") :])
    in_use = {key.get("key_name"): key["in_use"] for key in keys}
    assert in_use == {None: False, "recovery": False, "k1": True}


def test_replacing_a_disk(node):
    node.run("replace")
    node.base.unlink()


def test_moving_to_another_node(folder, start):
    old, new = Machine(folder / "a", start, folder), Machine(folder / "b", start, folder)
    old.make_volume()
    settings, _ = old.settings()
    old.run("pack")
    new.run("unpack")
    assert new.settings() == (settings, []) and serves(new.target.export("Pac0"))
    assert "nvmf_subsystem_add_ns" in old.waiting()
    old.run("drop")
    assert old.saved("keyring", "bdev_aio", "bdev_pac_create", "nvmf_subsystem_add_ns") == []
    assert not old.anchor.exists()
