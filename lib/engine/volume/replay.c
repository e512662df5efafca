/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Recovery's use of the journal: the sealed records must be there, and unsealed ones may be. */

#include "engine/ondisk/keys.h"
#include "engine/volume/open.h"

/* The position after the first count records. */
static struct pac_position
position_after(const struct pac_volume *vol, uint32_t count)
{
	const struct pac_record *records = vol->opening->replay.records;

	if (count == 0) {
		return vol->sb.anchored.checkpoint.cut;
	}
	return (struct pac_position){ records[count - 1].seq, records[count - 1].mac };
}

/* Extend the chain over the records that were just loaded. */
static void
chain_extend(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;

	for (; replay->checked < replay->loaded; replay->checked++) {
		const struct pac_record *record = &replay->records[replay->checked];
		struct pac_position end = position_after(vol, replay->chained);

		if (!pac_record_verify(record, vol->sb.journal_hasher, &vol->sb.layout)) {
			continue;
		}
		/* A record outside the chain, as of a later epoch, proves its counter too. */
		PAC_OMIT("anchor-behind", pac_open_see_counter(vol, record->counter));
		if (replay->checked == replay->chained && record->seq == end.seq + 1 &&
		    PAC_MUTATE("record-chain", pac_hash_equal(&record->previous, &end.chain),
			       true)) {
			replay->chained++;
		}
	}
}

/* For an adoption: keep what the records show to have been sealed, even if some data is bad. */
static void
sealed_infer(struct pac_volume *vol)
{
	const struct pac_replay *replay = &vol->opening->replay;
	uint32_t count = replay->chained;

	if (count > 0) {
		vol->recovery.disk_counter =
			PAC_MAX(vol->recovery.disk_counter, replay->records[count - 1].counter);
		count -= PAC_MIN(replay->records[count - 1].unsealed, count);
	}
	vol->sb.anchored.sealed = position_after(vol, count);
	if (vol->rt.opts.adopt == PAC_ADOPT_NEWEST) {
		pac_holes_find_sealed(vol);
	}
}

static void
record_arrived(void *arg, uint64_t index, const void *buf)
{
	struct pac_volume *vol = arg;
	struct pac_replay *replay = &vol->opening->replay;

	if (buf != NULL) {
		memcpy(&replay->records[index], buf, PAC_BLOCK_SIZE);
		if (pac_records_are_encrypted(&vol->sb)) {
			pac_record_decrypt(&replay->records[index], vol->sb.meta_cipher);
		}
	} else if (pac_disk_is_down(&vol->disk)) {
		pac_stop_unreadable(&vol->rt);
	} else {
		memset(&replay->records[index], 0, PAC_BLOCK_SIZE);
		pac_bitset_add(&replay->unreadable, index);
	}
}

/* A read error may pass, so writes that are known to have completed are not given up unasked. */
static void
chain_end_check(struct pac_volume *vol)
{
	uint32_t end = vol->opening->replay.chained;
	struct pac_bad_sector bad;

	if (end == vol->sb.layout.journal_blocks || vol->rt.opts.clients_restarted ||
	    vol->rt.opts.accept_rollback || vol->rt.opts.inspect ||
	    vol->rt.opts.adopt != PAC_ADOPT_NONE) {
		return;
	}
	bad = pac_replay_sector(vol, end);
	if (bad.unreadable &&
	    vol->sb.anchored.checkpoint.cut.seq + end < pac_owner_last_completed(&vol->owner)) {
		pac_sector_refuse(&vol->rt, &bad, "journal",
				  "give up the unflushed writes from that record on, with "
				  "clients_restarted or pacctl recover --accept-rollback");
	}
}

static void
unused_blocks_repair(struct pac_volume *vol)
{
	const struct pac_replay *replay = &vol->opening->replay;
	uint64_t index = pac_bitset_next(&replay->unreadable, replay->chained);

	while (index != PAC_BITSET_END && pac_can_write(&vol->rt)) {
		struct pac_bad_sector bad = pac_replay_sector(vol, index);

		pac_sector_repaired(&vol->rt, &bad, "an unused block of the journal");
		pac_open_blank(vol, &bad);
		index = pac_bitset_next(&replay->unreadable, index + 1);
	}
}

static void
scan_finish(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	uint32_t sealed = pac_replay_sealed(vol);
	struct pac_position position;

	PAC_INJECT("reach-the-seal", sealed = PAC_MIN(sealed, replay->chained);
		   vol->sb.anchored.sealed = position_after(vol, sealed));
	if (replay->chained < sealed && sealed <= vol->sb.layout.journal_blocks) {
		pac_holes_bridge(vol);
		chain_extend(vol);
	}
	position = position_after(vol, PAC_MIN(sealed, replay->chained));
	if (replay->chained < sealed ||
	    !pac_hash_equal(&position.chain, &vol->sb.anchored.sealed.chain)) {
		pac_stop_rolled_back(&vol->rt, "journal");
	}
	if (pac_open_has_snapshot(vol)) {
		/* A record that is older than the snapshot's seal was dropped by that seal. */
		if (PAC_MUTATE("snapshot-has-no-tail", replay->chained > sealed, false) &&
		    replay->records[sealed].counter >= vol->sb.anchored.counter) {
			pac_open_refuse_moved_on(vol);
		}
		PAC_OMIT("snapshot-has-no-tail",
			 replay->chained = PAC_MIN(replay->chained, sealed));
	} else if (PAC_MUTATE("closed-journal", vol->sb.anchored.state == PAC_SEAL_JOURNAL_CLOSED,
			      false)) {
		replay->chained = sealed;
	} else {
		PAC_OMIT("witnessed-records-stay", chain_end_check(vol));
	}
	unused_blocks_repair(vol);
	replay->accepted = replay->record = sealed;
}

enum pac_step
pac_replay_scan(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	const struct pac_layout *layout = &vol->sb.layout;
	uint32_t end = PAC_MIN(replay->loaded + PAC_DISK_READS, layout->journal_blocks);
	bool adopts = vol->rt.opts.adopt != PAC_ADOPT_NONE;

	if (!pac_volume_is_idle(vol)) {
		return PAC_STEP_WAIT;
	}
	if (replay->records == NULL) {
		uint64_t words = (uint64_t)layout->journal_blocks * PAC_BLOCK_SIZE / 8;

		replay->records = malloc((size_t)layout->journal_blocks * sizeof(*replay->records));
		replay->cipher = pac_cipher_create(vol->sb.keys, vol->sb.anchored.nonces);
		if (replay->records == NULL || replay->cipher == NULL ||
		    !pac_bitset_init(&replay->unreadable, layout->journal_blocks) ||
		    !pac_bitset_init(&replay->failed, words) ||
		    !pac_bitset_init(&replay->kept, words) ||
		    !pac_bitset_init(&replay->blocks, layout->blocks)) {
			pac_stop_no_memory(&vol->rt);
			return PAC_STEP_DONE;
		}
	}

	chain_extend(vol);
	/* An adoption's highest counter, and the end of a hole, may be anywhere in the journal. */
	if ((replay->chained < replay->loaded && !adopts && !vol->rt.opts.accept_rollback) ||
	    replay->loaded == end) {
		if (adopts) {
			sealed_infer(vol);
		}
		scan_finish(vol);
		return PAC_STEP_DONE;
	}
	for (; replay->loaded < end; replay->loaded++) {
		uint64_t seq = vol->sb.anchored.checkpoint.cut.seq + 1 + replay->loaded;

		pac_disk_read(&vol->disk, layout->meta, pac_layout_record_block(layout, seq),
			      record_arrived, vol, replay->loaded);
	}
	return PAC_STEP_WAIT;
}

/* The pending table must fit every entry, in case bad pages keep them from being applied. */
enum pac_step
pac_replay_prepare(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	uint64_t nodes;

	for (int i = 0; replay->prepared < replay->accepted; i++, replay->prepared++) {
		const struct pac_record *record = &replay->records[replay->prepared];
		const struct pac_change *change = NULL;

		if (i == PAC_REPLAY_SLICE) {
			return PAC_STEP_AGAIN;
		}
		while ((change = pac_record_next(record, change)) != NULL) {
			replay->nodes += PAC_DIV_UP(change->block % PAC_NODE_BLOCKS + change->count,
						    PAC_NODE_BLOCKS);
			pac_checkpoint_touch(&vol->checkpointer, change);
		}
	}
	nodes = PAC_MIN(replay->nodes, vol->checkpointer.touched_count * PAC_LEAF_NODES);
	if (nodes > vol->pending.capacity) {
		replay->set_aside = vol->pending;
		if (!pac_pending_init(&vol->pending, nodes, vol->sb.layout.leaves)) {
			pac_stop_no_memory(&vol->rt);
		}
	}
	return PAC_STEP_DONE;
}

static void
losses_count(struct pac_volume *vol)
{
	const struct pac_replay *replay = &vol->opening->replay;

	vol->recovery.recovered_records = replay->accepted;
	vol->recovery.dropped_records = replay->chained - replay->accepted;
	for (uint32_t i = replay->accepted; i < replay->chained; i++) {
		const struct pac_change *change = NULL;

		while ((change = pac_record_next(&replay->records[i], change)) != NULL) {
			vol->recovery.dropped_blocks += change->count;
		}
	}
}

enum pac_step
pac_replay_publish(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	struct pac_position end = position_after(vol, replay->accepted);

	for (int i = 0; replay->published < replay->accepted; i++) {
		if (i == PAC_REPLAY_SLICE) {
			return PAC_STEP_AGAIN;
		}
		pac_publish_record(&vol->publisher, &replay->records[replay->published++]);
	}
	losses_count(vol);
	pac_journal_restart(&vol->journal, &end);
	return PAC_STEP_DONE;
}

enum pac_step
pac_replay_apply(struct pac_volume *vol)
{
	bool progress = pac_apply_poll(&vol->applier, 0);

	progress |= pac_tree_poll(&vol->tree);
	if (progress) {
		return PAC_STEP_AGAIN;
	}
	return pac_step_when(!pac_can_update_tree(&vol->rt) ||
			     (pac_pending_count(&vol->pending) == 0 && vol->applier.fetching == 0));
}

void
pac_replay_free(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;

	if (replay->set_aside.capacity != 0 && pac_pending_count(&vol->pending) == 0) {
		pac_pending_fini(&vol->pending);
		vol->pending = replay->set_aside;
	} else {
		pac_pending_fini(&replay->set_aside);
	}
	pac_bitset_fini(&replay->unreadable);
	pac_bitset_fini(&replay->failed);
	pac_bitset_fini(&replay->kept);
	pac_bitset_fini(&replay->blocks);
	pac_cipher_free(replay->cipher);
	free(replay->records);
}
