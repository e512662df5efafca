/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The systemd units of a volume that is a block device. */

#ifndef CTL_UNITS_H
#define CTL_UNITS_H

#include "disk.h"

/* Load the kernel's driver, which pac_disk needs. */
int ctl_unit_load_driver(struct pac_error *err);

/* Start pac_disk@NAME.service, and wait until it serves the device. It is never in a file. */
int ctl_unit_start(const struct ctl_disk *disk, struct pac_error *err);

/* Ask that service to end, as a shutdown does. */
void ctl_unit_signal(const char *name);

/*
 * After an operator's open or close, "start" or "stop" the unit of the volume's line, if it has
 * one. Its state is then true, and no start of it is left to come after a close.
 */
void ctl_unit_follow(const char *name, const char *verb);

/* As a generator, write pactab@NAME.service into the folder. It opens and closes the volume. */
struct ctl_boot {
	/* Whether the boot starts it, and whether the boot waits for it. */
	bool wanted;
	bool awaited;
};

int ctl_unit_generate(const char *folder, const struct ctl_disk *disk, const struct ctl_boot *boot,
		      struct pac_error *err);

/* The same for a volume whose line is faulty. Whatever needs its device then fails at once. */
int ctl_unit_generate_refusal(const char *folder, const char *name, struct pac_error *err);

/* Write pactab.service, which fails at boot and names each faulty line. */
int ctl_unit_generate_check(const char *folder, struct pac_error *err);

#endif
