/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* /etc/pactab: the volumes that open at boot, one on each line. pactab.5 has the syntax. */

#ifndef CTL_PACTAB_H
#define CTL_PACTAB_H

#include "args.h"

#define CTL_PACTAB "/etc/pactab"

/* Add what the volume's line says to the options. Their text lasts until the program ends. */
int ctl_pactab_lookup(const char *name, struct ctl_args *args, struct pac_error *err);

#endif
