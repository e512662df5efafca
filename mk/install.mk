# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# Installing, and the Debian package. packaging/stage.py says what is shipped.

## PREFIX=DIR: Install here, instead of in /usr/local
## DESTDIR=DIR: Put this before every path that install writes

PREFIX ?= /usr/local
DEB := $(BUILD)/bdev-pac_$(PAC_VERSION)_amd64.deb
SHIPPED := $(addprefix $(BUILD)/bin/,pac_tgt pac_disk pacctl pacfs) $(BUILD)/lib/libspdk_bdev_pac.so

# Install what was built. Under sudo the cache is another one, and SPDK would be built again.
ifeq ($(MAKECMDGOALS),install)
SPDK_DIR ?= $(wildcard $(file <$(BUILD)/spdk_dir))
endif

run_packaging = PAC_BUILD="$(abspath $(BUILD))" PYTHONPATH=scripts python3 -B packaging/$(1).py

.PHONY: install uninstall deb
test-e2e: | pkgdep-install pkgdep-deb pkgdep-test-install

# Through the environment, a path may hold any character.
install uninstall: export PREFIX := $(PREFIX)

install: $(SHIPPED) | pkgdep-install ## Install the programs, with the SPDK that they need
	$(Q)printf '  %-6s %s\n' COPY "$$DESTDIR$$PREFIX"
	$(Q)$(call run_packaging,install) install

uninstall: ## Remove what install put in PREFIX, and nothing else
	$(Q)$(call run_packaging,install) uninstall

deb: $(SHIPPED) | pkgdep-install pkgdep-deb ## Build a Debian package
	$(call say,PACK,$(DEB))
	$(Q)$(call run_packaging,deb) $(PAC_VERSION) $(DEB)
