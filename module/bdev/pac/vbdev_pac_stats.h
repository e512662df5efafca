/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A volume's figures as JSON. docs/rpc.md describes them. */

#ifndef SPDK_VBDEV_PAC_STATS_H
#define SPDK_VBDEV_PAC_STATS_H

#include "vbdev_pac.h"

/* Each of these writes one value. */

/* update has ended, or is NULL for a volume that is not open, which has no engine to ask. */
void vbdev_pac_write_stats(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac,
			   const struct vbdev_pac_request *update);

/* The result of a seal, a scrub's start or stop, a rekey, a growth or a tuning that succeeded. */
void vbdev_pac_write_result(struct spdk_json_write_ctx *w, const struct vbdev_pac_request *update);

/* What each number in the statistics means. pac_exporter makes its metrics from this. */
void vbdev_pac_describe_stats(struct spdk_json_write_ctx *w);

#endif
