/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Backing up a running volume, a closed one, or a snapshot's copy. The blocks are copied as they
 * come, and are then verified in the new layer, so what is verified is what is stored.
 */

#include "commands.h"
#include "progress.h"
#include "reader.h"
#include "rpc.h"
#include "view.h"
#include "volume.h"

#include "util/path.h"

#include <json-c/json.h>
#include <unistd.h>

#define WRITE_BUFFER (1u << 20)

struct backup_job {
	const struct ctl_args *args;
	/* The volume. Its snapshot anchor is the one to write. */
	struct pac_posix volume;
	struct ctl_view view;
	struct pac_source source;
	struct pac_seal record;

	struct ctl_chain chain;
	struct ctl_backup_reader previous;
	struct ctl_backup_reader written;
	struct ctl_blocks blocks;
	struct ctl_layer_name name;
	/* The new layer, until it has its name. */
	char *partial;
	FILE *file;
};

static int
usage_check(const struct ctl_args *args, struct pac_error *err)
{
	enum ctl_option option;

	if (args->operand == NULL && !ctl_args_has(args, CTL_OPT_BASE)) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"give the NAME of a running volume, or the --base and --anchor "
			"of a closed volume or of a snapshot");
	}
	if (args->operand == NULL) {
		return ctl_args_require(args, CTL_VOLUME_REQUIRED, err);
	}
	PAC_FOREACH_BIT(option, CTL_BIT(BASE) | CTL_BIT(META) | CTL_BIT(ANCHOR)) {
		if (ctl_args_has(args, option)) {
			return pac_error_set(
				err, PAC_E_INVALID,
				"a running volume is known by its NAME: leave out --%s",
				ctl_option_name(option));
		}
	}
	return 0;
}

/* The anchor must be empty, unless it holds the very state that is to be backed up. */
static int
anchor_check(struct backup_job *job, struct pac_error *err)
{
	struct pac_posix_peek held, own;
	int rc = pac_posix_peek_anchor(&held, &job->volume.snapshot, err);
	bool complete;

	if (rc == PAC_E_ANCHOR_MISSING) {
		return ctl_anchor_check_place(job->args, CTL_OPT_SNAPSHOT_ANCHOR, err);
	}
	if (rc != 0) {
		return rc;
	}
	if (held.seal.state != PAC_SEAL_SNAPSHOT) {
		return pac_error_set(
			err, PAC_E_ANCHOR_TAKEN,
			"--snapshot-anchor names a volume's own anchor: name a new one");
	}
	if (job->args->operand == NULL &&
	    pac_posix_peek_anchor(&own, &job->volume.anchor, err) == 0) {
		pac_seal_snapshot(&own.seal, &job->record);
	}
	if (memcmp(&job->record, &held.seal, sizeof(held.seal)) == 0) {
		return 0;
	}
	complete = ctl_chain_open_snapshot(&job->chain, &held.seal, err) == 0;
	return pac_error_set(
		err, PAC_E_ANCHOR_TAKEN,
		"--snapshot-anchor already holds a snapshot, whose backup is %s '%s'%s. "
		"Each backup needs a new anchor",
		complete ? "complete in" : "missing from", job->chain.folder,
		complete ? "" : ", or incomplete");
}

/* EINVAL is from a file system that has no sync for folders. */
static bool
name_sync(const char *path)
{
	return pac_path_sync_folder(path) || errno == EINVAL;
}

static int
folder_make(const char *folder, struct pac_error *err)
{
	if (mkdir(folder, 0700) == 0 ? !name_sync(folder) : errno != EEXIST) {
		return pac_error_from_errno(err, "create the folder", folder);
	}
	return 0;
}

static int
view_gather(void *ctx, enum pac_dev dev, const uint64_t *blocks, size_t count, void *buf,
	    struct pac_error *err)
{
	return ctl_view_gather(ctx, dev, blocks, count, buf, err);
}

static int
plaintext_check(const struct backup_job *job, bool plaintext, struct pac_error *err)
{
	if (!plaintext || ctl_args_has(job->args, CTL_OPT_ALLOW_PLAINTEXT)) {
		return 0;
	}
	return pac_error_set(
		err, PAC_E_UNCONFIRMED,
		"the volume has no cipher, so whoever can read the folder could read its "
		"data: add --allow-plaintext if that does no harm");
}

/* Returns the result, or NULL after a failure. The view reports any real fault. */
static struct json_object *
target_ask(const char *socket, const char *method, const char *name)
{
	struct json_object *params = ctl_must(json_object_new_object()), *result = NULL;
	struct pac_error ignored;

	json_object_object_add(params, "name", ctl_must(json_object_new_string(name)));
	ctl_rpc_call(socket, method, params, &result, &ignored);
	json_object_put(params);
	return result;
}

static bool
stat_is(struct json_object *stats, const char *name, const char *value)
{
	return strcmp(json_object_get_string(json_object_object_get(stats, name)) ?: "", value) ==
	       0;
}

static int
view_attach(struct backup_job *job, struct pac_error *err)
{
	const struct ctl_args *args = job->args;
	const char *socket = args->text[CTL_OPT_SOCKET] ?: ctl_rpc_default_socket(args->operand);
	const char *spill = getenv("TMPDIR") ?: "";
	struct json_object *stats = target_ask(socket, "bdev_pac_get_stats", args->operand);
	/* A view sends blocks from its start, before the header has been read through it. */
	int rc = plaintext_check(job, stat_is(stats, "cipher", "none"), err);

	if (stat_is(stats, "state", "offline")) {
		rc = pac_error_set(
			err, PAC_E_NO_DEVICE,
			"volume '%s' is offline: give its --base and --anchor in place of "
			"its name",
			args->operand);
	}
	json_object_put(stats);
	if (rc != 0) {
		return rc;
	}
	/* A checkpoint keeps the journal short, which is stored whole. */
	json_object_put(target_ask(socket, "bdev_pac_seal", args->operand));
	if (ctl_view_open(&job->view, socket, args->operand, *spill != '\0' ? spill : "/var/tmp",
			  err) != 0) {
		return err->code;
	}
	memcpy(job->volume.bases, job->view.bases, sizeof(job->volume.bases));
	job->volume.warn = ctl_view_warn;
	pac_posix_anchor_give(&job->volume.anchor, job->view.record);
	return 0;
}

static int
source_open(struct backup_job *job, struct pac_error *err)
{
	const struct pac_options opts = ctl_reading_options(job->args);
	struct pac_posix *volume = &job->volume;
	bool running = job->args->operand != NULL;
	int rc = running ? view_attach(job, err) : 0;

	rc = rc ?: pac_posix_open(volume, &volume->anchor, &opts, err);
	/* A view has a snapshot's record, but the operator has named no snapshot. */
	if (rc == PAC_E_WRONG_KEY && running) {
		return pac_error_set(err, rc,
				     "wrong key: it does not unlock volume '%s'; name one of the "
				     "volume's present keys in --key-file",
				     job->args->operand);
	}
	rc = rc ?: plaintext_check(job, volume->info.cipher == PAC_CIPHER_NONE, err);
	if (rc != 0) {
		return rc;
	}
	job->source =
		running ? (struct pac_source){ volume->host.vol, view_gather, &job->view } :
			  (struct pac_source){ volume->host.vol, ctl_gather_bases, volume->bases };
	if (!pac_inventory_get_record(volume->host.vol, &job->record)) {
		return pac_error_set(
			err, PAC_E_BUSY,
			"the volume was not closed, and has writes that are not sealed: "
			"run 'pacctl recover' first");
	}
	return 0;
}

/* Let go of the volume, which a slow folder must not hold up for longer than it has to. */
static int
source_close(struct backup_job *job, int rc, struct pac_error *err)
{
	rc = pac_posix_close(&job->volume, rc, err);
	if (job->args->operand != NULL) {
		memset(job->volume.bases, 0, sizeof(job->volume.bases));
	}
	return ctl_view_close(&job->view, rc, err);
}

/* Give up the previous backup, unless the failure has nothing to do with it. */
static int
previous_drop(struct backup_job *job, struct pac_error *err)
{
	char reason[sizeof(err->message) + 64];

	if (err->code == CTL_E_INTERRUPTED || err->code == PAC_E_NO_MEMORY) {
		return err->code;
	}
	snprintf(reason, sizeof(reason), "the previous backup cannot be built on: %s",
		 err->message);
	ctl_report_text("full_because", reason);
	ctl_backup_reader_close(&job->previous);
	ctl_chain_close(&job->chain);
	ctl_blocks_free(&job->blocks);
	return 0;
}

static int
previous_open(struct backup_job *job, const struct ctl_layer_name *name, struct pac_error *err)
{
	int rc = ctl_chain_open(&job->chain, *name, err);

	rc = rc	   ?:
		     ctl_backup_reader_open(&job->previous, &job->chain, NULL, job->volume.key,
					    job->args, err);
	if (rc == 0 && !pac_inventory_can_compare(job->source.vol, job->previous.source.vol)) {
		rc = pac_error_set(err, PAC_E_INVALID,
				   "the volume has returned to a state from before a growth");
	}
	return rc != 0 ? previous_drop(job, err) : 0;
}

/* Why the folder has no backup to build on, or NULL. */
static const char *
full_reason(const struct backup_job *job, const struct ctl_survey *survey)
{
	if (ctl_args_has(job->args, CTL_OPT_FULL)) {
		return "--full was given";
	}
	if (survey->newest.chain == 0) {
		return survey->has_other_volumes ? "the folder has backups of other volumes only" :
						   "the folder has no backup";
	}
	return survey->newest.depth + 1 == CTL_CHAIN_LAYERS ? "the chain is as long as it may be" :
							      NULL;
}

/* Choose the layer's name and its blocks. The chain stays open if the layer goes on top of it. */
static int
layer_plan(struct backup_job *job, struct pac_error *err)
{
	struct ctl_survey survey;
	int rc = ctl_folder_survey(job->chain.folder, &job->record, &survey, err);

	if (rc == 0 && full_reason(job, &survey) != NULL) {
		ctl_report_text("full_because", full_reason(job, &survey));
	} else if (rc == 0) {
		rc = previous_open(job, &survey.newest, err);
	}
	if (rc == 0 && job->chain.count > 0) {
		rc = ctl_blocks_list(&job->blocks, &job->source, &job->previous.source, err);
		rc = job->blocks.found.earlier_failed ? previous_drop(job, err) : rc;
	}
	if (rc == 0 && job->chain.count == 0) {
		rc = ctl_blocks_list(&job->blocks, &job->source, NULL, err);
	}
	job->name = (struct ctl_layer_name){ .chain = survey.newest.chain + (job->chain.count == 0),
					     .depth = job->chain.count };
	memcpy(job->name.uuid, job->record.uuid, sizeof(job->name.uuid));
	memcpy(job->name.id, &job->record.digest, sizeof(job->name.id));
	if (rc == 0 && job->name.chain > CTL_LAST_CHAIN) {
		return pac_error_set(err, PAC_E_INVALID,
				     "'%s' has a chain with the number %d, which is the last: name "
				     "another folder",
				     job->chain.folder, CTL_LAST_CHAIN);
	}
	return rc;
}

/* From here on, the volume's writes wait only for the blocks that are yet to be copied. */
static void
view_narrow(struct backup_job *job)
{
	for (enum pac_dev dev = 0; dev < PAC_DEVS && job->view.link != NULL; dev++) {
		uint64_t end = job->view.bases[dev].size / PAC_BLOCK_SIZE;

		for (uint64_t block = 0, next; block < end; block = next + 1) {
			next = PAC_MIN(pac_bitset_next(&job->blocks.sets[dev], block), end);
			if (next > block) {
				ctl_view_forget(&job->view, dev, block, next - block);
			}
		}
	}
}

static int
blocks_put(void *arg, enum pac_dev dev, uint64_t block, const void *buf, size_t count,
	   struct pac_error *err)
{
	struct backup_job *job = arg;

	if (job->view.link != NULL) {
		ctl_view_forget(&job->view, dev, block, count);
	}
	if (fwrite(buf, PAC_BLOCK_SIZE, count, job->file) != count) {
		return pac_error_from_errno(err, "write", job->partial);
	}
	return 0;
}

static int
layer_fill(struct backup_job *job, struct pac_error *err)
{
	const struct pac_layout *layout = pac_inventory_layout(job->source.vol);
	const struct pac_header_area *area = &job->blocks.area;
	struct ctl_layer_header header = {
		.base_blocks = { layout->needs[PAC_DEV_DATA], layout->needs[PAC_DEV_META] },
		.journal_start = ctl_address(layout->meta, layout->journal_start),
		.journal_blocks = layout->journal_blocks,
		.record = job->record,
	};
	static char buffer[WRITE_BUFFER];
	int rc = 0;

	if (job->chain.count > 0) {
		header.parent = job->chain.layers[job->chain.count - 1]->header.record.digest;
	}
	setvbuf(job->file, buffer, _IOFBF, sizeof(buffer));
	ctl_layer_write_header(job->file, &header, job->blocks.sets);
	for (enum pac_dev dev = 0; dev < PAC_DEVS; dev++) {
		for (uint32_t i = 0; i < area->count && rc == 0; i++) {
			if (area->blocks[i].dev == dev) {
				rc = blocks_put(job, dev, area->blocks[i].block,
						area->blocks[i].bytes, 1, err);
			}
		}
		rc = rc ?: ctl_blocks_copy(&job->blocks, &job->source, dev, blocks_put, job, err);
	}
	return rc;
}

static int
layer_finish(struct backup_job *job, struct pac_error *err)
{
	FILE *file = job->file;

	ctl_layer_write_index(file, job->blocks.sets);
	if (fflush(file) != 0 || ferror(file) || fsync(fileno(file)) != 0) {
		return pac_error_from_errno(err, "write", job->partial);
	}
	job->file = NULL;
	return fclose(file) != 0 ? pac_error_from_errno(err, "write", job->partial) : 0;
}

/* A later backup has taken the file for one that a kill had left. */
static int
partial_is_gone(const struct backup_job *job, struct pac_error *err)
{
	return pac_error_set(
		err, PAC_E_IN_USE,
		"'%s' is gone: run only one backup of a volume into a folder at a time",
		job->partial);
}

static int
layer_verify(struct backup_job *job, struct pac_error *err)
{
	int rc = ctl_chain_push(&job->chain, job->partial, err);

	if (rc != 0) {
		return access(job->partial, F_OK) != 0 && errno == ENOENT ?
			       partial_is_gone(job, err) :
			       rc;
	}
	/* The record comes from memory, since the folder could have changed its copy by now. */
	pac_posix_anchor_close(&job->volume.anchor);
	pac_posix_anchor_give(&job->volume.anchor, (const uint8_t *)&job->record);
	rc = ctl_backup_reader_open(&job->written, &job->chain, &job->volume.anchor,
				    job->volume.key, job->args, err);
	rc = rc ?: ctl_blocks_verify_area(&job->blocks, &job->written.source, err);
	return rc ?: ctl_blocks_verify(&job->blocks, &job->written.source, err);
}

static int
layer_publish(struct backup_job *job, struct pac_error *err)
{
	char *path = ctl_folder_path(job->chain.folder, &job->name);
	int rc = 0;

	if (rename(job->partial, path) != 0) {
		rc = errno == ENOENT ? partial_is_gone(job, err) :
				       pac_error_from_errno(err, "rename", job->partial);
	} else if (!name_sync(path)) {
		rc = pac_error_from_errno(err, "sync", job->chain.folder);
	}
	rc = rc ?: pac_posix_copy_snapshot_record(&job->written.volume, &job->volume.snapshot, err);
	if (rc == 0) {
		ctl_report_text("kind", job->name.depth == 0 ? "full" : "incremental");
		ctl_report_text("file", path);
	}
	free(path);
	return rc;
}

static int
backup_run(struct backup_job *job, struct pac_error *err)
{
	int rc = ctl_folder_check_apart(job->args, job->chain.folder, err);

	rc = rc ?: anchor_check(job, err);
	rc = rc ?: source_open(job, err);
	rc = rc ?: folder_make(job->chain.folder, err);
	rc = rc ?: layer_plan(job, err);
	if (rc == 0) {
		view_narrow(job);
		rc = ctl_folder_create_partial(job->chain.folder, job->record.uuid, &job->partial,
					       &job->file, err);
	}
	rc = source_close(job, rc ?: layer_fill(job, err), err);
	rc = rc ?: layer_finish(job, err);
	rc = rc ?: layer_verify(job, err);
	if (rc == PAC_E_BAD_PAGE) {
		const struct pac_error cause = *err;

		return pac_error_set(
			err, PAC_E_DAMAGED,
			"no backup was made, because %s. Scrub the volume, and write or "
			"discard any block that it lists. If it finds nothing, distrust the "
			"base and the folder",
			cause.message);
	}
	return rc ?: layer_publish(job, err);
}

int
ctl_backup(const struct ctl_args *args, struct pac_error *err)
{
	struct backup_job job = { .args = args, .chain.folder = args->text[CTL_OPT_TO_FOLDER] };
	int rc = usage_check(args, err);

	rc = rc				   ?:
		     args->operand != NULL ? ctl_attach_without_bases(&job.volume, args, err) :
					     ctl_volume_attach(&job.volume, args, false, err);
	rc = rc ?: backup_run(&job, err);
	if (rc == 0) {
		ctl_report_number("layers", job.chain.count);
		ctl_report_number("stored_bytes", job.blocks.count * PAC_BLOCK_SIZE);
		ctl_backup_reader_report(&job.written, &job.blocks);
	}
	if (job.file != NULL) {
		fclose(job.file);
	}
	if (job.partial != NULL) {
		unlink(job.partial);
	}
	free(job.partial);
	ctl_blocks_free(&job.blocks);
	ctl_backup_reader_close(&job.written);
	ctl_backup_reader_close(&job.previous);
	ctl_chain_close(&job.chain);
	return pac_posix_detach(&job.volume, rc, err);
}
