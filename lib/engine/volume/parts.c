/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The parts of a volume: what each is given, how they are made, and the order of their work. */

#include "engine/ondisk/envelope.h"
#include "engine/volume/volume.h"

/* Each part's structure begins with pointers to the parts that it uses. */
#define CONNECT(part, ...) vol->part = ((struct pac_##part){ __VA_ARGS__ })

void
pac_parts_connect(struct pac_volume *vol)
{
	struct pac_runtime *rt = &vol->rt;
	struct pac_superblock *sb = &vol->sb;
	const struct pac_task task = { rt, &vol->disk, &vol->flusher, &vol->outage, &vol->lookup };

	rt->dispatcher = (struct pac_dispatcher){ pac_route_message, pac_route_release, vol };
	CONNECT(disk, rt, sb, &vol->flusher, &vol->outage);
	CONNECT(flusher, rt, sb, &vol->disk, &vol->outage);
	CONNECT(outage, rt, &vol->disk, &vol->flusher);
	CONNECT(alarm, rt, sb, &vol->flusher);
	vol->anchor = (struct pac_anchor_client){ rt, sb };
	CONNECT(tree, rt, sb, &vol->disk, &vol->flusher, &vol->alarm, vol->bitmaps);
	CONNECT(journal, rt, sb, &vol->disk);
	CONNECT(ceiling, rt, sb, &vol->journal, &vol->pending, &vol->space);
	CONNECT(reuse, rt, sb, &vol->flusher, &vol->space);
	CONNECT(allocator, rt, sb, &vol->disk, &vol->outage, &vol->journal, &vol->pending,
		&vol->space, &vol->ceiling);
	CONNECT(unmapper, rt, &vol->disk, &vol->space, &vol->allocator);
	CONNECT(parking, rt, sb, &vol->journal, &vol->pending, &vol->space);
	CONNECT(applier, rt, sb, &vol->alarm, vol->bitmaps, &vol->tree, &vol->pending, &vol->reuse,
		&vol->allocator, &vol->parking);
	CONNECT(lookup, rt, sb, &vol->flusher, &vol->alarm, vol->bitmaps, &vol->tree, &vol->pending,
		&vol->reuse, &vol->parking, &vol->applier);
	CONNECT(admission, rt, sb, &vol->flusher, &vol->journal, &vol->pending, &vol->space,
		&vol->reuse, &vol->allocator, &vol->lookup, &vol->publisher, &vol->checkpointer,
		&vol->sealer);
	CONNECT(publisher, rt, sb, &vol->flusher, &vol->journal, &vol->pending, &vol->space,
		&vol->reuse, &vol->checkpointer, &vol->sealer, &vol->owner);
	CONNECT(checkpointer, rt, sb, &vol->disk, vol->bitmaps, &vol->tree, &vol->journal,
		&vol->space, &vol->parking, &vol->applier);
	CONNECT(sealer, rt, sb, &vol->disk, &vol->flusher, &vol->anchor, &vol->journal, &vol->space,
		&vol->ceiling, &vol->reuse, &vol->allocator, &vol->admission, &vol->checkpointer,
		&vol->owner);
	CONNECT(owner, rt, sb, &vol->disk, &vol->anchor, &vol->allocator);
	CONNECT(headroom, rt, sb, &vol->disk, &vol->outage, &vol->space, &vol->unmapper,
		&vol->checkpointer);
	CONNECT(reconfig, rt, sb, &vol->tree, &vol->journal, &vol->pending, &vol->space,
		&vol->applier, &vol->lookup, &vol->admission, &vol->checkpointer);
	CONNECT(header_updater, rt, sb, &vol->disk, &vol->flusher, &vol->anchor, vol->bitmaps,
		&vol->tree, &vol->journal, &vol->pending, &vol->space, &vol->parking, &vol->lookup,
		&vol->checkpointer, &vol->reencryption);
	CONNECT(stamper, rt, sb, &vol->disk, &vol->sealer);
	CONNECT(freezer, rt, sb, &vol->disk, &vol->outage, &vol->journal, &vol->space,
		&vol->allocator, &vol->sealer, &vol->reconfig, &vol->header_updater, &vol->stamper);
	CONNECT(reencryption, rt, sb, &vol->header_updater, &vol->leaf_sweep, &vol->wiper, task);
	CONNECT(leaf_sweep, rt, sb, vol->bitmaps, &vol->tree, &vol->applier,
		&vol->reencryption.task);
	CONNECT(wiper, rt, sb, &vol->disk, vol->bitmaps, &vol->tree, &vol->journal, &vol->space,
		&vol->allocator, &vol->parking, &vol->checkpointer, &vol->reencryption.task);
	CONNECT(scrub, rt, sb, &vol->anchor, &vol->tree, &vol->space, &vol->checkpointer,
		&vol->meta_scrub, &vol->compaction, task);
	CONNECT(meta_scrub, rt, sb, &vol->disk, &vol->flusher, &vol->alarm, vol->bitmaps,
		&vol->tree, &vol->applier, &vol->checkpointer, &vol->scrub.task);
	CONNECT(auto_compactor, rt, sb, &vol->space, &vol->ceiling, &vol->allocator,
		&vol->admission, &vol->checkpointer, &vol->scrub, &vol->reencryption, task);
	CONNECT(compaction, rt, sb, &vol->space, &vol->allocator, &vol->checkpointer,
		&vol->scrub.task);
}

bool
pac_parts_create(struct pac_volume *vol)
{
	pac_alloc_init(&vol->allocator);
	pac_publish_init(&vol->publisher);
	pac_seal_init(&vol->sealer);
	pac_header_update_init(&vol->header_updater);
	pac_freeze_init(&vol->freezer);
	return pac_disk_init(&vol->disk) && pac_outage_init(&vol->outage) &&
	       pac_headroom_init(&vol->headroom) && pac_flush_init(&vol->flusher) &&
	       pac_stamp_init(&vol->stamper);
}

static bool
tables_make(struct pac_volume *vol)
{
	const struct pac_options *opts = &vol->rt.opts;
	const struct pac_layout *layout = &vol->sb.layout;

	for (int id = 0; id < PAC_BITMAPS; id++) {
		if (!pac_bitmap_init(&vol->bitmaps[id], id, layout, &vol->disk)) {
			return false;
		}
	}
	vol->sb.tree_hasher = pac_keys_tree_hasher(vol->sb.keys);
	vol->sb.journal_hasher = pac_keys_journal_hasher(vol->sb.keys);
	vol->sb.meta_cipher = pac_meta_cipher_create(vol->sb.keys);
	return vol->sb.tree_hasher != NULL && vol->sb.journal_hasher != NULL &&
	       vol->sb.meta_cipher != NULL && pac_keys_derive_metadata(vol->sb.keys) == 0 &&
	       pac_keys_derive_secret(vol->sb.keys, &vol->sb.header) == 0 &&
	       pac_flush_init_cipher(&vol->flusher) &&
	       pac_pending_init(&vol->pending, opts->tuning.queue_size, layout->leaves) &&
	       pac_pending_init(&vol->parking.table, PAC_PARKED_LEAVES * PAC_LEAF_NODES,
				layout->leaves) &&
	       pac_tree_init(&vol->tree, pac_reconfig_init(&vol->reconfig)) &&
	       pac_space_init(&vol->space, layout,
			      pac_reconfig_max_replaced(&vol->reconfig, &opts->tuning)) &&
	       pac_checkpoint_init(&vol->checkpointer) && pac_journal_init(&vol->journal) &&
	       pac_admit_init(&vol->admission) &&
	       (!pac_reencrypt_is_owed(&vol->sb.header) || pac_task_init(&vol->reencryption.task));
}

void
pac_parts_init(struct pac_volume *vol)
{
	pac_wipe(vol->sb.keys->user, sizeof(vol->sb.keys->user));
	vol->sb.own_key = vol->sb.keys->user_public;
	PAC_OMIT("random-nonce-start", pac_random(&vol->rt, vol->sb.keys->first_nonce,
						  sizeof(vol->sb.keys->first_nonce)));
	vol->sb.keys->generation_shift = vol->sb.header.generation_shift;
	vol->sb.keys->cipher = vol->sb.header.cipher;
	vol->rt.shared.size = vol->sb.header.blocks * PAC_BLOCK_SIZE;
	vol->rt.shared.block_size = vol->sb.header.block_size;

	if (!tables_make(vol)) {
		pac_stop_no_memory(&vol->rt);
		return;
	}
	pac_reconfig_apply(&vol->reconfig);
}

void
pac_parts_free(struct pac_volume *vol)
{
	for (int id = 0; id < PAC_BITMAPS; id++) {
		pac_bitmap_fini(&vol->bitmaps[id]);
	}
	pac_pending_fini(&vol->pending);
	pac_pending_fini(&vol->parking.table);
	pac_tree_fini(&vol->tree);
	pac_space_fini(&vol->space);
	pac_checkpoint_fini(&vol->checkpointer);
	pac_journal_fini(&vol->journal);
	pac_admit_fini(&vol->admission);
	pac_reconfig_fini(&vol->reconfig);
	pac_header_update_fini(&vol->header_updater);
	pac_auto_compact_fini(&vol->auto_compactor);
	pac_task_fini(&vol->scrub.task);
	pac_task_fini(&vol->reencryption.task);
	pac_flush_fini(&vol->flusher);
	pac_headroom_fini(&vol->headroom);
	pac_stamp_fini(&vol->stamper);
	pac_outage_fini(&vol->outage);
	pac_disk_fini(&vol->disk);
	pac_owner_fini(&vol->owner);
	pac_hasher_free(vol->sb.tree_hasher);
	pac_hasher_free(vol->sb.journal_hasher);
	pac_meta_cipher_free(vol->sb.meta_cipher);
	pac_keys_free(vol->sb.keys);
}

bool
pac_parts_poll_disk(struct pac_volume *vol, bool can_serve)
{
	bool progress = pac_headroom_poll(&vol->headroom);

	progress |= pac_outage_poll(&vol->outage, can_serve);
	return pac_disk_poll(&vol->disk) || progress;
}

/*
 * How many entries may stay pending: none, while anything waits for room in the table. Once the
 * cache is full, more do, so that a leaf which must be read and written takes in several at once.
 */
static uint32_t
backlog_allowed(const struct pac_volume *vol)
{
	const struct pac_admission *admission = &vol->admission;
	bool cache_is_full = vol->tree.cache.touched == vol->tree.cache.capacity;

	if (vol->rt.phase == PAC_PHASE_OPEN || admission->throttled ||
	    PAC_MUTATE("resize-applies", pac_reconfig_resizing(&vol->reconfig), false)) {
		return 0;
	}
	return admission->low + (cache_is_full ? (admission->high - admission->low) / 4 * 3 : 0);
}

/* Clients come first, and their replies go out before any work on the tree. */
bool
pac_parts_poll(struct pac_volume *vol)
{
	bool progress = pac_admit_poll(&vol->admission);

	progress |= pac_journal_poll(&vol->journal);
	progress |= pac_publish_poll(&vol->publisher);
	progress |= pac_alloc_poll(&vol->allocator);
	progress |= pac_seal_poll(&vol->sealer);
	pac_replies_send(&vol->rt);

	progress |= pac_checkpoint_poll(&vol->checkpointer);
	progress |= pac_apply_poll(&vol->applier, backlog_allowed(vol));
	progress |= pac_tree_poll(&vol->tree);
	progress |= pac_reconfig_poll(&vol->reconfig);
	progress |= pac_header_update_poll(&vol->header_updater);
	progress |= pac_stamp_poll(&vol->stamper);
	progress |= pac_freeze_poll(&vol->freezer);
	progress |= pac_auto_compact_poll(&vol->auto_compactor);
	progress |= pac_reencrypt_poll(&vol->reencryption);
	progress |= pac_scrub_poll(&vol->scrub);
	progress |= pac_unmap_poll(&vol->unmapper);
	progress |= pac_space_poll(&vol->space);
	pac_replies_send(&vol->rt);
	return progress;
}
