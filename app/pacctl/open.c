/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Opening a volume as a block device of this machine. pac_disk serves it. */

#include "commands.h"
#include "pactab.h"
#include "plan.h"
#include "presence.h"
#include "progress.h"
#include "units.h"

#include <limits.h>
#include <unistd.h>

#define UDEV_LINKS "/dev/disk/"

#define LINK_PATIENCE_MS 120000

/*
 * Every scratch volume has this uuid, so that the next one knows that it may take the base. A
 * format leaves its own uuid's headers for last, so a format that is cut short is known too.
 */
static const uint8_t g_scratch_uuid[PAC_UUID_SIZE] = { 0x5c, 0x7a, 0x7c, 0x40, 0xba, 0xde,
						       0x4a, 0xc0, 0x80, 0x00, 0x73, 0x63,
						       0x72, 0x74, 0x63, 0x68 };

/* Both headers must be just as a format leaves them, for a partition table changes only a part. */
static bool
base_was_scratch(const struct pac_posix_device *base)
{
	struct pac_header header;

	for (int copy = 0; copy < 2; copy++) {
		if (pac_posix_peek_block(base, PAC_HEADER_BLOCK(copy), &header) != 0 ||
		    memcmp(header.uuid, g_scratch_uuid, PAC_UUID_SIZE) != 0 ||
		    (!pac_header_is_whole(&header) &&
		     !pac_is_zero((uint8_t *)&header + PAC_HEADER_STUB_SIZE,
				  sizeof(header) - PAC_HEADER_STUB_SIZE))) {
			return false;
		}
	}
	return true;
}

/* pac_disk never formats, so that none of its restarts can. */
static int
disk_format(const struct ctl_disk *disk, const uint8_t *key, struct pac_error *err)
{
	const char *const *text = disk->args.text;
	const struct pac_posix_params params = {
		.base = text[CTL_OPT_BASE],
		.meta = text[CTL_OPT_META],
		.key = key,
		.anchor = text[CTL_OPT_ANCHOR],
		.writable = true,
		.warn = ctl_warn,
	};
	struct pac_options opts = disk->args.opts;
	struct pac_posix volume;
	int rc = pac_posix_attach(&volume, &params, &opts, err);

	opts.discard_passdown = false;
	if (rc == 0 && ctl_args_has(&disk->args, CTL_OPT_SCRATCH)) {
		memcpy(opts.uuid, g_scratch_uuid, PAC_UUID_SIZE);
		opts.force = base_was_scratch(&volume.bases[PAC_DEV_DATA]);
	}
	rc = rc ?: ctl_format_attached(&volume, &disk->args, opts, err);
	return pac_posix_detach(&volume, rc, err);
}

static int
key_get(const struct ctl_args *args, uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	if (!ctl_args_has(args, CTL_OPT_SCRATCH)) {
		return pac_key_file_read(args->text[CTL_OPT_KEY_FILE], key, err);
	}
	return getentropy(key, PAC_KEY_SIZE) == 0 ?
		       0 :
		       pac_error_from_errno(err, "draw a key for", args->operand);
}

/* Leave everything that pac_disk needs. It never reads the key's file, which may go away. */
static int
disk_prepare(const struct ctl_disk *disk, struct pac_error *err)
{
	const struct ctl_args *args = &disk->args;
	uint8_t *key = ctl_must(pac_secret_alloc(PAC_KEY_SIZE));
	int rc = pac_process_guard(err);

	rc = rc ?: key_get(args, key, err);
	rc = rc ?: disk_state_create(&disk->state, key, err);
	rc = rc ?: ctl_plan_write(disk, err);
	if (rc == 0 &&
	    (ctl_args_has(args, CTL_OPT_FORMAT) || ctl_args_has(args, CTL_OPT_SCRATCH))) {
		rc = disk_format(disk, key, err);
	}
	pac_secret_free(key, PAC_KEY_SIZE);
	return rc;
}

static int
disk_start(const struct ctl_disk *disk, struct pac_error *err)
{
	const struct disk_state *state = &disk->state;
	struct pac_error outcome;
	int rc = ctl_unit_start(disk, err);

	if (rc == 0 && ctl_presence_await(ctl_links_are_ready, state, LINK_PATIENCE_MS)) {
		return 0;
	}
	if (rc == 0) {
		pac_error_set(err, PAC_E_IO,
			      "udev has not made '%s': check that udev runs, and has the rules in "
			      "60-pac_disk.rules",
			      state->link.text);
	}
	if (disk_state_get_outcome(state, &outcome) && outcome.code != 0) {
		*err = outcome;
	} else {
		ctl_unit_signal(state->name);
	}
	ctl_presence_await(ctl_service_is_gone, state, LINK_PATIENCE_MS);
	return ctl_interrupt_check(&outcome) != 0 ? ctl_interrupt_check(err) : err->code;
}

/* The service has another working folder. Only udev's links still name a disk that comes back. */
static int
path_resolve(struct ctl_args *args, enum ctl_option option, char resolved[PATH_MAX],
	     struct pac_error *err)
{
	struct pac_posix_device base = {};
	int rc;

	if (!ctl_args_has(args, option)) {
		return 0;
	}
	rc = pac_posix_peek_open(&base, args->text[option], err);
	pac_posix_device_close(&base);
	if (rc == 0 && realpath(args->text[option], resolved) == NULL) {
		rc = pac_error_from_errno(err, "open", args->text[option]);
	}
	if (strncmp(args->text[option], UDEV_LINKS, strlen(UDEV_LINKS)) != 0) {
		args->text[option] = resolved;
	}
	return rc ?: ctl_disk_check_path(resolved, err);
}

static int
tpm_check(const struct ctl_disk *disk, struct pac_error *err)
{
	if (disk->tpm[0] != '\0' && access(disk->tpm, F_OK) != 0) {
		return pac_error_set(err, PAC_E_ANCHOR_DOWN,
				     "this machine has no %s to hold the anchor: give the VM a TPM "
				     "2.0, or name another anchor",
				     disk->tpm);
	}
	return 0;
}

static void
error_advise(const struct ctl_args *args, struct pac_error *err)
{
	const struct pac_error cause = *err;

	if (ctl_args_has(args, CTL_OPT_ANCHOR)) {
		return;
	}
	if (cause.code == PAC_E_ANCHOR_MISSING) {
		pac_error_set(
			err, cause.code,
			"%s\nThe default anchor goes with the name '%s'. Give the name that the "
			"volume was made with, or its --anchor. Only a new volume needs --format.",
			cause.message, args->operand);
	} else if (cause.code == PAC_E_ANCHOR_TAKEN) {
		pac_error_set(
			err, cause.code,
			"the TPM holds the anchor of a volume named '%s' already. To open that "
			"volume, leave out --format. For a new one, choose another name, or "
			"give up the old one by removing its index with tpm2_nvundefine",
			args->operand);
	}
}

static int
disk_open(struct ctl_disk *disk, struct pac_error *err)
{
	/* The options go on pointing to these. */
	static char base[PATH_MAX], meta[PATH_MAX];
	const struct disk_state *state = &disk->state;
	int rc;

	if (!ctl_device_is_gone(state) || !ctl_service_is_gone(state)) {
		return pac_error_set(
			err, PAC_E_IN_USE,
			"a volume named '%s' is open: close it, or choose another name",
			state->name);
	}
	rc = path_resolve(&disk->args, CTL_OPT_BASE, base, err);
	rc = rc ?: path_resolve(&disk->args, CTL_OPT_META, meta, err);
	rc = rc ?: tpm_check(disk, err);
	rc = rc ?: ctl_unit_load_driver(err);
	rc = rc ?: disk_prepare(disk, err);
	rc = rc ?: disk_start(disk, err);
	if (rc != 0) {
		disk_state_remove(state);
	}
	return rc;
}

int
ctl_open(const struct ctl_args *given, struct pac_error *err)
{
	const char *name = given->operand;
	bool in_unit = ctl_args_has(given, CTL_OPT_UNIT);
	struct ctl_args args = *given;
	struct ctl_disk disk;
	int rc = 0;

	/* systemd starts a line's unit whenever its device appears, also for an operator's open. */
	if (in_unit) {
		rc = disk_state_init(&disk.state, name, err) ?: ctl_name_lock(name, err);
		if (rc != 0 ||
		    (!ctl_device_is_gone(&disk.state) && !ctl_service_is_gone(&disk.state))) {
			return rc;
		}
	}
	rc = ctl_args_has(&args, CTL_OPT_BASE) ? 0 : ctl_pactab_lookup(name, &args, err);
	rc = rc ?: ctl_disk_init(&disk, name, &args, err);
	if (rc != 0 || (!in_unit && ctl_name_lock(name, err) != 0)) {
		return err->code;
	}
	rc = disk_open(&disk, err);
	ctl_name_unlock();
	if (rc != 0) {
		error_advise(&args, err);
	} else {
		ctl_report_text("device", disk.state.link.text);
	}
	/* The other commands need it, not least after a refusal. */
	if (!ctl_args_has(&args, CTL_OPT_SCRATCH)) {
		ctl_report_text("anchor", disk.args.text[CTL_OPT_ANCHOR]);
	}
	if (rc == 0 && !in_unit) {
		ctl_unit_follow(name, "start");
	}
	return rc;
}
