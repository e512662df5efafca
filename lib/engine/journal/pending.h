/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The pending table: entries that are published, and not yet in the tree. The update thread owns
 * the table; reactors call only pac_pending_read().
 *
 * The table holds up to two batches. New entries go to the current batch. While a checkpoint
 * applies the old batch, a block may have an entry in each.
 */

#ifndef PAC_PENDING_H
#define PAC_PENDING_H

#include "engine/ondisk/record.h"
#include "util/bitset.h"

/* Neighbouring blocks share a node, so that a 32 KiB write costs one lookup. */
#define PAC_NODE_BLOCKS 8
#define PAC_LEAF_NODES	(PAC_LEAF_ENTRIES / PAC_NODE_BLOCKS)

/* Applying a leaf walks each of its chains, so most must be empty. */
#define PAC_BUCKETS_PER_NODE 4

struct pac_pending_node {
	uint64_t block; /* the first block of the node's range */
	uint32_t next; /* in the bucket, or in the free list; 0 ends it */
	uint8_t mask; /* which entries it holds */
	uint8_t batch;
	/* Which entries are newer than the target of every seal that had begun at record seq. */
	uint8_t unclaimed;
	uint64_t seq; /* the last record that changed it */
	struct pac_entry entries[PAC_NODE_BLOCKS];
};

/* A bucket's nodes are chained newest first. One version number covers them all. */
struct pac_pending_bucket {
	uint64_t version;
	uint32_t head;
};

/* The physical blocks of the entries that one change overrode. */
struct pac_overridden {
	uint32_t count;
	uint64_t pblocks[PAC_CHANGE_BLOCKS];
	/* Bit i: the entry of pblocks[i] came after the target of every seal that has begun. */
	uint64_t unclaimed;
};

struct pac_pending {
	/* Reactors read these fields, which rarely change. */
	struct pac_pending_bucket *buckets PAC_OWN_LINE;
	struct pac_pending_node *nodes; /* counted from 1 */
	uint32_t bucket_mask;
	bool occupied;

	uint32_t capacity PAC_OWN_LINE; /* in nodes */
	uint32_t nodes_touched;
	uint32_t free_nodes;
	uint8_t current;
	/* For each batch: how many entries it has, and the leaves that they belong to. */
	uint64_t count[2];
	struct pac_bitset leaves[2];
	uint64_t overrides;
};

/* Make room for capacity nodes, so at least that many entries. Returns false without memory. */
bool pac_pending_init(struct pac_pending *pending, uint32_t capacity, uint64_t leaves);
void pac_pending_fini(struct pac_pending *pending);

/* Exchange an empty table for a new one. Nobody may be reading it. */
void pac_pending_exchange(struct pac_pending *pending, struct pac_pending *other);

/*
 * Publish record seq's entries for count blocks; NULL means zero entries. claimed is the target
 * of the latest seal that has begun, which was then the last published record.
 */
void pac_pending_put(struct pac_pending *pending, uint64_t block, uint32_t count,
		     const struct pac_entry *entries, uint64_t seq, uint64_t claimed,
		     struct pac_overridden *overridden);

/*
 * On any thread: for each bit i of want, copy the newest entry of block + i to entries[i].
 * Returns the bits that have none. Bits that met a concurrent change go to *unknown instead.
 */
uint64_t pac_pending_read(const struct pac_pending *pending, uint64_t block, uint64_t want,
			  struct pac_entry *entries, uint64_t *unknown);

/* Ask for the memory that pac_pending_put() will need first for a block. */
void pac_pending_prefetch(const struct pac_pending *pending, uint64_t block);

/* The same for pac_pending_find(). Stage 1 reads what stage 0 has asked for. */
void pac_pending_prefetch_leaf(const struct pac_pending *pending, uint64_t leaf, int stage);

/* Find a leaf's nodes in one batch, and return their number. */
uint32_t pac_pending_find(const struct pac_pending *pending, uint8_t batch, uint64_t leaf,
			  struct pac_pending_node *nodes[PAC_LEAF_NODES]);

/* Remove the nodes that pac_pending_find() returned, once the leaf holds their entries. */
void pac_pending_retire(struct pac_pending *pending, struct pac_pending_node **nodes,
			uint32_t count);

/* Make the current batch the old one. The previous old batch must be empty. */
void pac_pending_cut(struct pac_pending *pending);

static inline uint64_t
pac_pending_count(const struct pac_pending *pending)
{
	return pending->count[0] + pending->count[1];
}

#endif
