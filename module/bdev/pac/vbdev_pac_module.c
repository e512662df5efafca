/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The bdev module: examine, saved configs and shutdown. All of it runs on the app thread. */

#include "vbdev_pac_volume.h"

static bool g_shutting_down;
static bool g_fini_start_pending;

bool
vbdev_pac_module_is_stopping(void)
{
	return g_shutting_down;
}

/*
 * At shutdown the bdev layer unregisters bdevs from the top down, which closes volumes in the
 * right order. It may begin once no volume is on its way in or out.
 */
void
vbdev_pac_module_check_settled(void)
{
	const struct vbdev_pac *pac;

	if (!g_fini_start_pending) {
		return;
	}
	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (pac->state != VBDEV_PAC_SERVE || pac->stopping) {
			return;
		}
	}
	g_fini_start_pending = false;
	spdk_bdev_module_fini_start_done();
}

static bool
volume_waits_for(const struct vbdev_pac *pac, const struct spdk_bdev *bdev)
{
	if (pac->state != VBDEV_PAC_WAIT) {
		return false;
	}
	for (int dev = 0; dev < PAC_DEVS && pac->config.base_names[dev] != NULL; dev++) {
		if (spdk_bdev_get_by_name(pac->config.base_names[dev]) == bdev) {
			return true;
		}
	}
	return false;
}

static bool
volume_has_bases(const struct vbdev_pac *pac)
{
	return pac->bases[PAC_DEV_DATA].desc != NULL &&
	       (pac->bases[PAC_DEV_META].desc != NULL ||
		pac->config.base_names[PAC_DEV_META] == NULL);
}

/* Claiming a base here keeps other modules from parsing its untrusted bytes. */
static void
module_examine_config(struct spdk_bdev *bdev)
{
	struct vbdev_pac *pac;

	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (!volume_waits_for(pac, bdev)) {
			continue;
		}
		if (vbdev_pac_claim_bases(pac) != 0 && pac->open_err.code != PAC_E_NO_DEVICE) {
			vbdev_pac_release(pac);
			vbdev_pac_give_up(pac);
		} else {
			pac->open_err = (struct pac_error){};
		}
	}
	spdk_bdev_module_examine_done(&g_pac_if);
}

/* The examine lasts until the volume is registered, so that bdev_wait_for_examine covers it. */
static void
module_examine_disk(struct spdk_bdev *bdev)
{
	struct vbdev_pac *pac;

	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (volume_waits_for(pac, bdev) && volume_has_bases(pac)) {
			pac->examining = true;
			pac->state = VBDEV_PAC_CLAIM;
			vbdev_pac_step(pac);
			return;
		}
	}
	spdk_bdev_module_examine_done(&g_pac_if);
}

/* For the volumes that were accepted, but have no bdev to write their entry. */
static int
module_config_json(struct spdk_json_write_ctx *w)
{
	const struct vbdev_pac *pac;

	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (pac->create_done == NULL &&
		    spdk_bdev_get_by_name(pac->config.name) != &pac->disk.bdev) {
			vbdev_pac_write_config(pac, w);
		}
	}
	return 0;
}

static int
module_init(void)
{
	g_shutting_down = false;
	return spdk_notify_type_register(VBDEV_PAC_NOTIFY_VIOLATION) != NULL ? 0 : -ENOMEM;
}

static void
module_fini_start(void)
{
	struct vbdev_pac *pac, *next;

	g_shutting_down = true;
	TAILQ_FOREACH_SAFE(pac, &g_pac_volumes, link, next) {
		if (pac->state != VBDEV_PAC_SERVE) {
			pac->stopping = true;
			vbdev_pac_step(pac);
		}
	}
	g_fini_start_pending = true;
	vbdev_pac_module_check_settled();
}

struct spdk_bdev_module g_pac_if = {
	.name = "pac",
	.module_init = module_init,
	.fini_start = module_fini_start,
	.async_fini_start = true,
	.config_json = module_config_json,
	.get_ctx_size = vbdev_pac_io_get_ctx_size,
	.examine_config = module_examine_config,
	.examine_disk = module_examine_disk,
};

SPDK_BDEV_MODULE_REGISTER(pac, &g_pac_if);
