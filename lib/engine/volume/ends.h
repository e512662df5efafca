/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The two ends of each base, where file systems, partition tables and image formats keep their
 * own headers. A format takes a base whose ends are blank for unused, and a destroy leaves them so.
 *
 * A sector is blank if it is all zeroes or all ones, which is how new disks read. A pass takes no
 * notice of the headers and the label of the volume that the anchor names. A check also excuses the
 * marker that an interrupted format may have written.
 */

#ifndef PAC_ENDS_H
#define PAC_ENDS_H

#include "engine/ondisk/format.h"
#include "engine/runtime/step.h"

/*
 * A stub is the start of a header, up to the uuid, followed by zeroes. It holds no key, and lies in
 * one sector. A header is written over a stub, and wiped to a stub first, so that a torn write
 * leaves nothing that cannot be recognised as the volume's.
 */
#define PAC_HEADER_STUB_SIZE (offsetof(struct pac_header, uuid) + PAC_UUID_SIZE)

struct pac_volume;

enum pac_ends_action {
	PAC_ENDS_CHECK, /* stop at the first data */
	PAC_ENDS_CLEAR, /* zero each block that has data, so that a thin base stays thin */
};

struct pac_ends {
	enum pac_ends_action action;
	uint64_t sizes[PAC_DEVS];

	/* The next block to read. */
	enum pac_dev dev;
	uint64_t block;
	uint32_t in_flight;

	/* Whether a check has found data, and the first byte of its lowest sector. */
	bool found;
	enum pac_dev found_dev;
	uint64_t found_offset;
};

/* Begin a pass over the ends of the first sizes[dev] blocks of each base. */
void pac_ends_start(struct pac_ends *ends, enum pac_ends_action action,
		    const uint64_t sizes[PAC_DEVS]);

/* Nothing else may use the bases meanwhile. It does not flush. A failure stops the volume. */
enum pac_step pac_ends_step(struct pac_volume *vol);

/* Start to replace both copies of the header with stubs for the anchor's volume. */
void pac_ends_write_stubs(struct pac_volume *vol);

#endif
