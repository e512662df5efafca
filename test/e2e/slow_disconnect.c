/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Preloaded into a target, this makes an NVMe controller's disconnect take some milliseconds, as
 * it can over RDMA. Over TCP it takes one poll, so that a race with it is rarely lost.
 */

#include "spdk/env.h"
#include "spdk/nvme.h"

#include <dlfcn.h>

#define DISCONNECT_MS 10

static __thread uint64_t t_disconnected_at;

int
spdk_nvme_ctrlr_disconnect(struct spdk_nvme_ctrlr *ctrlr)
{
	__typeof__(spdk_nvme_ctrlr_disconnect) *real = dlsym(RTLD_NEXT, __func__);

	t_disconnected_at = spdk_get_ticks() + spdk_get_ticks_hz() * DISCONNECT_MS / 1000;
	return real(ctrlr);
}

int32_t
spdk_nvme_ctrlr_process_admin_completions(struct spdk_nvme_ctrlr *ctrlr)
{
	__typeof__(spdk_nvme_ctrlr_process_admin_completions) *real = dlsym(RTLD_NEXT, __func__);

	return spdk_get_ticks() < t_disconnected_at ? 0 : real(ctrlr);
}
