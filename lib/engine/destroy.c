/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

/* The base may be too small for the layout, or be one of two that was given alone. */
static void
owned_learn(struct pac_volume *vol, const struct pac_header *header)
{
	uint64_t *owned = vol->destroyer.owned;
	struct pac_layout layout;
	struct pac_error err;

	/* Only a record with the header's uuid has been verified. */
	if (!pac_header_is_whole(header) ||
	    memcmp(header->uuid, vol->anchored.uuid, PAC_UUID_SIZE) != 0 ||
	    !pac_hash_equal(&header->digest, &vol->anchored.header_digest) ||
	    pac_header_parse(header, &layout, &err) != 0) {
		return;
	}
	owned[PAC_DEV_DATA] = vol->destroyer.spare_label ? 0 : layout.needs[PAC_DEV_DATA];
	owned[vol->layout.meta] = layout.needs[layout.meta];
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		owned[dev] = PAC_MIN(owned[dev], vol->host.dev_blocks[dev]);
	}
}

/* If no header is whole, the ends are blank already. */
void
pac_destroy_resume(struct pac_volume *vol, const struct pac_header headers[2],
		   const struct pac_label *label)
{
	struct pac_destroyer *destroyer = &vol->destroyer;
	const uint8_t *uuid = vol->anchored.uuid;

	destroyer->spare_headers = memcmp(headers[0].uuid, uuid, PAC_UUID_SIZE) != 0 &&
				   memcmp(headers[1].uuid, uuid, PAC_UUID_SIZE) != 0;
	destroyer->spare_label = memcmp(label->uuid, uuid, PAC_UUID_SIZE) != 0;
	owned_learn(vol, &headers[0]);
	owned_learn(vol, &headers[1]);
	destroyer->state = PAC_MUTATE("destroy-resumes-ends", PAC_DESTROY_ENDS, PAC_DESTROY_KEYS);
}

static void
anchor_mark(struct pac_volume *vol)
{
	struct pac_seal next = vol->anchored;

	memcpy(vol->destroyer.owned, vol->layout.needs, sizeof(vol->destroyer.owned));
	PAC_OMIT("destroy-marks-first", next.state = PAC_SEAL_DESTROYING);
	pac_swap_start(vol, &next);
}

/* However much larger a base is, the volume's part of its end lies in the volume's own end. */
static void
ends_clear(struct pac_volume *vol)
{
	pac_ends_start(&vol->destroyer.stage.ends, PAC_ENDS_CLEAR, vol->destroyer.owned);
}

static void
block_wipe(struct pac_volume *vol, enum pac_dev dev, uint64_t block)
{
	pac_disk_write(vol, dev, block, "", 0, NULL, NULL);
}

/* The keys are in the headers and nowhere else, so this ends the data too. */
static void
keys_wipe(struct pac_volume *vol)
{
	if (!vol->destroyer.spare_headers) {
		PAC_OMIT("destroy-stubs-first", pac_ends_write_stubs(vol));
	}
}

static void
stubs_wipe(struct pac_volume *vol)
{
	for (int copy = 0; copy < 2 && !vol->destroyer.spare_headers; copy++) {
		block_wipe(vol, vol->layout.meta, PAC_HEADER_BLOCK(copy));
	}
	if (vol->layout.meta == PAC_DEV_META && !vol->destroyer.spare_label) {
		block_wipe(vol, PAC_DEV_DATA, PAC_LABEL_BLOCK);
	}
}

enum pac_step
pac_destroy_step(struct pac_volume *vol)
{
	struct pac_destroyer *destroyer = &vol->destroyer;
	enum pac_step step = PAC_STEP_DONE;

	if (!pac_disk_idle(&vol->disk) || vol->swap.state != PAC_SWAP_IDLE) {
		return PAC_STEP_WAIT;
	}
	switch (destroyer->state) {
	case PAC_DESTROY_MARK:
		anchor_mark(vol);
		break;
	case PAC_DESTROY_ENDS:
		PAC_OMIT("destroy-clears-ends",
			 step = pac_stage_step(vol, &destroyer->stage, ends_clear));
		break;
	case PAC_DESTROY_KEYS:
		step = pac_stage_step(vol, &destroyer->stage, keys_wipe);
		break;
	case PAC_DESTROY_STUBS:
		step = pac_stage_step(vol, &destroyer->stage, stubs_wipe);
		break;
	case PAC_DESTROY_REMOVE:
		pac_swap_remove(vol);
		break;
	case PAC_DESTROY_DONE:
		return PAC_STEP_DONE;
	}
	if (step != PAC_STEP_DONE) {
		return step;
	}
	destroyer->state++;
	return PAC_STEP_AGAIN;
}
