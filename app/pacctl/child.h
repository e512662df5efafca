/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Another program that reads an image for this one. It gets neither the key nor the bases. */

#ifndef CTL_CHILD_H
#define CTL_CHILD_H

#include "util/error.h"

#include <sys/types.h>

struct ctl_child_params {
	const char *const *argv;
	/* Its standard input. */
	int image;
	/* Its standard output, or 0 to discard that. */
	int output;
	/* A listening socket to pass on as systemd does, or 0. */
	int listener;
	/* Where the kernel has Landlock, it can open only the image and the system's programs. */
	bool confined;
};

/* Zeroed, it is not running. */
struct ctl_child {
	pid_t pid;
	/* A file in memory, which collects its standard error. */
	int log;
	/* Once it has ended: its exit status, or -1 after a signal, and its first complaint. */
	int status;
	char complaint[256];
};

/* The exit status of a program that could not be run. */
#define CTL_CHILD_ABSENT 127

int ctl_child_start(struct ctl_child *child, const struct ctl_child_params *params,
		    struct pac_error *err);

/* Wait for its end, and return its status. An interruption of this program ends it at once. */
int ctl_child_wait(struct ctl_child *child);

/* End it, if it is running. */
void ctl_child_stop(struct ctl_child *child);

#endif
