/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/channel/path.h"

#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

bool
pac_path_init(struct pac_path *path, const struct pac_lookup *lookup,
	      const struct pac_path_ops *ops)
{
	*path = (struct pac_path){ lookup->rt, lookup->sb, lookup, ops };
	path->cipher =
		pac_cipher_create(pac_load(&path->sb->keys), pac_load(&path->rt->shared.nonces));
	return path->cipher != NULL;
}

void
pac_path_fini(struct pac_path *path)
{
	pac_wipe(path->edges, sizeof(path->edges));
	pac_cipher_free(path->cipher);
	path->cipher = NULL;
}

void
pac_op_begin(struct pac_op *op, enum pac_op_kind kind, uint64_t block, uint64_t count)
{
	pac_update(op->msg.status, 0);
	op->kind = kind;
	op->block = block;
	op->count = count;
	op->has_pblocks = op->locked = op->retried = op->writing = op->run_failed = false;
	op->sampled = op->prefetch = false;
	op->partial = op->missing = op->suspect = op->wanted = op->verified = op->rewrites = 0;
	op->hinted = 0;
	op->awaits_reply = false;
	op->failed_run = NULL;
	op->failed_tries = 0;
}

void
pac_op_resume(struct pac_op *op)
{
	switch (op->next) {
	case PAC_NEXT_LOCK:
		PAC_INJECT("rewrite-locks", pac_write_prepare(op); return );
		pac_op_post(op, PAC_MSG_LOCK, PAC_NEXT_PREPARE);
		break;
	case PAC_NEXT_PREPARE:
		pac_write_prepare(op);
		break;
	case PAC_NEXT_BUFFER:
		pac_read_found(op);
		break;
	case PAC_NEXT_READ:
		pac_read_blocks(op);
		break;
	case PAC_NEXT_VERIFY:
		pac_read_verify(op);
		break;
	case PAC_NEXT_ENCRYPT:
		pac_write_encrypt(op);
		break;
	case PAC_NEXT_COMMIT:
		pac_write_commit(op);
		break;
	case PAC_NEXT_END:
		op->path->ops->end(op, op->msg.status);
		break;
	}
}

void
pac_op_replied(struct pac_op *op)
{
	if (op->msg.status != 0) {
		op->next = op->msg.status == PAC_OP_REDO ? PAC_NEXT_PREPARE : PAC_NEXT_END;
	}
	pac_op_resume(op);
}
