/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_base.h"

#include "spdk/json.h"
#include "spdk/module/bdev/nvme.h"
#include "spdk/string.h"

/* How far down a stack of virtual bdevs a flush is followed. */
#define MAX_STACK_DEPTH 16

static int
check_format(struct spdk_bdev *bdev, struct pac_error *err)
{
	const char *name = spdk_bdev_get_name(bdev);
	uint32_t sector = spdk_bdev_get_block_size(bdev);
	uint64_t write_unit = (uint64_t)spdk_bdev_get_write_unit_size(bdev) * sector;

	if (spdk_bdev_get_md_size(bdev) != 0) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "base '%s' has %" PRIu32 " bytes of metadata or DIF with each "
				     "sector: give it a format without any",
				     name, spdk_bdev_get_md_size(bdev));
	}
	if (sector == 0 || PAC_BLOCK_SIZE % sector != 0) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "base '%s' has a sector size of %" PRIu32 " bytes, which does "
				     "not divide 4096: give it sectors of 512 or 4096 bytes",
				     name, sector);
	}
	if (spdk_bdev_is_zoned(bdev)) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "base '%s' is zoned: use one that takes writes in any order",
				     name);
	}
	if (PAC_BLOCK_SIZE % write_unit != 0) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "base '%s' has a write unit of %" PRIu64
				     " bytes: use one that "
				     "takes writes of 4096 bytes",
				     name, write_unit);
	}
	if (spdk_bdev_get_buf_align(bdev) > PAC_BLOCK_SIZE) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "base '%s' needs buffers aligned to %zu bytes: use one that "
				     "needs at most 4096",
				     name, spdk_bdev_get_buf_align(bdev));
	}
	if (!spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_READ) ||
	    !spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_WRITE)) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "base '%s' cannot be both read and written, which even a "
				     "read_only volume needs: use a writable base",
				     name);
	}
	if (spdk_bdev_get_num_blocks(bdev) < PAC_BLOCK_SIZE / sector) {
		return pac_error_set(err, PAC_E_BASE_TOO_SMALL,
				     "base '%s' is smaller than one block: use a larger one", name);
	}
	return 0;
}

/* A bdev's driver_specific object, parsed. */
struct description {
	char *text;
	size_t length;
	struct spdk_json_val *values;
	ssize_t count;
};

static int
description_append(void *ctx, const void *data, size_t size)
{
	struct description *description = ctx;
	char *text = realloc(description->text, description->length + size);

	if (text == NULL) {
		return -ENOMEM;
	}
	memcpy(text + description->length, data, size);
	description->text = text;
	description->length += size;
	return 0;
}

/* The caller frees text and values, after a failure too. */
static bool
description_load(struct description *description, struct spdk_bdev *bdev)
{
	struct spdk_json_write_ctx *w = spdk_json_write_begin(description_append, description, 0);
	ssize_t count;

	if (w == NULL) {
		return false;
	}
	spdk_json_write_object_begin(w);
	spdk_bdev_dump_info_json(bdev, w);
	spdk_json_write_object_end(w);
	if (spdk_json_write_end(w) != 0) {
		return false;
	}

	count = spdk_json_parse(description->text, description->length, NULL, 0, NULL, 0);
	description->values = count > 0 ? calloc(count, sizeof(*description->values)) : NULL;
	if (description->values == NULL) {
		return false;
	}
	description->count =
		spdk_json_parse(description->text, description->length, description->values, count,
				NULL, SPDK_JSON_PARSE_FLAG_DECODE_IN_PLACE);
	return description->count == count;
}

/* The bdev that the member at key names, if it is one of those that name a bdev's bases. */
static struct spdk_bdev *
description_base(struct spdk_json_val *key)
{
	struct spdk_json_val *val = key + 1;
	char *name = val->start;

	if (key->type != SPDK_JSON_VAL_NAME || val->type != SPDK_JSON_VAL_STRING ||
	    !(spdk_json_strequal(key, "name") || spdk_json_strequal(key, "base_bdev") ||
	      spdk_json_strequal(key, "base_bdev_name"))) {
		return NULL;
	}
	/* There is room where the closing quote was. */
	name[val->len] = '\0';
	return spdk_bdev_get_by_name(name);
}

static bool
nvme_drops_flush(struct spdk_bdev *bdev)
{
	struct spdk_bdev_nvme_opts opts;

	if (strcmp(spdk_bdev_get_module_name(bdev), "nvme") != 0) {
		return false;
	}
	spdk_bdev_nvme_get_opts(&opts, sizeof(opts));
	return spdk_bdev_has_write_cache(bdev) && !opts.enable_flush;
}

/*
 * Follow a flush down from the base, through bdev. The bdev layer does not know what a virtual
 * bdev is made of, but each one names its bases in its description.
 */
static int
check_flush(struct spdk_bdev *base, struct spdk_bdev *bdev, const struct spdk_bdev_module *module,
	    int depth, struct pac_error *err)
{
	struct description description = {};
	int rc = 0;

	if (!spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH)) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"base '%s' cannot make writes durable, because bdev '%s' has no "
			"flush: use another base, or set assume_durable if a completed "
			"write to it survives a power loss",
			spdk_bdev_get_name(base), spdk_bdev_get_name(bdev));
	}
	if (nvme_drops_flush(bdev)) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"base '%s' cannot make writes durable, because bdev '%s' has a "
			"volatile cache and bdev_nvme drops its flushes: set "
			"enable_flush with bdev_nvme_set_options before any controller "
			"is attached, or set assume_durable if the cache survives a "
			"power loss",
			spdk_bdev_get_name(base), spdk_bdev_get_name(bdev));
	}
	/* A volume has vouched for its own bases. */
	if (bdev->module == module || depth == MAX_STACK_DEPTH) {
		return 0;
	}

	if (!description_load(&description, bdev)) {
		rc = pac_error_set(err, PAC_E_NO_MEMORY,
				   "there is no memory to find out what lies beneath bdev '%s'",
				   spdk_bdev_get_name(bdev));
	}
	for (ssize_t i = 0; rc == 0 && i + 1 < description.count; i++) {
		struct spdk_bdev *lower = description_base(&description.values[i]);

		if (lower != NULL && lower != bdev) {
			rc = check_flush(base, lower, module, depth + 1, err);
		}
	}
	free(description.values);
	free(description.text);
	return rc;
}

static int
base_claim(struct vbdev_pac_base *base, struct spdk_bdev_module *module, struct pac_error *err)
{
	int rc = spdk_bdev_module_claim_bdev_desc(base->desc, SPDK_BDEV_CLAIM_READ_MANY_WRITE_ONE,
						  NULL, module);

	if (rc == -ENOMEM) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory to claim base '%s'",
				     spdk_bdev_get_name(base->bdev));
	}
	if (rc != 0) {
		return pac_error_set(err, PAC_E_BASE_CLAIMED,
				     "base '%s' is claimed or open for writing: delete the volume, "
				     "bdev or export that uses it, or choose another base",
				     spdk_bdev_get_name(base->bdev));
	}
	return 0;
}

int
vbdev_pac_base_open(struct vbdev_pac_base *base, const char *name,
		    const struct vbdev_pac_base_opts *opts, struct pac_error *err)
{
	/* The claim makes the descriptor writable. */
	int rc = spdk_bdev_open_ext(name, false, opts->event_cb, opts->event_ctx, &base->desc);

	if (rc == -ENODEV) {
		return pac_error_set(err, PAC_E_NO_DEVICE,
				     "there is no bdev '%s': create it first, or set wait_for_base",
				     name);
	}
	if (rc != 0) {
		return pac_error_set(err, rc == -ENOMEM ? PAC_E_NO_MEMORY : PAC_E_IO,
				     "base '%s' cannot be opened: %s", name, spdk_strerror(-rc));
	}

	base->bdev = spdk_bdev_desc_get_bdev(base->desc);
	if (check_format(base->bdev, err) != 0 ||
	    (!opts->assume_durable && check_flush(base->bdev, base->bdev, opts->module, 0, err)) ||
	    base_claim(base, opts->module, err) != 0) {
		vbdev_pac_base_close(base);
		return err->code;
	}
	base->sectors_per_block = PAC_BLOCK_SIZE / spdk_bdev_get_block_size(base->bdev);
	return 0;
}

uint64_t
vbdev_pac_base_blocks(const struct vbdev_pac_base *base)
{
	return base->desc != NULL ? spdk_bdev_get_num_blocks(base->bdev) / base->sectors_per_block :
				    0;
}

void
vbdev_pac_base_close(struct vbdev_pac_base *base)
{
	if (base->desc != NULL) {
		spdk_bdev_close(base->desc);
	}
	memset(base, 0, sizeof(*base));
}

/*
 * A raid hides its members' alignment. They would copy through an iobuf, which never comes if
 * the volume's own clients hold them all. And bdev_nvme hides that PRPs cannot start at any byte.
 */
uint32_t
vbdev_pac_base_alignment(const struct vbdev_pac_base *base)
{
	return spdk_max(spdk_bdev_get_buf_align(base->bdev), spdk_bdev_get_block_size(base->bdev));
}

bool
vbdev_pac_base_skips(const struct vbdev_pac_base *base, const struct pac_dev_io *io)
{
	switch (io->type) {
	case PAC_DEV_FLUSH:
		return !spdk_bdev_io_type_supported(base->bdev, SPDK_BDEV_IO_TYPE_FLUSH);
	case PAC_DEV_RESET:
		return !spdk_bdev_io_type_supported(base->bdev, SPDK_BDEV_IO_TYPE_RESET);
	default:
		return false;
	}
}

int
vbdev_pac_base_submit(const struct vbdev_pac_base *base, struct spdk_io_channel *ch,
		      struct pac_dev_io *io, spdk_bdev_io_completion_cb cb)
{
	uint64_t scale = base->sectors_per_block;

	switch (io->type) {
	case PAC_DEV_READ:
		return spdk_bdev_readv_blocks(base->desc, ch, io->iov, io->iovcnt,
					      io->block * scale, io->count * scale, cb, io);
	case PAC_DEV_WRITE:
		return spdk_bdev_writev_blocks(base->desc, ch, io->iov, io->iovcnt,
					       io->block * scale, io->count * scale, cb, io);
	case PAC_DEV_FLUSH:
		/* A raid flushes only the members that the range touches. */
		return spdk_bdev_flush_blocks(base->desc, ch, 0,
					      spdk_bdev_get_num_blocks(base->bdev), cb, io);
	case PAC_DEV_RESET:
		return spdk_bdev_reset(base->desc, ch, cb, io);
	case PAC_DEV_UNMAP:
		return spdk_bdev_unmap_blocks(base->desc, ch, io->block * scale, io->count * scale,
					      cb, io);
	}
	return -EINVAL;
}

static void
io_succeed(void *ctx)
{
	struct pac_dev_io *io = ctx;

	io->done(io, 0);
}

static void
io_fail(void *ctx)
{
	struct pac_dev_io *io = ctx;

	io->done(io, -EIO);
}

void
vbdev_pac_base_complete_on(struct spdk_thread *thread, struct pac_dev_io *io, bool success)
{
	spdk_thread_send_msg(thread, success ? io_succeed : io_fail, io);
}
