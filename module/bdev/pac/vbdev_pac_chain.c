/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_chain.h"

#include "spdk/thread.h"

bool
vbdev_pac_chains_add(struct vbdev_pac_chains *chains, struct vbdev_pac_link *link)
{
	link->chain = chains->current != 0 ? chains->current : ++chains->last;
	LIST_INSERT_HEAD(&chains->links, link, entry);
	return chains->current == 0;
}

static uint64_t
oldest_chain(const struct vbdev_pac_chains *chains)
{
	const struct vbdev_pac_link *link;
	uint64_t oldest = UINT64_MAX;

	LIST_FOREACH(link, &chains->links, entry) {
		oldest = spdk_min(oldest, link->chain);
	}
	return oldest;
}

static void
wait_done(void *ctx)
{
	struct vbdev_pac_chain_wait *wait = ctx;

	wait->done(wait, wait->ok);
}

void
vbdev_pac_chains_enter(struct vbdev_pac_chains *chains, struct vbdev_pac_link *link,
		       bool change_failed)
{
	struct vbdev_pac_chain_wait *wait;

	LIST_REMOVE(link, entry);
	chains->current = link->chain;
	if (!change_failed) {
		return;
	}
	LIST_FOREACH(wait, &chains->waits, entry) {
		wait->ok &= link->chain > wait->last;
	}
}

void
vbdev_pac_chains_leave(struct vbdev_pac_chains *chains)
{
	uint64_t oldest = LIST_EMPTY(&chains->waits) ? 0 : oldest_chain(chains);
	struct vbdev_pac_chain_wait *wait, *next;

	chains->current = 0;
	LIST_FOREACH_SAFE(wait, &chains->waits, entry, next) {
		/* A chain that finds its lvol being recorded hands its last step to that chain. */
		if (wait->last < oldest && !wait->final_round) {
			wait->last = chains->last;
			wait->final_round = true;
		}
		if (wait->last < oldest) {
			LIST_REMOVE(wait, entry);
			spdk_thread_send_msg(wait->thread, wait_done, wait);
		}
	}
}

static void
wait_begin(void *ctx)
{
	struct vbdev_pac_chain_wait *wait = ctx;
	struct vbdev_pac_chains *chains = wait->chains;

	wait->last = spdk_min(wait->last, chains->last);
	if (wait->last < oldest_chain(chains)) {
		spdk_thread_send_msg(wait->thread, wait_done, wait);
	} else {
		LIST_INSERT_HEAD(&chains->waits, wait, entry);
	}
}

void
vbdev_pac_chains_await(struct vbdev_pac_chains *chains, const struct vbdev_pac_link *own,
		       struct vbdev_pac_chain_wait *wait, vbdev_pac_chain_fn done)
{
	/* Chains wait only for older chains, so that no two can wait for each other. */
	*wait = (struct vbdev_pac_chain_wait){
		.chains = chains,
		.thread = spdk_get_thread(),
		.done = done,
		.last = own->chain != 0 ? own->chain - 1 : UINT64_MAX,
		.final_round = own->chain != 0,
		.ok = true,
	};
	spdk_thread_send_msg(spdk_thread_get_app_thread(), wait_begin, wait);
}
