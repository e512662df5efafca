/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume/ends.h"

#include "engine/volume/volume.h"

#define SECTOR_SIZE 512

void
pac_ends_start(struct pac_ends *ends, enum pac_ends_action action, const uint64_t sizes[PAC_DEVS])
{
	*ends = (struct pac_ends){ .action = action };
	memcpy(ends->sizes, sizes, sizeof(ends->sizes));
}

/* The offset of a block's first sector that is not blank, or the block's size. */
static uint32_t
data_offset(const uint8_t *bytes)
{
	uint32_t at = 0;

	while (at < PAC_BLOCK_SIZE && (bytes[at] == 0 || bytes[at] == 0xff) &&
	       memcmp(bytes + at, bytes + at + 1, SECTOR_SIZE - 1) == 0) {
		at += SECTOR_SIZE;
	}
	return at;
}

static bool
has_magic(const void *buf, const char *magic)
{
	return memcmp(buf, magic, PAC_MAGIC_SIZE) == 0;
}

static bool
block_is_ours(const struct pac_volume *vol, uint64_t block, const void *buf)
{
	const struct pac_header *header = buf;
	const struct pac_label *label = buf;
	const uint8_t *uuid = vol->sb.anchored.uuid;

	if (!vol->anchor.exists) {
		return false;
	}
	if (block == PAC_LABEL_BLOCK && has_magic(buf, PAC_LABEL_MAGIC)) {
		return memcmp(label->uuid, uuid, PAC_UUID_SIZE) == 0;
	}
	return (block == PAC_HEADER_BLOCK(0) || block == PAC_HEADER_BLOCK(1)) &&
	       has_magic(buf, PAC_HEADER_MAGIC) && memcmp(header->uuid, uuid, PAC_UUID_SIZE) == 0;
}

/* A checkpoint record has no uuid, but another volume's would come with that volume's headers. */
static bool
is_first_ckpt_record(const struct pac_volume *vol, uint64_t block, const void *buf)
{
	return vol->anchor.exists && block == PAC_CKPT_RECORD_BLOCK(0) &&
	       has_magic(buf, PAC_CKPT_RECORD_MAGIC);
}

static void
data_note(struct pac_ends *ends, enum pac_dev dev, uint64_t offset)
{
	if (!ends->found || dev < ends->found_dev ||
	    (dev == ends->found_dev && offset < ends->found_offset)) {
		ends->found = true;
		ends->found_dev = dev;
		ends->found_offset = offset;
	}
}

static void
block_cleared(void *arg, uint64_t tag, const void *buf)
{
	struct pac_ends *ends = arg;

	(void)tag, (void)buf;
	ends->in_flight--;
}

/* Whether a header or the label belongs here. A later step overwrites those in any case. */
static bool
block_names_volume(const struct pac_volume *vol, enum pac_dev dev, uint64_t block)
{
	if (dev != vol->sb.layout.meta) {
		return block == PAC_LABEL_BLOCK;
	}
	return block == PAC_HEADER_BLOCK(0) || block == PAC_HEADER_BLOCK(1);
}

/* A block that cannot be read may hold anything. */
static void
block_arrived(void *arg, uint64_t tag, const void *buf)
{
	struct pac_volume *vol = arg;
	uint32_t offset = buf != NULL ? data_offset(buf) : 0;
	enum pac_dev dev = tag % PAC_DEVS;
	uint64_t block = tag / PAC_DEVS;
	struct pac_ends *ends = &vol->stage.ends;

	ends->in_flight--;
	if (offset == PAC_BLOCK_SIZE || (buf != NULL && block_is_ours(vol, block, buf))) {
		return;
	}
	if (ends->action == PAC_ENDS_CLEAR) {
		if (buf == NULL && block_names_volume(vol, dev, block)) {
			return;
		}
		ends->in_flight++;
		pac_disk_write(&vol->disk, dev, block, "", 0, block_cleared, ends, 0);
	} else if (buf == NULL) {
		pac_stop_unreadable(&vol->rt);
	} else if (PAC_MUTATE("format-knows-ckpt-record", !is_first_ckpt_record(vol, block, buf),
			      true)) {
		data_note(ends, dev, block * PAC_BLOCK_SIZE + offset);
	}
}

/* Advance the cursor to a block in an end, if it is not at one. Returns false if none is left. */
static bool
cursor_advance(struct pac_ends *ends, uint64_t end_blocks)
{
	for (; ends->dev < PAC_DEVS; ends->dev++, ends->block = 0) {
		uint64_t size = ends->sizes[ends->dev];

		if (ends->block >= size) {
			continue;
		}
		if (ends->block >= end_blocks && size - ends->block > end_blocks) {
			ends->block = size - end_blocks;
		}
		return true;
	}
	return false;
}

enum pac_step
pac_ends_step(struct pac_volume *vol)
{
	struct pac_ends *ends = &vol->stage.ends;

	while (ends->in_flight < PAC_DISK_READS && !ends->found &&
	       cursor_advance(ends, vol->rt.opts.limits.end_blocks)) {
		ends->in_flight++;
		pac_disk_read(&vol->disk, ends->dev, ends->block, block_arrived, vol,
			      ends->block * PAC_DEVS + ends->dev);
		ends->block++;
	}
	return ends->in_flight > 0 ? PAC_STEP_WAIT : PAC_STEP_DONE;
}

void
pac_ends_write_stubs(struct pac_volume *vol)
{
	uint8_t stub[PAC_HEADER_STUB_SIZE] = PAC_HEADER_MAGIC;

	memcpy(stub + offsetof(struct pac_header, uuid), vol->sb.anchored.uuid, PAC_UUID_SIZE);
	for (int copy = 0; copy < 2; copy++) {
		pac_disk_write(&vol->disk, vol->sb.layout.meta, PAC_HEADER_BLOCK(copy), stub,
			       sizeof(stub), NULL, NULL, 0);
	}
}
