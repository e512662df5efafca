/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/open.h"

void
pac_volume_stop_unreadable(struct pac_volume *vol)
{
	pac_volume_stop(vol, PAC_STATE_FAILED, PAC_E_IO,
			"the base keeps failing a read: mend it, then try again");
}

void
pac_volume_stop_rolled_back(struct pac_volume *vol, const char *part)
{
	pac_volume_stop(vol, PAC_STATE_FAILED, PAC_E_ROLLBACK,
			"rollback or tampering: the %s on the base is not the one that the anchor "
			"sealed (seal %" PRIu64
			"); attach the current disk, or restore disk and anchor "
			"from the same backup",
			part, vol->anchored.counter);
}

void
pac_volume_stop_anchor_behind(struct pac_volume *vol)
{
	pac_volume_stop(
		vol, PAC_STATE_FAILED, PAC_E_ANCHOR_BEHIND,
		"the anchor is behind its disk: it holds seal %" PRIu64 ", and the base knows of "
		"a later one; use the current anchor, or restore disk and anchor from the same "
		"backup",
		vol->anchored.counter);
}

void
pac_volume_stop_no_memory(struct pac_volume *vol)
{
	pac_volume_stop(
		vol, PAC_STATE_FAILED, PAC_E_NO_MEMORY,
		"there is not enough memory for the volume: lower cache_mib or queue_size, or "
		"give the target more");
}

#define REFUSE(vol, code, ...) pac_volume_stop(vol, PAC_STATE_FAILED, code, __VA_ARGS__)

static void
anchor_check(struct pac_volume *vol)
{
	if (vol->opts.format) {
		vol->opening->state = PAC_OPEN_FORMAT_PLAN;
	} else if (vol->anchored.state == PAC_SEAL_FORMATTING) {
		REFUSE(vol, PAC_E_UNFINISHED,
		       "formatting this volume was interrupted, and it holds no data: format it "
		       "again");
	} else {
		vol->opening->state = PAC_OPEN_FRONT;
	}
}

static void
front_read(struct pac_volume *vol)
{
	struct pac_opening *opening = vol->opening;
	enum pac_dev meta = vol->layout.meta;

	if (PAC_MIN(vol->host.dev_blocks[PAC_DEV_DATA], vol->host.dev_blocks[meta]) <
	    PAC_FRONT_BLOCKS) {
		REFUSE(vol, PAC_E_BASE_TOO_SMALL,
		       "the base is too small to hold a volume: check the bdev's name");
		return;
	}
	for (int i = 0; i < 2; i++) {
		pac_disk_load(vol, meta, PAC_HEADER_BLOCK(i), &opening->headers[i], PAC_BLOCK_SIZE);
		pac_disk_load(vol, meta, PAC_MARKER_BLOCK(i), &opening->markers[i],
			      sizeof(struct pac_marker));
	}
	pac_disk_load(vol, PAC_DEV_DATA, PAC_LABEL_BLOCK, &opening->label, sizeof(opening->label));
}

/* Neither copy is the anchor's. What they are instead is untrusted, and only picks the message. */
static void
header_refuse(struct pac_volume *vol)
{
	const struct pac_opening *opening = vol->opening;
	const struct pac_header *header =
		&opening->headers[!pac_header_is_whole(&opening->headers[0])];
	bool magic = memcmp(opening->headers[0].magic, PAC_HEADER_MAGIC, PAC_MAGIC_SIZE) == 0 ||
		     memcmp(opening->headers[1].magic, PAC_HEADER_MAGIC, PAC_MAGIC_SIZE) == 0;

	if (pac_header_is_whole(header) &&
	    memcmp(header->uuid, vol->anchored.uuid, PAC_UUID_SIZE) != 0) {
		REFUSE(vol, PAC_E_ANCHOR_FOREIGN,
		       "the anchor belongs to another volume than the one on the base: check that "
		       "the "
		       "anchor and the base bdev go together");
	} else if (magic) {
		REFUSE(vol, PAC_E_HEADER,
		       "the volume's header was tampered with: neither copy matches the anchor; "
		       "restore "
		       "the base from a backup");
	} else if (vol->layout.meta == PAC_DEV_DATA &&
		   memcmp(opening->label.magic, PAC_LABEL_MAGIC, PAC_MAGIC_SIZE) == 0) {
		REFUSE(vol, PAC_E_INVALID,
		       "this volume keeps its metadata on a second bdev: name it in "
		       "meta_bdev_name");
	} else {
		REFUSE(vol, PAC_E_NOT_A_VOLUME,
		       "the %s bdev holds no bdev_pac volume: it is the wrong one, or was wiped; "
		       "opening "
		       "never formats",
		       vol->layout.meta == PAC_DEV_META ? "metadata" : "base");
	}
}

static bool
header_choose(struct pac_volume *vol)
{
	uint32_t good = 0;

	for (int i = 0; i < 2; i++) {
		const struct pac_header *header = &vol->opening->headers[i];

		if (pac_header_is_whole(header) &&
		    pac_hash_equal(&header->digest, &vol->anchored.header_digest)) {
			vol->header = *header;
			good++;
		}
	}
	if (good == 0) {
		header_refuse(vol);
	} else if (good == 1) {
		pac_report(vol, PAC_LOG_ERROR,
			   "one copy of the header is damaged; the other is whole");
	}
	return good > 0;
}

/* Whether the call agrees with what was fixed at format. */
static int
options_match(const struct pac_volume *vol, struct pac_error *err)
{
	const struct pac_header *header = &vol->header;
	const struct pac_options *opts = &vol->opts;
	const struct {
		const char *name;
		uint64_t given, stored;
		const char *const *words;
	} fixed[] = {
		{ "size_mib", opts->size_mib, header->blocks / PAC_MIB_BLOCKS, NULL },
		{ "block_size", opts->block_size, header->block_size, NULL },
		{ "cipher", opts->cipher, header->cipher, pac_ciphers.words },
		{ "tree", opts->tree, header->tree, pac_trees.words },
		{ "arity", opts->arity, header->arity, NULL },
	};

	if ((vol->layout.meta == PAC_DEV_META) != (vol->host.dev_blocks[PAC_DEV_META] != 0)) {
		return pac_error_set(
			err, PAC_E_INVALID, "%s",
			vol->layout.meta == PAC_DEV_META ?
				"the base bdev holds only this volume's metadata: name it in "
				"meta_bdev_name, and the data's bdev as the base" :
				"this volume was formatted on one bdev: name that as the base, "
				"and leave out meta_bdev_name");
	}
	for (size_t i = 0; i < PAC_COUNTOF(fixed); i++) {
		if (fixed[i].given == 0 || fixed[i].given == fixed[i].stored) {
			continue;
		}
		if (fixed[i].words != NULL) {
			return pac_error_set(
				err, PAC_E_INVALID,
				"%s is %s, but the volume was formatted with %s: leave it out",
				fixed[i].name, fixed[i].words[fixed[i].given],
				fixed[i].words[fixed[i].stored]);
		}
		return pac_error_set(err, PAC_E_INVALID,
				     "%s is %" PRIu64 ", but the volume was formatted with %" PRIu64
				     ": leave it out",
				     fixed[i].name, fixed[i].given, fixed[i].stored);
	}
	if (!pac_is_zero(opts->uuid, PAC_UUID_SIZE) &&
	    memcmp(opts->uuid, header->uuid, PAC_UUID_SIZE) != 0) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"uuid is not that of the volume on the base: check the base bdev and "
			"the anchor, or leave it out");
	}
	return pac_tuning_check(&opts->tuning, header->tree, err);
}

/* Take the layout and the keys from the header. A volume that was just formatted has them. */
static void
header_adopt(struct pac_volume *vol)
{
	struct pac_error err;
	int rc;

	if (!header_choose(vol) || vol->opts.format) {
		return;
	}
	if (pac_header_parse(&vol->header, &vol->layout, &err) != 0 ||
	    options_match(vol, &err) != 0 ||
	    pac_layout_check(&vol->layout, vol->host.dev_blocks, &err) != 0) {
		REFUSE(vol, err.code, "%s", err.message);
		return;
	}

	memcpy(vol->keys->uuid, vol->header.uuid, PAC_UUID_SIZE);
	rc = pac_keys_unwrap(vol->keys, &vol->header);
	if (rc == PAC_E_WRONG_KEY) {
		REFUSE(vol, rc,
		       "wrong key: it does not unlock this volume; name the key that the volume "
		       "was "
		       "formatted with");
	} else if (rc != 0) {
		pac_volume_stop_no_memory(vol);
	} else {
		pac_volume_equip(vol);
	}
}

static void
front_check(struct pac_volume *vol)
{
	const struct pac_opening *opening = vol->opening;
	const struct pac_checkpoint *checkpoint = &vol->anchored.checkpoint;
	bool found = false;

	for (int i = 0; i < 2; i++) {
		const struct pac_marker *marker = &opening->markers[i];

		if (pac_marker_verify(marker, vol->journal_hasher)) {
			found |= memcmp(&marker->checkpoint, checkpoint, sizeof(*checkpoint)) == 0;
			if (marker->counter > vol->anchored.counter) {
				pac_volume_stop_anchor_behind(vol);
			}
		}
	}
	if (!found) {
		pac_volume_stop_rolled_back(vol, "checkpoint");
	}
	if (vol->layout.meta == PAC_DEV_META &&
	    !pac_label_verify(&opening->label, vol->journal_hasher)) {
		REFUSE(vol, PAC_E_NOT_A_VOLUME,
		       "the base bdev does not hold the data that goes with this metadata bdev: "
		       "check "
		       "both names");
	}
}

static enum pac_step
maps_load(struct pac_volume *vol)
{
	enum pac_step step = PAC_STEP_DONE;

	for (int id = 0; id < PAC_MAPS && step == PAC_STEP_DONE; id++) {
		step = pac_map_load(vol, &vol->maps[id]);
	}
	return step;
}

/* From here on, whoever had the volume before can seal nothing. */
static void
ownership_take(struct pac_volume *vol)
{
	struct pac_seal next = vol->anchored;

	/* A crash leaves nonces that no seal has counted. */
	vol->shared.nonces = next.nonces + 4ULL * vol->opts.limits.unsealed_blocks;
	pac_random(vol, next.owner, sizeof(next.owner));
	pac_swap_start(vol, &next);
}

/* A new epoch, even after a clean close, so that no record outside the chain can ever join it. */
static void
commit_begin(struct pac_volume *vol)
{
	pac_checkpoint_begin(vol);
	pac_random(vol, &vol->checkpointer.next.cut.chain, sizeof(struct pac_hash));
}

static enum pac_step
commit_step(struct pac_volume *vol)
{
	if (vol->stats.seals > 0) {
		return PAC_STEP_DONE;
	}
	/*
	 * A bad page has stopped the drain, and the entries stay pending. Sealing them, with the
	 * journal closed behind them, keeps what was dropped from coming back.
	 */
	vol->sealer.close_journal = vol->state == PAC_STATE_READ_ONLY;
	return pac_volume_work(vol) ? PAC_STEP_AGAIN : PAC_STEP_WAIT;
}

static void
service_begin(struct pac_volume *vol)
{
	const struct pac_stats *stats = &vol->stats;

	if (vol->state == PAC_STATE_OPENING) {
		vol->state = PAC_STATE_ONLINE;
		pac_journal_restart(&vol->journal, &vol->anchored.sealed);
		pac_space_start(&vol->space, pac_map_words(&vol->maps[PAC_MAP_PLACES]),
				vol->anchored.sealed.seq);
	}
	vol->pending.overrides = 0;
	pac_open_free(vol);

	if (stats->recovered_records > 0) {
		pac_report(vol, PAC_LOG_NOTICE, "recovered %" PRIu64 " journal records",
			   stats->recovered_records);
	}
	if (stats->dropped_records > 0) {
		pac_report(vol, PAC_LOG_NOTICE,
			   "dropped the last %" PRIu64 " unsealed journal records, of %" PRIu64
			   " blocks, because data that they name is not on the base",
			   stats->dropped_records, stats->dropped_blocks);
	}
	pac_volume_finish(vol, PAC_PHASE_SERVE, NULL);
}

/* The states that last for many polls. */
static enum pac_step
long_step(struct pac_volume *vol)
{
	switch (vol->opening->state) {
	case PAC_OPEN_JOURNAL:
		return pac_replay_scan(vol);
	case PAC_OPEN_MAPS:
		return maps_load(vol);
	case PAC_OPEN_ROOT:
		return pac_tree_load(vol);
	case PAC_OPEN_TAIL:
		return pac_replay_verify(vol);
	case PAC_OPEN_REPLAY:
		return vol->swap.state == PAC_SWAP_IDLE ? pac_replay_publish(vol) : PAC_STEP_WAIT;
	case PAC_OPEN_COMMIT:
		return commit_step(vol);
	default:
		/* The others start I/O or an anchor call, and the next waits for that. */
		return pac_disk_idle(&vol->disk) && vol->swap.state == PAC_SWAP_IDLE ?
			       PAC_STEP_DONE :
			       PAC_STEP_WAIT;
	}
}

/* Leave a state whose work is done. */
static void
state_advance(struct pac_volume *vol)
{
	struct pac_opening *opening = vol->opening;

	switch (opening->state++) {
	case PAC_OPEN_START:
		pac_swap_load(vol);
		break;
	case PAC_OPEN_ANCHOR:
		anchor_check(vol);
		break;
	case PAC_OPEN_FRONT:
		front_read(vol);
		break;
	case PAC_OPEN_HEADER:
		header_adopt(vol);
		if (pac_volume_writes(vol)) {
			front_check(vol);
		}
		break;
	case PAC_OPEN_TAIL:
		ownership_take(vol);
		break;
	case PAC_OPEN_REPLAY:
		commit_begin(vol);
		break;
	default:
		break;
	}
}

bool
pac_open_poll(struct pac_volume *vol)
{
	enum pac_open_state state = vol->opening->state;
	enum pac_step step;

	if (!pac_volume_writes(vol)) {
		if (pac_volume_quiesce(vol)) {
			pac_volume_finish(vol, PAC_PHASE_ENDED, &vol->stats.last_error);
		}
		return false;
	}

	step = long_step(vol);
	if (!pac_volume_writes(vol) || step == PAC_STEP_AGAIN) {
		return true;
	}
	if (step == PAC_STEP_WAIT) {
		return false;
	}

	if (state == PAC_OPEN_SETTLE) {
		service_begin(vol);
		return false;
	}
	if (state >= PAC_OPEN_FORMAT_PLAN && state <= PAC_OPEN_FORMAT_COMMIT) {
		pac_create_step(vol);
	}
	state_advance(vol);
	return true;
}

void
pac_open_free(struct pac_volume *vol)
{
	if (vol->opening != NULL) {
		pac_replay_free(vol);
		free(vol->opening->fronts);
		free(vol->opening);
		vol->opening = NULL;
	}
}
