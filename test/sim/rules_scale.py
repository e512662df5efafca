# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""The rules for large volumes."""

from rules import Rule

SCALE_RULES: list[Rule] = []
