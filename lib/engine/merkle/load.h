/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Loading a page of the tree from the base into the cache, and handling a bad page. The update
 * thread owns this.
 *
 * A bad branch is rebuilt, and then written to its spare slot like a page that has changed. A bad
 * leaf fails its fetch. Only a repair that the operator asks for gives a leaf up.
 */

#ifndef PAC_LOAD_H
#define PAC_LOAD_H

#include "engine/device/disk.h"
#include "engine/merkle/cache.h"
#include "engine/runtime/sector.h"
#include "engine/runtime/step.h"

struct pac_tree;

/* What a load may do about a bad page. Each mode allows all that the previous mode does. */
enum pac_load_mode {
	PAC_LOAD_NORMAL,
	/* The caller fetches one leaf at a time, with room to change its path: repair at once. */
	PAC_LOAD_CHANGE,
	/* Treat a bad page as empty, and set given_up to the first leaf after the page. */
	PAC_LOAD_GIVE_UP,
};

struct pac_loader {
	/* Pages that were read, and wait to be hashed together; for a DMT, with their outlines. */
	struct pac_frame *arrived[PAC_DISK_READS];
	struct pac_outline outlines[PAC_DISK_READS];
	uint32_t arrived_count;
	/* The flusher's count of rewrites, and the last stamp from before that count changed. */
	uint64_t rewrites;
	uint64_t rewrites_stamp;

	/* Pages that wait for repair. If this list is full, a page waits until its next load. */
	uint64_t to_repair[PAC_DISK_READS];
	uint32_t to_repair_count;

	/* The slot bitmap may be wrong anywhere, so a bad page is looked for in both slots. */
	bool searches;
	enum pac_load_mode mode;
	uint64_t given_up;
};

/* Give a page a frame, and start to load it. */
struct pac_frame *pac_load_page(struct pac_tree *tree, uint64_t page, uint32_t level,
				struct pac_frame *parent);

/* Verify the pages that have arrived. */
void pac_load_verify(struct pac_tree *tree);

/* Load the root of the anchor's checkpoint. A failure stops the volume. */
enum pac_step pac_load_root(struct pac_tree *tree, const struct pac_outline *outline);

/* The bad sector that holds a damaged frame's page. */
struct pac_bad_sector pac_load_sector(const struct pac_tree *tree, const struct pac_frame *frame);

/* Refuse to give up a branch that cannot be rebuilt: most pages beneath it may well be good. */
void pac_load_refuse_branch(struct pac_tree *tree, const struct pac_bad_sector *bad);

/* Repair one waiting page, or return false if none waits. Counts as a change to one leaf. */
bool pac_load_repair(struct pac_tree *tree);

static inline void
pac_load_set_mode(struct pac_loader *loader, enum pac_load_mode mode)
{
	loader->mode = mode;
}

/* The slot bitmap is right again. */
static inline void
pac_load_stop_searching(struct pac_loader *loader)
{
	loader->searches = false;
}

#endif
