/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "freezes.h"

#include "anchor.h"
#include "client.h"
#include "config.h"
#include "disk.h"
#include "host.h"
#include "model.h"
#include "scheduler.h"
#include "snapshots.h"
#include "workload.h"

#include "engine/volume/volume.h"

/* Longer than anything that the simulator does without an excuse. */
#define GENEROUS_MS 600000

/* Longer than a read or a flush takes, if no fault is about. */
#define PATIENCE_NS (20000 * SIM_MS)

enum stage {
	STAGE_NONE,
	STAGE_PLANNED,
	STAGE_ASKED,
	STAGE_FROZEN,
};

static struct {
	enum stage stage;
	struct pac_freeze call;
	uint32_t start;
	uint64_t deadline;
	bool closing;
	bool aimed;
	bool has_succeeded;
	/* A base has been written since the freeze succeeded. */
	bool moved;
	uint64_t ended_at;

	/* A request that comes during the freeze. */
	struct pac_freeze rival;
	bool has_rival;
} g_freeze;

static bool
engine_is_frozen(void)
{
	return g_sim.vol->freezer.state == PAC_FREEZER_FROZEN;
}

bool
freezes_hold_bases(void)
{
	/* Another owner, or the fear of one, ends a freeze. */
	bool given_up = g_freeze.stage == STAGE_FROZEN && (g_sim.excuses & SIM_EXCUSE_FENCED) &&
			!engine_is_frozen();

	return g_freeze.stage == STAGE_FROZEN && scheduler_now() < g_freeze.deadline && !given_up;
}

static bool
is_excused(void)
{
	return g_sim.excuses & ~SIM_EXCUSE_MEMORY;
}

static void
freeze_end(void)
{
	g_freeze.stage = STAGE_NONE;
	g_freeze.ended_at = scheduler_now();
	scheduler_progress();
}

void
freezes_check_change(const struct pac_dev_io *io)
{
	SIM_CHECK(!freezes_hold_bases(), "frozen-write",
		  "a %s of base %d block %" PRIu64 " during a freeze", disk_type_name(io), io->dev,
		  io->block);
	g_freeze.moved = true;
}

static void
copy_bases(void *arg)
{
	(void)arg;
	if (freezes_hold_bases()) {
		snapshots_take(&g_freeze.call.store);
		if (g_freeze.aimed) {
			scheduler_crash_after(sim_below(3), false);
		}
	}
}

static void
thaw(void *arg)
{
	struct pac_error err;
	bool is_owner = anchor_lease_holds() && !anchor_has_fenced();
	bool in_time = freezes_hold_bases() && is_owner;
	int rc;

	(void)arg;
	if (scheduler_cancel(copy_bases, NULL)) {
		copy_bases(NULL);
	}
	rc = pac_volume_thaw(g_sim.vol, &err);
	SIM_TRACE("the operator thaws the volume: %s", rc ? err.message : "done");
	SIM_CHECK(rc == 0 ? !g_freeze.moved && is_owner : rc == PAC_E_THAWED && !in_time,
		  "thaw-result", "a thaw gave %d, and the bases were %s", rc,
		  g_freeze.moved ? "written" : "held still");
	SIM_CHECK(pac_volume_thaw(g_sim.vol, &err) == rc, "thaw-result",
		  "a second thaw gave another result");
	*(rc == 0 ? &g_count.thaws : &g_count.late_thaws) += 1;
	freeze_end();
	host_wake();
}

static void
thaw_after_reads(void *arg)
{
	if (freezes_hold_bases() && !is_excused() && g_faults.outage == 0) {
		client_check_served(scheduler_now() - PATIENCE_NS);
		g_count.long_freezes++;
	}
	thaw(arg);
}

/* Changes go on by themselves, or this caller would wait for ever. */
static void
thaw_after_changes(void *arg)
{
	if (!is_excused() && g_faults.outage == 0) {
		client_check_resumed(g_freeze.deadline);
	}
	thaw(arg);
}

static void
rival_done(void *arg, const struct pac_error *err)
{
	(void)arg;
	SIM_CHECK(err != NULL && (err->code == PAC_E_BUSY || is_excused() || g_freeze.closing),
		  "second-freeze", "a freeze during another %s", err ? err->message : "succeeds");
	g_freeze.has_rival = false;
}

static void
rival_ask(void)
{
	/* With no time, it cannot succeed even if the first freeze has failed by then. */
	g_freeze.has_rival = true;
	g_freeze.rival = (struct pac_freeze){ .request.done = rival_done };
	pac_volume_freeze(g_sim.vol, &g_freeze.rival);
	host_wake();
}

static void
plan_thaw(void)
{
	uint64_t left = g_freeze.deadline - PAC_MIN(g_freeze.deadline, scheduler_now());
	uint64_t delay = sim_skewed(20000) * SIM_US;

	scheduler_add(SIM_DISK, sim_below(delay), copy_bases, NULL);
	switch (sim_below(4) + (g_freeze.call.timeout_ms == GENEROUS_MS)) {
	case 0:
		scheduler_add(SIM_UPDATER, left + 10 * PATIENCE_NS, thaw_after_changes, NULL);
		break;
	case 1:
		scheduler_add(SIM_UPDATER, 2 * PATIENCE_NS, thaw_after_reads, NULL);
		break;
	default:
		scheduler_add(SIM_UPDATER, delay, thaw, NULL);
	}
}

static void
check_failure(const struct pac_error *err)
{
	if (g_config.opts.read_only || g_freeze.closing || is_excused()) {
		return;
	}
	SIM_CHECK(err->code == PAC_E_THAWED && scheduler_now() >= g_freeze.deadline,
		  "P4-needless-error", "%s", err->message);
	SIM_CHECK(g_freeze.call.timeout_ms < GENEROUS_MS, "freeze-stuck",
		  "a healthy volume does not come to rest for a freeze: %s", err->message);
	g_count.slow_freezes++;
}

static void
freeze_done(void *arg, const struct pac_error *err)
{
	(void)arg;
	SIM_TRACE("the freeze ends: %s", err ? err->message : "done");
	if (err != NULL) {
		check_failure(err);
		freeze_end();
		return;
	}
	SIM_CHECK(!g_config.opts.read_only && !g_freeze.closing, "freeze",
		  "a volume that is read-only or closing has frozen");
	SIM_CHECK(!disk_is_changing(), "frozen-write", "a freeze succeeds with a write in flight");
	model_seal(g_freeze.start);
	g_freeze.stage = STAGE_FROZEN;
	g_freeze.has_succeeded = true;
	g_freeze.moved = false;
	g_count.freezes++;
	plan_thaw();
	workload_add_reads(sim_below(8));
}

static void
check_early_thaw(int expected)
{
	struct pac_error err;
	int rc = pac_volume_thaw(g_sim.vol, &err);

	SIM_CHECK(rc == expected, "thaw-result", "a thaw of no freeze gave %d", rc);
}

static void
freeze_ask(void *arg)
{
	uint32_t timeout_ms = sim_one_in(3) ? sim_skewed(50) : GENEROUS_MS;

	(void)arg;
	if (!g_freeze.has_succeeded) {
		check_early_thaw(PAC_E_INVALID);
	}
	SIM_TRACE("the operator asks for a freeze of %u ms", timeout_ms);
	g_freeze.stage = STAGE_ASKED;
	g_freeze.start = model_tick();
	g_freeze.deadline = scheduler_now() + timeout_ms * SIM_MS;
	g_freeze.call =
		(struct pac_freeze){ .request.done = freeze_done, .timeout_ms = timeout_ms };
	pac_volume_freeze(g_sim.vol, &g_freeze.call);
	if (timeout_ms == GENEROUS_MS && !g_config.opts.read_only && sim_one_in(8)) {
		check_early_thaw(PAC_E_BUSY);
		rival_ask();
	}
	host_wake();
}

void
freezes_aim_crash(bool aim)
{
	g_freeze.aimed = aim;
}

void
freezes_start(void)
{
	if (freezes_are_done()) {
		g_freeze.stage = STAGE_PLANNED;
		scheduler_add(SIM_UPDATER, scheduler_delay(SIM_DELAY_DATA_WRITE), freeze_ask, NULL);
	}
}

bool
freezes_are_done(void)
{
	return g_freeze.stage == STAGE_NONE && !g_freeze.has_rival;
}

bool
freezes_held_since(uint64_t time)
{
	/* A close ends a freeze only at the volume's next poll. */
	return g_freeze.stage >= STAGE_ASKED || g_freeze.ended_at > time ||
	       (g_freeze.closing && g_freeze.has_succeeded);
}

void
freezes_cancel(void)
{
	static const sim_event_fn events[] = { freeze_ask, copy_bases, thaw, thaw_after_reads,
					       thaw_after_changes };

	g_count.frozen_closes += freezes_hold_bases();
	for (size_t i = 0; i < PAC_COUNTOF(events); i++) {
		scheduler_cancel(events[i], NULL);
	}
	g_freeze.closing = true;
	if (g_freeze.stage == STAGE_PLANNED || g_freeze.stage == STAGE_FROZEN) {
		freeze_end();
	}
}

void
freezes_stop(void)
{
	g_count.frozen_crashes +=
		g_freeze.stage == STAGE_FROZEN && scheduler_now() < g_freeze.deadline;
	memset(&g_freeze, 0, sizeof(g_freeze));
}
