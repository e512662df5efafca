# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Where the build and its SPDK are. PAC_BUILD names the folder of a "make BUILD=DIR"."""

import os
import sys
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("PAC_BUILD", SCRIPTS.parent / "build")).absolute()
PAC_TGT = BUILD / "bin" / "pac_tgt"


def spdk_dir() -> Path:
    """The SPDK that make built against: a built tree or an installed prefix."""
    record = BUILD / "spdk_dir"
    if not record.exists():
        sys.exit(f"nothing is built yet: run make in {SCRIPTS.parent}")
    return Path(os.fsdecode(record.read_bytes().rstrip(b"\n")))


def stock_rpc() -> tuple[Path, Path]:
    """SPDK's own rpc.py, and the folder that holds the package that it imports."""
    spdk = spdk_dir()
    if (spdk / "scripts" / "rpc.py").exists():
        return spdk / "scripts" / "rpc.py", spdk / "python"
    installed = sorted(spdk.glob("lib*/python3*/*-packages/spdk/spdk_rpc.py"))
    if not installed:
        sys.exit(f"{spdk} has no rpc.py: install SPDK's Python package under that prefix")
    return installed[-1], installed[-1].parent.parent
