# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The tree benchmark. Each test/bench/*_ut.c is a CUnit program that checks counts, never times.

TREE_BENCH := $(BUILD)/bin/pac_tree_bench
TREE_BENCH_TESTS := $(sort $(wildcard test/bench/*_ut.c))
TREE_BENCH_SRCS := $(filter-out test/bench/main.c $(TREE_BENCH_TESTS), \
	$(sort $(wildcard test/bench/*.c)))
TREE_BENCH_PROGRAMS := $(patsubst test/bench/%.c,$(BUILD)/unit/asan/bench/%,$(TREE_BENCH_TESTS))

$(TREE_BENCH): $(call objs,release,test/bench/main.c $(TREE_BENCH_SRCS)) $(call lib_objs,release)
	$(call link,release,$(PAC_LIBS) -lm)

$(call objs,asan,$(TREE_BENCH_TESTS)): PAC_CFLAGS += -Itest/unit
$(call objs,asan,$(TREE_BENCH_TESTS)): | pkgdep-test
$(TREE_BENCH_PROGRAMS): $(BUILD)/unit/asan/bench/%: \
		$(call objs,asan,test/bench/%.c test/unit/ut.c $(TREE_BENCH_SRCS)) $(call lib_objs,asan)
	$(call link,asan,$(PAC_LIBS) -lm -lcunit)

.PHONY: bench-trees test-trees
all: $(TREE_BENCH)

bench-trees: $(TREE_BENCH) ## Replay traces through each tree alone; see ARGS
ifdef ARGS
	$(Q)$< $(ARGS)
else
	$(Q)$< --size 1G
	$(Q)$< --size 1G --trees 2,dmt,h-opt --workload uniform
	$(Q)$< --size 1G --trees 2,dmt --workload moving
	$(Q)$< --size 64G --trees 2,8,128,dmt,h-opt
	$(Q)$< --size 64G --trees 2,dmt,h-opt --workload uniform --warmup 30000 --ios 50000
endif

TESTS += test-trees
test-trees: $(TREE_BENCH_PROGRAMS) ## Test the tree benchmark, and the hash counts that it shows
	$(Q)status=0; for program in $^; do \
		timeout --foreground --verbose 120 $$program || status=1; \
	done; exit $$status

# Large volumes. The tests run as released, since a sanitizer's memory would hide the engine's.

SCALE_BENCH := $(BUILD)/bin/pac_scale_bench
SCALE_TEST := $(BUILD)/unit/release/scale/scale_ut
SCALE_OBJS := $(call objs,release,test/scale/rig.c) $(call lib_objs,release)

$(SCALE_BENCH): $(call objs,release,test/scale/main.c) $(SCALE_OBJS)
	$(call link,release,$(PAC_LIBS))

$(call objs,release,test/scale/scale_ut.c): PAC_CFLAGS += -Itest/unit
$(call objs,release,test/scale/scale_ut.c): | pkgdep-test
$(SCALE_TEST): $(call objs,release,test/scale/scale_ut.c test/unit/ut.c) $(SCALE_OBJS)
	$(call link,release,$(PAC_LIBS) -lcunit)

.PHONY: bench-scale test-scale
all: $(SCALE_BENCH)

bench-scale: $(SCALE_BENCH) $(BUILD)/bin/pac_tgt ## Time large volumes, and their neighbours' reads
	$(Q)$(run_python) scripts/bench_scale.py
	$(Q)$< empty:64 empty:1024 sparse:64 sparse:1024 full:16

TESTS += test-scale
test-scale: $(SCALE_TEST) ## Test the memory and the polls of volumes of up to 1 PiB
	$(Q)timeout --foreground --verbose 600 $<
