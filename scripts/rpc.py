#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""SPDK's rpc.py, with the bdev_pac commands loaded."""

import runpy
import sys

from harness.paths import stock_rpc


def main() -> None:
    script, packages = stock_rpc()
    # The plugin is found beside this file, whose folder is on the path already.
    sys.path.insert(1, str(packages))
    sys.argv[1:1] = ["--plugin", "bdev_pac_rpc"]
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main()
