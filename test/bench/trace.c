/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "trace.h"

#include "must.h"

#define GIB (1ULL << 30)

static_assert(TRACE_MAX_BYTES / TRACE_LEAF_BYTES < UINT32_MAX, "a leaf's number fits an access");

void
trace_add(struct trace *trace, enum access_type type, uint64_t offset, uint64_t length)
{
	assert(length > 0);
	for (uint64_t leaf = offset / TRACE_LEAF_BYTES; leaf * TRACE_LEAF_BYTES < offset + length;
	     leaf++) {
		if (trace->count == trace->capacity) {
			trace->capacity = 2 * trace->capacity + 1024;
			trace->accesses = must_have(reallocarray(trace->accesses, trace->capacity,
								 sizeof(struct access)));
		}
		trace->accesses[trace->count++] = (struct access){ .leaf = leaf, .type = type };
	}
	if (++trace->ios <= trace->warmup_ios) {
		trace->first_counted = trace->count;
	}
}

static int
leaf_compare(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;

	return (left > right) - (left < right);
}

void
trace_finish(struct trace *trace)
{
	uint32_t *leaves = trace->leaves = must_have(calloc(trace->count, sizeof(*leaves)));

	for (size_t i = 0; i < trace->count; i++) {
		leaves[i] = trace->accesses[i].leaf;
	}
	qsort(leaves, trace->count, sizeof(*leaves), leaf_compare);
	for (size_t i = 0; i < trace->count; i++) {
		if (i == 0 || leaves[i] != leaves[trace->leaf_count - 1]) {
			leaves[trace->leaf_count++] = leaves[i];
		}
	}
	for (size_t i = 0; i < trace->count; i++) {
		const uint32_t *found = bsearch(&trace->accesses[i].leaf, leaves, trace->leaf_count,
						sizeof(*leaves), leaf_compare);

		trace->accesses[i].slot = found - leaves;
	}
	if (trace->size == 0) {
		trace->size = (leaves[trace->leaf_count - 1] * TRACE_LEAF_BYTES / GIB + 1) * GIB;
	}
}

void
trace_free(struct trace *trace)
{
	free(trace->accesses);
	free(trace->leaves);
}
