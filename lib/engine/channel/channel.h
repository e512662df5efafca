/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A reactor's access to a volume. It cuts each I/O into ops of at most 128 KiB, gives them buffers,
 * and sends them along the data path.
 *
 * An op takes places first and a buffer second, and one that holds a buffer waits only for a
 * device, so ops cannot wait for each other in a circle.
 */

#ifndef PAC_CHANNEL_H
#define PAC_CHANNEL_H

#include "engine/channel/path.h"
#include "engine/runtime/dispatch.h"

#include <sys/queue.h>

STAILQ_HEAD(pac_io_queue, pac_io);

struct pac_channel {
	/* All but the port is the reactor's. */
	struct pac_path path;
	struct pac_op *ops;
	uint8_t *buffers;
	void *ctx;
	uint64_t rng;
	/* Where the last read ended, and how many blocks led up to there without a gap. */
	uint64_t read_end;
	uint64_t read_streak;
	struct pac_msg_queue free_ops;
	/* Changes may wait for long, so they leave some ops to reads. */
	uint32_t changes_allowed;
	/* And large changes to zeroes, which take longest, leave most of those to the others. */
	uint32_t zeroings_allowed;
	struct pac_io_queue reads;
	struct pac_io_queue changes;
	struct pac_io_queue zeroings;
	/* A bit for each free block of the buffers. */
	uint64_t free_buffers[64];
	struct pac_msg_queue buffer_waiters;
	/* One flush is with the update thread at a time, for the I/Os that came before it left. */
	struct pac_io_queue flushing;
	struct pac_io_queue to_flush;
	/*
	 * It leaves behind the data writes that were in flight, so that one seal serves the flushes
	 * that follow those too. Writes started in an earlier round are the ones that it waits for.
	 */
	uint32_t round;
	uint32_t writes_in_round;
	uint32_t writes_ahead;
	bool flush_held;

	struct pac_msg flush PAC_OWN_LINE;
	struct pac_msg leave;

	struct pac_port port;
};

static inline struct pac_channel *
pac_channel_of(const struct pac_msg *msg)
{
	return PAC_OWNER(msg->port, struct pac_channel, port);
}

/* Returns NULL without memory. */
struct pac_channel *pac_channel_create(const struct pac_lookup *lookup, void *channel_ctx);

/* On the update thread, once the channel has left. */
void pac_channel_free(struct pac_channel *ch);

#endif
