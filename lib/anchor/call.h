/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What a volume asks of its anchor. To an anchor, a record is opaque bytes. */

#ifndef PAC_ANCHOR_CALL_H
#define PAC_ANCHOR_CALL_H

#include "util/error.h"

#include <stdbool.h>
#include <stdint.h>

/* A record fits in one write to the NV memory of a small TPM. */
#define PAC_ANCHOR_SIZE 512

#define PAC_ANCHOR_SECRET_SIZE 32

/* Stored as the end of a lease once another owner has taken the anchor. The loss is final. */
#define PAC_LEASE_LOST 1

enum pac_anchor_call_type {
	/*
	 * Take exclusive ownership, and read the record, made durable first. Creates nothing.
	 * Fails with PAC_E_ANCHOR_MISSING if there is none, PAC_E_IN_USE, PAC_E_ANCHOR_DAMAGED if
	 * it has another size, or PAC_E_ANCHOR_DOWN.
	 */
	PAC_ANCHOR_LOAD,

	/*
	 * Durably replace expected with record; with create, store the first record and take
	 * ownership. Finding record there already is a success, once it is durable, so that a call
	 * can be repeated. Finding anything else fails with PAC_E_IN_USE. After PAC_E_ANCHOR_DOWN
	 * the anchor may hold either one.
	 *
	 * If the record was deleted while this anchor owned it, and nobody else has been there, the
	 * swap stores record afresh and sets restored. So a swap of a record for itself checks
	 * that the volume can open again. It writes nothing if all is well.
	 */
	PAC_ANCHOR_SWAP,

	/*
	 * After a load or a peek: prove that the store holds expected, and that the holder of
	 * secret wrote it. A secret of zeroes is none. Changes nothing. Fails with
	 * PAC_E_ANCHOR_FOREIGN if the store has another secret, PAC_E_ANCHOR_DAMAGED if it does not
	 * hold expected, or PAC_E_ANCHOR_DOWN. A store whose loads are authentic does nothing.
	 *
	 * With new_secret, also prove that a swap would be allowed to replace the secret.
	 */
	PAC_ANCHOR_VERIFY,

	/*
	 * Durably remove expected. Finding no record is a success, and finding another fails with
	 * PAC_E_IN_USE. Needs no secret. A swap with create may follow.
	 */
	PAC_ANCHOR_REMOVE,

	/*
	 * Give up a lease now, so that the next owner need not wait for its end. No call follows.
	 * An anchor without leases does nothing.
	 */
	PAC_ANCHOR_RELEASE,

	/*
	 * Read the record with no ownership. Writes nothing, and needs no right to write. It does
	 * not disturb an owner, and any number of peeks and their verifies may overlap. Fails as a
	 * load does, except with PAC_E_IN_USE. An owner may have replaced the record since, and it
	 * need not be durable yet. A load may follow.
	 */
	PAC_ANCHOR_PEEK,
};

struct pac_anchor_opts {
	/* How long a network anchor's owner may go unconfirmed. */
	uint32_t lease_ms;
	/* How long the volume waits for a call. */
	uint32_t timeout_ms;
};

struct pac_anchor_call {
	enum pac_anchor_call_type type;
	/* For the host: the call is for the snapshot's anchor, in a clone or a revert. */
	bool of_snapshot;
	bool create;
	/* For a peek: also set claimed. That may need the right to read more than the record. */
	bool find_claim;
	/*
	 * For a swap or a verify: the volume's own. A store may demand it for writes. In a swap
	 * with new_secret, expected was stored under another, now lost.
	 */
	uint8_t secret[PAC_ANCHOR_SECRET_SIZE];
	bool new_secret;
	/*
	 * For the swap that begins a re-encryption, the secret that this one replaces; else zeroes.
	 * The store takes the new secret first and the record second, so after PAC_E_ANCHOR_DOWN it
	 * may hold expected under either secret. It never holds record under the previous one.
	 */
	uint8_t previous_secret[PAC_ANCHOR_SECRET_SIZE];
	uint8_t expected[PAC_ANCHOR_SIZE];
	uint8_t record[PAC_ANCHOR_SIZE];
	/* The outcome: error.code is 0 on success. */
	struct pac_error error;
	bool restored;
	/* The call succeeded, and error.message holds a warning for the operator. */
	bool warned;
	/* After a load or a peek: the store demands the secret. */
	bool guarded;
	/* With find_claim: a load would challenge an owner's lease, or take one that has lapsed. */
	bool claimed;
};

#endif
