/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* For an offline tool, whose own I/O is let in, so that its last_error does not tell of clients. */

#ifndef PAC_CLIENTS_H
#define PAC_CLIENTS_H

#include "engine/pac.h"

/* Why clients are kept out, and how to let them in. The volume's kept_out must not be none. */
void pac_volume_explain_kept_out(const struct pac_volume *vol, struct pac_error *err);

#endif
