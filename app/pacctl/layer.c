/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "layer.h"

#include "posix/device.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define END_ADDRESS (PAC_DEVS * CTL_BASE_SPAN)

static int
layer_refuse(const struct ctl_layer *layer, const char *fault, struct pac_error *err)
{
	return pac_error_set(err, PAC_E_ROLLBACK, "'%s' %s", layer->path, fault);
}

static struct pac_hash
header_digest(const struct ctl_layer_header *header)
{
	struct pac_hash digest;

	pac_sha256(header, offsetof(struct ctl_layer_header, digest), &digest);
	return digest;
}

/* Where an extent is in the file. */
static uint64_t
extent_offset(const struct ctl_layer_header *header, uint64_t extent)
{
	return (1 + header->blocks) * PAC_BLOCK_SIZE + extent * sizeof(struct ctl_extent);
}

static int
header_check(const struct ctl_layer *layer, uint64_t file_size, struct pac_error *err)
{
	const struct ctl_layer_header *header = &layer->header;
	struct pac_hash digest = header_digest(header);
	uint64_t size = extent_offset(header, header->extents + 1);

	if (memcmp(header->magic, CTL_LAYER_MAGIC, PAC_MAGIC_SIZE) != 0 ||
	    !pac_hash_equal(&digest, &header->digest)) {
		return layer_refuse(layer, "has a header that was altered", err);
	}
	if (header->version != CTL_LAYER_VERSION) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "'%s' is of version %u, which this pacctl cannot read: use a "
				     "later release",
				     layer->path, header->version);
	}
	if (header->blocks > END_ADDRESS || header->extents == 0 ||
	    header->extents > header->blocks || header->base_blocks[PAC_DEV_DATA] == 0 ||
	    header->base_blocks[PAC_DEV_DATA] >= CTL_BASE_SPAN ||
	    header->base_blocks[PAC_DEV_META] >= CTL_BASE_SPAN ||
	    header->journal_start >= END_ADDRESS ||
	    header->journal_blocks > PAC_MAX_JOURNAL_BLOCKS ||
	    pac_seal_parse(&header->record, err) != 0 ||
	    header->record.state != PAC_SEAL_SNAPSHOT) {
		return layer_refuse(layer, "has a header that is malformed", err);
	}
	if (file_size != size) {
		return pac_error_set(err, PAC_E_ROLLBACK,
				     "'%s' was %s: it has %" PRIu64 " bytes, and not %" PRIu64,
				     layer->path, file_size < size ? "cut short" : "added to",
				     file_size, size);
	}
	return 0;
}

int
ctl_layer_open(struct ctl_layer *layer, const char *path, struct pac_error *err)
{
	struct stat file;

	/* The name may be a link, or a FIFO that nobody writes to. */
	*layer = (struct ctl_layer){ .path = strdup(path), .fd = -1 };
	if (layer->path == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "out of memory");
	}
	if (lstat(path, &file) != 0) {
		return errno == ENOENT ? layer_refuse(layer, "is missing", err) :
					 pac_error_from_errno(err, "open", path);
	}
	if (S_ISREG(file.st_mode)) {
		layer->fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
		if (layer->fd < 0 || fstat(layer->fd, &file) != 0) {
			return pac_error_from_errno(err, "open", path);
		}
	}
	if (!S_ISREG(file.st_mode)) {
		return layer_refuse(layer, "is not a regular file", err);
	}
	if (file.st_size < PAC_BLOCK_SIZE) {
		return layer_refuse(layer, "was cut short: it has no whole header", err);
	}
	return ctl_layer_read(layer, &layer->header, 0, sizeof(layer->header), err) ?:
		       header_check(layer, file.st_size, err);
}

void
ctl_layer_close(struct ctl_layer *layer)
{
	if (layer->fd >= 0) {
		close(layer->fd);
	}
	free(layer->path);
}

int
ctl_layer_read(const struct ctl_layer *layer, void *buf, uint64_t offset, uint64_t length,
	       struct pac_error *err)
{
	const struct pac_posix_device file = { .fd = layer->fd };
	int rc = pac_posix_device_transfer(&file, false, &(struct iovec){ buf, length }, 1, offset);

	if (rc != 0) {
		return pac_error_set(err, PAC_E_IO, "cannot read '%s': %s", layer->path,
				     strerror(-rc));
	}
	return 0;
}

static bool
window_is_valid(const struct ctl_layer *layer, uint64_t first, uint32_t count)
{
	const struct ctl_extent *extents = layer->window, *last = &extents[count];

	for (const struct ctl_extent *at = extents; at < last; at++) {
		if (at[1].address <= at->address || at[1].position <= at->position ||
		    at[1].position - at->position > at[1].address - at->address) {
			return false;
		}
	}
	if (first == 0 && extents->position != 0) {
		return false;
	}
	return first + count < layer->header.extents ?
		       last->address < END_ADDRESS && last->position < layer->header.blocks :
		       last->address == END_ADDRESS && last->position == layer->header.blocks;
}

static bool
window_has(const struct ctl_layer *layer, uint64_t address)
{
	return layer->window_count > 0 && address >= layer->window_start &&
	       address < layer->window[layer->window_count].address;
}

/* The index stays in the file, so that memory does not grow with the volume. */
static int
window_load(struct ctl_layer *layer, uint64_t address, struct pac_error *err)
{
	const struct ctl_layer_header *header = &layer->header;
	uint64_t low = 0, high = (header->extents - 1) / CTL_LAYER_WINDOW, first, count;

	while (low < high) {
		uint64_t middle = (low + high + 1) / 2, found;

		if (ctl_layer_read(layer, &found, extent_offset(header, middle * CTL_LAYER_WINDOW),
				   sizeof(found), err) != 0) {
			return err->code;
		}
		if (found <= address) {
			low = middle;
		} else {
			high = middle - 1;
		}
	}
	first = low * CTL_LAYER_WINDOW;
	count = PAC_MIN(header->extents - first, CTL_LAYER_WINDOW);
	layer->window_count = 0;
	if (ctl_layer_read(layer, layer->window, extent_offset(header, first),
			   (count + 1) * sizeof(*layer->window), err) != 0) {
		return err->code;
	}
	layer->window_start = first > 0 ? layer->window[0].address : 0;
	layer->window_count = window_is_valid(layer, first, count) ? count : 0;
	return window_has(layer, address) ?
		       0 :
		       layer_refuse(layer, "has an index that was altered", err);
}

int
ctl_layer_find(struct ctl_layer *layer, uint64_t address, uint64_t *count, uint64_t *offset,
	       struct pac_error *err)
{
	const struct ctl_extent *next = layer->window;

	assert(address < END_ADDRESS);
	if (!window_has(layer, address) && window_load(layer, address, err) != 0) {
		return err->code;
	}
	/* Find the first extent that begins after the address. The window's last one does. */
	for (uint32_t span = layer->window_count; span > 0;) {
		bool after = next[span / 2].address > address;

		next += after ? 0 : span / 2 + 1;
		span = after ? span / 2 : span - span / 2 - 1;
	}
	*offset = 0;
	*count = PAC_MIN(*count, next->address - address);
	if (next > layer->window) {
		uint64_t position = next[-1].position + (address - next[-1].address);

		if (position < next->position) {
			*offset = (1 + position) * PAC_BLOCK_SIZE;
			*count = PAC_MIN(*count, next->position - position);
		}
	}
	return 0;
}

/* Count the extents and the blocks, and write the extents unless file is NULL. */
static uint64_t
extents_visit(FILE *file, const struct pac_bitset sets[PAC_DEVS], uint64_t *blocks)
{
	uint64_t extents = 0;

	*blocks = 0;
	for (enum pac_dev dev = 0; dev < PAC_DEVS; dev++) {
		for (uint64_t end = 0, block;
		     (block = pac_bitset_next(&sets[dev], end)) != PAC_BITSET_END;
		     end = block + 1, ++*blocks) {
			struct ctl_extent extent = { ctl_address(dev, block), *blocks };

			if (block == end && end > 0) {
				continue;
			}
			extents++;
			if (file != NULL) {
				fwrite(&extent, sizeof(extent), 1, file);
			}
		}
	}
	return extents;
}

void
ctl_layer_write_header(FILE *file, struct ctl_layer_header *header,
		       const struct pac_bitset sets[PAC_DEVS])
{
	memcpy(header->magic, CTL_LAYER_MAGIC, PAC_MAGIC_SIZE);
	header->version = CTL_LAYER_VERSION;
	header->extents = extents_visit(NULL, sets, &header->blocks);
	header->digest = header_digest(header);
	fwrite(header, sizeof(*header), 1, file);
}

void
ctl_layer_write_index(FILE *file, const struct pac_bitset sets[PAC_DEVS])
{
	struct ctl_extent last = { .address = END_ADDRESS };

	extents_visit(file, sets, &last.position);
	fwrite(&last, sizeof(last), 1, file);
}
