/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/mapping/apply.h"

#include "engine/alloc/allocator.h"
#include "engine/alloc/reuse.h"
#include "engine/device/alarm.h"
#include "engine/mapping/parking.h"
#include "engine/merkle/bitmap.h"
#include "engine/merkle/tree.h"

#include <inttypes.h>

/* A slice is short, so that requests from reactors are served between slices. */
#define SLICE_LEAVES	4
#define PREFETCH_LEAVES 8

/* When keeping to update_rate, the applier wakes up about this often, not once for each leaf. */
#define TICK_NS PAC_NS_PER_MS

#define PAUSE_NS (50 * PAC_NS_PER_MS)
#define RETRY_NS (60 * PAC_NS_PER_S)

/* The batch that may be applied now, or -1. A checkpoint holds exactly the old batch. */
static int
batch_to_apply(const struct pac_applier *applier)
{
	if (!pac_can_update_tree(applier->rt) ||
	    PAC_MUTATE("checkpoint-is-the-cut", pac_is_paused(applier->rt, PAC_GATE_APPLY),
		       false)) {
		return -1;
	}
	return applier->pending->current ^ applier->after_cut;
}

/* Bits are toggled, not set: a replay may meet two uses of a physical block in either order. */
static void
entry_apply(struct pac_applier *applier, struct pac_entry *old, const struct pac_entry *entry,
	    uint64_t seq)
{
	struct pac_bitmap *used = &applier->bitmaps[PAC_BITMAP_ALLOCATED];
	uint64_t first = applier->sb->layout.first_pblock;

	if (old->pblock == PAC_PBLOCK_LOST) {
		pac_tree_count_lost(applier->tree, -1);
	} else if (old->pblock != 0) {
		pac_bitmap_toggle(used, old->pblock - first);
		pac_reuse_replace(applier->reuse, old->pblock, seq, entry->pblock == 0);
	}
	if (entry->pblock != 0 &&
	    PAC_MUTATE("toggle-bits", true, !pac_bitmap_has(used, entry->pblock - first))) {
		pac_bitmap_toggle(used, entry->pblock - first);
	}
	pac_store_words(old, entry, sizeof(*entry));
}

static void
leaf_settle(struct pac_applier *applier, struct pac_frame *leaf, bool sampled)
{
	if (sampled) {
		pac_tree_warm(applier->tree, leaf);
	}
	if (applier->rt->opts.update_mode == PAC_UPDATE_SYNC &&
	    PAC_MUTATE("sync-rehash-after-splay", true, !sampled)) {
		PAC_OMIT("sync-rehashes", pac_tree_rehash(applier->tree, leaf));
	}
}

bool
pac_apply_allows_change(const struct pac_applier *applier)
{
	return PAC_MUTATE("no-splay-when-frozen", batch_to_apply(applier) >= 0, true) &&
	       PAC_MUTATE("resize-holds-splays", !pac_is_paused(applier->rt, PAC_GATE_CHANGES),
			  true) &&
	       PAC_MUTATE("splay-needs-room",
			  pac_tree_can_change(applier->tree,
					      __builtin_popcountll(applier->fetching) + 1),
			  true);
}

void
pac_apply_warm(struct pac_applier *applier, uint64_t leaf)
{
	struct pac_frame *frame = pac_tree_leaf(applier->tree, leaf);

	if (frame != NULL && applier->rt->shared.splay_odds != 0 &&
	    pac_apply_allows_change(applier)) {
		leaf_settle(applier, frame, true);
	}
}

static void
nodes_apply(struct pac_applier *applier, union pac_page *page, struct pac_pending_node **nodes,
	    uint32_t count)
{
	uint32_t i;

	for (uint32_t n = 0; n < count; n++) {
		struct pac_entry *entries = &page->entries[nodes[n]->block % PAC_LEAF_ENTRIES];

		PAC_FOREACH_BIT(i, nodes[n]->mask) {
			entry_apply(applier, &entries[i], &nodes[n]->entries[i], nodes[n]->seq);
			pac_hints_set(&applier->tree->cache.hints, nodes[n]->block + i,
				      entries[i].pblock);
		}
	}
}

/* The entry that was just applied is at hand, and usually settles it. */
static bool
leaf_is_empty(const union pac_page *page, const struct pac_pending_node *applied)
{
	uint64_t block = applied->block + __builtin_ctz(applied->mask);

	return page->entries[block % PAC_LEAF_ENTRIES].pblock == 0 &&
	       pac_is_zero(page, sizeof(*page));
}

/* Update a leaf and retire its pending entries in one step, so no block is freed twice. */
static void
leaf_apply(struct pac_applier *applier, struct pac_frame *leaf, int batch)
{
	const struct pac_runtime *rt = applier->rt;
	struct pac_pending_node *nodes[PAC_LEAF_NODES], *parked[PAC_LEAF_NODES];
	uint32_t count = pac_pending_find(applier->pending, batch, leaf->page, nodes);
	uint32_t parked_count = 0;
	uint64_t before = pac_pending_count(applier->pending);
	struct pac_bitmap *leaves = &applier->bitmaps[PAC_BITMAP_LEAVES];
	union pac_page *page;

	if (pac_parking_has(applier->parking, leaf->page)) {
		parked_count = pac_pending_find(&applier->parking->table, 0, leaf->page, parked);
	}
	if (count + parked_count == 0) {
		return;
	}
	PAC_INJECT("retire-after-leaf", pac_pending_retire(applier->pending, nodes, count));
	page = pac_tree_change_begin(applier->tree, leaf);
	PAC_OMIT("parked-reach-leaf", nodes_apply(applier, page, parked, parked_count));
	nodes_apply(applier, page, nodes, count);
	pac_tree_change_end(leaf);
	if (pac_bitmap_has(leaves, leaf->page) ==
	    leaf_is_empty(page, count > 0 ? nodes[0] : parked[0])) {
		pac_bitmap_toggle(leaves, leaf->page);
	}
	/* Remove the parked entries first, or a lookup could find them in place of newer ones. */
	if (parked_count > 0) {
		pac_parking_release(applier->parking, parked, parked_count);
		applier->on_unparked(applier->on_unparked_arg, leaf->page);
	}
	PAC_OMIT("retire-after-leaf", pac_pending_retire(applier->pending, nodes, count));
	leaf_settle(applier, leaf, pac_chance(&applier->rng, rt->shared.splay_odds));

	if (rt->opts.tuning.update_rate != 0) {
		uint64_t cost = (before - pac_pending_count(applier->pending)) * PAC_NS_PER_S /
				rt->opts.tuning.update_rate;

		/* Neither idle time nor work done in a hurry is carried forward. */
		applier->due = PAC_MIN(PAC_MAX(applier->due, rt->now), rt->now + TICK_NS) + cost;
	}
}

void
pac_apply_stop(struct pac_applier *applier, uint64_t leaf)
{
	const struct pac_bad_sector *bad = &applier->last_bad;

	pac_stop(applier->rt, PAC_STATE_READ_ONLY, bad->unreadable ? PAC_E_IO : PAC_E_BAD_PAGE,
		 "the tree above block %" PRIu64 " is damaged, since %s, "
		 "and there is no room for more writes beneath bad pages, so the volume is "
		 "read-only: call bdev_pac_retry once the base returns what was written, "
		 "or give up the blocks beneath them with pacctl recover --mark-lost",
		 leaf * PAC_LEAF_ENTRIES, pac_sector_fault(applier->rt, bad).text);
}

static void
leaf_park(struct pac_applier *applier, uint64_t leaf, int batch)
{
	const struct pac_bad_sector *bad = &applier->last_bad;
	bool known = pac_parking_has(applier->parking, leaf);

	if (!pac_parking_take(applier->parking, leaf, batch)) {
		pac_apply_stop(applier, leaf);
	} else if (!known) {
		pac_warn(applier->rt,
			 bad->unreadable ? PAC_WARNING_UNREADABLE_PAGE : PAC_WARNING_ALTERED_PAGE,
			 pac_sector_fault(applier->rt, bad).text);
	}
}

static void
leaf_fetched(struct pac_fetch *fetch, int status)
{
	struct pac_applier *applier = fetch->arg;
	int batch = batch_to_apply(applier);
	bool pending = batch >= 0 && pac_bitset_has(&applier->pending->leaves[batch], fetch->leaf);

	applier->fetching &= ~(1ULL << (fetch - applier->fetches));
	/* A checkpoint that does not need this leaf goes on. The sweep returns to the leaf. */
	if (!pending &&
	    (batch < 0 || status != 0 || !pac_parking_has(applier->parking, fetch->leaf))) {
		return;
	}

	/* The mismatch may yet prove to be a lost write. Wait for the alarm to decide. */
	if (status == -EBADMSG &&
	    PAC_MUTATE("hidden-reset-no-bad-page", !applier->alarm->base_has_lied, false)) {
		return;
	}

	if (status == 0) {
		if (pac_tree_can_change(applier->tree, 1)) {
			leaf_apply(applier, pac_tree_leaf(applier->tree, fetch->leaf), batch);
		}
	} else if (!fetch->frame->damaged && applier->rt->phase == PAC_PHASE_OPEN) {
		pac_stop_unreadable(applier->rt);
	} else if (!fetch->frame->damaged || (status == -EIO && !fetch->frame->unreadable)) {
		/* The base is in an outage, or a lost cache may explain the mismatch. */
		applier->paused_until = applier->rt->now + PAUSE_NS;
	} else {
		applier->last_bad = pac_load_sector(applier->tree, fetch->frame);
		leaf_park(applier, fetch->leaf, batch);
	}
}

static bool
leaf_is_fetching(const struct pac_applier *applier, uint64_t leaf)
{
	uint32_t i;

	PAC_FOREACH_BIT(i, applier->fetching) {
		if (applier->fetches[i].leaf == leaf) {
			return true;
		}
	}
	return false;
}

/*
 * Apply or fetch a leaf. Returns false if the leaf has to wait. Without fetch, its entries are
 * parked. If they do not fit, the leaf is read before the volume stops, in case it has healed.
 */
static bool
leaf_step(struct pac_applier *applier, uint64_t leaf, int batch, bool fetch)
{
	uint32_t fetching = __builtin_popcountll(applier->fetching);
	struct pac_frame *frame;

	/* Keep room for the leaves that are being fetched, so that none is fetched in vain. */
	if (!pac_tree_can_change(applier->tree, fetching + 1) || leaf_is_fetching(applier, leaf)) {
		return false;
	}

	frame = pac_tree_leaf(applier->tree, leaf);
	if (frame != NULL) {
		leaf_apply(applier, frame, batch);
	} else if (!fetch && pac_parking_take(applier->parking, leaf, batch)) {
		return true;
	} else if (fetching < PAC_APPLY_FETCHES) {
		uint32_t i = __builtin_ctzll(~applier->fetching);

		applier->fetching |= 1ULL << i;
		applier->fetches[i] =
			(struct pac_fetch){ .leaf = leaf, .done = leaf_fetched, .arg = applier };
		pac_tree_fetch(applier->tree, &applier->fetches[i]);
	} else {
		return false;
	}
	return true;
}

/* Ask for the entries that applying a leaf will read and write. */
static void
entries_prefetch(const struct pac_applier *applier, uint64_t leaf, int batch)
{
	const struct pac_frame *frame = pac_tree_leaf(applier->tree, leaf);
	const union pac_page *page =
		frame != NULL ? pac_cache_page(&applier->tree->cache, frame) : NULL;
	struct pac_pending_node *nodes[PAC_LEAF_NODES];
	uint32_t i;

	for (uint32_t n = pac_pending_find(applier->pending, batch, leaf, nodes); n-- > 0;) {
		PAC_FOREACH_BIT(i, nodes[n]->mask) {
			pac_prefetch(&nodes[n]->entries[i], sizeof(struct pac_entry));
			if (page != NULL) {
				pac_prefetch_for_write(
					&page->entries[nodes[n]->block % PAC_LEAF_ENTRIES + i],
					sizeof(struct pac_entry));
			}
		}
	}
}

/* Applying mostly waits for memory, so each step's loads begin for several leaves at once. */
static void
sweep_prefetch(struct pac_applier *applier, uint64_t leaf, int batch)
{
	uint64_t leaves[PREFETCH_LEAVES];
	uint32_t count = 0;

	while (count < PREFETCH_LEAVES &&
	       (leaf = pac_bitset_next(&applier->pending->leaves[batch], leaf)) != PAC_BITSET_END) {
		pac_prefetch(pac_cache_bucket(&applier->tree->cache, leaf), 1);
		pac_pending_prefetch_leaf(applier->pending, leaf, 0);
		leaves[count++] = leaf++;
		applier->prefetched = leaf;
	}

	for (uint32_t i = 0; i < count; i++) {
		pac_prefetch_for_write(pac_cache_first(&applier->tree->cache, leaves[i]),
				       sizeof(struct pac_frame));
		pac_pending_prefetch_leaf(applier->pending, leaves[i], 1);
	}
	for (uint32_t i = 0; i < count; i++) {
		entries_prefetch(applier, leaves[i], batch);
	}
}

/* A leaf that is known to be bad is not read again for each write. */
static bool
sweep_step(struct pac_applier *applier, int batch)
{
	const struct pac_bitset *leaves = &applier->pending->leaves[batch];
	uint64_t leaf = pac_bitset_next(leaves, applier->cursor);

	if (leaf == PAC_BITSET_END) {
		leaf = pac_bitset_next(leaves, 0);
		applier->cursor = applier->prefetched = 0;
	}
	if (leaf >= applier->prefetched) {
		sweep_prefetch(applier, leaf, batch);
	}
	if (!leaf_step(applier, leaf, batch, !pac_parking_has(applier->parking, leaf))) {
		return false;
	}
	applier->cursor = leaf + 1;
	return true;
}

void
pac_apply_cut(struct pac_applier *applier, bool urgent)
{
	pac_pending_cut(applier->pending);
	applier->after_cut = true;

	if (applier->parking->leaves > 0 && (urgent || applier->rt->now >= applier->retry_at)) {
		applier->retrying = true;
		applier->retry_leaf = 0;
		applier->retry_at = applier->rt->now + RETRY_NS;
	}
}

bool
pac_apply_finish_cut(struct pac_applier *applier)
{
	applier->after_cut =
		PAC_MUTATE("apply-before-capture",
			   applier->pending->count[!applier->pending->current] > 0, false) ||
		applier->retrying || (applier->parking->leaves > 0 && applier->fetching != 0);
	return !applier->after_cut;
}

/* Retry the next parked leaf. Between retries, apply any that a read has happened to load. */
static bool
parked_step(struct pac_applier *applier, int batch)
{
	uint64_t leaf =
		pac_parking_next(applier->parking, applier->retrying ? applier->retry_leaf : 0);

	if (applier->retrying) {
		applier->retrying = leaf != PAC_BITSET_END;
		if (applier->retrying && !leaf_step(applier, leaf, batch, true)) {
			return false;
		}
		applier->retry_leaf = leaf + 1;
		return true;
	}
	while (leaf != PAC_BITSET_END && pac_tree_leaf(applier->tree, leaf) == NULL) {
		leaf = pac_parking_next(applier->parking, leaf + 1);
	}
	return leaf != PAC_BITSET_END && pac_apply_allows_change(applier) &&
	       leaf_step(applier, leaf, batch, true);
}

static bool
rate_allows(struct pac_applier *applier, uint32_t backlog)
{
	if (applier->after_cut || pac_pending_count(applier->pending) > backlog ||
	    PAC_MUTATE("sync-applies-at-once", applier->rt->opts.update_mode == PAC_UPDATE_SYNC,
		       false) ||
	    pac_alloc_wants_apply(applier->allocator)) {
		return true;
	}
	if (applier->rt->opts.tuning.update_rate == 0) {
		return false;
	}
	if (applier->due < applier->rt->now + TICK_NS / 2) {
		return true;
	}
	pac_wake_at(applier->rt, applier->due);
	return false;
}

bool
pac_apply_poll(struct pac_applier *applier, uint32_t backlog)
{
	uint32_t steps = 0;
	int batch = batch_to_apply(applier);

	/* Until the alarm has judged a mismatch, the same page would only fail again. */
	if ((applier->alarm->suspect_count > 0 && !applier->alarm->base_has_lied) || batch < 0 ||
	    !pac_is_due(applier->rt, applier->paused_until)) {
		return false;
	}
	steps += applier->tree->loader.to_repair_count > 0 && pac_apply_allows_change(applier) &&
		 pac_load_repair(applier->tree);
	steps += (applier->parking->leaves > 0 || applier->retrying) && parked_step(applier, batch);

	while (pac_can_update_tree(applier->rt) && steps < SLICE_LEAVES &&
	       applier->pending->count[batch] > 0 && rate_allows(applier, backlog) &&
	       sweep_step(applier, batch)) {
		steps++;
	}
	return steps > 0;
}
