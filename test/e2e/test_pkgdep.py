# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""scripts/pkgdep.sh, with stand-ins for the package manager and an /etc of its own."""

import os
import subprocess

import pytest

from harness.paths import SCRIPTS
from harness.process import TIMEOUT

# It enables a service in each of the ways that a Debian package does. Somebody else enables
# other.service at the same time.
APT_GET = """#!/bin/sh
case "$*" in *--simulate*) echo "Inst new (1.0 Debian [amd64])"; exit 0 ;; esac
case "$*" in *install*) ;; *) exit 0 ;; esac
echo "offline=$SYSTEMD_OFFLINE $*"
ln -s /lib/systemd/system/new.service /etc/systemd/system/multi-user.target.wants/
ln -s /lib/systemd/system/new.service /etc/systemd/system/alias.service
ln -s ../init.d/new /etc/rc2.d/S01new
ln -s /lib/systemd/system/other.service /etc/systemd/system/other.service
exit $STATUS
"""
DPKG_QUERY = """#!/bin/sh
[ "$*" != "-L new" ] || printf '%s\\n' /etc/init.d/new /lib/systemd/system/new.service
"""
ENABLED_BEFORE = ["rc2.d/S01old", "systemd/system/multi-user.target.wants/old.service"]


@pytest.mark.parametrize("status", [0, 100])
def test_only_the_services_that_it_brought_are_disabled(folder, status):
    etc = folder / "etc"
    for link in ENABLED_BEFORE:
        (etc / link).parent.mkdir(parents=True)
        (etc / link).symlink_to("old")
    for name, text in ("apt-get", APT_GET), ("dpkg-query", DPKG_QUERY):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)

    script = 'mount --bind "$0" /etc && exec "$1" demo'
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, etc, SCRIPTS / "pkgdep.sh"]
    env = {"PATH": f"{folder}:{os.environ['PATH']}", "STATUS": str(status)}
    done = subprocess.run(
        argv, env=env, capture_output=True, text=True, check=False, timeout=TIMEOUT
    )

    assert done.returncode == status, done.stderr
    (call,) = (line for line in done.stdout.splitlines() if line.startswith("offline=1 "))
    assert call.endswith(" install fio")
    links = sorted(str(path.relative_to(etc)) for path in etc.rglob("*") if path.is_symlink())
    assert links == ["rc2.d/K01new", *ENABLED_BEFORE, "systemd/system/other.service"]
