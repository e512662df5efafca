/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#ifndef PAC_BENCH_MUST_H
#define PAC_BENCH_MUST_H

#include <err.h>
#include <stdlib.h>

/* Pass on what an allocation returned. The benchmark cannot go on without it. */
static inline void *
must_have(void *memory)
{
	if (memory == NULL) {
		errx(EXIT_FAILURE,
		     "out of memory: use a shorter trace, or a smaller volume or cache");
	}
	return memory;
}

#endif
