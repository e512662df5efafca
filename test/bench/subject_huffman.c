/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* H-OPT. Its hashes are really computed, with the engine's hasher, so that it can be timed. */

#include "engine/ondisk/format.h"
#include "must.h"
#include "subject.h"

/* Cached verifies hash nothing, so they only break ties: updates are the high half. */
typedef unsigned __int128 weight_t;
#define UPDATE_WEIGHT ((weight_t)1 << 64)

/* The first nodes are the trace's leaves, by slot. */
struct node {
	weight_t weight;
	struct node *parent;
	uint8_t side;
	bool cached;
	struct pac_hash children[2];
};

struct huffman {
	struct subject subject;
	struct pac_stats stats;
	struct pac_hasher *hasher;
	struct node *nodes;
	/* Stands in for every leaf's bytes. */
	union pac_page page;
};

static int
node_compare(const void *a, const void *b)
{
	const struct node *left = *(struct node *const *)a, *right = *(struct node *const *)b;

	if (left->weight != right->weight) {
		return left->weight < right->weight ? -1 : 1;
	}
	return (left > right) - (left < right);
}

/*
 * Join the two lightest until one is left. Joined nodes come out in order of weight, so they are
 * a second sorted queue. Ties go to the leaves, which keeps equal weights balanced.
 */
static void
nodes_join(struct node *nodes, size_t leaves)
{
	struct node **sorted = must_have(calloc(leaves, sizeof(struct node *)));
	struct node *joined = &nodes[leaves];
	size_t taken = 0;

	for (size_t i = 0; i < leaves; i++) {
		sorted[i] = &nodes[i];
	}
	qsort(sorted, leaves, sizeof(struct node *), node_compare);

	for (struct node *parent = joined; parent < &nodes[2 * leaves - 1]; parent++) {
		for (uint8_t side = 0; side < 2; side++) {
			bool leaf = taken < leaves &&
				    (joined == parent || sorted[taken]->weight <= joined->weight);
			struct node *child = leaf ? sorted[taken++] : joined++;

			child->parent = parent;
			child->side = side;
			parent->weight += child->weight;
		}
	}
	free(sorted);
}

static void
request_run(struct huffman *huffman, struct pac_hash_request *req)
{
	huffman->stats.hashes++;
	pac_hasher_run(huffman->hasher, req, 1);
}

static void
huffman_access(struct subject *subject, const struct access *access)
{
	struct huffman *huffman = PAC_OWNER(subject, struct huffman, subject);
	struct pac_hash_request req =
		pac_page_request(PAC_DOMAIN_TREE, 0, access->leaf, &huffman->page);
	struct node *node = &huffman->nodes[access->slot];

	if (!node->cached) {
		node->cached = true;
		huffman->stats.cache_misses++;
		request_run(huffman, &req);
	}
	if (access->type != ACCESS_UPDATE) {
		return;
	}
	request_run(huffman, &req);
	for (; node->parent != NULL; node = node->parent) {
		node->parent->children[node->side] = req.hash;
		req.data = node->parent->children;
		req.length = sizeof(node->children);
		request_run(huffman, &req);
	}
}

static uint32_t
huffman_depth(struct subject *subject, uint32_t slot)
{
	const struct node *node = &PAC_OWNER(subject, struct huffman, subject)->nodes[slot];
	uint32_t depth = 0;

	while ((node = node->parent) != NULL) {
		depth++;
	}
	return depth;
}

static void
huffman_free(struct subject *subject)
{
	struct huffman *huffman = PAC_OWNER(subject, struct huffman, subject);

	pac_hasher_free(huffman->hasher);
	free(huffman->nodes);
	free(huffman);
}

struct subject *
subject_huffman(const struct trace *trace, const struct subject_options *options)
{
	/* The leaves that are never accessed weigh nothing, so one node stands for their subtree.
	 */
	bool untouched = options->fill_all && trace_volume_leaves(trace) > trace->leaf_count;
	struct huffman *huffman = must_have(calloc(1, sizeof(*huffman)));
	size_t leaves = trace->leaf_count + untouched;
	const uint8_t key[PAC_KEY_SIZE] = {};

	huffman->hasher = must_have(pac_hasher_create(key));
	huffman->nodes = must_have(calloc(2 * leaves - 1, sizeof(struct node)));
	for (size_t i = trace->first_counted; i < trace->count; i++) {
		const struct access *access = &trace->accesses[i];

		huffman->nodes[access->slot].weight +=
			access->type == ACCESS_UPDATE ? UPDATE_WEIGHT : 1;
	}
	nodes_join(huffman->nodes, leaves);

	huffman->subject = (struct subject){
		.access = huffman_access,
		.depth = huffman_depth,
		.free = huffman_free,
		.hashes = &huffman->stats.hashes,
		.misses = &huffman->stats.cache_misses,
		.splays = &huffman->stats.splays,
	};
	return &huffman->subject;
}
