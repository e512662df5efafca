/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Destroying a volume. The anchor says DESTROYING from before the first write until the last is
 * flushed, so a destroy that was cut short is never taken for a volume, and an open finishes it.
 * The headers go last, because that open learns from them which blocks are the volume's.
 */

#ifndef PAC_DESTROY_H
#define PAC_DESTROY_H

#include "engine/volume/steps.h"

struct pac_destroyer {
	bool asked;
	/* An open has found the anchor record marked DESTROYING. */
	bool resumed;
	struct pac_cursor cursor;

	/* An open wipes only what is the volume's, since it may have been given the wrong base. */
	uint64_t owned[PAC_DEVS];
	bool spare_headers;
	bool spare_label;
};

/*
 * For an open that finds the anchor record marked DESTROYING: choose what is left to wipe, from
 * what the bases hold in the blocks of the two headers and of the label.
 */
void pac_destroy_resume(struct pac_volume *vol, const struct pac_header headers[2],
			const struct pac_label *label);

/* The caller must check whether the volume has stopped, or the anchor is overdue. */
enum pac_step pac_destroy_step(struct pac_volume *vol);

#endif
