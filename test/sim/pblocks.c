/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "pblocks.h"

#include "announced.h"
#include "config.h"
#include "header.h"
#include "medium.h"
#include "model.h"
#include "scheduler.h"

#include "engine/volume/open.h"

#define MAX_JOURNAL 128
#define BLOCK_SLOTS 8192

/* The engine prefers low physical blocks, and the workload keeps few blocks alive. */
#define MAX_PBLOCKS 32768

struct mapping {
	/*
	 * Each is 0 for none, or else one more than the block, or than the index of the physical
	 * block.
	 */
	uint32_t block;
	uint32_t pblock;
};

static struct sealed_state {
	bool ready;
	uint64_t cut;
	uint64_t seq;
	uint64_t adopted;
	uint32_t blocks;
	uint32_t live;
	struct mapping bitmap[BLOCK_SLOTS];
	bool needed[MAX_PBLOCKS];
} g_sealed;

struct pblocks_state {
	struct sealed_state sealed;
	struct pac_record records[];
};

/* The last record that was sent to each block of the journal. */
static struct pac_record g_records[MAX_JOURNAL];

/* The newest record that this process has sent, and the blocks that it has sent one to. */
static uint64_t g_newest;
static bool g_sent[MAX_JOURNAL];

/*
 * The most physical blocks that any boot was allowed, or PAC_NEVER once a compaction has lifted the
 * limit.
 */
static uint64_t g_ceiling;

/*
 * An upper bound on the blocks outside the windows that have a physical block because a part of
 * them was zeroed.
 */
static uint64_t g_edges;

/* The blocks that this open has copied to other physical blocks. Its checkpoint makes that so. */
static struct pac_move g_moves[PAC_PARKED_LEAVES * PAC_LEAF_ENTRIES];
static uint32_t g_move_count;

void
pblocks_reset(void)
{
	g_ceiling = g_edges = 0;
	memset(&g_sealed, 0, sizeof(g_sealed));
	header_reset();
	for (uint32_t i = 0; i < MAX_JOURNAL; i++) {
		g_records[i].seq = 0;
	}
}

void
pblocks_boot(void)
{
	g_newest = g_move_count = 0;
	memset(g_sent, 0, sizeof(g_sent));
}

void
pblocks_lose_anchor(void)
{
	g_sealed.adopted = g_sealed.seq;
}

struct pblocks_state *
pblocks_save(void)
{
	size_t size = header_layout()->journal_blocks * sizeof(g_records[0]);
	struct pblocks_state *saved = sim_realloc(NULL, sizeof(*saved) + size);

	saved->sealed = g_sealed;
	memcpy(saved->records, g_records, size);
	return saved;
}

void
pblocks_restore(const struct pblocks_state *saved)
{
	g_sealed = saved->sealed;
	memcpy(g_records, saved->records, header_layout()->journal_blocks * sizeof(g_records[0]));
}

static uint32_t
pblock_index(uint64_t pblock)
{
	SIM_CHECK(pblock - header_layout()->first_pblock < MAX_PBLOCKS, "thin-base",
		  "physical block %" PRIu64 " is used while far lower ones must be free", pblock);
	return pblock - header_layout()->first_pblock;
}

/* With pblock 0, the block reads as zeroes. */
static void
bitmap_block(uint64_t block, uint64_t pblock)
{
	struct mapping *mapping = &g_sealed.bitmap[sim_mix(block) % BLOCK_SLOTS];

	while (mapping->block != 0 && mapping->block != block + 1) {
		mapping = &g_sealed.bitmap[(mapping - g_sealed.bitmap + 1) % BLOCK_SLOTS];
	}
	if (mapping->pblock != 0) {
		g_sealed.needed[mapping->pblock - 1] = false;
		g_sealed.live--;
		mapping->pblock = 0;
	}
	if (pblock == 0) {
		return;
	}
	g_sealed.blocks += mapping->block == 0;
	assert(g_sealed.blocks < BLOCK_SLOTS);
	*mapping = (struct mapping){ block + 1, pblock_index(pblock) + 1 };
	SIM_CHECK(!g_sealed.needed[mapping->pblock - 1], "pblock-twice",
		  "physical block %" PRIu64 " is sealed for two blocks", pblock);
	g_sealed.needed[mapping->pblock - 1] = true;
	g_sealed.live++;
}

static void
apply_record(uint64_t seq)
{
	const struct pac_record *record = &g_records[seq % header_layout()->journal_blocks];
	const struct pac_change *change = NULL;

	SIM_CHECK(record->seq == seq, "sealed-unwritten",
		  "record %" PRIu64 " is sealed, but is not in the journal", seq);
	while ((change = pac_record_next(record, change)) != NULL) {
		for (uint32_t i = 0; i < change->count; i++) {
			bitmap_block(change->block + i, change->type == PAC_CHANGE_WRITE ?
								change->entries[i].pblock :
								0);
		}
	}
}

/* Only a crash at this very moment would show either fault. */
static void
check_carried(const struct pac_seal *seal)
{
	const struct pac_volume *vol = g_sim.vol;

	if (vol == NULL || vol->rt.phase != PAC_PHASE_SERVE ||
	    seal->counter <= vol->sb.anchored.counter) {
		return;
	}
	if (seal->checkpoint.number > vol->sb.anchored.checkpoint.number) {
		SIM_CHECK(seal->sealed.seq >= vol->journal.carried, "carry-unsealed",
			  "a checkpoint is sealed without the parked entries");
	} else {
		SIM_CHECK(vol->header_updater.state != PAC_UPDATER_SEAL ||
				  seal->sealed.seq == vol->sb.anchored.sealed.seq,
			  "carry-header", "records under the next header are sealed with this one");
	}
}

void
pblocks_anchor_changed(const uint8_t *record)
{
	struct pac_seal seal;

	memcpy(&seal, record, sizeof(seal));
	check_carried(&seal);
	header_anchor_changed(&seal);
	if (seal.state == PAC_SEAL_DESTROYING) {
		g_sealed.ready = false;
		return;
	}
	/* An adoption first takes for sealed only what the journal proves to be. */
	if (model_is_damaged() || seal.state == PAC_SEAL_FORMATTING ||
	    seal.state == PAC_SEAL_CLONING || seal.sealed.seq < g_sealed.adopted) {
		return;
	}
	SIM_TRACE("sealed to record %" PRIu64 ", with checkpoint %" PRIu64 " at %" PRIu64,
		  seal.sealed.seq, seal.checkpoint.number, seal.checkpoint.cut.seq);
	if (!g_sealed.ready) {
		g_sealed.ready = true;
		g_sealed.seq = seal.sealed.seq;
	}
	SIM_CHECK(seal.sealed.seq >= g_sealed.seq, "seal-went-back",
		  "the sealed position fell from %" PRIu64 " to %" PRIu64, g_sealed.seq,
		  seal.sealed.seq);
	for (; g_move_count > 0 && seal.state == PAC_SEAL_READY; g_move_count--) {
		bitmap_block(g_moves[g_move_count - 1].block,
			     g_moves[g_move_count - 1].entry.pblock);
		g_count.relocations++;
	}
	while (g_sealed.seq < seal.sealed.seq) {
		apply_record(++g_sealed.seq);
	}
	g_sealed.cut = seal.checkpoint.cut.seq;
}

/* Writing what a block holds changes nothing, wherever it is torn. */
static bool
is_rewrite(enum pac_dev dev, uint64_t block, struct pac_iov_cursor cursor)
{
	uint8_t bytes[PAC_BLOCK_SIZE];

	pac_iov_gather(&cursor, bytes, PAC_BLOCK_SIZE);
	return medium_holds(dev, block, bytes);
}

/* Recovery has to read the data of these. */
static void
check_unsealed_writes(void)
{
	uint64_t blocks = 0;

	for (uint64_t seq = g_sealed.seq + 1; seq <= g_newest; seq++) {
		const struct pac_record *record = &g_records[seq % header_layout()->journal_blocks];
		const struct pac_change *change = NULL;

		while (g_sent[record - g_records] && record->seq == seq &&
		       (change = pac_record_next(record, change)) != NULL) {
			blocks += change->type == PAC_CHANGE_WRITE ? change->count : 0;
		}
	}
	/* What a checkpoint carries was written earlier. */
	SIM_CHECK(blocks <= 2 * g_config.opts.limits.unsealed_blocks ||
			  g_sim.vol->journal.carried > g_sealed.seq,
		  "unsealed-limit", "%" PRIu64 " written blocks are not sealed", blocks);
}

static void
edges_count(const struct pac_record *record)
{
	uint64_t per_block = PAC_BLOCK_SIZE / g_config.block_size;
	const struct pac_change *change = NULL;

	while ((change = pac_record_next(record, change)) != NULL) {
		for (uint32_t i = 0; change->type == PAC_CHANGE_WRITE && i < change->count; i++) {
			g_edges += model_cell((change->block + i) * per_block) == MODEL_NO_CELL;
		}
	}
}

static void
record_note(uint64_t slot, struct pac_iov_cursor cursor)
{
	pac_iov_gather(&cursor, (uint8_t *)&g_records[slot], PAC_BLOCK_SIZE);
	if (g_sim.vol->sb.next_header->version >= 2) {
		pac_record_decrypt(&g_records[slot], g_sim.vol->sb.meta_cipher);
	}
}

static void
check_journal_write(uint64_t block, struct pac_iov_cursor cursor)
{
	const struct pac_layout *layout = header_layout();
	uint64_t slot = block - layout->journal_start, size = layout->journal_blocks;
	uint64_t first = g_sealed.cut + 1, seq = first + (slot + size - first % size) % size;
	const struct pac_record old = g_records[slot];

	SIM_CHECK(seq > g_sealed.seq || is_rewrite(layout->meta, block, cursor),
		  "overwrites-sealed",
		  "a write to the block of record %" PRIu64 ", which recovery needs", seq);
	record_note(slot, cursor);
	if (g_sent[slot] && g_sim.vol->rt.phase != PAC_PHASE_OPEN &&
	    old.seq == g_records[slot].seq) {
		announced_note_rewrite(&old, &g_records[slot]);
	}
	/* The wipe's filler is no record. */
	if (g_records[slot].seq == UINT64_MAX) {
		g_records[slot].seq = g_records[slot].length = 0;
	}
	g_newest = PAC_MAX(g_newest, g_records[slot].seq);
	g_sent[slot] = true;
	if (g_sim.vol->rt.phase == PAC_PHASE_SERVE) {
		check_unsealed_writes();
		edges_count(&g_records[slot]);
	}
}

/* The blocks that the workload writes to. */
static uint64_t
most_live(void)
{
	uint64_t per_block = PAC_BLOCK_SIZE / g_config.block_size, blocks = g_edges;

	for (uint32_t i = 0; i < g_config.window_count; i++) {
		blocks += PAC_DIV_UP(g_config.windows[i].count, per_block);
	}
	return blocks;
}

/*
 * A client's data stays within the live blocks and the allowance, to the next 64 physical blocks.
 * For other writes, pblock is 0: the allowance of their boot counts too.
 */
static void
check_thin(uint64_t pblock)
{
	const struct pac_limits *limits = &g_config.opts.limits;
	const struct pac_layout *layout = header_layout();
	/* A parked block keeps its old physical block too. */
	uint64_t live = most_live() + pac_pending_count(&g_sim.vol->parking.table), number = 0;
	uint64_t share =
		PAC_MAX(live / 8, live * (layout->pblocks - layout->blocks) / layout->blocks);

	g_ceiling =
		PAC_MAX(g_ceiling,
			live + share + PAC_MAX(limits->unsealed_blocks / 8, limits->spare_floor));
	for (uint32_t i = 0; i < layout->region_count && layout->regions[i].first_pblock <= pblock;
	     i++) {
		number += PAC_MIN(pblock - layout->regions[i].first_pblock,
				  layout->regions[i].pblocks);
	}
	SIM_CHECK(number - PAC_MIN(number, 64) <= g_ceiling, "thin-base",
		  "%" PRIu64 " physical blocks lie below one that is written, and %" PRIu64
		  " blocks are live",
		  number, live);
}

/* A growth's own checkpoint carries parked entries into the journal that it adds. */
static void
note_new_journal_write(uint64_t block, struct pac_iov_cursor cursor)
{
	const struct pac_layout *layout = &g_sim.vol->sb.layout;

	if (block - layout->journal_start < layout->journal_blocks) {
		record_note(block - layout->journal_start, cursor);
	}
}

void
pblocks_check_write(const struct pac_dev_io *io)
{
	const struct pac_layout *layout = header_layout();
	const struct pac_opening *opening = g_sim.vol->opening;

	if (model_is_damaged() || g_sim.vol->scrub.task.options.compact) {
		g_ceiling = PAC_NEVER;
	}
	if (model_is_damaged() || !g_sealed.ready) {
		return;
	}
	check_thin(scheduler_thread() != SIM_UPDATER ? io->block + io->count - 1 : 0);
	if (opening != NULL && opening->relocator.copying && io->dev == PAC_DEV_DATA &&
	    io->block == opening->relocator.moves[opening->relocator.count].entry.pblock) {
		g_moves[g_move_count++] = opening->relocator.moves[opening->relocator.count];
	}
	for (uint32_t i = 0; i < io->count; i++) {
		struct pac_iov_cursor cursor = { io->iov, 0 };
		uint64_t block = io->block + i;

		pac_iov_skip(&cursor, i * PAC_BLOCK_SIZE);
		SIM_CHECK(scheduler_thread() == SIM_UPDATER || pac_layout_has_pblock(layout, block),
			  "outside-volume",
			  "data goes to block %" PRIu64 ", which is not in the data area yet",
			  block);
		if (io->dev == PAC_DEV_DATA && pac_layout_has_pblock(layout, block)) {
			SIM_CHECK(!g_sealed.needed[pblock_index(block)] ||
					  is_rewrite(io->dev, block, cursor),
				  "overwrites-sealed",
				  "a write to physical block %" PRIu64
				  ", which holds a sealed block",
				  block);
		} else if (io->dev == layout->meta &&
			   block - layout->journal_start < layout->journal_blocks) {
			check_journal_write(block, cursor);
		} else if (io->dev == layout->meta) {
			note_new_journal_write(block, cursor);
		}
	}
}

static void
check_record_spared(const struct pac_record *record, const struct pac_dev_io *unmap)
{
	const struct pac_change *change = NULL;

	while ((change = pac_record_next(record, change)) != NULL) {
		for (uint32_t i = 0; change->type == PAC_CHANGE_WRITE && i < change->count; i++) {
			SIM_CHECK(change->entries[i].pblock - unmap->block >= unmap->count,
				  "unmaps-live",
				  "an unmap of a physical block that record %" PRIu64 " names",
				  record->seq);
		}
	}
}

void
pblocks_check_unmap(const struct pac_dev_io *io)
{
	SIM_CHECK(g_config.opts.discard_passdown && io->dev == PAC_DEV_DATA && io->count > 0 &&
			  pac_layout_has_pblock(&g_sim.vol->sb.layout, io->block) &&
			  pac_layout_has_pblock(&g_sim.vol->sb.layout, io->block + io->count - 1),
		  "host-contract", "an unmap of base %d blocks %" PRIu64 "+%u", io->dev, io->block,
		  io->count);
	if (model_is_damaged()) {
		return;
	}
	for (uint64_t pblock = io->block; pblock < io->block + io->count; pblock++) {
		uint64_t index = pblock - header_layout()->first_pblock;

		SIM_CHECK(index >= MAX_PBLOCKS || !g_sealed.needed[index], "unmaps-sealed",
			  "an unmap of physical block %" PRIu64 ", which holds a sealed block",
			  pblock);
	}
	for (uint64_t seq = g_sealed.seq + 1; seq <= g_newest; seq++) {
		uint64_t slot = seq % header_layout()->journal_blocks;

		/* A record that is to be written again may name a withdrawn write. */
		if (g_sent[slot] && g_records[slot].seq == seq &&
		    (seq <= g_sim.vol->journal.written || g_sim.vol->publisher.withdrawals == 0)) {
			check_record_spared(&g_records[slot], io);
		}
	}
}

bool
pblocks_all_in_checkpoint(void)
{
	return g_sealed.cut == g_sealed.seq;
}

/* How many pages of a level the regions up to this one hold. */
static uint64_t
level_pages(const struct pac_shape *shape, uint32_t region, uint32_t level)
{
	uint64_t count = shape->regions[region].bottom;

	for (uint32_t i = 0; i < level; i++) {
		count = count == 1 && i > 0 ? 0 : PAC_DIV_UP(count, shape->fanout);
	}
	return count;
}

uint64_t
pblocks_page_at(enum pac_dev dev, uint64_t block)
{
	const struct pac_shape *shape = &header_layout()->tree;

	for (uint32_t region = 0;
	     dev == header_layout()->meta && region < header_layout()->region_count; region++) {
		uint64_t offset = block - shape->regions[region].start;

		for (uint32_t i = 0; i < 2 * shape->height; i++) {
			uint32_t level = i % shape->height;
			uint64_t before = region > 0 ? level_pages(shape, region - 1, level) : 0;
			uint64_t added = level_pages(shape, region, level) - before;

			if (offset < added) {
				return shape->first[level] + before + offset;
			}
			offset -= added;
		}
	}
	return UINT64_MAX;
}

bool
pblocks_is_deep(enum pac_dev dev, uint64_t block)
{
	return (dev == PAC_DEV_DATA && pac_layout_has_pblock(header_layout(), block)) ||
	       pblocks_page_at(dev, block) < pac_shape_pages(&header_layout()->tree) - 1;
}

uint64_t
pblocks_block_at(uint64_t pblock)
{
	for (uint32_t i = 0; i < BLOCK_SLOTS; i++) {
		if (g_sealed.bitmap[i].pblock == pblock - header_layout()->first_pblock + 1) {
			return g_sealed.bitmap[i].block - 1;
		}
	}
	return UINT64_MAX;
}

const struct pac_record *
pblocks_record_at(uint64_t block)
{
	uint64_t slot = block - header_layout()->journal_start;

	return slot < header_layout()->journal_blocks && g_records[slot].seq > g_sealed.cut &&
			       g_records[slot].seq <= g_sealed.seq ?
		       &g_records[slot] :
		       NULL;
}

const struct pac_record *
pblocks_sent_record(uint64_t seq)
{
	uint64_t slot = seq % header_layout()->journal_blocks;

	return g_sent[slot] && g_records[slot].seq == seq ? &g_records[slot] : NULL;
}

uint64_t
pblocks_cut(void)
{
	return g_sealed.cut;
}

bool
pblocks_journal_is_sealed(void)
{
	for (uint32_t i = 0; i < header_layout()->journal_blocks; i++) {
		if (g_records[i].seq > g_sealed.seq) {
			return false;
		}
	}
	return true;
}

uint32_t
pblocks_live(void)
{
	return g_sealed.live;
}

void
pblocks_check_space(const struct pac_info *info, const struct pac_stats *stats)
{
	uint64_t pblocks = info->size / PAC_BLOCK_SIZE + info->spare_blocks;

	SIM_CHECK(stats->free_blocks + stats->quarantined_blocks + g_sealed.live == pblocks,
		  "pblock-leak",
		  "of %" PRIu64 " physical blocks, %u are in use, %" PRIu64 " free and %" PRIu64
		  " quarantined",
		  pblocks, g_sealed.live, stats->free_blocks, stats->quarantined_blocks);
	g_count.space_checks++;
}
