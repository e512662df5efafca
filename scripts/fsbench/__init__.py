# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The benchmark behind "make bench-pacfs". Each section measures, and returns Markdown tables."""
