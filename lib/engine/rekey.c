/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The headers for a new user's key, a fresh volume key, and the end of the previous one. */

#include "engine/volume.h"

#include "crypto/key.h"

static int
no_memory(struct pac_error *err)
{
	return pac_error_set(err, PAC_E_NO_MEMORY,
			     "there is not enough memory to change the key: give the target more");
}

static void
keys_copy(const struct pac_volume *vol, struct pac_keys *copy)
{
	*copy = *vol->keys;
	copy->replaced = NULL;
}

int
pac_rekey_store(const struct pac_volume *vol, struct pac_keys *keys, struct pac_header *header,
		bool with_slot)
{
	header->key_number = keys->number;
	if (!keys->has_previous) {
		header->reencrypting = 0;
	} else {
		header->reencrypting |=
			header->reencrypting ? PAC_REENCRYPTING_REKEYED : PAC_REENCRYPTING;
	}
	pac_random(vol, header->kept.nonce, PAC_NONCE_SIZE);
	if (with_slot) {
		memset(header->key_slots, 0, sizeof(header->key_slots));
		pac_random(vol, header->key_slots[0].nonce, PAC_NONCE_SIZE);
		if (pac_keys_wrap(keys, &header->key_slots[0]) != 0) {
			return PAC_E_NO_MEMORY;
		}
	}
	return pac_keys_keep(keys, &header->kept);
}

/* The journal's key changes too, or the old key's holder could still append records. */
static bool
volume_key_replace(struct pac_volume *vol, struct pac_keys *keys)
{
	memcpy(keys->kept.previous, keys->volume, PAC_KEY_SIZE);
	pac_random(vol, keys->volume, PAC_KEY_SIZE);
	keys->number++;
	keys->has_previous = true;
	vol->amender.journal_hasher = pac_keys_journal_hasher(keys);
	return vol->amender.journal_hasher != NULL &&
	       pac_keys_derive_secret(keys, &vol->header) == 0 &&
	       pac_task_equip(vol, &vol->reencryption.task);
}

int
pac_rekey_plan(struct pac_volume *vol, const struct pac_amendment *amendment, struct pac_error *err)
{
	struct pac_keys *keys = vol->amender.keys = pac_secret_alloc(sizeof(*keys));
	int rc;

	if (keys == NULL) {
		return no_memory(err);
	}
	memcpy(keys->user, amendment->key, PAC_KEY_SIZE);
	rc = pac_keys_unwrap(keys, &vol->header);
	if (rc == PAC_E_NO_MEMORY) {
		return no_memory(err);
	}
	if (amendment->reencrypt && vol->header.reencrypting) {
		if (rc == 0) {
			pac_reencrypt_resume(vol);
		}
		/* Only a repeat of the call that began it has nothing more to do. */
		if (rc == 0 &&
		    PAC_MUTATE("reencrypt-is-no-repeat",
			       !(vol->header.reencrypting & PAC_REENCRYPTING_REKEYED), true)) {
			return 0;
		}
		return pac_error_set(
			err, PAC_E_BUSY,
			"an earlier re-encryption has not finished: repeat this call when "
			"it has; if it has failed, reencrypt with the present key restarts it");
	}
	if (rc == 0 && (!amendment->reencrypt ||
			(amendment->if_new_key && !pac_header_is_rewrapped(&vol->header)))) {
		return 0;
	}

	keys_copy(vol, keys);
	if (amendment->reencrypt && !volume_key_replace(vol, keys)) {
		return no_memory(err);
	}
	memcpy(keys->user, amendment->key, PAC_KEY_SIZE);
	vol->amender.header.rewrapped = vol->header.version >= 2 && !amendment->reencrypt;
	rc = pac_rekey_store(vol, keys, &vol->amender.header, true);
	pac_wipe(keys->user, PAC_KEY_SIZE);
	if (!amendment->reencrypt) {
		pac_keys_free(keys);
		vol->amender.keys = NULL;
	}
	return rc == 0 ? 0 : no_memory(err);
}

int
pac_rekey_plan_drop(struct pac_volume *vol, struct pac_error *err)
{
	struct pac_keys *keys = vol->amender.keys = pac_secret_alloc(sizeof(*keys));

	if (keys == NULL) {
		return no_memory(err);
	}
	keys_copy(vol, keys);
	pac_wipe(keys->kept.previous, PAC_KEY_SIZE);
	keys->has_previous = false;
	return pac_rekey_store(vol, keys, &vol->amender.header, false) == 0 ? 0 : no_memory(err);
}
