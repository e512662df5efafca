/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_raid.h"
#include "vbdev_pac_examine.h"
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
	char name[64];
};

#define SIGNATURE "SPDKRAID"

/* A raid is protected or untrusted, like the first member that showed its uuid. */
struct raid {
	struct spdk_uuid uuid;
	bool protected;
	SLIST_ENTRY(raid) link;
};

static SLIST_HEAD(, raid) g_raids = SLIST_HEAD_INITIALIZER(g_raids);
static struct spdk_bdev_module *g_raid;
static void (*g_examine_disk)(struct spdk_bdev *bdev);
static struct spdk_poller *g_screening;
static bool g_handing;

/* raid's callback for superblock reads, which identifies them. Learned from the first one. */
static spdk_bdev_io_completion_cb g_raid_read_done;

static int screen_all(void);

static bool
is_search(const struct spdk_bdev_io *bdev_io)
{
	spdk_bdev_io_completion_cb done = __atomic_load_n(&g_raid_read_done, __ATOMIC_RELAXED);

	return done != NULL && bdev_io->internal.cb == done;
}

/*
 * Whether bdev_raid_create or bdev_raid_add_base_bdev named the bdev: only then does raid open it
 * for writing before the search. SPDK has no getter for a descriptor's mode, but an out-of-range
 * flush fails with -EBADF only on a read-only descriptor.
 */
static bool
is_named_by_call(struct spdk_bdev_io *bdev_io)
{
	return spdk_bdev_flush_blocks(bdev_io->internal.desc,
				      spdk_io_channel_from_ctx(bdev_io->internal.ch), UINT64_MAX, 1,
				      NULL, NULL) != -EBADF;
}

static bool
is_protected_name(const char *name)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);
	const char *reserved = NULL;

	while ((reserved = vbdev_pac_impostor_next_reserved(reserved)) != NULL) {
		if (strcmp(reserved, name) == 0) {
			return true;
		}
	}
	return bdev != NULL && vbdev_pac_is_protected(bdev);
}

static struct raid *
raid_find(const struct spdk_uuid *uuid)
{
	struct raid *raid;

	SLIST_FOREACH(raid, &g_raids, link) {
		if (spdk_uuid_compare(&raid->uuid, uuid) == 0) {
			break;
		}
	}
	return raid;
}

static bool
raid_remember(const struct spdk_uuid *uuid, bool protected)
{
	struct raid *raid = malloc(sizeof(*raid));

	if (raid != NULL) {
		*raid = (struct raid){ .uuid = *uuid, .protected = protected };
		SLIST_INSERT_HEAD(&g_raids, raid, link);
	}
	return raid != NULL;
}

/* Whether raid may see the data that this read returned. */
static bool
admit(struct spdk_bdev_io *bdev_io)
{
	const struct superblock_head *head = bdev_io->u.bdev.iovs[0].iov_base;
	char uuid[SPDK_UUID_STRING_LEN], name[sizeof(head->name) + 1] = {};
	const struct raid *raid;
	bool protected, handed;

	if (bdev_io->u.bdev.offset_blocks != 0 ||
	    memcmp(head->signature, SIGNATURE, sizeof(head->signature)) != 0) {
		return true;
	}
	spdk_uuid_fmt_lower(uuid, sizeof(uuid), &head->raid_uuid);
	memcpy(name, head->name, sizeof(head->name));
	raid = raid_find(&head->raid_uuid);
	protected = vbdev_pac_is_protected(bdev_io->bdev);
	/* A bdev that an RPC names may hold a guest's data, and can join only that RPC's raid. */
	handed = !is_named_by_call(bdev_io);

	/* This also bars a raid that an untrusted disk has made under either name already. */
	if (protected && handed &&
	    (vbdev_pac_impostor_reserve(uuid) != 0 ||
	     (name[0] != '\0' && vbdev_pac_impostor_reserve(name) != 0))) {
		return false;
	}
	if (raid != NULL && raid->protected != protected) {
		VBDEV_PAC_ERRLOG("bdev '%s' may not join the raid %s, which would then mix volumes "
				 "and untrusted disks: a disk may have been tampered with",
				 bdev_io->bdev->name, uuid);
		return false;
	}
	if (!protected && (is_protected_name(uuid) || is_protected_name(name))) {
		VBDEV_PAC_ERRLOG(
			"bdev '%s' is untrusted, and its raid %s has the name or uuid of a "
			"volume, or of a bdev above one: it may have been tampered with",
			bdev_io->bdev->name, uuid);
		return false;
	}
	return raid != NULL || !handed || raid_remember(&head->raid_uuid, protected);
}

/* The bdevs that raid holds, and then NULL. Returns NULL for lack of memory. */
static struct spdk_bdev **
list_members(void)
{
	struct spdk_bdev *bdev, **members;
	size_t count = 0;

	for (bdev = spdk_bdev_first(); bdev != NULL; bdev = spdk_bdev_next(bdev)) {
		count++;
	}
	members = calloc(count + 1, sizeof(*members));
	count = 0;
	for (bdev = spdk_bdev_first(); bdev != NULL && members != NULL;
	     bdev = spdk_bdev_next(bdev)) {
		if (vbdev_pac_stack_is_held_by(bdev, g_raid)) {
			members[count++] = bdev;
		}
	}
	return members;
}

/* raid's callback searches the other listed members at once, so filter every bdev before it. */
static void
search_done(struct spdk_bdev_io *bdev_io, bool success, void *ctx)
{
	struct spdk_bdev *bdev = bdev_io->bdev, **members = list_members();

	g_raid_read_done(bdev_io, success && members != NULL && screen_all() == 0 && admit(bdev_io),
			 ctx);

	/* If raid keeps this bdev and lets go of others, it has begun again with a newer list. */
	if (members != NULL && vbdev_pac_stack_is_held_by(bdev, g_raid)) {
		for (struct spdk_bdev **member = members; *member != NULL; member++) {
			if (vbdev_pac_stack_is_held_by(*member, NULL) &&
			    vbdev_pac_raid_hand_over(*member) != 0) {
				VBDEV_PAC_ERRLOG("there is no memory to examine bdev '%s' again",
						 (*member)->name);
			}
		}
	}
	free(members);
}

static bool
filter_unpermitted(struct spdk_bdev_io *bdev_io)
{
	if (!is_search(bdev_io)) {
		return true;
	}
	/* Only a read of the first block begins a search. */
	if (bdev_io->u.bdev.offset_blocks == 0 && !is_named_by_call(bdev_io)) {
		VBDEV_PAC_NOTICELOG(
			"a raid's superblock lists bdev '%s', which joins only through a "
			"bdev_pac_examine of its own: raid reports this as an I/O error",
			bdev_io->bdev->name);
		return false;
	}
	bdev_io->internal.cb = search_done;
	return true;
}

/* Lets one search through, and then gives way to filter_unpermitted(). */
static bool
filter_handed(struct spdk_bdev_io *bdev_io)
{
	/* raid reads before it claims. What follows a claim is the I/O of its clients. */
	if (spdk_thread_is_app_thread(NULL) && g_handing && g_raid_read_done == NULL &&
	    vbdev_pac_stack_is_held_by(bdev_io->bdev, NULL)) {
		__atomic_store_n(&g_raid_read_done, bdev_io->internal.cb, __ATOMIC_RELAXED);
	}
	if (!is_search(bdev_io)) {
		return true;
	}
	bdev_io->internal.cb = search_done;
	return vbdev_pac_filter_set(bdev_io->bdev, VBDEV_PAC_FILTER_RAID, filter_unpermitted) == 0;
}

static int
screen_all(void)
{
	VBDEV_PAC_FOREACH_BDEV(bdev) {
		if (vbdev_pac_filter_get(bdev, VBDEV_PAC_FILTER_RAID) == NULL &&
		    vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_RAID, filter_unpermitted) != 0) {
			return -ENOMEM;
		}
	}
	return 0;
}

/* bdev_raid_add_base_bdev also begins a search, on a disk that nothing may have announced. */
static int
screen_poll(void *ctx)
{
	screen_all();
	return SPDK_POLLER_IDLE;
}

void
vbdev_pac_raid_init(struct spdk_bdev_module *raid, void (*examine_disk)(struct spdk_bdev *bdev))
{
	g_raid = raid;
	g_examine_disk = examine_disk;
}

int
vbdev_pac_raid_hand_over(struct spdk_bdev *bdev)
{
	/* raid does not read a bdev that has protection information. */
	bool reads = spdk_bdev_get_dif_type(bdev) == SPDK_DIF_DISABLE;

	if (g_screening == NULL) {
		g_screening = SPDK_POLLER_REGISTER(screen_poll, NULL, VBDEV_PAC_FILTER_PERIOD_US);
	}
	if (g_screening == NULL ||
	    (reads && vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_RAID, filter_handed) != 0)) {
		return -ENOMEM;
	}
	vbdev_pac_examine_begin(g_raid);
	g_handing = true;
	g_examine_disk(bdev);
	g_handing = false;
	return 0;
}

void
vbdev_pac_raid_fini(void)
{
	struct raid *raid;

	spdk_poller_unregister(&g_screening);
	while ((raid = SLIST_FIRST(&g_raids)) != NULL) {
		SLIST_REMOVE_HEAD(&g_raids, link);
		free(raid);
	}
}
