/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Synthetic traces. The same seed gives the same trace. */

#include "trace.h"

#include <math.h>
#include <stdio.h>

#define PHASES_PER_LOAD 4

struct generator {
	struct trace *trace;
	const struct workload *workload;
	uint64_t units;
	unsigned short rng[3];
};

/* Spread the bits of a number over all 64. */
static uint64_t
scatter(uint64_t value)
{
	for (int round = 0; round < 3; round++) {
		value = (value + 1) * 0x9e3779b97f4a7c15ULL;
		value ^= value >> 31;
	}
	return value;
}

/* The area under t^-theta from 1 to x, and its inverse. */
static double
area_to(double x, double theta)
{
	return theta == 1 ? log(x) : expm1((1 - theta) * log(x)) / (1 - theta);
}

static double
area_end(double area, double theta)
{
	return exp(theta == 1 ? area : log1p((1 - theta) * area) / (1 - theta));
}

/*
 * A rank from 1, with a chance in proportion to rank^-theta. The curve is convex, so the strip
 * around a rank has at least that area: a point is drawn under the curve, and kept if it is in
 * that much of its strip.
 */
static uint64_t
zipf_rank(struct generator *gen)
{
	double theta = gen->workload->theta;
	double low = area_to(1.5, theta) - 1, high = area_to(gen->units + 0.5, theta);

	for (;;) {
		double area = low + erand48(gen->rng) * (high - low);
		double rank = fmin(fmax(round(area_end(area, theta)), 1), gen->units);

		if (area >= area_to(rank + 0.5, theta) - pow(rank, -theta)) {
			return rank;
		}
	}
}

static uint64_t
unit_next(struct generator *gen, enum workload_type type, uint32_t hot_set)
{
	switch (type) {
	case WORKLOAD_UNIFORM:
		return erand48(gen->rng) * gen->units;
	case WORKLOAD_SEQUENTIAL:
		return gen->trace->ios % gen->units;
	default:
		/* As in fio, a rank's hash is its position, so the hot units are not neighbours. */
		return scatter(scatter(scatter(gen->workload->seed) + hot_set) + zipf_rank(gen)) %
		       gen->units;
	}
}

static void
ios_add(struct generator *gen, enum workload_type type, uint32_t hot_set, uint64_t count)
{
	for (uint64_t i = 0; i < count; i++) {
		bool read = erand48(gen->rng) * 100 < gen->workload->read_percent;

		trace_add(gen->trace, read ? ACCESS_VERIFY : ACCESS_UPDATE,
			  unit_next(gen, type, hot_set) * TRACE_UNIT, TRACE_UNIT);
	}
}

static void
moving_add(struct generator *gen)
{
	static const struct {
		const char *name;
		enum workload_type type;
	} loads[] = {
		{ "hot set A", WORKLOAD_ZIPF },
		{ "hot set B", WORKLOAD_ZIPF },
		{ "uniform", WORKLOAD_UNIFORM },
		{ "hot set C", WORKLOAD_ZIPF },
	};
	static_assert(PAC_COUNTOF(loads) * PHASES_PER_LOAD <= TRACE_MAX_PHASES, "phases fit");

	for (uint32_t load = 0; load < PAC_COUNTOF(loads); load++) {
		for (uint32_t part = 0; part < PHASES_PER_LOAD; part++) {
			struct phase *phase = &gen->trace->phases[gen->trace->phase_count++];

			snprintf(phase->name, sizeof(phase->name), "%s %u/%d", loads[load].name,
				 part + 1, PHASES_PER_LOAD);
			phase->first = gen->trace->count;
			ios_add(gen, loads[load].type, load,
				(gen->workload->ios + part) / PHASES_PER_LOAD);
		}
	}
}

void
trace_generate(struct trace *trace, const struct workload *workload)
{
	uint64_t state = scatter(~workload->seed);
	struct generator gen = {
		.trace = trace,
		.workload = workload,
		.units = trace->size / TRACE_UNIT,
		.rng = { state, state >> 16, state >> 32 },
	};

	ios_add(&gen, workload->type, 0, trace->warmup_ios);
	if (workload->type == WORKLOAD_MOVING) {
		moving_add(&gen);
	} else {
		ios_add(&gen, workload->type, 0, workload->ios);
	}
	trace_finish(trace);
}
