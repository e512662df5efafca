/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The update thread's end of the messages from channels. */

#include "engine/volume.h"

void
pac_msg_reply(struct pac_volume *vol, struct pac_msg *msg, int status)
{
	struct pac_channel *ch = msg->channel;

	msg->status = status;
	if (ch == NULL) {
		pac_job_replied(pac_op_of(msg));
		return;
	}
	if (STAILQ_EMPTY(&ch->replies)) {
		ch->next_with_replies = vol->with_replies;
		vol->with_replies = ch;
	}
	STAILQ_INSERT_TAIL(&ch->replies, msg, link);
}

void
pac_op_release(struct pac_volume *vol, struct pac_op *op)
{
	if (op->has_places) {
		op->has_places = false;
		pac_space_give_back(&vol->space, op->places, op->count);
	}
	if (op->reserved) {
		pac_admit_unreserve(&vol->admission, op);
	}
}

void
pac_op_reply(struct pac_volume *vol, struct pac_op *op, int status)
{
	if (status != 0 && status != -EAGAIN) {
		pac_op_release(vol, op);
	}
	pac_msg_reply(vol, &op->msg, status);
}

bool
pac_ops_fail(struct pac_volume *vol, struct pac_msg_queue *queue, int status)
{
	bool any = !STAILQ_EMPTY(queue);
	struct pac_msg *msg;

	while ((msg = pac_msg_pop(queue)) != NULL) {
		pac_op_reply(vol, pac_op_of(msg), status);
	}
	return any;
}

void
pac_mail_send(struct pac_volume *vol)
{
	struct pac_channel *ch;

	while ((ch = vol->with_replies) != NULL) {
		struct pac_msg *first = STAILQ_FIRST(&ch->replies);

		vol->with_replies = ch->next_with_replies;
		STAILQ_INIT(&ch->replies);
		vol->host.ops->reply(ch->ctx, first);
	}
}

/* A reactor has found the volume stopped or the lease over, and has written nothing. */
static void
write_held_back(struct pac_volume *vol, struct pac_op *op)
{
	int refusal = pac_admit_refusal(vol);

	if (refusal != 0 || pac_load(&vol->shared.stopped)) {
		pac_op_reply(vol, op, refusal == -EROFS ? -EROFS : -EIO);
	} else if (pac_lease_holds(vol)) {
		pac_op_reply(vol, op, -EAGAIN);
	} else if (!pac_lease_defer(vol, op)) {
		pac_op_reply(vol, op, -EIO);
	}
}

static void
op_abandoned(struct pac_volume *vol, struct pac_op *op)
{
	if (op->msg.status == -EROFS) {
		write_held_back(vol, op);
		return;
	}
	if (op->msg.status == -ENOMEM) {
		pac_report_trouble(vol, PAC_TROUBLE_MEMORY, NULL);
	} else {
		vol->stats.io_errors++;
		pac_report_trouble(vol, op->writing ? PAC_TROUBLE_DATA_WRITE : PAC_TROUBLE_READ,
				   NULL);
	}

	if (op->msg.status == -EIO && op->msg.channel != NULL) {
		pac_outage_hold_op(vol, op);
	} else if (op->writing) {
		pac_grant_write_failed(vol, op);
	} else {
		pac_op_reply(vol, op, -EIO);
	}
}

static void
channel_left(struct pac_volume *vol, struct pac_channel *ch)
{
	struct pac_channel *before = ch;

	if (!pac_exchange(&vol->shared.channels, &before, ch->next)) {
		while (before->next != ch) {
			before = before->next;
		}
		before->next = ch->next;
	}
	PAC_OMIT("close-returns-places", pac_grant_recall(vol, ch));
	vol->stats.cache_hits += ch->cache_hits;
	pac_channel_free(ch);
}

void
pac_volume_receive(struct pac_volume *vol, struct pac_msg *msg)
{
	vol->client_messages += msg->channel != NULL;
	switch (msg->type) {
	case PAC_MSG_LOOKUP:
		pac_lookup_serve(vol, pac_op_of(msg));
		break;
	case PAC_MSG_PLACES:
		STAILQ_INSERT_TAIL(&vol->granter.waiting, msg, link);
		break;
	case PAC_MSG_COMMIT:
	case PAC_MSG_ZERO:
	case PAC_MSG_RESERVE:
		pac_admit_receive(&vol->admission, pac_op_of(msg));
		break;
	case PAC_MSG_ABANDON:
		op_abandoned(vol, pac_op_of(msg));
		break;
	case PAC_MSG_FLUSH:
		pac_seal_flush(vol, msg);
		break;
	case PAC_MSG_LEAVE:
		channel_left(vol, msg->channel);
		break;
	}
}
