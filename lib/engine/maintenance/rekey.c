/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Plans the header for a change of users' keys, a fresh volume key, or dropping the previous one.
 */

#include "engine/maintenance/header_update.h"
#include "engine/maintenance/reencrypt.h"
#include "engine/ondisk/slots.h"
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

/* The header is the one that the anchor names, so only a lack of memory can fail this. */
static int
list_load(const struct pac_header_updater *updater, struct pac_key_list *list)
{
	const struct pac_superblock *sb = updater->sb;

	*list = (struct pac_key_list){ 1, { sb->own_key } };
	return sb->header.version >= 2 ? pac_slots_list(sb->keys, &sb->header, list) : 0;
}

/* Returns whether the list had the key. */
static bool
list_remove(struct pac_key_list *list, struct pac_key_id id)
{
	for (uint32_t i = 0; i < list->count; i++) {
		struct pac_key_id other = pac_slots_id(&list->each[i]);

		if (pac_key_id_equal(&other, &id)) {
			list->count--;
			memmove(&list->each[i], &list->each[i + 1],
				(list->count - i) * sizeof(list->each[i]));
			return true;
		}
	}
	return false;
}

static int
list_append(struct pac_key_list *list, const struct pac_public_key *key, struct pac_error *err)
{
	if (list->count == PAC_MAX_KEYS) {
		return pac_error_set(err, PAC_E_INVALID,
				     "the volume has %d keys, which is the limit: remove one first",
				     PAC_MAX_KEYS);
	}
	list->each[list->count++] = *key;
	return 0;
}

static int
refuse_reencrypting(struct pac_error *err)
{
	return pac_error_set(err, PAC_E_BUSY,
			     "an earlier re-encryption has not finished: repeat this call when it "
			     "has; if it has failed, reencrypt with the present key restarts it");
}

/* Give the volume key, or a fresh one, to these keys and no others. user is for format 1. */
static int
slots_replace(struct pac_header_updater *updater, const struct pac_key_list *list,
	      const uint8_t *user, bool reencrypt, struct pac_error *err)
{
	struct pac_keys *keys = updater->keys = pac_secret_alloc(sizeof(*keys));
	int rc;

	if (keys == NULL) {
		return no_memory(err);
	}
	keys_copy(updater, keys);
	if (reencrypt && !volume_key_replace(updater, keys)) {
		return no_memory(err);
	}
	if (user != NULL) {
		memcpy(keys->user, user, PAC_KEY_SIZE);
	}
	updater->header.rewrapped = updater->header.version >= 2 && !reencrypt;
	rc = pac_slots_keep(&updater->rt->host, keys, &updater->header) ?:
		     pac_slots_fill(&updater->rt->host, keys, list, &updater->header);
	pac_wipe(keys->user, PAC_KEY_SIZE);
	if (!reencrypt) {
		pac_keys_free(keys);
		updater->keys = NULL;
	}
	return rc == 0 ? 0 : no_memory(err);
}

int
pac_rekey_plan(struct pac_header_updater *updater, const struct pac_header_update *update,
	       struct pac_error *err)
{
	const struct pac_header *old = &updater->sb->header;
	struct pac_key_list list;
	bool same;

	if (pac_slots_identify(update->key, old->uuid, &updater->own_key) != 0 ||
	    list_load(updater, &list) != 0) {
		return no_memory(err);
	}
	same = list_remove(&list, pac_slots_id(&updater->sb->own_key)) &&
	       memcmp(&updater->own_key, &updater->sb->own_key, sizeof(updater->own_key)) == 0;
	if (update->reencrypt && old->reencrypting) {
		if (same) {
			pac_reencrypt_resume(updater->reencryption);
		}
		/* Only a repeat of the call that began the re-encryption has nothing more to do. */
		if (same && PAC_MUTATE("reencrypt-is-no-repeat",
				       !(old->reencrypting & PAC_REENCRYPTING_REKEYED), true)) {
			return 0;
		}
		return refuse_reencrypting(err);
	}
	if (same && (!update->reencrypt || (update->if_new_key && !pac_header_is_rewrapped(old) &&
					    old->ancestors == 0))) {
		return 0;
	}
	list_remove(&list, pac_slots_id(&updater->own_key));
	PAC_INJECT("rekey-keeps-other-keys", list.count = 0);
	return list_append(&list, &updater->own_key, err) ?:
		       slots_replace(updater, &list, update->key, update->reencrypt, err);
}

int
pac_rekey_plan_add(struct pac_header_updater *updater, const struct pac_header_update *update,
		   struct pac_error *err)
{
	const struct pac_superblock *sb = updater->sb;
	struct pac_public_key key;
	struct pac_key_list list;

	if (sb->header.version < 2) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"the volume has on-disk format 1, which has one key: convert it "
			"with pacctl upgrade first");
	}
	if (pac_slots_identify(update->key, sb->header.uuid, &key) != 0 ||
	    list_load(updater, &list) != 0) {
		return no_memory(err);
	}
	if (list_remove(&list, pac_slots_id(&key))) {
		return 0;
	}
	if (list_append(&list, &key, err) != 0) {
		return err->code;
	}
	return pac_slots_fill(&updater->rt->host, sb->keys, &list, &updater->header) == 0 ?
		       0 :
		       no_memory(err);
}

int
pac_rekey_plan_remove(struct pac_header_updater *updater, const struct pac_header_update *update,
		      struct pac_error *err)
{
	struct pac_key_list list;

	if (list_load(updater, &list) != 0) {
		return no_memory(err);
	}
	if (!list_remove(&list, update->key_id)) {
		return pac_error_set(err, PAC_E_WRONG_KEY,
				     "the key to remove is not one of the volume's, or has been "
				     "removed already: list the volume's keys");
	}
	if (list.count == 0) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"the last key cannot be removed, because nothing could open the "
			"volume then: add another key first");
	}
	if (updater->sb->header.reencrypting) {
		return refuse_reencrypting(err);
	}
	return slots_replace(updater, &list, NULL, PAC_MUTATE("removal-reencrypts", true, false),
			     err);
}

int
pac_rekey_plan_upgrade(struct pac_header_updater *updater, struct pac_error *err)
{
	const struct pac_key_list list = { 1, { updater->sb->own_key } };

	return pac_slots_fill(&updater->rt->host, updater->sb->keys, &list, &updater->header) == 0 ?
		       0 :
		       no_memory(err);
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
	if (keys->has_previous) {
		pac_wipe(&keys->heritage, sizeof(keys->heritage));
	}
	keys->has_previous = false;
	updater->header.converting = 0;
	if (pac_slots_keep(&updater->rt->host, keys, &updater->header) != 0) {
		return no_memory(err);
	}
	return 0;
}
