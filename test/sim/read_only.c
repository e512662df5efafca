/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "read_only.h"

#include "model.h"
#include "survivors.h"

/* The model as the open found it, or NULL outside a read-only boot. */
static struct model_state *g_before;

void
read_only_begin(void)
{
	g_before = model_save();
	survivors_save();
}

void
read_only_end(void)
{
	bool may_lose = model_may_lose(), damaged = model_is_damaged();

	if (g_before == NULL) {
		return;
	}
	model_restore(g_before);
	free(g_before);
	g_before = NULL;
	survivors_restore();

	/* What has happened to the bases meanwhile still counts. */
	if (damaged) {
		model_damage();
	} else if (may_lose) {
		model_allow_loss();
	}
}
