# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A guest's busy database is snapshotted and backed up, and comes back on another node."""

import shutil
import subprocess
from contextlib import contextmanager

import pacctl
from deployment import Deployment
from harness import config, machine
from harness.config import MIB
from harness.process import TIMEOUT, wait_for
from test_guest import kernel_errors
from vm import GUEST_TIMEOUT, Guest

# Up to three pages that say, all the way through, which row they are.
BODY = "replace(hex(zeroblob(1 + id * 397 % 2500)), '00', id || ',')"

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE rows (id INTEGER PRIMARY KEY, body TEXT);
CREATE TABLE total (rows INTEGER);
INSERT INTO total VALUES (0);
"""

# Each transaction changes two tables. Its row's id is printed only once it has been committed.
COMMITTING = f"""
{{
    echo "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 50;"
    yes "BEGIN; UPDATE total SET rows = rows + 1; \
        INSERT INTO rows SELECT id, {BODY} FROM (SELECT rows AS id FROM total); \
        COMMIT; SELECT rows FROM total;"
}} | sqlite3 -bail /mnt/db >> /tmp/committed
"""

# Files that come and go, so that the volume soon reuses the physical blocks of any one instant.
CHURNING = """
while true; do
    dd if=/dev/vda of=/mnt/new bs=256k count=4 oflag=direct status=none
    mv /mnt/new /mnt/old
done
"""

CHECK = f"""
PRAGMA integrity_check;
SELECT rows, count(*), max(id), sum(body = {BODY}) FROM rows, total;
"""

# The backup's first read comes late, so that the guest has overwritten much of what it needs.
SLOWED = pacctl.injecting("sendto", "delay_enter=2s", 1)


def node_in(folder):
    folder.mkdir()
    return Deployment(folder, driven_by="kernel")


def boot(node, step):
    return Guest(node, step, config.sparse_file(node.folder / "boot.img", MIB))


class Database:
    """Commits rows from its construction until the guest's end."""

    def __init__(self, guest):
        self._guest = guest
        # For each point: the last rows that were committed before it began, and after it ended.
        self.points = {}
        guest.run("until [ -b /dev/vdb ]; do sleep 0.1; done")
        guest.run_step("mount", DEVICE="/dev/vdb")
        guest.run(f'sqlite3 /mnt/db "{SCHEMA}"; echo 0 > /tmp/committed')
        guest.run("dd if=/dev/zero of=/mnt/idle bs=1M count=32 oflag=direct; sync")
        guest.start(COMMITTING)
        guest.start(CHURNING)

    def committed(self):
        assert self._guest.run("cat /tmp/job*.log") == ""
        return max(map(int, self._guest.run("tail -n 2 /tmp/committed").split()))

    def await_more(self):
        enough = self.committed() + 40
        wait_for(lambda: self.committed() >= enough, "more rows", GUEST_TIMEOUT)

    @contextmanager
    def point(self, name):
        """Gives the URI of a new anchor, in the folder that outlives the node."""
        self.await_more()
        before = self.committed()
        yield f"file:{self._guest.deployment.folder.parent}/{name}.snapshot"
        self.points[name] = before, self.committed()


def protect(node, folder):
    """Returns the database's points. All that is needed to restore them is then in the folder."""
    node.run("vhost-export")
    guest = boot(node, "vhost-boot")
    database = Database(guest)
    key = shutil.copy(node.settings["STATE"] / "pac0.key", folder / "key")

    with database.point("snapshot") as anchor:
        node.call("bdev_pac_freeze", name="Pac0", snapshot_anchor=anchor, timeout_ms=60_000)
        subprocess.run(["cp", node.image, folder / "snapshot.img"], check=True, timeout=TIMEOUT)
        node.call("bdev_pac_thaw", name="Pac0", snapshot_anchor=anchor)

    sizes, backup = [], folder / "backup"
    for name in ("full", "incremental"):
        with database.point(name) as anchor:
            pacctl.result(
                "backup", "Pac0", "--socket", node.settings["RUN"] / "rpc.sock", "-k", key,
                "--to", backup, "--snapshot-anchor", anchor, under=SLOWED,
            )  # fmt: skip
        sizes.append(sum(path.stat().st_size for path in backup.iterdir()))
    assert sizes[1] - sizes[0] < sizes[0] - 16 * MIB, "the idle file is not stored again"

    database.await_more()
    assert not kernel_errors(guest)
    assert node.stats()["integrity_errors"] == 0
    return database.points


@contextmanager
def restored(node, folder, name):
    """The node exports that point as Pac0, with a new base and a new anchor."""
    base, anchor = node.folder / f"{name}.img", f"file:{node.folder}/{name}.anchor"
    words = ["-b", base, "-k", folder / "key", "-a", anchor]
    words += ["--snapshot-anchor", f"file:{folder}/{name}.snapshot"]
    if name == "snapshot":
        shutil.move(folder / "snapshot.img", base)
        pacctl.result("revert", *words, "--new-anchor")
    else:
        pacctl.result("restore", "--from", folder / "backup", *words)
    node.call("bdev_aio_create", name=name, filename=str(base), block_size=4096)
    node.call("bdev_pac_create", name="Pac0", base_bdev_name=name, key_name="old", anchor=anchor)
    nqn = node.settings["NQN"]
    nsid = node.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "Pac0"})
    yield
    assert node.stats()["integrity_errors"] == 0
    node.call("nvmf_subsystem_remove_ns", nqn=nqn, nsid=nsid)
    node.call("bdev_pac_delete", name="Pac0")


def rows_on_the_disk(guest):
    """Recover as after a power cut, and check the file system and the database."""
    guest.run_step("nvme-connect")
    guest.run("until [ -b /dev/nvme0n1 ]; do sleep 0.1; done; mount /dev/nvme0n1 /mnt")
    integrity, counts = guest.run(f'sqlite3 /mnt/db "{CHECK}"').splitlines()
    guest.run("umount /mnt; e2fsck -f -n /dev/nvme0n1")
    assert not kernel_errors(guest)
    guest.run("nvme disconnect-all; while [ -e /dev/nvme0n1 ]; do sleep 0.1; done")
    assert integrity == "ok"
    total, rows, last, intact = map(int, counts.split("|"))
    assert total == rows == last == intact
    return rows


def test_every_committed_row_is_restored_on_another_node(folder, report):
    with node_in(folder / "first") as node:
        points = protect(node, folder)
    shutil.rmtree(folder / "first")
    machine.reboot()

    with node_in(folder / "second") as node:
        node.run("nvme-subsystem", "nvme-listen")
        node.call("nvmf_subsystem_remove_ns", nqn=node.settings["NQN"], nsid=1)
        node.call("bdev_pac_delete", name="Pac0")
        node.call("keyring_file_add_key", name="old", path=str(folder / "key"))
        guest = boot(node, "nvme-boot")
        for name, (before, after) in points.items():
            with restored(node, folder, name):
                rows = rows_on_the_disk(guest)
            report(f"{name}: {rows} rows, of {before} committed before it and {after} after")
            # One more row may have been committed, and not yet printed.
            assert before <= rows <= after + 1, name
