/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "disk.h"

#include "anchor.h"
#include "cache_loss.h"
#include "config.h"
#include "contract.h"
#include "header.h"
#include "host.h"
#include "late_writes.h"
#include "lies.h"
#include "medium.h"
#include "model.h"
#include "outages.h"
#include "pblocks.h"
#include "scheduler.h"
#include "sectors.h"
#include "tamper.h"
#include "trees.h"
#include "upkeep.h"

#include "engine/volume/volume.h"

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
	uint64_t tickets;
	uint64_t writes;
	bool resetting[PAC_DEVS];
	bool was_reset;
	/* Whether any reset has failed, and whether each base's last one has. */
	bool reset_failed;
	bool last_reset_failed[PAC_DEVS];
	bool has_had_errors;
	/* For how many more writes the bases have no room for a block that was never written. */
	uint32_t full_for;
} g_disk;

const char *
disk_type_name(const struct pac_dev_io *io)
{
	static const char *const names[] = { "read", "write", "flush", "reset", "unmap" };

	return names[io->type];
}

bool
disk_is_change(const struct pac_dev_io *io)
{
	return io->type == PAC_DEV_WRITE || io->type == PAC_DEV_UNMAP;
}

void
disk_boot(bool handed_over)
{
	memset(&g_disk, 0, sizeof(g_disk));
	TAILQ_INIT(&g_disk.requests);
	late_writes_boot(handed_over);
	cache_loss_boot();
	lies_boot();
	pblocks_boot();
	outages_boot();
}

void
disk_check_idle(void)
{
	SIM_CHECK(TAILQ_EMPTY(&g_disk.requests), "host-contract", "I/O to a base is outstanding");
}

bool
disk_is_changing(void)
{
	const struct request *req = TAILQ_FIRST(&g_disk.requests);

	while (req != NULL && !disk_is_change(req->io)) {
		req = TAILQ_NEXT(req, link);
	}
	return req != NULL;
}

uint64_t
disk_writes(void)
{
	return g_disk.writes;
}

bool
disk_was_reset(void)
{
	return g_disk.was_reset || cache_loss_had_own_reset();
}

bool
disk_has_uncancelled_write(enum pac_dev dev, uint64_t block)
{
	return g_disk.last_reset_failed[dev] && late_writes_cover(dev, block);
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

static void
trace_request(const struct request *req, const char *what)
{
	SIM_TRACE("#%" PRIu64 " %s base %d block %" PRIu64 "+%u %s (%d)", req->ticket,
		  disk_type_name(req->io), req->io->dev, req->io->block, req->io->count, what,
		  req->status);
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
			pac_iov_scatter(&cursor, lies_answer(io->dev, block, scratch) + offset,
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

static void
complete(void *arg)
{
	struct request *req = arg;
	struct pac_dev_io *io = req->io;
	int status = req->status;

	trace_request(req, "completes");
	if (disk_is_change(io)) {
		medium_complete(req->ticket);
	} else if (io->type == PAC_DEV_RESET) {
		g_disk.resetting[io->dev] = false;
	}
	cache_loss_on_completion(io, req->thread, status != 0);
	/* After a reset, a lie looks like a lost write. */
	if ((disk_was_reset() || g_sim.vol->flusher.transient_errors > 0) &&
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
	cache_loss_maybe_reconnect(req->io, req->thread);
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
	if (req->io->type == PAC_DEV_RESET) {
		cache_loss_on_reset(req->io->dev);
	}
	trace_request(req, "is executed");
	req->executed = true;
	scheduler_add(req->thread, latency(req), complete, req);

	late_writes_settle(req->io->dev, 0, UINT64_MAX, 100);
	cache_loss_maybe_reset(req->io);
	if (req->io->type == PAC_DEV_WRITE && req->thread == SIM_UPDATER) {
		anchor_maybe_upset();
	}
	sectors_maybe_spoil(g_faults.bad_sector);
	if (sim_one_in(g_faults.tamper)) {
		tamper_with_medium();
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
		if (sim_one_in(g_faults.read_error) ||
		    lies_is_bad_block(req->io->dev, req->io->block) || sectors_fail(req->io) ||
		    (g_faults.read_error != 0 && sectors_is_witnessed_record(req->io))) {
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
		g_disk.last_reset_failed[req->io->dev] = req->status != 0;
		break;
	}
}

void
disk_submit(struct pac_dev_io *io)
{
	struct request *req = sim_realloc(NULL, sizeof(*req));

	*req = (struct request){ .io = io, .thread = scheduler_thread() };
	req->ticket = ++g_disk.tickets;
	contract_check_io(io);
	if (io->type == PAC_DEV_READ || io->type == PAC_DEV_WRITE) {
		req->end = io->count * SIM_BLOCK_SECTORS;
	}
	choose_outcome(req);
	trace_request(req, "is submitted");
	for (const struct request *other = TAILQ_FIRST(&g_disk.requests); other != NULL;
	     other = TAILQ_NEXT(other, link)) {
		contract_check_pair(io, other->io, other->thread);
	}
	if (disk_is_change(io)) {
		contract_check_change(io);
		late_writes_set_origin(LATE_WRITES_OWN);
		g_disk.writes += anchor_is_owned();
	}
	if (io == &g_sim.vol->headroom.io.dev_io) {
		/* Headroom may lie above the ceiling, but only where an unmap may go. */
		pblocks_check_unmap(io);
		g_count.headroom_writes++;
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
		bool open = disk_is_change(req->io) && !req->executed;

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
	if (!writes_linger && late_writes_are_local()) {
		late_writes_settle_all();
	}
	medium_restart();
}

void
disk_fence(void)
{
	late_writes_settle_all();
	late_writes_set_origin(LATE_WRITES_OWN);
}
