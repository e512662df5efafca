/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "snapshots.h"

#include "config.h"
#include "medium.h"
#include "model.h"
#include "opens.h"
#include "sectors.h"
#include "survivors.h"
#include "tamper.h"

#include "engine/volume/volume.h"

static struct copy g_snapshot;
/* The bases of the snapshot before it. */
static struct medium_image *g_earlier;
/* What the snapshot's first reader has found. */
static uint32_t g_contents[MODEL_MAX_CELLS];
static bool g_was_read;

void
snapshots_reset(void)
{
	copy_drop(&g_snapshot);
	medium_image_free(g_earlier);
	g_earlier = NULL;
}

void
snapshots_take(const struct pac_anchor_call *store)
{
	struct anchor_store anchor = { .exists = true };

	memcpy(anchor.record, store->record, PAC_ANCHOR_SIZE);
	memcpy(anchor.secret, store->secret, PAC_ANCHOR_SECRET_SIZE);
	SIM_CHECK(store->type == PAC_ANCHOR_SWAP && store->create &&
			  anchor_seal(&anchor).state == PAC_SEAL_SNAPSHOT,
		  "freeze", "a freeze hands back a call that makes no snapshot's anchor");
	if (model_is_damaged()) {
		return;
	}
	SIM_TRACE("the operator copies the bases");
	medium_image_free(g_earlier);
	g_earlier = g_snapshot.image;
	g_snapshot.image = NULL;
	copy_take(&g_snapshot, &anchor, !sim_one_in(4));
	g_was_read = false;
}

const struct copy *
snapshots_latest(void)
{
	return g_snapshot.image != NULL ? &g_snapshot : NULL;
}

bool
snapshots_have_new(void)
{
	return g_snapshot.image != NULL && !g_was_read;
}

/* The snapshot holds what a read would have returned when the copy was made, and all is sealed. */
static void
contents_judge(void)
{
	model_read_all(g_contents);
	model_seal(model_tick());
	model_recover(g_contents);
	free(g_snapshot.model);
	g_snapshot.model = model_save();
}

static void
contents_read(void)
{
	struct pac_info info;
	bool converting;

	g_config.opts.inspect = sim_one_in(4);
	g_config.opts.read_only = !g_config.opts.inspect;
	SIM_CHECK(opens_try_calmly() == 0, "snapshot-open", "a snapshot does not open: %s",
		  boot_error());
	pac_volume_get_info(g_sim.vol, &info);
	converting = g_sim.vol->sb.header.converting;
	SIM_CHECK(info.snapshot && survivors_admits(true), "snapshot-open",
		  "a snapshot does not say that it is one, or keeps clients out");
	SIM_CHECK(boot_full_read(g_contents) || sectors_enabled(), "snapshot-open",
		  "a block of a snapshot cannot be read");
	opens_check_unchanged("inspection-wrote");
	contents_judge();
	boot_stop(0);
	g_config.opts.inspect = false;
	g_config.opts.read_only = true;
	g_was_read = true;
	g_count.snapshots++;
	g_count.format_1_snapshots += info.format == 1;
	g_count.mid_rekey_snapshots += info.reencrypting;
	g_count.mid_upgrade_snapshots += converting;
}

static void
writer_try(void)
{
	int code;

	g_config.opts.read_only = false;
	g_config.opts.adopt = SIM_PICK(PAC_ADOPT_NONE, PAC_ADOPT_NEWEST);
	g_config.opts.repair = g_config.opts.adopt == PAC_ADOPT_NONE && sim_one_in(3);
	code = opens_try_calmly();
	SIM_CHECK(code == PAC_E_SNAPSHOT, "snapshot-writable",
		  "a writable open of a snapshot gave %d", code);
	opens_check_unchanged("refusal-wrote");
	g_config.opts.adopt = PAC_ADOPT_NONE;
	g_config.opts.repair = false;
	g_config.opts.read_only = true;
}

/* Another disk may pass for the snapshot as far as it holds the same, unless it is known not to. */
static void
impostor_try(const struct medium_image *image, bool must_fail)
{
	static uint32_t found[MODEL_MAX_CELLS];
	int code;

	SIM_TRACE("==== the snapshot's anchor meets %s disk", image ? "another" : "an altered");
	if (image != NULL) {
		medium_restore(image, true, true);
	}
	for (uint32_t i = image == NULL ? sim_skewed(8) : 0; i > 0; i--) {
		tamper_with_medium();
	}
	model_damage();
	sectors_reset(false);
	code = opens_try_calmly();
	if (code != 0) {
		opens_check_failure(code);
		g_count.refused_impostors++;
		return;
	}
	SIM_CHECK(!must_fail, "snapshot-moved-on",
		  "a disk that has moved on opens as the snapshot");
	boot_full_read(found);
	for (uint32_t i = 0; i < g_config.cells; i++) {
		SIM_CHECK(found[i] == g_contents[i] || found[i] == MODEL_UNREAD ||
				  g_contents[i] == MODEL_UNREAD,
			  "snapshot-impostor", "another disk gives other data for cell %u", i);
	}
	boot_stop(0);
}

/* Whether a volume's anchor, and so its disk, has a later seal than the snapshot. */
static bool
has_moved_on(const struct copy *left)
{
	struct pac_seal later = anchor_seal(&left->anchor),
			frozen = anchor_seal(&g_snapshot.anchor);

	/* Beneath a bad leaf, a record may only carry entries that the snapshot has too. */
	return left->is_sound && !sectors_enabled() && later.sealed.seq > frozen.sealed.seq;
}

void
snapshots_visit(const struct copy *left)
{
	SIM_TRACE("==== the operator turns to the snapshot");
	g_config.opts.read_only = true;
	copy_restore(&g_snapshot);
	if (!g_was_read) {
		contents_read();
		copy_restore(&g_snapshot);
	}
	switch (sim_below(6)) {
	case 0:
		writer_try();
		break;
	case 1:
		impostor_try(left->image, has_moved_on(left));
		break;
	case 2:
		impostor_try(sim_one_in(2) ? g_earlier : NULL, false);
		break;
	case 3:
		opens_forge_record();
		break;
	}
	copy_restore(&g_snapshot);
}
