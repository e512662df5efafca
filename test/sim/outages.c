/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "outages.h"

#include "boot.h"
#include "cache_loss.h"
#include "client.h"
#include "config.h"
#include "disk.h"
#include "freezes.h"
#include "host.h"
#include "medium.h"
#include "pblocks.h"
#include "scheduler.h"

#include "engine/volume/volume.h"

#define KIND(type) (1u << PAC_DEV_##type)
#define KIND_FULL  (1u << 8)

/* An open or a close has a tenth of this as its timeout, which still outlasts a short outage. */
#define PATIENT_MS   25000
#define MAX_SHORT_US 300000

/* More than the pauses of the process and the slowest anchor add to a wait. */
#define SLACK_NS (30000 * SIM_MS)

/* An I/O that meets the ends of two outages may take them for a bad sector. */
#define GAP_NS (10000 * SIM_MS)

static struct {
	uint32_t kinds;
	uint32_t devs;
	bool is_long;
	/* The base is full, and has room for no page of the tree, as if they were all new. */
	bool no_pages;
	uint64_t start;
	uint64_t end;
	/* Since the boot. */
	uint32_t count;
	uint32_t all_kinds;
	bool bad_read;
	/* A write that fails as an outage ends may look like one that has met a bad sector. */
	bool one_was_brief;
} g_outage;

void
outages_boot(void)
{
	memset(&g_outage, 0, sizeof(g_outage));
}

/* A base stays full when the other faults stop, so that the full read meets it. */
static bool
is_on(void)
{
	return scheduler_now() < g_outage.end &&
	       (g_faults.outage != 0 || g_outage.kinds == KIND_FULL);
}

static void
waits_check(void *arg)
{
	uint64_t long_ago =
		scheduler_now() - SLACK_NS - g_sim.vol->rt.opts.limits.outage_ms * SIM_MS;

	(void)arg;
	if (is_on()) {
		client_check_outlasted(long_ago);
		SIM_CHECK(boot_call_began() >= long_ago, "outage-timeout",
			  "an open or a close still waits for a base that is overdue");
	}
}

static void
process_pause(void *arg)
{
	uint64_t duration = 3 * PATIENT_MS * SIM_MS;

	(void)arg;
	/* The anchor has pauses of its own, which its model knows about. */
	if (is_on() && g_sim.vol->anchor.state == PAC_CALL_IDLE) {
		SIM_TRACE("the process is paused");
		scheduler_pause(duration);
		g_outage.end += duration;
		g_count.paused_outages++;
		host_wake();
	}
}

static void
outage_begin(const struct pac_dev_io *io)
{
	uint32_t limit_ms = g_sim.vol->rt.opts.limits.outage_ms;
	uint64_t duration = sim_skewed(MAX_SHORT_US) * SIM_US;
	/* A write that a freeze has held may meet the ends of two outages, however far apart. */
	bool follows = (g_outage.all_kinds & (KIND(WRITE) | KIND_FULL)) &&
		       freezes_held_since(g_outage.start);

	g_outage.kinds =
		SIM_PICK(KIND_FULL, KIND_FULL, KIND(READ), KIND(WRITE) | KIND(UNMAP), KIND(FLUSH),
			 KIND(WRITE) | KIND(RESET) | KIND(UNMAP), KIND_FULL - 1, KIND_FULL - 1);
	g_outage.no_pages = disk_writes() == 0;
	g_outage.devs = sim_one_in(2) ? 1u << io->dev : ~0u;
	g_outage.is_long =
		limit_ms < PATIENT_MS || g_outage.kinds == KIND_FULL || follows || sim_one_in(3);
	if (g_outage.is_long && !sim_one_in(3)) {
		duration = limit_ms * SIM_MS + 2 * SLACK_NS;
		scheduler_add(SIM_DISK, duration - SLACK_NS / 2, waits_check, NULL);
	} else if (!g_outage.is_long && !g_config.leased && sim_one_in(3)) {
		scheduler_add(SIM_UPDATER, sim_below(duration), process_pause, NULL);
	}
	g_outage.start = scheduler_now();
	g_outage.end = g_outage.start + duration;
	g_outage.one_was_brief |= duration < SLACK_NS;
	g_outage.all_kinds |= g_outage.kinds;
	g_outage.count++;
	*(g_outage.is_long ? &g_count.long_outages : &g_count.short_outages) += 1;
	SIM_TRACE("an outage of kinds %#x and bases %#x begins, for %llu us", g_outage.kinds,
		  g_outage.devs, duration / SIM_US);
}

static bool
needs_room(const struct pac_dev_io *io)
{
	for (uint32_t i = 0; io->type == PAC_DEV_WRITE && i < io->count; i++) {
		if (!medium_was_written(io->dev, io->block + i) ||
		    (g_outage.no_pages && pblocks_page_at(io->dev, io->block + i) != UINT64_MAX)) {
			return true;
		}
	}
	return false;
}

/* A task has few writes and few reads of the tree, so an outage would seldom meet one. */
static uint32_t
outage_odds(const struct pac_dev_io *io)
{
	bool by_job = io->type == PAC_DEV_WRITE && scheduler_thread() == SIM_UPDATER &&
		      PAC_OWNER(io, struct pac_disk_io, dev_io)->of_pblocks;
	bool for_task = io->type == PAC_DEV_READ && scheduler_thread() == SIM_UPDATER &&
			(g_sim.vol->scrub.task.jobs_busy > 0 ||
			 g_sim.vol->reencryption.task.jobs_busy > 0) &&
			pblocks_page_at(io->dev, io->block) != UINT64_MAX;

	return by_job || for_task ? PAC_MIN(g_faults.outage, 3) : g_faults.outage;
}

bool
outages_fail(const struct pac_dev_io *io)
{
	if ((g_outage.count == 0 || scheduler_now() > g_outage.end + GAP_NS) &&
	    g_outage.count < 3 && sim_one_in(outage_odds(io))) {
		outage_begin(io);
	}
	/* The end of the clients' work may have cut it short, or a freeze hidden most of it. */
	g_outage.one_was_brief |=
		g_outage.count > 0 && !is_on() &&
		(scheduler_now() < g_outage.start + SLACK_NS || freezes_held_since(g_outage.start));
	if (!is_on() || !(g_outage.devs >> io->dev & 1) ||
	    !(g_outage.kinds == KIND_FULL ? needs_room(io) : g_outage.kinds >> io->type & 1)) {
		return false;
	}
	if (g_outage.is_long) {
		g_sim.excuses |= SIM_EXCUSE_DISK;
	}
	return true;
}

bool
outages_base_is_full(void)
{
	return g_outage.kinds == KIND_FULL && is_on();
}

bool
outages_may_lose_cache(void)
{
	return g_outage.count == 0 || g_outage.is_long;
}

void
outages_note_bad_read(void)
{
	g_outage.bad_read = true;
}

static bool
are_the_only_faults(void)
{
	return g_outage.count > 0 && !g_outage.bad_read && !cache_loss_happened() &&
	       !(g_sim.excuses & ~SIM_EXCUSE_DISK) && !disk_has_had_errors();
}

void
outages_check_refusal(const char *message)
{
	const struct pac_options *opts = &g_config.opts;
	bool probed = medium_was_written(PAC_DEV_DATA, PAC_SCRATCH_BLOCK) &&
		      medium_was_written(g_sim.vol->sb.layout.meta, PAC_SCRATCH_BLOCK);

	SIM_CHECK(!are_the_only_faults() || g_outage.all_kinds != KIND_FULL || !probed ||
			  opts->format || opts->repair || opts->derive == PAC_DERIVE_CLONE ||
			  opts->adopt != PAC_ADOPT_NONE ||
			  g_sim.vol->sb.anchored.state == PAC_SEAL_DESTROYING ||
			  opts->limits.outage_ms < PATIENT_MS,
		  "full-base", "a volume on a full base does not open: %s", message);
}

/* A later reset for another reason usually frees the quarantine too, and would hide a fault here.
 */
bool
outages_poll_volume(void)
{
	struct pac_volume *vol = g_sim.vol;
	bool owes_reset = !vol->outage.settling && vol->space.quarantine_count > 0;
	bool progress = pac_volume_poll(vol);

	SIM_CHECK(!owes_reset || !vol->outage.settling || !pac_can_write(&vol->rt) ||
			  pac_disk_reset_pending(&vol->disk),
		  "outage-pblocks",
		  "an outage is ending, and no reset frees the physical blocks in quarantine");
	/* At every poll, since a crash or the next task would wipe the count. */
	SIM_CHECK((vol->scrub.task.progress.bad_blocks == 0 &&
		   vol->reencryption.task.progress.bad_blocks == 0) ||
			  !are_the_only_faults(),
		  "outage-task", "a task has taken an outage for bad blocks");
	return progress;
}

void
outages_check_at_rest(const struct pac_stats *stats)
{
	bool lost = g_outage.bad_read || cache_loss_happened() || (g_sim.excuses & SIM_EXCUSE_LIE);

	SIM_CHECK(stats->state != PAC_STATE_FAILED || lost, "outage-return",
		  "the volume stays failed, though its bases work and have lost nothing: %s",
		  stats->last_error.message);
	if (!are_the_only_faults()) {
		return;
	}
	SIM_CHECK(stats->state == PAC_STATE_ONLINE, "outage-return",
		  "an outage has left the volume %s: %s", pac_state_name(stats->state),
		  stats->last_error.message);
	/* Writes of data fail on a full base, as they do on a bad sector. */
	if (!(g_outage.all_kinds & KIND_FULL)) {
		SIM_CHECK(stats->scrub.state != PAC_TASK_FAILED &&
				  stats->reencrypt.state != PAC_TASK_FAILED,
			  "outage-task", "an outage has ruined a task");
		SIM_CHECK(stats->quarantined_blocks == 0 || g_outage.one_was_brief,
			  "outage-pblocks", "an outage has left physical blocks in quarantine");
		SIM_CHECK(!stats->last_error_active || stats->kept_out != PAC_KEPT_OUT_NONE ||
				  g_outage.one_was_brief,
			  "outage-error", "an outage is over, and its error looks current: %s",
			  stats->last_error.message);
		g_count.outlived_outages++;
	}
}
