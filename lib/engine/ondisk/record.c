/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/ondisk/record.h"

/* The most bytes of changes that an envelope can follow. A record of format 1 may have more. */
#define ENCRYPTED_ROOM (sizeof((struct pac_record){}.changes) - sizeof(struct pac_envelope))

static size_t
change_size(uint32_t entries)
{
	return sizeof(struct pac_change) + (size_t)entries * sizeof(struct pac_entry);
}

static uint32_t
change_entries(const struct pac_change *change)
{
	return change->type == PAC_CHANGE_WRITE ? change->count : 0;
}

bool
pac_record_fits(const struct pac_record *record, uint32_t entries)
{
	return record->length + change_size(entries) <= ENCRYPTED_ROOM;
}

void
pac_record_append(struct pac_record *record, uint64_t block, uint32_t count,
		  const struct pac_entry *entries)
{
	struct pac_change *change = (struct pac_change *)&record->changes[record->length];

	assert(pac_record_fits(record, entries ? count : 0));
	change->block = block;
	change->count = count;
	change->type = entries ? PAC_CHANGE_WRITE : PAC_CHANGE_ZERO;
	if (entries != NULL) {
		memcpy(change->entries, entries, count * sizeof(*entries));
	}
	record->length += change_size(change_entries(change));
}

void
pac_record_remove(struct pac_record *record, uint64_t pblock)
{
	const struct pac_change *change = NULL;
	size_t offset, size;

	do {
		change = pac_record_next(record, change);
		assert(change != NULL);
	} while (change->type != PAC_CHANGE_WRITE || change->entries[0].pblock != pblock);
	offset = (const uint8_t *)change - record->changes;
	size = change_size(change->count);
	record->length -= size;
	memmove(record->changes + offset, record->changes + offset + size, record->length - offset);
}

static struct pac_hash
record_mac(const struct pac_record *record, struct pac_hasher *hasher)
{
	struct pac_hash_request req = {
		.domain = PAC_DOMAIN_RECORD,
		.data = (const uint8_t *)record + sizeof(record->mac),
		.length = pac_record_size(record) - sizeof(record->mac),
	};

	pac_hasher_run(hasher, &req, 1);
	return req.hash;
}

void
pac_record_sign(struct pac_record *record, struct pac_hasher *hasher, uint64_t counter,
		struct pac_position *position)
{
	record->seq = ++position->seq;
	record->counter = counter;
	record->previous = position->chain;
	record->mac = position->chain = record_mac(record, hasher);
}

static struct pac_contents
record_contents(const struct pac_record *record)
{
	return (struct pac_contents){ PAC_DOMAIN_RECORD, record->seq, record->length };
}

static struct pac_envelope
record_envelope(const struct pac_record *record)
{
	struct pac_envelope envelope;

	memcpy(&envelope, record->changes + record->length, sizeof(envelope));
	return envelope;
}

/* Write all of a stored record but its changes. */
static void
stored_finish(const struct pac_record *record, const struct pac_envelope *envelope,
	      struct pac_record *stored)
{
	uint8_t *end = stored->changes + record->length;

	memcpy(stored, record, offsetof(struct pac_record, changes));
	memcpy(end, envelope, sizeof(*envelope));
	memset(end + sizeof(*envelope), 0, ENCRYPTED_ROOM - record->length);
}

void
pac_record_encrypt(const struct pac_record *record, struct pac_meta_cipher *cipher, uint64_t count,
		   void *stored)
{
	struct pac_record *out = stored;
	struct pac_envelope envelope;

	assert(record->length <= ENCRYPTED_ROOM);
	envelope = pac_envelope_encrypt(cipher, count, record_contents(record), record->changes,
					out->changes);
	stored_finish(record, &envelope, out);
}

void
pac_record_decrypt(struct pac_record *record, struct pac_meta_cipher *cipher)
{
	if (record->length <= ENCRYPTED_ROOM) {
		struct pac_envelope envelope = record_envelope(record);

		if (pac_envelope_decrypt(cipher, &envelope, record_contents(record),
					 record->changes, record->changes)) {
			return;
		}
	}
	memset(record, 0, sizeof(*record));
}

void
pac_record_repeat(const struct pac_record *record, struct pac_meta_cipher *cipher, void *stored)
{
	struct pac_envelope envelope = record_envelope(record);
	struct pac_record *out = stored;
	bool unchanged = pac_envelope_repeat(cipher, &envelope, record_contents(record),
					     record->changes, out->changes);

	assert(unchanged);
	stored_finish(record, &envelope, out);
}

static bool
change_is_valid(const struct pac_change *change, size_t room, const struct pac_layout *layout)
{
	if (room < sizeof(*change) || room < change_size(change_entries(change)) ||
	    (change->type != PAC_CHANGE_WRITE && change->type != PAC_CHANGE_ZERO) ||
	    change->count == 0 || change->count > PAC_CHANGE_BLOCKS ||
	    change->block >= layout->blocks || change->count > layout->blocks - change->block) {
		return false;
	}
	for (uint32_t i = 0; i < change_entries(change); i++) {
		if (!pac_layout_has_pblock(layout, change->entries[i].pblock)) {
			return false;
		}
	}
	return true;
}

bool
pac_record_verify(const struct pac_record *record, struct pac_hasher *hasher,
		  const struct pac_layout *layout)
{
	const struct pac_change *change = NULL;
	struct pac_hash mac;

	if (record->length > sizeof(record->changes)) {
		return false;
	}
	mac = record_mac(record, hasher);
	if (PAC_MUTATE("verify-records", !pac_hash_equal(&mac, &record->mac), false)) {
		return false;
	}
	while ((change = pac_record_next(record, change)) != NULL) {
		size_t offset = (const uint8_t *)change - record->changes;

		if (!change_is_valid(change, record->length - offset, layout)) {
			return false;
		}
	}
	return true;
}

const struct pac_change *
pac_record_next(const struct pac_record *record, const struct pac_change *prev)
{
	const uint8_t *next = record->changes;

	if (prev != NULL) {
		next = (const uint8_t *)prev + change_size(change_entries(prev));
	}
	return next < record->changes + record->length ? (const struct pac_change *)next : NULL;
}

uint32_t
pac_record_list(const struct pac_record *record,
		const struct pac_change *changes[PAC_RECORD_CHANGES])
{
	const struct pac_change *change = NULL;
	uint32_t count = 0;

	while ((change = pac_record_next(record, change)) != NULL) {
		changes[count++] = change;
	}
	return count;
}
