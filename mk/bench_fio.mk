# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The benchmarks that run the built product under fio. The trees' own is in bench.mk.

FIO_PRELOADS := $(BUILD)/bench/libfio_threads.so $(BUILD)/bench/libfio_reactor.so
FIO_PRELOAD_OBJS := $(call objs,release,scripts/bench/fio_threads.c scripts/bench/fio_reactor.c)

$(FIO_PRELOAD_OBJS): PAC_CFLAGS += $(SPDK_CFLAGS) -Wno-unused-parameter

$(FIO_PRELOADS): $(BUILD)/bench/lib%.so: $(call objs,release,scripts/bench/%.c)
	$(call link,release,-shared $(call spdk_link,spdk_thread spdk_rpc spdk_env_dpdk))

.PHONY: bench
demo test-e2e: $(FIO_PRELOADS)
test-e2e: | pkgdep-bench

bench: $(BUILD)/bin/pac_tgt $(BUILD)/bin/pacfs $(FIO_PRELOADS) | pkgdep-bench ## Measure speed and space, and plot them; see ARGS
	$(Q)PYTHONPATH=scripts $(run_python) -m bench $(ARGS)
	$(Q)$(if $(ARGS),,$(run_fsbench))
