# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
#
# The deterministic simulator. test/sim/sim.h describes it.

## SECONDS=N: Make soak run for N seconds (600, unless CRASHES is given)
## CRASHES=N: Make soak run to N crash points
## SEED=N: Make soak start at this seed, instead of one taken from the clock
## MUTANTS=...: The rules for mutants to break (default: all)

SIM_SRCS := $(sort $(wildcard test/sim/*.c))
SIM_WRAPS := pac_gcm_encrypt pac_gcm_mac pac_cipher_decrypt pac_key_derive pac_secret_alloc \
	pac_secret_free pac_cache_settle pac_sector_unreadable pac_cipher_encrypt pac_wipe malloc calloc realloc \
	aligned_alloc pac_envelope_encrypt pac_leaf_decrypt pac_wiper_start pac_sha256
SIM_LIBS = $(SIM_WRAPS:%=-Wl,--wrap=%) $(PAC_LIBS)
SIM := $(BUILD)/test/pac_sim
SIM_ASAN := $(BUILD)/test/pac_sim_asan
SIM_MUTANTS := $(BUILD)/test/pac_sim_mutants

$(eval $(call variant,sim,-DPAC_SIM))
$(eval $(call variant,sim-asan,-DPAC_SIM $(ASAN_FLAGS)))
$(eval $(call variant,mutants,-DPAC_SIM -DPAC_MUTANTS))

# Without the engine's asserts, the credit for a catch goes to one of the simulator's own checks.
$(call lib_objs,mutants): ASSERTS := -DNDEBUG -w

$(SIM): $(call objs,sim,$(SIM_SRCS)) $(call lib_objs,sim)
	$(call link,sim,$(SIM_LIBS))

$(SIM_ASAN): $(call objs,sim-asan,$(SIM_SRCS)) $(call lib_objs,sim-asan)
	$(call link,sim-asan,$(SIM_LIBS))

$(SIM_MUTANTS): $(call objs,sim,$(SIM_SRCS)) $(call lib_objs,mutants)
	$(call link,mutants,$(SIM_LIBS))

.PHONY: sim test-sim test-mutants soak mutants
sim: $(SIM)

TESTS += test-sim test-mutants
test-sim: $(SIM) $(SIM_ASAN) ## Run the simulator to 20,000 crash points
	$(Q)$(SIM_ASAN) --seed 1000000 --crashes 2000
	$(Q)$(SIM) --seed 1 --crashes 20000 --coverage

soak: $(SIM) ## Run the simulator on every core; see SECONDS, CRASHES and SEED
	$(Q)$(SIM) --jobs $$(nproc) --seed $(or $(SEED),$$(date +%s)000000) \
		$(if $(CRASHES),--crashes $(CRASHES)) \
		$(if $(or $(SECONDS),$(if $(CRASHES),,default)),--seconds $(or $(SECONDS),600))

test-mutants: $(SIM_MUTANTS) ## Break 16 of the engine's rules, chosen by a digest of the source
	$(Q)test/sim/mutants.py $(SIM_MUTANTS) --share 16

mutants: $(SIM_MUTANTS) ## Break each of the engine's rules in turn, and see the simulator notice
	$(Q)test/sim/mutants.py $(SIM_MUTANTS) $(MUTANTS)
