# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# What the end-to-end tests of bad sectors preload.

test-e2e: $(BUILD)/test/libunreadable.so $(BUILD)/test/libleap.so

$(BUILD)/test/libunreadable.so: $(call objs,release,test/e2e/unreadable.c)
	$(call link,release,-shared)

$(BUILD)/test/libleap.so: $(call objs,release,test/e2e/leap.c)
	$(call link,release,-shared)
