# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl, a target and pacfs on Linux's own NFS client and server, in a guest: see nfs_guest.sh."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from frugal import FEW_MESSAGES, NAP
from harness import config
from harness.pacfs import PACFS
from harness.paths import BUILD, PAC_TGT, spdk_dir
from harness.process import TIMEOUT, Process
from harness.target import SMALL_POOLS
from pacctl import PACCTL, Status

GUEST = BUILD / "guest"
SCRIPT = Path(__file__).with_name("nfs_guest.sh")
TARGET_FLAGS = f"--no-huge --no-pci --num-trace-entries=0 --mem-size=512 {FEW_MESSAGES}"


def paths_in(*argv):
    env = {**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    output = subprocess.check_output(argv, env=env, text=True, timeout=TIMEOUT)
    return list(dict.fromkeys(re.findall(r"(?<=[ \t])/\S+", output)))


def make_initramfs(folder):
    """The usual guest's, and then this machine's files under their own paths."""
    (release,) = os.listdir(GUEST / "debian/lib/modules")
    modules = paths_in(
        "modprobe", f"--dirname={GUEST}/debian", f"--set-version={release}", "--config=/dev/null",
        "--show-depends", "--all", "nfsd", "nfsv4", "fuse",
    )  # fmt: skip
    calls = [
        config.file_key("key", Path("/one/key")),
        config.aio_bdev("base", Path("/one/base")),
        config.call(
            "bdev_pac_create", name="pac", base_bdev_name="base", key_name="key",
            anchor="file:/tmp/anchor",
        ),
    ]  # fmt: skip
    config_file = config.write_config(folder / "config.json", [*SMALL_POOLS, *calls])
    settings = {
        "MODULES": " ".join(modules),
        "PROGRAMS": PACCTL.parent,
        "TARGET": f"env LD_PRELOAD={NAP['LD_PRELOAD']} pac_tgt {TARGET_FLAGS}",
        "CONFIG": config_file,
    }
    (folder / "settings").write_text("".join(f"{k}='{v}'\n" for k, v in settings.items()))

    files = [
        SCRIPT,
        PACCTL,
        PACFS,
        PAC_TGT,
        config_file,
        NAP["LD_PRELOAD"],
        "/usr/lib/ssl/openssl.cnf",
    ]
    # The target loads these by itself.
    iscsi = list((spdk_dir() / "build/lib").glob("libspdk_*iscsi.so"))
    files += modules + iscsi + paths_in("ldd", PACCTL, PACFS, PAC_TGT, *iscsi)
    entries = sorted({str(entry) for file in map(Path, files) for entry in (file, *file.parents)})
    cpio = ["cpio", "--quiet", "--create", "--format=newc", "--dereference", "--owner=0:0"]
    with shutil.copy(GUEST / "initramfs", folder / "initramfs").open("ab") as archive:
        names = "\n".join(["settings", *entries]).encode()
        subprocess.run(cpio, input=names, stdout=archive, cwd=folder, check=True, timeout=TIMEOUT)


def test_base_and_key_work_on_nfs_and_the_rest_is_refused_by_name(folder):
    make_initramfs(folder)
    argv = [
        "qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "1536", "-nodefaults",
        "-display", "none", "-no-reboot", "-serial", "stdio", "-kernel", GUEST / "debian/vmlinuz",
        "-initrd", "initramfs", "-append",
        f"console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests rdinit={SCRIPT}",
    ]  # fmt: skip
    with Process(argv, folder) as qemu:
        qemu.wait(4 * TIMEOUT)
        print(log := qemu.log())
    found = re.findall(r"^== (\w+)(.*?)^status (\d+)", log, re.DOTALL | re.MULTILINE)
    steps = {name: (int(status), output) for name, output, status in found}

    for name, status, words in [
        ("anchor", Status.ANCHOR, "it is on NFS"),
        ("export", Status.FAILED, "NFS has no unnamed files"),
        ("locked", Status.IN_USE, "held by a target"),
        ("fs_locked", Status.IN_USE, "mounted already"),
    ]:
        assert steps[name][0] == status and words in steps.pop(name)[1], name
    assert "end" in steps and not [name for name, (status, _) in steps.items() if status]
