/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "cache_loss.h"

#include "anchor.h"
#include "config.h"
#include "disk.h"
#include "medium.h"
#include "model.h"
#include "outages.h"
#include "upkeep.h"

#include "engine/volume/volume.h"

/* In one boot. With no end to them, no seal would get through. */
#define MAX_OWN_RESETS 4

static struct {
	/* How often a base has been reset unasked, and whether the engine has yet to be told. */
	uint32_t own_resets;
	bool reset_unreported[PAC_DEVS];
	bool has_lost_writes;
} g_loss;

void
cache_loss_boot(void)
{
	memset(&g_loss, 0, sizeof(g_loss));
}

bool
cache_loss_happened(void)
{
	return g_loss.has_lost_writes;
}

bool
cache_loss_had_own_reset(void)
{
	return g_loss.own_resets > 0;
}

/* If all of it happens to survive, the engine owes as much as after a kill. */
static void
lose_cache(enum pac_dev dev)
{
	if (medium_lose_cache(dev)) {
		model_allow_loss();
		g_sim.excuses |= SIM_EXCUSE_DISK;
		g_loss.has_lost_writes = true;
	}
}

/* A reset or a reconnect keeps the cache, empties it, or cuts it off from the medium. */
static void
upset_cache(enum pac_dev dev)
{
	uint32_t fate = sim_below(4);

	if (fate == 1) {
		lose_cache(dev);
	} else if (fate > 1) {
		medium_strand_cache(dev);
	}
}

static void
report_reset(enum pac_dev dev)
{
	if (g_loss.reset_unreported[dev]) {
		SIM_TRACE("the host reports a reset of base %d", dev);
		g_loss.reset_unreported[dev] = false;
		pac_volume_base_reset(g_sim.vol);
	}
}

static void
note_reset(enum pac_dev dev)
{
	SIM_TRACE("base %d is reset", dev);
	g_loss.own_resets++;
	g_count.own_resets++;
	g_loss.reset_unreported[dev] = true;
}

/* The host may learn of it as late as its contract allows. */
static void
reset_unasked(enum pac_dev dev)
{
	note_reset(dev);
	upset_cache(dev);
	if (sim_one_in(2)) {
		report_reset(dev);
	}
}

/* Whether the volume is about to flush for the last time, or has done so. */
static bool
flushes_are_ending(enum sim_thread thread)
{
	if (g_sim.vol->rt.phase != PAC_PHASE_SERVE) {
		return g_sim.vol->rt.phase == PAC_PHASE_CLOSE && !sim_one_in(4);
	}
	return g_sim.vol->rt.state == PAC_STATE_FAILED ||
	       (thread == SIM_UPDATER && anchor_maybe_lose_lease());
}

/*
 * A volume whose flushes are ending seldom reads back unflushed writes, so chance alone would miss
 * this case.
 */
void
cache_loss_maybe_reconnect(const struct pac_dev_io *io, enum sim_thread thread)
{
	if (g_config.hides_resets && io->type == PAC_DEV_READ &&
	    g_sim.vol->flusher.state == PAC_FLUSHER_IDLE && medium_is_cached(io->dev, io->block) &&
	    flushes_are_ending(thread)) {
		note_reset(io->dev);
		lose_cache(io->dev);
	}
}

/* Only at a completion, because nothing can tell a loss from a lie before the failure is known. */
static void
maybe_lose_cache(const struct pac_dev_io *io, enum sim_thread thread, bool failed)
{
	const struct pac_volume *vol = g_sim.vol;
	uint32_t odds = io->type == PAC_DEV_FLUSH && failed ? 2 : 0;

	/* Each sign of an outage: a base that is away or just back, and a first failed write. */
	if (odds == 0 && g_faults.outage != 0 &&
	    ((thread == SIM_UPDATER && !failed && pac_outage_base_is_down(&vol->outage)) ||
	     (disk_is_change(io) && failed && !vol->rt.shared.transient_error &&
	      vol->flusher.transient_errors < PAC_MAX_TRANSIENT_ERRORS))) {
		odds = 6;
	}
	if (outages_may_lose_cache() && sim_one_in(odds)) {
		lose_cache(io->dev);
		g_count.lost_caches++;
	}
}

void
cache_loss_on_reset(enum pac_dev dev)
{
	if (g_faults.base_reset != 0) {
		upset_cache(dev);
	}
}

void
cache_loss_maybe_reset(const struct pac_dev_io *io)
{
	if (g_loss.own_resets < MAX_OWN_RESETS &&
	    sim_one_in(upkeep_odds(io, g_faults.base_reset, g_loss.own_resets > 0))) {
		reset_unasked(io->dev);
	}
}

void
cache_loss_on_completion(const struct pac_dev_io *io, enum sim_thread thread, bool failed)
{
	if (io->type == PAC_DEV_FLUSH || (io->type == PAC_DEV_READ && !g_config.hides_resets)) {
		report_reset(io->dev);
	}
	maybe_lose_cache(io, thread, failed);
}

void
cache_loss_power_off(void)
{
	lose_cache(PAC_DEV_DATA);
	lose_cache(PAC_DEV_META);
}
