/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Free physical blocks that the allocator has reserved for a channel. The update thread adds at the
 * tail. Whoever advances the head owns the blocks that it passes, so the update thread can take a
 * pool back without help from the reactor, which may be idle or delayed.
 */

#ifndef PAC_POOL_H
#define PAC_POOL_H

#include "engine/shared.h"

#define PAC_POOL_SIZE 1024

/* Writes of this many blocks or more get runs of at least this length, while there are any. */
#define PAC_RUN_BLOCKS 8

enum pac_pool_kind {
	PAC_POOL_SINGLES,
	PAC_POOL_RUNS,
	PAC_POOLS,
};

struct pac_pool {
	uint64_t head PAC_OWN_LINE;
	uint64_t tail PAC_OWN_LINE;
	uint64_t pblocks[PAC_POOL_SIZE] PAC_OWN_LINE;
};

static inline enum pac_pool_kind
pac_pool_kind(uint32_t blocks)
{
	return blocks >= PAC_RUN_BLOCKS ? PAC_POOL_RUNS : PAC_POOL_SINGLES;
}

/* On the update thread. The reactor may take more at any moment. */
static inline uint32_t
pac_pool_count(const struct pac_pool *pool)
{
	return pool->tail - pac_load(&pool->head);
}

/* On the update thread. The caller has checked that there is room. */
static inline void
pac_pool_add(struct pac_pool *pool, const uint64_t *pblocks, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		pac_store(&pool->pblocks[(pool->tail + i) % PAC_POOL_SIZE], pblocks[i]);
	}
	pac_store(&pool->tail, pool->tail + count);
}

/* On either thread: take count blocks, or none if there are too few or the other thread won. */
static inline bool
pac_pool_take(struct pac_pool *pool, uint64_t *pblocks, uint32_t count)
{
	uint64_t head = pac_load(&pool->head);

	if (pac_load(&pool->tail) - head < count) {
		return false;
	}
	for (uint32_t i = 0; i < count; i++) {
		pblocks[i] = pac_load(&pool->pblocks[(head + i) % PAC_POOL_SIZE]);
	}
	pac_prefetch(&pool->pblocks[(head + count + 8) % PAC_POOL_SIZE], 1);
	PAC_PREEMPT(PAC_PREEMPT_TAKER);
	PAC_INJECT("pool-swap", head = pool->head);
	return pac_exchange(&pool->head, &head, head + count);
}

#endif
