/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_examine.h"
#include "vbdev_pac_filter.h"
#include "vbdev_pac_impostor.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_raid.h"
#include "vbdev_pac_stack.h"
#include "vbdev_pac_store.h"
#include "vbdev_pac_store_list.h"
#include "vbdev_pac_store_repair.h"
#include "vbdev_pac_volume.h"
#include "vbdev_pac_write_block.h"

typedef void (*examine_fn)(struct spdk_bdev *bdev);

/* A module whose examine_disk has been unhooked, so that only this file can call it. */
struct reader {
	struct spdk_bdev_module *module;
	examine_fn examine_disk;
	SLIST_ENTRY(reader) link;
};

enum permit_state {
	PERMIT_UNUSED,
	PERMIT_READING,
	PERMIT_USED,
};

struct permit {
	char *name;
	const struct reader *reader; /* NULL for VBDEV_PAC_NO_READER */
	char *store_name; /* the name that a store on an untrusted disk must have, or NULL */
	enum permit_state state;
	bool store_unchecked;
	bool read_failed;
	bool awaited; /* SPDK has been asked to offer this name, and logs an error if asked again */
	TAILQ_ENTRY(permit) link;
};

TAILQ_HEAD(module_list, spdk_bdev_module);

static SLIST_HEAD(, reader) g_readers = SLIST_HEAD_INITIALIZER(g_readers);
static TAILQ_HEAD(, permit) g_permits = TAILQ_HEAD_INITIALIZER(g_permits);
static const struct vbdev_pac_examine_ops *g_ops;
static struct spdk_poller *g_reading;

static const struct reader *g_lvol, *g_raid;
static examine_fn g_lvol_examine_config;
static bool g_untrusted_store;

/* SPDK has no API to list modules or count their examines, so these three use its internals. */
static struct spdk_bdev_module *
module_next(struct spdk_bdev_module *module)
{
	struct spdk_bdev_module *first = &g_pac_if, *previous;

	if (module != NULL) {
		return TAILQ_NEXT(module, internal.tailq);
	}
	while ((previous = TAILQ_PREV(first, module_list, internal.tailq)) != NULL) {
		first = previous;
	}
	return first;
}

void
vbdev_pac_examine_begin(struct spdk_bdev_module *module)
{
	spdk_spin_lock(&module->internal.spinlock);
	module->internal.action_in_progress++;
	spdk_spin_unlock(&module->internal.spinlock);
}

static bool
module_is_examining(struct spdk_bdev_module *module)
{
	bool examining;

	spdk_spin_lock(&module->internal.spinlock);
	examining = module->internal.action_in_progress > 0;
	spdk_spin_unlock(&module->internal.spinlock);
	return examining;
}

/* With auto-examine off, the bdev layer offers only the bdevs that bdev_examine has named. */
static bool
auto_examine_is_on(void)
{
	struct spdk_bdev_opts opts;

	spdk_bdev_get_opts(&opts, sizeof(opts));
	return opts.bdev_auto_examine;
}

static const struct reader *
reader_find(const char *name)
{
	const struct reader *reader;

	SLIST_FOREACH(reader, &g_readers, link) {
		if (strcmp(reader->module->name, name) == 0) {
			break;
		}
	}
	return reader;
}

/*
 * lvol gives each new bdev to the clones that name it as their external snapshot, and then makes
 * their bdevs. An untrusted store must not get a volume in this way, nor make bdevs unobserved.
 */
static void
lvol_examine_config(struct spdk_bdev *bdev)
{
	if (g_untrusted_store && (!auto_examine_is_on() || vbdev_pac_is_protected(bdev))) {
		spdk_bdev_module_examine_done(g_lvol->module);
	} else {
		g_lvol_examine_config(bdev);
	}
}

int
vbdev_pac_examine_init(const struct vbdev_pac_examine_ops *ops)
{
	struct spdk_bdev_module *module = NULL;

	g_ops = ops;
	while ((module = module_next(module)) != NULL) {
		struct reader *reader;

		/* FTL's examine_disk only completes an explicit bdev_ftl_load. */
		if (module->examine_disk == NULL || module == &g_pac_if ||
		    strcmp(module->name, "ftl") == 0) {
			continue;
		}
		reader = malloc(sizeof(*reader));
		if (reader == NULL) {
			return -ENOMEM;
		}
		*reader = (struct reader){ .module = module, .examine_disk = module->examine_disk };
		SLIST_INSERT_HEAD(&g_readers, reader, link);
		module->examine_disk = NULL;
	}
	g_raid = reader_find("raid");
	if (g_raid != NULL) {
		vbdev_pac_raid_init(g_raid->module, g_raid->examine_disk);
	}
	g_lvol = reader_find("lvol");
	if (g_lvol != NULL) {
		g_lvol_examine_config = g_lvol->module->examine_config;
		g_lvol->module->examine_config = lvol_examine_config;
		return vbdev_pac_store_list_init(g_lvol->module);
	}
	return 0;
}

void
vbdev_pac_examine_fini(void)
{
	struct permit *permit;
	struct reader *reader;

	while ((permit = TAILQ_FIRST(&g_permits)) != NULL) {
		TAILQ_REMOVE(&g_permits, permit, link);
		free(permit->name);
		free(permit->store_name);
		free(permit);
	}
	vbdev_pac_raid_fini();
	vbdev_pac_store_list_fini();
	vbdev_pac_filter_fini();
	if (g_lvol != NULL) {
		g_lvol->module->examine_config = g_lvol_examine_config;
	}
	g_lvol = NULL;
	g_raid = NULL;
	g_untrusted_store = false;
	while ((reader = SLIST_FIRST(&g_readers)) != NULL) {
		SLIST_REMOVE_HEAD(&g_readers, link);
		reader->module->examine_disk = reader->examine_disk;
		free(reader);
	}
}

static struct permit *
permit_named(const char *name)
{
	struct permit *permit;

	TAILQ_FOREACH(permit, &g_permits, link) {
		if (strcmp(permit->name, name) == 0) {
			break;
		}
	}
	return permit;
}

/* Create or renew the name's one permit, keeping its store_name. NULL if out of memory. */
static struct permit *
permit_issue(const char *name, const struct reader *reader)
{
	struct permit *permit = permit_named(name);

	if (permit == NULL) {
		permit = calloc(1, sizeof(*permit));
		if (permit == NULL || (permit->name = strdup(name)) == NULL) {
			free(permit);
			return NULL;
		}
		TAILQ_INSERT_TAIL(&g_permits, permit, link);
	}
	permit->reader = reader;
	permit->state = PERMIT_UNUSED;
	permit->read_failed = false;
	return permit;
}

static struct permit *
permit_find(const struct spdk_bdev *bdev, enum permit_state state)
{
	struct permit *permit;

	TAILQ_FOREACH(permit, &g_permits, link) {
		if (permit->state == state && spdk_bdev_get_by_name(permit->name) == bdev) {
			break;
		}
	}
	return permit;
}

bool
vbdev_pac_examine_is_reading(void)
{
	return g_reading != NULL;
}

bool
vbdev_pac_examine_is_busy(void)
{
	struct spdk_bdev_module *module = NULL;

	while ((module = module_next(module)) != NULL) {
		if (module != &g_pac_if && module_is_examining(module)) {
			return true;
		}
	}
	return vbdev_pac_examine_is_reading();
}

static void
search_read_done(struct spdk_bdev *bdev, bool success)
{
	struct permit *permit = permit_find(bdev, PERMIT_READING);

	if (permit != NULL) {
		permit->read_failed |= !success;
	}
}

/* Note failed reads while a reader searches for metadata, before it claims the bdev. */
static bool
filter_search(struct spdk_bdev_io *bdev_io)
{
	return bdev_io->type != SPDK_BDEV_IO_TYPE_READ || !spdk_thread_is_app_thread(NULL) ||
	       !vbdev_pac_stack_is_held_by(bdev_io->bdev, NULL) ||
	       vbdev_pac_filter_observe(bdev_io, search_read_done);
}

/*
 * Marks a bdev that may hold metadata which its reader failed to read. The mark lasts until the
 * bdev is removed, or a module writes new metadata, which modules do on the app thread.
 */
static bool
filter_unread(struct spdk_bdev_io *bdev_io)
{
	return bdev_io->type != SPDK_BDEV_IO_TYPE_WRITE || !spdk_thread_is_app_thread(NULL) ||
	       vbdev_pac_filter_set(bdev_io->bdev, VBDEV_PAC_FILTER_SEARCH, NULL) == 0;
}

/*
 * RPCs can use a store as soon as lvol has claimed its bdev, long before the examine ends, so check
 * each store at that point. Returns false if a check has to be repeated later.
 */
static bool
check_new_stores(void)
{
	struct permit *permit;
	bool checked = true;

	TAILQ_FOREACH(permit, &g_permits, link) {
		struct spdk_bdev *bdev =
			permit->store_unchecked ? spdk_bdev_get_by_name(permit->name) : NULL;

		if (bdev != NULL && vbdev_pac_stack_claimer(bdev) == g_lvol->module) {
			permit->store_unchecked = !vbdev_pac_store_check_loaded(
				bdev, permit->store_name, module_is_examining(g_lvol->module));
			checked &= !permit->store_unchecked;
		}
	}
	return checked;
}

static int
reading_poll(void *ctx)
{
	const struct reader *reader;
	struct permit *permit;

	if (!check_new_stores()) {
		return SPDK_POLLER_IDLE;
	}
	SLIST_FOREACH(reader, &g_readers, link) {
		if (module_is_examining(reader->module)) {
			return SPDK_POLLER_IDLE;
		}
	}
	spdk_poller_unregister(&g_reading);
	TAILQ_FOREACH(permit, &g_permits, link) {
		permit->store_unchecked = false;
		if (permit->state == PERMIT_READING) {
			struct spdk_bdev *bdev = spdk_bdev_get_by_name(permit->name);

			permit->state = PERMIT_USED;
			if (bdev != NULL) {
				vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_SEARCH,
						     permit->read_failed ? filter_unread : NULL);
				vbdev_pac_impostor_check_store(bdev);
			}
		}
	}
	vbdev_pac_impostor_check_names();
	g_ops->settled();
	spdk_bdev_module_examine_done(&g_pac_if);
	return SPDK_POLLER_BUSY;
}

static void
store_repaired(void *ctx, struct spdk_bdev *bdev)
{
	struct permit *permit = ctx;

	if (bdev != NULL) {
		g_lvol->examine_disk(bdev);
	} else {
		permit->read_failed = true;
		spdk_bdev_module_examine_done(g_lvol->module);
	}
}

static int
permit_use(struct permit *permit, struct spdk_bdev *bdev, struct pac_error *err)
{
	const struct reader *reader = permit->reader;
	const struct spdk_bdev_module *claimer = vbdev_pac_stack_claimer(bdev);

	permit->state = PERMIT_USED;
	/* SPDK forgets the name along with this bdev. */
	permit->awaited = false;
	if (reader == NULL || claimer == reader->module ||
	    permit_find(bdev, PERMIT_READING) != NULL) {
		return 0;
	}
	if (claimer != NULL || g_ops->is_base(bdev)) {
		return pac_error_set(err, PAC_E_BASE_CLAIMED,
				     "bdev '%s' is in use by module %s, so %s may not examine it: "
				     "name another bdev",
				     bdev->name, claimer != NULL ? claimer->name : g_pac_if.name,
				     reader->module->name);
	}
	if (g_reading == NULL) {
		g_reading = SPDK_POLLER_REGISTER(reading_poll, NULL, 0);
		if (g_reading == NULL) {
			return pac_error_set(err, PAC_E_NO_MEMORY,
					     "there is no memory to examine bdev '%s'", bdev->name);
		}
		vbdev_pac_examine_begin(&g_pac_if);
	}
	if (vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_SEARCH, filter_search) != 0 ||
	    (reader == g_raid && vbdev_pac_raid_hand_over(bdev) != 0)) {
		return pac_error_set(err, PAC_E_NO_MEMORY,
				     "there is no memory to examine bdev '%s'", bdev->name);
	}
	permit->state = PERMIT_READING;
	permit->store_unchecked = reader == g_lvol;
	g_untrusted_store |= reader == g_lvol && !vbdev_pac_is_protected(bdev);
	if (reader == g_raid) {
		return 0;
	}
	vbdev_pac_examine_begin(reader->module);
	if (reader == g_lvol && vbdev_pac_is_protected(bdev)) {
		vbdev_pac_store_repair(bdev, store_repaired, permit);
	} else {
		reader->examine_disk(bdev);
	}
	return 0;
}

static int
permit_await(struct permit *permit)
{
	if (!permit->awaited && !auto_examine_is_on() &&
	    spdk_bdev_examine(permit->name) == -ENOMEM) {
		return -ENOMEM;
	}
	permit->awaited = true;
	return 0;
}

int
vbdev_pac_examine_permit(const char *name, const char *reader_name, const char *store_name,
			 struct pac_error *err)
{
	const struct reader *reader = reader_find(reader_name);
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);
	struct permit *permit = NULL;
	char *copy;

	if (reader == NULL && strcmp(reader_name, VBDEV_PAC_NO_READER) != 0) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"this program has no module '%s' that examines bdevs: give one "
			"that it has, such as lvol, raid or gpt",
			reader_name);
	}
	if (store_name != NULL && (reader == NULL || reader != g_lvol)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "only lvol has stores: leave out lvs_name");
	}
	/* The checks at the end of the running examine need its permit unchanged. */
	if (bdev != NULL && permit_find(bdev, PERMIT_READING) != NULL) {
		return pac_error_set(err, PAC_E_BUSY, "bdev '%s' is being examined: try again",
				     name);
	}
	if (bdev != NULL && vbdev_pac_write_is_blocked(bdev)) {
		return pac_error_set(
			err, PAC_E_BASE_CLAIMED,
			"the lvol store on bdev '%s' has been barred, and the log says why: "
			"if its name is right, correct lvs_name in the config and restart",
			name);
	}
	copy = store_name != NULL ? strdup(store_name) : NULL;
	if (store_name == NULL || copy != NULL) {
		permit = permit_issue(name, reader);
	}
	if (permit != NULL) {
		free(permit->store_name);
		permit->store_name = copy;
	} else {
		free(copy);
	}
	if (permit == NULL || (bdev == NULL && permit_await(permit) != 0)) {
		return pac_error_set(err, PAC_E_NO_MEMORY,
				     "there is no memory to examine bdev '%s'", name);
	}
	return bdev != NULL ? permit_use(permit, bdev, err) : 0;
}

int
vbdev_pac_examine_reserve(const char *name, struct pac_error *err)
{
	struct spdk_uuid uuid;

	if (vbdev_pac_impostor_reserve(name) != 0) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory to reserve a name");
	}
	/* An NVMe disk can claim a uuid without any reader, so ask SPDK to announce that uuid. */
	if (spdk_uuid_parse(&uuid, name) == 0 && !auto_examine_is_on() &&
	    spdk_bdev_get_by_name(name) == NULL && permit_named(name) == NULL) {
		return vbdev_pac_examine_permit(name, VBDEV_PAC_NO_READER, NULL, err);
	}
	vbdev_pac_impostor_check_names();
	if (vbdev_pac_store_is_named_by(name) && !vbdev_pac_store_check_all()) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"the lvol stores cannot be listed, so one on an untrusted disk may "
			"have the name '%s': see the log",
			name);
	}
	return 0;
}

void
vbdev_pac_examine_offer(struct spdk_bdev *bdev)
{
	struct permit *permit;
	struct pac_error err;

	/* SPDK's own bdev_examine has named this bdev, which is how an lvol store is loaded. */
	if (!auto_examine_is_on() && permit_find(bdev, PERMIT_UNUSED) == NULL &&
	    permit_find(bdev, PERMIT_READING) == NULL && !g_ops->is_base(bdev)) {
		permit_issue(bdev->name, g_lvol);
	}
	/* Each of the bdev's names may have a permit. */
	while ((permit = permit_find(bdev, PERMIT_UNUSED)) != NULL) {
		if (permit_use(permit, bdev, &err) != 0) {
			VBDEV_PAC_ERRLOG("%s", err.message);
		}
	}
}

void
vbdev_pac_examine_revoke(const char *name)
{
	struct permit *permit = permit_named(name);

	/* SPDK will still offer the name, and without a permit that would load a store. */
	if (permit != NULL && permit->state == PERMIT_UNUSED) {
		permit->reader = NULL;
	}
}

/* Whether the bdev of a used permit may hold metadata that its reader has not seen. */
static bool
is_unread(const struct permit *permit, struct spdk_bdev *bdev)
{
	return permit != NULL && permit->read_failed &&
	       vbdev_pac_filter_get(bdev, VBDEV_PAC_FILTER_SEARCH) == filter_unread &&
	       vbdev_pac_stack_claimer(bdev) == NULL;
}

void
vbdev_pac_examine_unread(void)
{
	struct pac_error err;

	VBDEV_PAC_FOREACH_BDEV(bdev) {
		struct permit *permit = permit_find(bdev, PERMIT_USED);

		if (is_unread(permit, bdev) && vbdev_pac_is_protected(bdev) &&
		    permit_use(permit_issue(permit->name, permit->reader), bdev, &err) != 0) {
			VBDEV_PAC_ERRLOG("%s", err.message);
		}
	}
}

static void
write_permit(struct spdk_json_write_ctx *w, const char *name, const struct reader *reader,
	     const char *store_name)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "method", "bdev_pac_examine");
	spdk_json_write_named_object_begin(w, "params");
	spdk_json_write_named_string(w, "name", name);
	spdk_json_write_named_string(w, "module",
				     reader != NULL ? reader->module->name : VBDEV_PAC_NO_READER);
	if (store_name != NULL) {
		spdk_json_write_named_string(w, "lvs_name", store_name);
	}
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
}

/* A raid without a superblock is in the config itself, and its members hold only clients' data. */
static bool
raid_has_superblock_on(struct spdk_bdev *raid, const struct spdk_bdev *member)
{
	struct vbdev_pac_description description;
	const struct spdk_json_val *superblock;
	const struct spdk_bdev *base = NULL;
	ssize_t cursor = 0;

	if (vbdev_pac_description_load(&description, raid) &&
	    (superblock = vbdev_pac_description_find(&description, "superblock")) != NULL &&
	    superblock->type == SPDK_JSON_VAL_TRUE) {
		do {
			base = vbdev_pac_description_next_base(&description, &cursor);
		} while (base != NULL && base != member);
	}
	vbdev_pac_description_free(&description);
	return base != NULL;
}

/* The reader that must examine the bdev after a restart, to restore what is on it now. */
static const struct reader *
reader_needed(struct spdk_bdev *bdev)
{
	const struct spdk_bdev_module *claimer = vbdev_pac_stack_claimer(bdev);
	const struct reader *reader = claimer != NULL ? reader_find(claimer->name) : NULL;
	const struct permit *permit = permit_find(bdev, PERMIT_USED);

	if (reader == NULL || reader == g_lvol || (permit != NULL && permit->reader == reader)) {
		return reader;
	}
	VBDEV_PAC_FOREACH_BDEV(top) {
		if (top->module == claimer && raid_has_superblock_on(top, bdev)) {
			return reader;
		}
	}
	return NULL;
}

/*
 * With auto-examine off, passthru and similar modules find only a base that has a permit. SPDK also
 * keeps saving a bdev_examine after guest data has replaced the store; this permit overrides that.
 */
static bool
needs_empty_permit(struct spdk_bdev *bdev)
{
	const struct spdk_bdev_module *claimer = vbdev_pac_stack_claimer(bdev);

	return !auto_examine_is_on() &&
	       (permit_find(bdev, PERMIT_USED) != NULL ||
		(claimer != NULL && claimer != &g_pac_if && claimer->examine_config != NULL));
}

/*
 * A store above a volume may be made or renamed after the config is saved. So it is not enough to
 * reserve its name: the stores on untrusted disks must also keep theirs.
 */
static const char *
store_name_needed(const struct vbdev_pac_lvol_stores *stores, struct spdk_bdev *bdev,
		  const struct reader *reader)
{
	const struct permit *permit = permit_find(bdev, PERMIT_USED);

	if (reader == NULL || reader != g_lvol || vbdev_pac_is_protected(bdev)) {
		return NULL;
	}
	return vbdev_pac_store_name_to_expect(stores, bdev,
					      permit != NULL ? permit->store_name : NULL);
}

void
vbdev_pac_examine_write_config(struct spdk_json_write_ctx *w)
{
	static const struct vbdev_pac_lvol_stores none;
	const struct vbdev_pac_lvol_stores *stores =
		vbdev_pac_store_exists() ? vbdev_pac_store_list() : &none;
	const struct spdk_bdev *leaving = vbdev_pac_store_list_leaving();
	const struct permit *permit;
	bool reads = false;

	if (leaving != NULL) {
		VBDEV_PAC_NOTICELOG(
			"the lvol store on bdev '%s' is going away, so this config has the "
			"names that the stores had when last listed: save it again afterwards",
			leaving->name);
	}
	TAILQ_FOREACH(permit, &g_permits, link) {
		if (permit->state != PERMIT_USED) {
			write_permit(w, permit->name, permit->reader, permit->store_name);
			reads |= permit->reader != NULL;
		}
	}
	VBDEV_PAC_FOREACH_BDEV(bdev) {
		const struct reader *reader = reader_needed(bdev);

		permit = permit_find(bdev, PERMIT_USED);
		if (is_unread(permit, bdev)) {
			write_permit(w, bdev->name, permit->reader,
				     store_name_needed(stores, bdev, permit->reader));
			reads = true;
			continue;
		}
		/* A store that is still being loaded has its permit written above. */
		if (reader == g_lvol && permit_find(bdev, PERMIT_READING) != NULL) {
			continue;
		}
		if (reader != NULL || needs_empty_permit(bdev)) {
			write_permit(w, bdev->name, reader,
				     store_name_needed(stores, bdev, reader));
		}
		reads |= reader != NULL;
	}
	/* Other bdevs are made by a call in the config, which fails if the name is taken. */
	if (reads) {
		vbdev_pac_store_write_config(stores, w);
		vbdev_pac_impostor_write_config(w);
	}
}
