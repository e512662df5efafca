/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "posix/host.h"

#include "machine/machine.h"

#include <inttypes.h>
#include <err.h>
#include <openssl/rand.h>
#include <unistd.h>

static int
io_perform(const struct pac_posix_device *base, const struct pac_dev_io *io)
{
	switch (io->type) {
	case PAC_DEV_READ:
	case PAC_DEV_WRITE:
		return pac_posix_device_transfer(base, io->type == PAC_DEV_WRITE, io->iov,
						 io->iovcnt, io->block * PAC_BLOCK_SIZE);
	case PAC_DEV_FLUSH:
		return fdatasync(base->fd) == 0 ? 0 : -errno;
	case PAC_DEV_RESET:
		/* The page cache keeps a failed write from overtaking a later one. */
		return 0;
	default:
		return -ENOTSUP;
	}
}

static void
host_submit(void *ctx, struct pac_dev_io *io)
{
	struct pac_posix_host *host = ctx;
	const struct pac_posix_device *base = &host->bases[io->dev];
	int status = io_perform(base, io);

	/* The engine reports that the base failed, but not the errno. */
	if (status != 0 && status != host->last_warned) {
		host->warn("'%s', at byte %" PRIu64 ": %s", base->path, io->block * PAC_BLOCK_SIZE,
			   strerror(-status));
		host->last_warned = status;
	}
	io->host_ctx = (void *)(intptr_t)status;
	io->host_next = NULL;
	*host->finished_end = io;
	host->finished_end = &io->host_next;
}

static void
msg_queue_put(struct pac_posix_msg_queue *queue, struct pac_msg *msg)
{
	assert(queue->put - queue->taken < PAC_CHANNEL_MSGS);
	queue->msgs[queue->put++ % PAC_CHANNEL_MSGS] = msg;
}

static struct pac_msg *
msg_queue_take(struct pac_posix_msg_queue *queue)
{
	return queue->taken != queue->put ? queue->msgs[queue->taken++ % PAC_CHANNEL_MSGS] : NULL;
}

static void
host_post(void *ctx, struct pac_msg *msg)
{
	msg_queue_put(&((struct pac_posix_host *)ctx)->posts, msg);
}

static void
host_reply(void *ctx, struct pac_msg *msg)
{
	msg_queue_put(&((struct pac_posix_host *)ctx)->replies, msg);
}

/* The caller may use the anchor after the volume closes, so a release is only acknowledged. */
static void
host_anchor(void *ctx, const struct pac_anchor_call *call)
{
	struct pac_posix_host *host = ctx;

	if (call->type == PAC_ANCHOR_RELEASE) {
		host->release_asked = true;
	} else {
		host->called = call->of_snapshot ? host->snapshot : host->anchor;
		pac_posix_anchor_start(host->called, call);
	}
}

static uint64_t
host_now(void *ctx)
{
	return pac_clock_ns();
}

void
pac_posix_random(void *ctx, void *buf, size_t len)
{
	if (RAND_priv_bytes(buf, len) != 1) {
		errx(EXIT_FAILURE, "OpenSSL has no random bytes");
	}
}

static void *
host_dma_alloc(void *ctx, size_t size)
{
	return aligned_alloc(PAC_BLOCK_SIZE, size);
}

static void
host_dma_free(void *ctx, void *buf)
{
	free(buf);
}

/* Notices are dropped, because the statistics hold the same facts. */
static void
host_log(void *ctx, enum pac_log_level level, const char *message)
{
	if (level == PAC_LOG_ERROR) {
		((struct pac_posix_host *)ctx)->warn("%s", message);
	}
}

/* The engine has already logged the violation, and a tool has no events to send. */
static void
host_violation(void *ctx, const struct pac_violation *violation)
{
}

static const struct pac_host_ops g_ops = {
	.submit = host_submit,
	.channel_submit = host_submit,
	.post = host_post,
	.reply = host_reply,
	.anchor = host_anchor,
	.now = host_now,
	.random = pac_posix_random,
	.dma_alloc = host_dma_alloc,
	.dma_free = host_dma_free,
	.log = host_log,
	.violation = host_violation,
};

int
pac_posix_host_init(struct pac_posix_host *host, const struct pac_posix_device *bases,
		    struct pac_posix_anchor *anchor, const struct pac_options *opts,
		    const uint8_t key[PAC_KEY_SIZE], pac_posix_warn_fn warn, struct pac_error *err)
{
	struct pac_options offline = *opts;
	struct pac_host engine_host = {
		.ops = &g_ops,
		.ctx = host,
		.dev_blocks = { bases[PAC_DEV_DATA].size / PAC_BLOCK_SIZE,
				bases[PAC_DEV_META].size / PAC_BLOCK_SIZE },
		.memory_limit = pac_machine_memory_limit,
		.witnesses = &pac_machine_witnesses,
		.lease_end = anchor->store != NULL ? pac_anchor_lease_end(anchor->store) : NULL,
	};

	*host = (struct pac_posix_host){ .bases = bases,
					 .anchor = anchor,
					 .called = anchor,
					 .warn = warn,
					 .finished_end = &host->finished };
	if (pac_options_check(opts, err) != 0) {
		return err->code;
	}
	offline.offline = true;
	pac_machine_identify(engine_host.machine);
	host->vol = pac_volume_create(&engine_host, &offline, key, err);
	return host->vol != NULL ? 0 : err->code;
}

static bool
anchor_deliver(struct pac_posix_host *host, uint64_t deadline)
{
	static const struct pac_anchor_call released = { .type = PAC_ANCHOR_RELEASE };
	const struct pac_anchor_call *outcome =
		host->release_asked ? &released : pac_posix_anchor_wait(host->called, deadline);

	host->release_asked = false;
	if (outcome == NULL) {
		return false;
	}
	if (outcome->type == PAC_ANCHOR_PEEK || outcome->type == PAC_ANCHOR_LOAD) {
		memcpy(&host->record, outcome->record, sizeof(host->record));
	}
	pac_volume_anchor_done(host->vol, outcome);
	return true;
}

bool
pac_posix_host_step(struct pac_posix_host *host)
{
	struct pac_dev_io *io = host->finished, *next;
	bool busy = anchor_deliver(host, 0) || io != NULL;
	struct pac_msg *msg;

	host->finished = NULL;
	host->finished_end = &host->finished;
	for (; io != NULL; io = next) {
		next = io->host_next;
		io->done(io, (intptr_t)io->host_ctx);
	}
	for (; (msg = msg_queue_take(&host->replies)) != NULL; busy = true) {
		pac_channel_receive(msg);
	}
	for (; (msg = msg_queue_take(&host->posts)) != NULL; busy = true) {
		pac_volume_receive(host->vol, msg);
	}
	busy |= pac_volume_poll(host->vol);
	return busy || host->finished != NULL || host->replies.taken != host->replies.put;
}

void
pac_posix_host_sleep(struct pac_posix_host *host)
{
	anchor_deliver(host, pac_volume_deadline(host->vol));
}
