/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A volume and its clones are the members of a family. A key belongs to the member that first
 * derives from it, and so does every key that derives from it. A member may read with another's
 * key, but writes only with its own.
 */

#ifndef SIM_FAMILY_H
#define SIM_FAMILY_H

#include "sim.h"

/* A story starts, with one member. */
void family_reset(void);

/* The member that the boots are of. */
uint32_t family_member(void);
void family_return_to(uint32_t member);
void family_add_member(void);

void family_note_derivation(const uint8_t *parent, const uint8_t *derived);

/* Fail if a key that makes a new tag, or a secret that the anchor is given, is another member's. */
void family_check_key(const void *key);
void family_check_secret(const uint8_t *secret);

#endif
