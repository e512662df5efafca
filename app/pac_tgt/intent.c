/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "intent.h"

#include "spdk/util.h"

static bool
has_word(const struct tgt_entry *call, const char *word)
{
	return strstr(call->method, word) != NULL;
}

bool
tgt_call_deletes(const struct tgt_entry *call)
{
	/* In other families, "remove" takes a setting away from a thing that stays. */
	if (has_word(call, "_remove")) {
		return tgt_starts_with(call->method, "nvmf_") ||
		       tgt_starts_with(call->method, "vhost_") ||
		       tgt_starts_with(call->method, "keyring_");
	}
	return has_word(call, "_delete") || has_word(call, "_detach") ||
	       has_word(call, "_destroy") || has_word(call, "_stop_disk");
}

bool
tgt_call_may_remove(const struct tgt_entry *call)
{
	/* The exceptions are the calls that may take long, during which a disk may well go away. */
	return tgt_call_deletes(call) || tgt_entry_is(call, "bdev_pac_examine") ||
	       !(tgt_starts_with(call->method, "bdev_pac_") || has_word(call, "_create") ||
		 has_word(call, "_add") || has_word(call, "_attach"));
}

static bool
deletes_volume(const struct tgt_entry *call)
{
	return tgt_entry_is(call, "bdev_pac_delete") || tgt_entry_is(call, "bdev_pac_destroy");
}

bool
tgt_call_names(const struct tgt_entry *call, const struct tgt_entry *entry)
{
	const char *name = tgt_entry_param(call, "name");

	if (!tgt_call_deletes(call)) {
		return false;
	}
	if (deletes_volume(call) && name != NULL && tgt_entry_is(entry, TGT_CREATE)) {
		return tgt_entry_contains(call, entry) ||
		       strcasecmp(tgt_entry_param(entry, "uuid") ?: "", name) == 0;
	}
	if (deletes_volume(call)) {
		return call->names_volume && tgt_entry_is(entry, "bdev_pac_examine") &&
		       tgt_entry_mentions(entry, name);
	}
	/* Only its own module deletes a bdev, so a volume outlasts an impostor of its name. */
	if (tgt_starts_with(call->method, "bdev_") &&
	    strncmp(call->method, entry->method,
		    strlen("bdev_") + strcspn(call->method + strlen("bdev_"), "_")) != 0) {
		return false;
	}
	return !tgt_entry_is(entry, TGT_CREATE) && tgt_entry_contains(call, entry);
}

static bool
is_volume(const struct tgt_entries *entries, const char *name)
{
	const struct tgt_entry *volume;

	TAILQ_FOREACH(volume, entries, link) {
		if (tgt_entry_is_volume(volume, name)) {
			return true;
		}
	}
	return false;
}

struct maker {
	const struct tgt_entries *entries;
	const struct tgt_entry *entry;
};

/*
 * Whether a bdev has the name that a call makes or deletes, or is a partition or a namespace of
 * that. A listed volume's name is the volume's alone.
 */
static bool
is_made_by(const char *bdev, const void *arg)
{
	const struct maker *maker = arg;
	const char *name = tgt_entry_param(maker->entry, "name"), *rest;

	if (name == NULL || !tgt_starts_with(maker->entry->method, "bdev_") ||
	    !tgt_starts_with(bdev, name) || is_volume(maker->entries, bdev) ||
	    is_volume(maker->entries, name)) {
		return false;
	}
	rest = bdev + strlen(name);
	return rest[0] == '\0' ||
	       (rest[0] == (tgt_starts_with(maker->entry->method, "bdev_nvme_") ? 'n' : 'p') &&
		isdigit(rest[1]));
}

/*
 * Drop the waiting entries that a call names or that rest on it, and those that rest on these. One
 * that stayed would hand the next bdev of its name, which may be another guest's, to the old
 * client.
 */
static void
forget_above(struct tgt_entries *entries, const struct tgt_entry *gone, bool is_call)
{
	struct tgt_entry *entry = TAILQ_FIRST(entries);

	while (entry != NULL) {
		if (entry->state != TGT_ENTRY_WAITING ||
		    !(tgt_entry_find_bdev(entry, is_made_by, &(struct maker){ entries, gone }) !=
			      NULL ||
		      (is_call ? tgt_call_names(gone, entry) :
				 !tgt_entry_is(entry, TGT_CREATE) && !gone->has_shell &&
					 tgt_entry_contains(gone, entry)))) {
			entry = TAILQ_NEXT(entry, link);
			continue;
		}
		TAILQ_REMOVE(entries, entry, link);
		forget_above(entries, entry, false);
		tgt_entry_free(entry);
		entry = TAILQ_FIRST(entries);
	}
}

bool
tgt_call_forget(struct tgt_entries *entries, const struct tgt_entry *call, bool succeeded)
{
	const struct tgt_entry *entry;
	bool found = false;

	TAILQ_FOREACH(entry, entries, link) {
		if (!succeeded && tgt_call_names(call, entry) && tgt_entry_contains(call, entry)) {
			if (entry->state != TGT_ENTRY_WAITING || entry->has_shell) {
				return false;
			}
			found = true;
		}
	}
	/* A volume whose last seal has failed is gone too. */
	if (found || (succeeded && tgt_call_deletes(call)) ||
	    (deletes_volume(call) && call->names_volume &&
	     !is_volume(entries, tgt_entry_param(call, "name")))) {
		forget_above(entries, call, true);
	}
	return found;
}

static bool
number_is_taken(const struct tgt_entries *entries, const struct tgt_entry *call, bool *waits)
{
	const char *lun =
		tgt_entry_is(call, TGT_ISCSI_ADD) ? tgt_entry_param(call, "lun_id") : NULL;
	const struct tgt_entry *entry;

	TAILQ_FOREACH(entry, entries, link) {
		if (tgt_entry_is_same(entry, call) ||
		    (lun != NULL && tgt_entry_is(entry, TGT_ISCSI_CREATE) &&
		     tgt_entry_contains(entry, call) &&
		     strcmp(tgt_entry_param(entry, "lun_id") ?: "", lun) == 0)) {
			*waits |= tgt_entry_is_unfinished(entry);
			return true;
		}
	}
	return false;
}

/* The calls whose disk gets the lowest free number, if the parameter is absent or below first. */
static const struct numbering {
	const char *method;
	const char *object; /* that holds the parameter, or NULL */
	const char *key;
	int first;
} g_numberings[] = {
	{ "nvmf_subsystem_add_ns", "namespace", "nsid", 1 },
	{ "vhost_scsi_controller_add_target", NULL, "scsi_target_num", 0 },
	{ TGT_ISCSI_ADD, NULL, "lun_id", 0 },
};

/* Keep a new disk off the number of one that waits. */
static void
number_choose(const struct tgt_entries *entries, struct tgt_entry *call,
	      const struct numbering *how)
{
	json_object *holder = how->object != NULL ?
				      json_object_object_get(call->params, how->object) :
				      call->params;
	json_object *given = json_object_object_get(holder, how->key);
	int number = how->first;
	bool waits = false;

	if (!json_object_is_type(holder, json_type_object) ||
	    (given != NULL && json_object_get_int(given) != number - 1)) {
		return;
	}
	do {
		json_object_object_add(holder, how->key, json_object_new_int(number++));
	} while (number_is_taken(entries, call, &waits));
	call->amended = waits;
}

void
tgt_call_prepare(const struct tgt_entries *entries, struct tgt_entry *call)
{
	call->names_volume = is_volume(entries, tgt_entry_param(call, "name"));
	for (size_t i = 0; i < SPDK_COUNTOF(g_numberings); i++) {
		if (tgt_entry_is(call, g_numberings[i].method)) {
			number_choose(entries, call, &g_numberings[i]);
		}
	}
}
