# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# What the end-to-end tests run against the servers that they start: the anchors' conformance
# suite, and a program that keeps an anchor. One has ASan and the other ThreadSanitizer.

test-e2e: $(BUILD)/unit/asan/lib/anchor/conformance_ut $(BUILD)/test/anchor_owner

$(BUILD)/test/anchor_owner: $(call objs,tsan,test/e2e/anchor_owner.c $(wildcard lib/anchor/*.c \
		lib/util/*.c lib/crypto/*.c))
	$(call link,tsan,$(PAC_LIBS))

test-e2e: $(BUILD)/test/libsystem_ca.so

$(BUILD)/test/libsystem_ca.so: $(call objs,release,test/e2e/system_ca.c)
	$(call link,release,-shared)

## NEW_ETCD=DIR: A recent etcd and etcdctl for test-e2e (default: Debian unstable's, in the cache)

# The rule's target is expanded here, before mk/lint.mk has named the cache.
PAC_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/bdev_pac
NEW_ETCD ?= $(PAC_CACHE)/etcd-sid

$(PAC_CACHE)/etcd-sid/etcd: | pkgdep-test
	$(call say,GET,$@)
	$(Q)test/e2e/get_etcd.sh $(@D)

test-e2e: $(BUILD)/test/new_etcd

$(BUILD)/test/new_etcd: $(NEW_ETCD)/etcd FORCE
	$(Q)mkdir -p $(@D) && ln -sfn $(abspath $(NEW_ETCD)) $@
