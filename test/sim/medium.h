/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The bytes of the bases: sparse, with a volatile cache and a memory of older contents.
 *
 * Each base has two legs, which differ only in a mirror. They are alike in kind, so the checks look
 * at leg 0 alone.
 */

#ifndef SIM_MEDIUM_H
#define SIM_MEDIUM_H

#include "sim.h"

/* Sectors of a block are the bits of a byte. */
#define MEDIUM_ALL_SECTORS 0xff
#define MEDIUM_LEGS	   2
/* How many earlier contents of a block are remembered. */
#define MEDIUM_PAST 3

struct medium_image;

/* Make the bases blank. */
void medium_erase(void);

/* Valid until the next call that changes the medium. */
const uint8_t *medium_read_leg(enum pac_dev dev, uint64_t block, int leg);
const uint8_t *medium_read(enum pac_dev dev, uint64_t block);
const uint8_t *medium_read_durable(enum pac_dev dev, uint64_t block);
/* With age 0, what the block held before its last write. Zeroes if that is forgotten. */
const uint8_t *medium_read_past(enum pac_dev dev, uint64_t block, uint32_t age);

bool medium_was_written(enum pac_dev dev, uint64_t block);
uint32_t medium_written_count(void);

/* Name one of the blocks that were written. Returns false if there are not that many. */
bool medium_written_block(uint32_t index, enum pac_dev *dev, uint64_t *block);

/* Whether a read may return these bytes. */
bool medium_holds(enum pac_dev dev, uint64_t block, const void *bytes);

/* Put sectors in the cache. A flush covers them once their ticket has completed, or with 0. */
void medium_write(enum pac_dev dev, uint64_t block, const uint8_t *data, uint8_t sectors,
		  uint64_t ticket);
void medium_complete(uint64_t ticket);

/* Destroy a range of the data base, wholly or here and there, as a write of zeroes would. */
void medium_unmap(uint64_t block, uint32_t count, bool whole, uint64_t ticket);

/* A flush covers what had completed at its start, which returns the mark for its end. */
uint64_t medium_flush_start(void);
void medium_flush_end(enum pac_dev dev, uint64_t mark);
bool medium_is_flushed(void);
bool medium_is_cached(enum pac_dev dev, uint64_t block);

/* Some of what the cache holds reaches the medium, and the rest is gone. Returns if any is. */
bool medium_lose_cache(enum pac_dev dev);

/* Reads go on seeing what the cache holds, but no flush covers some of it. */
void medium_strand_cache(enum pac_dev dev);

/* Make the legs agree, and let flushes cover all that reads see. */
void medium_resync(void);

/* Writes reach only the other leg, until the restart. */
void medium_cut_off_leg(int leg);

/* No write is in flight any more, and the cache lives on. */
void medium_restart(void);

/* A random choice of the sectors that the device writes whole. */
uint8_t medium_some_sectors(void);

/* Give a block these bytes, whatever the cache holds and whatever a power loss does. */
void medium_replace(enum pac_dev dev, uint64_t block, const uint8_t *data);

/*
 * An image holds what reads return, or with durable only what has left the cache. Restoring one
 * leaves nothing in the cache.
 */
struct medium_image *medium_save(bool durable);
void medium_restore(const struct medium_image *image, bool data, bool meta);
void medium_image_free(struct medium_image *image);

#endif
