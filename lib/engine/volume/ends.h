/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The two ends of each base, where file systems, partition tables and image formats keep their own
 * headers. A format treats a base with blank ends as unused, and a destroy leaves the ends blank.
 *
 * A sector is blank if it is all zeroes or all ones, which is how new disks read. A pass ignores
 * the headers and the label of the volume that the anchor names. A check also ignores the
 * checkpoint record that an interrupted format may have written.
 */

#ifndef PAC_ENDS_H
#define PAC_ENDS_H

#include "engine/ondisk/format.h"
#include "engine/runtime/step.h"

struct pac_volume;

enum pac_ends_action {
	PAC_ENDS_CHECK, /* stop at the first data */
	PAC_ENDS_CLEAR, /* zero only the blocks with data, so that a thin base stays thin */
};

struct pac_ends {
	enum pac_ends_action action;
	uint64_t sizes[PAC_DEVS];

	/* The next block to read. */
	enum pac_dev dev;
	uint64_t block;
	uint32_t in_flight;

	/* Whether a check has found data, and where the lowest sector with data starts. */
	bool found;
	enum pac_dev found_dev;
	uint64_t found_offset;
};

/* Begin a pass over the ends of the first sizes[dev] blocks of each base. */
void pac_ends_start(struct pac_ends *ends, enum pac_ends_action action,
		    const uint64_t sizes[PAC_DEVS]);

/* A slice of a pass, with no flush. Nothing else may use the bases. A failure stops the volume. */
enum pac_step pac_ends_step(struct pac_volume *vol);

/* Start to replace both copies of the header with stubs for the anchor's volume. */
void pac_ends_write_stubs(struct pac_volume *vol);

#endif
