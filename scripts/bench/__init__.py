# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The benchmark behind "make bench".

sections, hard and sweeps say what to compare, in the terms of plan, and selection picks from them.
runner measures it, on a rig. results keeps the samples. tables and plots are made from those
alone, and from the papers' figures in published.
"""
