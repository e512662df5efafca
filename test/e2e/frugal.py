# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What makes an SPDK process cheap enough to run beside others."""

from harness.paths import BUILD

# The environment of a process whose idle reactors nap: see nap.c.
NAP = {"LD_PRELOAD": str(BUILD / "test" / "libnap.so")}
# Filling the default pool takes a third of the time to start.
FEW_MESSAGES = "--msg-mempool-size=16383"


def frugal(*, spin=False, env=None, flags=(), **options):
    """Completes the options of a Target. With spin, its reactors never nap."""
    env = dict(env or {})
    if not spin:
        env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')} {NAP['LD_PRELOAD']}".strip()
    # A config file replaces the small pools.
    options.setdefault("memory_mib", 1024 if "config_file" in options else 512)
    return {"env": env, "flags": [FEW_MESSAGES, *flags], **options}
