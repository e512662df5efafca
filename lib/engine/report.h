/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the update thread tells the operator: the log, violations and the stats. */

#ifndef PAC_REPORT_H
#define PAC_REPORT_H

#include "engine/pac.h"

/* Failures that the volume outlives. */
enum pac_trouble {
	PAC_TROUBLE_READ,
	PAC_TROUBLE_DATA_WRITE,
	PAC_TROUBLE_META_WRITE,
	PAC_TROUBLE_FLUSH,
	PAC_TROUBLE_RESET,
	PAC_TROUBLE_UNMAP,
	PAC_TROUBLE_MEMORY,
	PAC_TROUBLE_ANCHOR,
	PAC_TROUBLE_RECORD_GONE,
	PAC_TROUBLE_LEASE,
	PAC_TROUBLE_ALTERED_PAGE,
	PAC_TROUBLE_UNREADABLE_PAGE,
	PAC_TROUBLES,
};

struct pac_reporter {
	/* Until when each trouble counts as the one that was logged. */
	uint64_t quiet_until[PAC_TROUBLES];
	uint64_t violation_window_end;
	uint32_t violations_logged;
	uint64_t sector_window_end;
	uint32_t sectors_logged;
	/* A violation has been announced since the open. */
	bool base_has_lied;
	/* Mismatches that wait for this flush to rule out a lost cache: how many, and the first. */
	uint64_t flush;
	uint64_t epoch;
	uint64_t suspect_count;
	struct pac_violation suspects[PAC_RECENT_VIOLATIONS];
};

void pac_report(struct pac_volume *vol, enum pac_log_level level, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Show a trouble in the stats, and log it once for as long as it recurs. detail may be NULL. */
void pac_report_trouble(struct pac_volume *vol, enum pac_trouble trouble, const char *detail);

/* Every failed verification of an open volume ends here. Returns the error for the client. */
int pac_report_violation(struct pac_volume *vol, uint64_t block, uint64_t count, bool in_tree,
			 uint64_t sector);

/* Whether a mismatch proves that a base has changed what was written, with no flush to wait for. */
bool pac_report_is_certain(const struct pac_volume *vol);

bool pac_report_poll(struct pac_volume *vol);

#endif
