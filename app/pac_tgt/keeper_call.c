/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the keeper does before and after an operator's call, on that call's thread. */

#include "keeper_state.h"
#include "config_file.h"
#include "intent.h"
#include "restore.h"
#include "track.h"

#include "../../module/bdev/pac/vbdev_pac_log.h"

/* How long a retry waits for the entries around its volume. Another volume's disk may hang. */
#define RETRY_PATIENCE_MS 10000

/* Needs the lock. Returns 0 or the code in err. */
static int
refresh(struct pac_error *err)
{
	return tgt_track_refresh(&g_keeper.entries, &g_keeper.calls, g_keeper.kept_path != NULL,
				 err);
}

static json_object *
list_waiting(void)
{
	json_object *list = json_object_new_array();
	const struct tgt_entry *entry;
	char reason[1024];

	TAILQ_FOREACH(entry, &g_keeper.entries, link) {
		json_object *item = NULL;

		if (list != NULL && tgt_entry_is_unfinished(entry) &&
		    json_object_deep_copy(entry->call, &item, NULL) == 0) {
			tgt_restore_explain(&g_keeper.entries, entry, reason, sizeof(reason));
			json_object_object_add(item, "reason", json_object_new_string(reason));
			json_object_array_add(list, item);
		}
	}
	return list;
}

/* So that save_config loses no waiting entry. The copies belong to the caller's thread. */
static json_object *
list_subsystem(const char *name)
{
	json_object *list = NULL;
	const struct tgt_entry *entry;

	TAILQ_FOREACH(entry, &g_keeper.entries, link) {
		json_object *item = NULL;

		if (strcmp(entry->subsystem, name) == 0 &&
		    (list = list ?: json_object_new_array()) != NULL &&
		    json_object_deep_copy(entry->call, &item, NULL) == 0) {
			json_object_array_add(list, item);
		}
	}
	return list;
}

static bool
answer_query(const struct tgt_entry *call, json_object **result, struct pac_error *err)
{
	bool wants_config = tgt_entry_is(call, "framework_get_config");

	if (!wants_config && !tgt_entry_is(call, "bdev_pac_get_waiting")) {
		return false;
	}
	pthread_mutex_lock(&g_keeper.lock);
	if (!wants_config) {
		*result = list_waiting();
	} else if (tgt_keeper_has_unfinished() && refresh(err) == 0) {
		*result = list_subsystem(tgt_entry_param(call, "name") ?: "");
	}
	pthread_mutex_unlock(&g_keeper.lock);
	return *result != NULL || err->code != 0;
}

static bool
is_query(const struct tgt_entry *call)
{
	return strstr(call->method, "_get_") != NULL ||
	       tgt_entry_is(call, "bdev_pac_describe_stats") ||
	       tgt_entry_is(call, "framework_wait_init") ||
	       tgt_entry_is(call, "spdk_kill_instance");
}

/* These change no entry, and clients' writes must not wait for the keeper's lock or its file. */
static bool
holds_writes(const struct tgt_entry *call)
{
	return tgt_entry_is(call, "bdev_pac_freeze") || tgt_entry_is(call, "bdev_pac_thaw") ||
	       tgt_entry_is(call, "bdev_pac_open_view");
}

/* Without a file to keep, the entries matter only to what waits, and to what is about to. */
static bool
is_tracked(const struct tgt_entry *call)
{
	return g_keeper.kept_path != NULL || tgt_keeper_has_unfinished() ||
	       tgt_entry_is(call, "bdev_pac_offline");
}

bool
tgt_keeper_begin_call(struct tgt_entry *call, json_object **result, struct pac_error *err)
{
	*result = NULL;
	*err = (struct pac_error){};
	if (!tgt_keeper_await_ready() || holds_writes(call)) {
		return false;
	}
	if (is_query(call)) {
		return answer_query(call, result, err);
	}
	pthread_mutex_lock(&g_keeper.lock);
	/* What has gone so far must not be put down to this call. */
	if (is_tracked(call) &&
	    (tgt_call_may_remove(call) || tgt_entry_is(call, "bdev_pac_offline")) &&
	    refresh(err) != 0 && tgt_entry_is(call, "bdev_pac_offline")) {
		pthread_mutex_unlock(&g_keeper.lock);
		return true;
	}
	tgt_call_prepare(&g_keeper.entries, call);
	call->state = TGT_ENTRY_RUNNING;
	TAILQ_INSERT_TAIL(&g_keeper.calls, call, link);
	if (tgt_entry_is(call, "bdev_pac_retry") && tgt_keeper_has_unfinished()) {
		tgt_restore_hurry(&g_keeper.entries);
		tgt_keeper_settle(RETRY_PATIENCE_MS, tgt_entry_param(call, "name"));
	}
	pthread_mutex_unlock(&g_keeper.lock);
	return false;
}

/* The volume is open. Returns 0, or the code in err if an entry that needs it has failed. */
static int
restore_above(const char *volume, struct pac_error *err)
{
	const struct tgt_entry *entry;
	char text[512];

	tgt_restore_hurry(&g_keeper.entries);
	tgt_keeper_settle(RETRY_PATIENCE_MS, NULL);
	TAILQ_FOREACH(entry, &g_keeper.entries, link) {
		if (entry->err.code != 0 && tgt_entry_mentions(entry, volume)) {
			tgt_entry_describe(entry, text, sizeof(text));
			return pac_error_set(
				err, PAC_E_UNDECIDED,
				"volume '%s' is open, but the config's %s has failed: %s", volume,
				text, entry->err.message);
		}
	}
	return 0;
}

/* Let go of an offline volume's files, and write the kept file. Returns 0 or the code in err. */
static int
call_record(const struct tgt_entry *call, bool succeeded, struct pac_error *err)
{
	/* A retry that fails leaves an offline volume offline. */
	bool may_be_offline = tgt_entry_is(call, "bdev_pac_offline") ||
			      (tgt_entry_is(call, "bdev_pac_retry") && !succeeded);

	if (may_be_offline && tgt_restore_release_files(&g_keeper.entries, err) != 0) {
		return err->code;
	}
	return g_keeper.kept_path != NULL ?
		       tgt_config_write(g_keeper.kept_path, &g_keeper.entries, err) :
		       0;
}

static enum tgt_verdict
call_follow(const struct tgt_entry *call, bool succeeded, struct pac_error *err)
{
	enum tgt_verdict verdict = TGT_VERDICT_AS_IT_IS;
	struct pac_error cause;

	/* Even a call that fails may have changed something, such as a delete whose seal failed. */
	if (refresh(&cause) == 0) {
		if (tgt_call_forget(&g_keeper.entries, call, succeeded)) {
			verdict = TGT_VERDICT_TRUE;
		}
		if (succeeded && tgt_entry_is(call, "bdev_pac_retry") &&
		    restore_above(tgt_entry_param(call, "name"), err) != 0) {
			verdict = TGT_VERDICT_ERROR;
		}
		if (call_record(call, succeeded, &cause) == 0) {
			return verdict;
		}
	}
	if (g_keeper.kept_path == NULL && !tgt_entry_is(call, "bdev_pac_offline")) {
		return verdict;
	}
	pac_error_set(err, PAC_E_UNDECIDED,
		      "%s has taken effect, but a restart would undo it, because the config is not "
		      "saved: %s",
		      call->method, cause.message);
	VBDEV_PAC_ERRLOG("the config is not saved: %s", cause.message);
	return succeeded || verdict == TGT_VERDICT_TRUE ? TGT_VERDICT_ERROR : verdict;
}

enum tgt_verdict
tgt_keeper_end_call(struct tgt_entry *call, bool succeeded, struct pac_error *err)
{
	enum tgt_verdict verdict = TGT_VERDICT_AS_IT_IS;

	if (succeeded && tgt_entry_is(call, "framework_start_init")) {
		tgt_keeper_expect_start();
	}
	if (call->state != TGT_ENTRY_RUNNING) {
		return verdict;
	}
	pthread_mutex_lock(&g_keeper.lock);
	if (is_tracked(call)) {
		verdict = call_follow(call, succeeded, err);
	}
	TAILQ_REMOVE(&g_keeper.calls, call, link);
	/* The call may have brought what an entry waits for, or have made one wait. */
	if (tgt_keeper_has_unfinished()) {
		tgt_keeper_wake();
	}
	pthread_mutex_unlock(&g_keeper.lock);
	return verdict;
}
