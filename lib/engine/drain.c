/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

/* Short, so that the ring is served between slices. */
#define SLICE_LEAVES 8

/* The background drain wakes up about this often, not once for each leaf. */
#define TICK_NS PAC_NS_PER_MS

#define PAUSE_NS (50 * PAC_NS_PER_MS)
#define RETRY_NS (60 * PAC_NS_PER_S)

/* The generation that may be applied now, or -1. A checkpoint holds exactly the old one. */
static int
drain_generation(const struct pac_volume *vol)
{
	if (!pac_volume_updates(vol)) {
		return -1;
	}
	switch (vol->checkpointer.state) {
	case PAC_CHECKPOINT_IDLE:
		return vol->pending.current;
	case PAC_CHECKPOINT_DRAIN:
		return !vol->pending.current;
	default:
		return PAC_MUTATE("checkpoint-is-the-cut", -1, vol->pending.current);
	}
}

/* The bits are toggled, not set: a replay may meet a place's two users in either order. */
static void
entry_apply(struct pac_volume *vol, struct pac_entry *slot, const struct pac_entry *entry,
	    uint64_t seq)
{
	struct pac_map *places = &vol->maps[PAC_MAP_PLACES];

	if (slot->place == PAC_PLACE_LOST) {
		vol->stats.lost_blocks--;
	} else if (slot->place != 0) {
		pac_map_toggle(places, slot->place - vol->layout.first_place);
		pac_reuse_replace(vol, slot->place, seq, entry->place == 0);
	}
	if (PAC_MUTATE("toggle-bits", entry->place != 0,
		       entry->place != 0 &&
			       !pac_map_has(places, entry->place - vol->layout.first_place))) {
		pac_map_toggle(places, entry->place - vol->layout.first_place);
	}
	pac_store_words(slot, entry, sizeof(*entry));
}

static void
leaf_settle(struct pac_volume *vol, struct pac_frame *leaf, bool sampled)
{
	if (sampled) {
		pac_tree_warm(vol, leaf);
	}
	if (vol->opts.update_mode == PAC_UPDATE_SYNC &&
	    PAC_MUTATE("sync-rehash-after-splay", true, !sampled)) {
		PAC_OMIT("sync-rehashes", pac_tree_rehash(vol, leaf));
	}
}

bool
pac_drain_allows_change(const struct pac_volume *vol)
{
	return PAC_MUTATE("no-splay-when-frozen", drain_generation(vol) >= 0, true) &&
	       PAC_MUTATE("resize-holds-splays", !pac_volume_holds_changes(vol), true) &&
	       PAC_MUTATE("splay-needs-room",
			  pac_tree_can_change(vol, __builtin_popcountll(vol->drain.fetching) + 1),
			  true);
}

void
pac_drain_warm(struct pac_volume *vol, uint64_t leaf)
{
	struct pac_frame *frame = pac_tree_leaf(&vol->tree, leaf);

	if (frame != NULL && vol->shared.splay_odds != 0 && pac_drain_allows_change(vol)) {
		leaf_settle(vol, frame, true);
	}
}

static void
nodes_apply(struct pac_volume *vol, union pac_page *page, struct pac_pending_node **nodes,
	    uint32_t count)
{
	uint32_t i;

	for (uint32_t n = 0; n < count; n++) {
		struct pac_entry *slots = &page->entries[nodes[n]->block % PAC_LEAF_ENTRIES];

		PAC_FOREACH_BIT(i, nodes[n]->mask) {
			entry_apply(vol, &slots[i], &nodes[n]->entries[i], nodes[n]->seq);
		}
	}
}

/* Update a leaf and retire its pending entries in one step, so no place is reported twice. */
static void
leaf_apply(struct pac_volume *vol, struct pac_frame *leaf, int generation)
{
	struct pac_pending_node *nodes[PAC_LEAF_NODES], *parked[PAC_LEAF_NODES];
	uint32_t count = pac_pending_find(&vol->pending, generation, leaf->page, nodes);
	uint32_t parked_count =
		pac_parking_has(&vol->parking, leaf->page) ?
			pac_pending_find(&vol->parking.table, 0, leaf->page, parked) :
			0;
	uint64_t before = pac_pending_count(&vol->pending);
	struct pac_map *leaves = &vol->maps[PAC_MAP_LEAVES];
	union pac_page *page;

	if (count + parked_count == 0) {
		return;
	}

	PAC_INJECT("retire-after-leaf", pac_pending_retire(&vol->pending, nodes, count));
	page = pac_tree_change_begin(&vol->tree, leaf);
	PAC_OMIT("parked-reach-leaf", nodes_apply(vol, page, parked, parked_count));
	nodes_apply(vol, page, nodes, count);
	pac_tree_change_end(leaf);
	if (pac_map_has(leaves, leaf->page) == pac_is_zero(page, sizeof(*page))) {
		pac_map_toggle(leaves, leaf->page);
	}
	/* The older entries go first, or a lookup could find them in place of the newer. */
	if (parked_count > 0) {
		PAC_OMIT("retire-after-leaf",
			 pac_pending_retire(&vol->parking.table, parked, parked_count));
		vol->parking.leaves--;
		pac_checkpoint_touch(
			&vol->checkpointer,
			&(struct pac_change){ leaf->page * PAC_LEAF_ENTRIES, 1, PAC_CHANGE_ZERO });
		vol->checkpointer.settled = 0;
	}
	PAC_OMIT("retire-after-leaf", pac_pending_retire(&vol->pending, nodes, count));
	leaf_settle(vol, leaf, pac_chance(&vol->drain.dice, vol->shared.splay_odds));

	if (vol->opts.tuning.update_rate != 0) {
		uint64_t cost = (before - pac_pending_count(&vol->pending)) * PAC_NS_PER_S /
				vol->opts.tuning.update_rate;

		/* Neither idle time nor work done in a hurry is carried forward. */
		vol->drain.due =
			PAC_MIN(PAC_MAX(vol->drain.due, vol->now), vol->now + TICK_NS) + cost;
	}
}

void
pac_drain_stop(struct pac_volume *vol, uint64_t leaf)
{
	const struct pac_bad_sector *bad = &vol->parking.cause;

	pac_volume_stop(vol, PAC_STATE_READ_ONLY, bad->unreadable ? PAC_E_IO : PAC_E_BAD_PAGE,
			"the tree above block %" PRIu64 " is damaged, since %s, and there is no "
			"room for more writes beneath bad pages, so the volume is read-only: call "
			"bdev_pac_retry once the base returns what was written, or give up the "
			"blocks beneath them with pacctl recover --mark-lost",
			leaf * PAC_LEAF_ENTRIES, pac_sector_fault(vol, bad).text);
}

static void
leaf_park(struct pac_volume *vol, uint64_t leaf, int generation)
{
	bool known = pac_parking_has(&vol->parking, leaf);

	if (!pac_parking_take(vol, leaf, generation)) {
		pac_drain_stop(vol, leaf);
	} else if (!known) {
		pac_report_trouble(vol,
				   vol->parking.cause.unreadable ? PAC_TROUBLE_UNREADABLE_PAGE :
								   PAC_TROUBLE_ALTERED_PAGE,
				   pac_sector_fault(vol, &vol->parking.cause).text);
	}
}

static void
leaf_fetched(struct pac_volume *vol, struct pac_fetch *fetch, int status)
{
	int generation = drain_generation(vol);
	bool pending =
		generation >= 0 && pac_bitset_has(&vol->pending.leaves[generation], fetch->leaf);

	vol->drain.fetching &= ~(1ULL << (fetch - vol->drain.fetches));
	/* A checkpoint that needs no more leaves goes on. The sweep comes back to this one. */
	if (!pending &&
	    (generation < 0 || status != 0 || !pac_parking_has(&vol->parking, fetch->leaf))) {
		return;
	}

	/* It may yet prove to be a lost write. The sweep comes back after the verdict. */
	if (status == -EBADMSG &&
	    PAC_MUTATE("hidden-reset-no-bad-page", !vol->reporter.base_has_lied, false)) {
		return;
	}

	if (status == 0) {
		if (pac_tree_can_change(vol, 1)) {
			leaf_apply(vol, pac_tree_leaf(&vol->tree, fetch->leaf), generation);
		}
	} else if (!fetch->frame->damaged && vol->phase == PAC_PHASE_OPEN) {
		pac_volume_stop_unreadable(vol);
	} else if (!fetch->frame->damaged || (status == -EIO && !fetch->frame->unreadable)) {
		/* In an outage, or with a mismatch that a lost cache may explain. */
		vol->drain.paused_until = vol->now + PAUSE_NS;
	} else {
		vol->parking.cause = pac_load_sector(vol, fetch->frame);
		leaf_park(vol, fetch->leaf, generation);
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
leaf_step(struct pac_volume *vol, uint64_t leaf, int generation, bool fetch)
{
	struct pac_drain *drain = &vol->drain;
	uint32_t fetching = __builtin_popcountll(drain->fetching);
	struct pac_frame *frame;

	/* Room is kept for the leaves on their way, so that none is fetched in vain. */
	if (!pac_tree_can_change(vol, fetching + 1) || leaf_is_fetching(drain, leaf)) {
		return false;
	}

	frame = pac_tree_leaf(&vol->tree, leaf);
	if (frame != NULL) {
		leaf_apply(vol, frame, generation);
	} else if (!fetch && pac_parking_take(vol, leaf, generation)) {
		return true;
	} else if (fetching < PAC_DRAIN_FETCHES) {
		uint32_t i = __builtin_ctzll(~drain->fetching);

		drain->fetching |= 1ULL << i;
		drain->fetches[i] = (struct pac_fetch){ .leaf = leaf, .done = leaf_fetched };
		pac_tree_fetch(&vol->tree, &drain->fetches[i]);
	} else {
		return false;
	}
	return true;
}

/* A leaf that is known to be bad is not read again for each write. */
static bool
sweep_step(struct pac_volume *vol, int generation)
{
	const struct pac_bitset *leaves = &vol->pending.leaves[generation];
	uint64_t leaf = pac_bitset_next(leaves, vol->drain.cursor);

	if (leaf == PAC_BITSET_END) {
		leaf = pac_bitset_next(leaves, 0);
	}
	if (!leaf_step(vol, leaf, generation, !pac_parking_has(&vol->parking, leaf))) {
		return false;
	}
	vol->drain.cursor = leaf + 1;
	return true;
}

void
pac_drain_retry_parked(struct pac_volume *vol, bool urgent)
{
	struct pac_drain *drain = &vol->drain;

	if (vol->parking.leaves > 0 && (urgent || vol->now >= drain->retry_at)) {
		drain->retrying = true;
		drain->retry_leaf = 0;
		drain->retry_at = vol->now + RETRY_NS;
	}
}

bool
pac_drain_is_retrying(const struct pac_volume *vol)
{
	return vol->drain.retrying || (vol->parking.leaves > 0 && vol->drain.fetching != 0);
}

/* Try the next parked leaf, or else take the chance if a read has loaded one. */
static bool
parked_step(struct pac_volume *vol, int generation)
{
	struct pac_drain *drain = &vol->drain;
	uint64_t leaf = pac_parking_next(&vol->parking, drain->retrying ? drain->retry_leaf : 0);

	if (drain->retrying) {
		drain->retrying = leaf != PAC_BITSET_END;
		if (drain->retrying && !leaf_step(vol, leaf, generation, true)) {
			return false;
		}
		drain->retry_leaf = leaf + 1;
		return true;
	}
	while (leaf != PAC_BITSET_END && pac_tree_leaf(&vol->tree, leaf) == NULL) {
		leaf = pac_parking_next(&vol->parking, leaf + 1);
	}
	return leaf != PAC_BITSET_END && pac_drain_allows_change(vol) &&
	       leaf_step(vol, leaf, generation, true);
}

static bool
drain_is_allowed(struct pac_volume *vol)
{
	if (vol->checkpointer.state == PAC_CHECKPOINT_DRAIN || vol->phase == PAC_PHASE_OPEN ||
	    vol->admission.throttled ||
	    PAC_MUTATE("sync-drains-at-once", vol->opts.update_mode == PAC_UPDATE_SYNC, false) ||
	    PAC_MUTATE("resize-drains", pac_tune_resizing(&vol->tuner), false) ||
	    pac_pending_count(&vol->pending) > vol->admission.low || pac_grant_wants_drain(vol)) {
		return true;
	}
	if (vol->opts.tuning.update_rate == 0) {
		return false;
	}
	if (vol->drain.due < vol->now + TICK_NS / 2) {
		return true;
	}
	pac_volume_wake_at(vol, vol->drain.due);
	return false;
}

bool
pac_drain_poll(struct pac_volume *vol)
{
	uint32_t steps = 0;
	int generation = drain_generation(vol);

	/* A page that has just failed would only fail again before the verdict. */
	if (vol->reporter.suspect_count > 0 && !vol->reporter.base_has_lied) {
		return false;
	}
	if (generation < 0 || !pac_volume_is_due(vol, vol->drain.paused_until)) {
		return false;
	}
	steps += vol->tree.loader.to_mend_count > 0 && pac_drain_allows_change(vol) &&
		 pac_load_mend(vol);
	steps += (vol->parking.leaves > 0 || vol->drain.retrying) && parked_step(vol, generation);
	while (pac_volume_updates(vol) && steps < SLICE_LEAVES &&
	       vol->pending.count[generation] > 0 && drain_is_allowed(vol) &&
	       sweep_step(vol, generation)) {
		steps++;
	}
	return steps > 0;
}
