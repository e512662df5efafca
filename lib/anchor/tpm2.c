/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * tpm2:INDEX?tcti=TCTI, a record in an NV index of a TPM 2.0.
 *
 * A TPM's index has no owner. The owner is whoever holds a lock on this host, named after the
 * TPM's identity and the index. A swap reads, compares and writes, and tpm2_index.h tells why
 * nothing can come in between. A record takes one NV write, which is durable once it can be read.
 *
 * A peek, and the verify that follows one, take no such lock. They only wait for their turn at the
 * TPM, as every call does.
 */

#include "anchor/store.h"
#include "anchor/tpm2_steps.h"
#include "util/util.h"

#include <unistd.h>

#define NS_PER_US      1000ULL
#define FIRST_PAUSE_US 10000
#define MAX_PAUSE_US   500000
/* How often a step is repeated within one turn, when another program's command has spoilt it. */
#define TRIES_PER_TURN 8

/* Belongs to the anchor's thread. */
struct tpm2_store {
	struct pac_tpm2_uri uri;
	/* How long a call waits for a busy TPM. */
	uint64_t patience_ns;
	/* Holds the lock on the index of the TPM with that id, or is -1. */
	int lock_fd;
	char lock_id[PAC_TPM2_ID_SIZE];
	/* The name of that TPM's salt key. It is empty until a swap has succeeded there. */
	TPM2B_NAME salt_name;
};

static void *
tpm2_create(const char *address, const struct pac_anchor_opts *opts, struct pac_error *err)
{
	struct tpm2_store *tpm = calloc(1, sizeof(*tpm));

	if (tpm == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "There is no memory for the anchor.");
		return NULL;
	}
	if (pac_tpm2_uri_parse(&tpm->uri, address, err) != 0) {
		free(tpm);
		return NULL;
	}
	/* Wait half of the timeout, so that the volume learns the reason before it gives up. */
	tpm->patience_ns = opts->timeout_ms * PAC_NS_PER_MS / 2;
	tpm->lock_fd = -1;
	return tpm;
}

static void
tpm2_unlock(struct tpm2_store *tpm)
{
	if (tpm->lock_fd >= 0) {
		close(tpm->lock_fd);
		tpm->lock_fd = -1;
	}
	tpm->salt_name.size = 0;
}

static void
tpm2_destroy(void *store)
{
	tpm2_unlock(store);
	free(store);
}

/* Own the index of the TPM that answers now, which need not be the one that answered before. */
static int
tpm2_lock(struct tpm2_store *tpm, struct pac_tpm2_link *link)
{
	if (tpm->lock_fd >= 0 && strcmp(tpm->lock_id, link->id) == 0) {
		return 0;
	}
	tpm2_unlock(tpm);
	strcpy(tpm->lock_id, link->id);
	return pac_tpm2_link_lock_index(link, &tpm->lock_fd);
}

static int
tpm2_step(struct tpm2_store *tpm, struct pac_tpm2_link *link, struct pac_anchor_call *call,
	  pac_tpm2_step_fn *step)
{
	struct pac_tpm2_index index;
	int rc, tries = 0;

	do {
		link->failure = TSS2_RC_SUCCESS;
		rc = pac_tpm2_index_find(&index, link);
		rc = rc ?: step(&index, call, &tpm->salt_name);
	} while (rc != 0 && link->failure == TPM2_RC_EXCLUSIVE && ++tries < TRIES_PER_TURN);
	return rc;
}

static bool
tpm2_needs_lock(const struct tpm2_store *tpm, const struct pac_anchor_call *call)
{
	return call->type == PAC_ANCHOR_VERIFY ? tpm->lock_fd >= 0 : call->type != PAC_ANCHOR_PEEK;
}

static int
tpm2_attempt(struct tpm2_store *tpm, struct pac_tpm2_link *link, struct pac_anchor_call *call,
	     pac_tpm2_step_fn *step, struct pac_timeout *patience)
{
	int rc = pac_tpm2_link_open(link, &tpm->uri, &call->error);

	if (rc == 0 && tpm2_needs_lock(tpm, call)) {
		rc = tpm2_lock(tpm, link);
	}
	rc = rc ?: pac_tpm2_link_take_turn(link, patience);
	rc = rc ?: tpm2_step(tpm, link, call, step);
	pac_tpm2_link_close(link);
	return rc;
}

static int
tpm2_call(struct tpm2_store *tpm, struct pac_anchor_call *call, pac_tpm2_step_fn *step)
{
	struct pac_timeout patience = pac_timeout_begin(pac_clock_ns(), tpm->patience_ns);
	uint32_t pause_us = FIRST_PAUSE_US;
	bool was_owner = tpm->lock_fd >= 0;
	struct pac_tpm2_link link;
	int rc;

	while ((rc = tpm2_attempt(tpm, &link, call, step, &patience)) == PAC_E_ANCHOR_DOWN &&
	       pac_tpm2_link_should_retry(&link)) {
		pac_timeout_look(&patience, pac_clock_ns(), 0);
		if (patience.left <= pause_us * NS_PER_US) {
			break;
		}
		usleep(pause_us);
		pac_timeout_look(&patience, pac_clock_ns(), pause_us * NS_PER_US);
		pause_us = PAC_MIN(2 * pause_us, MAX_PAUSE_US);
	}
	if (rc != 0 && !was_owner) {
		tpm2_unlock(tpm);
	}
	return rc;
}

static int
tpm2_load(void *store, struct pac_anchor_call *call)
{
	return tpm2_call(store, call, pac_tpm2_step_load);
}

static int
tpm2_verify(void *store, struct pac_anchor_call *call)
{
	return tpm2_call(store, call, pac_tpm2_step_verify);
}

static int
tpm2_swap(void *store, struct pac_anchor_call *call)
{
	return tpm2_call(store, call, pac_tpm2_step_swap);
}

static int
tpm2_restore(void *store, struct pac_anchor_call *call)
{
	return tpm2_call(store, call, pac_tpm2_step_restore);
}

static int
tpm2_remove(void *store, struct pac_anchor_call *call)
{
	int rc = tpm2_call(store, call, pac_tpm2_step_remove);

	if (rc == 0) {
		tpm2_unlock(store);
	}
	return rc;
}

const struct pac_anchor_store_ops pac_anchor_tpm2_ops = {
	.scheme = "tpm2:",
	.persistent = true,
	.create = tpm2_create,
	.load = tpm2_load,
	.peek = tpm2_load,
	.verify = tpm2_verify,
	.swap = tpm2_swap,
	.restore = tpm2_restore,
	.remove = tpm2_remove,
	.destroy = tpm2_destroy,
};
