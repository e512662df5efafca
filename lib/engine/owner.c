/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/open.h"

void
pac_owner_fini(struct pac_volume *vol)
{
	if (vol->owner.witness != NULL) {
		vol->host.witnesses->unmap(vol->owner.witness);
	}
}

void
pac_owner_accept(struct pac_volume *vol)
{
	struct pac_info info;
	struct pac_error err;

	pac_volume_get_info(vol, &info);
	if (vol->host.ops->accept != NULL &&
	    vol->host.ops->accept(vol->host.ctx, &info, &err) != 0) {
		PAC_REFUSE(vol, err.code, "%s", err.message);
	}
}

void
pac_volume_bequeath(const struct pac_volume *vol, struct pac_legacy *legacy)
{
	const struct pac_owner *owner = &vol->owner;

	for (int dev = 0; dev < PAC_DEVS; dev++) {
		legacy->strays[dev] = pac_volume_has_strays_on(vol, dev);
	}
	if (!pac_is_zero(owner->id, PAC_OWNER_SIZE) &&
	    memcmp(vol->anchored.owner, owner->id, PAC_OWNER_SIZE) == 0) {
		memcpy(legacy->owner, owner->id, PAC_OWNER_SIZE);
		legacy->witness = (struct pac_witness){ owner->completed, vol->anchored.counter,
							owner->kept_out };
		legacy->unsealed = owner->completed > vol->anchored.sealed.seq;
	}
}

void
pac_volume_inherit(struct pac_volume *vol, const struct pac_legacy *legacy)
{
	vol->owner.legacy = *legacy;
	memcpy(vol->disk.write_failed, legacy->strays, sizeof(legacy->strays));
}

/* These clients are known to be there, so a restored backup is a loss too. */
static void
legacy_judge(struct pac_owner *owner, const struct pac_seal *held)
{
	const struct pac_legacy *legacy = &owner->legacy;
	bool direct = memcmp(held->owner, legacy->owner, PAC_OWNER_SIZE) == 0;

	if (pac_is_zero(legacy->owner, PAC_OWNER_SIZE)) {
		return;
	}
	if (held->counter < legacy->witness.counter || (!direct && legacy->unsealed)) {
		owner->inherited.kept_out = PAC_KEPT_OUT_ALL;
	} else if (direct) {
		owner->inherited = legacy->witness;
		owner->witness_lost = false;
	} else {
		owner->inherited.kept_out =
			PAC_MAX(owner->inherited.kept_out, legacy->witness.kept_out);
	}
}

uint64_t
pac_owner_completed(const struct pac_volume *vol)
{
	const struct pac_seal *held = &vol->swap.held;
	struct pac_witness witness;
	struct pac_error err;

	if (vol->host.witnesses != NULL && vol->swap.exists &&
	    vol->host.witnesses->read(held->owner, &witness, &err) == 1 &&
	    witness.counter <= held->counter) {
		return witness.position;
	}
	return 0;
}

static void
last_owner_judge(struct pac_volume *vol)
{
	const struct pac_seal *held = &vol->swap.held;
	struct pac_owner *owner = &vol->owner;
	struct pac_witness witness = {};
	struct pac_error err = {};
	int found = 0;

	if (vol->host.witnesses != NULL) {
		found = vol->host.witnesses->locate(&owner->home, &err);
		if (found == 0 && vol->swap.exists) {
			found = vol->host.witnesses->read(held->owner, &witness, &err);
		}
	}
	if (found < 0) {
		PAC_REFUSE(vol, err.code, "%s", err.message);
	}
	if (found < 0 || !vol->swap.exists) {
		return;
	}
	/* A witness proves the machine too, whatever its name has become. */
	owner->foreign = held->flags & PAC_SEAL_OWNED && !found &&
			 memcmp(held->machine, vol->host.machine, PAC_MACHINE_SIZE) != 0;
	if (vol->opts.clients_restarted || vol->opts.format) {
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
	legacy_judge(owner, held);
}

void
pac_owner_fence(struct pac_volume *vol)
{
	if (vol->owner.fence != PAC_FENCE_UNTRIED) {
		return;
	}
	last_owner_judge(vol);
	if (!pac_volume_writes(vol)) {
		return;
	}
	vol->owner.fence = PAC_FENCE_PENDING;
	if (vol->host.ops->fence != NULL) {
		vol->host.ops->fence(vol->host.ctx, vol->owner.foreign && !vol->opts.base_fenced);
	} else {
		pac_volume_fence_done(vol, false, NULL);
	}
}

void
pac_volume_fence_done(struct pac_volume *vol, bool fenced, const struct pac_error *err)
{
	assert(vol->owner.fence == PAC_FENCE_PENDING);
	vol->owner.fence = PAC_FENCE_ENDED;
	if (err != NULL) {
		PAC_REFUSE(vol, err->code, "%s", err->message);
	} else if (vol->owner.foreign && PAC_MUTATE("takeover-needs-fence", !fenced, false) &&
		   !vol->opts.base_fenced) {
		PAC_REFUSE(vol, PAC_E_UNFENCED,
			   "the volume's last owner, on another machine, never closed it, and this "
			   "base cannot shut out its late writes: stop that machine or detach the "
			   "disk from it, then add base_fenced");
	}
}

static void
owner_sign(const struct pac_volume *vol, struct pac_seal *next)
{
	const struct pac_owner *owner = &vol->owner;
	/* An offline tool has no clients, but passes on what it has inherited. */
	bool relied_on = !vol->opts.offline || owner->inherited.position != 0 ||
			 owner->kept_out == PAC_KEPT_OUT_ALL;

	memcpy(next->owner, owner->id, PAC_OWNER_SIZE);
	if (next->version >= 2) {
		next->home = relied_on ? owner->home : (struct pac_witness_home){};
		next->flags |= PAC_SEAL_OWNED;
		memcpy(next->machine, vol->host.machine, PAC_MACHINE_SIZE);
	}
}

/* The witness comes first, with the last one's demands, since this open may be interrupted too. */
void
pac_owner_claim(struct pac_volume *vol, struct pac_seal *next)
{
	struct pac_owner *owner = &vol->owner;
	struct pac_error err;

	if (pac_is_zero(owner->id, PAC_OWNER_SIZE)) {
		pac_random(vol, owner->id, PAC_OWNER_SIZE);
		owner->kept_out = owner->inherited.kept_out;
		owner->completed = owner->inherited.position;
		owner->inherited.counter = next->counter;
	}
	if (owner->witness == NULL && vol->host.witnesses != NULL) {
		owner->witness = vol->host.witnesses->create(owner->id,
							     PAC_MUTATE("witness-inherited",
									&owner->inherited,
									&(struct pac_witness){ 0 }),
							     &err);
		if (owner->witness == NULL) {
			PAC_REFUSE(vol, err.code, "%s", err.message);
			return;
		}
	}
	owner_sign(vol, next);
	pac_swap_start(vol, next);
}

static void
kept_out_set(struct pac_volume *vol, enum pac_kept_out kept_out)
{
	vol->owner.kept_out = kept_out;
	if (vol->owner.witness != NULL) {
		PAC_OMIT("witness-keeps-out", pac_store(&vol->owner.witness->kept_out, kept_out));
	}
	pac_store(&vol->shared.kept_out, vol->opts.offline ? PAC_KEPT_OUT_NONE : kept_out);
}

void
pac_owner_recovered(struct pac_volume *vol, uint64_t position)
{
	struct pac_owner *owner = &vol->owner;
	struct pac_error err;

	kept_out_set(vol,
		     PAC_MUTATE("witness-judged", position < owner->inherited.position, false) ?
			     PAC_KEPT_OUT_ALL :
			     owner->kept_out);
	pac_owner_witness(owner, PAC_MIN(position, owner->inherited.position));
	if (vol->shared.kept_out != PAC_KEPT_OUT_NONE) {
		pac_owner_explain(owner, &err);
		pac_report(vol, PAC_LOG_ERROR, "%s", err.message);
	}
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
		cause = "writes that had completed without a flush may be missing from the base, "
			"so all clients get errors";
	}
	pac_error_set(err, PAC_E_CLIENTS,
		      "%s: restart each one that used the volume before, or remount its file "
		      "systems, then call bdev_pac_retry with clients_restarted",
		      cause);
}

void
pac_volume_clients_restarted(struct pac_volume *vol)
{
	if (vol->owner.kept_out != PAC_KEPT_OUT_NONE) {
		kept_out_set(vol, PAC_KEPT_OUT_NONE);
		pac_report(vol, PAC_LOG_NOTICE, "the clients were restarted, and are let in");
	}
}

/*
 * The first seal covers what recovery has kept. From then on the last owner's remote clients matter
 * only while they are kept out.
 */
void
pac_owner_stamp(const struct pac_volume *vol, struct pac_seal *next)
{
	/* Format 1 has not recorded whether those that are kept out include remote ones. */
	bool unrecorded = vol->anchored.version < 2 && vol->owner.kept_out != PAC_KEPT_OUT_NONE;

	owner_sign(vol, next);
	if (next->version >= 2 && (PAC_MUTATE("upgrade-keeps-out", unrecorded, false) ||
				   pac_load(&vol->shared.remote_seen))) {
		next->flags |= PAC_SEAL_REMOTE;
	} else if (PAC_MUTATE("remote-flag-stays", vol->owner.kept_out == PAC_KEPT_OUT_NONE,
			      true)) {
		next->flags &= ~PAC_SEAL_REMOTE;
	}
}

void
pac_owner_acknowledged(struct pac_volume *vol)
{
	const struct pac_seal *anchored = &vol->anchored;

	if (vol->owner.witness != NULL) {
		pac_store(&vol->owner.witness->counter, anchored->counter);
	}
	/* Once remote_seen is set, every later seal keeps the flag. */
	pac_store(&vol->shared.remote_recorded,
		  anchored->version < 2 || (anchored->flags & PAC_SEAL_REMOTE &&
					    pac_load(&vol->shared.remote_seen)));
}

/* With format 1 the record stays as it is, so this is only a check of the anchor. */
void
pac_owner_let_go(struct pac_volume *vol)
{
	struct pac_seal next = vol->anchored;

	if (PAC_MUTATE("strays-keep-owner", !pac_volume_has_stray_writes(vol), true)) {
		PAC_OMIT("close-lets-go", next.flags &= ~PAC_SEAL_OWNED);
	}
	if (vol->owner.kept_out == PAC_KEPT_OUT_NONE) {
		PAC_OMIT("close-clears-remote", next.flags &= ~PAC_SEAL_REMOTE);
	}
	if (PAC_MUTATE("witness-home-stays", vol->owner.kept_out != PAC_KEPT_OUT_ALL, true)) {
		PAC_OMIT("witness-home-goes", next.home = (struct pac_witness_home){});
	}
	vol->owner.letting_go = true;
	PAC_INJECT("close-checks-anchor", if (next.version < 2) return );
	pac_swap_start(vol, &next);
}

/*
 * The witnesses of earlier owners stay until the machine restarts. A copy of the anchor may still
 * name one, and opening the copy must not take the original's protection away.
 */
static bool
witness_is_needless(const struct pac_volume *vol)
{
	const struct pac_swap *swap = &vol->swap;

	if (swap->state != PAC_SWAP_IDLE || swap->overdue) {
		return false;
	}
	if (!swap->exists || memcmp(swap->held.owner, vol->owner.id, PAC_OWNER_SIZE) != 0) {
		return true;
	}
	return vol->owner.letting_go && pac_volume_writes(vol) &&
	       PAC_MUTATE("witness-outlives-close", vol->owner.kept_out == PAC_KEPT_OUT_NONE, true);
}

bool
pac_owner_leave(struct pac_volume *vol)
{
	struct pac_owner *owner = &vol->owner;

	if (owner->letting_go && vol->swap.state != PAC_SWAP_IDLE &&
	    pac_seal_obstacle(vol) == NULL) {
		return false;
	}
	if (owner->letting_go && vol->state == PAC_STATE_FENCED &&
	    vol->stats.last_error.code == PAC_E_IN_USE) {
		vol->outcome = vol->stats.last_error;
	}
	if (owner->witness != NULL && witness_is_needless(vol)) {
		vol->host.witnesses->unmap(owner->witness);
		vol->host.witnesses->remove(owner->id);
		owner->witness = NULL;
	}
	owner->letting_go = false;
	return true;
}
