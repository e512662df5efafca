/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The bdev module: examine, saved configs and shutdown. All of it runs on the app thread. */

#include "vbdev_pac_volume.h"
#include "vbdev_pac_nvmf.h"
#include "vbdev_pac_app.h"
#include "vbdev_pac_examine.h"
#include "vbdev_pac_impostor.h"

static bool g_shutting_down;
static bool g_fini_start_pending;
static bool g_left_unsealed;

bool
vbdev_pac_module_is_stopping(void)
{
	return g_shutting_down;
}

void
vbdev_pac_module_note_unsealed(void)
{
	/* Before the shutdown, the error has gone to whoever closed the volume. */
	g_left_unsealed |= g_shutting_down;
}

bool
vbdev_pac_left_unsealed(void)
{
	return g_left_unsealed;
}

/*
 * At shutdown the bdev layer unregisters bdevs from the top down, which closes volumes in the right
 * order. That may begin once no volume is opening or closing.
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
volume_has_base(const struct vbdev_pac *pac, const struct spdk_bdev *bdev)
{
	for (int dev = 0; dev < PAC_DEVS && pac->config.base_names[dev] != NULL; dev++) {
		if (spdk_bdev_get_by_name(pac->config.base_names[dev]) == bdev) {
			return true;
		}
	}
	return false;
}

static bool
volume_awaits_bases(const struct vbdev_pac *pac)
{
	return pac->state == VBDEV_PAC_WAIT && !pac->config.offline;
}

static bool
volume_holds_bases(const struct vbdev_pac *pac)
{
	return pac->bases[PAC_DEV_DATA].desc != NULL &&
	       (pac->bases[PAC_DEV_META].desc != NULL ||
		pac->config.base_names[PAC_DEV_META] == NULL);
}

static void
volume_take_bases(struct vbdev_pac *pac)
{
	if (vbdev_pac_claim_bases(pac) != 0 && pac->open_err.code != PAC_E_NO_DEVICE) {
		vbdev_pac_release(pac);
		vbdev_pac_give_up(pac);
	} else {
		pac->open_err = (struct pac_error){};
	}
}

/* The examine lasts until the volume is registered, so that bdev_wait_for_examine covers it. */
static void
volume_end_wait(struct vbdev_pac *pac)
{
	vbdev_pac_examine_begin(&g_pac_if);
	pac->examining = true;
	pac->state = VBDEV_PAC_CLAIM;
	vbdev_pac_step(pac);
}

static bool
module_has_base(const struct spdk_bdev *bdev)
{
	const struct vbdev_pac *pac;

	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (volume_has_base(pac, bdev)) {
			return true;
		}
	}
	return false;
}

/* While a reader is at work, a new bdev may be an impostor, and an lvol still lacks its alias. */
static void
module_readers_settled(void)
{
	struct vbdev_pac *pac, *next;

	TAILQ_FOREACH_SAFE(pac, &g_pac_volumes, link, next) {
		if (!volume_awaits_bases(pac) || pac->rejected[PAC_DEV_DATA] != NULL) {
			continue;
		}
		volume_take_bases(pac);
		if (volume_holds_bases(pac)) {
			volume_end_wait(pac);
		}
	}
}

static const struct vbdev_pac_examine_ops g_examine_ops = {
	.is_base = module_has_base,
	.settled = module_readers_settled,
};

static void
module_examine_config(struct spdk_bdev *bdev)
{
	struct vbdev_pac *pac;

	vbdev_pac_impostor_check(bdev);
	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (volume_awaits_bases(pac) && volume_has_base(pac, bdev) &&
		    !vbdev_pac_examine_is_reading()) {
			volume_take_bases(pac);
		}
	}
	spdk_bdev_module_examine_done(&g_pac_if);
}

static void
module_examine_disk(struct spdk_bdev *bdev)
{
	struct vbdev_pac *pac;

	vbdev_pac_examine_offer(bdev);
	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (volume_awaits_bases(pac) && volume_has_base(pac, bdev) &&
		    volume_holds_bases(pac)) {
			volume_end_wait(pac);
			break;
		}
	}
	spdk_bdev_module_examine_done(&g_pac_if);
}

/* SPDK calls this before it writes the bdevs' entries. Volumes without a bdev are saved here. */
static int
module_config_json(struct spdk_json_write_ctx *w)
{
	const struct vbdev_pac *pac;

	vbdev_pac_examine_write_config(w);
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
	vbdev_pac_nvmf_init(&g_pac_if);
	if (spdk_notify_type_register(VBDEV_PAC_NOTIFY_VIOLATION) == NULL) {
		return -ENOMEM;
	}
	return vbdev_pac_examine_init(&g_examine_ops);
}

static void
module_fini_start(void)
{
	struct vbdev_pac *pac, *next;

	g_shutting_down = true;
	vbdev_pac_impostor_fini();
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
	.module_fini = vbdev_pac_examine_fini,
	.fini_start = module_fini_start,
	.async_fini_start = true,
	.config_json = module_config_json,
	.get_ctx_size = vbdev_pac_io_get_ctx_size,
	.examine_config = module_examine_config,
	.examine_disk = module_examine_disk,
};

SPDK_BDEV_MODULE_REGISTER(pac, &g_pac_if);
