# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Owners that end badly, so that the next open needs a statement from the operator."""

import shlex
import tempfile
from pathlib import Path

import image
from harness.machine import VARIABLE, own_runtime_dir
from harness.paths import PAC_TGT
from model import content
from upkeep import format_and_fill

BOOT_ID = "/proc/sys/kernel/random/boot_id"


def lose_a_completed_write(volume, owner):
    """The owner is killed, and the base drops its last write. Returns what was sealed before."""
    volume.attach(owner)
    disk, sealed = format_and_fill(volume, 8)
    before = image.snapshot(volume.image)
    disk.write(0, content(0, 2))
    owner.kill()
    image.restore(volume.image, before)
    return sealed


def _program_after(path, namespaces, steps):
    script = " && ".join([*steps, 'exec "$0" "$@"'])
    argv = ["unshare", *namespaces, "sh", "-c", script, PAC_TGT]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n')
    path.chmod(0o700)
    return path


def program_elsewhere(folder):
    """A pac_tgt that runs under another host name."""
    namespaces = ["--map-current-user", "--keep-caps", "--uts"]
    return _program_after(folder / "pac_tgt_elsewhere", namespaces, ["hostname elsewhere"])


def program_in_container(folder, witnesses=None, machine_id="", firmware="", boot_id=None):
    """A pac_tgt with default settings and a /run of its own. witnesses is mounted into that."""
    path = Path(tempfile.mkdtemp(dir=folder))
    steps = [f"unset {VARIABLE}", "mount -t tmpfs none /run", "mkdir /run/bdev_pac"]
    mounts = {"/run/bdev_pac": witnesses, "/sys/class": path / "class"}
    (path / "class/dmi/id").mkdir(parents=True)
    (path / "class/dmi/id/product_uuid").write_text(firmware)
    for name, text in (("/etc/machine-id", machine_id), (BOOT_ID, boot_id)):
        if text is not None and Path(name).exists():
            mounts[name] = path / Path(name).name
            mounts[name].write_text(text)
    steps += [shlex.join(["mount", "--bind", str(it), at]) for at, it in mounts.items() if it]
    return _program_after(path / "pac_tgt", ["--map-root-user", "--mount"], steps)


def start_on_another_machine(start, folder):
    """A target with another host name, and witnesses and locks of its own."""
    home = folder / "elsewhere"
    home.mkdir(mode=0o700, exist_ok=True)
    return start(program=program_elsewhere(home), env={VARIABLE: str(home)})


def abandon_on_another_machine(volume, start):
    """A target with another host name, and witnesses of its own, is killed. Returns the data."""
    with own_runtime_dir():
        volume.attach(start(program=program_elsewhere(volume.image.parent)))
        _, sealed = format_and_fill(volume, 8)
        volume.target.kill()
    return sealed
