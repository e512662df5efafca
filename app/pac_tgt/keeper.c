/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "keeper.h"
#include "client.h"
#include "config_file.h"
#include "restore.h"
#include "track.h"

#include "spdk/init.h"
#include "spdk/rpc.h"
#include "spdk/string.h"

#include "../../module/bdev/pac/vbdev_pac_log.h"

#include <sys/eventfd.h>

/* How long the start, and a retry, wait for things to settle. A disk may never answer. */
#define START_PATIENCE_MS 50000
#define RETRY_PATIENCE_MS 10000

#define BUSY_PERIOD_MS 2
#define IDLE_PERIOD_MS 200

static pthread_mutex_t g_lock = PTHREAD_MUTEX_INITIALIZER;
static struct tgt_entries g_entries = TAILQ_HEAD_INITIALIZER(g_entries);
/* The operators' calls that are under way and may change something. */
static struct tgt_entries g_calls = TAILQ_HEAD_INITIALIZER(g_calls);

/* A lock of its own, so that a query never waits for a pass. */
static pthread_mutex_t g_phase_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t g_phase_changed = PTHREAD_COND_INITIALIZER;
static enum phase {
	PHASE_OPTIONS, /* with --wait-for-rpc, until framework_start_init */
	PHASE_STARTING,
	PHASE_READY,
} g_phase;

/* Constant once the thread runs. */
static const char *g_path;
static char *g_kept_path; /* NULL unless the file is kept */
static json_object *g_startup;
static void (*g_on_ready)(void);
static int g_wakeup;

static void
phase_set(enum phase phase)
{
	pthread_mutex_lock(&g_phase_lock);
	g_phase = phase > g_phase ? phase : g_phase;
	pthread_cond_broadcast(&g_phase_changed);
	pthread_mutex_unlock(&g_phase_lock);
}

/* Calls wait while the config is loaded. Returns false if SPDK still takes only its options. */
static bool
phase_await_ready(void)
{
	bool ready;

	pthread_mutex_lock(&g_phase_lock);
	while (g_phase == PHASE_STARTING) {
		pthread_cond_wait(&g_phase_changed, &g_phase_lock);
	}
	ready = g_phase == PHASE_READY;
	pthread_mutex_unlock(&g_phase_lock);
	return ready;
}

static bool
has_unfinished(void)
{
	const struct tgt_entry *entry;

	TAILQ_FOREACH(entry, &g_entries, link) {
		if (tgt_entry_is_unfinished(entry)) {
			return true;
		}
	}
	return false;
}

/* Bring the entries, and the kept file, up to date. */
static int
record(struct pac_error *err)
{
	return tgt_track_refresh(&g_entries, &g_calls, g_kept_path != NULL, err) ?:
		       g_kept_path != NULL ? tgt_config_write(g_kept_path, &g_entries, err) :
					     0;
}

static void
record_unasked(void)
{
	struct pac_error err;

	if (g_kept_path != NULL && record(&err) != 0 && !tgt_client_has_stopped()) {
		VBDEV_PAC_ERRLOG("the config is not saved: %s", err.message);
	}
}

static enum tgt_progress
restore(const char *opening)
{
	enum tgt_progress progress = tgt_restore_pass(&g_entries, opening);
	struct pac_error err;

	/* With no refresh: at the start, SPDK's defaults would replace entries that have not run.
	 */
	if (progress == TGT_PROGRESS_USED_UP && g_kept_path != NULL &&
	    tgt_config_write(g_kept_path, &g_entries, &err) != 0) {
		VBDEV_PAC_ERRLOG("the config is not saved: %s", err.message);
	}
	return progress == TGT_PROGRESS_USED_UP ? TGT_PROGRESS_MADE : progress;
}

/* Drops the lock between passes. */
static void
settle(uint64_t patience_ms, const char *opening)
{
	uint64_t end = tgt_now_ms() + patience_ms;
	enum tgt_progress progress;

	while ((progress = restore(opening)) != TGT_PROGRESS_NONE && tgt_now_ms() < end) {
		pthread_mutex_unlock(&g_lock);
		poll(NULL, 0, progress == TGT_PROGRESS_EXPECTED ? BUSY_PERIOD_MS : 0);
		pthread_mutex_lock(&g_lock);
	}
}

/* A parameter that the module does not take is a fault of the config, as bad syntax is. */
static bool
config_is_faulty(void)
{
	const struct tgt_entry *entry;

	TAILQ_FOREACH(entry, &g_entries, link) {
		if (tgt_starts_with(entry->method, "bdev_pac_") &&
		    entry->err.code == PAC_E_INVALID) {
			VBDEV_PAC_ERRLOG("the config '%s' has a fault in line %d: %s", g_path,
					 entry->line, entry->err.message);
			return true;
		}
	}
	return false;
}

static void
stop_failed(void *arg)
{
	tgt_client_stop();
	spdk_app_stop(EXIT_FAILURE);
}

static void *
keeper_main(void *arg)
{
	struct pollfd wakeup = { .fd = g_wakeup, .events = POLLIN };
	enum tgt_progress progress = TGT_PROGRESS_NONE;
	eventfd_t count;

	eventfd_read(g_wakeup, &count);
	pthread_mutex_lock(&g_lock);
	settle(START_PATIENCE_MS, NULL);
	if (!tgt_client_has_stopped() && config_is_faulty()) {
		tgt_client_run(stop_failed, NULL);
	}
	record_unasked();
	if (!tgt_client_has_stopped()) {
		phase_set(PHASE_READY);
		g_on_ready();
	}
	while (!tgt_client_has_stopped()) {
		int timeout = progress == TGT_PROGRESS_MADE ? 0 :
			      has_unfinished()		    ? IDLE_PERIOD_MS :
							      -1;
		bool woken;

		pthread_mutex_unlock(&g_lock);
		woken = poll(&wakeup, 1, timeout) == 1 && eventfd_read(g_wakeup, &count) == 0;
		pthread_mutex_lock(&g_lock);
		if (woken || progress == TGT_PROGRESS_MADE) {
			record_unasked();
		}
		progress = restore(NULL);
	}
	pthread_mutex_unlock(&g_lock);
	return NULL;
}

static void
keeper_wake(void)
{
	eventfd_write(g_wakeup, 1);
}

void
tgt_keeper_start(void)
{
	phase_set(PHASE_STARTING);
	keeper_wake();
}

bool
tgt_keeper_stop(void)
{
	tgt_client_stop();
	if (pthread_mutex_trylock(&g_lock) != 0) {
		return false;
	}
	pthread_mutex_unlock(&g_lock);
	return true;
}

static int
keeper_save(struct pac_error *err)
{
	struct pac_error cause;
	int rc;

	pthread_mutex_lock(&g_lock);
	rc = record(&cause);
	pthread_mutex_unlock(&g_lock);
	return rc == 0 ? 0 :
			 pac_error_set(err, rc, "the config cannot be saved: %s", cause.message);
}

static const struct vbdev_pac_app_ops g_app_ops = {
	.config_changed = keeper_wake,
	.save_config = keeper_save,
};

static bool
is_done(const struct tgt_entry *entry)
{
	return entry->state == TGT_ENTRY_DONE;
}

/* As SPDK does, pass over the calls of a subsystem that this run lacks. */
static int
entries_sort_out(bool ignore_errors, struct pac_error *err)
{
	struct tgt_entry *entry;
	uint32_t states;

	TAILQ_FOREACH(entry, &g_entries, link) {
		if (spdk_rpc_get_method_state_mask(entry->method, &states) == 0) {
			entry->state =
				states & SPDK_RPC_STARTUP ? TGT_ENTRY_DONE : TGT_ENTRY_WAITING;
		} else if (ignore_errors || !spdk_subsystem_exists(entry->subsystem)) {
			entry->state = TGT_ENTRY_FOREIGN;
		} else {
			return pac_error_set(err, PAC_E_INVALID,
					     "the config '%s' has a fault in line %d: there is no "
					     "method '%s'",
					     g_path, entry->line, entry->method);
		}
	}
	return 0;
}

int
tgt_keeper_init(struct spdk_app_opts *opts, const char *kept_path, void (*on_ready)(void),
		struct pac_error *err)
{
	size_t size;

	g_path = kept_path ?: opts->json_config_file;
	g_on_ready = on_ready;
	g_phase = opts->delay_subsystem_init ? PHASE_OPTIONS : PHASE_STARTING;
	if (kept_path != NULL && opts->json_config_file != NULL) {
		return pac_error_set(err, PAC_E_INVALID,
				     "--keep-config loads its file too, so leave out --json");
	}
	if (kept_path != NULL) {
		/* The file is replaced, and has a copy beside it, so a link is followed first. */
		g_kept_path = realpath(kept_path, NULL) ?: strdup(kept_path);
		vbdev_pac_set_app_ops(&g_app_ops);
	}
	if (g_path != NULL &&
	    ((g_kept_path != NULL ? tgt_config_read_kept(g_kept_path, &g_entries, err) :
				    tgt_config_read(g_path, &g_entries, err)) ||
	     entries_sort_out(opts->json_config_ignore_errors, err))) {
		return err->code;
	}
	g_startup = tgt_config_format(&g_entries, is_done);
	if (g_startup == NULL || (kept_path != NULL && g_kept_path == NULL)) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the config");
	}
	opts->json_config_file = NULL;
	if (json_object_array_length(json_object_object_get(g_startup, "subsystems")) > 0) {
		opts->json_data = (void *)json_object_to_json_string_length(g_startup, 0, &size);
		opts->json_data_size = size;
	}
	g_wakeup = eventfd(0, EFD_CLOEXEC);
	if (g_wakeup < 0 || (errno = tgt_thread_start("pac_keeper", keeper_main, NULL)) != 0) {
		return pac_error_from_errno(err, "start the thread", "pac_keeper");
	}
	return 0;
}

static json_object *
list_waiting(void)
{
	json_object *list = json_object_new_array();
	const struct tgt_entry *entry;
	char reason[1024];

	TAILQ_FOREACH(entry, &g_entries, link) {
		json_object *item = NULL;

		if (list != NULL && tgt_entry_is_unfinished(entry) &&
		    json_object_deep_copy(entry->call, &item, NULL) == 0) {
			tgt_restore_explain(&g_entries, entry, reason, sizeof(reason));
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

	TAILQ_FOREACH(entry, &g_entries, link) {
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
	pthread_mutex_lock(&g_lock);
	if (!wants_config) {
		*result = list_waiting();
	} else if (has_unfinished() &&
		   tgt_track_refresh(&g_entries, &g_calls, g_kept_path, err) == 0) {
		*result = list_subsystem(tgt_entry_param(call, "name") ?: "");
	}
	pthread_mutex_unlock(&g_lock);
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

/* Without a file to keep, the entries matter only to what waits, and to what is about to. */
static bool
is_tracked(const struct tgt_entry *call)
{
	return g_kept_path != NULL || has_unfinished() || tgt_entry_is(call, "bdev_pac_offline");
}

bool
tgt_keeper_begin_call(struct tgt_entry *call, json_object **result, struct pac_error *err)
{
	*result = NULL;
	*err = (struct pac_error){};
	if (!phase_await_ready()) {
		return false;
	}
	if (is_query(call)) {
		return answer_query(call, result, err);
	}
	pthread_mutex_lock(&g_lock);
	/* What has gone so far must not be put down to this call. */
	if (is_tracked(call) &&
	    (tgt_call_may_remove(call) || tgt_entry_is(call, "bdev_pac_offline")) &&
	    tgt_track_refresh(&g_entries, &g_calls, g_kept_path != NULL, err) != 0 &&
	    tgt_entry_is(call, "bdev_pac_offline")) {
		pthread_mutex_unlock(&g_lock);
		return true;
	}
	if (has_unfinished()) {
		tgt_track_choose_number(&g_entries, call);
	}
	call->state = TGT_ENTRY_RUNNING;
	TAILQ_INSERT_TAIL(&g_calls, call, link);
	if (tgt_entry_is(call, "bdev_pac_retry") && has_unfinished()) {
		tgt_restore_hurry(&g_entries);
		settle(RETRY_PATIENCE_MS, tgt_entry_param(call, "name"));
	}
	pthread_mutex_unlock(&g_lock);
	return false;
}

/* The volume is open. Returns 0, or the code in err if an entry that needs it has failed. */
static int
restore_above(const char *volume, struct pac_error *err)
{
	const struct tgt_entry *entry;
	char text[512];

	tgt_restore_hurry(&g_entries);
	settle(RETRY_PATIENCE_MS, NULL);
	TAILQ_FOREACH(entry, &g_entries, link) {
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

static enum tgt_verdict
call_follow(const struct tgt_entry *call, bool succeeded, struct pac_error *err)
{
	enum tgt_verdict verdict = TGT_VERDICT_AS_IT_IS;
	struct pac_error cause;

	/* Even a call that fails may have changed something, such as a delete whose seal failed. */
	if (tgt_track_refresh(&g_entries, &g_calls, g_kept_path != NULL, &cause) == 0) {
		if (tgt_track_forget(&g_entries, call, succeeded)) {
			verdict = TGT_VERDICT_TRUE;
		}
		if (succeeded && tgt_entry_is(call, "bdev_pac_retry") &&
		    restore_above(tgt_entry_param(call, "name"), err) != 0) {
			verdict = TGT_VERDICT_ERROR;
		}
		if ((!tgt_entry_is(call, "bdev_pac_offline") ||
		     tgt_restore_release_files(&g_entries, &cause) == 0) &&
		    (g_kept_path == NULL ||
		     tgt_config_write(g_kept_path, &g_entries, &cause) == 0)) {
			return verdict;
		}
	}
	if (g_kept_path == NULL && !tgt_entry_is(call, "bdev_pac_offline")) {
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
		phase_set(PHASE_STARTING);
	}
	if (call->state != TGT_ENTRY_RUNNING) {
		return verdict;
	}
	pthread_mutex_lock(&g_lock);
	if (is_tracked(call)) {
		verdict = call_follow(call, succeeded, err);
	}
	TAILQ_REMOVE(&g_calls, call, link);
	/* The call may have brought what an entry waits for, or have made one wait. */
	if (has_unfinished()) {
		keeper_wake();
	}
	pthread_mutex_unlock(&g_lock);
	return verdict;
}
