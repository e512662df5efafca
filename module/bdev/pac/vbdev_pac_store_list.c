/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_store_list.h"
#include "vbdev_pac_filter.h"
#include "vbdev_pac_stack.h"
#include "vbdev_pac_store_halt.h"

#include "spdk/endian.h"
#include "spdk/thread.h"
#include "spdk/util.h"

/* A blobstore's metadata page begins with its blob's id. This blob has the store's name. */
#define FIRST_BLOB (UINT64_C(1) << 32)

static struct spdk_bdev_module *g_lvol;
static void (*g_lvol_fini_start)(void);
static bool g_stopping;
static struct spdk_poller *g_watching;
static struct vbdev_pac_lvol_stores g_stores;
/* How many more times the stores are to be listed anew. */
static uint32_t g_relists;

bool
vbdev_pac_store_is_on(struct spdk_bdev *bdev)
{
	return !vbdev_pac_stack_is_held_by(bdev, NULL) && g_lvol != NULL &&
	       vbdev_pac_stack_claimer(bdev) == g_lvol;
}

/* lvol uses a bdev before it claims it, so the next store does not inherit this filter. */
static bool
filter_erased(struct spdk_bdev_io *bdev_io)
{
	if (spdk_thread_is_app_thread(NULL) && !vbdev_pac_store_is_on(bdev_io->bdev)) {
		vbdev_pac_filter_set(bdev_io->bdev, VBDEV_PAC_FILTER_STORE, NULL);
	}
	return true;
}

/* A store's first block begins with a signature, until the store is deleted. */
bool
vbdev_pac_store_is_erased_by(const struct spdk_bdev_io *bdev_io)
{
	if (bdev_io->type == SPDK_BDEV_IO_TYPE_WRITE) {
		return bdev_io->u.bdev.offset_blocks == 0 && vbdev_pac_store_is_on(bdev_io->bdev) &&
		       *(const char *)bdev_io->u.bdev.iovs[0].iov_base == 0;
	}
	return bdev_io->type == SPDK_BDEV_IO_TYPE_WRITE_ZEROES &&
	       bdev_io->u.bdev.offset_blocks == 0 && vbdev_pac_store_is_on(bdev_io->bdev);
}

static bool filter_store(struct spdk_bdev_io *bdev_io);

/*
 * If an erasure fails, or an unload finds the first block damaged, lvol takes the store off its
 * list at once, but keeps the claim for good. Any further I/O shows that lvol still uses the store.
 */
static bool
filter_abandoned(struct spdk_bdev_io *bdev_io)
{
	return !spdk_thread_is_app_thread(NULL) ||
	       (vbdev_pac_filter_set(bdev_io->bdev, VBDEV_PAC_FILTER_STORE, filter_store) == 0 &&
		filter_store(bdev_io));
}

static bool
begins_unload(const struct spdk_bdev_io *bdev_io)
{
	return bdev_io->type == SPDK_BDEV_IO_TYPE_READ && bdev_io->u.bdev.offset_blocks == 0 &&
	       spdk_thread_is_app_thread(NULL) &&
	       bdev_io->bdev->internal.status != SPDK_BDEV_STATUS_READY;
}

/* If the block is sound, lvol's next write follows within the same callback. */
static void
unload_read_done(struct spdk_bdev *bdev, bool success)
{
	if (success) {
		vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_STORE, filter_abandoned);
	}
}

static void
erasure_done(struct spdk_bdev *bdev, bool success)
{
	if (!success) {
		vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_STORE, filter_abandoned);
	}
}

/* lvol writes metadata from a single buffer, whereas clients' writes bring their own iovecs. */
static bool
renames_store(const struct spdk_bdev_io *bdev_io)
{
	return bdev_io->type == SPDK_BDEV_IO_TYPE_WRITE && bdev_io->u.bdev.iovs == &bdev_io->iov &&
	       spdk_thread_is_app_thread(NULL) && from_le64(bdev_io->iov.iov_base) == FIRST_BLOB;
}

/* lvol takes the new name only some messages or I/Os later, so one listing may be too early. */
static void
rename_done(struct spdk_bdev *bdev, bool success)
{
	g_relists = 100;
}

static bool
filter_store(struct spdk_bdev_io *bdev_io)
{
	if (vbdev_pac_store_is_erased_by(bdev_io)) {
		return vbdev_pac_filter_observe(bdev_io, erasure_done) &&
		       vbdev_pac_filter_set(bdev_io->bdev, VBDEV_PAC_FILTER_STORE, filter_erased) ==
			       0;
	}
	if (begins_unload(bdev_io)) {
		return vbdev_pac_filter_observe(bdev_io, unload_read_done);
	}
	return vbdev_pac_store_halt_watch(bdev_io) &&
	       (!renames_store(bdev_io) || vbdev_pac_filter_observe(bdev_io, rename_done));
}

bool
vbdev_pac_store_is_unloading(const struct spdk_bdev *bdev)
{
	return g_stopping || bdev->internal.status != SPDK_BDEV_STATUS_READY;
}

struct spdk_bdev *
vbdev_pac_store_list_leaving(void)
{
	VBDEV_PAC_FOREACH_BDEV(bdev) {
		vbdev_pac_filter_fn filter = vbdev_pac_filter_get(bdev, VBDEV_PAC_FILTER_STORE);

		if (vbdev_pac_store_is_on(bdev) && filter != filter_abandoned &&
		    (vbdev_pac_store_is_unloading(bdev) || filter == filter_erased)) {
			return bdev;
		}
	}
	return NULL;
}

static void
forget(size_t i)
{
	free(g_stores.each[i].name);
	free(g_stores.each[i].uuid);
	g_stores.each[i] = g_stores.each[--g_stores.count];
}

static void
watch_new_stores(void)
{
	VBDEV_PAC_FOREACH_BDEV(bdev) {
		const struct vbdev_pac_lvol_store *former;

		if (vbdev_pac_filter_get(bdev, VBDEV_PAC_FILTER_STORE) != NULL ||
		    !vbdev_pac_store_is_on(bdev)) {
			continue;
		}
		former = vbdev_pac_lvol_store_on(&g_stores, bdev);
		if (former != NULL) {
			forget(former - g_stores.each);
		}
		if (vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_STORE, filter_store) == 0) {
			g_relists = spdk_max(g_relists, 1);
		}
	}
}

/* store->base may have been freed, so look for it among the bdevs before using it. */
static bool
remains(const struct vbdev_pac_lvol_store *store)
{
	struct spdk_bdev *bdev = spdk_bdev_first();

	while (bdev != NULL && bdev != store->base) {
		bdev = spdk_bdev_next(bdev);
	}
	return bdev != NULL && vbdev_pac_store_is_on(bdev);
}

const struct vbdev_pac_lvol_stores *
vbdev_pac_store_list(void)
{
	watch_new_stores();
	if (vbdev_pac_store_list_leaving() == NULL) {
		vbdev_pac_lvol_stores_free(&g_stores);
		vbdev_pac_lvol_stores_load(&g_stores);
		g_relists -= g_relists > 0;
	}
	for (size_t i = g_stores.count; i-- > 0;) {
		if (!remains(&g_stores.each[i])) {
			forget(i);
		}
	}
	return &g_stores;
}

static int
store_list_poll(void *ctx)
{
	watch_new_stores();
	if (g_relists == 0 || vbdev_pac_store_list_leaving() != NULL) {
		return SPDK_POLLER_IDLE;
	}
	vbdev_pac_store_list();
	return SPDK_POLLER_BUSY;
}

/* lvol may be told of a shutdown before this module is. */
static void
lvol_fini_start(void)
{
	g_stopping = true;
	spdk_poller_unregister(&g_watching);
	g_lvol_fini_start();
}

int
vbdev_pac_store_list_init(struct spdk_bdev_module *lvol)
{
	g_lvol = lvol;
	g_lvol_fini_start = lvol->fini_start;
	lvol->fini_start = lvol_fini_start;
	g_stopping = false;
	g_watching = SPDK_POLLER_REGISTER(store_list_poll, NULL, VBDEV_PAC_FILTER_PERIOD_US);
	return g_watching != NULL ? 0 : -ENOMEM;
}

void
vbdev_pac_store_list_fini(void)
{
	spdk_poller_unregister(&g_watching);
	vbdev_pac_lvol_stores_free(&g_stores);
	if (g_lvol != NULL) {
		g_lvol->fini_start = g_lvol_fini_start;
	}
	g_lvol = NULL;
}
