/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Plans the header for a new user's key, a fresh volume key, or dropping the previous key. */

#include "engine/maintenance/header_update.h"
#include "engine/maintenance/reencrypt.h"
#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

static int
no_memory(struct pac_error *err)
{
	return pac_error_set(err, PAC_E_NO_MEMORY,
			     "there is not enough memory to change the key: give the target more");
}

static void
keys_copy(const struct pac_header_updater *updater, struct pac_keys *copy)
{
	*copy = *updater->sb->keys;
	copy->replaced = NULL;
}

/* The journal's key changes too, or the old key's holder could still append records. */
static bool
volume_key_replace(struct pac_header_updater *updater, struct pac_keys *keys)
{
	memcpy(keys->kept.previous, keys->volume, PAC_KEY_SIZE);
	pac_random(updater->rt, keys->volume, PAC_KEY_SIZE);
	keys->number++;
	keys->has_previous = true;
	updater->journal_hasher = pac_keys_journal_hasher(keys);
	return updater->journal_hasher != NULL &&
	       pac_keys_derive_secret(keys, &updater->sb->header) == 0 &&
	       pac_keys_derive_metadata(keys) == 0 && pac_task_init(&updater->reencryption->task);
}

int
pac_rekey_plan(struct pac_header_updater *updater, const struct pac_header_update *update,
	       struct pac_error *err)
{
	const struct pac_header *old = &updater->sb->header;
	struct pac_keys *keys = updater->keys = pac_secret_alloc(sizeof(*keys));
	int rc;

	if (keys == NULL) {
		return no_memory(err);
	}
	memcpy(keys->user, update->key, PAC_KEY_SIZE);
	rc = pac_keys_unwrap(keys, old);
	if (rc == PAC_E_NO_MEMORY) {
		return no_memory(err);
	}
	if (update->reencrypt && old->reencrypting) {
		if (rc == 0) {
			pac_reencrypt_resume(updater->reencryption);
		}
		/* Only a repeat of the call that began the re-encryption has nothing more to do. */
		if (rc == 0 && PAC_MUTATE("reencrypt-is-no-repeat",
					  !(old->reencrypting & PAC_REENCRYPTING_REKEYED), true)) {
			return 0;
		}
		return pac_error_set(err, PAC_E_BUSY,
				     "an earlier re-encryption has not finished: repeat this call "
				     "when it has; if it has failed, reencrypt with the present "
				     "key restarts it");
	}
	if (rc == 0 &&
	    (!update->reencrypt || (update->if_new_key && !pac_header_is_rewrapped(old)))) {
		return 0;
	}

	keys_copy(updater, keys);
	if (update->reencrypt && !volume_key_replace(updater, keys)) {
		return no_memory(err);
	}
	memcpy(keys->user, update->key, PAC_KEY_SIZE);
	updater->header.rewrapped = old->version >= 2 && !update->reencrypt;
	rc = pac_keys_store(&updater->rt->host, keys, &updater->header, true);
	pac_wipe(keys->user, PAC_KEY_SIZE);
	if (!update->reencrypt) {
		pac_keys_free(keys);
		updater->keys = NULL;
	}
	return rc == 0 ? 0 : no_memory(err);
}

int
pac_rekey_plan_drop(struct pac_header_updater *updater, struct pac_error *err)
{
	struct pac_keys *keys = updater->keys = pac_secret_alloc(sizeof(*keys));

	if (keys == NULL) {
		return no_memory(err);
	}
	keys_copy(updater, keys);
	pac_wipe(keys->kept.previous, PAC_KEY_SIZE);
	pac_wipe(keys->previous_metadata, PAC_KEY_SIZE);
	keys->has_previous = false;
	updater->header.converting = 0;
	if (pac_keys_store(&updater->rt->host, keys, &updater->header, false) != 0) {
		return no_memory(err);
	}
	return 0;
}
