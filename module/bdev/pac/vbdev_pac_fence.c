/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_fence.h"
#include "vbdev_pac_file.h"
#include "vbdev_pac_log.h"

#include "spdk/string.h"

#include "util/util.h"

/* How often an idle volume checks for a reservation that the NVMe-oF target has forgotten. */
#define REFRESH_PERIOD_US (1000 * 1000)

/* The lock or the reservation on one medium. */
struct vbdev_pac_fence_hold {
	struct vbdev_pac_fence *fence;
	struct spdk_uuid uuid;
	char *bdev_name;
	/* The latest survey found the medium. */
	bool wanted;
	int lock_fd; /* or -1 */

	struct vbdev_pac_reservation reservation;
	/* The connection on which the reservation was last sought, or 0 to seek it again. */
	uint64_t connection;
	bool multipath;
	/* A reconnect watch would miss writes on a second path, or a mirror's rebuild writes. */
	bool unwatchable;
	struct vbdev_pac_reconnect_watch watch;
	bool seeking;
	/* This volume's reservation key may be registered with the namespace. */
	bool registered;
	/* The namespace has no reservations, or another owner has taken it. */
	bool given_up;

	LIST_ENTRY(vbdev_pac_fence_hold) link;
};

static void fence_settle(struct vbdev_pac_fence *fence);

/* Lock out an owner on this machine, which may only be paused, where no reservation does. */
static void
hold_lock_proxy(struct vbdev_pac_fence_hold *hold, struct pac_error *err)
{
	if (hold->lock_fd < 0) {
		hold->lock_fd = vbdev_pac_file_lock_proxy(hold->bdev_name, &hold->uuid,
							  &hold->fence->volume, err);
	}
}

static void
hold_note_failure(struct vbdev_pac_fence_hold *hold, int status)
{
	struct vbdev_pac_fence *fence = hold->fence;

	hold->connection = 0;
	hold->given_up = status == -ENOTSUP || status == -EBUSY;
	/* Only the first path is tried, and a volume must open while that one is down. */
	if (fence->state == VBDEV_PAC_FENCE_RISING && status != -ENOTSUP &&
	    (!hold->multipath || status == -ENOLCK)) {
		pac_error_set(&fence->err, status == -EBUSY ? PAC_E_IN_USE : PAC_E_IO,
			      "NVMe namespace '%s' cannot be reserved: %s. Check its target and "
			      "the other hosts that use it, and try again",
			      hold->bdev_name, spdk_strerror(-status));
	} else if (status == -EBUSY) {
		VBDEV_PAC_ERRLOG("%s: another host has reserved '%s', so writes to it will fail",
				 fence->name, hold->bdev_name);
	} else if (status == -ENOTSUP) {
		hold_lock_proxy(hold, &fence->err);
	}
}

/* The open has not shut an earlier owner out of the namespace, so its writes may still arrive. */
static void
hold_note_unfenced(struct vbdev_pac_fence_hold *hold, int status)
{
	struct vbdev_pac_fence *fence = hold->fence;

	fence->fenced = false;
	if (status == -ENOLCK && fence->required) {
		pac_error_set(
			&fence->err, PAC_E_UNFENCED,
			"the volume's last owner, on another machine, never closed it, and no "
			"reservation can keep its late writes from '%s': stop that machine or "
			"detach the disk from it, then add base_fenced. For later takeovers, "
			"give the namespace a --ptpl-file, and each process its own host id",
			hold->bdev_name);
	} else {
		hold_lock_proxy(hold, &fence->err);
	}
}

static void
hold_sought(void *ctx, int status)
{
	struct vbdev_pac_fence_hold *hold = ctx;
	struct vbdev_pac_fence *fence = hold->fence;

	hold->seeking = false;
	hold->registered = status != -ENOTSUP;
	if (status != 0) {
		hold_note_failure(hold, status);
	}
	if (fence->state == VBDEV_PAC_FENCE_RISING &&
	    (status != 0 || !hold->reservation.took_over)) {
		hold_note_unfenced(hold, status);
	}
	fence_settle(fence);
}

/* Returns true if this owner's writes cannot reach a target that forgot a later reservation. */
static bool
hold_watch(struct vbdev_pac_fence_hold *hold, const struct vbdev_pac_medium *medium)
{
	struct vbdev_pac_fence *fence = hold->fence;

	hold->unwatchable |= medium->multipath || medium->mirrored;
	if (fence->lease_end == NULL || hold->unwatchable) {
		vbdev_pac_reconnect_watch_stop(&hold->watch);
		return fence->exclusive_anchor;
	}
	return vbdev_pac_reconnect_watch_start(&hold->watch, &fence->guard, hold->bdev_name) == 0;
}

static void
hold_reserve(struct vbdev_pac_fence_hold *hold, const struct vbdev_pac_medium *medium)
{
	struct vbdev_pac_fence *fence = hold->fence;
	bool harmless = hold_watch(hold, medium);
	struct pac_error ignored;
	int rc;

	/* An owner that the reservation has shut out keeps the lock until it ends. */
	hold_lock_proxy(hold, &ignored);
	if (hold->seeking || hold->given_up ||
	    (hold->connection != 0 && hold->connection == medium->connection &&
	     hold->reservation.harmless == harmless)) {
		return;
	}
	hold->reservation.harmless = harmless;
	hold->reservation.local_rival = hold->lock_fd < 0;
	hold->reservation.must_take_over = fence->required || hold->reservation.local_rival;
	hold->connection = medium->connection;
	hold->multipath = medium->multipath;
	/* Only an open may preempt another host. At any later time, that host is a newer owner. */
	rc = vbdev_pac_reservation_seek(&hold->reservation, hold->bdev_name,
					fence->state == VBDEV_PAC_FENCE_RISING ?
						VBDEV_PAC_RESERVATION_TAKE :
						VBDEV_PAC_RESERVATION_KEEP,
					hold_sought, hold);
	hold->seeking = rc == 0;
	if (rc != 0) {
		hold_note_failure(hold, rc);
	}
	if (rc != 0 && fence->state == VBDEV_PAC_FENCE_RISING) {
		hold_note_unfenced(hold, rc);
	}
}

static void
hold_released(void *ctx, int status)
{
	struct vbdev_pac_fence_hold *hold = ctx;

	if (status != 0) {
		VBDEV_PAC_NOTICELOG("%s: '%s' may still be reserved: %s", hold->fence->name,
				    hold->bdev_name, spdk_strerror(-status));
	}
	hold->seeking = false;
	fence_settle(hold->fence);
}

/* Release a medium. Returns true if the hold was freed, false if the release is under way. */
static bool
hold_drop(struct vbdev_pac_fence_hold *hold)
{
	vbdev_pac_reconnect_watch_stop(&hold->watch);
	if (hold->registered && hold->reservation.guarding) {
		VBDEV_PAC_NOTICELOG(
			"%s: '%s' stays reserved, because an earlier owner may be alive. "
			"Once it is gone, open the volume with base_fenced",
			hold->fence->name, hold->bdev_name);
	} else if (hold->registered) {
		hold->registered = false;
		hold->connection = 0;
		hold->seeking = vbdev_pac_reservation_seek(&hold->reservation, hold->bdev_name,
							   VBDEV_PAC_RESERVATION_RELEASE,
							   hold_released, hold) == 0;
		if (hold->seeking) {
			return false;
		}
	}
	LIST_REMOVE(hold, link);
	if (hold->lock_fd >= 0) {
		close(hold->lock_fd);
	}
	free(hold->bdev_name);
	free(hold);
	return true;
}

static struct vbdev_pac_fence_hold *
fence_get_hold(struct vbdev_pac_fence *fence, const struct vbdev_pac_medium *medium)
{
	struct vbdev_pac_fence_hold *hold;

	LIST_FOREACH(hold, &fence->holds, link) {
		if (spdk_uuid_compare(&hold->uuid, &medium->uuid) == 0) {
			return hold;
		}
	}
	hold = calloc(1, sizeof(*hold));
	if (hold == NULL || (hold->bdev_name = strdup(spdk_bdev_get_name(medium->bdev))) == NULL) {
		free(hold);
		return NULL;
	}
	hold->fence = fence;
	hold->uuid = medium->uuid;
	hold->lock_fd = -1;
	hold->reservation.claimant = fence->claimant;
	hold->reservation.lease_end = fence->lease_end;
	LIST_INSERT_HEAD(&fence->holds, hold, link);
	return hold;
}

static int
fence_tick(void *ctx)
{
	vbdev_pac_fence_refresh(ctx);
	return SPDK_POLLER_IDLE;
}

static bool
is_reservable(const struct vbdev_pac_medium *medium)
{
	return medium->kind == VBDEV_PAC_MEDIUM_REMOTE_NVME && !medium->shared;
}

static void
fence_cover(struct vbdev_pac_fence *fence, const struct vbdev_pac_medium *medium)
{
	bool reserve = is_reservable(medium);
	struct vbdev_pac_fence_hold *hold;

	/* No other process can reach memory or a local NVMe controller. */
	if (medium->kind == VBDEV_PAC_MEDIUM_MEMORY ||
	    medium->kind == VBDEV_PAC_MEDIUM_LOCAL_NVME) {
		return;
	}
	if (reserve && fence->timer == NULL) {
		fence->timer = SPDK_POLLER_REGISTER(fence_tick, fence, REFRESH_PERIOD_US);
	}
	hold = fence_get_hold(fence, medium);
	if (hold == NULL || (reserve && fence->timer == NULL)) {
		pac_error_set(&fence->err, PAC_E_NO_MEMORY, "there is no memory to fence a base");
		return;
	}
	hold->wanted = true;
	if (reserve) {
		hold_reserve(hold, medium);
	} else if (medium->kind != VBDEV_PAC_MEDIUM_FILE) {
		hold_lock_proxy(hold, &fence->err);
	} else if (hold->lock_fd < 0) {
		hold->lock_fd =
			vbdev_pac_file_lock(medium, &fence->volume, fence->read_only, &fence->err);
	}
}

/* Lock or reserve each medium that is beneath the bases now. */
static void
fence_cover_all(struct vbdev_pac_fence *fence)
{
	struct vbdev_pac_survey surveys[PAC_DEVS] = {};
	struct vbdev_pac_fence_hold *hold;
	bool futile;
	int rc = 0;

	for (int dev = 0; rc == 0 && dev < PAC_DEVS && fence->bases[dev].desc != NULL; dev++) {
		rc = vbdev_pac_survey_make(&surveys[dev], fence->bases[dev].bdev, &fence->err);
	}
	LIST_FOREACH(hold, &fence->holds, link) {
		hold->wanted &= rc != 0;
	}
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		for (size_t i = 0; i < surveys[dev].count; i++) {
			/* A lock does not stop another machine. */
			fence->fenced &= is_reservable(&surveys[dev].media[i]) ||
					 surveys[dev].media[i].kind == VBDEV_PAC_MEDIUM_MEMORY;
		}
	}
	futile = fence->state == VBDEV_PAC_FENCE_RISING && fence->required && !fence->fenced;
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		for (size_t i = 0; rc == 0 && !futile && i < surveys[dev].count; i++) {
			fence_cover(fence, &surveys[dev].media[i]);
		}
		vbdev_pac_survey_free(&surveys[dev]);
	}
}

/* Drop unwanted holds. Once no command is outstanding, complete a pending raise or lower. */
static void
fence_settle(struct vbdev_pac_fence *fence)
{
	struct vbdev_pac_fence_hold *hold, *next;
	bool busy = fence->guard.recalling;

	LIST_FOREACH_SAFE(hold, &fence->holds, link, next) {
		if (hold->seeking || (!hold->wanted && !hold_drop(hold))) {
			busy = true;
		}
	}
	if (busy || fence->state == VBDEV_PAC_FENCE_UP) {
		return;
	}
	fence->state =
		fence->state == VBDEV_PAC_FENCE_RISING ? VBDEV_PAC_FENCE_UP : VBDEV_PAC_FENCE_DOWN;
	spdk_thread_send_msg(spdk_get_thread(), fence->done, fence->done_ctx);
}

static void
fence_recalled(void *fence)
{
	fence_settle(fence);
}

int
vbdev_pac_fence_share(struct vbdev_pac_fence *fence, struct pac_error *err)
{
	assert(fence->state == VBDEV_PAC_FENCE_DOWN && fence->read_only);
	for (int dev = 0; dev < PAC_DEVS && fence->bases[dev].desc != NULL; dev++) {
		struct vbdev_pac_survey survey;

		vbdev_pac_survey_make(&survey, fence->bases[dev].bdev, &fence->err);
		for (size_t i = 0; fence->err.code == 0 && i < survey.count; i++) {
			if (vbdev_pac_file_suits_readers(&survey.media[i])) {
				fence_cover(fence, &survey.media[i]);
			}
		}
		vbdev_pac_survey_free(&survey);
	}
	*err = fence->err;
	return err->code;
}

void
vbdev_pac_fence_raise(struct vbdev_pac_fence *fence, const struct spdk_uuid *volume,
		      spdk_msg_fn done, void *ctx)
{
	assert(fence->state == VBDEV_PAC_FENCE_DOWN);
	fence->state = VBDEV_PAC_FENCE_RISING;
	fence->volume = *volume;
	fence->done = done;
	fence->done_ctx = ctx;
	fence->fenced = true;
	fence->guard.name = fence->name;
	fence->guard.bases = fence->bases;
	fence->guard.lease_end = fence->lease_end;
	fence->guard.recalled = fence_recalled;
	fence->guard.recalled_ctx = fence;
	fence_cover_all(fence);
	fence_settle(fence);
}

void
vbdev_pac_fence_refresh(struct vbdev_pac_fence *fence)
{
	/* After the lease has run out there may be a newer owner, whose reservation must stay. */
	if (fence->state != VBDEV_PAC_FENCE_UP ||
	    (fence->lease_end != NULL &&
	     pac_clock_ns() >= __atomic_load_n(fence->lease_end, __ATOMIC_ACQUIRE))) {
		return;
	}
	fence_cover_all(fence);
	fence_settle(fence);
	if (fence->err.code != 0) {
		VBDEV_PAC_ERRLOG("%s: %s", fence->name, fence->err.message);
		fence->err.code = 0;
	}
}

void
vbdev_pac_fence_lower(struct vbdev_pac_fence *fence, spdk_msg_fn done, void *ctx)
{
	struct vbdev_pac_fence_hold *hold;

	assert(fence->state == VBDEV_PAC_FENCE_DOWN || fence->state == VBDEV_PAC_FENCE_UP);
	fence->state = VBDEV_PAC_FENCE_FALLING;
	fence->done = done;
	fence->done_ctx = ctx;
	spdk_poller_unregister(&fence->timer);
	LIST_FOREACH(hold, &fence->holds, link) {
		hold->wanted = false;
	}
	fence_settle(fence);
}
