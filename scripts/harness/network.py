# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A network with only a loopback device, where a target may listen on any address in safety."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from .namespaces import empty_network
from .target import Target, unused_port

WILDCARD = "0.0.0.0"
# A second address of the private loopback device, from a range that is reserved for examples.
PUBLIC = "192.0.2.1"


@contextmanager
def private_network() -> Iterator[None]:
    """Holds the sockets and programs that this thread makes within the block. It needs root."""
    with empty_network():
        commands = f"link set lo up\naddress add {PUBLIC}/32 dev lo\n"
        subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
        yield


def export_to_network(target: Target, bdev: str, address: str = WILDCARD) -> tuple[int, str]:
    """Give a bdev's export one more listener, and return its port and the NQN.

    Only within private_network(). Hosts that connect afterwards may be remote, for all that the
    target knows.
    """
    port, nqn = unused_port(), target.export(bdev)[1]
    listener = {"trtype": "TCP", "traddr": address, "trsvcid": str(port)}
    target.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=listener)
    return port, nqn
