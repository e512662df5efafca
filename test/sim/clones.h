/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Clones and reverts of the latest snapshot, with which a story then goes on. */

#ifndef SIM_CLONES_H
#define SIM_CLONES_H

#include "copy.h"

/* A volume is about to be formatted. */
void clones_reset(void);

/* The volume is down, and the story leaves it for the snapshot. Returns a copy of it. */
const struct copy *clones_leave_volume(void);

/* Put a copy of the snapshot in place, and set the options of an open that clones or reverts it. */
void clones_begin(void);

/* An open has ended with this code. Returns whether that is a refusal which had to come. */
bool clones_expect_refusal(int code);

/* After an open that did not succeed: choose what the operator does next. */
void clones_plan_repeat(void);

/* An open has succeeded. */
void clones_opened(void);

/*
 * The volume is down. Perhaps see that it and the volume that was left do not pass for each other.
 * Returns whether the bases were swapped for that.
 */
bool clones_check_apart(void);

#endif
