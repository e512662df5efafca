/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What each kind of anchor provides. */

#ifndef PAC_ANCHOR_STORE_H
#define PAC_ANCHOR_STORE_H

#include "anchor/call.h"

struct pac_anchor_store_ops {
	/* How its URIs begin. */
	const char *scheme;
	bool persistent;
	bool exclusive;

	/* Check the rest of the URI, without touching the store. Returns NULL on failure. */
	void *(*create)(const char *address, const struct pac_anchor_opts *opts,
			struct pac_error *err);

	/* The calls of call.h, on the anchor's thread. They set call->error when they fail. */
	int (*load)(void *store, struct pac_anchor_call *call);
	int (*peek)(void *store, struct pac_anchor_call *call);
	int (*remove)(void *store, struct pac_anchor_call *call);
	/* Without create, it fails with PAC_E_ANCHOR_MISSING if there is no record. */
	int (*swap)(void *store, struct pac_anchor_call *call);

	/*
	 * Finish a swap that found the owner's record missing: store call->record as the first.
	 * NULL if nothing else can delete a record.
	 */
	int (*restore)(void *store, struct pac_anchor_call *call);

	/* NULL if loads are authentic. */
	int (*verify)(void *store, struct pac_anchor_call *call);

	/* Both NULL unless ownership is a lease. */
	int (*release)(void *store, struct pac_anchor_call *call);
	const uint64_t *(*lease_end)(void *store);

	/* Give up ownership, without waiting for the store. */
	void (*destroy)(void *store);
};

extern const struct pac_anchor_store_ops pac_anchor_etcd_ops;
extern const struct pac_anchor_store_ops pac_anchor_file_ops;
extern const struct pac_anchor_store_ops pac_anchor_memory_ops;
extern const struct pac_anchor_store_ops pac_anchor_tpm2_ops;

#endif
