/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Pauses an lvol around the calls that make and delete its snapshots: see vbdev_pac_pause.h.
 * Refuses the lvol calls that would put a store at risk.
 */

#ifndef PAC_LVOL_CALL_H
#define PAC_LVOL_CALL_H

#include "entry.h"

struct vbdev_pac_pause;

/*
 * Call after tgt_keeper_begin_call(), with any call that is about to go to SPDK. It may block.
 * Returns 0, and tgt_lvol_call_end() must follow SPDK's reply; or the code in err.
 */
int tgt_lvol_call_begin(const struct tgt_entry *call, struct vbdev_pac_pause **pause,
			struct pac_error *err);
void tgt_lvol_call_end(struct vbdev_pac_pause *pause);

/* Call after tgt_client_stop() until it returns true. An export cannot stop while I/O is held. */
bool tgt_lvol_calls_have_ended(void);

#endif
