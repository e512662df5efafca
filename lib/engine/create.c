/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Formatting. The anchor says FORMATTING from before the first write until the bases are flushed,
 * so an interrupted format is never taken for a volume, and can be run again.
 */

#include "engine/open.h"

#define FRONT_BYTES (PAC_FRONT_BLOCKS * PAC_BLOCK_SIZE)

#define SIGNATURE(name, offset, magic)                 \
	{                                              \
		name, offset, magic, sizeof(magic) - 1 \
	}

/* What must not be overwritten without force. The more specific come first. */
static const struct {
	const char *name;
	uint32_t offset;
	const char *magic;
	uint32_t length;
} g_signatures[] = {
	SIGNATURE("a bdev_pac volume", PAC_HEADER_BLOCK(0) * PAC_BLOCK_SIZE, PAC_HEADER_MAGIC),
	SIGNATURE("a bdev_pac volume", PAC_HEADER_BLOCK(1) * PAC_BLOCK_SIZE, PAC_HEADER_MAGIC),
	SIGNATURE("a bdev_pac volume's data", PAC_LABEL_BLOCK *PAC_BLOCK_SIZE, PAC_LABEL_MAGIC),
	SIGNATURE("an SPDK blobstore or lvol store", 0, "SPDKBLOB"),
	SIGNATURE("an SPDK raid member", 0, "SPDKRAID"),
	SIGNATURE("a LUKS volume", 0, "LUKS\xba\xbe"),
	SIGNATURE("an XFS file system", 0, "XFSB"),
	SIGNATURE("a qcow2 image", 0, "QFI\xfb"),
	SIGNATURE("a Ceph OSD", 0, "bluestore block device"),
	SIGNATURE("an NTFS file system", 3, "NTFS    "),
	SIGNATURE("a GPT partition table", 512, "EFI PART"),
	SIGNATURE("a GPT partition table", 4096, "EFI PART"),
	SIGNATURE("an LVM physical volume", 512, "LABELONE"),
	SIGNATURE("an F2FS file system", 1024, "\x10\x20\xf5\xf2"),
	SIGNATURE("a swap area", 4086, "SWAPSPACE2"),
	SIGNATURE("a Linux raid member", 0, "\xfc\x4e\x2b\xa9"),
	SIGNATURE("a Linux raid member", 4096, "\xfc\x4e\x2b\xa9"),
	SIGNATURE("an ISO 9660 image", 32769, "CD001"),
	SIGNATURE("a Btrfs file system", 65600, "_BHRfS_M"),
	SIGNATURE("an ext2, ext3 or ext4 file system", 1080, "\x53\xef"),
	SIGNATURE("a partition table or a FAT file system", 510, "\x55\xaa"),
};

static uint8_t *
front_of(const struct pac_volume *vol, enum pac_dev dev)
{
	return vol->opening->fronts + dev * FRONT_BYTES;
}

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
	if (pac_layout_plan(&vol->layout, &vol->opts, vol->host.dev_blocks, &err) != 0) {
		pac_volume_stop(vol, PAC_STATE_FAILED, err.code, "%s", err.message);
		return;
	}
	vol->opening->fronts = malloc(PAC_DEVS * FRONT_BYTES);
	if (vol->opening->fronts == NULL) {
		pac_volume_stop_no_memory(vol);
		return;
	}
	for (enum pac_dev dev = 0; dev <= vol->layout.meta; dev++) {
		for (uint32_t block = 0; block < PAC_FRONT_BLOCKS; block++) {
			pac_disk_load(vol, dev, block, front_of(vol, dev) + block * PAC_BLOCK_SIZE,
				      PAC_BLOCK_SIZE);
		}
	}
}

/* Whether a signature is of what an interrupted format, under this anchor, has written. */
static bool
signature_is_ours(const struct pac_volume *vol, const uint8_t *found)
{
	size_t uuid_at;

	if (memcmp(found, PAC_HEADER_MAGIC, PAC_MAGIC_SIZE) == 0) {
		uuid_at = offsetof(struct pac_header, uuid);
	} else if (memcmp(found, PAC_LABEL_MAGIC, PAC_MAGIC_SIZE) == 0) {
		uuid_at = offsetof(struct pac_label, uuid);
	} else {
		return false;
	}
	return vol->swap.exists && memcmp(found + uuid_at, vol->anchored.uuid, PAC_UUID_SIZE) == 0;
}

static bool
fronts_are_blank(struct pac_volume *vol)
{
	for (enum pac_dev dev = 0; dev <= vol->layout.meta; dev++) {
		for (size_t i = 0; i < PAC_COUNTOF(g_signatures); i++) {
			const uint8_t *found = front_of(vol, dev) + g_signatures[i].offset;

			if (memcmp(found, g_signatures[i].magic, g_signatures[i].length) == 0 &&
			    !signature_is_ours(vol, found)) {
				pac_volume_stop(
					vol, PAC_STATE_FAILED, PAC_E_BASE_NOT_BLANK,
					"the %s bdev holds %s: check its name, or add force to "
					"destroy what is on it",
					dev == PAC_DEV_META ? "metadata" : "base",
					g_signatures[i].name);
				return false;
			}
		}
	}
	return true;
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
format_claim(struct pac_volume *vol)
{
	struct pac_seal seal = { .state = PAC_SEAL_FORMATTING };

	if ((!vol->opts.force && !fronts_are_blank(vol)) || !header_make(vol)) {
		return;
	}
	memcpy(seal.uuid, vol->header.uuid, PAC_UUID_SIZE);
	seal.header_digest = vol->header.digest;
	pac_random(vol, seal.owner, sizeof(seal.owner));
	pac_random(vol, &seal.sealed.chain, sizeof(seal.sealed.chain));
	seal.checkpoint.cut = seal.sealed;
	pac_swap_start(vol, &seal);
}

/* An empty tree and empty maps have zero hashes and no pages, so the fronts are all there is. */
static void
format_write(struct pac_volume *vol)
{
	struct pac_label label;
	uint8_t *front = front_of(vol, vol->layout.meta);

	memset(vol->opening->fronts, 0, PAC_DEVS * FRONT_BYTES);
	if (vol->layout.meta == PAC_DEV_META) {
		pac_label_make(&label, vol->header.uuid, vol->tree_hasher);
		memcpy(front_of(vol, PAC_DEV_DATA) + PAC_LABEL_BLOCK * PAC_BLOCK_SIZE, &label,
		       sizeof(label));
	}
	for (int copy = 0; copy < 2; copy++) {
		memcpy(front + PAC_HEADER_BLOCK(copy) * PAC_BLOCK_SIZE, &vol->header,
		       PAC_BLOCK_SIZE);
	}

	for (enum pac_dev dev = 0; dev <= vol->layout.meta; dev++) {
		for (uint32_t block = 0; block < PAC_FRONT_BLOCKS; block++) {
			if (dev == vol->layout.meta && block == PAC_MARKER_BLOCK(0)) {
				pac_checkpoint_mark(vol, &vol->anchored.checkpoint);
			} else {
				pac_disk_write(vol, dev, block,
					       front_of(vol, dev) + block * PAC_BLOCK_SIZE,
					       PAC_BLOCK_SIZE, NULL, NULL);
			}
		}
	}
}

static void
format_commit(struct pac_volume *vol)
{
	struct pac_seal seal = vol->anchored;

	seal.state = PAC_SEAL_READY;
	pac_swap_start(vol, &seal);
}

void
pac_create_step(struct pac_volume *vol)
{
	switch (vol->opening->state) {
	case PAC_OPEN_FORMAT_PLAN:
		format_plan(vol);
		break;
	case PAC_OPEN_FORMAT_CLAIM:
		format_claim(vol);
		break;
	case PAC_OPEN_FORMAT_WRITE:
		format_write(vol);
		break;
	case PAC_OPEN_FORMAT_FLUSH:
		pac_disk_flush(vol);
		break;
	default:
		format_commit(vol);
	}
}
