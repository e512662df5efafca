/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "track.h"
#include "../common/client.h"
#include "config_file.h"
#include "intent.h"

#include "spdk/string.h"

#include "../../module/bdev/pac/vbdev_pac_log.h"

static bool
any_call_names(const struct tgt_entries *calls, const struct tgt_entry *entry)
{
	const struct tgt_entry *call;

	TAILQ_FOREACH(call, calls, link) {
		if (tgt_call_names(call, entry)) {
			return true;
		}
	}
	return false;
}

static int
subsystem_append(struct tgt_entries *live, const char *name, FILE *reply, struct pac_error *err)
{
	json_object *config = NULL;
	int rc = tgt_client_receive(reply, &config, err);

	for (size_t i = 0; rc == 0 && config != NULL && i < json_object_array_length(config); i++) {
		if (!tgt_entries_append(live, name, json_object_array_get_idx(config, i),
					TGT_ENTRY_LIVE, 0)) {
			rc = tgt_config_no_memory(err);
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
		if (tgt_entry_is(entry, TGT_CREATE) && tgt_entries_find_twin(live, entry) == NULL &&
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

	if (entry->used_up || tgt_call_deletes(entry)) {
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
	tgt_entry_set_params(entry, twin->params);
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
		struct tgt_entry *twin = tgt_entries_find_twin(&merged, entry);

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
