/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Works out what is unfinished in an lvol store's metadata. SPDK's own load has four faults, which
 * these repairs keep it away from:
 *
 * - It crashes when it removes a half-made or half-deleted snapshot that has a parent.
 * - It counts twice the clusters that such a snapshot shares with its lvol, and refuses a store
 *   that then seems more than full.
 * - It frees clusters without erasing them, so a thin lvol could read what another lvol had there.
 *   That can happen in a store that is marked clean, as lvol copies a cluster before it says so.
 * - It loses an lvol, or the store, over a page that lists fewer clusters than it should. Such a
 *   page is left by a crash in a shrink, or by deleting a snapshot that its lvol has outgrown.
 *
 * SPDK has no API for any of this, so the format is read here. Nothing here does I/O.
 */

#ifndef SPDK_VBDEV_PAC_BLOBSTORE_H
#define SPDK_VBDEV_PAC_BLOBSTORE_H

#include "spdk/stdinc.h"

#include "spdk/bit_array.h"

#define VBDEV_PAC_BLOB_PAGE_SIZE 4096

struct vbdev_pac_blob_page {
	uint8_t bytes[VBDEV_PAC_BLOB_PAGE_SIZE];
	uint32_t index; /* among the metadata pages */
	bool changed;
};

struct vbdev_pac_blobstore {
	/* In pages. */
	uint32_t md_start;
	uint32_t md_len;
	uint32_t cluster_size; /* in bytes */
	uint32_t clusters;
	bool clean; /* lvol has changed no metadata since it unloaded the store */

	/* The intact metadata pages, in order. */
	struct vbdev_pac_blob_page *pages;
	size_t count;
	/* After a repair: the clusters that hold metadata or belong to an lvol. */
	struct spdk_bit_array *used;
};

/* Quick guesses at what is being written, which a client's data can fool. */
bool vbdev_pac_blob_page_is_super(const uint8_t *page);
bool vbdev_pac_blob_pages_list_same_range(const uint8_t *a, const uint8_t *b);

/* Whether this is the first page of an lvol store of a known format. */
bool vbdev_pac_blobstore_init(struct vbdev_pac_blobstore *store, const uint8_t *super);

/* Give each metadata page in turn. Returns 0 or -ENOMEM. */
int vbdev_pac_blobstore_add(struct vbdev_pac_blobstore *store, uint32_t index, const uint8_t *page);

/*
 * Change the pages that need it, and fill in used. The changes can be written in any order, and
 * repeated. Returns 0, -ENOMEM, or -EILSEQ if anything is not understood: write nothing then.
 */
int vbdev_pac_blobstore_repair(struct vbdev_pac_blobstore *store);

void vbdev_pac_blobstore_free(struct vbdev_pac_blobstore *store);

#endif
