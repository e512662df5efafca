/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Messages to the operator about bad sectors. A sector here is one 4 KiB block of a base. */

#ifndef PAC_SECTOR_H
#define PAC_SECTOR_H

#include "engine/runtime/runtime.h"

/* A sector that fails its reads while the base answers others, or that holds the wrong bytes. */
struct pac_bad_sector {
	enum pac_dev dev;
	uint64_t block;
	bool unreadable;
};

struct pac_sector_name {
	char text[128];
};

/* "the base", "the data base" or "the metadata base". */
const char *pac_base_name(const struct pac_runtime *rt, enum pac_dev dev);

/* "sector 8 of the data base (4 KiB at byte 32768)" */
struct pac_sector_name pac_sector_name(const struct pac_runtime *rt, enum pac_dev dev,
				       uint64_t block);

/* The sector's name, followed by what is wrong with the sector. */
struct pac_sector_name pac_sector_fault(const struct pac_runtime *rt,
					const struct pac_bad_sector *bad);

/* Show and log a read that keeps failing, though its base answers others. */
void pac_sector_unreadable(struct pac_runtime *rt, const struct pac_dev_io *io);

/* Count and log a bad sector whose repair loses nothing. what names the sector's contents. */
void pac_sector_repaired(struct pac_runtime *rt, const struct pac_bad_sector *bad,
			 const char *what);

/* Refuse an open that needs a bad sector's contents. advice is what the operator can do. */
void pac_sector_refuse(struct pac_runtime *rt, const struct pac_bad_sector *bad, const char *what,
		       const char *advice);

#endif
