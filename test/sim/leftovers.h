/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The ciphertext and the tags that each volume key has made, and whether the bases hold any. */

#ifndef SIM_LEFTOVERS_H
#define SIM_LEFTOVERS_H

#include "sim.h"

#include "engine/ondisk/format.h"

/* A volume is about to be formatted. */
void leftovers_reset(void);

/* Fail if a leaf that the tree names is under a key that the volume no longer has. */
void leftovers_check_leaf(const struct pac_hash *hash);

/* Fail if a write shows an entry that the volume's format should hide. */
void leftovers_check_write(const struct pac_dev_io *io);

/*
 * Fail if a read, now or after a power loss, finds anything of a key before this header's, or an
 * entry that the header's format should hide.
 */
void leftovers_check(const struct pac_header *header);

#endif
