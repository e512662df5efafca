/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* From a command line to an open file system. */

#ifndef PACFS_OPENING_H
#define PACFS_OPENING_H

#include "args.h"
#include "fs/fs.h"

/*
 * Check the options and where the paths lead, and read the key. Free the key with
 * cli_params_free(), even after a failure.
 */
int cli_params_load(struct pacfs_params *params, const struct cli_args *args,
		    struct pac_error *err);
void cli_params_free(struct pacfs_params *params);

/* Open with the command line's options, and these two. */
int cli_open(const struct cli_args *args, bool read_only, enum pac_adopt adopt, struct pacfs **fs,
	     struct pac_error *err);

#endif
