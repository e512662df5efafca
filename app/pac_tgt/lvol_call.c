/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "lvol_call.h"
#include "../common/client.h"

#include "../../module/bdev/pac/vbdev_pac_app.h"
#include "../../module/bdev/pac/vbdev_pac_pause.h"

#include "spdk/util.h"

#include <stdatomic.h>

#define DRAIN_POLL_US 200
#define MD_PAGE_SIZE  4096

struct errand {
	const char *name;
	bool deleting;
	struct vbdev_pac_pause *pause;
	bool drained;
	int rc;
};

/* The stop waits for these calls, so they can use the app thread without the keeper's lock. */
static atomic_uint g_calls;

static void
errand_begin(void *arg)
{
	struct errand *errand = arg;

	errand->rc = vbdev_pac_pause_begin(errand->name, errand->deleting, &errand->pause);
}

static void
errand_check(void *arg)
{
	struct errand *errand = arg;

	errand->drained = vbdev_pac_pause_is_drained(errand->pause);
}

static void
errand_end(void *pause)
{
	vbdev_pac_pause_end(pause);
}

static void
errand_check_base(void *arg)
{
	struct errand *errand = arg;

	errand->rc = vbdev_pac_name_is_protected(errand->name) ? -ENOTSUP : 0;
}

/*
 * After a load, SPDK finds a block's cluster by a shift, whatever the cluster's size. It mishandles
 * large pages too, and the module guards and mends only pages of the usual size.
 */
static int
check_new_store(const struct tgt_entry *call, struct pac_error *err)
{
	struct errand errand = { .name = tgt_entry_param(call, "bdev_name") };
	const char *page_size = tgt_entry_param(call, "md_page_size");
	uint64_t cluster_size =
		json_object_get_uint64(json_object_object_get(call->params, "cluster_sz"));

	if (cluster_size != 0 && !spdk_u64_is_pow2(cluster_size)) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"lvol would return wrong data once it has loaded this store again: "
			"give a cluster_sz that is a power of two");
	}
	if (errand.name == NULL || page_size == NULL || strtod(page_size, NULL) <= MD_PAGE_SIZE) {
		return 0;
	}
	g_calls++;
	if (!tgt_client_has_stopped() && call->state == TGT_ENTRY_RUNNING) {
		tgt_client_run(errand_check_base, &errand);
	}
	g_calls--;
	if (errand.rc != 0) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "a store on bdev '%s' with metadata pages of more than 4096 "
				     "bytes could be lost in a power loss: leave out md_page_size",
				     errand.name);
	}
	return 0;
}

int
tgt_lvol_call_begin(const struct tgt_entry *call, struct vbdev_pac_pause **pause,
		    struct pac_error *err)
{
	struct errand errand = { .deleting = tgt_entry_is(call, "bdev_lvol_delete") };

	*pause = NULL;
	if (tgt_entry_is(call, "bdev_lvol_create_lvstore")) {
		return check_new_store(call, err);
	}
	errand.name = tgt_entry_param(call, errand.deleting ? "name" : "lvol_name");
	if (errand.name == NULL || !(errand.deleting || tgt_entry_is(call, "bdev_lvol_snapshot"))) {
		return 0;
	}
	g_calls++;
	if (tgt_client_has_stopped()) {
		g_calls--;
		return pac_error_set(err, PAC_E_NO_DEVICE, "the target is shutting down");
	}
	/* The keeper runs no call before SPDK has started, and there are no lvols then. */
	if (call->state == TGT_ENTRY_RUNNING) {
		tgt_client_run(errand_begin, &errand);
	}
	if (errand.pause == NULL) {
		g_calls--;
		if (errand.rc == -ERANGE) {
			return pac_error_set(
				err, PAC_E_UNSUPPORTED,
				"snapshot '%s' is larger than its clone, which deleting it would "
				"damage: first give the clone the snapshot's size with "
				"bdev_lvol_resize, or call bdev_lvol_decouple_parent on it",
				errand.name);
		}
		return errand.rc != 0 ?
			       pac_error_set(err, PAC_E_NO_MEMORY,
					     "there is no memory to pause lvol '%s'", errand.name) :
			       0;
	}
	while (!errand.drained) {
		usleep(DRAIN_POLL_US);
		tgt_client_run(errand_check, &errand);
	}
	*pause = errand.pause;
	return 0;
}

void
tgt_lvol_call_end(struct vbdev_pac_pause *pause)
{
	if (pause != NULL) {
		tgt_client_run(errand_end, pause);
		g_calls--;
	}
}

bool
tgt_lvol_calls_have_ended(void)
{
	return g_calls == 0;
}
