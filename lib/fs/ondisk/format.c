/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/ondisk/format.h"

#include <inttypes.h>
#include <stdio.h>

#define NS_PER_S 1000000000

struct pacfs_file_name
pacfs_file_name(struct pacfs_file file)
{
	static const char *const suffixes[PACFS_FILE_KINDS] = { "data", "a", "b" };
	struct pacfs_file_name name;

	snprintf(name.text, sizeof(name.text), "%08" PRIx64 ".%s", file.number,
		 suffixes[file.kind]);
	return name;
}

bool
pacfs_file_name_parse(const char *name, struct pacfs_file *file)
{
	file->number = strtoull(name, NULL, 16);
	for (file->kind = 0; file->kind < PACFS_FILE_KINDS; file->kind++) {
		if (strcmp(pacfs_file_name(*file).text, name) == 0) {
			return file->number > 0 && file->number <= UINT64_MAX / PACFS_SPAN;
		}
	}
	return false;
}

/* A header and a record both end with the digest of the rest. */
static struct pac_hash
digest_of(const void *object, size_t size)
{
	struct pac_hash digest;

	pac_sha256(object, size - sizeof(digest), &digest);
	return digest;
}

void
pacfs_header_checksum(struct pac_header *header)
{
	memcpy(header->magic, PACFS_HEADER_MAGIC, PAC_MAGIC_SIZE);
	header->version = PACFS_VERSION;
	header->digest = digest_of(header, sizeof(*header));
}

void
pacfs_record_checksum(struct pacfs_record *record)
{
	memcpy(record->magic, PACFS_RECORD_MAGIC, PAC_MAGIC_SIZE);
	record->version = PACFS_VERSION;
	record->digest = digest_of(record, sizeof(*record));
}

bool
pacfs_header_is_whole(const struct pac_header *header)
{
	struct pac_hash digest = digest_of(header, sizeof(*header));

	return memcmp(header->magic, PACFS_HEADER_MAGIC, PAC_MAGIC_SIZE) == 0 &&
	       pac_hash_equal(&digest, &header->digest);
}

static int
too_new(struct pac_error *err, const char *what)
{
	return pac_error_set(err, PAC_E_UNSUPPORTED,
			     "%s was written by a later release of pacfs: use that release", what);
}

int
pacfs_header_parse(const struct pac_header *header, struct pac_error *err)
{
	if (header->version != PACFS_VERSION || header->features != 0 ||
	    header->cipher != PAC_CIPHER_AES_256_GCM || pac_tree_kind(header->tree) == NULL ||
	    header->arity != 2 || header->generation_shift < 4 || header->generation_shift > 32) {
		return too_new(err, "the store's header");
	}
	return 0;
}

int
pacfs_record_parse(const struct pacfs_record *record, struct pac_error *err)
{
	struct pac_hash digest = digest_of(record, sizeof(*record));

	if (memcmp(record->magic, PAC_SEAL_MAGIC, PAC_MAGIC_SIZE) == 0) {
		return pac_error_set(err, PAC_E_ANCHOR_FOREIGN,
				     "the anchor belongs to a volume, not to a file system: check "
				     "its name");
	}
	if (memcmp(record->magic, PACFS_RECORD_MAGIC, PAC_MAGIC_SIZE) != 0 ||
	    !pac_hash_equal(&digest, &record->digest)) {
		return pac_error_set(err, PAC_E_ANCHOR_DAMAGED,
				     "what the anchor holds is not a file system's record: check "
				     "its name");
	}
	if (record->version != PACFS_VERSION || (record->flags & ~PACFS_RECORD_MOUNTED) != 0 ||
	    !pac_is_zero(record->reserved, sizeof(record->reserved))) {
		return too_new(err, "the anchor's record");
	}
	return 0;
}

struct pac_hash
pacfs_stamp_mac(const struct pacfs_record *record, struct pac_hasher *hasher)
{
	struct pac_hash_request req = { .domain = PACFS_DOMAIN_STAMP,
					.data = record,
					.length = sizeof(*record) };

	pac_hasher_run(hasher, &req, 1);
	return req.hash;
}

bool
pacfs_attributes_are_valid(const struct pacfs_attributes *attributes)
{
	return attributes->layout == PACFS_INODE_LAYOUT && attributes->size <= PACFS_MAX_SIZE &&
	       attributes->height <= PACFS_MAX_HEIGHT &&
	       (attributes->height == 0 || attributes->root.address != 0) &&
	       attributes->xattr_bytes <= XATTR_LIST_MAX &&
	       attributes->accessed.nanoseconds < NS_PER_S &&
	       attributes->modified.nanoseconds < NS_PER_S &&
	       attributes->changed.nanoseconds < NS_PER_S;
}

bool
pacfs_entry_is_valid(const struct pacfs_entry *entry)
{
	return entry->inode > PACFS_ROOT_INODE && entry->name[0] != '\0' &&
	       entry->name[NAME_MAX] == '\0' && strchr(entry->name, '/') == NULL;
}
