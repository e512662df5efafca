/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/channel/channel.h"

#include "engine/pac.h"
#include "engine/runtime/runtime.h"

/* Buffers are handed out from units of this many blocks, one word of free_buffers each. */
#define UNIT_BLOCKS 64

/* Each op, the announcement of each one that may write, a flush, a report and the leave. */
_Static_assert(2 * PAC_MAX_CHANNEL_OPS - PAC_MAX_CHANNEL_OPS / 4 + 3 <= PAC_CHANNEL_MSGS,
	       "a channel's messages must fit in the host's queue");

/* Not by way of a message, whose cache line may be with the update thread. */
static struct pac_channel *
channel_of(const struct pac_op *op)
{
	return PAC_OWNER(op->path, struct pac_channel, path);
}

static void
msg_post(const struct pac_channel *ch, struct pac_msg *msg)
{
	ch->path.rt->host.ops->post(ch->ctx, msg);
}

/* Take the lowest blocks that fit, since they are the likeliest to be in the CPU's cache. */
static bool
buffer_take(struct pac_channel *ch, struct pac_op *op)
{
	for (uint32_t unit = 0; unit < ch->path.rt->opts.limits.channel_buffers; unit++) {
		/* Bit i says whether run blocks in a row are free, from block i on. */
		uint64_t starts = ch->free_buffers[unit];
		uint32_t first;

		for (uint32_t run = 1, step; run < op->count && starts != 0; run += step) {
			step = PAC_MIN(run, op->count - run);
			starts &= starts >> step;
		}
		if (starts != 0) {
			first = __builtin_ctzll(starts);
			op->buffer_blocks = pac_mask(first, op->count);
			ch->free_buffers[unit] &= ~op->buffer_blocks;
			op->buffer =
				ch->buffers + (size_t)(unit * UNIT_BLOCKS + first) * PAC_BLOCK_SIZE;
			return true;
		}
	}
	return false;
}

static void
op_need_buffer(struct pac_op *op)
{
	struct pac_channel *ch = channel_of(op);

	if (op->buffer != NULL || (STAILQ_EMPTY(&ch->buffer_waiters) && buffer_take(ch, op))) {
		pac_op_resume(op);
	} else {
		STAILQ_INSERT_TAIL(&ch->buffer_waiters, &op->msg, link);
	}
}

static void
op_drop_buffer(struct pac_op *op)
{
	struct pac_channel *ch = channel_of(op);
	size_t first;

	if (op->buffer != NULL) {
		first = (op->buffer - ch->buffers) / PAC_BLOCK_SIZE;
		ch->free_buffers[first / UNIT_BLOCKS] |= op->buffer_blocks;
		op->buffer = NULL;
	}
}

/*
 * Where an I/O's next op ends. A small I/O is one op, which makes it atomic. A zeroing is one op
 * too, apart from any partial block at either end.
 */
static uint64_t
op_end_offset(const struct pac_io *io, uint64_t start)
{
	uint64_t end = io->offset + io->length;

	if (io->length <= PAC_MUTATE("small-write-whole", PAC_ATOMIC_BYTES,
				     io->type == PAC_IO_ZERO ? PAC_ATOMIC_BYTES : PAC_BLOCK_SIZE)) {
		return end;
	}
	if (io->type != PAC_IO_ZERO) {
		return PAC_MIN(end, (start / PAC_ATOMIC_BYTES + 1) * PAC_ATOMIC_BYTES);
	}
	if (start % PAC_BLOCK_SIZE != 0) {
		return (start / PAC_BLOCK_SIZE + 1) * PAC_BLOCK_SIZE;
	}
	return end - start < PAC_BLOCK_SIZE ? end : end - end % PAC_BLOCK_SIZE;
}

static bool
io_is_zeroing(const struct pac_io *io)
{
	return io->type == PAC_IO_ZERO && io->length > PAC_ATOMIC_BYTES;
}

/* Whether a read carries a sequential stream into another leaf. */
static bool
read_continues_stream(struct pac_channel *ch, const struct pac_op *op)
{
	uint64_t end = op->block + op->count;

	/* A read of part of a block may begin in the block where the last read ended. */
	ch->read_streak =
		op->block + 1 - ch->read_end <= 1 ? ch->read_streak + end - ch->read_end : 0;
	ch->read_end = end;
	return ch->read_streak >= PAC_LEAF_ENTRIES / 2 &&
	       op->block / PAC_LEAF_ENTRIES != end / PAC_LEAF_ENTRIES;
}

static void
read_start(struct pac_channel *ch, struct pac_op *op)
{
	op->sampled =
		op->count > 0 && pac_chance(&ch->rng, pac_load(&ch->path.rt->shared.splay_odds));
	op->prefetch = read_continues_stream(ch, op);
	op->wanted = pac_mask(0, op->count);
	pac_read_lookup(op);
}

static void
write_start(struct pac_channel *ch, struct pac_op *op)
{
	op->partial = (uint64_t)(op->head != 0) |
		      (uint64_t)((op->head + op->length) % PAC_BLOCK_SIZE != 0) << (op->count - 1);

	op->has_pblocks =
		pac_pool_take(&ch->port.pools[pac_pool_kind(op->count)], op->pblocks, op->count);
	if (op->has_pblocks) {
		pac_write_prepare(op);
	} else {
		pac_op_post(op, PAC_MSG_PBLOCKS, PAC_NEXT_PREPARE);
	}
}

/* Start the next op of a queue's first I/O. This completes nothing, so it cannot recurse. */
static void
op_start(struct pac_channel *ch, struct pac_io_queue *queue)
{
	static const enum pac_op_kind kinds[] = { [PAC_IO_READ] = PAC_OP_READ,
						  [PAC_IO_WRITE] = PAC_OP_WRITE,
						  [PAC_IO_ZERO] = PAC_OP_ZERO };
	struct pac_op *op = ch->free_ops[--ch->free_count];
	struct pac_io *io = STAILQ_FIRST(queue);
	uint64_t start = io->offset + io->issued, end = op_end_offset(io, start);

	pac_op_begin(op, kinds[io->type], start / PAC_BLOCK_SIZE,
		     end > start ? PAC_DIV_UP(end, PAC_BLOCK_SIZE) - start / PAC_BLOCK_SIZE : 0);
	op->io = io;
	op->buffer = NULL;
	op->cursor = io->cursor;
	op->head = start % PAC_BLOCK_SIZE;
	op->length = PAC_MIN(end - start, PAC_ATOMIC_BYTES);

	io->ops++;
	io->issued += end - start;
	if (io->issued == io->length) {
		STAILQ_REMOVE_HEAD(queue, link);
	} else if (io->type != PAC_IO_ZERO) {
		pac_iov_skip(&io->cursor, op->length);
	}

	if (io->type == PAC_IO_READ) {
		read_start(ch, op);
		return;
	}
	ch->changes_allowed--;
	ch->zeroings_allowed -= io_is_zeroing(io);
	op->durable = PAC_MUTATE("fua-seals", io->fua, false) ||
		      PAC_MUTATE("write-through-seals",
				 ch->path.rt->opts.write_mode == PAC_WRITE_THROUGH, false);
	if (op->count == 0 || (io->type == PAC_IO_ZERO && (start | end) % PAC_BLOCK_SIZE == 0)) {
		pac_op_post(op, PAC_MSG_ZERO, PAC_NEXT_END);
	} else {
		write_start(ch, op);
	}
}

/* Hand out the buffers and ops that have become free. Every entry into the channel ends here. */
static void
channel_advance(struct pac_channel *ch)
{
	struct pac_msg *msg;

	while ((msg = STAILQ_FIRST(&ch->buffer_waiters)) != NULL &&
	       buffer_take(ch, pac_op_of(msg))) {
		STAILQ_REMOVE_HEAD(&ch->buffer_waiters, link);
		pac_op_resume(pac_op_of(msg));
	}

	/* Changes go first. Their share of ops is bounded, so neither they nor reads can starve. */
	while (ch->free_count > 0) {
		if (!STAILQ_EMPTY(&ch->zeroings) && ch->zeroings_allowed > 0 &&
		    ch->changes_allowed > 0) {
			op_start(ch, &ch->zeroings);
		} else if (!STAILQ_EMPTY(&ch->changes) && ch->changes_allowed > 0) {
			op_start(ch, &ch->changes);
		} else if (!STAILQ_EMPTY(&ch->reads)) {
			op_start(ch, &ch->reads);
		} else {
			break;
		}
	}

	if (STAILQ_EMPTY(&ch->flushing) && !STAILQ_EMPTY(&ch->to_flush)) {
		STAILQ_CONCAT(&ch->flushing, &ch->to_flush);
		ch->writes_ahead = ch->writes_in_round;
		ch->writes_in_round = 0;
		ch->round++;
		ch->flush_held = true;
	}
	if (ch->flush_held && ch->writes_ahead == 0) {
		ch->flush_held = false;
		msg_post(ch, &ch->flush);
	}
}

static bool
io_is_in_range(const struct pac_runtime *rt, const struct pac_io *io)
{
	uint64_t size = pac_load(&rt->shared.size);

	return PAC_MUTATE("range-no-underflow", io->offset <= size, true) &&
	       io->length <= size - io->offset &&
	       ((io->offset | io->length) & (rt->shared.block_size - 1)) == 0;
}

static bool
client_is_let_in(enum pac_kept_out kept_out, bool remote)
{
	return kept_out == PAC_KEPT_OUT_NONE || (kept_out == PAC_KEPT_OUT_REMOTE && !remote);
}

int
pac_channel_submit(struct pac_channel *ch, struct pac_io *io)
{
	if (io->type != PAC_IO_FLUSH && !io_is_in_range(ch->path.rt, io)) {
		return -EINVAL;
	}
	if (PAC_MUTATE("kept-out-refused",
		       !client_is_let_in(pac_load(&ch->path.rt->shared.kept_out), io->remote),
		       false)) {
		return -EIO;
	}
	io->issued = 0;
	io->ops = 0;
	io->status = 0;
	io->cursor = (struct pac_iov_cursor){ .iov = io->iov };

	if (io->type == PAC_IO_FLUSH) {
		STAILQ_INSERT_TAIL(
			PAC_MUTATE("flush-takes-its-turn", &ch->to_flush,
				   STAILQ_EMPTY(&ch->flushing) ? &ch->to_flush : &ch->flushing),
			io, link);
	} else if (io_is_zeroing(io)) {
		STAILQ_INSERT_TAIL(&ch->zeroings, io, link);
	} else {
		STAILQ_INSERT_TAIL(io->type == PAC_IO_READ ? &ch->reads : &ch->changes, io, link);
	}
	channel_advance(ch);
	return 0;
}

void
pac_channel_count(struct pac_channel *ch, enum pac_io_type type, uint64_t bytes,
		  uint64_t latency_ns)
{
	pac_traffic_add(&ch->port.counts.traffic[type], bytes, latency_ns);
}

/*
 * A remote client may outlive this machine and its witness. So such a client's writes are sealed
 * one by one, until the anchor tells the next owner that a remote client exists.
 */
static bool
remote_is_unrecorded(struct pac_runtime *rt, const struct pac_io *io)
{
	if (!io->remote || pac_load(&rt->shared.remote_recorded)) {
		return false;
	}
	pac_store(&rt->shared.remote_seen, true);
	return PAC_MUTATE("remote-sealed-first", true, false);
}

static void
op_end(struct pac_op *op, int status)
{
	struct pac_channel *ch = channel_of(op);
	struct pac_io *io = op->io;
	bool seal = false;

	if (io->type != PAC_IO_READ) {
		ch->changes_allowed++;
		ch->zeroings_allowed += io_is_zeroing(io);
		seal = op->durable || remote_is_unrecorded(ch->path.rt, io);
	} else if (PAC_MUTATE("wipe-on-failure", status != 0, false)) {
		pac_iov_zero(&op->cursor, op->length);
	}
	op_drop_buffer(op);
	ch->free_ops[ch->free_count++] = op;

	if (io->status == 0) {
		io->status = status;
	}
	if (--io->ops > 0 || io->issued < io->length) {
		return;
	}
	if (seal && io->status == 0) {
		STAILQ_INSERT_TAIL(&ch->to_flush, io, link);
	} else {
		io->done(io, io->status);
	}
}

static void
run_done(struct pac_dev_io *dev_io, int status)
{
	struct pac_op *op = PAC_OWNER(dev_io, struct pac_run, dev_io)->op;
	struct pac_channel *ch = channel_of(op);

	PAC_INJECT("commit-after-data", op->run_failed = false);
	if (status != 0) {
		op->run_failed = true;
		op->failed_run = dev_io;
		if (op->writing) {
			pac_note_transient_error(ch->path.rt);
		}
	} else {
		pac_note_sectors_harmless(ch->path.rt, dev_io->dev, dev_io->block, dev_io->count);
	}
	if (--op->runs_in_flight > 0 || op->awaits_reply) {
		return;
	}
	if (op->writing) {
		if (op->round == ch->round) {
			ch->writes_in_round--;
		} else {
			ch->writes_ahead--;
		}
		op_drop_buffer(op);
	} else if (op->failed_run != NULL && !op->run_failed) {
		/* Only a retry that works shows a transient error. Otherwise it is a bad sector. */
		pac_note_transient_error(ch->path.rt);
	}
	if (op->hinted != 0) {
		pac_op_replied(op);
	} else {
		pac_op_resume(op);
	}
	channel_advance(ch);
}

/* Make one run for each stretch of the blocks that are physical neighbours. Returns how many. */
static uint32_t
runs_plan(struct pac_op *op, enum pac_dev_io_type type, uint64_t mask)
{
	struct pac_dev_io *run = NULL;
	uint32_t runs = 0, iovs = 0, i;

	PAC_FOREACH_BIT(i, mask) {
		uint8_t *data = pac_op_ciphertext(op, i);
		uint64_t pblock = op->hinted != 0 ? op->pblocks[i] : op->entries[i].pblock;

		if (run == NULL || run->block + run->count != pblock) {
			op->runs[runs].op = op;
			run = &op->runs[runs++].dev_io;
			*run = (struct pac_dev_io){
				.type = type,
				.dev = PAC_DEV_DATA,
				.block = pblock,
				.iov = &op->iovs[iovs],
				.done = run_done,
			};
		}
		if (run->count++ == 0 ||
		    (uint8_t *)op->iovs[iovs - 1].iov_base + op->iovs[iovs - 1].iov_len != data) {
			op->iovs[iovs++] = (struct iovec){ .iov_base = data };
			run->iovcnt++;
		}
		op->iovs[iovs - 1].iov_len += PAC_BLOCK_SIZE;
	}

	return runs;
}

/* Tell the update thread of a large op that takes many I/Os. It may compact the op's range. */
static void
scatter_report(struct pac_channel *ch, const struct pac_op *op)
{
	struct pac_scatter_list *list = &ch->port.scattered;
	uint64_t tail = list->tail;

	if (tail - pac_load(&list->head) + 2 > PAC_SCATTER_LIST) {
		return;
	}
	list->blocks[tail++ % PAC_SCATTER_LIST] = op->block;
	list->blocks[tail++ % PAC_SCATTER_LIST] = op->block + op->count - 1;
	pac_store(&list->tail, tail);
	if (!__atomic_exchange_n(&list->posted, true, __ATOMIC_ACQ_REL)) {
		msg_post(ch, &ch->scattered);
	}
}

static void
runs_submit(struct pac_channel *ch, struct pac_op *op, uint32_t runs)
{
	assert(runs > 0);
	op->runs_in_flight = runs;
	for (uint32_t i = 0; i < runs; i++) {
		ch->path.rt->host.ops->channel_submit(ch->ctx, &op->runs[i].dev_io);
	}
	if (op->count >= PAC_RUN_BLOCKS && runs * PAC_RUN_BLOCKS > 2 * op->count) {
		scatter_report(ch, op);
	}
}

/* A hinted read never waits for a buffer. */
static void
op_post(struct pac_op *op)
{
	struct pac_channel *ch = channel_of(op);

	if (op->hinted != 0 && (!STAILQ_EMPTY(&ch->buffer_waiters) || !buffer_take(ch, op))) {
		op->hinted = 0;
	}
	op->awaits_reply = op->hinted != 0;
	msg_post(ch, &op->msg);
	if (op->awaits_reply) {
		runs_submit(ch, op, runs_plan(op, PAC_DEV_READ, op->hinted));
	}
}

static void
op_defer(struct pac_op *op)
{
	struct pac_channel *ch = channel_of(op);

	op->msg.type = PAC_MSG_LOOKUP;
	op->msg.replies = (struct pac_msg_set){};
	pac_msg_set_add(&op->msg.replies, &op->msg);
	ch->path.rt->host.ops->reply(ch->ctx, &op->msg);
}

static void
op_replied(struct pac_op *op)
{
	bool reading = op->awaits_reply && op->runs_in_flight > 0;

	op->awaits_reply = false;
	if (PAC_MUTATE("reply-waits-for-hinted", !reading, true)) {
		pac_op_replied(op);
	}
}

static void
op_transfer(struct pac_op *op, enum pac_dev_io_type type, uint64_t mask)
{
	struct pac_channel *ch = channel_of(op);
	uint32_t runs = runs_plan(op, type, mask);

	PAC_PREEMPT(PAC_PREEMPT_TAKER);
	/* Check ownership as late as possible, since the process may be paused at any point. */
	if (type == PAC_DEV_WRITE &&
	    (PAC_MUTATE("fence-stops-writes", pac_load(&ch->path.rt->shared.stopped), false) ||
	     PAC_MUTATE("lease-stops-data", !pac_lease_holds(ch->path.rt), false))) {
		pac_op_abandon(op, -EROFS);
		return;
	}
	op->writing = type == PAC_DEV_WRITE;
	op->round = ch->round;
	ch->writes_in_round += op->writing;
	/* With write_back nothing waits for the record. A range lock must outlast a withdrawal. */
	if (op->writing && !op->locked && ch->path.rt->opts.write_mode != PAC_WRITE_BACK) {
		PAC_OMIT("writes-take-one-trip", msg_post(ch, &op->ticket));
	}
	runs_submit(ch, op, runs);
}

static void
flush_replied(struct pac_channel *ch, int status)
{
	struct pac_io *io = STAILQ_FIRST(&ch->flushing), *next;

	STAILQ_INIT(&ch->flushing);
	for (; io != NULL; io = next) {
		next = STAILQ_NEXT(io, link);
		io->done(io, status);
	}
}

void
pac_channel_receive(struct pac_msg *carrier)
{
	struct pac_channel *ch = pac_channel_of(carrier);
	uint8_t numbers[PAC_MAX_CHANNEL_OPS + 1] = {};
	uint32_t count = 0, bit;

	for (uint32_t word = 0; word < PAC_COUNTOF(carrier->replies.words); word++) {
		PAC_FOREACH_BIT(bit, carrier->replies.words[word]) {
			numbers[count++] = word * 64 + bit;
		}
	}
	/* The reactor will soon write the ops' requests, which the update thread has read. */
	for (uint32_t i = 0; i < count && numbers[i] != PAC_MAX_CHANNEL_OPS; i++) {
		const struct pac_op *op = &ch->ops[numbers[i]];

		pac_prefetch_for_write(&op->block,
				       pac_op_request_size(op->length / PAC_BLOCK_SIZE));
	}
	for (uint32_t i = 0; i < count; i++) {
		if (numbers[i] == PAC_MAX_CHANNEL_OPS) {
			flush_replied(ch, ch->flush.status);
		} else {
			op_replied(&ch->ops[numbers[i]]);
		}
	}
	channel_advance(ch);
}

struct pac_channel *
pac_channel_create(const struct pac_lookup *lookup, void *channel_ctx)
{
	static const struct pac_path_ops path_ops = { op_post, op_defer, op_need_buffer,
						      op_transfer, op_end };
	struct pac_runtime *rt = lookup->rt;
	const struct pac_limits *limits = &rt->opts.limits;
	struct pac_channel *ch = pac_zalloc_lines(1, sizeof(*ch));

	if (ch == NULL) {
		return NULL;
	}
	ch->path.rt = rt;
	ch->ctx = channel_ctx;
	ch->ops = aligned_alloc(PAC_CACHE_LINE, limits->channel_ops * sizeof(*ch->ops));
	ch->buffers = pac_dma_alloc(rt, limits->channel_buffers * UNIT_BLOCKS);
	if (ch->ops == NULL || ch->buffers == NULL ||
	    !pac_path_init(&ch->path, lookup, &path_ops)) {
		pac_channel_free(ch);
		return NULL;
	}

	STAILQ_INIT(&ch->reads);
	STAILQ_INIT(&ch->changes);
	STAILQ_INIT(&ch->zeroings);
	STAILQ_INIT(&ch->buffer_waiters);
	STAILQ_INIT(&ch->flushing);
	STAILQ_INIT(&ch->to_flush);

	for (uint32_t i = 0; i < limits->channel_ops; i++) {
		ch->ops[i].path = &ch->path;
		ch->ops[i].msg = (struct pac_msg){ .port = &ch->port, .number = i };
		ch->ops[i].ticket = (struct pac_msg){ .type = PAC_MSG_ANNOUNCE, .port = &ch->port };
		ch->ops[i].announcement = PAC_ANNOUNCEMENT_NONE;
		ch->free_ops[limits->channel_ops - ++ch->free_count] = &ch->ops[i];
	}
	ch->changes_allowed = limits->channel_ops - PAC_DIV_UP(limits->channel_ops, 4);
	ch->zeroings_allowed = PAC_DIV_UP(ch->changes_allowed, 4);
	memset(ch->free_buffers, 0xff, limits->channel_buffers * sizeof(uint64_t));
	ch->flush = (struct pac_msg){ .type = PAC_MSG_FLUSH,
				      .port = &ch->port,
				      .number = PAC_MAX_CHANNEL_OPS };
	ch->scattered = (struct pac_msg){ .type = PAC_MSG_SCATTERED, .port = &ch->port };
	ch->leave = (struct pac_msg){ .type = PAC_MSG_LEAVE, .port = &ch->port };

	pac_port_add(rt, &ch->port, channel_ctx);
	return ch;
}

void
pac_channel_free(struct pac_channel *ch)
{
	pac_path_fini(&ch->path);
	pac_dma_free(ch->path.rt, ch->buffers);
	free(ch->ops);
	free(ch);
}

void
pac_channel_close(struct pac_channel *ch)
{
	msg_post(ch, &ch->leave);
}
