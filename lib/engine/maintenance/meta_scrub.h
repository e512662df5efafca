/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The metadata scrub, the first part of a scrub. It reads back the metadata that the volume holds
 * in memory, and rewrites from memory whatever differs on the base. Tree pages that are not cached
 * are left to the scrub of the data, whose lookups load them. The update thread owns this.
 */

#ifndef PAC_META_SCRUB_H
#define PAC_META_SCRUB_H

#include "engine/device/disk.h"
#include "engine/ondisk/layout.h"
#include "engine/runtime/step.h"

enum pac_meta_scrub_part {
	PAC_META_SCRUB_HEADERS,
	PAC_META_SCRUB_CKPT_RECORD,
	PAC_META_SCRUB_LABEL,
	PAC_META_SCRUB_BITMAPS, /* plus the bitmap's id */
	PAC_META_SCRUB_FRAMES = PAC_META_SCRUB_BITMAPS + PAC_BITMAPS,
	PAC_META_SCRUB_PARTS,
};

enum pac_check_state {
	PAC_CHECK_FREE,
	PAC_CHECK_DUE,
	PAC_CHECK_BUSY, /* I/O is outstanding */
	PAC_CHECK_BAD,
};

struct pac_check {
	enum pac_check_state state;
	enum pac_meta_scrub_part part;
	uint64_t index;

	/* Taken at the read, to tell afterwards whether the block was written meanwhile. */
	uint64_t block;
	uint64_t page;
	uint64_t stamp;
	struct pac_hash hash;
	uint64_t rewrites;

	/* If a lost cache may explain a mismatch: the flush to wait for, and what was read. */
	uint64_t flush;
	uint64_t flushed_block;
	uint64_t flushed_stamp;
};

struct pac_meta_scrub {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_flusher *flusher;
	struct pac_alarm *alarm;
	struct pac_bitmap *bitmaps;
	struct pac_tree *tree;
	struct pac_applier *applier;
	struct pac_checkpointer *checkpointer;
	struct pac_task *task;

	enum pac_meta_scrub_part part;
	uint64_t index;
	struct pac_check checks[PAC_DISK_CHECKS];
	uint32_t paused;
};

/* Returns roughly how many blocks there are to check. */
uint64_t pac_meta_scrub_begin(struct pac_meta_scrub *meta_scrub);

/* With halt, starts nothing new and only waits for outstanding I/O. */
enum pac_step pac_meta_scrub_step(struct pac_meta_scrub *meta_scrub, bool halt);

#endif
