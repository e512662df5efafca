/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "intent.h"

static bool
has_word(const struct tgt_entry *call, const char *word)
{
	return strstr(call->method, word) != NULL;
}

bool
tgt_call_deletes(const struct tgt_entry *call)
{
	if (tgt_entry_is(call, "bdev_pac_remove_key")) {
		return false;
	}
	return has_word(call, "_delete") || has_word(call, "_remove") ||
	       has_word(call, "_detach") || has_word(call, "_destroy") ||
	       has_word(call, "_stop_disk");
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
	if (deletes_volume(call) && name != NULL) {
		return tgt_entry_contains(call, entry) ||
		       (tgt_entry_is(entry, "bdev_pac_examine") &&
			tgt_entry_mentions(entry, name)) ||
		       (tgt_entry_is(entry, TGT_CREATE) &&
			strcasecmp(tgt_entry_param(entry, "uuid") ?: "", name) == 0);
	}
	/* A bdev is deleted only by its own module. So a volume outlasts an impostor of its name.
	 */
	if (tgt_starts_with(call->method, "bdev_") &&
	    strncmp(call->method, entry->method,
		    strlen("bdev_") + strcspn(call->method + strlen("bdev_"), "_")) != 0) {
		return false;
	}
	return !tgt_entry_is(entry, TGT_CREATE) && tgt_entry_contains(call, entry);
}

/* Whether a bdev is the one of this name, a partition of it, or a namespace of that controller. */
static bool
is_part_of(const char *bdev, const void *name)
{
	const char *rest = bdev + strlen(name);

	return tgt_starts_with(bdev, name) &&
	       (rest[0] == '\0' || ((rest[0] == 'p' || rest[0] == 'n') && isdigit(rest[1])));
}

static bool
names_listed_volume(const struct tgt_entries *entries, const struct tgt_entry *call)
{
	const char *name = tgt_entry_param(call, "name");
	const struct tgt_entry *volume;

	TAILQ_FOREACH(volume, entries, link) {
		if (tgt_entry_is(volume, TGT_CREATE) && name != NULL &&
		    strcmp(tgt_entry_param(volume, "name") ?: "", name) == 0) {
			return true;
		}
	}
	return false;
}

/* Whether the entry needs a bdev that the other makes or deletes. A volume's name is its alone. */
static bool
rests_on(const struct tgt_entries *entries, const struct tgt_entry *entry,
	 const struct tgt_entry *other)
{
	const char *name = tgt_entry_param(other, "name");

	return tgt_starts_with(other->method, "bdev_") && name != NULL &&
	       !names_listed_volume(entries, other) &&
	       tgt_entry_find_bdev(entry, is_part_of, name) != NULL;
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
		    !(rests_on(entries, entry, gone) ||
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
	/* A volume whose last seal has failed  is gone too. */
	if (found || (succeeded && tgt_call_deletes(call)) ||
	    (deletes_volume(call) && !names_listed_volume(entries, call))) {
		forget_above(entries, call, true);
	}
	return found;
}

static bool
number_is_taken(const struct tgt_entries *entries, const struct tgt_entry *call, bool *waits)
{
	const struct tgt_entry *twin = tgt_entries_find_twin(entries, call);

	*waits |= twin != NULL && tgt_entry_is_unfinished(twin);
	return twin != NULL;
}

void
tgt_call_choose_number(const struct tgt_entries *entries, struct tgt_entry *call)
{
	bool nvme = tgt_entry_is(call, "nvmf_subsystem_add_ns"), waits = false;
	json_object *holder =
		nvme ? json_object_object_get(call->params, "namespace") : call->params;
	const char *key = nvme ? "nsid" : "scsi_target_num";
	json_object *given = json_object_object_get(holder, key);
	int number = nvme ? 1 : 0;

	if ((!nvme && !tgt_entry_is(call, "vhost_scsi_controller_add_target")) ||
	    !json_object_is_type(holder, json_type_object) ||
	    (given == NULL ? !nvme : json_object_get_int(given) != number - 1)) {
		return;
	}
	do {
		json_object_object_add(holder, key, json_object_new_int(number++));
	} while (number_is_taken(entries, call, &waits));
	call->amended = waits;
}
