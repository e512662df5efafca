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

# Each test/fs/*_ut.c is a CUnit program, on the disk and the anchor of test/fs/disk.c.
FS_TESTS := $(sort $(wildcard test/fs/*_ut.c))
FS_TEST_SHARED := $(filter-out $(FS_TESTS),$(sort $(wildcard test/fs/*.c))) test/unit/ut.c
FS_TEST_PROGRAMS := $(patsubst test/fs/%.c,$(BUILD)/unit/asan/fs/%,$(FS_TESTS))
FS_TEST_WRAPS := openat unlinkat pread pwrite ftruncate fallocate posix_fallocate fdatasync fsync \
	sync_file_range pac_posix_anchor_call pac_posix_anchor_close pac_anchor_lease_end \
	pac_posix_random pac_gcm_encrypt

$(call objs,asan,$(wildcard test/fs/*.c)): PAC_CFLAGS += -Itest/unit -Wno-unused-parameter
$(call objs,asan,$(wildcard test/fs/*.c)): | pkgdep-test
$(FS_TEST_PROGRAMS): $(BUILD)/unit/asan/fs/%: $(call objs,asan,test/fs/%.c $(FS_TEST_SHARED)) \
		$(call fs_objs,asan)
	$(call link,asan,$(FS_TEST_WRAPS:%=-Wl,--wrap=%) $(PAC_LIBS) -lcunit)

.PHONY: test-pacfs bench-pacfs
TESTS += test-pacfs

test-pacfs: $(FS_TEST_PROGRAMS) ## Test pacfs against a plain folder, with crashes and a hostile store
	$(Q)status=0; for program in $^; do \
		timeout --foreground --verbose 600 $$program || status=1; \
	done; exit $$status

run_fsbench = PYTHONPATH=scripts $(run_python) -m fsbench

bench-pacfs: $(BUILD)/bin/pacfs | pkgdep-bench ## Measure pacfs beside gocryptfs and CryFS; see ARGS
	$(Q)$(run_fsbench) $(ARGS)
