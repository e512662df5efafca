/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What a command tells its user: named values, an error and an exit status. */

#ifndef CTL_REPORT_H
#define CTL_REPORT_H

#include "engine/ondisk/format.h"
#include "posix/posix.h"
#include "posix/tool.h"

/* A code that only this program has. */
#define CTL_E_INTERRUPTED (-EINTR)

struct json_object;

/* Blocks of 4 KiB. Zeroed, it is empty. */
struct ctl_ranges {
	struct pac_range *items;
	size_t count;
	size_t capacity;
};

void ctl_ranges_add(struct ctl_ranges *ranges, const struct pac_range *range);

/* These add to the result, in order. */
void ctl_report_number(const char *name, uint64_t value);
void ctl_report_text(const char *name, const char *value);
void ctl_report_lines(const char *name, const char *const *lines, size_t count);
void ctl_report_flag(const char *name, bool value);
/* Only with --json. It takes over the value. */
void ctl_report_json(const char *name, struct json_object *value);
void ctl_report_uuid(const uint8_t uuid[PAC_UUID_SIZE]);
void ctl_report_info(const struct pac_info *info);
/* Whether the record is a snapshot's, and if so its id. */
void ctl_report_snapshot(const struct pac_seal *seal);
/* What opening has found in the journal, and which clients it keeps out. */
void ctl_report_recovery(const struct pac_volume *vol);

/* Report the damaged metadata that --accept-rollback skipped. ctl_report_recovery() calls this. */
void ctl_report_stale(const struct pac_stats *stats);

/* Add bad_blocks and bad_ranges, sorted and merged, and free the list. Returns bad_blocks. */
uint64_t ctl_report_bad_blocks(struct ctl_ranges *ranges);

/* Standard output carries an image, so the result goes to standard error. */
void ctl_report_yield_stdout(void);

/* Print the result, and the error unless it is NULL. Returns the exit status. */
int ctl_report_finish(const struct pac_error *err, const char *command, bool json);

void ctl_report_print_statuses(void);

/* Returns its argument, or exits if that is NULL. An open volume is left as after a crash. */
void *ctl_must(void *allocated);

#endif
