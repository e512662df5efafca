/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "scheduler.h"

#include "tuning.h"

#include "engine/shared.h"

#define LIVELOCK_STEPS 500000

/* A preempted thread is away for no longer, so that it cannot make a sound anchor look late. */
#define PREEMPT_NS (20 * SIM_MS)

struct event {
	uint64_t due;
	enum sim_thread thread;
	sim_event_fn fn;
	void *arg;
};

static struct event *g_events;
static uint32_t g_capacity;

static struct scheduler {
	uint32_t count;
	uint64_t now;
	enum sim_thread current;
	/* A thread in the middle of an event has PAC_NEVER. */
	uint64_t away_until[SIM_THREADS];
	uint32_t depth;

	uint64_t scale[SIM_DELAYS];
	uint32_t stall_odds;
	uint32_t preempt_odds[PAC_PREEMPT_TAKER + 1];

	uint64_t boundaries_left;
	bool anchor_only;
	uint32_t idle_steps;
} g_sched;

void
scheduler_boot(void)
{
	g_sched = (struct scheduler){ .current = SIM_UPDATER, .boundaries_left = PAC_NEVER };
	g_sched.now = sim_between(1, 1000) * SIM_MS;
	for (int kind = 0; kind < SIM_DELAYS; kind++) {
		g_sched.scale[kind] = SIM_US << sim_below(kind <= SIM_DELAY_CLIENT ? 6 : 9);
	}
	g_sched.stall_odds = SIM_PICK(0, 30, 200);
	for (size_t who = 0; who < PAC_COUNTOF(g_sched.preempt_odds); who++) {
		g_sched.preempt_odds[who] = SIM_PICK(0, 4, 16, 64);
	}
}

uint64_t
scheduler_now(void)
{
	return g_sched.now;
}

enum sim_thread
scheduler_thread(void)
{
	return g_sched.current;
}

const char *
scheduler_thread_name(void)
{
	static const char *const names[SIM_THREADS] = {
		"reactor0", "reactor1", "reactor2", "reactor3", "updater", "disk", "anchor",
	};

	return names[g_sched.current];
}

uint64_t
scheduler_delay(enum sim_delay kind)
{
	uint64_t delay = 1 + sim_below(g_sched.scale[kind]);

	return sim_one_in(24) ? 40 * delay : delay;
}

void
scheduler_add(enum sim_thread thread, uint64_t delay, sim_event_fn fn, void *arg)
{
	SIM_RESERVE(g_events, g_sched.count, g_capacity);
	g_events[g_sched.count++] = (struct event){ g_sched.now + delay, thread, fn, arg };
}

bool
scheduler_cancel(sim_event_fn fn, const void *arg)
{
	for (uint32_t i = 0; i < g_sched.count; i++) {
		if (g_events[i].fn == fn && g_events[i].arg == arg) {
			g_events[i] = g_events[--g_sched.count];
			return true;
		}
	}
	return false;
}

void
scheduler_boundary(bool of_anchor)
{
	if (g_sched.boundaries_left != 0 && (of_anchor || !g_sched.anchor_only)) {
		g_sched.boundaries_left--;
	}
}

void
scheduler_crash_after(uint64_t count, bool anchor_only)
{
	g_sched.boundaries_left = count;
	g_sched.anchor_only = anchor_only;
}

bool
scheduler_crash_is_due(void)
{
	return g_sched.boundaries_left == 0;
}

void
scheduler_progress(void)
{
	g_sched.idle_steps = 0;
}

void
scheduler_pause(uint64_t duration)
{
	g_sched.now += duration;
	g_count.stalls++;
}

static void
stall_a_thread(void)
{
	uint64_t *until = &g_sched.away_until[sim_below(SIM_THREADS)];

	if (*until <= g_sched.now) {
		*until = g_sched.now + sim_skewed(10000) * SIM_US;
		g_count.stalls++;
	}
}

/* Run the first event that can start before the limit, if there is one. */
static bool
step(uint64_t limit)
{
	enum sim_thread outer = g_sched.current;
	uint32_t first = UINT32_MAX;
	uint64_t first_due = PAC_NEVER;
	struct event event;

	for (uint32_t i = 0; i < g_sched.count; i++) {
		uint64_t start = PAC_MAX(g_events[i].due, g_sched.away_until[g_events[i].thread]);

		if (start < limit ||
		    (start == limit && first != UINT32_MAX && g_events[i].due < first_due)) {
			limit = start;
			first = i;
			first_due = g_events[i].due;
		}
	}
	if (first == UINT32_MAX) {
		return false;
	}
	event = g_events[first];
	g_events[first] = g_events[--g_sched.count];
	g_sched.now = PAC_MAX(g_sched.now, limit);

	g_sched.current = event.thread;
	g_sched.away_until[event.thread] = PAC_NEVER;
	g_sched.depth++;
	event.fn(event.arg);
	g_sched.depth--;
	g_sched.away_until[event.thread] = 0;
	g_sched.current = outer;

	if (sim_one_in(g_sched.stall_odds)) {
		stall_a_thread();
	}
	return true;
}

/* The calling thread stops here, in the middle of the engine's code, while the others go on. */
void
pac_sim_preempt(enum pac_preempt who)
{
	bool reader = who == PAC_PREEMPT_READER;
	uint32_t odds = reader && tuning_is_resizing() ? 3 : g_sched.preempt_odds[who];
	uint64_t limit = g_sched.now + PREEMPT_NS;
	const void *tables;
	uint64_t steps;

	if (g_sched.depth == 0 || g_sched.depth > 2 || !sim_one_in(odds)) {
		return;
	}
	g_count.reader_preemptions += reader;
	g_count.updater_preemptions += who == PAC_PREEMPT_WRITER;
	g_count.taker_preemptions += who == PAC_PREEMPT_TAKER;
	SIM_TRACE("preempted");
	tables = tuning_reader_stalls();
	steps = sim_skewed(who == PAC_PREEMPT_WRITER ? 60 : 1000);
	while (steps > 0 && g_sched.boundaries_left != 0 && step(limit)) {
		steps--;
	}
	SIM_TRACE("resumed");
	if (reader) {
		tuning_reader_resumes(tables);
	}
}

bool
scheduler_run(bool (*done)(void), const char *what)
{
	scheduler_progress();
	while (g_sched.boundaries_left != 0) {
		if (done != NULL && done()) {
			return true;
		}
		if (!step(PAC_NEVER)) {
			SIM_CHECK(done == NULL, "hang", "nothing is left to happen during %s",
				  what);
			return true;
		}
		SIM_CHECK(++g_sched.idle_steps < LIVELOCK_STEPS, "livelock", "no end to %s", what);
	}
	return false;
}
