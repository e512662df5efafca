/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Sealing: wait for the records up to the target, flush the bases, swap the anchor record. I/O
 * goes on meanwhile, and flushes that arrive share the next seal. The update thread owns this.
 */

#ifndef PAC_SEAL_H
#define PAC_SEAL_H

#include "engine/journal.h"

enum pac_sealer_state {
	PAC_SEALER_IDLE,
	/* The records being written are waited for, so that their flushes need no second seal. */
	PAC_SEALER_GATHER,
	PAC_SEALER_JOURNAL,
	PAC_SEALER_FLUSH,
	PAC_SEALER_SWAP,
};

struct pac_sealer {
	enum pac_sealer_state state;
	uint64_t gather_seq;
	struct pac_mark target;
	/* No more than the admitted writes' blocks up to the target. */
	uint64_t target_written;
	bool with_checkpoint;
	uint64_t flush;
	uint64_t started;

	uint64_t sealed_entries;
	/* When the oldest record of the running seal, and the oldest after it, was published. */
	uint64_t target_since;
	uint64_t rest_since;
	/* Until then, flushes ask for no checkpoint while a large change to zeroes is under way. */
	uint64_t zeroing_until;
	/* Seal now, and mark the journal closed. */
	bool close_journal;

	/* Both in the order of their targets. */
	struct pac_msg_queue flushes;
	STAILQ_HEAD(, pac_request) requests;
	/* The target of the latest flush. */
	uint64_t flush_seq;
};

void pac_seal_init(struct pac_sealer *sealer);
bool pac_seal_poll(struct pac_volume *vol);

/* Answer a channel's flush once everything published by now is sealed. */
void pac_seal_flush(struct pac_volume *vol, struct pac_msg *msg);

/* The anchor has taken the record that is now vol->anchored. */
void pac_seal_acknowledged(struct pac_volume *vol);

/* Why a seal cannot be had now, or NULL. */
const struct pac_error *pac_seal_obstacle(const struct pac_volume *vol);

/* Whether the timed seal is so late that changes must wait for it. */
bool pac_seal_is_overdue(const struct pac_volume *vol);

/* Whether everything that is published is sealed. */
bool pac_seal_is_current(const struct pac_volume *vol);

#endif
