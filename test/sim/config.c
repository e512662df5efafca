/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "config.h"

#include "engine/ondisk/record.h"

#include "model.h"

#define LEAF_BLOCKS 96
#define FAN_OUT	    128

struct sim_config g_config;
struct sim_faults g_faults;

static void
add_window(uint64_t block, uint64_t count)
{
	uint32_t per_block = PAC_BLOCK_SIZE / g_config.block_size;

	count = PAC_MIN(count, g_config.blocks - block);
	count = PAC_MIN(count * per_block, MODEL_MAX_CELLS - g_config.cells);
	if (count > 0) {
		g_config.windows[g_config.window_count++] =
			(struct sim_window){ block * per_block, count, g_config.cells };
		g_config.cells += count;
	}
}

/* One window in each equal part of the volume, often across the edge of a leaf. */
static void
scatter_windows(uint32_t count)
{
	uint64_t part = g_config.blocks / count;
	uint32_t large = sim_below(count);

	for (uint32_t i = 0; i < count; i++) {
		uint64_t length = i == large ? sim_between(20, 80) : sim_between(1, 3);
		uint64_t start = i * part;
		uint64_t block = start + sim_below(part - length);
		uint64_t edge = block - block % LEAF_BLOCKS;

		if (edge > start && sim_one_in(2)) {
			block = edge - 1;
		}
		if (i == count - 1 && sim_one_in(2)) {
			block = g_config.blocks - length;
		}
		add_window(block, length);
	}
}

static void
choose_shape(void)
{
	uint64_t two_levels = LEAF_BLOCKS * FAN_OUT;
	uint32_t shape = sim_below(32);

	if (g_config.target != SIM_TARGET_ANY ||
	    (g_config.opts.tree == PAC_TREE_DMT && sim_one_in(2))) {
		/* Rotations need branches with many children. */
		g_config.blocks = sim_between(6, SIM_MAX_WINDOWS) * LEAF_BLOCKS;
		scatter_windows(
			sim_between(g_config.blocks / 300 + 4, g_config.blocks / LEAF_BLOCKS));
	} else if (shape < 18) {
		g_config.blocks = shape < 2 ? sim_between(1, 16) : sim_between(34, 130);
		if (shape == 17) {
			g_config.blocks = sim_between(190, 500);
		}
		add_window(0, g_config.blocks);
	} else if (shape < 22) {
		g_config.blocks = sim_between(5000, two_levels);
		scatter_windows(sim_between(4, 50));
	} else if (shape < 31) {
		g_config.blocks = sim_between(two_levels + 1, 12 * two_levels);
		scatter_windows(sim_between(4, SIM_MAX_WINDOWS));
	} else {
		g_config.blocks = two_levels * FAN_OUT * SIM_PICK(1, 1, 2);
		g_config.blocks += sim_skewed(40 * two_levels);
		scatter_windows(sim_between(4, SIM_MAX_WINDOWS));
	}
}

/* Each later size has one more window, at one end of what it adds. */
static void
choose_growths(void)
{
	uint64_t first = g_config.blocks;

	for (int i = 0; i < SIM_GROWTHS; i++) {
		uint64_t old = g_config.blocks, length = sim_between(1, 40);
		uint64_t mib = sim_one_in(100) ? 16384 : sim_skewed(SIM_PICK(2, 8, 200));

		g_config.blocks = g_config.later_blocks[i] = (old / 256 + 1 + mib) * 256;
		add_window(sim_one_in(2) ? old : g_config.blocks - length, length);
	}
	g_config.all_windows = g_config.window_count;
	config_set_size(first);
}

void
config_set_size(uint64_t blocks)
{
	uint64_t end = blocks * (PAC_BLOCK_SIZE / g_config.block_size);
	uint32_t before = g_config.cells;

	g_config.blocks = blocks;
	g_config.window_count = g_config.cells = 0;
	while (g_config.window_count < g_config.all_windows &&
	       g_config.windows[g_config.window_count].first < end) {
		g_config.cells += g_config.windows[g_config.window_count++].count;
	}
	model_blank(before, g_config.cells);
}

static void
choose_tree_and_cipher(struct pac_options *opts)
{
	uint64_t *const arities[] = { &g_count.arity_2,	 &g_count.arity_4,  &g_count.arity_8,
				      &g_count.arity_16, &g_count.arity_32, &g_count.arity_64,
				      &g_count.arity_128 };
	uint32_t shift = sim_below(PAC_COUNTOF(arities));

	/* An upgrade converts the leaves of the default tree only, so format 1 often has that tree.
	 */
	if (opts->limits.format_version == 1 && !sim_one_in(3)) {
		shift = PAC_COUNTOF(arities) - 1;
	} else if (opts->limits.format_version >= 2) {
		opts->leaves = SIM_PICK(PAC_LEAVES_AES_GCM, PAC_LEAVES_AES_GCM, PAC_LEAVES_SHA_256);
	}
	g_count.gcm_leaves += opts->leaves == PAC_LEAVES_AES_GCM;
	g_count.sha_leaves += opts->leaves == PAC_LEAVES_SHA_256;
	opts->tree = sim_below(5) < 2 || g_config.target == SIM_TARGET_SHAPES ? PAC_TREE_DMT :
										PAC_TREE_BALANCED;
	opts->arity = opts->tree == PAC_TREE_DMT ? 2 : 2u << shift;
	*(opts->tree == PAC_TREE_DMT ? &g_count.dmt : arities[shift]) += 1;

	opts->cipher = SIM_PICK(PAC_CIPHER_AES_256_GCM, PAC_CIPHER_AES_128_GCM, PAC_CIPHER_NONE);
	g_count.aes_256 += opts->cipher == PAC_CIPHER_AES_256_GCM;
	g_count.aes_128 += opts->cipher == PAC_CIPHER_AES_128_GCM;
	g_count.no_cipher += opts->cipher == PAC_CIPHER_NONE;
	SIM_TRACE("tree %s, arity %u, leaves %s, cipher %s", pac_trees.words[opts->tree],
		  opts->arity, pac_leaf_types.words[opts->leaves] ?: "of format 1",
		  pac_ciphers.words[opts->cipher]);
}

/* Give it a journal and spare space that are large enough for a bad leaf, as real volumes have. */
static void
make_roomy(void)
{
	struct pac_limits *limits = &g_config.opts.limits;

	limits->journal_blocks =
		PAC_MAX(limits->journal_blocks, g_config.target == SIM_TARGET_LEAVES ? 128 : 8);
	limits->spare_floor = PAC_CHANGE_BLOCKS + 2 * PAC_LEAF_ENTRIES;
}

void
config_choose_volume(uint32_t hazards)
{
	struct pac_options *opts = &g_config.opts;
	uint64_t metadata, largest;

	memset(&g_config, 0, sizeof(g_config));
	if (hazards == SIM_HAZARD_SECTORS) {
		g_config.target = SIM_PICK(SIM_TARGET_ANY, SIM_TARGET_ANY, SIM_TARGET_SHAPES,
					   SIM_TARGET_LEAVES, SIM_TARGET_SLOTS);
	}
	g_config.block_size = SIM_PICK(4096, 4096, 512);
	g_config.small_sectors = sim_one_in(2);
	g_config.mirrored = sim_one_in(3) || g_config.target == SIM_TARGET_SLOTS;
	g_config.leased = sim_one_in(2) || hazards == SIM_HAZARD_LAPSES;
	g_config.guarded = !sim_one_in(4);
	g_config.hides_resets = sim_one_in(3);
	g_config.exported = sim_one_in(2);
	for (int i = 0; i < PAC_KEY_SIZE; i++) {
		g_config.key[i] = sim_random();
	}
	pac_options_init(opts);
	opts->limits.format_version =
		sim_one_in(g_config.target == SIM_TARGET_SHAPES ? 2 : 4) ? 1 : 2;
	choose_tree_and_cipher(opts);
	choose_shape();
	choose_growths();

	opts->block_size = g_config.block_size;
	opts->spare_percent = 1;
	opts->limits.blocks = g_config.blocks;
	opts->limits.end_blocks = 32;
	opts->limits.wipe_segment = SIM_PICK(128, 1024, 16384, PAC_MAX_WIPE_SEGMENT);
	opts->limits.journal_blocks = SIM_PICK(2, 3, 5, 8, 16, 32, 64, 128);
	opts->limits.spare_floor = SIM_PICK(33, 33, 34, 48, 80, 140, 200);
	opts->limits.generation_shift = SIM_PICK(6, 8, 10, 32, 32, 32);
	if (sim_one_in(30)) {
		opts->limits.generation_shift = 4;
	}
	if (hazards == SIM_HAZARD_SECTORS && !sim_one_in(8)) {
		make_roomy();
	}

	largest = g_config.later_blocks[SIM_GROWTHS - 1];
	metadata = 1024 + largest / 32;
	g_config.dev_blocks[PAC_DEV_DATA] = largest + largest / 50 + 512;
	g_config.dev_blocks[sim_one_in(2) ? PAC_DEV_META : PAC_DEV_DATA] += metadata;
	SIM_TRACE("volume: %" PRIu64 " blocks, block_size %u, %u windows, %s, journal %u, spare %u",
		  g_config.blocks, g_config.block_size, g_config.window_count,
		  g_config.dev_blocks[PAC_DEV_META] ? "two bases" : "one base",
		  opts->limits.journal_blocks, opts->limits.spare_floor);
}

bool
config_can_rotate(void)
{
	return g_config.opts.tree == PAC_TREE_DMT && g_config.window_count >= 4;
}

void
config_draw_tuning(struct pac_tuning *tuning)
{
	tuning->cache_mib = SIM_PICK(1, 1, 1, 2, 8, 0);
	tuning->auto_compact = !sim_one_in(4);
	tuning->queue_size = SIM_PICK(64, 64, 100, 256, 1024);
	tuning->high_watermark = sim_between(1, 100);
	tuning->low_watermark = sim_below(tuning->high_watermark);
	tuning->update_rate = SIM_PICK(0, 100, 10000, 1000000);
	/* A timer would hide a lost wake-up, so it is mostly off. */
	tuning->seal_interval_ms = SIM_PICK(0, 0, 0, 1, 5000);
	tuning->splay_window = !sim_one_in(10);
	tuning->splay_probability = SIM_PICK(1, 30, 100, 100) / 100.0;
	tuning->splay_given = g_config.opts.tree == PAC_TREE_DMT;
}

void
config_choose_tuning(void)
{
	struct pac_options *opts = &g_config.opts;
	struct pac_limits *limits = &opts->limits;
	struct pac_error err;

	opts->seal_mode = SIM_PICK(PAC_SEAL_JOURNAL, PAC_SEAL_JOURNAL, PAC_SEAL_ROOT);
	opts->write_mode = SIM_PICK(PAC_WRITE_JOURNALED, PAC_WRITE_JOURNALED, PAC_WRITE_JOURNALED,
				    PAC_WRITE_BACK, PAC_WRITE_BACK, PAC_WRITE_THROUGH);
	opts->anchor_timeout_ms = 2000;
	opts->update_mode = SIM_PICK(PAC_UPDATE_ASYNC, PAC_UPDATE_ASYNC, PAC_UPDATE_SYNC);
	opts->discard_passdown = sim_one_in(3);
	config_draw_tuning(&opts->tuning);

	limits->mib_pages = SIM_PICK(1, 1, 5, 7, 10, 14, 20, 64, 512);
	limits->unsealed_blocks = SIM_PICK(33, 64, 200, 5000);
	limits->touched_leaves = SIM_PICK(1, 4, 20, 1000, 1000);
	limits->journal_window = SIM_PICK(1, 2, 3, 4, 16, 64);
	limits->wipe_margin = 12000;
	limits->outage_ms = SIM_PICK(20, 200, 25000, 25000);
	limits->checkpoint_ms = SIM_PICK(2, 55000);
	limits->seal_grace_ms = SIM_PICK(0, 1, 50, 5000);
	limits->anchor_check_ms = SIM_PICK(0, 0, 0, 0, 1, 20);
	limits->idle_ms = SIM_PICK(1, 1, 20, 1000);
	limits->moves_per_block = SIM_PICK(1, 2, 4, 4);
	limits->data_lag_us = SIM_PICK(0, 20, 200, 20000, 20000);
	limits->channel_ops = SIM_PICK(2, 3, 8, 24);
	limits->channel_buffers = SIM_PICK(1, 1, 2, 4);
	if (sim_one_in(50)) {
		limits->channel_ops = 144;
		limits->channel_buffers = 64;
	}
	if (g_config.target == SIM_TARGET_SHAPES) {
		opts->tuning.splay_probability = 1;
	}
	if (g_config.target == SIM_TARGET_SLOTS) {
		opts->seal_mode = PAC_SEAL_ROOT;
	}
	/* Entries reach their leaves early, and checkpoints come late. */
	if (g_config.target == SIM_TARGET_LEAVES && !sim_one_in(4)) {
		opts->seal_mode = PAC_SEAL_JOURNAL;
		opts->update_mode = SIM_PICK(PAC_UPDATE_ASYNC, PAC_UPDATE_SYNC);
		opts->tuning.low_watermark = 0;
		opts->tuning.high_watermark = 1;
		limits->touched_leaves = 1000;
		limits->checkpoint_ms = 55000;
	}
	SIM_CHECK(pac_options_check(opts, &err) == 0, "simulator", "%s", err.message);
	SIM_TRACE(
		"options: %s, seal_mode %s, queue %u (%u%% to %u%%), seal after %u ms or %u blocks",
		pac_write_modes.words[opts->write_mode], pac_seal_modes.words[opts->seal_mode],
		opts->tuning.queue_size, opts->tuning.low_watermark, opts->tuning.high_watermark,
		opts->tuning.seal_interval_ms, limits->unsealed_blocks);
	SIM_TRACE("update_mode %s, discard_passdown %d, cache of %u pages, splay_probability %g",
		  pac_update_modes.words[opts->update_mode], opts->discard_passdown,
		  opts->tuning.cache_mib * limits->mib_pages, opts->tuning.splay_probability);
}

/* Most kinds are off in any one boot, so that one fault does not always hide the others. */
static uint32_t
sometimes(uint32_t densest, uint32_t sparsest)
{
	return sim_one_in(3) ? densest - 1 + sim_skewed(sparsest - densest + 1) : 0;
}

void
config_choose_faults(uint32_t hazards, bool for_open)
{
	g_faults = (struct sim_faults){ .deep = sim_one_in(2) };
	if (hazards & SIM_HAZARD_DISK) {
		g_faults.read_error = sometimes(6, 100);
		g_faults.bad_block = sometimes(4, 200);
		g_faults.data_write_error = sometimes(2, 40);
		g_faults.meta_write_error = sometimes(4, 100);
		g_faults.unmap_error = sometimes(1, 8);
		g_faults.flush_error = sometimes(4, 40);
		g_faults.reset_error = sometimes(2, 10);
		g_faults.full_base = sometimes(40, 400);
	}
	if ((hazards & SIM_HAZARD_RESETS) && !sim_one_in(4)) {
		g_faults.base_reset = 8 + sim_skewed(300);
	}
	if (hazards & SIM_HAZARD_ANCHOR) {
		g_faults.anchor_error = sometimes(2, 10);
		g_faults.anchor_outage = sometimes(4, 40);
		g_faults.takeover = sometimes(10, 60);
		g_faults.lease_lapse = sometimes(3, 20);
		g_faults.lease_loss = 4;
		g_faults.record_deletion = sometimes(3, 20);
	}
	if (hazards == SIM_HAZARD_LAPSES && !for_open) {
		g_faults.lease_lapse = SIM_PICK(1, 2, 4, 10);
	}
	if (hazards == SIM_HAZARD_SECTORS && !for_open) {
		g_faults.bad_sector = SIM_PICK(0, 10, 100);
	}
	if (hazards == SIM_HAZARD_OUTAGES) {
		g_faults.outage = sim_skewed(for_open ? 100 : 400);
	}
	if (hazards & SIM_HAZARD_MEMORY) {
		g_faults.allocation = for_open ? sometimes(8, 60) : sometimes(8, 16);
		g_faults.rejection = sometimes(2, 8);
	}
	if (hazards & SIM_HAZARD_LIES) {
		g_faults.lie = sometimes(4, for_open ? 40 : 200);
		g_faults.steady_lie = sometimes(2, 60);
	}
	if ((hazards & SIM_HAZARD_TAMPER) && !for_open && sim_one_in(3)) {
		g_faults.tamper = sometimes(20, 200);
	}
}
