/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Counts of clients' I/O. One thread adds to a count, and any other may sum it meanwhile. */

#ifndef PAC_TRAFFIC_H
#define PAC_TRAFFIC_H

#include "engine/shared.h"

enum pac_io_type {
	PAC_IO_READ,
	PAC_IO_WRITE,
	PAC_IO_ZERO, /* unmap and write-zeroes */
	PAC_IO_FLUSH,
};

#define PAC_IO_TYPES (PAC_IO_FLUSH + 1)

/* The buckets' bounds double from 8 us to 34 s, which is longer than I/O waits in an outage. */
#define PAC_LATENCY_FIRST_US 8
#define PAC_LATENCY_BOUNDS   23

struct pac_histogram {
	uint64_t sum_ns;
	/* Each I/O is in the first bucket whose bound it does not exceed. The last has no bound. */
	uint64_t buckets[PAC_LATENCY_BOUNDS + 1];
};

/* The I/Os of one type that have ended. Only those that succeeded add to bytes. */
struct pac_traffic {
	uint64_t bytes;
	struct pac_histogram latency;
};

static inline uint64_t
pac_histogram_bound_us(uint32_t bucket)
{
	return (uint64_t)PAC_LATENCY_FIRST_US << bucket;
}

static inline uint64_t
pac_histogram_count(const struct pac_histogram *histogram)
{
	uint64_t count = 0;

	for (uint32_t i = 0; i <= PAC_LATENCY_BOUNDS; i++) {
		count += histogram->buckets[i];
	}
	return count;
}

static inline void
pac_traffic_add(struct pac_traffic *traffic, uint64_t bytes, uint64_t latency_ns)
{
	struct pac_histogram *latency = &traffic->latency;
	uint64_t steps = (latency_ns - (latency_ns != 0)) / (PAC_LATENCY_FIRST_US * 1000);
	uint32_t bucket = PAC_MIN(63 - __builtin_clzll(2 * steps + 1), PAC_LATENCY_BOUNDS);

	pac_store(&traffic->bytes, traffic->bytes + bytes);
	pac_store(&latency->sum_ns, latency->sum_ns + latency_ns);
	pac_store(&latency->buckets[bucket], latency->buckets[bucket] + 1);
}

static inline void
pac_traffic_merge(struct pac_traffic *total, const struct pac_traffic *part)
{
	total->bytes += pac_load(&part->bytes);
	total->latency.sum_ns += pac_load(&part->latency.sum_ns);
	for (uint32_t i = 0; i <= PAC_LATENCY_BOUNDS; i++) {
		total->latency.buckets[i] += pac_load(&part->latency.buckets[i]);
	}
}

#endif
