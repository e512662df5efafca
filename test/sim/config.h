/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What a seed chooses: a volume, and for each boot its options and its faults. */

#ifndef SIM_CONFIG_H
#define SIM_CONFIG_H

#include "sim.h"

#define SIM_MAX_WINDOWS 96
#define SIM_GROWTHS	3

/* Client blocks that the workload writes and the model follows. All others stay zero. */
struct sim_window {
	uint64_t first;
	uint32_t count;
	/* How many client blocks the windows before this one hold. */
	uint32_t before;
};

/* What most bad sectors of a life hold. The rest of its set-up makes those hard to survive. */
enum sim_target {
	SIM_TARGET_ANY,
	/* A branch of a DMT that has been splayed. */
	SIM_TARGET_SHAPES,
	/* A leaf that the journal changes, and whose old physical blocks have been reused. */
	SIM_TARGET_LEAVES,
	/* The slot bitmap of a mirror, whose checkpoints write many pages that have not changed. */
	SIM_TARGET_SLOTS,
};

struct sim_config {
	/* Fixed for the seed. */
	enum sim_target target;
	uint64_t later_blocks[SIM_GROWTHS];
	uint32_t block_size;
	uint64_t dev_blocks[PAC_DEVS];
	bool small_sectors;
	bool mirrored;
	bool leased;
	/* The anchor changes its secret and its record in two steps, and says so. */
	bool guarded;
	/* As in struct pac_host. */
	bool hides_resets;
	/* Some clients are on another machine. */
	bool exported;
	/* The operator takes snapshots; and clones each at once, which makes a long lineage. */
	bool freezes;
	bool breeds;
	/* In order, and apart. Those of the later sizes come last. */
	struct sim_window windows[SIM_MAX_WINDOWS + SIM_GROWTHS];
	uint32_t all_windows;

	/* These follow the header. */
	uint8_t key[PAC_KEY_SIZE];
	uint64_t blocks;
	uint32_t window_count;
	uint32_t cells;

	/* For the next boot, if it makes a clone. */
	uint8_t clone_key[PAC_KEY_SIZE];

	/* For the next boot. The tuning follows the changes that the volume accepts. */
	struct pac_options opts;
};

/* Each is the odds against a fault at each chance of one, or 0 for never. */
struct sim_faults {
	uint32_t read_error;
	/* A block that cannot be read until the boot ends. */
	uint32_t bad_block;
	uint32_t data_write_error;
	uint32_t meta_write_error;
	uint32_t unmap_error;
	uint32_t flush_error;
	uint32_t reset_error;
	uint32_t full_base;
	uint32_t outage;
	/* A reset that the engine has not asked for. With this, any reset may cost the cache. */
	uint32_t base_reset;
	/* A lie about one read, and one about a block that lasts until the boot ends. */
	uint32_t lie;
	uint32_t steady_lie;
	/* Lies and bad blocks spare what every open reads, so that recovery has to cope. */
	bool deep;
	/* Damage to the medium, which never heals. */
	uint32_t bad_sector;
	uint32_t tamper;
	uint32_t anchor_error;
	uint32_t anchor_outage;
	uint32_t takeover;
	uint32_t lease_lapse;
	uint32_t lease_loss;
	uint32_t record_deletion;
	uint32_t allocation;
	/* The host does not accept the volume. */
	uint32_t rejection;
};

/* The kinds of fault that a seed may meet. */
enum sim_hazard {
	SIM_HAZARD_DISK = 1 << 0,
	SIM_HAZARD_ANCHOR = 1 << 1,
	SIM_HAZARD_MEMORY = 1 << 2,
	SIM_HAZARD_LIES = 1 << 3,
	SIM_HAZARD_TAMPER = 1 << 4,
	SIM_HAZARD_RESTORE = 1 << 5,
	SIM_HAZARD_RESETS = 1 << 6,
	/*
	 * Many lapses of the lease, which fail writes at every stage and leave the volume online.
	 */
	SIM_HAZARD_LAPSES = 1 << 7,
	/* Only on its own: lasting bad sectors. */
	SIM_HAZARD_SECTORS = 1 << 12,
	/* These come alone, since the model allows nothing to be lost or to stay failed. */
	SIM_HAZARD_OUTAGES = 1 << 15,
};

extern struct sim_config g_config;
extern struct sim_faults g_faults;

void config_choose_volume(uint32_t hazards);

/* The volume has this size now. Cells that come into view are blank. */
void config_set_size(uint64_t blocks);

/* Whether the tree is a DMT, with enough leaves in use to be reshaped. */
bool config_can_rotate(void);

/* Choose the options that may differ from one open to the next. */
void config_choose_tuning(void);

/* Draw values for those of them that can also change while I/O runs. */
void config_draw_tuning(struct pac_tuning *tuning);

/* Choose g_faults among the hazards. An open is short, so it gets them more densely. */
void config_choose_faults(uint32_t hazards, bool for_open);

#endif
