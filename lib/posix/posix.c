/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "posix/posix.h"

#include "crypto/key.h"
#include "machine/machine.h"
#include "posix/peek.h"

#include <inttypes.h>
#include <stdio.h>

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
waiter_wait(struct pac_posix *volume, const struct waiter *waiter)
{
	while (!waiter->done) {
		if (!pac_posix_host_step(&volume->host) && !waiter->done) {
			pac_posix_host_sleep(&volume->host);
		}
	}
}

static int
no_memory(struct pac_error *err)
{
	return pac_error_set(err, PAC_E_NO_MEMORY, "out of memory");
}

static int
base_attach(struct pac_posix_device *base, const char *path, enum pac_posix_access access,
	    struct pac_error *err)
{
	if (pac_posix_device_open(base, path, access, err) != 0) {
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

static int
key_attach(uint8_t **key, const char *path, const uint8_t *given, struct pac_error *err)
{
	*key = pac_secret_alloc(PAC_KEY_SIZE);
	if (*key == NULL) {
		return no_memory(err);
	}
	if (given == NULL) {
		return pac_key_file_read(path, *key, err);
	}
	memcpy(*key, given, PAC_KEY_SIZE);
	return 0;
}

/* A snapshot is refused to a writer before anything is locked, which would disturb its readers. */
static int
anchor_classify(struct pac_posix *volume, bool writable, struct pac_error *err)
{
	struct pac_posix_peek peek;
	int rc = pac_posix_peek_anchor(&peek, &volume->anchor, err);

	/* What a missing or damaged record means depends on the open. */
	if (rc != 0) {
		return rc == PAC_E_ANCHOR_DOWN ? rc : 0;
	}
	volume->is_snapshot = peek.seal.state == PAC_SEAL_SNAPSHOT;
	return writable ? pac_posix_refuse_snapshot(volume, err) : 0;
}

static int
bases_attach(struct pac_posix *volume, const struct pac_posix_params *params, struct pac_error *err)
{
	enum pac_posix_access access = params->writable	   ? PAC_POSIX_WRITE :
				       volume->is_snapshot ? PAC_POSIX_SHARE :
							     PAC_POSIX_READ;
	int rc = base_attach(&volume->bases[PAC_DEV_DATA], params->base, access, err);

	if (rc == 0 && params->meta != NULL) {
		rc = base_attach(&volume->bases[PAC_DEV_META], params->meta, access, err);
	}
	return rc;
}

int
pac_posix_refuse_snapshot(const struct pac_posix *volume, struct pac_error *err)
{
	if (!volume->is_snapshot) {
		return 0;
	}
	return pac_error_set(err, PAC_E_SNAPSHOT,
			     "the anchor is a snapshot's, and a snapshot never changes. Name the "
			     "volume's own anchor, or run 'pacctl clone' or 'pacctl revert' on a "
			     "copy of the snapshot");
}

int
pac_posix_check_fenced(const struct pac_seal *held, const struct pac_options *opts,
		       struct pac_error *err)
{
	uint8_t machine[PAC_MACHINE_SIZE];
	struct pac_witness witness;

	pac_machine_identify(machine);
	if (!(held->flags & PAC_SEAL_OWNED) || opts->base_fenced ||
	    memcmp(held->machine, machine, sizeof(machine)) == 0 ||
	    pac_machine_witnesses.read(held->owner, &witness, err) == 1) {
		return 0;
	}
	return pac_error_set(err, PAC_E_UNFENCED,
			     "the volume's last owner, on another machine, never closed it: stop "
			     "that machine or detach the disk from it, then add --base-fenced");
}

int
pac_posix_attach(struct pac_posix *volume, const struct pac_posix_params *params,
		 const struct pac_options *opts, struct pac_error *err)
{
	int rc;

	*volume = (struct pac_posix){ .warn = params->warn };
	rc = pac_process_guard(err);
	rc = rc ?: key_attach(&volume->key, params->key_file, params->key, err);
	if (rc == 0 && params->new_key_file != NULL) {
		rc = key_attach(&volume->new_key, params->new_key_file, NULL, err);
	}
	if (rc == 0 && params->anchor != NULL) {
		rc = pac_posix_anchor_open(&volume->anchor, params->anchor, opts, err);
	}
	if (rc == 0 && params->snapshot_anchor != NULL) {
		rc = pac_posix_anchor_open(&volume->snapshot, params->snapshot_anchor, opts, err);
	}
	if (rc != 0 || params->base == NULL) {
		return rc;
	}
	return anchor_classify(volume, params->writable, err) ?: bases_attach(volume, params, err);
}

static void
engine_free(struct pac_posix *volume)
{
	pac_volume_free(volume->host.vol);
	volume->host.vol = NULL;
}

int
pac_posix_open(struct pac_posix *volume, struct pac_posix_anchor *anchor,
	       const struct pac_options *opts, struct pac_error *err)
{
	struct waiter waiter = {};

	if (pac_posix_host_init(&volume->host, volume->bases, anchor, opts, volume->key,
				volume->warn, err) != 0) {
		return err->code;
	}
	volume->host.snapshot = &volume->snapshot;
	if (opts->derive == PAC_DERIVE_CLONE) {
		pac_volume_set_clone_key(volume->host.vol, volume->new_key);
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
pac_posix_close(struct pac_posix *volume, int rc, struct pac_error *err)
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
pac_posix_detach(struct pac_posix *volume, int rc, struct pac_error *err)
{
	rc = pac_posix_close(volume, rc, err);
	pac_posix_anchor_close(&volume->anchor);
	pac_posix_anchor_close(&volume->snapshot);
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		pac_posix_device_close(&volume->bases[dev]);
	}
	pac_secret_free(volume->key, PAC_KEY_SIZE);
	pac_secret_free(volume->new_key, PAC_KEY_SIZE);
	return rc;
}

int
pac_posix_check_online(const struct pac_posix *volume, struct pac_error *err)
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
io_fail(const struct pac_posix *volume, int status, struct pac_error *err)
{
	struct pac_stats stats;

	if (status == -EINVAL) {
		return pac_error_set(err, PAC_E_INVALID,
				     "an I/O must be whole blocks of %u bytes inside the volume",
				     volume->info.block_size);
	}
	if (status == -EBADMSG) {
		return pac_error_set(err, PAC_E_DAMAGED,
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

static int
io_run(struct pac_posix *volume, enum pac_io_type type, uint64_t offset, void *buf, uint64_t length,
       struct pac_error *err)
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
		volume->channel = pac_channel_open(volume->host.vol, &volume->host);
	}
	if (volume->channel == NULL) {
		return no_memory(err);
	}
	waiter.status = pac_channel_submit(volume->channel, &waiter.io);
	if (waiter.status == 0) {
		waiter_wait(volume, &waiter);
	}
	return waiter.status == 0 ? 0 : io_fail(volume, waiter.status, err);
}

int
pac_posix_read(struct pac_posix *volume, uint64_t offset, void *buf, uint64_t length,
	       struct pac_error *err)
{
	return io_run(volume, PAC_IO_READ, offset, buf, length, err);
}

int
pac_posix_write(struct pac_posix *volume, uint64_t offset, const void *buf, uint64_t length,
		struct pac_error *err)
{
	return io_run(volume, PAC_IO_WRITE, offset, (void *)buf, length, err);
}

int
pac_posix_zero(struct pac_posix *volume, uint64_t offset, uint64_t length, struct pac_error *err)
{
	return io_run(volume, PAC_IO_ZERO, offset, NULL, length, err);
}

int
pac_posix_flush(struct pac_posix *volume, struct pac_error *err)
{
	return io_run(volume, PAC_IO_FLUSH, 0, NULL, 0, err);
}

int
pac_posix_update_header(struct pac_posix *volume, struct pac_header_update *update,
			struct pac_error *err)
{
	struct waiter waiter = {};

	update->request = (struct pac_request){ .done = waiter_done, .arg = &waiter };
	pac_volume_update_header(volume->host.vol, update);
	waiter_wait(volume, &waiter);
	pac_volume_get_info(volume->host.vol, &volume->info);
	*err = waiter.error;
	return err->code;
}

int
pac_posix_copy_snapshot_record(struct pac_posix *volume, struct pac_posix_anchor *to,
			       struct pac_error *err)
{
	struct pac_anchor_call store = { .type = PAC_ANCHOR_SWAP, .create = true };
	int rc;

	if (!volume->info.snapshot) {
		return pac_error_set(err, PAC_E_SNAPSHOT, "the anchor is not a snapshot's");
	}
	memcpy(store.record, &volume->host.record, sizeof(store.record));
	pac_volume_anchor_secret(volume->host.vol, store.secret);
	rc = pac_posix_anchor_call(to, &store, err);
	pac_wipe(&store, sizeof(store));
	return rc;
}

int
pac_posix_await_reencryption(struct pac_posix *volume, pac_posix_watch_fn watch,
			     struct pac_error *err)
{
	struct pac_stats stats;

	for (;;) {
		bool busy = pac_posix_host_step(&volume->host);

		pac_volume_get_stats(volume->host.vol, &stats);
		volume->info = stats.info;
		if (!stats.info.converting && !stats.info.reencrypting) {
			return 0;
		}
		if (watch != NULL && watch(&stats.reencrypt, err) != 0) {
			return err->code;
		}
		/* The engine would wait for ever for an anchor or a base that is overdue. */
		if (stats.reencrypt.state != PAC_TASK_RUNNING || stats.state != PAC_STATE_ONLINE ||
		    stats.last_error.code == PAC_E_ANCHOR_DOWN) {
			return io_fail(volume, stats.reencrypt.bad_blocks > 0 ? -EBADMSG : -EIO,
				       err);
		}
		if (!busy) {
			pac_posix_host_sleep(&volume->host);
		}
	}
}

int
pac_posix_scrub(struct pac_posix *volume, const struct pac_scrub_options *opts,
		pac_posix_watch_fn watch, struct pac_error *err)
{
	struct pac_stats stats;

	if (pac_volume_scrub_start(volume->host.vol, opts, err) != 0) {
		return err->code;
	}
	for (;;) {
		bool busy = pac_posix_host_step(&volume->host);

		pac_volume_get_stats(volume->host.vol, &stats);
		if (stats.scrub.state == PAC_TASK_FINISHED) {
			return 0;
		}
		if (stats.scrub.state != PAC_TASK_RUNNING) {
			return io_fail(volume, -EIO, err);
		}
		if (watch(&stats.scrub, err) != 0) {
			pac_volume_scrub_stop(volume->host.vol);
			return err->code;
		}
		if (!busy) {
			pac_posix_host_sleep(&volume->host);
		}
	}
}
