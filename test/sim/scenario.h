/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include "sim.h"

/* Run all that a seed stands for. Returns only if every check passed. */
void scenario_run(uint64_t seed);

#endif
