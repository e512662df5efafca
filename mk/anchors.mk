# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The end-to-end tests run the anchors' conformance suite against the servers that they start.

test-e2e: $(BUILD)/unit/asan/lib/anchor/conformance_ut
