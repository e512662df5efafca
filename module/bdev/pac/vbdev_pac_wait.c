/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* How a volume waits for its bases and claims them. It runs on the app thread. */

#include "vbdev_pac_volume.h"
#include "vbdev_pac_credentials.h"
#include "vbdev_pac_examine.h"
#include "vbdev_pac_log.h"

#include "spdk/util.h"

#define BASE_POLL_PERIOD_US (100 * 1000)
#define EXAMINE_PATIENCE_NS (5 * SPDK_SEC_TO_NSEC)
#define REPEAT_PERIOD_NS    (5 * SPDK_SEC_TO_NSEC)

static void
volume_base_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *ctx)
{
	struct vbdev_pac *pac = ctx;

	if (type != SPDK_BDEV_EVENT_REMOVE) {
		return;
	}
	if (pac->state == VBDEV_PAC_WAIT) {
		for (int dev = 0; dev < PAC_DEVS; dev++) {
			if (pac->bases[dev].bdev == bdev) {
				vbdev_pac_base_close(&pac->bases[dev]);
			}
		}
		return;
	}
	VBDEV_PAC_NOTICELOG("%s: closing, because base '%s' is being removed", pac->config.name,
			    spdk_bdev_get_name(bdev));
	pac->stopping = true;
	vbdev_pac_step(pac);
}

void
vbdev_pac_forget_rejected(struct vbdev_pac *pac)
{
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		if (pac->rejected[dev] != NULL) {
			spdk_bdev_close(pac->rejected[dev]);
			pac->rejected[dev] = NULL;
		}
	}
}

static void
volume_rejected_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *ctx)
{
	if (type == SPDK_BDEV_EVENT_REMOVE) {
		vbdev_pac_forget_rejected(ctx);
	}
}

int
vbdev_pac_claim_bases(struct vbdev_pac *pac)
{
	const struct vbdev_pac_base_opts opts = {
		.module = &g_pac_if,
		.assume_durable = pac->config.assume_durable,
		.read_only = pac->config.opts.read_only,
		.event_cb = volume_base_event,
		.event_ctx = pac,
	};

	pac->open_err = (struct pac_error){};
	for (int dev = 0; dev < PAC_DEVS && pac->config.base_names[dev] != NULL; dev++) {
		if (pac->bases[dev].desc == NULL &&
		    vbdev_pac_base_open(&pac->bases[dev], pac->config.base_names[dev], &opts,
					&pac->open_err) != 0 &&
		    pac->open_err.code != PAC_E_NO_DEVICE) {
			break;
		}
	}
	return pac->open_err.code;
}

static bool
volume_has_all_bases(const struct vbdev_pac *pac)
{
	for (int dev = 0; dev < PAC_DEVS && pac->config.base_names[dev] != NULL; dev++) {
		if (spdk_bdev_get_by_name(pac->config.base_names[dev]) == NULL) {
			return false;
		}
	}
	return true;
}

/*
 * Wait until other modules have finished examining. spdk_bdev_wait_for_examine() would also wait
 * for every PAC volume that is opening on a late base, which may take long. Only a volume that
 * lacks a base waits for those volumes, because one of them may be that base. An examine of
 * another disk may never end, so a volume that has its bases waits only for a while.
 */
static int
volume_poll_examine(void *ctx)
{
	struct vbdev_pac *pac = ctx;
	bool busy = vbdev_pac_examine_is_busy();
	const struct vbdev_pac *other;

	if (!pac->config.wait_for_base && !volume_has_all_bases(pac)) {
		TAILQ_FOREACH(other, &g_pac_volumes, link) {
			busy |= other->examining;
		}
	}
	if (busy && (pac_clock_ns() < pac->examine_end_ns || !volume_has_all_bases(pac))) {
		return SPDK_POLLER_IDLE;
	}
	spdk_poller_unregister(&pac->examine_poller);
	vbdev_pac_resume(pac);
	return SPDK_POLLER_BUSY;
}

int
vbdev_pac_await_examine(struct vbdev_pac *pac)
{
	pac->examine_poller = SPDK_POLLER_REGISTER(volume_poll_examine, pac, 0);
	if (pac->examine_poller == NULL) {
		return -ENOMEM;
	}
	pac->examine_end_ns = pac_clock_ns() + EXAMINE_PATIENCE_NS;
	pac->holds++;
	return 0;
}

int
vbdev_pac_start_claim(struct vbdev_pac *pac)
{
	/* A module that is still examining a base may have it open for writing. */
	int rc = vbdev_pac_await_examine(pac);

	if (rc == 0) {
		pac->state = VBDEV_PAC_CLAIM;
	}
	return rc;
}

bool
vbdev_pac_is_due_to_open(const struct vbdev_pac *pac)
{
	if (pac->state != VBDEV_PAC_WAIT || pac->config.offline || !volume_has_all_bases(pac)) {
		return false;
	}
	return pac->rejected[PAC_DEV_DATA] == NULL ||
	       (pac->repeat_ns != 0 && pac->missing.code == 0 && pac_clock_ns() >= pac->repeat_ns);
}

/*
 * Poll for the bases, because SPDK does not announce all of them. It announces none when
 * bdev_auto_examine is off, and it announces an lvol before the lvol has its alias.
 */
static int
volume_look_for_bases(void *ctx)
{
	struct vbdev_pac *pac = ctx;

	if (!vbdev_pac_is_due_to_open(pac) || vbdev_pac_start_claim(pac) != 0) {
		return SPDK_POLLER_IDLE;
	}
	return SPDK_POLLER_BUSY;
}

int
vbdev_pac_watch_bases(struct vbdev_pac *pac)
{
	if (pac->base_poller == NULL) {
		pac->base_poller =
			SPDK_POLLER_REGISTER(volume_look_for_bases, pac, BASE_POLL_PERIOD_US);
	}
	return pac->base_poller != NULL ? 0 : -ENOMEM;
}

enum vbdev_pac_state
vbdev_pac_start_waiting(struct vbdev_pac *pac)
{
	struct vbdev_pac_credentials *credentials;

	pac->state = VBDEV_PAC_WAIT;
	if (pac->retry_done != NULL) {
		vbdev_pac_end_attempt(pac);
	}
	pac->open_err = pac->refusal = (struct pac_error){};

	/* Check the key and the anchor now, while the caller can still be told of an error. */
	credentials = vbdev_pac_load_credentials(pac);
	if (credentials == NULL) {
		return VBDEV_PAC_RELEASE;
	}
	vbdev_pac_credentials_free(credentials);

	if (vbdev_pac_watch_bases(pac) != 0) {
		pac_error_set(&pac->open_err, PAC_E_NO_MEMORY, "there is no memory for the volume");
		return VBDEV_PAC_RELEASE;
	}
	VBDEV_PAC_NOTICELOG("%s: waiting for a base to appear", pac->config.name);
	vbdev_pac_answer_create(pac);
	return VBDEV_PAC_WAIT;
}

/*
 * At boot, an anchor's store or a key's source may come up after the target. A killed owner's lease
 * runs out soon, but a volume that another owner really has must not be taken the moment it closes.
 */
static bool
refusal_may_pass(const struct vbdev_pac *pac, uint64_t now)
{
	uint64_t lease_ns = pac->config.opts.lease_ms * (SPDK_SEC_TO_NSEC / SPDK_SEC_TO_MSEC);

	if (pac->refusal.code == PAC_E_IN_USE) {
		return now - pac->refused_since_ns < 2 * lease_ns;
	}
	return pac->refusal.code == PAC_E_ANCHOR_DOWN || pac->refusal.code == PAC_E_NO_KEY;
}

void
vbdev_pac_give_up(struct vbdev_pac *pac)
{
	uint64_t now = pac_clock_ns();

	if (pac->open_err.code != pac->refusal.code) {
		pac->refused_since_ns = now;
	}
	if (pac->open_err.code != pac->refusal.code || pac->retry_done != NULL) {
		VBDEV_PAC_ERRLOG("%s: cannot open: %s", pac->config.name, pac->open_err.message);
	}
	pac->refusal = pac->open_err;
	pac->repeat_ns = pac->config.in_background && refusal_may_pass(pac, now) ?
				 now + REPEAT_PERIOD_NS :
				 0;
	pac->state = VBDEV_PAC_WAIT;
	for (int dev = 0;
	     dev < PAC_DEVS && volume_has_all_bases(pac) && pac->config.base_names[dev] != NULL;
	     dev++) {
		if (spdk_bdev_open_ext(pac->config.base_names[dev], false, volume_rejected_event,
				       pac, &pac->rejected[dev]) != 0) {
			vbdev_pac_forget_rejected(pac);
			break;
		}
	}
	/* A bdev that appears later under the same name is another disk: never format it. */
	pac->config.opts.format = false;
	pac->config.opts.force = false;
	/* A revert discards writes, so it must not happen later, unasked. A clone may be finished.
	 */
	if (pac->config.revert_to != NULL) {
		vbdev_pac_config_forget_origin(&pac->config);
	}
	vbdev_pac_end_attempt(pac);
}
