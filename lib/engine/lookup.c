/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Finding the latest entry of a block: the newest pending one, a parked one, or its leaf's. */

#include "engine/volume.h"

#define REUSE_PAUSE_NS (10 * PAC_NS_PER_S)

/* A reactor does not say when its lookup ends, so it is looked at again after this. */
#define LOOK_AGAIN_NS 10000

uint64_t
pac_lookup(const struct pac_volume *vol, uint64_t block, uint64_t want, struct pac_entry *entries)
{
	uint64_t missing;
	/* A pending entry goes only after its leaf holds it, so this order overlooks none. */
	uint64_t rest = pac_pending_read(&vol->pending, block, want, entries, &missing);

	if (PAC_MUTATE("parked-are-found", rest != 0, false) &&
	    pac_load(&vol->parking.table.occupied)) {
		uint64_t unknown;

		rest = pac_pending_read(&vol->parking.table, block, rest, entries, &unknown);
		missing |= unknown;
	}
	while (rest != 0) {
		uint32_t i = __builtin_ctzll(rest), first = (block + i) % PAC_LEAF_ENTRIES;
		uint64_t leaf = (block + i) / PAC_LEAF_ENTRIES;
		uint64_t here =
			rest & pac_mask(i, PAC_MIN(PAC_LEAF_ENTRIES - first, PAC_CHANGE_BLOCKS));

		PAC_PREEMPT(PAC_PREEMPT_READER);
		if (!pac_map_has(&vol->maps[PAC_MAP_LEAVES], leaf)) {
			PAC_FOREACH_BIT(i, here) {
				memset(&entries[i], 0, sizeof(*entries));
			}
		} else if (!pac_cache_read(&vol->tree.cache, leaf, first, here >> i, &entries[i])) {
			missing |= here;
		}
		rest &= ~here;
	}
	return missing;
}

static bool
leaf_needs_fetch(const struct pac_volume *vol, uint64_t leaf)
{
	return leaf < vol->layout.leaves && pac_map_has(&vol->maps[PAC_MAP_LEAVES], leaf) &&
	       pac_cache_find(&vol->tree.cache, leaf) == NULL;
}

/* In a small cache, many would push each other out. */
static uint32_t
prefetch_leaves(const struct pac_volume *vol)
{
	return PAC_MIN(PAC_PREFETCH_LEAVES, vol->tree.max_walking);
}

bool
pac_lookup_wants_prefetch(const struct pac_volume *vol, uint64_t block)
{
	return leaf_needs_fetch(vol, block / PAC_LEAF_ENTRIES + prefetch_leaves(vol) / 2);
}

/* A failure is left for a read of that leaf to meet. */
static void
leaf_prefetched(struct pac_volume *vol, struct pac_fetch *fetch, int status)
{
	(void)status;
	vol->prefetching &= ~(1ULL << (fetch - vol->prefetches));
}

static void
leaves_prefetch(struct pac_volume *vol, uint64_t first)
{
	for (uint64_t leaf = first; leaf < first + prefetch_leaves(vol); leaf++) {
		uint32_t i = leaf % PAC_PREFETCH_LEAVES;

		if (PAC_MUTATE("prefetch-slot-once", !(vol->prefetching >> i & 1), true) &&
		    leaf_needs_fetch(vol, leaf)) {
			vol->prefetching |= 1ULL << i;
			vol->prefetches[i] =
				(struct pac_fetch){ .leaf = leaf, .done = leaf_prefetched };
			pac_tree_fetch(&vol->tree, &vol->prefetches[i]);
			vol->stats.prefetches++;
		}
	}
}

static void
leaf_fetched(struct pac_volume *vol, struct pac_fetch *fetch, int status)
{
	struct pac_op *op = PAC_OWNER(fetch, struct pac_op, fetch);

	if (status == 0) {
		pac_lookup_serve(vol, op);
	} else {
		pac_op_reply(vol, op, status);
	}
}

void
pac_lookup_serve(struct pac_volume *vol, struct pac_op *op)
{
	uint32_t i;

	if (pac_volume_may_be_taken(vol)) {
		if (!pac_lease_defer(vol, op)) {
			/* A job must not take this for a block that cannot be read. */
			pac_op_reply(vol, op, op->msg.channel != NULL ? -EIO : -EAGAIN);
		}
		return;
	}

	op->missing = pac_lookup(vol, op->block, op->missing, op->entries);
	if (op->missing != 0) {
		op->fetch.leaf = (op->block + __builtin_ctzll(op->missing)) / PAC_LEAF_ENTRIES;
		op->fetch.done = leaf_fetched;
		pac_tree_fetch(&vol->tree, &op->fetch);
		return;
	}

	if (op->sampled) {
		pac_drain_warm(vol, op->block / PAC_LEAF_ENTRIES);
	}
	if (op->prefetch) {
		leaves_prefetch(vol, (op->block + op->count) / PAC_LEAF_ENTRIES);
	}
	op->sampled = op->prefetch = false;

	/* No entry is ever used twice. If it is unchanged, its place was its own all along. */
	PAC_FOREACH_BIT(i, op->suspect) {
		if (op->epoch != pac_flush_epoch(&vol->disk.flusher)) {
			op->epoch = pac_flush_epoch(&vol->disk.flusher);
			break;
		}
		if (PAC_MUTATE("entry-unchanged",
			       memcmp(&op->entries[i], &op->suspect_entry,
				      sizeof(op->suspect_entry)) == 0,
			       true)) {
			pac_op_reply(vol, op,
				     pac_report_violation(vol, op->block + i, 1, false,
							  op->entries[i].place));
			return;
		}
		/* The read has lost a race with the reuse of a place, perhaps not for the first
		 * time. */
		vol->journal.reuse_paused_until = vol->now + REUSE_PAUSE_NS;
	}
	/* The alarm for a lost block was raised when it was given up. */
	pac_op_reply(vol, op, pac_op_wants_lost(op) ? -EBADMSG : 0);
}

uint64_t
pac_lookup_next_leaf(const struct pac_volume *vol, uint64_t leaf, uint64_t limit)
{
	for (int generation = 0; generation < 2; generation++) {
		uint64_t pending = pac_bitset_next(&vol->pending.leaves[generation], leaf);

		PAC_OMIT("discard-sees-pending", limit = PAC_MIN(limit, pending));
	}
	limit = PAC_MIN(limit, pac_parking_next(&vol->parking, leaf));
	return pac_map_next(&vol->maps[PAC_MAP_LEAVES], leaf, limit);
}

uint64_t
pac_volume_skip_blank(const struct pac_volume *vol, uint64_t block)
{
	uint64_t leaf = pac_lookup_next_leaf(vol, block / PAC_LEAF_ENTRIES, vol->layout.leaves);

	return PAC_MIN(PAC_MAX(block, leaf * PAC_LEAF_ENTRIES), vol->header.blocks);
}

void
pac_lookups_hold(struct pac_volume *vol, bool held)
{
	pac_tree_pause(&vol->tree, held);
	__atomic_store_n(&vol->shared.detour, held || vol->state == PAC_STATE_FENCED,
			 __ATOMIC_SEQ_CST);
}

bool
pac_lookups_have_ended(struct pac_volume *vol)
{
	struct pac_channel *ch = __atomic_load_n(&vol->shared.channels, __ATOMIC_SEQ_CST);

	for (; ch != NULL; ch = ch->next) {
		if (PAC_MUTATE("resize-waits-for-readers",
			       __atomic_load_n(&ch->looking, __ATOMIC_SEQ_CST), false)) {
			pac_volume_wake_at(vol, vol->now + LOOK_AGAIN_NS);
			return false;
		}
	}
	return PAC_MUTATE("resize-waits-for-walks", vol->tree.walking == 0, true);
}
