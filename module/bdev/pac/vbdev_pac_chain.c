/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_chain.h"
#include "vbdev_pac_blobstore.h"
#include "vbdev_pac_stack.h"

#include "spdk/thread.h"

#define PAGE VBDEV_PAC_BLOB_PAGE_SIZE

/* A store on a raid has its metadata on one volume and its data on another. */
static struct vbdev_pac_chains g_raid_chains;

static void wait_ended(void *ctx);

static bool
wait_is_over(const struct vbdev_pac_stack_io *io)
{
	const struct vbdev_pac_stack_io *link;

	LIST_FOREACH(link, &io->chains->links, link) {
		if (link->chain <= io->wait.last && (link->has_read || !io->wait.only_readers)) {
			return false;
		}
	}
	return true;
}

static void
wait_begin(void *ctx)
{
	struct vbdev_pac_stack_io *io = ctx;

	io->wait.last = spdk_min(io->wait.last, io->chains->last);
	if (wait_is_over(io)) {
		spdk_thread_send_msg(spdk_bdev_io_get_thread(io->bdev_io), wait_ended, io);
	} else {
		LIST_INSERT_HEAD(&io->chains->waits, io, wait.link);
	}
}

/* A chain waits only for older chains, so that no two can wait for each other. */
static void
wait_start(struct vbdev_pac_stack_io *io, bool only_readers)
{
	io->answers_due++;
	io->wait.last = io->chain != 0 ? io->chain - 1 : UINT64_MAX;
	io->wait.final_round = io->chain != 0 || only_readers;
	io->wait.only_readers = only_readers;
	spdk_thread_send_msg(spdk_thread_get_app_thread(), wait_begin, io);
}

static void
waits_check(struct vbdev_pac_chains *chains)
{
	struct vbdev_pac_stack_io *io, *next;

	LIST_FOREACH_SAFE(io, &chains->waits, wait.link, next) {
		/* A chain that finds its lvol being recorded hands its last step to that chain. */
		if (!io->wait.final_round && wait_is_over(io)) {
			io->wait.last = chains->last;
			io->wait.final_round = true;
		}
		if (wait_is_over(io)) {
			LIST_REMOVE(io, wait.link);
			spdk_thread_send_msg(spdk_bdev_io_get_thread(io->bdev_io), wait_ended, io);
		}
	}
}

/* The I/O's memory is gone once it has completed. */
static void
link_complete(struct vbdev_pac_stack_io *io)
{
	struct vbdev_pac_chains *chains = io->chains;
	struct vbdev_pac_stack_io *waiter;

	LIST_REMOVE(io, link);
	free(io->page.iov_base);
	if (io->status != 0 && io->bdev_io->type != SPDK_BDEV_IO_TYPE_READ) {
		LIST_FOREACH(waiter, &chains->waits, wait.link) {
			waiter->wait.failed |= io->chain <= waiter->wait.last;
		}
	}
	chains->current = io->chain;
	chains->current_has_read = io->has_read;
	io->complete(io->bdev_io, io->status);
	chains->current = 0;
	chains->current_has_read = false;
}

static bool
is_same_place(const struct vbdev_pac_stack_io *a, const struct vbdev_pac_stack_io *b)
{
	return a->bdev_io->bdev == b->bdev_io->bdev &&
	       a->bdev_io->u.bdev.offset_blocks == b->bdev_io->u.bdev.offset_blocks;
}

/* A wrong answer costs time, but changes no data. */
static bool
is_rival(const struct vbdev_pac_stack_io *io, const struct vbdev_pac_stack_io *other)
{
	if (io->page.iov_base == NULL || io->chain == other->chain) {
		return false;
	}
	if (is_same_place(io, other)) {
		return vbdev_pac_blob_page_is_super(io->page.iov_base);
	}
	return other->page.iov_base != NULL &&
	       vbdev_pac_blob_pages_list_same_range(io->page.iov_base, other->page.iov_base);
}

/* A newer rival is awaited only if it awaits nothing but the volume. */
static bool
link_is_held(const struct vbdev_pac_stack_io *io)
{
	const struct vbdev_pac_stack_io *other;

	LIST_FOREACH(other, &io->chains->links, link) {
		if (is_rival(io, other) &&
		    (other->chain < io->chain || (other->answers_due > 0 && !other->waits))) {
			return true;
		}
	}
	return false;
}

static void
links_check(struct vbdev_pac_chains *chains)
{
	struct vbdev_pac_stack_io *io = LIST_FIRST(&chains->links);

	while (io != NULL) {
		if (io->answers_due == 0 && !link_is_held(io)) {
			link_complete(io);
			io = LIST_FIRST(&chains->links);
		} else {
			io = LIST_NEXT(io, link);
		}
	}
	waits_check(chains);
}

/* Whatever lvol sends to the app thread from this callback arrives before the next wait does. */
static void
discard_complete(struct vbdev_pac_stack_io *io)
{
	struct vbdev_pac_stack_io *next = STAILQ_NEXT(io, turn);

	STAILQ_REMOVE_HEAD(io->discards, turn);
	io->complete(io->bdev_io, io->status);
	if (next != NULL) {
		wait_start(next, true);
	}
}

void
vbdev_pac_chain_answer(struct vbdev_pac_stack_io *io, int status)
{
	io->status = io->status != 0 ? io->status : status;
	if (--io->answers_due > 0) {
		return;
	}
	if (io->chain != 0) {
		links_check(io->chains);
	} else if (io->bdev_io->type != SPDK_BDEV_IO_TYPE_UNMAP) {
		io->complete(io->bdev_io, io->status);
	} else if (io->wait.only_readers) {
		discard_complete(io);
	} else {
		STAILQ_INSERT_TAIL(io->discards, io, turn);
		if (STAILQ_FIRST(io->discards) == io) {
			wait_start(io, true);
		}
	}
}

static void
wait_ended(void *ctx)
{
	struct vbdev_pac_stack_io *io = ctx;

	vbdev_pac_chain_answer(io, io->wait.failed ? -EIO : 0);
}

/* The engine orders the writes of a block as it encrypts them, which it may put off. */
static int
link_copy_page(struct vbdev_pac_stack_io *io)
{
	const struct spdk_bdev_io *bdev_io = io->bdev_io;
	const struct spdk_bdev_io_block_params *params = &bdev_io->u.bdev;
	struct vbdev_pac_stack_io *other;

	if (bdev_io->type != SPDK_BDEV_IO_TYPE_WRITE || params->iovcnt != 1 ||
	    params->num_blocks * bdev_io->bdev->blocklen != PAGE ||
	    params->iovs[0].iov_len < PAGE) {
		return 0;
	}
	io->page = (struct iovec){ malloc(PAGE), PAGE };
	if (io->page.iov_base == NULL) {
		return -ENOMEM;
	}
	LIST_FOREACH(other, &io->chains->links, link) {
		if (other->page.iov_base != NULL && is_same_place(io, other)) {
			memcpy(other->page.iov_base, params->iovs[0].iov_base, PAGE);
		}
	}
	return 0;
}

static bool
is_in_raid(struct spdk_bdev *volume)
{
	const struct spdk_bdev_module *claimer = vbdev_pac_stack_claimer(volume);

	return claimer != NULL && strcmp(claimer->name, "raid") == 0;
}

int
vbdev_pac_chain_accept(struct vbdev_pac_stack_io *io, const struct vbdev_pac_needs *needs)
{
	struct vbdev_pac_chains *chains;
	bool waits = needs->fua || needs->flush;
	/* A store unmaps no metadata, and deleting an lvol may take many seals. */
	bool linked = needs->stacked && spdk_thread_is_app_thread(NULL) &&
		      io->bdev_io->type != SPDK_BDEV_IO_TYPE_UNMAP;

	if ((waits || linked) && is_in_raid(io->bdev_io->bdev)) {
		io->chains = &g_raid_chains;
	}
	chains = io->chains;
	io->answers_due = 1;
	if (linked) {
		bool reads = io->bdev_io->type == SPDK_BDEV_IO_TYPE_READ;

		waits &= chains->current == 0;
		/* A record reads only at its start. A copy or a load must not be one long chain. */
		io->chain = chains->current != 0 && !reads ? chains->current : ++chains->last;
		io->has_read = chains->current_has_read || reads;
		LIST_INSERT_HEAD(&chains->links, io, link);
		if (link_copy_page(io) != 0) {
			return -ENOMEM;
		}
		/* An I/O that is held for a rival must not wait for the rival's chain. */
		io->waits = waits = waits && !link_is_held(io);
	}
	if (waits) {
		wait_start(io, false);
	}
	return 0;
}
