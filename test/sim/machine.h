/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The two machines that a volume moves between: their witnesses, and the fence between them. */

#ifndef SIM_MACHINE_H
#define SIM_MACHINE_H

#include "sim.h"

/* A story starts. */
void machine_reset(void);

/* Give the next process its identity, its witnesses, perhaps a fence, and opts.base_fenced. */
void machine_boot(struct pac_host *host, struct pac_host_ops *ops);

/* Between processes. A machine that is left keeps its witnesses. */
void machine_reboot(void);
void machine_change_folder(void);
void machine_move(bool owner_let_go);

/* The anchor names an owner on this machine. */
void machine_claimed(void);

/* Whether an open has reason to fail with PAC_E_UNFENCED. */
bool machine_is_unfenced(void);

/* The operator stops the other machine, and says so until an open has taken the anchor. */
void machine_stop_other(void);

#endif
