/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "tuning.h"

#include "config.h"
#include "host.h"

#include "engine/volume/volume.h"

#include <math.h>

static struct {
	bool outstanding;
	struct pac_request request;
	struct pac_tuning wanted;
	/* The parameter that makes the change a bad one, or NULL. */
	const char *spoiled;
	bool lacked_memory;
	uint32_t frames_before;
	/* More than queue_size, if recovery could not apply what it replayed. */
	uint32_t nodes_before;
} g_tuning;

/* The memory that the process has, and the cache of another volume in it. */
#define MEMORY_MIB 16384
static struct pac_claim g_neighbour;

uint64_t
tuning_memory_limit(void)
{
	return (uint64_t)MEMORY_MIB << 20;
}

static void
neighbour_resize(uint32_t cache_mib)
{
	struct pac_options opts = { .tuning.cache_mib = cache_mib };
	struct pac_layout layout;

	pac_layout_init(&layout, 1u << 28, 1u << 29, 2, PAC_MAX_FANOUT, false);
	pac_budget_claim(&g_neighbour, cache_mib != 0 ? &layout : NULL, &opts);
}

void
tuning_check_budget(void)
{
	const struct pac_volume *vol = g_sim.vol;
	uint64_t used = PAC_MIN(vol->tree.cache.mib,
				PAC_DIV_UP(pac_shape_pages(&vol->sb.layout.tree), PAC_MIB_BLOCKS));

	if (vol->rt.opts.tuning.cache_mib != 0 || g_sim.excuses != 0 || g_sim.past_excuses != 0) {
		return;
	}
	SIM_CHECK(g_neighbour.given_cache != 0 ?
			  used <= PAC_MAX(MEMORY_MIB / 4 - g_neighbour.given_cache, 1u) :
			  vol->tree.cache.mib == pac_default_cache_mib(vol->sb.layout.blocks) ||
				  vol->reconfig.grow_at > vol->rt.now,
		  "budget", "a default cache has %u MiB, beside one of %" PRIu64,
		  vol->tree.cache.mib, g_neighbour.given_cache);
	SIM_CHECK(g_neighbour.given_cache < MEMORY_MIB / 4 || vol->tree.cache.mib == 1, "budget",
		  "a default cache has %u MiB, and the budget is used up", vol->tree.cache.mib);
	g_count.budget_resizes += g_neighbour.given_cache != 0;
}

static const char *
spoil(struct pac_tuning *tuning)
{
	switch (sim_below(7)) {
	case 0:
		tuning->cache_mib = 1048577;
		return "cache_mib";
	case 1:
		tuning->queue_size = SIM_PICK(0, 63, 1048577);
		return "queue_size";
	case 2:
		tuning->high_watermark = SIM_PICK(0, 101);
		return "high_watermark";
	case 3:
		tuning->low_watermark = tuning->high_watermark;
		return "low_watermark";
	case 4:
		tuning->update_rate = UINT32_MAX;
		return "update_rate";
	case 5:
		tuning->seal_interval_ms = UINT32_MAX;
		return "seal_interval_ms";
	default:
		tuning->splay_given = true;
		if (g_config.opts.tree == PAC_TREE_DMT) {
			tuning->splay_probability = sim_one_in(2) ? NAN : 1.5;
		}
		return "splay_probability";
	}
}

static bool
tunings_equal(const struct pac_tuning *a, const struct pac_tuning *b)
{
	return a->cache_mib == b->cache_mib && a->queue_size == b->queue_size &&
	       a->high_watermark == b->high_watermark && a->low_watermark == b->low_watermark &&
	       a->update_rate == b->update_rate && a->seal_interval_ms == b->seal_interval_ms &&
	       a->auto_compact == b->auto_compact && a->splay_window == b->splay_window &&
	       a->splay_probability == b->splay_probability;
}

static void
check_outcome(const struct pac_error *err)
{
	if (g_tuning.spoiled != NULL) {
		SIM_CHECK(err != NULL && err->code == PAC_E_INVALID &&
				  strstr(err->message, g_tuning.spoiled) != NULL,
			  "reconfig", "a bad %s was not refused by name", g_tuning.spoiled);
		g_count.bad_reconfigs++;
	} else if (g_tuning.lacked_memory) {
		SIM_CHECK(err != NULL && err->code == PAC_E_NO_MEMORY, "reconfig",
			  "a resize did not report that it had no memory");
		g_count.starved_resizes++;
	} else if (err != NULL) {
		SIM_CHECK(g_sim.excuses & ~SIM_EXCUSE_MEMORY, "P4-needless-error", "%s",
			  err->message);
		g_count.failed_resizes++;
	}
}

static void
tuning_done(void *arg, const struct pac_error *err)
{
	const struct pac_volume *vol = g_sim.vol;
	struct pac_tuning *current = &g_config.opts.tuning;

	bool same_queue = err != NULL || g_tuning.wanted.queue_size == current->queue_size;

	(void)arg;
	SIM_TRACE("the reconfiguration ends: %s", err ? err->message : "done");
	check_outcome(err);
	if (err == NULL) {
		g_count.reconfigs++;
		g_count.cache_resizes += vol->tree.cache.capacity != g_tuning.frames_before;
		g_count.queue_resizes += !same_queue;
		*current = g_tuning.wanted;
	}
	SIM_CHECK(tunings_equal(&vol->rt.opts.tuning, current) &&
			  vol->pending.capacity ==
				  ((same_queue || g_config.opts.read_only) &&
						   vol->pending.capacity == g_tuning.nodes_before ?
					   g_tuning.nodes_before :
					   current->queue_size) &&
			  (current->cache_mib == 0 || vol->tree.cache.mib == current->cache_mib),
		  "reconfig", "%s",
		  err ? "a refused change took effect" : "a change had no effect");
	g_tuning.outstanding = false;
	scheduler_progress();
}

static void
tuning_run(void *arg)
{
	struct pac_tuning *wanted = &g_tuning.wanted;

	(void)arg;
	if (sim_one_in(2)) {
		neighbour_resize(SIM_PICK(0, MEMORY_MIB / 4, MEMORY_MIB / 4 - 3));
		host_wake();
		g_tuning.outstanding = g_config.opts.tuning.cache_mib != 0 || sim_one_in(2);
		if (!g_tuning.outstanding) {
			return;
		}
	}
	config_draw_tuning(wanted);
	if (sim_one_in(3)) {
		wanted->cache_mib = g_config.opts.tuning.cache_mib;
		wanted->queue_size = g_config.opts.tuning.queue_size;
	}
	g_tuning.spoiled = sim_one_in(5) ? spoil(wanted) : NULL;
	g_tuning.frames_before = g_sim.vol->tree.cache.capacity;
	g_tuning.nodes_before = g_sim.vol->pending.capacity;
	g_tuning.request = (struct pac_request){ .done = tuning_done };
	SIM_TRACE("the operator asks for cache_mib %u and queue_size %u", wanted->cache_mib,
		  wanted->queue_size);

	g_tuning.lacked_memory = false;
	pac_volume_reconfigure(g_sim.vol, wanted, &g_tuning.request);
	host_wake();
}

void
tuning_note_no_memory(void)
{
	g_tuning.lacked_memory = true;
}

void
tuning_start(void)
{
	if (!g_tuning.outstanding) {
		g_tuning.outstanding = true;
		scheduler_add(SIM_UPDATER, scheduler_delay(SIM_DELAY_DATA_WRITE), tuning_run, NULL);
	}
}

bool
tuning_is_done(void)
{
	return !g_tuning.outstanding;
}

void
tuning_cancel(void)
{
	if (scheduler_cancel(tuning_run, NULL)) {
		g_tuning.outstanding = false;
	}
}

void
tuning_stop(void)
{
	neighbour_resize(0);
	g_tuning.outstanding = false;
}

bool
tuning_is_resizing(void)
{
	return pac_is_paused(&g_sim.vol->rt, PAC_GATE_CHANGES);
}

const void *
tuning_reader_stalls(void)
{
	return g_sim.vol->tree.cache.frames;
}

/* The reader would go on in freed memory, which often still holds the right answer. */
void
tuning_reader_resumes(const void *tables)
{
	SIM_CHECK(tables == g_sim.vol->tree.cache.frames, "resize-under-reader",
		  "the cache was replaced while a reader was inside it");
	g_count.resizes_held += g_sim.vol->reconfig.state == PAC_RECONFIG_EXCHANGE &&
				scheduler_thread() != SIM_UPDATER;
}
