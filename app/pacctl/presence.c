/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "presence.h"

#include "disk.h"
#include "progress.h"

#include "../common/disk_device.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define POLL_MS 10

static int g_lock;

int
ctl_name_lock(const char *name, struct pac_error *err)
{
	const struct flock byte = { .l_type = F_WRLCK,
				    .l_start = ctl_disk_number(name),
				    .l_len = 1 };

	if (geteuid() != 0) {
		return pac_error_set(err, PAC_E_IO, "only root can make or remove a block device");
	}
	if (access("/run/systemd/system", F_OK) != 0) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "a volume's block device needs systemd, which runs its "
				     "target, and systemd is not this machine's init");
	}
	mkdir(DISK_RUN, 0700);
	g_lock = open(DISK_RUN "/..lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (g_lock < 0) {
		return pac_error_from_errno(err, "create a lock in", DISK_RUN);
	}
	if (fcntl(g_lock, F_OFD_SETLKW, &byte) != 0) {
		return ctl_interrupt_check(err) ?: pac_error_from_errno(err, "lock", name);
	}
	return 0;
}

void
ctl_name_unlock(void)
{
	close(g_lock);
}

bool
ctl_device_is_gone(const struct disk_state *state)
{
	return !disk_device_exists(state->name);
}

bool
ctl_service_is_gone(const struct disk_state *state)
{
	return access(state->service.text, F_OK) != 0;
}

bool
ctl_link_is_gone(const struct disk_state *state)
{
	return access(state->link.text, F_OK) != 0;
}

static bool
link_leads_to(const char *link, const char *device)
{
	char target[PATH_MAX];

	return realpath(link, target) != NULL && strcmp(target, device) == 0;
}

bool
ctl_links_are_ready(const struct disk_state *state)
{
	char pattern[PATH_MAX], link[PATH_MAX];
	struct disk_device device;
	glob_t partitions = {};
	bool ready = true;

	if (!disk_device_find(&device, state->name) ||
	    !link_leads_to(state->link.text, device.path)) {
		return false;
	}
	/* The kernel reads the partition table at the first open. */
	close(open(device.path, O_RDONLY | O_CLOEXEC));
	snprintf(pattern, sizeof(pattern), "%sp*", device.path);
	glob(pattern, 0, NULL, &partitions);
	for (size_t i = 0; i < partitions.gl_pathc && ready; i++) {
		snprintf(link, sizeof(link), "%s-part%s", state->link.text,
			 strrchr(partitions.gl_pathv[i], 'p') + 1);
		ready = link_leads_to(link, partitions.gl_pathv[i]);
	}
	globfree(&partitions);
	return ready;
}

bool
ctl_presence_await(ctl_presence_fn *holds, const struct disk_state *state, uint64_t patience_ms)
{
	const uint64_t start = pac_clock_ms();
	struct pac_error ignored;

	while (!holds(state)) {
		uint64_t waited = pac_clock_ms() - start;

		if (ctl_interrupt_check(&ignored) != 0 ||
		    (patience_ms != 0 && waited > patience_ms)) {
			return false;
		}
		poll(NULL, 0, PAC_MIN(POLL_MS + waited / 16, 1000));
	}
	return true;
}
