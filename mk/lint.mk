# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Layout and static checks. None of them needs SPDK.

## FILES=...: The files for format (default: all)

LINT_DIRS := $(wildcard .ci app lib module packaging scripts test)
lint_files = $(sort $(shell find $(LINT_DIRS) -type f -name '$(1)'))
C_FILES = $(call lint_files,*.[ch])
PYTHON_FILES = $(call lint_files,*.py)
SHELL_FILES = .ci/run $(call lint_files,*.sh)
FILES = $(C_FILES) $(PYTHON_FILES)

# The environment is named after its contents, so a new pin makes a new one.
LINT_PINS := ruff==0.17.8 mypy==2.5.0 prometheus-client==0.16.0
PAC_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/bdev_pac
LINT_VENV := $(PAC_CACHE)/lint-$(subst $() ,-,$(subst ==,-,$(LINT_PINS)))
RUFF := RUFF_NO_CACHE=true $(LINT_VENV)/bin/ruff

$(LINT_VENV)/done: | pkgdep-lint
	$(call say,PIP,$(LINT_PINS))
	$(Q)/usr/bin/python3 -m venv --clear $(@D)
	$(Q)$(@D)/bin/pip --quiet --disable-pip-version-check install $(LINT_PINS)
	$(Q)touch $@

.PHONY: lint lint-layers lint-layout lint-c lint-shell lint-python lint-types format

lint: lint-layers lint-layout lint-c lint-shell lint-python lint-types ## Run the static checks

lint-layers:
	$(call say,LINT,layers)
	$(Q)scripts/check_layers.py lib

lint-layout: $(LINT_VENV)/done | pkgdep-lint
	$(call say,LINT,layout (make format fixes it))
	$(Q)clang-format --dry-run --Werror $(C_FILES)
	$(Q)$(RUFF) format --quiet --check $(PYTHON_FILES)

# cppcheck reads no system header, so it is told what the macros that shape the code mean.
CPPCHECK_MACROS = '-DSPDK_RPC_REGISTER(...)=' '-DPAC_VERSION=""' \
	$(foreach list,LIST STAILQ TAILQ,'-D$(list)_FOREACH_SAFE(v,h,f,t)=$(list)_FOREACH(v,h,f)') \
	--include=$(firstword $(wildcard /usr/include/*-gnu/sys/queue.h /usr/include/sys/queue.h))

lint-c: | pkgdep-lint
	$(call say,LINT,cppcheck)
	$(Q)mkdir -p $(BUILD)/cppcheck
	$(Q)cppcheck --quiet --error-exitcode=1 --enable=warning,performance,portability \
		--inline-suppr --suppress=readdirCalled --std=c11 --platform=unix64 \
		--library=posix,gnu --cppcheck-build-dir=$(BUILD)/cppcheck -j$(shell nproc) \
		-Ilib -Itest/unit -D_GNU_SOURCE $(CPPCHECK_MACROS) $(filter %.c,$(C_FILES))

lint-shell: | pkgdep-lint
	$(call say,LINT,shellcheck)
	$(Q)shellcheck $(SHELL_FILES)

lint-python: $(LINT_VENV)/done
	$(call say,LINT,ruff)
	$(Q)$(RUFF) check --quiet $(PYTHON_FILES)

lint-types: $(LINT_VENV)/done
	$(call say,LINT,mypy)
	$(Q)$(LINT_VENV)/bin/mypy --strict --no-error-summary --cache-dir=$(BUILD)/mypy \
		$(filter-out test/%,$(PYTHON_FILES))

format: $(LINT_VENV)/done | pkgdep-lint ## Lay out C and Python files as lint wants them
	$(Q)$(if $(filter %.c %.h,$(FILES)),clang-format -i $(filter %.c %.h,$(FILES)))
	$(Q)$(if $(filter %.py,$(FILES)),$(RUFF) format --quiet $(filter %.py,$(FILES)))
