/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/runtime/dispatch.h"

#include "engine/runtime/runtime.h"

void
pac_port_add(struct pac_runtime *rt, struct pac_port *port, void *channel_ctx)
{
	port->ctx = channel_ctx;
	port->next = pac_load(&rt->shared.ports);
	while (!__atomic_compare_exchange_n(&rt->shared.ports, &port->next, port, true,
					    __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE)) {
	}
}

static void
counts_merge(struct pac_port_counts *total, const struct pac_port_counts *part)
{
	total->cache_hits += pac_load(&part->cache_hits);
	total->uncached_reads += pac_load(&part->uncached_reads);
	total->hinted_reads += pac_load(&part->hinted_reads);
	for (int type = 0; type < PAC_IO_TYPES; type++) {
		pac_traffic_merge(&total->traffic[type], &part->traffic[type]);
	}
}

void
pac_port_remove(struct pac_runtime *rt, struct pac_port *port)
{
	struct pac_port *before = port;

	if (!pac_exchange(&rt->shared.ports, &before, port->next)) {
		while (before->next != port) {
			before = before->next;
		}
		before->next = port->next;
	}
	counts_merge(&rt->dispatcher.closed, &port->counts);
}

void
pac_ports_sum(const struct pac_runtime *rt, struct pac_port_counts *total)
{
	*total = rt->dispatcher.closed;
	for (struct pac_port *port = pac_load(&rt->shared.ports); port != NULL; port = port->next) {
		counts_merge(total, &port->counts);
	}
}

uint64_t
pac_clients_activity(const struct pac_runtime *rt)
{
	uint64_t activity = rt->dispatcher.client_messages + rt->dispatcher.closed.cache_hits;

	for (struct pac_port *port = pac_load(&rt->shared.ports); port != NULL; port = port->next) {
		activity += pac_load(&port->counts.cache_hits);
	}
	return activity;
}

void
pac_dispatch(struct pac_runtime *rt, struct pac_msg *msg)
{
	rt->dispatcher.client_messages += msg->port != NULL;
	rt->dispatcher.receive(rt->dispatcher.arg, msg);
}

void
pac_op_release(struct pac_runtime *rt, struct pac_op *op)
{
	rt->dispatcher.release(rt->dispatcher.arg, op);
}

void
pac_msg_reply(struct pac_runtime *rt, struct pac_msg *msg, int status)
{
	struct pac_port *port = msg->port;

	pac_update(msg->status, status);
	if (port == NULL) {
		msg->answered = true;
		return;
	}
	if (port->carrier == NULL) {
		port->carrier = msg;
		port->next_with_replies = rt->dispatcher.with_replies;
		rt->dispatcher.with_replies = port;
	}
	pac_msg_set_add(&port->replies, msg);
}

void
pac_op_reply(struct pac_runtime *rt, struct pac_op *op, int status)
{
	if (status != 0 && status != PAC_OP_REDO) {
		pac_op_release(rt, op);
	}
	pac_msg_reply(rt, &op->msg, status);
}

bool
pac_ops_fail(struct pac_runtime *rt, struct pac_msg_queue *queue, int status)
{
	bool any = !STAILQ_EMPTY(queue);
	struct pac_msg *msg;

	while ((msg = pac_msg_pop(queue)) != NULL) {
		pac_op_reply(rt, pac_op_of(msg), status);
	}
	return any;
}

void
pac_replies_send(struct pac_runtime *rt)
{
	struct pac_port *port;

	while ((port = rt->dispatcher.with_replies) != NULL) {
		struct pac_msg *carrier = port->carrier;

		rt->dispatcher.with_replies = port->next_with_replies;
		carrier->replies = port->replies;
		port->replies = (struct pac_msg_set){};
		port->carrier = NULL;
		rt->host.ops->reply(port->ctx, carrier);
	}
}
