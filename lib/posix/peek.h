/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Looking at a volume that another process has open. Nothing here writes, or takes a lock or a
 * lease of the volume.
 */

#ifndef PAC_POSIX_PEEK_H
#define PAC_POSIX_PEEK_H

#include "engine/ondisk/format.h"
#include "posix/posix.h"

struct pac_posix_peek {
	struct pac_seal seal;
	/* The store proves its record only to a reader that has the volume's secret. */
	bool unproven;
};

/*
 * Fails with PAC_E_IN_USE if a load would challenge an owner's lease, or take one that has lapsed.
 * Any other load fails harmlessly while there is an owner.
 */
int pac_posix_peek_claim(struct pac_posix_anchor *anchor, struct pac_error *err);

/* Read the record, and check that it is a valid seal. */
int pac_posix_peek_anchor(struct pac_posix_peek *peek, struct pac_posix_anchor *anchor,
			  struct pac_error *err);

/* Open a base for reading, with no claim on it. */
int pac_posix_peek_open(struct pac_posix_device *base, const char *path, struct pac_error *err);

/* Read a block of the header area afresh. Returns 0 or a negative errno. */
int pac_posix_peek_block(const struct pac_posix_device *base, uint32_t block, void *buf);

/* Find the header that the anchor vouches for, and check that the key opens it. */
int pac_posix_peek_volume(struct pac_posix_peek *peek, struct pac_header *header,
			  const struct pac_posix_params *params, struct pac_posix_anchor *anchor,
			  const uint8_t key[PAC_KEY_SIZE], struct pac_error *err);

#endif
