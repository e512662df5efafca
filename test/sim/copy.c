/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "copy.h"

#include "config.h"
#include "family.h"
#include "header.h"
#include "machine.h"
#include "medium.h"
#include "model.h"
#include "pblocks.h"
#include "sectors.h"
#include "survivors.h"

void
copy_take(struct copy *copy, const struct anchor_store *anchor, bool durable)
{
	copy_drop(copy);
	*copy = (struct copy){
		.image = medium_save(durable),
		.anchor = *anchor,
		.member = family_member(),
		.is_sound = !model_is_damaged(),
		.model = model_save(),
		.header = header_save(),
		.pblocks = pblocks_save(),
		.sectors = sectors_save(),
	};
	memcpy(copy->key, g_config.key, PAC_KEY_SIZE);
}

void
copy_restore(const struct copy *copy)
{
	machine_stop_other();
	survivors_forget();
	medium_restore(copy->image, true, true);
	g_anchor_store = copy->anchor;
	family_return_to(copy->member);
	header_restore(copy->header);
	pblocks_restore(copy->pblocks);
	sectors_restore(copy->sectors);
	model_restore(copy->model);
}

void
copy_drop(struct copy *copy)
{
	medium_image_free(copy->image);
	free(copy->model);
	free(copy->header);
	free(copy->pblocks);
	free(copy->sectors);
	*copy = (struct copy){};
}
