/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* An anchor that is slow, down, ambiguous or taken over as g_faults says. */

#ifndef SIM_ANCHOR_H
#define SIM_ANCHOR_H

#include "sim.h"

#include "engine/ondisk/format.h"

/* What the store holds. A backup is a copy of this. */
struct anchor_store {
	bool exists;
	uint8_t record[PAC_ANCHOR_SIZE];
	/* What it demands for a write, as a TPM does. */
	uint8_t secret[PAC_ANCHOR_SECRET_SIZE];
};

/* The volume's, and the one that a clone or a revert names as the snapshot's. */
extern struct anchor_store g_anchor_store, g_snapshot_store;

/* A store's record, or zeroes. */
struct pac_seal anchor_seal(const struct anchor_store *store);

void anchor_boot(void);
void anchor_submit(const struct pac_anchor_call *call);

/* The process ends. An anchor write that is on its way is applied or not. */
void anchor_stop(void);

/*
 * Whether the engine has been told that an anchor write worked; or else that it has a destroy to
 * finish.
 */
bool anchor_is_claimed(void);
bool anchor_is_owned(void);

/* Whether to crash between the halves of an anchor write that changes the secret. */
void anchor_aim_crash(bool aim);

/* The version of the store's record, or 0. */
uint32_t anchor_format(void);

/* Whether the volume's anchor is a snapshot's, and whether the engine has asked to own it. */
bool anchor_is_snapshot(void);
bool anchor_is_loaded(void);

/* The next boot's load or peek returns a record that the store does not hold. */
void anchor_forge_load(void);

/* In the middle of the service: the lease may lapse, or the record be deleted. */
void anchor_maybe_upset(void);

/* Returns whether another owner is about to take the lease. */
bool anchor_maybe_lose_lease(void);

void anchor_delete(void);

/* Whether the record is deleted, and whether it has been in this boot. */
bool anchor_is_deleted(void);
bool anchor_was_deleted(void);

/* Whether the engine has been told of another owner. */
bool anchor_has_fenced(void);

/* For pac_host.lease_end. Only some volumes have one. */
const uint64_t *anchor_lease_end(void);
bool anchor_lease_holds(void);

/* For how long a lapse that has begun will last, or 0. */
uint64_t anchor_lapse_left(void);
bool anchor_lease_is_lost(void);

#endif
