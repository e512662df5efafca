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
from backups import Layer
from harness import config
from harness.config import MIB
from harness.nvme import Disk
from harness.paths import PAC_TGT, SCRIPTS
from harness.process import TIMEOUT, wait_for
from harness.volume import Code
from model import content
from node import DATA, Node, serves
from pacctl import result
from planted import make_lvol, make_store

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
        self.target.apply(config.aio_bdev("Disk0", config.sparse_file(self.base, 32 * MIB)))
        self.format_volume("Disk0")

    def format_volume(self, base, **params):
        self.target.apply(config.file_key("k0", config.write_key(self.key, os.urandom(32))))
        names = {"name": "Pac0", "base_bdev_name": base, "key_name": "k0", **params}
        settings = {"cache_mib": 3, "seal_interval_ms": 0, "seal_mode": "root", "format": True}
        self.call("bdev_pac_create", **names, anchor=f"file:{self.anchor}", **settings)
        self.export = self.serve("Pac0")

    def run(self, *steps, status=0, day="now"):
        places = {**self.places, "/run/pac": self.target.socket.parent}
        text = "set -e\n" + "".join(self.steps[step] for step in ("settings", *steps))
        text = re.sub("|".join(places), lambda found: str(places[found[0]]), text)
        shim = f'pac_rpc() {{ "{SCRIPTS}/rpc.py" "$@"; }}\n'
        shim += f'date() {{ command date -d {day} "$@"; }}\n'
        env = {**os.environ, "PATH": f"{PAC_TGT.parent}:{os.environ['PATH']}"}
        done = subprocess.run(
            ["bash", "-c", shim + text], env=env, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def back_up(self, day="now"):
        self.run("backup-settings", "backup", day=day)

    def with_backup(self, *steps):
        self.run("backup-settings", "choose", *steps)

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


def test_export_and_import(node):
    node.run("export")
    node.overwrite()
    node.run("import")


def test_backup_and_restore(node):
    node.back_up()
    node.overwrite()
    node.with_backup("restore")


def test_a_drill_can_be_repeated(node):
    node.back_up()
    node.with_backup("verify-backup")
    for _ in range(2):
        node.with_backup("drill")
        assert serves(node.target.export("Drill"))
        node.target.unexport("Drill")
        node.run("drill-end")
    assert list(node.folder.glob("drill*")) == []


def test_expiry_keeps_four_weeks_and_needs_a_whole_backup(node, folder):
    def weeks():
        return [sorted(week.name for week in top.iterdir()) for top in (vault, proofs)]

    vault, proofs = folder / "pac0", node.folder / "pac0.backups"
    # The volume is idle, so its backups may share an id.
    for day in ("2026-12-21", "2026-12-22", "2026-12-28", "2027-01-04", "2027-01-11", "2027-01-18"):
        node.back_up(day)
    # What a backup that failed has left does not count as a week.
    (proofs / "2027-W04").mkdir()
    before = weeks()
    (newest,) = map(Layer, (vault / "2027-W03").iterdir())
    newest.flip(newest.index_at - 1)
    node.run("backup-settings", "expire", status=6)
    assert weeks() == before
    newest.put_back()
    for _ in range(2):
        node.run("backup-settings", "expire")
        assert weeks() == [names[1:] for names in before]
    for anchor in proofs.glob("*/*"):
        words = ["--from", vault / anchor.parent.name, "--snapshot-anchor", f"file:{anchor}"]
        result("verify-backup", "-k", node.key, *words)


def test_restoring_a_store_on_another_node(folder, start):
    old, new = Machine(folder / "a", start, folder), Machine(folder / "b", start, folder)
    old.make_volume()
    old.target.unexport("Pac0")
    old.target.apply(make_store("Pac0"), make_lvol("store", "guest0"))
    old.call("bdev_pac_barrier_create", name="Guest0", base_bdev_name="store/guest0")
    export = old.serve("Guest0")
    old.back_up()
    old.target.kill()
    shutil.copy(old.key, new.key)
    shutil.copytree(old.folder / "pac0.backups", new.folder / "pac0.backups")
    new.with_backup("restore-elsewhere", "open-restored", "load-store")
    assert serves(new.target.export("Guest0"))

    # Once more, with the old node's config in place of the calls.
    new.target.terminate()
    new.base.unlink()
    new.anchor.unlink()
    new.with_backup("restore-elsewhere")
    new.config.write_text(old.config.read_text().replace(f"{old.folder}/", f"{new.folder}/"))
    new.boot()
    assert serves(export) and not new.waiting()


def test_restoring_a_volume_on_an_lvol(folder, start):
    node = Machine(folder / "a", start, folder)
    disk = config.aio_bdev("Disk0", config.sparse_file(node.base, 64 * MIB))
    node.target.apply(disk, make_store("Disk0"), make_lvol("store", "pac0"))
    node.format_volume("store/pac0", assume_durable=True)
    node.back_up()
    node.overwrite()
    node.target.unexport("Pac0")
    node.with_backup("restore-to-file")
    assert serves(node.target.export("Pac0"))


def test_a_refused_restore_to_a_file_keeps_the_volume(node, folder):
    node.back_up()
    (path,) = folder.rglob("*.layer")
    Layer(path).flip(0)
    # An operator's shell goes on after a failure.
    node.steps = {**STEPS, "go-on": "set +e\n", "online": "online\n"}
    node.with_backup("go-on", "restore-to-file", "online")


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
