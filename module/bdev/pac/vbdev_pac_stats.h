/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A volume's figures as JSON. docs/rpc.md describes them. */

#ifndef SPDK_VBDEV_PAC_STATS_H
#define SPDK_VBDEV_PAC_STATS_H

#include "vbdev_pac.h"

/* Each of these writes one object. */

/* update has ended, or is NULL for a volume that is not open, which has no engine to ask. */
void vbdev_pac_write_stats(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac,
			   const struct vbdev_pac_request *update);

/* The results of calls. */
void vbdev_pac_write_seal(struct spdk_json_write_ctx *w, const struct pac_stats *stats);
void vbdev_pac_write_size(struct spdk_json_write_ctx *w, const struct pac_stats *stats);
void vbdev_pac_write_scrub(struct spdk_json_write_ctx *w, const struct pac_stats *stats);
void vbdev_pac_write_rekey(struct spdk_json_write_ctx *w, const struct pac_stats *stats);

#endif
