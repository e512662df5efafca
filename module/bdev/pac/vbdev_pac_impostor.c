/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_impostor.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_stack.h"
#include "vbdev_pac_volume.h"
#include "vbdev_pac_write_block.h"

#include "spdk/util.h"

/* A reserved name. It is released once a protected bdev or store holds the name. */
struct reservation {
	TAILQ_ENTRY(reservation) link;
	char name[];
};

/* The claim on an impostor. */
struct bar {
	struct spdk_bdev_desc *desc;
	LIST_ENTRY(bar) link;
};

static TAILQ_HEAD(, reservation) g_reservations = TAILQ_HEAD_INITIALIZER(g_reservations);
static LIST_HEAD(, bar) g_bars = LIST_HEAD_INITIALIZER(g_bars);

static bool
is_protected(struct spdk_bdev *bdev, int depth)
{
	struct vbdev_pac_description description;
	struct spdk_bdev *base;
	bool protected = false;
	ssize_t cursor = 0;

	if (bdev->module == &g_pac_if) {
		return true;
	}
	if (vbdev_pac_description_load(&description, bdev) && depth < VBDEV_PAC_MAX_STACK_DEPTH) {
		do {
			base = vbdev_pac_description_next_base(&description, &cursor);
		} while (base != NULL && (protected = is_protected(base, depth + 1)));
	}
	vbdev_pac_description_free(&description);
	return protected;
}

bool
vbdev_pac_is_protected(struct spdk_bdev *bdev)
{
	return is_protected(bdev, 0);
}

static void
bar_lift(struct bar *bar)
{
	LIST_REMOVE(bar, link);
	spdk_bdev_close(bar->desc);
	free(bar);
}

static void
bar_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *ctx)
{
	if (type == SPDK_BDEV_EVENT_REMOVE) {
		bar_lift(ctx);
	}
}

static bool
is_barred(const struct spdk_bdev *bdev)
{
	const struct bar *bar;

	LIST_FOREACH(bar, &g_bars, link) {
		if (spdk_bdev_desc_get_bdev(bar->desc) == bdev) {
			return true;
		}
	}
	return false;
}

static void
bar_impostor(struct spdk_bdev *bdev, const char *offence, const char *victim)
{
	struct bar *bar;

	if (is_barred(bdev)) {
		return;
	}
	VBDEV_PAC_ERRLOG(
		"%s bdev '%s' is barred from use, because it lies on an untrusted disk and "
		"%s '%s': that disk may have been tampered with",
		bdev->module->name, bdev->name, offence, victim);
	bar = calloc(1, sizeof(*bar));
	if (bar != NULL && spdk_bdev_open_ext(bdev->name, false, bar_event, bar, &bar->desc) == 0) {
		LIST_INSERT_HEAD(&g_bars, bar, link);
		if (spdk_bdev_module_claim_bdev_desc(bar->desc, SPDK_BDEV_CLAIM_READ_MANY_WRITE_ONE,
						     NULL, &g_pac_if) == 0) {
			return;
		}
	} else {
		free(bar);
	}
	/* The last resort, because lvol does not expect its bdevs to be removed by others. */
	spdk_bdev_unregister(bdev, NULL, NULL);
}

static bool
is_named_by_disk(const struct spdk_bdev *bdev)
{
	const char *module = spdk_bdev_get_module_name(bdev);

	return strcmp(module, "lvol") == 0 || strcmp(module, "raid") == 0 ||
	       strcmp(module, "gpt") == 0 || strcmp(module, "nvme") == 0;
}

/* Returns whether a protected bdev holds the name. */
static bool
check_name(const char *name)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);

	if (bdev == NULL) {
		return false;
	}
	if (vbdev_pac_is_protected(bdev)) {
		return true;
	}
	if (is_named_by_disk(bdev)) {
		bar_impostor(bdev, "took the name", name);
		/* An alias can be given back. */
		if (strcmp(bdev->name, name) != 0) {
			spdk_bdev_alias_del(bdev, name);
		}
	}
	return false;
}

void
vbdev_pac_impostor_check_names(void)
{
	char uuid[SPDK_UUID_STRING_LEN];
	struct reservation *reservation, *next;
	const struct vbdev_pac *pac;

	TAILQ_FOREACH_SAFE(reservation, &g_reservations, link, next) {
		if (check_name(reservation->name)) {
			vbdev_pac_impostor_release(reservation->name);
		}
	}
	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		/* Until the create has succeeded, a name clash may be the operator's mistake. */
		if (pac->create_done == NULL) {
			spdk_uuid_fmt_lower(uuid, sizeof(uuid), &pac->disk.bdev.uuid);
			check_name(pac->config.name);
			check_name(uuid);
		}
	}
}

static void
check_names_later(void *ctx)
{
	vbdev_pac_impostor_check_names();
}

void
vbdev_pac_impostor_check(struct spdk_bdev *bdev)
{
	if (is_named_by_disk(bdev)) {
		vbdev_pac_impostor_check_names();
		/* An lvol gets its alias once it is registered. */
		spdk_thread_send_msg(spdk_get_thread(), check_names_later, NULL);
	}
}

/* Whether the bdev lies directly on the disk. If so, *origin is its external snapshot, or NULL. */
static bool
lies_on(struct spdk_bdev *bdev, const struct spdk_bdev *disk, struct spdk_bdev **origin)
{
	struct vbdev_pac_description description;
	ssize_t cursor = 0;
	bool found = vbdev_pac_description_load(&description, bdev) &&
		     vbdev_pac_description_next_base(&description, &cursor) == disk;

	if (found) {
		*origin = vbdev_pac_description_bdev(
			vbdev_pac_description_find(&description, "external_snapshot_name"));
	}
	vbdev_pac_description_free(&description);
	return found;
}

void
vbdev_pac_impostor_check_store(struct spdk_bdev *disk)
{
	struct spdk_bdev *bdev, *origin, *victim = NULL;

	if (vbdev_pac_is_protected(disk)) {
		return;
	}
	for (bdev = spdk_bdev_first(); bdev != NULL; bdev = spdk_bdev_next(bdev)) {
		if (!lies_on(bdev, disk, &origin)) {
			continue;
		}
		if (vbdev_pac_write_is_blocked(disk)) {
			bar_impostor(bdev, "in the barred store of bdev", disk->name);
		} else if (origin != NULL && vbdev_pac_is_protected(origin)) {
			victim = origin;
		}
	}
	for (bdev = spdk_bdev_first(); bdev != NULL && victim != NULL;
	     bdev = spdk_bdev_next(bdev)) {
		if (lies_on(bdev, disk, &origin)) {
			bar_impostor(bdev, "its store holds a clone of", victim->name);
		}
	}
}

int
vbdev_pac_impostor_reserve(const char *name)
{
	size_t size = strlen(name) + 1;
	struct reservation *reservation;

	TAILQ_FOREACH(reservation, &g_reservations, link) {
		if (strcmp(reservation->name, name) == 0) {
			return 0;
		}
	}
	reservation = malloc(sizeof(*reservation) + size);
	if (reservation == NULL) {
		return -ENOMEM;
	}
	memcpy(reservation->name, name, size);
	TAILQ_INSERT_TAIL(&g_reservations, reservation, link);
	return 0;
}

const char *
vbdev_pac_impostor_next_reserved(const char *name)
{
	const struct reservation *next =
		name != NULL ? TAILQ_NEXT(SPDK_CONTAINEROF(name, struct reservation, name), link) :
			       TAILQ_FIRST(&g_reservations);

	return next != NULL ? next->name : NULL;
}

void
vbdev_pac_impostor_release(const char *name)
{
	struct reservation *reservation = SPDK_CONTAINEROF(name, struct reservation, name);

	TAILQ_REMOVE(&g_reservations, reservation, link);
	free(reservation);
}

void
vbdev_pac_impostor_write_reservation(struct spdk_json_write_ctx *w, const char *name, int length,
				     const char *suffix)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "method", "bdev_pac_reserve_name");
	spdk_json_write_named_object_begin(w, "params");
	spdk_json_write_named_string_fmt(w, "name", "%.*s%s", length, name, suffix);
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
}

static void
write_name(struct spdk_json_write_ctx *w, const char *name)
{
	vbdev_pac_impostor_write_reservation(w, name, strlen(name), "");
}

void
vbdev_pac_impostor_write_config(struct spdk_json_write_ctx *w)
{
	const struct reservation *reservation;
	const struct spdk_bdev_alias *alias;

	vbdev_pac_impostor_check_names();
	TAILQ_FOREACH(reservation, &g_reservations, link) {
		write_name(w, reservation->name);
	}
	VBDEV_PAC_FOREACH_BDEV(bdev) {
		if (vbdev_pac_is_protected(bdev)) {
			write_name(w, bdev->name);
			TAILQ_FOREACH(alias, spdk_bdev_get_aliases(bdev), tailq) {
				write_name(w, alias->alias.name);
			}
		}
	}
}

void
vbdev_pac_impostor_fini(void)
{
	while (!TAILQ_EMPTY(&g_reservations)) {
		vbdev_pac_impostor_release(TAILQ_FIRST(&g_reservations)->name);
	}
	while (!LIST_EMPTY(&g_bars)) {
		bar_lift(LIST_FIRST(&g_bars));
	}
}
