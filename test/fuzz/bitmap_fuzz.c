/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A stored bitmap, such as the slot bitmap, read by the loader that opens a volume. */

#include "fuzz.h"
#include "engine/device/outage.h"
#include "engine/merkle/bitmap.h"
#include "engine/runtime/runtime.h"

/* A root over two pages of bits. */
#define ROOT  2
#define PAGES 3

static struct pac_runtime g_rt;
static struct pac_superblock g_sb;
static struct pac_outage g_outage;
static struct pac_disk g_disk = { .rt = &g_rt, .sb = &g_sb, .outage = &g_outage };

/* The bitmap as it was hashed, its blocks on the base, and the reads that are outstanding. */
static union pac_page g_pages[PAGES];
static union pac_page g_blocks[2 * PAGES];
static struct pac_dev_io *g_reads;

static const struct pac_shape *const g_shape = &g_sb.layout.bitmaps[PAC_BITMAP_SLOTS];

static void
host_submit(void *ctx, struct pac_dev_io *io)
{
	(void)ctx;
	assert(io->type == PAC_DEV_READ && io->count == 1);
	assert(io->block - g_shape->regions[0].start < PAC_COUNTOF(g_blocks));
	io->host_next = g_reads;
	g_reads = io;
}

static void *
host_dma_alloc(void *ctx, size_t size)
{
	(void)ctx;
	return aligned_alloc(PAC_BLOCK_SIZE, size);
}

static void
disk_set_up(void)
{
	static const struct pac_host_ops ops = { .submit = host_submit,
						 .dma_alloc = host_dma_alloc };
	uint64_t blocks = (uint64_t)PAC_BITMAP_BITS * PAC_LEAF_ENTRIES;
	bool ok;

	pac_runtime_init(&g_rt, &(struct pac_host){ .ops = &ops }, &(struct pac_options){}, &g_sb);
	g_rt.phase = PAC_PHASE_OPEN;
	g_sb.tree_hasher = g_fuzz_hasher;
	pac_layout_init(&g_sb.layout, blocks, blocks + 1, 16, PAC_MAX_FANOUT, false);
	ok = pac_disk_init(&g_disk);
	assert(ok && pac_shape_pages(g_shape) == PAGES);
}

/* Put a page in a slot, and return its block. A zero hash stays, and stands for a zero page. */
static union pac_page *
page_store(uint64_t page, bool slot, struct pac_hash *hash)
{
	union pac_page *block =
		&g_blocks[pac_shape_block(g_shape, page, slot) - g_shape->regions[0].start];
	struct pac_hash_request req = pac_page_request(PAC_DOMAIN_BITMAP + PAC_BITMAP_SLOTS,
						       page == ROOT, page % ROOT, &g_pages[page]);

	if (pac_hash_is_zero(hash)) {
		memset(&g_pages[page], 0, PAC_BLOCK_SIZE);
		return NULL;
	}
	pac_hasher_run(g_fuzz_hasher, &req, 1);
	*hash = req.hash;
	*block = g_pages[page];
	return block;
}

/* Hash the patched bitmap. stored[i] becomes the block of page i, or NULL if it needs none. */
static void
bitmap_store(const uint8_t *input, size_t size, bool root_slot, union pac_page *stored[PAGES])
{
	struct pac_checkpoint *checkpoint = &g_sb.anchored.checkpoint;
	union pac_page *root = &g_pages[ROOT];

	memset(g_blocks, 0xa5, sizeof(g_blocks));
	memset(g_pages, 0, sizeof(g_pages));
	root->bitmap.children[0].bytes[0] = 1;
	fuzz_patch(root, sizeof(*root), input, size);
	fuzz_patch(root->bitmap.slots, sizeof(root->bitmap.slots), input, size / 2);
	for (uint64_t page = 0; page < ROOT; page++) {
		fuzz_patch(&g_pages[page], PAC_BLOCK_SIZE, input, size >> page);
		stored[page] = page_store(page, root->bitmap.slots[0] >> page & 1,
					  &root->bitmap.children[page]);
	}

	checkpoint->bitmap_slots = (uint64_t)root_slot << PAC_BITMAP_SLOTS;
	checkpoint->bitmap_roots[PAC_BITMAP_SLOTS] = (struct pac_hash){ { 1 } };
	stored[ROOT] = page_store(ROOT, root_slot, &checkpoint->bitmap_roots[PAC_BITMAP_SLOTS]);
}

static void
bitmap_load(struct pac_bitmap *bitmap)
{
	g_rt.state = PAC_STATE_OPENING;
	while (g_rt.state == PAC_STATE_OPENING && pac_bitmap_load(bitmap) != PAC_STEP_DONE) {
		assert(g_reads != NULL);
		while (g_reads != NULL) {
			struct pac_dev_io *io = g_reads;

			g_reads = io->host_next;
			memcpy(io->iov->iov_base, &g_blocks[io->block - g_shape->regions[0].start],
			       PAC_BLOCK_SIZE);
			io->done(io, 0);
		}
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	/* The last byte chooses the root's slot, and a page to alter once it is hashed, or none. */
	uint8_t choice = size > 0 ? input[size - 1] : 0;
	union pac_page *stored[PAGES], *altered;
	struct pac_bitmap bitmap;
	bool ok;

	if (g_rt.host.ops == NULL) {
		disk_set_up();
	}
	bitmap_store(input, size, choice & 1, stored);
	altered = choice & 2 ? stored[choice / 4 % PAGES] : NULL;
	if (altered != NULL) {
		fuzz_flip(altered, PAC_BLOCK_SIZE, input, size);
	}

	ok = pac_bitmap_init(&bitmap, PAC_BITMAP_SLOTS, &g_sb.layout, &g_disk);
	assert(ok);
	bitmap_load(&bitmap);
	if (altered != NULL) {
		uint64_t page = choice / 4 % PAGES;

		assert(bitmap.damaged && pac_bitset_has(&bitmap.lost, page));
		assert(pac_is_zero(&bitmap.pages[page], PAC_BLOCK_SIZE));
	} else {
		assert(!bitmap.damaged);
		assert(memcmp(bitmap.pages, g_pages, sizeof(g_pages)) == 0);
	}
	pac_bitmap_fini(&bitmap);
	return 0;
}
