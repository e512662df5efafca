/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A volume's life, and the order in which its update thread does things. */

#include "engine/open.h"

#include "crypto/key.h"

#include <stdarg.h>
#include <stdio.h>

void *
pac_dma_alloc(const struct pac_volume *vol, size_t blocks)
{
	void *buf = vol->host.ops->dma_alloc(vol->host.ctx, blocks * PAC_BLOCK_SIZE);

	if (buf != NULL) {
		PAC_OMIT("dma-zeroed", pac_wipe(buf, blocks * PAC_BLOCK_SIZE));
	}
	return buf;
}

struct pac_volume *
pac_volume_create(const struct pac_host *host, const struct pac_options *opts,
		  const uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	struct pac_volume *vol;

	if (pac_gcm_init(err) != 0) {
		return NULL;
	}
	vol = pac_zalloc_lines(1, sizeof(*vol));
	if (vol != NULL) {
		vol->host = *host;
		vol->opts = *opts;
		vol->deadline = PAC_NEVER;
		vol->layout.meta = host->dev_blocks[PAC_DEV_META] ? PAC_DEV_META : PAC_DEV_DATA;
		pac_grant_init(&vol->granter);
		pac_seal_init(&vol->sealer);
		STAILQ_INIT(&vol->amender.queue);
		STAILQ_INIT(&vol->lease.deferred);
		vol->keys = pac_secret_alloc(sizeof(*vol->keys));
		vol->opening = pac_zalloc_lines(1, sizeof(*vol->opening));
		if (vol->keys != NULL && vol->opening != NULL && pac_disk_init(vol) &&
		    pac_flush_init(vol)) {
			memcpy(vol->keys->user, key, PAC_KEY_SIZE);
			return vol;
		}
		pac_volume_free(vol);
	}
	pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the volume's buffers");
	return NULL;
}

static bool
parts_init(struct pac_volume *vol)
{
	const struct pac_options *opts = &vol->opts;
	const struct pac_layout *layout = &vol->layout;

	for (int id = 0; id < PAC_MAPS; id++) {
		if (!pac_map_init(&vol->maps[id], id, layout)) {
			return false;
		}
	}
	vol->tree_hasher = pac_keys_tree_hasher(vol->keys);
	vol->journal_hasher = pac_keys_journal_hasher(vol->keys);
	return vol->tree_hasher != NULL && vol->journal_hasher != NULL &&
	       pac_keys_derive_secret(vol->keys, &vol->header) == 0 && pac_flush_equip(vol) &&
	       pac_pending_init(&vol->pending, opts->tuning.queue_size, layout->leaves) &&
	       pac_pending_init(&vol->parking.table, PAC_PARKED_LEAVES * PAC_LEAF_NODES,
				layout->leaves) &&
	       pac_tree_init(vol) &&
	       pac_space_init(&vol->space, layout, pac_tune_max_replaced(vol, &opts->tuning)) &&
	       pac_bitset_init(&vol->checkpointer.touched, layout->leaves) &&
	       pac_journal_init(vol) && pac_admit_init(vol) &&
	       (!vol->header.reencrypting || pac_task_equip(vol, &vol->reencryption.task));
}

void
pac_volume_equip(struct pac_volume *vol)
{
	pac_wipe(vol->keys->user, sizeof(vol->keys->user));
	PAC_OMIT("random-nonce-start",
		 pac_random(vol, vol->keys->first_nonce, sizeof(vol->keys->first_nonce)));
	vol->keys->generation_shift = vol->header.generation_shift;
	vol->keys->cipher = vol->header.cipher;
	vol->shared.size = vol->header.blocks * PAC_BLOCK_SIZE;
	vol->shared.block_size = vol->header.block_size;

	if (!parts_init(vol)) {
		pac_volume_stop_no_memory(vol);
		return;
	}
	pac_tune_apply(vol);
}

void
pac_volume_free(struct pac_volume *vol)
{
	struct pac_channel *ch = vol->shared.channels, *next;

	for (; ch != NULL; ch = next) {
		next = ch->next;
		pac_channel_free(ch);
	}
	pac_open_free(vol);
	for (int id = 0; id < PAC_MAPS; id++) {
		pac_map_fini(&vol->maps[id]);
	}
	pac_pending_fini(&vol->pending);
	pac_pending_fini(&vol->parking.table);
	pac_tree_fini(&vol->tree);
	pac_space_fini(&vol->space);
	pac_bitset_fini(&vol->checkpointer.touched);
	pac_journal_fini(vol);
	pac_admit_fini(&vol->admission);
	pac_tune_fini(&vol->tuner);
	pac_amend_fini(&vol->amender);
	pac_task_fini(vol, &vol->scrub.task);
	pac_task_fini(vol, &vol->reencryption.task);
	pac_flush_fini(&vol->disk.flusher);
	pac_disk_fini(vol);
	pac_owner_fini(vol);
	pac_hasher_free(vol->tree_hasher);
	pac_hasher_free(vol->journal_hasher);
	pac_keys_free(vol->keys);
	free(vol);
}

void
pac_volume_stop(struct pac_volume *vol, enum pac_state state, int code, const char *format, ...)
{
	char reason[2 * sizeof(vol->stats.last_error.message)];
	va_list args;

	if (state <= vol->state) {
		return;
	}
	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);

	vol->state = state;
	pac_error_set(&vol->stats.last_error, code, "%s", reason);
	pac_store(&vol->shared.stopped, true);
	if (state == PAC_STATE_FENCED) {
		pac_store(&vol->shared.detour, true);
	}
	/* An open that fails says so in its reply. */
	if (vol->phase != PAC_PHASE_OPEN || pac_volume_writes(vol)) {
		pac_report(vol, PAC_LOG_ERROR, "%s", vol->stats.last_error.message);
	}
}

void
pac_volume_open(struct pac_volume *vol, pac_done_fn done, void *arg)
{
	assert(vol->phase == PAC_PHASE_NEW);
	vol->phase = PAC_PHASE_OPEN;
	vol->done = done;
	vol->done_arg = arg;
}

void
pac_volume_finish(struct pac_volume *vol, enum pac_phase phase, const struct pac_error *err)
{
	pac_done_fn done = vol->done;

	vol->phase = phase;
	vol->done = NULL;
	/* A volume that has opened may have work of its own, and a lease to watch. */
	vol->deadline = phase == PAC_PHASE_SERVE ? vol->now : PAC_NEVER;
	done(vol->done_arg, err);
}

/* Clients first, and their replies before any work on the tree. */
bool
pac_volume_work(struct pac_volume *vol)
{
	bool progress = pac_admit_poll(vol);

	progress |= pac_journal_poll(vol);
	progress |= pac_grant_poll(vol);
	progress |= pac_seal_poll(vol);
	pac_mail_send(vol);

	progress |= pac_checkpoint_poll(vol);
	progress |= pac_drain_poll(vol);
	progress |= pac_tree_poll(vol);
	progress |= pac_tune_poll(vol);
	progress |= pac_amend_poll(vol);
	progress |= pac_reencrypt_poll(vol);
	progress |= pac_scrub_poll(vol);
	progress |= pac_unmap_poll(vol);
	progress |= pac_space_poll(&vol->space);
	pac_mail_send(vol);
	return progress;
}

bool
pac_volume_poll(struct pac_volume *vol)
{
	bool progress;

	if (vol->phase == PAC_PHASE_NEW || vol->phase == PAC_PHASE_ENDED) {
		return false;
	}
	vol->now = vol->host.ops->now(vol->host.ctx);
	vol->deadline = PAC_NEVER;

	progress = pac_lease_poll(vol);
	if (PAC_MUTATE("lease-wait-stands-still", vol->lease.awaited, false)) {
		return pac_swap_poll(vol);
	}
	progress |= pac_disk_poll(vol);
	progress |= pac_flush_poll(vol);
	progress |= pac_report_poll(vol);
	progress |= pac_swap_poll(vol);
	if (vol->phase == PAC_PHASE_OPEN) {
		return progress || pac_open_poll(vol);
	}
	if (vol->phase <= PAC_PHASE_CLOSE) {
		progress |= pac_volume_work(vol);
	}
	return progress || (vol->done != NULL && pac_close_poll(vol));
}

uint64_t
pac_volume_deadline(const struct pac_volume *vol)
{
	return vol->deadline;
}
