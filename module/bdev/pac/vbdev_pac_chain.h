/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Makes a flush wait for an lvol store's metadata.
 *
 * lvol lets writes into a new cluster while it is still recording that cluster. Such a write could
 * be sealed, and yet be out of reach after a power loss. lvol does its recording on the app thread,
 * as a chain of I/Os, each of which is submitted from the callback of the one before. The volume
 * seals each of them. So whatever promises durability to a stack's client also waits for the chains
 * that have begun.
 *
 * All of this belongs to the app thread, except vbdev_pac_chains_await().
 */

#ifndef SPDK_VBDEV_PAC_CHAIN_H
#define SPDK_VBDEV_PAC_CHAIN_H

#include "spdk/bdev_module.h"

/* An I/O in a chain. */
struct vbdev_pac_link {
	/* Chains are numbered from 1, in the order in which they begin. 0 is no chain. */
	uint64_t chain;
	LIST_ENTRY(vbdev_pac_link) entry;
};

struct vbdev_pac_chain_wait;

/* ok is false if an I/O that was awaited has failed to change the volume. */
typedef void (*vbdev_pac_chain_fn)(struct vbdev_pac_chain_wait *wait, bool ok);

struct vbdev_pac_chain_wait {
	struct vbdev_pac_chains *chains;
	struct spdk_thread *thread;
	vbdev_pac_chain_fn done;
	uint64_t last; /* the newest chain that is awaited */
	bool final_round;
	bool ok;
	LIST_ENTRY(vbdev_pac_chain_wait) entry;
};

/* The chains on one volume. All zeroes is empty. */
struct vbdev_pac_chains {
	uint64_t last;
	uint64_t current; /* the chain whose callback is running, or 0 */
	LIST_HEAD(, vbdev_pac_link) links;
	LIST_HEAD(, vbdev_pac_chain_wait) waits;
};

/* Add an I/O that has just been submitted. Returns whether it begins a chain. */
bool vbdev_pac_chains_add(struct vbdev_pac_chains *chains, struct vbdev_pac_link *link);

/* Call these two before and after completing an I/O that was added. */
void vbdev_pac_chains_enter(struct vbdev_pac_chains *chains, struct vbdev_pac_link *link,
			    bool change_failed);
void vbdev_pac_chains_leave(struct vbdev_pac_chains *chains);

/*
 * On any thread: done runs on this thread, from a message, once the chains that have begun have
 * ended. If own is in a chain, it must have begun that chain, and only older ones are awaited.
 */
void vbdev_pac_chains_await(struct vbdev_pac_chains *chains, const struct vbdev_pac_link *own,
			    struct vbdev_pac_chain_wait *wait, vbdev_pac_chain_fn done);

#endif
