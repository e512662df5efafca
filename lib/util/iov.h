/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A position in a client's iovecs. Empty iovecs are allowed anywhere. */

#ifndef PAC_IOV_H
#define PAC_IOV_H

#include "util/util.h"

#include <sys/uio.h>

/* The caller never moves past the end of its iovecs, so their count is not kept. */
struct pac_iov_cursor {
	const struct iovec *iov;
	size_t offset;
};

/* Advance over the next contiguous bytes, at least one and at most max, and return them. */
static inline struct iovec
pac_iov_next(struct pac_iov_cursor *cursor, size_t max)
{
	struct iovec span;

	while (cursor->offset == cursor->iov->iov_len) {
		cursor->iov++;
		cursor->offset = 0;
	}
	span.iov_base = (uint8_t *)cursor->iov->iov_base + cursor->offset;
	span.iov_len = PAC_MIN(max, cursor->iov->iov_len - cursor->offset);
	cursor->offset += span.iov_len;
	return span;
}

static inline void
pac_iov_skip(struct pac_iov_cursor *cursor, size_t len)
{
	while (len > 0) {
		len -= pac_iov_next(cursor, len).iov_len;
	}
}

static inline void
pac_iov_zero(struct pac_iov_cursor *cursor, size_t len)
{
	while (len > 0) {
		struct iovec span = pac_iov_next(cursor, len);

		memset(span.iov_base, 0, span.iov_len);
		len -= span.iov_len;
	}
}

/* In a scatter or a gather, the source and the destination may be the very same bytes. */
static inline void
pac_iov_scatter(struct pac_iov_cursor *cursor, const uint8_t *src, size_t len)
{
	for (size_t done = 0; done < len;) {
		struct iovec span = pac_iov_next(cursor, len - done);

		if (span.iov_base != src + done) {
			memcpy(span.iov_base, src + done, span.iov_len);
		}
		done += span.iov_len;
	}
}

static inline void
pac_iov_gather(struct pac_iov_cursor *cursor, uint8_t *dst, size_t len)
{
	for (size_t done = 0; done < len;) {
		struct iovec span = pac_iov_next(cursor, len - done);

		if (span.iov_base != dst + done) {
			memcpy(dst + done, span.iov_base, span.iov_len);
		}
		done += span.iov_len;
	}
}

#endif
