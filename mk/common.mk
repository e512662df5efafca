# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# What the other files in mk/ build on. The Makefile includes every one of them.
#
# Variants. Any source compiles to $(BUILD)/obj/VARIANT/PATH.o. Asserts are on, whatever CFLAGS say.
#   release, asan, tsan                    are defined here; asan includes UBSan
#   $(eval $(call variant,NAME,FLAGS))     adds one; a third argument names another compiler
#   $(ASAN_FLAGS), $(TSAN_FLAGS)           can be part of FLAGS
#   $(call objs,VARIANT,SOURCES)           names the objects
#   $(call lib_objs,VARIANT)               names all the objects of lib/, which need $(PAC_LIBS)
#   OBJECTS: PAC_CFLAGS += FLAGS           gives some objects more flags
#   $(call link,VARIANT,FLAGS)             is a recipe that links the target's objects
#
#   $(eval $(call variant,example,-DEXAMPLE))
#   $(BUILD)/bin/example: $(call objs,example,app/example.c) $(call lib_objs,example)
#   	$(call link,example,$(PAC_LIBS))
#
# SPDK. It is found, or built, before any goal but those in NO_SPDK_GOALS, and make then starts
# over. The following are empty on the first pass, so use them in recipes, or assign with "=".
#   $(SPDK_ROOT)                           the tree or prefix, which $(BUILD)/spdk_dir holds too
#   $(SPDK_LIBDIR)                         its libraries
#   $(SPDK_CFLAGS)                         its headers; lib/ is compiled without them
#   $(SPDK_PKG_CONFIG)                     a pkg-config command that knows its packages
#
# Targets.
#   all: FILES                             adds to what a plain "make" builds
#   TESTS += test-NAME                     adds a target to "make test"
#   TARGET: | pkgdep-GROUP                 first installs a group of scripts/pkgdep.sh
#   TARGET: ## TEXT                        lists a target in "make help"
#   $(call say,VERB,WHAT), $(Q)COMMAND     print one line for a step, and hide its commands

## SPDK_DIR=DIR: Use this built tree or installed prefix of SPDK, 25.09 or later
## BUILD=DIR: Build here, instead of in build
## V=1: Show each command

# The release. C sees it as a string of the same name.
PAC_VERSION := 1.0.0

BUILD ?= build
override BUILD := $(patsubst %/,%,$(BUILD))
NO_SPDK_GOALS := clean format help lint lint-% uninstall

MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
.DELETE_ON_ERROR:
.PHONY: FORCE

Q := $(if $(filter 1,$(V)),,@)
say = @printf '  %-6s %s\n' '$(1)' '$(2)'

pkgdep-%: FORCE
	$(Q)scripts/pkgdep.sh $*

# The file changes only when SPDK does, and every object depends on it.
SPDK_CONFIG := $(BUILD)/spdk.mk
$(SPDK_CONFIG): FORCE
	$(Q)scripts/pkgdep.sh build $(if $(SPDK_DIR),,spdk)
	$(Q)$(if $(SPDK_DIR),,scripts/get_spdk.sh)
	$(Q)scripts/find_spdk.sh "$(or $(SPDK_DIR:~/%=$(HOME)/%),$$(scripts/get_spdk.sh --path))" $(@D)

ifneq ($(filter-out $(NO_SPDK_GOALS),$(or $(MAKECMDGOALS),all)),)
include $(SPDK_CONFIG)
endif

# No -march: the code that needs a CPU's features chooses them at run time.
PAC_CFLAGS = -std=gnu11 -O2 -g -Wall -Wextra -Werror -fPIC -pthread -Ilib -D_GNU_SOURCE \
	-fno-semantic-interposition -DPAC_VERSION=\"$(PAC_VERSION)\" $(CRYPTO_CFLAGS)
ASSERTS := -UNDEBUG
PAC_LDFLAGS = -pthread -Wl,-z,relro,-z,now,-z,noexecstack
# This takes 40% off a sanitized build. Reports still name their lines; CFLAGS=-g3 adds variables.
SANITIZE_FLAGS := -O1 -g1 -fno-omit-frame-pointer
ASAN_FLAGS := $(SANITIZE_FLAGS) -fsanitize=address,undefined -fno-sanitize-recover=all
TSAN_FLAGS := $(SANITIZE_FLAGS) -fsanitize=thread

objs = $(patsubst %.c,$(BUILD)/obj/$(1)/%.o,$(2))

define variant
CC_$(1) := $(or $(3),$(CC))
FLAGS_$(1) := $(2)
$(BUILD)/obj/$(1)/%.o: %.c $(SPDK_CONFIG) mk/common.mk
	$$(call say,CC,$$< [$(1)])
	$(Q)mkdir -p $$(@D)
	$(Q)$$(CC_$(1)) $$(PAC_CFLAGS) $$(FLAGS_$(1)) $$(CFLAGS) $$(ASSERTS) -MMD -MP -c $$< -o $$@
endef

define link
$(call say,LINK,$@)
$(Q)mkdir -p $(@D)
$(Q)$(CC_$(1)) $(FLAGS_$(1)) $(PAC_LDFLAGS) $(LDFLAGS) -o $@ $(filter %.o %.a,$^) $(2)
endef

$(eval $(call variant,release,))
$(eval $(call variant,asan,$(ASAN_FLAGS)))
$(eval $(call variant,tsan,$(TSAN_FLAGS)))

-include $(if $(wildcard $(BUILD)/obj),$(shell find $(BUILD)/obj -name '*.d'))
