/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A page that is verified whole: a leaf, or one above the leaves. branch_fuzz.c decodes those. */

#include "fuzz.h"
#include "engine/ondisk/leaf.h"

static bool
leaf_names_only_pblocks(const union pac_page *page)
{
	static const struct pac_entry zero, lost = { .pblock = PAC_PBLOCK_LOST };

	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i++) {
		if (!fuzz_is_pblock(page->entries[i].pblock) &&
		    memcmp(&page->entries[i], &zero, sizeof(zero)) != 0 &&
		    memcmp(&page->entries[i], &lost, sizeof(lost)) != 0) {
			return false;
		}
	}
	return !pac_is_zero(page, PAC_LEAF_BYTES);
}

static void
check_encrypted(const union pac_page *page, const uint8_t *input, size_t size)
{
	union pac_page stored, leaf;
	struct pac_hash hash = pac_leaf_encrypt(g_fuzz_cipher, size, 0, page, &stored);

	assert(pac_leaf_decrypt(g_fuzz_cipher, &hash, 0, &stored, &leaf, &g_fuzz_layout) ==
	       leaf_names_only_pblocks(page));
	assert(memcmp(&leaf, page, PAC_LEAF_BYTES) == 0);
	fuzz_flip(&stored, sizeof(stored), input, size);
	assert(!pac_leaf_decrypt(g_fuzz_cipher, &hash, 0, &stored, &leaf, &g_fuzz_layout));
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	uint32_t level = size > 0 && input[size - 1] % 8 == 1;
	union pac_page page = {};
	struct pac_hash_request req = pac_page_request(PAC_DOMAIN_TREE, level, 0, &page);
	struct pac_hash parent;
	bool accepted;

	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i += 3) {
		page.entries[i].pblock = g_fuzz_layout.first_pblock;
		page.entries[i + 1].pblock = g_fuzz_layout.first_pblock + g_fuzz_layout.pblocks - 1;
	}
	fuzz_patch(&page, sizeof(page), input, size);
	pac_hasher_run(g_fuzz_hasher, &req, 1);
	parent = req.hash;

	accepted = pac_page_verify(&req, &parent, &g_fuzz_layout);
	assert(accepted == (level > 0 || leaf_names_only_pblocks(&page)));
	assert(accepted || size > 0);
	check_encrypted(&page, input, size);

	fuzz_flip(&page, sizeof(page), input, size);
	pac_hasher_run(g_fuzz_hasher, &req, 1);
	assert(!pac_page_verify(&req, &parent, &g_fuzz_layout));
	return 0;
}
