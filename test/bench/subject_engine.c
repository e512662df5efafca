/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The engine's tree and cache, driven as the applier does with update_mode=sync. */

#include "host.h"
#include "must.h"
#include "subject.h"

struct engine {
	struct subject subject;
	struct host host;
	const struct trace *trace;
	uint64_t rng;
	uint64_t changes;
};

static void
leaf_change(struct engine *engine, struct pac_frame *leaf)
{
	struct pac_volume *vol = engine->host.vol;
	struct pac_entry entry = { .pblock = vol->sb.layout.first_pblock };
	union pac_page *page = pac_tree_change_begin(&vol->tree, leaf);

	engine->changes++;
	memcpy(entry.nonce, &engine->changes, sizeof(engine->changes));
	pac_store_words(&page->entries[0], &entry, sizeof(entry));
	pac_tree_change_end(leaf);
}

static void
engine_access(struct subject *subject, const struct access *access)
{
	struct engine *engine = PAC_OWNER(subject, struct engine, subject);
	struct pac_volume *vol = engine->host.vol;
	struct pac_frame *leaf = host_leaf(&engine->host, access->leaf);

	if (access->type == ACCESS_UPDATE) {
		leaf_change(engine, leaf);
	}
	if (pac_chance(&engine->rng, vol->rt.shared.splay_odds)) {
		pac_tree_warm(&vol->tree, leaf);
	}
	pac_tree_rehash(&vol->tree, leaf);
}

static uint32_t
engine_depth(struct subject *subject, uint32_t slot)
{
	struct engine *engine = PAC_OWNER(subject, struct engine, subject);
	uint64_t leaf = engine->trace->leaves[slot];
	struct pac_volume *vol = engine->host.vol;

	return pac_tree_depth(&vol->tree,
			      pac_tree_leaf(&vol->tree, leaf) ?: host_leaf(&engine->host, leaf));
}

static void
engine_free(struct subject *subject)
{
	struct engine *engine = PAC_OWNER(subject, struct engine, subject);

	host_free(&engine->host);
	free(engine);
}

static void
engine_fill(struct engine *engine, bool all)
{
	const struct trace *trace = engine->trace;
	struct pac_volume *vol = engine->host.vol;

	for (uint64_t i = 0; i < (all ? vol->sb.layout.leaves : trace->leaf_count); i++) {
		leaf_change(engine, host_leaf(&engine->host, all ? i : trace->leaves[i]));
	}
	host_save_and_forget(&engine->host);
}

struct subject *
subject_engine(const struct trace *trace, const struct subject_options *options,
	       enum pac_tree_type tree, uint32_t arity)
{
	struct engine *engine = must_have(calloc(1, sizeof(*engine)));
	struct pac_options opts;

	pac_options_init(&opts);
	opts.format = true;
	opts.size_mib = trace->size >> 20;
	opts.tree = tree;
	opts.arity = arity;
	/* The papers compare trees of SHA-256. */
	opts.leaves = PAC_LEAVES_SHA_256;
	opts.tuning.cache_mib = options->cache_mib;
	opts.tuning.splay_probability = options->splay_probability;
	host_format(&engine->host, &opts);

	engine->trace = trace;
	engine->rng = options->seed;
	engine->subject = (struct subject){
		.access = engine_access,
		.depth = engine_depth,
		.free = engine_free,
		.hashes = &engine->host.vol->rt.hashes,
		.misses = &engine->host.vol->tree.cache_misses,
		.splays = &engine->host.vol->tree.splays,
	};
	engine_fill(engine, options->fill_all);
	return &engine->subject;
}
