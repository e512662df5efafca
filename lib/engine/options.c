/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/options.h"

#include "engine/ondisk/branch.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

const struct pac_choice pac_ciphers = { "cipher", { NULL, "aes-256-gcm", "aes-128-gcm", "none" } };
const struct pac_choice pac_trees = { "tree", { NULL, "balanced", "dmt" } };
const struct pac_choice pac_update_modes = { "update_mode", { "async", "sync" } };
const struct pac_choice pac_seal_modes = { "seal_mode", { "journal", "root" } };
const struct pac_choice pac_write_modes = { "write_mode",
					    { "journaled", "write_back", "write_through" } };

struct range {
	const char *name;
	uint64_t value, min, max;
};

void
pac_options_init(struct pac_options *opts)
{
	*opts = (struct pac_options){
		.spare_percent = 5,
		.anchor_timeout_ms = 20000,
		.lease_ms = 10000,
		.tuning = {
			.cache_mib = 64,
			.queue_size = 32768,
			.high_watermark = 100,
			.low_watermark = 25,
			.update_rate = 100000,
			.seal_interval_ms = 5000,
			.splay_window = true,
			.splay_probability = 0.01,
		},
		.limits = {
			.format_version = PAC_FORMAT_VERSION,
			.spare_floor = 1024,
			.generation_shift = 32,
			.mib_pages = PAC_MIB_BLOCKS,
			.unsealed_blocks = 65536,
			.touched_leaves = 16384,
			.journal_window = 64,
			.wipe_margin = 1u << 20,
			.end_blocks = PAC_MIB_BLOCKS,
			.wipe_segment = PAC_MAX_WIPE_SEGMENT,
			.outage_ms = 25000,
			.checkpoint_ms = 55000,
			.seal_grace_ms = 5000,
			.anchor_check_ms = 60000,
			.channel_ops = 128,
			.channel_buffers = 16,
		},
	};
}

enum pac_tree_type
pac_options_tree(const struct pac_options *opts)
{
	return opts->tree != 0 ? opts->tree : PAC_TREE_BALANCED;
}

uint32_t
pac_options_arity(const struct pac_options *opts)
{
	if (opts->arity != 0) {
		return opts->arity;
	}
	return opts->tree == PAC_TREE_DMT ? 2 : PAC_MAX_FANOUT;
}

static int
ranges_check(const struct range *ranges, size_t count, struct pac_error *err)
{
	for (const struct range *range = ranges; range < ranges + count; range++) {
		if (range->value < range->min || range->value > range->max) {
			return pac_error_set(err, PAC_E_INVALID,
					     "%s is %" PRIu64 ", but must be from %" PRIu64
					     " to %" PRIu64,
					     range->name, range->value, range->min, range->max);
		}
	}
	return 0;
}

int
pac_tuning_check(const struct pac_tuning *tuning, enum pac_tree_type tree, struct pac_error *err)
{
	const struct range ranges[] = {
		{ "cache_mib", tuning->cache_mib, 1, 1048576 },
		{ "queue_size", tuning->queue_size, 64, 1048576 },
		{ "high_watermark", tuning->high_watermark, 1, 100 },
		{ "low_watermark", tuning->low_watermark, 0, 99 },
		{ "update_rate", tuning->update_rate, 0, 1000000000 },
		{ "seal_interval_ms", tuning->seal_interval_ms, 0, 86400000 },
	};

	if (ranges_check(ranges, PAC_COUNTOF(ranges), err) != 0) {
		return err->code;
	}
	if (tuning->low_watermark >= tuning->high_watermark) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"low_watermark is %u, but must be below high_watermark, which is %u",
			tuning->low_watermark, tuning->high_watermark);
	}
	if (!(tuning->splay_probability >= 0 && tuning->splay_probability <= 1)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "splay_probability is %g, but must be from 0 to 1",
				     tuning->splay_probability);
	}
	if (tuning->splay_given && tree == PAC_TREE_BALANCED) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"splay_window and splay_probability need tree=dmt, and this tree is "
			"balanced: leave them out");
	}
	return 0;
}

int
pac_options_check(const struct pac_options *opts, struct pac_error *err)
{
	const struct range ranges[] = {
		{ "size_mib", opts->size_mib ? opts->size_mib : 1, 1,
		  PAC_MAX_BLOCKS / PAC_MIB_BLOCKS },
		{ "spare_percent", opts->spare_percent, 0, 100 },
		{ "anchor_timeout_ms", opts->anchor_timeout_ms, 1, 3600000 },
		{ "lease_ms", opts->lease_ms, 1000, 3600000 },
	};

	if (ranges_check(ranges, PAC_COUNTOF(ranges), err) != 0 ||
	    pac_tuning_check(&opts->tuning, opts->format ? pac_options_tree(opts) : opts->tree,
			     err) != 0) {
		return err->code;
	}
	if (opts->block_size != 0 && !pac_block_size_valid(opts->block_size)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "block_size is %u, but must be 512 or 4096", opts->block_size);
	}
	if (pac_tree_kind(pac_options_tree(opts))->fanout(pac_options_arity(opts)) == 0) {
		return pac_error_set(err, PAC_E_INVALID, "arity is %u, but %s", opts->arity,
				     opts->tree == PAC_TREE_DMT ?
					     "tree=dmt is binary: leave it out" :
					     "must be 2, 4, 8, 16, 32, 64 or 128");
	}
	if (opts->format ? opts->inspect || opts->repair || opts->adopt != PAC_ADOPT_NONE :
			   opts->inspect && opts->repair) {
		return pac_error_set(err, PAC_E_INVALID, "%s",
				     opts->format ?
					     "a format cannot also inspect, repair or adopt" :
					     "an inspection writes nothing, so cannot repair");
	}
	if (opts->force && !opts->format) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"force has a meaning only with format: leave it out to open a volume");
	}
	return 0;
}

int
pac_choice_parse(const struct pac_choice *choice, const char *word, struct pac_error *err)
{
	char list[128];
	int length = 0;

	for (size_t i = 0; i < PAC_COUNTOF(choice->words); i++) {
		if (choice->words[i] == NULL) {
			continue;
		}
		if (strcasecmp(choice->words[i], word) == 0) {
			return i;
		}
		length += snprintf(list + length, sizeof(list) - length, "%s%s", length ? ", " : "",
				   choice->words[i]);
	}
	return pac_error_set(err, PAC_E_INVALID, "%s must be one of %s, not '%s'",
			     choice->parameter, list, word);
}
