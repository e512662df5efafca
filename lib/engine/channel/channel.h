/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A reactor's access to a volume. A channel cuts each I/O into ops of at most 128 KiB, gives them
 * buffers, and sends them along the data path.
 *
 * An op takes physical blocks first and a buffer second, and an op that holds a buffer waits only
 * for a device or a lookup. So ops cannot wait for each other in a circle.
 */

#ifndef PAC_CHANNEL_H
#define PAC_CHANNEL_H

#include "engine/channel/path.h"
#include "engine/runtime/dispatch.h"

#include <sys/queue.h>

STAILQ_HEAD(pac_io_queue, pac_io);

struct pac_channel {
	/* The reactor owns every field but the port. */
	struct pac_path path;
	struct pac_op *ops;
	uint8_t *buffers;
	void *ctx;
	uint64_t rng;
	/* Where the last read ended, and how many blocks led up to there without a gap. */
	uint64_t read_end;
	uint64_t read_streak;
	/* A stack. */
	struct pac_op *free_ops[PAC_MAX_CHANNEL_OPS];
	uint32_t free_count;
	/* How many more ops changes may take. Changes can wait long, so reads keep some ops. */
	uint32_t changes_allowed;
	/* The same for zeroings (large discards), which leave most of these ops to writes. */
	uint32_t zeroings_allowed;
	struct pac_io_queue reads;
	struct pac_io_queue changes;
	struct pac_io_queue zeroings;
	/* A bit for each free block of the buffers. */
	uint64_t free_buffers[64];
	struct pac_msg_queue buffer_waiters;
	/* One flush message is out at a time. It serves flushing; to_flush waits for the next. */
	struct pac_io_queue flushing;
	struct pac_io_queue to_flush;
	/*
	 * The message is held until the data writes in flight have ended, so that one seal serves
	 * their flushes too. Each message starts a round; writes_ahead counts the earlier writes.
	 */
	uint32_t round;
	uint32_t writes_in_round;
	uint32_t writes_ahead;
	bool flush_held;

	struct pac_msg flush PAC_OWN_LINE;
	struct pac_msg scattered PAC_OWN_LINE;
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

/* On the update thread, once the channel has sent PAC_MSG_LEAVE. */
void pac_channel_free(struct pac_channel *ch);

#endif
