/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_store_halt.h"
#include "vbdev_pac_blobstore.h"
#include "vbdev_pac_filter.h"
#include "vbdev_pac_impostor.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_stack.h"
#include "vbdev_pac_store_list.h"

#include "spdk/thread.h"

/*
 * lvol moves metadata with a single buffer, whereas clients' I/O brings its own iovecs. Its first
 * change after a load begins with a read of the first page.
 */
static bool
is_part_of_record(const struct spdk_bdev_io *bdev_io)
{
	return (bdev_io->type == SPDK_BDEV_IO_TYPE_WRITE ||
		(bdev_io->type == SPDK_BDEV_IO_TYPE_READ && bdev_io->u.bdev.offset_blocks == 0)) &&
	       bdev_io->u.bdev.iovs == &bdev_io->iov &&
	       bdev_io->iov.iov_len == VBDEV_PAC_BLOB_PAGE_SIZE && spdk_thread_is_app_thread(NULL);
}

static bool
keeps_data(struct spdk_bdev_io *bdev_io)
{
	return bdev_io->type != SPDK_BDEV_IO_TYPE_UNMAP &&
	       bdev_io->type != SPDK_BDEV_IO_TYPE_WRITE_ZEROES;
}

/* Whether this is a change that lvol makes by itself, once lvols_filter() has run. */
static bool
is_own_change(struct spdk_bdev_io *bdev_io)
{
	return !keeps_data(bdev_io) ||
	       (bdev_io->type == SPDK_BDEV_IO_TYPE_WRITE && bdev_io->u.bdev.iovs == &bdev_io->iov);
}

static bool
filter_halted(struct spdk_bdev_io *bdev_io)
{
	struct spdk_bdev *bdev = bdev_io->bdev;
	bool on_app_thread = spdk_thread_is_app_thread(NULL);
	bool unloading = on_app_thread && vbdev_pac_store_is_unloading(bdev);

	if (!vbdev_pac_store_is_on(bdev)) {
		/* lvol uses a bdev before it claims it, so the next store does not inherit this. */
		if (on_app_thread) {
			vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_HALT, NULL);
		}
		return true;
	}
	if (bdev_io->type == SPDK_BDEV_IO_TYPE_RESET || vbdev_pac_store_is_erased_by(bdev_io) ||
	    (unloading && bdev_io->type == SPDK_BDEV_IO_TYPE_READ && is_part_of_record(bdev_io))) {
		return true;
	}
	/* lvol never lets go of the bdev if it cannot save an lvol, so it is told that it has. */
	spdk_bdev_io_complete(bdev_io, unloading && is_own_change(bdev_io) ?
					       SPDK_BDEV_IO_STATUS_SUCCESS :
					       SPDK_BDEV_IO_STATUS_FAILED);
	return false;
}

/* An lvol that is going away, or whose store is, cannot say which bdev it is on. */
static bool
may_be_lvol_on(struct spdk_bdev *bdev, const struct spdk_bdev *base)
{
	struct vbdev_pac_description description = {};
	struct spdk_bdev *found = NULL;

	if (strcmp(spdk_bdev_get_module_name(bdev), "lvol") != 0) {
		return false;
	}
	if (bdev->internal.status == SPDK_BDEV_STATUS_READY &&
	    vbdev_pac_description_load(&description, bdev)) {
		found = vbdev_pac_description_bdev(
			vbdev_pac_description_find(&description, "base_bdev"));
	}
	vbdev_pac_description_free(&description);
	return found == NULL || found == base;
}

/* Beneath the store, a client's discard looks like lvol's own, so it must fail at its lvol. */
static int
lvols_filter(const struct spdk_bdev *base)
{
	VBDEV_PAC_FOREACH_BDEV(bdev) {
		if (may_be_lvol_on(bdev, base) &&
		    vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_HALTED_LVOL, keeps_data) != 0) {
			return -ENOMEM;
		}
	}
	return 0;
}

/* On a read-only volume, no lvol can take a cluster. */
static void
record_done(struct spdk_bdev *bdev, bool success)
{
	if (success || vbdev_pac_filter_get(bdev, VBDEV_PAC_FILTER_HALT) != NULL ||
	    !vbdev_pac_store_is_on(bdev) ||
	    !spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_WRITE) ||
	    !vbdev_pac_is_protected(bdev)) {
		return;
	}
	if (!vbdev_pac_store_is_unloading(bdev)) {
		VBDEV_PAC_ERRLOG(
			"the lvol store on bdev '%s' is halted, as its metadata could not be "
			"written: once bdev_pac_get_stats shows no fault, call bdev_pac_offline "
			"and bdev_pac_retry on its volume",
			bdev->name);
	}
	if (lvols_filter(bdev) != 0 ||
	    vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_HALT, filter_halted) != 0) {
		spdk_bdev_unregister(bdev, NULL, NULL);
	}
}

bool
vbdev_pac_store_halt_watch(struct spdk_bdev_io *bdev_io)
{
	return !is_part_of_record(bdev_io) || vbdev_pac_filter_observe(bdev_io, record_done);
}
