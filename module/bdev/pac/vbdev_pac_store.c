/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_store.h"
#include "vbdev_pac_impostor.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_stack.h"
#include "vbdev_pac_store_list.h"
#include "vbdev_pac_write_block.h"

#define TAMPERED "the disk may have been tampered with"

bool
vbdev_pac_store_is_named_by(const char *reserved)
{
	return reserved[0] != '\0' && reserved[strlen(reserved) - 1] == '/';
}

/* Iterate over the reserved store names, like vbdev_pac_impostor_next_reserved(). */
static const char *
next_reserved(const char *reserved)
{
	do {
		reserved = vbdev_pac_impostor_next_reserved(reserved);
	} while (reserved != NULL && !vbdev_pac_store_is_named_by(reserved));
	return reserved;
}

/* Whether there is a store above a volume or, if protected is false, one on an untrusted disk. */
static bool
has_store(bool protected)
{
	VBDEV_PAC_FOREACH_BDEV(bdev) {
		const struct spdk_bdev_module *claimer = vbdev_pac_stack_claimer(bdev);

		if (claimer != NULL && strcmp(claimer->name, "lvol") == 0 &&
		    vbdev_pac_is_protected(bdev) == protected) {
			return true;
		}
	}
	return false;
}

static bool
is_reserved_as(const char *name, const char *reserved)
{
	size_t length = strlen(name);

	return strncmp(name, reserved, length) == 0 && strcmp(reserved + length, "/") == 0;
}

/* Names may hold slashes, so the stores "a" and "a/b" can both have an lvol "a/b/c". */
static bool
shares_aliases(const char *name, const char *reserved)
{
	size_t length = strlen(name);

	return (strncmp(name, reserved, length) == 0 && reserved[length] == '/') ||
	       strncmp(name, reserved, strlen(reserved)) == 0;
}

static void __attribute__((format(printf, 2, 3)))
bar_store(struct spdk_bdev *disk, const char *format, ...)
{
	char reason[512];
	va_list args;

	if (vbdev_pac_write_is_blocked(disk)) {
		return;
	}
	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	VBDEV_PAC_ERRLOG("the lvol store on the untrusted bdev '%s' is barred from use, because %s",
			 disk->name, reason);
	vbdev_pac_write_block(disk);
	vbdev_pac_impostor_check_store(disk);
}

static void
check_untrusted(const struct vbdev_pac_lvol_stores *stores,
		const struct vbdev_pac_lvol_store *store)
{
	for (const char *name = next_reserved(NULL); name != NULL; name = next_reserved(name)) {
		if (shares_aliases(store->name, name) || is_reserved_as(store->uuid, name)) {
			bar_store(store->base, "it took the reserved name or uuid '%s': " TAMPERED,
				  name);
		}
	}
	/* lvol refuses a second store of the same name, but not one of the same uuid. */
	for (size_t i = 0; i < stores->count; i++) {
		const struct vbdev_pac_lvol_store *other = &stores->each[i];

		if (strcmp(other->uuid, store->uuid) == 0 && vbdev_pac_is_protected(other->base)) {
			bar_store(store->base, "it took the uuid of store '%s': " TAMPERED,
				  other->name);
		}
	}
}

static void
end_reservations(const struct vbdev_pac_lvol_store *store)
{
	const char *next;

	for (const char *name = next_reserved(NULL); name != NULL; name = next) {
		next = next_reserved(name);
		if (is_reserved_as(store->name, name) || is_reserved_as(store->uuid, name)) {
			vbdev_pac_impostor_release(name);
		}
	}
}

static void
check_stores(const struct vbdev_pac_lvol_stores *stores)
{
	for (size_t i = 0; i < stores->count; i++) {
		if (!vbdev_pac_is_protected(stores->each[i].base)) {
			check_untrusted(stores, &stores->each[i]);
		}
	}
	for (size_t i = 0; i < stores->count; i++) {
		if (vbdev_pac_is_protected(stores->each[i].base)) {
			end_reservations(&stores->each[i]);
		}
	}
}

bool
vbdev_pac_store_check_loaded(struct spdk_bdev *base, const char *expected, bool opening)
{
	const struct vbdev_pac_lvol_stores *stores;
	const struct vbdev_pac_lvol_store *store;
	bool protected = vbdev_pac_is_protected(base);

	if (vbdev_pac_store_list_leaving() != NULL) {
		if (!protected) {
			vbdev_pac_write_hold(base, !opening);
		}
		return false;
	}
	vbdev_pac_write_end_hold(base);
	stores = vbdev_pac_store_list();
	if (expected == NULL && next_reserved(NULL) == NULL && !has_store(!protected)) {
		return true;
	}
	check_stores(stores);
	store = vbdev_pac_lvol_store_on(stores, base);
	if (!protected && store == NULL) {
		bar_store(base,
			  "the stores cannot be listed: fix that, and start the target again");
	} else if (!protected && expected != NULL &&
		   (expected[0] == '\0' || strcmp(store->name, expected) != 0)) {
		bar_store(base,
			  "its name is '%s' and lvs_name is '%s': if you gave it that name, "
			  "correct lvs_name in the config and start the target again; if "
			  "not, " TAMPERED,
			  store->name, expected);
	}
	return true;
}

bool
vbdev_pac_store_check_all(void)
{
	const struct vbdev_pac_lvol_stores *stores;

	if (!vbdev_pac_store_exists()) {
		return true;
	}
	stores = vbdev_pac_store_list();
	check_stores(stores);
	return stores->known || !has_store(false);
}

bool
vbdev_pac_store_exists(void)
{
	return has_store(true) || has_store(false);
}

const char *
vbdev_pac_store_name_to_expect(const struct vbdev_pac_lvol_stores *stores,
			       const struct spdk_bdev *disk, const char *last)
{
	const struct vbdev_pac_lvol_store *store = vbdev_pac_lvol_store_on(stores, disk);

	if (store != NULL && !vbdev_pac_write_is_blocked(disk)) {
		return store->name;
	}
	if (last == NULL) {
		VBDEV_PAC_ERRLOG("this config bars the lvol store on bdev '%s', until its name is "
				 "filled in as lvs_name",
				 disk->name);
	}
	return last != NULL ? last : "";
}

/* Without the list, a store's name still shows in the aliases of its lvols. */
static void
write_names_of_aliases(struct spdk_bdev *bdev, struct spdk_json_write_ctx *w)
{
	const struct spdk_bdev_alias *alias;

	if (strcmp(spdk_bdev_get_module_name(bdev), "lvol") != 0 || !vbdev_pac_is_protected(bdev)) {
		return;
	}
	TAILQ_FOREACH(alias, spdk_bdev_get_aliases(bdev), tailq) {
		const char *name = alias->alias.name, *slash = strchr(name, '/');

		if (slash != NULL) {
			vbdev_pac_impostor_write_reservation(w, name, slash - name, "/");
		}
	}
}

void
vbdev_pac_store_write_config(const struct vbdev_pac_lvol_stores *stores,
			     struct spdk_json_write_ctx *w)
{
	for (size_t i = 0; i < stores->count; i++) {
		const struct vbdev_pac_lvol_store *store = &stores->each[i];

		if (vbdev_pac_is_protected(store->base)) {
			end_reservations(store);
			vbdev_pac_impostor_write_reservation(w, store->name, strlen(store->name),
							     "/");
			vbdev_pac_impostor_write_reservation(w, store->uuid, strlen(store->uuid),
							     "/");
		}
	}
	for (struct spdk_bdev *bdev = spdk_bdev_first(); bdev != NULL && !stores->known;
	     bdev = spdk_bdev_next(bdev)) {
		write_names_of_aliases(bdev, w);
	}
}
