/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The ways in which a disk comes packed in a file.
 *
 * A guest chooses the first bytes of a raw disk. So only the operator's word or the file's name
 * decides how an image is read, and its contents serve only to refuse it.
 */

#ifndef CTL_PACKING_H
#define CTL_PACKING_H

#include "util/error.h"

enum ctl_reader {
	CTL_READER_NONE, /* it is refused */
	CTL_READER_RAW,
	CTL_READER_FILTER, /* the program of the packing's name, with -dc */
	CTL_READER_QEMU, /* QEMU's driver of that name */
};

struct ctl_packing {
	const char *name;
	enum ctl_reader reader;
	const char *suffix;
	/* How libmagic's description begins, or the file, if libmagic cannot tell from its head. */
	const char *described;
	const char *signature;
	/* The Debian package that has its reader. Without a reader: what to do instead. */
	const char *remedy;
};

/* The packing that --image-format names, or without that word the one that the path suggests. */
int ctl_packing_choose(const struct ctl_packing **packing, const char *word, const char *path,
		       struct pac_error *err);

/* Fails, with the remedy, if what outer has yielded as the start of a disk looks packed. */
int ctl_packing_check_raw(const struct ctl_packing *outer, const char *path, const void *head,
			  size_t length, struct pac_error *err);

#endif
