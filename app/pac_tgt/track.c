/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "track.h"
#include "client.h"

#include "spdk/string.h"

#include "../../module/bdev/pac/vbdev_pac_log.h"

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

/* Whether the call deletes what the entry makes, or the thing that has it inside. */
static bool
call_names(const struct tgt_entry *call, const struct tgt_entry *entry)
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

static bool
any_call_names(const struct tgt_entries *calls, const struct tgt_entry *entry)
{
	const struct tgt_entry *call;

	TAILQ_FOREACH(call, calls, link) {
		if (call_names(call, entry)) {
			return true;
		}
	}
	return false;
}

static struct tgt_entry *
twin_find(const struct tgt_entries *entries, const struct tgt_entry *entry)
{
	struct tgt_entry *twin;

	TAILQ_FOREACH(twin, entries, link) {
		if (tgt_entry_is_same(twin, entry)) {
			break;
		}
	}
	return twin;
}

static int
subsystem_append(struct tgt_entries *live, const char *name, FILE *reply, struct pac_error *err)
{
	json_object *config = NULL;
	int rc = tgt_client_receive(reply, &config, err);

	for (size_t i = 0; rc == 0 && config != NULL && i < json_object_array_length(config); i++) {
		if (!tgt_entries_append(live, name, json_object_array_get_idx(config, i),
					TGT_ENTRY_LIVE, 0)) {
			rc = pac_error_set(err, PAC_E_NO_MEMORY,
					   "there is no memory for the config");
		}
	}
	json_object_put(config);
	return rc;
}

static const char *
subsystem_name(json_object *subsystems, size_t i)
{
	return json_object_get_string(
		json_object_object_get(json_object_array_get_idx(subsystems, i), "subsystem"));
}

/* Ask for all subsystems in one message. SPDK then answers in order, and nothing comes between. */
static int
subsystems_append(struct tgt_entries *live, json_object *subsystems, struct pac_error *err)
{
	size_t count = json_object_array_length(subsystems);
	char *requests = strdup("");
	FILE *replies;
	int rc = 0;

	for (size_t i = 0; requests != NULL && i < count; i++) {
		char *longer = spdk_sprintf_alloc("%s{\"id\":1,\"method\":\"framework_get_config\","
						  "\"params\":{\"name\":\"%s\"}}",
						  requests, subsystem_name(subsystems, i));

		free(requests);
		requests = longer;
	}
	replies = requests != NULL ? tgt_client_send_text(requests, strlen(requests)) : NULL;
	free(requests);
	if (replies == NULL) {
		return pac_error_from_errno(err, "call", "framework_get_config");
	}
	for (size_t i = 0; rc == 0 && i < count; i++) {
		rc = subsystem_append(live, subsystem_name(subsystems, i), replies, err);
	}
	fclose(replies);
	return rc;
}

/* What save_config would write. The subsystems do not change, so they are listed only once. */
static int
snapshot(struct tgt_entries *live, struct pac_error *err)
{
	static json_object *subsystems;
	struct pac_error cause;
	int rc = 0;

	/* A target that stops takes its subsystems apart, and crashes if it is asked about them. */
	if (tgt_client_has_stopped()) {
		return pac_error_set(err, PAC_E_NO_DEVICE, "the target is shutting down");
	}
	if (subsystems == NULL) {
		rc = tgt_client_call(tgt_call_create("framework_get_subsystems", NULL, NULL),
				     &subsystems, &cause);
	}
	rc = rc ?: subsystems_append(live, subsystems, &cause);

	if (rc != 0) {
		return pac_error_set(
			err, PAC_E_IO,
			"framework_get_subsystems or framework_get_config has failed: %s",
			cause.message);
	}
	return 0;
}

/* Whether an entry that SPDK no longer lists may have gone without being asked to. */
static bool
losses_are_possible(const struct tgt_entries *entries, const struct tgt_entries *live,
		    const struct tgt_entries *calls, bool keep_lost)
{
	const struct tgt_entry *entry;
	bool removing = false;

	TAILQ_FOREACH(entry, calls, link) {
		if (tgt_entry_is(entry, "bdev_pac_offline")) {
			return true;
		}
		removing |= tgt_call_may_remove(entry);
	}
	/* A volume that loses its base takes along what is above it, whatever else is going on. */
	TAILQ_FOREACH(entry, entries, link) {
		if (tgt_entry_is(entry, TGT_CREATE) && twin_find(live, entry) == NULL &&
		    !any_call_names(calls, entry)) {
			removing = false;
		}
	}
	return keep_lost && !removing;
}

static bool
is_absent(const char *bdev, const void *arg)
{
	return tgt_client_get_presence(bdev) == VBDEV_PAC_ABSENT;
}

/*
 * Whether a finished entry has gone because a bdev has. Others that SPDK does not list have served
 * their purpose, such as an examine that found nothing.
 */
static bool
went_with_bdev(const struct tgt_entry *entry, const struct tgt_entries *kept)
{
	const char *name =
		tgt_starts_with(entry->method, "bdev_") ? tgt_entry_param(entry, "name") : NULL;
	const struct tgt_entry *whole;

	if (tgt_call_deletes(entry)) {
		return false;
	}
	TAILQ_FOREACH(whole, kept, link) {
		if (tgt_entry_is_unfinished(whole) && tgt_entry_contains(whole, entry)) {
			return true;
		}
	}
	return tgt_entry_find_bdev(entry, is_absent, NULL) != NULL ||
	       (name != NULL && is_absent(name, NULL));
}

/* Put a kept entry after the one that came before it, or else first in its subsystem. */
static void
merged_insert(struct tgt_entries *merged, struct tgt_entry *previous, struct tgt_entry *entry)
{
	struct tgt_entry *first;

	if (previous != NULL && strcmp(previous->subsystem, entry->subsystem) == 0) {
		TAILQ_INSERT_AFTER(merged, previous, entry, link);
		return;
	}
	TAILQ_FOREACH(first, merged, link) {
		if (strcmp(first->subsystem, entry->subsystem) == 0) {
			TAILQ_INSERT_BEFORE(first, entry, link);
			return;
		}
	}
	/* Volumes name their keys, so those come first. */
	if (tgt_starts_with(entry->method, "keyring_")) {
		TAILQ_INSERT_HEAD(merged, entry, link);
	} else {
		TAILQ_INSERT_TAIL(merged, entry, link);
	}
}

/* An iSCSI target is still listed when it has lost LUN 0, and its other settings may change. */
static bool
target_lacks_lun(struct tgt_entry *entry, const struct tgt_entry *twin)
{
	json_object *luns = json_object_object_get(entry->params, "luns");

	if (twin == NULL || !tgt_entry_is(entry, TGT_ISCSI_CREATE) ||
	    tgt_entry_param(twin, "lun_id") != NULL || tgt_entry_param(entry, "lun_id") == NULL) {
		return false;
	}
	json_object_object_add(twin->params, "luns", json_object_get(luns));
	entry->params = json_object_get(twin->params);
	json_object_object_add(entry->call, "params", entry->params);
	return true;
}

static bool
waiting_entry_stays(struct tgt_entry *entry, const struct tgt_entry *twin)
{
	char text[512];

	/* SPDK lists that call for a controller that has not started, too. */
	if (twin == NULL || tgt_entry_is(entry, "vhost_start_scsi_controller") ||
	    (entry->has_shell && target_lacks_lun(entry, twin))) {
		return true;
	}
	if (!entry->vanished) {
		tgt_entry_describe(entry, text, sizeof(text));
		VBDEV_PAC_NOTICELOG("the config's waiting %s has been replaced", text);
	}
	return false;
}

/* Whether an old entry stays, in place of its twin in the merged list, if it has one. */
static bool
entry_stays(struct tgt_entry *entry, const struct tgt_entry *twin, const struct tgt_entries *merged,
	    bool may_be_lost)
{
	if (entry->state == TGT_ENTRY_RUNNING) {
		return true;
	}
	if (entry->state == TGT_ENTRY_WAITING || entry->state == TGT_ENTRY_FOREIGN) {
		return waiting_entry_stays(entry, twin);
	}
	if (!may_be_lost ||
	    !(twin != NULL ? target_lacks_lun(entry, twin) : went_with_bdev(entry, merged))) {
		return false;
	}
	entry->state = TGT_ENTRY_WAITING;
	entry->vanished = true;
	entry->has_shell = tgt_entry_leaves_shell(entry);
	return true;
}

int
tgt_track_refresh(struct tgt_entries *entries, const struct tgt_entries *calls, bool keep_lost,
		  struct pac_error *err)
{
	struct tgt_entries merged = TAILQ_HEAD_INITIALIZER(merged);
	struct tgt_entry *entry, *previous = NULL;
	bool losses;

	if (snapshot(&merged, err) != 0) {
		tgt_entries_free(&merged);
		return err->code;
	}
	losses = losses_are_possible(entries, &merged, calls, keep_lost);
	while ((entry = TAILQ_FIRST(entries)) != NULL) {
		struct tgt_entry *twin = twin_find(&merged, entry);

		TAILQ_REMOVE(entries, entry, link);
		/* Two old entries may look alike. Only one of SPDK's can stand for either. */
		twin = twin != NULL && twin->state == TGT_ENTRY_LIVE ? twin : NULL;
		if (!entry_stays(entry, twin, &merged, losses && !any_call_names(calls, entry))) {
			tgt_entry_free(entry);
			if (twin != NULL) {
				previous = twin;
			}
			continue;
		}
		merged_insert(&merged, previous, entry);
		previous = entry;
		if (twin != NULL) {
			TAILQ_REMOVE(&merged, twin, link);
			tgt_entry_free(twin);
		}
	}
	TAILQ_CONCAT(entries, &merged, link);
	return 0;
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
		      (is_call ? call_names(gone, entry) :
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
tgt_track_forget(struct tgt_entries *entries, const struct tgt_entry *call, bool succeeded)
{
	const struct tgt_entry *entry;
	bool found = false;

	TAILQ_FOREACH(entry, entries, link) {
		if (!succeeded && call_names(call, entry) && tgt_entry_contains(call, entry)) {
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
	const struct tgt_entry *twin = twin_find(entries, call);

	*waits |= twin != NULL && tgt_entry_is_unfinished(twin);
	return twin != NULL;
}

void
tgt_track_choose_number(const struct tgt_entries *entries, struct tgt_entry *call)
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
