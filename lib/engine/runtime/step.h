/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#ifndef PAC_STEP_H
#define PAC_STEP_H

#include "util/util.h"

/* What one step of a long operation on the update thread came to. */
enum pac_step {
	PAC_STEP_WAIT, /* nothing can be done until something is delivered */
	PAC_STEP_AGAIN,
	PAC_STEP_DONE,
};

static inline enum pac_step
pac_step_when(bool done)
{
	return done ? PAC_STEP_DONE : PAC_STEP_WAIT;
}

/* A call from a part to one in a higher layer, which sets both fields. */
struct pac_hook {
	void (*fn)(void *arg);
	void *arg;
};

static inline void
pac_hook_call(const struct pac_hook *hook)
{
	if (hook->fn != NULL) {
		hook->fn(hook->arg);
	}
}

#endif
