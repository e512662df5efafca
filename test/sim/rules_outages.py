# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""The rules for riding out an outage."""

from rules import Rule

OUTAGE_RULES: list[Rule] = []
