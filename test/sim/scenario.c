/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A story is a volume's life, from its format through a number of boots. Each open and each
 * period of service is a step, which may end in a crash.
 *
 * Most seeds tell one story. A sweep tells a short one again and again, the same up to one step,
 * which crashes at its first boundary, then at its second, and so on to its end.
 */

#include "scenario.h"

#include "anchor.h"
#include "boot.h"
#include "client.h"
#include "clones.h"
#include "config.h"
#include "copy.h"
#include "disk.h"
#include "family.h"
#include "header.h"
#include "invariants.h"
#include "machine.h"
#include "medium.h"
#include "model.h"
#include "opens.h"
#include "pblocks.h"
#include "read_only.h"
#include "scheduler.h"
#include "sectors.h"
#include "snapshots.h"
#include "survivors.h"
#include "tamper.h"
#include "trees.h"
#include "upkeep.h"

#include "engine/volume/volume.h"

#include <unistd.h>

/* A story that takes longer is in an endless loop. A sweep may tell hundreds. */
#define STORY_SECONDS 120

#define SWEEP_ODDS    64
#define BREEDING_ODDS 200
#define REPLAY_PERIOD 50

static const struct crash_plan g_no_crash = { .after = PAC_NEVER };

static struct {
	bool active;
	/* The step is the first open that clones or reverts, if one comes soon enough. */
	bool derives;
	uint32_t step;
	uint64_t boundary;
	/* The step has begun, and it ended in the crash. */
	bool reached;
	bool crashed;
	struct sim_counts counts;
} g_sweep;

static struct {
	uint32_t hazards;
	uint32_t steps;
	bool formatted;
	bool force;
	bool destroying;
	/* The last boot has left all that it wrote on the bases, in their caches at least. */
	bool adoptable;
	/* Taken of an idle volume, just after a full read. */
	struct copy backup;
	/* The journal still holds records that show the backup's anchor to be out of date. */
	bool backup_is_old;
	uint32_t found[MODEL_MAX_CELLS];
} g_story;

/* boundaries is a guess at the step's length. */
static struct crash_plan
plan_crash(uint32_t odds, uint64_t boundaries)
{
	struct crash_plan plan = g_no_crash;

	if (sim_below(100) < odds) {
		plan.anchor_only = sim_one_in(4);
		plan.after = sim_below(plan.anchor_only ? 3 + boundaries / 16 : boundaries);
		plan.after += plan.anchor_only;
		plan.in_rotation = sim_one_in(3);
		plan.in_anchor_write = sim_one_in(2);
		plan.in_freeze = sim_one_in(4);
	}
	if (g_sweep.derives && !g_sweep.reached && g_config.opts.derive != PAC_DERIVE_NONE) {
		g_sweep.step = g_story.steps;
	}
	if (g_sweep.active && g_story.steps++ == g_sweep.step) {
		/* What led up to this step was counted the first time. */
		if (g_sweep.boundary > 0) {
			g_count = g_sweep.counts;
		}
		g_sweep.reached = true;
		plan = (struct crash_plan){ .after = g_sweep.boundary };
	}
	return plan;
}

static uint32_t
choose_losses(void)
{
	const uint32_t cache = BOOT_LOSES_CACHE, memory = BOOT_LOSES_MEMORY;
	uint32_t losses = SIM_PICK(0, 0, memory, cache, cache, cache, cache | memory,
				   cache | memory, cache | memory, cache | memory);

	/*
	 * Adoption takes the newest checkpoint record, which only a flush makes safe from a power
	 * loss.
	 */
	if (g_config.opts.adopt != PAC_ADOPT_NONE) {
		losses &= ~cache;
	}
	losses |= sim_one_in(10) ? BOOT_LOSES_FOLDER : 0;
	return losses | (anchor_is_claimed() && sim_one_in(6) ? BOOT_MOVES : 0);
}

static uint64_t
end_boot(bool crashed)
{
	uint64_t checkpoints;
	uint32_t losses;
	bool lose_power;

	if (g_anchor_store.exists) {
		g_config.opts.adopt = PAC_ADOPT_NONE;
	}
	if (g_sweep.reached && g_story.steps == g_sweep.step + 1 && crashed && !g_sweep.crashed) {
		g_sweep.crashed = scheduler_crash_is_due();
		g_sim.random ^= sim_mix(g_sweep.boundary);
		g_count.swept_crashes++;
	}
	losses = choose_losses();
	lose_power = losses & BOOT_LOSES_CACHE;
	g_story.adoptable = !lose_power && g_sim.excuses == 0 &&
			    (g_config.opts.read_only ? g_story.adoptable :
						       g_config.opts.write_mode != PAC_WRITE_BACK);
	if (crashed) {
		g_count.crashes++;
		g_count.rotation_crashes += trees_in_rotation();
		*(lose_power ? &g_count.power_losses : &g_count.kills) += 1;
	}
	checkpoints = boot_stop(losses);
	/* Only a record of format 2 says where its owner runs. */
	if ((losses & BOOT_MOVES) && anchor_format() < 2) {
		machine_stop_other();
	}
	return checkpoints;
}

static bool format_volume(bool force);

/* Try until the volume is open. Returns false if it is damaged and never will be. */
static bool
bring_up(void)
{
	/* The base is taken on trust until an open has ended, even if a crash cuts one short. */
	bool adopting = g_config.opts.adopt != PAC_ADOPT_NONE;

	for (;;) {
		uint32_t hazards = g_story.hazards & ~(g_story.formatted ? 0 : SIM_HAZARD_LIES);
		bool calm = sim_one_in(2) || adopting;
		bool formatting = g_config.opts.format;
		int code;

		config_choose_tuning();
		config_choose_faults(calm ? 0 : hazards, true);
		g_config.opts.repair =
			calm && !formatting && g_config.opts.derive == PAC_DERIVE_NONE &&
			!anchor_is_snapshot() && sim_one_in(model_is_damaged() ? 2 : 20);
		g_config.opts.read_only &= !g_config.opts.repair && !g_config.opts.accept_rollback;
		sectors_opening();
		/* Finishing a destroy goes by what it reads. */
		if (g_story.destroying) {
			medium_resync();
		}
		code = opens_try(plan_crash(formatting ? 25 : 45, sim_one_in(2) ? 50 :
								  formatting	? 400 :
										  200));
		g_config.opts.format = g_config.opts.force = false;
		if (code == 0) {
			SIM_CHECK(!g_config.opts.repair || g_sim.vol->rt.state == PAC_STATE_ONLINE,
				  "repair", "a repair has left the volume read-only");
			sectors_opened();
			g_count.repairs += g_config.opts.repair;
			g_count.adoptions += g_config.opts.adopt != PAC_ADOPT_NONE;
			g_config.opts.adopt = PAC_ADOPT_NONE;
		}
		g_config.opts.repair = false;
		if (code == 0) {
			clones_opened();
			g_story.formatted = true;
			g_story.destroying = false;
			return true;
		}
		if (g_story.destroying &&
		    (code == PAC_E_DESTROYED || code == PAC_E_ANCHOR_MISSING)) {
			SIM_CHECK(!g_anchor_store.exists, "destroy", "the anchor's record is left");
			g_count.finished_destroys += code == PAC_E_DESTROYED;
			end_boot(false);
			return format_volume(g_story.hazards &
					     (SIM_HAZARD_LIES | SIM_HAZARD_TAMPER |
					      SIM_HAZARD_RESTORE | SIM_HAZARD_RESETS));
		}

		if (code == BOOT_CRASHED) {
			*(formatting ? &g_count.format_crashes : &g_count.recovery_crashes) += 1;
		} else if (!g_story.formatted && !formatting &&
			   (code == PAC_E_UNFINISHED || code == PAC_E_ANCHOR_MISSING)) {
			opens_check_unchanged("refusal-wrote");
			g_config.opts.format = true;
			g_config.opts.force = g_story.force;
		} else if (clones_expect_refusal(code)) {
			opens_check_unchanged("refusal-wrote");
		} else {
			opens_check_failure(code);
			sectors_check_refusal(code, boot_error());
		}
		end_boot(code == BOOT_CRASHED);
		clones_plan_repeat();
		if (code == PAC_E_UNFENCED) {
			g_count.unfenced_opens++;
			machine_stop_other();
		} else if (code != BOOT_CRASHED && calm && model_is_damaged() &&
			   !sectors_enabled()) {
			return false;
		}
	}
}

static bool
format_volume(bool force)
{
	machine_stop_other();
	survivors_reset();
	g_anchor_store.exists = false;
	g_story.formatted = g_story.destroying = false;
	g_config.opts.format = true;
	g_config.opts.force = g_story.force = force;
	g_config.opts.read_only = false;
	model_reset();
	sectors_reset(sectors_enabled());
	pblocks_reset();
	snapshots_reset();
	clones_reset();
	copy_drop(&g_story.backup);
	return bring_up();
}

/* An operator's mistake is refused, and leaves no trace. */
static void
make_a_mistake(void)
{
	bool wrong_key = sim_one_in(2);
	bool read_only = g_config.opts.read_only;
	uint8_t key[PAC_KEY_SIZE];
	int code;

	memcpy(key, g_config.key, sizeof(key));
	g_config.key[0] ^= wrong_key;
	if (wrong_key && header_old_key() != NULL) {
		memcpy(g_config.key, header_old_key(), sizeof(key));
	}
	g_config.opts.format = g_config.opts.force = !wrong_key;
	g_config.opts.read_only = false;
	code = opens_try_calmly();
	SIM_CHECK(code == (wrong_key ? PAC_E_WRONG_KEY : PAC_E_ANCHOR_TAKEN), "mistake",
		  "%s gave %d", wrong_key ? "a wrong key" : "a second format", code);
	opens_check_unchanged("refusal-wrote");
	memcpy(g_config.key, key, sizeof(key));
	g_config.opts.format = g_config.opts.force = false;
	g_config.opts.read_only = read_only;
	g_count.refused_opens++;
}

/* Alter the bases of a volume that is down. If it notices at once, they are put right again. */
static bool
open_altered(bool from_backup)
{
	struct medium_image *genuine;
	int code;

	machine_stop_other();
	genuine = medium_save(false);
	if (from_backup) {
		uint32_t bases = g_config.dev_blocks[PAC_DEV_META] ? sim_between(1, 3) : 1;

		SIM_TRACE("==== restore bases %u from the backup", bases);
		medium_restore(g_story.backup.image, bases & 1, bases & 2);
		g_count.disk_restores++;
	} else {
		for (uint32_t i = sim_skewed(8); i > 0; i--) {
			tamper_with_medium();
		}
	}
	model_damage();
	code = opens_try_calmly();
	if (code != 0) {
		opens_check_failure(code);
		medium_restore(genuine, true, true);
		model_heal();
	}
	medium_image_free(genuine);
	return code == 0 || bring_up();
}

/* Nothing can promise a fresh state here, but what the disk proves must not be ignored. */
static bool
open_with_old_anchor(void)
{
	struct anchor_store genuine = g_anchor_store;
	int code;

	SIM_TRACE("==== restore the anchor from the backup");
	machine_stop_other();
	survivors_forget();
	g_anchor_store = g_story.backup.anchor;
	g_config.opts.read_only = false;
	g_count.anchor_restores++;
	model_damage();
	code = opens_try_calmly();
	if (code != 0) {
		opens_check_failure(code);
		g_anchor_store = genuine;
		model_heal();
		return bring_up();
	}
	SIM_CHECK(!g_story.backup_is_old, "anchor-behind",
		  "the volume opened with an anchor that its journal shows to be behind");
	/* A header update whose seal was the last looks like one that a crash has cut short. */
	header_restore(g_story.backup.header);
	/*
	 * A later write may have spoilt a page on one leg only, and full reads need steady answers.
	 */
	medium_resync();
	if (!boot_full_read(g_story.found)) {
		boot_stop(0);
		return false;
	}
	model_adopt(g_story.found);
	return true;
}

/* An inspection changes nothing, and sees what the recovery after it keeps. */
static bool
open_after_inspection(void)
{
	static uint32_t seen[MODEL_MAX_CELLS];

	machine_stop_other();
	medium_resync();
	g_config.opts.inspect = true;
	SIM_CHECK(opens_try_calmly() == 0, "P3-reopen", "an inspection failed: %s", boot_error());
	boot_full_read(seen);
	opens_check_unchanged("inspection-wrote");
	boot_stop(0);
	g_config.opts.inspect = false;

	SIM_CHECK(opens_try_calmly() == 0, "P3-reopen", "the open failed: %s", boot_error());
	boot_full_read(g_story.found);
	SIM_CHECK(memcmp(seen, g_story.found, g_config.cells * sizeof(seen[0])) == 0, "inspection",
		  "an inspection saw another state than recovery kept");
	g_count.inspections++;
	return true;
}

static bool
wants_snapshot(void)
{
	if (anchor_is_snapshot()) {
		return true;
	}
	if (g_config.breeds || g_sweep.derives) {
		return snapshots_have_new();
	}
	return snapshots_latest() != NULL && sim_one_in(snapshots_have_new() ? 2 : 6);
}

/* The snapshot has readers, one after another, until it becomes a volume again. */
static bool
use_snapshot(void)
{
	if (anchor_is_snapshot()) {
		copy_restore(snapshots_latest());
	} else {
		snapshots_visit(clones_leave_volume());
		copy_drop(&g_story.backup);
	}
	if (!sim_one_in(4)) {
		clones_begin();
	}
	sectors_maybe_spoil(g_config.target == SIM_TARGET_LEAVES ? 1 : 2);
	return bring_up();
}

/* What happens while the volume is down, and its next open. */
static bool
restart(void)
{
	bool sound = !model_is_damaged();

	if (g_story.destroying) {
		return bring_up();
	}
	if (wants_snapshot()) {
		return use_snapshot();
	}
	if (clones_check_apart()) {
		g_story.adoptable = false;
	}
	/* A reader has the most to cope with if a mirror's legs differ. */
	g_config.opts.read_only = sim_one_in(g_config.mirrored && !g_story.adoptable ? 4 : 16);
	sectors_maybe_spoil(g_config.target == SIM_TARGET_LEAVES ? 1 : 2);
	if (!sectors_are_good()) {
		return bring_up();
	}
	if (sound && g_story.backup.image != NULL && g_story.backup_is_old) {
		return open_with_old_anchor();
	}
	if (g_story.backup.image != NULL && sim_one_in(2)) {
		uint32_t what = sim_below(3);

		if (what == 0 || !sound) {
			SIM_TRACE("==== restore the bases and the anchor from the backup");
			copy_restore(&g_story.backup);
			model_heal();
			g_count.full_restores++;
		} else {
			return what == 1 ? open_altered(true) : open_with_old_anchor();
		}
	} else if (sound && (g_story.hazards & SIM_HAZARD_TAMPER) && sim_one_in(2)) {
		return open_altered(false);
	} else if (sound && sim_one_in(40)) {
		make_a_mistake();
	} else if (sound && sim_one_in(40)) {
		opens_forge_record();
	} else if (sound && sim_one_in(30)) {
		return open_after_inspection();
	} else if (sound && g_story.adoptable && sim_one_in(4)) {
		SIM_TRACE("==== the anchor is lost");
		machine_stop_other();
		survivors_forget();
		medium_resync();
		g_anchor_store.exists = false;
		g_config.opts.adopt = PAC_ADOPT_NEWEST;
		g_config.opts.read_only = false;
		pblocks_lose_anchor();
		copy_drop(&g_story.backup);
	} else if (sim_one_in(100)) {
		return format_volume(true);
	}
	return bring_up();
}

/* Returns whether a backup was taken. */
static bool
verify_contents(void)
{
	static uint32_t fresh[MODEL_MAX_CELLS];
	bool complete, stale = sectors_have_left_stale();

	/* A full read warms the cache, so it is sometimes left to the next boot. */
	if (!stale && model_is_certain() && !g_sweep.crashed && sim_one_in(3)) {
		return false;
	}
	/* Clients that are kept out stay out, whatever else is done with the volume. */
	if (!stale && !survivors_admits(false) && !g_sweep.crashed && sim_one_in(4)) {
		model_postpone();
		return false;
	}
	/*
	 * After a repair, a stale entry may name a physical block that differs between a mirror's
	 * legs.
	 */
	if (sectors_enabled() && model_is_damaged()) {
		medium_resync();
	}
	complete = boot_full_read(g_story.found);
	SIM_CHECK(complete || model_is_damaged() || sectors_enabled() || read_only_is_unsteady(),
		  "healed", "a block cannot be read, though the bases hold what was written");
	memcpy(fresh, g_story.found, sizeof(fresh));
	sectors_mask_stale(fresh);
	survivors_judge(model_recover(fresh));
	if (stale) {
		model_adopt(g_story.found);
	}
	if (!read_only_is_unsteady() && sim_one_in(complete ? 20 : 2)) {
		upkeep_check_scrub(g_story.found);
	}
	if (complete && g_sim.excuses == 0 && !g_config.opts.read_only &&
	    !pac_reencrypt_is_owed(&g_sim.vol->sb.header) &&
	    g_sim.vol->header_updater.state == PAC_UPDATER_IDLE &&
	    (g_story.hazards & SIM_HAZARD_RESTORE) && sim_one_in(2)) {
		SIM_TRACE("==== back up");
		copy_take(&g_story.backup, &g_anchor_store, false);
		return true;
	}
	return false;
}

static uint32_t
choose_requests(void)
{
	if (g_sweep.active || g_config.breeds) {
		return sim_between(2, 12);
	}
	if (sim_one_in(10)) {
		return 0;
	}
	/* It takes a while until physical blocks are reused. */
	if (g_config.target == SIM_TARGET_LEAVES && sim_one_in(2)) {
		return sim_between(50, 150);
	}
	return sim_one_in(50) ? sim_between(100, 600) : sim_between(1, 50);
}

static void
serve(bool first, bool backed_up)
{
	uint32_t requests = choose_requests();
	bool fill = first && !g_sweep.active && !sim_one_in(config_can_rotate() ? 6 : 2);
	struct crash_plan crash = plan_crash(fill || g_config.breeds ? 30 : 85, 10 + 10 * requests);
	bool closed;

	config_choose_faults(g_story.hazards, false);
	closed = boot_serve(requests, fill, crash);
	g_story.destroying = boot_began_destroy();
	g_story.backup_is_old = end_boot(!closed) == 0 && backed_up && model_sealed_twice();
}

static void
tell_story(uint32_t boots)
{
	static const uint32_t hazards[] = {
		0,
		0,
		0,
		SIM_HAZARD_DISK,
		SIM_HAZARD_RESETS,
		SIM_HAZARD_DISK | SIM_HAZARD_RESETS,
		SIM_HAZARD_DISK | SIM_HAZARD_ANCHOR | SIM_HAZARD_MEMORY,
		SIM_HAZARD_ANCHOR,
		SIM_HAZARD_LAPSES,
		SIM_HAZARD_OUTAGES,
		SIM_HAZARD_OUTAGES,
		SIM_HAZARD_LIES,
		SIM_HAZARD_TAMPER,
		SIM_HAZARD_RESTORE,
		SIM_HAZARD_SECTORS,
		SIM_HAZARD_SECTORS,
		SIM_HAZARD_SECTORS,
		~0u,
	};
	bool open;

	g_story.hazards = hazards[sim_below(PAC_COUNTOF(hazards))];
	g_story.steps = 0;
	config_choose_volume(g_story.hazards);
	g_config.breeds = !g_sweep.active && sim_one_in(BREEDING_ODDS);
	g_config.freezes = g_config.breeds || g_sweep.derives || sim_one_in(3);
	boots += g_config.breeds ? 3 * PAC_MAX_ANCESTORS : 0;
	sectors_reset(g_story.hazards == SIM_HAZARD_SECTORS);
	machine_reset();
	alarm(g_sim.trace ? 0 : STORY_SECONDS);
	medium_erase();
	invariants_reset();
	family_reset();
	client_reset();

	open = format_volume(false);
	for (uint32_t boot = 0; open; boot++) {
		bool last = boot == boots || g_sweep.reached;
		bool backed_up = verify_contents();

		if (last) {
			boot_stop(0);
			break;
		}
		serve(boot == 0, backed_up);
		open = restart();
	}
	disk_fence();
}

static void
sweep(void)
{
	uint64_t random;

	g_sweep.active = true;
	g_sweep.derives = sim_one_in(3);
	g_sweep.step = g_sweep.derives ? 12 : sim_below(6);
	random = g_sim.random;
	do {
		SIM_TRACE("==== sweep: step %u crashes at boundary %" PRIu64, g_sweep.step,
			  g_sweep.boundary);
		g_sim.random = random;
		g_sweep.reached = g_sweep.crashed = false;
		g_sweep.counts = g_count;
		tell_story(UINT32_MAX);
		/*
		 * Each story starts afresh, so a step with a long wipe is swept ever more thinly.
		 */
		g_sweep.boundary += 1 + g_sweep.boundary / 256 * (g_sweep.boundary / 256);
	} while (g_sweep.crashed);
}

static void
run_seed(uint64_t seed)
{
	g_sim.seed = seed;
	g_sim.random = sim_mix(seed);
	memset(&g_sweep, 0, sizeof(g_sweep));
	if (sim_one_in(SWEEP_ODDS)) {
		sweep();
	} else {
		tell_story(sim_between(2, 14));
	}
}

void
scenario_run(uint64_t seed)
{
	run_seed(seed);
	/* Any difference between two runs changes how many random numbers they draw. */
	if (seed % REPLAY_PERIOD == 0 && !g_sim.trace) {
		struct sim_counts counts = g_count;
		uint64_t random = g_sim.random;

		run_seed(seed);
		SIM_CHECK(g_sim.random == random, "determinism",
			  "the seed ran differently the second time");
		g_count = counts;
	}
	g_count.seeds++;
}
