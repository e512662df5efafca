/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The update thread's end of the messages from channels: their delivery, and the replies. */

#ifndef PAC_DISPATCH_H
#define PAC_DISPATCH_H

#include "engine/runtime/op.h"
#include "engine/runtime/pool.h"
#include "engine/traffic.h"

struct pac_runtime;

#define PAC_SCATTER_LIST 256

/* Blocks at which a large I/O was scattered on the base. The list drops what does not fit. */
struct pac_scatter_list {
	/* The reactor adds at the tail, and then sends PAC_MSG_SCATTERED unless posted is set. */
	uint64_t tail;
	uint64_t head;
	bool posted;
	uint64_t blocks[PAC_SCATTER_LIST];
};

/* What a channel counts. Only its reactor writes the counts. */
struct pac_port_counts {
	uint64_t cache_hits;
	uint64_t uncached_reads;
	uint64_t hinted_reads;
	struct pac_traffic traffic[PAC_IO_TYPES];
};

/* The part of a channel that the update thread sees. */
struct pac_port {
	/* The reactor writes these. While looking is true, the shared tables must not move. */
	bool looking PAC_OWN_LINE;
	struct pac_port_counts counts;
	struct pac_pool pools[PAC_POOLS];

	struct pac_scatter_list scattered PAC_OWN_LINE;

	/* The update thread owns the rest. */
	struct pac_port *next PAC_OWN_LINE;
	void *ctx;
	/* The replies that have not been sent, and the one that will carry them all. */
	struct pac_msg_set replies;
	struct pac_msg *carrier;
	struct pac_port *next_with_replies;
	/* The physical blocks that the channel is known to have taken since each pool's refill. */
	uint32_t spent[PAC_POOLS];
};

struct pac_dispatcher {
	/* Set by the volume, which alone knows the part that a message or a resource belongs to. */
	void (*receive)(void *arg, struct pac_msg *msg);
	void (*release)(void *arg, struct pac_op *op);
	void *arg;

	struct pac_port *with_replies;
	uint64_t client_messages;
	/* The counts of channels that have closed. */
	struct pac_port_counts closed;
};

/* On a reactor: make a new channel known to the update thread. */
void pac_port_add(struct pac_runtime *rt, struct pac_port *port, void *channel_ctx);
void pac_port_remove(struct pac_runtime *rt, struct pac_port *port);

/* The counts of all the channels since the open, the closed ones included. */
void pac_ports_sum(const struct pac_runtime *rt, struct pac_port_counts *total);

/* A count that grows with each request of a client. */
uint64_t pac_clients_activity(const struct pac_runtime *rt);

/* Hand a message to the part that serves it. */
void pac_dispatch(struct pac_runtime *rt, struct pac_msg *msg);

void pac_msg_reply(struct pac_runtime *rt, struct pac_msg *msg, int status);

/* Take back the physical blocks and the range lock that an op may hold. */
void pac_op_release(struct pac_runtime *rt, struct pac_op *op);

/* Send an op back to its sender. If status ends the op with an error, release the op first. */
void pac_op_reply(struct pac_runtime *rt, struct pac_op *op, int status);

/* Fail every op in a queue. Returns whether there was any. */
bool pac_ops_fail(struct pac_runtime *rt, struct pac_msg_queue *queue, int status);

/* Hand the replies so far to the host, one message for each channel. */
void pac_replies_send(struct pac_runtime *rt);

#endif
