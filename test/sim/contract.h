/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Checks that the engine's I/O to the bases keeps its contract with the host. */

#ifndef SIM_CONTRACT_H
#define SIM_CONTRACT_H

#include "scheduler.h"

/* Check the base, the range and the buffers of an I/O that is being submitted. */
void contract_check_io(const struct pac_dev_io *io);

/* Check an I/O that is being submitted against one that is outstanding. */
void contract_check_pair(const struct pac_dev_io *io, const struct pac_dev_io *other,
			 enum sim_thread other_thread);

/* Fail unless the engine has the right to submit this write or unmap. */
void contract_check_change(const struct pac_dev_io *io);

/* An open or a close has ended: fail if the engine could still change a base. */
void contract_check_released(void);

#endif
