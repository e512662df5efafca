/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/runtime/gate.h"

#include "engine/runtime/runtime.h"

void
pac_gate_hold(struct pac_runtime *rt, uint32_t *held, uint32_t activities)
{
	struct pac_gate *gate = &rt->gate;
	uint32_t changed = *held ^ activities, i;

	PAC_FOREACH_BIT(i, changed) {
		gate->holders[i] += activities >> i & 1 ? 1 : -1;
		gate->paused = (gate->paused & ~(1u << i)) | (gate->holders[i] > 0) << i;
	}
	*held = activities;
	if (changed & PAC_GATE_LOOKUPS) {
		bool paused = pac_is_paused(rt, PAC_GATE_LOOKUPS) || rt->state == PAC_STATE_FENCED;

		__atomic_store_n(&rt->shared.lookups_paused, paused, __ATOMIC_SEQ_CST);
	}
}
