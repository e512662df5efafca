/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/ondisk/format.h"

#include "engine/ondisk/branch.h"

static bool
version_is_known(uint32_t version)
{
	return version >= 1 && version <= PAC_FORMAT_VERSION;
}

void
pac_header_checksum(struct pac_header *header)
{
	memcpy(header->magic, PAC_HEADER_MAGIC, PAC_MAGIC_SIZE);
	header->version = header->version ?: PAC_FORMAT_VERSION;
	pac_sha256(header, offsetof(struct pac_header, digest), &header->digest);
}

bool
pac_header_is_whole(const struct pac_header *header)
{
	struct pac_hash digest;

	pac_sha256(header, offsetof(struct pac_header, digest), &digest);
	return memcmp(header->magic, PAC_HEADER_MAGIC, PAC_MAGIC_SIZE) == 0 &&
	       pac_hash_equal(&digest, &header->digest);
}

/* The header may not have been checked, so its count is limited here. */
bool
pac_header_has_ancestor(const struct pac_header *header, const uint8_t uuid[PAC_UUID_SIZE])
{
	for (uint32_t i = 0; i < PAC_MIN(header->ancestors, PAC_MAX_ANCESTORS); i++) {
		if (memcmp(header->lineage.ancestors[i].uuid, uuid, PAC_UUID_SIZE) == 0) {
			return true;
		}
	}
	return false;
}

static bool
header_follows(const struct pac_header *header, const struct pac_header *before)
{
	return header->revision == before->revision + 1 &&
	       (memcmp(header->uuid, before->uuid, PAC_UUID_SIZE) == 0 ||
		pac_header_has_ancestor(header, before->uuid));
}

bool
pac_header_is_neighbour(const struct pac_header *header, const struct pac_header *other)
{
	return pac_header_is_whole(header) &&
	       (header_follows(header, other) || header_follows(other, header));
}

bool
pac_header_is_rewrapped(const struct pac_header *header)
{
	if (header->version >= 2) {
		return header->rewrapped;
	}
	/* Format 1 has only revisions to go by: a growth takes one, a whole re-encryption two. */
	return header->revision + (header->reencrypting != 0) >
	       header->growths + 2ULL * header->key_number;
}

void
pac_header_upgrade(struct pac_header *header)
{
	if (header->version < 2) {
		PAC_OMIT("upgrade-keeps-secret", header->secret_from = header->key_number + 1);
		header->rewrapped = pac_header_is_rewrapped(header);
		header->leaves = pac_default_leaves(header->tree, header->arity);
		header->converting = 1;
	}
	header->version = PAC_FORMAT_VERSION;
}

/* Whether a size is within the limits, and larger than the one before it. */
static bool
size_is_valid(const struct pac_size *size, const struct pac_size *before)
{
	return size->blocks > before->blocks && size->blocks <= PAC_MAX_BLOCKS &&
	       size->pblocks > PAC_MAX(size->blocks, before->pblocks) &&
	       size->pblocks <= 2 * PAC_MAX_BLOCKS && size->journal_blocks >= 2 &&
	       size->journal_blocks <= PAC_MAX_JOURNAL_BLOCKS;
}

static bool
layout_build(const struct pac_header *header, uint32_t fanout, struct pac_layout *layout)
{
	const struct pac_size last = { header->blocks, header->pblocks, header->journal_blocks, 0 };
	struct pac_size before = { 0 };

	for (uint32_t i = 0; i <= header->growths; i++) {
		const struct pac_size *size = i < header->growths ? &header->earlier[i] : &last;

		if (!size_is_valid(size, &before)) {
			return false;
		}
		if (i == 0) {
			pac_layout_init(layout, size->blocks, size->pblocks, size->journal_blocks,
					fanout, header->features & PAC_FEATURE_TWO_BASES);
		} else {
			pac_layout_extend(layout, size);
		}
		before = *size;
	}
	return true;
}

int
pac_header_parse(const struct pac_header *header, struct pac_layout *layout, struct pac_error *err)
{
	const struct pac_tree_kind *kind = pac_tree_kind(header->tree);
	uint32_t fanout = kind != NULL ? kind->fanout(header->arity) : 0;

	if (!version_is_known(header->version) || (header->features & ~PAC_FEATURE_TWO_BASES) ||
	    header->cipher < PAC_CIPHER_AES_256_GCM || header->cipher > PAC_CIPHER_NONE ||
	    fanout == 0 || pac_header_leaves(header) < PAC_LEAVES_AES_GCM ||
	    pac_header_leaves(header) > PAC_LEAVES_SHA_256) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"the volume's format (version %u, features %#x, cipher %u, tree %u, "
			"arity %u, leaves %u) is unknown to this bdev_pac: open it with a later "
			"release",
			header->version, header->features, header->cipher, header->tree,
			header->arity, header->leaves);
	}
	if (!pac_block_size_valid(header->block_size) || header->generation_shift < 4 ||
	    header->generation_shift > 32 || header->spare_percent > 100 ||
	    header->growths > (header->ancestors > 0 ? PAC_MAX_CLONE_GROWTHS : PAC_MAX_GROWTHS) ||
	    header->ancestors > PAC_MAX_ANCESTORS || header->key_table.count > PAC_MAX_KEYS ||
	    !layout_build(header, fanout, layout)) {
		return pac_error_set(err, PAC_E_HEADER,
				     "the volume's header has impossible sizes: restore the base "
				     "and its anchor from a backup");
	}
	return 0;
}

void
pac_seal_checksum(struct pac_seal *seal)
{
	memcpy(seal->magic, PAC_SEAL_MAGIC, PAC_MAGIC_SIZE);
	seal->version = seal->version ?: PAC_FORMAT_VERSION;
	pac_sha256(seal, offsetof(struct pac_seal, digest), &seal->digest);
}

void
pac_seal_snapshot(const struct pac_seal *seal, struct pac_seal *snapshot)
{
	*snapshot = (struct pac_seal){
		.version = seal->version,
		.state = PAC_SEAL_SNAPSHOT,
		.counter = seal->counter,
		.nonces = seal->nonces,
		.header_digest = seal->header_digest,
		.checkpoint = seal->checkpoint,
		.sealed = seal->sealed,
		.header_revision = seal->header_revision,
		.high_water = seal->high_water,
	};
	memcpy(snapshot->uuid, seal->uuid, PAC_UUID_SIZE);
	pac_seal_checksum(snapshot);
}

void
pac_seal_describe(const struct pac_seal *seal, struct pac_info *info)
{
	info->snapshot = seal->state == PAC_SEAL_SNAPSHOT;
	if (info->snapshot) {
		memcpy(info->snapshot_id, &seal->digest, sizeof(info->snapshot_id));
	}
}

int
pac_seal_parse(const struct pac_seal *seal, struct pac_error *err)
{
	uint32_t state = seal->state & ~PAC_SEAL_MOVING;
	struct pac_hash digest;
	bool whole;

	pac_sha256(seal, offsetof(struct pac_seal, digest), &digest);
	whole = memcmp(seal->magic, PAC_SEAL_MAGIC, PAC_MAGIC_SIZE) == 0 &&
		pac_hash_equal(&digest, &seal->digest);

	if (whole && !version_is_known(seal->version)) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "the anchor's format (version %u) is unknown to this "
				     "bdev_pac: open the volume with a later release",
				     seal->version);
	}
	if (!whole || state < PAC_SEAL_FORMATTING || state > PAC_SEAL_CLONING ||
	    seal->sealed.seq > INT64_MAX || seal->sealed.seq < seal->checkpoint.cut.seq ||
	    seal->sealed.seq - seal->checkpoint.cut.seq > PAC_MAX_JOURNAL_BLOCKS) {
		return pac_error_set(err, PAC_E_ANCHOR_DAMAGED,
				     "the anchor is damaged, or is not a bdev_pac anchor: check "
				     "that the anchor parameter names the right one");
	}
	return 0;
}

static struct pac_hash
mac_of(struct pac_hasher *hasher, enum pac_domain domain, const void *data, uint32_t length)
{
	struct pac_hash_request req = { .domain = domain, .data = data, .length = length };

	pac_hasher_run(hasher, &req, 1);
	return req.hash;
}

void
pac_label_make(struct pac_label *label, const uint8_t uuid[PAC_UUID_SIZE],
	       struct pac_hasher *hasher)
{
	memcpy(label->uuid, uuid, PAC_UUID_SIZE);
	memcpy(label->magic, PAC_LABEL_MAGIC, PAC_MAGIC_SIZE);
	label->mac = mac_of(hasher, PAC_DOMAIN_LABEL, label, offsetof(struct pac_label, mac));
}

bool
pac_label_verify(const struct pac_label *label, struct pac_hasher *hasher)
{
	struct pac_hash mac =
		mac_of(hasher, PAC_DOMAIN_LABEL, label, offsetof(struct pac_label, mac));

	return pac_hash_equal(&mac, &label->mac);
}

void
pac_ckpt_record_sign(struct pac_ckpt_record *record, struct pac_hasher *hasher)
{
	memcpy(record->magic, PAC_CKPT_RECORD_MAGIC, PAC_MAGIC_SIZE);
	record->mac = mac_of(hasher, PAC_DOMAIN_CKPT_RECORD, record,
			     offsetof(struct pac_ckpt_record, mac));
}

bool
pac_ckpt_record_verify(const struct pac_ckpt_record *record, struct pac_hasher *hasher)
{
	struct pac_hash mac = mac_of(hasher, PAC_DOMAIN_CKPT_RECORD, record,
				     offsetof(struct pac_ckpt_record, mac));

	return pac_hash_equal(&mac, &record->mac);
}

bool
pac_ckpt_record_is_for(const struct pac_ckpt_record *record,
		       const struct pac_checkpoint *checkpoint, struct pac_hasher *hasher)
{
	return pac_ckpt_record_verify(record, hasher) &&
	       memcmp(&record->checkpoint, checkpoint, sizeof(*checkpoint)) == 0;
}

bool
pac_leaf_is_valid(const union pac_page *leaf, const struct pac_layout *layout)
{
	uint64_t first = layout->regions[0].first_pblock, count = layout->regions[0].pblocks;
	uint64_t any = 0;

	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i++) {
		const uint64_t *words = &leaf->words[i * sizeof(struct pac_entry) / 8];
		uint64_t pblock = leaf->entries[i].pblock;
		bool blank = (words[0] | words[1] | words[2] | words[3]) == 0;

		any |= pblock;
		/* Every cold leaf comes here, so the two usual cases share one predictable branch.
		 */
		if ((pblock - first < count) | (blank & (pblock == 0))) {
			continue;
		}
		if (pblock == PAC_PBLOCK_LOST ? !blank : !pac_layout_has_pblock(layout, pblock)) {
			return false;
		}
	}
	return any != 0;
}

struct pac_hash_request
pac_page_request(uint32_t domain, uint32_t level, uint64_t index, const union pac_page *page)
{
	return (struct pac_hash_request){
		.domain = domain,
		.level = level,
		.index = index,
		.data = page,
		.length = sizeof(*page),
	};
}

bool
pac_page_verify(const struct pac_hash_request *req, const struct pac_hash *expected,
		const struct pac_layout *layout)
{
	bool is_leaf = req->domain == PAC_DOMAIN_TREE && req->level == 0;

	return pac_hash_equal(&req->hash, expected) &&
	       (!is_leaf || pac_leaf_is_valid(req->data, layout));
}

void
pac_header_describe(const struct pac_header *header, struct pac_info *info)
{
	*info = (struct pac_info){
		.format = header->version,
		.size = header->blocks * PAC_BLOCK_SIZE,
		.block_size = header->block_size,
		.spare_blocks = header->pblocks - header->blocks,
		.cipher = header->cipher,
		.tree = header->tree,
		.arity = header->arity,
		.leaves = pac_header_leaves(header),
		.converting = header->converting,
		.reencrypting = header->reencrypting,
		.growths = header->growths,
		.revision = header->revision,
		.ancestors = header->ancestors,
	};
	memcpy(info->uuid, header->uuid, sizeof(info->uuid));
	info->key_count = header->version >= 2 ? PAC_MIN(header->key_table.count, PAC_MAX_KEYS) : 1;
	memcpy(info->key_ids, header->key_table.ids, sizeof(info->key_ids));
}
