/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/commit/owner.h"

#include "engine/alloc/allocator.h"
#include "engine/device/anchor_client.h"
#include "engine/device/disk.h"
#include "engine/runtime/runtime.h"

void
pac_owner_fini(struct pac_owner *owner)
{
	if (owner->witness != NULL) {
		owner->rt->host.witnesses->unmap(owner->witness);
	}
}

void
pac_owner_accept(struct pac_owner *owner, const struct pac_header *header)
{
	const struct pac_host *host = &owner->rt->host;
	struct pac_info info;
	struct pac_error err;

	pac_header_describe(header, &info);
	if (pac_only_reads(owner->rt)) {
		pac_seal_describe(&owner->sb->anchored, &info);
	}
	if (host->ops->accept != NULL && host->ops->accept(host->ctx, &info, &err) != 0) {
		pac_fail(owner->rt, &err);
	}
}

void
pac_owner_hand_over(const struct pac_owner *owner, struct pac_handover *handover)
{
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		handover->late_writes[dev] = pac_alloc_has_late_writes_on(owner->allocator, dev);
	}
	if (!pac_is_zero(owner->id, PAC_OWNER_SIZE) &&
	    memcmp(owner->sb->anchored.owner, owner->id, PAC_OWNER_SIZE) == 0) {
		memcpy(handover->owner, owner->id, PAC_OWNER_SIZE);
		handover->witness =
			(struct pac_witness){ owner->completed, owner->sb->anchored.counter,
					      owner->kept_out };
		handover->unsealed = owner->completed > owner->sb->anchored.sealed.seq;
	}
}

void
pac_owner_take_over(struct pac_owner *owner, const struct pac_handover *handover)
{
	owner->handover = *handover;
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		if (handover->late_writes[dev]) {
			pac_disk_note_late_write(owner->disk, dev);
		}
	}
}

/* After a handover the clients are still connected, so even a restored backup is a loss. */
static void
handover_judge(struct pac_owner *owner, const struct pac_seal *held)
{
	const struct pac_handover *handover = &owner->handover;
	bool direct = memcmp(held->owner, handover->owner, PAC_OWNER_SIZE) == 0;

	if (pac_is_zero(handover->owner, PAC_OWNER_SIZE)) {
		return;
	}
	if (held->counter < handover->witness.counter || (!direct && handover->unsealed)) {
		owner->inherited.kept_out = PAC_KEPT_OUT_ALL;
	} else if (direct) {
		owner->inherited = handover->witness;
		owner->witness_lost = false;
	} else {
		owner->inherited.kept_out =
			PAC_MAX(owner->inherited.kept_out, handover->witness.kept_out);
	}
}

uint64_t
pac_owner_last_completed(const struct pac_owner *owner)
{
	const struct pac_seal *held = &owner->anchor->held;
	struct pac_witness witness;
	struct pac_error err;

	if (owner->rt->host.witnesses != NULL && owner->anchor->exists &&
	    owner->rt->host.witnesses->read(held->owner, &witness, &err) == 1 &&
	    witness.counter <= held->counter) {
		return witness.position;
	}
	return 0;
}

static void
last_owner_judge(struct pac_owner *owner)
{
	const struct pac_seal *held = &owner->anchor->held;
	struct pac_witness witness = {};
	struct pac_error err = {};
	int found = 0;

	if (owner->rt->host.witnesses != NULL) {
		found = owner->rt->host.witnesses->locate(&owner->home, &err);
		if (found == 0 && owner->anchor->exists) {
			found = owner->rt->host.witnesses->read(held->owner, &witness, &err);
		}
	}
	if (found < 0) {
		pac_fail(owner->rt, &err);
	}
	if (found < 0 || !owner->anchor->exists) {
		return;
	}
	/* Finding the witness proves that this is the same machine, even if it was renamed. */
	owner->foreign = held->flags & PAC_SEAL_OWNED && !found &&
			 memcmp(held->machine, owner->rt->host.machine, PAC_MACHINE_SIZE) != 0;
	if (owner->rt->opts.clients_restarted || owner->rt->opts.format ||
	    owner->rt->opts.derive == PAC_DERIVE_CLONE) {
		return;
	}
	/* The counter of seals goes on, so no witness shows what a revert takes from clients. */
	if (owner->rt->opts.derive == PAC_DERIVE_REVERT) {
		PAC_OMIT("revert-keeps-out", owner->inherited.kept_out = PAC_KEPT_OUT_ALL);
		return;
	}
	/* An anchor that is behind the witness was restored from a backup, with its disk. */
	if (found && witness.counter <= held->counter) {
		owner->inherited = witness;
		owner->inherited.kept_out = PAC_MIN(witness.kept_out, PAC_KEPT_OUT_ALL);
	} else if (!found && held->home.boot != 0 && held->home.boot == owner->home.boot &&
		   PAC_MUTATE("witness-elsewhere", held->home.folder != owner->home.folder,
			      false)) {
		owner->witness_lost = true;
		owner->inherited.kept_out = PAC_KEPT_OUT_ALL;
	} else if (held->flags & PAC_SEAL_REMOTE) {
		PAC_OMIT("remote-kept-out", owner->inherited.kept_out = PAC_KEPT_OUT_REMOTE);
	}
	handover_judge(owner, held);
}

void
pac_owner_fence(struct pac_owner *owner)
{
	if (owner->fence != PAC_FENCE_UNTRIED) {
		return;
	}
	last_owner_judge(owner);
	if (!pac_can_write(owner->rt)) {
		return;
	}
	owner->kept_out = owner->inherited.kept_out;
	owner->fence = PAC_FENCE_PENDING;
	if (owner->rt->host.ops->fence != NULL) {
		owner->rt->host.ops->fence(owner->rt->host.ctx,
					   owner->foreign && !owner->rt->opts.base_fenced);
	} else {
		pac_owner_fence_done(owner, false, NULL);
	}
}

void
pac_owner_fence_done(struct pac_owner *owner, bool fenced, const struct pac_error *err)
{
	assert(owner->fence == PAC_FENCE_PENDING);
	owner->fence = PAC_FENCE_ENDED;
	if (err != NULL) {
		pac_fail(owner->rt, err);
	} else if (owner->foreign && PAC_MUTATE("takeover-needs-fence", !fenced, false) &&
		   !owner->rt->opts.base_fenced) {
		PAC_REFUSE(owner->rt, PAC_E_UNFENCED,
			   "the volume's last owner, on another machine, never closed it, "
			   "and this base cannot shut out its late writes: "
			   "stop that machine or detach the disk from it, then add base_fenced");
	}
}

static void
owner_fill_in(const struct pac_owner *owner, struct pac_seal *next)
{
	/* An offline tool has no clients, but passes on what the last owner demanded. */
	bool relied_on = !owner->rt->opts.offline || owner->inherited.position != 0 ||
			 owner->kept_out == PAC_KEPT_OUT_ALL;

	memcpy(next->owner, owner->id, PAC_OWNER_SIZE);
	if (next->version >= 2) {
		next->home = relied_on ? owner->home : (struct pac_witness_home){};
		next->flags |= PAC_SEAL_OWNED;
		memcpy(next->machine, owner->rt->host.machine, PAC_MACHINE_SIZE);
	}
}

/* The witness is made first, with the last owner's demands, in case this open is interrupted. */
void
pac_owner_claim(struct pac_owner *owner, struct pac_seal *next)
{
	struct pac_error err;

	if (pac_is_zero(owner->id, PAC_OWNER_SIZE)) {
		pac_random(owner->rt, owner->id, PAC_OWNER_SIZE);
		owner->completed = owner->inherited.position;
		owner->inherited.counter = next->counter;
	}
	if (owner->witness == NULL && owner->rt->host.witnesses != NULL) {
		owner->witness = owner->rt->host.witnesses->create(
			owner->id,
			PAC_MUTATE("witness-inherited", &owner->inherited,
				   &(struct pac_witness){ 0 }),
			&err);
		if (owner->witness == NULL) {
			pac_fail(owner->rt, &err);
			return;
		}
	}
	owner_fill_in(owner, next);
	pac_anchor_client_store(owner->anchor, next);
}

static void
kept_out_set(struct pac_owner *owner, enum pac_kept_out kept_out)
{
	owner->kept_out = kept_out;
	if (owner->witness != NULL) {
		PAC_OMIT("witness-keeps-out", pac_store(&owner->witness->kept_out, kept_out));
	}
	pac_store(&owner->rt->shared.kept_out,
		  owner->rt->opts.offline ? PAC_KEPT_OUT_NONE : kept_out);
}

void
pac_owner_recovered(struct pac_owner *owner, uint64_t position)
{
	bool lost = PAC_MUTATE("witness-judged", position < owner->inherited.position, false);
	struct pac_error err;

	kept_out_set(owner, lost ? PAC_KEPT_OUT_ALL : owner->kept_out);
	pac_owner_note_write(owner, PAC_MIN(position, owner->inherited.position));
	if (owner->rt->shared.kept_out != PAC_KEPT_OUT_NONE) {
		pac_owner_explain(owner, &err);
		pac_log(owner->rt, PAC_LOG_ERROR, "%s", err.message);
	}
}

bool
pac_owner_owes_seal(const struct pac_owner *owner)
{
	return !owner->rt->opts.clients_restarted &&
	       owner->inherited.position > owner->sb->anchored.sealed.seq;
}

void
pac_owner_explain(const struct pac_owner *owner, struct pac_error *err)
{
	const char *cause =
		"the volume's last machine went down, and may have lost writes that "
		"had completed without a flush, so clients on other machines get errors";

	if (owner->witness_lost) {
		cause = "the last owner's witness is not in this process's folder, as in a new "
			"container or under another user, so all clients get errors";
	} else if (owner->kept_out == PAC_KEPT_OUT_ALL) {
		cause = "completed writes may be missing from the base, as after a lost cache or a "
			"revert, so all clients get errors";
	}
	pac_error_set(err, PAC_E_CLIENTS,
		      "%s: restart each one that used the volume before, or remount its file "
		      "systems, then call bdev_pac_retry with clients_restarted",
		      cause);
}

void
pac_owner_clients_restarted(struct pac_owner *owner)
{
	if (owner->kept_out != PAC_KEPT_OUT_NONE) {
		kept_out_set(owner, PAC_KEPT_OUT_NONE);
		pac_log(owner->rt, PAC_LOG_NOTICE, "the clients were restarted, and are let in");
	}
}

/*
 * The first seal covers what recovery has kept. From then on, the last owner's remote clients
 * matter only while they are kept out.
 */
void
pac_owner_stamp(const struct pac_owner *owner, struct pac_seal *next)
{
	/* Format 1 does not record whether any of the clients that are kept out are remote. */
	bool unrecorded = owner->sb->anchored.version < 2 && owner->kept_out != PAC_KEPT_OUT_NONE;

	owner_fill_in(owner, next);
	if (next->version >= 2 && (PAC_MUTATE("upgrade-keeps-out", unrecorded, false) ||
				   pac_load(&owner->rt->shared.remote_seen))) {
		next->flags |= PAC_SEAL_REMOTE;
	} else if (PAC_MUTATE("remote-flag-stays", owner->kept_out == PAC_KEPT_OUT_NONE, true)) {
		next->flags &= ~PAC_SEAL_REMOTE;
	}
}

void
pac_owner_acknowledged(struct pac_owner *owner)
{
	const struct pac_seal *anchored = &owner->sb->anchored;

	if (owner->witness != NULL) {
		pac_store(&owner->witness->counter, anchored->counter);
	}
	/* Once remote_seen is set, every later seal keeps the flag. */
	pac_store(&owner->rt->shared.remote_recorded,
		  anchored->version < 2 || (anchored->flags & PAC_SEAL_REMOTE &&
					    pac_load(&owner->rt->shared.remote_seen)));
}

/* With format 1 the record does not change, so the write only checks who owns the anchor. */
void
pac_owner_release(struct pac_owner *owner)
{
	struct pac_seal next = owner->sb->anchored;

	if (PAC_MUTATE("late-writes-keep-owner", !pac_alloc_has_late_writes(owner->allocator),
		       true)) {
		PAC_OMIT("close-lets-go", next.flags &= ~PAC_SEAL_OWNED);
	}
	if (owner->kept_out == PAC_KEPT_OUT_NONE) {
		PAC_OMIT("close-clears-remote", next.flags &= ~PAC_SEAL_REMOTE);
	}
	if (PAC_MUTATE("witness-home-stays", owner->kept_out != PAC_KEPT_OUT_ALL, true)) {
		PAC_OMIT("witness-home-goes", next.home = (struct pac_witness_home){});
	}
	owner->letting_go = true;
	PAC_INJECT("close-checks-anchor", if (next.version < 2) return );
	pac_anchor_client_store(owner->anchor, &next);
}

/*
 * Earlier owners' witnesses stay until the machine restarts. A copy of the anchor may still name
 * such a witness, and opening the copy must not take away the original's protection.
 */
static bool
witness_is_needless(const struct pac_owner *owner)
{
	const struct pac_anchor_client *anchor = owner->anchor;

	if (anchor->state != PAC_CALL_IDLE || pac_anchor_is_overdue(owner->rt)) {
		return false;
	}
	if (!anchor->exists || memcmp(anchor->held.owner, owner->id, PAC_OWNER_SIZE) != 0) {
		return true;
	}
	return owner->letting_go && pac_can_write(owner->rt) &&
	       PAC_MUTATE("witness-outlives-close", owner->kept_out == PAC_KEPT_OUT_NONE, true);
}

bool
pac_owner_leave(struct pac_owner *owner, struct pac_error *outcome)
{
	if (owner->letting_go && !pac_anchor_client_is_idle(owner->anchor) &&
	    pac_seal_blocking_error(owner->rt) == NULL) {
		return false;
	}
	if (owner->letting_go && owner->rt->state == PAC_STATE_FENCED &&
	    owner->rt->health.last_error.code == PAC_E_IN_USE) {
		*outcome = owner->rt->health.last_error;
	}
	if (owner->witness != NULL && witness_is_needless(owner)) {
		owner->rt->host.witnesses->unmap(owner->witness);
		owner->rt->host.witnesses->remove(owner->id);
		owner->witness = NULL;
	}
	owner->letting_go = false;
	return true;
}
