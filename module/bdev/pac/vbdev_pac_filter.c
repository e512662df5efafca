/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_filter.h"

#include "spdk/util.h"

/* An immutable function table, shared by the bdevs that have the same functions and filters. */
struct table {
	struct spdk_bdev_fn_table fn_table;
	const struct spdk_bdev_fn_table *original;
	vbdev_pac_filter_fn filters[VBDEV_PAC_FILTER_KINDS];
	SLIST_ENTRY(table) link;
};

/* Intercepts the completion of an I/O. */
struct observer {
	vbdev_pac_observer_fn fn;
	spdk_bdev_io_completion_cb done;
	void *ctx;
};

static SLIST_HEAD(, table) g_tables = SLIST_HEAD_INITIALIZER(g_tables);

static void
submit_filtered(struct spdk_io_channel *ch, struct spdk_bdev_io *bdev_io)
{
	const struct table *table =
		SPDK_CONTAINEROF(__atomic_load_n(&bdev_io->bdev->fn_table, __ATOMIC_ACQUIRE),
				 struct table, fn_table);

	for (int kind = 0; kind < VBDEV_PAC_FILTER_KINDS; kind++) {
		if (table->filters[kind] != NULL && !table->filters[kind](bdev_io)) {
			if (kind != VBDEV_PAC_FILTER_PAUSE && kind != VBDEV_PAC_FILTER_HALT) {
				spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_FAILED);
			}
			return;
		}
	}
	table->original->submit_request(ch, bdev_io);
}

static struct table
table_of(const struct spdk_bdev *bdev)
{
	if (bdev->fn_table->submit_request == submit_filtered) {
		return *SPDK_CONTAINEROF(bdev->fn_table, struct table, fn_table);
	}
	return (struct table){ .fn_table = *bdev->fn_table, .original = bdev->fn_table };
}

vbdev_pac_filter_fn
vbdev_pac_filter_get(const struct spdk_bdev *bdev, enum vbdev_pac_filter_kind kind)
{
	if (bdev->fn_table->submit_request != submit_filtered) {
		return NULL;
	}
	return SPDK_CONTAINEROF(bdev->fn_table, struct table, fn_table)->filters[kind];
}

int
vbdev_pac_filter_set(struct spdk_bdev *bdev, enum vbdev_pac_filter_kind kind,
		     vbdev_pac_filter_fn filter)
{
	struct table wanted = table_of(bdev), *table;

	wanted.fn_table.submit_request = submit_filtered;
	wanted.filters[kind] = filter;
	SLIST_FOREACH(table, &g_tables, link) {
		if (table->original == wanted.original &&
		    memcmp(table->filters, wanted.filters, sizeof(wanted.filters)) == 0) {
			break;
		}
	}
	if (table == NULL) {
		table = malloc(sizeof(*table));
		if (table == NULL) {
			return -ENOMEM;
		}
		*table = wanted;
		SLIST_INSERT_HEAD(&g_tables, table, link);
	}
	/* Other threads may be submitting I/O. */
	__atomic_store_n(&bdev->fn_table, &table->fn_table, __ATOMIC_RELEASE);
	return 0;
}

static void
observed_done(struct spdk_bdev_io *bdev_io, bool success, void *ctx)
{
	struct observer observer = *(struct observer *)ctx;

	free(ctx);
	observer.fn(bdev_io->bdev, success);
	observer.done(bdev_io, success, observer.ctx);
}

bool
vbdev_pac_filter_observe(struct spdk_bdev_io *bdev_io, vbdev_pac_observer_fn fn)
{
	struct observer *observer = malloc(sizeof(*observer));

	if (observer == NULL) {
		return false;
	}
	*observer = (struct observer){ fn, bdev_io->internal.cb, bdev_io->internal.caller_ctx };
	bdev_io->internal.cb = observed_done;
	bdev_io->internal.caller_ctx = observer;
	return true;
}

void
vbdev_pac_filter_fini(void)
{
	struct table *table;

	while ((table = SLIST_FIRST(&g_tables)) != NULL) {
		SLIST_REMOVE_HEAD(&g_tables, link);
		free(table);
	}
}
