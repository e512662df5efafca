/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Anchor calls that wait for their outcome. A test's record is one byte value, repeated. */

#ifndef PAC_UT_ANCHOR_CALLS_H
#define PAC_UT_ANCHOR_CALLS_H

#include "ut.h"
#include "anchor/anchor.h"

#include <semaphore.h>

/* As the expected record: create. */
#define NONE (-1)

static const struct pac_anchor_opts g_opts = { .lease_ms = 4000, .timeout_ms = 20000 };

/* The outcome of the latest call. */
static struct pac_anchor_call g_outcome;

static inline struct pac_anchor *
anchor_create(const char *uri)
{
	struct pac_error err;
	struct pac_anchor *anchor = pac_anchor_create(uri, &g_opts, &err);

	UT_REQUIRE(anchor != NULL);
	return anchor;
}

static inline void
anchor_done(void *semaphore, const struct pac_anchor_call *outcome)
{
	g_outcome = *outcome;
	sem_post(semaphore);
}

static inline int
anchor_call(struct pac_anchor *anchor, const struct pac_anchor_call *call)
{
	sem_t done;

	sem_init(&done, 0, 0);
	pac_anchor_submit(anchor, call, anchor_done, &done);
	sem_wait(&done);
	sem_destroy(&done);
	CU_ASSERT((g_outcome.error.code == 0) == (g_outcome.error.message[0] == '\0'));
	return g_outcome.error.code;
}

/* Returns the record's value, or the error code. */
static inline int
anchor_read(struct pac_anchor *anchor, enum pac_anchor_call_type type)
{
	struct pac_anchor_call call = { .type = type };
	int rc = anchor_call(anchor, &call);

	if (rc != 0) {
		return rc;
	}
	CU_ASSERT(memcmp(g_outcome.record, g_outcome.record + 1, PAC_ANCHOR_SIZE - 1) == 0);
	return g_outcome.record[0];
}

static inline int
anchor_load(struct pac_anchor *anchor)
{
	return anchor_read(anchor, PAC_ANCHOR_LOAD);
}

static inline int
anchor_peek(struct pac_anchor *anchor)
{
	return anchor_read(anchor, PAC_ANCHOR_PEEK);
}

static inline struct pac_anchor_call
swap_call(int expected, int record)
{
	struct pac_anchor_call call = { .type = PAC_ANCHOR_SWAP, .create = expected == NONE };

	memset(call.expected, expected, PAC_ANCHOR_SIZE);
	memset(call.record, record, PAC_ANCHOR_SIZE);
	memset(call.secret, 0x5e, PAC_ANCHOR_SECRET_SIZE);
	return call;
}

static inline int
anchor_swap(struct pac_anchor *anchor, int expected, int record)
{
	struct pac_anchor_call call = swap_call(expected, record);

	return anchor_call(anchor, &call);
}

static inline int
anchor_remove(struct pac_anchor *anchor, int expected)
{
	struct pac_anchor_call call = { .type = PAC_ANCHOR_REMOVE };

	memset(call.expected, expected, PAC_ANCHOR_SIZE);
	return anchor_call(anchor, &call);
}

/* End as a volume does. */
static inline void
anchor_close(struct pac_anchor *anchor)
{
	CU_ASSERT(anchor_call(anchor, &(struct pac_anchor_call){ .type = PAC_ANCHOR_RELEASE }) ==
		  0);
	pac_anchor_release(anchor);
}

#endif
