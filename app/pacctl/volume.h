/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The volume that the command line names, and the anchor calls that several commands share. */

#ifndef CTL_VOLUME_H
#define CTL_VOLUME_H

#include "args.h"
#include "report.h"

#include "engine/ondisk/format.h"
#include "posix/peek.h"

/* The options that name a volume. */
#define CTL_VOLUME_REQUIRED (CTL_BIT(BASE) | CTL_BIT(KEY_FILE) | CTL_BIT(ANCHOR))
#define CTL_VOLUME_OPTIONAL (CTL_BIT(META) | CTL_BIT(ANCHOR_TIMEOUT_MS) | CTL_BIT(LEASE_MS))

/* The path of a file: anchor. NULL for any other, or for a URI of NULL. */
const char *ctl_anchor_path(const char *uri);

/* Load the anchor's record, and check that it is a valid seal. */
int ctl_anchor_load(struct pac_posix_anchor *anchor, struct pac_seal *seal, struct pac_error *err);

/* Read the key, and lock the bases. Call pac_posix_detach() afterwards, even if this fails. */
int ctl_volume_attach(struct pac_posix *volume, const struct ctl_args *args, bool writable,
		      struct pac_error *err);

/* The same, but for only the keys, and whichever anchors the options name. */
int ctl_attach_without_bases(struct pac_posix *volume, const struct ctl_args *args,
			     struct pac_error *err);

/* If --new-key-file is given, check that its key is random, and make the file durable. */
int ctl_volume_check_new_key(const struct pac_posix *volume, const struct ctl_args *args,
			     struct pac_error *err);

/* pac_posix_peek_volume(), for the volume that the options name. It may be open elsewhere. */
int ctl_volume_peek(struct pac_posix_peek *peek, struct pac_header *header,
		    const struct ctl_args *args, const uint8_t *key, struct pac_error *err);

/* Attach and open the volume. With opts->inspect the bases are read-only. */
int ctl_volume_start(struct pac_posix *volume, const struct ctl_args *args,
		     const struct pac_options *opts, struct pac_error *err);

/* A pac_posix_watch_fn that shows the progress, and stops at a signal. */
int ctl_volume_watch(const struct pac_progress *progress, struct pac_error *err);

/* Scrub, and report the findings. Fails with PAC_E_DAMAGED if any damage remains. */
int ctl_volume_scrub(struct pac_posix *volume, struct pac_error *err);

/* Report what the header says, and what opening has found. */
void ctl_volume_report(const struct pac_posix *volume);

/* Fails if the image is one of the volume's own files. */
int ctl_volume_check_distinct(const struct ctl_args *args, const struct stat *image,
			      struct pac_error *err);

#endif
