# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The engine on real threads, under ThreadSanitizer. test/race/race.h describes it.

RACE := $(BUILD)/test/pac_race

$(RACE): $(call objs,tsan,$(sort $(wildcard test/race/*.c))) $(call lib_objs,tsan)
	$(call link,tsan,$(PAC_LIBS))

# ThreadSanitizer cannot start where the kernel randomises more address bits than it expects.
RACE_NO_ASLR = $$(setarch -R true 2>/dev/null && echo setarch -R)

.PHONY: test-race
TESTS += test-race
test-race: $(RACE) ## Run the engine on real threads under ThreadSanitizer; takes SEED
	$(Q)$(RACE_NO_ASLR) $(RACE) $(SEED)
