/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Whether the file system still works, and its log. */

#ifndef PACFS_HEALTH_H
#define PACFS_HEALTH_H

#include "crypto/hash.h"

#define PACFS_BURST_LINES 50

struct pacfs_health {
	void (*log)(const char *line);
	/* Memory may disagree with the store, so every call fails and nothing more is sealed. */
	bool stopped;
	/* Reads that failed verification, and pages that only one of their copies could give. */
	uint64_t violations;
	uint64_t bad_copies;
	/* Failures of the store's own calls, as opposed to files that are missing or short. */
	uint64_t io_errors;
	uint64_t burst_began_ms;
	/* The lines since then, by their hashes. */
	struct pac_hash shown[PACFS_BURST_LINES];
	uint32_t lines;
};

/* Drops lines that repeat or come too fast, since a hostile store can cause any number. */
void pacfs_log(struct pacfs_health *health, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Count and log something that is bad in one of its two copies. */
void pacfs_bad_copy(struct pacfs_health *health, const char *name, bool repaired);

/* Log the cause, and stop. Returns -EIO. */
int pacfs_stop(struct pacfs_health *health, const char *action, const char *cause);

#endif
