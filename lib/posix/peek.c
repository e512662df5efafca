/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "posix/peek.h"

#include "engine/ondisk/slots.h"

#include <fcntl.h>
#include <unistd.h>

/* How often to look for a header that its owner may have been changing. */
#define HEADER_TRIES 5

int
pac_posix_peek_claim(struct pac_posix_anchor *anchor, struct pac_error *err)
{
	struct pac_anchor_call call = { .type = PAC_ANCHOR_PEEK, .find_claim = true };
	int rc = pac_posix_anchor_call(anchor, &call, err);

	if (rc == 0 && call.claimed) {
		return pac_error_set(err, PAC_E_IN_USE, "the anchor has an owner");
	}
	return rc == PAC_E_ANCHOR_MISSING ? 0 : rc;
}

int
pac_posix_peek_anchor(struct pac_posix_peek *peek, struct pac_posix_anchor *anchor,
		      struct pac_error *err)
{
	struct pac_anchor_call call = { .type = PAC_ANCHOR_PEEK };

	if (pac_posix_anchor_call(anchor, &call, err) != 0) {
		return err->code;
	}
	memcpy(&peek->seal, call.record, sizeof(peek->seal));
	peek->unproven = call.guarded;
	return pac_seal_parse(&peek->seal, err);
}

int
pac_posix_peek_open(struct pac_posix_device *base, const char *path, struct pac_error *err)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
	struct stat file;

	if (fd < 0) {
		return pac_error_from_errno(err, "open", path);
	}
	*base = (struct pac_posix_device){ .path = path, .fd = fd, .size = lseek(fd, 0, SEEK_END) };
	if (fstat(fd, &file) != 0 || (!S_ISREG(file.st_mode) && !S_ISBLK(file.st_mode))) {
		return pac_error_set(err, PAC_E_INVALID,
				     "'%s' is neither a regular file nor a block device", path);
	}
	return 0;
}

int
pac_posix_peek_block(const struct pac_posix_device *base, uint32_t block, void *buf)
{
	const struct iovec iov = { buf, PAC_BLOCK_SIZE };

	/* The owner's writes may bypass the page cache. Reading ahead would only add to it. */
	posix_fadvise(base->fd, 0, 0, POSIX_FADV_RANDOM);
	posix_fadvise(base->fd, 0, PAC_HEADER_AREA_BLOCKS * PAC_BLOCK_SIZE, POSIX_FADV_DONTNEED);
	return pac_posix_device_transfer(base, false, &iov, 1, (uint64_t)block * PAC_BLOCK_SIZE);
}

static int
header_find(struct pac_header *header, const struct pac_posix_device *base,
	    const struct pac_seal *seal, struct pac_error *err)
{
	pac_error_set(err, PAC_E_NOT_A_VOLUME,
		      "'%s' has no whole header of a bdev_pac volume: check the path, and whether "
		      "the volume needs --meta",
		      base->path);
	for (int copy = 0; copy < 2; copy++) {
		if (pac_posix_peek_block(base, PAC_HEADER_BLOCK(copy), header) != 0 ||
		    !pac_header_is_whole(header)) {
			continue;
		}
		if (pac_hash_equal(&header->digest, &seal->header_digest)) {
			return 0;
		}
		if (memcmp(header->uuid, seal->uuid, PAC_UUID_SIZE) != 0) {
			pac_error_set(err, PAC_E_ANCHOR_FOREIGN,
				      "the anchor belongs to another volume than the one on '%s'",
				      base->path);
		} else if (header->revision > seal->header_revision) {
			pac_error_set(
				err, PAC_E_ANCHOR_BEHIND,
				"the anchor is behind the header on '%s': name the anchor that "
				"the volume's owner uses",
				base->path);
		} else {
			pac_error_set(err, PAC_E_HEADER,
				      "neither header on '%s' matches the anchor, so the base was "
				      "altered or rolled back",
				      base->path);
		}
	}
	return err->code;
}

static int
label_check(const char *path, const struct pac_header *header, struct pac_error *err)
{
	union {
		struct pac_label label;
		uint8_t bytes[PAC_BLOCK_SIZE];
	} block;
	struct pac_posix_device base = {};
	int rc = pac_posix_peek_open(&base, path, err);

	if (rc == 0 && (pac_posix_peek_block(&base, PAC_LABEL_BLOCK, &block) != 0 ||
			memcmp(block.label.magic, PAC_LABEL_MAGIC, PAC_MAGIC_SIZE) != 0 ||
			memcmp(block.label.uuid, header->uuid, PAC_UUID_SIZE) != 0)) {
		rc = pac_error_set(err, PAC_E_NOT_A_VOLUME,
				   "'%s' lacks the label of this volume's data base: check --base "
				   "and --meta",
				   path);
	}
	pac_posix_device_close(&base);
	return rc;
}

static int
key_check(const struct pac_header *header, const uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	struct pac_keys *keys = pac_secret_alloc(sizeof(*keys));
	int rc = PAC_E_NO_MEMORY;

	if (keys != NULL) {
		memcpy(keys->user, key, PAC_KEY_SIZE);
		rc = pac_slots_open(keys, header);
	}
	pac_keys_free(keys);
	if (rc == 0) {
		return 0;
	}
	return pac_error_set(err, rc, "%s",
			     rc == PAC_E_WRONG_KEY ? "the key does not open this volume" :
						     "out of memory");
}

int
pac_posix_peek_volume(struct pac_posix_peek *peek, struct pac_header *header,
		      const struct pac_posix_params *params, struct pac_posix_anchor *anchor,
		      const uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	struct pac_posix_device base = {};
	struct pac_layout layout;
	int rc = pac_posix_peek_open(&base, params->meta ?: params->base, err), tries = 0;

	/* The owner may update the header between the two reads. */
	if (rc == 0) {
		do {
			rc = pac_posix_peek_anchor(peek, anchor, err);
			rc = rc ?: header_find(header, &base, &peek->seal, err);
		} while (rc == PAC_E_ANCHOR_BEHIND && ++tries < HEADER_TRIES);
	}
	pac_posix_device_close(&base);
	rc = rc ?: pac_header_parse(header, &layout, err);
	if (rc == 0 && (layout.meta == PAC_DEV_META || params->meta != NULL)) {
		rc = label_check(params->base, header, err);
	}
	rc = rc ?: pac_gcm_init(err);
	return rc ?: key_check(header, key, err);
}
