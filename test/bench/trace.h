/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A trace, as the trees see it: each I/O is one access to each leaf that it overlaps. */

#ifndef PAC_BENCH_TRACE_H
#define PAC_BENCH_TRACE_H

#include "engine/ondisk/layout.h"
#include "util/util.h"

#define TRACE_LEAF_BYTES ((uint64_t)PAC_LEAF_ENTRIES * PAC_BLOCK_SIZE)
#define TRACE_MAX_BYTES	 (PAC_MAX_BLOCKS * PAC_BLOCK_SIZE)
#define TRACE_MAX_PHASES 16

/* The size of a generated I/O. */
#define TRACE_UNIT (32u * 1024)

enum access_type {
	ACCESS_UPDATE,
	ACCESS_VERIFY,
	ACCESS_TYPES,
};

struct access {
	uint32_t leaf;
	/* The leaf's position in trace.leaves. */
	uint32_t slot;
	enum access_type type;
};

/* The accesses from first to the next phase, which are reported apart. */
struct phase {
	char name[32];
	size_t first;
};

struct trace {
	/* Set by the caller: the volume's bytes, or 0 for as many GiB as a file needs. */
	uint64_t size;
	/* Set by the caller: so many I/Os come first, and are replayed but not counted. */
	uint64_t warmup_ios;

	uint64_t ios;
	struct access *accesses;
	size_t count;
	size_t capacity;
	size_t first_counted;

	/* Each leaf that is accessed, in order. */
	uint32_t *leaves;
	size_t leaf_count;

	struct phase phases[TRACE_MAX_PHASES];
	uint32_t phase_count;
};

enum workload_type {
	WORKLOAD_ZIPF,
	WORKLOAD_UNIFORM,
	WORKLOAD_SEQUENTIAL,
	/* A Zipf hot set, another, a uniform load, and a third hot set; each in four phases. */
	WORKLOAD_MOVING,
};

struct workload {
	enum workload_type type;
	double theta;
	/* After the warm-up. A moving workload has this many in each of its four loads. */
	uint64_t ios;
	double read_percent;
	uint64_t seed;
};

/* trace_generate.c */
void trace_generate(struct trace *trace, const struct workload *workload);

/*
 * trace_read.c: read fio's iolog, version 2 or 3, or a CSV in the layout of Alibaba's block traces.
 * device is a file name of the first or a device_id of the second, or NULL if there is only one.
 * Fails with PAC_E_INVALID. Either way the trace is to be freed.
 */
int trace_read(struct trace *trace, const char *path, const char *device, struct pac_error *err);

/* trace.c */

void trace_add(struct trace *trace, enum access_type type, uint64_t offset, uint64_t length);

/* Fill in the leaves, the slots and the size, after the last I/O. There is at least one. */
void trace_finish(struct trace *trace);

void trace_free(struct trace *trace);

/* The number of leaves in the volume. */
static inline uint64_t
trace_volume_leaves(const struct trace *trace)
{
	return PAC_DIV_UP(trace->size, TRACE_LEAF_BYTES);
}

#endif
