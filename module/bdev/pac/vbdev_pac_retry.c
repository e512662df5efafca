/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* bdev_pac_retry: whatever makes a volume serve every client again. It runs on the app thread. */

#include "vbdev_pac_volume.h"
#include "vbdev_pac_examine.h"

/* How long to wait for an outage to end. The engine tries its base about twice a second. */
#define OUTAGE_POLLS   50
#define OUTAGE_POLL_US (100 * 1000)

struct retry {
	struct vbdev_pac *pac;
	bool base_fenced;
	/* What to open with instead, or NULL. During the open, these are the volume's former ones.
	 */
	char *key_name;
	char *anchor;
	bool was_offline;
	struct pac_error refusal; /* the one before this call */
	uint64_t repeat_ns;
	pac_done_fn done;
	void *arg;

	struct vbdev_pac_request request;
	struct spdk_poller *timer;
	uint32_t polls;
	bool reopened;
};

static void
retry_end(void *ctx, const struct pac_error *err)
{
	struct retry *retry = ctx;

	if (err == NULL) {
		vbdev_pac_examine_unread();
	}
	retry->done(retry->arg, err);
	free(retry->key_name);
	free(retry->anchor);
	free(retry);
}

static int
retry_refuse_busy(const struct vbdev_pac *pac, struct pac_error *err)
{
	return pac_error_set(err, PAC_E_BUSY, "volume '%s' is still %s: try again",
			     pac->config.name, vbdev_pac_get_phase(pac) ?: "opening");
}

/* Must be called before the open begins. */
static void
retry_await_open(struct retry *retry, pac_done_fn done)
{
	struct vbdev_pac *pac = retry->pac;

	pac->config.opts.base_fenced |= retry->base_fenced;
	pac->config.opts.clients_restarted |= retry->request.clients_restarted;
	pac->retry_done = done;
	pac->retry_arg = retry;
}

/* The volume may have opened read-only again, or may keep its clients out, so ask it again. */
static void
retry_reopened(void *ctx, const struct pac_error *err)
{
	struct retry *retry = ctx;
	struct pac_error closing;

	if (err != NULL || vbdev_pac_check_open(retry->pac, &closing) != 0) {
		retry_end(retry, err ?: &closing);
		return;
	}
	retry->reopened = true;
	vbdev_pac_request_start(retry->pac, &retry->request);
}

static int
retry_reopen(struct retry *retry, struct pac_error *err)
{
	if (vbdev_pac_reopen(retry->pac, err) != 0) {
		return err->code;
	}
	retry_await_open(retry, retry_reopened);
	return 0;
}

static int
retry_poll(void *ctx)
{
	struct retry *retry = ctx;

	spdk_poller_unregister(&retry->timer);
	vbdev_pac_update_request(retry->pac->disk.update, &retry->request);
	return SPDK_POLLER_BUSY;
}

/* Returns 0 if a reopen has begun. A reopen during an outage could drop completed writes. */
static int
retry_stopped(struct retry *retry, struct pac_error *err)
{
	const struct pac_stats *stats = &retry->request.stats;
	struct vbdev_pac *pac = retry->pac;

	if (retry->reopened || stats->waits_for_base) {
		return pac_error_set(err, stats->last_error.code, "volume '%s' is %s %s: %s",
				     pac->config.name,
				     retry->reopened ? "open again, but" : "still",
				     pac_state_name(stats->state), stats->last_error.message);
	}
	if (pac->state != VBDEV_PAC_SERVE || vbdev_pac_get_phase(pac) != NULL) {
		return retry_refuse_busy(pac, err);
	}
	return retry_reopen(retry, err);
}

static void
retry_answered(void *ctx)
{
	struct retry *retry = ctx;
	struct vbdev_pac_request *request = &retry->request;
	struct vbdev_pac *pac = retry->pac;
	struct pac_error *err = &request->err;
	bool reopening = false;

	if (request->stats.waits_for_base && retry->polls++ < OUTAGE_POLLS) {
		retry->timer = SPDK_POLLER_REGISTER(retry_poll, retry, OUTAGE_POLL_US);
		if (retry->timer != NULL) {
			return;
		}
	}
	if (err->code == 0 && request->stats.state != PAC_STATE_ONLINE) {
		reopening = retry_stopped(retry, err) == 0;
	}
	vbdev_pac_request_end(pac, request);
	if (!reopening) {
		retry_end(retry, err->code != 0 ? err : NULL);
	}
}

static void
retry_swap_settings(struct retry *retry)
{
	if (retry->key_name != NULL) {
		PAC_SWAP(retry->pac->config.key_name, retry->key_name);
	}
	if (retry->anchor != NULL) {
		PAC_SWAP(retry->pac->config.anchor, retry->anchor);
	}
}

/* A failure leaves the volume as it was. The call's key or anchor says nothing about its own. */
static void
retry_claimed(void *ctx, const struct pac_error *err)
{
	struct retry *retry = ctx;
	struct vbdev_pac *pac = retry->pac;

	if (err != NULL) {
		retry_swap_settings(retry);
		pac->config.offline |= retry->was_offline && !pac->stopping;
		if (retry->key_name != NULL || retry->anchor != NULL) {
			pac->refusal = retry->refusal.code != 0 ? retry->refusal : pac->refusal;
			pac->repeat_ns = retry->repeat_ns;
			/* The anchor that was tried may have been a memory: one. */
			pac->persistent = true;
		}
	}
	retry_end(retry, err);
}

static int
retry_claim(struct retry *retry, struct pac_error *err)
{
	struct vbdev_pac *pac = retry->pac;

	if (vbdev_pac_watch_bases(pac) != 0) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the call");
	}
	if (pac->missing.code != 0 && retry->key_name == NULL) {
		*err = pac->missing;
		return err->code;
	}
	for (int dev = 0; dev < PAC_DEVS && pac->config.base_names[dev] != NULL; dev++) {
		if (spdk_bdev_get_by_name(pac->config.base_names[dev]) == NULL) {
			return pac_error_set(err, PAC_E_NO_DEVICE,
					     "volume '%s' waits for its base '%s': add that first",
					     pac->config.name, pac->config.base_names[dev]);
		}
	}
	if (vbdev_pac_start_claim(pac) != 0) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the call");
	}
	retry->was_offline = pac->config.offline;
	retry->refusal = pac->refusal;
	retry->repeat_ns = pac->repeat_ns;
	pac->config.offline = false;
	retry_swap_settings(retry);
	retry_await_open(retry, retry_claimed);
	return 0;
}

static int retry_start(struct retry *retry, struct pac_error *err);

/* An open that the volume began by itself has ended. It knew nothing of this call's parameters. */
static void
retry_joined(void *ctx, const struct pac_error *open_err)
{
	struct pac_error err;

	if (open_err != NULL && open_err->code == PAC_E_NO_DEVICE) {
		retry_end(ctx, open_err);
	} else if (retry_start(ctx, &err) != 0) {
		retry_end(ctx, &err);
	}
}

static bool
differs(const char *given, const char *present)
{
	return given != NULL && strcmp(given, present) != 0;
}

static int
retry_start(struct retry *retry, struct pac_error *err)
{
	struct vbdev_pac *pac = retry->pac;
	bool has_bdev = pac->state == VBDEV_PAC_ANNOUNCE || pac->state == VBDEV_PAC_SERVE;

	if (has_bdev && (differs(retry->key_name, pac->config.key_name) ||
			 differs(retry->anchor, pac->config.anchor))) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"volume '%s' has opened with another key_name or anchor: leave "
			"those out, or first call bdev_pac_offline",
			pac->config.name);
	}
	if (vbdev_pac_get_phase(pac) == NULL) {
		vbdev_pac_request_start(pac, &retry->request);
		return 0;
	}
	if (vbdev_pac_awaits_retry(pac)) {
		return pac->shut ? retry_reopen(retry, err) : retry_claim(retry, err);
	}
	if (has_bdev || pac->stopping || pac->create_done != NULL || pac->retry_done != NULL) {
		return retry_refuse_busy(pac, err);
	}
	pac->retry_done = retry_joined;
	pac->retry_arg = retry;
	return 0;
}

void
vbdev_pac_retry(struct vbdev_pac *pac, const struct vbdev_pac_args *args, pac_done_fn done,
		void *arg)
{
	struct retry *retry = calloc(1, sizeof(*retry));
	struct pac_error err;

	pac_error_set(&err, PAC_E_NO_MEMORY, "there is no memory for the call");
	if (retry == NULL) {
		done(arg, &err);
		return;
	}
	retry->pac = pac;
	retry->base_fenced = args->base_fenced;
	retry->done = done;
	retry->arg = arg;
	retry->request.type = VBDEV_PAC_REQUEST_RETRY;
	retry->request.clients_restarted = args->clients_restarted;
	retry->request.done = retry_answered;
	retry->request.ctx = retry;
	if ((args->key_name != NULL && (retry->key_name = strdup(args->key_name)) == NULL) ||
	    (args->anchor != NULL && (retry->anchor = strdup(args->anchor)) == NULL) ||
	    retry_start(retry, &err) != 0) {
		retry_end(retry, &err);
	}
}

bool
vbdev_pac_awaits_retry(const struct vbdev_pac *pac)
{
	return !pac->stopping && pac->reopen.stage == VBDEV_PAC_REOPEN_NONE &&
	       (pac->state == VBDEV_PAC_WAIT || pac->shut);
}

void
vbdev_pac_end_attempt(struct vbdev_pac *pac)
{
	pac_done_fn done = pac->retry_done;

	pac->open_err_time = time(NULL);
	/* By the next attempt, the volume may have had another owner. */
	pac->config.opts.base_fenced = false;
	pac->config.opts.clients_restarted = false;
	pac->retry_done = NULL;
	if (done != NULL) {
		done(pac->retry_arg, pac->open_err.code != 0 ? &pac->open_err : NULL);
	}
}
