/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Opening a volume as a block device of this machine, and closing it. pac_disk serves it. */

#include "commands.h"
#include "pactab.h"
#include "plan.h"
#include "progress.h"
#include "units.h"

#include "../common/disk_device.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define UDEV_LINKS "/dev/disk/"

#define POLL_MS 10
/* udev takes a moment to make or remove a link, and has the device open while it probes it. */
#define LINK_PATIENCE_MS  120000
#define PROBE_PATIENCE_MS 5000

/*
 * Every scratch volume has this uuid, so that the next one knows that it may take the base. A
 * format leaves its own uuid's headers for last, so a format that is cut short is known too.
 */
static const uint8_t g_scratch_uuid[PAC_UUID_SIZE] = { 0x5c, 0x7a, 0x7c, 0x40, 0xba, 0xde,
						       0x4a, 0xc0, 0x80, 0x00, 0x73, 0x63,
						       0x72, 0x74, 0x63, 0x68 };

static int g_lock;

/* Keep other opens and closes of this name out, until g_lock is closed. */
static int
name_lock(const char *name, struct pac_error *err)
{
	const struct flock byte = { .l_type = F_WRLCK,
				    .l_start = ctl_disk_number(name),
				    .l_len = 1 };

	if (geteuid() != 0) {
		return pac_error_set(err, PAC_E_IO, "only root can make or remove a block device");
	}
	if (access("/run/systemd/system", F_OK) != 0) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "a volume's block device needs systemd, which runs its "
				     "target, and systemd is not this machine's init");
	}
	mkdir(DISK_RUN, 0700);
	g_lock = open(DISK_RUN "/..lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (g_lock < 0) {
		return pac_error_from_errno(err, "create a lock in", DISK_RUN);
	}
	if (fcntl(g_lock, F_OFD_SETLK, &byte) != 0) {
		return pac_error_set(err, PAC_E_IN_USE, "another pacctl is opening or closing '%s'",
				     name);
	}
	return 0;
}

static bool
device_is_gone(const struct disk_state *state)
{
	return !disk_device_exists(state->name);
}

static bool
service_is_gone(const struct disk_state *state)
{
	return access(state->service.text, F_OK) != 0;
}

static bool
link_is_gone(const struct disk_state *state)
{
	return access(state->link.text, F_OK) != 0;
}

static bool
link_is_ready(const struct disk_state *state)
{
	struct disk_device device;
	char target[PATH_MAX];

	return disk_device_find(&device, state->name) &&
	       realpath(state->link.text, target) != NULL && strcmp(target, device.path) == 0;
}

/* Returns whether the condition has come true. A patience of 0 has no end. */
static bool
condition_await(bool (*holds)(const struct disk_state *state), const struct disk_state *state,
		uint64_t patience_ms)
{
	const uint64_t start = pac_clock_ms();
	struct pac_error ignored;

	while (!holds(state)) {
		uint64_t waited = pac_clock_ms() - start;

		if (ctl_interrupt_check(&ignored) != 0 ||
		    (patience_ms != 0 && waited > patience_ms)) {
			return false;
		}
		poll(NULL, 0, PAC_MIN(POLL_MS + waited / 16, 1000));
	}
	return true;
}

/* Both headers must be just as a format leaves them, for a partition table changes only a part. */
static bool
base_was_scratch(const struct pac_posix_device *base)
{
	const size_t stub_size = offsetof(struct pac_header, uuid) + PAC_UUID_SIZE;
	struct pac_header header;

	for (int copy = 0; copy < 2; copy++) {
		if (pac_posix_peek_block(base, PAC_HEADER_BLOCK(copy), &header) != 0 ||
		    memcmp(header.uuid, g_scratch_uuid, PAC_UUID_SIZE) != 0 ||
		    (!pac_header_is_whole(&header) &&
		     !pac_is_zero((uint8_t *)&header + stub_size, sizeof(header) - stub_size))) {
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

	opts.format = true;
	opts.force = ctl_args_has(&disk->args, CTL_OPT_FORCE);
	opts.discard_passdown = false;
	if (rc == 0 && ctl_args_has(&disk->args, CTL_OPT_SCRATCH)) {
		memcpy(opts.uuid, g_scratch_uuid, PAC_UUID_SIZE);
		opts.force |= base_was_scratch(&volume.bases[PAC_DEV_DATA]);
	} else if (rc == 0) {
		rc = pac_key_check_random(key, err) ?:
						      pac_key_file_sync(text[CTL_OPT_KEY_FILE], err);
	}
	rc = rc ?: pac_posix_open(&volume, &volume.anchor, &opts, err);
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

	if (rc == 0 && condition_await(link_is_ready, state, LINK_PATIENCE_MS)) {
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
	condition_await(service_is_gone, state, LINK_PATIENCE_MS);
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

	if (cause.code == PAC_E_ANCHOR_MISSING && !ctl_args_has(args, CTL_OPT_ANCHOR)) {
		pac_error_set(
			err, cause.code,
			"%s\nThe default anchor goes with the name '%s'. For a new volume, add "
			"--format.",
			cause.message, args->operand);
	}
}

static int
disk_open(struct ctl_disk *disk, bool may_be_open, struct pac_error *err)
{
	const struct disk_state *state = &disk->state;
	int rc;

	if (!device_is_gone(state) || !service_is_gone(state)) {
		if (may_be_open && !service_is_gone(state) && ctl_plan_is_current(disk) &&
		    condition_await(link_is_ready, state, PROBE_PATIENCE_MS)) {
			return 0;
		}
		return pac_error_set(
			err, PAC_E_IN_USE,
			"a volume named '%s' is open: close it, or choose another name",
			state->name);
	}
	rc = tpm_check(disk, err) ?: ctl_unit_load_driver(err);
	rc = rc ?: disk_prepare(disk, err) ?: disk_start(disk, err);
	if (rc != 0) {
		disk_state_remove(state);
	}
	return rc;
}

int
ctl_open(const struct ctl_args *given, struct pac_error *err)
{
	bool listed = !ctl_args_has(given, CTL_OPT_BASE);
	char base[PATH_MAX], meta[PATH_MAX];
	struct ctl_args args = *given;
	struct ctl_disk disk;
	int rc = listed ? ctl_pactab_lookup(args.operand, &args, err) : 0;

	rc = rc ?: ctl_disk_init(&disk, args.operand, &args, err);
	rc = rc ?: name_lock(args.operand, err);
	rc = rc ?: path_resolve(&disk.args, CTL_OPT_BASE, base, err);
	rc = rc ?: path_resolve(&disk.args, CTL_OPT_META, meta, err);
	if (rc != 0) {
		return rc;
	}
	/* systemd may start a line's unit after the operator has opened the volume. */
	rc = disk_open(&disk, listed && !ctl_args_has(&args, CTL_OPT_FORMAT), err);
	if (rc == 0) {
		ctl_report_text("device", disk.state.link.text);
	} else {
		error_advise(&args, err);
	}
	/* The other commands need it, not least after a refusal. */
	if (!ctl_args_has(&args, CTL_OPT_SCRATCH)) {
		ctl_report_text("anchor", disk.args.text[CTL_OPT_ANCHOR]);
	}
	return rc;
}

static int
device_remove(const struct disk_state *state, const struct disk_device *device, bool wait,
	      struct pac_error *err)
{
	int fd = wait ? -1 : open(device->path, O_RDONLY | O_EXCL | O_CLOEXEC);

	if (!wait && fd < 0 && errno == EBUSY) {
		return pac_error_set(
			err, PAC_E_IN_USE,
			"'%s' is mounted, or is part of another device: unmount it first",
			state->link.text);
	}
	close(fd);
	/* This fails for a device that is on its way out already. */
	disk_device_release(device, err);
	if (!condition_await(device_is_gone, state, wait ? 0 : PROBE_PATIENCE_MS)) {
		if (!wait) {
			disk_device_keep(device, err);
		}
		if (!device_is_gone(state)) {
			return ctl_interrupt_check(err) ?:
							  pac_error_set(err, PAC_E_IN_USE,
									"a program has '%s' open: end it first",
									state->link.text);
		}
	}
	disk_device_announce(device);
	return 0;
}

int
ctl_close(const struct ctl_args *args, struct pac_error *err)
{
	bool wait = ctl_args_has(args, CTL_OPT_WAIT);
	struct disk_device device;
	struct disk_state state;
	const char *name = args->operand;

	if (strncmp(name, DISK_LINKS "/", strlen(DISK_LINKS "/")) == 0) {
		name += strlen(DISK_LINKS "/");
	}
	if (disk_state_init(&state, name, err) != 0 || name_lock(name, err) != 0) {
		return err->code;
	}
	if (disk_device_find(&device, name)) {
		if (device_remove(&state, &device, wait, err) != 0) {
			return err->code;
		}
	} else if (access(state.folder.text, F_OK) != 0) {
		/* A line's unit outlasts a close by the operator. */
		return wait ? 0 :
			      pac_error_set(err, PAC_E_NO_DEVICE, "no volume named '%s' is open",
					    name);
	}
	if (!condition_await(service_is_gone, &state, 0)) {
		return ctl_interrupt_check(err);
	}
	if (!disk_state_get_outcome(&state, err)) {
		pac_error_set(
			err, PAC_E_IO,
			"the device is gone, but its target ended without a last seal. The next "
			"open recovers the volume");
	}
	disk_state_remove(&state);
	condition_await(link_is_gone, &state, PROBE_PATIENCE_MS);
	/* That unit's own way to stop is a close with --wait. */
	if (!wait) {
		close(g_lock);
		ctl_unit_retire(name);
	}
	return err->code;
}
