/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Waiting for a base that fails. The update thread owns this.
 *
 * A failed read, unmap or write of data starts a probe of other blocks. If the base answers
 * that, the fault is the sector's or the base is full, and the I/O soon ends with an error.
 * Otherwise it waits. A write of metadata or a flush always waits, and keeps its bytes.
 *
 * An outage lasts from the first wait until a good flush that nothing waits behind, so all that was
 * written before it has been verified and written again. After outage_ms it is overdue: clients
 * get errors, and everything else goes on waiting. An open, a close and an offline tool give up
 * instead, and sooner. But an open that lacks only its checkpoint ends with the outage overdue.
 */

#ifndef PAC_OUTAGE_H
#define PAC_OUTAGE_H

#include "engine/channel.h"
#include "engine/reserve.h"
#include "util/patience.h"

enum pac_probe_id {
	PAC_PROBE_DATA_READ = PAC_DEV_DATA,
	PAC_PROBE_META_READ = PAC_DEV_META,
	PAC_PROBE_DATA_WRITE,
	PAC_PROBES,
};

struct pac_probe {
	struct pac_disk_io io;
	bool busy;
	/* How many blocks the present probe has tried. */
	uint32_t tried;
	/* All of the last one's failed. */
	bool down;
	/* A job has failed, and does not wait here. */
	bool wanted;
	/* What waits for the verdict, or for the base. */
	struct pac_disk_queue ios;
	struct pac_msg_queue ops;
};

struct pac_outage {
	bool on;
	bool overdue;
	/* Nothing waits any more, so any failure is final. */
	bool given_up;
	/* It holds up an open, a close or an offline tool. */
	bool hurried;
	bool close_follows;
	/* The open has gone on to its checkpoint with entries still pending. */
	bool drain_is_left;
	struct pac_error cause;
	struct pac_error error; /* while overdue */

	uint64_t limit;
	struct pac_patience patience;
	uint64_t retry_at;
	/* Nothing waits, and this flush is to end it. */
	bool settling;
	uint64_t flush;

	/* For the next round of tries: writes and flushes, resets, and ops that need places. */
	struct pac_disk_queue paused;
	bool reset_owed[PAC_DEVS];
	struct pac_msg_queue starved;
	/* The writes and flushes that have failed and not ended, wherever they are. */
	uint32_t stuck;

	uint8_t *buffers;
	struct pac_probe probes[PAC_PROBES];
	struct pac_reserve reserve;
};

/* Returns false without memory. */
bool pac_outage_init(struct pac_volume *vol);
void pac_outage_fini(struct pac_volume *vol);
bool pac_outage_poll(struct pac_volume *vol);

/* Take an I/O of the update thread that has failed. */
void pac_outage_hold(struct pac_disk_io *io);

/* Take a client's op whose read or write has failed. It is sent back for another try, or fails. */
void pac_outage_hold_op(struct pac_volume *vol, struct pac_op *op);

/* A reset has failed. If anything needs it, it is repeated. */
void pac_outage_reset_failed(struct pac_volume *vol, enum pac_dev dev);

/* Whether a base has failed all of its last probe, of reads or of writes. */
bool pac_outage_base_is_away(const struct pac_outage *outage);

/* Whether there is no outage, and no failure that may prove to be one. */
bool pac_outage_is_ruled_out(const struct pac_outage *outage);

#endif
