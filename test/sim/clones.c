/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "clones.h"

#include "config.h"
#include "family.h"
#include "header.h"
#include "machine.h"
#include "medium.h"
#include "model.h"
#include "opens.h"
#include "sectors.h"
#include "snapshots.h"
#include "survivors.h"

#include "engine/volume/volume.h"

/* The volume that was left for the snapshot. */
static struct copy g_left;

static struct {
	/* From the first try until an open succeeds. */
	enum pac_derive under_way;
	struct pac_seal anchor_before;
	struct pac_seal snapshot;
	uint32_t ancestors;
	bool is_first_try;
	/* The volume comes from the snapshot, and has not been compared with g_left yet. */
	bool is_unchecked;
} g_derive;

void
clones_reset(void)
{
	copy_drop(&g_left);
	memset(&g_derive, 0, sizeof(g_derive));
}

const struct copy *
clones_leave_volume(void)
{
	machine_stop_other();
	copy_take(&g_left, &g_anchor_store, false);
	g_derive.is_unchecked = false;
	return &g_left;
}

static void
check_refused(int expected, const char *what)
{
	int code = opens_try_calmly();

	SIM_CHECK(code == expected, "derive-mistake", "%s gave %d: %s", what, code, boot_error());
	opens_check_unchanged("refusal-wrote");
	g_count.refused_derives++;
}

/* The operator names a wrong anchor, or somebody forges the snapshot's. */
static void
make_a_mistake(bool clones, bool is_left_related)
{
	struct anchor_store anchor = g_anchor_store, snapshot = g_snapshot_store;

	switch (sim_below(8)) {
	case 0:
		g_snapshot_store = g_left.anchor;
		check_refused(PAC_E_SNAPSHOT, "a live anchor in place of the snapshot's");
		break;
	case 1:
		g_anchor_store = snapshot;
		check_refused(PAC_E_SNAPSHOT, "the snapshot's anchor in place of the volume's");
		break;
	case 2:
		g_anchor_store = g_left.anchor;
		if (clones || !is_left_related) {
			check_refused(PAC_E_ANCHOR_TAKEN, "another volume's anchor");
		}
		break;
	case 3:
		opens_forge_record();
		break;
	}
	g_anchor_store = anchor;
	g_snapshot_store = snapshot;
}

static void
check_ancestor_limit(void)
{
	g_anchor_store.exists = false;
	g_config.opts.derive = PAC_DERIVE_CLONE;
	check_refused(PAC_E_INVALID, "a clone with too many ancestors");
	g_count.longest_lineages++;
}

void
clones_begin(void)
{
	const struct copy *snapshot = snapshots_latest();
	bool related = g_left.member == snapshot->member;
	bool clones = g_config.breeds || !sim_one_in(3);

	copy_restore(snapshot);
	g_snapshot_store = snapshot->anchor;
	g_config.opts.read_only = false;
	if (clones && header_ancestors() == PAC_MAX_ANCESTORS) {
		check_ancestor_limit();
		clones = false;
	}
	SIM_TRACE("==== the operator %s the snapshot", clones ? "clones" : "reverts to");
	g_anchor_store = g_left.anchor;
	g_anchor_store.exists &= !clones && related && !sim_one_in(4);
	g_config.opts.derive = clones ? PAC_DERIVE_CLONE : PAC_DERIVE_REVERT;
	if (clones) {
		family_add_member();
		for (int i = 0; i < PAC_KEY_SIZE; i++) {
			g_config.clone_key[i] = sim_random();
		}
	}
	make_a_mistake(clones, related);

	g_derive.under_way = g_config.opts.derive;
	g_derive.anchor_before = anchor_seal(&g_anchor_store);
	g_derive.snapshot = anchor_seal(&g_snapshot_store);
	g_derive.ancestors = header_ancestors();
	g_derive.is_first_try = true;
}

static bool
is_claimed(void)
{
	struct pac_seal seal = anchor_seal(&g_anchor_store);

	return memcmp(&seal, &g_derive.anchor_before, sizeof(seal)) != 0;
}

/* Whether an ordinary open now finishes the work. */
static bool
is_decided(void)
{
	return is_claimed() && anchor_seal(&g_anchor_store).state != PAC_SEAL_CLONING;
}

bool
clones_expect_refusal(int code)
{
	bool repeats = g_config.opts.derive != PAC_DERIVE_NONE;

	if (g_derive.under_way == PAC_DERIVE_NONE || !is_claimed()) {
		return false;
	}
	if (g_derive.under_way == PAC_DERIVE_REVERT) {
		return repeats && code == PAC_E_ANCHOR_BEHIND;
	}
	return repeats == is_decided() && code == (repeats ? PAC_E_ANCHOR_TAKEN : PAC_E_UNFINISHED);
}

void
clones_plan_repeat(void)
{
	bool repeats;

	if (g_derive.under_way == PAC_DERIVE_NONE) {
		return;
	}
	g_derive.is_first_try = false;
	repeats = is_decided() ? sim_one_in(3) : !is_claimed() || !sim_one_in(5);
	g_config.opts.derive = repeats ? g_derive.under_way : PAC_DERIVE_NONE;
	g_count.repeated_derives += g_config.opts.derive != PAC_DERIVE_NONE && is_claimed();
}

void
clones_opened(void)
{
	bool clones = g_derive.under_way == PAC_DERIVE_CLONE;
	struct pac_info info;

	if (g_derive.under_way == PAC_DERIVE_NONE) {
		return;
	}
	pac_volume_get_info(g_sim.vol, &info);
	SIM_CHECK(is_decided(), "derive", "an open has succeeded, and the anchor does not show it");
	SIM_CHECK((memcmp(info.uuid, g_derive.snapshot.uuid, PAC_UUID_SIZE) != 0) == clones &&
			  info.ancestors == g_derive.ancestors + clones &&
			  (!clones || (info.key_count == 1 && info.format == PAC_FORMAT_VERSION)),
		  "derive", "the new volume has a wrong uuid, ancestors, keys or format");
	SIM_CHECK(clones || g_derive.anchor_before.version == 0 || !g_derive.is_first_try ||
			  g_config.opts.clients_restarted || !survivors_admits(false),
		  "survivor-misled",
		  "a revert lets in the clients of the state that it has given up");
	*(clones ? &g_count.clones : &g_count.reverts) += 1;
	g_count.clones_of_clones += clones && info.ancestors > 1;
	g_config.opts.derive = g_derive.under_way = PAC_DERIVE_NONE;
	g_derive.is_unchecked = true;
}

static bool
has_moved_on(const struct copy *copy)
{
	return anchor_seal(&copy->anchor).sealed.seq > g_derive.snapshot.sealed.seq;
}

/*
 * Until a reverted volume has sealed a write, the disk that was given up may still hold all of its
 * state. That disk must then give nothing else.
 */
static void
check_same_contents(const struct copy *owner)
{
	static uint32_t found[MODEL_MAX_CELLS];

	model_restore(owner->model);
	model_damage();
	boot_full_read(found);
	model_recover(found);
	boot_stop(0);
}

static void
check_mismatch(const struct copy *disk, const struct copy *owner)
{
	bool may_pass = disk->member == owner->member && !has_moved_on(owner);
	/* After a revert, or with a spoilt label, only its blocks show a wrong data base. */
	bool mixes = g_config.dev_blocks[PAC_DEV_META] != 0 && disk->member != owner->member &&
		     sim_one_in(2) && disk->is_sound;
	int code;

	SIM_TRACE("==== one volume's disk meets the other's anchor");
	medium_restore(owner->image, true, true);
	medium_restore(disk->image, true, !mixes);
	g_anchor_store = owner->anchor;
	family_return_to(owner->member);
	memcpy(g_config.key, (sim_one_in(4) ? disk : owner)->key, PAC_KEY_SIZE);
	g_config.opts.read_only = may_pass || sim_one_in(4);
	model_damage();
	sectors_reset(false);
	code = opens_try_calmly();
	if (code == 0) {
		SIM_CHECK(may_pass, "relative-passes",
			  "a disk opens with the anchor of its relative");
		check_same_contents(owner);
		return;
	}
	opens_check_unchanged("refusal-wrote");
	g_count.refused_relatives++;
}

bool
clones_check_apart(void)
{
	struct copy present = {};

	if (!g_derive.is_unchecked || !sim_one_in(2)) {
		return false;
	}
	g_derive.is_unchecked = false;
	machine_stop_other();
	copy_take(&present, &g_anchor_store, false);
	if (sim_one_in(2) || (g_left.member == present.member && !has_moved_on(&g_left))) {
		check_mismatch(&g_left, &present);
	} else {
		check_mismatch(&present, &g_left);
	}
	copy_restore(&present);
	copy_drop(&present);
	return true;
}
