/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/journal/pending.h"

#include <signal.h>
#include <sys/time.h>

#define LEAVES	 20
#define BLOCKS	 (LEAVES * PAC_LEAF_ENTRIES)
#define CAPACITY 64
#define SPAN	 33

/* What the table should hold: for each batch and block, an entry or none. */
static struct {
	bool held[2][BLOCKS];
	struct pac_entry entries[2][BLOCKS];
	uint64_t seqs[2][BLOCKS];
	uint64_t claimed;
	uint64_t count[2];
	uint64_t overrides;
	uint8_t current;
} g_plain;

static struct pac_pending g_pending;

static void
put_random(uint64_t seq)
{
	uint32_t count = 1 + ut_random_below(SPAN), expected_count = 0;
	uint64_t block = ut_random_below(ut_random_below(2) ? BLOCKS - count + 1 : 100);
	uint64_t expected[SPAN] = {}, expected_unclaimed = 0;
	struct pac_overridden overridden;
	struct pac_entry entries[SPAN] = {};
	bool zeroes = ut_random_below(5) == 0;
	uint8_t current = g_plain.current;

	if (!zeroes) {
		ut_random_fill(entries, sizeof(entries));
	}
	for (uint32_t i = 0; i < count; i++) {
		bool *held = &g_plain.held[current][block + i];
		struct pac_entry *entry = &g_plain.entries[current][block + i];

		if (*held && entry->pblock != 0) {
			bool unclaimed = g_plain.seqs[current][block + i] > g_plain.claimed;

			expected_unclaimed |= (uint64_t)unclaimed << expected_count;
			expected[expected_count++] = entry->pblock;
		}
		g_plain.seqs[current][block + i] = seq;
		g_plain.overrides += *held;
		g_plain.count[current] += !*held;
		*held = true;
		*entry = entries[i];
	}
	pac_pending_put(&g_pending, block, count, zeroes ? NULL : entries, seq, g_plain.claimed,
			&overridden);
	CU_ASSERT(overridden.count == expected_count && overridden.unclaimed == expected_unclaimed);
	for (uint32_t i = 0; i < expected_count; i++) {
		CU_ASSERT(overridden.pblocks[i] == expected[i]);
	}
	if (ut_random_below(4) == 0) {
		g_plain.claimed = seq;
	}
}

/* The old batch is applied first, as in a checkpoint. */
static void
apply_a_leaf(void)
{
	uint8_t batch = g_plain.current ^ (g_plain.count[g_plain.current ^ 1] > 0);
	uint64_t leaf = pac_bitset_next(&g_pending.leaves[batch], ut_random_below(LEAVES));
	struct pac_pending_node *nodes[PAC_LEAF_NODES];
	uint32_t count, i;

	if (leaf == PAC_BITSET_END) {
		leaf = pac_bitset_next(&g_pending.leaves[batch], 0);
	}
	UT_REQUIRE(leaf < LEAVES);
	count = pac_pending_find(&g_pending, batch, leaf, nodes);
	UT_REQUIRE(count > 0);
	for (uint32_t n = 0; n < count; n++) {
		PAC_FOREACH_BIT(i, nodes[n]->mask) {
			uint64_t block = nodes[n]->block + i;

			UT_REQUIRE(block / PAC_LEAF_ENTRIES == leaf && g_plain.held[batch][block]);
			CU_ASSERT(memcmp(&nodes[n]->entries[i], &g_plain.entries[batch][block],
					 sizeof(struct pac_entry)) == 0);
			g_plain.held[batch][block] = false;
			g_plain.count[batch]--;
		}
	}
	CU_ASSERT(pac_is_zero(&g_plain.held[batch][leaf * PAC_LEAF_ENTRIES], PAC_LEAF_ENTRIES));
	pac_pending_retire(&g_pending, nodes, count);
}

static void
read_random(void)
{
	uint64_t block = ut_random_below(ut_random_below(2) ? BLOCKS - SPAN + 1 : 100);
	uint64_t want = ut_random() & pac_mask(0, SPAN), unknown, absent, expected_absent = 0;
	struct pac_entry entries[SPAN] = {}, expected[SPAN] = {};
	uint32_t i;

	PAC_FOREACH_BIT(i, want) {
		uint8_t newest = g_plain.current ^ !g_plain.held[g_plain.current][block + i];

		if (g_plain.held[newest][block + i]) {
			expected[i] = g_plain.entries[newest][block + i];
		} else {
			expected_absent |= 1ULL << i;
		}
	}
	absent = pac_pending_read(&g_pending, block, want, entries, &unknown);
	CU_ASSERT(absent == expected_absent && unknown == 0);
	CU_ASSERT(memcmp(entries, expected, sizeof(entries)) == 0);
}

static void
test_matches_plain_arrays(void)
{
	UT_REQUIRE(pac_pending_init(&g_pending, CAPACITY, LEAVES));
	for (uint64_t step = 1; step <= 30000; step++) {
		uint64_t count = pac_pending_count(&g_pending);

		if (count + SPAN > CAPACITY || (count > 0 && ut_random_below(4) == 0)) {
			apply_a_leaf();
		} else if (g_plain.count[g_plain.current ^ 1] == 0 && ut_random_below(3) == 0) {
			pac_pending_cut(&g_pending);
			g_plain.current ^= 1;
		} else {
			put_random(step);
		}
		read_random();
		CU_ASSERT(memcmp(g_pending.count, g_plain.count, sizeof(g_plain.count)) == 0);
		CU_ASSERT(g_pending.overrides == g_plain.overrides);
	}
	pac_pending_fini(&g_pending);
}

/*
 * The writer is a timer's signal handler, so that it lands inside reads on a busy or single CPU
 * too. Block 0 always has an entry, each word of which is the number of writes so far.
 */
static volatile sig_atomic_t g_writes;

static void
writer_interrupt(int signal)
{
	uint64_t seq = ++g_writes, words[] = { seq, seq, seq, seq, seq };
	struct pac_overridden overridden;
	struct pac_pending_node *nodes[PAC_LEAF_NODES];
	struct pac_entry entry;

	(void)signal;
	memcpy(&entry, words, sizeof(entry));
	pac_pending_retire(&g_pending, nodes, pac_pending_find(&g_pending, 0, 0, nodes));
	/* Block 0 and its neighbour change nodes each time. */
	pac_pending_put(&g_pending, seq % 2 ? PAC_NODE_BLOCKS : 0, 1, NULL, seq, 0, &overridden);
	pac_pending_put(&g_pending, 0, 1, &entry, seq, 0, &overridden);
}

static void
test_reader_never_sees_a_torn_or_missing_entry(void)
{
	const struct itimerval start = { { 0, 100 }, { 0, 100 } }, stop = {};
	uint64_t faults = 0, interrupted = 0;
	struct pac_overridden overridden;

	UT_REQUIRE(pac_pending_init(&g_pending, 2, LEAVES));
	pac_pending_put(&g_pending, 0, 1, NULL, 0, 0, &overridden);
	signal(SIGALRM, writer_interrupt);
	setitimer(ITIMER_REAL, &start, NULL);
	while (g_writes < 2000) {
		uint64_t before = g_writes, unknown;
		struct pac_entry entry;

		if (pac_pending_read(&g_pending, 0, 1, &entry, &unknown) != 0) {
			faults++;
		} else if (unknown != 0) {
			interrupted++;
		} else {
			faults += memcmp(&entry, (uint8_t *)&entry + 8, sizeof(entry) - 8) != 0;
			faults += entry.pblock < before;
		}
	}
	setitimer(ITIMER_REAL, &stop, NULL);
	CU_ASSERT(faults == 0);
	CU_ASSERT(interrupted > 0);
	pac_pending_fini(&g_pending);
}

UT_SUITE(UT_TEST(test_matches_plain_arrays),
	 UT_TEST(test_reader_never_sees_a_torn_or_missing_entry));
