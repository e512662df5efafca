/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "entry.h"
#include "../common/client.h"

#include "spdk/util.h"

/* The parameters by which SPDK's calls say which thing they mean. */
static const char *const g_identifiers[] = {
	"name",	     "nqn",	  "ctrlr",   "nsid", "host",	   "scsi_target_num",
	"trtype",    "traddr",	  "trsvcid", "tag",  "nbd_device", "ublk_id",
	"base_bdev", "base_name", "lun_id",
};

/* The parameters that name a bdev which has to exist. */
static const char *const g_bdev_params[] = {
	"bdev_name", "dev_name", "base_bdev_name", "base_bdev", "base_bdevs", "base_name",
};

/* The calls in which "name" is such a parameter. */
static const char *const g_bdev_setters[] = {
	"bdev_set_qos_limit",
	"bdev_enable_histogram",
	"bdev_nvme_set_multipath_policy",
};

/* These name a bdev that need not exist, and neither make it nor belong to it. */
static const char *const g_permits[] = {
	"bdev_examine",
	"bdev_pac_examine",
	"bdev_pac_reserve_name",
};

/* These are about one disk or one past owner. */
static const char *const g_once_params[] = { "format",		 "force",     "clone_of",
					     "origin_key_name",	 "revert_to", "base_fenced",
					     "clients_restarted" };

static const struct undo {
	const char *method;
	const char *inverse;
	const char *param;
	bool leaves_shell;
} g_undos[] = {
	{ "bdev_aio_create", "bdev_aio_delete", "name", false },
	{ "bdev_uring_create", "bdev_uring_delete", "name", false },
	{ "vhost_create_blk_controller", "vhost_delete_controller", "ctrlr", true },
	{ "bdev_raid_create", "bdev_raid_delete", "name", true },
};

static bool
list_has(const char *const *list, size_t count, const char *word)
{
	while (count > 0 && strcmp(list[count - 1], word) != 0) {
		count--;
	}
	return count > 0;
}
#define LIST_HAS(list, word) list_has(list, SPDK_COUNTOF(list), word)

struct tgt_entry *
tgt_entry_create(const char *subsystem, json_object *call)
{
	struct tgt_entry *entry = calloc(1, sizeof(*entry));

	if (entry == NULL || (entry->subsystem = strdup(subsystem)) == NULL) {
		free(entry);
		return NULL;
	}
	entry->call = json_object_get(call);
	entry->method = json_object_get_string(json_object_object_get(call, "method"));
	entry->params = json_object_object_get(call, "params");
	return entry;
}

static json_object *
lun_call_create(const struct tgt_entry *target, json_object *lun)
{
	json_object *call =
		tgt_call_create(TGT_ISCSI_ADD, "name", tgt_entry_param(target, "name") ?: "");

	if (call != NULL && json_object_is_type(lun, json_type_object)) {
		json_object_object_foreach(lun, key, value)
		{
			json_object_object_add(json_object_object_get(call, "params"), key,
					       json_object_get(value));
		}
	}
	return call;
}

json_object *
tgt_entry_refill(const struct tgt_entry *entry)
{
	return lun_call_create(
		entry, json_object_array_get_idx(json_object_object_get(entry->params, "luns"), 0));
}

bool
tgt_entries_append(struct tgt_entries *entries, const char *subsystem, json_object *call,
		   enum tgt_entry_state state, int line)
{
	struct tgt_entry *entry = call != NULL ? tgt_entry_create(subsystem, call) : NULL;
	json_object *luns;
	bool ok = true;

	if (entry == NULL) {
		return false;
	}
	entry->state = state;
	entry->line = line;
	TAILQ_INSERT_TAIL(entries, entry, link);
	luns = json_object_object_get(entry->params, "luns");
	if (!tgt_entry_is(entry, TGT_ISCSI_CREATE) || !json_object_is_type(luns, json_type_array)) {
		return true;
	}
	for (size_t i = 0; ok && i < json_object_array_length(luns);) {
		json_object *lun = json_object_array_get_idx(luns, i), *add;

		if (json_object_get_int(json_object_object_get(lun, "lun_id")) <= 0) {
			i++;
			continue;
		}
		add = lun_call_create(entry, lun);
		ok = tgt_entries_append(entries, subsystem, add, state, line);
		json_object_put(add);
		json_object_array_del_idx(luns, i, 1);
	}
	return ok;
}

void
tgt_entry_free(struct tgt_entry *entry)
{
	if (entry->reply != NULL) {
		fclose(entry->reply);
	}
	json_object_put(entry->call);
	free(entry->subsystem);
	free(entry);
}

void
tgt_entries_free(struct tgt_entries *entries)
{
	struct tgt_entry *entry;

	while ((entry = TAILQ_FIRST(entries)) != NULL) {
		TAILQ_REMOVE(entries, entry, link);
		tgt_entry_free(entry);
	}
}

typedef bool (*visit_fn)(const char *key, const char *text, const void *arg);

/* The first plain value at any depth for which visit() holds. An array's key is its items' too. */
static const char *
value_find(const char *key, json_object *value, visit_fn visit, const void *arg)
{
	const char *found = NULL;

	if (json_object_is_type(value, json_type_object)) {
		json_object_object_foreach(value, name, member)
		{
			found = found ?: value_find(name, member, visit, arg);
		}
	} else if (json_object_is_type(value, json_type_array)) {
		for (size_t i = 0; i < json_object_array_length(value); i++) {
			found = found ?:
					value_find(key, json_object_array_get_idx(value, i), visit,
						   arg);
		}
	} else if (value != NULL && visit(key, json_object_get_string(value), arg)) {
		found = json_object_get_string(value);
	}
	return found;
}

static bool
has_key(const char *key, const char *text, const void *wanted)
{
	return strcmp(key, wanted) == 0;
}

const char *
tgt_entry_param(const struct tgt_entry *entry, const char *key)
{
	return value_find("", entry->params, has_key, key);
}

void
tgt_entry_set_params(struct tgt_entry *entry, json_object *params)
{
	entry->params = json_object_get(params);
	json_object_object_add(entry->call, "params", entry->params);
}

bool
tgt_entry_is_volume(const struct tgt_entry *entry, const char *name)
{
	return name != NULL && tgt_entry_is(entry, TGT_CREATE) &&
	       strcmp(tgt_entry_param(entry, "name") ?: "", name) == 0;
}

static bool
has_text(const char *key, const char *text, const void *wanted)
{
	return strcmp(text, wanted) == 0;
}

bool
tgt_entry_mentions(const struct tgt_entry *entry, const char *text)
{
	return text != NULL && value_find("", entry->params, has_text, text) != NULL;
}

/* How many identifiers a has, if b has the same value for each. Otherwise -1. */
static int
identifiers_shared(const struct tgt_entry *a, const struct tgt_entry *b)
{
	int count = 0;

	for (size_t i = 0; i < SPDK_COUNTOF(g_identifiers); i++) {
		const char *key = g_identifiers[i], *own = tgt_entry_param(a, key), *other;

		if (own == NULL ||
		    (strcmp(key, "lun_id") == 0 && !tgt_entry_is(a, TGT_ISCSI_ADD))) {
			continue;
		}
		other = tgt_entry_param(b, key);
		if (other == NULL ||
		    (strcmp(key, "trtype") == 0 ? strcasecmp : strcmp)(own, other)) {
			return -1;
		}
		count++;
	}
	return count;
}

bool
tgt_entry_is_same(const struct tgt_entry *a, const struct tgt_entry *b)
{
	return tgt_entry_is(a, b->method) && identifiers_shared(a, b) >= 0 &&
	       identifiers_shared(b, a) >= 0;
}

bool
tgt_entry_contains(const struct tgt_entry *whole, const struct tgt_entry *part)
{
	/* Names count only within a family of methods, such as "bdev_" or "keyring_". */
	size_t family = strcspn(whole->method, "_") + 1;

	return strncmp(whole->method, part->method, family) == 0 &&
	       !LIST_HAS(g_permits, whole->method) && !LIST_HAS(g_permits, part->method) &&
	       identifiers_shared(whole, part) > 0;
}

struct bdev_search {
	bool by_name;
	bool (*test)(const char *bdev, const void *arg);
	const void *arg;
};

static bool
is_wanted_bdev(const char *key, const char *text, const void *arg)
{
	const struct bdev_search *search = arg;

	return (search->by_name ? strcmp(key, "name") == 0 : LIST_HAS(g_bdev_params, key)) &&
	       search->test(text, search->arg);
}

const char *
tgt_entry_find_bdev(const struct tgt_entry *entry, bool (*test)(const char *bdev, const void *arg),
		    const void *arg)
{
	const struct bdev_search search = { LIST_HAS(g_bdev_setters, entry->method), test, arg };

	/* A volume waits for its bases by itself, and is listed meanwhile. */
	return tgt_entry_is(entry, TGT_CREATE) ?
		       NULL :
		       value_find("", entry->params, is_wanted_bdev, &search);
}

static const struct undo *
undo_find(const struct tgt_entry *entry)
{
	for (size_t i = 0; i < SPDK_COUNTOF(g_undos); i++) {
		if (tgt_entry_is(entry, g_undos[i].method)) {
			return &g_undos[i];
		}
	}
	return NULL;
}

bool
tgt_entry_opens_file(const struct tgt_entry *entry)
{
	return undo_find(entry) != NULL && !undo_find(entry)->leaves_shell;
}

bool
tgt_entry_leaves_shell(const struct tgt_entry *entry)
{
	return tgt_entry_is(entry, TGT_ISCSI_CREATE) ||
	       (undo_find(entry) != NULL && undo_find(entry)->leaves_shell);
}

json_object *
tgt_entry_undo(const struct tgt_entry *entry)
{
	const struct undo *undo = undo_find(entry);

	return tgt_call_create(undo->inverse, undo->param, tgt_entry_param(entry, undo->param));
}

bool
tgt_entry_is_once(const struct tgt_entry *entry)
{
	for (size_t i = 0; i < SPDK_COUNTOF(g_once_params); i++) {
		if (tgt_entry_is(entry, TGT_CREATE) &&
		    tgt_entry_param(entry, g_once_params[i]) != NULL) {
			return true;
		}
	}
	/* To make an lvol store again would erase it. */
	return tgt_starts_with(entry->method, "bdev_lvol_");
}

void
tgt_entry_drop_once_params(struct tgt_entry *entry)
{
	for (size_t i = 0; i < SPDK_COUNTOF(g_once_params) && entry->params != NULL; i++) {
		json_object_object_del(entry->params, g_once_params[i]);
	}
}

static bool
is_any(const char *bdev, const void *arg)
{
	return true;
}

void
tgt_entry_describe(const struct tgt_entry *entry, char *text, size_t size)
{
	const char *bdev = tgt_entry_find_bdev(entry, is_any, NULL), *subject = NULL;

	for (size_t i = 0; i < SPDK_COUNTOF(g_identifiers); i++) {
		subject = subject ?: tgt_entry_param(entry, g_identifiers[i]);
	}
	if (subject != NULL && bdev != NULL && bdev != subject) {
		snprintf(text, size, "%s of '%s' for '%s'", entry->method, subject, bdev);
	} else if (subject != NULL) {
		snprintf(text, size, "%s of '%s'", entry->method, subject);
	} else {
		snprintf(text, size, "%s", entry->method);
	}
}

struct tgt_entry *
tgt_entries_find_twin(const struct tgt_entries *entries, const struct tgt_entry *entry)
{
	struct tgt_entry *twin;

	TAILQ_FOREACH(twin, entries, link) {
		if (tgt_entry_is_same(twin, entry)) {
			break;
		}
	}
	return twin;
}
