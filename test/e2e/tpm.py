# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A swtpm of one's own, and a bus in front of it for the faults that swtpm never has."""

import hashlib
import hmac
import re
import select
import socket
import struct
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from enum import IntEnum

from harness.nvme import LOOPBACK
from harness.process import TIMEOUT, Process, wait_for

INDEX = "0x1500020"
HEADER = struct.Struct(">HII")
# Of a read of a record: the caller's nonce; and the parameters, the TPM's nonce and its attributes.
READ_COMMAND, READ_ANSWER = struct.Struct("28x32s"), struct.Struct("14x514s2x32sc34x")
# The first byte of the session's handle, in a read.
SESSION_KIND, POLICY_SESSION = 22, 3
NO_SESSIONS = 0x8001
RC_EXCLUSIVE, RC_NV_SPACE, RC_HANDLE_1, RC_NV_RATE = 0x121, 0x14B, 0x18B, 0x920


class Command(IntEnum):
    UNDEFINE = 0x122
    DEFINE = 0x12A
    CREATE_PRIMARY = 0x131
    WRITE = 0x137
    CHANGE_AUTH = 0x13B
    READ = 0x14E
    CONTEXT_LOAD = 0x161
    CONTEXT_SAVE = 0x162
    FLUSH = 0x165
    READ_PUBLIC = 0x169
    GET_CAPABILITY = 0x17A
    GET_RANDOM = 0x17B


# Those that wear the TPM's memory.
CHANGES = {Command.UNDEFINE, Command.DEFINE, Command.WRITE, Command.CHANGE_AUTH}


def code_of(message):
    return HEADER.unpack_from(message)[2]


def refusal(code):
    return HEADER.pack(NO_SESSIONS, HEADER.size, code)


def bare(code, parameters):
    """A command without sessions."""
    return HEADER.pack(NO_SESSIONS, HEADER.size + len(parameters), code) + parameters


class Endpoint:
    tcti = ""

    def uri(self, index=INDEX):
        return f"tpm2:{index}?tcti={self.tcti}"


class Tpm(Endpoint):
    """Running when the constructor returns. Its state is in the folder."""

    def __init__(self, folder):
        self.folder = folder / "tpm"
        self.folder.mkdir()
        self.socket = self.folder / "socket"
        self.tcti = f"swtpm:path={self.socket}"
        self.power_on()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.power_off()

    def power_on(self, flags="not-need-init,startup-clear"):
        self.socket.unlink(missing_ok=True)
        argv = [
            "swtpm", "socket", "--tpm2", "--tpmstate", f"dir={self.folder}", "--flags", flags,
            "--server", f"type=unixio,path={self.socket}",
            "--ctrl", f"type=unixio,path={self.socket}.ctrl",
        ]  # fmt: skip
        self.process = Process(argv, self.folder)
        wait_for(self._listens, "swtpm to start")

    def power_off(self):
        """With no TPM2_Shutdown, as in a power cut."""
        self.process.kill()

    def power_cycle(self):
        self.power_off()
        self.power_on()

    def tool(self, name, *args, stdin=b""):
        """Run one of tpm2-tools, and return its output. Raises CalledProcessError."""
        argv = [f"tpm2_{name}", f"--tcti={self.tcti}", *args]
        return subprocess.run(
            argv, input=stdin, capture_output=True, check=True, timeout=TIMEOUT
        ).stdout

    def handles(self, kind):
        return re.findall(r"0x\w+", self.tool("getcap", f"handles-{kind}").decode())

    def record(self):
        return self.tool("nvread", "--hierarchy=o", "--size=512", INDEX)

    def forge(self, record):
        """As the TPM's owner, make an index of the same shape, with no password."""
        public = self.tool("nvreadpublic", INDEX).decode()
        policy = self.folder / "policy"
        policy.write_bytes(bytes.fromhex(re.search(r"policy: (\w+)", public)[1]))
        attributes = "authwrite|writeall|authread|policyread|ownerread|no_da"
        self.tool("nvundefine", INDEX)
        self.tool("nvdefine", "--size=512", "-a", attributes, "-L", policy, INDEX)
        self.tool("nvwrite", "--input=-", INDEX, stdin=record)
        assert self.tool("nvreadpublic", INDEX).decode() == public

    def failed_tries(self):
        """What counts towards a lockout."""
        properties = self.tool("getcap", "properties-variable").decode()
        return int(re.search(r"TPM2_PT_LOCKOUT_COUNTER: (\w+)", properties)[1], 16)

    def exchange(self, request, channel=""):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT)
            connection.connect(f"{self.socket}{channel}")
            connection.sendall(request)
            return connection.recv(4096)

    def _listens(self):
        self.process.check_running()
        with suppress(FileNotFoundError, ConnectionError), socket.socket(socket.AF_UNIX) as probe:
            probe.connect(str(self.socket))
            return True
        return False


class Bus(Endpoint):
    """Serves a Tpm over TCP. traffic lists each command that was passed on, with its answer."""

    def __init__(self, tpm):
        self.traffic = []
        self._tpm = tpm
        self._rule = self.forward
        self._sockets = ExitStack()
        self._commands, self._control = wait_for(self._listen, "two ports in a row")
        self._stop, self._stopped = map(self._sockets.enter_context, socket.socketpair())
        self.tcti = f"swtpm:host={LOOPBACK},port={self._commands.getsockname()[1]}"
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.close()
        self._thread.join(TIMEOUT)
        self._sockets.close()

    def forward(self, command):
        answer = self._tpm.exchange(command)
        self.traffic.append((command, answer))
        return answer

    def changes(self):
        return [code_of(command) for command, _ in self.traffic if code_of(command) in CHANGES]

    @contextmanager
    def answering(self, rule):
        """Meanwhile rule(command) gives each answer. With b"" the connection is dropped."""
        self._rule = rule
        try:
            yield
        finally:
            self._rule = self.forward

    @contextmanager
    def holding_back(self, code):
        """Lists the first such command, which is not passed on. Its session stays in the TPM."""

        def hold(command):
            if not held and code_of(command) == code:
                held.append(command)
            return b"" if held else self.forward(command)

        held = []
        with self.answering(hold):
            yield held

    def forging_load(self, record):
        """Each load and each peek finds this record. Their policy sessions have no key."""

        def forge(command):
            answer = self.forward(command)
            if code_of(command) != Command.READ or command[SESSION_KIND] != POLICY_SESSION:
                return answer
            (own_nonce,) = READ_COMMAND.unpack_from(command)
            found, tpm_nonce, attributes = READ_ANSWER.unpack(answer)
            forged = found[:2] + record
            digest = hashlib.sha256(struct.pack(">II", 0, Command.READ) + forged).digest()
            mac = hmac.digest(b"", digest + tpm_nonce + own_nonce + attributes, "sha256")
            return answer.replace(found, forged)[: -len(mac)] + mac

        return self.answering(forge)

    def _listen(self):
        """The TCTI looks for the control channel on the next port.

        With SO_REUSEADDR this could take a port that another test has reserved.
        """
        first, second = (self._sockets.enter_context(socket.socket()) for _ in range(2))
        first.bind((LOOPBACK, 0))
        with suppress(OSError, OverflowError):
            second.bind((LOOPBACK, first.getsockname()[1] + 1))
            first.listen()
            second.listen()
            return first, second
        return None

    def _serve(self):
        listeners = [self._stopped, self._commands, self._control]
        while (ready := select.select(listeners, [], [])[0][0]) is not self._stopped:
            # Either end may be gone, and then the other sees its connection close.
            with suppress(OSError), ready.accept()[0] as client:
                if not (request := client.recv(4096)):
                    continue
                if ready is self._control:
                    client.sendall(self._tpm.exchange(request, ".ctrl"))
                else:
                    client.sendall(self._rule(request))
