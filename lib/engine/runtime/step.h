/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#ifndef PAC_STEP_H
#define PAC_STEP_H

#include "util/util.h"

/* The outcome of one step of a long operation on the update thread. */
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

/* A callback from a part to a higher layer. The higher layer sets both fields. */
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
