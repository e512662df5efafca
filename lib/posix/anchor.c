/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "posix/anchor.h"

#include "util/timeout.h"

#define NS_PER_S 1000000000ULL

int
pac_posix_anchor_open(struct pac_posix_anchor *anchor, const char *uri,
		      const struct pac_options *opts, struct pac_error *err)
{
	const struct pac_anchor_opts anchor_opts = { .lease_ms = opts->lease_ms,
						     .timeout_ms = opts->anchor_timeout_ms };
	struct pac_anchor *store = pac_anchor_create(uri, &anchor_opts, err);

	if (store == NULL) {
		return err->code;
	}
	if (!pac_anchor_is_persistent(store)) {
		pac_anchor_release(store);
		return pac_error_set(err, PAC_E_INVALID,
				     "the anchor '%s' would end with this command, and the volume "
				     "with it: name a file:, tpm2: or etcd:// anchor",
				     uri);
	}
	*anchor =
		(struct pac_posix_anchor){ .store = store,
					   .timeout_ns = opts->anchor_timeout_ms * PAC_NS_PER_MS };
	sem_init(&anchor->answered, 0, 0);
	return 0;
}

void
pac_posix_anchor_give(struct pac_posix_anchor *anchor, const uint8_t record[PAC_ANCHOR_SIZE])
{
	*anchor = (struct pac_posix_anchor){};
	memcpy(anchor->given.record, record, PAC_ANCHOR_SIZE);
	sem_init(&anchor->answered, 0, 0);
}

void
pac_posix_anchor_close(struct pac_posix_anchor *anchor)
{
	struct pac_anchor_call release = { .type = PAC_ANCHOR_RELEASE };
	struct pac_error ignored;

	if (anchor->store == NULL) {
		return;
	}
	/* If this fails, the lease runs out by itself. */
	pac_posix_anchor_call(anchor, &release, &ignored);
	pac_anchor_release(anchor->store);
	sem_destroy(&anchor->answered);
	anchor->store = NULL;
}

static void
anchor_answered(void *arg, const struct pac_anchor_call *outcome)
{
	struct pac_posix_anchor *anchor = arg;

	anchor->outcome = outcome;
	sem_post(&anchor->answered);
}

void
pac_posix_anchor_start(struct pac_posix_anchor *anchor, const struct pac_anchor_call *call)
{
	anchor->outstanding = true;
	if (anchor->store != NULL) {
		pac_anchor_submit(anchor->store, call, anchor_answered, anchor);
		return;
	}
	anchor->given.type = call->type;
	anchor->given.error = (struct pac_error){};
	if (call->type != PAC_ANCHOR_PEEK && call->type != PAC_ANCHOR_VERIFY) {
		pac_error_set(&anchor->given.error, PAC_E_SNAPSHOT,
			      "the record is not a snapshot's");
	}
	anchor_answered(anchor, &anchor->given);
}

const struct pac_anchor_call *
pac_posix_anchor_wait(struct pac_posix_anchor *anchor, uint64_t deadline)
{
	uint64_t now = pac_clock_ns();
	struct timespec until;
	int rc;

	if (deadline <= now) {
		rc = sem_trywait(&anchor->answered);
	} else {
		clock_gettime(CLOCK_MONOTONIC, &until);
		until.tv_nsec += PAC_MIN(deadline - now, NS_PER_S);
		until.tv_sec += until.tv_nsec / NS_PER_S;
		until.tv_nsec %= NS_PER_S;
		rc = sem_clockwait(&anchor->answered, CLOCK_MONOTONIC, &until);
	}
	if (rc != 0) {
		return NULL;
	}
	anchor->outstanding = false;
	return anchor->outcome;
}

int
pac_posix_anchor_call(struct pac_posix_anchor *anchor, struct pac_anchor_call *call,
		      struct pac_error *err)
{
	struct pac_timeout timeout = pac_timeout_begin(pac_clock_ns(), anchor->timeout_ns);
	const struct pac_anchor_call *outcome = NULL;

	/* An earlier call that is still outstanding has timed out, and no other can start. */
	if (!anchor->outstanding) {
		pac_posix_anchor_start(anchor, call);
		do {
			outcome = pac_posix_anchor_wait(anchor, pac_timeout_next(&timeout));
			pac_timeout_look(&timeout, pac_clock_ns(), 0);
		} while (outcome == NULL && timeout.left > 0);
	}
	if (outcome == NULL) {
		return pac_error_set_parameter(
			err, PAC_E_ANCHOR_DOWN, "anchor_timeout_ms",
			"the anchor did not answer within --anchor-timeout-ms: check its store, "
			"then try again");
	}
	memcpy(call->record, outcome->record, sizeof(call->record));
	call->guarded = outcome->guarded;
	call->claimed = outcome->claimed;
	*err = outcome->error;
	return err->code;
}
