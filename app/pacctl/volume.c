/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "volume.h"

#include "key.h"
#include "progress.h"

#include "crypto/key.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#define FILE_SCHEME "file:"

struct waiter {
	bool done;
	struct pac_error error;
	struct pac_io io;
	int status;
};

static void
waiter_done(void *arg, const struct pac_error *err)
{
	struct waiter *waiter = arg;

	waiter->done = true;
	if (err != NULL) {
		waiter->error = *err;
	}
}

static void
waiter_io_done(struct pac_io *io, int status)
{
	struct waiter *waiter = PAC_OWNER(io, struct waiter, io);

	waiter->done = true;
	waiter->status = status;
}

static void
waiter_wait(struct ctl_volume *volume, const struct waiter *waiter)
{
	while (!waiter->done) {
		if (!ctl_host_step(&volume->host) && !waiter->done) {
			ctl_host_sleep(&volume->host);
		}
	}
}

static int
base_attach(struct ctl_device *base, const char *path, bool writable, struct pac_error *err)
{
	if (ctl_device_open(base, path, writable, err) != 0) {
		return err->code;
	}
	if (base->size < PAC_BLOCK_SIZE) {
		return pac_error_set(err, PAC_E_BASE_TOO_SMALL,
				     "'%s' has only %" PRIu64 " bytes: check the path. For a new "
				     "volume, 'pacctl size' tells what it needs",
				     path, base->size);
	}
	return 0;
}

int
ctl_volume_attach(struct ctl_volume *volume, const struct ctl_args *args, bool writable,
		  struct pac_error *err)
{
	const char *base = args->text[CTL_OPT_BASE], *meta = args->text[CTL_OPT_META];
	struct stat file;
	int rc;

	*volume = (struct ctl_volume){ .key = ctl_must(pac_secret_alloc(PAC_KEY_SIZE)) };
	if (stat(base, &file) == 0 && ctl_path_is(meta, &file)) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"--base and --meta are both '%s': for one base, leave out --meta", base);
	}
	rc = ctl_key_read(args->text[CTL_OPT_KEY_FILE], volume->key, err);
	rc = rc ?: ctl_anchor_open(&volume->anchor, args->text[CTL_OPT_ANCHOR], &args->opts, err);
	rc = rc ?: base_attach(&volume->bases[PAC_DEV_DATA], base, writable, err);
	if (rc == 0 && meta != NULL) {
		rc = base_attach(&volume->bases[PAC_DEV_META], meta, writable, err);
	}
	return rc;
}

static void
engine_free(struct ctl_volume *volume)
{
	pac_volume_free(volume->host.vol);
	volume->host.vol = NULL;
}

int
ctl_volume_open(struct ctl_volume *volume, struct ctl_anchor *anchor,
		const struct pac_options *opts, struct pac_error *err)
{
	struct waiter waiter = {};

	if (ctl_host_init(&volume->host, volume->bases, anchor, opts, volume->key, err) != 0) {
		return err->code;
	}
	pac_volume_open(volume->host.vol, waiter_done, &waiter);
	waiter_wait(volume, &waiter);
	if (waiter.error.code != 0) {
		engine_free(volume);
		*err = waiter.error;
		return err->code;
	}
	pac_volume_get_info(volume->host.vol, &volume->info);
	return 0;
}

int
ctl_volume_start(struct ctl_volume *volume, const struct ctl_args *args,
		 const struct pac_options *opts, struct pac_error *err)
{
	int rc = ctl_volume_attach(volume, args, !opts->inspect, err);

	return rc ?: ctl_volume_open(volume, &volume->anchor, opts, err);
}

int
ctl_volume_close(struct ctl_volume *volume, int rc, struct pac_error *err)
{
	struct waiter waiter = {};

	if (volume->host.vol == NULL) {
		return rc;
	}
	if (volume->channel != NULL) {
		pac_channel_close(volume->channel);
		volume->channel = NULL;
	}
	pac_volume_close(volume->host.vol, waiter_done, &waiter);
	waiter_wait(volume, &waiter);
	engine_free(volume);
	if (rc == 0) {
		*err = waiter.error;
	}
	return rc ?: err->code;
}

int
ctl_volume_detach(struct ctl_volume *volume, int rc, struct pac_error *err)
{
	rc = ctl_volume_close(volume, rc, err);
	ctl_anchor_close(&volume->anchor);
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		ctl_device_close(&volume->bases[dev]);
	}
	pac_secret_free(volume->key, PAC_KEY_SIZE);
	return rc;
}

int
ctl_volume_check_online(const struct ctl_volume *volume, struct pac_error *err)
{
	struct pac_stats stats;

	pac_volume_get_stats(volume->host.vol, &stats);
	if (stats.state == PAC_STATE_ONLINE) {
		return 0;
	}
	*err = stats.last_error;
	return err->code;
}

static int
io_fail(const struct ctl_volume *volume, int status, struct pac_error *err)
{
	struct pac_stats stats;

	if (status == -EBADMSG) {
		return pac_error_set(err, CTL_E_DAMAGED,
				     "the volume is damaged: 'pacctl verify' lists the bad blocks");
	}
	pac_volume_get_stats(volume->host.vol, &stats);
	if (stats.last_error.code == 0) {
		return pac_error_set(err, PAC_E_IO, "the volume failed an I/O: %s",
				     strerror(-status));
	}
	*err = stats.last_error;
	return err->code;
}

int
ctl_volume_io(struct ctl_volume *volume, enum pac_io_type type, uint64_t offset, void *buf,
	      uint64_t length, struct pac_error *err)
{
	const struct iovec iov = { buf, length };
	struct waiter waiter = {
		.io = { .type = type,
			.offset = offset,
			.length = length,
			.iov = &iov,
			.done = waiter_io_done },
	};

	if (volume->channel == NULL) {
		volume->channel = ctl_must(pac_channel_open(volume->host.vol, &volume->host));
	}
	waiter.status = pac_channel_submit(volume->channel, &waiter.io);
	if (waiter.status == 0) {
		waiter_wait(volume, &waiter);
	}
	return waiter.status == 0 ? 0 : io_fail(volume, waiter.status, err);
}

int
ctl_volume_amend(struct ctl_volume *volume, struct pac_amendment *amendment, struct pac_error *err)
{
	struct waiter waiter = {};

	amendment->request = (struct pac_request){ .done = waiter_done, .arg = &waiter };
	pac_volume_amend(volume->host.vol, amendment);
	waiter_wait(volume, &waiter);
	pac_volume_get_info(volume->host.vol, &volume->info);
	*err = waiter.error;
	return err->code;
}

static void
scrub_found(void *arg, const struct pac_range *range)
{
	ctl_ranges_add(arg, range);
}

/* Returns once the scrub has ended, with the stats of that moment. */
static int
scrub_follow(struct ctl_volume *volume, struct pac_stats *stats, struct pac_error *err)
{
	for (;;) {
		bool busy = ctl_host_step(&volume->host);

		if (ctl_interrupt_check(err) != 0) {
			pac_volume_scrub_stop(volume->host.vol);
		}
		pac_volume_get_stats(volume->host.vol, stats);
		if (stats->scrub.state == PAC_TASK_FINISHED) {
			return 0;
		}
		if (stats->scrub.state != PAC_TASK_RUNNING) {
			return ctl_interrupt_check(err) ?: io_fail(volume, -EIO, err);
		}
		ctl_progress_show(stats->scrub.phase, stats->scrub.done, stats->scrub.total ?: 1);
		if (!busy) {
			ctl_host_sleep(&volume->host);
		}
	}
}

int
ctl_volume_scrub(struct ctl_volume *volume, struct pac_error *err)
{
	/* Static, because a scrub that is stopped still finishes the I/O that it has begun. */
	static struct ctl_ranges bad;
	const struct pac_scrub_options opts = { .bad = scrub_found, .arg = &bad };
	uint64_t bad_blocks, bad_metadata;
	struct pac_stats stats;

	if (pac_volume_scrub_start(volume->host.vol, &opts, err) != 0 ||
	    scrub_follow(volume, &stats, err) != 0) {
		return err->code;
	}
	ctl_report_number("verified_blocks", stats.scrub.verified_blocks);
	ctl_report_number("bad_metadata", stats.scrub.bad_metadata);
	ctl_report_number("mended_metadata", stats.scrub.mended_metadata);
	bad_blocks = ctl_report_bad_blocks(&bad);
	bad_metadata = stats.scrub.bad_metadata - stats.scrub.mended_metadata;
	if (bad_blocks == 0 && bad_metadata == 0) {
		return 0;
	}
	if (bad_blocks == 0) {
		return pac_error_set(err, CTL_E_DAMAGED,
				     "some metadata is damaged, but every block can be read. Check "
				     "the disk, and run 'pacctl recover'.");
	}
	return pac_error_set(
		err, CTL_E_DAMAGED,
		"the volume is damaged. %sBlocks that cannot be read must be written "
		"again, from a backup.",
		stats.state == PAC_STATE_INSPECTED &&
				(bad_metadata > 0 || bad_blocks > stats.lost_blocks) ?
			"Check the disk, copy the base, and run 'pacctl recover'. If a "
			"leaf is bad, add --mark-lost. " :
			"");
}

void
ctl_volume_report(const struct ctl_volume *volume)
{
	struct pac_stats stats;

	pac_volume_get_stats(volume->host.vol, &stats);
	ctl_report_info(&stats.info);
	ctl_report_number("seal_counter", stats.seal_counter);
	ctl_report_recovery(&stats);
}

int
ctl_volume_check_distinct(const struct ctl_args *args, const struct stat *image,
			  struct pac_error *err)
{
	const char *anchor = args->text[CTL_OPT_ANCHOR];
	bool is_file = strncasecmp(anchor, FILE_SCHEME, strlen(FILE_SCHEME)) == 0;
	const struct {
		const char *path;
		const char *role;
	} own[] = {
		{ args->text[CTL_OPT_BASE], "base" },
		{ args->text[CTL_OPT_META], "metadata base" },
		{ args->text[CTL_OPT_KEY_FILE], "key file" },
		{ is_file ? anchor + strlen(FILE_SCHEME) : NULL, "anchor" },
	};

	for (size_t i = 0; i < PAC_COUNTOF(own); i++) {
		if (ctl_path_is(own[i].path, image)) {
			return pac_error_set(err, PAC_E_INVALID,
					     "the image '%s' is the volume's own %s: name another",
					     args->operand, own[i].role);
		}
	}
	return 0;
}
