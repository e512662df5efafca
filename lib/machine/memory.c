/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* How much memory the machine has, and how much the process's cgroups let it use. */

#include "machine/machine.h"

#include "util/util.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#define NO_LIMIT UINT64_MAX

/* One version of cgroups, and the process's group in it. */
struct hierarchy {
	const char *type;
	const char *limit_file;
	/* The controller that must be mounted, or NULL. */
	const char *controller;
	char group[PATH_MAX];
};

static FILE *
file_open(const char *folder, const char *name)
{
	char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return fopen(path, "re");
}

/* The number in the first line that begins with key. A missing file, like "max", is no limit. */
static uint64_t
limit_read(const char *folder, const char *name, const char *key)
{
	FILE *file = file_open(folder, name);
	uint64_t limit = NO_LIMIT;
	char line[128];

	if (file == NULL) {
		return NO_LIMIT;
	}
	while (fgets(line, sizeof(line), file) != NULL) {
		if (strncmp(line, key, strlen(key)) == 0) {
			sscanf(line + strlen(key), "%" SCNu64, &limit);
			break;
		}
	}
	fclose(file);
	return limit;
}

/* Whether a comma-separated list has this word. Modifies the list. */
static bool
list_has(char *list, const char *word)
{
	while (list != NULL) {
		if (strcmp(strsep(&list, ","), word) == 0) {
			return true;
		}
	}
	return false;
}

/* Each line is "number:controllers:group". Version 2 names no controller. */
static bool
group_find(const char *proc, struct hierarchy *hierarchy)
{
	FILE *file = file_open(proc, "cgroup");
	char line[PATH_MAX];
	bool found = false;

	if (file == NULL) {
		return false;
	}
	while (!found && fgets(line, sizeof(line), file) != NULL) {
		char *rest = strchr(line, ':'), *controllers;

		if (rest == NULL) {
			continue;
		}
		rest++;
		controllers = strsep(&rest, ":");
		found = rest != NULL && list_has(controllers, hierarchy->controller ?: "");
		if (found) {
			snprintf(hierarchy->group, PATH_MAX, "%s", strsep(&rest, "\n"));
		}
	}
	fclose(file);
	return found;
}

/* The list of mounts writes white space and backslashes in a path as three octal digits. */
static void
path_unescape(char *path)
{
	for (unsigned char byte; (path = strchr(path, '\\')) != NULL; path++) {
		if (strlen(path) >= 4 && sscanf(path + 1, "%3hho", &byte) == 1) {
			*path = byte;
			memmove(path + 1, path + 4, strlen(path + 4) + 1);
		}
	}
}

/* The lowest limit from the group up to the mount point, which shows the group named root. */
static uint64_t
groups_limit(const struct hierarchy *hierarchy, const char *root, const char *point)
{
	size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
	const char *below = hierarchy->group + hidden;
	char folder[PATH_MAX];
	uint64_t lowest;

	if (strncmp(hierarchy->group, root, hidden) != 0 || (*below != '/' && *below != '\0') ||
	    snprintf(folder, sizeof(folder), "%s%s", point, below) >= (int)sizeof(folder)) {
		return NO_LIMIT;
	}
	/* Version 1 also tells of the groups that a container cannot see. */
	lowest = limit_read(folder, "memory.stat", "hierarchical_memory_limit ");
	for (;;) {
		uint64_t limit = limit_read(folder, hierarchy->limit_file, "");
		char *slash = strrchr(folder + strlen(point), '/');

		lowest = PAC_MIN(lowest, limit);
		if (slash == NULL) {
			return lowest;
		}
		*slash = '\0';
	}
}

/* A line is "id parent device root point ... - type source options". */
static uint64_t
mount_limit(const struct hierarchy *hierarchy, char *line)
{
	char *tail = strstr(line, " - "), root[PATH_MAX], point[PATH_MAX], type[16], options[256];

	if (tail == NULL || sscanf(tail, " - %15s %*s %255s", type, options) != 2 ||
	    strcmp(type, hierarchy->type) != 0 ||
	    (hierarchy->controller != NULL && !list_has(options, hierarchy->controller)) ||
	    sscanf(line, "%*s %*s %*s %4095s %4095s", root, point) != 2) {
		return NO_LIMIT;
	}
	path_unescape(root);
	path_unescape(point);
	return groups_limit(hierarchy, root, point);
}

static uint64_t
hierarchy_limit(const char *proc, struct hierarchy *hierarchy)
{
	FILE *mounts = group_find(proc, hierarchy) ? file_open(proc, "mountinfo") : NULL;
	uint64_t lowest = NO_LIMIT;
	char line[PATH_MAX];

	if (mounts == NULL) {
		return NO_LIMIT;
	}
	while (fgets(line, sizeof(line), mounts) != NULL) {
		uint64_t limit = mount_limit(hierarchy, line);

		lowest = PAC_MIN(lowest, limit);
	}
	fclose(mounts);
	return lowest;
}

uint64_t
pac_machine_cgroup_limit(const char *proc)
{
	struct hierarchy v1 = { "cgroup", "memory.limit_in_bytes", "memory", "" };
	struct hierarchy v2 = { "cgroup2", "memory.max", NULL, "" };
	uint64_t first = hierarchy_limit(proc, &v1), second = hierarchy_limit(proc, &v2);

	return PAC_MIN(first, second);
}

uint64_t
pac_machine_ordinary_memory(const char *proc)
{
	uint64_t total_kib = limit_read(proc, "meminfo", "MemTotal:");
	uint64_t huge_kib = limit_read(proc, "meminfo", "Hugetlb:");

	if (total_kib == NO_LIMIT) {
		return NO_LIMIT;
	}
	return (total_kib - (huge_kib != NO_LIMIT ? huge_kib : 0)) * 1024;
}

uint64_t
pac_machine_memory_limit(void)
{
	uint64_t machine = pac_machine_ordinary_memory("/proc");
	uint64_t cgroup = pac_machine_cgroup_limit("/proc/self");

	return PAC_MIN(machine, cgroup);
}
