/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A volume as the bdev layer sees it. */

#include "vbdev_pac_volume.h"

#include "spdk/likely.h"

static int
volume_destruct(void *ctx)
{
	struct vbdev_pac *pac = ctx;

	pac->stopping = true;
	pac->destructing = true;
	pac->state = VBDEV_PAC_DRAIN;
	vbdev_pac_step(pac);
	return 1;
}

static void
volume_submit_request(struct spdk_io_channel *ch, struct spdk_bdev_io *bdev_io)
{
	if (spdk_unlikely(bdev_io->type == SPDK_BDEV_IO_TYPE_RESET)) {
		spdk_thread_send_msg(spdk_thread_get_app_thread(), vbdev_pac_reset, bdev_io);
	} else {
		vbdev_pac_io_submit(ch, bdev_io);
	}
}

static bool
volume_io_type_supported(void *ctx, enum spdk_bdev_io_type type)
{
	const struct vbdev_pac *pac = ctx;

	switch (type) {
	case SPDK_BDEV_IO_TYPE_READ:
	case SPDK_BDEV_IO_TYPE_FLUSH:
	case SPDK_BDEV_IO_TYPE_RESET:
		return true;
	case SPDK_BDEV_IO_TYPE_WRITE:
	case SPDK_BDEV_IO_TYPE_UNMAP:
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		return !pac->config.opts.read_only;
	default:
		return false;
	}
}

static struct spdk_io_channel *
volume_get_io_channel(void *ctx)
{
	struct vbdev_pac *pac = ctx;

	return spdk_get_io_channel(&pac->disk);
}

static int
volume_dump_info_json(void *ctx, struct spdk_json_write_ctx *w)
{
	const struct vbdev_pac *pac = ctx;

	spdk_json_write_named_object_begin(w, "pac");
	vbdev_pac_config_write(&pac->config, w);
	spdk_json_write_named_uuid(w, "uuid", &pac->disk.bdev.uuid);
	if (pac->config.opts.tuning.cache_mib == 0) {
		spdk_json_write_named_uint32(
			w, "cache_mib", pac_default_cache_mib(pac->info.size / PAC_BLOCK_SIZE));
	}
	spdk_json_write_named_uint32(w, "block_size", pac->info.block_size);
	spdk_json_write_named_uint64(w, "spare_blocks", pac->info.spare_blocks);
	spdk_json_write_named_string(w, "cipher", pac_ciphers.words[pac->info.cipher]);
	spdk_json_write_named_string(w, "tree", pac_trees.words[pac->info.tree]);
	spdk_json_write_named_uint32(w, "arity", pac->info.arity);
	spdk_json_write_named_string(w, "leaves", pac_leaf_types.words[pac->info.leaves]);
	spdk_json_write_named_bool(w, "snapshot", pac->info.snapshot);
	spdk_json_write_object_end(w);
	return 0;
}

void
vbdev_pac_write_config(const struct vbdev_pac *pac, struct spdk_json_write_ctx *w)
{
	if (!pac->persistent || (pac->stopping && !pac->config.offline)) {
		return;
	}
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "method", "bdev_pac_create");
	spdk_json_write_named_object_begin(w, "params");
	vbdev_pac_config_write(&pac->config, w);
	/* The uuid keeps any other volume from being opened under this name. */
	if (!spdk_uuid_is_null(&pac->disk.bdev.uuid)) {
		spdk_json_write_named_uuid(w, "uuid", &pac->disk.bdev.uuid);
	}
	if (vbdev_pac_get_other_key(pac) != NULL) {
		spdk_json_write_named_string(w, "other_key_name", vbdev_pac_get_other_key(pac));
	}
	if (pac->config.offline) {
		spdk_json_write_named_bool(w, "offline", true);
	}
	spdk_json_write_named_bool(w, "wait_for_base", true);
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
}

/* SPDK writes this entry after those of the bases, so a replay finds them without an examine. */
static void
volume_write_config_json(struct spdk_bdev *bdev, struct spdk_json_write_ctx *w)
{
	vbdev_pac_write_config(bdev->ctxt, w);
}

static const struct spdk_bdev_fn_table g_fn_table = {
	.destruct = volume_destruct,
	.submit_request = volume_submit_request,
	.io_type_supported = volume_io_type_supported,
	.get_io_channel = volume_get_io_channel,
	.dump_info_json = volume_dump_info_json,
	.write_config_json = volume_write_config_json,
};

void
vbdev_pac_describe(struct vbdev_pac *pac)
{
	struct spdk_bdev *bdev = &pac->disk.bdev;
	uint32_t whole_block;

	vbdev_pac_update_get_info(pac->disk.update, &pac->info);
	whole_block = PAC_BLOCK_SIZE / pac->info.block_size;
	/* A DMT reports and saves its splay settings, even if they are the defaults. */
	pac->config.opts.tuning.splay_given = pac->info.tree == PAC_TREE_DMT;

	/* With no limit on size or alignment, the bdev layer splits and copies nothing. */
	*bdev = (struct spdk_bdev){
		.ctxt = pac,
		.name = pac->config.name,
		.uuid = pac->reserved_uuid,
		.product_name = "pac",
		/* Clients send flushes and FUA only to a device that reports a write cache. */
		.write_cache = 1,
		.blocklen = pac->info.block_size,
		.phys_blocklen = PAC_BLOCK_SIZE,
		.blockcnt = pac->info.size / pac->info.block_size,
		.preferred_write_alignment = whole_block,
		.preferred_write_granularity = whole_block,
		.preferred_unmap_alignment = whole_block,
		.preferred_unmap_granularity = whole_block,
		.numa = pac->bases[PAC_DEV_DATA].bdev->numa,
		.module = &g_pac_if,
		.fn_table = &g_fn_table,
	};
}
