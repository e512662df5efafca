/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* One life of the process: open, read everything, serve, and an end, clean or not. */

#ifndef SIM_BOOT_H
#define SIM_BOOT_H

#include "sim.h"

/* Instead of an error code: the moment to crash came first. */
#define BOOT_CRASHED 1

/* The boundary to crash at, counted from the start of a step, or PAC_NEVER. */
struct crash_plan {
	uint64_t after;
	bool anchor_only;
	/* Crash sooner, if the pages of a rotation are being written. */
	bool in_rotation;
	/* Or if the anchor has a new secret and not yet the record that goes with it. */
	bool in_anchor_write;
	/* Or while the volume is frozen. */
	bool in_freeze;
};

/* Start a process and open the volume, under g_faults. Returns 0, BOOT_CRASHED or an error. */
int boot_open(struct crash_plan crash);

/* The message of an open that failed. */
const char *boot_error(void);

/* When the open or the close that is under way was asked for, or PAC_NEVER. */
uint64_t boot_call_began(void);

/*
 * Read every cell, with no faults, after letting local clients in. Returns whether all could be
 * read.
 */
bool boot_full_read(uint32_t *found);

/* Run a workload under g_faults, and close the volume. Returns false if the crash came first. */
bool boot_serve(uint32_t requests, bool fill, struct crash_plan crash);

/* Whether boot_serve() asked for a destroy instead of its close. */
bool boot_began_destroy(void);

/* What ends with the process. */
enum boot_loss {
	BOOT_LOSES_CACHE = 1 << 0, /* the bases lose power */
	BOOT_LOSES_MEMORY = 1 << 1, /* the machine restarts */
	BOOT_MOVES = 1 << 2, /* the next process runs on the other machine */
	BOOT_LOSES_FOLDER = 1 << 3, /* it runs in a fresh container, or as another user */
};

/* End the process. Returns how many checkpoints it had made since boot_serve(). */
uint64_t boot_stop(uint32_t losses);

#endif
