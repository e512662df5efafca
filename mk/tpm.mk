# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The program with which the end-to-end tests make single calls of a TPM anchor.

test-e2e: $(BUILD)/test/anchor_call

$(BUILD)/test/anchor_call: $(call objs,asan,test/e2e/anchor_call.c) $(call lib_objs,asan)
	$(call link,asan,$(PAC_LIBS))
