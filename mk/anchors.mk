# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# What the end-to-end tests run against the servers that they start: the anchors' conformance
# suite, and a program that holds a lease. One has ASan and the other ThreadSanitizer.

test-e2e: $(BUILD)/unit/asan/lib/anchor/conformance_ut $(BUILD)/test/anchor_owner

$(BUILD)/test/anchor_owner: $(call objs,tsan,test/e2e/anchor_owner.c $(wildcard lib/anchor/*.c \
		lib/util/*.c lib/crypto/*.c))
	$(call link,tsan,$(PAC_LIBS))
