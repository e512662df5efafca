# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Each test/unit/**/*_ut.c is a CUnit program, run as released and under ASan and UBSan.

## UNIT=NAME: Run only the unit suites whose path has NAME in it

UNIT_SRCS := $(sort $(shell find test/unit -name '*_ut.c' -path '*$(UNIT)*'))
UNIT_VARIANTS := release asan
# The engine's suites are linked with these too.
UNIT_FIXTURE_SRCS := test/unit/lib/engine/fixture.c test/unit/lib/engine/mock_host.c

unit_programs = $(patsubst test/unit/%.c,$(BUILD)/unit/$(1)/%,$(UNIT_SRCS))

define unit_rules
$(call objs,$(1),test/unit/ut.c $(UNIT_FIXTURE_SRCS) $(UNIT_SRCS)): PAC_CFLAGS += -Itest/unit
$(call objs,$(1),test/unit/ut.c $(UNIT_FIXTURE_SRCS) $(UNIT_SRCS)): | pkgdep-test
$(call unit_programs,$(1)): $(BUILD)/unit/$(1)/%: $(call objs,$(1),test/unit/%.c test/unit/ut.c) \
		$(call objs,$(1),$(POSIX_SRCS)) $(call lib_objs,$(1))
	$$(call link,$(1),$$(PAC_LIBS) -lcunit)
$(filter $(BUILD)/unit/$(1)/lib/engine/%,$(call unit_programs,$(1))): \
		$(call objs,$(1),$(UNIT_FIXTURE_SRCS))
endef
$(foreach name,$(UNIT_VARIANTS),$(eval $(call unit_rules,$(name))))

.PHONY: test-unit
TESTS += test-unit

test-unit: $(foreach name,$(UNIT_VARIANTS),$(call unit_programs,$(name))) ## Run the unit tests
	$(Q)test -n "$^" || { echo "No unit suite has '$(UNIT)' in its path." >&2; exit 1; }
	$(Q)status=0; for program in $^; do \
		timeout --foreground --verbose 120 $$program || status=1; \
	done; exit $$status
