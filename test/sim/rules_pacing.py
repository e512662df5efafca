# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""The rules for pacing seals and writes."""

from rules import Rule

PACING_RULES: list[Rule] = []
