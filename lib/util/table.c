/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "util/table.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#define PAGE	  4096
#define HUGE_PAGE (2u << 20)

/* From this size on a table is mapped, since malloc() has to clear memory that it reuses. */
#define MAPPED_SIZE (128u << 10)

/* Unmapping this much takes about a millisecond, during which no other thread can map memory. */
#define PIECE_SIZE (8u << 20)

/* A head lies just before its table. A mapped table starts at the second page of its mapping. */
struct head {
	size_t size;
	/* The length of the mapping, or 0 for a table on the heap. */
	size_t mapped;
	struct head *next_freed;
} PAC_OWN_LINE;

/* Freed tables that wait to be unmapped. A thread runs for as long as there are any. */
static struct {
	pthread_mutex_t lock;
	struct head *first;
	bool running;
} g_freed = { .lock = PTHREAD_MUTEX_INITIALIZER };

static struct head *
head_of(void *table)
{
	return (struct head *)table - 1;
}

static uint8_t *
mapping_of(struct head *head)
{
	return (uint8_t *)(head + 1) - PAGE;
}

static void *
table_in(uint8_t *mapping, size_t size, size_t mapped)
{
	*head_of(mapping + PAGE) = (struct head){ .size = size, .mapped = mapped };
	return mapping + PAGE;
}

static void *
table_alloc(size_t size, bool sparse)
{
	/* Linux aligns a mapping of whole huge pages, and can then move it by whole page tables. */
	size_t unit = size < HUGE_PAGE ? PAGE : HUGE_PAGE;
	size_t mapped = PAC_DIV_UP(PAGE + size, unit) * unit;
	struct head *head;
	void *mapping;

	if (size < MAPPED_SIZE) {
		head = pac_zalloc_lines(1 + PAC_DIV_UP(size, sizeof(*head)), sizeof(*head));
		if (head == NULL) {
			return NULL;
		}
		head->size = size;
		return head + 1;
	}
	mapping = mmap(NULL, mapped, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | (sparse ? MAP_NORESERVE : 0), -1, 0);
	if (mapping == MAP_FAILED) {
		return NULL;
	}
	if (sparse) {
		/* This fails, harmlessly, on a kernel that has no huge pages. */
		madvise(mapping, mapped, MADV_NOHUGEPAGE);
	} else if (size >= 4 * HUGE_PAGE) {
		/* Lookups all over a large table would otherwise miss the TLB each time. */
		madvise(mapping, mapped, MADV_HUGEPAGE);
	}
	return table_in(mapping, size, mapped);
}

void *
pac_table_alloc(size_t count, size_t size)
{
	return table_alloc(count * size, false);
}

void *
pac_table_alloc_sparse(size_t count, size_t size)
{
	return table_alloc(count * size, true);
}

void *
pac_table_enlarge(void *table, void *larger)
{
	struct head *head = head_of(table);
	const struct head wanted = *head_of(larger);
	void *mapping = MAP_FAILED;

	assert(head->size <= wanted.size);
	if (head->mapped != 0) {
		mapping = mremap(mapping_of(head), head->mapped, wanted.mapped, MREMAP_MAYMOVE);
	}
	if (mapping != MAP_FAILED) {
		pac_table_free(larger);
		return table_in(mapping, wanted.size, wanted.mapped);
	}

	for (size_t offset = 0; offset < head->size; offset += PAGE) {
		const uint8_t *bytes = (uint8_t *)table + offset;
		size_t length = PAC_MIN(PAGE, head->size - offset);

		if (!pac_is_zero(bytes, length)) {
			memcpy((uint8_t *)larger + offset, bytes, length);
		}
	}
	pac_table_free(table);
	return larger;
}

static struct head *
freed_pop(void)
{
	struct head *head;

	pthread_mutex_lock(&g_freed.lock);
	head = g_freed.first;
	g_freed.running = head != NULL;
	if (head != NULL) {
		g_freed.first = head->next_freed;
	}
	pthread_mutex_unlock(&g_freed.lock);
	return head;
}

static void *
freed_unmap(void *arg)
{
	struct head *head;
	cpu_set_t all;

	/* This thread may have inherited an affinity to a reactor's core. */
	sched_setaffinity(0, sizeof(all), memset(&all, 0xff, sizeof(all)));
	while ((head = freed_pop()) != NULL) {
		uint8_t *mapping = mapping_of(head);

		for (size_t offset = 0, end = head->mapped; offset < end; offset += PIECE_SIZE) {
			munmap(mapping + offset, PAC_MIN(PIECE_SIZE, end - offset));
		}
	}
	return arg;
}

/* The thread takes none of the program's signals. */
static bool
thread_start(void)
{
	sigset_t all, previous;
	pthread_t thread;
	bool started;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	started = pthread_create(&thread, NULL, freed_unmap, NULL) == 0;
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (started) {
		pthread_detach(thread);
	}
	return started;
}

/* Returns false if the thread cannot be started. */
static bool
freed_push(struct head *head)
{
	bool running;

	pthread_mutex_lock(&g_freed.lock);
	running = g_freed.running = g_freed.running || thread_start();
	if (running) {
		head->next_freed = g_freed.first;
		g_freed.first = head;
	}
	pthread_mutex_unlock(&g_freed.lock);
	return running;
}

void
pac_table_free(void *table)
{
	struct head *head;

	if (table == NULL) {
		return;
	}
	head = head_of(table);
	if (head->mapped == 0) {
		free(head);
	} else if (head->mapped <= PIECE_SIZE || !freed_push(head)) {
		munmap(mapping_of(head), head->mapped);
	}
}
