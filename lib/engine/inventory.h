/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * For offline tools: which blocks of its bases a volume's sealed state needs, and whether given
 * bytes are those blocks. The volumes must be open with inspect. Unlike the rest of the engine,
 * these calls block, and read through their caller. They repair nothing.
 */

#ifndef PAC_INVENTORY_H
#define PAC_INVENTORY_H

#include "engine/pac.h"

struct pac_layout;
struct pac_seal;

/* An open volume, and somewhere that may hold its blocks. That need not be its own bases. */
struct pac_source {
	struct pac_volume *vol;
	/* Read blocks[i] into the i-th block of buf. The blocks never descend. */
	int (*gather)(void *ctx, enum pac_dev dev, const uint64_t *blocks, size_t count, void *buf,
		      struct pac_error *err);
	void *ctx;
};

struct pac_inventory {
	const struct pac_source *state;
	/* If not NULL, leave out what this state needs too, at that address with those contents. */
	const struct pac_source *earlier;
	/* Read and verify the physical blocks too. All other blocks are always verified. */
	bool verifies_data;
	/* Called for each block that is needed, apart from the header area. May be NULL. */
	void (*list)(void *arg, enum pac_dev dev, uint64_t block);
	/* Called often. It stops the inventory by failing with an error of its own. */
	int (*watch)(const struct pac_inventory *inventory, struct pac_error *err);
	void *arg;

	/* The first logical block that is yet to be looked at. */
	uint64_t position;
	/* How many physical blocks are listed, and how many of them are verified. */
	uint64_t data_blocks;
	uint64_t verified_blocks;
	/* How many logical blocks have another entry than in the earlier state. */
	uint64_t changed_blocks;
	/* The failure was in the earlier state's blocks. */
	bool earlier_failed;
};

/* Whether vol can be compared with earlier: it has the same tree and layout, or has grown since. */
bool pac_inventory_can_compare(const struct pac_volume *vol, const struct pac_volume *earlier);

/*
 * Walk the tree from its root, and skip what is as in the earlier state. A block that fails
 * verification gives PAC_E_BAD_PAGE, and the message is a clause that says which.
 */
int pac_inventory_take(struct pac_inventory *inventory, struct pac_error *err);

#define PAC_AREA_BLOCKS 5

/* The blocks of the header area that an open reads. */
struct pac_header_area {
	uint32_t count;
	struct {
		enum pac_dev dev;
		uint64_t block;
		uint8_t bytes[PAC_BLOCK_SIZE];
	} blocks[PAC_AREA_BLOCKS];
};

/*
 * Make a header area that opens the state, and of which the anchor determines every byte: the
 * header twice, the checkpoint record twice, and any label. Fails as pac_inventory_take() does.
 */
int pac_inventory_make_area(const struct pac_source *state, struct pac_header_area *area,
			    struct pac_error *err);

/* The record of a snapshot of the sealed state. Returns false if reads see later writes too. */
bool pac_inventory_get_record(const struct pac_volume *vol, struct pac_seal *record);

/* Where things are on a volume's bases. Valid until the volume is freed. */
const struct pac_layout *pac_inventory_layout(const struct pac_volume *vol);

#endif
