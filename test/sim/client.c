/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "client.h"

#include "anchor.h"
#include "buffer.h"
#include "cache_loss.h"
#include "config.h"
#include "freezes.h"
#include "model.h"
#include "pblocks.h"
#include "read_only.h"
#include "scheduler.h"
#include "sectors.h"
#include "survivors.h"
#include "tuning.h"
#include "upkeep.h"

#include "engine/volume/volume.h"

struct client_io {
	struct pac_io io;
	struct client_request request;
	enum sim_thread thread;
	uint64_t submitted_at;
	uint32_t start;
	uint32_t write;
	/* The last record that was published when the I/O began. */
	uint64_t published;
	bool submitting;
	bool after_fence;
	LIST_ENTRY(client_io) link;
	struct buffer buffer;
};

LIST_HEAD(client_ios, client_io);

static struct client_ios g_ios;
static uint32_t g_stamps;
static uint32_t g_changes_outstanding;
static uint32_t g_last_change_end;

/* An entry that was published by a certain time, and not sealed when last looked at. */
static struct {
	uint64_t entries;
	uint64_t since;
	uint64_t tunings;
} g_unsealed;

static const char *const g_type_names[] = { "read", "write", "zero", "flush" };

void
client_reset(void)
{
	g_stamps = 0;
}

static bool
is_write(enum pac_io_type type)
{
	return type == PAC_IO_WRITE || type == PAC_IO_ZERO;
}

/* P4: every failure needs a cause, and must be reported as what it is. */
static void
check_status(const struct client_io *cio, int status)
{
	enum pac_io_type type = cio->io.type;
	uint32_t causes = SIM_EXCUSE_DISK | SIM_EXCUSE_FENCED | SIM_EXCUSE_LIE | SIM_EXCUSE_KEY;

	SIM_CHECK(status != 0 || !cio->after_fence, "fenced", "a %s succeeded on a fenced volume",
		  g_type_names[type]);
	if (is_write(type) && g_config.opts.read_only) {
		SIM_CHECK(status == -EROFS || (status == -EIO && (g_sim.excuses & causes)),
			  "read-only", "a write to a read-only volume ended with %d", status);
		return;
	}
	if ((type == PAC_IO_FLUSH && read_only_judge_flush(status)) || status == 0) {
		return;
	}
	g_count.failed_ios++;
	sectors_check_failure(type, cio->io.offset, cio->io.length);
	if (type != PAC_IO_READ) {
		causes |= SIM_EXCUSE_ANCHOR;
	}
	/* Until the host knows of a reset, a lost write looks like a lie. No alarm is raised. */
	SIM_CHECK(status != -EBADMSG || (g_sim.excuses & SIM_EXCUSE_LIE) ||
			  (g_config.hides_resets && cache_loss_happened()),
		  "P4-false-alarm", "a %s found a violation on an honest base", g_type_names[type]);
	SIM_CHECK(g_sim.excuses & causes, "P4-needless-error", "a %s failed with %d for no reason",
		  g_type_names[type], status);
	SIM_CHECK(status == -EIO || status == -EBADMSG || (status == -EROFS && is_write(type)),
		  "P4-wrong-error", "a %s failed with %d", g_type_names[type], status);
}

static void
check_read(const struct client_io *cio, int status)
{
	const struct client_request *request = &cio->request;
	struct pac_iov_cursor cursor = { cio->buffer.iov, 0 };
	uint32_t end = model_tick();

	for (uint64_t i = 0; i < request->count; i++) {
		uint64_t lba = request->lba + i;
		uint32_t stamp = buffer_next_stamp(&cio->buffer, &cursor, lba);

		if (status != 0) {
			SIM_CHECK(stamp != BUFFER_GARBAGE, "P1-unverified",
				  "a failed read left unverified bytes for block %" PRIu64, lba);
			stamp = MODEL_UNREAD;
		}
		SIM_CHECK(stamp != BUFFER_GARBAGE && stamp != BUFFER_UNTOUCHED, "P1-garbage",
			  "a read of block %" PRIu64 " returned bytes that nobody wrote there",
			  lba);
		if (request->found != NULL) {
			request->found[i] = stamp;
		} else if (stamp != MODEL_UNREAD && stamp != BUFFER_ALIASED) {
			model_read(lba, stamp, cio->start, end);
		}
	}
}

/* A flush that no change ran beside has covered them all. */
static void
check_flush(const struct client_io *cio)
{
	if (g_config.opts.seal_mode == PAC_SEAL_ROOT && g_sim.excuses == 0 &&
	    !g_config.opts.read_only && !freezes_held_since(cio->submitted_at) &&
	    g_sim.vol->parking.leaves == 0 && !upkeep_has_rewritten() &&
	    g_changes_outstanding == 0 && g_last_change_end < cio->start) {
		SIM_CHECK(pblocks_all_in_checkpoint(), "root-barrier",
			  "a flush ended before its checkpoint");
	}
	/* Otherwise this shows only if a crash and a rollback follow at once. */
	SIM_CHECK(g_config.opts.read_only ||
			  anchor_seal(&g_anchor_store).sealed.seq >= cio->published,
		  "early-flush", "a flush ends before the anchor has its seal");
	model_seal(cio->start);
}

/* A write that came when the timed seal was long overdue must have waited for it. */
static void
check_seal_age(const struct client_io *cio)
{
	const struct pac_options *opts = &g_config.opts;
	uint64_t limit = (opts->tuning.seal_interval_ms + opts->limits.seal_grace_ms) * SIM_MS;

	if (g_unsealed.entries <= g_sim.vol->sealer.sealed_entries ||
	    g_unsealed.tunings != g_count.reconfigs || !tuning_is_done()) {
		g_unsealed.entries = g_sim.vol->journal.published.entries;
		g_unsealed.since = scheduler_now();
		g_unsealed.tunings = g_count.reconfigs;
	}
	SIM_CHECK(opts->tuning.seal_interval_ms == 0 ||
			  cio->submitted_at <= g_unsealed.since + limit,
		  "seal-overdue", "a write has completed, though the timed seal is long overdue");
}

static void
release(struct client_io *cio)
{
	if (is_write(cio->io.type)) {
		g_changes_outstanding--;
		g_last_change_end = model_tick();
	}
	if (cio->io.iov != NULL) {
		buffer_free(&cio->buffer);
	}
	LIST_REMOVE(cio, link);
	free(cio);
}

static void
io_done(struct pac_io *io, int status)
{
	struct client_io *cio = PAC_OWNER(io, struct client_io, io);
	struct client_request request = cio->request;

	SIM_TRACE("client %s of tick %u ends with %d", g_type_names[io->type], cio->start, status);
	SIM_CHECK(!cio->submitting && cio->thread == scheduler_thread(), "host-contract",
		  "an I/O completed inside its submission, or on another thread");
	check_status(cio, status);
	if (io->type == PAC_IO_READ) {
		check_read(cio, status);
	} else if (io->type == PAC_IO_FLUSH && status == 0) {
		check_flush(cio);
	} else if (cio->write != 0) {
		model_write_end(cio->write, status == 0,
				io->fua || g_config.opts.write_mode == PAC_WRITE_THROUGH);
	}
	if (io->type == PAC_IO_WRITE && io->length > 0 && status == 0) {
		check_seal_age(cio);
	}
	release(cio);
	scheduler_progress();
	request.done(request.arg, &request, status);
}

static void
count_request(const struct pac_io *io)
{
	g_count.reads += io->type == PAC_IO_READ;
	g_count.flushes += io->type == PAC_IO_FLUSH;
	g_count.fua_writes += io->fua;
	if (io->type == PAC_IO_WRITE) {
		g_count.writes++;
		g_count.partial_writes += (io->offset | io->length) % PAC_BLOCK_SIZE != 0;
		g_count.large_writes += io->length > PAC_ATOMIC_BYTES;
	} else if (io->type == PAC_IO_ZERO) {
		g_count.zeroes++;
		g_count.huge_zeroes += io->length > 64 << 20;
	}
}

/* An I/O with no buffer and no callback, since the engine must not begin it. */
static void
submit_refused(struct pac_channel *ch, const struct client_request *request, uint64_t offset,
	       uint64_t length, int expected)
{
	struct pac_io io = {
		.type = request->type,
		.remote = request->remote,
		.offset = offset,
		.length = length,
	};
	int rc = pac_channel_submit(ch, &io);

	SIM_CHECK(rc == expected, expected == -EINVAL ? "bad-range" : "kept-out",
		  "a %s of %" PRIu64 " bytes at %" PRIu64 " gave %d", g_type_names[io.type], length,
		  offset, rc);
}

static void
submit_bad_range(struct pac_channel *ch, const struct client_request *request)
{
	uint64_t size = g_config.blocks * PAC_BLOCK_SIZE, unit = g_config.block_size;
	const uint64_t ranges[][2] = {
		{ size, unit },	 { size - unit, 2 * unit }, { size + unit, 0 }, { 2 * size, unit },
		{ unit, -unit }, { -unit, 2 * unit },	    { unit / 2, unit }, { 0, unit - 1 },
	};
	const uint64_t *range = ranges[sim_below(PAC_COUNTOF(ranges))];

	submit_refused(ch, request, range[0], range[1], -EINVAL);
	g_count.bad_ranges++;
}

static void
submit_admitted(struct pac_channel *ch, const struct client_request *request)
{
	struct client_io *cio = sim_realloc(NULL, sizeof(*cio));
	uint32_t stamp = request->type == PAC_IO_WRITE ? ++g_stamps : 0;
	struct pac_io *io = &cio->io;
	int rc;

	/* The engine's own fields get rubbish, as they do in a recycled bdev_io. */
	memset(io, 0xdb, sizeof(*io));
	io->type = request->type;
	io->fua = request->fua;
	io->remote = request->remote;
	io->offset = request->lba * g_config.block_size;
	io->length = request->count * g_config.block_size;
	io->iov = io->type == PAC_IO_READ || io->type == PAC_IO_WRITE ? cio->buffer.iov : NULL;
	io->done = io_done;
	if (io->type == PAC_IO_READ) {
		buffer_for_read(&cio->buffer, io->length, request->found != NULL || !sim_one_in(3));
	} else if (io->type == PAC_IO_WRITE) {
		buffer_for_write(&cio->buffer, io->length, request->lba, stamp);
	}
	count_request(io);

	cio->request = *request;
	cio->thread = scheduler_thread();
	cio->after_fence = anchor_has_fenced() || anchor_lease_is_lost();
	cio->submitted_at = scheduler_now();
	cio->start = model_tick();
	cio->published = g_sim.vol->journal.published.position.seq;
	cio->write = is_write(io->type) && !g_config.opts.read_only ?
			     model_write_start(request->lba, request->count, stamp, io->remote) :
			     0;
	LIST_INSERT_HEAD(&g_ios, cio, link);
	if (is_write(io->type)) {
		g_changes_outstanding++;
		survivors_note_change(io->remote);
	}
	SIM_TRACE("client %s of %" PRIu64 "+%" PRIu64 "%s%s, stamp %u, at tick %u",
		  g_type_names[io->type], request->lba, request->count, io->fua ? " with FUA" : "",
		  io->remote ? " from a remote client" : "", stamp, cio->start);

	cio->submitting = true;
	rc = pac_channel_submit(ch, io);
	SIM_CHECK(rc == 0, "P4-needless-error", "an I/O was refused with %d", rc);
	cio->submitting = false;
}

bool
client_submit(struct pac_channel *ch, const struct client_request *request)
{
	if (request->type != PAC_IO_FLUSH && sim_one_in(200)) {
		submit_bad_range(ch, request);
	}
	if (!survivors_admits(request->remote)) {
		submit_refused(ch, request, 0, 0, -EIO);
		return false;
	}
	submit_admitted(ch, request);
	return true;
}

static void
check_waits(uint64_t time, bool of_changes, const char *check, const char *cause)
{
	for (struct client_io *cio = LIST_FIRST(&g_ios); cio != NULL; cio = LIST_NEXT(cio, link)) {
		SIM_CHECK(cio->submitted_at >= time || (is_write(cio->io.type) && !of_changes),
			  check, "the %s of tick %u still waits for %s", g_type_names[cio->io.type],
			  cio->start, cause);
	}
}

void
client_check_ended(uint64_t time)
{
	check_waits(time, !freezes_held_since(time), "anchor-timeout", "an anchor that is overdue");
}

void
client_check_outlasted(uint64_t time)
{
	check_waits(time, !freezes_held_since(time), "outage-timeout", "a base that is overdue");
}

void
client_check_served(uint64_t time)
{
	check_waits(time, false, "frozen-read", "a thaw");
}

void
client_check_resumed(uint64_t time)
{
	check_waits(time, true, "freeze-timeout", "a freeze whose time has run out");
}

void
client_stop(void)
{
	while (!LIST_EMPTY(&g_ios)) {
		release(LIST_FIRST(&g_ios));
	}
	g_last_change_end = 0;
	g_unsealed.entries = 0;
}
