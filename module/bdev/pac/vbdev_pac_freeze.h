/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Freezing a volume, and thawing it. Each freeze has a ticket, so that a caller whose time has run
 * out cannot end another's freeze, or take its outcome. Everything here belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_FREEZE_H
#define SPDK_VBDEV_PAC_FREEZE_H

#include "vbdev_pac.h"

/* A volume's latest freeze. */
struct vbdev_pac_freezer {
	uint64_t ticket;
	/* When its time runs out, on pac_clock_ns(). 0 once it has failed or been thawed. */
	uint64_t end_ns;
	bool asking; /* the engine has not answered the freeze or its thaw yet */
};

/*
 * On success, err is NULL, and freeze has the engine's outcome, with the snapshot's record. It
 * holds a secret, and is valid only until this returns. So is the volume, unless it is held.
 */
typedef void (*vbdev_pac_frozen_fn)(void *arg, uint64_t ticket, const struct pac_freeze *freeze,
				    const struct pac_error *err);

/*
 * Seal, and hold the bases still until the thaw, for timeout_ms at most. Stopping or reopening the
 * volume ends the freeze too. Returns 0 and calls done later, or returns the code in err, which is
 * PAC_E_BUSY during another freeze. A failure leaves the volume thawed.
 */
int vbdev_pac_freeze(struct vbdev_pac *pac, uint32_t timeout_ms, vbdev_pac_frozen_fn done,
		     void *arg, struct pac_error *err);

/* Fails with PAC_E_BUSY during a freeze. */
int vbdev_pac_check_thawed(const struct vbdev_pac *pac, struct pac_error *err);

/* Returns 0 if the freeze has neither been thawed nor ended early, or else PAC_E_THAWED in err. */
int vbdev_pac_check_frozen(const struct vbdev_pac *pac, uint64_t ticket, struct pac_error *err);

/*
 * End a freeze that succeeded, once. done may be called before this returns. Its err is NULL if the
 * bases were held still throughout.
 */
void vbdev_pac_thaw(struct vbdev_pac *pac, uint64_t ticket, pac_done_fn done, void *arg);

#endif
