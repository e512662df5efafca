/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * spdk_bdev_quiesce() will not do. It waits for a Copy, but holds the reads and writes that the
 * bdev layer makes of that Copy.
 */

#include "vbdev_pac_pause.h"
#include "vbdev_pac_filter.h"
#include "vbdev_pac_stack.h"

#include "spdk/thread.h"

/* In the I/O's driver_ctx, which lvol has not used yet. */
struct held {
	STAILQ_ENTRY(held) link;
};

/* One for each paused lvol. */
struct vbdev_pac_pause {
	struct spdk_bdev_desc *desc; /* NULL once the I/O goes on again */
	uint32_t users;
	bool drained;
	bool removed;
	uint32_t held_before; /* held_count when the running count of I/O began */

	/* Under g_lock. */
	struct spdk_bdev *bdev;
	STAILQ_HEAD(, held) held;
	uint32_t held_count;
	LIST_ENTRY(vbdev_pac_pause) link;
};

static pthread_mutex_t g_lock = PTHREAD_MUTEX_INITIALIZER;
/* The app thread changes it under g_lock. */
static LIST_HEAD(, vbdev_pac_pause) g_pauses = LIST_HEAD_INITIALIZER(g_pauses);

static struct vbdev_pac_pause *
pause_find(const struct spdk_bdev *bdev)
{
	struct vbdev_pac_pause *pause;

	LIST_FOREACH(pause, &g_pauses, link) {
		if (pause->bdev == bdev) {
			break;
		}
	}
	return pause;
}

static bool
filter_paused(struct spdk_bdev_io *bdev_io)
{
	struct vbdev_pac_pause *pause;

	pthread_mutex_lock(&g_lock);
	pause = bdev_io->type != SPDK_BDEV_IO_TYPE_RESET ? pause_find(bdev_io->bdev) : NULL;
	if (pause != NULL) {
		STAILQ_INSERT_TAIL(&pause->held, (struct held *)bdev_io->driver_ctx, link);
		pause->held_count++;
	}
	pthread_mutex_unlock(&g_lock);
	return pause == NULL;
}

static void
resubmit(void *ctx)
{
	struct spdk_bdev_io *bdev_io = ctx;

	__atomic_load_n(&bdev_io->bdev->fn_table, __ATOMIC_ACQUIRE)
		->submit_request(spdk_bdev_io_get_io_channel(bdev_io), bdev_io);
}

static void
pause_release(struct vbdev_pac_pause *pause)
{
	struct held *held, *next;

	if (pause->desc == NULL) {
		return;
	}
	/* If this fails, the filter stays, and finds no pause. */
	vbdev_pac_filter_set(pause->bdev, VBDEV_PAC_FILTER_PAUSE, NULL);
	pthread_mutex_lock(&g_lock);
	LIST_REMOVE(pause, link);
	pthread_mutex_unlock(&g_lock);
	STAILQ_FOREACH_SAFE(held, &pause->held, link, next) {
		struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(held);

		spdk_thread_send_msg(spdk_bdev_io_get_thread(bdev_io), resubmit, bdev_io);
	}
	spdk_bdev_close(pause->desc);
	pause->desc = NULL;
}

static void pause_count(void *ctx);

/* What is held counts as outstanding, and stays so. */
static void
pause_counted(struct spdk_bdev *bdev, uint64_t outstanding, void *ctx, int rc)
{
	struct vbdev_pac_pause *pause = ctx;

	pause->drained = pause->removed || (rc == 0 && outstanding == pause->held_before);
	if (!pause->drained) {
		spdk_thread_send_msg(spdk_get_thread(), pause_count, pause);
	} else if (pause->removed) {
		pause_release(pause);
	}
}

static void
pause_count(void *ctx)
{
	struct vbdev_pac_pause *pause = ctx;

	pthread_mutex_lock(&g_lock);
	pause->held_before = pause->held_count;
	pthread_mutex_unlock(&g_lock);
	spdk_bdev_get_current_qd(pause->bdev, pause_counted, pause);
}

static void
pause_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *ctx)
{
	struct vbdev_pac_pause *pause = ctx;

	pause->removed |= type == SPDK_BDEV_EVENT_REMOVE;
	if (pause->removed && pause->drained) {
		pause_release(pause);
	}
}

static bool
is_lvol(const struct spdk_bdev *bdev)
{
	return bdev != NULL && strcmp(spdk_bdev_get_module_name(bdev), "lvol") == 0 &&
	       bdev->internal.status == SPDK_BDEV_STATUS_READY;
}

/* Whether the bdev has an alias STORE/name, whatever the store's name is. */
static bool
is_called(const struct spdk_bdev *bdev, const struct spdk_json_val *name)
{
	const struct spdk_bdev_alias *alias;

	TAILQ_FOREACH(alias, spdk_bdev_get_aliases(bdev), tailq) {
		const char *text = alias->alias.name;
		size_t length = strlen(text);

		if (name != NULL && length > name->len && text[length - name->len - 1] == '/' &&
		    spdk_json_strequal(name, text + length - name->len)) {
			return true;
		}
	}
	return false;
}

static struct spdk_bdev *
store_base(const struct vbdev_pac_description *lvol)
{
	return vbdev_pac_description_bdev(vbdev_pac_description_find(lvol, "base_bdev"));
}

/* A snapshot and its clone name each other. lvol deletes no snapshot that has several clones. */
static int
find_only_clone(struct spdk_bdev *snapshot, struct spdk_bdev **clone)
{
	struct vbdev_pac_description own, other;
	bool ok = vbdev_pac_description_load(&own, snapshot);
	const struct spdk_json_val *clones = ok ? vbdev_pac_description_find(&own, "clones") : NULL;

	*clone = NULL;
	VBDEV_PAC_FOREACH_BDEV(bdev) {
		if (!ok || clones == NULL || clones->len != 1 || !is_lvol(bdev) ||
		    !is_called(bdev, clones + 1)) {
			continue;
		}
		ok = vbdev_pac_description_load(&other, bdev);
		if (ok && store_base(&other) == store_base(&own) &&
		    is_called(snapshot, vbdev_pac_description_find(&other, "base_snapshot"))) {
			*clone = bdev;
		}
		vbdev_pac_description_free(&other);
	}
	vbdev_pac_description_free(&own);
	return ok ? 0 : -ENOMEM;
}

static struct vbdev_pac_pause *
pause_create(struct spdk_bdev *bdev)
{
	struct vbdev_pac_pause *pause = calloc(1, sizeof(*pause));

	if (pause == NULL ||
	    spdk_bdev_open_ext(bdev->name, false, pause_event, pause, &pause->desc) != 0) {
		free(pause);
		return NULL;
	}
	if (vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_PAUSE, filter_paused) != 0) {
		spdk_bdev_close(pause->desc);
		free(pause);
		return NULL;
	}
	pause->bdev = bdev;
	STAILQ_INIT(&pause->held);
	pthread_mutex_lock(&g_lock);
	LIST_INSERT_HEAD(&g_pauses, pause, link);
	pthread_mutex_unlock(&g_lock);
	pause_count(pause);
	return pause;
}

int
vbdev_pac_pause_begin(const char *name, bool deleting, struct vbdev_pac_pause **pause)
{
	struct spdk_bdev *named = spdk_bdev_get_by_name(name), *bdev = named;

	*pause = NULL;
	if (is_lvol(bdev) && deleting && find_only_clone(bdev, &bdev) != 0) {
		return -ENOMEM;
	}
	if (!is_lvol(bdev)) {
		return 0;
	}
	if (bdev->blockcnt < named->blockcnt) {
		return -ERANGE;
	}
	*pause = pause_find(bdev) ?: pause_create(bdev);
	if (*pause == NULL) {
		return -ENOMEM;
	}
	(*pause)->users++;
	return 0;
}

bool
vbdev_pac_pause_is_drained(const struct vbdev_pac_pause *pause)
{
	return pause->drained;
}

void
vbdev_pac_pause_end(struct vbdev_pac_pause *pause)
{
	assert(pause->drained);
	if (--pause->users == 0) {
		pause_release(pause);
		free(pause);
	}
}
