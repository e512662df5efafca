# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# pac_disk, the small target behind "pacctl open".

# What pacctl has too.
DISK_SHARED_OBJS = $(call objs,$(VARIANT),app/common/disk_device.c app/common/disk_state.c)
DISK_SHARED_LIBS = $(shell pkg-config --libs libnl-genl-3.0) -lkeyutils
$(BUILD)/obj/%/app/common/disk_device.o: PAC_CFLAGS += $(shell pkg-config --cflags libnl-genl-3.0)

DISK_OBJS := $(call objs,$(VARIANT),$(sort $(wildcard app/pac_disk/*.c)))
$(DISK_OBJS) $(DISK_SHARED_OBJS): PAC_CFLAGS += -Wno-unused-parameter
$(DISK_OBJS): PAC_CFLAGS += $(SPDK_CFLAGS)

all: $(BUILD)/bin/pac_disk

$(BUILD)/bin/pac_disk: $(DISK_OBJS) $(DISK_SHARED_OBJS) $(APP_OBJS) $(MODULE_LIB)
	$(call link,$(VARIANT),$(APP_LDFLAGS) $(DISK_SHARED_LIBS) \
		$(call spdk_link_lean,spdk_event spdk_event_bdev spdk_bdev_aio spdk_env_dpdk $(MODULE_PACKAGES)))
