# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The fuzz target and the benchmark of backups.

LAYER_FUZZ_OBJS := $(call objs,fuzz,app/pacctl/layer.c lib/posix/device.c)
$(LAYER_FUZZ_OBJS): | pkgdep-fuzz
$(BUILD)/fuzz/layer_fuzz: $(LAYER_FUZZ_OBJS)

.PHONY: bench-backup

bench-backup: all | pkgdep-demo ## Time full and incremental backups of a running volume, and a restore
	$(Q)$(run_python) scripts/bench_backup.py $(ARGS)
