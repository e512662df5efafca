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

# One suite at a time, so that none disturbs another's timing. The quickest comes first.
test: ## Run every test suite
	$(Q)set -e; for suite in $(filter test-unit,$(TESTS)) $(filter-out test-unit,$(TESTS)); do \
		echo "==> $$suite"; $(MAKE) $$suite; \
	done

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
