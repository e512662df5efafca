/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A backup that the engine has opened: the layers of a chain stand in for the volume's bases. */

#ifndef CTL_READER_H
#define CTL_READER_H

#include "args.h"
#include "blocks.h"
#include "chain.h"

#include "posix/posix.h"

/* Zeroed, it is closed. It must not move in memory while it is open. */
struct ctl_backup_reader {
	const struct ctl_chain *chain;
	/* The chain's layers at the open. Any that is put on top later is not seen. */
	uint32_t layers;
	struct pac_posix volume;
	struct pac_source source;
	/* The first failure of a read that the engine made. */
	struct pac_error error;
};

/*
 * Like ctl_volume_attach(), with no bases: read the keys, and open whichever anchors the options
 * name. Call pac_posix_detach() afterwards, even if this fails.
 */
int ctl_attach_without_bases(struct pac_posix *volume, const struct ctl_args *args,
			     struct pac_error *err);

/*
 * A peek does not tell whether a record could be stored. So fail if the option names a file: anchor
 * whose folder takes no file, or is the untrusted folder, which may be NULL.
 */
int ctl_anchor_check_place(const struct ctl_args *args, enum ctl_option option,
			   const char *untrusted, struct pac_error *err);

/* The options for an open that only reads. */
struct pac_options ctl_reading_options(const struct ctl_args *args);

/*
 * Open the chain's top backup, with a key that must last until the close. With an anchor of NULL,
 * the backup's own copy of its record is used, which proves nothing about its age.
 */
int ctl_backup_reader_open(struct ctl_backup_reader *reader, const struct ctl_chain *chain,
			   struct pac_posix_anchor *anchor, uint8_t *key,
			   const struct ctl_args *args, struct pac_error *err);
void ctl_backup_reader_close(struct ctl_backup_reader *reader);

/* Report which snapshot it is, and how much data the listed blocks hold. */
void ctl_backup_reader_report(const struct ctl_backup_reader *reader,
			      const struct ctl_blocks *blocks);

#endif
