/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume/destroy.h"

#include "engine/volume/volume.h"

/* Learn the volume's extent. A base may be too small, or be one of two that was given alone. */
static void
owned_learn(struct pac_volume *vol, const struct pac_header *header)
{
	uint64_t *owned = vol->destroyer.owned;
	struct pac_layout layout;
	struct pac_error err;

	/* The anchor record has been verified only if it has the header's uuid. */
	if (!pac_header_is_whole(header) ||
	    memcmp(header->uuid, vol->sb.anchored.uuid, PAC_UUID_SIZE) != 0 ||
	    !pac_hash_equal(&header->digest, &vol->sb.anchored.header_digest) ||
	    pac_header_parse(header, &layout, &err) != 0) {
		return;
	}
	owned[PAC_DEV_DATA] = vol->destroyer.spare_label ? 0 : layout.needs[PAC_DEV_DATA];
	owned[vol->sb.layout.meta] = layout.needs[layout.meta];
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		owned[dev] = PAC_MIN(owned[dev], vol->rt.host.dev_blocks[dev]);
	}
}

/* If no header is whole, the ends are blank already. */
void
pac_destroy_resume(struct pac_volume *vol, const struct pac_header headers[2],
		   const struct pac_label *label)
{
	struct pac_destroyer *destroyer = &vol->destroyer;
	const uint8_t *uuid = vol->sb.anchored.uuid;

	destroyer->spare_headers = memcmp(headers[0].uuid, uuid, PAC_UUID_SIZE) != 0 &&
				   memcmp(headers[1].uuid, uuid, PAC_UUID_SIZE) != 0;
	destroyer->spare_label = memcmp(label->uuid, uuid, PAC_UUID_SIZE) != 0;
	owned_learn(vol, &headers[0]);
	owned_learn(vol, &headers[1]);
	destroyer->resumed = true;
}

static void
anchor_mark(struct pac_volume *vol)
{
	struct pac_seal next = vol->sb.anchored;

	memcpy(vol->destroyer.owned, vol->sb.layout.needs, sizeof(vol->destroyer.owned));
	PAC_OMIT("destroy-marks-first", next.state = PAC_SEAL_DESTROYING);
	pac_anchor_client_store(&vol->anchor, &next);
}

/* On a base of any size, the volume's blocks in the base's end lie in the volume's own end. */
static void
ends_clear(struct pac_volume *vol)
{
	if (PAC_MUTATE("destroy-clears-ends", true, false) &&
	    PAC_MUTATE("destroy-resumes-ends", true, !vol->destroyer.resumed)) {
		pac_ends_start(&vol->stage.ends, PAC_ENDS_CLEAR, vol->destroyer.owned);
	}
}

/* The keys are only in the headers, so this makes the data unreadable too. */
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
		pac_disk_write(&vol->disk, vol->sb.layout.meta, PAC_HEADER_BLOCK(copy), "", 0, NULL,
			       NULL, 0);
	}
	if (vol->sb.layout.meta == PAC_DEV_META && !vol->destroyer.spare_label) {
		pac_disk_write(&vol->disk, PAC_DEV_DATA, PAC_LABEL_BLOCK, "", 0, NULL, NULL, 0);
	}
}

static void
record_remove(struct pac_volume *vol)
{
	pac_anchor_client_remove(&vol->anchor);
}

static bool
is_unmarked(const struct pac_volume *vol)
{
	return !vol->destroyer.resumed;
}

static const struct pac_volume_step g_steps[] = {
	{ "mark the anchor", .then = anchor_mark, .only_if = is_unmarked },
	{ "clear the ends", .write = ends_clear },
	{ "turn the headers into stubs", .write = keys_wipe },
	{ "wipe the stubs", .write = stubs_wipe },
	{ "remove the anchor's record", .then = record_remove },
	{ "wait for the anchor" },
	{ NULL },
};

enum pac_step
pac_destroy_step(struct pac_volume *vol)
{
	return pac_volume_is_idle(vol) ? pac_steps_run(vol, g_steps, &vol->destroyer.cursor) :
					 PAC_STEP_WAIT;
}
