/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "upkeep.h"

#include "anchor.h"
#include "config.h"
#include "freezes.h"
#include "header.h"
#include "host.h"
#include "invariants.h"
#include "leftovers.h"
#include "model.h"
#include "pblocks.h"
#include "sectors.h"
#include "workload.h"

#include "engine/volume/volume.h"

#define MAX_CALLS 3

struct call {
	bool used;
	uint64_t asked_at;
	struct pac_header_update update;
	uint8_t key[PAC_KEY_SIZE];
};

static struct call g_calls[MAX_CALLS];
static bool g_listed[MODEL_MAX_CELLS];
/* The blocks that clients had written when compaction last began to fill runs. */
static uint64_t g_written_at_fill;
/* The moves that it had left when it last did so. */
static uint64_t g_allowance;

static bool
has_spare_key(void)
{
	return g_sim.vol->sb.header.key_table.count > 1;
}

static bool
is_excused(const struct pac_header_update *update, int code)
{
	switch (code) {
	case PAC_E_READ_ONLY:
		return g_config.opts.read_only;
	case PAC_E_BUSY:
		return (update->reencrypt || update->kind == PAC_UPDATE_REMOVE_KEY) &&
		       g_sim.vol->sb.header.reencrypting;
	case PAC_E_INVALID:
		return update->kind == PAC_UPDATE_GROW &&
		       update->size_mib * PAC_MIB_BLOCKS < g_config.blocks;
	case PAC_E_WRONG_KEY:
		return update->kind == PAC_UPDATE_REMOVE_KEY && !has_spare_key();
	case PAC_E_UNSUPPORTED:
		return (update->kind == PAC_UPDATE_ADD_KEY && g_sim.vol->sb.header.version < 2) ||
		       (g_sim.excuses & ~SIM_EXCUSE_MEMORY);
	case PAC_E_NO_MEMORY:
		return g_sim.excuses & SIM_EXCUSE_MEMORY;
	default:
		return g_sim.excuses & ~SIM_EXCUSE_MEMORY;
	}
}

static void
header_update_done(void *arg, const struct pac_error *err)
{
	struct call *call = arg;
	const struct pac_header_update *update = &call->update;

	SIM_TRACE("the header update ends: %s", err ? err->message : "done");
	if (err != NULL) {
		SIM_CHECK(is_excused(update, err->code), "P4-needless-error", "%s", err->message);
		g_count.undecided += err->code == PAC_E_UNDECIDED;
	} else if (update->kind == PAC_UPDATE_ADD_KEY || update->kind == PAC_UPDATE_REMOVE_KEY) {
		SIM_CHECK(
			has_spare_key() == (update->kind == PAC_UPDATE_ADD_KEY), "spare-key",
			"a change of the spare key has succeeded, and the header does not show it");
		header_check_copies();
	} else if (update->kind == PAC_UPDATE_UPGRADE) {
		SIM_CHECK(anchor_format() == PAC_FORMAT_VERSION &&
				  g_sim.vol->sb.header.version == PAC_FORMAT_VERSION,
			  "header-update",
			  "an upgrade has succeeded, and the volume has an old format");
	} else if (update->kind == PAC_UPDATE_REKEY) {
		SIM_CHECK(memcmp(g_config.key, call->key, PAC_KEY_SIZE) == 0, "header-update",
			  "a rekey has succeeded, and the anchor names a header for another key");
		header_check_copies();
		SIM_CHECK(!update->reencrypt || header_key_is_fresh() || model_is_damaged(),
			  "stale-volume-key",
			  "reencrypt has succeeded, and an earlier key unwraps the volume key");
	} else {
		SIM_CHECK(g_config.blocks == update->size_mib * PAC_MIB_BLOCKS, "header-update",
			  "a growth has succeeded, and the volume has another size");
	}
	call->used = false;
	scheduler_progress();
}

static void
choose_growth(struct pac_header_update *update)
{
	uint32_t *journal = &g_sim.vol->rt.opts.limits.journal_blocks;

	update->size_mib = g_config.later_blocks[sim_below(SIM_GROWTHS)] / PAC_MIB_BLOCKS;
	memcpy(update->dev_blocks, g_config.dev_blocks, sizeof(update->dev_blocks));
	*journal = PAC_MIN(g_sim.vol->sb.layout.journal_blocks * SIM_PICK(1, 1, 2), 128u);
}

static void
ask_about_spare_key(struct call *call)
{
	struct pac_header_update *update = &call->update;
	struct pac_info info;

	pac_volume_get_info(g_sim.vol, &info);
	if (has_spare_key()) {
		update->kind = PAC_UPDATE_REMOVE_KEY;
		update->key_id = info.key_ids[memcmp(&info.key_ids[0], &info.own_key_id,
						     sizeof(info.own_key_id)) == 0];
	} else {
		update->kind = PAC_UPDATE_ADD_KEY;
		update->key = memset(call->key, 0x5a, PAC_KEY_SIZE);
	}
	SIM_TRACE("the operator asks to %s the spare key", has_spare_key() ? "remove" : "add");
	pac_volume_update_header(g_sim.vol, update);
}

static void
ask_header_update(struct call *call, bool grow)
{
	struct pac_header_update *update = &call->update;

	*update = (struct pac_header_update){ .request = { .done = header_update_done,
							   .arg = call } };
	if (sim_one_in(g_sim.vol->sb.header.version < PAC_FORMAT_VERSION ? 3 : 30)) {
		SIM_TRACE("the operator asks for an upgrade");
		update->kind = PAC_UPDATE_UPGRADE;
		pac_volume_update_header(g_sim.vol, update);
		return;
	}
	if (!grow && sim_one_in(has_spare_key() ? 2 : 4)) {
		ask_about_spare_key(call);
		return;
	}
	if (grow) {
		choose_growth(update);
	} else {
		update->kind = PAC_UPDATE_REKEY;
		memcpy(call->key, g_config.key, PAC_KEY_SIZE);
		call->key[1] += sim_below(2) * sim_random();
		update->key = call->key;
		update->reencrypt = !sim_one_in(3);
		update->if_new_key = sim_one_in(3);
	}
	SIM_TRACE("the operator asks for %s, size_mib %" PRIu64,
		  grow		    ? "growth" :
		  update->reencrypt ? "a fresh key" :
				      "a rekey",
		  update->size_mib);
	pac_volume_update_header(g_sim.vol, update);
}

static bool
scrub_ask(const struct pac_scrub_options *opts)
{
	struct pac_error err;
	int rc;

	SIM_TRACE("the operator asks for a scrub%s", opts->compact ? ", with compact" : "");
	invariants_allow_allocation(true);
	rc = pac_volume_scrub_start(g_sim.vol, opts, &err);
	invariants_allow_allocation(false);
	SIM_CHECK(rc == 0 || g_sim.excuses != 0 ||
			  (opts->compact && (g_config.opts.read_only || rc == PAC_E_INVALID)),
		  "P4-needless-error", "%s", err.message);
	host_wake();
	return rc == 0;
}

static void
call_run(void *arg)
{
	struct pac_scrub_options opts = { .rate_mib = SIM_PICK(0, 0, 10) };
	struct call *call = arg;
	uint32_t what = sim_below(8);

	if (what < 4) {
		ask_header_update(call, what < 2);
	} else if (what < 7) {
		opts.compact = !sim_one_in(3);
		scrub_ask(&opts);
	} else {
		SIM_TRACE("the operator stops the scrub");
		g_count.stopped_scrubs += g_sim.vol->scrub.task.progress.state == PAC_TASK_RUNNING;
		pac_volume_scrub_stop(g_sim.vol);
	}
	call->used = what < 4;
	call->asked_at = scheduler_now();
	host_wake();
}

void
upkeep_start(void)
{
	for (struct call *call = g_calls; call < g_calls + MAX_CALLS; call++) {
		if (!call->used) {
			call->used = true;
			call->asked_at = PAC_NEVER;
			scheduler_add(SIM_UPDATER, scheduler_delay(SIM_DELAY_DATA_WRITE), call_run,
				      call);
			return;
		}
	}
}

static bool
wipe_is_passing(enum pac_wipe_area area)
{
	const struct pac_wiper *wiper = &g_sim.vol->wiper;

	return wiper->state == PAC_WIPER_PASS && wiper->area == area;
}

uint32_t
upkeep_odds(const struct pac_dev_io *io, uint32_t odds, bool has_happened)
{
	bool wipes = io->type == PAC_DEV_WRITE && io->dev == PAC_DEV_DATA &&
		     wipe_is_passing(PAC_WIPE_PBLOCKS) &&
		     pac_layout_has_pblock(header_layout(), io->block);

	if (wipes && has_happened && workload_is_done()) {
		return 4;
	}
	return wipes ? PAC_MIN(odds, 4) : odds;
}

void
upkeep_delay_erasure(void)
{
	struct pac_task *task = &g_sim.vol->reencryption.task;

	if (wipe_is_passing(PAC_WIPE_SLOTS) && task->due < scheduler_now() &&
	    g_sim.vol->wiper.eraser.state == PAC_ERASER_READ && sim_one_in(3)) {
		task->due = scheduler_now() + sim_skewed(100) * SIM_MS;
		if (g_sim.vol->done == NULL && workload_is_done() && !workload_is_full_read() &&
		    upkeep_is_done() && sim_one_in(2)) {
			g_calls[0].used = true;
			g_calls[0].asked_at = scheduler_now();
			ask_header_update(&g_calls[0], true);
		}
	}
}

bool
upkeep_is_done(void)
{
	for (int i = 0; i < MAX_CALLS; i++) {
		if (g_calls[i].used) {
			return false;
		}
	}
	return true;
}

bool
upkeep_has_rewritten(void)
{
	return g_sim.vol->scrub.task.jobs != NULL || g_sim.vol->reencryption.task.jobs != NULL ||
	       g_sim.vol->auto_compactor.task.jobs != NULL || g_sim.vol->auto_compactor.moved > 0;
}

void
upkeep_check_auto_compaction(void)
{
	const struct pac_volume *vol = g_sim.vol;
	const struct pac_auto_compactor *compactor = &vol->auto_compactor;

	uint64_t written = vol->admission.confirmed - compactor->moved -
			   compactor->task.progress.rewritten_blocks;

	if (compactor->state != PAC_AUTO_COMPACT_FILL) {
		g_written_at_fill = pac_journal_staged(&vol->journal) == 0 ? written : PAC_NEVER;
	}
	/* Two neighbouring groups that are both scattered have at most 12 blocks in a row. */
	for (uint32_t i = 0;
	     i < PAC_TASK_JOBS && compactor->state == PAC_AUTO_COMPACT_FILL &&
	     written == g_written_at_fill && vol->admission.written == vol->admission.confirmed;
	     i++) {
		const struct pac_job *job = &compactor->task.jobs[i];

		SIM_CHECK(job->state != PAC_JOB_BUSY || job->op.runs_in_flight == 0 ||
				  job->op.writing || job->runs[0].dev_io.count <= 12,
			  "needless-write", "the volume compacts blocks that are contiguous");
	}
	SIM_CHECK(compactor->state != PAC_AUTO_COMPACT_EVACUATE ||
			  compactor->window_size <= g_allowance,
		  "needless-write", "the volume clears a window that no marked block has earned");
	if (compactor->state == PAC_AUTO_COMPACT_FILL) {
		g_allowance = compactor->allowance;
	}
	g_count.cleared_windows +=
		compactor->isolated && compactor->state == PAC_AUTO_COMPACT_SETTLE;
	SIM_CHECK(compactor->task.sweep == NULL || compactor->task.halted || !compactor->quiet ||
			  vol->reconfig.state != PAC_RECONFIG_IDLE ||
			  (vol->rt.opts.tuning.auto_compact && !vol->rt.opts.read_only),
		  "needless-write", "the volume compacts itself, and was told not to");
	SIM_CHECK(!compactor->isolated || vol->scrub.state <= PAC_SCRUB_HALT, "two-windows",
		  "a scrub runs while the volume has a window of its own");
}

void
upkeep_check_ended(uint64_t time)
{
	for (int i = 0; i < MAX_CALLS && !freezes_held_since(time); i++) {
		SIM_CHECK(!g_calls[i].used || g_calls[i].asked_at >= time, "anchor-timeout",
			  "a header update still waits for an anchor that is overdue");
	}
}

void
upkeep_cancel(void)
{
	for (int i = 0; i < MAX_CALLS; i++) {
		g_calls[i].used &= !scheduler_cancel(call_run, &g_calls[i]);
	}
}

void
upkeep_stop(void)
{
	memset(g_calls, 0, sizeof(g_calls));
}

static void
check_task(const struct pac_progress *progress, const char *name, bool at_rest)
{
	uint32_t excuses = g_sim.excuses | g_sim.past_excuses;
	/* An anchor that fails its check counts as bad metadata. So does a header that stays torn.
	 */
	bool is_explained = (excuses & SIM_EXCUSE_ANCHOR) || anchor_was_deleted() ||
			    (g_config.opts.read_only && header_has_torn_copy());

	SIM_CHECK(progress->bad_blocks + (is_explained ? 0 : progress->bad_metadata) == 0 ||
			  (excuses & (SIM_EXCUSE_LIE | SIM_EXCUSE_DISK)),
		  "P4-false-alarm", "a %s finds damage on an honest base", name);
	SIM_CHECK(progress->state != PAC_TASK_FAILED || excuses != 0, "P4-needless-error",
		  "a %s has failed", name);
	SIM_CHECK(progress->state != PAC_TASK_RUNNING || !at_rest, "hang", "a %s is stuck in %s",
		  name, progress->phase);
	SIM_CHECK(progress->done <= progress->total, "progress", "a %s is past its end", name);
}

void
upkeep_check(const struct pac_stats *stats, bool at_rest)
{
	SIM_CHECK(!at_rest || !stats->compacting || stats->state != PAC_STATE_ONLINE, "hang",
		  "compaction is stuck");
	check_task(&stats->scrub, "scrub", at_rest);
	check_task(&stats->reencrypt, "re-encryption", at_rest);
	/* A write that was under way, or had failed, may have landed since the key was dropped. */
	if (at_rest && stats->reencrypt.state == PAC_TASK_FINISHED && !model_is_damaged() &&
	    !(g_sim.excuses & SIM_EXCUSE_LIE) && !pac_reencrypt_is_owed(&g_sim.vol->sb.header)) {
		leftovers_check(&g_sim.vol->sb.header);
	}
}

static void
range_listed(void *arg, const struct pac_range *range)
{
	uint32_t per_block = PAC_BLOCK_SIZE / g_config.block_size;

	(void)arg;
	for (uint64_t i = 0; i < range->count * per_block; i++) {
		uint32_t cell = model_cell(range->block * per_block + i);

		if (cell != MODEL_NO_CELL) {
			g_listed[cell] = true;
		}
	}
	g_count.scrubbed_bad += range->count;
	scheduler_progress();
}

static bool
scrub_has_ended(void)
{
	return g_sim.vol->scrub.state == PAC_SCRUB_IDLE;
}

void
upkeep_check_scrub(const uint32_t *found)
{
	const struct pac_scrub_options opts = { .bad = range_listed };
	const struct pac_progress *progress = &g_sim.vol->scrub.task.progress;

	memset(g_listed, 0, sizeof(g_listed));
	if (pac_reencrypt_is_owed(&g_sim.vol->sb.header) || !scrub_ask(&opts)) {
		return;
	}
	scheduler_run(scrub_has_ended, "the scrub");
	for (uint32_t i = 0; i < g_config.cells; i++) {
		SIM_CHECK(g_listed[i] == (found[i] == MODEL_UNREAD), "scrub-list",
			  "a scrub and a read disagree on whether cell %u is bad", i);
	}
	SIM_CHECK(model_is_damaged() || g_config.opts.inspect || g_config.opts.read_only ||
			  (sectors_enabled() && progress->bad_blocks > 0) ||
			  progress->verified_blocks == pblocks_live(),
		  "scrub-count", "a scrub has verified %" PRIu64 " of %u blocks",
		  progress->verified_blocks, pblocks_live());
	g_count.scrub_checks++;
}
