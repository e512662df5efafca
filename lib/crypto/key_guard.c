/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Keeping the process's memory off the disks. Keys pass through stacks, registers and the heaps of
 * OpenSSL, the TPM's library and SPDK's keyring. Without hugepages, clients' plaintext is in
 * ordinary memory too. So the whole process is guarded, and not a list of buffers.
 */

#include "crypto/key.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define ALLOW_SWAP    "PAC_ALLOW_SWAP"
#define CGROUP_ROOT   "/sys/fs/cgroup"
#define CGROUP_PREFIX "0::"
#define ZRAM_PREFIX   "/dev/zram"

static bool g_locked;

static int
cores_forbid(struct pac_error *err)
{
	/*
	 * A change of user resets the flag below, and then this limit still holds. Linux ignores a
	 * limit of 0 when it pipes cores to a program, but not one of 1.
	 */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 });
	if (prctl(PR_SET_DUMPABLE, 0) != 0) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "core dumps, which would hold the key, cannot be turned off "
				     "(%s): allow this process to call prctl",
				     strerror(errno));
	}
	return 0;
}

/* Whether the file's first line is this one. */
static bool
file_says(const char *path, const char *expected)
{
	FILE *file = fopen(path, "re");
	char line[16];
	bool says;

	if (file == NULL) {
		return false;
	}
	says = fgets(line, sizeof(line), file) != NULL && strcmp(line, expected) == 0;
	fclose(file);
	return says;
}

/* zram keeps pages in memory, unless it was given a disk to write them back to. */
static bool
swap_area_is_memory(const char *line)
{
	char path[PATH_MAX];
	unsigned number;

	if (sscanf(line, ZRAM_PREFIX "%u", &number) != 1) {
		return false;
	}
	snprintf(path, sizeof(path), "/sys/block/zram%u/backing_dev", number);
	return access(path, F_OK) != 0 || file_says(path, "none\n");
}

static bool
machine_swaps_to_disk(void)
{
	FILE *areas = fopen("/proc/swaps", "re");
	char line[PATH_MAX];
	bool found = false;

	/* A kernel that was built without swap lacks the file. */
	if (areas == NULL) {
		return errno != ENOENT || access("/proc/meminfo", F_OK) != 0;
	}
	for (bool heading = true; fgets(line, sizeof(line), areas) != NULL; heading = false) {
		found |= !heading && !swap_area_is_memory(line);
	}
	fclose(areas);
	return found;
}

/* Whether the process's cgroup, or one above it, forbids swap, as MemorySwapMax=0 does. */
static bool
cgroup_forbids_swap(void)
{
	FILE *groups = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX], path[2 * PATH_MAX];
	bool found = false;

	if (groups == NULL) {
		return false;
	}
	while (!found && fgets(line, sizeof(line), groups) != NULL) {
		found = strncmp(line, CGROUP_PREFIX "/", strlen(CGROUP_PREFIX "/")) == 0;
	}
	fclose(groups);
	if (!found) {
		return false;
	}
	line[strcspn(line, "\n")] = '\0';
	for (char *group = line + strlen(CGROUP_PREFIX);; group = dirname(group)) {
		snprintf(path, sizeof(path), CGROUP_ROOT "%s/memory.swap.max", group);
		if (file_says(path, "0\n")) {
			return true;
		}
		if (strcmp(group, "/") == 0) {
			return false;
		}
	}
}

static bool
swap_is_a_risk(void)
{
	const char *allowed = getenv(ALLOW_SWAP);

	return (allowed == NULL || strcmp(allowed, "1") != 0) && machine_swaps_to_disk() &&
	       !cgroup_forbids_swap();
}

/* CAP_IPC_LOCK lifts the limit, but not inside a user namespace. So ask the kernel. */
static bool
lock_limit_binds(rlim_t limit)
{
	void *probe;

	if (limit == RLIM_INFINITY) {
		return false;
	}
	limit += getpagesize();
	probe = mmap(NULL, limit, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
	if (probe == MAP_FAILED) {
		return true;
	}
	munmap(probe, limit);
	return false;
}

static int
memory_lock(struct pac_error *err)
{
	struct rlimit limit;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_MEMLOCK, &limit);

	/* With all memory locked, allocations beyond the limit fail. Avoid that if swap is safe. */
	if (lock_limit_binds(limit.rlim_cur) && !swap_is_a_risk()) {
		return 0;
	}
	/* A page is locked when it is first used, so this takes no memory. */
	g_locked = mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0;
	if (g_locked || !swap_is_a_risk()) {
		return 0;
	}
	return pac_error_set(
		err, PAC_E_NO_MEMORY,
		"this machine swaps to a disk, and this process may not lock its memory (%s), so "
		"keys and plaintext could be swapped out. Run it as root, with 'ulimit -l "
		"unlimited', or under 'systemd-run --user --scope -p MemorySwapMax=0'. If the swap "
		"is encrypted, set " ALLOW_SWAP "=1",
		strerror(errno));
}

int
pac_process_guard(struct pac_error *err)
{
	return cores_forbid(err) ?: g_locked ? 0 : memory_lock(err);
}
