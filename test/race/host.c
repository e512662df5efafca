/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "race.h"

#include "anchor/anchor.h"
#include "util/iov.h"

#include <time.h>

#define BLOCK_WORDS (PAC_BLOCK_SIZE / 8)

static uint64_t g_base[RACE_BASE_BLOCKS][BLOCK_WORDS];

static void
queue_send(struct race_queue *queue, void *item)
{
	/* A reactor's inbox has two senders. A relaxed count orders nothing between them. */
	uint32_t sent = race_count(&queue->sent);
	void **slot = &queue->slots[sent % RACE_QUEUE_SLOTS];

	if (race_load(slot) != NULL) {
		race_fail("too many messages are on their way");
	}
	__atomic_store_n(slot, item, __ATOMIC_RELEASE);
}

static void *
queue_receive(struct race_queue *queue)
{
	void **slot = &queue->slots[queue->received % RACE_QUEUE_SLOTS];
	void *item = race_load(slot);

	if (item != NULL) {
		item = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
		race_store(slot, NULL);
		queue->received++;
	}
	return item;
}

/* A read may meet a write to the same block, as on any device, so the medium is not watched. */
static __attribute__((no_sanitize("thread"), noinline)) void
medium_copy(volatile uint64_t *dst, const volatile uint64_t *src)
{
	for (uint32_t i = 0; i < BLOCK_WORDS; i++) {
		dst[i] = src[i];
	}
}

void
race_erase_base(void)
{
	memset(g_base, 0, sizeof(g_base));
}

/* Each block passes through the stack, so that the use of the engine's buffers is watched. */
static void
io_execute(const struct pac_dev_io *io)
{
	static const uint64_t zeroes[BLOCK_WORDS];
	struct pac_iov_cursor cursor = { io->iov, 0 };
	uint64_t bounce[BLOCK_WORDS];

	for (uint64_t block = io->block; block < io->block + io->count; block++) {
		if (io->type == PAC_DEV_READ) {
			medium_copy(bounce, g_base[block]);
			pac_iov_scatter(&cursor, (uint8_t *)bounce, PAC_BLOCK_SIZE);
		} else if (io->type == PAC_DEV_WRITE) {
			pac_iov_gather(&cursor, (uint8_t *)bounce, PAC_BLOCK_SIZE);
			medium_copy(g_base[block], bounce);
		} else if (io->type == PAC_DEV_UNMAP) {
			medium_copy(g_base[block], zeroes);
		}
	}
}

/* Do some of a thread's I/O, in any order. */
static bool
device_poll(struct race_thread *thread)
{
	if (thread->io_count == 0) {
		return false;
	}
	for (uint32_t left = 1 + race_below(thread, thread->io_count); left > 0; left--) {
		uint32_t i = race_below(thread, thread->io_count);
		struct pac_dev_io *io = thread->ios[i];

		thread->ios[i] = thread->ios[--thread->io_count];
		io_execute(io);
		io->done(io, 0);
	}
	return true;
}

bool
race_poll_updater(void)
{
	const struct pac_anchor_call *outcome = queue_receive(&g_round.updater.inbox);
	bool progress = outcome != NULL;

	if (outcome != NULL) {
		pac_volume_anchor_done(g_round.vol, outcome);
	}
	for (int i = 0; i < RACE_REACTORS; i++) {
		struct pac_msg *msg = queue_receive(&g_round.reactors[i].posts);

		if (msg != NULL) {
			pac_volume_receive(g_round.vol, msg);
			progress = true;
		}
	}
	progress |= device_poll(&g_round.updater);
	return pac_volume_poll(g_round.vol) || progress;
}

bool
race_poll_reactor(struct race_thread *reactor)
{
	struct pac_msg *msg = queue_receive(&reactor->inbox);

	if (msg != NULL) {
		pac_channel_receive(msg);
	}
	return device_poll(reactor) || msg != NULL;
}

static void
op_submit(void *ctx, struct pac_dev_io *io)
{
	struct race_thread *thread = ctx;

	if (thread->io_count == RACE_DEVICE_IOS || io->block + io->count > RACE_BASE_BLOCKS) {
		race_fail("the base has too much I/O, or some beyond its end");
	}
	thread->ios[thread->io_count++] = io;
}

static void
op_post(void *channel_ctx, struct pac_msg *msg)
{
	queue_send(&((struct race_thread *)channel_ctx)->posts, msg);
}

static void
op_reply(void *channel_ctx, struct pac_msg *msg)
{
	queue_send(&((struct race_thread *)channel_ctx)->inbox, msg);
}

static void
anchor_done(void *updater, const struct pac_anchor_call *outcome)
{
	queue_send(&((struct race_thread *)updater)->inbox, (void *)outcome);
}

static void
op_anchor(void *ctx, const struct pac_anchor_call *call)
{
	pac_anchor_submit(g_round.anchor, call, anchor_done, ctx);
}

uint64_t
race_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static uint64_t
op_now(void *ctx)
{
	(void)ctx;
	return race_now();
}

static void
op_random(void *ctx, void *buf, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		((uint8_t *)buf)[i] = race_below(ctx, 256);
	}
}

static void *
op_dma_alloc(void *ctx, size_t size)
{
	(void)ctx;
	return aligned_alloc(PAC_BLOCK_SIZE, PAC_DIV_UP(size, PAC_BLOCK_SIZE) * PAC_BLOCK_SIZE);
}

static void
op_dma_free(void *ctx, void *buf)
{
	(void)ctx;
	free(buf);
}

static void
op_log(void *ctx, enum pac_log_level level, const char *message)
{
	(void)ctx;
	if (level == PAC_LOG_ERROR) {
		race_fail("the engine reports: %s", message);
	}
}

static void
op_violation(void *ctx, const struct pac_violation *violation)
{
	(void)ctx;
	race_fail("a violation at block %" PRIu64 " of an honest base", violation->block);
}

static const struct pac_host_ops g_ops = {
	.submit = op_submit,
	.channel_submit = op_submit,
	.post = op_post,
	.reply = op_reply,
	.anchor = op_anchor,
	.now = op_now,
	.random = op_random,
	.dma_alloc = op_dma_alloc,
	.dma_free = op_dma_free,
	.log = op_log,
	.violation = op_violation,
};

const struct pac_host g_race_host = {
	.ops = &g_ops,
	.ctx = &g_round.updater,
	.dev_blocks = { RACE_BASE_BLOCKS },
};
