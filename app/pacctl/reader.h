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

/* A peek does not tell whether a record could be stored. So check a file: anchor's folder. */
int ctl_anchor_check_place(const struct ctl_args *args, enum ctl_option option,
			   struct pac_error *err);

/* Fails if the options name a key or an anchor that is within the backups' folder. */
int ctl_folder_check_apart(const struct ctl_args *args, const char *folder, struct pac_error *err);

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
