/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor.h"

#include "client.h"
#include "config.h"
#include "contract.h"
#include "family.h"
#include "header.h"
#include "host.h"
#include "late_writes.h"
#include "machine.h"
#include "medium.h"
#include "pblocks.h"
#include "scheduler.h"
#include "survivors.h"
#include "upkeep.h"

#include "engine/volume/volume.h"

/* The periodic check is switched off after this many, so that the volume comes to rest. */
#define MAX_CHECKS 3

/* The process is paused in one of so many calls. */
#define PAUSE_ODDS 40

struct anchor_store g_anchor_store, g_snapshot_store;

static bool g_forge_load;

static struct {
	struct pac_anchor_call call;
	bool outstanding;
	bool executed;
	/* An anchor write that was reported as failed, and that the store may still apply. */
	struct pac_anchor_call late;
	bool has_late;
	uint64_t down_until;
	/* The other owner seals nothing, so the next boot finds the record as it was. */
	bool taken;
	/* The process has asked for ownership, which a peek does not. */
	bool loaded;
	bool fenced;
	bool claimed;
	bool owned;
	bool forges;
	bool aimed;
	/*
	 * Until an anchor write restores it. At a crash the store gets it back, or the story would
	 * end.
	 */
	bool deleted;
	bool was_deleted;
	uint32_t checks;
	/* A call was made, and neither it nor a repeat has had a clear answer. */
	bool unanswered;
	uint64_t asked_at;
	uint64_t lease_end;
	uint64_t lapse_end;
} g_anchor;

void
anchor_boot(void)
{
	memset(&g_anchor, 0, sizeof(g_anchor));
	g_anchor.forges = g_forge_load;
	g_forge_load = false;
}

void
anchor_forge_load(void)
{
	g_forge_load = true;
}

void
anchor_aim_crash(bool aim)
{
	g_anchor.aimed = aim;
}

struct pac_seal
anchor_seal(const struct anchor_store *store)
{
	struct pac_seal seal = {};

	memcpy(&seal, store->record, store->exists ? sizeof(seal) : 0);
	return seal;
}

uint32_t
anchor_format(void)
{
	return anchor_seal(&g_anchor_store).version;
}

bool
anchor_is_snapshot(void)
{
	return anchor_seal(&g_anchor_store).state == PAC_SEAL_SNAPSHOT;
}

bool
anchor_is_loaded(void)
{
	return g_anchor.loaded;
}

const uint64_t *
anchor_lease_end(void)
{
	return g_config.leased ? &g_anchor.lease_end : NULL;
}

bool
anchor_lease_holds(void)
{
	return !g_config.leased || scheduler_now() < g_anchor.lease_end;
}

bool
anchor_lease_is_lost(void)
{
	return g_anchor.lease_end == PAC_LEASE_LOST;
}

uint64_t
anchor_lapse_left(void)
{
	return anchor_lease_holds() ?
		       0 :
		       g_anchor.lapse_end - PAC_MIN(g_anchor.lapse_end, scheduler_now());
}

static void
lapse_ends(void *arg)
{
	(void)arg;
	g_anchor.taken |= sim_one_in(g_faults.lease_loss);
	g_anchor.lease_end = g_anchor.taken ? PAC_LEASE_LOST : PAC_NEVER;
	g_count.lost_leases += g_anchor.taken;
	SIM_TRACE("the lease is %s", g_anchor.taken ? "lost" : "confirmed");
}

static void
wait_has_ended(void *arg)
{
	(void)arg;
	SIM_CHECK(!g_sim.vol->rt.lease.awaited || g_sim.vol->rt.phase == PAC_PHASE_ENDED,
		  "lease-timeout",
		  "the volume still waits for a lease that the store does not confirm");
}

/* A real lease never gets shorter, so the engine is told, and has to notice the end by itself. */
static void
lease_maybe_lapse(uint64_t most_notice_us, uint64_t longest_us)
{
	uint64_t notice;

	if (g_config.leased && g_anchor.lease_end == PAC_NEVER && !g_sim.vol->rt.lease.awaited &&
	    g_anchor_store.exists && sim_one_in(g_faults.lease_lapse)) {
		/* The full read after an open has no faults. */
		notice = g_sim.vol->rt.phase == PAC_PHASE_OPEN ?
				 0 :
				 sim_skewed(most_notice_us) * SIM_US;
		g_anchor.lease_end = scheduler_now() + notice;
		g_anchor.lapse_end = g_anchor.lease_end + sim_skewed(longest_us) * SIM_US;
		/*
		 * This is how long the engine waits, so some lapses outlast that and some do not.
		 */
		g_sim.vol->rt.opts.lease_ms = SIM_PICK(0, 0, 1, 100);
		if (sim_one_in(16)) {
			g_anchor.lapse_end += SIM_MS * 1000;
			scheduler_add(SIM_ANCHOR, notice + SIM_MS * 900, wait_has_ended, NULL);
		}
		scheduler_add(SIM_ANCHOR, g_anchor.lapse_end - scheduler_now(), lapse_ends, NULL);
		host_wake();
		g_sim.excuses |= SIM_EXCUSE_FENCED | SIM_EXCUSE_ANCHOR;
		g_count.lapses++;
	}
}

static void
lease_is_taken(void *arg)
{
	g_anchor.taken = true;
	lapse_ends(arg);
	host_wake();
}

bool
anchor_maybe_lose_lease(void)
{
	if (!g_config.leased || g_anchor.lease_end != PAC_NEVER || g_faults.lease_loss == 0 ||
	    !sim_one_in(4)) {
		return false;
	}
	g_sim.excuses |= SIM_EXCUSE_FENCED | SIM_EXCUSE_ANCHOR;
	scheduler_add(SIM_ANCHOR, sim_skewed(100) * SIM_US, lease_is_taken, NULL);
	return true;
}

void
anchor_delete(void)
{
	SIM_TRACE("the anchor's record is deleted");
	g_anchor.deleted = g_anchor.was_deleted = true;
}

/* The lapse is a short one, and comes while a record may be on its way to the journal. */
void
anchor_maybe_upset(void)
{
	if (g_sim.vol->rt.phase != PAC_PHASE_SERVE) {
		return;
	}
	lease_maybe_lapse(4, 2000);
	if (g_sim.vol->done == NULL && !g_config.opts.read_only &&
	    sim_one_in(g_faults.record_deletion)) {
		anchor_delete();
	}
}

bool
anchor_is_deleted(void)
{
	return g_anchor.deleted;
}

bool
anchor_was_deleted(void)
{
	return g_anchor.was_deleted;
}

bool
anchor_is_claimed(void)
{
	return g_anchor.claimed;
}

bool
anchor_is_owned(void)
{
	return g_anchor.owned;
}

bool
anchor_has_fenced(void)
{
	return g_anchor.fenced;
}

static bool
store_holds(const uint8_t *record)
{
	return g_anchor_store.exists && memcmp(g_anchor_store.record, record, PAC_ANCHOR_SIZE) == 0;
}

static bool
knows_secret(const struct pac_anchor_call *call)
{
	return memcmp(call->secret, g_anchor_store.secret, PAC_ANCHOR_SECRET_SIZE) == 0 ||
	       memcmp(call->previous_secret, g_anchor_store.secret, PAC_ANCHOR_SECRET_SIZE) == 0;
}

static bool
may_write(const struct pac_anchor_call *call)
{
	return call->create || call->new_secret || knows_secret(call);
}

static bool
apply_change(const struct pac_anchor_call *call)
{
	if (g_anchor.taken) {
		return false;
	}
	if (call->type == PAC_ANCHOR_REMOVE) {
		g_anchor_store.exists &= !store_holds(call->expected);
		return !g_anchor_store.exists;
	}
	if (!may_write(call)) {
		return false;
	}
	if (call->create ? !g_anchor_store.exists : store_holds(call->expected)) {
		SIM_TRACE("the anchor takes a new record");
		g_anchor_store.exists = true;
		memcpy(g_anchor_store.record, call->record, PAC_ANCHOR_SIZE);
		memcpy(g_anchor_store.secret, call->secret, PAC_ANCHOR_SECRET_SIZE);
		g_anchor.deleted = false;
		pblocks_anchor_changed(call->record);
	}
	return store_holds(call->record);
}

/* The first half of an anchor write that changes the secret. It decides the outcome. */
static bool
apply_secret(const struct pac_anchor_call *call)
{
	if (!g_config.guarded || g_anchor.taken || call->type != PAC_ANCHOR_SWAP ||
	    memcmp(call->previous_secret, g_anchor_store.secret, PAC_ANCHOR_SECRET_SIZE) != 0 ||
	    memcmp(call->secret, g_anchor_store.secret, PAC_ANCHOR_SECRET_SIZE) == 0 ||
	    !store_holds(call->expected)) {
		return false;
	}
	SIM_TRACE("the anchor takes a new secret");
	memcpy(g_anchor_store.secret, call->secret, PAC_ANCHOR_SECRET_SIZE);
	pblocks_anchor_changed(call->record);
	g_count.half_anchor_writes++;
	return true;
}

/* The same for a clone or a revert, which is not decided until its record is stored. */
static bool
replace_secret(const struct pac_anchor_call *call)
{
	if (!g_config.guarded || g_anchor.taken || call->type != PAC_ANCHOR_SWAP ||
	    !call->new_secret || g_config.opts.derive == PAC_DERIVE_NONE || knows_secret(call) ||
	    !store_holds(call->expected)) {
		return false;
	}
	SIM_TRACE("the anchor's secret is replaced");
	memcpy(g_anchor_store.secret, call->secret, PAC_ANCHOR_SECRET_SIZE);
	g_count.replaced_secrets++;
	return true;
}

static void
apply_late(void *arg)
{
	(void)arg;
	if (g_anchor.has_late) {
		g_anchor.has_late = false;
		apply_change(&g_anchor.late);
		scheduler_boundary(true);
	}
}

static bool
is_change(const struct pac_anchor_call *call)
{
	return call->type == PAC_ANCHOR_SWAP || call->type == PAC_ANCHOR_REMOVE;
}

/* Whoever is on the way to a store can make up any record, but cannot have it verified. */
static void
forge(uint8_t *record)
{
	struct pac_seal seal;

	memcpy(&seal, record, sizeof(seal));
	if (seal.state != PAC_SEAL_SNAPSHOT && sim_one_in(2)) {
		/* A reader would share an anchor that it took for a snapshot's. */
		seal.state = SIM_PICK(PAC_SEAL_DESTROYING, PAC_SEAL_DESTROYING, PAC_SEAL_SNAPSHOT);
	} else {
		seal.counter++;
	}
	pac_seal_checksum(&seal);
	memcpy(record, &seal, sizeof(seal));
	g_count.forged_records++;
}

static void
answer(struct pac_anchor_call *call)
{
	const struct anchor_store *store = call->of_snapshot ? &g_snapshot_store : &g_anchor_store;

	if (g_anchor.loaded && g_anchor.lease_end == 0 && !g_anchor.taken) {
		g_anchor.lease_end = PAC_NEVER;
	}
	if (call->type == PAC_ANCHOR_RELEASE) {
		g_count.releases++;
	} else if (call->type == PAC_ANCHOR_VERIFY) {
		if (memcmp(call->secret, store->secret, PAC_ANCHOR_SECRET_SIZE) != 0) {
			pac_error_set(&call->error, PAC_E_ANCHOR_FOREIGN,
				      "the secret does not match");
		} else if (!store->exists ||
			   memcmp(store->record, call->expected, PAC_ANCHOR_SIZE) != 0) {
			pac_error_set(&call->error, PAC_E_ANCHOR_DAMAGED, "the record is forged");
		}
	} else if (is_change(call)) {
		SIM_CHECK(call->type == PAC_ANCHOR_REMOVE || may_write(call), "anchor-secret",
			  "an anchor write lacks the secret that the store demands");
		call->restored = g_anchor.deleted && !g_anchor.taken;
		g_count.restored_records += call->restored;
		if (!apply_change(call)) {
			SIM_CHECK(g_anchor.taken, "anchor-write",
				  "an anchor write expects a record that the anchor does not hold");
			pac_error_set(&call->error, PAC_E_IN_USE, "another owner has the anchor");
		}
	} else if (g_anchor.taken && call->type == PAC_ANCHOR_LOAD) {
		pac_error_set(&call->error, PAC_E_IN_USE, "another owner has the anchor");
	} else if (store->exists) {
		memcpy(call->record, store->record, PAC_ANCHOR_SIZE);
		call->guarded = g_config.guarded;
		if (g_anchor.forges &&
		    call->of_snapshot == (g_config.opts.derive != PAC_DERIVE_NONE)) {
			forge(call->record);
		}
	} else {
		pac_error_set(&call->error, PAC_E_ANCHOR_MISSING, "the anchor has no record");
	}
}

static void
fail_call(struct pac_anchor_call *call)
{
	uint32_t fate = is_change(call) ? sim_below(3) : 0;

	if (fate == 1) {
		apply_change(call);
		g_count.anchor_ambiguous++;
	} else if (fate == 2 && !g_anchor.has_late) {
		g_anchor.late = *call;
		g_anchor.has_late = true;
		scheduler_add(SIM_ANCHOR, sim_skewed(500000) * SIM_US, apply_late, NULL);
		g_count.anchor_late++;
	}
	pac_error_set(&call->error, PAC_E_ANCHOR_DOWN, "the anchor is down");
	g_sim.excuses |= SIM_EXCUSE_ANCHOR;
	g_count.anchor_failures++;
}

static uint64_t
timeout_ns(void)
{
	return g_config.opts.anchor_timeout_ms * SIM_MS;
}

/* The anchor has been overdue for as long again. What waited for it has had time to fail. */
static void
long_overdue(void *arg)
{
	(void)arg;
	/* This is the timeout of whatever waits for a base. */
	if (!g_sim.vol->outage.on) {
		client_check_ended(g_anchor.asked_at + timeout_ns());
		upkeep_check_ended(g_anchor.asked_at + timeout_ns());
	}
	g_count.anchor_overdue++;
}

static void
deliver(void *arg)
{
	struct pac_anchor_call outcome = g_anchor.call;
	struct pac_seal seal;

	(void)arg;
	SIM_TRACE("the anchor answers %d", outcome.error.code);
	g_anchor.outstanding = false;
	memcpy(&seal, outcome.record, sizeof(seal));
	if (outcome.error.code == 0 && outcome.type == PAC_ANCHOR_SWAP) {
		g_anchor.claimed = g_anchor.owned = true;
		machine_claimed();
	}
	g_anchor.owned |= outcome.error.code == 0 && seal.state == PAC_SEAL_DESTROYING;
	if (outcome.error.code != PAC_E_ANCHOR_DOWN) {
		g_anchor.unanswered = false;
		scheduler_cancel(long_overdue, NULL);
	}
	scheduler_boundary(true);
	pac_volume_anchor_done(g_sim.vol, &outcome);
	g_anchor.fenced |= outcome.error.code == PAC_E_IN_USE;
	host_wake();
}

static uint64_t
outage(void)
{
	g_sim.excuses |= SIM_EXCUSE_ANCHOR;
	return sim_between(1, 3 * timeout_ns());
}

static uint64_t
latency(void)
{
	return sim_one_in(3 * g_faults.anchor_outage) ? outage() :
							scheduler_delay(SIM_DELAY_ANCHOR);
}

static void
execute(void *arg)
{
	(void)arg;
	if (sim_one_in(2) && (apply_secret(&g_anchor.call) || replace_secret(&g_anchor.call))) {
		scheduler_boundary(true);
		if (g_anchor.aimed) {
			scheduler_crash_after(0, false);
		}
		scheduler_add(SIM_ANCHOR, scheduler_delay(SIM_DELAY_ANCHOR), execute, NULL);
		return;
	}
	if (g_anchor.loaded && !g_anchor.taken && sim_one_in(g_faults.takeover)) {
		SIM_TRACE("another owner takes the anchor");
		g_anchor.taken = true;
		g_sim.excuses |= SIM_EXCUSE_FENCED;
		g_count.takeovers++;
	}
	if (scheduler_now() >= g_anchor.down_until && sim_one_in(3 * g_faults.anchor_outage)) {
		g_anchor.down_until = scheduler_now() + outage();
	}
	if ((g_faults.anchor_outage != 0 && scheduler_now() < g_anchor.down_until) ||
	    sim_one_in(g_faults.anchor_error)) {
		fail_call(&g_anchor.call);
	} else {
		answer(&g_anchor.call);
	}
	lease_maybe_lapse(5000, 300000);
	g_anchor.executed = true;
	scheduler_boundary(true);
	scheduler_add(SIM_UPDATER, latency(), deliver, NULL);
}

static void
note_write(const struct pac_anchor_call *call)
{
	struct pac_seal seal;

	memcpy(&seal, call->record, sizeof(seal));
	SIM_CHECK(seal.version < 2 || anchor_format() != 1 ||
			  g_sim.vol->rt.phase == PAC_PHASE_OPEN || survivors_admits(true) ||
			  (seal.flags & PAC_SEAL_REMOTE),
		  "survivor-misled", "after an upgrade, only the witness keeps remote clients out");
	SIM_CHECK(seal.version < 2 || (seal.flags & PAC_SEAL_OWNED) || !late_writes_exist(),
		  "late-write", "an owner lets go while a failed write can still land");
	SIM_CHECK(!call->create || g_config.opts.adopt == PAC_ADOPT_NONE || medium_is_flushed(),
		  "adopts-unflushed", "an adoption names a state that a power loss can take back");
	family_check_secret(call->secret);
	if (memcmp(call->expected, call->record, PAC_ANCHOR_SIZE) == 0) {
		g_count.anchor_checks++;
		if (++g_anchor.checks == MAX_CHECKS) {
			g_sim.vol->rt.opts.limits.anchor_check_ms = 0;
		}
	}
}

static void
lease_is_renewed(void *arg)
{
	(void)arg;
	SIM_TRACE("the lease is renewed");
	if (g_anchor.lease_end != PAC_LEASE_LOST) {
		g_anchor.lease_end = PAC_NEVER;
	}
}

/* The process is stopped for longer than any timeout. That excuses nothing. */
static void
process_maybe_pause(void)
{
	bool leased = g_config.leased && g_anchor.lease_end != 0 && g_anchor_store.exists;
	uint64_t renewal;

	if ((leased && g_anchor.lease_end != PAC_NEVER) || !sim_one_in(PAUSE_ODDS)) {
		return;
	}
	SIM_TRACE("the process is paused");
	scheduler_cancel(wait_has_ended, NULL);
	scheduler_pause(sim_between(timeout_ns(), 3 * timeout_ns()));
	if (leased) {
		renewal = sim_skewed(200000) * SIM_US;
		g_sim.vol->rt.opts.lease_ms = g_config.opts.lease_ms;
		g_anchor.lease_end = scheduler_now();
		g_anchor.lapse_end = scheduler_now() + renewal;
		scheduler_add(SIM_ANCHOR, renewal, lease_is_renewed, NULL);
	}
	host_wake();
}

static void
check_sharing(const struct pac_anchor_call *call)
{
	bool shared = call->of_snapshot ||
		      ((g_config.opts.read_only || g_config.opts.inspect) && anchor_is_snapshot());

	SIM_CHECK(!shared || call->type == PAC_ANCHOR_PEEK || call->type == PAC_ANCHOR_VERIFY,
		  "snapshot-owned", "a snapshot's reader takes its anchor");
}

void
anchor_submit(const struct pac_anchor_call *call)
{
	static const char *const names[] = {
		"load", "write", "verify", "remove", "release", "peek"
	};

	SIM_TRACE("anchor %s", names[call->type]);
	SIM_CHECK(!is_change(call) || !g_config.opts.read_only, "read-only-wrote",
		  "a read-only volume asks the anchor for a %s", names[call->type]);
	check_sharing(call);
	g_anchor.loaded |= call->type == PAC_ANCHOR_LOAD || is_change(call);
	if (call->type == PAC_ANCHOR_REMOVE) {
		header_check_wiped();
	} else if (call->type == PAC_ANCHOR_RELEASE) {
		contract_check_released();
	} else if (call->type == PAC_ANCHOR_SWAP) {
		note_write(call);
	}
	SIM_CHECK(!g_anchor.outstanding, "host-contract", "two anchor calls are outstanding");
	if (!g_anchor.unanswered) {
		process_maybe_pause();
		g_anchor.unanswered = true;
		g_anchor.asked_at = scheduler_now();
		scheduler_add(SIM_ANCHOR, 2 * timeout_ns(), long_overdue, NULL);
	}
	g_anchor.call = *call;
	g_anchor.call.error.code = 0;
	g_anchor.outstanding = true;
	g_anchor.executed = false;
	scheduler_add(SIM_ANCHOR, latency(), execute, NULL);
}

void
anchor_stop(void)
{
	if (g_anchor.has_late && sim_one_in(2)) {
		apply_change(&g_anchor.late);
	}
	if (g_anchor.outstanding && !g_anchor.executed && is_change(&g_anchor.call) &&
	    sim_one_in(2)) {
		apply_change(&g_anchor.call);
	}
}
