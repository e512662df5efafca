/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/budget.h"

#include "engine/maintenance/footprint.h"
#include "engine/shared.h"

#define MIB_SHIFT 20

/* The sum of all claims. */
static struct pac_claim g_total PAC_OWN_LINE;

/* A cache uses no more memory than the whole tree takes. */
static uint64_t
usable_mib(const struct pac_layout *layout, uint32_t cache_mib)
{
	return PAC_MIN(cache_mib, PAC_DIV_UP(pac_shape_pages(&layout->tree), PAC_MIB_BLOCKS));
}

void
pac_budget_claim(struct pac_claim *claim, const struct pac_layout *layout,
		 const struct pac_options *opts)
{
	struct pac_claim next = {};

	if (layout != NULL) {
		struct pac_options uncached = *opts;

		uncached.tuning.cache_mib = 1;
		next.tables = pac_footprint(layout, &uncached) >> MIB_SHIFT;
		next.given_cache = usable_mib(layout, opts->tuning.cache_mib);
		if (opts->tuning.cache_mib == 0) {
			next.default_cache =
				usable_mib(layout, pac_default_cache_mib(layout->blocks));
		}
	}
	__atomic_fetch_add(&g_total.tables, next.tables - claim->tables, __ATOMIC_RELEASE);
	__atomic_fetch_add(&g_total.given_cache, next.given_cache - claim->given_cache,
			   __ATOMIC_RELEASE);
	__atomic_fetch_add(&g_total.default_cache, next.default_cache - claim->default_cache,
			   __ATOMIC_RELEASE);
	*claim = next;
}

/* A new size empties a cache, so sizes go down in steps of a quarter, and seldom change. */
uint32_t
pac_budget_grant(const struct pac_layout *layout, uint64_t limit)
{
	uint64_t mib = limit >> MIB_SHIFT, room = mib - mib / 8,
		 total = pac_load(&g_total.default_cache);
	uint64_t tables = pac_load(&g_total.tables), given = pac_load(&g_total.given_cache);
	uint64_t budget = PAC_MIN(PAC_MAX(room - PAC_MIN(tables, room), mib / 16), mib / 4);
	uint32_t grant = pac_default_cache_mib(layout->blocks);

	budget -= PAC_MIN(given, budget);
	if (total > budget) {
		grant = usable_mib(layout, grant);
	}
	for (; total > budget && grant > 1; total = total * 3 / 4) {
		grant = grant * 3 / 4;
	}
	return grant;
}
