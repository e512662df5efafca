# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""The rules for surviving a bad sector."""

from rules import Rule

SECTOR_RULES: list[Rule] = []
