/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A copy of the bases and of an anchor, with what the models knew when it was made. */

#ifndef SIM_COPY_H
#define SIM_COPY_H

#include "anchor.h"

struct copy {
	/* NULL if there is no copy. */
	struct medium_image *image;
	struct anchor_store anchor;
	uint8_t key[PAC_KEY_SIZE];
	uint32_t member;
	/* Nobody had altered the bases. */
	bool is_sound;
	struct model_state *model;
	struct header_version *header;
	struct pblocks_state *pblocks;
	struct sectors_state *sectors;
};

/* Replaces what the copy held. durable is as for medium_save(). */
void copy_take(struct copy *copy, const struct anchor_store *anchor, bool durable);

/* Put the bases, the anchor and the models back. The volume is down, and its clients have ended. */
void copy_restore(const struct copy *copy);

void copy_drop(struct copy *copy);

#endif
