/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#ifndef PAC_STEP_H
#define PAC_STEP_H

/* What one step of a long operation on the update thread came to. */
enum pac_step {
	PAC_STEP_WAIT, /* nothing can be done until something is delivered */
	PAC_STEP_AGAIN,
	PAC_STEP_DONE,
};

#endif
