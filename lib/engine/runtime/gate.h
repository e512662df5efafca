/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The gate is how one part of the engine pauses others. A part pauses activities, and the parts
 * that do those activities check the gate before they start anything, so neither side needs to know
 * the other. Pauses are counted: an activity resumes when its last holder lets go.
 */

#ifndef PAC_GATE_H
#define PAC_GATE_H

#include "util/util.h"

struct pac_runtime;

enum pac_activity {
	/* Admitting clients' changes, and changing the tree for any reason but a pending entry. */
	PAC_GATE_CHANGES = 1 << 0,
	/* Lookups on reactors, and fetches of leaves. Any that have begun still finish. */
	PAC_GATE_LOOKUPS = 1 << 1,
	/* Applying pending entries to their leaves. */
	PAC_GATE_APPLY = 1 << 2,
	PAC_GATE_CHECKPOINTS = 1 << 3,
	/* Seals that carry no checkpoint. */
	PAC_GATE_SEALS = 1 << 4,
	PAC_GATE_JOURNAL_WRITES = 1 << 5,
	PAC_GATE_TREE_WRITES = 1 << 6,
	PAC_GATE_HEADER_UPDATES = 1 << 7,
	PAC_GATE_RECONFIGURE = 1 << 8,
	/* Reading stored metadata to compare it with what is in memory. */
	PAC_GATE_META_SCRUB = 1 << 9,
	/* Handing out physical blocks. Without any, nobody can write data. */
	PAC_GATE_ALLOCATION = 1 << 10,
	/* The update thread's writes and unmaps, and the steps of a checkpoint. */
	PAC_GATE_BASE_WRITES = 1 << 11,
};

#define PAC_ACTIVITIES 12

struct pac_gate {
	/* The activities that have a holder. */
	uint32_t paused;
	uint8_t holders[PAC_ACTIVITIES];
};

/*
 * Pause exactly these activities on the caller's behalf, and resume the others that it had paused.
 * *held is the caller's own record of what it has paused, and starts as 0.
 */
void pac_gate_hold(struct pac_runtime *rt, uint32_t *held, uint32_t activities);

#endif
