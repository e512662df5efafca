# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A volume's files and parameters, which outlast any one target."""

import errno
import os
from enum import IntEnum
from pathlib import Path
from typing import Any

from . import config
from .nvme import Disk
from .process import wait_for
from .target import Target


class Code(IntEnum):
    """The RPCs' error codes. Users' scripts depend on them, so they are not read from the C."""

    INVALID = -errno.EINVAL
    IO = -errno.EIO
    NO_DEVICE = -errno.ENODEV
    NAME_TAKEN = -errno.EEXIST
    BASE_CLAIMED = -errno.EPERM
    BASE_TOO_SMALL = -errno.ENOSPC
    BASE_NOT_BLANK = -errno.ENOTEMPTY
    UNSUPPORTED = -errno.ENOTSUP
    NOT_A_VOLUME = -errno.EMEDIUMTYPE
    NO_KEY = -errno.ENOKEY
    KEY_MALFORMED = -errno.EILSEQ
    WRONG_KEY = -errno.EKEYREJECTED
    HEADER = -errno.EBADMSG
    ROLLBACK = -errno.ESTALE
    IN_USE = -errno.EBUSY
    ANCHOR_MISSING = -errno.ENOENT
    ANCHOR_FOREIGN = -errno.EXDEV
    ANCHOR_TAKEN = -errno.EADDRINUSE
    ANCHOR_BEHIND = -errno.ETIME
    ANCHOR_DAMAGED = -errno.EUCLEAN
    ANCHOR_DOWN = -errno.EHOSTDOWN
    BAD_PAGE = -errno.EROFS
    UNFINISHED = -errno.EINPROGRESS
    BUSY = -errno.EAGAIN
    UNDECIDED = -errno.EALREADY
    DESTROYED = -errno.EIDRM
    READ_ONLY = -errno.EACCES
    NO_MEMORY = -errno.ENOMEM
    ANCHOR_MOVED = -errno.EREMCHG
    UNFENCED = -errno.ENOLCK
    CLIENTS = -errno.ENOTCONN
    CONFLICT = -errno.ENOTUNIQ
    SNAPSHOT = -errno.ETXTBSY
    THAWED = -errno.ETIMEDOUT


class Volume:
    """A key, a file anchor and a sparse image for the base, all in one folder.

    params go into every bdev_pac_create, and may be changed at any time.
    """

    target: Target

    def __init__(self, folder: Path, base_size: int, name: str = "pac", **params: Any) -> None:
        self.name = name
        self.base = f"{name}_base"
        self.key_name = f"{name}_key"
        self.image = config.sparse_file(folder / f"{name}.img", base_size)
        self.key = config.write_key(folder / f"{name}.key", os.urandom(32))
        self.anchor = folder / f"{name}.anchor"
        self.params: dict[str, Any] = {
            "name": name,
            "base_bdev_name": self.base,
            "key_name": self.key_name,
            "anchor": f"file:{self.anchor}",
            **params,
        }
        self._disks: list[Disk] = []

    def prerequisites(self) -> list[config.Call]:
        return [config.file_key(self.key_name, self.key), config.aio_bdev(self.base, self.image)]

    def create_call(self, **params: Any) -> config.Call:
        return config.call("bdev_pac_create", **{**self.params, **params})

    def attach(self, target: Target) -> None:
        """Give a target the key and the base. The methods below then use that target."""
        self.disconnect()
        self.target = target
        target.apply(*self.prerequisites())

    def detach(self) -> None:
        """Take the key and the base away again. The volume must be closed."""
        self.target.call("bdev_aio_delete", name=self.base)
        self.target.call("keyring_file_remove_key", name=self.key_name)

    def open(self, **params: Any) -> None:
        self.target.apply(self.create_call(**params))

    def format(self, **params: Any) -> None:
        self.open(format=True, **params)

    def close(self) -> None:
        self.disconnect()
        self.target.unexport(self.name)
        self.call("delete")

    def connect(self, queues: int = 1) -> Disk:
        """The connection ends with close(), attach() or disconnect()."""
        self._disks.append(self.target.connect(self.name, queues))
        return self._disks[-1]

    def disconnect(self) -> None:
        while self._disks:
            self._disks.pop().close()

    def call(self, verb: str, **params: Any) -> Any:
        """Make the RPC bdev_pac_VERB for this volume."""
        return self.target.call(f"bdev_pac_{verb}", name=self.name, **params)

    def seal(self) -> Any:
        return self.call("seal")

    def stats(self) -> Any:
        return self.call("get_stats")

    def await_task(self, task: str) -> Any:
        """Wait until "scrub" or "reencrypt" is not running, and return its progress."""
        wait_for(lambda: self.stats()[task]["state"] != "running", f"the end of the {task}")
        return self.stats()[task]

    def scrub(self, **params: Any) -> Any:
        self.call("scrub_start", **params)
        return self.await_task("scrub")
