/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/ondisk/slots.h"

/* The key and label from which a wrapping key derives, and the nonce that goes with it. */
struct wrapping {
	const uint8_t *parent;
	const char *label;
	const uint8_t *nonce;
};

static int
wrap(const struct pac_keys *keys, struct wrapping how, const void *plain, size_t size,
     uint8_t *wrapped, uint8_t *tag)
{
	struct iovec iov = { (void *)plain, size };
	struct pac_iov_cursor src = { .iov = &iov };
	struct pac_gcm_key key;
	int rc = pac_keys_expand(keys->uuid, how.parent, how.label, 0, PAC_GCM_256, &key);

	if (rc == 0) {
		pac_gcm_encrypt(&key, how.nonce, keys->uuid, sizeof(keys->uuid), &src, wrapped,
				size, tag);
	}
	pac_wipe(&key, sizeof(key));
	return rc;
}

static int
unwrap(const struct pac_keys *keys, struct wrapping how, void *plain, size_t size,
       const uint8_t *wrapped, const uint8_t *tag)
{
	struct iovec iov = { plain, size };
	struct pac_iov_cursor dst = { .iov = &iov };
	struct pac_gcm_key key;
	int rc = pac_keys_expand(keys->uuid, how.parent, how.label, 0, PAC_GCM_256, &key);

	if (rc == 0 && !pac_gcm_decrypt(&key, how.nonce, keys->uuid, sizeof(keys->uuid), wrapped,
					&dst, size, tag)) {
		rc = PAC_E_WRONG_KEY;
	}
	pac_wipe(&key, sizeof(key));
	return rc;
}

/* What a slot's key derives from. It covers both public keys, as the shared secret alone does not.
 */
struct agreement {
	uint8_t shared[PAC_KEY_SIZE];
	struct {
		struct pac_public_key ephemeral;
		struct pac_public_key user;
	} parties;
	uint8_t parent[PAC_KEY_SIZE];
};

static int
agreement_finish(struct agreement *agreement)
{
	return pac_key_derive(agreement->shared, &agreement->parties, sizeof(agreement->parties),
			      "agreed", 0, agreement->parent);
}

static int
user_exchange(const uint8_t user[PAC_KEY_SIZE], const uint8_t uuid[PAC_UUID_SIZE],
	      struct pac_public_key *own, const struct pac_public_key *peer, uint8_t *shared)
{
	uint8_t secret[PAC_KEY_SIZE];
	int rc = pac_key_derive(user, uuid, PAC_UUID_SIZE, "slot", 0, secret) ?:
			 pac_key_exchange(secret, own, peer, shared);

	pac_wipe(secret, sizeof(secret));
	return rc;
}

int
pac_slots_identify(const uint8_t user[PAC_KEY_SIZE], const uint8_t uuid[PAC_UUID_SIZE],
		   struct pac_public_key *public_key)
{
	return user_exchange(user, uuid, public_key, NULL, NULL);
}

struct pac_key_id
pac_slots_id(const struct pac_public_key *public_key)
{
	struct pac_hash digest;
	struct pac_key_id id;

	pac_sha256(public_key, sizeof(*public_key), &digest);
	memcpy(&id, &digest, sizeof(id));
	return id;
}

static int
format1_open(struct pac_keys *keys, const struct pac_header *header)
{
	int rc = PAC_E_WRONG_KEY;

	for (int i = 0; i < PAC_FORMAT1_SLOTS && rc == PAC_E_WRONG_KEY; i++) {
		const struct pac_format1_slot *slot = &header->format1_slots[i];

		if (slot->used) {
			rc = unwrap(keys, (struct wrapping){ keys->user, "wrap", slot->nonce },
				    keys->volume, PAC_KEY_SIZE, slot->wrapped, slot->tag);
		}
	}
	return rc ?: pac_slots_identify(keys->user, keys->uuid, &keys->user_public);
}

static int
format2_open(struct pac_keys *keys, const struct pac_header *header)
{
	const struct pac_key_table *table = &header->key_table;
	struct agreement agreement = { .parties.ephemeral = table->ephemeral };
	int rc = user_exchange(keys->user, keys->uuid, &agreement.parties.user, &table->ephemeral,
			       agreement.shared);
	struct pac_key_id id = pac_slots_id(&agreement.parties.user);
	int i = 0;

	/* The header may not have been checked yet, so its count is not used. */
	while (i < PAC_MAX_KEYS && !pac_key_id_equal(&table->ids[i], &id)) {
		i++;
	}
	rc = rc ?: i < PAC_MAX_KEYS ? agreement_finish(&agreement) : PAC_E_WRONG_KEY;
	rc = rc	   ?:
		     unwrap(keys, (struct wrapping){ agreement.parent, "wrap", table->nonce },
			    keys->volume, PAC_KEY_SIZE, header->key_slots[i].wrapped,
			    header->key_slots[i].tag);
	keys->user_public = agreement.parties.user;
	pac_wipe(&agreement, sizeof(agreement));
	return rc;
}

/* The header may not have been checked yet, so its count is limited here. */
static int
heritage_open(struct pac_keys *keys, const struct pac_header *header)
{
	const struct pac_lineage *lineage = &header->lineage;
	struct pac_heritage *heritage = &keys->heritage;

	heritage->count = PAC_MIN(header->ancestors, PAC_MAX_ANCESTORS);
	if (heritage->count == 0) {
		return 0;
	}
	memcpy(heritage->ancestors, lineage->ancestors, sizeof(heritage->ancestors));
	return unwrap(keys, (struct wrapping){ keys->volume, "ancestors", header->kept.nonce },
		      heritage->volume, sizeof(heritage->volume), lineage->wrapped, lineage->tag);
}

int
pac_slots_open(struct pac_keys *keys, const struct pac_header *header)
{
	const struct pac_kept_keys *kept = &header->kept;
	int rc;

	memcpy(keys->uuid, header->uuid, PAC_UUID_SIZE);
	memcpy(keys->tree_uuid, header->tree_uuid, PAC_UUID_SIZE);
	keys->number = header->key_number;
	keys->has_previous = header->reencrypting;
	rc = header->version >= 2 ? format2_open(keys, header) : format1_open(keys, header);
	rc = rc ?: heritage_open(keys, header);
	return rc    ?:
		       unwrap(keys, (struct wrapping){ keys->volume, "kept", kept->nonce },
			      &keys->kept, sizeof(keys->kept), kept->wrapped, kept->tag);
}

int
pac_slots_list(const struct pac_keys *keys, const struct pac_header *header,
	       struct pac_key_list *list)
{
	const struct pac_key_table *table = &header->key_table;

	list->count = table->count;
	return unwrap(keys, (struct wrapping){ keys->volume, "users", table->nonce }, list->each,
		      sizeof(list->each), table->wrapped, table->tag);
}

static int
format1_fill(const struct pac_host *host, const struct pac_keys *keys, struct pac_header *header)
{
	struct pac_format1_slot *slot = &header->format1_slots[0];

	slot->used = 1;
	host->ops->random(host->ctx, slot->nonce, PAC_NONCE_SIZE);
	return wrap(keys, (struct wrapping){ keys->user, "wrap", slot->nonce }, keys->volume,
		    PAC_KEY_SIZE, slot->wrapped, slot->tag);
}

static int
format2_fill(const struct pac_host *host, const struct pac_keys *keys,
	     const struct pac_key_list *list, struct pac_header *header)
{
	struct pac_key_table *table = &header->key_table;
	struct pac_public_key users[PAC_MAX_KEYS] = {};
	struct agreement agreement;
	uint8_t secret[PAC_KEY_SIZE];
	int rc = 0;

	*table = (struct pac_key_table){ .count = list->count };
	host->ops->random(host->ctx, table->nonce, PAC_NONCE_SIZE);
	host->ops->random(host->ctx, secret, sizeof(secret));
	for (uint32_t i = 0; i < list->count && rc == 0; i++) {
		struct pac_key_slot *slot = &header->key_slots[i];

		agreement.parties.user = users[i] = list->each[i];
		table->ids[i] = pac_slots_id(&users[i]);
		rc = pac_key_exchange(secret, &agreement.parties.ephemeral, &users[i],
				      agreement.shared);
		rc = rc ?: agreement_finish(&agreement);
		rc = rc	   ?:
			     wrap(keys, (struct wrapping){ agreement.parent, "wrap", table->nonce },
				  keys->volume, PAC_KEY_SIZE, slot->wrapped, slot->tag);
		table->ephemeral = agreement.parties.ephemeral;
	}
	pac_wipe(secret, sizeof(secret));
	pac_wipe(&agreement, sizeof(agreement));
	return rc    ?:
		       wrap(keys, (struct wrapping){ keys->volume, "users", table->nonce }, users,
			    sizeof(users), table->wrapped, table->tag);
}

int
pac_slots_fill(const struct pac_host *host, const struct pac_keys *keys,
	       const struct pac_key_list *list, struct pac_header *header)
{
	assert(list->count > 0 && (header->version >= 2 || list->count == 1));
	memset(header->key_slots, 0, sizeof(header->key_slots));
	return header->version >= 2 ? format2_fill(host, keys, list, header) :
				      format1_fill(host, keys, header);
}

static int
heritage_keep(const struct pac_keys *keys, struct pac_header *header)
{
	const struct pac_heritage *heritage = &keys->heritage;
	struct pac_lineage *lineage = &header->lineage;

	/* The lineage leaves its place to further growths. */
	if (heritage->count == 0 && header->ancestors > 0) {
		memset(lineage, 0, sizeof(*lineage));
	}
	header->ancestors = heritage->count;
	if (heritage->count == 0) {
		return 0;
	}
	memcpy(lineage->ancestors, heritage->ancestors, sizeof(lineage->ancestors));
	return wrap(keys, (struct wrapping){ keys->volume, "ancestors", header->kept.nonce },
		    heritage->volume, sizeof(heritage->volume), lineage->wrapped, lineage->tag);
}

int
pac_slots_keep(const struct pac_host *host, const struct pac_keys *keys, struct pac_header *header)
{
	struct pac_kept_keys *kept = &header->kept;

	header->key_number = keys->number;
	if (!keys->has_previous) {
		header->reencrypting = 0;
	} else {
		header->reencrypting |=
			header->reencrypting ? PAC_REENCRYPTING_REKEYED : PAC_REENCRYPTING;
	}
	host->ops->random(host->ctx, kept->nonce, PAC_NONCE_SIZE);
	return heritage_keep(keys, header) ?:
		       wrap(keys, (struct wrapping){ keys->volume, "kept", kept->nonce },
			    &keys->kept, sizeof(keys->kept), kept->wrapped, kept->tag);
}
