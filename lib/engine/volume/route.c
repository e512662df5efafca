/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Which part serves each message from a channel. */

#include "engine/channel/channel.h"
#include "engine/volume/volume.h"

void
pac_route_release(void *arg, struct pac_op *op)
{
	struct pac_volume *vol = arg;

	if (op->has_pblocks) {
		op->has_pblocks = false;
		pac_space_give_back(&vol->space, op->pblocks, op->count);
	}
	if (op->locked) {
		pac_admit_unlock(&vol->admission, op);
	}
}

/* A reactor has found the volume stopped or the lease run out, and has written nothing. */
static void
write_held_back(struct pac_volume *vol, struct pac_op *op)
{
	int refusal = pac_change_refusal(&vol->rt);

	if (refusal != 0 || pac_load(&vol->rt.shared.stopped)) {
		pac_op_reply(&vol->rt, op, refusal == -EROFS ? -EROFS : -EIO);
	} else if (pac_lease_holds(&vol->rt)) {
		pac_op_reply(&vol->rt, op, PAC_OP_REDO);
	} else if (!pac_lease_defer(&vol->rt, op)) {
		pac_op_reply(&vol->rt, op, -EIO);
	}
}

static void
op_abandoned(struct pac_volume *vol, struct pac_op *op)
{
	pac_admit_withdraw(&vol->admission, op);
	if (op->msg.status == -EROFS) {
		write_held_back(vol, op);
		return;
	}
	if (op->msg.status == -ENOMEM) {
		pac_warn(&vol->rt, PAC_WARNING_MEMORY, NULL);
	} else {
		pac_count_io_errors(&vol->rt, 1);
		pac_warn(&vol->rt, op->writing ? PAC_WARNING_DATA_WRITE : PAC_WARNING_READ, NULL);
		if (op->writing) {
			vol->confirmed_at_failed_write = vol->admission.confirmed;
		}
	}

	if (op->msg.status == -EIO && op->msg.port != NULL) {
		pac_outage_hold_op(&vol->outage, op);
	} else if (op->writing) {
		pac_alloc_write_failed(&vol->allocator, op);
	} else {
		pac_op_reply(&vol->rt, op, -EIO);
	}
}

void
pac_route_message(void *arg, struct pac_msg *msg)
{
	struct pac_volume *vol = arg;

	switch (msg->type) {
	case PAC_MSG_LOOKUP:
		pac_lookup_serve(&vol->lookup, pac_op_of(msg));
		break;
	case PAC_MSG_PBLOCKS:
		pac_alloc_receive(&vol->allocator, pac_op_of(msg));
		break;
	case PAC_MSG_ANNOUNCE:
		pac_admit_announce(&vol->admission, pac_op_of_ticket(msg));
		break;
	case PAC_MSG_COMMIT:
	case PAC_MSG_ZERO:
	case PAC_MSG_LOCK:
		pac_admit_receive(&vol->admission, pac_op_of(msg));
		break;
	case PAC_MSG_ABANDON:
		op_abandoned(vol, pac_op_of(msg));
		break;
	case PAC_MSG_FLUSH:
		pac_seal_flush(&vol->sealer, msg);
		break;
	case PAC_MSG_SCATTERED:
		pac_auto_compact_receive(&vol->auto_compactor, &msg->port->scattered);
		break;
	case PAC_MSG_LEAVE:
		pac_port_remove(&vol->rt, msg->port);
		PAC_OMIT("close-returns-pblocks", pac_alloc_recall(&vol->allocator, msg->port));
		pac_channel_free(pac_channel_of(msg));
		break;
	}
}
