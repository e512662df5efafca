#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pac_rpc: SPDK's rpc.py, with the bdev_pac commands loaded. Both are installed beside it."""

import runpy
import sys

if __name__ == "__main__":
    # Compiled files would stay behind when the package is removed.
    sys.dont_write_bytecode = True
    sys.argv[1:1] = ["--plugin", "bdev_pac_rpc"]
    runpy.run_module("spdk.spdk_rpc", run_name="__main__")
