/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The memory that a full volume's tables take. A format and a growth check it first. */

#ifndef PAC_FOOTPRINT_H
#define PAC_FOOTPRINT_H

#include "engine/ondisk/layout.h"

/* The bytes that are resident once every logical and physical block has been used. */
uint64_t pac_footprint(const struct pac_layout *layout, const struct pac_options *opts);

/* Fails with PAC_E_NO_MEMORY unless the footprint leaves room for the rest of the process. */
int pac_footprint_check(const struct pac_layout *layout, const struct pac_options *opts,
			const struct pac_host *host, struct pac_error *err);

#endif
