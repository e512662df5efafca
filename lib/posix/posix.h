/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A volume in files or block devices, for programs without SPDK. Attach it, open it, do I/O, and
 * detach it. Every call blocks, and returns 0 or the code in err.
 *
 * One thread at a time may use a volume. The engine runs only during these calls, so an idle volume
 * seals nothing by itself: a write is certain to be durable only after a flush or a close.
 */

#ifndef PAC_POSIX_H
#define PAC_POSIX_H

#include "posix/host.h"

#define PAC_E_DAMAGED (-ENODATA) /* some blocks or metadata failed verification */

/* The paths of the bases must stay valid until the detach. Those that are unused are NULL. */
struct pac_posix_params {
	const char *base;
	const char *meta;
	const char *key_file; /* may name a pipe */
	const uint8_t *key; /* is copied, in place of reading key_file */
	const char *anchor; /* a URI */
	/* For an open with pac_options.derive: the URI of the snapshot's anchor. */
	const char *snapshot_anchor;
	/* The key that the volume is to get, as a clone does. key_file opens it until then. */
	const char *new_key_file;
	bool writable; /* without it, the volume can be opened only with pac_options.inspect */
	pac_posix_warn_fn warn;
};

/* This structure must not move in memory while the volume is attached. */
struct pac_posix {
	uint8_t *key;
	uint8_t *new_key;
	struct pac_posix_device bases[PAC_DEVS];
	struct pac_posix_anchor anchor;
	/* What a clone or a revert starts from. */
	struct pac_posix_anchor snapshot;
	/* The attach found a snapshot's record in the anchor, and so shares the bases. */
	bool is_snapshot;
	pac_posix_warn_fn warn;

	/* These are valid while the volume is open. Pass host.vol to the engine's getters. */
	struct pac_info info;
	struct pac_posix_host host;
	struct pac_channel *channel;
};

/*
 * Read the key, and lock the bases. This calls pac_process_guard(), which affects the whole
 * process. opts gives the anchor's timeouts. Detach the volume afterwards, even if this fails.
 * A snapshot cannot be attached as writable. With no base, only the keys and anchors are attached.
 */
int pac_posix_attach(struct pac_posix *volume, const struct pac_posix_params *params,
		     const struct pac_options *opts, struct pac_error *err);

/* Fails with PAC_E_SNAPSHOT if the attached volume is a snapshot. */
int pac_posix_refuse_snapshot(const struct pac_posix *volume, struct pac_error *err);

/*
 * For a tool that writes to the bases before it opens them: fail with PAC_E_UNFENCED, as that open
 * would, if the record's owner may still write to them from another machine.
 */
int pac_posix_check_fenced(const struct pac_seal *held, const struct pac_options *opts,
			   struct pac_error *err);

/* Open or format, usually under &volume->anchor. May be repeated after a close or a failure. */
int pac_posix_open(struct pac_posix *volume, struct pac_posix_anchor *anchor,
		   const struct pac_options *opts, struct pac_error *err);

/* Close the volume if it is open. If rc is an earlier error, rc is returned and err is kept. */
int pac_posix_close(struct pac_posix *volume, int rc, struct pac_error *err);

/* Close as above, then give up the key, the bases and the anchor. Accepts a zeroed volume. */
int pac_posix_detach(struct pac_posix *volume, int rc, struct pac_error *err);

/* Fails, with the engine's reason, unless the volume takes writes. */
int pac_posix_check_online(const struct pac_posix *volume, struct pac_error *err);

/* Offsets and lengths are bytes, in multiples of info.block_size. Bad data is PAC_E_DAMAGED. */
int pac_posix_read(struct pac_posix *volume, uint64_t offset, void *buf, uint64_t length,
		   struct pac_error *err);
int pac_posix_write(struct pac_posix *volume, uint64_t offset, const void *buf, uint64_t length,
		    struct pac_error *err);
int pac_posix_zero(struct pac_posix *volume, uint64_t offset, uint64_t length,
		   struct pac_error *err);
int pac_posix_flush(struct pac_posix *volume, struct pac_error *err);

/* Change the header, and bring volume->info up to date. This fills in update->request. */
int pac_posix_update_header(struct pac_posix *volume, struct pac_header_update *update,
			    struct pac_error *err);

/*
 * Put the record of the snapshot that is open into a further anchor, which must be new or hold that
 * record already. The snapshot then opens with either anchor.
 */
int pac_posix_copy_snapshot_record(struct pac_posix *volume, struct pac_posix_anchor *to,
				   struct pac_error *err);

/* Called often during a task. It stops the task by failing with an error of its own. */
typedef int (*pac_posix_watch_fn)(const struct pac_progress *progress, struct pac_error *err);

/* Run a re-encryption or a conversion to its end. watch may be NULL. Bad blocks: PAC_E_DAMAGED. */
int pac_posix_await_reencryption(struct pac_posix *volume, pac_posix_watch_fn watch,
				 struct pac_error *err);

/* Run a scrub to its end. The stats hold its findings. opts->arg must last until the close. */
int pac_posix_scrub(struct pac_posix *volume, const struct pac_scrub_options *opts,
		    pac_posix_watch_fn watch, struct pac_error *err);

#endif
