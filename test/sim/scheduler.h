/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Events on simulated threads, run one at a time in the order of a virtual clock. */

#ifndef SIM_SCHEDULER_H
#define SIM_SCHEDULER_H

#include "sim.h"

#define SIM_REACTORS 4

enum sim_thread {
	/* The reactors come first, numbered from 0. */
	SIM_UPDATER = SIM_REACTORS,
	SIM_DISK,
	SIM_ANCHOR,
	SIM_THREADS,
};

/* Each boot gives each of these a speed of its own, so that any can overtake any other. */
enum sim_delay {
	SIM_DELAY_MESSAGE,
	SIM_DELAY_POLL,
	SIM_DELAY_CLIENT,
	SIM_DELAY_READ,
	SIM_DELAY_DATA_WRITE,
	SIM_DELAY_META_WRITE,
	SIM_DELAY_FLUSH,
	SIM_DELAY_RESET,
	SIM_DELAY_ANCHOR,
	SIM_DELAYS,
};

typedef void (*sim_event_fn)(void *arg);

/* Drop every event, restart the clock, and choose new speeds. */
void scheduler_boot(void);

uint64_t scheduler_now(void);
enum sim_thread scheduler_thread(void);
const char *scheduler_thread_name(void);

/* A random duration. */
uint64_t scheduler_delay(enum sim_delay kind);

void scheduler_add(enum sim_thread thread, uint64_t delay, sim_event_fn fn, void *arg);

/* Returns whether there was such an event. */
bool scheduler_cancel(sim_event_fn fn, const void *arg);

/* A boundary is a moment at which the state of a base or of the anchor, or its I/O, changes. */
void scheduler_boundary(bool of_anchor);

/* Stop at the count-th boundary from now, or never with PAC_NEVER. */
void scheduler_crash_after(uint64_t count, bool anchor_only);
bool scheduler_crash_is_due(void);

/* Something that was waited for has ended, so the events so far were no livelock. */
void scheduler_progress(void);

/* The clock moves on while no thread runs. */
void scheduler_pause(uint64_t duration);

/*
 * Run events until done(), or with NULL until there are none. Returns false if the moment to
 * crash came first. what names the wait, for the report of a hang.
 */
bool scheduler_run(bool (*done)(void), const char *what);

#endif
