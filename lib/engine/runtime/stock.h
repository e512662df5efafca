/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Places that a channel was granted ahead of time. The update thread adds at the tail. Whoever
 * moves the head owns the places that it passes, so the update thread can recall a stock without
 * the help of its reactor, which may be idle or delayed.
 */

#ifndef PAC_STOCK_H
#define PAC_STOCK_H

#include "engine/shared.h"

#define PAC_STOCK_SIZE 1024

/* Writes of this many blocks or more are given runs of at least this length, while some last. */
#define PAC_RUN_BLOCKS 8

enum pac_stock_kind {
	PAC_STOCK_SINGLES,
	PAC_STOCK_RUNS,
	PAC_STOCKS,
};

struct pac_stock {
	uint64_t head PAC_OWN_LINE;
	uint64_t tail PAC_OWN_LINE;
	uint64_t places[PAC_STOCK_SIZE] PAC_OWN_LINE;
};

static inline enum pac_stock_kind
pac_stock_kind(uint32_t blocks)
{
	return blocks >= PAC_RUN_BLOCKS ? PAC_STOCK_RUNS : PAC_STOCK_SINGLES;
}

/* On the update thread. The reactor may take more at any moment. */
static inline uint32_t
pac_stock_count(const struct pac_stock *stock)
{
	return stock->tail - pac_load(&stock->head);
}

/* On the update thread, which has seen that there is room. */
static inline void
pac_stock_add(struct pac_stock *stock, const uint64_t *places, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		pac_store(&stock->places[(stock->tail + i) % PAC_STOCK_SIZE], places[i]);
	}
	pac_store(&stock->tail, stock->tail + count);
}

/* On either thread: take count places, or none if there are too few or the other side won. */
static inline bool
pac_stock_take(struct pac_stock *stock, uint64_t *places, uint32_t count)
{
	uint64_t head = pac_load(&stock->head);

	if (pac_load(&stock->tail) - head < count) {
		return false;
	}
	for (uint32_t i = 0; i < count; i++) {
		places[i] = pac_load(&stock->places[(head + i) % PAC_STOCK_SIZE]);
	}
	PAC_PREEMPT(PAC_PREEMPT_TAKER);
	PAC_INJECT("stock-swap", head = stock->head);
	return pac_exchange(&stock->head, &head, head + count);
}

#endif
