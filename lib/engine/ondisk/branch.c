/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/ondisk/branch.h"

const struct pac_tree_kind *
pac_tree_kind(uint32_t type)
{
	static const struct pac_tree_kind *const kinds[] = {
		[PAC_TREE_BALANCED] = &pac_tree_balanced,
		[PAC_TREE_DMT] = &pac_tree_dmt,
	};

	return type < PAC_COUNTOF(kinds) ? kinds[type] : NULL;
}
