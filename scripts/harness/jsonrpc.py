# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A JSON-RPC client that keeps an error's code, which SPDK's own client folds into text."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Any


class RpcError(Exception):
    def __init__(self, method: str, code: int, message: str) -> None:
        super().__init__(f"{method}: {message} ({code})")
        self.code = code
        self.message = message


class Request:
    """A call that has been sent, on a connection of its own, so that calls may overlap."""

    def __init__(self, address: Path, method: str, params: dict[str, Any], timeout: float) -> None:
        request: dict[str, Any] = {"jsonrpc": "2.0", "id": 1, "method": method}
        if params:
            request["params"] = params
        self._method = method
        with ExitStack() as on_failure:
            self._socket = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            self._socket.settimeout(timeout)
            self._socket.connect(str(address))
            self._socket.sendall(json.dumps(request).encode())
            on_failure.pop_all()

    def abandon(self) -> None:
        self._socket.close()

    def result(self) -> Any:
        # SPDK ends each reply with the only newline in it.
        with self._socket, self._socket.makefile("rb") as replies:
            line = replies.readline()
        if not line:
            raise ConnectionError(f"{self._method}: the target closed the connection")
        reply = json.loads(line)
        if "error" in reply:
            raise RpcError(self._method, reply["error"]["code"], reply["error"]["message"])
        return reply["result"]


def call(address: Path, method: str, params: dict[str, Any], timeout: float) -> Any:
    return Request(address, method, params, timeout).result()
