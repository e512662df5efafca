/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Which header the anchor names, and so the volume's layout and the key that opens it. */

#ifndef SIM_HEADER_H
#define SIM_HEADER_H

#include "sim.h"

#include "engine/ondisk/format.h"

/* A volume is about to be formatted. */
void header_reset(void);

const struct pac_layout *header_layout(void);

uint32_t header_ancestors(void);

/* The key before the last rekey that changed it, or NULL. */
const uint8_t *header_old_key(void);

/* Whether the volume key was made for the present key, and so no earlier one unwraps it. */
bool header_key_is_fresh(void);

/* Before each poll of the volume. */
void header_note_update(void);
void header_note_write(const struct pac_dev_io *io);
void header_anchor_changed(const struct pac_seal *seal);

/* Whether a crash has torn a copy, on either leg. */
bool header_has_torn_copy(void);

/* Fail unless both copies are the one that the anchor names, whatever a power loss does. */
void header_check_copies(void);

/* Fail unless both ends of the volume on each base are blank, whatever a power loss does. */
void header_check_wiped(void);

/* Follow a copy of the bases and the anchor, and a return to it. Release the copy with free(). */
struct header_version;
struct header_version *header_save(void);
void header_restore(const struct header_version *saved);

#endif
