/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Waiting for a base that fails. The update thread owns this.
 *
 * A failed read, unmap or write of data starts a probe of other blocks. If the probe succeeds, the
 * fault is a bad sector or a full base, and the I/O soon ends with an error. Otherwise the I/O
 * waits. A failed flush or write of metadata always waits, and the write keeps its buffer.
 *
 * An outage lasts from the first wait until a good flush with no I/O left waiting, so all earlier
 * writes have been verified and written again. After outage_ms the outage is overdue: clients get
 * errors, and all other I/O goes on waiting. An open, a close and an offline tool give up instead,
 * and sooner. But an open that lacks only its checkpoint completes, with the outage overdue.
 */

#ifndef PAC_OUTAGE_H
#define PAC_OUTAGE_H

#include "engine/device/disk.h"
#include "engine/runtime/op.h"
#include "engine/runtime/step.h"
#include "util/timeout.h"

enum pac_probe_id {
	PAC_PROBE_DATA_READ = PAC_DEV_DATA,
	PAC_PROBE_META_READ = PAC_DEV_META,
	PAC_PROBE_DATA_WRITE,
	PAC_PROBES,
};

struct pac_probe {
	struct pac_disk_io io;
	bool busy;
	/* How many blocks the current probe has tried. */
	uint32_t tried;
	/* The last probe failed on every block that it tried. */
	bool down;
	/* A background write has failed and needs a probe, but does not wait in these queues. */
	bool wanted;
	/* I/O and ops that wait for the probe's result, or for the base to come back. */
	struct pac_disk_queue ios;
	struct pac_msg_queue ops;
};

/* What an outage needs from the allocator, which sets these. */
struct pac_outage_hooks {
	/* A write is to be tried again, in other physical blocks. */
	void (*quarantine)(void *arg, struct pac_op *op);
	/* A write has failed for good. */
	void (*fail)(void *arg, struct pac_op *op);
	/* A reset of the data base has ended. */
	void (*reset_done)(void *arg, int status);
	/* Ask for the resets that keep failed writes from landing. */
	void (*cancel_late_writes)(void *arg);
	void *arg;
};

struct pac_outage {
	struct pac_runtime *rt;
	struct pac_disk *disk;
	struct pac_flusher *flusher;

	struct pac_outage_hooks on_write;
	/* A write of metadata is about to be tried again, perhaps on a base that is full. */
	struct pac_hook on_full;

	bool on;
	/* The number of outages so far. */
	uint64_t number;
	/* When the latest outage ended. */
	uint64_t ended;
	/* A base answers nothing, so a read that has failed says nothing about its sector. */
	bool reads_down;

	/* Nothing waits any more, so any failure is final. */
	bool given_up;
	/* The outage holds up an open, a close or an offline tool, so the timeout is shorter. */
	bool hurried;
	bool close_follows;

	struct pac_error cause;
	struct pac_error error; /* while overdue */
	uint64_t overdue_since;

	uint64_t limit;
	struct pac_timeout timeout;
	uint64_t retry_at;
	/* No I/O waits any more, and the outage ends when this flush does. */
	bool settling;
	uint64_t flush;

	/* For the next round of tries: writes and flushes, resets, and ops short of space. */
	struct pac_disk_queue paused;
	bool reset_owed[PAC_DEVS];
	struct pac_msg_queue starved;
	/* How many writes and flushes have failed and not yet ended, in any queue or in flight. */
	uint32_t stuck;

	uint8_t *buffers;
	struct pac_probe probes[PAC_PROBES];
};

/* Returns false without memory. */
bool pac_outage_init(struct pac_outage *outage);
void pac_outage_fini(struct pac_outage *outage);

/* can_serve says that an open which the outage holds up may complete without its checkpoint. */
bool pac_outage_poll(struct pac_outage *outage, bool can_serve);

/* A close is to follow, so I/O waits no longer than a close does. */
static inline void
pac_outage_hurry(struct pac_outage *outage)
{
	outage->close_follows = true;
}

/* Find out whether the data base takes any writes. */
static inline void
pac_outage_probe_writes(struct pac_outage *outage)
{
	outage->probes[PAC_PROBE_DATA_WRITE].wanted = true;
}

/* Keep an I/O, or ops that wait for physical blocks, until the next round of tries. */
static inline void
pac_outage_pause(struct pac_outage *outage, struct pac_disk_io *io)
{
	STAILQ_INSERT_TAIL(&outage->paused, io, link);
}

static inline void
pac_outage_pause_ops(struct pac_outage *outage, struct pac_msg_queue *ops)
{
	STAILQ_CONCAT(&outage->starved, ops);
}

/* Take over a failed I/O of the update thread. */
void pac_outage_hold(struct pac_outage *outage, struct pac_disk_io *io);

/* An I/O of the update thread has ended, whether or not it was ever held. */
void pac_outage_forget(struct pac_outage *outage, const struct pac_disk_io *io);

/* Take over a client's op whose read or write has failed. The op is later retried, or fails. */
void pac_outage_hold_op(struct pac_outage *outage, struct pac_op *op);

/* A reset has ended. A failed reset is repeated if a failed write or a waiting op needs it. */
void pac_outage_reset_done(struct pac_outage *outage, enum pac_dev dev, int status);

/* Whether the last probe of a base, by reads or by writes, failed on every block. */
bool pac_outage_base_is_down(const struct pac_outage *outage);

/* Whether there is no outage, and no failure that may prove to be one. */
bool pac_outage_is_ruled_out(const struct pac_outage *outage);

#endif
