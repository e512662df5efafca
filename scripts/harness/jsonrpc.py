# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A JSON-RPC client that keeps an error's code, which SPDK's own client folds into text."""

import json
import socket
from pathlib import Path
from typing import Any


class RpcError(Exception):
    def __init__(self, method: str, code: int, message: str) -> None:
        super().__init__(f"{method}: {message} ({code})")
        self.code = code
        self.message = message


def call(address: Path, method: str, params: dict[str, Any], timeout: float) -> Any:
    """Make one call on a connection of its own, so that threads may call at once."""
    request: dict[str, Any] = {"jsonrpc": "2.0", "id": 1, "method": method}
    if params:
        request["params"] = params
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(timeout)
        sock.connect(str(address))
        sock.sendall(json.dumps(request).encode())
        # SPDK ends each reply with the only newline in it.
        with sock.makefile("rb") as replies:
            line = replies.readline()
    if not line:
        raise ConnectionError(f"{method}: the target closed the connection")
    reply = json.loads(line)
    if "error" in reply:
        raise RpcError(method, reply["error"]["code"], reply["error"]["message"])
    return reply["result"]
