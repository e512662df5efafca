/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Finding a volume, and asking for its state. It runs on the app thread. */

#include "vbdev_pac_volume.h"

struct vbdev_pac *
vbdev_pac_find(const char *name, struct pac_error *err)
{
	const struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);
	struct vbdev_pac *pac;

	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (strcmp(pac->config.name, name) == 0 || bdev == &pac->disk.bdev) {
			return pac;
		}
	}
	pac_error_set(err, PAC_E_NO_DEVICE,
		      "there is no PAC volume '%s': bdev_pac_get_stats lists them", name);
	return NULL;
}

struct vbdev_pac *
vbdev_pac_next(uint64_t *id)
{
	struct vbdev_pac *pac;

	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (pac->id > *id) {
			*id = pac->id;
			return pac;
		}
	}
	return NULL;
}

const struct pac_error *
vbdev_pac_get_refusal(const struct vbdev_pac *pac)
{
	if (pac->state == VBDEV_PAC_WAIT && pac->missing.code != 0) {
		return &pac->missing;
	}
	return pac->refusal.code != 0 ? &pac->refusal : &pac->open_err;
}

const char *
vbdev_pac_get_phase(const struct vbdev_pac *pac)
{
	if (pac->stopping) {
		return "closing";
	}
	if (pac->config.offline) {
		return "offline";
	}
	/* A volume that tries again by itself stays refused until it succeeds. */
	if (pac->refusal.code != 0 && pac->retry_done == NULL) {
		return "refused";
	}
	if (pac->state > VBDEV_PAC_SERVE) {
		return "closing";
	}
	if (pac->state == VBDEV_PAC_WAIT) {
		return pac->missing.code != 0 ? "refused" : "waiting";
	}
	if (pac->state < VBDEV_PAC_ANNOUNCE || pac->reopen.stage != VBDEV_PAC_REOPEN_NONE) {
		return pac_state_name(PAC_STATE_OPENING);
	}
	return pac->shut ? pac_state_name(PAC_STATE_FAILED) : NULL;
}

void
vbdev_pac_name_volume(const char *name, struct pac_error *err)
{
	char named[sizeof("volume ''") + VBDEV_PAC_MAX_NAME_LENGTH];
	const struct pac_error bare = *err;

	if (snprintf(named, sizeof(named), "volume '%s'", name) < (int)sizeof(named) &&
	    strstr(bare.message, named) == NULL) {
		pac_error_set_parameter(err, bare.code, bare.parameter, "%s: %s", named,
					bare.message);
	}
}

int
vbdev_pac_check_open(const struct vbdev_pac *pac, struct pac_error *err)
{
	const char *phase = vbdev_pac_get_phase(pac);

	if (pac->shut && vbdev_pac_awaits_retry(pac)) {
		return pac_error_set(err, PAC_E_NO_DEVICE,
				     "volume '%s' did not open again, and this call needs an open "
				     "one: repeat bdev_pac_retry",
				     pac->config.name);
	}
	if (phase != NULL) {
		return pac_error_set(err, PAC_E_NO_DEVICE,
				     "volume '%s' is %s, and this call needs an open one",
				     pac->config.name, phase);
	}
	return 0;
}

void
vbdev_pac_rebalance_caches(void)
{
	struct vbdev_pac *pac;

	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (pac->disk.update != NULL) {
			vbdev_pac_update_nudge(pac->disk.update);
		}
	}
}
