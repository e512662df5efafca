/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_raid.h"
#include "vbdev_pac_filter.h"
#include "vbdev_pac_impostor.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_stack.h"

#include "spdk/thread.h"

/* How a raid's superblock begins on the disk. */
struct superblock_head {
	char signature[8];
	uint8_t version_length_crc_and_flags[16];
	struct spdk_uuid raid_uuid;
};

#define SIGNATURE "SPDKRAID"

/*
 * bdev_raid_add_base_bdev also begins a search, and with auto-examine off nothing announces the
 * disk. But it is enough that either the disk or the bdevs that it lists are this old.
 */
#define SCREEN_PERIOD_US 100000

static struct spdk_bdev_module *g_raid;
static struct spdk_poller *g_screening;
static bool g_handing;

/* Only raid's reads of a superblock end in this function. The first such read shows it. */
static spdk_bdev_io_completion_cb g_raid_read_done;

static int screen_all(void);

static bool
is_search(const struct spdk_bdev_io *bdev_io)
{
	spdk_bdev_io_completion_cb done = __atomic_load_n(&g_raid_read_done, __ATOMIC_RELAXED);

	return done != NULL && bdev_io->internal.cb == done;
}

static bool
is_protected_uuid(const char *uuid)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(uuid);
	const char *reserved = NULL;

	/* A raid has no bdev while it lacks members. */
	while ((reserved = vbdev_pac_impostor_next_reserved(reserved)) != NULL) {
		if (strcmp(reserved, uuid) == 0) {
			return true;
		}
	}
	return bdev != NULL && vbdev_pac_is_protected(bdev);
}

static bool
is_impostor(struct spdk_bdev_io *bdev_io)
{
	const struct superblock_head *head = bdev_io->u.bdev.iovs[0].iov_base;
	char uuid[SPDK_UUID_STRING_LEN];

	if (bdev_io->u.bdev.offset_blocks != 0 ||
	    memcmp(head->signature, SIGNATURE, sizeof(head->signature)) != 0) {
		return false;
	}
	spdk_uuid_fmt_lower(uuid, sizeof(uuid), &head->raid_uuid);
	if (vbdev_pac_is_protected(bdev_io->bdev) || !is_protected_uuid(uuid)) {
		return false;
	}
	VBDEV_PAC_ERRLOG("bdev '%s' is untrusted, so it may not join the raid %s, which is above a "
			 "volume: that disk may have been tampered with",
			 bdev_io->bdev->name, uuid);
	return true;
}

/* raid goes on to the listed bdevs within this call, so even the newest has its filter by then. */
static void
search_done(struct spdk_bdev_io *bdev_io, bool success, void *ctx)
{
	g_raid_read_done(bdev_io, success && screen_all() == 0 && !is_impostor(bdev_io), ctx);
}

static bool
filter_member(struct spdk_bdev_io *bdev_io)
{
	if (is_search(bdev_io)) {
		bdev_io->internal.cb = search_done;
	}
	return true;
}

static bool
filter_handed(struct spdk_bdev_io *bdev_io)
{
	/* raid reads before it claims. What follows a claim is the I/O of its clients. */
	if (spdk_thread_is_app_thread(NULL) && g_handing && g_raid_read_done == NULL &&
	    vbdev_pac_stack_is_held_by(bdev_io->bdev, NULL)) {
		__atomic_store_n(&g_raid_read_done, bdev_io->internal.cb, __ATOMIC_RELAXED);
	}
	return filter_member(bdev_io);
}

static bool
filter_stranger(struct spdk_bdev_io *bdev_io)
{
	/* raid claims a bdev before it reads only if a call has named that bdev. */
	if (is_search(bdev_io) && !vbdev_pac_stack_is_held_by(bdev_io->bdev, g_raid)) {
		VBDEV_PAC_NOTICELOG(
			"a raid's superblock lists bdev '%s', which raid may not search "
			"until bdev_pac_examine names it",
			bdev_io->bdev->name);
		return false;
	}
	return filter_member(bdev_io);
}

/* A member stays one for a while, since raid lets go of all and starts again for a newer list. */
static int
screen(struct spdk_bdev *bdev)
{
	return vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_RAID,
				    vbdev_pac_stack_is_held_by(bdev, g_raid) ? filter_member :
									       filter_stranger);
}

static int
screen_all(void)
{
	for (struct spdk_bdev *bdev = spdk_bdev_first(); bdev != NULL;
	     bdev = spdk_bdev_next(bdev)) {
		if (vbdev_pac_filter_get(bdev, VBDEV_PAC_FILTER_RAID) == NULL &&
		    screen(bdev) != 0) {
			return -ENOMEM;
		}
	}
	return 0;
}

static int
screen_poll(void *ctx)
{
	screen_all();
	return SPDK_POLLER_IDLE;
}

void
vbdev_pac_raid_forget(void)
{
	for (struct spdk_bdev *bdev = spdk_bdev_first(); bdev != NULL && g_raid != NULL;
	     bdev = spdk_bdev_next(bdev)) {
		screen(bdev);
	}
}

int
vbdev_pac_raid_prepare(struct spdk_bdev_module *raid, struct spdk_bdev *bdev)
{
	if (g_screening == NULL) {
		g_raid = raid;
		g_screening = SPDK_POLLER_REGISTER(screen_poll, NULL, SCREEN_PERIOD_US);
	}
	if (g_screening == NULL) {
		return -ENOMEM;
	}
	return vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_RAID, filter_handed);
}

void
vbdev_pac_raid_hand_over(struct spdk_bdev *bdev, void (*examine_disk)(struct spdk_bdev *bdev))
{
	g_handing = true;
	examine_disk(bdev);
	g_handing = false;
}

void
vbdev_pac_raid_fini(void)
{
	spdk_poller_unregister(&g_screening);
	g_raid = NULL;
}
