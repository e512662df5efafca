/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What to tell an operator when a file: anchor's path cannot be used. */

#ifndef PAC_FILE_FAULT_H
#define PAC_FILE_FAULT_H

#include "util/error.h"

/*
 * Look at the path for the true cause of a negative errno, and name it with its remedy. action is
 * a verb. Returns PAC_E_ANCHOR_DOWN.
 */
int pac_file_fault_report(const char *path, int rc, const char *action, struct pac_error *err);

/* The same for a peek, which needs no lock and no right to write. */
int pac_file_fault_report_peek(const char *path, int rc, struct pac_error *err);

/* Say what the path names instead of a record. Returns PAC_E_ANCHOR_DAMAGED. */
int pac_file_fault_report_kind(const char *path, struct pac_error *err);

#endif
