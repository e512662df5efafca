/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The engine's interface. Most calls go straight to the part that serves them. */

#include "engine/volume/volume.h"

#include "engine/channel/channel.h"
#include "engine/ondisk/keys.h"
#include "engine/volume/open.h"

static bool
cloning_init(struct pac_volume *vol)
{
	struct pac_cloning *cloning = &vol->opening->cloning;

	return !pac_open_clones(vol) ||
	       (cloning->keys = pac_secret_alloc(sizeof(*cloning->keys))) != NULL;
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
		pac_runtime_init(&vol->rt, host, opts, &vol->sb);
		vol->sb.layout.meta = host->dev_blocks[PAC_DEV_META] ? PAC_DEV_META : PAC_DEV_DATA;
		vol->sb.next_header = &vol->sb.header;
		pac_parts_connect(vol);
		vol->sb.keys = pac_secret_alloc(sizeof(*vol->sb.keys));
		vol->opening = pac_zalloc_lines(1, sizeof(*vol->opening));
		if (vol->sb.keys != NULL && vol->opening != NULL && cloning_init(vol) &&
		    pac_parts_create(vol)) {
			memcpy(vol->sb.keys->user, key, PAC_KEY_SIZE);
			return vol;
		}
		pac_volume_free(vol);
	}
	pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the volume's buffers");
	return NULL;
}

void
pac_volume_free(struct pac_volume *vol)
{
	struct pac_port *port = vol->rt.shared.ports, *next;

	for (; port != NULL; port = next) {
		next = port->next;
		pac_channel_free(PAC_OWNER(port, struct pac_channel, port));
	}
	pac_open_free(vol);
	pac_parts_free(vol);
	free(vol);
}

void
pac_volume_set_clone_key(struct pac_volume *vol, const uint8_t key[PAC_KEY_SIZE])
{
	assert(pac_open_clones(vol) && vol->rt.phase == PAC_PHASE_NEW);
	memcpy(vol->opening->cloning.keys->user, key, PAC_KEY_SIZE);
}

void
pac_volume_open(struct pac_volume *vol, pac_done_fn done, void *arg)
{
	assert(vol->rt.phase == PAC_PHASE_NEW);
	vol->rt.phase = PAC_PHASE_OPEN;
	vol->rt.transitioning = true;
	vol->done = done;
	vol->done_arg = arg;
}

bool
pac_volume_poll(struct pac_volume *vol)
{
	bool progress;

	if (vol->rt.phase == PAC_PHASE_NEW || vol->rt.phase == PAC_PHASE_ENDED) {
		return false;
	}
	vol->rt.now = vol->rt.host.ops->now(vol->rt.host.ctx);
	vol->rt.deadline = PAC_NEVER;

	progress = pac_lease_poll(&vol->rt);
	if (PAC_MUTATE("lease-wait-stands-still", vol->rt.lease.awaited, false)) {
		return pac_anchor_client_poll(&vol->anchor);
	}
	progress |= pac_open_finish_late(vol);
	progress |= pac_parts_poll_disk(vol, pac_open_can_serve(vol));
	progress |= pac_flush_poll(&vol->flusher);
	progress |= pac_alarm_poll(&vol->alarm);
	progress |= pac_anchor_client_poll(&vol->anchor);
	if (vol->rt.phase == PAC_PHASE_OPEN) {
		return progress || pac_open_poll(vol);
	}
	if (vol->rt.phase <= PAC_PHASE_CLOSE) {
		progress |= pac_parts_poll(vol);
	}
	return progress || (vol->rt.transitioning && pac_close_poll(vol));
}

uint64_t
pac_volume_deadline(const struct pac_volume *vol)
{
	return vol->rt.deadline;
}

void
pac_volume_expect(const struct pac_msg *msg)
{
	if (msg->type == PAC_MSG_ANNOUNCE) {
		pac_prefetch(&pac_op_of_ticket((struct pac_msg *)msg)->block,
			     pac_op_request_size(1));
	} else if (msg->type == PAC_MSG_LOOKUP) {
		pac_prefetch_for_write(&pac_op_of((struct pac_msg *)msg)->block,
				       pac_op_request_size(1));
	}
}

void
pac_volume_receive(struct pac_volume *vol, struct pac_msg *msg)
{
	pac_dispatch(&vol->rt, msg);
}

void
pac_volume_anchor_done(struct pac_volume *vol, const struct pac_anchor_call *outcome)
{
	pac_anchor_client_done(&vol->anchor, outcome);
}

void
pac_volume_fence_done(struct pac_volume *vol, bool fenced, const struct pac_error *err)
{
	pac_owner_fence_done(&vol->owner, fenced, err);
}

void
pac_volume_base_reset(struct pac_volume *vol)
{
	pac_note_base_reset(&vol->rt);
}

void
pac_volume_hurry(struct pac_volume *vol)
{
	pac_outage_hurry(&vol->outage);
}

void
pac_volume_clients_restarted(struct pac_volume *vol)
{
	pac_owner_clients_restarted(&vol->owner);
}

void
pac_volume_hand_over(const struct pac_volume *vol, struct pac_handover *handover)
{
	pac_owner_hand_over(&vol->owner, handover);
}

void
pac_volume_take_over(struct pac_volume *vol, const struct pac_handover *handover)
{
	pac_owner_take_over(&vol->owner, handover);
}

void
pac_volume_seal(struct pac_volume *vol, struct pac_request *req)
{
	pac_seal_request(&vol->sealer, req);
}

void
pac_volume_reset(struct pac_volume *vol, struct pac_request *req)
{
	pac_alloc_reset(&vol->allocator, req);
}

void
pac_volume_reconfigure(struct pac_volume *vol, const struct pac_tuning *tuning,
		       struct pac_request *req)
{
	pac_reconfig_request(&vol->reconfig, tuning, req);
}

void
pac_volume_freeze(struct pac_volume *vol, struct pac_freeze *freeze)
{
	pac_freeze_request(&vol->freezer, freeze);
}

int
pac_volume_thaw(struct pac_volume *vol, struct pac_error *err)
{
	return pac_freeze_thaw(&vol->freezer, err);
}

void
pac_volume_update_header(struct pac_volume *vol, struct pac_header_update *update)
{
	pac_header_update_request(&vol->header_updater, update);
}

int
pac_volume_scrub_start(struct pac_volume *vol, const struct pac_scrub_options *opts,
		       struct pac_error *err)
{
	return pac_scrub_start(&vol->scrub, opts, err);
}

void
pac_volume_scrub_stop(struct pac_volume *vol)
{
	pac_scrub_stop(&vol->scrub);
}

uint64_t
pac_volume_skip_blank(const struct pac_volume *vol, uint64_t block)
{
	return pac_lookup_skip_blank(&vol->lookup, block);
}

void
pac_volume_anchor_secret(const struct pac_volume *vol, uint8_t secret[PAC_ANCHOR_SECRET_SIZE])
{
	memcpy(secret, vol->sb.keys->anchor_secret, PAC_ANCHOR_SECRET_SIZE);
}

struct pac_channel *
pac_channel_open(struct pac_volume *vol, void *channel_ctx)
{
	return pac_channel_create(&vol->lookup, channel_ctx);
}
