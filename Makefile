# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The rules are in mk/, a file for each part. mk/common.mk explains the conventions.

ifneq ($(and $(filter clean,$(MAKECMDGOALS)),$(word 2,$(MAKECMDGOALS))),)

# Cleaning must not run beside the other goals, so each gets a make of its own.
.NOTPARALLEL:
.PHONY: $(MAKECMDGOALS)
$(MAKECMDGOALS):
	@$(MAKE) --no-print-directory $@

else

.PHONY: all test clean help
all: ## Build the SPDK target and the module's shared library

first_parts := mk/common.mk mk/lib.mk
include $(first_parts) $(filter-out $(first_parts),$(sort $(wildcard mk/*.mk)))

# The quickest suite comes first, and the one that fills the machine by itself last. The others run
# side by side, starting with the longest.
test: ## Run every test suite
	$(Q)$(MAKE) test-unit
	$(Q)$(MAKE) --output-sync test-sim $(filter-out test-unit test-sim test-e2e,$(TESTS))
	$(Q)$(MAKE) test-e2e

clean: ## Remove what was built, but not the cached SPDK
	$(Q)rm -rf $(BUILD)

help: ## List the targets and the variables
	@echo Targets:
	@awk -F ':.*## ' '/^[a-z][a-z0-9-]*:.*## / { printf "  %-14s %s\n", $$1, $$2 }' \
		Makefile mk/*.mk
	@echo Variables:
	@awk -F ': ' '/^## [A-Z_]+=/ \
		{ printf "  %-14s %s\n", substr($$1, 4), substr($$0, length($$1) + 3) }' mk/*.mk

endif
