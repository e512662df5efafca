# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The command-line tool. It links the engine, and nothing of SPDK but its crypto libraries.

PACCTL_OBJS := $(call objs,$(VARIANT),$(sort $(wildcard app/pacctl/*.c)))

# Its tables of functions have fixed signatures.
$(PACCTL_OBJS): PAC_CFLAGS += -Wno-unused-parameter

all: $(BUILD)/bin/pacctl

$(BUILD)/bin/pacctl: $(PACCTL_OBJS) $(call objs,$(VARIANT),$(POSIX_SRCS)) $(call lib_objs,$(VARIANT)) \
		$(DISK_SHARED_OBJS)
	$(call link,$(VARIANT),$(PAC_LIBS) $(DISK_SHARED_LIBS) -ljson-c -luuid -lblkid -lmagic -lnbd)

.PHONY: test-devices golden

test-devices: all test-apps | pkgdep-test ## Test pacctl on loop devices, which needs root
	$(Q)cd test/e2e && $(run_python) -m pytest pacctl_devices.py

golden: all ## Add the volumes and stores that test/golden lacks
	$(Q)PYTHONPATH=scripts:test/e2e $(run_python) -B test/golden/make_volumes.py
	$(Q)PYTHONPATH=scripts:test/e2e $(run_python) -B test/golden/make_stores.py
