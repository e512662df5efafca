/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A client's memory: its iovecs, and contents that say which write to which block they are. */

#ifndef SIM_BUFFER_H
#define SIM_BUFFER_H

#include "sim.h"

#define BUFFER_MAX_IOVS 48

/* Instead of a stamp. */
#define BUFFER_UNTOUCHED (UINT32_MAX - 1)
#define BUFFER_GARBAGE	 (UINT32_MAX - 2)
#define BUFFER_ALIASED	 (UINT32_MAX - 3)

struct buffer {
	struct iovec iov[BUFFER_MAX_IOVS];
	int iovcnt;
	uint64_t length;
	/* The iovecs that all name one page, whose contents the client does not want. */
	uint64_t aliased;
	uint8_t *memory;
};

/* A plain buffer is one aligned iovec. Any other has a random layout. */
void buffer_for_read(struct buffer *buf, uint64_t length, bool plain);
void buffer_for_write(struct buffer *buf, uint64_t length, uint64_t lba, uint32_t stamp);

/* Check that nothing was written around the iovecs. */
void buffer_free(struct buffer *buf);

/* The stamp of the client block at the cursor, which moves on. lba is the block it should be. */
uint32_t buffer_next_stamp(const struct buffer *buf, struct pac_iov_cursor *cursor, uint64_t lba);

/* Whether a sector holds bytes that a client wrote. */
bool buffer_is_plaintext(const uint8_t *sector);

/* Make it seem to. */
void buffer_soil(uint8_t *sector);

#endif
