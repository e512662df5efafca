/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "tamper.h"

#include "medium.h"
#include "trees.h"

struct victim {
	enum pac_dev dev;
	uint64_t block;
};

static struct victim
written_block(uint32_t index)
{
	struct victim victim = {};

	medium_written_block(index, &victim.dev, &victim.block);
	return victim;
}

/* What to show in place of a block. */
static const uint8_t *
choose_substitute(enum pac_dev dev, uint64_t block, uint64_t draw, uint64_t choice)
{
	static const uint8_t zeroes[PAC_BLOCK_SIZE];
	struct victim donor;

	switch (draw % 8) {
	case 2:
		return zeroes;
	case 3:
		donor = written_block(choice % PAC_MAX(medium_written_count(), 1u));
		return medium_read(donor.dev, donor.block);
	case 4:
		/* A neighbour is a block of the same kind, such as a page's other slot. */
		return medium_read(dev, choice % 2 ? block + 1 : block - 1);
	default:
		return medium_read_past(dev, block, choice % 2 ? 0 : choice / 2 % MEDIUM_PAST);
	}
}

void
tamper_forge(enum pac_dev dev, uint64_t block, uint64_t draw, uint8_t *forged)
{
	uint64_t choice = sim_mix(draw + 1);
	bool whole = draw & 0x300;
	uint32_t offset = whole ? 0 : (draw >> 10) % SIM_BLOCK_SECTORS * SIM_SECTOR;

	memcpy(forged, medium_read(dev, block), PAC_BLOCK_SIZE);
	if (choice >> 62 != 0 && trees_forge(dev, block, sim_mix(choice), forged)) {
		return;
	}
	if (draw % 8 < 2) {
		/* Records and headers have their meaning near the start. */
		forged[choice % (draw % 8 == 0 ? 256 : PAC_BLOCK_SIZE)] ^= 1u << (choice >> 32) % 8;
		return;
	}
	memcpy(forged + offset, choose_substitute(dev, block, draw, choice) + offset,
	       whole ? PAC_BLOCK_SIZE : SIM_SECTOR);
}

static struct victim
any_victim(void)
{
	return written_block(sim_below(medium_written_count()));
}

/* Metadata is a small part of what was written, and is the part that changes most often. */
static struct victim
pick_victim(void)
{
	struct victim victim = any_victim();

	for (uint32_t tries = sim_one_in(6) ? 100 : 0; tries > 0; tries--) {
		victim = any_victim();
		if (trees_is_branch(victim.dev, victim.block)) {
			return victim;
		}
	}
	for (uint32_t tries = sim_below(3); tries > 0; tries--) {
		struct victim other = any_victim();

		if (other.dev > victim.dev ||
		    (other.dev == victim.dev && other.block < victim.block)) {
			victim = other;
		}
	}
	return victim;
}

void
tamper_with_medium(void)
{
	uint8_t forged[PAC_BLOCK_SIZE];
	struct victim victim;

	if (medium_written_count() == 0) {
		return;
	}
	victim = pick_victim();
	SIM_TRACE("tamper with base %d block %" PRIu64, victim.dev, victim.block);
	if (sim_one_in(5)) {
		struct victim other = pick_victim();

		SIM_TRACE("by swapping it with base %d block %" PRIu64, other.dev, other.block);
		memcpy(forged, medium_read(other.dev, other.block), PAC_BLOCK_SIZE);
		medium_replace(other.dev, other.block, medium_read(victim.dev, victim.block));
	} else {
		tamper_forge(victim.dev, victim.block, sim_random(), forged);
	}
	medium_replace(victim.dev, victim.block, forged);
	g_count.tamperings++;
}
