/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/header_update.h"

#include "engine/commit/checkpoint.h"
#include "engine/device/flush.h"
#include "engine/device/anchor_client.h"
#include "engine/maintenance/reencrypt.h"
#include "engine/mapping/parking.h"
#include "engine/merkle/tree.h"
#include "engine/ondisk/envelope.h"

/* The seal that changes the anchor's secret must leave no record behind its cut. */
static const struct pac_error g_parked = {
	PAC_E_BAD_PAGE,
	"a page of the tree is damaged, so the blocks beneath it cannot be re-encrypted: give them "
	"up with pacctl recover --mark-lost, or rekey without re-encryption",
};

static void step_enter(struct pac_header_updater *updater, enum pac_updater_state state);

void
pac_header_update_init(struct pac_header_updater *updater)
{
	STAILQ_INIT(&updater->queue);
}

void
pac_header_update_request(struct pac_header_updater *updater, struct pac_header_update *update)
{
	STAILQ_INSERT_TAIL(&updater->queue, &update->request, link);
	step_enter(updater, updater->state);
}

void
pac_header_update_fini(struct pac_header_updater *updater)
{
	pac_grow_free(updater->growth);
	pac_keys_free(updater->keys);
	pac_hasher_free(updater->journal_hasher);
	updater->growth = NULL;
	updater->keys = NULL;
	updater->journal_hasher = NULL;
}

static struct pac_header_update *
queue_pop(struct pac_header_updater *updater)
{
	struct pac_request *req = STAILQ_FIRST(&updater->queue);

	STAILQ_REMOVE_HEAD(&updater->queue, link);
	return PAC_OWNER(req, struct pac_header_update, request);
}

static void
request_answer(struct pac_header_updater *updater, const struct pac_error *err)
{
	struct pac_header_update *update = updater->current;

	updater->current = NULL;
	if (update != NULL) {
		update->request.done(update->request.arg, err);
	}
}

static void
update_end(struct pac_header_updater *updater, const struct pac_error *err)
{
	pac_header_update_fini(updater);
	step_enter(updater, PAC_UPDATER_IDLE);
	request_answer(updater, err);
}

/* A repeat changes no header, but restarts a conversion that has failed. */
static int
upgrade_plan(struct pac_header_updater *updater, struct pac_error *err)
{
	pac_header_upgrade(&updater->header);
	if (updater->header.converting && !pac_task_init(&updater->reencryption->task)) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is not enough memory to upgrade");
	}
	if (updater->sb->header.converting) {
		pac_reencrypt_resume(updater->reencryption);
	}
	return updater->sb->header.version < 2 ? pac_rekey_plan_upgrade(updater, err) : 0;
}

static int
update_plan(struct pac_header_updater *updater, const struct pac_header_update *update,
	    struct pac_error *err)
{
	if (!updater->by_operator) {
		return pac_rekey_plan_drop(updater, err);
	}
	if (updater->rt->opts.read_only) {
		*err = *pac_seal_blocking_error(updater->rt);
		return err->code;
	}
	switch (update->kind) {
	case PAC_UPDATE_UPGRADE:
		return upgrade_plan(updater, err);
	case PAC_UPDATE_REKEY:
		return pac_rekey_plan(updater, update, err);
	case PAC_UPDATE_ADD_KEY:
		return pac_rekey_plan_add(updater, update, err);
	case PAC_UPDATE_REMOVE_KEY:
		return pac_rekey_plan_remove(updater, update, err);
	default:
		return pac_grow_plan(updater, update, err);
	}
}

static bool
secret_changes(const struct pac_header_updater *updater)
{
	const struct pac_keys *keys = updater->keys;

	return keys != NULL && memcmp(keys->anchor_secret, updater->sb->keys->anchor_secret,
				      PAC_ANCHOR_SECRET_SIZE) != 0;
}

static bool
update_begin(struct pac_header_updater *updater)
{
	const struct pac_error *blocking = pac_checkpoint_blocking_error(updater->rt);
	struct pac_error err;

	if (STAILQ_EMPTY(&updater->queue) ||
	    (blocking == NULL &&
	     (updater->writing || pac_is_paused(updater->rt, PAC_GATE_HEADER_UPDATES)))) {
		return false;
	}
	updater->current = queue_pop(updater);
	updater->by_operator = updater->current != &updater->reencryption->drop;
	updater->header = updater->sb->header;
	updater->own_key = updater->sb->own_key;

	if (update_plan(updater, updater->current, &err) != 0) {
		update_end(updater, &err);
	} else if (memcmp(&updater->header, &updater->sb->header, sizeof(updater->header)) == 0) {
		update_end(updater, NULL);
	} else if (blocking != NULL) {
		update_end(updater, blocking);
	} else {
		updater->header.revision++;
		pac_header_checksum(&updater->header);
		step_enter(updater,
			   secret_changes(updater) ? PAC_UPDATER_ASK : PAC_UPDATER_PUBLISH);
	}
	return true;
}

/* An update that has switched resumes if the blocking error clears, but no caller waits for it. */
static bool
updates_blocked(struct pac_header_updater *updater, const struct pac_error *blocking)
{
	struct pac_error err;

	if (updater->state <= PAC_UPDATER_SWITCH) {
		update_end(updater, blocking);
	} else if (updater->current != NULL) {
		pac_error_set(&err, PAC_E_UNDECIDED,
			      "the change may or may not take effect, so keep both keys if it is a "
			      "rekey, and repeat the call once this is fixed: %s",
			      blocking->message);
		request_answer(updater, &err);
	} else if (!STAILQ_EMPTY(&updater->queue)) {
		updater->current = queue_pop(updater);
		request_answer(updater, blocking);
	} else {
		return false;
	}
	return true;
}

/* A failed write has stopped the volume, which the next poll sees as a blocking error. */
static void
copy_written(void *arg, uint64_t tag, const void *buf)
{
	struct pac_header_updater *updater = arg;

	(void)tag, (void)buf;
	updater->writing = false;
}

static void
copy_write(struct pac_header_updater *updater, int copy, const struct pac_header *header)
{
	updater->writing = true;
	pac_disk_write(updater->disk, updater->sb->layout.meta, PAC_HEADER_BLOCK(copy), header,
		       PAC_BLOCK_SIZE, copy_written, updater, 0);
}

static void
volume_switch(struct pac_header_updater *updater)
{
	assert(updater->sb->anchored.sealed.seq == pac_journal_last(updater->journal) &&
	       updater->checkpointer->state == PAC_CHECKPOINT_IDLE);
	if (updater->growth != NULL) {
		pac_grow_switch(updater, updater->growth);
	}
	if (updater->journal_hasher != NULL) {
		PAC_SWAP(updater->sb->journal_hasher, updater->journal_hasher);
	}
	if (updater->keys != NULL) {
		updater->keys->replaced = updater->sb->keys;
		pac_store(&updater->sb->keys, updater->keys);
		pac_cipher_follow(&updater->sb->meta_cipher->slots, updater->keys);
		updater->keys = NULL;
	}
	pac_header_update_fini(updater);
}

/* Called once the anchor names the new header. */
static void
header_take(struct pac_header_updater *updater)
{
	bool fresh_key = updater->header.key_number != updater->sb->header.key_number;
	bool upgraded = updater->header.version != updater->sb->header.version;

	updater->sb->header = updater->header;
	updater->sb->own_key = updater->own_key;
	updater->sb->next_header = &updater->sb->header;
	pac_store(&updater->rt->shared.size, updater->sb->header.blocks * PAC_BLOCK_SIZE);
	if (fresh_key || upgraded) {
		pac_reencrypt_start(updater->reencryption);
	}
	if (updater->by_operator && updater->rt->host.ops->header_updated != NULL) {
		updater->rt->host.ops->header_updated(updater->rt->host.ctx);
	}
}

static bool
anchor_is_idle(struct pac_header_updater *updater)
{
	return pac_anchor_client_is_idle(updater->anchor);
}

static void
anchor_ask(struct pac_header_updater *updater)
{
	pac_anchor_client_ask(updater->anchor, true);
}

static void
consent_check(struct pac_header_updater *updater)
{
	if (updater->anchor->answer.code != 0) {
		update_end(updater, &updater->anchor->answer);
	}
}

static bool
all_is_published(struct pac_header_updater *updater)
{
	return PAC_MUTATE("header-update-empties-journal",
			  pac_journal_staged(updater->journal) == 0, true);
}

/* The first copy is about to be the only one, and may have gone bad since the open. */
static void
main_copy_refresh(struct pac_header_updater *updater)
{
	PAC_OMIT("header-is-refreshed", copy_write(updater, 0, &updater->sb->header));
}

static bool
copy_is_written(struct pac_header_updater *updater)
{
	return PAC_MUTATE("header-update-copy-before-seal", !updater->writing, true);
}

static void
checkpoint_order(struct pac_header_updater *updater)
{
	pac_checkpoint_order(updater->checkpointer);
}

static bool
checkpoint_is_sealed(struct pac_header_updater *updater)
{
	return !pac_checkpoint_is_ordered(updater->checkpointer);
}

/* A parked leaf that became readable may have started another checkpoint. */
static bool
journal_is_empty(struct pac_header_updater *updater)
{
	return checkpoint_is_sealed(updater) && updater->checkpointer->state == PAC_CHECKPOINT_IDLE;
}

static void
parked_check(struct pac_header_updater *updater)
{
	if (updater->parking->leaves > 0 &&
	    updater->header.key_number != updater->sb->header.key_number) {
		update_end(updater, &g_parked);
	}
}

static bool
lookups_have_ended(struct pac_header_updater *updater)
{
	return PAC_MUTATE("header-update-waits-for-readers",
			  pac_lookups_have_ended(updater->lookup), updater->tree->walking == 0);
}

static void
spare_copy_write(struct pac_header_updater *updater)
{
	volume_switch(updater);
	updater->sb->next_header = &updater->header;

	copy_write(updater, 1, &updater->header);
	PAC_INJECT("header-update-spare-copy-first", copy_write(updater, 0, &updater->header));
}

static void
main_copy_write(struct pac_header_updater *updater)
{
	header_take(updater);
	PAC_OMIT("header-update-replaces-both", copy_write(updater, 0, &updater->header));
}

static void
flush_begin(struct pac_header_updater *updater)
{
	PAC_OMIT("header-update-flushes", updater->flush = pac_flush(updater->flusher));
}

static bool
flush_has_ended(struct pac_header_updater *updater)
{
	return pac_flush_has_ended(updater->flusher, updater->flush);
}

static void
update_finish(struct pac_header_updater *updater)
{
	/* So that either checkpoint record vouches for the header, should the other go bad. */
	if (updater->anchor->guarded &&
	    pac_keys_secret_is_lasting(&updater->sb->header, updater->sb->header.key_number)) {
		pac_checkpoint_order(updater->checkpointer);
	}
	update_end(updater, NULL);
}

/* What every step pauses. */
#define ALWAYS (PAC_GATE_CHANGES | PAC_GATE_RECONFIGURE | PAC_GATE_META_SCRUB)

/* The steps run in this order. Once is_over() holds, then() starts the next step's work. */
static const struct {
	bool (*is_over)(struct pac_header_updater *updater);
	void (*then)(struct pac_header_updater *updater);
	uint32_t pauses;
} g_steps[] = {
	[PAC_UPDATER_ASK] = { anchor_is_idle, anchor_ask, ALWAYS },
	[PAC_UPDATER_CONSENT] = { anchor_is_idle, consent_check, ALWAYS },
	[PAC_UPDATER_PUBLISH] = { all_is_published, main_copy_refresh, ALWAYS },
	[PAC_UPDATER_REFRESH] = { copy_is_written, checkpoint_order, ALWAYS },
	[PAC_UPDATER_EMPTY] = { journal_is_empty, parked_check, ALWAYS },
	[PAC_UPDATER_SWITCH] = { lookups_have_ended, spare_copy_write,
				 ALWAYS | PAC_GATE_CHECKPOINTS | PAC_GATE_LOOKUPS },
	[PAC_UPDATER_SPARE_COPY] = { copy_is_written, checkpoint_order,
				     ALWAYS | PAC_GATE_CHECKPOINTS },
	/* Records that this checkpoint carries can be read only under the new header. */
	[PAC_UPDATER_SEAL] = { checkpoint_is_sealed, main_copy_write, ALWAYS | PAC_GATE_SEALS },
	[PAC_UPDATER_MAIN_COPY] = { copy_is_written, flush_begin, ALWAYS | PAC_GATE_CHECKPOINTS },
	[PAC_UPDATER_FLUSH] = { flush_has_ended, update_finish, ALWAYS | PAC_GATE_CHECKPOINTS },
};

/* A queued request pauses the metadata scrub too, whose checks could otherwise starve it. */
static void
step_enter(struct pac_header_updater *updater, enum pac_updater_state state)
{
	updater->state = state;
	pac_gate_hold(updater->rt, &updater->paused,
		      g_steps[state].pauses |
			      (STAILQ_EMPTY(&updater->queue) ? 0 : PAC_GATE_META_SCRUB));
}

bool
pac_header_update_poll(struct pac_header_updater *updater)
{
	enum pac_updater_state state = updater->state;

	if (state == PAC_UPDATER_IDLE) {
		return update_begin(updater);
	}
	if (PAC_MUTATE("header-update-gives-up", pac_checkpoint_blocking_error(updater->rt) != NULL,
		       !pac_can_update_tree(updater->rt))) {
		return updates_blocked(updater, pac_checkpoint_blocking_error(updater->rt));
	}
	if (!g_steps[state].is_over(updater)) {
		return false;
	}
	updater->state = state + 1 < PAC_COUNTOF(g_steps) ? state + 1 : PAC_UPDATER_IDLE;
	/* The step's pauses last until its then() has run, which may end the update. */
	g_steps[state].then(updater);
	step_enter(updater, updater->state);
	return true;
}
