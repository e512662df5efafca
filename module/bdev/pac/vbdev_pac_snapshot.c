/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_volume.h"
#include "vbdev_pac_credentials.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_worker.h"

#include "spdk/util.h"

#define ANCHOR_POLL_US 500

struct job;
typedef void (*job_answer_fn)(struct job *job, const struct pac_anchor_call *outcome);

/* A bdev_pac_freeze that has not been answered. It holds the volume. */
struct job {
	struct vbdev_pac *pac;
	uint32_t timeout_ms;
	struct pac_anchor *anchor;
	struct pac_anchor_call removal; /* undoes the store */
	struct pac_error err;

	/* An anchor may never answer, so a poller waits for it, and can give up. */
	struct spdk_poller *poller;
	job_answer_fn answered; /* NULL unless a call is outstanding */
	const struct pac_anchor_call *outcome; /* stored with release, taken with acquire */
	uint64_t patience_end_ns;
};

static void
snapshot_answer(struct vbdev_pac_snapshot *snapshot, const struct pac_error *err)
{
	snapshot->done(snapshot->arg, err != NULL && err->code != 0 ? err : NULL);
}

static void
job_end(void *ctx, const struct pac_error *ignored)
{
	struct job *job = ctx;
	struct vbdev_pac *pac = job->pac;

	if (job->err.code == 0) {
		VBDEV_PAC_NOTICELOG("%s: frozen for a snapshot, for %" PRIu32 " ms at most",
				    pac->config.name, job->timeout_ms);
	}
	pac->snapshot.state =
		job->err.code == 0 ? VBDEV_PAC_SNAPSHOT_FROZEN : VBDEV_PAC_SNAPSHOT_NONE;
	snapshot_answer(&pac->snapshot, &job->err);
	free(job);
	vbdev_pac_resume(pac);
}

static void
job_anchor_freed(void *ctx)
{
	struct job *job = ctx;

	if (job->err.code != 0 && job->pac->snapshot.ticket != 0) {
		vbdev_pac_thaw(job->pac, job->pac->snapshot.ticket, job_end, job);
	} else {
		job_end(job, NULL);
	}
}

/* On a worker: a store may block while it closes its connection or its file. */
static void
job_free_anchor(void *ctx)
{
	struct job *job = ctx;

	pac_anchor_release(job->anchor);
}

/* A lease that could not be given up runs out by itself, and keeps no reader out meanwhile. */
static void
job_let_go(struct job *job, const struct pac_anchor_call *ignored)
{
	spdk_poller_unregister(&job->poller);
	vbdev_pac_run_on_worker(job_free_anchor, job_anchor_freed, job);
}

/* On the anchor's thread. */
static void
job_anchor_done(void *ctx, const struct pac_anchor_call *outcome)
{
	struct job *job = ctx;

	__atomic_store_n(&job->outcome, outcome, __ATOMIC_RELEASE);
}

static void
job_call(struct job *job, const struct pac_anchor_call *call, job_answer_fn answered)
{
	job->answered = answered;
	job->outcome = NULL;
	job->patience_end_ns = pac_clock_ns() + job->pac->config.opts.anchor_timeout_ms *
							(SPDK_SEC_TO_NSEC / SPDK_SEC_TO_MSEC);
	pac_anchor_submit(job->anchor, call, job_anchor_done, job);
}

static int
job_poll(void *ctx)
{
	struct job *job = ctx;
	const struct pac_anchor_call *outcome = __atomic_load_n(&job->outcome, __ATOMIC_ACQUIRE);
	job_answer_fn answered = job->answered;

	if (answered == NULL) {
		return SPDK_POLLER_IDLE;
	}
	if (outcome != NULL) {
		job->answered = NULL;
		answered(job, outcome);
	} else if (job->pac->stopping) {
		vbdev_pac_check_open(job->pac, &job->err);
		job_let_go(job, NULL);
	} else if (pac_clock_ns() >= job->patience_end_ns) {
		pac_error_set(&job->err, PAC_E_ANCHOR_DOWN,
			      "snapshot_anchor has not answered within %" PRIu32
			      " ms: fix its store, then freeze again with a new anchor",
			      job->pac->config.opts.anchor_timeout_ms);
		job_let_go(job, NULL);
	} else {
		return SPDK_POLLER_IDLE;
	}
	return SPDK_POLLER_BUSY;
}

static void
job_release(struct job *job, const struct pac_anchor_call *ignored)
{
	job_call(job, &(struct pac_anchor_call){ .type = PAC_ANCHOR_RELEASE }, job_let_go);
}

static void
job_blame_anchor(struct job *job, const struct pac_error *cause)
{
	bool taken = cause->code == 0 || cause->code == PAC_E_IN_USE ||
		     cause->code == PAC_E_ANCHOR_DAMAGED;

	if (taken) {
		pac_error_set(&job->err, PAC_E_ANCHOR_TAKEN,
			      "snapshot_anchor exists already, and is left as it is: give each "
			      "snapshot a new anchor");
	} else {
		pac_error_set(&job->err, cause->code, "snapshot_anchor cannot be used: %s",
			      cause->message);
	}
}

static void
job_stored(struct job *job, const struct pac_anchor_call *outcome)
{
	if (outcome->error.code != 0) {
		job_blame_anchor(job, &outcome->error);
		job_let_go(job, NULL);
		return;
	}
	if (outcome->warned) {
		VBDEV_PAC_NOTICELOG("%s: snapshot_anchor: %s", job->pac->config.name,
				    outcome->error.message);
	}
	/* It is too late to copy the bases, so the record would only block the anchor's name. */
	if (vbdev_pac_check_frozen(job->pac, job->pac->snapshot.ticket, &job->err) != 0) {
		job_call(job, &job->removal, job_release);
	} else {
		job_release(job, NULL);
	}
}

static void
job_frozen(void *ctx, uint64_t ticket, const struct pac_freeze *freeze, const struct pac_error *err)
{
	struct job *job = ctx;

	if (err != NULL) {
		job->err = *err;
		job_let_go(job, NULL);
		return;
	}
	job->pac->snapshot.ticket = ticket;
	job->removal.type = PAC_ANCHOR_REMOVE;
	memcpy(job->removal.expected, freeze->store.record, PAC_ANCHOR_SIZE);
	job_call(job, &freeze->store, job_stored);
}

static void
job_peeked(struct job *job, const struct pac_anchor_call *outcome)
{
	if (outcome->error.code != PAC_E_ANCHOR_MISSING) {
		job_blame_anchor(job, &outcome->error);
	} else if (vbdev_pac_freeze(job->pac, job->timeout_ms, job_frozen, job, &job->err) == 0) {
		return;
	}
	job_let_go(job, NULL);
}

static int
snapshot_check_idle(const struct vbdev_pac *pac, struct pac_error *err)
{
	bool freezing = pac->snapshot.state == VBDEV_PAC_SNAPSHOT_FREEZING;

	if (freezing || pac->snapshot.state == VBDEV_PAC_SNAPSHOT_THAWING) {
		return pac_error_set(err, PAC_E_BUSY, "volume '%s' is still being %s: try again",
				     pac->config.name, freezing ? "frozen" : "thawed");
	}
	return 0;
}

static int
snapshot_check(const struct vbdev_pac *pac, const char *anchor, uint32_t timeout_ms,
	       struct pac_error *err)
{
	if (timeout_ms < 1 || timeout_ms > VBDEV_PAC_MAX_FREEZE_MS) {
		return pac_error_set(err, PAC_E_INVALID,
				     "timeout_ms is %" PRIu32 ", but must be from 1 to %d",
				     timeout_ms, VBDEV_PAC_MAX_FREEZE_MS);
	}
	if (strcmp(anchor, pac->config.anchor) == 0) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"snapshot_anchor is the volume's own anchor: give the snapshot a new one");
	}
	if (vbdev_pac_check_open(pac, err) != 0 || snapshot_check_idle(pac, err) != 0) {
		return err->code;
	}
	return vbdev_pac_check_thawed(pac, err);
}

static int
job_start(struct vbdev_pac *pac, const char *anchor, uint32_t timeout_ms, struct pac_error *err)
{
	struct job *job = calloc(1, sizeof(*job));
	char *uri = strdup(anchor);

	if (job == NULL || uri == NULL ||
	    (job->poller = SPDK_POLLER_REGISTER(job_poll, job, ANCHOR_POLL_US)) == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the call");
		goto fail;
	}
	job->anchor = vbdev_pac_snapshot_anchor_create(&pac->config, "snapshot_anchor", uri, err);
	if (job->anchor == NULL) {
		spdk_poller_unregister(&job->poller);
		goto fail;
	}
	free(pac->snapshot.anchor);
	pac->snapshot = (struct vbdev_pac_snapshot){
		.state = VBDEV_PAC_SNAPSHOT_FREEZING,
		.anchor = uri,
		.ambiguous = pac->snapshot.state == VBDEV_PAC_SNAPSHOT_FROZEN,
	};
	pac->holds++;
	job->pac = pac;
	job->timeout_ms = timeout_ms;
	/* No write waits for an anchor that is out of reach, or taken. */
	job_call(job, &(struct pac_anchor_call){ .type = PAC_ANCHOR_PEEK }, job_peeked);
	return 0;
fail:
	free(uri);
	free(job);
	return err->code;
}

void
vbdev_pac_snapshot_begin(struct vbdev_pac *pac, const char *anchor, uint32_t timeout_ms,
			 pac_done_fn done, void *arg)
{
	struct pac_error err;

	if (snapshot_check(pac, anchor, timeout_ms, &err) != 0 ||
	    job_start(pac, anchor, timeout_ms, &err) != 0) {
		done(arg, &err);
		return;
	}
	pac->snapshot.done = done;
	pac->snapshot.arg = arg;
}

static void
snapshot_thawed(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac *pac = ctx;

	if (err == NULL) {
		VBDEV_PAC_NOTICELOG("%s: thawed", pac->config.name);
	} else {
		pac->snapshot.outcome = *err;
	}
	if (err == NULL && pac->snapshot.ambiguous) {
		pac_error_set(
			&pac->snapshot.outcome, PAC_E_THAWED,
			"a thaw without snapshot_anchor, which may have been another caller's, "
			"has ended the freeze, so a copy of the base may not open: delete it "
			"and its anchor, and freeze again");
	}
	pac->snapshot.state = VBDEV_PAC_SNAPSHOT_THAWED;
	snapshot_answer(&pac->snapshot, err);
}

static int
snapshot_check_end(const struct vbdev_pac *pac, const char *anchor, struct pac_error *err)
{
	const struct vbdev_pac_snapshot *snapshot = &pac->snapshot;

	if (anchor != NULL && snapshot->anchor != NULL && strcmp(anchor, snapshot->anchor) != 0) {
		return pac_error_set(
			err, PAC_E_THAWED,
			"the volume's latest freeze is for another snapshot_anchor, so a copy of "
			"the base may not open: delete it and its anchor, and freeze again");
	}
	if (snapshot->state == VBDEV_PAC_SNAPSHOT_NONE) {
		return pac_error_set(err, PAC_E_INVALID,
				     "volume '%s' has no freeze to end, so a copy of its base may "
				     "not open: call bdev_pac_freeze first",
				     pac->config.name);
	}
	return snapshot_check_idle(pac, err);
}

void
vbdev_pac_snapshot_end(struct vbdev_pac *pac, const char *anchor, pac_done_fn done, void *arg)
{
	struct vbdev_pac_snapshot *snapshot = &pac->snapshot;
	struct pac_error err;

	if (snapshot_check_end(pac, anchor, &err) != 0) {
		done(arg, &err);
		return;
	}
	snapshot->done = done;
	snapshot->arg = arg;
	if (snapshot->state == VBDEV_PAC_SNAPSHOT_THAWED) {
		snapshot_answer(snapshot, &snapshot->outcome);
		return;
	}
	snapshot->ambiguous &= anchor == NULL;
	snapshot->state = VBDEV_PAC_SNAPSHOT_THAWING;
	vbdev_pac_thaw(pac, snapshot->ticket, snapshot_thawed, pac);
}
