/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Listing, copying and verifying the blocks that a snapshot needs, with a progress bar. */

#ifndef CTL_BLOCKS_H
#define CTL_BLOCKS_H

#include "engine/inventory.h"
#include "util/bitset.h"

/* Zeroed, it is empty. */
struct ctl_blocks {
	/* For each base. They include the header area, whose contents are in area. */
	struct pac_bitset sets[PAC_DEVS];
	struct pac_header_area area;
	uint64_t count;
	struct pac_inventory found;
};

/*
 * List what the source needs, and earlier, which may be NULL, lacks. This verifies the metadata.
 * Fails as pac_inventory_take() does. Free the list even then.
 */
int ctl_blocks_list(struct ctl_blocks *blocks, const struct pac_source *source,
		    const struct pac_source *earlier, struct pac_error *err);
void ctl_blocks_free(struct ctl_blocks *blocks);

/* Takes neighbouring blocks of one base, from this one on. */
typedef int (*ctl_put_fn)(void *arg, enum pac_dev dev, uint64_t block, const void *buf,
			  size_t count, struct pac_error *err);

/* Pass on the listed blocks of a base that lie past its header area, in order, and unverified. */
int ctl_blocks_copy(const struct ctl_blocks *blocks, const struct pac_source *source,
		    enum pac_dev dev, ctl_put_fn put, void *arg, struct pac_error *err);

/* Verify every listed block past the header area, as a source of the same state has it. */
int ctl_blocks_verify(const struct ctl_blocks *blocks, const struct pac_source *source,
		      struct pac_error *err);

/* Fails with PAC_E_BAD_PAGE unless the source has exactly the listed header area. */
int ctl_blocks_verify_area(const struct ctl_blocks *blocks, const struct pac_source *source,
			   struct pac_error *err);

/* Takes neighbouring blocks of one base. With a buf of NULL it only starts to fetch them. */
typedef int (*ctl_get_fn)(void *ctx, enum pac_dev dev, uint64_t block, void *buf, size_t count,
			  struct pac_error *err);

/* A pac_source.gather that is made of get. Scattered blocks are fetched side by side. */
int ctl_gather(ctl_get_fn get, void *ctx, enum pac_dev dev, const uint64_t *blocks, size_t count,
	       void *buf, struct pac_error *err);

/* A pac_source.gather for files and block devices. ctx is the array of pac_posix.bases. */
int ctl_gather_bases(void *ctx, enum pac_dev dev, const uint64_t *blocks, size_t count, void *buf,
		     struct pac_error *err);

#endif
