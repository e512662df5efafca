/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/device/disk.h"

#include "engine/device/flush.h"
#include "engine/device/outage.h"
#include "engine/runtime/sector.h"

#include <inttypes.h>
#include <stdio.h>

bool
pac_disk_init(struct pac_disk *disk)
{
	STAILQ_INIT(&disk->held);
	STAILQ_INIT(&disk->suspended);
	STAILQ_INIT(&disk->gated);
	STAILQ_INIT(&disk->free_blocks);
	disk->buffers = pac_dma_alloc(disk->rt, PAC_COUNTOF(disk->blocks));
	if (disk->buffers == NULL) {
		return false;
	}
	for (size_t i = 0; i < PAC_COUNTOF(disk->blocks); i++) {
		struct pac_disk_io *io = &disk->blocks[i].io;

		io->iov = (struct iovec){ disk->buffers + i * PAC_BLOCK_SIZE, PAC_BLOCK_SIZE };
		STAILQ_INSERT_TAIL(&disk->free_blocks, io, link);
	}
	return true;
}

void
pac_disk_fini(struct pac_disk *disk)
{
	pac_dma_free(disk->rt, disk->buffers);
}

bool
pac_disk_is_idle(const struct pac_disk *disk)
{
	return disk->in_flight == 0 && STAILQ_EMPTY(&disk->held) &&
	       STAILQ_EMPTY(&disk->suspended) && STAILQ_EMPTY(&disk->gated) &&
	       !pac_disk_reset_pending(disk) && pac_flush_is_idle(disk->flusher) &&
	       pac_outage_is_ruled_out(disk->outage);
}

bool
pac_disk_is_down(const struct pac_disk *disk)
{
	return disk->outage->reads_down;
}

void
pac_disk_note_late_write(struct pac_disk *disk, enum pac_dev dev)
{
	disk->write_failed[dev] = true;
}

static bool
io_is_change(const struct pac_disk_io *io)
{
	return io->dev_io.type == PAC_DEV_WRITE || io->dev_io.type == PAC_DEV_UNMAP;
}

static bool
io_is_refused(const struct pac_disk_io *io)
{
	return io->dev_io.type != PAC_DEV_READ && !pac_can_write(io->disk->rt);
}

/* Whether disk.c reports this write to the flusher. Data is reported at admission instead. */
static bool
io_is_listed(const struct pac_disk_io *io)
{
	return io->dev_io.type == PAC_DEV_WRITE && !io->of_pblocks && !io->rewrite && !io->probe;
}

static void
io_issue(struct pac_disk_io *io)
{
	struct pac_disk *disk = io->disk;
	struct pac_flusher *flusher = disk->flusher;

	if (pac_disk_reset_pending(disk) || io_is_refused(io)) {
		STAILQ_INSERT_TAIL(&disk->held, io, link);
		return;
	}
	if (io_is_change(io) &&
	    (PAC_MUTATE("lease-stops-metadata", !pac_lease_holds(disk->rt), false) ||
	     PAC_MUTATE("freeze-holds-metadata", pac_is_paused(disk->rt, PAC_GATE_BASE_WRITES),
			false))) {
		STAILQ_INSERT_TAIL(&disk->suspended, io, link);
		return;
	}
	if (io_is_listed(io)) {
		if (PAC_MUTATE("rewrite-holds-writes", !pac_flush_allows_write(flusher),
			       flusher->others + flusher->writing >= flusher->max_others)) {
			STAILQ_INSERT_TAIL(&disk->gated, io, link);
			return;
		}
		pac_flush_note_submit(flusher, &io->dev_io);
		disk->meta_bytes_written += io->iov.iov_len;
	}
	assert(!pac_only_reads(disk->rt) || io->dev_io.type == PAC_DEV_READ);
	disk->in_flight++;
	disk->changing += io_is_change(io);
	disk->rt->host.ops->submit(disk->rt->host.ctx, &io->dev_io);
}

void
pac_disk_retry(struct pac_disk_io *io)
{
	STAILQ_INSERT_TAIL(&io->disk->held, io, link);
}

static void
io_end(struct pac_disk_io *io, int status)
{
	pac_outage_forget(io->disk->outage, io);
	io->done(io, status);
}

static void
io_report_failure(const struct pac_disk_io *io)
{
	static const enum pac_warning warnings[] = {
		[PAC_DEV_READ] = PAC_WARNING_READ,
		[PAC_DEV_WRITE] = PAC_WARNING_META_WRITE,
		[PAC_DEV_FLUSH] = PAC_WARNING_FLUSH,
		[PAC_DEV_UNMAP] = PAC_WARNING_UNMAP,
	};
	struct pac_disk *disk = io->disk;
	char where[64];

	snprintf(where, sizeof(where), "block %" PRIu64 " of %s", io->dev_io.block,
		 pac_base_name(disk->rt, io->dev_io.dev));
	pac_count_io_errors(disk->rt, 1);
	pac_warn(disk->rt, warnings[io->dev_io.type],
		 io->dev_io.type == PAC_DEV_WRITE ? where : NULL);
}

static void
io_failed(struct pac_disk_io *io)
{
	struct pac_disk *disk = io->disk;
	enum pac_dev_io_type type = io->dev_io.type;

	if (io_is_change(io)) {
		pac_note_transient_error(disk->rt);
	}
	if (io->of_pblocks && type == PAC_DEV_WRITE) {
		pac_outage_probe_writes(disk->outage);
		io_end(io, -EIO);
		return;
	}
	io->resets_done = disk->resets_done[io->dev_io.dev];
	if (type == PAC_DEV_WRITE) {
		disk->write_failed[io->dev_io.dev] = true;
	} else if (type == PAC_DEV_FLUSH) {
		PAC_OMIT("failed-flush-rewrites", pac_note_base_reset(disk->rt));
	}
	if (io->probe) {
		io_end(io, -EIO);
		return;
	}
	if (!io->has_failed) {
		io_report_failure(io);
	}
	pac_outage_hold(disk->outage, io);
}

/* Whether an earlier, failed try of this I/O can still land. */
static bool
io_may_land_late(const struct pac_disk_io *io)
{
	return io_is_change(io) && io->has_failed &&
	       io->resets_done == io->disk->resets_done[io->dev_io.dev];
}

static void
io_done(struct pac_dev_io *dev_io, int status)
{
	struct pac_disk_io *io = PAC_OWNER(dev_io, struct pac_disk_io, dev_io);
	struct pac_disk *disk = io->disk;
	bool ends = status == 0 && PAC_MUTATE("reset-before-retry", !io_may_land_late(io), true);

	disk->in_flight--;
	disk->changing -= io_is_change(io);
	if (io_is_listed(io)) {
		pac_flush_note_write(disk->flusher, dev_io, ends, io->has_failed);
	}
	/*
	 * A failed read is a transient error only if a retry works; otherwise it met a bad sector.
	 * An adoption is exempt: any reset refuses it, so one weak sector would bar it for ever.
	 */
	if (ends && io->has_failed && dev_io->type == PAC_DEV_READ &&
	    (disk->rt->opts.adopt == PAC_ADOPT_NONE || disk->rt->phase != PAC_PHASE_OPEN)) {
		pac_note_transient_error(disk->rt);
	}
	if (ends) {
		pac_note_sectors_harmless(disk->rt, dev_io->dev, dev_io->block, dev_io->count);
		io_end(io, 0);
	} else if (status != 0) {
		io_failed(io);
	} else if (disk->outage->reset_owed[dev_io->dev]) {
		pac_outage_pause(disk->outage, io);
	} else {
		/* Reset only after a good try: a reset stalls all users, and costs a rewrite. */
		disk->write_failed[dev_io->dev] = true;
		pac_disk_reset(disk, dev_io->dev);
		pac_disk_retry(io);
	}
}

static void
io_start(struct pac_disk *disk, struct pac_disk_io *io, enum pac_dev_io_type type, enum pac_dev dev,
	 uint64_t block)
{
	io->disk = disk;
	io->has_failed = false;
	io->failed_tries = 0;
	io->dev_io = (struct pac_dev_io){
		.type = type,
		.dev = dev,
		.block = block,
		.count = io->iov.iov_len / PAC_BLOCK_SIZE,
		.iov = &io->iov,
		.iovcnt = type == PAC_DEV_READ || type == PAC_DEV_WRITE,
		.done = io_done,
	};
	io_issue(io);
}

void
pac_disk_write_run(struct pac_disk *disk, struct pac_disk_io *io, uint64_t block, void *buf,
		   uint32_t count)
{
	io->iov = (struct iovec){ buf, (size_t)count * PAC_BLOCK_SIZE };
	io_start(disk, io, PAC_DEV_WRITE, disk->sb->layout.meta, block);
}

void
pac_disk_read_run(struct pac_disk *disk, struct pac_disk_io *io, uint64_t block, void *buf,
		  uint32_t count)
{
	io->iov = (struct iovec){ buf, (size_t)count * PAC_BLOCK_SIZE };
	io->background = true;
	io_start(disk, io, PAC_DEV_READ, disk->sb->layout.meta, block);
}

void
pac_disk_transfer(struct pac_disk *disk, struct pac_disk_io *io, enum pac_dev_io_type type,
		  uint64_t pblock, void *buf, uint32_t count)
{
	io->iov = (struct iovec){ buf, (size_t)count * PAC_BLOCK_SIZE };
	io->of_pblocks = io->background = true;
	io_start(disk, io, type, PAC_DEV_DATA, pblock);
}

void
pac_disk_unmap(struct pac_disk *disk, struct pac_disk_io *io, uint64_t block, uint32_t count)
{
	io->iov = (struct iovec){ NULL, (size_t)count * PAC_BLOCK_SIZE };
	io->background = true;
	io_start(disk, io, PAC_DEV_UNMAP, PAC_DEV_DATA, block);
}

void
pac_disk_probe(struct pac_disk *disk, struct pac_disk_io *io, enum pac_dev_io_type type,
	       enum pac_dev dev, uint64_t block, void *buf)
{
	io->iov = (struct iovec){ buf, PAC_BLOCK_SIZE };
	io->probe = true;
	io_start(disk, io, type, dev, block);
}

static void
block_done(struct pac_disk_io *io, int status)
{
	const struct pac_block_io *block = PAC_OWNER(io, struct pac_block_io, io);

	if (block->done != NULL) {
		block->done(io->arg, block->tag, status == 0 ? io->iov.iov_base : NULL);
	}
	STAILQ_INSERT_HEAD(&io->disk->free_blocks, io, link);
}

static struct pac_disk_io *
block_get(struct pac_disk *disk, pac_block_fn done, void *arg, uint64_t tag)
{
	struct pac_disk_io *io = pac_disk_pop(&disk->free_blocks);
	struct pac_block_io *block;

	assert(io != NULL);
	io->done = block_done;
	io->arg = arg;
	io->rewrite = io->background = false;
	block = PAC_OWNER(io, struct pac_block_io, io);
	block->done = done;
	block->tag = tag;
	return io;
}

void
pac_disk_read(struct pac_disk *disk, enum pac_dev dev, uint64_t block, pac_block_fn done, void *arg,
	      uint64_t tag)
{
	io_start(disk, block_get(disk, done, arg, tag), PAC_DEV_READ, dev, block);
}

void
pac_disk_read_background(struct pac_disk *disk, enum pac_dev dev, uint64_t block, pac_block_fn done,
			 void *arg, uint64_t tag)
{
	struct pac_disk_io *io = block_get(disk, done, arg, tag);

	io->background = true;
	io_start(disk, io, PAC_DEV_READ, dev, block);
}

void
pac_disk_write(struct pac_disk *disk, enum pac_dev dev, uint64_t block, const void *src, size_t len,
	       pac_block_fn done, void *arg, uint64_t tag)
{
	struct pac_disk_io *io = block_get(disk, done, arg, tag);

	if (src != io->iov.iov_base) {
		memcpy(io->iov.iov_base, src, len);
	}
	memset((uint8_t *)io->iov.iov_base + len, 0, PAC_BLOCK_SIZE - len);
	io_start(disk, io, PAC_DEV_WRITE, dev, block);
}

void
pac_disk_write_label(struct pac_disk *disk, pac_block_fn done, void *arg, uint64_t tag)
{
	struct pac_label label;

	pac_label_make(&label, disk->sb->header.uuid, disk->sb->tree_hasher);
	pac_disk_write(disk, PAC_DEV_DATA, PAC_LABEL_BLOCK, &label, sizeof(label), done, arg, tag);
}

void
pac_disk_rewrite(struct pac_disk *disk, enum pac_dev dev, uint64_t block, const void *src,
		 pac_block_fn done, void *arg)
{
	struct pac_disk_io *io = block_get(disk, done, arg, 0);

	memcpy(io->iov.iov_base, src, PAC_BLOCK_SIZE);
	io->rewrite = true;
	io_start(disk, io, PAC_DEV_WRITE, dev, block);
}

static void
flush_done(struct pac_disk_io *io, int status)
{
	struct pac_disk *disk = io->disk;

	(void)status;
	disk->flushing--;
}

void
pac_disk_flush_bases(struct pac_disk *disk)
{
	assert(disk->flushing == 0);
	for (enum pac_dev dev = PAC_MUTATE("flush-data-base", 0, disk->sb->layout.meta);
	     dev <= PAC_MUTATE("flush-meta-base", disk->sb->layout.meta, PAC_DEV_DATA); dev++) {
		disk->flushing++;
		disk->flushes[dev].done = flush_done;
		io_start(disk, &disk->flushes[dev], PAC_DEV_FLUSH, dev, 0);
	}
}

void
pac_disk_reset(struct pac_disk *disk, enum pac_dev dev)
{
	if (!disk->resetting || disk->reset.dev != dev) {
		disk->reset_wanted[dev] = true;
	}
}

static void
reset_done(struct pac_dev_io *reset, int status)
{
	struct pac_disk *disk = PAC_OWNER(reset, struct pac_disk, reset);

	disk->resetting = false;
	disk->reset_failed = status != 0;
	PAC_OMIT("own-reset-counts", pac_note_base_reset(disk->rt));
	if (status == 0) {
		disk->write_failed[reset->dev] = false;
		disk->resets_done[reset->dev]++;
	} else {
		pac_count_io_errors(disk->rt, 1);
		pac_warn(disk->rt, PAC_WARNING_RESET, NULL);
	}
	pac_outage_reset_done(disk->outage, reset->dev, status);
}

bool
pac_disk_poll(struct pac_disk *disk)
{
	bool suspends = disk->rt->lease.lapsed || pac_is_paused(disk->rt, PAC_GATE_BASE_WRITES);
	struct pac_disk_io *io;

	if (!suspends || !pac_can_write(disk->rt)) {
		STAILQ_CONCAT(&disk->held, &disk->suspended);
	}
	if (pac_flush_allows_write(disk->flusher) || !pac_can_write(disk->rt)) {
		STAILQ_CONCAT(&disk->held, &disk->gated);
	}
	if (pac_disk_reset_pending(disk)) {
		/* A reset would abort the I/O in flight. */
		if (disk->resetting || disk->in_flight > 0) {
			return false;
		}
		disk->reset = (struct pac_dev_io){
			.type = PAC_DEV_RESET,
			.dev = disk->reset_wanted[PAC_DEV_DATA] ? PAC_DEV_DATA : PAC_DEV_META,
			.done = reset_done,
		};
		disk->reset_wanted[disk->reset.dev] = false;
		disk->resetting = true;
		disk->rt->host.ops->submit(disk->rt->host.ctx, &disk->reset);
		return true;
	}
	io = pac_disk_pop(&disk->held);
	if (io == NULL) {
		return false;
	}
	if (io_is_refused(io)) {
		io_end(io, -EIO);
	} else {
		io_issue(io);
	}
	return true;
}
