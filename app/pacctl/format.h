/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Making a volume for a command that goes on to fill it. */

#ifndef CTL_FORMAT_H
#define CTL_FORMAT_H

#include "volume.h"

/* The options that describe a new volume. */
#define CTL_SHAPE_OPTIONS                                                              \
	(CTL_BIT(SIZE_MIB) | CTL_BIT(SPARE_PERCENT) | CTL_BIT(TREE) | CTL_BIT(ARITY) | \
	 CTL_BIT(LEAVES) | CTL_BIT(CIPHER) | CTL_BIT(BLOCK_SIZE))

/*
 * Make a base as a sparse file, unless the path is NULL, exists or is a device's. Sets *made once
 * the file exists. Its name is durable before an anchor depends on it.
 */
int ctl_base_make(const char *path, uint64_t blocks, bool *made, struct pac_error *err);

/* Format the attached bases, and leave the volume open. Only a scratch volume has no key file. */
int ctl_format_attached(struct pac_posix *volume, const struct ctl_args *args,
			struct pac_options opts, struct pac_error *err);

/*
 * Format a zeroed volume, and leave it open. A base that does not exist is first made, as a sparse
 * file. Call pac_posix_detach() afterwards, even if this fails.
 */
int ctl_format_with_bases(struct pac_posix *volume, const struct ctl_args *args,
			  const struct pac_options *opts, struct pac_error *err);

#endif
