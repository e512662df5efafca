/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/journal/pending.h"

#include "engine/shared.h"
#include "util/table.h"

bool
pac_pending_init(struct pac_pending *pending, uint32_t capacity, uint64_t leaves)
{
	uint32_t buckets = 1;

	while (buckets < capacity * PAC_BUCKETS_PER_NODE) {
		buckets *= 2;
	}
	*pending = (struct pac_pending){
		.buckets = pac_table_alloc(buckets, sizeof(*pending->buckets)),
		.nodes = pac_table_alloc(capacity + 1, sizeof(*pending->nodes)),
		.bucket_mask = buckets - 1,
		.capacity = capacity,
	};
	return pending->buckets != NULL && pending->nodes != NULL &&
	       pac_bitset_init(&pending->leaves[0], leaves) &&
	       pac_bitset_init(&pending->leaves[1], leaves);
}

void
pac_pending_fini(struct pac_pending *pending)
{
	pac_table_free(pending->buckets);
	pac_table_free(pending->nodes);
	pac_bitset_fini(&pending->leaves[0]);
	pac_bitset_fini(&pending->leaves[1]);
	memset(pending, 0, sizeof(*pending));
}

void
pac_pending_exchange(struct pac_pending *pending, struct pac_pending *other)
{
	assert(pac_pending_count(pending) == 0);
	other->current = pending->current;
	other->overrides = pending->overrides;
	PAC_SWAP(*pending, *other);
}

/* A leaf's buckets are neighbours, so that applying its entries touches few cache lines. */
static struct pac_pending_bucket *
bucket_of(const struct pac_pending *pending, uint64_t block)
{
	uint64_t scattered = (block / PAC_LEAF_ENTRIES * 0x9e3779b97f4a7c15ULL) >> 32;

	return &pending->buckets[(scattered + block / PAC_NODE_BLOCKS) & pending->bucket_mask];
}

static struct pac_pending_node *
node_find(const struct pac_pending *pending, const struct pac_pending_bucket *bucket,
	  uint64_t block, uint8_t batch)
{
	for (uint32_t n = bucket->head; n != 0; n = pending->nodes[n].next) {
		if (pending->nodes[n].block == block && pending->nodes[n].batch == batch) {
			return &pending->nodes[n];
		}
	}
	return NULL;
}

static struct pac_pending_node *
node_add(struct pac_pending *pending, struct pac_pending_bucket *bucket, uint64_t block)
{
	uint32_t n = pending->free_nodes;
	struct pac_pending_node *node;

	if (n != 0) {
		pending->free_nodes = pending->nodes[n].next;
	} else {
		assert(pending->nodes_touched < pending->capacity);
		n = ++pending->nodes_touched;
	}

	node = &pending->nodes[n];
	node->batch = pending->current;
	node->seq = 0;
	pac_store(&node->block, block);
	pac_store(&node->mask, 0);
	pac_store(&node->next, bucket->head);
	pac_store(&bucket->head, n);
	pac_bitset_add(&pending->leaves[pending->current], block / PAC_LEAF_ENTRIES);
	return node;
}

void
pac_pending_put(struct pac_pending *pending, uint64_t block, uint32_t count,
		const struct pac_entry *entries, uint64_t seq, uint64_t claimed,
		struct pac_overridden *overridden)
{
	static const struct pac_entry zero;
	uint32_t done = 0;

	overridden->count = 0;
	overridden->unclaimed = 0;
	if (!pending->occupied) {
		pac_store(&pending->occupied, true);
	}

	while (done < count) {
		uint32_t first = (block + done) % PAC_NODE_BLOCKS;
		uint32_t span = PAC_MIN(count - done, PAC_NODE_BLOCKS - first);
		uint64_t start = block + done - first;
		struct pac_pending_bucket *bucket = bucket_of(pending, start);
		struct pac_pending_node *node = node_find(pending, bucket, start, pending->current);

		pac_version_step(&bucket->version);
		if (node == NULL) {
			node = node_add(pending, bucket, start);
		}
		if (node->seq <= PAC_MUTATE("claimed-stays", claimed, 0)) {
			node->unclaimed = 0;
		}
		for (uint32_t i = first; i < first + span; i++, done++) {
			bool held = node->mask >> i & 1;
			uint64_t unclaimed = node->unclaimed >> i & 1;

			if (held && node->entries[i].pblock != 0) {
				overridden->unclaimed |= unclaimed << overridden->count;
				overridden->pblocks[overridden->count++] = node->entries[i].pblock;
			}
			pending->overrides += held;
			pending->count[pending->current] += !held;
			pac_store_words(&node->entries[i], entries ? &entries[done] : &zero,
					sizeof(zero));
		}
		pac_store(&node->mask, node->mask | pac_mask(first, span));
		node->unclaimed |= pac_mask(first, span);
		node->seq = seq;
		pac_version_step(&bucket->version);
	}
}

/*
 * Read the blocks of one node's range; bit i of *want and entries[i] stand for block + i.
 * Clears the bits that were found. Returns false if the bucket changed meanwhile.
 */
static bool
bucket_read(const struct pac_pending *pending, uint64_t block, uint64_t *want,
	    struct pac_entry *entries)
{
	uint32_t first = block % PAC_NODE_BLOCKS;
	const struct pac_pending_bucket *bucket = bucket_of(pending, block);
	uint64_t version = pac_load(&bucket->version);
	uint32_t n = pac_load(&bucket->head), i;

	if (version % 2 != 0) {
		return false;
	}
	while (n != 0 && *want != 0) {
		const struct pac_pending_node *node = &pending->nodes[n];

		PAC_PREEMPT(PAC_PREEMPT_READER);
		if (pac_load(&node->block) == block - first) {
			uint64_t found = *want & pac_load(&node->mask) >> first;

			PAC_PREEMPT(PAC_PREEMPT_READER);
			PAC_FOREACH_BIT(i, found) {
				pac_load_words(&entries[i], &node->entries[first + i],
					       sizeof(*entries));
			}
			*want &= ~found;
		}
		n = pac_load(&node->next);
		/* The node may have been retired and reused, and then leads into another chain. */
		if (PAC_MUTATE("revalidate-bucket", pac_load(&bucket->version) != version, false)) {
			return false;
		}
	}
	return true;
}

uint64_t
pac_pending_read(const struct pac_pending *pending, uint64_t block, uint64_t want,
		 struct pac_entry *entries, uint64_t *unknown)
{
	uint64_t absent = 0;

	*unknown = 0;
	if (!pac_load(&pending->occupied)) {
		return want;
	}
	while (want != 0) {
		uint32_t i = __builtin_ctzll(want);
		uint64_t here = want & pac_mask(i, PAC_NODE_BLOCKS - (block + i) % PAC_NODE_BLOCKS);
		uint64_t rest = here >> i;

		if (bucket_read(pending, block + i, &rest, &entries[i])) {
			absent |= rest << i;
		} else {
			*unknown |= here;
		}
		want &= ~here;
	}
	return absent;
}

void
pac_pending_prefetch(const struct pac_pending *pending, uint64_t block)
{
	pac_prefetch_for_write(bucket_of(pending, block), 1);
}

void
pac_pending_prefetch_leaf(const struct pac_pending *pending, uint64_t leaf, int stage)
{
	for (uint32_t i = 0; i < PAC_LEAF_NODES; i++) {
		const struct pac_pending_bucket *bucket =
			bucket_of(pending, leaf * PAC_LEAF_ENTRIES + i * PAC_NODE_BLOCKS);

		pac_prefetch(stage == 0 ? (const void *)bucket : &pending->nodes[bucket->head], 1);
	}
}

uint32_t
pac_pending_find(const struct pac_pending *pending, uint8_t batch, uint64_t leaf,
		 struct pac_pending_node *nodes[PAC_LEAF_NODES])
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < PAC_LEAF_NODES; i++) {
		uint64_t block = leaf * PAC_LEAF_ENTRIES + i * PAC_NODE_BLOCKS;

		nodes[count] = node_find(pending, bucket_of(pending, block), block, batch);
		count += nodes[count] != NULL;
	}
	return count;
}

void
pac_pending_retire(struct pac_pending *pending, struct pac_pending_node **nodes, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		struct pac_pending_node *node = nodes[i];
		struct pac_pending_bucket *bucket = bucket_of(pending, node->block);
		uint32_t n = node - pending->nodes;
		uint32_t *link = &bucket->head;

		while (*link != n) {
			link = &pending->nodes[*link].next;
		}
		pac_version_step(&bucket->version);
		pac_store(link, node->next);
		pac_version_step(&bucket->version);

		pac_store(&node->next, pending->free_nodes);
		pending->free_nodes = n;
		pending->count[node->batch] -= __builtin_popcount(node->mask);
		pac_bitset_remove(&pending->leaves[node->batch], node->block / PAC_LEAF_ENTRIES);
	}
	if (pac_pending_count(pending) == 0) {
		pac_store(&pending->occupied, false);
	}
}

void
pac_pending_cut(struct pac_pending *pending)
{
	pending->current ^= 1;
	assert(pending->count[pending->current] == 0);
}
