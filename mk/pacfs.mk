# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The file system. Like pacctl, it links nothing of SPDK but its crypto libraries.

PACFS_OBJS := $(call objs,$(VARIANT),$(sort $(wildcard app/pacfs/*.c)))
fs_objs = $(call objs,$(1),$(FS_SRCS) $(POSIX_SRCS)) $(call lib_objs,$(1))

# libfuse's callbacks have fixed signatures.
$(PACFS_OBJS): PAC_CFLAGS += $(shell pkg-config --cflags fuse3) -DFUSE_USE_VERSION=312 \
	-Wno-unused-parameter

all: $(BUILD)/bin/pacfs

$(BUILD)/bin/pacfs: $(PACFS_OBJS) $(call fs_objs,$(VARIANT))
	$(call link,$(VARIANT),$(PAC_LIBS) $(shell pkg-config --libs fuse3))

.PHONY: bench-pacfs
run_fsbench = PYTHONPATH=scripts $(run_python) -m fsbench

bench-pacfs: $(BUILD)/bin/pacfs | pkgdep-bench ## Measure pacfs beside gocryptfs and CryFS; see ARGS
	$(Q)$(run_fsbench) $(ARGS)
