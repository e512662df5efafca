/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "keeper_state.h"
#include "../common/client.h"
#include "config_file.h"
#include "restore.h"
#include "track.h"

#include "spdk/init.h"
#include "spdk/rpc.h"
#include "spdk/string.h"

#include "util/util.h"

#include "../../module/bdev/pac/vbdev_pac_log.h"

#include <sys/eventfd.h>

/* How long the start waits for things to settle. A disk may never answer. */
#define START_PATIENCE_MS 50000

#define BUSY_PERIOD_MS 2
#define IDLE_PERIOD_MS 200

struct tgt_keeper g_keeper = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.entries = TAILQ_HEAD_INITIALIZER(g_keeper.entries),
	.calls = TAILQ_HEAD_INITIALIZER(g_keeper.calls),
};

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

void
tgt_keeper_expect_start(void)
{
	phase_set(PHASE_STARTING);
}

bool
tgt_keeper_await_ready(void)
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

bool
tgt_keeper_has_unfinished(void)
{
	const struct tgt_entry *entry;

	TAILQ_FOREACH(entry, &g_keeper.entries, link) {
		if (tgt_entry_is_unfinished(entry)) {
			return true;
		}
	}
	return false;
}

/* Bring the entries and the kept file up to date. There must be such a file. */
static int
record(struct pac_error *err)
{
	int rc = tgt_track_refresh(&g_keeper.entries, &g_keeper.calls, true, err);

	return rc ?: tgt_config_write(g_keeper.kept_path, &g_keeper.entries, err);
}

static void
record_unasked(void)
{
	struct pac_error err;

	if (g_keeper.kept_path != NULL && record(&err) != 0 && !tgt_client_has_stopped()) {
		VBDEV_PAC_ERRLOG("the config is not saved: %s", err.message);
	}
}

void
tgt_keeper_settle(uint64_t patience_ms, const char *opening)
{
	uint64_t end = pac_clock_ms() + patience_ms;
	enum tgt_progress progress;

	while ((progress = tgt_restore_pass(&g_keeper.entries, opening, g_keeper.kept_path)) !=
		       TGT_PROGRESS_NONE &&
	       pac_clock_ms() < end) {
		pthread_mutex_unlock(&g_keeper.lock);
		poll(NULL, 0, progress == TGT_PROGRESS_EXPECTED ? BUSY_PERIOD_MS : 0);
		pthread_mutex_lock(&g_keeper.lock);
	}
}

/* A parameter that the module does not take is a fault of the config, as bad syntax is. */
static bool
config_is_faulty(void)
{
	const struct tgt_entry *entry;

	TAILQ_FOREACH(entry, &g_keeper.entries, link) {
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
	pthread_mutex_lock(&g_keeper.lock);
	tgt_keeper_settle(START_PATIENCE_MS, NULL);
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
			      tgt_keeper_has_unfinished()   ? IDLE_PERIOD_MS :
							      -1;
		bool woken;

		pthread_mutex_unlock(&g_keeper.lock);
		woken = poll(&wakeup, 1, timeout) == 1 && eventfd_read(g_wakeup, &count) == 0;
		pthread_mutex_lock(&g_keeper.lock);
		if (woken || progress == TGT_PROGRESS_MADE) {
			record_unasked();
		}
		progress = tgt_restore_pass(&g_keeper.entries, NULL, g_keeper.kept_path);
	}
	pthread_mutex_unlock(&g_keeper.lock);
	return NULL;
}

void
tgt_keeper_wake(void)
{
	eventfd_write(g_wakeup, 1);
}

void
tgt_keeper_start(void)
{
	phase_set(PHASE_STARTING);
	tgt_keeper_wake();
}

bool
tgt_keeper_stop(void)
{
	tgt_client_stop();
	if (pthread_mutex_trylock(&g_keeper.lock) != 0) {
		return false;
	}
	pthread_mutex_unlock(&g_keeper.lock);
	return true;
}

static int
keeper_save(struct pac_error *err)
{
	struct pac_error cause;
	int rc;

	pthread_mutex_lock(&g_keeper.lock);
	rc = record(&cause);
	pthread_mutex_unlock(&g_keeper.lock);
	return rc == 0 ? 0 :
			 pac_error_set(err, rc, "the config cannot be saved: %s", cause.message);
}

static const struct vbdev_pac_app_ops g_app_ops = {
	.config_changed = tgt_keeper_wake,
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

	TAILQ_FOREACH(entry, &g_keeper.entries, link) {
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
		g_keeper.kept_path = realpath(kept_path, NULL) ?: strdup(kept_path);
		vbdev_pac_set_app_ops(&g_app_ops);
	}
	if (g_path != NULL &&
	    ((g_keeper.kept_path != NULL ?
		      tgt_config_read_kept(g_keeper.kept_path, &g_keeper.entries, err) :
		      tgt_config_read(g_path, &g_keeper.entries, err)) ||
	     entries_sort_out(opts->json_config_ignore_errors, err))) {
		return err->code;
	}
	g_startup = tgt_config_format(&g_keeper.entries, is_done);
	if (g_startup == NULL || (kept_path != NULL && g_keeper.kept_path == NULL)) {
		return tgt_config_no_memory(err);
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
