/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "restore.h"
#include "../common/client.h"
#include "config_file.h"

#include "spdk/util.h"
#include "spdk/uuid.h"

#include "util/util.h"

#include "../../module/bdev/pac/vbdev_pac_log.h"

/* How long a pass waits for an entry. A disk or a key server may take for ever. */
#define OUTSIDE_WAIT_MS 500
#define INSIDE_WAIT_MS	10000

#define FIRST_PAUSE_MS 5000
#define MAX_DOUBLINGS  6

#define TEXT_SIZE 512

struct pass {
	const struct tgt_entries *entries;
	const char *opening;
	const char *kept_path;
	bool expects_bdevs;
};

/* Another bdev may have the name of a volume that the module has not been told of yet. */
static bool
bdev_is_lacking(const char *bdev, const void *arg)
{
	const struct tgt_entries *entries = arg;
	const struct tgt_entry *entry;

	TAILQ_FOREACH(entry, entries, link) {
		if (tgt_entry_is_unfinished(entry) && tgt_entry_is_volume(entry, bdev)) {
			return true;
		}
	}
	return tgt_client_get_presence(bdev) != VBDEV_PAC_PRESENT;
}

/* The offline volume whose file this entry would open, or NULL. */
static const struct tgt_entry *
offline_volume_on(const struct pass *pass, const struct tgt_entry *base)
{
	const char *name = tgt_entry_opens_file(base) ? tgt_entry_param(base, "name") : NULL;
	const struct tgt_entry *entry;

	TAILQ_FOREACH(entry, pass->entries, link) {
		if (name != NULL && tgt_entry_is(entry, TGT_CREATE) &&
		    json_object_get_boolean(json_object_object_get(entry->params, "offline")) &&
		    (strcmp(tgt_entry_param(entry, "base_bdev_name") ?: "", name) == 0 ||
		     strcmp(tgt_entry_param(entry, "meta_bdev_name") ?: "", name) == 0) &&
		    strcmp(tgt_entry_param(entry, "name") ?: "", pass->opening ?: "") != 0) {
			break;
		}
	}
	return entry;
}

/* The calls that let clients in, those that add their disks, and the parameter that they share. */
static const struct door {
	const char *method;
	const char *disk_method;
	const char *key;
} g_doors[] = {
	{ "nvmf_subsystem_add_listener", "nvmf_subsystem_add_ns", "nqn" },
	{ "vhost_start_scsi_controller", "vhost_scsi_controller_add_target", "ctrlr" },
	{ TGT_ISCSI_CREATE, TGT_ISCSI_ADD, "name" },
};

/*
 * A guest that reconnects drops each disk that is missing. So an export lets clients in only once
 * its disks are there, unless that would keep its other disks waiting for a refused volume.
 */
static const struct tgt_entry *
missing_disk_of(const struct pass *pass, const struct tgt_entry *export)
{
	const struct tgt_entry *entry, *missing = NULL;
	const struct door *door = g_doors;
	/* An iSCSI target has LUN 0 itself. */
	bool has_disk = tgt_entry_is(export, TGT_ISCSI_CREATE);

	while (!tgt_entry_is(export, door->method)) {
		if (++door == g_doors + SPDK_COUNTOF(g_doors)) {
			return NULL;
		}
	}
	TAILQ_FOREACH(entry, pass->entries, link) {
		if (tgt_entry_is(entry, door->disk_method) &&
		    tgt_entry_mentions(entry, tgt_entry_param(export, door->key))) {
			missing = tgt_entry_is_unfinished(entry) ? entry : missing;
			has_disk |= !tgt_entry_is_unfinished(entry);
		}
	}
	return pass->expects_bdevs || !has_disk ? missing : NULL;
}

/* The entry that this one has to follow, or NULL. */
static const struct tgt_entry *
entry_awaited_by(const struct pass *pass, const struct tgt_entry *entry)
{
	const struct tgt_entry *earlier;

	for (earlier = TAILQ_FIRST(pass->entries); earlier != entry;
	     earlier = TAILQ_NEXT(earlier, link)) {
		/* A volume whose key has failed is listed as refused. It does not wait unseen. */
		if ((tgt_entry_is_unfinished(earlier) && !earlier->has_shell &&
		     tgt_entry_contains(earlier, entry)) ||
		    (earlier->state == TGT_ENTRY_RUNNING &&
		     tgt_starts_with(earlier->method, "keyring_") &&
		     tgt_entry_mentions(entry, tgt_entry_param(earlier, "name")))) {
			return earlier;
		}
	}
	return missing_disk_of(pass, entry);
}

/* Returns false if the entry can run. */
static bool
entry_is_held(const struct pass *pass, const struct tgt_entry *entry, char *why, size_t size)
{
	const struct tgt_entry *other;
	char text[TEXT_SIZE];
	const char *bdev;

	if ((other = offline_volume_on(pass, entry)) != NULL) {
		snprintf(why, size, "volume '%s' is offline", tgt_entry_param(other, "name"));
	} else if ((other = entry_awaited_by(pass, entry)) != NULL) {
		tgt_entry_describe(other, text, sizeof(text));
		snprintf(why, size, "it follows %s", text);
	} else if ((bdev = tgt_entry_find_bdev(entry, bdev_is_lacking, pass->entries)) != NULL) {
		snprintf(why, size, "bdev '%s' is not there", bdev);
	} else {
		return false;
	}
	return true;
}

void
tgt_restore_explain(const struct tgt_entries *entries, const struct tgt_entry *entry, char *text,
		    size_t size)
{
	if (entry->state == TGT_ENTRY_RUNNING || tgt_client_has_stopped() ||
	    !entry_is_held(&(struct pass){ entries }, entry, text, size)) {
		snprintf(text, size, "%s",
			 entry->err.message[0] ? entry->err.message : "it is under way");
	}
}

static void
entry_fail(struct tgt_entry *entry, const struct pac_error *err)
{
	char text[TEXT_SIZE];

	if (strcmp(err->message, entry->err.message) != 0 && !tgt_client_has_stopped()) {
		tgt_entry_describe(entry, text, sizeof(text));
		VBDEV_PAC_ERRLOG("the config's %s has failed: %s", text, err->message);
	}
	entry->state = TGT_ENTRY_WAITING;
	entry->err = *err;
	entry->next_try_ms =
		pac_clock_ms() + (FIRST_PAUSE_MS << spdk_min(entry->failures, MAX_DOUBLINGS));
	entry->failures++;
}

static void
entry_succeed(struct tgt_entry *entry)
{
	entry->state = TGT_ENTRY_DONE;
	entry->err = (struct pac_error){};
	entry->failures = 0;
	entry->wait_logged = false;
}

/* A module may bring back what it has made. A permit, or a reserved uuid, asks for the examine. */
static bool
entry_is_needless(const struct tgt_entries *entries, const struct tgt_entry *entry)
{
	const char *name = tgt_entry_param(entry, "name");
	const struct tgt_entry *permit;
	struct spdk_uuid uuid;

	TAILQ_FOREACH(permit, entries, link) {
		if (tgt_entry_is(entry, "bdev_examine") && tgt_entry_mentions(permit, name) &&
		    (tgt_entry_is(permit, "bdev_pac_examine") ||
		     (tgt_entry_is(permit, "bdev_pac_reserve_name") &&
		      spdk_uuid_parse(&uuid, name) == 0))) {
			return true;
		}
	}
	return entry->vanished && name != NULL && tgt_starts_with(entry->method, "bdev_") &&
	       strstr(entry->method, "_create") != NULL &&
	       tgt_client_get_presence(name) != VBDEV_PAC_ABSENT;
}

/* Take out of the file what must not happen twice. call is a copy of the entry's. */
static int
entry_use_up(const struct pass *pass, struct tgt_entry *entry, json_object *call,
	     struct pac_error *err)
{
	struct pac_error cause;

	entry->used_up = !tgt_entry_is(entry, TGT_CREATE);
	tgt_entry_drop_once_params(entry);
	if (pass->kept_path == NULL ||
	    tgt_config_write(pass->kept_path, pass->entries, &cause) == 0) {
		return 0;
	}
	entry->used_up = false;
	tgt_entry_set_params(entry, json_object_object_get(call, "params"));
	return pac_error_set(err, PAC_E_IO,
			     "it must not run again after a restart, but the config cannot be "
			     "saved without it: %s",
			     cause.message);
}

/* SPDK adds no LUN once an initiator has connected, so a new target brings all that it can. */
static void
luns_add(const struct pass *pass, const struct tgt_entry *target, json_object *luns)
{
	struct tgt_entry *entry;

	TAILQ_FOREACH(entry, pass->entries, link) {
		json_object *lun = NULL;

		if (entry->state == TGT_ENTRY_WAITING && tgt_entry_is(entry, TGT_ISCSI_ADD) &&
		    tgt_entry_contains(target, entry) && tgt_entry_param(entry, "lun_id") != NULL &&
		    tgt_entry_find_bdev(entry, bdev_is_lacking, pass->entries) == NULL &&
		    json_object_deep_copy(entry->params, &lun, NULL) == 0) {
			json_object_object_del(lun, "name");
			entry->rides_along = json_object_array_add(luns, lun) == 0;
		}
	}
}

/* The call that carries the entry out. Returns NULL, with err, on failure. */
static json_object *
entry_prepare(const struct pass *pass, struct tgt_entry *entry, struct pac_error *err)
{
	json_object *call = NULL, *params, *luns;

	pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the call");
	if (entry->has_shell && tgt_entry_is(entry, TGT_ISCSI_CREATE)) {
		return tgt_entry_refill(entry);
	}
	if (json_object_deep_copy(entry->call, &call, NULL) != 0 ||
	    (tgt_entry_is_once(entry) && entry_use_up(pass, entry, call, err) != 0)) {
		json_object_put(call);
		return NULL;
	}
	/* This fails too if the shell has gone, so only the entry's own outcome counts. */
	if (entry->has_shell) {
		entry->has_shell = tgt_client_call(tgt_entry_undo(entry), NULL, err) != 0;
	}
	params = json_object_object_get(call, "params");
	luns = json_object_object_get(params, "luns");
	if (tgt_entry_is(entry, TGT_CREATE) && params != NULL) {
		json_object_object_add(params, "in_background", json_object_new_boolean(true));
	} else if (tgt_entry_is(entry, TGT_ISCSI_CREATE) &&
		   json_object_is_type(luns, json_type_array)) {
		luns_add(pass, entry, luns);
	}
	return call;
}

static void
entry_start(const struct pass *pass, struct tgt_entry *entry)
{
	struct pac_error err;
	json_object *call = entry_prepare(pass, entry, &err);

	entry->reply = call != NULL ? tgt_client_send(call, &err) : NULL;
	json_object_put(call);
	if (entry->reply != NULL) {
		entry->state = TGT_ENTRY_RUNNING;
	} else {
		entry_fail(entry, &err);
	}
}

/* SPDK's replies often leave the cause to its log. */
static void
failure_explain(const struct tgt_entry *entry, struct pac_error *err)
{
	const struct pac_error reply = *err;
	const char *file = tgt_entry_param(entry, "filename");

	if (tgt_entry_is(entry, TGT_ISCSI_ADD) ||
	    (entry->has_shell && !tgt_starts_with(entry->method, "bdev_"))) {
		pac_error_set(err, reply.code,
			      "%s. If a client is connected to that export, stop it, and call "
			      "bdev_pac_retry",
			      reply.message);
	} else if (strstr(reply.message, "spdk_json_decode_object") != NULL && entry->line != 0) {
		pac_error_set(
			err, reply.code,
			"the entry in line %d of the config has a wrong parameter, or lacks one",
			entry->line);
	} else if (file != NULL) {
		pac_error_set(err, reply.code, "'%s': %s", file, reply.message);
	}
}

static void
entry_collect(const struct pass *pass, struct tgt_entry *entry, int timeout_ms)
{
	struct pollfd reply = { .fd = fileno(entry->reply), .events = POLLIN };
	struct tgt_entry *lun;
	struct pac_error err;
	int rc;

	if (poll(&reply, 1, timeout_ms) != 1) {
		return;
	}
	rc = tgt_client_receive(entry->reply, NULL, &err);
	fclose(entry->reply);
	entry->reply = NULL;
	TAILQ_FOREACH(lun, pass->entries, link) {
		if (lun->rides_along && tgt_entry_contains(entry, lun)) {
			lun->rides_along = false;
			lun->state = rc == 0 ? TGT_ENTRY_DONE : lun->state;
		}
	}
	if (rc == 0 || (rc == PAC_E_NAME_TAKEN && tgt_entry_is(entry, TGT_CREATE))) {
		entry->has_shell = false;
		entry_succeed(entry);
	} else {
		failure_explain(entry, &err);
		entry_fail(entry, &err);
	}
}

static int
entry_patience_ms(const struct tgt_entry *entry)
{
	bool outside = tgt_starts_with(entry->method, "keyring_") ||
		       tgt_starts_with(entry->method, "bdev_nvme_") ||
		       strstr(entry->method, "_examine") != NULL;

	return outside ? OUTSIDE_WAIT_MS : INSIDE_WAIT_MS;
}

static void
entry_advance(const struct pass *pass, struct tgt_entry *entry)
{
	char text[TEXT_SIZE], why[2 * TEXT_SIZE];

	if (entry->state == TGT_ENTRY_RUNNING) {
		entry_collect(pass, entry, 0);
	} else if (pac_clock_ms() < entry->next_try_ms) {
		return;
	} else if (entry_is_needless(pass->entries, entry)) {
		entry_succeed(entry);
	} else if (!entry_is_held(pass, entry, why, sizeof(why))) {
		entry_start(pass, entry);
		if (entry->state == TGT_ENTRY_RUNNING) {
			entry_collect(pass, entry, entry_patience_ms(entry));
		}
	} else if (!pass->expects_bdevs && !entry->wait_logged) {
		entry->wait_logged = true;
		tgt_entry_describe(entry, text, sizeof(text));
		VBDEV_PAC_NOTICELOG("the config's %s waits: %s", text, why);
	}
}

/* On the app thread, while the caller waits. */
static void
pass_survey(void *arg)
{
	struct pass *pass = arg;
	const struct tgt_entry *entry;

	pass->expects_bdevs = vbdev_pac_expects_bdevs();
	vbdev_pac_forget_missing();
	TAILQ_FOREACH(entry, pass->entries, link) {
		const char *name = tgt_entry_param(entry, "name");

		pass->expects_bdevs |= entry->state == TGT_ENTRY_RUNNING && entry->failures == 0;
		if (entry->err.code != 0 && name != NULL) {
			vbdev_pac_explain_missing(name, tgt_starts_with(entry->method, "keyring_"),
						  entry->err.message);
		}
	}
}

enum tgt_progress
tgt_restore_pass(struct tgt_entries *entries, const char *opening, const char *kept_path)
{
	enum tgt_progress progress = TGT_PROGRESS_NONE;
	struct pass pass = { entries, opening, kept_path };
	struct tgt_entry *entry;

	if (tgt_client_has_stopped()) {
		return TGT_PROGRESS_NONE;
	}
	tgt_client_run(pass_survey, &pass);
	TAILQ_FOREACH(entry, entries, link) {
		uint32_t failures = entry->failures;

		if (!tgt_entry_is_unfinished(entry) || tgt_client_has_stopped()) {
			continue;
		}
		entry_advance(&pass, entry);
		if (entry->state == TGT_ENTRY_DONE || entry->failures != failures) {
			progress = TGT_PROGRESS_MADE;
		} else if (entry->state == TGT_ENTRY_RUNNING) {
			progress = spdk_max(progress, TGT_PROGRESS_EXPECTED);
		}
		/* The survey is out of date, and what has changed may bring bdevs. */
		pass.expects_bdevs |= progress == TGT_PROGRESS_MADE;
	}
	return spdk_max(progress, pass.expects_bdevs ? TGT_PROGRESS_EXPECTED : TGT_PROGRESS_NONE);
}

void
tgt_restore_hurry(struct tgt_entries *entries)
{
	struct tgt_entry *entry;

	TAILQ_FOREACH(entry, entries, link) {
		entry->next_try_ms = 0;
	}
}

int
tgt_restore_release_files(struct tgt_entries *entries, struct pac_error *err)
{
	struct tgt_entry *entry;

	TAILQ_FOREACH(entry, entries, link) {
		if (entry->state != TGT_ENTRY_LIVE ||
		    offline_volume_on(&(struct pass){ entries }, entry) == NULL) {
			continue;
		}
		if (tgt_client_call(tgt_entry_undo(entry), NULL, err) != 0) {
			return err->code;
		}
		entry->state = TGT_ENTRY_WAITING;
	}
	return 0;
}
