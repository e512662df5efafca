# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The Linux guest that the end-to-end tests boot: Debian's kernel and a small initramfs.

GUEST := $(BUILD)/guest
GUEST_SOURCE := test/e2e/guest

.PHONY: guest
guest: $(GUEST)/initramfs ## Build the Linux guest of the end-to-end tests
test-e2e: guest

$(GUEST)/debian/vmlinuz: $(GUEST_SOURCE)/get_packages.sh | pkgdep-guest
	$(call say,GET,$@)
	$(Q)$< $(@D)

$(GUEST)/scribble: $(call objs,release,$(GUEST_SOURCE)/scribble.c)
	$(call link,release,-static)

$(GUEST)/initramfs: $(addprefix $(GUEST_SOURCE)/,make_initramfs.sh init.sh serve.sh) \
		$(GUEST)/debian/vmlinuz $(GUEST)/scribble | pkgdep-guest
	$(call say,PACK,$@)
	$(Q)$< $(GUEST)/debian $(GUEST)/scribble > $@
