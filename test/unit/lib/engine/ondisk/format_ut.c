/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/ondisk/format.h"

/* The condition holds for the object as it is, and fails if any one of its bytes changes. */
#define CHECK_EVERY_BYTE_COUNTS(object, condition)                     \
	do {                                                           \
		CU_ASSERT(condition);                                  \
		for (size_t byte = 0; byte < sizeof(object); byte++) { \
			uint8_t bit = 1 << ut_random_below(8);         \
			((uint8_t *)&(object))[byte] ^= bit;           \
			CU_ASSERT(!(condition));                       \
			((uint8_t *)&(object))[byte] ^= bit;           \
		}                                                      \
	} while (0)

static const struct pac_header g_header = {
	.version = PAC_FORMAT_VERSION,
	.blocks = 1000,
	.pblocks = 1100,
	.journal_blocks = 16,
	.block_size = 4096,
	.cipher = PAC_CIPHER_AES_256_GCM,
	.tree = PAC_TREE_BALANCED,
	.arity = PAC_MAX_FANOUT,
	.leaves = PAC_LEAVES_AES_GCM,
	.generation_shift = 32,
};

static const struct pac_seal g_seal = {
	.state = PAC_SEAL_READY,
	.checkpoint.cut.seq = 10,
	.sealed.seq = 12,
};

static struct pac_hasher *
random_hasher(void)
{
	struct pac_hasher *hasher;
	uint8_t key[PAC_KEY_SIZE];

	ut_random_fill(key, sizeof(key));
	hasher = pac_hasher_create(key);
	UT_REQUIRE(hasher != NULL);
	return hasher;
}

static void
test_header_digest(void)
{
	struct pac_header header = {};

	CU_ASSERT(!pac_header_is_whole(&header));
	header = g_header;
	pac_header_checksum(&header);
	CHECK_EVERY_BYTE_COUNTS(header, pac_header_is_whole(&header));
}

#define CHECK_HEADER(field, value, code)                                       \
	do {                                                                   \
		struct pac_header header = g_header;                           \
		header.field = (value);                                        \
		CU_ASSERT(pac_header_parse(&header, &layout, &err) == (code)); \
	} while (0)

static void
test_header_fields(void)
{
	struct pac_layout layout;
	struct pac_error err;

	CHECK_HEADER(block_size, 512, 0);
	CU_ASSERT(layout.blocks == 1000 && layout.pblocks == 1100 && layout.journal_blocks == 16);
	CU_ASSERT(layout.meta == PAC_DEV_DATA);
	CHECK_HEADER(features, PAC_FEATURE_TWO_BASES, 0);
	CU_ASSERT(layout.meta == PAC_DEV_META);

	CHECK_HEADER(cipher, PAC_CIPHER_AES_128_GCM, 0);
	CHECK_HEADER(cipher, PAC_CIPHER_NONE, 0);
	CHECK_HEADER(arity, 2, 0);
	CU_ASSERT(layout.fanout == 64);

	CHECK_HEADER(version, PAC_FORMAT_VERSION + 1, PAC_E_UNSUPPORTED);
	CHECK_HEADER(version, 0, PAC_E_UNSUPPORTED);
	CHECK_HEADER(version, 1, 0);
	CHECK_HEADER(features, 1u << 31, PAC_E_UNSUPPORTED);
	CHECK_HEADER(cipher, 0, PAC_E_UNSUPPORTED);
	CHECK_HEADER(tree, 0, PAC_E_UNSUPPORTED);
	CHECK_HEADER(arity, 0, PAC_E_UNSUPPORTED);
	CHECK_HEADER(cipher, PAC_CIPHER_NONE + 1, PAC_E_UNSUPPORTED);
	CHECK_HEADER(tree, PAC_TREE_DMT + 1, PAC_E_UNSUPPORTED);
	CHECK_HEADER(leaves, PAC_LEAVES_SHA_256, 0);
	CHECK_HEADER(leaves, 0, PAC_E_UNSUPPORTED);
	CHECK_HEADER(leaves, PAC_LEAVES_SHA_256 + 1, PAC_E_UNSUPPORTED);
	CHECK_HEADER(arity, 24, PAC_E_UNSUPPORTED);
	/* A DMT is binary, and this header's arity is not 2. */
	CHECK_HEADER(tree, PAC_TREE_DMT, PAC_E_UNSUPPORTED);

	CHECK_HEADER(blocks, 0, PAC_E_HEADER);
	CHECK_HEADER(pblocks, g_header.blocks, PAC_E_HEADER);
	CHECK_HEADER(pblocks, UINT64_MAX, PAC_E_HEADER);
	CHECK_HEADER(journal_blocks, 1, PAC_E_HEADER);
	CHECK_HEADER(journal_blocks, PAC_MAX_JOURNAL_BLOCKS + 1, PAC_E_HEADER);
	CHECK_HEADER(block_size, 1024, PAC_E_HEADER);
	CHECK_HEADER(generation_shift, 33, PAC_E_HEADER);
}

static void
test_seal_digest(void)
{
	struct pac_seal seal = g_seal;
	struct pac_error err;

	pac_seal_checksum(&seal);
	CHECK_EVERY_BYTE_COUNTS(seal, pac_seal_parse(&seal, &err) != PAC_E_ANCHOR_DAMAGED);

	seal.version++;
	pac_sha256(&seal, offsetof(struct pac_seal, digest), &seal.digest);
	CU_ASSERT(pac_seal_parse(&seal, &err) == PAC_E_UNSUPPORTED);
}

#define CHECK_SEAL(field, value, code)                            \
	do {                                                      \
		struct pac_seal seal = g_seal;                    \
		seal.field = (value);                             \
		pac_seal_checksum(&seal);                         \
		CU_ASSERT(pac_seal_parse(&seal, &err) == (code)); \
	} while (0)

static void
test_seal_fields(void)
{
	struct pac_error err;

	CHECK_SEAL(state, PAC_SEAL_FORMATTING, 0);
	CHECK_SEAL(state, PAC_SEAL_JOURNAL_CLOSED, 0);
	CHECK_SEAL(state, 0, PAC_E_ANCHOR_DAMAGED);
	CHECK_SEAL(state, 100, PAC_E_ANCHOR_DAMAGED);
	CHECK_SEAL(sealed.seq, 9, PAC_E_ANCHOR_DAMAGED);
	CHECK_SEAL(sealed.seq, 10, 0);
	CHECK_SEAL(sealed.seq, 10 + PAC_MAX_JOURNAL_BLOCKS, 0);
	CHECK_SEAL(sealed.seq, 11 + PAC_MAX_JOURNAL_BLOCKS, PAC_E_ANCHOR_DAMAGED);
}

static void
test_label_and_ckpt_record_macs(void)
{
	struct pac_hasher *hasher = random_hasher(), *other = random_hasher();
	union {
		struct pac_ckpt_record whole;
		uint8_t covered[offsetof(struct pac_ckpt_record, root_outline)];
	} ckpt_record;
	struct pac_label label;

	ut_random_fill(&label, sizeof(label));
	pac_label_make(&label, (const uint8_t *)"sixteen bytes...", hasher);
	CHECK_EVERY_BYTE_COUNTS(label, pac_label_verify(&label, hasher));
	CU_ASSERT(!pac_label_verify(&label, other));

	ut_random_fill(&ckpt_record, sizeof(ckpt_record));
	pac_ckpt_record_sign(&ckpt_record.whole, hasher);
	CHECK_EVERY_BYTE_COUNTS(ckpt_record.covered,
				pac_ckpt_record_verify(&ckpt_record.whole, hasher));
	CU_ASSERT(!pac_ckpt_record_verify(&ckpt_record.whole, other));
	/* The outline is only a hint, and a checkpoint record of format 1 ends before it. */
	CU_ASSERT(sizeof(ckpt_record.covered) == 288);
	ckpt_record.whole.root_outline = (struct pac_outline){};
	CU_ASSERT(pac_ckpt_record_verify(&ckpt_record.whole, hasher));

	pac_hasher_free(hasher);
	pac_hasher_free(other);
}

/* Whether a page verifies at a position, under a parent that names its hash there or elsewhere. */
static bool
page_verifies(struct pac_hasher *hasher, struct pac_hash_request req,
	      const struct pac_hash *expected)
{
	struct pac_layout layout;

	pac_layout_init(&layout, 1000, 1100, 16, PAC_MAX_FANOUT, true);
	pac_hasher_run(hasher, &req, 1);
	return pac_page_verify(&req, expected ?: &req.hash, &layout);
}

static void
test_page_is_bound_to_its_position(void)
{
	struct pac_hasher *hasher = random_hasher();
	struct pac_hash_request req;
	union pac_page page;

	ut_random_fill(&page, sizeof(page));
	req = pac_page_request(PAC_DOMAIN_TREE, 1, 5, &page);
	pac_hasher_run(hasher, &req, 1);
	CHECK_EVERY_BYTE_COUNTS(page, page_verifies(hasher, req, &req.hash));
	CU_ASSERT(!page_verifies(hasher, pac_page_request(PAC_DOMAIN_BITMAP, 1, 5, &page),
				 &req.hash));
	CU_ASSERT(
		!page_verifies(hasher, pac_page_request(PAC_DOMAIN_TREE, 2, 5, &page), &req.hash));
	CU_ASSERT(
		!page_verifies(hasher, pac_page_request(PAC_DOMAIN_TREE, 1, 6, &page), &req.hash));
	pac_hasher_free(hasher);
}

static void
test_leaf_names_only_pblocks(void)
{
	struct pac_hasher *hasher = random_hasher();
	union pac_page page = {};
	struct pac_hash_request req = pac_page_request(PAC_DOMAIN_TREE, 0, 0, &page);
	struct pac_entry *last = &page.entries[PAC_LEAF_ENTRIES - 1];

	last->pblock = PAC_HEADER_AREA_BLOCKS;
	CU_ASSERT(page_verifies(hasher, req, NULL));
	last->pblock = PAC_HEADER_AREA_BLOCKS - 1;
	CU_ASSERT(!page_verifies(hasher, req, NULL));
	last->pblock = PAC_HEADER_AREA_BLOCKS + 1100;
	CU_ASSERT(!page_verifies(hasher, req, NULL));
	*last = (struct pac_entry){};
	CU_ASSERT(!page_verifies(hasher, req, NULL));
	page.entries[0].pblock = PAC_PBLOCK_LOST;
	CU_ASSERT(page_verifies(hasher, req, NULL));
	*last = (struct pac_entry){ .generation = 1, .pblock = PAC_PBLOCK_LOST };
	CU_ASSERT(!page_verifies(hasher, req, NULL));
	*last = (struct pac_entry){ .generation = 1 };
	CU_ASSERT(!page_verifies(hasher, req, NULL));
	pac_hasher_free(hasher);
}

static void
test_upgrade_remembers_a_rekey_that_kept_the_volume_key(void)
{
	const struct {
		uint32_t revision, growths, key_number, reencrypting;
		bool rewrapped;
	} histories[] = {
		{ 0, 0, 0, 0, false }, { 1, 0, 0, 0, true },  { 1, 1, 0, 0, false },
		{ 1, 0, 1, 1, false }, { 2, 0, 1, 0, false }, { 3, 0, 1, 0, true },
	};

	for (size_t i = 0; i < PAC_COUNTOF(histories); i++) {
		struct pac_header header = {
			.version = 1,
			.revision = histories[i].revision,
			.growths = histories[i].growths,
			.key_number = histories[i].key_number,
			.reencrypting = histories[i].reencrypting,
		};

		CU_ASSERT(pac_header_is_rewrapped(&header) == histories[i].rewrapped);
		pac_header_upgrade(&header);
		header.revision++;
		CU_ASSERT(header.version == PAC_FORMAT_VERSION);
		CU_ASSERT(pac_header_is_rewrapped(&header) == histories[i].rewrapped);
	}
}

UT_SUITE(UT_TEST(test_upgrade_remembers_a_rekey_that_kept_the_volume_key),
	 UT_TEST(test_header_digest), UT_TEST(test_header_fields), UT_TEST(test_seal_digest),
	 UT_TEST(test_seal_fields), UT_TEST(test_label_and_ckpt_record_macs),
	 UT_TEST(test_page_is_bound_to_its_position), UT_TEST(test_leaf_names_only_pblocks));
