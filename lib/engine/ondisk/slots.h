/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The keys that a header stores. Each user's key has a slot, which holds the volume key. A slot is
 * filled from a public key, so a new volume key reaches every user's key without its being present.
 *
 * The public keys are stored encrypted. Whoever knew one could make a volume of their own that an
 * adoption would accept, and a quantum computer could find its secret.
 *
 * The functions that return an int give 0 or PAC_E_NO_MEMORY, unless they say otherwise.
 */

#ifndef PAC_SLOTS_H
#define PAC_SLOTS_H

#include "engine/ondisk/keys.h"

struct pac_key_list {
	uint32_t count;
	struct pac_public_key each[PAC_MAX_KEYS];
};

/* The public key that a user's key has on one volume. It differs on each. */
int pac_slots_identify(const uint8_t user[PAC_KEY_SIZE], const uint8_t uuid[PAC_UUID_SIZE],
		       struct pac_public_key *public_key);

struct pac_key_id pac_slots_id(const struct pac_public_key *public_key);

/* Unwrap a header's keys with keys->user, and set user_public. May fail with PAC_E_WRONG_KEY. */
int pac_slots_open(struct pac_keys *keys, const struct pac_header *header);

/* The public keys in a header of format 2, whose keys these are. May fail with PAC_E_WRONG_KEY. */
int pac_slots_list(const struct pac_keys *keys, const struct pac_header *header,
		   struct pac_key_list *list);

/* Wrap the volume key for each key of the list or, in a header of format 1, for keys->user. */
int pac_slots_fill(const struct pac_host *host, const struct pac_keys *keys,
		   const struct pac_key_list *list, struct pac_header *header);

/* Wrap the kept keys and the ancestors' into a header, and note there which are in use. */
int pac_slots_keep(const struct pac_host *host, const struct pac_keys *keys,
		   struct pac_header *header);

#endif
