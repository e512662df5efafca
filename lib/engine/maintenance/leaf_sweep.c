/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/leaf_sweep.h"

#include "engine/maintenance/task.h"
#include "engine/mapping/apply.h"
#include "engine/merkle/bitmap.h"
#include "engine/merkle/tree.h"

/* After a fetch that proved nothing, as in an outage, the sweep waits this long. */
#define PAUSE_NS (50 * PAC_NS_PER_MS)

/* A leaf that gets its first entry later is written under the present key anyway. */
void
pac_leaf_sweep_start(struct pac_leaf_sweep *sweep)
{
	sweep->cursor = sweep->left = 0;
	sweep->end = pac_leaves_are_encrypted(sweep->sb) ? sweep->sb->layout.leaves : 0;
	pac_task_phase(sweep->task, "leaves", sweep->sb->layout.leaves);
}

static void
leaf_fetched(struct pac_fetch *fetch, int status)
{
	struct pac_leaf_sweep *sweep = fetch->arg;
	uint64_t bit = 1ULL << (fetch - sweep->fetches), block = fetch->leaf * PAC_LEAF_ENTRIES;
	struct pac_task *task = sweep->task;

	sweep->fetching &= ~bit;
	if (status == 0) {
		/* Otherwise the leaf is left for later, and fetched again. */
		if (pac_apply_allows_change(sweep->applier)) {
			pac_tree_renew(sweep->tree, fetch->frame);
			sweep->left &= ~bit;
		}
	} else if (!fetch->frame->damaged || (status == -EIO && !fetch->frame->unreadable)) {
		task->due = PAC_MAX(task->due, sweep->rt->now + PAUSE_NS);
	} else {
		struct pac_range range = { block, PAC_MIN(PAC_LEAF_ENTRIES,
							  sweep->sb->layout.blocks - block) };

		PAC_OMIT("bad-leaf-holds-sweep", pac_task_list_range(task, range));
		sweep->left &= ~bit;
	}
}

/* Give an element of fetches the next leaf that has entries. Returns false if there is none. */
static bool
leaf_take(struct pac_leaf_sweep *sweep, uint32_t i)
{
	sweep->cursor =
		pac_bitmap_next(&sweep->bitmaps[PAC_BITMAP_LEAVES], sweep->cursor, sweep->end);
	if (sweep->cursor >= sweep->end) {
		return false;
	}
	sweep->fetches[i] =
		(struct pac_fetch){ .leaf = sweep->cursor++, .done = leaf_fetched, .arg = sweep };
	sweep->left |= 1ULL << i;
	return true;
}

enum pac_step
pac_leaf_sweep_step(struct pac_leaf_sweep *sweep)
{
	struct pac_task *task = sweep->task;
	enum pac_step step = PAC_STEP_WAIT;

	task->failed |= sweep->rt->state != PAC_STATE_ONLINE;
	if (task->failed || task->halted) {
		return pac_step_when(sweep->fetching == 0);
	}
	for (uint32_t i = 0; i < PAC_SWEEP_FETCHES; i++) {
		if (!(sweep->fetching >> i & 1) && (sweep->left >> i & 1 || leaf_take(sweep, i)) &&
		    pac_apply_allows_change(sweep->applier) && pac_lease_holds(sweep->rt) &&
		    pac_seal_blocking_error(sweep->rt) == NULL &&
		    pac_is_due(sweep->rt, task->due)) {
			sweep->fetching |= 1ULL << i;
			pac_task_charge(task, 1);
			pac_tree_fetch(sweep->tree, &sweep->fetches[i]);
			step = PAC_STEP_AGAIN;
		}
	}
	task->progress.done = sweep->cursor;
	return sweep->left == 0 ? PAC_STEP_DONE : step;
}
