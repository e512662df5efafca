/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "host.h"

#include "anchor.h"
#include "announced.h"
#include "buffer.h"
#include "config.h"
#include "disk.h"
#include "header.h"
#include "invariants.h"
#include "late_writes.h"
#include "machine.h"
#include "outages.h"
#include "model.h"
#include "trees.h"
#include "tuning.h"
#include "upkeep.h"

#include "engine/volume/volume.h"

/* A channel's context. It outlives the channel, so that a late use is noticed. */
struct link {
	enum sim_thread thread;
	bool closed;
	/* Messages on their way to the update thread. */
	struct pac_msg *posted[PAC_CHANNEL_MSGS];
	uint32_t head;
	uint32_t tail;
	struct link *older;
};

static struct {
	struct link *newest;
	struct link *current[SIM_REACTORS];
	bool poll_queued;
	bool timer_set;
	uint32_t extra_poll_odds;
	uint32_t dma_buffers;
} g_host;

/*
 * After a close that could not cancel its failed writes by a reset, the same process opens the
 * volume again.
 */
static struct {
	bool is_pending;
	/* Only its late_writes are filled in. */
	struct pac_handover state;
} g_handover;

static struct iovec *g_dma;
static uint32_t g_dma_capacity;

static void poll_volume(void *arg);

static void
timer_fired(void *arg)
{
	(void)arg;
	g_host.timer_set = false;
	host_wake();
}

void
host_wake(void)
{
	if (!g_host.poll_queued) {
		g_host.poll_queued = true;
		scheduler_add(SIM_UPDATER, scheduler_delay(SIM_DELAY_POLL), poll_volume, NULL);
	}
}

/* A part that does not report its progress hangs an idle volume, but any traffic hides that. */
static void
check_nothing_is_left(void)
{
	uint64_t deadline = pac_volume_deadline(g_sim.vol);

	if (g_sim.vol->rt.phase == PAC_PHASE_SERVE && pac_disk_is_idle(&g_sim.vol->disk) &&
	    pac_volume_poll(g_sim.vol)) {
		SIM_CHECK(g_host.poll_queued || deadline <= scheduler_now(), "lost-wake",
			  "a poll has found nothing to do, and the next one has work");
		host_wake();
	}
}

static void
poll_volume(void *arg)
{
	uint64_t deadline;
	bool progress;

	(void)arg;
	trees_check_frames();
	trees_spoil_hints();
	upkeep_check_auto_compaction();
	header_note_update();
	upkeep_delay_erasure();
	/* A task may order one at any moment, but seldom does at the worst. */
	if (g_sim.vol->header_updater.state >= PAC_UPDATER_SWITCH &&
	    g_sim.vol->header_updater.state != PAC_UPDATER_SEAL &&
	    g_sim.vol->rt.phase == PAC_PHASE_SERVE && sim_one_in(20)) {
		pac_checkpoint_order(&g_sim.vol->checkpointer);
	}
	g_host.poll_queued = false;
	if (g_host.timer_set) {
		g_host.timer_set = false;
		scheduler_cancel(timer_fired, NULL);
	}
	progress = outages_poll_volume();
	announced_check_poll();
	if (progress || sim_one_in(g_host.extra_poll_odds)) {
		host_wake();
		return;
	}
	check_nothing_is_left();
	deadline = pac_volume_deadline(g_sim.vol);
	announced_check_idle(deadline);
	if (deadline != PAC_NEVER) {
		g_host.timer_set = true;
		scheduler_add(SIM_UPDATER, deadline - PAC_MIN(deadline, scheduler_now()),
			      timer_fired, NULL);
	}
}

static void
on_updater(const char *operation)
{
	SIM_CHECK(scheduler_thread() == SIM_UPDATER, "host-contract", "%s on %s", operation,
		  scheduler_thread_name());
}

static void
op_submit(void *ctx, struct pac_dev_io *io)
{
	(void)ctx;
	on_updater("submit");
	disk_submit(io);
}

static void
op_channel_submit(void *channel_ctx, struct pac_dev_io *io)
{
	const struct link *link = channel_ctx;
	const struct pac_op *op = PAC_OWNER(io, struct pac_run, dev_io)->op;

	SIM_CHECK(!link->closed && link->thread == scheduler_thread() && io->dev == PAC_DEV_DATA &&
			  (io->type == PAC_DEV_READ || io->type == PAC_DEV_WRITE),
		  "host-contract", "a channel submits I/O that it may not");
	SIM_CHECK(io->type != PAC_DEV_WRITE || g_config.opts.write_mode == PAC_WRITE_BACK ||
			  op->locked ||
			  link->posted[(link->tail - 1) % PAC_CHANNEL_MSGS] == &op->ticket,
		  "two-trips", "a write's record cannot start until its data is written");
	disk_submit(io);
}

static void
deliver_post(void *arg)
{
	struct link *link = arg;

	struct pac_msg *msg = link->posted[link->head++ % PAC_CHANNEL_MSGS];
	bool marks = msg->type == PAC_MSG_SCATTERED;

	if (marks) {
		invariants_allow_allocation(true);
	}
	pac_volume_receive(g_sim.vol, msg);
	if (marks) {
		invariants_allow_allocation(false);
	}
	host_wake();
}

static void
op_post(void *ctx, struct pac_msg *msg)
{
	struct link *link;

	(void)ctx;
	SIM_CHECK(scheduler_thread() < SIM_REACTORS, "host-contract", "post on %s",
		  scheduler_thread_name());
	link = g_host.current[scheduler_thread()];
	SIM_CHECK(link->tail - link->head < PAC_CHANNEL_MSGS, "host-contract",
		  "a channel has too many messages on their way");
	if (msg->type == PAC_MSG_LOOKUP) {
		const struct pac_op *op = pac_op_of(msg);

		SIM_CHECK(op->missing != 0 || op->count == 0 || op->sampled || op->prefetch ||
				  pac_op_wants_lost(op),
			  "needless-lookup", "a read asks the update thread, and has its entries");
		SIM_CHECK(!op->retried || op->hinted == 0, "hinted-retry",
			  "a read that may raise an alarm does not wait for its entries");
	}
	link->posted[link->tail++ % PAC_CHANNEL_MSGS] = msg;
	scheduler_add(SIM_UPDATER, scheduler_delay(SIM_DELAY_MESSAGE), deliver_post, link);
}

static void
deliver_reply(void *msg)
{
	pac_channel_receive(msg);
}

/* The contract promises no order among replies, so they get none. */
static void
op_reply(void *channel_ctx, struct pac_msg *msg)
{
	const struct link *link = channel_ctx;

	if (scheduler_thread() == link->thread) {
		g_count.local_replies++;
	} else {
		on_updater("reply");
	}
	SIM_CHECK(!link->closed, "host-contract", "a reply to a channel that has closed");
	trees_check_replies(msg);
	scheduler_add(link->thread, scheduler_delay(SIM_DELAY_MESSAGE), deliver_reply, msg);
}

static void
op_anchor(void *ctx, const struct pac_anchor_call *call)
{
	(void)ctx;
	on_updater("anchor");
	anchor_submit(call);
}

static uint64_t
op_now(void *ctx)
{
	(void)ctx;
	return scheduler_now();
}

static void
op_random(void *ctx, void *buf, size_t len)
{
	uint8_t *bytes = buf;

	(void)ctx;
	for (size_t i = 0; i < len; i++) {
		bytes[i] = sim_random();
	}
}

/* The linker sends aligned_alloc() through invariants.c, which makes it fail. */
static void *
op_dma_alloc(void *ctx, size_t size)
{
	size_t whole = PAC_DIV_UP(size, PAC_BLOCK_SIZE) * PAC_BLOCK_SIZE;
	uint8_t *buf = aligned_alloc(PAC_BLOCK_SIZE, whole);

	(void)ctx;
	if (buf == NULL) {
		return NULL;
	}
	/* The simulator's wipe skips most of a block, and a probe's is written as it is. */
	if (whole <= PAC_PROBES * PAC_BLOCK_SIZE) {
		memset(buf, 0, whole);
	}
	/* As a pool's memory may, it comes from a client. */
	buffer_soil(buf);
	SIM_RESERVE(g_dma, g_host.dma_buffers, g_dma_capacity);
	g_dma[g_host.dma_buffers++] = (struct iovec){ buf, whole };
	return buf;
}

static struct iovec *
dma_find(const void *address)
{
	for (uint32_t i = 0; i < g_host.dma_buffers; i++) {
		if ((uintptr_t)address - (uintptr_t)g_dma[i].iov_base < g_dma[i].iov_len) {
			return &g_dma[i];
		}
	}
	return NULL;
}

bool
host_is_dma(const void *address)
{
	return dma_find(address) != NULL;
}

static void
op_dma_free(void *ctx, void *buf)
{
	struct iovec *entry = dma_find(buf);

	(void)ctx;
	if (entry != NULL) {
		*entry = g_dma[--g_host.dma_buffers];
	}
	free(buf);
}

static void
op_log(void *ctx, enum pac_log_level level, const char *message)
{
	(void)ctx;
	SIM_TRACE("%s: %s", level == PAC_LOG_ERROR ? "error" : "notice", message);
	/* Here, because a worse state may soon replace this one. */
	SIM_CHECK(g_sim.vol == NULL || g_sim.vol->rt.health.last_error.code != PAC_E_BAD_PAGE ||
			  (g_sim.excuses & SIM_EXCUSE_LIE),
		  "P4-false-alarm", "a bad page on an honest base: %s", message);
	/* On a base that does lie, too, a page is called bad only once a lost cache is ruled out.
	 */
	SIM_CHECK(g_sim.vol == NULL || g_sim.vol->rt.health.last_error.code != PAC_E_BAD_PAGE ||
			  !pac_can_write(&g_sim.vol->rt) || g_sim.vol->alarm.base_has_lied,
		  "early-bad-page", "a bad page before any violation: %s", message);
}

static void
op_violation(void *ctx, const struct pac_violation *violation)
{
	(void)ctx;
	SIM_CHECK(g_sim.excuses & SIM_EXCUSE_LIE, "P4-false-alarm",
		  "a violation at blocks %" PRIu64 "+%" PRIu64 " of an honest base",
		  violation->block, violation->count);
	g_count.violations++;
}

static void
op_header_updated(void *ctx)
{
	(void)ctx;
	host_follow_size();
}

void
host_follow_size(void)
{
	struct pac_info info;

	pac_volume_get_info(g_sim.vol, &info);
	SIM_CHECK(info.size == header_layout()->blocks * PAC_BLOCK_SIZE || model_is_damaged(),
		  "size", "the volume has another size than the header that the anchor names");
	config_set_size(info.size / PAC_BLOCK_SIZE);
}

static int
op_accept(void *ctx, const struct pac_info *info, struct pac_error *err)
{
	(void)ctx, (void)info;
	if (!sim_one_in(g_faults.rejection)) {
		return 0;
	}
	g_sim.excuses |= SIM_EXCUSE_REJECTED;
	g_count.rejections++;
	return pac_error_set(err, PAC_E_NAME_TAKEN, "the host does not want the volume");
}

static struct pac_host_ops g_ops = {
	.submit = op_submit,
	.channel_submit = op_channel_submit,
	.post = op_post,
	.reply = op_reply,
	.anchor = op_anchor,
	.now = op_now,
	.random = op_random,
	.dma_alloc = op_dma_alloc,
	.dma_free = op_dma_free,
	.log = op_log,
	.violation = op_violation,
	.header_updated = op_header_updated,
	.accept = op_accept,
};

int
host_boot(struct pac_error *err)
{
	struct pac_host host = {
		.ops = &g_ops,
		.hides_resets = g_config.hides_resets,
		.memory_limit = tuning_memory_limit,
		.mirrored = { g_config.mirrored, g_config.mirrored },
	};
	bool handed_over;

	/* A handover keeps the options, so a reader never gets a writer's. */
	if (g_handover.is_pending && g_config.opts.read_only) {
		disk_fence();
	}
	handed_over = g_handover.is_pending && late_writes_exist();
	memset(&g_host, 0, sizeof(g_host));
	g_host.extra_poll_odds = SIM_PICK(0, 0, 0, 3);
	scheduler_boot();
	disk_boot(handed_over);
	anchor_boot();
	invariants_boot();
	announced_boot();
	machine_boot(&host, &g_ops);
	host.lease_end = anchor_lease_end();
	memcpy(host.dev_blocks, g_config.dev_blocks, sizeof(host.dev_blocks));
	g_sim.vol = pac_volume_create(&host, &g_config.opts, g_config.key, err);
	if (g_sim.vol != NULL && g_config.opts.derive == PAC_DERIVE_CLONE) {
		pac_volume_set_clone_key(g_sim.vol, g_config.clone_key);
	}
	if (g_sim.vol != NULL && handed_over) {
		pac_volume_take_over(g_sim.vol, &g_handover.state);
	}
	return g_sim.vol != NULL ? 0 : err->code;
}

void
host_stop(bool writes_linger)
{
	struct pac_handover handover = {};

	g_handover.is_pending = !writes_linger && g_sim.vol != NULL &&
				g_sim.vol->rt.phase == PAC_PHASE_ENDED && late_writes_are_local();
	if (g_handover.is_pending) {
		pac_volume_hand_over(g_sim.vol, &handover);
		memcpy(g_handover.state.late_writes, handover.late_writes,
		       sizeof(handover.late_writes));
	}
	disk_stop(writes_linger || g_handover.is_pending);
	anchor_stop();
	if (g_sim.vol != NULL) {
		pac_volume_free(g_sim.vol);
		g_sim.vol = NULL;
	}
	SIM_CHECK(g_host.dma_buffers == 0, "memory-leak", "%u DMA buffers were not freed",
		  g_host.dma_buffers);
	while (g_host.newest != NULL) {
		struct link *link = g_host.newest;

		g_host.newest = link->older;
		free(link);
	}
}

struct pac_channel *
host_channel_open(void)
{
	struct link *link = sim_realloc(NULL, sizeof(*link));
	struct pac_channel *ch;

	*link = (struct link){ .thread = scheduler_thread(), .older = g_host.newest };
	g_host.newest = link;
	g_host.current[link->thread] = link;
	invariants_allow_allocation(true);
	ch = pac_channel_open(g_sim.vol, link);
	invariants_allow_allocation(false);
	SIM_TRACE("channel %s", ch ? "opens" : "has no memory");
	return ch;
}

void
host_channel_close(struct pac_channel *ch)
{
	SIM_TRACE("channel closes");
	g_host.current[scheduler_thread()]->closed = true;
	pac_channel_close(ch);
	g_count.channel_closes++;
}
