/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * How reactors and the update thread share memory. Apart from messages, they share:
 *
 *   the pending table, cached leaves   the update thread writes, reactors read under a version
 *   the leaf bitmap                    the update thread writes, reactors read single words
 *   a channel's pools                  the update thread adds; either takes, by compare-and-swap
 *   a channel's scatter list           the reactor adds, the update thread takes
 *   pac_shared, pac_port.looking       single words
 *
 * Every such store is a release and every such load an acquire, which costs nothing on x86.
 *
 * A version is odd while its writer is at work. A reader that loads any new word therefore sees
 * a changed version afterwards, and discards its copy. The writer may be delayed for any time, so
 * the reader does not wait or try again, but asks the update thread.
 */

#ifndef PAC_SHARED_H
#define PAC_SHARED_H

#include "util/util.h"

#define pac_load(ptr)	      __atomic_load_n(ptr, __ATOMIC_ACQUIRE)
#define pac_store(ptr, value) __atomic_store_n(ptr, value, __ATOMIC_RELEASE)
/* On failure, *expected becomes what was found. */
#define pac_exchange(ptr, expected, value) \
	__atomic_compare_exchange_n(ptr, expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)

/* At these points the simulator runs the other thread's work, to provoke races. */
enum pac_preempt {
	PAC_PREEMPT_READER,
	PAC_PREEMPT_WRITER,
	PAC_PREEMPT_TAKER, /* either thread while it takes from a pool; a reactor before its I/O */
};

#ifdef PAC_SIM
void pac_sim_preempt(enum pac_preempt who);
#define PAC_PREEMPT(who) pac_sim_preempt(who)
#else
#define PAC_PREEMPT(who) ((void)0)
#endif

/*
 * A cache line takes 100 ns or more to come from another core or from memory, and several can come
 * at once. These ask for the lines of len bytes ahead of their use.
 */
static inline void
pac_prefetch(const void *at, size_t len)
{
	for (uintptr_t line = (uintptr_t)at & -PAC_CACHE_LINE; line < (uintptr_t)at + len;
	     line += PAC_CACHE_LINE) {
		__builtin_prefetch((const void *)line);
	}
}

static inline void
pac_prefetch_for_write(const void *at, size_t len)
{
	for (uintptr_t line = (uintptr_t)at & -PAC_CACHE_LINE; line < (uintptr_t)at + len;
	     line += PAC_CACHE_LINE) {
		__asm__ volatile("prefetchw (%0)" : : "r"(line));
	}
}

/* Store a value only if it is new, so that the other thread may keep its copy of the line. */
#define pac_update(place, value) ((place) != (value) ? (void)((place) = (value)) : (void)0)

typedef uint64_t __attribute__((may_alias)) pac_word_t;

/* Copy whole words into aligned memory that reactors may be reading. */
static inline void
pac_store_words(void *shared, const void *src, size_t len)
{
	for (size_t i = 0; i < len / 8; i++) {
		uint64_t word;

		memcpy(&word, (const uint8_t *)src + i * 8, 8);
		pac_store((pac_word_t *)shared + i, word);
	}
}

static inline void
pac_load_words(void *dst, const void *shared, size_t len)
{
	for (size_t i = 0; i < len / 8; i++) {
		uint64_t word = pac_load((const pac_word_t *)shared + i);

		memcpy((uint8_t *)dst + i * 8, &word, 8);
	}
}

/* Begin or end a change. A version has 64 bits, so it cannot wrap while a reader is delayed. */
static inline void
pac_version_step(uint64_t *version)
{
	pac_store(version, *version + 1);
	PAC_PREEMPT(PAC_PREEMPT_WRITER);
}

#endif
