# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# What runs the built product from outside: the demo, the end-to-end tests and benchmarks.

## ARGS=...: Options for demo, test-e2e or a benchmark; try ARGS=--help

# Debian's Python, which is the one that has Debian's pytest. Its keys and data are throwaways, so
# they may be swapped out.
run_python = PAC_BUILD="$(abspath $(BUILD))" PAC_ALLOW_SWAP=1 /usr/bin/python3

# Only root may look into a process that holds a key, or mount a small disk. Being root in a user
# namespace is enough.
as_root = $(if $(filter 0,$(shell id -u)),,unshare --map-root-user --mount)

.PHONY: demo test-e2e bench-recovery bench-freeze
TESTS += test-e2e

demo: $(BUILD)/bin/pac_tgt | pkgdep-demo ## Measure a volume beside bdev_crypto, then show a rollback refused
	$(Q)$(run_python) scripts/demo.py $(ARGS)

# The tests wait for about half of their time. With ARGS they run in one process, unless it has -n.
E2E_PARALLEL = -n $$((2 * $$(nproc))) --maxprocesses=8 --dist=loadfile

test-e2e: all | pkgdep-test ## Test pac_tgt and fio from outside
	$(Q)cd test/e2e && $(as_root) env $(run_python) -m pytest $(or $(ARGS),$(E2E_PARALLEL))

bench-recovery: all | pkgdep-demo ## Time format, recovery and discard at 400 GiB and 4 TiB
	$(Q)$(run_python) scripts/bench_recovery.py $(ARGS)

bench-freeze: all | pkgdep-demo ## Time how long writes wait for a freeze, under load
	$(Q)$(run_python) scripts/bench_freeze.py $(ARGS)
