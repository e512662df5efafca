/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Detects that the keyring has lost an open volume's key. Only an open volume can be rekeyed, so
 * the next open would be too late to find out. Everything here runs on the app thread.
 */

#ifndef SPDK_VBDEV_PAC_KEY_WATCH_H
#define SPDK_VBDEV_PAC_KEY_WATCH_H

#include "vbdev_pac_credentials.h"

struct vbdev_pac_key_watch {
	/* NULL unless the watch is running. */
	const struct vbdev_pac_config *config;
	struct vbdev_pac_fingerprint fingerprint;
	struct spdk_poller *poller;
	/* What the last check found wrong. The code is 0 if all was well. */
	struct pac_error err;
	time_t err_time; /* when a check first found that */
	/* Whether this target could open the volume now. err may still say that the next cannot. */
	bool at_hand;
};

/* Check config->key_name from now on, periodically. Returns 0 or the code in err. */
int vbdev_pac_key_watch_start(struct vbdev_pac_key_watch *watch,
			      const struct vbdev_pac_config *config,
			      const struct vbdev_pac_fingerprint *fingerprint,
			      struct pac_error *err);

/* Accepts a watch that is zeroed or stopped. */
void vbdev_pac_key_watch_stop(struct vbdev_pac_key_watch *watch);

/* After a rekey: expect this key, under the name that the config has now. */
void vbdev_pac_key_watch_expect(struct vbdev_pac_key_watch *watch,
				const struct vbdev_pac_fingerprint *fingerprint);

/* Read the key as the next open would, and log any change in what is found. */
void vbdev_pac_key_watch_check(struct vbdev_pac_key_watch *watch);

/* Before a rekey: refuse a key that is new to the volume and not random, with the code in err. */
int vbdev_pac_key_watch_admit(const struct vbdev_pac_key_watch *watch,
			      const struct vbdev_pac_credentials *credentials,
			      struct pac_error *err);

#endif
