/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "destination.h"

#include "format.h"
#include "volume.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define SECTOR_SIZE 512

static const uint8_t g_mark[PAC_BLOCK_SIZE] = "PACPART";

/* Only a file that exists can be known by another name, so this follows the making of the base. */
static int
base_check_distinct(const struct ctl_args *args, enum ctl_option option, struct pac_error *err)
{
	struct stat base;
	bool is_anchor;

	if (stat(args->text[option], &base) != 0) {
		return 0;
	}
	is_anchor = pac_posix_path_is(ctl_anchor_path(args->text[CTL_OPT_ANCHOR]), &base);
	if (is_anchor ||
	    (option == CTL_OPT_BASE && pac_posix_path_is(args->text[CTL_OPT_META], &base))) {
		return pac_error_set(err, PAC_E_INVALID,
				     "--%s and --%s name the same file: give each its own",
				     ctl_option_name(option), is_anchor ? "anchor" : "meta");
	}
	return 0;
}

static int
base_open(struct ctl_destination *to, enum pac_dev dev, const struct ctl_args *args,
	  struct pac_error *err)
{
	enum ctl_option option = dev == PAC_DEV_DATA ? CTL_OPT_BASE : CTL_OPT_META;
	const char *path = args->text[option];
	uint64_t mib = PAC_DIV_UP(to->layout->needs[dev], PAC_MIB_BLOCKS);
	struct pac_posix_device *base = &to->bases[dev];
	bool made;
	int rc = ctl_base_make(path, to->layout->needs[dev], &made, err);

	to->made[dev] = made ? path : NULL;
	rc = rc ?: base_check_distinct(args, option, err);
	rc = rc ?: pac_posix_device_open(base, path, PAC_POSIX_WRITE, err);
	/* A restore that was killed as it made the file has left it empty. */
	if (rc == 0 && base->size == 0 && ftruncate(base->fd, mib << 20) == 0) {
		base->size = mib << 20;
	}
	if (rc == 0 && base->size / PAC_BLOCK_SIZE < to->layout->needs[dev]) {
		return pac_error_set(err, PAC_E_BASE_TOO_SMALL,
				     "'%s' has %" PRIu64 " MiB, and the volume needs %" PRIu64
				     " MiB on it: name a larger base",
				     path, base->size >> 20, mib);
	}
	return rc;
}

int
ctl_destination_open(struct ctl_destination *to, const struct ctl_args *args, struct pac_error *err)
{
	bool two_bases = to->layout->meta == PAC_DEV_META;

	if (two_bases != ctl_args_has(args, CTL_OPT_META)) {
		return pac_error_set(err, PAC_E_INVALID, "the backup is of a volume with %s",
				     two_bases ? "a metadata base: name one with --meta" :
						 "one base: leave out --meta");
	}
	if (base_open(to, PAC_DEV_DATA, args, err) != 0) {
		return err->code;
	}
	return two_bases ? base_open(to, PAC_DEV_META, args, err) : 0;
}

static int
block_read(const struct ctl_destination *to, enum pac_dev dev, uint64_t block, void *buf,
	   struct pac_error *err)
{
	return ctl_gather_bases(to->bases, dev, &block, 1, buf, err);
}

static int
blocks_write(void *bases, enum pac_dev dev, uint64_t block, const void *buf, size_t count,
	     struct pac_error *err)
{
	const struct pac_posix_device *base = (const struct pac_posix_device *)bases + dev;
	const struct iovec iov = { (void *)buf, count * PAC_BLOCK_SIZE };
	int rc = pac_posix_device_transfer(base, true, &iov, 1, block * PAC_BLOCK_SIZE);

	errno = -rc;
	return rc != 0 ? pac_error_from_errno(err, "write", base->path) : 0;
}

static int
bases_sync(const struct ctl_destination *to, struct pac_error *err)
{
	for (enum pac_dev dev = 0; dev <= to->layout->meta; dev++) {
		if (fdatasync(to->bases[dev].fd) != 0) {
			return pac_error_from_errno(err, "write", to->bases[dev].path);
		}
	}
	return 0;
}

/* As for a format, a sector is blank if it is all zeroes or all ones. */
static bool
block_is_blank(const uint8_t *bytes)
{
	for (const uint8_t *at = bytes; at < bytes + PAC_BLOCK_SIZE; at += SECTOR_SIZE) {
		if ((*at != 0 && *at != PAC_FILLER) || memcmp(at, at + 1, SECTOR_SIZE - 1) != 0) {
			return false;
		}
	}
	return true;
}

/* The block after this one among a base's first and last MiB. */
static uint64_t
ends_next(const struct pac_posix_device *base, uint64_t block)
{
	uint64_t size = base->size / PAC_BLOCK_SIZE;

	return block + 1 == PAC_MIB_BLOCKS && size > 2 * PAC_MIB_BLOCKS ? size - PAC_MIB_BLOCKS :
									  block + 1;
}

/* A block that cannot be read may hold anything. */
static bool
base_is_used(const struct ctl_destination *to, enum pac_dev dev)
{
	const struct pac_posix_device *base = &to->bases[dev];
	uint8_t bytes[PAC_BLOCK_SIZE];
	struct pac_error err;

	for (uint64_t block = 0; block < base->size / PAC_BLOCK_SIZE;
	     block = ends_next(base, block)) {
		if (block_read(to, dev, block, bytes, &err) != 0) {
			return true;
		}
		if (!block_is_blank(bytes)) {
			return block > 0 || memcmp(bytes, g_mark, SECTOR_SIZE) != 0;
		}
	}
	return false;
}

/* This guards against an operator's mistake, so the uuid needs no proof. */
static bool
base_names_volume(const struct ctl_destination *to, enum pac_dev dev, const uint8_t *uuid)
{
	union {
		struct pac_header header;
		struct pac_label label;
	} first;
	struct pac_error err;

	return block_read(to, dev, 0, &first, &err) == 0 &&
	       memcmp(dev == to->layout->meta ? first.header.uuid : first.label.uuid, uuid,
		      PAC_UUID_SIZE) == 0;
}

const char *
ctl_destination_find_data(const struct ctl_destination *to, const uint8_t *except)
{
	for (enum pac_dev dev = 0; dev <= to->layout->meta; dev++) {
		if (base_is_used(to, dev) &&
		    (except == NULL || !base_names_volume(to, dev, except))) {
			return to->bases[dev].path;
		}
	}
	return NULL;
}

/* Only a restore stores one checkpoint record twice. A clone writes a header before any record. */
bool
ctl_destination_was_finished(const struct ctl_destination *to, const uint8_t *clone)
{
	uint8_t records[2][PAC_BLOCK_SIZE];
	struct pac_header header;
	struct pac_error err;

	for (int copy = 0; copy < 2; copy++) {
		if (block_read(to, to->layout->meta, PAC_HEADER_BLOCK(copy), &header, &err) != 0 ||
		    block_read(to, to->layout->meta, PAC_CKPT_RECORD_BLOCK(copy), records[copy],
			       &err) != 0) {
			return false;
		}
		if (clone != NULL && memcmp(header.uuid, clone, PAC_UUID_SIZE) == 0) {
			return true;
		}
	}
	return memcmp(records[0], records[1], PAC_BLOCK_SIZE) == 0;
}

/* A blank block is not written, so that a thin base stays thin. A write heals an unreadable one. */
static int
block_clear(const struct ctl_destination *to, enum pac_dev dev, uint64_t block,
	    struct pac_error *err)
{
	static const uint8_t zeroes[PAC_BLOCK_SIZE];
	uint8_t bytes[PAC_BLOCK_SIZE];

	if (block_read(to, dev, block, bytes, err) == 0 && block_is_blank(bytes)) {
		return 0;
	}
	return blocks_write(to->bases, dev, block, zeroes, 1, err);
}

/* Clear other formats' signatures, and journal records that could seem to follow the snapshot. */
static int
bases_clear(const struct ctl_destination *to, struct pac_error *err)
{
	const struct pac_layout *layout = to->layout;
	int rc = 0;

	for (enum pac_dev dev = 0; dev <= layout->meta; dev++) {
		for (uint64_t block = 1; block < to->bases[dev].size / PAC_BLOCK_SIZE && rc == 0;
		     block = ends_next(&to->bases[dev], block)) {
			rc = block_clear(to, dev, block, err);
		}
	}
	for (uint32_t i = 0; i < layout->journal_blocks && rc == 0; i++) {
		rc = block_clear(to, layout->meta, layout->journal_start + i, err);
	}
	return rc;
}

int
ctl_destination_fill(const struct ctl_destination *to, const struct ctl_blocks *blocks,
		     const struct pac_source *source, struct pac_error *err)
{
	int rc = 0;

	for (enum pac_dev dev = 0; dev <= to->layout->meta; dev++) {
		rc = rc ?: blocks_write(to->bases, dev, 0, g_mark, 1, err);
	}
	/* The old header must be gone before any of the blocks that it names. */
	rc = rc ?: bases_sync(to, err);
	rc = rc ?: bases_clear(to, err);
	rc = rc ?: bases_sync(to, err);
	for (enum pac_dev dev = 0; dev <= to->layout->meta; dev++) {
		rc = rc ?: ctl_blocks_copy(blocks, source, dev, blocks_write, to->bases, err);
	}
	return rc ?: bases_sync(to, err);
}

/*
 * The marks go last, and the label's before the header's. The volume opens with the second copy of
 * its header, so the bases are at all times either marked or a copy of the snapshot.
 */
int
ctl_destination_finish(const struct ctl_destination *to, const struct pac_header_area *area,
		       struct pac_error *err)
{
	int rc = 0;

	for (int marks = 0; marks < 2; marks++) {
		for (uint32_t i = 0; i < area->count && rc == 0; i++) {
			if ((area->blocks[i].block == 0) != marks) {
				continue;
			}
			rc = marks ? bases_sync(to, err) : 0;
			rc = rc	   ?:
				     blocks_write(to->bases, area->blocks[i].dev,
						  area->blocks[i].block, area->blocks[i].bytes, 1,
						  err);
		}
	}
	return rc ?: bases_sync(to, err);
}

void
ctl_destination_abandon(const struct ctl_destination *to)
{
	for (enum pac_dev dev = 0; dev < PAC_DEVS; dev++) {
		if (to->made[dev] != NULL) {
			unlink(to->made[dev]);
		}
	}
}
