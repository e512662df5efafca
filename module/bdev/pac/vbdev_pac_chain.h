/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Keeps an lvol store's metadata sound, and in step with its clients' flushes.
 *
 * lvol records its clusters on the app thread, as a chain of I/Os, each of which is submitted from
 * the callback of the one before. The volume seals each of them. But lvol takes four liberties:
 *
 * - It lets writes into a cluster that it is still recording. Such a write could be sealed, and yet
 *   be out of reach after a power loss. So a flush or a sealed change also waits for the chains
 *   that have begun.
 * - It writes a page again while the last write of that page is in flight, and reuses the buffer.
 *   So each page is copied at once, and older writes in flight take the newest contents.
 * - After a load, it reads the store's first block between filling a buffer and writing it. A
 *   thread's discards all use one buffer. So they complete one by one, and not during such a chain.
 * - It lets threads race to mark the store as in use, or to start the page that lists a range of
 *   clusters. The last to finish puts a list to use that it made at its start, and that lacks any
 *   cluster taken since the first finished. So such rivals complete together, oldest first.
 */

#ifndef SPDK_VBDEV_PAC_CHAIN_H
#define SPDK_VBDEV_PAC_CHAIN_H

#include "vbdev_pac_client.h"

/* The chains on one volume. It belongs to the app thread, and all zeroes is empty. */
struct vbdev_pac_chains {
	/* Chains are numbered from 1, in the order in which they begin. */
	uint64_t last;
	/* The chain whose callback is running, or 0, and whether it has read. */
	uint64_t current;
	bool current_has_read;
	LIST_HEAD(, vbdev_pac_stack_io) links;
	LIST_HEAD(, vbdev_pac_stack_io) waits;
};

/* One thread's discards that the engine has finished. */
STAILQ_HEAD(vbdev_pac_discards, vbdev_pac_stack_io);

/* An I/O that has come from a stack. */
struct vbdev_pac_stack_io {
	/* The caller sets these, and zeroes the rest. */
	struct spdk_bdev_io *bdev_io;
	struct vbdev_pac_chains *chains;
	struct vbdev_pac_discards *discards;
	void (*complete)(struct spdk_bdev_io *bdev_io, int status);

	/* If it has an address, write this in place of the I/O's own data. */
	struct iovec page;

	int answers_due;
	int status;

	/* On the app thread, if the I/O is in a chain. */
	uint64_t chain;
	bool has_read;
	bool waits; /* for older chains */
	LIST_ENTRY(vbdev_pac_stack_io) link;

	/* The app thread has these from the start of a wait until its end. */
	struct {
		uint64_t last; /* the newest chain that is awaited */
		bool final_round;
		bool only_readers;
		bool failed;
		LIST_ENTRY(vbdev_pac_stack_io) link;
	} wait;
	STAILQ_ENTRY(vbdev_pac_stack_io) turn;
};

/* Call on the I/O's thread, as it is submitted. Returns 0, or -ENOMEM to answer it with. */
int vbdev_pac_chain_accept(struct vbdev_pac_stack_io *io, const struct vbdev_pac_needs *needs);

/* The volume has finished the I/O. complete follows on this thread, perhaps before this returns. */
void vbdev_pac_chain_answer(struct vbdev_pac_stack_io *io, int status);

#endif
