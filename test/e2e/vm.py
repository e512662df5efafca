# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A Linux guest under QEMU, booted by a step of docs/deploy.md. guest/serve.sh is the other end."""

import base64
import itertools
import select
import socket

from deployment import STEPS
from harness.nvme import LOOPBACK
from harness.paths import BUILD
from harness.process import TIMEOUT, wait_for

# An emulated CPU that shares a core with spinning reactors can be very slow.
GUEST_TIMEOUT = 4 * TIMEOUT

# Where the guest finds the target's port. It can reach nothing else.
FORWARDED_ADDRESS = "10.0.2.100"

# The kernel's check of its timer can fail on a loaded host.
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests"


class GuestError(Exception):
    pass


class Machine:
    """A QEMU that runs guest/serve.sh, and has booted when the constructor returns.

    launch() starts it, with its second serial port on shell.sock in the folder.
    """

    def __init__(self, stack, folder, launch):
        self._job_ids = itertools.count()
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(folder / "shell.sock"))
            listener.listen()
            self.qemu = launch()
            self._await(listener)
            self._shell = stack.enter_context(listener.accept()[0])
        # UEFI firmware prints on this port too, but ends its lines with a carriage return.
        self._receive(b"0\n")

    def run(self, script, timeout=GUEST_TIMEOUT):
        """Return a shell script's output. Its first failed command raises GuestError."""
        self._shell.sendall(base64.b64encode(script.encode()) + b"\n")
        self._await(self._shell, timeout)
        return self._reply(script)

    def start(self, commands):
        """Run commands in the background. Returns a function that waits, and raises like run()."""
        job = f"/tmp/job{next(self._job_ids)}"
        self.run(f"(set +e; (set -e; {commands}); echo $? > {job}.status) > {job}.log 2>&1 &")
        finish = f"until [ -s {job}.status ]; do sleep 0.1; done; cat {job}.log"
        return lambda: self.run(f"{finish}; exit $(cat {job}.status)")

    def _receive(self, end):
        data = b""
        while not data.endswith(end):
            self._await(self._shell)
            data += self._shell.recv(1 << 16)
        return data

    def _reply(self, script):
        status, _, encoded = self._receive(b"\n").partition(b" ")
        output = base64.b64decode(encoded).decode(errors="replace")
        if int(status) != 0:
            raise GuestError(f"status {int(status)} from:\n{script}\nwhich printed:\n{output}")
        return output.strip()

    def _check_running(self):
        self.qemu.check_running()

    def _await(self, sock, timeout=GUEST_TIMEOUT):
        def readable():
            self._check_running()
            return select.select([sock], [], [], 0.1)[0]

        try:
            wait_for(readable, "the guest", timeout)
        except TimeoutError:
            # A late reply would be taken for the next script's.
            self.qemu.kill()
            raise self.qemu.error("did not answer") from None


class Guest(Machine):
    """Booted when the constructor returns, and killed with its deployment.

    boot_disk is a file in the deployment's folder, which the guest sees as /dev/vda.
    """

    def __init__(self, deployment, step, boot_disk, more_flags=()):
        self.deployment = deployment
        folder, port = deployment.folder, deployment.settings["PORT"]
        # The page splits its settings at spaces, so each file is named from within the folder.
        (folder / "guest").symlink_to(BUILD / "guest")
        # Given an address, QEMU would forward one connection only. A command serves each anew.
        # Its messages would go to the guest too.
        relay = f"socat - TCP:{LOOPBACK}:{port},nodelay 2> /dev/null"
        (folder / "relay").write_text(f"#!/bin/sh\nexec {relay}\n")
        (folder / "relay").chmod(0o700)
        flags = [
            "-accel tcg -nodefaults -display none -no-reboot",
            "-kernel guest/debian/vmlinuz -initrd guest/initramfs",
            "-readconfig guest.conf -serial stdio -serial unix:shell.sock",
            f"-drive file={boot_disk.name},format=raw,if=virtio,readonly=on",
            f"-netdev user,id=net,restrict=on,guestfwd=tcp:{FORWARDED_ADDRESS}:{port}-cmd:./relay",
            "-device virtio-net-pci,netdev=net,romfile=",
            *more_flags,
        ]
        (folder / "guest.conf").write_text(f'[machine]\nappend = "{KERNEL_ARGUMENTS}"\n')

        super().__init__(deployment, folder, lambda: deployment.spawn(step, VM=" ".join(flags)))

    def run_step(self, step, **settings):
        overrides = {"PATH": "/bin", "ADDRESS": FORWARDED_ADDRESS, **settings}
        self.run(self.deployment.script(STEPS[step], **overrides))

    def _check_running(self):
        super()._check_running()
        # The guest would wait for ever for a target that has died.
        if not self.deployment.target.stopped:
            self.deployment.target.check_running()
