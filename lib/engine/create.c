/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Formatting. The anchor says FORMATTING from before the first write until the bases are flushed,
 * so an interrupted format is never taken for a volume, and can be run again.
 */

#include "engine/footprint.h"
#include "engine/open.h"

static void
format_plan(struct pac_volume *vol)
{
	struct pac_error err;

	if (vol->swap.exists && vol->anchored.state != PAC_SEAL_FORMATTING) {
		pac_volume_stop(
			vol, PAC_STATE_FAILED, PAC_E_ANCHOR_TAKEN,
			"the anchor already belongs to a volume, which formatting would destroy: "
			"leave out format to open it, or name a new anchor");
		return;
	}
	if (pac_layout_plan(&vol->layout, &vol->opts, vol->host.dev_blocks, &err) != 0 ||
	    pac_footprint_check(&vol->layout, &vol->opts, &vol->host, &err) != 0) {
		pac_volume_stop(vol, PAC_STATE_FAILED, err.code, "%s", err.message);
		return;
	}
	if (!vol->opts.force) {
		pac_ends_start(&vol->opening->stage.ends, PAC_ENDS_CHECK, vol->host.dev_blocks);
	}
}

static enum pac_step
ends_check(struct pac_volume *vol)
{
	struct pac_ends *ends = &vol->opening->stage.ends;
	enum pac_step step = pac_ends_step(vol, ends);

	if (step == PAC_STEP_DONE && ends->found) {
		PAC_REFUSE(vol, PAC_E_BASE_NOT_BLANK,
			   "the %s bdev is not blank: it holds data in the sector at byte %" PRIu64
			   "; check its name, or add force to destroy what is on it",
			   ends->found_dev == PAC_DEV_META ? "metadata" : "base",
			   ends->found_offset);
	}
	return step;
}

static void
uuid_choose(const struct pac_volume *vol, uint8_t uuid[PAC_UUID_SIZE])
{
	if (!pac_is_zero(vol->opts.uuid, PAC_UUID_SIZE)) {
		memcpy(uuid, vol->opts.uuid, PAC_UUID_SIZE);
	} else if (vol->swap.exists) {
		/* So that the traces of every interrupted try can be recognised. */
		memcpy(uuid, vol->anchored.uuid, PAC_UUID_SIZE);
	} else {
		/* Version 4, variant 1. */
		pac_random(vol, uuid, PAC_UUID_SIZE);
		uuid[6] = (uuid[6] & 0x0f) | 0x40;
		uuid[8] = (uuid[8] & 0x3f) | 0x80;
	}
}

static bool
header_make(struct pac_volume *vol)
{
	struct pac_header *header = &vol->header;

	*header = (struct pac_header){
		.version = vol->opts.limits.format_version,
		.features = vol->layout.meta == PAC_DEV_META ? PAC_FEATURE_TWO_BASES : 0,
		.blocks = vol->layout.blocks,
		.places = vol->layout.places,
		.journal_blocks = vol->layout.journal_blocks,
		.block_size = vol->opts.block_size ? vol->opts.block_size : PAC_BLOCK_SIZE,
		.cipher = vol->opts.cipher ? vol->opts.cipher : PAC_CIPHER_AES_256_GCM,
		.tree = pac_options_tree(&vol->opts),
		.arity = pac_options_arity(&vol->opts),
		.generation_shift = vol->opts.limits.generation_shift,
		.spare_percent = vol->opts.spare_percent,
	};
	uuid_choose(vol, header->uuid);
	memcpy(vol->keys->uuid, header->uuid, PAC_UUID_SIZE);
	/* Finishing a destroy may have unwrapped the keys of the volume before. */
	vol->keys->number = 0;
	vol->keys->has_previous = false;
	memset(&vol->keys->kept, 0, sizeof(vol->keys->kept));
	pac_random(vol, vol->keys->volume, PAC_KEY_SIZE);
	pac_random(vol, vol->keys->kept.lasting, PAC_KEY_SIZE);
	if (pac_rekey_store(vol, vol->keys, header, true) != 0) {
		pac_volume_stop_no_memory(vol);
		return false;
	}
	pac_header_sign(header);
	pac_volume_equip(vol);
	return pac_volume_writes(vol);
}

static void
format_prepare(struct pac_volume *vol)
{
	if (header_make(vol)) {
		pac_owner_accept(vol);
	}
	if (pac_volume_writes(vol)) {
		pac_owner_fence(vol);
	}
}

static void
format_claim(struct pac_volume *vol)
{
	struct pac_seal seal = { .version = vol->header.version,
				 .state = PAC_MUTATE("format-claims-first", PAC_SEAL_FORMATTING,
						     PAC_SEAL_READY) };

	memcpy(seal.uuid, vol->header.uuid, PAC_UUID_SIZE);
	seal.header_digest = vol->header.digest;
	pac_random(vol, &seal.sealed.chain, sizeof(seal.sealed.chain));
	seal.checkpoint.cut = seal.sealed;
	pac_owner_claim(vol, &seal);
}

static void
ends_clear(struct pac_volume *vol)
{
	pac_ends_start(&vol->opening->stage.ends, PAC_ENDS_CLEAR, vol->host.dev_blocks);
}

/* An empty tree and empty maps have zero hashes and no pages, so this is all there is. */
static void
format_write(struct pac_volume *vol)
{
	for (int copy = 0; copy < 2; copy++) {
		pac_disk_write(vol, vol->layout.meta, PAC_HEADER_BLOCK(copy), &vol->header,
			       PAC_BLOCK_SIZE, NULL, NULL);
	}
	pac_checkpoint_mark(vol, &vol->anchored.checkpoint);
	if (vol->layout.meta == PAC_DEV_META) {
		pac_label_write(vol, NULL, NULL);
	}
}

static void
format_commit(struct pac_volume *vol)
{
	struct pac_seal seal = vol->anchored;

	seal.state = PAC_SEAL_READY;
	pac_swap_start(vol, &seal);
}

enum pac_step
pac_create_step(struct pac_volume *vol)
{
	struct pac_stage *stage = &vol->opening->stage;

	if (!pac_disk_idle(&vol->disk) || vol->swap.state != PAC_SWAP_IDLE) {
		return PAC_STEP_WAIT;
	}
	switch (vol->opening->state) {
	case PAC_OPEN_FORMAT_PLAN:
		format_plan(vol);
		break;
	case PAC_OPEN_FORMAT_CHECK:
		return ends_check(vol);
	case PAC_OPEN_FORMAT_PREPARE:
		format_prepare(vol);
		break;
	case PAC_OPEN_FORMAT_CLAIM:
		format_claim(vol);
		break;
	case PAC_OPEN_FORMAT_CLEAR:
		return vol->opts.force ? pac_stage_step(vol, stage, ends_clear) : PAC_STEP_DONE;
	case PAC_OPEN_FORMAT_STUBS:
		return PAC_MUTATE("format-stubs-first",
				  pac_stage_step(vol, stage, pac_ends_write_stubs), PAC_STEP_DONE);
	case PAC_OPEN_FORMAT_WRITE:
		return pac_stage_step(vol, stage, format_write);
	default:
		format_commit(vol);
	}
	return PAC_STEP_DONE;
}
