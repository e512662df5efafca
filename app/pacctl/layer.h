/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A layer: the file that one backup adds to a folder. It has a header, some blocks of the volume's
 * bases in the order of their addresses, and an index of those. docs/format.md has the format.
 *
 * Nothing in a layer is trusted. The checks here keep a reader safe and name a cause early, and
 * only the snapshot's anchor shows whether the blocks are right.
 */

#ifndef CTL_LAYER_H
#define CTL_LAYER_H

#include "engine/ondisk/format.h"
#include "util/bitset.h"

#include <stdio.h>

#define CTL_LAYER_MAGIC	  "PACLAYR"
#define CTL_LAYER_VERSION 1

/* No base has this many blocks. An address is a block, plus this for the metadata base. */
#define CTL_BASE_SPAN (1ULL << 48)

/* The extents that a reader holds at once. */
#define CTL_LAYER_WINDOW 256

struct ctl_layer_header {
	char magic[PAC_MAGIC_SIZE];
	uint32_t version;
	uint32_t reserved1;
	uint64_t blocks;
	uint64_t extents;
	uint64_t base_blocks[PAC_DEVS];
	/* The journal's address and size. Its blocks in older layers do not show through. */
	uint64_t journal_start;
	uint64_t journal_blocks;
	/* The snapshot id of the layer beneath, or zeroes. */
	struct pac_hash parent;
	struct pac_seal record;
	uint8_t reserved2[3456];
	struct pac_hash digest; /* SHA-256 of all before it */
};
static_assert(sizeof(struct ctl_layer_header) == PAC_BLOCK_SIZE, "on-disk size");

/* A run of blocks. It ends at the position of the next extent, and the last one only ends a run. */
struct ctl_extent {
	uint64_t address;
	uint64_t position; /* among the layer's blocks */
};

struct ctl_layer {
	char *path;
	int fd;
	struct ctl_layer_header header;
	/* Extents that have been checked, and the first address that they speak for. */
	uint64_t window_start;
	uint32_t window_count;
	struct ctl_extent window[CTL_LAYER_WINDOW + 1];
};

static inline uint64_t
ctl_address(enum pac_dev dev, uint64_t block)
{
	return dev * CTL_BASE_SPAN + block;
}

/* Fails with PAC_E_ROLLBACK if the file is not a whole layer. Close it even then. */
int ctl_layer_open(struct ctl_layer *layer, const char *path, struct pac_error *err);
void ctl_layer_close(struct ctl_layer *layer);

/*
 * Set *offset to where the file has the block at this address, or to 0 if it lacks the block.
 * Lower *count to the number of blocks from there on that follow it, or that the file lacks too.
 */
int ctl_layer_find(struct ctl_layer *layer, uint64_t address, uint64_t *count, uint64_t *offset,
		   struct pac_error *err);

int ctl_layer_read(const struct ctl_layer *layer, void *buf, uint64_t offset, uint64_t length,
		   struct pac_error *err);

/*
 * A layer is written from its start to its end: this, then the blocks of the sets, then the index.
 * These two fill in the rest of the header, and leave errors to ferror().
 */
void ctl_layer_write_header(FILE *file, struct ctl_layer_header *header,
			    const struct pac_bitset sets[PAC_DEVS]);
void ctl_layer_write_index(FILE *file, const struct pac_bitset sets[PAC_DEVS]);

#endif
