/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A host that runs the engine on real threads, so that ThreadSanitizer sees what they share. A
 * seed fixes the options and each thread's choices, but not how the threads interleave.
 *
 *   main.c     the rounds, each a volume's life, and the update thread with its operator
 *   host.c     the engine's pac_host_ops, and its device in memory
 *   reactor.c  the clients, and the check of what they read
 *
 * A race is reported only if nothing orders its two accesses. So the host orders no more than the
 * engine may rely on: a message comes after what its sender did before. There is no lock, and
 * whatever else the threads share is a relaxed atomic.
 */

#ifndef RACE_H
#define RACE_H

#include "engine/pac.h"

#include <inttypes.h>

#define RACE_REACTORS	 3
#define RACE_BLOCKS	 1700
#define RACE_BASE_BLOCKS 3600
#define RACE_QUEUE_SLOTS (4 * PAC_CHANNEL_MSGS)
#define RACE_DEVICE_IOS	 1024

#define race_load(ptr)	       __atomic_load_n(ptr, __ATOMIC_RELAXED)
#define race_store(ptr, value) __atomic_store_n(ptr, value, __ATOMIC_RELAXED)
#define race_count(ptr)	       __atomic_fetch_add(ptr, 1, __ATOMIC_RELAXED)

/* To one thread. It never fills, so a sender learns nothing of the receiver. */
struct race_queue {
	void *slots[RACE_QUEUE_SLOTS];
	uint32_t sent PAC_OWN_LINE;
	uint32_t received PAC_OWN_LINE;
};

/* What the host keeps for a thread, which owns it apart from the far ends of its queues. */
struct race_thread {
	uint64_t random;
	/* I/O to the base that has yet to be done. */
	struct pac_dev_io *ios[RACE_DEVICE_IOS];
	uint32_t io_count;
	/* Replies for a reactor; the anchor's answers for the update thread. */
	struct race_queue inbox;
	/* A reactor's messages to the update thread. */
	struct race_queue posts;
};

struct race_round {
	/* Constant while the reactors run. */
	struct pac_options opts;
	struct pac_volume *vol;
	struct pac_anchor *anchor;

	struct race_thread updater;
	struct race_thread reactors[RACE_REACTORS];

	/* Relaxed atomics. */
	bool stop;
	uint32_t stopped;
	uint64_t reads;
	uint64_t changes;
	uint64_t flushes;
	uint64_t channels;
};

extern struct race_round g_round;

static inline uint64_t
race_below(struct race_thread *thread, uint64_t limit)
{
	uint64_t x = thread->random += 0x9e3779b97f4a7c15ULL;

	x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93ULL;
	x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93ULL;
	return (x ^ (x >> 32)) % limit;
}

/* main.c */

void race_fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* host.c */

extern const struct pac_host g_race_host;

uint64_t race_now(void);
void race_erase_base(void);

/* Deliver what has come for the calling thread. Each returns whether there was anything. */
bool race_poll_updater(void);
bool race_poll_reactor(struct race_thread *reactor);

/* reactor.c */

/* A thread's main function, given its race_thread. It runs until the round says stop. */
void *race_reactor_main(void *thread);

#endif
