/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What no client can see of the tree: that its hashes are current, and how tall it is. */

#ifndef SIM_TREES_H
#define SIM_TREES_H

#include "sim.h"

/* The update thread sends a channel these replies. In sync mode, the root must cover them. */
void trees_check_replies(struct pac_msg *first);

/* Fail if so many pages are dirty that a read might find no frame. */
void trees_check_frames(void);

/* Hash the last checkpoint's tree afresh from the medium, and hold its paths to their bound. */
void trees_check_stored(void);

/* Whether a block is a slot of a page above the leaves. */
bool trees_is_branch(enum pac_dev dev, uint64_t block);

/* Whether to crash early if a branch is written after a rotation. */
void trees_aim_crash(bool aim);
void trees_note_write(const struct pac_dev_io *io);

/* Whether pages are on their way to the base, with a rotation that no checkpoint holds. */
bool trees_in_rotation(void);

/* Alter a copy of a block as one who knows the tree would. Returns false if it is no tree page. */
bool trees_forge(enum pac_dev dev, uint64_t block, uint64_t draw, uint8_t *forged);

/* A hint is only a guess, so now and then the hints become rubbish. */
void trees_spoil_hints(void);

#endif
