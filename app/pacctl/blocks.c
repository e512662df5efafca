/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "blocks.h"

#include "progress.h"
#include "report.h"

#include <fcntl.h>
#include <inttypes.h>

#define COPY_BLOCKS 1024

static void
block_add(void *arg, enum pac_dev dev, uint64_t block)
{
	struct ctl_blocks *blocks = arg;

	blocks->count += pac_bitset_add(&blocks->sets[dev], block);
}

static int
list_watch(const struct pac_inventory *inventory, struct pac_error *err)
{
	ctl_progress_show("scan", inventory->position,
			  pac_inventory_layout(inventory->state->vol)->blocks);
	return ctl_interrupt_check(err);
}

int
ctl_blocks_list(struct ctl_blocks *blocks, const struct pac_source *source,
		const struct pac_source *earlier, struct pac_error *err)
{
	const struct pac_layout *layout = pac_inventory_layout(source->vol);

	*blocks = (struct ctl_blocks){ .found = { .state = source,
						  .earlier = earlier,
						  .list = block_add,
						  .watch = list_watch,
						  .arg = blocks } };
	for (enum pac_dev dev = 0; dev < PAC_DEVS; dev++) {
		if (!pac_bitset_init(&blocks->sets[dev], layout->needs[dev] ?: 1)) {
			return pac_error_set(err, PAC_E_NO_MEMORY, "out of memory");
		}
	}
	if (pac_inventory_make_area(source, &blocks->area, err) != 0) {
		return err->code;
	}
	for (uint32_t i = 0; i < blocks->area.count; i++) {
		block_add(blocks, blocks->area.blocks[i].dev, blocks->area.blocks[i].block);
	}
	return pac_inventory_take(&blocks->found, err);
}

void
ctl_blocks_free(struct ctl_blocks *blocks)
{
	for (enum pac_dev dev = 0; dev < PAC_DEVS; dev++) {
		pac_bitset_fini(&blocks->sets[dev]);
	}
	*blocks = (struct ctl_blocks){};
}

/* How many of the blocks, from the first on, are neighbours. */
static size_t
run_length(const uint64_t *blocks, size_t count)
{
	size_t length = 1;

	while (length < count && blocks[length] == blocks[0] + length) {
		length++;
	}
	return length;
}

int
ctl_blocks_copy(const struct ctl_blocks *blocks, const struct pac_source *source, enum pac_dev dev,
		ctl_put_fn put, void *arg, struct pac_error *err)
{
	uint8_t *buf = ctl_must(malloc((size_t)COPY_BLOCKS * PAC_BLOCK_SIZE));
	uint64_t next = pac_bitset_next(&blocks->sets[dev], PAC_HEADER_AREA_BLOCKS);
	uint64_t batch[COPY_BLOCKS], done = 0;
	int rc = 0;

	while (rc == 0 && next != PAC_BITSET_END) {
		size_t count = 0;

		for (; count < COPY_BLOCKS && next != PAC_BITSET_END;
		     next = pac_bitset_next(&blocks->sets[dev], next + 1)) {
			batch[count++] = next;
		}
		/* The metadata base's share is too small for a bar of its own. */
		if (dev == PAC_DEV_DATA) {
			ctl_progress_show("copy", done, blocks->count);
		}
		done += count;
		rc = ctl_interrupt_check(err) ?:
			     source->gather(source->ctx, dev, batch, count, buf, err);
		for (size_t i = 0, run; rc == 0 && i < count; i += run) {
			run = run_length(&batch[i], count - i);
			rc = put(arg, dev, batch[i], buf + i * PAC_BLOCK_SIZE, run, err);
		}
	}
	free(buf);
	return rc;
}

static int
verify_watch(const struct pac_inventory *inventory, struct pac_error *err)
{
	const struct ctl_blocks *blocks = inventory->arg;
	uint64_t total = PAC_MAX(blocks->found.data_blocks, inventory->verified_blocks);

	ctl_progress_show("verify", inventory->verified_blocks, total ?: 1);
	return ctl_interrupt_check(err);
}

int
ctl_blocks_verify(const struct ctl_blocks *blocks, const struct pac_source *source,
		  struct pac_error *err)
{
	struct pac_inventory inventory = { .state = source,
					   .earlier = blocks->found.earlier,
					   .verifies_data = true,
					   .watch = verify_watch,
					   .arg = (void *)blocks };

	return pac_inventory_take(&inventory, err);
}

int
ctl_blocks_verify_area(const struct ctl_blocks *blocks, const struct pac_source *source,
		       struct pac_error *err)
{
	const struct pac_header_area *area = &blocks->area;
	uint8_t stored[PAC_BLOCK_SIZE];

	for (uint32_t i = 0; i < area->count; i++) {
		if (source->gather(source->ctx, area->blocks[i].dev, &area->blocks[i].block, 1,
				   stored, err) != 0) {
			return err->code;
		}
		if (memcmp(stored, area->blocks[i].bytes, sizeof(stored)) != 0) {
			return pac_error_set(err, PAC_E_BAD_PAGE,
					     "sector %" PRIu64
					     " of the header area is not what was written",
					     area->blocks[i].block);
		}
	}
	return 0;
}

int
ctl_gather(ctl_get_fn get, void *ctx, enum pac_dev dev, const uint64_t *blocks, size_t count,
	   void *buf, struct pac_error *err)
{
	for (int reads = run_length(blocks, count) == count; reads < 2; reads++) {
		for (size_t i = 0, run; i < count; i += run) {
			run = run_length(&blocks[i], count - i);
			if (get(ctx, dev, blocks[i],
				reads ? (uint8_t *)buf + i * PAC_BLOCK_SIZE : NULL, run,
				err) != 0) {
				return err->code;
			}
		}
	}
	return 0;
}

static int
base_get(void *ctx, enum pac_dev dev, uint64_t block, void *buf, size_t count,
	 struct pac_error *err)
{
	const struct pac_posix_device *base = (const struct pac_posix_device *)ctx + dev;
	const struct iovec iov = { buf, count * PAC_BLOCK_SIZE };
	int rc;

	if (buf == NULL) {
		posix_fadvise(base->fd, block * PAC_BLOCK_SIZE, iov.iov_len, POSIX_FADV_WILLNEED);
		return 0;
	}
	rc = pac_posix_device_transfer(base, false, &iov, 1, block * PAC_BLOCK_SIZE);
	if (rc != 0) {
		return pac_error_set(err, PAC_E_IO, "cannot read '%s' at byte %" PRIu64 ": %s",
				     base->path, block * PAC_BLOCK_SIZE, strerror(-rc));
	}
	return 0;
}

int
ctl_gather_bases(void *ctx, enum pac_dev dev, const uint64_t *blocks, size_t count, void *buf,
		 struct pac_error *err)
{
	return ctl_gather(base_get, ctx, dev, blocks, count, buf, err);
}
