/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "sectors.h"

#include "anchor.h"
#include "config.h"
#include "header.h"
#include "late_writes.h"
#include "medium.h"
#include "model.h"
#include "pblocks.h"
#include "read_only.h"

#include "engine/volume/open.h"

#include <stdio.h>

#define MAX_RANGES 1024

enum fault {
	FAULT_NONE,
	FAULT_UNREADABLE,
	FAULT_FLIPPED,
	FAULT_ZEROED,
	FAULT_GARBAGE,
};

static struct sectors_state {
	bool enabled;
	enum fault fault;
	enum pac_dev dev;
	uint64_t block;
	uint64_t draw;
	/* The sealed record in it, or 0; and whether it is a branch whose shape may be lost. */
	uint64_t record;
	bool shapeless;
	uint32_t bad_leaves;
	/* One leg of a mirror has pages in their spare slots too. */
	bool twins;

	/* The blocks whose reads may fail. The first of them are those of the present sector. */
	struct pac_range costs[MAX_RANGES];
	uint32_t cost_count;
	/* What the record changes, and whether a repair has just gone without it. */
	struct pac_record changes;
	bool stale;
} g_sectors;

void
sectors_reset(bool enabled)
{
	memset(&g_sectors, 0, sizeof(g_sectors));
	g_sectors.enabled = enabled;
}

bool
sectors_enabled(void)
{
	return g_sectors.enabled;
}

bool
sectors_are_good(void)
{
	return g_sectors.fault == FAULT_NONE;
}

void
sectors_heal(void)
{
	g_sectors.fault = FAULT_NONE;
	g_sectors.record = 0;
	g_sectors.shapeless = false;
}

struct sectors_state *
sectors_save(void)
{
	return memcpy(sim_realloc(NULL, sizeof(g_sectors)), &g_sectors, sizeof(g_sectors));
}

void
sectors_restore(const struct sectors_state *saved)
{
	g_sectors = *saved;
	if (g_sectors.record != 0 || g_sectors.shapeless) {
		sectors_heal();
	}
}

static void
cost_add(uint64_t block, uint64_t count)
{
	assert(g_sectors.cost_count < MAX_RANGES);
	g_sectors.costs[g_sectors.cost_count++] = (struct pac_range){ block, count };
}

static uint64_t
page_pick(const struct pac_shape *shape, uint32_t level)
{
	uint64_t count = shape->first[level + 1] - shape->first[level], block = 0;

	for (int tries = 0; tries < 200 && !medium_was_written(header_layout()->meta, block ?: 1);
	     tries++) {
		uint64_t page = shape->first[level] + (sim_one_in(2) ? 0 : sim_below(count));

		block = pac_shape_block(shape, page, sim_one_in(2));
	}
	return block;
}

/* A leaf that one of the first records behind the cut changes, or else any. */
static uint64_t
replayed_leaf_pick(void)
{
	const struct pac_layout *layout = header_layout();
	const struct pac_record *record =
		pblocks_record_at(pac_layout_record_block(layout, pblocks_cut() + sim_skewed(4)));
	const struct pac_change *change = record != NULL ? pac_record_next(record, NULL) : NULL;

	if (change == NULL) {
		return page_pick(&layout->tree, 0);
	}
	return pac_shape_block(&layout->tree, change->block / PAC_LEAF_ENTRIES, sim_one_in(2));
}

/* Apart from the life's target, every kind of sector is about as likely as any other. */
static void
victim_pick(enum pac_dev *dev, uint64_t *block)
{
	const struct pac_layout *layout = header_layout();
	const struct pac_shape *bitmap = &layout->bitmaps[sim_below(PAC_BITMAPS)];

	*dev = layout->meta;
	switch (sim_one_in(4) ? SIM_TARGET_ANY : g_config.target) {
	case SIM_TARGET_SHAPES:
		*block = page_pick(&layout->tree, 1);
		return;
	case SIM_TARGET_LEAVES:
		*block = replayed_leaf_pick();
		return;
	case SIM_TARGET_SLOTS:
		*block = page_pick(&layout->bitmaps[PAC_BITMAP_SLOTS], 0);
		return;
	case SIM_TARGET_ANY:
		break;
	}
	switch (sim_below(8)) {
	case 0:
		*block =
			SIM_PICK(PAC_HEADER_BLOCK(0), PAC_HEADER_BLOCK(1), PAC_CKPT_RECORD_BLOCK(0),
				 PAC_CKPT_RECORD_BLOCK(1), PAC_SCRATCH_BLOCK);
		*dev = sim_one_in(3) ? PAC_DEV_DATA : *dev;
		break;
	case 1:
		*block = pac_layout_record_block(layout, pblocks_cut() + sim_skewed(16));
		break;
	case 2:
	case 3:
		*block = page_pick(bitmap, sim_below(bitmap->height));
		break;
	case 4:
		*block = page_pick(&layout->tree, sim_between(1, layout->tree.height - 1));
		break;
	default:
		for (int tries = 0; tries < 8; tries++) {
			medium_written_block(sim_below(medium_written_count()), dev, block);
			if (pblocks_page_at(*dev, *block) != UINT64_MAX) {
				break;
			}
		}
	}
}

static bool
is_header(enum pac_dev dev, uint64_t block)
{
	return dev == header_layout()->meta &&
	       (block == PAC_HEADER_BLOCK(0) || block == PAC_HEADER_BLOCK(1));
}

static bool
legs_agree(enum pac_dev dev, uint64_t block)
{
	return memcmp(medium_read_leg(dev, block, 0), medium_read_leg(dev, block, 1),
		      PAC_BLOCK_SIZE) == 0;
}

/* Whether a sector has the only copy of something that the table does not speak of. */
static bool
is_spared(enum pac_dev dev, uint64_t block)
{
	const struct pac_layout *layout = header_layout();
	const struct pac_volume *vol = g_sim.vol;

	/* Unsealed writes, which recovery may drop. A carried entry is one until its seal. */
	if (dev == PAC_DEV_DATA && pac_layout_has_pblock(layout, block)) {
		return pblocks_block_at(block) == UINT64_MAX ||
		       (g_sectors.bad_leaves > 0 && !pblocks_journal_is_sealed());
	}
	if (dev == layout->meta && block - layout->journal_start < layout->journal_blocks) {
		return pblocks_record_at(block) == NULL && !pblocks_journal_is_sealed();
	}
	/* A header update is between its two headers, or has been interrupted there. */
	if (dev == layout->meta && block < PAC_HEADER_AREA_BLOCKS) {
		const struct pac_ckpt_record *ckpt_records[2] = {
			(const void *)medium_read_durable(dev, PAC_CKPT_RECORD_BLOCK(0)),
			(const void *)medium_read_durable(dev, PAC_CKPT_RECORD_BLOCK(1)),
		};

		return (vol != NULL && vol->header_updater.state != PAC_UPDATER_IDLE) ||
		       late_writes_exist() || medium_is_cached(dev, PAC_HEADER_BLOCK(0)) ||
		       medium_is_cached(dev, PAC_HEADER_BLOCK(1)) ||
		       memcmp(medium_read(dev, PAC_HEADER_BLOCK(0)),
			      medium_read(dev, PAC_HEADER_BLOCK(1)), PAC_BLOCK_SIZE) != 0 ||
		       !legs_agree(dev, PAC_HEADER_BLOCK(0)) ||
		       !legs_agree(dev, PAC_HEADER_BLOCK(1)) ||
		       (!is_header(dev, block) && g_config.guarded &&
			!pac_hash_equal(&ckpt_records[0]->header_digest,
					&ckpt_records[1]->header_digest));
	}
	/* Nothing shows which disk is the data base of a volume with no data. */
	return dev != layout->meta && block == PAC_LABEL_BLOCK && pblocks_live() == 0;
}

static void
cost_reckon(void)
{
	const struct pac_layout *layout = header_layout();
	uint64_t page = pblocks_page_at(g_sectors.dev, g_sectors.block);
	const struct pac_record *record =
		g_sectors.dev == layout->meta ? pblocks_record_at(g_sectors.block) : NULL;

	if (page < layout->leaves) {
		cost_add(page * PAC_LEAF_ENTRIES, PAC_LEAF_ENTRIES);
		g_sectors.bad_leaves++;
	} else if (page != UINT64_MAX) {
		g_sectors.shapeless = g_config.opts.tree == PAC_TREE_DMT &&
				      g_config.opts.limits.format_version == 1;
	} else if (record != NULL) {
		g_sectors.record = record->seq;
		g_sectors.changes = *record;
	} else if (g_sectors.dev == PAC_DEV_DATA &&
		   pac_layout_has_pblock(layout, g_sectors.block)) {
		cost_add(pblocks_block_at(g_sectors.block), 1);
	}
}

/*
 * An interrupted checkpoint may leave an unchanged page in its spare slot, on one leg of a mirror.
 * That is too rare to wait for. A slot that was never written is sure to be spare.
 */
static void
twins_plant(void)
{
	const struct pac_shape *tree = &header_layout()->tree;
	enum pac_dev meta = header_layout()->meta;
	uint8_t bytes[PAC_BLOCK_SIZE];

	g_sectors.twins = true;
	medium_cut_off_leg(1);
	for (uint32_t level = 0; level < tree->height; level++) {
		uint64_t spare = pac_shape_block(tree, tree->first[level], false);
		uint64_t used = pac_shape_block(tree, tree->first[level], true);

		if (!medium_was_written(meta, spare) && medium_was_written(meta, used)) {
			memcpy(bytes, medium_read(meta, used), sizeof(bytes));
			medium_write(meta, spare, bytes, MEDIUM_ALL_SECTORS, 0);
		}
	}
	medium_restart();
}

/* A read that is under way has met the last one, so an open volume waits until that is written. */
void
sectors_maybe_spoil(uint32_t odds)
{
	const struct pac_volume *vol = g_sim.vol;
	enum pac_dev dev;
	uint64_t block;

	if (!g_sectors.enabled || model_is_damaged() || !g_anchor_store.exists ||
	    !sim_one_in(odds) ||
	    (vol != NULL &&
	     (!sectors_are_good() || vol->rt.phase != PAC_PHASE_SERVE || vol->done != NULL ||
	      vol->tree.walking > 0 || pac_flush_has_doubts(&vol->flusher)))) {
		return;
	}
	victim_pick(&dev, &block);
	if (is_spared(dev, block)) {
		return;
	}
	sectors_heal();
	if (vol == NULL) {
		g_sectors.cost_count = 0;
	}
	if (vol == NULL && g_config.target == SIM_TARGET_SLOTS) {
		twins_plant();
	}
	g_sectors.fault = SIM_PICK(FAULT_UNREADABLE, FAULT_UNREADABLE, FAULT_FLIPPED, FAULT_ZEROED,
				   FAULT_GARBAGE);
	g_sectors.dev = dev;
	g_sectors.block = block;
	g_sectors.draw = sim_random();
	cost_reckon();
	SIM_TRACE("base %d block %" PRIu64 " goes bad, in way %d", dev, block, g_sectors.fault);
	g_count.bad_sectors++;
}

bool
sectors_fail(const struct pac_dev_io *io)
{
	bool fails = g_sectors.fault == FAULT_UNREADABLE && io->dev == g_sectors.dev &&
		     g_sectors.block - io->block < io->count;

	/* A reader may rebuild the bitmap from a twin, and cannot copy that to the other leg. */
	if (fails && g_sectors.twins && g_config.opts.read_only) {
		g_sim.excuses |= SIM_EXCUSE_LIE;
	}
	return fails;
}

const uint8_t *
sectors_answer(enum pac_dev dev, uint64_t block, const uint8_t *truth, uint8_t *scratch)
{
	uint64_t draw = g_sectors.draw;

	if (g_sectors.fault <= FAULT_UNREADABLE || dev != g_sectors.dev ||
	    block != g_sectors.block) {
		return truth;
	}
	memcpy(scratch, truth, PAC_BLOCK_SIZE);
	if (g_sectors.fault == FAULT_FLIPPED) {
		scratch[draw % (draw >> 63 ? 64 : PAC_BLOCK_SIZE)] ^= 1u << (draw >> 32) % 8;
	}
	for (uint32_t i = 0; g_sectors.fault != FAULT_FLIPPED && i < PAC_BLOCK_SIZE; i++) {
		scratch[i] = g_sectors.fault == FAULT_ZEROED ? 0 : sim_mix(draw + i);
	}
	g_sim.excuses |= SIM_EXCUSE_LIE;
	return scratch;
}

void
sectors_check_write(const struct pac_dev_io *io)
{
	enum pac_dev meta = header_layout()->meta;

	SIM_CHECK(g_sim.vol->header_updater.state != PAC_UPDATER_SPARE_COPY || io->dev != meta ||
			  io->block != PAC_HEADER_BLOCK(1) || sectors_are_good() ||
			  g_sectors.dev != meta || g_sectors.block != PAC_HEADER_BLOCK(0),
		  "sector-cost", "a header update overwrites the only good copy of the header");
}

void
sectors_written(enum pac_dev dev, uint64_t block)
{
	if (dev == g_sectors.dev && block == g_sectors.block) {
		sectors_heal();
	}
}

/* A snapshot's checkpoint can be older than the last that the volume sealed during the freeze. */
static bool
snapshot_needs_sector(void)
{
	struct pac_seal seal =
		anchor_seal(anchor_is_snapshot() ? &g_anchor_store : &g_snapshot_store);
	bool needed = g_sectors.shapeless;

	if (!anchor_is_snapshot() && g_config.opts.derive == PAC_DERIVE_NONE) {
		return false;
	}
	for (uint64_t seq = seal.sealed.seq; seq > seal.checkpoint.cut.seq; seq--) {
		needed |= g_sectors.dev == header_layout()->meta &&
			  g_sectors.block == pac_layout_record_block(header_layout(), seq);
	}
	return needed;
}

/* A pause of the process may still cost a lease. */
static bool
table_applies(void)
{
	return g_sectors.enabled && !(g_sim.excuses & (SIM_EXCUSE_ANCHOR | SIM_EXCUSE_FENCED));
}

/* The journal and the spare space bound what can be written beneath bad leaves. */
static bool
parking_may_be_full(void)
{
	const struct pac_layout *layout = header_layout();

	return g_sectors.bad_leaves > 0 &&
	       (layout->journal_blocks < 8 * g_sectors.bad_leaves ||
		layout->pblocks - layout->blocks <
			PAC_CHANGE_BLOCKS + 2 * PAC_LEAF_ENTRIES * g_sectors.bad_leaves);
}

void
sectors_check_failure(enum pac_io_type type, uint64_t offset, uint64_t length)
{
	uint64_t first = offset / PAC_BLOCK_SIZE, end = PAC_DIV_UP(offset + length, PAC_BLOCK_SIZE);
	bool reads = type == PAC_IO_READ || (offset | length) % PAC_BLOCK_SIZE != 0;

	if (!table_applies() || read_only_is_unsteady() || g_sectors.shapeless ||
	    g_sim.vol->rt.state == PAC_STATE_READ_ONLY) {
		return;
	}
	for (uint32_t i = 0; reads && i < g_sectors.cost_count; i++) {
		if (sim_overlap(first, end - first, g_sectors.costs[i].block,
				g_sectors.costs[i].count)) {
			return;
		}
	}
	sim_fail("sector-cost", "a bad sector has cost an I/O to blocks %" PRIu64 " to %" PRIu64,
		 first, end - 1);
}

void
sectors_check_state(const struct pac_stats *stats)
{
	SIM_CHECK(!table_applies() || stats->state == PAC_STATE_ONLINE ||
			  stats->state == PAC_STATE_INSPECTED ||
			  (stats->state == PAC_STATE_READ_ONLY &&
			   (g_sectors.shapeless || parking_may_be_full())),
		  "sector-cost", "a bad sector has left the volume %s: %s",
		  pac_state_name(stats->state), stats->last_error.message);
	g_count.parked_states += stats->parked_blocks > 0;
}

void
sectors_check_refusal(int code, const char *message)
{
	const struct pac_change *change = NULL;
	/* The witness names a record that never reached it, so the operator is needed anyway. */
	bool unwritten = model_may_lose() && strstr(message, "clients_restarted") != NULL;
	char name[32];

	if (!table_applies() || code == PAC_E_UNFENCED) {
		return;
	}
	/* All data has been discarded since the label went bad. The operator would vouch for it. */
	if (code == PAC_E_NOT_A_VOLUME && pblocks_live() == 0 && g_sectors.dev == PAC_DEV_DATA &&
	    g_sectors.block == PAC_LABEL_BLOCK && !sectors_are_good()) {
		sectors_heal();
		return;
	}
	/*
	 * A snapshot admits no rollback, and a clone cannot be left read-only, as any other volume
	 * would be. The operator makes a better copy.
	 */
	if (!sectors_are_good() &&
	    (snapshot_needs_sector() ||
	     (g_config.opts.derive == PAC_DERIVE_CLONE && parking_may_be_full()))) {
		sectors_heal();
		return;
	}
	snprintf(name, sizeof(name), "sector %" PRIu64 " of", g_sectors.block);
	SIM_CHECK((g_sectors.record > pblocks_cut() || g_sectors.shapeless || unwritten) &&
			  !g_config.opts.accept_rollback,
		  "sector-cost", "a bad sector keeps the volume from opening: %s", message);
	SIM_CHECK(strstr(message, name) != NULL && strstr(message, "--accept-rollback") != NULL,
		  "sector-name", "a refusal does not name block %" PRIu64 " and its remedy: %s",
		  g_sectors.block, message);
	g_config.opts.accept_rollback = true;
	if (g_sectors.record > pblocks_cut()) {
		/*
		 * A stale entry may name a physical block that was written on only one leg of a
		 * mirror.
		 */
		medium_resync();
		while ((change = pac_record_next(&g_sectors.changes, change)) != NULL) {
			cost_add(change->block, change->count);
		}
		g_sectors.stale = true;
		model_damage();
	}
}

/*
 * The model knows nothing of what a repair gives up, or of a page that it takes from its spare
 * slot.
 */
void
sectors_opening(void)
{
	if (g_sectors.enabled && g_config.opts.repair) {
		g_config.opts.accept_rollback |= g_sectors.shapeless;
		if (!sectors_are_good() &&
		    pblocks_page_at(g_sectors.dev, g_sectors.block) != UINT64_MAX) {
			model_damage();
		}
	}
}

void
sectors_opened(void)
{
	struct pac_stats copy, *stats = &copy;

	pac_volume_get_stats(g_sim.vol, stats);
	g_count.repaired_sectors += stats->repaired_metadata;
	g_count.trusted_branches += stats->unverified_branches;
	g_count.bridged_holes += stats->unknown_records;
	g_config.opts.accept_rollback = false;
	SIM_CHECK(!g_sectors.enabled || stats->unknown_records <= g_sectors.stale, "sector-cost",
		  "one bad sector has cost %" PRIu64 " records", stats->unknown_records);
}

bool
sectors_have_left_stale(void)
{
	return g_sectors.stale;
}

void
sectors_mask_stale(uint32_t *found)
{
	uint32_t per_block = PAC_BLOCK_SIZE / g_config.block_size;
	const struct pac_change *change = NULL;

	while (g_sectors.stale && (change = pac_record_next(&g_sectors.changes, change)) != NULL) {
		for (uint64_t i = 0; i < change->count * per_block; i++) {
			uint32_t cell = model_cell(change->block * per_block + i);

			if (cell != MODEL_NO_CELL) {
				found[cell] = MODEL_UNREAD;
			}
		}
	}
	g_sectors.stale = false;
}

__typeof__(pac_sector_unreadable) __real_pac_sector_unreadable, __wrap_pac_sector_unreadable;

/*
 * In the other lives a read fails by chance, and may do so often enough to pass for a bad sector.
 * Recovery then drops unsealed writes unless a witness speaks for them, and keeps those unseen.
 */
void
__wrap_pac_sector_unreadable(struct pac_runtime *rt, const struct pac_dev_io *io)
{
	const struct pac_volume *vol = PAC_OWNER(rt, struct pac_volume, rt);
	const char *step = vol->opening != NULL ? pac_open_step_name(vol) : "";
	bool witnessed = vol->opening != NULL && pac_owner_last_completed(&vol->owner) != 0;

	if (g_sectors.enabled) {
		/* The table says what it may cost. */
	} else if (strcmp(step, "read the journal") == 0 &&
		   (!witnessed || vol->rt.opts.clients_restarted)) {
		model_allow_loss();
	} else if (strcmp(step, "verify the unsealed writes") == 0 ||
		   strcmp(step, "write the unsealed writes back") == 0) {
		(witnessed ? model_damage : model_allow_loss)();
		/* What is kept unseen is not written back to a mirror's other leg. */
		if (witnessed) {
			medium_resync();
		}
	}
	__real_pac_sector_unreadable(rt, io);
}

bool
sectors_is_witnessed_record(const struct pac_dev_io *io)
{
	const struct pac_volume *vol = g_sim.vol;
	uint64_t last;

	if (vol->opening == NULL || strcmp(pac_open_step_name(vol), "read the journal") != 0) {
		return false;
	}
	last = pac_owner_last_completed(&vol->owner);
	return last > vol->sb.anchored.sealed.seq && io->dev == vol->sb.layout.meta &&
	       io->block == pac_layout_record_block(&vol->sb.layout, last);
}
