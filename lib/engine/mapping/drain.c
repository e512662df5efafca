/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/mapping/drain.h"

#include "engine/alloc/grant.h"
#include "engine/alloc/reuse.h"
#include "engine/device/alarm.h"
#include "engine/mapping/parking.h"
#include "engine/merkle/map.h"
#include "engine/merkle/tree.h"

#include <inttypes.h>

/* Short, so that the ring is served between slices. */
#define SLICE_LEAVES 8

/* The background drain wakes up about this often, not once for each leaf. */
#define TICK_NS PAC_NS_PER_MS

#define PAUSE_NS (50 * PAC_NS_PER_MS)
#define RETRY_NS (60 * PAC_NS_PER_S)

/* The generation that may be applied now, or -1. A checkpoint holds exactly the old one. */
static int
drain_generation(const struct pac_drain *drain)
{
	if (!pac_can_update_tree(drain->rt) ||
	    PAC_MUTATE("checkpoint-is-the-cut", pac_is_paused(drain->rt, PAC_GATE_APPLY), false)) {
		return -1;
	}
	return drain->pending->current ^ drain->after_cut;
}

/* The bits are toggled, not set: a replay may meet a place's two users in either order. */
static void
entry_apply(struct pac_drain *drain, struct pac_entry *slot, const struct pac_entry *entry,
	    uint64_t seq)
{
	struct pac_map *places = &drain->maps[PAC_MAP_PLACES];

	if (slot->place == PAC_PLACE_LOST) {
		pac_tree_count_lost(drain->tree, -1);
	} else if (slot->place != 0) {
		pac_map_toggle(places, slot->place - drain->sb->layout.first_place);
		pac_reuse_replace(drain->reuse, slot->place, seq, entry->place == 0);
	}
	if (PAC_MUTATE(
		    "toggle-bits", entry->place != 0,
		    entry->place != 0 &&
			    !pac_map_has(places, entry->place - drain->sb->layout.first_place))) {
		pac_map_toggle(places, entry->place - drain->sb->layout.first_place);
	}
	pac_store_words(slot, entry, sizeof(*entry));
}

static void
leaf_settle(struct pac_drain *drain, struct pac_frame *leaf, bool sampled)
{
	if (sampled) {
		pac_tree_warm(drain->tree, leaf);
	}
	if (drain->rt->opts.update_mode == PAC_UPDATE_SYNC &&
	    PAC_MUTATE("sync-rehash-after-splay", true, !sampled)) {
		PAC_OMIT("sync-rehashes", pac_tree_rehash(drain->tree, leaf));
	}
}

bool
pac_drain_allows_change(const struct pac_drain *drain)
{
	return PAC_MUTATE("no-splay-when-frozen", drain_generation(drain) >= 0, true) &&
	       PAC_MUTATE("resize-holds-splays", !pac_is_paused(drain->rt, PAC_GATE_CHANGES),
			  true) &&
	       PAC_MUTATE(
		       "splay-needs-room",
		       pac_tree_can_change(drain->tree, __builtin_popcountll(drain->fetching) + 1),
		       true);
}

void
pac_drain_warm(struct pac_drain *drain, uint64_t leaf)
{
	struct pac_frame *frame = pac_tree_leaf(drain->tree, leaf);

	if (frame != NULL && drain->rt->shared.splay_odds != 0 && pac_drain_allows_change(drain)) {
		leaf_settle(drain, frame, true);
	}
}

static void
nodes_apply(struct pac_drain *drain, union pac_page *page, struct pac_pending_node **nodes,
	    uint32_t count)
{
	uint32_t i;

	for (uint32_t n = 0; n < count; n++) {
		struct pac_entry *slots = &page->entries[nodes[n]->block % PAC_LEAF_ENTRIES];

		PAC_FOREACH_BIT(i, nodes[n]->mask) {
			entry_apply(drain, &slots[i], &nodes[n]->entries[i], nodes[n]->seq);
		}
	}
}

/* Update a leaf and retire its pending entries in one step, so no place is reported twice. */
static void
leaf_apply(struct pac_drain *drain, struct pac_frame *leaf, int generation)
{
	struct pac_pending_node *nodes[PAC_LEAF_NODES], *parked[PAC_LEAF_NODES];
	uint32_t count = pac_pending_find(drain->pending, generation, leaf->page, nodes);
	uint32_t parked_count =
		pac_parking_has(drain->parking, leaf->page) ?
			pac_pending_find(&drain->parking->table, 0, leaf->page, parked) :
			0;
	uint64_t before = pac_pending_count(drain->pending);
	struct pac_map *leaves = &drain->maps[PAC_MAP_LEAVES];
	union pac_page *page;

	if (count + parked_count == 0) {
		return;
	}

	PAC_INJECT("retire-after-leaf", pac_pending_retire(drain->pending, nodes, count));
	page = pac_tree_change_begin(drain->tree, leaf);
	PAC_OMIT("parked-reach-leaf", nodes_apply(drain, page, parked, parked_count));
	nodes_apply(drain, page, nodes, count);
	pac_tree_change_end(leaf);
	if (pac_map_has(leaves, leaf->page) == pac_is_zero(page, sizeof(*page))) {
		pac_map_toggle(leaves, leaf->page);
	}
	/* The older entries go first, or a lookup could find them in place of the newer. */
	if (parked_count > 0) {
		pac_parking_release(drain->parking, parked, parked_count);
		drain->on_unparked(drain->on_unparked_arg, leaf->page);
	}
	PAC_OMIT("retire-after-leaf", pac_pending_retire(drain->pending, nodes, count));
	leaf_settle(drain, leaf, pac_chance(&drain->dice, drain->rt->shared.splay_odds));

	if (drain->rt->opts.tuning.update_rate != 0) {
		uint64_t cost = (before - pac_pending_count(drain->pending)) * PAC_NS_PER_S /
				drain->rt->opts.tuning.update_rate;

		/* Neither idle time nor work done in a hurry is carried forward. */
		drain->due =
			PAC_MIN(PAC_MAX(drain->due, drain->rt->now), drain->rt->now + TICK_NS) +
			cost;
	}
}

void
pac_drain_stop(struct pac_drain *drain, uint64_t leaf)
{
	const struct pac_bad_sector *bad = &drain->last_bad;

	pac_stop(drain->rt, PAC_STATE_READ_ONLY, bad->unreadable ? PAC_E_IO : PAC_E_BAD_PAGE,
		 "the tree above block %" PRIu64 " is damaged, since %s, and there is no "
		 "room for more writes beneath bad pages, so the volume is read-only: call "
		 "bdev_pac_retry once the base returns what was written, or give up the "
		 "blocks beneath them with pacctl recover --mark-lost",
		 leaf * PAC_LEAF_ENTRIES, pac_sector_fault(drain->rt, bad).text);
}

static void
leaf_park(struct pac_drain *drain, uint64_t leaf, int generation)
{
	bool known = pac_parking_has(drain->parking, leaf);

	if (!pac_parking_take(drain->parking, leaf, generation)) {
		pac_drain_stop(drain, leaf);
	} else if (!known) {
		pac_report_trouble(drain->rt,
				   drain->last_bad.unreadable ? PAC_TROUBLE_UNREADABLE_PAGE :
								PAC_TROUBLE_ALTERED_PAGE,
				   pac_sector_fault(drain->rt, &drain->last_bad).text);
	}
}

static void
leaf_fetched(struct pac_fetch *fetch, int status)
{
	struct pac_drain *drain = fetch->arg;
	int generation = drain_generation(drain);
	bool pending =
		generation >= 0 && pac_bitset_has(&drain->pending->leaves[generation], fetch->leaf);

	drain->fetching &= ~(1ULL << (fetch - drain->fetches));
	/* A checkpoint that needs no more leaves goes on. The sweep comes back to this one. */
	if (!pending &&
	    (generation < 0 || status != 0 || !pac_parking_has(drain->parking, fetch->leaf))) {
		return;
	}

	/* It may yet prove to be a lost write. The sweep comes back after the verdict. */
	if (status == -EBADMSG &&
	    PAC_MUTATE("hidden-reset-no-bad-page", !drain->alarm->base_has_lied, false)) {
		return;
	}

	if (status == 0) {
		if (pac_tree_can_change(drain->tree, 1)) {
			leaf_apply(drain, pac_tree_leaf(drain->tree, fetch->leaf), generation);
		}
	} else if (!fetch->frame->damaged && drain->rt->phase == PAC_PHASE_OPEN) {
		pac_stop_unreadable(drain->rt);
	} else if (!fetch->frame->damaged || (status == -EIO && !fetch->frame->unreadable)) {
		/* In an outage, or with a mismatch that a lost cache may explain. */
		drain->paused_until = drain->rt->now + PAUSE_NS;
	} else {
		drain->last_bad = pac_load_sector(drain->tree, fetch->frame);
		leaf_park(drain, fetch->leaf, generation);
	}
}

static bool
leaf_is_fetching(const struct pac_drain *drain, uint64_t leaf)
{
	uint32_t i;

	PAC_FOREACH_BIT(i, drain->fetching) {
		if (drain->fetches[i].leaf == leaf) {
			return true;
		}
	}
	return false;
}

/*
 * Apply or fetch a leaf. Returns false if that has to wait. Without fetch its entries are parked,
 * unless there is no room: the leaf may have healed, so it is read before the volume stops.
 */
static bool
leaf_step(struct pac_drain *drain, uint64_t leaf, int generation, bool fetch)
{
	uint32_t fetching = __builtin_popcountll(drain->fetching);
	struct pac_frame *frame;

	/* Room is kept for the leaves on their way, so that none is fetched in vain. */
	if (!pac_tree_can_change(drain->tree, fetching + 1) || leaf_is_fetching(drain, leaf)) {
		return false;
	}

	frame = pac_tree_leaf(drain->tree, leaf);
	if (frame != NULL) {
		leaf_apply(drain, frame, generation);
	} else if (!fetch && pac_parking_take(drain->parking, leaf, generation)) {
		return true;
	} else if (fetching < PAC_DRAIN_FETCHES) {
		uint32_t i = __builtin_ctzll(~drain->fetching);

		drain->fetching |= 1ULL << i;
		drain->fetches[i] =
			(struct pac_fetch){ .leaf = leaf, .done = leaf_fetched, .arg = drain };
		pac_tree_fetch(drain->tree, &drain->fetches[i]);
	} else {
		return false;
	}
	return true;
}

/* A leaf that is known to be bad is not read again for each write. */
static bool
sweep_step(struct pac_drain *drain, int generation)
{
	const struct pac_bitset *leaves = &drain->pending->leaves[generation];
	uint64_t leaf = pac_bitset_next(leaves, drain->cursor);

	if (leaf == PAC_BITSET_END) {
		leaf = pac_bitset_next(leaves, 0);
	}
	if (!leaf_step(drain, leaf, generation, !pac_parking_has(drain->parking, leaf))) {
		return false;
	}
	drain->cursor = leaf + 1;
	return true;
}

void
pac_drain_cut(struct pac_drain *drain, bool urgent)
{
	pac_pending_cut(drain->pending);
	drain->after_cut = true;

	if (drain->parking->leaves > 0 && (urgent || drain->rt->now >= drain->retry_at)) {
		drain->retrying = true;
		drain->retry_leaf = 0;
		drain->retry_at = drain->rt->now + RETRY_NS;
	}
}

bool
pac_drain_finish_cut(struct pac_drain *drain)
{
	drain->after_cut = PAC_MUTATE("drain-before-capture",
				      drain->pending->count[!drain->pending->current] > 0, false) ||
			   drain->retrying || (drain->parking->leaves > 0 && drain->fetching != 0);
	return !drain->after_cut;
}

/* Try the next parked leaf, or else take the chance if a read has loaded one. */
static bool
parked_step(struct pac_drain *drain, int generation)
{
	uint64_t leaf = pac_parking_next(drain->parking, drain->retrying ? drain->retry_leaf : 0);

	if (drain->retrying) {
		drain->retrying = leaf != PAC_BITSET_END;
		if (drain->retrying && !leaf_step(drain, leaf, generation, true)) {
			return false;
		}
		drain->retry_leaf = leaf + 1;
		return true;
	}
	while (leaf != PAC_BITSET_END && pac_tree_leaf(drain->tree, leaf) == NULL) {
		leaf = pac_parking_next(drain->parking, leaf + 1);
	}
	return leaf != PAC_BITSET_END && pac_drain_allows_change(drain) &&
	       leaf_step(drain, leaf, generation, true);
}

static bool
drain_is_allowed(struct pac_drain *drain, uint32_t backlog)
{
	if (drain->after_cut || pac_pending_count(drain->pending) > backlog ||
	    PAC_MUTATE("sync-drains-at-once", drain->rt->opts.update_mode == PAC_UPDATE_SYNC,
		       false) ||
	    pac_grant_wants_drain(drain->granter)) {
		return true;
	}
	if (drain->rt->opts.tuning.update_rate == 0) {
		return false;
	}
	if (drain->due < drain->rt->now + TICK_NS / 2) {
		return true;
	}
	pac_wake_at(drain->rt, drain->due);
	return false;
}

bool
pac_drain_poll(struct pac_drain *drain, uint32_t backlog)
{
	uint32_t steps = 0;
	int generation = drain_generation(drain);

	/* A page that has just failed would only fail again before the verdict. */
	if (drain->alarm->suspect_count > 0 && !drain->alarm->base_has_lied) {
		return false;
	}
	if (generation < 0 || !pac_is_due(drain->rt, drain->paused_until)) {
		return false;
	}
	steps += drain->tree->loader.to_mend_count > 0 && pac_drain_allows_change(drain) &&
		 pac_load_mend(drain->tree);
	steps += (drain->parking->leaves > 0 || drain->retrying) && parked_step(drain, generation);
	while (pac_can_update_tree(drain->rt) && steps < SLICE_LEAVES &&
	       drain->pending->count[generation] > 0 && drain_is_allowed(drain, backlog) &&
	       sweep_step(drain, generation)) {
		steps++;
	}
	return steps > 0;
}
