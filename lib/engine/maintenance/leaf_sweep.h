/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The sweep that has every encrypted leaf rewritten under the present volume key. Rewriting the
 * data does not do that for a leaf whose blocks are lost, nor for one that an upgrade has left
 * clear. The update thread owns this. It works for the re-encryption's task, and keeps to its rate.
 */

#ifndef PAC_LEAF_SWEEP_H
#define PAC_LEAF_SWEEP_H

#include "engine/runtime/op.h"
#include "engine/runtime/step.h"

#define PAC_SWEEP_FETCHES 16

struct pac_leaf_sweep {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_bitmap *bitmaps;
	struct pac_tree *tree;
	struct pac_applier *applier;
	struct pac_task *task;

	uint64_t cursor;
	uint64_t end;
	/* A bit for each element of fetches: its leaf is yet to be done; its fetch is under way. */
	uint64_t left;
	uint64_t fetching;
	struct pac_fetch fetches[PAC_SWEEP_FETCHES];
};

void pac_leaf_sweep_start(struct pac_leaf_sweep *sweep);

/*
 * Done when no fetch is under way, and the task has halted or the next checkpoint will hold no old
 * leaf. A bad leaf is left as it is, and its blocks are listed as bad.
 */
enum pac_step pac_leaf_sweep_step(struct pac_leaf_sweep *sweep);

#endif
