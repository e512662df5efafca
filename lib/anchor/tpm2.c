/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * tpm2:INDEX?tcti=TCTI, a record in an NV index of a TPM 2.0.
 *
 * A TPM has neither owners of an index nor compare-and-swap. The owner is whoever holds a lock on
 * this host, named after the TPM's identity and the index, and a swap reads, compares and writes
 * under it. A record takes one NV write, which is durable once it can be read.
 *
 * Each command that changes the TPM leaves a state from which the same call goes on. So a call
 * gets through power cuts, and through a rate limit that admits one change at a time.
 *
 * A load cannot be verified, because the secret is not known yet. The read of a swap is, and a
 * volume swaps before it serves I/O. So an old record does not open it, whether it was replayed on
 * the bus or put into an index of the same shape by the TPM's owner.
 */

#include "anchor/store.h"
#include "anchor/tpm2_index.h"
#include "util/util.h"

#include <unistd.h>

#define NS_PER_US      1000ULL
#define NS_PER_MS      1000000ULL
#define FIRST_PAUSE_US 10000
#define MAX_PAUSE_US   500000

/* Belongs to the anchor's thread. */
struct tpm2_store {
	struct pac_tpm2_uri uri;
	/* How long a call waits for a busy TPM. */
	uint64_t patience_ns;
	/* Holds the lock on the index of the TPM with that id, or is -1. */
	int lock_fd;
	char lock_id[PAC_TPM2_ID_SIZE];
};

typedef int (*tpm2_step_fn)(struct tpm2_store *tpm, struct pac_tpm2_index *index,
			    struct pac_anchor_call *call);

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
	/* Half, so that the volume hears the reason before it gives up. */
	tpm->patience_ns = opts->timeout_ms * NS_PER_MS / 2;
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
tpm2_attempt(struct tpm2_store *tpm, struct pac_tpm2_link *link, struct pac_anchor_call *call,
	     tpm2_step_fn step, uint64_t deadline)
{
	struct pac_tpm2_index index;
	int rc = pac_tpm2_link_open(link, &tpm->uri, &call->error);

	rc = rc ?: tpm2_lock(tpm, link);
	rc = rc ?: pac_tpm2_link_take_turn(link, deadline);
	rc = rc ?: pac_tpm2_index_find(&index, link);
	rc = rc ?: step(tpm, &index, call);
	pac_tpm2_link_close(link);
	return rc;
}

static int
tpm2_call(struct tpm2_store *tpm, struct pac_anchor_call *call, tpm2_step_fn step)
{
	uint64_t deadline = pac_clock_ns() + tpm->patience_ns;
	uint32_t pause_us = FIRST_PAUSE_US;
	bool was_owner = tpm->lock_fd >= 0;
	struct pac_tpm2_link link;
	int rc;

	while ((rc = tpm2_attempt(tpm, &link, call, step, deadline)) == PAC_E_ANCHOR_DOWN &&
	       pac_tpm2_link_should_retry(&link) &&
	       pac_clock_ns() + pause_us * NS_PER_US < deadline) {
		usleep(pause_us);
		pause_us = PAC_MIN(2 * pause_us, MAX_PAUSE_US);
	}
	if (rc == 0) {
		call->error = (struct pac_error){};
	} else if (!was_owner) {
		tpm2_unlock(tpm);
	}
	return rc;
}

static int
tpm2_refuse(const struct tpm2_store *tpm, struct pac_anchor_call *call, int code, const char *why)
{
	return pac_error_set(&call->error, code, "The NV index %#x of the TPM at %s %s",
			     tpm->uri.index, tpm->uri.tcti, why);
}

static int
tpm2_refuse_unexpected(const struct tpm2_store *tpm, struct pac_anchor_call *call)
{
	if (call->type == PAC_ANCHOR_SWAP && call->create) {
		return tpm2_refuse(tpm, call, PAC_E_IN_USE,
				   "exists already. Name an index that is not defined.");
	}
	return tpm2_refuse(
		tpm, call, PAC_E_IN_USE,
		"was removed or overwritten while its volume was open. Find out by what, "
		"then close the volume and open it with its latest anchor.");
}

static bool
records_equal(const uint8_t *a, const uint8_t *b)
{
	return memcmp(a, b, PAC_ANCHOR_SIZE) == 0;
}

static int
step_load(struct tpm2_store *tpm, struct pac_tpm2_index *index, struct pac_anchor_call *call)
{
	switch (index->state) {
	case PAC_TPM2_WRITTEN:
		return pac_tpm2_index_read(index, call->record);
	case PAC_TPM2_FOREIGN:
		return tpm2_refuse(
			tpm, call, PAC_E_ANCHOR_DAMAGED,
			"is not an anchor: its size or attributes are another program's. "
			"Check the index. For a new volume, name one that is not defined.");
	default:
		return tpm2_refuse(
			tpm, call, PAC_E_ANCHOR_MISSING,
			"holds no record. Check the index and the tcti, and whether the TPM "
			"was cleared. A new volume needs format.");
	}
}

static int
swap_with_new_secret(struct pac_tpm2_index *index, const struct pac_anchor_call *call)
{
	int rc = pac_tpm2_index_change_secret(index, call->secret);

	return rc ?: pac_tpm2_index_write(index, call->record);
}

static int
swap_absent(struct pac_tpm2_index *index, const struct pac_anchor_call *call)
{
	int rc = pac_tpm2_index_define(index, call->secret);

	return rc ?: pac_tpm2_index_write(index, call->record);
}

/* A create was cut short: this one, or one with another secret. */
static int
swap_blank(struct pac_tpm2_index *index, const struct pac_anchor_call *call)
{
	int rc = pac_tpm2_index_use_secret(index, call->secret);

	rc = rc ?: pac_tpm2_index_write(index, call->record);
	return rc == PAC_E_ANCHOR_FOREIGN ? swap_with_new_secret(index, call) : rc;
}

static int
swap_written(struct tpm2_store *tpm, struct pac_tpm2_index *index, struct pac_anchor_call *call)
{
	uint8_t found[PAC_ANCHOR_SIZE];
	int access = pac_tpm2_index_use_secret(index, call->secret);
	int rc;

	access = access ?: pac_tpm2_index_read_verified(index, found);
	if (access == 0 && records_equal(found, call->record)) {
		return 0;
	}
	/* Under another secret, only what the index holds can tell a rival from a lost secret. */
	rc = access == PAC_E_ANCHOR_FOREIGN ? pac_tpm2_index_read(index, found) : access;
	if (rc != 0) {
		return rc;
	}
	if (call->create || !records_equal(found, call->expected)) {
		return tpm2_refuse_unexpected(tpm, call);
	}
	if (access == 0) {
		return pac_tpm2_index_write(index, call->record);
	}
	return call->new_secret ? swap_with_new_secret(index, call) : access;
}

static int
step_swap(struct tpm2_store *tpm, struct pac_tpm2_index *index, struct pac_anchor_call *call)
{
	if (index->state == PAC_TPM2_WRITTEN) {
		return swap_written(tpm, index, call);
	}
	if (!call->create || index->state == PAC_TPM2_FOREIGN) {
		return tpm2_refuse_unexpected(tpm, call);
	}
	return index->state == PAC_TPM2_ABSENT ? swap_absent(index, call) : swap_blank(index, call);
}

static int
step_remove(struct tpm2_store *tpm, struct pac_tpm2_index *index, struct pac_anchor_call *call)
{
	uint8_t found[PAC_ANCHOR_SIZE];
	int rc;

	switch (index->state) {
	case PAC_TPM2_ABSENT:
		return 0;
	case PAC_TPM2_BLANK:
		return pac_tpm2_index_undefine(index);
	case PAC_TPM2_WRITTEN:
		rc = pac_tpm2_index_read(index, found);
		if (rc != 0 || records_equal(found, call->expected)) {
			return rc ?: pac_tpm2_index_undefine(index);
		}
		return tpm2_refuse_unexpected(tpm, call);
	default:
		return tpm2_refuse_unexpected(tpm, call);
	}
}

static int
tpm2_load(void *store, struct pac_anchor_call *call)
{
	return tpm2_call(store, call, step_load);
}

static int
tpm2_swap(void *store, struct pac_anchor_call *call)
{
	return tpm2_call(store, call, step_swap);
}

static int
tpm2_remove(void *store, struct pac_anchor_call *call)
{
	int rc = tpm2_call(store, call, step_remove);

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
	.swap = tpm2_swap,
	.remove = tpm2_remove,
	.destroy = tpm2_destroy,
};
