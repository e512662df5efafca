/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* One try to open the volume, and what a try that fails may have done. */

#ifndef SIM_OPENS_H
#define SIM_OPENS_H

#include "boot.h"

/* As boot_open(). */
int opens_try(struct crash_plan crash);

/* With no fault and no crash. Returns 0 with the volume open, or the error with the process ended.
 */
int opens_try_calmly(void);

/* Whether the code says that the bases or the anchor do not hold what they should. */
bool opens_is_refusal(int code);

/* Fail the named check if a base or the anchor was changed since the last try began. */
void opens_check_unchanged(const char *check);

/* Fail unless the last try had a reason for this error. */
void opens_check_failure(int code);

/* Neither an open nor an inspection believes a record that the store does not vouch for. */
void opens_forge_record(void);

#endif
