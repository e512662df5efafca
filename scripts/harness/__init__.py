# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Drives the built product from outside, for the demo, the benchmarks and the end-to-end tests."""
