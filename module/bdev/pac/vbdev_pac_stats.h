/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A volume's statistics as JSON. docs/rpc.md describes them. */

#ifndef SPDK_VBDEV_PAC_STATS_H
#define SPDK_VBDEV_PAC_STATS_H

#include "vbdev_pac.h"

/* Each of these writes one value. */

/* update is a completed request, or NULL if the volume is not open. */
void vbdev_pac_write_stats(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac,
			   const struct vbdev_pac_request *update);

/* The result of a successful seal, scrub start or stop, header update or reconfigure. */
void vbdev_pac_write_result(struct spdk_json_write_ctx *w, const struct vbdev_pac_request *update);

/* What each number in the statistics means. pac_exporter makes its metrics from this. */
void vbdev_pac_describe_stats(struct spdk_json_write_ctx *w);

#endif
