/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_store_repair.h"
#include "vbdev_pac_blobstore.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_volume.h"

#include "spdk/env.h"
#include "spdk/string.h"

#define PAGE	     VBDEV_PAC_BLOB_PAGE_SIZE
#define BUFFER_PAGES 64
/* Beneath another virtual bdev each discard is sealed, and those in flight share a seal. */
#define MAX_DISCARDS 64

enum stage {
	STAGE_SUPER,
	STAGE_READ,
	STAGE_WRITE,
	STAGE_DISCARD,
	STAGE_END,
};

/* Nothing is flushed. The volume keeps changes in order, and seals lvol's first write. */
struct repair {
	struct spdk_bdev *bdev;
	vbdev_pac_store_repair_fn done;
	void *ctx;
	struct spdk_bdev_desc *desc;
	struct spdk_io_channel *ch;
	struct spdk_bdev_io_wait_entry wait;
	uint8_t *buffer;
	struct vbdev_pac_blobstore store;

	enum stage stage;
	uint32_t next; /* the stage's next page or cluster */
	uint32_t in_flight;
	int status;
};

static void repair_step(void *ctx);

static void
repair_end(struct repair *repair)
{
	struct spdk_bdev *bdev = repair->bdev;
	bool usable = repair->status == 0 && bdev->internal.status == SPDK_BDEV_STATUS_READY;

	if (repair->status != 0) {
		VBDEV_PAC_ERRLOG("bdev '%s' could not be checked for an lvol store (%s): once "
				 "bdev_pac_get_stats shows no fault, call bdev_pac_examine",
				 bdev->name, spdk_strerror(-repair->status));
	}
	if (repair->ch != NULL) {
		spdk_put_io_channel(repair->ch);
	}
	spdk_bdev_close(repair->desc);
	repair->done(repair->ctx, usable ? bdev : NULL);
	vbdev_pac_blobstore_free(&repair->store);
	spdk_dma_free(repair->buffer);
	free(repair);
}

static void
repair_enter(struct repair *repair, enum stage stage)
{
	repair->stage = stage;
	repair->next = 0;
}

static uint32_t
pages_to_read(const struct repair *repair)
{
	return spdk_min(BUFFER_PAGES, repair->store.md_len - repair->next);
}

static int
repair_take_pages(struct repair *repair)
{
	uint32_t count = pages_to_read(repair);
	int rc = 0;

	for (uint32_t i = 0; rc == 0 && i < count; i++) {
		rc = vbdev_pac_blobstore_add(&repair->store, repair->next++,
					     repair->buffer + i * PAGE);
	}
	if (rc != 0 || repair->next < repair->store.md_len) {
		return rc;
	}
	rc = vbdev_pac_blobstore_repair(&repair->store);
	repair_enter(repair, rc == 0 ? STAGE_WRITE : STAGE_END);
	if (rc == -EILSEQ) {
		VBDEV_PAC_NOTICELOG(
			"the lvol store on bdev '%s' has metadata of an unknown kind, so "
			"its recovery is left to lvol",
			repair->bdev->name);
		return 0;
	}
	return rc;
}

/* lvol refuses a store that is larger than its bdev. */
static bool
repair_is_due(struct repair *repair)
{
	const struct vbdev_pac_blobstore *store = &repair->store;

	return vbdev_pac_blobstore_init(&repair->store, repair->buffer) && store->md_len > 0 &&
	       (uint64_t)store->clusters * store->cluster_size <=
		       repair->bdev->blockcnt * repair->bdev->blocklen;
}

static void
repair_io_done(struct spdk_bdev_io *bdev_io, bool success, void *ctx)
{
	struct repair *repair = ctx;
	bool discard = bdev_io->type == SPDK_BDEV_IO_TYPE_UNMAP;

	spdk_bdev_free_io(bdev_io);
	repair->in_flight--;
	if (!success && discard) {
		/* One bad page of the volume's tree must not cost the whole store. */
		VBDEV_PAC_ERRLOG("some free clusters of the lvol store on bdev '%s' could not be "
				 "erased, so a thin lvol may come to read old data: see "
				 "bdev_pac_get_stats",
				 repair->bdev->name);
	} else if (!success && repair->store.clean) {
		/* lvol reads only the pages in use of such a store, and writes none. */
		VBDEV_PAC_ERRLOG("the lvol store on bdev '%s' is loaded unchecked, as some of its "
				 "metadata could not be read or written: see bdev_pac_get_stats",
				 repair->bdev->name);
		repair_enter(repair, STAGE_END);
	} else if (!success) {
		repair->status = -EIO;
	} else if (repair->stage == STAGE_SUPER) {
		repair_enter(repair, repair_is_due(repair) ? STAGE_READ : STAGE_END);
	} else if (repair->stage == STAGE_READ) {
		repair->status = repair_take_pages(repair);
	}
	repair_step(repair);
}

/* This function and the next two return 1 if they have submitted an I/O, 0, or a negated errno. */
static int
repair_write(struct repair *repair)
{
	const struct vbdev_pac_blobstore *store = &repair->store;
	const struct vbdev_pac_blob_page *page;
	int rc;

	while (repair->next < store->count && !store->pages[repair->next].changed) {
		repair->next++;
	}
	if (repair->next == store->count) {
		repair_enter(repair,
			     spdk_bdev_io_type_supported(repair->bdev, SPDK_BDEV_IO_TYPE_UNMAP) ?
				     STAGE_DISCARD :
				     STAGE_END);
		return 0;
	}
	page = &store->pages[repair->next];
	memcpy(repair->buffer, page->bytes, PAGE);
	rc = spdk_bdev_write(repair->desc, repair->ch, repair->buffer,
			     ((uint64_t)store->md_start + page->index) * PAGE, PAGE, repair_io_done,
			     repair);
	repair->next += rc == 0;
	return rc ?: 1;
}

static int
repair_discard(struct repair *repair)
{
	const struct vbdev_pac_blobstore *store = &repair->store;
	uint64_t first = spdk_bit_array_find_first_clear(store->used, repair->next), end;
	int rc;

	if (first >= store->clusters) {
		repair_enter(repair, STAGE_END);
		return 0;
	}
	end = spdk_min(spdk_bit_array_find_first_set(store->used, first), store->clusters);
	rc = spdk_bdev_unmap(repair->desc, repair->ch, first * store->cluster_size,
			     (end - first) * store->cluster_size, repair_io_done, repair);
	repair->next = rc == 0 ? end : first;
	return rc ?: 1;
}

static int
repair_submit(struct repair *repair)
{
	switch (repair->stage) {
	case STAGE_SUPER:
		return spdk_bdev_read(repair->desc, repair->ch, repair->buffer, 0, PAGE, repair_io_done, repair) ?:
			       1;
	case STAGE_READ:
		return spdk_bdev_read(repair->desc, repair->ch, repair->buffer,
				      ((uint64_t)repair->store.md_start + repair->next) * PAGE,
				      pages_to_read(repair) * PAGE, repair_io_done, repair) ?:
			       1;
	case STAGE_WRITE:
		return repair_write(repair);
	default:
		return repair_discard(repair);
	}
}

static void
repair_step(void *ctx)
{
	struct repair *repair = ctx;

	while (repair->status == 0 && repair->stage != STAGE_END &&
	       repair->in_flight < (repair->stage == STAGE_DISCARD ? MAX_DISCARDS : 1)) {
		int rc = repair_submit(repair);

		if (rc == -ENOMEM &&
		    (repair->in_flight > 0 ||
		     spdk_bdev_queue_io_wait(repair->bdev, repair->ch, &repair->wait) == 0)) {
			return;
		}
		repair->in_flight += rc > 0;
		repair->status = spdk_min(rc, 0);
	}
	if (repair->in_flight == 0) {
		repair_end(repair);
	}
}

static void
repair_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *ctx)
{
	if (type == SPDK_BDEV_EVENT_REMOVE) {
		((struct repair *)ctx)->stage = STAGE_END;
	}
}

void
vbdev_pac_store_repair(struct spdk_bdev *bdev, vbdev_pac_store_repair_fn done, void *ctx)
{
	struct repair *repair = calloc(1, sizeof(*repair));

	if (repair == NULL ||
	    spdk_bdev_open_ext(bdev->name, false, repair_event, repair, &repair->desc) != 0) {
		free(repair);
		done(ctx, NULL);
		return;
	}
	repair->bdev = bdev;
	repair->done = done;
	repair->ctx = ctx;
	repair->wait = (struct spdk_bdev_io_wait_entry){
		.bdev = bdev,
		.cb_fn = repair_step,
		.cb_arg = repair,
	};
	if (!spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_WRITE) ||
	    bdev->blockcnt * bdev->blocklen < PAGE ||
	    spdk_bdev_module_claim_bdev_desc(repair->desc, SPDK_BDEV_CLAIM_READ_MANY_WRITE_ONE,
					     NULL, &g_pac_if) != 0) {
		repair->stage = STAGE_END;
	}
	repair->buffer = spdk_dma_malloc(BUFFER_PAGES * PAGE, PAGE, NULL);
	repair->ch = spdk_bdev_get_io_channel(repair->desc);
	if (repair->buffer == NULL || repair->ch == NULL) {
		repair->status = -ENOMEM;
	}
	repair_step(repair);
}
