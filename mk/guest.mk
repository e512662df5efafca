# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The Linux guest that the end-to-end tests boot: Debian's kernel and a small initramfs.

GUEST := $(BUILD)/guest
GUEST_SOURCE := test/e2e/guest

.PHONY: guest bench-guest
bench-guest: all | pkgdep-test pkgdep-guest pkgdep-install pkgdep-deb pkgdep-test-install ## Compare a volume with LUKS2 in a Debian guest
	$(Q)PYTHONPATH=scripts $(run_python) -B test/e2e/bench_guest.py $(ARGS)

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
