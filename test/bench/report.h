/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#ifndef PAC_BENCH_REPORT_H
#define PAC_BENCH_REPORT_H

#include "replay.h"

struct report {
	/* The workload, or "file". Needs no escape in JSON. */
	char source[64];
	const struct trace *trace;
	const struct subject_options *options;
	/* A bit for each enum bench_tree that has a result. */
	uint32_t trees;
	struct result results[BENCH_TREES];
};

/* These print to standard output. */
void report_text(const struct report *report);
void report_json(const struct report *report);

#endif
