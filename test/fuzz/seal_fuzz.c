/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The anchor's record, and the copy of its checkpoint that is kept on the base. */

#include "fuzz.h"

static void
check_ckpt_record(const struct pac_seal *seal, const uint8_t *input, size_t size)
{
	struct pac_ckpt_record ckpt_record = { .counter = seal->counter,
					       .checkpoint = seal->checkpoint };

	pac_ckpt_record_sign(&ckpt_record, g_fuzz_hasher);
	assert(pac_ckpt_record_verify(&ckpt_record, g_fuzz_hasher));
	/* The outline is only a hint, which the root's hash checks. */
	fuzz_flip(&ckpt_record, offsetof(struct pac_ckpt_record, root_outline), input, size);
	assert(!pac_ckpt_record_verify(&ckpt_record, g_fuzz_hasher));
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	struct pac_seal seal = {
		.magic = PAC_SEAL_MAGIC,
		.version = PAC_FORMAT_VERSION,
		.state = PAC_SEAL_READY,
		.checkpoint.cut.seq = 10,
		.sealed.seq = 12,
	};
	struct pac_error err;
	int rc;

	fuzz_patch(&seal, sizeof(seal), input, size);
	pac_sha256(&seal, offsetof(struct pac_seal, digest), &seal.digest);
	rc = pac_seal_parse(&seal, &err);
	if (rc != 0) {
		assert(size > 0);
		fuzz_check_error(rc, &err, PAC_E_ANCHOR_DAMAGED, PAC_E_UNSUPPORTED);
		return 0;
	}
	assert(memcmp(seal.magic, PAC_SEAL_MAGIC, PAC_MAGIC_SIZE) == 0);
	assert(seal.version >= 1 && seal.version <= PAC_FORMAT_VERSION);
	assert((seal.state & ~PAC_SEAL_MOVING) >= PAC_SEAL_FORMATTING &&
	       (seal.state & ~PAC_SEAL_MOVING) <= PAC_SEAL_CLONING);
	/* Replay ends within one turn of the journal, and sequence numbers cannot wrap. */
	assert(seal.checkpoint.cut.seq <= seal.sealed.seq && seal.sealed.seq <= INT64_MAX);
	assert(seal.sealed.seq <= seal.checkpoint.cut.seq + PAC_MAX_JOURNAL_BLOCKS);
	check_ckpt_record(&seal, input, size);

	fuzz_flip(&seal, sizeof(seal), input, size);
	assert(pac_seal_parse(&seal, &err) == PAC_E_ANCHOR_DAMAGED);
	return 0;
}
