# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Runs the commands of docs/deploy.md, where a comment gives each block the name of its step."""

import os
import re
import shlex
from contextlib import ExitStack

from frugal import NAP, frugal
from harness import config, jsonrpc
from harness.config import MIB
from harness.nvme import LOOPBACK
from harness.paths import PAC_TGT, SCRIPTS
from harness.process import TIMEOUT, Process, wait_for
from harness.target import Target, core_map, unused_port

PAGE = SCRIPTS.parent / "docs" / "deploy.md"
STEPS = dict(re.findall(r"<!-- step: (\S+) -->\n```sh\n(.*?)```", PAGE.read_text(), re.DOTALL))
SPDK_FLAGS = (
    "--no-huge --no-pci --disable-cpumask-locks --num-trace-entries=0 "
    f"--mem-size=1024 --lcores={core_map(1)}"
)


def await_answer(process, folder, probe):
    def answers():
        process.check_running()
        try:
            return jsonrpc.call(folder / "rpc.sock", probe, {}, TIMEOUT)
        except (FileNotFoundError, ConnectionError):
            return False

    wait_for(answers, "the target to start")


class Deployment(ExitStack):
    """A volume as the page makes it, not yet exported. Closing it kills all that it started.

    disk is the process that plays the NVMe disk, and image is its medium. driven_by says who
    drives that disk: "target", "kernel", or "process", which is then in driver.
    """

    def __init__(self, folder, options="", driven_by="target"):
        super().__init__()
        self._driven_by = driven_by
        self.folder = folder
        self.image = config.sparse_file(folder / "disk.img", 256 * MIB)
        self.settings = {
            "PATH": f"{PAC_TGT.parent}:{SCRIPTS}:{os.environ['PATH']}:/usr/sbin",
            "STATE": folder / "state",
            "RUN": folder / "run",
            "SPDK": SPDK_FLAGS,
            "BASE": "Nvme0n1",
            # With no timer, each seal has a cause that a test can name.
            "OPTIONS": f"--seal-interval-ms 0 {options}",
            "MEMORY": "256M",
            "ADDRESS": LOOPBACK,
            "NQN": "nqn.2026-01.io.spdk:deployed",
            "HOST_NQN": "nqn.2026-01.io.spdk:guest",
        }

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.settings["PORT"] = unused_port(self)
            self.run("key")
            attach = self._provide_disk()
            self.restart_target()
            self.run(*attach, "volume")
            on_failure.pop_all()
        return self

    def script(self, commands, **settings):
        """The commands, after what every shell needs. The arguments override settings."""
        values = {**self.settings, **settings}
        lines = [f"{name}={shlex.quote(str(value))}" for name, value in values.items()]
        return "\n".join([*lines, STEPS["shell"], commands])

    def run(self, *steps, **settings):
        self._shell("".join(STEPS[step] for step in steps), settings).wait()

    def spawn(self, step, env=None, **settings):
        """Start a step that is one command, which stays in the foreground."""
        return self._shell(f"exec {STEPS[step]}", settings, env)

    def restart_target(self):
        self.target = self.spawn("start", NAP)
        await_answer(self.target, self.settings["RUN"], "framework_wait_init")

    def call(self, method, /, **params):
        return jsonrpc.call(self.settings["RUN"] / "rpc.sock", method, params, TIMEOUT)

    def stats(self):
        return self.call("bdev_pac_get_stats", name="Pac0")

    def _provide_disk(self):
        """Returns the steps that attach it."""
        if self._driven_by == "kernel":
            self.settings["KERNEL_DISK"] = self.image
            return ["kernel-attach"]
        options = frugal(calls=[config.aio_bdev("disk", self.image)], flags=["--interrupt-mode"])
        self.disk = self.enter_context(Target(**options))
        port, nqn = self.disk.export("disk")
        self.settings["DISK"] = f"-t tcp -f ipv4 -a {LOOPBACK} -s {port} -n {nqn}"
        if self._driven_by == "target":
            return ["attach"]
        self.settings |= {
            "AS_DRIVER": "env",
            "DRIVER_RUN": self.folder,
            "DRIVER_SPDK": SPDK_FLAGS,
            "DRIVER_PORT": unused_port(self),
        }
        self.driver = self.spawn("driver-start", NAP)
        await_answer(self.driver, self.folder, "spdk_get_version")
        return ["driver-export", "attach"]

    def _shell(self, commands, settings, env=None):
        argv = ["bash", "-c", self.script(commands, **settings)]
        return self.enter_context(Process(argv, self.folder, env))
