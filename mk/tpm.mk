# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The program with which the end-to-end tests make single calls of a TPM anchor.

define anchor_call_rules
test-e2e: $(BUILD)/test/anchor_call_$(1)
$(BUILD)/test/anchor_call_$(1): $(call objs,$(1),test/e2e/anchor_call.c) $(call lib_objs,$(1))
	$$(call link,$(1),$$(PAC_LIBS))
endef
$(foreach name,release asan,$(eval $(call anchor_call_rules,$(name))))
