/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "util/table.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (1ULL << 20)

static size_t
resident_pages(void *table, size_t size)
{
	size_t page = getpagesize(), pages = size / page, count = 0;
	unsigned char *flags = malloc(pages);

	UT_REQUIRE(flags != NULL &&
		   mincore((void *)((uintptr_t)table / page * page), pages * page, flags) == 0);
	for (size_t i = 0; i < pages; i++) {
		count += flags[i] & 1;
	}
	free(flags);
	return count;
}

static void
test_enlarging_keeps_the_contents(void)
{
	static const size_t sizes[] = { 1, 100, 4097, 131071, 131072, 131073, 3 * MIB, 20 * MIB };
	uint8_t *table = pac_table_alloc_sparse(sizes[0], 1);

	for (size_t i = 1; i < PAC_COUNTOF(sizes); i++) {
		uint8_t *larger = pac_table_alloc_sparse(sizes[i], 1);

		UT_REQUIRE(table != NULL && larger != NULL);
		table[sizes[i - 1] - 1] = i;
		table = pac_table_enlarge(table, larger);
		CU_ASSERT((uintptr_t)table % PAC_CACHE_LINE == 0);
		for (size_t j = 0, from = 0; j <= i; from = sizes[j++]) {
			CU_ASSERT(table[sizes[j] - 1] == (j < i ? j + 1 : 0));
			CU_ASSERT(sizes[j] - 1 == from ||
				  pac_is_zero(table + from, sizes[j] - 1 - from));
		}
	}
	pac_table_free(table);
	pac_table_free(NULL);
}

static void
test_only_what_is_written_is_resident(void)
{
	for (int round = 0; round < 3; round++) {
		uint8_t *table = pac_table_alloc_sparse(16, MIB);
		uint8_t *larger = pac_table_alloc_sparse(64, MIB);

		UT_REQUIRE(table != NULL && larger != NULL);
		table[5 * MIB] = table[11 * MIB] = 1;
		table = pac_table_enlarge(table, larger);
		table[40 * MIB] = 1;
		CU_ASSERT(resident_pages(table + MIB, 63 * MIB) == 3);
		memset(table, 1, 64 * MIB);
		pac_table_free(table);
	}
}

static void
test_a_sparse_table_may_be_huge_and_gets_no_huge_pages(void)
{
	uint8_t *table = pac_table_alloc_sparse(64, 1024 * MIB);
	FILE *maps = fopen("/proc/self/smaps", "re");
	bool inside = false, marked = access("/sys/kernel/mm/transparent_hugepage", F_OK) != 0;
	unsigned long start, end;
	char line[512];

	UT_REQUIRE(table != NULL && maps != NULL);
	while (fgets(line, sizeof(line), maps) != NULL) {
		if (sscanf(line, "%lx-%lx ", &start, &end) == 2) {
			inside = start <= (uintptr_t)table && (uintptr_t)table < end;
		}
		marked |=
			inside && strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " nh") != NULL;
	}
	CU_ASSERT(marked);
	fclose(maps);
	pac_table_free(table);
}

UT_SUITE(UT_TEST(test_enlarging_keeps_the_contents), UT_TEST(test_only_what_is_written_is_resident),
	 UT_TEST(test_a_sparse_table_may_be_huge_and_gets_no_huge_pages));
