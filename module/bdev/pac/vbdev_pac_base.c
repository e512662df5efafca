/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_base.h"
#include "vbdev_pac_file.h"
#include "vbdev_pac_nvme.h"

#include "spdk/nvme_spec.h"
#include "spdk/string.h"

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
	if (!spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_READ)) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "base '%s' cannot be read: use another base", name);
	}
	if (spdk_bdev_get_num_blocks(bdev) < PAC_BLOCK_SIZE / sector) {
		return pac_error_set(err, PAC_E_BASE_TOO_SMALL,
				     "base '%s' is smaller than one block: use a larger one", name);
	}
	return 0;
}

static int
base_survey(const struct vbdev_pac_base *base, struct vbdev_pac_survey *survey,
	    struct pac_error *err)
{
	int rc = vbdev_pac_survey_make(survey, base->bdev, err);

	if (rc != 0 || base->read_only) {
		return rc;
	}
	if (survey->read_only) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "base '%s' is read-only: use a writable base, or add "
				     "read_only if you only want to read it",
				     spdk_bdev_get_name(base->bdev));
	}
	if (survey->doubt.code != 0 && !base->assume_durable) {
		*err = survey->doubt;
		rc = err->code;
	}
	return rc;
}

static int
base_choose_flush(struct vbdev_pac_base *base, struct pac_error *err)
{
	base->survey = calloc(1, sizeof(*base->survey));
	if (base->survey == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for base '%s'",
				     spdk_bdev_get_name(base->bdev));
	}
	if (base_survey(base, base->survey, err) != 0) {
		return err->code;
	}
	base->changeable = base->survey->changeable;
	for (size_t i = 0; i < base->survey->count; i++) {
		base->mirrored |= base->survey->media[i].mirrored;
	}

	if (base->read_only) {
		base->flush = VBDEV_PAC_FLUSH_NONE;
	} else if (base->survey->needs_sync && !base->assume_durable) {
		base->sync_fd = vbdev_pac_file_open_for_sync(base->survey->media, err);
		if (base->sync_fd < 0) {
			return err->code;
		}
		base->flush = VBDEV_PAC_FLUSH_FILE;
	} else if (vbdev_pac_survey_nvme_drops_flush(base->bdev)) {
		base->flush = VBDEV_PAC_FLUSH_NVME;
	} else if (spdk_bdev_io_type_supported(base->bdev, SPDK_BDEV_IO_TYPE_FLUSH)) {
		base->flush = VBDEV_PAC_FLUSH_BDEV;
	}
	return 0;
}

int
vbdev_pac_base_review(const struct vbdev_pac_base *base, struct pac_error *err)
{
	struct vbdev_pac_survey now;
	int rc = base_survey(base, &now, err);

	if (rc != 0 || vbdev_pac_survey_equal(&now, base->survey)) {
		vbdev_pac_survey_free(&now);
		return rc;
	}
	vbdev_pac_survey_free(base->survey);
	*base->survey = now;
	return 1;
}

static int
base_claim(struct vbdev_pac_base *base, struct spdk_bdev_module *module, struct pac_error *err)
{
	enum spdk_bdev_claim_type type = base->read_only ? SPDK_BDEV_CLAIM_READ_MANY_WRITE_NONE :
							   SPDK_BDEV_CLAIM_READ_MANY_WRITE_ONE;
	int rc = spdk_bdev_module_claim_bdev_desc(base->desc, type, NULL, module);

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
	/* A writer's claim makes the descriptor writable. */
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
	base->assume_durable = opts->assume_durable;
	base->read_only = opts->read_only;
	base->has_reset = spdk_bdev_io_type_supported(base->bdev, SPDK_BDEV_IO_TYPE_RESET);
	if (check_format(base->bdev, err) != 0 || base_choose_flush(base, err) != 0 ||
	    vbdev_pac_shortage_init(&base->shortage, base->bdev, base->survey, err) != 0 ||
	    base_claim(base, opts->module, err) != 0) {
		vbdev_pac_base_close(base);
		return err->code;
	}
	base->sectors_per_block = PAC_BLOCK_SIZE / spdk_bdev_get_block_size(base->bdev);
	return 0;
}

bool
vbdev_pac_base_has_nvme(const struct vbdev_pac_base *base)
{
	for (size_t i = 0; base->survey != NULL && i < base->survey->count; i++) {
		if (base->survey->media[i].connection != 0) {
			return true;
		}
	}
	return false;
}

bool
vbdev_pac_base_is_reconnecting(const struct vbdev_pac_base *base)
{
	struct vbdev_pac_survey now;
	struct pac_error ignored;
	bool reconnecting = false;

	vbdev_pac_survey_make(&now, base->bdev, &ignored);
	for (size_t i = 0; i < now.count; i++) {
		reconnecting |= now.media[i].kind == VBDEV_PAC_MEDIUM_REMOTE_NVME &&
				!vbdev_pac_nvme_is_connected(now.media[i].bdev);
	}
	vbdev_pac_survey_free(&now);
	return reconnecting;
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
	if (base->flush == VBDEV_PAC_FLUSH_FILE) {
		close(base->sync_fd);
	}
	if (base->survey != NULL) {
		vbdev_pac_survey_free(base->survey);
		free(base->survey);
	}
	memset(base, 0, sizeof(*base));
}

bool
vbdev_pac_base_skips(const struct vbdev_pac_base *base, const struct pac_dev_io *io)
{
	return (io->type == PAC_DEV_FLUSH && base->flush == VBDEV_PAC_FLUSH_NONE) ||
	       (io->type == PAC_DEV_RESET && !base->has_reset);
}

int
vbdev_pac_base_submit(const struct vbdev_pac_base *base, struct spdk_io_channel *ch,
		      struct pac_dev_io *io, spdk_bdev_io_completion_cb cb)
{
	static const struct spdk_nvme_cmd nvme_flush = { .opc = SPDK_NVME_OPC_FLUSH };
	uint64_t scale = base->sectors_per_block;

	switch (io->type) {
	case PAC_DEV_READ:
		return spdk_bdev_readv_blocks(base->desc, ch, io->iov, io->iovcnt,
					      io->block * scale, io->count * scale, cb, io);
	case PAC_DEV_WRITE:
		return spdk_bdev_writev_blocks(base->desc, ch, io->iov, io->iovcnt,
					       io->block * scale, io->count * scale, cb, io);
	case PAC_DEV_FLUSH:
		if (base->flush == VBDEV_PAC_FLUSH_NVME) {
			return spdk_bdev_nvme_io_passthru(base->desc, ch, &nvme_flush, NULL, 0, cb,
							  io);
		}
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
