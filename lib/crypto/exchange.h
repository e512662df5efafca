/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* X25519, so that a volume key can be wrapped for a user's key that is not present. */

#ifndef PAC_EXCHANGE_H
#define PAC_EXCHANGE_H

#include "crypto/key.h"

struct pac_public_key {
	uint8_t bytes[32];
};

/*
 * Give the secret's public key and, unless peer is NULL, the secret that it shares with peer.
 * Returns 0, PAC_E_NO_MEMORY, or PAC_E_WRONG_KEY for a peer that no secret could have.
 */
int pac_key_exchange(const uint8_t secret[PAC_KEY_SIZE], struct pac_public_key *own,
		     const struct pac_public_key *peer, uint8_t shared[PAC_KEY_SIZE]);

#endif
