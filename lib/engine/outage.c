/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

/* How often an I/O is tried on a base that answers. A channel tries each of its reads twice. */
#define READ_STRIKES 4
#define OP_STRIKES   2

#define READ_PROBES  4
#define WRITE_PROBES 2

/* As fractions of outage_ms: the wait of those who give up, and the longest pause. */
#define HURRIED_SHARE 10
#define PAUSE_SHARE   50

#define OVERDUE_PAUSE_NS (500 * PAC_NS_PER_MS)

bool
pac_outage_init(struct pac_volume *vol)
{
	struct pac_outage *outage = &vol->outage;

	STAILQ_INIT(&outage->paused);
	STAILQ_INIT(&outage->starved);
	for (int id = 0; id < PAC_PROBES; id++) {
		STAILQ_INIT(&outage->probes[id].ios);
		STAILQ_INIT(&outage->probes[id].ops);
	}
	outage->buffers = pac_dma_alloc(vol, PAC_PROBES);
	return outage->buffers != NULL && pac_reserve_init(vol);
}

void
pac_outage_fini(struct pac_volume *vol)
{
	pac_reserve_fini(vol);
	pac_dma_free(vol, vol->outage.buffers);
}

/* The pauses grow with the wait, so a blip costs little more than its own length. */
static void
round_plan(struct pac_volume *vol)
{
	struct pac_outage *outage = &vol->outage;
	uint64_t waited = outage->limit - outage->patience.left;
	uint64_t longest = vol->opts.limits.outage_ms * PAC_NS_PER_MS / PAUSE_SHARE;
	uint64_t pause = PAC_MAX(PAC_MIN(waited / 4, longest), PAC_NS_PER_MS);

	outage->retry_at = outage->patience.looked +
			   (outage->overdue && !outage->hurried ? OVERDUE_PAUSE_NS : pause);
}

static bool
wait_is_hurried(const struct pac_volume *vol)
{
	return vol->done != NULL || vol->opts.offline || vol->outage.close_follows;
}

void
pac_volume_hurry(struct pac_volume *vol)
{
	vol->outage.close_follows = true;
}

static void
wait_begin(struct pac_volume *vol)
{
	struct pac_outage *outage = &vol->outage;

	outage->hurried = wait_is_hurried(vol);
	outage->limit =
		vol->opts.limits.outage_ms * PAC_NS_PER_MS / (outage->hurried ? HURRIED_SHARE : 1);
	outage->patience = pac_patience_begin(vol->host.ops->now(vol->host.ctx), outage->limit);
	round_plan(vol);
}

/* Something has to wait, for the reason in outage->cause. */
static void
outage_note(struct pac_volume *vol)
{
	struct pac_outage *outage = &vol->outage;

	outage->settling = false;
	if (!outage->on && !outage->given_up) {
		outage->on = true;
		outage->reserve.released = 0;
		wait_begin(vol);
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
a_base_is_mute(const struct pac_outage *outage)
{
	return outage->probes[PAC_PROBE_DATA_READ].down || outage->probes[PAC_PROBE_META_READ].down;
}

bool
pac_outage_base_is_away(const struct pac_outage *outage)
{
	return a_base_is_mute(outage) || outage->probes[PAC_PROBE_DATA_WRITE].down;
}

static void
io_fail(struct pac_disk_io *io, bool by_outage)
{
	struct pac_volume *vol = io->vol;

	vol->disk.outage = by_outage;
	io->done(io, -EIO);
	vol->disk.outage = a_base_is_mute(&vol->outage);
}

static void
op_fail(struct pac_volume *vol, struct pac_op *op)
{
	if (op->writing) {
		pac_grant_write_failed(vol, op);
	} else {
		pac_op_reply(vol, op, -EIO);
	}
}

/* The failed write may still land, so the next goes to other places. */
static void
op_retry(struct pac_volume *vol, struct pac_op *op)
{
	if (op->writing) {
		PAC_OMIT("outage-fresh-places", op->has_places = false);
		PAC_OMIT("outage-fresh-places",
			 pac_space_quarantine(&vol->space, op->places, op->count));
		pac_op_release(vol, op);
		op->msg.type = PAC_MSG_PLACES;
	} else {
		op->retried = false;
		op->missing = op->wanted;
		op->msg.type = PAC_MSG_LOOKUP;
	}
	pac_volume_receive(vol, &op->msg);
}

/* The base answers. If it had been down, the failures so far say nothing about any sector. */
static void
waiters_release(struct pac_volume *vol, struct pac_probe *probe, bool was_down)
{
	struct pac_disk_io *io;
	struct pac_msg *msg;

	while ((io = pac_disk_pop(&probe->ios)) != NULL) {
		io->strikes = was_down ? 0 : io->strikes + 1;
		if (io->dev_io.type == PAC_DEV_UNMAP && !was_down) {
			io_fail(io, false);
		} else if (io->strikes == READ_STRIKES) {
			pac_sector_unreadable(vol, &io->dev_io);
			io_fail(io, false);
		} else {
			pac_disk_retry(io);
		}
	}
	while ((msg = pac_msg_pop(&probe->ops)) != NULL) {
		struct pac_op *op = pac_op_of(msg);

		op->strikes = PAC_MUTATE("outage-client-waits", was_down ? 0 : op->strikes + 1,
					 OP_STRIKES);
		if (op->strikes == OP_STRIKES) {
			if (!op->writing) {
				pac_sector_unreadable(vol, op->failed_run);
			}
			op_fail(vol, op);
		} else {
			op_retry(vol, op);
		}
	}
}

static bool
probe_writes(const struct pac_volume *vol, const struct pac_probe *probe)
{
	return probe == &vol->outage.probes[PAC_PROBE_DATA_WRITE];
}

static enum pac_dev
probe_dev(const struct pac_volume *vol, const struct pac_probe *probe)
{
	return probe == &vol->outage.probes[PAC_PROBE_META_READ] ? PAC_DEV_META : PAC_DEV_DATA;
}

/*
 * Any of these may be a bad sector itself. Every open writes the spare block, so even a full base
 * has room for it. Its neighbours hold nothing either.
 */
static uint64_t
probe_block(struct pac_volume *vol, const struct pac_probe *probe)
{
	uint64_t dice;

	if (probe_writes(vol, probe) || probe->tried == 0) {
		return PAC_SPARE_BLOCK + probe->tried;
	}
	if (probe->tried <= 2) {
		return PAC_HEADER_BLOCK(probe->tried - 1);
	}
	pac_random(vol, &dice, sizeof(dice));
	return dice % vol->host.dev_blocks[probe_dev(vol, probe)];
}

static void probe_done(struct pac_disk_io *io, int status);

static void
probe_send(struct pac_volume *vol, struct pac_probe *probe)
{
	uint8_t *buf = vol->outage.buffers + (probe - vol->outage.probes) * PAC_BLOCK_SIZE;

	probe->busy = true;
	probe->io.done = probe_done;
	pac_disk_probe(vol, &probe->io, probe_writes(vol, probe) ? PAC_DEV_WRITE : PAC_DEV_READ,
		       probe_dev(vol, probe), probe_block(vol, probe),
		       memset(buf, 0, PAC_BLOCK_SIZE));
}

static void
probe_done(struct pac_disk_io *io, int status)
{
	struct pac_probe *probe = PAC_OWNER(io, struct pac_probe, io);
	struct pac_volume *vol = io->vol;
	bool writes = probe_writes(vol, probe), was_down = probe->down;

	if (status != 0 && ++probe->tried < (writes ? WRITE_PROBES : READ_PROBES)) {
		probe_send(vol, probe);
		return;
	}
	probe->busy = probe->wanted = false;
	probe->tried = 0;
	probe->down = PAC_MUTATE("outage-is-no-sector", status != 0, false);
	vol->disk.outage = a_base_is_mute(&vol->outage);
	/* A base that is away may lose its cache, at any time until it is back. */
	if (PAC_MUTATE("outage-is-a-reset", probe->down != was_down, false)) {
		pac_volume_base_reset(vol);
	}
	if (probe->down) {
		pac_error_set(&vol->outage.cause, PAC_E_IO, "%s fails every %s",
			      pac_disk_name(vol, io->dev_io.dev), writes ? "write" : "read");
		outage_note(vol);
		return;
	}
	waiters_release(vol, probe, was_down);
}

void
pac_outage_hold(struct pac_disk_io *io)
{
	const struct pac_dev_io *dev_io = &io->dev_io;
	struct pac_volume *vol = io->vol;
	struct pac_outage *outage = &vol->outage;
	const char *base = pac_disk_name(vol, dev_io->dev);
	bool first = !outage->on;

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
	outage_note(vol);
	/* One failure is most likely all there is, and a reset may be what the base needs. */
	if (first && dev_io->type == PAC_DEV_WRITE) {
		pac_disk_reset(vol, dev_io->dev);
		pac_disk_retry(io);
	} else {
		STAILQ_INSERT_TAIL(&outage->paused, io, link);
	}
}

void
pac_outage_hold_op(struct pac_volume *vol, struct pac_op *op)
{
	struct pac_probe *probe =
		&vol->outage.probes[op->writing ? PAC_PROBE_DATA_WRITE : PAC_PROBE_DATA_READ];

	PAC_INJECT(
		"quarantine-past-reset", if (op->writing && vol->disk.resetting) {
			op_retry(vol, op);
			return;
		});
	STAILQ_INSERT_TAIL(&probe->ops, &op->msg, link);
}

void
pac_outage_reset_failed(struct pac_volume *vol, enum pac_dev dev)
{
	struct pac_outage *outage = &vol->outage;

	/* They may need the places in quarantine. */
	if (dev == PAC_DEV_DATA) {
		STAILQ_CONCAT(&outage->starved, &vol->granter.waiting);
	}
	outage->reset_owed[dev] |= vol->disk.write_failed[dev] ||
				   (dev == PAC_DEV_DATA && !STAILQ_EMPTY(&outage->starved));
	if (outage->reset_owed[dev] && pac_volume_writes(vol)) {
		pac_error_set(&outage->cause, PAC_E_IO,
			      "%s has failed a write, and fails its resets",
			      pac_disk_name(vol, dev));
		outage_note(vol);
	}
}

static bool
ops_fail(struct pac_volume *vol, struct pac_probe *probe)
{
	bool any = !STAILQ_EMPTY(&probe->ops);

	while (!STAILQ_EMPTY(&probe->ops)) {
		op_fail(vol, pac_op_of(pac_msg_pop(&probe->ops)));
	}
	return any;
}

/* Clients get their errors. What has no client behind it waits on, unless this is for good. */
static bool
waiters_fail(struct pac_volume *vol, struct pac_probe *probe, bool for_good)
{
	struct pac_disk_queue ios = STAILQ_HEAD_INITIALIZER(ios);
	bool progress = ops_fail(vol, probe);
	struct pac_disk_io *io;

	probe->wanted = false;
	STAILQ_CONCAT(&ios, &probe->ios);
	while ((io = pac_disk_pop(&ios)) != NULL) {
		if (PAC_MUTATE("outage-is-no-loss", io->patient, false) && !for_good) {
			STAILQ_INSERT_TAIL(&probe->ios, io, link);
		} else {
			io_fail(io, true);
			progress = true;
		}
	}
	return progress;
}

static bool
probe_poll(struct pac_volume *vol, struct pac_probe *probe)
{
	if (probe_writes(vol, probe) && !pac_volume_writes(vol)) {
		probe->down = false;
		return waiters_fail(vol, probe, true);
	}
	/* No probe can write without the lease, and all I/O fails meanwhile. */
	if (vol->lease.lapsed && !STAILQ_EMPTY(&probe->ops)) {
		return ops_fail(vol, probe);
	}
	if (probe->down) {
		return (PAC_MUTATE("outage-fails-ops", vol->outage.overdue, false) ||
			vol->outage.given_up) &&
		       waiters_fail(vol, probe, vol->outage.given_up);
	}
	if (probe->busy || !probe_has_waiters(probe)) {
		return false;
	}
	probe_send(vol, probe);
	return true;
}

static void
paused_release(struct pac_volume *vol)
{
	struct pac_disk_io *io;

	while ((io = pac_disk_pop(&vol->outage.paused)) != NULL) {
		pac_disk_retry(io);
	}
	STAILQ_CONCAT(&vol->granter.waiting, &vol->outage.starved);
}

static void
round_begin(struct pac_volume *vol)
{
	struct pac_outage *outage = &vol->outage;

	for (enum pac_dev dev = 0; dev < PAC_DEVS; dev++) {
		if (outage->reset_owed[dev]) {
			PAC_OMIT("outage-repeats-reset", pac_disk_reset(vol, dev));
		}
	}
	if (!STAILQ_EMPTY(&outage->paused) &&
	    STAILQ_FIRST(&outage->paused)->dev_io.type == PAC_DEV_WRITE) {
		pac_reserve_release(vol);
	}
	paused_release(vol);
	for (struct pac_probe *probe = outage->probes; probe < outage->probes + PAC_PROBES;
	     probe++) {
		if (probe->down && !probe->busy) {
			probe_send(vol, probe);
		}
	}
	round_plan(vol);
}

static bool
anything_waits(const struct pac_volume *vol)
{
	const struct pac_outage *outage = &vol->outage;

	return outage->stuck > 0 || pac_outage_base_is_away(outage) ||
	       outage->reset_owed[PAC_DEV_DATA] || outage->reset_owed[PAC_DEV_META] ||
	       pac_open_is_unfinished(vol);
}

/* A close waits afresh, since the base may have been mended just before it. */
static void
clock_advance(struct pac_volume *vol)
{
	struct pac_outage *outage = &vol->outage;

	if (outage->hurried != wait_is_hurried(vol)) {
		wait_begin(vol);
	}
	pac_patience_look(&outage->patience, PAC_MAX(vol->now, outage->patience.looked),
			  PAC_MUTATE("outage-skips-pause", 0, PAC_NEVER / 2));
	if (outage->patience.left > 0) {
		pac_volume_wake_at(vol, pac_patience_next(&outage->patience));
	}
}

static void
overdue_set(struct pac_volume *vol, bool overdue)
{
	vol->outage.overdue = overdue;
	pac_store(&vol->shared.stopped, overdue || !pac_volume_updates(vol));
}

/* Returns whether the wait has just become too long. */
static bool
patience_ends(struct pac_volume *vol)
{
	struct pac_outage *outage = &vol->outage;

	if (PAC_MUTATE("outage-write-waits", outage->patience.left > 0, false)) {
		return false;
	}
	if (PAC_MUTATE("outage-ends-close", outage->hurried,
		       outage->hurried && vol->phase == PAC_PHASE_OPEN) &&
	    (a_base_is_mute(outage) || !pac_open_can_serve(vol))) {
		outage->given_up = true;
		outage->on = outage->overdue = false;
		pac_volume_stop(vol, PAC_STATE_FAILED, PAC_E_IO,
				"%s: mend it, then open the volume again", outage->cause.message);
		return true;
	}
	if (outage->overdue) {
		return false;
	}
	overdue_set(vol, true);
	pac_error_set(&outage->error, PAC_E_IO,
		      "%s, so I/O fails: mend it, and the volume comes back by itself",
		      outage->cause.message);
	pac_report(vol, PAC_LOG_ERROR, "%s", outage->error.message);
	return true;
}

/* The reset frees the places of failed writes, and the flush has the rewrite done first. */
static void
settling_begin(struct pac_volume *vol)
{
	paused_release(vol);
	vol->outage.settling = true;
	if (pac_volume_writes(vol) && !vol->opts.inspect) {
		PAC_OMIT("outage-frees-places", pac_volume_fence_strays(vol));
		vol->outage.flush = pac_flush(vol);
	}
}

static void
outage_end(struct pac_volume *vol)
{
	if (pac_volume_writes(vol)) {
		pac_report(vol, PAC_LOG_NOTICE, "the base works again, and has lost nothing");
	}
	PAC_OMIT("outage-ends", overdue_set(vol, false));
	vol->outage.on = false;
}

static bool
outage_step(struct pac_volume *vol)
{
	struct pac_outage *outage = &vol->outage;

	clock_advance(vol);
	if (anything_waits(vol)) {
		if (patience_ends(vol)) {
			return true;
		}
		if (!pac_volume_is_due(vol, outage->retry_at)) {
			return false;
		}
		round_begin(vol);
	} else if (!outage->settling) {
		settling_begin(vol);
	} else if (pac_flush_has_ended(&vol->disk.flusher, outage->flush)) {
		outage_end(vol);
	} else {
		return false;
	}
	return true;
}

bool
pac_outage_poll(struct pac_volume *vol)
{
	struct pac_outage *outage = &vol->outage;
	bool progress = pac_open_finish_late(vol);

	progress |= pac_reserve_poll(vol);
	for (int id = 0; id < PAC_PROBES; id++) {
		progress |= probe_poll(vol, &outage->probes[id]);
	}
	if (!pac_volume_writes(vol)) {
		outage->reset_owed[PAC_DEV_DATA] = outage->reset_owed[PAC_DEV_META] = false;
		progress |= !STAILQ_EMPTY(&outage->paused) || !STAILQ_EMPTY(&outage->starved);
		paused_release(vol);
	}
	if (outage->overdue) {
		/* A job that waits for the base keeps its reservation. */
		progress |= pac_ops_fail(vol, &vol->admission.deferred, -EIO);
		progress |= pac_ops_fail(vol, &outage->starved, -EIO);
	}
	return (outage->on && outage_step(vol)) || progress;
}
