# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A Debian root with only the essential packages and a package's dependencies, and its service."""

import hashlib
import os
import platform
import re
import select
import shlex
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.process import TIMEOUT
from installation import run
from service import MARK_JOURNAL, Service

CACHE = Path(os.environ.get("PAC_CACHE", Path.home() / ".cache/bdev_pac"))
# The namespaces end the mounts with the command, and keep the root off the network.
ENTER = (
    'mount -t proc none "$0/proc" && mount -t sysfs -o ro none "$0/sys" && exec chroot "$0" "$@"'
)


def cached_root(depends):
    """Made once for each release and list of dependencies. mmdebstrap takes no Recommends."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    root = CACHE / f"minimal-{release}-{hashlib.sha256(depends.encode()).hexdigest()[:12]}"
    if not root.exists():
        targets = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
        mirror = os.environ.get("PAC_DEBIAN_MIRROR") or run(*targets).split()[0]
        apt = 'APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -y -o DPkg::Chroot-Directory="$1"'
        hook = f"--customize-hook={apt} satisfy {shlex.quote(depends)}"
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            # apt downloads as a user who may not enter the cache.
            options = ["--variant=essential", '--aptopt=APT::Sandbox::User "root"', hook]
            argv = ["mmdebstrap", *options, release, f"{scratch}/root", mirror]
            run("unshare", "--mount", *argv, env=os.environ, timeout=10 * TIMEOUT)
            Path(scratch, "root").rename(root)
    return root


class MinimalRoot:
    """A copy of the cached root, with the package at /package.deb, and not yet installed."""

    def __init__(self, deb, path):
        self.path = path
        run("cp", "-a", cached_root(run("dpkg-deb", "--field", deb, "Depends").strip()), path)
        run("cp", deb, path / "package.deb")
        self.enter = ["unshare", "--mount", "--net", "sh", "-c", ENTER, str(path)]

    def run(self, commands, **options):
        search = "/usr/local/bin:/usr/bin:/usr/sbin"
        return run(*self.enter, "env", "-i", f"PATH={search}", "bash", "-ec", commands, **options)

    def add_program(self, name, script):
        (self.path / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.path / name).chmod(0o755)


class MinimalService(Service):
    """The installed unit's very command, inside the root, with stderr marked as the journal's."""

    EXTRA_FLAGS = ""

    def __init__(self, root):
        super().__init__(root.enter, root.path, root.path)

    def moved(self, text):
        return text

    def environment(self):
        return ["NOTIFY_SOCKET=/notify", "/bin/sh", "-c", f'{MARK_JOURNAL}; exec "$@"', "-"]

    @contextmanager
    def journaled(self, entries):
        """Start and stop it. entries gets the priority and text of what the journal would hold."""
        with ExitStack() as stack:
            inputs = []
            for name in ("dev/log", "run/systemd/journal/socket"):
                (self.root / name).parent.mkdir(parents=True, exist_ok=True)
                (self.root / name).unlink(missing_ok=True)
                inputs.append(stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)))
                inputs[-1].bind(str(self.root / name))
            received = {each: [] for each in inputs}
            done = threading.Event()

            def receive():
                """A full socket would block the service."""
                while (ready := select.select(inputs, [], [], 0.01)[0]) or not done.is_set():
                    for each in ready:
                        received[each].append(each.recv(1 << 16).decode())

            with ThreadPoolExecutor() as pool:
                receiver = pool.submit(receive)
                try:
                    with self.started() as main:
                        yield
                        main.terminate()
                finally:
                    done.set()
                receiver.result()

        syslog, native = received.values()
        for line in main.log().splitlines():
            priority, text = re.fullmatch(r"(?:<(\d)>)?(.*)", line).groups("6")
            entries.append((int(priority), text))
        for message in syslog:
            priority, text = re.match(r"<(\d+)>.*?\]?: (.*)", message).groups()
            entries.append((int(priority) % 8, text))
        for message in native:
            if found := re.match(r"MESSAGE=(.*)\nPRIORITY=(\d)", message):
                entries.append((int(found[2]), found[1]))
