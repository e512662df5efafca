# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A pac_tgt of one's own: no hugepages, no PCI devices, and its own sockets."""

import itertools
import os
import socket
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import config, jsonrpc
from .nvme import LOOPBACK, Disk
from .paths import PAC_TGT
from .process import TIMEOUT, Process, wait_for

# Filling SPDK's default pools is most of its start-up time.
SMALL_POOLS = (
    config.call("iobuf_set_options", small_pool_count=2048, large_pool_count=512),
    config.call("bdev_set_options", bdev_io_pool_size=8191, bdev_auto_examine=False),
    config.call("iscsi_set_options", max_sessions=1, pdu_pool_size=512, data_out_pool_size=16,
                immediate_data_pool_size=16),
)  # fmt: skip

_until_exit = ExitStack()


def core_map(reactors: int) -> str:
    """Let every reactor use any CPU, so that their number need not fit the machine."""
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    return f"(0-{reactors - 1})@({cpus})"


def unused_port(holder: ExitStack = _until_exit) -> int:
    """A port that the kernel gives to no one else until the holder is closed.

    A server that sets SO_REUSEADDR, as SPDK does, can listen on it, also after a restart.
    """
    reservation = holder.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((LOOPBACK, 0))
    port: int = reservation.getsockname()[1]
    return port


class Target(Process):
    """Ready for RPCs when the constructor returns. Leaving a with block kills it.

    calls are made at start-up, and transport holds options for nvmf_create_transport. A
    config_file replaces both, and the small pools too. With keep_config, the target keeps
    that file current.
    """

    def __init__(
        self,
        calls: Iterable[config.Call] = (),
        *,
        reactors: int = 1,
        memory_mib: int = 1024,
        transport: Mapping[str, Any] | None = None,
        flags: Sequence[str] = (),
        program: Path = PAC_TGT,
        env: Mapping[str, str] | None = None,
        config_file: Path | None = None,
        keep_config: bool = False,
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="pac_tgt.")
        folder = Path(self._folder.name)
        self.socket = folder / "rpc.sock"
        self._exports: dict[str, str] = {}
        self._export_ids = itertools.count()
        self._reservation = ExitStack()
        self._port = 0

        # By default, each connection would wait up to 10 ms to be accepted.
        tcp_options = {"trtype": "TCP", "acceptor_poll_rate": 1000, **(transport or {})}
        tcp = config.call("nvmf_create_transport", **tcp_options)
        if config_file is None:
            config_file = config.write_config(folder / "config.json", [*SMALL_POOLS, tcp, *calls])
        argv: list[str | Path] = [
            program,
            "--no-huge",
            "--no-pci",
            "--disable-cpumask-locks",
            "--num-trace-entries=0",
            f"--mem-size={memory_mib}",
            f"--lcores={core_map(reactors)}",
            f"--rpc-socket={self.socket}",
            f"--keep-config={config_file}" if keep_config else f"--json={config_file}",
            *flags,
        ]
        super().__init__(argv, folder, env)
        with ExitStack() as on_failure:
            on_failure.push(self)
            wait_for(self._started, "the target to start")
            on_failure.pop_all()

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._reservation.close()
        self._folder.cleanup()

    def call(self, method: str, /, **params: Any) -> Any:
        """Make an RPC. An error in the reply raises RpcError."""
        try:
            return jsonrpc.call(self.socket, method, params, TIMEOUT)
        except OSError as cause:
            raise self.error(f"did not answer {method}") from cause

    def apply(self, *calls: config.Call) -> None:
        for call in calls:
            self.call(call["method"], **call["params"])

    def export(self, bdev: str) -> tuple[int, str]:
        """Export a bdev over NVMe/TCP unless it is already, and return the port and the NQN."""
        if bdev not in self._exports:
            nqn = f"nqn.2026-01.io.spdk:pac{next(self._export_ids)}"
            self._port = self._port or unused_port(self._reservation)
            address = {"trtype": "TCP", "traddr": LOOPBACK, "trsvcid": str(self._port)}
            self.call("nvmf_create_subsystem", nqn=nqn, allow_any_host=True, enable_nssr=True)
            self.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": bdev})
            self.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address)
            self._exports[bdev] = nqn
        return self._port, self._exports[bdev]

    def unexport(self, bdev: str) -> None:
        """Remove the bdev's export, if it has one."""
        if nqn := self._exports.pop(bdev, None):
            self.call("nvmf_delete_subsystem", nqn=nqn)

    def connect(self, bdev: str, queues: int = 1) -> Disk:
        return Disk(*self.export(bdev), queues)

    def _started(self) -> bool:
        self.check_running()
        try:
            return bool(jsonrpc.call(self.socket, "framework_wait_init", {}, TIMEOUT))
        except (FileNotFoundError, ConnectionError):
            return False
