/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The update thread's I/O to the bases, and what happens when it fails.
 *
 * A failed I/O waits in outage.c for its next try. A failed write may still land later, on top of
 * newer data. So the write is repeated with identical bytes, and completes only with a try that
 * follows a reset. The caller sees an error only once the volume has stopped writing. A failed
 * flush counts as a reset: the base may have dropped its cache, and the next flush would not tell.
 */

#ifndef PAC_DISK_H
#define PAC_DISK_H

#include "engine/host.h"

#include <sys/queue.h>

/* Buffers for single-block I/O. Each kind of user keeps to its own limit. */
#define PAC_DISK_READS	  64
#define PAC_DISK_WRITES	  64
#define PAC_DISK_CHECKS	  16
#define PAC_DISK_REBUILDS 16
/* A rewrite takes its write's buffer before it frees its read's, so there is one buffer more. */
#define PAC_DISK_REWRITES 32

/* The longest write of metadata, apart from the journal's. */
#define PAC_DISK_RUN_BLOCKS 64

struct pac_disk_io {
	struct pac_dev_io dev_io;
	struct iovec iov;
	struct pac_disk *disk;
	void (*done)(struct pac_disk_io *io, int status);
	void *arg;
	bool has_failed;
	/* For a read: how often it has failed on a base that answered other reads. */
	uint32_t failed_tries;
	/* For a write: the base's resets_done when the write last failed. */
	uint64_t resets_done;
	/* No client waits for this I/O, so it goes on waiting even in an overdue outage. */
	bool background;
	bool probe;
	bool of_pblocks;
	/* A rewrite by the flusher, which the flusher neither holds back nor lists. */
	bool rewrite;
	STAILQ_ENTRY(pac_disk_io) link;
};
STAILQ_HEAD(pac_disk_queue, pac_disk_io);

/*
 * buf is NULL after an error. The device can still change buf, so copy it before checking it. After
 * a failed read, pac_disk_is_down() tells a base that answers nothing from a bad sector.
 */
typedef void (*pac_block_fn)(void *arg, uint64_t tag, const void *buf);

struct pac_block_io {
	struct pac_disk_io io;
	pac_block_fn done;
	uint64_t tag;
};

struct pac_disk {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_flusher *flusher;
	struct pac_outage *outage;

	/* I/Os that the host has, and how many of them are writes or unmaps. */
	uint32_t in_flight;
	uint32_t changing;

	/* I/O for the poll to submit after any reset, or to fail if writing has stopped. */
	struct pac_disk_queue held;
	/* Writes that wait for the lease to be confirmed, or for a thaw. */
	struct pac_disk_queue suspended;
	/* Writes that wait for the flusher. */
	struct pac_disk_queue gated;

	bool write_failed[PAC_DEVS]; /* since the last reset */
	uint64_t resets_done[PAC_DEVS]; /* resets that have succeeded */
	bool reset_wanted[PAC_DEVS];
	bool resetting;
	bool reset_failed; /* the latest one */
	struct pac_dev_io reset;

	uint32_t flushing;
	struct pac_disk_io flushes[PAC_DEVS];
	uint64_t meta_bytes_written;

	uint8_t *buffers;
	struct pac_disk_queue free_blocks;
	struct pac_block_io blocks[PAC_DISK_READS + PAC_DISK_WRITES + PAC_DISK_CHECKS +
				   PAC_DISK_REBUILDS + PAC_DISK_REWRITES + 1];
};

/* Returns false without memory. */
bool pac_disk_init(struct pac_disk *disk);
void pac_disk_fini(struct pac_disk *disk);
bool pac_disk_poll(struct pac_disk *disk);

/* Read or write count blocks of the metadata base. buf is DMA memory. The caller sets io->done. */
void pac_disk_read_run(struct pac_disk *disk, struct pac_disk_io *io, uint64_t block, void *buf,
		       uint32_t count);
void pac_disk_write_run(struct pac_disk *disk, struct pac_disk_io *io, uint64_t block, void *buf,
			uint32_t count);

/*
 * Read or write neighbouring physical blocks. A write has one try, and if it fails, the caller must
 * quarantine the blocks, as for a channel's write. The caller sets io->done.
 */
void pac_disk_transfer(struct pac_disk *disk, struct pac_disk_io *io, enum pac_dev_io_type type,
		       uint64_t pblock, void *buf, uint32_t count);

/* Unmap blocks of the data base, with retries only after an outage. The caller sets io->done. */
void pac_disk_unmap(struct pac_disk *disk, struct pac_disk_io *io, uint64_t block, uint32_t count);

void pac_disk_read(struct pac_disk *disk, enum pac_dev dev, uint64_t block, pac_block_fn done,
		   void *arg, uint64_t tag);

/* A read that no client waits for. It waits out any outage of an open volume. */
void pac_disk_read_background(struct pac_disk *disk, enum pac_dev dev, uint64_t block,
			      pac_block_fn done, void *arg, uint64_t tag);

/* Write len bytes, which are copied, padded with zeroes. done may be NULL. */
void pac_disk_write(struct pac_disk *disk, enum pac_dev dev, uint64_t block, const void *src,
		    size_t len, pac_block_fn done, void *arg, uint64_t tag);

/* The DMA buffer of the very next pac_disk_write(). Fill it and pass it as src, to save a copy. */
static inline void *
pac_disk_next_buffer(const struct pac_disk *disk)
{
	return STAILQ_FIRST(&disk->free_blocks)->iov.iov_base;
}

/* Only the flusher calls these two functions. Other parts call pac_flush(). */
void pac_disk_rewrite(struct pac_disk *disk, enum pac_dev dev, uint64_t block, const void *src,
		      pac_block_fn done, void *arg);
/* The flush has ended when disk->flushing is 0, and has worked if the volume can still write. */
void pac_disk_flush_bases(struct pac_disk *disk);

/* One try at a block that holds nothing of value. The caller sets io->done. */
void pac_disk_probe(struct pac_disk *disk, struct pac_disk_io *io, enum pac_dev_io_type type,
		    enum pac_dev dev, uint64_t block, void *buf);

/* Only outage.c calls this. */
void pac_disk_retry(struct pac_disk_io *io);

/* In the callback of a read that has failed: whether its base answers nothing at all. */
bool pac_disk_is_down(const struct pac_disk *disk);

/* Start to write the data base's label. done may be NULL. */
void pac_disk_write_label(struct pac_disk *disk, pac_block_fn done, void *arg, uint64_t tag);

/* An earlier open's write to this base has failed, and may still land. */
void pac_disk_note_late_write(struct pac_disk *disk, enum pac_dev dev);

/* Whether no I/O is in flight or waiting. */
bool pac_disk_is_idle(const struct pac_disk *disk);

/* Ask for a reset of a base, unless that base is being reset already. */
void pac_disk_reset(struct pac_disk *disk, enum pac_dev dev);

static inline bool
pac_disk_reset_pending(const struct pac_disk *disk)
{
	return disk->resetting || disk->reset_wanted[PAC_DEV_DATA] ||
	       disk->reset_wanted[PAC_DEV_META];
}

/* Take the first I/O off a queue, or return NULL. */
static inline struct pac_disk_io *
pac_disk_pop(struct pac_disk_queue *queue)
{
	struct pac_disk_io *io = STAILQ_FIRST(queue);

	if (io != NULL) {
		STAILQ_REMOVE_HEAD(queue, link);
	}
	return io;
}

#endif
