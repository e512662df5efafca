# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Runs the unit of an unpacked package as systemd would, with every path moved under its root."""

import configparser
import re
import select
import shlex
import socket
from contextlib import contextmanager

from harness import jsonrpc
from harness.process import TIMEOUT, Process, wait_for
from installation import USER_ENV, harness_env

UNIT = "lib/systemd/system/pac_tgt.service"
# A shell command that says what systemd says to a service whose stderr is the journal.
MARK_JOURNAL = "export JOURNAL_STREAM=$(stat -Lc %d:%i /proc/self/fd/2)"
DIRECTORIES = {"Configuration": "etc", "State": "var/lib", "Runtime": "run"}


class Service:
    """The package is in programs. What it keeps in /etc, /var and /run goes under root.

    Each command line starts with enter.
    """

    # Other tests' targets run on the same cores, and one that is killed leaves its trace.
    EXTRA_FLAGS = " --disable-cpumask-locks --num-trace-entries=0"

    def __init__(self, enter, programs, root):
        unit = configparser.ConfigParser(interpolation=None)
        unit.read(programs / "usr" / UNIT)
        self.settings = unit["Service"]
        self.root = root
        self._programs = programs
        self._enter = enter
        for kind, parent in DIRECTORIES.items():
            mode = int(self.settings[f"{kind}DirectoryMode"], 8)
            folder = root / parent / self.settings[f"{kind}Directory"]
            folder.mkdir(mode, parents=True, exist_ok=True)

    def moved(self, text):
        text = re.sub(r"(?<![\w/])/(?=(etc|var|run)/)", f"{self.root}/", text)
        return re.sub(r"(?<![\w/])/(?=usr/)", f"{self._programs}/", text)

    def shell(self, commands):
        path = f"PATH={self._programs}/usr/bin:{USER_ENV['PATH']}"
        return [*self._enter, "env", path, "bash", "-ec", self.moved(commands)]

    def call(self, method, /, **params):
        return jsonrpc.call(self.root / "run/pac/rpc.sock", method, params, TIMEOUT)

    def environment(self):
        """The arguments of env, before the command."""
        variables = {**harness_env(), "NOTIFY_SOCKET": self.root / "notify"}
        return [f"{name}={value}" for name, value in variables.items()]

    @contextmanager
    def started(self):
        """Yields the main process once it has said that it is ready."""
        assert self.settings["Type"] == "notify"
        address = self.root / "notify"
        address.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.bind(str(address))
            argv = [*self._enter, "env", "-i", *self.environment(), *self._command()]
            with Process(argv, "/") as main:

                def notified():
                    main.check_running()
                    return select.select([manager], [], [], 0)[0]

                wait_for(notified, "the service to be ready")
                assert manager.recv(100) == b"READY=1"
                yield main

    def _command(self):
        defaults = self._programs / self.settings["EnvironmentFile"].removeprefix("-/")
        words = shlex.split(f"{self.settings['Environment']}\n{defaults.read_text()}", True)
        flags = dict(word.split("=", 1) for word in words)["PAC_TGT_FLAGS"] + self.EXTRA_FLAGS
        return shlex.split(self.moved(self.settings["ExecStart"]).replace("$PAC_TGT_FLAGS", flags))
