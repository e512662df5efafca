/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The bytes of the bases: sparse, with a volatile cache and a memory of older contents. */

#ifndef SIM_MEDIUM_H
#define SIM_MEDIUM_H

#include "sim.h"

/* Sectors of a block are the bits of a byte. */
#define MEDIUM_ALL_SECTORS 0xff

struct medium_image;

/* Make the bases blank. */
void medium_erase(void);

/* What the bases hold is an earlier volume's from here on. */
void medium_new_volume(void);

/* Valid until the next call that changes the medium. */
const uint8_t *medium_read(enum pac_dev dev, uint64_t block);
const uint8_t *medium_read_durable(enum pac_dev dev, uint64_t block);
bool medium_was_written(enum pac_dev dev, uint64_t block);

/* Put sectors in the cache. A flush covers them once their ticket has completed, or with 0. */
void medium_write(enum pac_dev dev, uint64_t block, const uint8_t *data, uint8_t sectors,
		  uint64_t ticket);
void medium_complete(uint64_t ticket);

/* Destroy a range of the data base, wholly or here and there, as a write of zeroes would. */
void medium_unmap(uint64_t block, uint32_t count, bool whole, uint64_t ticket);

/* A flush covers what had completed at its start, which returns the mark for its end. */
uint64_t medium_flush_start(void);
void medium_flush_end(enum pac_dev dev, uint64_t mark);

/* Some of what the cache holds reaches the medium, and the rest is gone. Returns if any is. */
bool medium_lose_cache(enum pac_dev dev);

/* No write is in flight any more, and the cache lives on. */
void medium_restart(void);

/* A random choice of the sectors that the device writes whole. */
uint8_t medium_some_sectors(void);

/* Make up wrong contents for a block, the same for the same dice. They may happen to be right. */
void medium_forge(enum pac_dev dev, uint64_t block, uint64_t dice, uint8_t *forged);

/* Alter a block that was written, or swap two, for good. */
void medium_tamper(void);

/* An image holds what reads return. Restoring one leaves nothing in the cache. */
struct medium_image *medium_save(void);
void medium_restore(const struct medium_image *image, bool data, bool meta);
uint32_t medium_image_size(const struct medium_image *image);
/* Block number i of an image, if it has this volume's data and was not written since; or 0. */
uint64_t medium_unchanged_data(const struct medium_image *image, uint32_t i);
void medium_image_free(struct medium_image *image);

#endif
