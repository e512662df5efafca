# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The reader of a view that the end-to-end tests can hold at any step. It has pacctl's own client.

test-e2e: $(BUILD)/test/view_reader

$(BUILD)/test/view_reader: $(call objs,$(VARIANT),test/e2e/view_reader.c $(POSIX_SRCS) \
		$(patsubst %,app/pacctl/%.c,view view_socket spill rpc report progress) \
		app/common/disk_state.c) $(call lib_objs,$(VARIANT))
	$(call link,$(VARIANT),$(PAC_LIBS) -ljson-c -luuid -lkeyutils)
