/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

/* The seal that changes the anchor's secret must leave no record behind its cut. */
static const struct pac_error g_parked = {
	PAC_E_BAD_PAGE,
	"a page of the tree is damaged, so the blocks beneath it cannot be re-encrypted: give them "
	"up "
	"with pacctl recover --mark-lost, or rekey without re-encryption",
};

void
pac_volume_amend(struct pac_volume *vol, struct pac_amendment *amendment)
{
	STAILQ_INSERT_TAIL(&vol->amender.queue, &amendment->request, link);
}

void
pac_amend_fini(struct pac_amender *amender)
{
	pac_grow_free(amender->growth);
	pac_keys_free(amender->keys);
	pac_hasher_free(amender->journal_hasher);
	amender->growth = NULL;
	amender->keys = NULL;
	amender->journal_hasher = NULL;
}

static bool
has_switched(const struct pac_amender *amender)
{
	return amender->state > PAC_AMENDER_SWITCH;
}

const struct pac_header *
pac_amend_next_header(const struct pac_volume *vol)
{
	return has_switched(&vol->amender) ? &vol->amender.header : &vol->header;
}

static struct pac_amendment *
queue_pop(struct pac_amender *amender)
{
	struct pac_request *req = STAILQ_FIRST(&amender->queue);

	STAILQ_REMOVE_HEAD(&amender->queue, link);
	return PAC_OWNER(req, struct pac_amendment, request);
}

static void
answer(struct pac_amender *amender, const struct pac_error *err)
{
	struct pac_amendment *amendment = amender->current;

	amender->current = NULL;
	if (amendment != NULL) {
		amendment->request.done(amendment->request.arg, err);
	}
}

static void
amendment_end(struct pac_amender *amender, const struct pac_error *err)
{
	pac_amend_fini(amender);
	amender->state = PAC_AMENDER_IDLE;
	answer(amender, err);
}

static int
amendment_plan(struct pac_volume *vol, const struct pac_amendment *amendment, struct pac_error *err)
{
	if (!vol->amender.by_operator) {
		return pac_rekey_plan_drop(vol, err);
	}
	if (amendment->upgrade) {
		pac_header_upgrade(&vol->amender.header);
		return 0;
	}
	if (vol->opts.read_only && (amendment->key == NULL || amendment->reencrypt)) {
		return pac_error_set(
			err, PAC_E_READ_ONLY,
			"the volume was opened with read_only: open it without, to %s it",
			amendment->key == NULL ? "grow" : "re-encrypt");
	}
	return amendment->key != NULL ? pac_rekey_plan(vol, amendment, err) :
					pac_grow_plan(vol, amendment, err);
}

static bool
secret_changes(const struct pac_volume *vol)
{
	const struct pac_keys *keys = vol->amender.keys;

	return keys != NULL &&
	       memcmp(keys->anchor_secret, vol->keys->anchor_secret, PAC_ANCHOR_SECRET_SIZE) != 0;
}

static bool
amendment_begin(struct pac_volume *vol)
{
	const struct pac_error *obstacle = pac_checkpoint_obstacle(vol);
	struct pac_amender *amender = &vol->amender;
	struct pac_error err;

	if (STAILQ_EMPTY(&amender->queue) ||
	    (obstacle == NULL && (amender->writing || vol->tuner.state != PAC_TUNER_IDLE ||
				  !pac_audit_is_quiet(&vol->scrub.audit)))) {
		return false;
	}
	amender->current = queue_pop(amender);
	amender->by_operator = amender->current != &vol->reencryption.drop;
	amender->header = vol->header;

	if (amendment_plan(vol, amender->current, &err) != 0) {
		amendment_end(amender, &err);
	} else if (memcmp(&amender->header, &vol->header, sizeof(vol->header)) == 0) {
		amendment_end(amender, NULL);
	} else if (obstacle != NULL) {
		amendment_end(amender, obstacle);
	} else {
		amender->header.revision++;
		pac_header_sign(&amender->header);
		amender->state = secret_changes(vol) ? PAC_AMENDER_ASK : PAC_AMENDER_PUBLISH;
	}
	return true;
}

/* An amendment that has switched goes on if the obstacle passes, but nobody waits for that. */
static bool
amendments_obstructed(struct pac_volume *vol, const struct pac_error *obstacle)
{
	struct pac_amender *amender = &vol->amender;
	struct pac_error err;

	if (!has_switched(amender)) {
		pac_lookups_hold(vol, false);
		amendment_end(amender, obstacle);
	} else if (amender->current != NULL) {
		pac_error_set(&err, PAC_E_UNDECIDED,
			      "the change may or may not take effect, so keep both keys if it is a "
			      "rekey, and repeat the call once this is mended: %s",
			      obstacle->message);
		answer(amender, &err);
	} else if (!STAILQ_EMPTY(&amender->queue)) {
		amender->current = queue_pop(amender);
		answer(amender, obstacle);
	} else {
		return false;
	}
	return true;
}

/* A failure has stopped the volume, and that is an obstacle. */
static void
copy_written(struct pac_volume *vol, void *arg, uint64_t tag, const void *buf)
{
	(void)arg, (void)tag, (void)buf;
	vol->amender.writing = false;
}

static void
copy_write(struct pac_volume *vol, int copy, const struct pac_header *header)
{
	vol->amender.writing = true;
	pac_disk_write(vol, vol->layout.meta, PAC_HEADER_BLOCK(copy), header, PAC_BLOCK_SIZE,
		       copy_written, NULL);
}

static void
volume_switch(struct pac_volume *vol)
{
	struct pac_amender *amender = &vol->amender;

	assert(pac_seal_is_current(vol) && vol->sealer.state == PAC_SEALER_IDLE &&
	       vol->checkpointer.state == PAC_CHECKPOINT_IDLE);
	if (amender->growth != NULL) {
		pac_grow_switch(vol, amender->growth);
	}
	if (amender->journal_hasher != NULL) {
		PAC_SWAP(vol->journal_hasher, amender->journal_hasher);
	}
	if (amender->keys != NULL) {
		amender->keys->replaced = vol->keys;
		pac_store(&vol->keys, amender->keys);
		amender->keys = NULL;
	}
	pac_amend_fini(amender);
}

/* The anchor names the new header. */
static void
header_take(struct pac_volume *vol)
{
	bool fresh_key = vol->amender.header.key_number != vol->header.key_number;

	vol->header = vol->amender.header;
	pac_store(&vol->shared.size, vol->header.blocks * PAC_BLOCK_SIZE);
	if (fresh_key) {
		pac_reencrypt_start(vol);
	}
	if (vol->amender.by_operator && vol->host.ops->amended != NULL) {
		vol->host.ops->amended(vol->host.ctx);
	}
}

static bool
state_is_over(struct pac_volume *vol)
{
	switch (vol->amender.state) {
	case PAC_AMENDER_ASK:
	case PAC_AMENDER_CONSENT:
		return vol->swap.state == PAC_SWAP_IDLE;
	case PAC_AMENDER_PUBLISH:
		return PAC_MUTATE("amend-empties-journal", pac_journal_staged(&vol->journal) == 0,
				  true);
	case PAC_AMENDER_EMPTY:
		/* A parked leaf that heals may have started another. */
		return !pac_checkpoint_is_ordered(vol) &&
		       vol->checkpointer.state == PAC_CHECKPOINT_IDLE;
	case PAC_AMENDER_SEAL:
		return !pac_checkpoint_is_ordered(vol);
	case PAC_AMENDER_SWITCH:
		return PAC_MUTATE("amend-waits-for-readers", pac_lookups_have_ended(vol),
				  vol->tree.walking == 0);
	case PAC_AMENDER_FLUSH:
		return pac_flush_has_ended(&vol->disk.flusher, vol->amender.flush);
	default:
		return PAC_MUTATE("amend-copy-before-seal", !vol->amender.writing, true);
	}
}

bool
pac_amend_poll(struct pac_volume *vol)
{
	struct pac_amender *amender = &vol->amender;

	if (amender->state == PAC_AMENDER_IDLE) {
		return amendment_begin(vol);
	}
	if (PAC_MUTATE("amend-gives-up", pac_checkpoint_obstacle(vol) != NULL,
		       !pac_volume_updates(vol))) {
		return amendments_obstructed(vol, pac_checkpoint_obstacle(vol));
	}
	if (!state_is_over(vol)) {
		return false;
	}

	switch (amender->state++) {
	case PAC_AMENDER_ASK:
		pac_swap_ask(vol, true);
		break;
	case PAC_AMENDER_CONSENT:
		if (vol->swap.answer.code != 0) {
			amendment_end(amender, &vol->swap.answer);
		}
		break;
	case PAC_AMENDER_PUBLISH:
		/* It is about to be the only copy, and may have gone bad since the open. */
		PAC_OMIT("header-is-refreshed", copy_write(vol, 0, &vol->header));
		break;
	case PAC_AMENDER_REFRESH:
	case PAC_AMENDER_SPARE_COPY:
		pac_checkpoint_order(vol);
		break;
	case PAC_AMENDER_EMPTY:
		if (vol->parking.leaves > 0 &&
		    amender->header.key_number != vol->header.key_number) {
			amendment_end(amender, &g_parked);
		} else {
			pac_lookups_hold(vol, true);
		}
		break;
	case PAC_AMENDER_SWITCH:
		volume_switch(vol);
		pac_lookups_hold(vol, false);
		copy_write(vol, 1, &amender->header);
		PAC_INJECT("amend-spare-copy-first", copy_write(vol, 0, &amender->header));
		break;
	case PAC_AMENDER_SEAL:
		header_take(vol);
		PAC_OMIT("amend-replaces-both", copy_write(vol, 0, &amender->header));
		break;
	case PAC_AMENDER_MAIN_COPY:
		PAC_OMIT("amend-flushes", amender->flush = pac_flush(vol));
		break;
	default:
		/* So that each marker vouches for the header, should the other one go bad. */
		if (vol->swap.guarded &&
		    pac_keys_secret_is_lasting(&vol->header, vol->header.key_number)) {
			pac_checkpoint_order(vol);
		}
		amendment_end(amender, NULL);
	}
	return true;
}
