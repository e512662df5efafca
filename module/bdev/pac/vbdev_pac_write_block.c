/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_write_block.h"

#include "spdk/util.h"

/* The bdev's functions, with another submit_request. */
struct write_block {
	struct spdk_bdev_fn_table fn_table;
	const struct spdk_bdev_fn_table *original;
	SLIST_ENTRY(write_block) link;
};

static SLIST_HEAD(, write_block) g_blocks = SLIST_HEAD_INITIALIZER(g_blocks);

static void
submit_unless_write(struct spdk_io_channel *ch, struct spdk_bdev_io *bdev_io)
{
	const struct write_block *block =
		SPDK_CONTAINEROF(bdev_io->bdev->fn_table, struct write_block, fn_table);

	switch (bdev_io->type) {
	case SPDK_BDEV_IO_TYPE_READ:
	case SPDK_BDEV_IO_TYPE_RESET:
	case SPDK_BDEV_IO_TYPE_ABORT:
		block->original->submit_request(ch, bdev_io);
		break;
	default:
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_FAILED);
	}
}

bool
vbdev_pac_write_is_blocked(const struct spdk_bdev *bdev)
{
	return bdev->fn_table->submit_request == submit_unless_write;
}

void
vbdev_pac_write_block(struct spdk_bdev *bdev)
{
	struct write_block *block;

	if (vbdev_pac_write_is_blocked(bdev)) {
		return;
	}
	block = malloc(sizeof(*block));
	if (block == NULL) {
		spdk_bdev_unregister(bdev, NULL, NULL);
		return;
	}
	*block = (struct write_block){ .fn_table = *bdev->fn_table, .original = bdev->fn_table };
	block->fn_table.submit_request = submit_unless_write;
	SLIST_INSERT_HEAD(&g_blocks, block, link);
	/* Other threads may be submitting I/O. */
	__atomic_store_n(&bdev->fn_table, &block->fn_table, __ATOMIC_RELEASE);
}

void
vbdev_pac_write_block_fini(void)
{
	struct write_block *block;

	while ((block = SLIST_FIRST(&g_blocks)) != NULL) {
		SLIST_REMOVE_HEAD(&g_blocks, link);
		free(block);
	}
}
