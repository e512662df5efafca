/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "read_only.h"

#include "anchor.h"
#include "cache_loss.h"
#include "config.h"
#include "model.h"
#include "survivors.h"

#include "engine/volume/volume.h"

/* The model as the open found it, or NULL outside a read-only boot. */
static struct model_state *g_before;
static bool g_has_unsealed;
/* The open has kept unsealed records, even if they only move blocks. */
static bool g_has_tail;
/* A client that outlived the last owner has been told that its writes are sealed. */
static bool g_flushed;

void
read_only_begin(void)
{
	SIM_CHECK(anchor_is_loaded() || anchor_is_snapshot(), "reader-excludes",
		  "a reader of a live volume leaves its anchor free for a writer");
	g_before = model_save();
	survivors_save();
	g_has_unsealed = !model_is_certain();
	g_has_tail = g_has_unsealed ||
		     g_sim.vol->journal.published.position.seq > g_sim.vol->sb.anchored.sealed.seq;
	g_flushed = false;
	/* Only one leg may have those, and a reader cannot copy them to the other. */
	if (g_has_tail && g_config.mirrored) {
		g_sim.excuses |= SIM_EXCUSE_DISK;
	}
}

bool
read_only_is_unsteady(void)
{
	return g_before != NULL && g_has_tail && (g_config.mirrored || cache_loss_happened());
}

bool
read_only_judge_flush(int status)
{
	g_flushed |= status == 0 && survivors_has_local();
	return g_before != NULL && g_has_unsealed;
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

	if (g_flushed) {
		model_seal(model_tick());
	}
	/* What has happened to the bases meanwhile still counts. */
	if (damaged) {
		model_damage();
	} else if (may_lose) {
		model_allow_loss();
	}
}
