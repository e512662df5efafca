# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A Debian guest with systemd, a TPM and the package, which runs the steps of docs/guest.md."""

import hashlib
import json
import os
import re
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness.paths import BUILD, SCRIPTS
from harness.process import TIMEOUT, Process, wait_for
from installation import TOP, run
from minimal import CACHE
from vm import GUEST_TIMEOUT, KERNEL_ARGUMENTS, GuestError, Machine

PAGE = (TOP / "docs/guest.md").read_text()
STEPS = dict(re.findall(r"<!-- step: (\S+) -->\n```sh\n(.*?)```", PAGE, re.DOTALL))
SOURCES = ["make_debian.sh", "serve.sh", "serve.service"]
# QEMU translates a program anew for each address that it is loaded at.
QUICKER = "norandmaps mitigations=off init_on_alloc=0 8250.nr_uarts=2"
DEBIAN_12, DEBIAN_13 = "bookworm", "trixie"


def make_package(folder):
    version = run(BUILD / "bin/pacctl", "--version").split()[1]
    package = folder / f"bdev-pac_{version}_amd64.deb"
    env = {"PAC_BUILD": str(BUILD), "PYTHONPATH": str(SCRIPTS)}
    script = TOP / "packaging/deb.py"
    run(sys.executable, "-B", script, version, package, env=env, timeout=10 * TIMEOUT)
    return package


def cached_image(package):
    """Made once for each recipe and list of dependencies."""
    source = Path(__file__).parent / "guest"
    depends = run("dpkg-deb", "--field", package, "Depends").strip()
    recipe = "".join((source / name).read_text() for name in SOURCES) + depends
    image = CACHE / f"guest-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if not image.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            made = Path(scratch, "image")
            run(source / SOURCES[0], made, depends, env=os.environ, timeout=20 * TIMEOUT)
            made.rename(image)
    return image


class DebianGuest(ExitStack):
    """Its disks and its TPM last from one boot to the next. It has no network.

    The disks are /dev/vdb and up, in the order given. Closing it kills what it has started.
    """

    def __init__(self, folder, disks, memory_mib=512):
        super().__init__()
        self.folder, self._disks, self._memory_mib = folder, disks, memory_mib
        self._package = make_package(folder)
        self._image = cached_image(self._package)
        self._power = self.enter_context(ExitStack())
        self.machine = None
        (folder / "tpm").mkdir()
        backing = ["-b", self._image / "root.img", "-F", "raw"]
        run("qemu-img", "create", "-f", "qcow2", *backing, folder / "root.qcow2")

    def boot(self, kernel=DEBIAN_12):
        """Returns systemd's verdict on the boot, such as "running"."""
        self.cut_power()
        for name in ("shell.sock", "tpm.sock"):
            (self.folder / name).unlink(missing_ok=True)
        swtpm = "swtpm socket --tpm2 --tpmstate dir=tpm --ctrl type=unixio,path=tpm.sock"
        self._power.enter_context(Process(swtpm.split(), self.folder))
        wait_for((self.folder / "tpm.sock").exists, "swtpm to start")
        self.machine = Machine(self._power, self.folder, lambda: self._launch(kernel))
        return self.run("systemctl is-system-running --wait || true")

    def _launch(self, kernel):
        drives = [f"file={disk},format=raw,discard=unmap" for disk in self._disks]
        drives = ["file=root.qcow2", *drives, f"file={self._package},format=raw,readonly=on"]
        argv = [
            "qemu-system-x86_64", "-accel", "tcg", "-cpu", "Westmere", "-m", str(self._memory_mib),
            "-nodefaults", "-display", "none", "-no-reboot",
            "-kernel", self._image / f"vmlinuz-{kernel}",
            "-initrd", self._image / f"initrd-{kernel}",
            "-append", f"{KERNEL_ARGUMENTS} {QUICKER} systemd.show_status=yes",
            "-serial", "stdio", "-serial", "unix:shell.sock",
            "-qmp", "unix:qmp.sock,server=on,wait=off", "-device", "virtio-rng-pci",
            "-chardev", "socket,id=tpm,path=tpm.sock", "-tpmdev", "emulator,id=tpm,chardev=tpm",
            "-device", "tpm-crb,tpmdev=tpm",
            *(word for drive in drives for word in ("-drive", f"{drive},if=virtio")),
        ]  # fmt: skip
        return self._power.enter_context(Process(argv, self.folder))

    def run(self, script):
        return self.machine.run(script)

    def start(self, commands):
        return self.machine.start(commands)

    def step(self, name):
        return self.run(f"cd /root; {STEPS[name]}")

    def refusal(self, command):
        """The exit status and the output of a command that must fail."""
        output = self.run(f"{{ {command}; }} 2>&1 && echo 0 || echo $?")
        text, _, status = output.rpartition("\n")
        if status == "0":
            raise GuestError(f"this has succeeded: {command}\n{text}")
        return int(status), text

    def device(self, disk):
        return f"/dev/vd{chr(ord('b') + [*self._disks, self._package].index(disk))}"

    def install(self):
        device = self.device(self._package)
        self.run(f"head -c {self._package.stat().st_size} {device} > /root/{self._package.name}")
        self.step("install")

    def console(self):
        """This boot's, with no colours."""
        return re.sub(r"\x1b\[[0-9;]*m", "", self.machine.qemu.log())

    def cut_power(self):
        self._power.close()

    def shut_down(self):
        self.run("systemd-run --quiet --property DefaultDependencies=no systemctl poweroff")
        self.machine.qemu.wait(GUEST_TIMEOUT)
        self._power.close()

    def _ask_qemu(self, command, **arguments):
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(self.folder / "qmp.sock"))
            request = json.dumps({"execute": command, "arguments": arguments, "id": 1})
            monitor.sendall(f'{{"execute":"qmp_capabilities"}}{request}'.encode())
            return next(each for each in map(json.loads, monitor.makefile()) if "id" in each)[
                "return"
            ]

    def resize(self, disk):
        device = f"virtio{1 + self._disks.index(disk)}"
        self._ask_qemu("block_resize", device=device, size=disk.stat().st_size)

    def bytes_written(self, disk):
        """What the host has been given to write to a disk, since the boot."""
        return self._ask_qemu("query-blockstats")[1 + self._disks.index(disk)]["stats"]["wr_bytes"]
