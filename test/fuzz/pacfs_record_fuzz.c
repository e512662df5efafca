/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What pacfs reads before it has verified anything: the anchor's record, the header, and names. */

#include "fs/ondisk/format.h"
#include "fuzz.h"

static void
check_record(const uint8_t *input, size_t size)
{
	struct pacfs_record record = { .magic = PACFS_RECORD_MAGIC, .version = PACFS_VERSION };
	struct pac_hash mac, other;
	struct pac_error err;
	int rc;

	fuzz_patch(&record, sizeof(record), input, size);
	pac_sha256(&record, offsetof(struct pacfs_record, digest), &record.digest);
	rc = pacfs_record_parse(&record, &err);
	if (rc != 0) {
		assert(size > 0);
		fuzz_check_error(rc, &err, rc == PAC_E_UNSUPPORTED ? rc : PAC_E_ANCHOR_DAMAGED,
				 PAC_E_ANCHOR_FOREIGN);
		return;
	}
	assert(record.version == PACFS_VERSION && record.flags <= PACFS_RECORD_MOUNTED);
	mac = pacfs_stamp_mac(&record, g_fuzz_hasher);
	fuzz_flip(&record, sizeof(record), input, size);
	other = pacfs_stamp_mac(&record, g_fuzz_hasher);
	assert(pacfs_record_parse(&record, &err) != 0 && !pac_hash_equal(&mac, &other));
}

static void
check_header(const uint8_t *input, size_t size)
{
	struct pac_header header = { .cipher = PAC_CIPHER_AES_256_GCM,
				     .tree = PAC_TREE_DMT,
				     .arity = 2,
				     .generation_shift = 32 };
	struct pac_error err;
	int rc;

	fuzz_patch(&header, sizeof(header), input, size);
	pacfs_header_checksum(&header);
	assert(pacfs_header_is_whole(&header));
	rc = pacfs_header_parse(&header, &err);
	if (rc != 0) {
		assert(size > 0);
		fuzz_check_error(rc, &err, PAC_E_UNSUPPORTED, PAC_E_UNSUPPORTED);
		return;
	}
	assert(pac_tree_kind(header.tree)->fanout(header.arity) == PACFS_FANOUT);
	assert(header.cipher != PAC_CIPHER_NONE && header.generation_shift <= 32);
	fuzz_flip(&header, sizeof(header), input, size);
	assert(!pacfs_header_is_whole(&header));
}

/* A recovery removes the file that a name was parsed to, so that must be the very same name. */
static void
check_name(const uint8_t *input, size_t size)
{
	char name[NAME_MAX + 1] = "0000002a.data";
	struct pacfs_file file;

	fuzz_patch(name, 24, input, size);
	if (pacfs_file_name_parse(name, &file)) {
		assert(strcmp(pacfs_file_name(file).text, name) == 0 && strchr(name, '/') == NULL);
		assert(file.number > 0 && file.number * PACFS_SPAN / PACFS_SPAN == file.number);
	} else {
		assert(size > 0);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	check_record(input, size);
	check_header(input, size);
	check_name(input, size);
	return 0;
}
