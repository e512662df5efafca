/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A scrub: the metadata scrub, a sweep that verifies the data, and perhaps a compaction. */

#ifndef PAC_SCRUB_H
#define PAC_SCRUB_H

#include "engine/maintenance/task.h"

enum pac_scrub_state {
	PAC_SCRUB_IDLE,
	PAC_SCRUB_HALT, /* a stopped scrub's I/O is ending; a new scrub may be waiting */
	PAC_SCRUB_ANCHOR,
	PAC_SCRUB_METADATA,
	PAC_SCRUB_DATA,
	PAC_SCRUB_COMPACT,
	PAC_SCRUB_SETTLE,
};

struct pac_scrub {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_anchor_client *anchor;
	struct pac_tree *tree;
	struct pac_space *space;
	struct pac_checkpointer *checkpointer;
	struct pac_meta_scrub *meta_scrub;
	struct pac_compaction *compaction;
	struct pac_task task;

	enum pac_scrub_state state;

	/* The anchor client's count of restorations when the check of the anchor began. */
	uint64_t restorations;

	/* The last record that the final checkpoint has to hold. */
	uint64_t target;
};

/* As pac_volume_scrub_start() and pac_volume_scrub_stop(). */
int pac_scrub_start(struct pac_scrub *scrub, const struct pac_scrub_options *opts,
		    struct pac_error *err);
void pac_scrub_stop(struct pac_scrub *scrub);

bool pac_scrub_poll(struct pac_scrub *scrub);

#endif
