/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Clients that outlive the process. One that is let in again must find every write that it saw
 * complete, and none may be kept out without a reason.
 */

#ifndef SIM_SURVIVORS_H
#define SIM_SURVIVORS_H

#include "sim.h"

/* A volume is about to be formatted. */
void survivors_reset(void);

/*
 * The operator has put an older or a new anchor in its store, and has restarted all clients for it.
 */
void survivors_forget(void);

/* Around a boot that tells neither the anchor nor a witness. Clients that it ends stay ended. */
void survivors_save(void);
void survivors_restore(void);

/* Before an open: perhaps restart the clients, and say so in its options. */
void survivors_boot(void);
void survivors_opened(enum pac_kept_out kept_out);

/* Restart the clients of an open volume. */
void survivors_restart(void);

/* Whether a local client has outlived the last owner, and has been let in. */
bool survivors_has_local(void);

bool survivors_admits(bool remote);
void survivors_note_change(bool remote);

/* A full read has shown that these clients, as MODEL_LOCAL and MODEL_REMOTE, have lost a write. */
void survivors_judge(uint32_t losers);

/* The volume has closed, and the anchor knows. */
void survivors_closed(void);

/* The next process may find no witness, and all clients live on. */
void survivors_lose_folder(void);

/* The next process finds no witness, and the local clients have ended. */
void survivors_lose_machine(void);

#endif
