/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the owner key holds, and how a rival comes to replace it. etcd_lease.h has the rules. */

#ifndef PAC_ETCD_CLAIM_H
#define PAC_ETCD_CLAIM_H

#include "anchor/etcd_kv.h"

/* Constant once it is made. */
struct pac_etcd_claim {
	/* Random, so that no two claims are alike. Also names the stopwatch. */
	uint64_t id;
	uint32_t lease_ms;
	/* JSON, for operators to read too. */
	char text[PAC_ANCHOR_SIZE];
	size_t size;
};

/* These return 0, or a code that they have also put in the client's error. */
int pac_etcd_claim_make(struct pac_etcd_claim *claim, struct pac_etcd_client *client,
			uint32_t lease_ms);

/*
 * Put the claim into the owner key, once the last owner's lease is over. Fails with PAC_E_IN_USE
 * if that is being renewed, or lasts beyond the client's deadline, and then leaves nothing behind.
 */
int pac_etcd_claim_stake(const struct pac_etcd_claim *claim, struct pac_etcd_client *client);

/* Take the claim out of the owner key, if it is there. */
int pac_etcd_claim_withdraw(const struct pac_etcd_claim *claim, struct pac_etcd_client *client);

/*
 * Reset the stopwatch, answer any challenge, and look for the claim. If the claim is still there,
 * nobody can replace it for lease_ms after *since, which is a time on pac_clock_ns().
 */
int pac_etcd_claim_defend(const struct pac_etcd_claim *claim, struct pac_etcd_client *client,
			  uint64_t *since, bool *stands);

/* Whether the claim is in the owner key now. */
int pac_etcd_claim_check(const struct pac_etcd_claim *claim, struct pac_etcd_client *client,
			 bool *stands);

/* Whether anybody's claim is there, even that of an owner who has died. Only reads. */
int pac_etcd_claim_find(struct pac_etcd_client *client, bool *found);

#endif
