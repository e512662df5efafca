/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "lies.h"

#include "anchor.h"
#include "config.h"
#include "medium.h"
#include "model.h"
#include "pblocks.h"
#include "sectors.h"
#include "tamper.h"
#include "trees.h"

#include "engine/volume/volume.h"

static struct {
	uint64_t salt;
	/* The leg that serves reads, or MEDIUM_LEGS for either. */
	uint32_t leg;
} g_lies;

void
lies_boot(void)
{
	g_lies.leg = g_config.mirrored ? sim_below(MEDIUM_LEGS + 1) : 0;
	g_lies.salt = sim_random();
}

/* A random number that stays the same for a block throughout a boot. */
static uint64_t
block_draw(enum pac_dev dev, uint64_t block)
{
	return sim_mix(g_lies.salt + block * PAC_DEVS + dev);
}

static bool
draw_hits(uint64_t draw, uint32_t odds)
{
	return odds != 0 && (draw >> 32) % odds == 0;
}

static bool
is_spared(enum pac_dev dev, uint64_t block)
{
	return g_faults.deep && !pblocks_is_deep(dev, block);
}

bool
lies_is_bad_block(enum pac_dev dev, uint64_t block)
{
	return draw_hits(~block_draw(dev, block), g_faults.bad_block) && !is_spared(dev, block);
}

const uint8_t *
lies_answer(enum pac_dev dev, uint64_t block, uint8_t *scratch)
{
	int leg = g_lies.leg < MEDIUM_LEGS ? g_lies.leg : sim_below(MEDIUM_LEGS);
	const uint8_t *truth = medium_read_leg(dev, block, leg);
	uint64_t draw = block_draw(dev, block);

	if (sectors_enabled()) {
		return sectors_answer(dev, block, truth, scratch);
	}
	if (is_spared(dev, block)) {
		return truth;
	}
	/* The owner that has taken the lease may have written anywhere, and that is no lie. */
	if (anchor_lease_is_lost() && g_sim.vol->rt.phase != PAC_PHASE_OPEN && sim_one_in(2)) {
		tamper_forge(dev, block, draw, scratch);
		return scratch;
	}

	/* Few reads are of branches, and there are many ways to lie about one. */
	if (sim_one_in(trees_is_branch(dev, block) ? PAC_MIN(g_faults.lie, 4) : g_faults.lie)) {
		draw = sim_random();
	} else if (!draw_hits(draw, g_faults.steady_lie)) {
		return truth;
	}
	tamper_forge(dev, block, draw, scratch);
	if (memcmp(scratch, truth, PAC_BLOCK_SIZE) != 0) {
		SIM_TRACE("lie about base %d block %" PRIu64, dev, block);
		g_sim.excuses |= SIM_EXCUSE_LIE;
		g_count.lies++;
		model_allow_loss();
	}
	return scratch;
}
