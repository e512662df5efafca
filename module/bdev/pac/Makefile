# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The module as a library of an SPDK tree, where scripts/add_to_spdk.sh puts it with a copy of lib/
# inside. The project's own build does not use this file.

SPDK_ROOT_DIR := $(abspath $(CURDIR)/../../..)
include $(SPDK_ROOT_DIR)/mk/spdk.common.mk

SO_VER := 1
SO_MINOR := 0

C_SRCS := $(sort $(patsubst ./%,%,$(shell find . -name '*.c')))
LIBNAME = bdev_pac
LOCAL_SYS_LIBS = $(BDEV_PAC_SYS_LIBS) -lcrypto $(filter -L% -lisal_crypto,$(SYS_LIBS))

SPDK_MAP_FILE = $(abspath $(CURDIR)/spdk_bdev_pac.map)

include $(SPDK_ROOT_DIR)/mk/spdk.lib.mk

# What follows comes last, because that file sets SPDK's variables again.

ifneq ($(CONFIG_ISAL_CRYPTO),y)
ifeq ($(filter clean uninstall,$(MAKECMDGOALS)),)
$(error bdev_pac needs isa-l_crypto, which SPDK's configure left out: install nasm, and run it again)
endif
endif

IPSEC_MB := $(SPDK_ROOT_DIR)/intel-ipsec-mb/lib

CFLAGS += -Ilib -I$(IPSEC_MB) -fno-semantic-interposition
CFLAGS += $(addprefix -I,$(wildcard $(ISAL_CRYPTO_DIR)/include $(ISAL_CRYPTO_DIR)/include/isa-l_crypto \
	$(CONFIG_ISAL_CRYPTO_PATH:%=%/include/isa-l_crypto)))
# The tests always run with asserts. objcopy cannot change what is compiled at link time.
CFLAGS += -UNDEBUG -fno-lto

# The library has one object, which holds IPsec-MB's kernels and shows only the module's names. So
# nothing in it can clash with SPDK, or with the IPsec-MB that DPDK may bring.
bdev_pac.o: $(OBJS) $(IPSEC_MB)/libIPSec_MB.a
	$(Q)echo "  LINK $S/$@"
	$(Q)$(CC) -r -nostdlib -Wl,-z,noexecstack -o $@.tmp $$(./gcm_kernels.sh $(lastword $^)) $^
	$(Q)$(OBJCOPY) --wildcard --keep-global-symbol='vbdev_pac_*' $@.tmp
	$(Q)mv $@.tmp $@

OBJCOPY ?= objcopy
CLEAN_C += $(OBJS) $(OBJS:.o=.d)

$(LIB): bdev_pac.o
$(LIB): private OBJS = bdev_pac.o
