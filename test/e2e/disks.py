# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Disk images as the usual tools make them."""

import os
import subprocess

from harness import config

PATH = f"{os.environ['PATH']}:/usr/sbin"


def tool(*argv, **options):
    """What a command prints. It must succeed."""
    done = subprocess.run(argv, capture_output=True, env={**os.environ, "PATH": PATH}, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def convert(raw, packed, *options):
    """The name of packed ends in its format."""
    tool("qemu-img", "convert", "-f", "raw", "-O", packed.suffix[1:], *options, raw, packed)
    return packed


def partitioned(path, size, script, sector_size=512):
    """A raw disk with the table that a script for sfdisk describes."""
    config.sparse_file(path, size)
    (source := path.with_name("table")).write_text(script)
    tool("fdisk", f"--sector-size={sector_size}", path, input=f"I\n{source}\nw\n".encode())
    source.unlink()
    return path
