# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The engine. It uses the crypto libraries that come with SPDK, and nothing of SPDK itself.

# lib/posix blocks, so only tools link it, and the module does not.
POSIX_SRCS := $(sort $(wildcard lib/posix/*.c))
LIB_SRCS := $(filter-out $(POSIX_SRCS),$(sort $(wildcard lib/*/*.c lib/engine/*/*.c)))
# The file system is built on both.
FS_SRCS := $(sort $(wildcard lib/fs/*/*.c))
PAC_LIBS = $(CRYPTO_LIBS) -lcrypto -ltss2-esys -ltss2-tctildr -ltss2-rc -lcurl -ljson-c -pthread

lib_objs = $(call objs,$(1),$(LIB_SRCS))

# As in SPDK's own build, an initializer may leave out the last fields, such as those of an error.
PAC_CFLAGS += -Wno-missing-field-initializers

# The host's operations have fixed signatures.
$(BUILD)/obj/%/lib/posix/host.o: PAC_CFLAGS += -Wno-unused-parameter

.PHONY: lib
lib: $(call lib_objs,release) ## Compile the engine alone
