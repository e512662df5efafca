/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#ifndef PAC_UTIL_H
#define PAC_UTIL_H

#include "util/mutant.h"

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define PAC_MIN(a, b)		    ((a) < (b) ? (a) : (b))
#define PAC_MAX(a, b)		    ((a) > (b) ? (a) : (b))
#define PAC_DIV_UP(a, b)	    (((a) + (b)-1) / (b))
#define PAC_COUNTOF(array)	    (sizeof(array) / sizeof((array)[0]))
#define PAC_OWNER(ptr, type, field) ((type *)((char *)(ptr)-offsetof(type, field)))

#define PAC_SWAP(a, b)                      \
	do {                                \
		__typeof__(a) first_ = (a); \
		(a) = (b);                  \
		(b) = first_;               \
	} while (0)

#define PAC_CACHE_LINE 64
#define PAC_OWN_LINE   __attribute__((aligned(PAC_CACHE_LINE)))

/* Visit the index of each set bit of a 64-bit mask, lowest first. The mask is read once. */
#define PAC_FOREACH_BIT(i, mask)                                                     \
	for (uint64_t rest_ = (mask); rest_ && ((i) = __builtin_ctzll(rest_), true); \
	     rest_ &= rest_ - 1)

/* A mask of count bits, fewer than 64, that starts at bit first. */
static inline uint64_t
pac_mask(uint32_t first, uint32_t count)
{
	return ((1ULL << count) - 1) << first;
}

/* True with a probability of odds / 2^32. For sampling, not for secrets. */
static inline bool
pac_chance(uint64_t *state, uint64_t odds)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return *state >> 32 < odds;
}

static inline bool
pac_is_zero(const void *buf, size_t len)
{
	const uint8_t *bytes = buf;

	return bytes[0] == 0 && memcmp(bytes, bytes + 1, len - 1) == 0;
}

#define PAC_NS_PER_MS 1000000ULL

/* The clock of leases. It goes on while the process is stopped or the machine is suspended. */
static inline uint64_t
pac_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static inline uint64_t
pac_clock_ms(void)
{
	return pac_clock_ns() / PAC_NS_PER_MS;
}

/* Zeroed memory for a type with PAC_OWN_LINE members. Release it with free(). */
static inline void *
pac_zalloc_lines(size_t count, size_t size)
{
	void *mem = aligned_alloc(PAC_CACHE_LINE, count * size);

	return mem ? memset(mem, 0, count * size) : NULL;
}

/* The lowest run of consecutive set bits in a mask that is not zero. */
static inline uint64_t
pac_first_run(uint64_t mask)
{
	return mask & ~(mask + (mask & -mask));
}

#endif
