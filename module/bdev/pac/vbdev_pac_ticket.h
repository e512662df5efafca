/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A ticket tells a volume that an I/O has come through a barrier, and what that barrier's client
 * needs. The layers in between pass on nothing but the I/O's array of iovecs. So a barrier gives
 * each I/O an array of its own, and the array's address is the proof: nobody else can submit it.
 *
 * An I/O that a layer has made itself, or has split, has no ticket and gets the safe default.
 */

#ifndef SPDK_VBDEV_PAC_TICKET_H
#define SPDK_VBDEV_PAC_TICKET_H

#include "spdk/bdev_module.h"

struct vbdev_pac_ticket {
	const struct iovec *iovs;
	/* As in struct vbdev_pac_needs. */
	bool fua;
	bool remote;
	bool stacked;
	/* The I/O is an empty read that stands for a flush, which only a claimant could submit. */
	bool flush;
	LIST_ENTRY(vbdev_pac_ticket) link;
};

/* The tickets of one thread. Virtual bdevs pass I/O down on the thread that it came on. */
struct vbdev_pac_tickets;

/* Before the first bdev is registered, and after the last has gone. */
void vbdev_pac_tickets_init(void);
void vbdev_pac_tickets_fini(void);

/* Take and drop a reference to this thread's tickets. NULL if out of memory. */
struct vbdev_pac_tickets *vbdev_pac_tickets_get(void);
void vbdev_pac_tickets_put(struct vbdev_pac_tickets *tickets);

/* Revoke a ticket before its array is freed. */
void vbdev_pac_ticket_issue(struct vbdev_pac_tickets *tickets, struct vbdev_pac_ticket *ticket);
void vbdev_pac_ticket_revoke(struct vbdev_pac_tickets *tickets, struct vbdev_pac_ticket *ticket);

/* Returns NULL if the I/O has no ticket. */
const struct vbdev_pac_ticket *vbdev_pac_ticket_find(struct vbdev_pac_tickets *tickets,
						     const struct spdk_bdev_io *bdev_io);

#endif
