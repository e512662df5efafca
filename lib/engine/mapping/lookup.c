/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/mapping/lookup.h"

#include "engine/alloc/reuse.h"
#include "engine/device/alarm.h"
#include "engine/device/flush.h"
#include "engine/mapping/apply.h"
#include "engine/mapping/parking.h"
#include "engine/merkle/bitmap.h"
#include "engine/merkle/tree.h"

/* A reactor does not signal the end of its lookup, so the update thread polls this often. */
#define LOOK_AGAIN_NS 10000

uint64_t
pac_lookup(const struct pac_lookup *lookup, uint64_t block, uint64_t want,
	   struct pac_entry *entries)
{
	uint64_t missing;
	/* An entry stays pending until its leaf holds it, so this order overlooks no entry. */
	uint64_t rest = pac_pending_read(lookup->pending, block, want, entries, &missing);

	if (PAC_MUTATE("parked-are-found", rest != 0, false) &&
	    pac_load(&lookup->parking->table.occupied)) {
		uint64_t unknown;

		rest = pac_pending_read(&lookup->parking->table, block, rest, entries, &unknown);
		missing |= unknown;
	}
	while (rest != 0) {
		uint32_t i = __builtin_ctzll(rest), first = (block + i) % PAC_LEAF_ENTRIES;
		uint64_t leaf = (block + i) / PAC_LEAF_ENTRIES;
		uint64_t here =
			rest & pac_mask(i, PAC_MIN(PAC_LEAF_ENTRIES - first, PAC_CHANGE_BLOCKS));

		PAC_PREEMPT(PAC_PREEMPT_READER);
		if (!pac_bitmap_has(&lookup->bitmaps[PAC_BITMAP_LEAVES], leaf)) {
			PAC_FOREACH_BIT(i, here) {
				memset(&entries[i], 0, sizeof(*entries));
			}
		} else if (!pac_cache_read(&lookup->tree->cache, leaf, first, here >> i,
					   &entries[i])) {
			missing |= here;
		}
		rest &= ~here;
	}
	return missing;
}

uint64_t
pac_lookup_hints(const struct pac_lookup *lookup, struct pac_op *op)
{
	uint64_t placed = 0;
	uint32_t i;

	PAC_FOREACH_BIT(i, op->wanted) {
		op->pblocks[i] = op->missing >> i & 1 ?
					 pac_hints_find(&lookup->tree->cache.hints, op->block + i) :
					 op->entries[i].pblock;
		placed |= (uint64_t)PAC_MUTATE(
				  "hint-is-in-range",
				  pac_layout_has_pblock(&lookup->sb->layout, op->pblocks[i]),
				  op->pblocks[i] != 0)
			  << i;
	}
	return placed & op->missing ? placed : 0;
}

static bool
leaf_needs_fetch(const struct pac_lookup *lookup, uint64_t leaf)
{
	return leaf < lookup->sb->layout.leaves &&
	       pac_bitmap_has(&lookup->bitmaps[PAC_BITMAP_LEAVES], leaf) &&
	       pac_cache_find(&lookup->tree->cache, leaf) == NULL;
}

/* How many leaves to prefetch. In a small cache, too many would evict each other. */
static uint32_t
prefetch_depth(const struct pac_lookup *lookup)
{
	return PAC_MIN(PAC_PREFETCH_LEAVES, lookup->tree->max_walking);
}

bool
pac_lookup_wants_prefetch(const struct pac_lookup *lookup, uint64_t block)
{
	return leaf_needs_fetch(lookup, block / PAC_LEAF_ENTRIES + prefetch_depth(lookup) / 2);
}

/* A failure is ignored here. A read that needs the leaf will meet the failure itself. */
static void
leaf_prefetched(struct pac_fetch *fetch, int status)
{
	struct pac_lookup *lookup = fetch->arg;

	(void)status;
	lookup->prefetching &= ~(1ULL << (fetch - lookup->prefetches));
}

static void
leaves_prefetch(struct pac_lookup *lookup, uint64_t first)
{
	for (uint64_t leaf = first; leaf < first + prefetch_depth(lookup); leaf++) {
		uint32_t i = leaf % PAC_PREFETCH_LEAVES;

		if (PAC_MUTATE("prefetch-slot-once", !(lookup->prefetching >> i & 1), true) &&
		    leaf_needs_fetch(lookup, leaf)) {
			lookup->prefetching |= 1ULL << i;
			lookup->prefetches[i] = (struct pac_fetch){ .leaf = leaf,
								    .done = leaf_prefetched,
								    .arg = lookup };
			pac_tree_fetch(lookup->tree, &lookup->prefetches[i]);
			lookup->prefetched++;
		}
	}
}

static void
leaf_fetched(struct pac_fetch *fetch, int status)
{
	struct pac_lookup *lookup = fetch->arg;
	struct pac_op *op = PAC_OWNER(fetch, struct pac_op, fetch);

	if (status == 0) {
		pac_lookup_serve(lookup, op);
	} else {
		pac_op_reply(lookup->rt, op, status);
	}
}

/* No entry is used twice. So if a suspect has the same entry, its block was never reused. */
static void
entries_find(struct pac_lookup *lookup, struct pac_op *op)
{
	struct pac_entry before[PAC_CHANGE_BLOCKS];
	uint32_t i;

	PAC_FOREACH_BIT(i, op->suspect) {
		before[i] = op->entries[i];
	}
	op->missing = pac_lookup(lookup, op->block, op->missing, op->entries);
	PAC_FOREACH_BIT(i, op->suspect & ~op->missing) {
		if (PAC_MUTATE("entry-unchanged",
			       memcmp(&op->entries[i], &before[i], sizeof(*before)) != 0, false)) {
			/* The read has lost more than one race with the reuse of a block. */
			op->suspect &= ~(1ULL << i);
			pac_reuse_pause(lookup->reuse);
		}
	}
}

void
pac_lookup_serve(struct pac_lookup *lookup, struct pac_op *op)
{
	uint32_t i;
	int status;

	if (pac_may_be_taken(lookup->rt)) {
		if (!pac_lease_defer(lookup->rt, op)) {
			pac_op_reply(lookup->rt, op,
				     op->msg.port != NULL ? -EIO : PAC_OP_POSTPONED);
		}
		return;
	}

	entries_find(lookup, op);
	if (op->missing != 0) {
		op->fetch.leaf = (op->block + __builtin_ctzll(op->missing)) / PAC_LEAF_ENTRIES;
		op->fetch.done = leaf_fetched;
		op->fetch.arg = lookup;
		pac_tree_fetch(lookup->tree, &op->fetch);
		return;
	}

	if (op->sampled) {
		pac_apply_warm(lookup->applier, op->block / PAC_LEAF_ENTRIES);
	}
	if (op->prefetch) {
		leaves_prefetch(lookup, (op->block + op->count) / PAC_LEAF_ENTRIES);
	}
	op->sampled = op->prefetch = false;

	if (op->suspect != 0 && op->rewrites != pac_flush_rewrites(lookup->flusher)) {
		op->rewrites = pac_flush_rewrites(lookup->flusher);
		op->suspect = 0;
	}
	/* The alarm for a lost block was raised when a repair gave the block up. */
	status = pac_op_wants_lost(op) ? -EBADMSG : 0;
	PAC_FOREACH_BIT(i, op->suspect) {
		status = pac_alarm_violation(lookup->alarm, op->block + i, 1, false,
					     op->entries[i].pblock);
	}
	pac_op_reply(lookup->rt, op, status);
}

uint64_t
pac_lookup_next_leaf(const struct pac_lookup *lookup, uint64_t leaf, uint64_t limit)
{
	for (int batch = 0; batch < 2; batch++) {
		uint64_t pending = pac_bitset_next(&lookup->pending->leaves[batch], leaf);

		PAC_OMIT("discard-sees-pending", limit = PAC_MIN(limit, pending));
	}
	limit = PAC_MIN(limit, pac_parking_next(lookup->parking, leaf));
	return pac_bitmap_next(&lookup->bitmaps[PAC_BITMAP_LEAVES], leaf, limit);
}

uint64_t
pac_lookup_skip_blank(const struct pac_lookup *lookup, uint64_t block)
{
	uint64_t leaf =
		pac_lookup_next_leaf(lookup, block / PAC_LEAF_ENTRIES, lookup->sb->layout.leaves);

	return PAC_MIN(PAC_MAX(block, leaf * PAC_LEAF_ENTRIES), lookup->sb->header.blocks);
}

bool
pac_lookups_have_ended(struct pac_lookup *lookup)
{
	struct pac_port *port = __atomic_load_n(&lookup->rt->shared.ports, __ATOMIC_SEQ_CST);

	for (; port != NULL; port = port->next) {
		if (PAC_MUTATE("resize-waits-for-readers",
			       __atomic_load_n(&port->looking, __ATOMIC_SEQ_CST), false)) {
			pac_wake_at(lookup->rt, lookup->rt->now + LOOK_AGAIN_NS);
			return false;
		}
	}
	return PAC_MUTATE("resize-waits-for-walks", lookup->tree->walking == 0, true);
}
