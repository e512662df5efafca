/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The engine's host. One thread is both the update thread and the only reactor. I/O is done when
 * it is submitted, through the page cache, and is reported by the next step.
 */

#ifndef CTL_HOST_H
#define CTL_HOST_H

#include "anchor.h"
#include "device.h"
#include "engine/pac.h"

struct ctl_mailbox {
	struct pac_msg *msgs[PAC_CHANNEL_MSGS];
	uint32_t taken;
	uint32_t put;
};

struct ctl_host {
	const struct ctl_device *bases; /* PAC_DEVS of them */
	struct ctl_anchor *anchor;
	struct pac_volume *vol;

	struct pac_dev_io *finished;
	struct pac_dev_io **finished_end;
	struct ctl_mailbox posts;
	struct ctl_mailbox replies;
	bool release_asked;
	/* The last error of a base that the user was told of. */
	int told;
};

/* Make host->vol, which the caller frees. The context of its one channel is the host. */
int ctl_host_init(struct ctl_host *host, const struct ctl_device *bases, struct ctl_anchor *anchor,
		  const struct pac_options *opts, const uint8_t key[PAC_KEY_SIZE],
		  struct pac_error *err);

/* Deliver what has arrived, and poll. Returns whether anything happened. */
bool ctl_host_step(struct ctl_host *host);

/* After a step in which nothing happened: sleep until something may. */
void ctl_host_sleep(struct ctl_host *host);

#endif
