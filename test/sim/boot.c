/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "boot.h"

#include "anchor.h"
#include "cache_loss.h"
#include "config.h"
#include "contract.h"
#include "disk.h"
#include "freezes.h"
#include "header.h"
#include "host.h"
#include "invariants.h"
#include "machine.h"
#include "medium.h"
#include "model.h"
#include "outages.h"
#include "pblocks.h"
#include "read_only.h"
#include "sectors.h"
#include "survivors.h"
#include "trees.h"
#include "tuning.h"
#include "upkeep.h"
#include "workload.h"

#include "engine/volume/volume.h"

static struct {
	/* The open or the close. */
	uint64_t began;
	bool ended;
	struct pac_error error;

	bool serving;
	bool closing;
	bool destroys;
	bool let_go;
	/* The latest, since there are none after a close. */
	struct pac_stats stats;
	uint64_t checkpoints_at_open;
} g_boot;

static void
call_done(void *arg, const struct pac_error *err)
{
	SIM_TRACE("%s ends: %s", (const char *)arg, err ? err->message : "done");
	SIM_CHECK(!g_boot.ended, "host-contract", "a callback ran twice");
	/* An open on a full base holds its failed writes and unmaps, and stays their owner. */
	if (err == NULL && g_sim.vol->rt.phase == PAC_PHASE_SERVE &&
	    (pac_base_is_overdue(&g_sim.vol->rt) || g_sim.vol->space.quarantine_count > 0)) {
		disk_check_idle();
		g_count.unfinished_opens += pac_base_is_overdue(&g_sim.vol->rt);
	} else {
		contract_check_released();
	}
	if (err != NULL && err->code == PAC_E_IO && !g_boot.closing) {
		outages_check_refusal(err->message);
	}
	g_boot.ended = true;
	g_boot.error.code = 0;
	if (err != NULL) {
		g_boot.error = *err;
	}
}

static bool
call_ended(void)
{
	return g_boot.ended;
}

static void
check_state(void)
{
	static const uint32_t causes[] = {
		[PAC_STATE_READ_ONLY] = SIM_EXCUSE_LIE | SIM_EXCUSE_DISK,
		[PAC_STATE_FAILED] = SIM_EXCUSE_DISK,
		[PAC_STATE_FENCED] = SIM_EXCUSE_FENCED,
	};
	const struct pac_stats *stats = &g_boot.stats;

	pac_volume_get_stats(g_sim.vol, &g_boot.stats);
	SIM_CHECK(stats->integrity_errors == 0 || (g_sim.excuses & SIM_EXCUSE_LIE),
		  "P4-false-alarm", "integrity errors on an honest base: %s",
		  stats->last_error.message);
	upkeep_check(stats, false);
	sectors_check_state(stats);
	SIM_CHECK(
		stats->state == (g_config.opts.inspect ? PAC_STATE_INSPECTED : PAC_STATE_ONLINE) ||
			(g_sim.excuses & causes[stats->state]),
		"P4-needless-error", "the volume is %s: %s", pac_state_name(stats->state),
		stats->last_error.message);
}

static void
follow_plan(struct crash_plan crash)
{
	scheduler_crash_after(crash.after, crash.anchor_only);
	trees_aim_crash(crash.in_rotation);
	anchor_aim_crash(crash.in_anchor_write);
	freezes_aim_crash(crash.in_freeze);
}

int
boot_open(struct crash_plan crash)
{
	bool finished = true;

	memset(&g_boot, 0, sizeof(g_boot));
	g_sim.excuses = model_is_damaged() ? SIM_EXCUSE_LIE : 0;
	g_sim.past_excuses = 0;
	survivors_boot();
	invariants_allow_allocation(true);
	if (host_boot(&g_boot.error) == 0) {
		SIM_TRACE("==== %s", g_config.opts.format ? "format" : "open");
		follow_plan(crash);
		g_boot.began = scheduler_now();
		pac_volume_open(g_sim.vol, call_done, "the open");
		host_wake();
		finished = scheduler_run(call_ended, "the open");
	}
	invariants_allow_allocation(false);
	if (!finished || g_boot.error.code != 0) {
		return finished ? g_boot.error.code : BOOT_CRASHED;
	}

	g_boot.serving = true;
	host_follow_size();
	check_state();
	if (g_config.opts.read_only) {
		read_only_begin();
	} else if (!g_config.opts.inspect) {
		header_check_copies();
	}
	if (!g_config.opts.inspect) {
		survivors_opened(g_boot.stats.kept_out);
	}
	g_count.format_1_opens += g_boot.stats.info.format == 1;
	g_count.resumed_reencryptions += g_boot.stats.reencrypt.state == PAC_TASK_RUNNING;
	g_boot.checkpoints_at_open = g_boot.stats.checkpoints;
	g_count.replayed_records += g_boot.stats.recovered_records;
	g_count.dropped_records += g_boot.stats.dropped_records;
	g_count.read_only_opens += g_config.opts.read_only;
	return 0;
}

uint64_t
boot_call_began(void)
{
	return g_sim.vol->done != NULL ? g_boot.began : PAC_NEVER;
}

const char *
boot_error(void)
{
	return g_boot.error.message;
}

bool
boot_full_read(uint32_t *found)
{
	SIM_TRACE("==== read every cell");
	config_choose_faults(0, false);
	follow_plan((struct crash_plan){ .after = PAC_NEVER });
	if (!survivors_admits(false)) {
		survivors_restart();
	}
	workload_hold_channels(true);
	workload_start_full_read(found);
	scheduler_run(workload_is_done, "the full read");
	for (uint32_t i = 0; i < g_config.cells; i++) {
		if (found[i] == MODEL_UNREAD) {
			return false;
		}
	}
	return true;
}

/* With the faults gone and nothing left to happen, an online volume must work as if new. */
static bool
resume_service(void)
{
	config_choose_faults(0, false);
	if (!scheduler_run(NULL, "the wait for quiescence")) {
		return false;
	}
	check_state();
	outages_check_at_rest(&g_boot.stats);
	upkeep_check(&g_boot.stats, true);
	tuning_check_budget();
	trees_check_stored();
	if (g_boot.stats.state != PAC_STATE_ONLINE || g_config.opts.read_only) {
		return true;
	}
	SIM_CHECK(g_sim.vol->rt.opts.limits.anchor_check_ms == 0, "anchor-check",
		  "an idle volume has stopped checking its anchor");
	if (g_config.opts.tuning.seal_interval_ms != 0) {
		model_seal(model_tick());
		SIM_CHECK(pblocks_all_in_checkpoint() || model_is_damaged() ||
				  g_boot.stats.parked_blocks > 0,
			  "timed-checkpoint",
			  "an idle volume has records that no checkpoint holds");
	}
	if (!(g_sim.excuses & (SIM_EXCUSE_DISK | SIM_EXCUSE_ANCHOR)) || cache_loss_happened()) {
		return true;
	}
	SIM_TRACE("==== the faults have stopped");
	g_sim.past_excuses = g_sim.excuses;
	g_sim.excuses &= ~(SIM_EXCUSE_DISK | SIM_EXCUSE_ANCHOR);
	g_count.resumed_service++;
	workload_start(sim_skewed(20), false);
	return scheduler_run(workload_is_done, "the clients' I/O");
}

/* Once the channels are closed and all is sealed, every physical block is in use or free. */
static bool
check_space(void)
{
	struct pac_info info;
	bool full = outages_base_is_full();

	workload_hold_channels(false);
	if (!scheduler_run(workload_is_done, "the closing of the channels")) {
		return false;
	}
	workload_start_request(true);
	if (!scheduler_run(workload_is_done, "a seal") ||
	    !scheduler_run(NULL, "the wait for quiescence")) {
		return false;
	}
	check_state();
	/* A full base may fail the seal, and a re-encryption that fails ends with no checkpoint. */
	if (g_boot.stats.state == PAC_STATE_ONLINE && !model_is_damaged() && !full &&
	    !g_config.opts.read_only && g_boot.stats.reencrypt.state != PAC_TASK_FAILED) {
		bool carried = g_sim.vol->journal.carried > pblocks_cut();

		SIM_CHECK((pblocks_all_in_checkpoint() || carried) && g_boot.stats.queue_depth == 0,
			  "root-barrier", "an operator's seal left records outside the checkpoint");
		pac_volume_get_info(g_sim.vol, &info);
		/* The entry that a parked one replaces keeps its physical block. */
		if (g_boot.stats.parked_blocks == 0) {
			pblocks_check_space(&info, &g_boot.stats);
		}
	}
	return true;
}

static void
start_close(void *arg)
{
	(void)arg;
	SIM_TRACE("==== close");
	check_state();
	anchor_maybe_upset();
	if (!g_config.opts.read_only && sim_one_in(8)) {
		anchor_delete();
	}
	g_boot.serving = false;
	g_boot.closing = true;
	g_boot.began = scheduler_now();
	workload_wind_down();
	g_boot.destroys = !g_config.opts.read_only && sim_one_in(12);
	if (g_boot.destroys) {
		/* It leaves alone what reads as blank. */
		medium_resync();
		sectors_heal();
		pac_volume_destroy(g_sim.vol, call_done, "the destroy");
	} else {
		pac_volume_close(g_sim.vol, call_done, "the close");
	}
	host_wake();
}

static bool
close_volume(uint64_t delay)
{
	g_boot.ended = false;
	scheduler_add(SIM_UPDATER, delay, start_close, NULL);
	if (!scheduler_run(call_ended, "the close")) {
		return false;
	}
	SIM_CHECK(workload_is_done(), "hang", "the volume closed with a request unanswered");
	trees_check_stored();
	if (g_boot.error.code == 0) {
		model_seal(model_tick());
		SIM_CHECK(g_anchor_store.exists != g_boot.destroys, "destroy",
			  "the anchor's record is %s", g_boot.destroys ? "left" : "gone");
		if (!(g_sim.excuses & (SIM_EXCUSE_ANCHOR | SIM_EXCUSE_FENCED | SIM_EXCUSE_DISK))) {
			SIM_CHECK(!anchor_is_deleted(), "anchor-check",
				  "the volume has closed, and its anchor's record is deleted");
			g_boot.let_go = !((g_sim.excuses | g_sim.past_excuses) & SIM_EXCUSE_DISK);
			survivors_closed();
		}
		*(g_boot.destroys ? &g_count.destroys : &g_count.clean_closes) += 1;
	} else {
		SIM_CHECK(g_sim.excuses & ~SIM_EXCUSE_MEMORY, "P4-needless-error", "%s",
			  g_boot.error.message);
	}
	return true;
}

static bool
is_done_or_frozen(void)
{
	return workload_is_done() || freezes_hold_bases();
}

bool
boot_serve(uint32_t requests, bool fill, struct crash_plan crash)
{
	SIM_TRACE("==== serve %u requests", requests);
	if (g_config.opts.write_mode == PAC_WRITE_BACK) {
		model_allow_loss();
	}
	follow_plan(crash);
	workload_hold_channels(sim_one_in(2));
	workload_start(requests, fill);
	if (sim_one_in(8)) {
		return close_volume(sim_skewed(2000) * SIM_US);
	}
	if (!scheduler_run(sim_one_in(8) ? is_done_or_frozen : workload_is_done,
			   "the clients' I/O")) {
		return false;
	}
	if (!workload_is_done()) {
		return close_volume(sim_skewed(2000) * SIM_US);
	}
	if (!sim_one_in(4) && (!resume_service() || (sim_one_in(2) && !check_space()))) {
		return false;
	}
	/* A crash of an idle volume shows whether the timer has sealed. */
	if (crash.after != PAC_NEVER && sim_one_in(2)) {
		return false;
	}
	return close_volume(0);
}

bool
boot_began_destroy(void)
{
	return g_boot.destroys;
}

uint64_t
boot_stop(uint32_t losses)
{
	const struct pac_stats *stats = &g_boot.stats;

	SIM_TRACE("==== %s", losses & BOOT_LOSES_CACHE ? "power loss" : "the process ends");
	if (g_boot.serving) {
		check_state();
	}
	g_count.seals += stats->seals;
	g_count.checkpoints += stats->checkpoints;
	g_count.overrides += stats->overrides;
	g_count.throttles += stats->throttles;
	g_count.cache_misses += stats->cache_misses;
	g_count.prefetches += stats->prefetches;
	g_count.splays += stats->splays;
	g_count.scrubs += stats->scrub.state == PAC_TASK_FINISHED;
	g_count.repaired += stats->scrub.mended_metadata;
	g_count.compacted += stats->scrub.rewritten_blocks;
	g_count.reencryptions += stats->reencrypt.state == PAC_TASK_FINISHED;
	g_count.lost_blocks += stats->lost_blocks;
	g_count.header_update_crashes +=
		g_sim.vol != NULL && g_sim.vol->header_updater.state > PAC_UPDATER_SWITCH;
	g_count.withdrawals += stats->withdrawn_writes;
	g_count.hinted_reads += stats->hinted_reads;
	g_count.auto_compacted += stats->compacted_blocks;
	g_count.turned_read_only += stats->state == PAC_STATE_READ_ONLY;

	host_stop(losses & BOOT_MOVES);
	workload_stop();
	read_only_end();
	if (losses & BOOT_LOSES_CACHE) {
		cache_loss_power_off();
	}
	if (losses & BOOT_LOSES_MEMORY) {
		machine_reboot();
	}
	if (losses & BOOT_LOSES_FOLDER) {
		machine_change_folder();
		survivors_lose_folder();
	}
	if (losses & BOOT_MOVES) {
		machine_move(g_boot.let_go);
	}
	if (losses & (BOOT_LOSES_MEMORY | BOOT_MOVES)) {
		survivors_lose_machine();
	}
	/* A close ends with a checkpoint, which the last stats do not show. */
	return stats->checkpoints - g_boot.checkpoints_at_open + !g_boot.serving;
}
