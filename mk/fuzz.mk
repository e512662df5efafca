# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Each test/fuzz/*_fuzz.c is a libFuzzer target. An input that fails is saved beside its program,
# which replays it when given its path.

## FUZZ_ARGS=...: libFuzzer's options for test-fuzz, such as -max_total_time=600

FUZZ_SRCS := $(sort $(wildcard test/fuzz/*_fuzz.c))
FUZZ_PROGRAMS := $(patsubst test/fuzz/%.c,$(BUILD)/fuzz/%,$(FUZZ_SRCS))
FUZZ_ARGS := -seed=1 -runs=100000

FUZZ_FLAGS := $(ASAN_FLAGS) -fsanitize=fuzzer
$(eval $(call variant,fuzz,$(FUZZ_FLAGS),clang))

FUZZ_SHARED_OBJS := $(call objs,fuzz,test/fuzz/fuzz.c $(FS_SRCS) $(POSIX_SRCS)) \
	$(call lib_objs,fuzz)
$(FUZZ_SHARED_OBJS) $(call objs,fuzz,$(FUZZ_SRCS)): | pkgdep-fuzz

$(FUZZ_PROGRAMS): $(BUILD)/fuzz/%: $(call objs,fuzz,test/fuzz/%.c) $(FUZZ_SHARED_OBJS)
	$(call link,fuzz,$(PAC_LIBS))

FUZZ_RUNS := $(patsubst test/fuzz/%_fuzz.c,test-fuzz-%,$(FUZZ_SRCS))
.PHONY: test-fuzz $(FUZZ_RUNS)
TESTS += test-fuzz

test-fuzz: $(FUZZ_RUNS) ## Fuzz each parser of untrusted bytes briefly

$(FUZZ_RUNS): test-fuzz-%: $(BUILD)/fuzz/%_fuzz
	$(Q)$< -artifact_prefix=$<- -timeout=60 $(FUZZ_ARGS) 2> $<.log \
		|| { tail -n 60 $<.log >&2; exit 1; }
	$(Q)printf '  %-6s %s: %s\n' PASS $< "$$(tail -n 1 $<.log)"
