/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/clients.h"

#include "engine/volume/volume.h"

void
pac_volume_explain_kept_out(const struct pac_volume *vol, struct pac_error *err)
{
	pac_owner_explain(&vol->owner, err);
}
