/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A hash table of structures that each embed a 64-bit id. A zeroed table is empty. */

#ifndef PAC_IDMAP_H
#define PAC_IDMAP_H

#include "util/util.h"

struct pac_idmap_link {
	uint64_t id;
	struct pac_idmap_link *next;
};

struct pac_idmap {
	struct pac_idmap_link **buckets;
	uint32_t bits;
	size_t count;
	/* The only bucket, until there is memory for more. */
	struct pac_idmap_link *first;
};

/* Returns NULL if no link has the id. */
struct pac_idmap_link *pac_idmap_find(struct pac_idmap *map, uint64_t id);

/* The id must be new. Never fails: without memory, the table only gets slower. */
void pac_idmap_add(struct pac_idmap *map, struct pac_idmap_link *link, uint64_t id);

void pac_idmap_remove(struct pac_idmap *map, const struct pac_idmap_link *link);

/* Leave the table empty. Each link must be the start of a block from malloc(), and is freed. */
void pac_idmap_free(struct pac_idmap *map);

#endif
