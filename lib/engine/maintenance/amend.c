/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/amend.h"

#include "engine/commit/checkpoint.h"
#include "engine/device/flush.h"
#include "engine/device/swap.h"
#include "engine/maintenance/reencrypt.h"
#include "engine/mapping/parking.h"
#include "engine/merkle/tree.h"
#include "engine/ondisk/keys.h"

/* The seal that changes the anchor's secret must leave no record behind its cut. */
static const struct pac_error g_parked = {
	PAC_E_BAD_PAGE,
	"a page of the tree is damaged, so the blocks beneath it cannot be re-encrypted: give them "
	"up "
	"with pacctl recover --mark-lost, or rekey without re-encryption",
};

static void step_enter(struct pac_amender *amender, enum pac_amender_state state);

void
pac_amend_init(struct pac_amender *amender)
{
	STAILQ_INIT(&amender->queue);
}

void
pac_amend_request(struct pac_amender *amender, struct pac_amendment *amendment)
{
	STAILQ_INSERT_TAIL(&amender->queue, &amendment->request, link);
	step_enter(amender, amender->state);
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
	step_enter(amender, PAC_AMENDER_IDLE);
	answer(amender, err);
}

static int
amendment_plan(struct pac_amender *amender, const struct pac_amendment *amendment,
	       struct pac_error *err)
{
	if (!amender->by_operator) {
		return pac_rekey_plan_drop(amender, err);
	}
	if (amendment->upgrade) {
		pac_header_upgrade(&amender->header);
		return 0;
	}
	if (amender->rt->opts.read_only && (amendment->key == NULL || amendment->reencrypt)) {
		return pac_error_set(
			err, PAC_E_READ_ONLY,
			"the volume was opened with read_only: open it without, to %s it",
			amendment->key == NULL ? "grow" : "re-encrypt");
	}
	return amendment->key != NULL ? pac_rekey_plan(amender, amendment, err) :
					pac_grow_plan(amender, amendment, err);
}

static bool
secret_changes(const struct pac_amender *amender)
{
	const struct pac_keys *keys = amender->keys;

	return keys != NULL && memcmp(keys->anchor_secret, amender->sb->keys->anchor_secret,
				      PAC_ANCHOR_SECRET_SIZE) != 0;
}

static bool
amendment_begin(struct pac_amender *amender)
{
	const struct pac_error *obstacle = pac_checkpoint_obstacle(amender->rt);
	struct pac_error err;

	if (STAILQ_EMPTY(&amender->queue) ||
	    (obstacle == NULL &&
	     (amender->writing || pac_is_paused(amender->rt, PAC_GATE_HEADER_UPDATES)))) {
		return false;
	}
	amender->current = queue_pop(amender);
	amender->by_operator = amender->current != &amender->reencryption->drop;
	amender->header = amender->sb->header;

	if (amendment_plan(amender, amender->current, &err) != 0) {
		amendment_end(amender, &err);
	} else if (memcmp(&amender->header, &amender->sb->header, sizeof(amender->sb->header)) ==
		   0) {
		amendment_end(amender, NULL);
	} else if (obstacle != NULL) {
		amendment_end(amender, obstacle);
	} else {
		amender->header.revision++;
		pac_header_sign(&amender->header);
		step_enter(amender,
			   secret_changes(amender) ? PAC_AMENDER_ASK : PAC_AMENDER_PUBLISH);
	}
	return true;
}

/* An amendment that has switched goes on if the obstacle passes, but nobody waits for that. */
static bool
amendments_obstructed(struct pac_amender *amender, const struct pac_error *obstacle)
{
	struct pac_error err;

	if (!has_switched(amender)) {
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
copy_written(void *arg, uint64_t tag, const void *buf)
{
	struct pac_amender *amender = arg;

	(void)tag, (void)buf;
	amender->writing = false;
}

static void
copy_write(struct pac_amender *amender, int copy, const struct pac_header *header)
{
	amender->writing = true;
	pac_disk_write(amender->disk, amender->sb->layout.meta, PAC_HEADER_BLOCK(copy), header,
		       PAC_BLOCK_SIZE, copy_written, amender, 0);
}

static void
volume_switch(struct pac_amender *amender)
{
	assert(amender->sb->anchored.sealed.seq == pac_journal_last(amender->journal) &&
	       amender->checkpointer->state == PAC_CHECKPOINT_IDLE);
	if (amender->growth != NULL) {
		pac_grow_switch(amender, amender->growth);
	}
	if (amender->journal_hasher != NULL) {
		PAC_SWAP(amender->sb->journal_hasher, amender->journal_hasher);
	}
	if (amender->keys != NULL) {
		amender->keys->replaced = amender->sb->keys;
		pac_store(&amender->sb->keys, amender->keys);
		amender->keys = NULL;
	}
	pac_amend_fini(amender);
}

/* The anchor names the new header. */
static void
header_take(struct pac_amender *amender)
{
	bool fresh_key = amender->header.key_number != amender->sb->header.key_number;

	amender->sb->header = amender->header;
	amender->sb->next_header = &amender->sb->header;
	pac_store(&amender->rt->shared.size, amender->sb->header.blocks * PAC_BLOCK_SIZE);
	if (fresh_key) {
		pac_reencrypt_start(amender->reencryption);
	}
	if (amender->by_operator && amender->rt->host.ops->amended != NULL) {
		amender->rt->host.ops->amended(amender->rt->host.ctx);
	}
}

static bool
anchor_is_idle(struct pac_amender *amender)
{
	return pac_swap_is_idle(amender->swap);
}

static void
anchor_ask(struct pac_amender *amender)
{
	pac_swap_ask(amender->swap, true);
}

static void
answer_check(struct pac_amender *amender)
{
	if (amender->swap->answer.code != 0) {
		amendment_end(amender, &amender->swap->answer);
	}
}

static bool
all_is_published(struct pac_amender *amender)
{
	return PAC_MUTATE("amend-empties-journal", pac_journal_staged(amender->journal) == 0, true);
}

/* It is about to be the only copy, and may have gone bad since the open. */
static void
main_copy_refresh(struct pac_amender *amender)
{
	PAC_OMIT("header-is-refreshed", copy_write(amender, 0, &amender->sb->header));
}

static bool
copy_is_written(struct pac_amender *amender)
{
	return PAC_MUTATE("amend-copy-before-seal", !amender->writing, true);
}

static void
checkpoint_order(struct pac_amender *amender)
{
	pac_checkpoint_order(amender->checkpointer);
}

static bool
checkpoint_is_sealed(struct pac_amender *amender)
{
	return !pac_checkpoint_is_ordered(amender->checkpointer);
}

/* A parked leaf that heals may have started another checkpoint. */
static bool
journal_is_empty(struct pac_amender *amender)
{
	return checkpoint_is_sealed(amender) && amender->checkpointer->state == PAC_CHECKPOINT_IDLE;
}

static void
parked_check(struct pac_amender *amender)
{
	if (amender->parking->leaves > 0 &&
	    amender->header.key_number != amender->sb->header.key_number) {
		amendment_end(amender, &g_parked);
	}
}

static bool
lookups_have_ended(struct pac_amender *amender)
{
	return PAC_MUTATE("amend-waits-for-readers", pac_lookups_have_ended(amender->lookup),
			  amender->tree->walking == 0);
}

static void
spare_copy_write(struct pac_amender *amender)
{
	volume_switch(amender);
	amender->sb->next_header = &amender->header;

	copy_write(amender, 1, &amender->header);
	PAC_INJECT("amend-spare-copy-first", copy_write(amender, 0, &amender->header));
}

static void
main_copy_write(struct pac_amender *amender)
{
	header_take(amender);
	PAC_OMIT("amend-replaces-both", copy_write(amender, 0, &amender->header));
}

static void
flush_begin(struct pac_amender *amender)
{
	PAC_OMIT("amend-flushes", amender->flush = pac_flush(amender->flusher));
}

static bool
flush_has_ended(struct pac_amender *amender)
{
	return pac_flush_has_ended(amender->flusher, amender->flush);
}

static void
amendment_finish(struct pac_amender *amender)
{
	/* So that each marker vouches for the header, should the other one go bad. */
	if (amender->swap->guarded &&
	    pac_keys_secret_is_lasting(&amender->sb->header, amender->sb->header.key_number)) {
		pac_checkpoint_order(amender->checkpointer);
	}
	amendment_end(amender, NULL);
}

/* What every step pauses. */
#define ALWAYS (PAC_GATE_CHANGES | PAC_GATE_RECONFIGURE | PAC_GATE_META_SCRUB)

/* The steps run in this order. Each waits until it is over, and then starts the next one's work. */
static const struct {
	bool (*is_over)(struct pac_amender *amender);
	void (*then)(struct pac_amender *amender);
	uint32_t pauses;
} g_steps[] = {
	[PAC_AMENDER_ASK] = { anchor_is_idle, anchor_ask, ALWAYS },
	[PAC_AMENDER_CONSENT] = { anchor_is_idle, answer_check, ALWAYS },
	[PAC_AMENDER_PUBLISH] = { all_is_published, main_copy_refresh, ALWAYS },
	[PAC_AMENDER_REFRESH] = { copy_is_written, checkpoint_order, ALWAYS },
	[PAC_AMENDER_EMPTY] = { journal_is_empty, parked_check, ALWAYS },
	[PAC_AMENDER_SWITCH] = { lookups_have_ended, spare_copy_write,
				 ALWAYS | PAC_GATE_CHECKPOINTS | PAC_GATE_LOOKUPS },
	[PAC_AMENDER_SPARE_COPY] = { copy_is_written, checkpoint_order,
				     ALWAYS | PAC_GATE_CHECKPOINTS },
	/* Records that this checkpoint carries can be read only under the new header. */
	[PAC_AMENDER_SEAL] = { checkpoint_is_sealed, main_copy_write, ALWAYS | PAC_GATE_SEALS },
	[PAC_AMENDER_MAIN_COPY] = { copy_is_written, flush_begin, ALWAYS | PAC_GATE_CHECKPOINTS },
	[PAC_AMENDER_FLUSH] = { flush_has_ended, amendment_finish, ALWAYS | PAC_GATE_CHECKPOINTS },
};

/* A request that is queued stops a scrub's checks too, or those could keep it waiting. */
static void
step_enter(struct pac_amender *amender, enum pac_amender_state state)
{
	amender->state = state;
	pac_gate_hold(amender->rt, &amender->paused,
		      g_steps[state].pauses |
			      (STAILQ_EMPTY(&amender->queue) ? 0 : PAC_GATE_META_SCRUB));
}

bool
pac_amend_poll(struct pac_amender *amender)
{
	enum pac_amender_state state = amender->state;

	if (state == PAC_AMENDER_IDLE) {
		return amendment_begin(amender);
	}
	if (PAC_MUTATE("amend-gives-up", pac_checkpoint_obstacle(amender->rt) != NULL,
		       !pac_can_update_tree(amender->rt))) {
		return amendments_obstructed(amender, pac_checkpoint_obstacle(amender->rt));
	}
	if (!g_steps[state].is_over(amender)) {
		return false;
	}
	amender->state = state + 1 < PAC_COUNTOF(g_steps) ? state + 1 : PAC_AMENDER_IDLE;
	/* What the step has paused stays so until its action has run. That may end the amendment.
	 */
	g_steps[state].then(amender);
	step_enter(amender, amender->state);
	return true;
}
