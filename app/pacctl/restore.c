/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Checking a backup against its snapshot's anchor, and making a volume of it. */

#include "commands.h"
#include "destination.h"
#include "progress.h"
#include "reader.h"
#include "snapshot.h"

struct restore_job {
	const struct ctl_args *args;
	/* The keys, the two anchors, and the bases to fill. */
	struct pac_posix volume;
	struct ctl_chain chain;
	struct ctl_backup_reader backup;
	struct ctl_blocks blocks;

	struct ctl_destination to;
	/* What the anchor for the volume holds, or zeroes, and whether that is a whole volume. */
	struct pac_seal held;
	bool is_live;
};

/* Word a failure that the folder is to blame for. Only PAC_E_ROLLBACK comes with a file's name. */
static int
refusal_explain(const struct ctl_chain *chain, int rc, struct pac_error *err)
{
	struct pac_error cause;

	if (rc != PAC_E_BAD_PAGE && rc != PAC_E_ROLLBACK) {
		return rc;
	}
	cause = *err;
	if (rc == PAC_E_BAD_PAGE) {
		pac_error_set(&cause, rc, "in '%s'%s, %s", chain->layers[chain->count - 1]->path,
			      chain->count > 1 ? " or an earlier file of its chain" : "",
			      err->message);
	}
	return pac_error_set(err, PAC_E_ROLLBACK,
			     "the backup is refused: %s. Check --from, or use another copy of the "
			     "folder, or another backup",
			     cause.message);
}

/* Open the backup that the snapshot's anchor names, and verify all but its data. */
static int
backup_open(struct restore_job *job, struct pac_error *err)
{
	struct pac_posix_peek peek;
	int rc = ctl_folder_check_apart(job->args, job->chain.folder, err);

	rc = rc ?: ctl_snapshot_peek(&peek, &job->volume.snapshot, err);
	rc = rc ?: ctl_chain_open_snapshot(&job->chain, &peek.seal, err);
	rc = rc	   ?:
		     ctl_backup_reader_open(&job->backup, &job->chain, &job->volume.snapshot,
					    job->volume.key, job->args, err);
	rc = rc ?: ctl_blocks_list(&job->blocks, &job->backup.source, NULL, err);
	rc = rc ?: ctl_blocks_verify_area(&job->blocks, &job->backup.source, err);
	return refusal_explain(&job->chain, rc, err);
}

static int
job_end(struct restore_job *job, int rc, struct pac_error *err)
{
	ctl_blocks_free(&job->blocks);
	ctl_backup_reader_close(&job->backup);
	ctl_chain_close(&job->chain);
	return pac_posix_detach(&job->volume, rc, err);
}

int
ctl_verify_backup(const struct ctl_args *args, struct pac_error *err)
{
	struct restore_job job = { .args = args, .chain.folder = args->text[CTL_OPT_FROM] };
	const char *files[CTL_CHAIN_LAYERS];
	int rc = ctl_attach_without_bases(&job.volume, args, err);

	rc = rc ?: backup_open(&job, err);
	rc = rc	   ?:
		     refusal_explain(&job.chain,
				     ctl_blocks_verify(&job.blocks, &job.backup.source, err), err);
	if (rc == 0) {
		const struct pac_layout *layout = pac_inventory_layout(job.backup.source.vol);

		for (uint32_t i = 0; i < job.chain.count; i++) {
			files[i] = job.chain.layers[i]->path;
		}
		ctl_report_lines("files", files, job.chain.count);
		ctl_backup_reader_report(&job.backup, &job.blocks);
		ctl_report_number("size_mib", layout->blocks / PAC_MIB_BLOCKS);
		for (enum pac_dev dev = 0; dev <= layout->meta; dev++) {
			ctl_report_number(dev == PAC_DEV_DATA ? "base_mib" : "meta_mib",
					  PAC_DIV_UP(layout->needs[dev], PAC_MIB_BLOCKS));
		}
	}
	return job_end(&job, rc, err);
}

static bool
job_clones(const struct restore_job *job)
{
	return job->volume.new_key != NULL;
}

/* Take the anchor for the volume, and refuse one that no consent could give to it. */
static int
anchor_take(struct restore_job *job, struct pac_error *err)
{
	const uint8_t *uuid = job->backup.volume.info.uuid;
	struct pac_posix_peek peek;
	int rc = ctl_anchor_check_place(job->args, CTL_OPT_ANCHOR, err) ?:
			 pac_posix_peek_anchor(&peek, &job->volume.anchor, err);

	if (rc != 0) {
		return rc == PAC_E_ANCHOR_MISSING ? 0 : rc;
	}
	if (peek.seal.state == PAC_SEAL_SNAPSHOT) {
		return pac_error_set(
			err, PAC_E_SNAPSHOT,
			"--anchor names a snapshot's anchor: name a new one for the volume");
	}
	if (!job_clones(job) && memcmp(peek.seal.uuid, uuid, PAC_UUID_SIZE) != 0) {
		return pac_error_set(err, PAC_E_ANCHOR_TAKEN,
				     "--anchor belongs to another volume than the backup, and is "
				     "never replaced: name a new one");
	}
	if (peek.seal.state != PAC_SEAL_READY && peek.seal.state != PAC_SEAL_JOURNAL_CLOSED &&
	    !(job_clones(job) && peek.seal.state == PAC_SEAL_CLONING)) {
		return pac_error_set(
			err, PAC_E_ANCHOR_TAKEN,
			"--anchor holds a volume that is half made, moved or destroyed: "
			"name a new one");
	}
	job->is_live = peek.seal.state != PAC_SEAL_CLONING;
	return ctl_anchor_load(&job->volume.anchor, &job->held, err);
}

static int
compare_watch(const struct pac_inventory *inventory, struct pac_error *err)
{
	return inventory->changed_blocks > 0 ? pac_error_set(err, PAC_E_UNCONFIRMED, "it differs") :
					       ctl_interrupt_check(err);
}

/*
 * Whether the bases hold the backup's contents, whole, as after a restore that was cut short in its
 * last step. Nothing is lost then by going on from there.
 */
static bool
bases_hold_backup(struct restore_job *job)
{
	const struct pac_options opts = ctl_reading_options(job->args);
	struct pac_posix found = { .key = job->is_live && job_clones(job) ? job->volume.new_key :
									    job->volume.key,
				   .warn = job->backup.volume.warn };
	struct pac_source source = { .gather = ctl_gather_bases, .ctx = found.bases };
	struct pac_inventory changes = { &source, &job->backup.source, .watch = compare_watch };
	struct pac_error err;
	bool same;

	/* Under another anchor, the original would be taken from its own, however equal it is. */
	if (!job->is_live &&
	    !ctl_destination_was_finished(&job->to, job->held.state != 0 ? job->held.uuid : NULL)) {
		return false;
	}
	memcpy(found.bases, job->volume.bases, sizeof(found.bases));
	if (pac_posix_open(&found, job->is_live ? &job->volume.anchor : &job->volume.snapshot,
			   &opts, &err) != 0) {
		return false;
	}
	source.vol = found.host.vol;
	same = found.info.size == job->backup.volume.info.size &&
	       (memcmp(found.info.uuid, job->backup.volume.info.uuid, PAC_UUID_SIZE) != 0) ==
		       (job->is_live && job_clones(job)) &&
	       pac_inventory_can_compare(source.vol, job->backup.source.vol) &&
	       pac_inventory_take(&changes, &err) == 0 && changes.changed_blocks == 0 &&
	       ctl_blocks_verify(&job->blocks, &source, &err) == 0;
	return pac_posix_close(&found, 0, &err) == 0 && same;
}

static int
consent_check(const struct restore_job *job, struct pac_error *err)
{
	const char *in_the_way;

	if (job->is_live && job_clones(job)) {
		return pac_error_set(
			err, PAC_E_ANCHOR_TAKEN,
			"--anchor belongs to a volume already, and a clone needs a new one");
	}
	if (job->is_live && !ctl_args_has(job->args, CTL_OPT_ACCEPT_ROLLBACK)) {
		return pac_error_set(err, PAC_E_UNCONFIRMED,
				     "--anchor is the volume's own. Add --accept-rollback to give "
				     "up all that was "
				     "written since the backup, or name a new anchor and base");
	}
	/* Consent to a rollback covers the volume's own bases, but not a mistyped path. */
	in_the_way = ctl_destination_find_data(&job->to, job->is_live ? job->held.uuid : NULL);
	if (in_the_way != NULL && !ctl_args_has(job->args, CTL_OPT_FORCE)) {
		return pac_error_set(
			err, PAC_E_BASE_NOT_BLANK,
			"'%s' is %s: check the path. --force overwrites it", in_the_way,
			job->is_live ? "neither blank nor this volume's base" : "not blank");
	}
	return 0;
}

static int
bases_restore(struct restore_job *job, bool overwrites, struct pac_error *err)
{
	const struct pac_source written = { job->backup.source.vol, ctl_gather_bases,
					    job->volume.bases };
	int rc = consent_check(job, err);

	rc = rc ?: pac_posix_check_fenced(&job->held, &job->args->opts, err);
	/* What is about to be overwritten may be worth more than a bad backup. */
	if (rc == 0 && overwrites) {
		rc = ctl_blocks_verify(&job->blocks, &job->backup.source, err);
	}
	rc = rc ?: ctl_destination_fill(&job->to, &job->blocks, &job->backup.source, err);
	rc = rc ?: ctl_blocks_verify(&job->blocks, &written, err);
	rc = refusal_explain(&job->chain, rc, err);
	return rc ?: ctl_destination_finish(&job->to, &job->blocks.area, err);
}

/* The volume's anchor has the restored state already, and an open finishes whatever is left. */
static int
volume_reopen(struct restore_job *job, struct pac_error *err)
{
	struct pac_posix *volume = &job->volume;

	if (job_clones(job)) {
		PAC_SWAP(volume->key, volume->new_key);
	}
	if (pac_posix_open(volume, &volume->anchor, &job->args->opts, err) != 0) {
		return err->code;
	}
	ctl_report_text("result", "the backup was restored already. Restart the volume's clients");
	ctl_volume_report(volume);
	return pac_posix_check_online(volume, err);
}

static int
restore_run(struct restore_job *job, struct pac_error *err)
{
	bool used, restored = false;
	int rc;

	job->to = (struct ctl_destination){ job->volume.bases,
					    pac_inventory_layout(job->backup.source.vol) };
	rc = ctl_destination_open(&job->to, job->args, err);
	used = rc == 0 && ctl_destination_find_data(&job->to, NULL) != NULL;
	if (used && (job_clones(job) || !ctl_args_has(job->args, CTL_OPT_ACCEPT_ROLLBACK))) {
		restored = bases_hold_backup(job);
	}
	rc = rc ?: ctl_interrupt_check(err);
	rc = rc ?: restored ? 0 : bases_restore(job, used, err);
	if (rc != 0) {
		ctl_destination_abandon(&job->to);
		return rc;
	}
	if (restored && job->is_live) {
		rc = volume_reopen(job, err);
	} else {
		rc = ctl_snapshot_derive(&job->volume, job->args,
					 job_clones(job) ? PAC_DERIVE_CLONE : PAC_DERIVE_REVERT,
					 job->is_live, err);
	}
	ctl_report_number("data_bytes", job->blocks.found.data_blocks * PAC_BLOCK_SIZE);
	ctl_report_flag("already_restored", restored);
	return rc;
}

int
ctl_restore(const struct ctl_args *args, struct pac_error *err)
{
	struct restore_job job = { .args = args, .chain.folder = args->text[CTL_OPT_FROM] };
	int rc = ctl_attach_without_bases(&job.volume, args, err);

	rc = rc ?: ctl_volume_check_new_key(&job.volume, args, err);
	rc = rc ?: backup_open(&job, err);
	rc = rc ?: anchor_take(&job, err);
	rc = rc ?: restore_run(&job, err);
	if (rc == CTL_E_INTERRUPTED) {
		const struct pac_error cause = *err;

		pac_error_set(err, rc, "%s, so the restore is unfinished: repeat the command",
			      cause.message);
	}
	return job_end(&job, rc, err);
}
