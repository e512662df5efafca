/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/device/outage.h"

#include "engine/device/flush.h"
#include "engine/runtime/sector.h"

#include <inttypes.h>

/* How often an I/O is tried on a base that answers. A channel tries each of its reads twice. */
#define READ_TRIES 4
#define OP_TRIES   2

#define READ_PROBES  4
#define WRITE_PROBES 2

/* As divisors of outage_ms: the timeout of a hurried wait, and the longest pause. */
#define HURRIED_SHARE 10
#define PAUSE_SHARE   50

#define OVERDUE_PAUSE_NS (500 * PAC_NS_PER_MS)

bool
pac_outage_init(struct pac_outage *outage)
{
	STAILQ_INIT(&outage->paused);
	STAILQ_INIT(&outage->starved);
	for (int id = 0; id < PAC_PROBES; id++) {
		STAILQ_INIT(&outage->probes[id].ios);
		STAILQ_INIT(&outage->probes[id].ops);
	}
	outage->buffers = pac_dma_alloc(outage->rt, PAC_PROBES);
	return outage->buffers != NULL;
}

void
pac_outage_fini(struct pac_outage *outage)
{
	pac_dma_free(outage->rt, outage->buffers);
}

/* The pauses grow with the wait, so a brief outage costs little more than its own length. */
static void
round_plan(struct pac_outage *outage)
{
	uint64_t waited = outage->limit - outage->timeout.left;
	uint64_t longest = outage->rt->opts.limits.outage_ms * PAC_NS_PER_MS / PAUSE_SHARE;
	uint64_t pause = PAC_MAX(PAC_MIN(waited / 4, longest), PAC_NS_PER_MS);
	bool overdue = pac_base_is_overdue(outage->rt) && !outage->hurried;

	outage->retry_at = outage->timeout.looked + (overdue ? OVERDUE_PAUSE_NS : pause);
}

static bool
wait_is_hurried(const struct pac_outage *outage)
{
	return outage->rt->transitioning || outage->rt->opts.offline || outage->close_follows;
}

static void
wait_begin(struct pac_outage *outage)
{
	outage->hurried = wait_is_hurried(outage);
	outage->limit = outage->rt->opts.limits.outage_ms * PAC_NS_PER_MS /
			(outage->hurried ? HURRIED_SHARE : 1);
	outage->timeout =
		pac_timeout_begin(outage->rt->host.ops->now(outage->rt->host.ctx), outage->limit);
	round_plan(outage);
}

/* Something has to wait, for the reason in outage->cause. */
static void
outage_note(struct pac_outage *outage)
{
	outage->settling = false;
	if (!outage->on && !outage->given_up) {
		outage->on = true;
		outage->number++;
		wait_begin(outage);
	}
}

static bool
probe_has_waiters(const struct pac_probe *probe)
{
	return probe->wanted || !STAILQ_EMPTY(&probe->ios) || !STAILQ_EMPTY(&probe->ops);
}

bool
pac_outage_is_ruled_out(const struct pac_outage *outage)
{
	for (int id = 0; id < PAC_PROBES; id++) {
		if (outage->probes[id].busy || probe_has_waiters(&outage->probes[id])) {
			return false;
		}
	}
	return !outage->on && STAILQ_EMPTY(&outage->paused) && STAILQ_EMPTY(&outage->starved);
}

static bool
reads_are_down(const struct pac_outage *outage)
{
	return outage->probes[PAC_PROBE_DATA_READ].down || outage->probes[PAC_PROBE_META_READ].down;
}

bool
pac_outage_base_is_down(const struct pac_outage *outage)
{
	return reads_are_down(outage) || outage->probes[PAC_PROBE_DATA_WRITE].down;
}

static void
io_fail(struct pac_outage *outage, struct pac_disk_io *io, bool by_outage)
{
	outage->reads_down = by_outage;
	io->done(io, -EIO);
	outage->reads_down = reads_are_down(outage);
}

static void
op_fail(struct pac_outage *outage, struct pac_op *op)
{
	if (op->writing) {
		outage->on_write.fail(outage->on_write.arg, op);
	} else {
		pac_op_reply(outage->rt, op, -EIO);
	}
}

/* A failed write may still land, so its retry goes to other physical blocks. */
static void
op_retry(struct pac_outage *outage, struct pac_op *op)
{
	if (op->writing) {
		PAC_OMIT("outage-fresh-pblocks",
			 outage->on_write.quarantine(outage->on_write.arg, op));
		pac_op_release(outage->rt, op);
		op->msg.type = PAC_MSG_PBLOCKS;
		op->next = PAC_NEXT_PREPARE;
	} else {
		op->retried = false;
		op->missing = op->wanted;
		op->msg.type = PAC_MSG_LOOKUP;
		op->next = PAC_NEXT_BUFFER;
	}
	pac_dispatch(outage->rt, &op->msg);
}

/* A probe has succeeded. If the base was down before, earlier failures prove no bad sector. */
static void
waiters_release(struct pac_outage *outage, struct pac_probe *probe, bool was_down)
{
	struct pac_disk_io *io;
	struct pac_msg *msg;

	while ((io = pac_disk_pop(&probe->ios)) != NULL) {
		io->failed_tries = was_down ? 0 : io->failed_tries + 1;
		if (io->dev_io.type == PAC_DEV_UNMAP && !was_down) {
			io_fail(outage, io, false);
		} else if (io->failed_tries == READ_TRIES) {
			pac_sector_unreadable(outage->rt, &io->dev_io);
			io_fail(outage, io, false);
		} else {
			pac_disk_retry(io);
		}
	}
	while ((msg = pac_msg_pop(&probe->ops)) != NULL) {
		struct pac_op *op = pac_op_of(msg);

		op->failed_tries = PAC_MUTATE("outage-client-waits",
					      was_down ? 0 : op->failed_tries + 1, OP_TRIES);
		if (op->failed_tries == OP_TRIES) {
			if (!op->writing) {
				pac_sector_unreadable(outage->rt, op->failed_run);
			}
			op_fail(outage, op);
		} else {
			op_retry(outage, op);
		}
	}
}

static bool
is_write_probe(const struct pac_outage *outage, const struct pac_probe *probe)
{
	return probe == &outage->probes[PAC_PROBE_DATA_WRITE];
}

static enum pac_dev
probe_dev(const struct pac_outage *outage, const struct pac_probe *probe)
{
	return probe == &outage->probes[PAC_PROBE_META_READ] ? PAC_DEV_META : PAC_DEV_DATA;
}

/*
 * A probe tries several blocks, since any one may be a bad sector. Every open writes the spare
 * block, so even a full base has room for it. The blocks after the spare block hold nothing either.
 */
static uint64_t
probe_block(struct pac_outage *outage, const struct pac_probe *probe)
{
	uint64_t rng;

	if (is_write_probe(outage, probe) || probe->tried == 0) {
		return PAC_SCRATCH_BLOCK + probe->tried;
	}
	if (probe->tried <= 2) {
		return PAC_HEADER_BLOCK(probe->tried - 1);
	}
	pac_random(outage->rt, &rng, sizeof(rng));
	return rng % outage->rt->host.dev_blocks[probe_dev(outage, probe)];
}

static void probe_done(struct pac_disk_io *io, int status);

static void
probe_send(struct pac_outage *outage, struct pac_probe *probe)
{
	uint8_t *buf = outage->buffers + (probe - outage->probes) * PAC_BLOCK_SIZE;

	probe->busy = true;
	probe->io.done = probe_done;
	probe->io.arg = outage;
	pac_disk_probe(outage->disk, &probe->io,
		       is_write_probe(outage, probe) ? PAC_DEV_WRITE : PAC_DEV_READ,
		       probe_dev(outage, probe), probe_block(outage, probe),
		       memset(buf, 0, PAC_BLOCK_SIZE));
}

static void
probe_done(struct pac_disk_io *io, int status)
{
	struct pac_probe *probe = PAC_OWNER(io, struct pac_probe, io);
	struct pac_outage *outage = io->arg;
	bool writes = is_write_probe(outage, probe), was_down = probe->down;

	if (status != 0 && ++probe->tried < (writes ? WRITE_PROBES : READ_PROBES)) {
		probe_send(outage, probe);
		return;
	}
	probe->busy = probe->wanted = false;
	probe->tried = 0;
	probe->down = PAC_MUTATE("outage-is-no-sector", status != 0, false);
	outage->reads_down = reads_are_down(outage);
	/* A base that is away may lose its cache, at any time until it is back. */
	if (PAC_MUTATE("outage-is-a-reset", probe->down != was_down, false)) {
		pac_note_base_reset(outage->rt);
	}
	if (probe->down) {
		pac_error_set(&outage->cause, PAC_E_IO, "%s fails every %s",
			      pac_base_name(outage->rt, io->dev_io.dev), writes ? "write" : "read");
		outage_note(outage);
	} else {
		waiters_release(outage, probe, was_down);
	}
}

/* A read or an unmap that has failed waits only if a probe fails too. */
static bool
io_is_stuck(const struct pac_disk_io *io)
{
	return io->has_failed &&
	       (io->dev_io.type == PAC_DEV_WRITE || io->dev_io.type == PAC_DEV_FLUSH);
}

void
pac_outage_forget(struct pac_outage *outage, const struct pac_disk_io *io)
{
	outage->stuck -= io_is_stuck(io);
}

void
pac_outage_hold(struct pac_outage *outage, struct pac_disk_io *io)
{
	const struct pac_dev_io *dev_io = &io->dev_io;
	const char *base = pac_base_name(outage->rt, dev_io->dev);
	bool first = !outage->on;

	if (!io->has_failed) {
		io->has_failed = true;
		outage->stuck += io_is_stuck(io);
	}

	if (dev_io->type == PAC_DEV_READ || dev_io->type == PAC_DEV_UNMAP) {
		int id = dev_io->type == PAC_DEV_READ ? (int)dev_io->dev : PAC_PROBE_DATA_WRITE;

		STAILQ_INSERT_TAIL(&outage->probes[id].ios, io, link);
		return;
	}
	if (dev_io->type == PAC_DEV_FLUSH) {
		pac_error_set(&outage->cause, PAC_E_IO, "%s fails its flushes", base);
	} else {
		pac_error_set(&outage->cause, PAC_E_IO,
			      "%s fails a write of its block %" PRIu64 ", or is full", base,
			      dev_io->block);
	}
	outage_note(outage);
	/* A first failure is probably the only one, and a reset may be all that the base needs. */
	if (first && dev_io->type == PAC_DEV_WRITE) {
		pac_disk_reset(outage->disk, dev_io->dev);
		pac_disk_retry(io);
	} else {
		STAILQ_INSERT_TAIL(&outage->paused, io, link);
	}
}

void
pac_outage_hold_op(struct pac_outage *outage, struct pac_op *op)
{
	struct pac_probe *probe =
		&outage->probes[op->writing ? PAC_PROBE_DATA_WRITE : PAC_PROBE_DATA_READ];

	PAC_INJECT(
		"quarantine-past-reset", if (op->writing && outage->disk->resetting) {
			op_retry(outage, op);
			return;
		});
	STAILQ_INSERT_TAIL(&probe->ops, &op->msg, link);
}

void
pac_outage_reset_done(struct pac_outage *outage, enum pac_dev dev, int status)
{
	if (dev == PAC_DEV_DATA) {
		outage->on_write.reset_done(outage->on_write.arg, status);
	}
	if (status == 0) {
		outage->reset_owed[dev] = false;
		return;
	}
	outage->reset_owed[dev] |= outage->disk->write_failed[dev] ||
				   (dev == PAC_DEV_DATA && !STAILQ_EMPTY(&outage->starved));
	if (outage->reset_owed[dev] && pac_can_write(outage->rt)) {
		pac_error_set(&outage->cause, PAC_E_IO,
			      "%s has failed a write, and fails its resets",
			      pac_base_name(outage->rt, dev));
		outage_note(outage);
	}
}

static bool
ops_fail(struct pac_outage *outage, struct pac_probe *probe)
{
	bool any = !STAILQ_EMPTY(&probe->ops);

	while (!STAILQ_EMPTY(&probe->ops)) {
		op_fail(outage, pac_op_of(pac_msg_pop(&probe->ops)));
	}
	return any;
}

/* Fail the waiters that have a client. Background I/O goes on waiting, unless for_good is set. */
static bool
waiters_fail(struct pac_outage *outage, struct pac_probe *probe, bool for_good)
{
	struct pac_disk_queue ios = STAILQ_HEAD_INITIALIZER(ios);
	bool progress = ops_fail(outage, probe);
	struct pac_disk_io *io;

	probe->wanted = false;
	STAILQ_CONCAT(&ios, &probe->ios);
	while ((io = pac_disk_pop(&ios)) != NULL) {
		if (PAC_MUTATE("outage-is-no-loss", io->background, false) && !for_good) {
			STAILQ_INSERT_TAIL(&probe->ios, io, link);
		} else {
			io_fail(outage, io, true);
			progress = true;
		}
	}
	return progress;
}

static bool
probe_poll(struct pac_outage *outage, struct pac_probe *probe)
{
	if (is_write_probe(outage, probe) && !pac_can_write(outage->rt)) {
		probe->down = false;
		return waiters_fail(outage, probe, true);
	}
	/* No probe can write without the lease, and all I/O fails meanwhile. */
	if (outage->rt->lease.lapsed && !STAILQ_EMPTY(&probe->ops)) {
		return ops_fail(outage, probe);
	}
	if (probe->down) {
		return (PAC_MUTATE("outage-fails-ops", pac_base_is_overdue(outage->rt), false) ||
			outage->given_up) &&
		       waiters_fail(outage, probe, outage->given_up);
	}
	if (probe->busy || !probe_has_waiters(probe)) {
		return false;
	}
	probe_send(outage, probe);
	return true;
}

static void
paused_release(struct pac_outage *outage)
{
	while (!STAILQ_EMPTY(&outage->paused)) {
		pac_disk_retry(pac_disk_pop(&outage->paused));
	}
	while (!STAILQ_EMPTY(&outage->starved)) {
		pac_dispatch(outage->rt, pac_msg_pop(&outage->starved));
	}
}

static void
round_begin(struct pac_outage *outage)
{
	for (enum pac_dev dev = 0; dev < PAC_DEVS; dev++) {
		if (outage->reset_owed[dev]) {
			PAC_OMIT("outage-repeats-reset", pac_disk_reset(outage->disk, dev));
		}
	}
	if (!STAILQ_EMPTY(&outage->paused) &&
	    STAILQ_FIRST(&outage->paused)->dev_io.type == PAC_DEV_WRITE) {
		pac_hook_call(&outage->on_full);
	}
	paused_release(outage);
	for (int id = 0; id < PAC_PROBES; id++) {
		if (outage->probes[id].down && !outage->probes[id].busy) {
			probe_send(outage, &outage->probes[id]);
		}
	}
	round_plan(outage);
}

static bool
anything_waits(const struct pac_outage *outage)
{
	return outage->stuck > 0 || pac_outage_base_is_down(outage) ||
	       outage->reset_owed[PAC_DEV_DATA] || outage->reset_owed[PAC_DEV_META] ||
	       pac_open_is_unfinished(outage->rt);
}

/* A close restarts the timeout, since the base may have been fixed just before the close. */
static void
clock_advance(struct pac_outage *outage)
{
	if (outage->hurried != wait_is_hurried(outage)) {
		wait_begin(outage);
	}
	pac_timeout_look(&outage->timeout, PAC_MAX(outage->rt->now, outage->timeout.looked),
			 PAC_MUTATE("outage-skips-pause", 0, PAC_NEVER / 2));
	if (outage->timeout.left > 0) {
		pac_wake_at(outage->rt, pac_timeout_next(&outage->timeout));
	}
}

/* Give up, or make the outage overdue, if the timeout has run out. Returns whether it did. */
static bool
timeout_expire(struct pac_outage *outage, bool can_serve)
{
	if (PAC_MUTATE("outage-write-waits", outage->timeout.left > 0, false)) {
		return false;
	}
	if (PAC_MUTATE("outage-ends-close", outage->hurried,
		       outage->hurried && outage->rt->phase == PAC_PHASE_OPEN) &&
	    (reads_are_down(outage) || !can_serve || !pac_can_write(outage->rt))) {
		outage->given_up = true;
		outage->on = false;
		PAC_REFUSE(outage->rt, PAC_E_IO, "%s: fix it, then open the volume again",
			   outage->cause.message);
		pac_health_set_outage(outage->rt, NULL);
		return true;
	}
	if (pac_base_is_overdue(outage->rt)) {
		return false;
	}
	pac_health_set_outage(outage->rt, &outage->error);
	outage->overdue_since = outage->rt->now;
	pac_error_set(&outage->error, PAC_E_IO,
		      "%s, so I/O fails: fix it, and the volume comes back by itself",
		      outage->cause.message);
	pac_log(outage->rt, PAC_LOG_ERROR, "%s", outage->error.message);
	return true;
}

/* The reset ends the quarantine of failed writes. The flush begins with a rewrite. */
static void
settling_begin(struct pac_outage *outage)
{
	paused_release(outage);
	outage->settling = true;
	if (pac_can_write(outage->rt) && !pac_only_reads(outage->rt)) {
		PAC_OMIT("outage-frees-pblocks",
			 outage->on_write.cancel_late_writes(outage->on_write.arg));
		outage->flush = pac_flush(outage->flusher);
	}
}

static void
outage_end(struct pac_outage *outage)
{
	if (pac_can_write(outage->rt)) {
		pac_log(outage->rt, PAC_LOG_NOTICE, "the base works again, and has lost nothing");
	}
	PAC_OMIT("outage-ends", pac_health_set_outage(outage->rt, NULL));
	outage->on = false;
	outage->ended = outage->rt->now;
}

static bool
outage_step(struct pac_outage *outage, bool can_serve)
{
	/* A freeze may hold up the flush that ends an outage, and the base is not to blame. */
	if (outage->settling && pac_is_paused(outage->rt, PAC_GATE_BASE_WRITES)) {
		wait_begin(outage);
	}
	clock_advance(outage);
	if (anything_waits(outage)) {
		if (timeout_expire(outage, can_serve)) {
			return true;
		}
		if (!pac_is_due(outage->rt, outage->retry_at)) {
			return false;
		}
		round_begin(outage);
	} else if (!outage->settling) {
		settling_begin(outage);
	} else if (pac_flush_has_ended(outage->flusher, outage->flush)) {
		outage_end(outage);
	} else {
		return false;
	}
	return true;
}

bool
pac_outage_poll(struct pac_outage *outage, bool can_serve)
{
	bool progress = false;

	for (int id = 0; id < PAC_PROBES; id++) {
		progress |= probe_poll(outage, &outage->probes[id]);
	}
	if (!pac_can_write(outage->rt)) {
		outage->reset_owed[PAC_DEV_DATA] = outage->reset_owed[PAC_DEV_META] = false;
		progress |= !STAILQ_EMPTY(&outage->paused) || !STAILQ_EMPTY(&outage->starved);
		paused_release(outage);
	}
	if (pac_base_is_overdue(outage->rt)) {
		progress |= pac_ops_fail(outage->rt, &outage->starved, -EIO);
	}
	return (outage->on && outage_step(outage, can_serve)) || progress;
}
