# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The bdev module, as a shared library that holds the engine, and the SPDK target that loads it.

## VARIANT=asan: Build the target and the module with sanitizers; use a BUILD of its own

VARIANT := release
MODULE_LIB := $(BUILD)/lib/libspdk_bdev_pac.so
MODULE_OBJS := $(call objs,$(VARIANT),$(sort $(wildcard module/bdev/pac/*.c)))
# What every target has.
APP_OBJS := $(call objs,$(VARIANT),app/common/client.c app/common/process.c lib/util/error.c)
TARGET_OBJS := $(call objs,$(VARIANT),$(sort $(wildcard app/pac_tgt/*.c)) lib/util/path.c) $(APP_OBJS)

# SPDK leaves keyring_linux out if it was configured without libkeyutils. Its tree has the source.
KEYRING_LINUX_SRCS := $(if $(wildcard $(SPDK_LIBDIR)/libspdk_keyring_linux.*),, \
	$(wildcard $(SPDK_ROOT)/module/keyring/linux/*.c))
TARGET_OBJS += $(call objs,$(VARIANT),$(KEYRING_LINUX_SRCS))

# SPDK's callbacks have fixed signatures, and its own build allows this too.
$(MODULE_OBJS) $(TARGET_OBJS): PAC_CFLAGS += $(SPDK_CFLAGS) -Wno-unused-parameter

# pac_tgt loads iSCSI itself, unless it is to sleep, so only what that needs is linked: conf.
# A static SPDK leaves it no choice.
ISCSI_LIB = $(wildcard $(SPDK_LIBDIR)/libspdk_event_iscsi.so)
$(TARGET_OBJS): PAC_CFLAGS += $(if $(ISCSI_LIB),-DTGT_LOADS_ISCSI)

# The subsystems and modules of spdk_tgt, as far as this SPDK was built with them.
TARGET_PACKAGES = $(basename $(notdir $(wildcard $(patsubst %,$(SPDK_LIBDIR)/pkgconfig/spdk_%.pc, \
	event event_bdev $(if $(ISCSI_LIB),conf,event_iscsi) event_nvmf event_nbd event_ublk \
	event_vhost_blk event_vhost_scsi event_vfu_tgt event_fsdev env_dpdk accel_modules \
	bdev_modules fsdev_modules keyring_modules scheduler_modules sock_modules))))
MODULE_PACKAGES := spdk_bdev spdk_bdev_nvme spdk_nvme spdk_event spdk_keyring spdk_env_dpdk

# A tree may have the module too, from scripts/add_to_spdk.sh, and a program can hold only one.
spdk_libs = $(filter-out -lspdk_bdev_pac,$(shell $(SPDK_PKG_CONFIG) --libs $(1)))
# SPDK 25.09 lists these as private, which only --static shows.
SYSLIBS_PACKAGE := --static spdk_syslibs
spdk_rpath = $(patsubst -L%,-Wl$(comma)-rpath$(comma)%, \
	$(shell $(SPDK_PKG_CONFIG) --libs-only-L $(1) $(SYSLIBS_PACKAGE)))
comma := ,

# SPDK's parts register themselves from constructors, so none may be dropped as unused. Its
# libraries do not know where to find each other, so all of them are named here. DPDK's need
# others that pkg-config leaves out, and inherit only the older kind of search path.
spdk_link = -Wl,--push-state,--no-as-needed,--whole-archive $(call spdk_libs,$(1)) -Wl,--pop-state \
	$(call spdk_libs,$(SYSLIBS_PACKAGE)) -Wl,--disable-new-dtags $(call spdk_rpath,$(1))

# pkg-config brings every module with SPDK's bdev layer. This leaves out those that neither the
# module nor pac_disk needs. With lvol in the process, the module would have to poll.
OTHER_MODULES := $(addprefix -lspdk_,accel_% sock_uring lvol blob blob_bdev ftl virtio \
	$(addprefix bdev_,malloc null passthru lvol raid error gpt split delay zone_block crypto ftl virtio uring))
spdk_link_lean = $(filter-out $(OTHER_MODULES),$(call spdk_link,$(1)))

# Against a static SPDK, the library takes SPDK's symbols from the program that loads it.
MODULE_LDFLAGS = -shared -Wl,-soname,$(notdir $(MODULE_LIB)) \
	-Wl,--version-script,module/bdev/pac/spdk_bdev_pac.map $(PAC_LIBS) \
	$(if $(wildcard $(SPDK_LIBDIR)/libspdk_bdev.so),$(call spdk_link_lean,$(MODULE_PACKAGES)))
APP_LDFLAGS = -Wl,--push-state,--no-as-needed $(MODULE_LIB) -Wl,--pop-state \
	-Wl,-rpath,'$$ORIGIN/../lib' -lsystemd -ljson-c
# app/pac_tgt/keyring_file.c takes the place of SPDK's module.
TARGET_LDFLAGS = $(APP_LDFLAGS) $(filter-out -lspdk_keyring_file,$(call spdk_link,$(TARGET_PACKAGES))) \
	$(if $(KEYRING_LINUX_SRCS),-lkeyutils)

all: $(MODULE_LIB) $(BUILD)/bin/pac_tgt

$(MODULE_LIB): $(MODULE_OBJS) $(call lib_objs,$(VARIANT)) module/bdev/pac/spdk_bdev_pac.map \
		mk/module.mk
	$(call link,$(VARIANT),$(MODULE_LDFLAGS))

$(BUILD)/bin/pac_tgt: $(TARGET_OBJS) $(MODULE_LIB)
	$(call link,$(VARIANT),$(TARGET_LDFLAGS))
