# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The program that prints the tables of options and statistics for test/e2e/test_declarations.py.

DECLARATIONS_OBJS := $(call objs,release,test/e2e/declarations.c)

# It uses only the table of the module's source that it includes, so the linker can drop the code
# that needs SPDK.
$(DECLARATIONS_OBJS): PAC_CFLAGS += $(SPDK_CFLAGS) -Imodule/bdev/pac -ffunction-sections
DECLARATIONS_LDFLAGS = -Wl,--gc-sections $(PAC_LIBS)

test-apps: $(BUILD)/test/declarations

$(BUILD)/test/declarations: $(DECLARATIONS_OBJS) $(call lib_objs,release)
	$(call link,release,$(DECLARATIONS_LDFLAGS))
