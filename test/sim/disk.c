/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "disk.h"

#include "anchor.h"
#include "config.h"
#include "header.h"
#include "host.h"
#include "invariants.h"
#include "medium.h"
#include "model.h"
#include "outages.h"
#include "pblocks.h"
#include "sectors.h"
#include "scheduler.h"
#include "strays.h"
#include "trees.h"
#include "upkeep.h"

#include "engine/volume/volume.h"

/* In one boot. With no end to them, no seal would get through. */
#define MAX_OWN_RESETS 4

struct request {
	struct pac_dev_io *io;
	enum sim_thread thread;
	uint64_t ticket;
	uint64_t flush_mark;
	int status;
	/* The sectors that are still to be moved. */
	uint32_t first;
	uint32_t end;
	bool executed;
	TAILQ_ENTRY(request) link;
};

static struct {
	TAILQ_HEAD(, request) requests;
	/* The strays are those of an owner on another machine. */
	bool foreign_late_writes;
	/* Or those of an owner in the same process, which has told its heir. */
	bool inherited_late_writes;

	uint64_t tickets;
	uint64_t writes;
	uint64_t salt;
	bool resetting[PAC_DEVS];
	bool was_reset;
	/* Whether any reset has failed, and whether each base's last one has. */
	bool reset_failed;
	bool unfenced[PAC_DEVS];
	/* The leg that serves reads, or MEDIUM_LEGS for either. */
	uint32_t leg;
	/* How often a base has been reset unasked, and whether the engine has yet to be told. */
	uint32_t own_resets;
	bool reset_unreported[PAC_DEVS];
	bool has_lost_writes;
	bool has_had_errors;
	/* For how many more writes the bases have no room for a block that was never written. */
	uint32_t full_for;
} g_disk;

static const char *const g_type_names[] = { "read", "write", "flush", "reset", "unmap" };

void
disk_boot(bool inherits)
{
	memset(&g_disk, 0, sizeof(g_disk));
	TAILQ_INIT(&g_disk.requests);
	g_disk.foreign_late_writes = late_writes_exist() && !inherits;
	g_disk.inherited_late_writes = inherits;
	g_disk.leg = g_config.mirrored ? sim_below(MEDIUM_LEGS + 1) : 0;
	g_disk.salt = sim_random();
	pblocks_boot();
	outages_boot();
}

void
disk_check_idle(void)
{
	SIM_CHECK(TAILQ_EMPTY(&g_disk.requests), "host-contract", "I/O to a base is outstanding");
}

void
disk_check_released(void)
{
	disk_check_idle();
	SIM_CHECK(!late_writes_exist() || g_disk.reset_failed || g_disk.foreign_late_writes,
		  "unfenced-write",
		  "a failed write can still land, under whoever opens the volume next");
}

bool
disk_has_own_late_writes(void)
{
	return late_writes_exist() && !g_disk.foreign_late_writes;
}

uint64_t
disk_writes(void)
{
	return g_disk.writes;
}

bool
disk_was_reset(void)
{
	return g_disk.was_reset;
}

bool
disk_has_unfenced_write(enum pac_dev dev, uint64_t block)
{
	return g_disk.unfenced[dev] && late_writes_cover(dev, block);
}

bool
disk_has_lost_writes(void)
{
	return g_disk.has_lost_writes;
}

bool
disk_has_failed_reset(void)
{
	return g_disk.reset_failed;
}

bool
disk_has_had_errors(void)
{
	return g_disk.has_had_errors;
}

static bool
is_change(const struct pac_dev_io *io)
{
	return io->type == PAC_DEV_WRITE || io->type == PAC_DEV_UNMAP;
}

static void
trace_request(const struct request *req, const char *what)
{
	SIM_TRACE("#%" PRIu64 " %s base %d block %" PRIu64 "+%u %s (%d)", req->ticket,
		  g_type_names[req->io->type], req->io->dev, req->io->block, req->io->count, what,
		  req->status);
}

/* The same for a block throughout a boot. */
static uint64_t
block_rng(enum pac_dev dev, uint64_t block)
{
	return sim_mix(g_disk.salt + block * PAC_DEVS + dev);
}

static bool
rng_hit(uint64_t rng, uint32_t odds)
{
	return odds != 0 && (rng >> 32) % odds == 0;
}

static bool
is_spared(enum pac_dev dev, uint64_t block)
{
	return g_faults.deep && !pblocks_is_deep(dev, block);
}

static bool
is_bad_block(enum pac_dev dev, uint64_t block)
{
	return rng_hit(~block_rng(dev, block), g_faults.bad_block) && !is_spared(dev, block);
}

/* What the base says that a block holds. scratch may hold the answer. */
static const uint8_t *
answer(enum pac_dev dev, uint64_t block, uint8_t *scratch)
{
	int leg = g_disk.leg < MEDIUM_LEGS ? g_disk.leg : sim_below(MEDIUM_LEGS);
	const uint8_t *truth = medium_read_leg(dev, block, leg);
	uint64_t rng = block_rng(dev, block);

	if (sectors_enabled()) {
		return sectors_answer(dev, block, truth, scratch);
	}
	if (is_spared(dev, block)) {
		return truth;
	}
	/* The owner that has taken the lease may have written anywhere, and that is no lie. */
	if (anchor_lease_is_lost() && g_sim.vol->rt.phase != PAC_PHASE_OPEN && sim_one_in(2)) {
		medium_forge(dev, block, rng, scratch);
		return scratch;
	}

	/* Few reads are of branches, and there are many ways to lie about one. */
	if (sim_one_in(trees_is_branch(dev, block) ? PAC_MIN(g_faults.lie, 4) : g_faults.lie)) {
		rng = sim_random();
	} else if (!rng_hit(rng, g_faults.steady_lie)) {
		return truth;
	}
	medium_forge(dev, block, rng, scratch);
	if (memcmp(scratch, truth, PAC_BLOCK_SIZE) != 0) {
		SIM_TRACE("lie about base %d block %" PRIu64, dev, block);
		g_sim.excuses |= SIM_EXCUSE_LIE;
		g_count.lies++;
		model_allow_loss();
	}
	return scratch;
}

/* Move some sectors of a read or a write between its buffers and the medium. */
static void
transfer(const struct request *req, uint32_t first, uint32_t end)
{
	const struct pac_dev_io *io = req->io;
	struct pac_iov_cursor cursor = { io->iov, 0 };
	uint8_t scratch[PAC_BLOCK_SIZE];

	pac_iov_skip(&cursor, first * SIM_SECTOR);
	while (first < end) {
		uint64_t block = io->block + first / SIM_BLOCK_SECTORS;
		uint32_t sector = first % SIM_BLOCK_SECTORS;
		uint32_t count = PAC_MIN(end - first, SIM_BLOCK_SECTORS - sector);
		uint32_t offset = sector * SIM_SECTOR;

		if (io->type == PAC_DEV_READ) {
			pac_iov_scatter(&cursor, answer(io->dev, block, scratch) + offset,
					count * SIM_SECTOR);
		} else {
			pac_iov_gather(&cursor, scratch + offset, count * SIM_SECTOR);
			medium_write(io->dev, block, scratch, pac_mask(sector, count), req->ticket);
			sectors_written(io->dev, block);
			/* A failed write does the most harm just after the block's next one. */
			late_writes_settle(io->dev, block, 1, 2);
		}
		first += count;
	}
}

static uint64_t
latency(const struct request *req)
{
	switch (req->io->type) {
	case PAC_DEV_READ:
		return scheduler_delay(SIM_DELAY_READ);
	case PAC_DEV_WRITE:
		return scheduler_delay(req->thread == SIM_UPDATER ? SIM_DELAY_META_WRITE :
								    SIM_DELAY_DATA_WRITE);
	case PAC_DEV_FLUSH:
	case PAC_DEV_UNMAP:
		return scheduler_delay(SIM_DELAY_FLUSH);
	default:
		return scheduler_delay(SIM_DELAY_RESET);
	}
}

/* If all of it happens to survive, the engine owes as much as after a kill. */
static void
lose_cache(enum pac_dev dev)
{
	if (medium_lose_cache(dev)) {
		model_allow_loss();
		g_sim.excuses |= SIM_EXCUSE_DISK;
		g_disk.has_lost_writes = true;
	}
}

/* A reset or a reconnect keeps the cache, empties it, or cuts it off from the medium. */
static void
upset_cache(enum pac_dev dev)
{
	uint32_t fate = sim_below(4);

	if (fate == 1) {
		lose_cache(dev);
	} else if (fate > 1) {
		medium_strand_cache(dev);
	}
}

static void
report_reset(enum pac_dev dev)
{
	if (g_disk.reset_unreported[dev]) {
		SIM_TRACE("the host reports a reset of base %d", dev);
		g_disk.reset_unreported[dev] = false;
		pac_volume_base_reset(g_sim.vol);
	}
}

static void
reset_note(enum pac_dev dev)
{
	SIM_TRACE("base %d is reset", dev);
	g_disk.was_reset = true;
	g_disk.own_resets++;
	g_count.own_resets++;
	g_disk.reset_unreported[dev] = true;
}

/* The host may learn of it as late as its contract allows. */
static void
reset_unasked(enum pac_dev dev)
{
	reset_note(dev);
	upset_cache(dev);
	if (sim_one_in(2)) {
		report_reset(dev);
	}
}

/* Whether the volume is about to flush for the last time, or has done so. */
static bool
flushes_are_ending(const struct request *req)
{
	if (g_sim.vol->rt.phase != PAC_PHASE_SERVE) {
		return g_sim.vol->rt.phase == PAC_PHASE_CLOSE && !sim_one_in(4);
	}
	return g_sim.vol->rt.state == PAC_STATE_FAILED ||
	       (req->thread == SIM_UPDATER && anchor_maybe_lose_lease());
}

/* Such a volume seldom reads back what it has not flushed, so chance alone would miss this. */
static void
reconnect_before_read_back(const struct request *req)
{
	const struct pac_dev_io *io = req->io;

	if (g_config.hides_resets && io->type == PAC_DEV_READ &&
	    g_sim.vol->flusher.state == PAC_FLUSHER_IDLE && medium_is_cached(io->dev, io->block) &&
	    flushes_are_ending(req)) {
		reset_note(io->dev);
		lose_cache(io->dev);
	}
}

/* Only now, because nothing can tell a loss from a lie before the failure is known. */
static void
maybe_lose_cache(const struct request *req)
{
	const struct pac_volume *vol = g_sim.vol;
	bool failed = req->status != 0;
	uint32_t odds = req->io->type == PAC_DEV_FLUSH && failed ? 2 : 0;

	/* Each sign of an outage: a base that is away or just back, and a first failed write. */
	if (odds == 0 && g_faults.outage != 0 &&
	    ((req->thread == SIM_UPDATER && !failed && pac_outage_base_is_away(&vol->outage)) ||
	     (is_change(req->io) && failed && !vol->rt.shared.transient_error &&
	      vol->flusher.transient_errors < PAC_MAX_TRANSIENT_ERRORS))) {
		odds = 6;
	}
	if (outages_may_lose_cache() && sim_one_in(odds)) {
		lose_cache(req->io->dev);
		g_count.lost_caches++;
	}
}

static void
complete(void *arg)
{
	struct request *req = arg;
	struct pac_dev_io *io = req->io;
	int status = req->status;

	trace_request(req, "completes");
	if (is_change(io)) {
		medium_complete(req->ticket);
	} else if (io->type == PAC_DEV_RESET) {
		g_disk.resetting[io->dev] = false;
	} else if (io->type == PAC_DEV_FLUSH || !g_config.hides_resets) {
		report_reset(io->dev);
	}
	maybe_lose_cache(req);
	/* After a reset, a lie looks like a lost write. */
	if ((g_disk.was_reset || g_sim.vol->flusher.transient_errors > 0) &&
	    (g_sim.excuses & SIM_EXCUSE_LIE)) {
		g_sim.excuses |= SIM_EXCUSE_DISK;
	}
	if (req->thread == SIM_UPDATER) {
		host_wake();
	}
	TAILQ_REMOVE(&g_disk.requests, req, link);

	free(req);
	scheduler_boundary(false);
	io->done(io, status);
}

static void
fail(struct request *req, int status, uint64_t *counter)
{
	req->status = status;
	g_disk.has_had_errors = true;
	if (req->io->type == PAC_DEV_READ) {
		outages_note_bad_read();
	}
	g_sim.excuses |= SIM_EXCUSE_DISK;
	(*counter)++;
}

/* A reset may fail the I/O that it meets. Not after an outage, whose model has no other faults. */
static void
maybe_abort(struct request *req)
{
	if (g_faults.outage == 0 && sim_one_in(3)) {
		fail(req, -EIO,
		     req->io->type == PAC_DEV_READ ? &g_count.read_errors : &g_count.write_errors);
	}
}

static void
execute_reset(const struct request *reset)
{
	struct request *req;

	late_writes_settle(reset->io->dev, 0, UINT64_MAX, 1);
	for (req = TAILQ_FIRST(&g_disk.requests); req != NULL; req = TAILQ_NEXT(req, link)) {
		if (req != reset && !req->executed && req->io->dev == reset->io->dev) {
			maybe_abort(req);
		}
	}
	g_count.resets++;
}

/* Returns whether the request has moved all that it will. */
static bool
execute_transfer(struct request *req)
{
	uint32_t unit = g_config.small_sectors ? 1 : SIM_BLOCK_SECTORS;
	uint32_t units = (req->end - req->first) / unit;
	uint32_t cut;

	if (req->status == 0 && (units == 1 || !sim_one_in(6))) {
		transfer(req, req->first, req->end);
		return true;
	}
	cut = req->first + unit * sim_below(units + 1);
	if (sim_one_in(2)) {
		transfer(req, req->first, cut);
		req->first = cut;
	} else {
		transfer(req, cut, req->end);
		req->end = cut;
	}
	if (req->status != 0 && req->io->type == PAC_DEV_WRITE) {
		late_writes_add(req->io);
	}
	return req->status != 0 || req->first == req->end;
}

static void
execute_unmap(const struct request *req)
{
	medium_unmap(req->io->block, req->io->count, req->status == 0 && !sim_one_in(4),
		     req->ticket);
	if (req->status != 0) {
		late_writes_add(req->io);
	}
}

static void
execute(void *arg)
{
	struct request *req = arg;

	scheduler_boundary(false);
	reconnect_before_read_back(req);
	if (req->io->type == PAC_DEV_READ || req->io->type == PAC_DEV_WRITE) {
		if (!execute_transfer(req)) {
			trace_request(req, "is partly executed");
			scheduler_add(SIM_DISK, latency(req), execute, req);
			return;
		}
	} else if (req->io->type == PAC_DEV_UNMAP) {
		execute_unmap(req);
	} else if (req->status == 0 && req->io->type == PAC_DEV_FLUSH) {
		medium_flush_end(req->io->dev, req->flush_mark);
	} else if (req->status == 0) {
		execute_reset(req);
	}
	if (req->io->type == PAC_DEV_RESET && g_faults.base_reset != 0) {
		upset_cache(req->io->dev);
	}
	trace_request(req, "is executed");
	req->executed = true;
	scheduler_add(req->thread, latency(req), complete, req);

	late_writes_settle(req->io->dev, 0, UINT64_MAX, 100);
	if (g_disk.own_resets < MAX_OWN_RESETS &&
	    sim_one_in(upkeep_odds(req->io, g_faults.base_reset, g_disk.own_resets > 0))) {
		reset_unasked(req->io->dev);
	}
	if (req->io->type == PAC_DEV_WRITE && req->thread == SIM_UPDATER) {
		anchor_maybe_upset();
	}
	sectors_maybe_spoil(g_faults.bad_sector);
	if (sim_one_in(g_faults.tamper)) {
		medium_tamper();
		model_damage();
	}
}

static uint32_t
write_error_odds(const struct request *req)
{
	bool is_data = req->io->dev == PAC_DEV_DATA &&
		       pac_layout_has_pblock(header_layout(), req->io->block);

	/* A wipe's own errors may go on for ever, and so would a rewrite that met them. */
	if (is_data && g_sim.vol->flusher.state == PAC_FLUSHER_REWRITE) {
		return g_faults.data_write_error;
	}
	return is_data ? upkeep_odds(req->io, g_faults.data_write_error,
				     g_sim.excuses & SIM_EXCUSE_DISK) :
			 g_faults.meta_write_error;
}

static void
choose_write_outcome(struct request *req)
{
	const struct pac_dev_io *io = req->io;

	if (sim_one_in(g_faults.full_base)) {
		g_disk.full_for = sim_skewed(60);
	}
	if (g_disk.full_for > 0 && g_faults.full_base != 0) {
		g_disk.full_for--;
		if (!medium_was_written(io->dev, io->block + io->count - 1)) {
			fail(req, -ENOSPC, &g_count.full_base);
		}
	} else if (sim_one_in(write_error_odds(req))) {
		fail(req, -EIO, &g_count.write_errors);
	}
}

static void
choose_outcome(struct request *req)
{
	if (outages_fail(req->io)) {
		req->status = -EIO;
	} else if (g_disk.resetting[req->io->dev]) {
		maybe_abort(req);
	}
	switch (req->io->type) {
	case PAC_DEV_READ:
		if (sim_one_in(g_faults.read_error) || is_bad_block(req->io->dev, req->io->block) ||
		    sectors_fail(req->io)) {
			fail(req, -EIO, &g_count.read_errors);
		}
		break;
	case PAC_DEV_WRITE:
		choose_write_outcome(req);
		break;
	case PAC_DEV_UNMAP:
		if (sim_one_in(g_faults.unmap_error)) {
			fail(req, -EIO, &g_count.unmap_errors);
		}
		break;
	case PAC_DEV_FLUSH:
		if (sim_one_in(g_faults.flush_error)) {
			fail(req, -EIO, &g_count.flush_errors);
		}
		break;
	case PAC_DEV_RESET:
		g_disk.resetting[req->io->dev] = g_disk.was_reset = true;
		if (sim_one_in(g_faults.reset_error)) {
			fail(req, -EIO, &g_count.reset_errors);
		}
		g_disk.reset_failed |= req->status != 0;
		g_disk.unfenced[req->io->dev] = req->status != 0;
		break;
	}
}

static void
check_transfer(const struct pac_dev_io *io)
{
	uint64_t size = g_config.dev_blocks[io->dev];
	uint64_t bytes = 0;

	SIM_CHECK(io->count > 0 && io->block < size && io->count <= size - io->block,
		  "host-contract", "I/O to blocks %" PRIu64 "+%u of a base of %" PRIu64, io->block,
		  io->count, size);
	for (int i = 0; i < io->iovcnt; i++) {
		invariants_check_buffer(io->iov[i].iov_base, io->iov[i].iov_len);
		bytes += io->iov[i].iov_len;
	}
	SIM_CHECK(bytes == (uint64_t)io->count * PAC_BLOCK_SIZE, "host-contract",
		  "iovecs of %" PRIu64 " bytes for %u blocks", bytes, io->count);
}

static void
check_against_outstanding(const struct pac_dev_io *io)
{
	const struct request *req;

	for (req = TAILQ_FIRST(&g_disk.requests); req != NULL; req = TAILQ_NEXT(req, link)) {
		const struct pac_dev_io *other = req->io;

		SIM_CHECK(other != io, "host-contract", "an I/O was submitted twice");
		if (other->dev != io->dev) {
			continue;
		}
		SIM_CHECK(req->thread != SIM_UPDATER || scheduler_thread() != SIM_UPDATER ||
				  (io->type != PAC_DEV_RESET && other->type != PAC_DEV_RESET),
			  "host-contract", "the update thread has I/O outstanding beside a reset");
		SIM_CHECK(!is_change(io) || !is_change(other) ||
				  !sim_overlap(io->block, io->count, other->block, other->count),
			  "written-twice",
			  "a %s and a %s of base %d block %" PRIu64 " are in flight",
			  g_type_names[other->type], g_type_names[io->type], io->dev,
			  PAC_MAX(io->block, other->block));
	}
}

/* An open sees whether a base takes writes, with a block that holds nothing and stays as it is. */
static bool
is_probe(const struct pac_dev_io *io)
{
	return io->type == PAC_DEV_WRITE && io->block == PAC_SPARE_BLOCK && io->count == 1 &&
	       ((g_sim.excuses & SIM_EXCUSE_LIE) || g_disk.has_lost_writes ||
		medium_holds(io->dev, io->block, io->iov->iov_base));
}

void
disk_submit(struct pac_dev_io *io)
{
	struct request *req = sim_realloc(NULL, sizeof(*req));

	*req = (struct request){ .io = io, .thread = scheduler_thread() };
	req->ticket = ++g_disk.tickets;
	SIM_CHECK(g_config.dev_blocks[io->dev] != 0, "host-contract", "I/O to an absent base");
	if (io->type == PAC_DEV_READ || io->type == PAC_DEV_WRITE) {
		check_transfer(io);
		req->end = io->count * SIM_BLOCK_SECTORS;
	}
	choose_outcome(req);
	trace_request(req, "is submitted");
	check_against_outstanding(io);
	if (is_change(io)) {
		SIM_CHECK(anchor_is_owned() || is_probe(io), "write-before-owner",
			  "a base is written before the anchor names its new owner");
		SIM_CHECK(!g_disk.foreign_late_writes || !late_writes_exist(), "unfenced-takeover",
			  "a base is written while its last owner's writes can still land");
		SIM_CHECK(!g_disk.inherited_late_writes || !late_writes_exist(), "unfenced-reopen",
			  "a base is written while the last open's failed writes can still land");
		g_disk.foreign_late_writes = g_disk.inherited_late_writes = false;
		SIM_CHECK(!anchor_has_fenced(), "fenced",
			  "a fenced volume starts a write to a base");
		SIM_CHECK(anchor_lease_holds(), "lease", "a base is written without a lease");
		g_disk.writes += anchor_is_owned();
	}
	if (io == &g_sim.vol->headroom.io.dev_io) {
		/* It may go as high as it likes, and only where an unmap may. */
		pblocks_check_unmap(io);
		g_count.reserve_writes++;
	} else if (io->type == PAC_DEV_WRITE) {
		pblocks_check_write(io);
		sectors_check_write(io);
		header_note_write(io);
		trees_note_write(io);
	} else if (io->type == PAC_DEV_UNMAP) {
		pblocks_check_unmap(io);
		g_count.unmaps++;
	} else if (io->type == PAC_DEV_FLUSH) {
		req->flush_mark = medium_flush_start();
	}
	TAILQ_INSERT_TAIL(&g_disk.requests, req, link);

	scheduler_add(SIM_DISK, latency(req), execute, req);
}

void
disk_stop(bool writes_linger)
{
	struct request *req;

	if (g_config.mirrored && sim_one_in(2)) {
		medium_cut_off_leg(sim_below(MEDIUM_LEGS));
	}
	while ((req = TAILQ_FIRST(&g_disk.requests)) != NULL) {
		bool open = is_change(req->io) && !req->executed;

		if (open && writes_linger) {
			late_writes_add(req->io);
		} else if (open && req->io->type == PAC_DEV_WRITE && sim_one_in(2)) {
			execute_transfer(req);
		} else if (open && req->io->type == PAC_DEV_UNMAP && sim_one_in(2)) {
			execute_unmap(req);
		}
		TAILQ_REMOVE(&g_disk.requests, req, link);
		free(req);
	}
	if (!writes_linger && !g_disk.foreign_late_writes) {
		late_writes_settle_all();
	}
	medium_restart();
}

void
disk_fence(void)
{
	late_writes_settle_all();
	g_disk.foreign_late_writes = false;
}

void
disk_lose_power(void)
{
	lose_cache(PAC_DEV_DATA);
	lose_cache(PAC_DEV_META);
}
