# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# What the end-to-end tests run inside SPDK: libraries to preload, and SPDK's bdevio.

PROBE_OBJS := $(call objs,release,test/e2e/probe.c)
NAP_OBJS := $(call objs,release,test/e2e/nap.c)
TRIPWIRE_OBJS := $(call objs,release,test/e2e/tripwire.c)
SPY_OBJS := $(call objs,release,test/e2e/spy.c)
STALL_OBJS := $(call objs,release,test/e2e/stall.c)
STRANGER_OBJS := $(call objs,release,test/e2e/stranger.c)
SLOW_DISCONNECT_OBJS := $(call objs,release,test/e2e/slow_disconnect.c)
BDEVIO_SOURCE = $(SPDK_ROOT)/test/bdev/bdevio/bdevio.c
BDEVIO_PACKAGES := spdk_event spdk_event_bdev spdk_env_dpdk spdk_bdev_modules spdk_keyring_modules

.PHONY: test-apps
test-e2e: test-apps
test-apps: $(BUILD)/test/libnap.so $(BUILD)/test/libtripwire.so $(BUILD)/test/libspy.so
test-apps: $(BUILD)/test/libstranger.so $(BUILD)/test/libslow_disconnect.so $(BUILD)/test/libstall.so
# An installed SPDK has no bdevio. Its tests then fail, and the others still run.
test-apps: $(BUILD)/test/libprobe.so $(if $(wildcard $(BDEVIO_SOURCE)),$(BUILD)/test/bdevio)

$(PROBE_OBJS) $(NAP_OBJS) $(TRIPWIRE_OBJS) $(SPY_OBJS) $(STALL_OBJS) $(STRANGER_OBJS) \
		$(SLOW_DISCONNECT_OBJS): \
	PAC_CFLAGS += $(SPDK_CFLAGS) -Wno-unused-parameter

$(BUILD)/test/libprobe.so: $(PROBE_OBJS)
	$(call link,release,-shared $(call spdk_link,spdk_bdev spdk_env_dpdk))

$(BUILD)/test/libnap.so: $(NAP_OBJS)
	$(call link,release,-shared)

$(BUILD)/test/libstall.so: $(STALL_OBJS)
	$(call link,release,-shared)

$(BUILD)/test/libtripwire.so: $(TRIPWIRE_OBJS)
	$(call link,release,-shared $(call spdk_link,spdk_bdev spdk_env_dpdk))

$(BUILD)/test/libspy.so: $(SPY_OBJS)
	$(call link,release,-shared $(call spdk_link,spdk_bdev spdk_env_dpdk))

$(BUILD)/test/libstranger.so: $(STRANGER_OBJS)
	$(call link,release,-shared $(call spdk_link,spdk_bdev spdk_env_dpdk))

$(BUILD)/test/libslow_disconnect.so: $(SLOW_DISCONNECT_OBJS)
	$(call link,release,-shared $(call spdk_link,spdk_env_dpdk))

# bdevio insists on CPUs 0 to 2. Without that line, --lcores can put its three reactors anywhere.
$(BUILD)/test/bdevio.c: $(SPDK_CONFIG)
	$(Q)mkdir -p $(@D)
	$(Q)sed '/opts.reactor_mask = /d' $(BDEVIO_SOURCE) > $@

$(BUILD)/test/bdevio: $(BUILD)/test/bdevio.c | pkgdep-test
	$(call say,CC,$(BDEVIO_SOURCE))
	$(Q)$(CC) -O1 -g -pthread -D_GNU_SOURCE $(SPDK_CFLAGS) -I$(SPDK_ROOT)/lib/bdev -o $@ $< \
		-lcunit $(call spdk_link,$(BDEVIO_PACKAGES))
