/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "machine/machine.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define V1_UNLIMITED "9223372036854771712\n"

/* Make a file with its folders. In the text, each @ stands for the test's own folder. */
static void
put(const char *name, const char *text)
{
	char *path = strdup(ut_path(name));
	FILE *file;

	UT_REQUIRE(path != NULL);
	for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
		*slash = '\0';
		mkdir(path, 0700);
	}
	file = fopen(path, "we");
	UT_REQUIRE(file != NULL);
	for (; *text != '\0'; text++) {
		*text == '@' ? fputs(ut_path("sys"), file) : fputc(*text, file);
	}
	fclose(file);
	free(path);
}

static uint64_t
limit(void)
{
	return pac_machine_cgroup_limit(ut_path("proc"));
}

static void
test_version_2_takes_the_lowest_of_the_ancestors(void)
{
	put("proc/cgroup", "0::/a/b:c/d\n");
	put("proc/mountinfo",
	    "22 1 8:1 / / rw - ext4 /dev/vda rw\n"
	    "30 22 0:26 / @ rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
	put("sys/a/b:c/d/memory.max", "max\n");
	put("sys/a/sibling/memory.max", "1\n");
	put("memory.max", "2\n");
	CU_ASSERT(limit() == UINT64_MAX);
	put("sys/a/b:c/d/memory.max", "9000000000\n");
	CU_ASSERT(limit() == 9000000000);
	put("sys/a/memory.max", "8000\n");
	put("sys/a/b:c/memory.max", "8500\n");
	CU_ASSERT(limit() == 8000);
	put("sys/memory.max", "7000\n");
	CU_ASSERT(limit() == 7000);
}

static void
test_a_container_is_its_own_root(void)
{
	put("proc/cgroup", "0::/\n");
	put("proc/mountinfo", "30 22 0:26 / @/my\\040groups ro - cgroup2 cgroup rw\n");
	put("sys/my groups/memory.max", "4096\n");
	CU_ASSERT(limit() == 4096);
}

static void
test_version_1_beside_version_2(void)
{
	put("proc/cgroup", "5:cpu:/other\n4:blkio,memory:/a/b\n1:name=memory:/other\n0::/a\n");
	put("proc/mountinfo", "31 30 0:27 / @/cpu rw - cgroup cgroup rw,cpu\n"
			      "32 30 0:28 / @/mem rw - cgroup cgroup rw,blkio,memory\n"
			      "33 30 0:29 / @/unified rw - cgroup2 cgroup2 rw\n");
	put("sys/cpu/a/b/memory.limit_in_bytes", "1\n");
	put("sys/mem/other/memory.limit_in_bytes", "2\n");
	put("sys/mem/memory.limit_in_bytes", V1_UNLIMITED);
	put("sys/mem/a/memory.limit_in_bytes", "6000\n");
	put("sys/mem/a/b/memory.limit_in_bytes", V1_UNLIMITED);
	CU_ASSERT(limit() == 6000);
}

static void
test_version_1_with_a_part_of_the_hierarchy_mounted(void)
{
	put("proc/cgroup", "4:memory:/docker/abc/job\n");
	put("proc/mountinfo", "32 30 0:28 /docker/abc @/ours rw - cgroup cgroup rw,memory\n"
			      "33 30 0:28 /docker/ab @/theirs rw - cgroup cgroup rw,memory\n");
	put("sys/theirs/memory.limit_in_bytes", "1\n");
	put("sys/theirsc/job/memory.limit_in_bytes", "2\n");
	put("sys/ours/job/memory.limit_in_bytes", "5000\n");
	CU_ASSERT(limit() == 5000);
	put("sys/ours/job/memory.stat", "cache 3\nhierarchical_memory_limit 4000\nrss 4\n");
	CU_ASSERT(limit() == 4000);
}

static void
test_without_cgroups_there_is_no_limit(void)
{
	CU_ASSERT(limit() == UINT64_MAX);
	put("proc/cgroup", "nonsense\n\n0::/a\n");
	CU_ASSERT(limit() == UINT64_MAX);
	put("proc/mountinfo", "nonsense - cgroup2\n - cgroup2 a b\n\n");
	CU_ASSERT(limit() == UINT64_MAX);
}

static void
test_huge_pages_do_not_count(void)
{
	CU_ASSERT(pac_machine_ordinary_memory(ut_path("proc")) == UINT64_MAX);
	put("proc/meminfo", "MemTotal:  9000 kB\nMemFree: 5 kB\n");
	CU_ASSERT(pac_machine_ordinary_memory(ut_path("proc")) == 9000 * 1024);
	put("proc/meminfo", "MemTotal:  9000 kB\nHugepagesize: 2048 kB\nHugetlb:   4096 kB\n");
	CU_ASSERT(pac_machine_ordinary_memory(ut_path("proc")) == 4904 * 1024);
}

static void
test_the_limit_is_within_the_machine_and_its_cgroup(void)
{
	uint64_t machine = pac_machine_ordinary_memory("/proc");

	CU_ASSERT(machine > 0 &&
		  machine <= (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
	CU_ASSERT(pac_machine_memory_limit() ==
		  PAC_MIN(machine, pac_machine_cgroup_limit("/proc/self")));
}

UT_SUITE(UT_TEST(test_version_2_takes_the_lowest_of_the_ancestors),
	 UT_TEST(test_a_container_is_its_own_root), UT_TEST(test_version_1_beside_version_2),
	 UT_TEST(test_version_1_with_a_part_of_the_hierarchy_mounted),
	 UT_TEST(test_without_cgroups_there_is_no_limit), UT_TEST(test_huge_pages_do_not_count),
	 UT_TEST(test_the_limit_is_within_the_machine_and_its_cgroup));
