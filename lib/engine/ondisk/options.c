/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/options.h"

#include "engine/ondisk/branch.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#define MAX_CACHE_MIB 1048576

const struct pac_choice pac_ciphers = { "cipher", { NULL, "aes-256-gcm", "aes-128-gcm", "none" } };
const struct pac_choice pac_trees = { "tree", { NULL, "balanced", "dmt" } };
const struct pac_choice pac_leaf_types = { "leaves", { NULL, "aes-gcm", "sha-256" } };
const struct pac_choice pac_update_modes = { "update_mode", { "async", "sync" } };
const struct pac_choice pac_seal_modes = { "seal_mode", { "journal", "root" } };
const struct pac_choice pac_write_modes = { "write_mode",
					    { "journaled", "write_back", "write_through" } };

/*
 * After the field come the flags, the description, the default, the range and the unit. A new
 * option also needs a line in scripts/bdev_pac_rpc.py and a row in docs/rpc.md.
 */
#define OPTION(field, ...) PAC_FIELD(#field, pac_options, field, __VA_ARGS__)
#define FIXED(field, ...)  OPTION(field, PAC_FIELD_IN_HEADER, __VA_ARGS__)
#define SAVED(field, ...)  OPTION(field, PAC_FIELD_SAVED, __VA_ARGS__)
#define TUNING(field, flags, ...)                    \
	PAC_FIELD(#field, pac_options, tuning.field, \
		  PAC_FIELD_SAVED | PAC_FIELD_TUNABLE | (flags), __VA_ARGS__)

const struct pac_field pac_option_fields[] = {
	OPTION(format, 0, "make a new, empty volume"),
	OPTION(force, 0, "format even if the base is not blank"),
	FIXED(size_mib, "the size that clients see", 0, 1, PAC_MAX_BLOCKS / PAC_MIB_BLOCKS, "MiB"),
	FIXED(uuid, "the volume's identity"),
	FIXED(block_size, "the block size that clients see", 4096, 512, 4096, "bytes"),
	FIXED(cipher, "the cipher of the data", PAC_CIPHER_AES_256_GCM, .choice = &pac_ciphers),
	FIXED(tree, "the kind of hash tree", PAC_TREE_BALANCED, .choice = &pac_trees),
	FIXED(arity, "the children of a balanced tree's node", PAC_MAX_FANOUT, 2, PAC_MAX_FANOUT),
	FIXED(leaves, "what protects the tree's leaves", PAC_LEAVES_AES_GCM,
	      .choice = &pac_leaf_types),
	OPTION(spare_percent, 0, "room beyond the size", 5, 0, 100, "percent"),
	OPTION(base_fenced, 0, "confirm that the last owner can no longer write"),
	OPTION(clients_restarted, 0, "confirm that no client has outlived the last owner"),
	SAVED(read_only, "write nothing, to the base or to the anchor"),
	SAVED(discard_passdown, "unmap discarded space on the base"),
	SAVED(update_mode, "when the root changes", PAC_UPDATE_ASYNC, .choice = &pac_update_modes),
	SAVED(seal_mode, "what a flush waits for", PAC_SEAL_JOURNAL, .choice = &pac_seal_modes),
	SAVED(write_mode, "what a write waits for", PAC_WRITE_JOURNALED,
	      .choice = &pac_write_modes),
	SAVED(anchor_timeout_ms, "how long to wait for an anchor", 20000, 1, 3600000, "ms"),
	SAVED(lease_ms, "how long a network anchor's lease lasts", 10000, 1000, 3600000, "ms"),
	TUNING(cache_mib, PAC_FIELD_AUTOMATIC, "memory for verified tree pages, and for hints", 0,
	       1, MAX_CACHE_MIB, "MiB"),
	TUNING(queue_size, 0, "updates that may wait for the tree", 32768, 64, 1048576, "entries"),
	TUNING(high_watermark, 0, "writers wait at this queue level", 100, 1, 100, "percent"),
	TUNING(low_watermark, 0, "writers go on at this queue level", 25, 0, 99, "percent"),
	TUNING(update_rate, 0, "tree updates each second, below the low watermark", 100000, 0,
	       1000000000, "entries"),
	TUNING(seal_interval_ms, 0, "seal once a write has been unsealed this long; 0 for never",
	       5000, 0, 86400000, "ms"),
	TUNING(auto_compact, 0, "whether idle time makes scattered ranges contiguous", true),
	TUNING(splay_window, PAC_FIELD_DMT_ONLY, "whether the tree adapts to the workload", true),
	TUNING(splay_probability, PAC_FIELD_DMT_ONLY, "the share of accesses sampled", 0.01, 0, 1),
	{},
};

void
pac_options_init(struct pac_options *opts)
{
	*opts = (struct pac_options){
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
			.data_lag_us = 20000,
.idle_ms = 1000,
.moves_per_block = 4,
.channel_ops = 128,
			.channel_buffers = 16,
		},
	};
	PAC_FOREACH_FIELD(option, pac_option_fields) {
		if (!(option->flags & PAC_FIELD_IN_HEADER)) {
			pac_field_set(option, opts, option->preset);
		}
	}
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

enum pac_leaf_type
pac_options_leaves(const struct pac_options *opts)
{
	return opts->leaves ?: pac_default_leaves(pac_options_tree(opts), pac_options_arity(opts));
}

uint32_t
pac_default_cache_mib(uint64_t blocks)
{
	return PAC_MIN(PAC_MAX(PAC_DIV_UP(blocks * 15, 10000 * PAC_MIB_BLOCKS),
			       PAC_LEAST_DEFAULT_CACHE_MIB),
		       MAX_CACHE_MIB);
}

/* Checks the options that have all of these flags. */
static int
ranges_check(const struct pac_options *opts, unsigned int flags, struct pac_error *err)
{
	PAC_FOREACH_FIELD(option, pac_option_fields) {
		long double value;

		if (option->max == 0 || (option->flags & flags) != flags) {
			continue;
		}
		value = pac_field_get(option, opts);
		if (!(value >= option->min && value <= option->max) &&
		    !(value == 0 &&
		      (option->flags & (PAC_FIELD_IN_HEADER | PAC_FIELD_AUTOMATIC)))) {
			return pac_error_set_parameter(
				err, PAC_E_INVALID, option->name,
				"%s is %.*Lg, but must be from %" PRIu64 " to %" PRIu64,
				option->name, option->type == PAC_FIELD_FRACTION ? 6 : 20, value,
				option->min, option->max);
		}
	}
	return 0;
}

int
pac_tuning_check(const struct pac_tuning *tuning, enum pac_tree_type tree, struct pac_error *err)
{
	if (ranges_check(&(struct pac_options){ .tuning = *tuning }, PAC_FIELD_TUNABLE, err) != 0) {
		return err->code;
	}
	if (tuning->low_watermark >= tuning->high_watermark) {
		return pac_error_set_parameter(
			err, PAC_E_INVALID, "low_watermark",
			"low_watermark is %u, but must be below high_watermark, which is %u",
			tuning->low_watermark, tuning->high_watermark);
	}
	if (tuning->splay_given && tree == PAC_TREE_BALANCED) {
		return pac_error_set_parameter(
			err, PAC_E_INVALID, "splay_window",
			"splay_window and splay_probability need tree=dmt, and this tree is "
			"balanced: leave them out");
	}
	return 0;
}

int
pac_options_check(const struct pac_options *opts, struct pac_error *err)
{
	/* These two allow only some values in their range, so check them before the ranges. */
	if (opts->block_size != 0 && !pac_block_size_valid(opts->block_size)) {
		return pac_error_set_parameter(err, PAC_E_INVALID, "block_size",
					       "block_size is %u, but must be 512 or 4096",
					       opts->block_size);
	}
	if (pac_tree_kind(pac_options_tree(opts))->fanout(pac_options_arity(opts)) == 0) {
		return pac_error_set_parameter(
			err, PAC_E_INVALID, "arity", "arity is %u, but %s", opts->arity,
			opts->tree == PAC_TREE_DMT ? "tree=dmt is binary: leave it out" :
						     "must be 2, 4, 8, 16, 32, 64 or 128");
	}
	if (ranges_check(opts, 0, err) != 0 ||
	    pac_tuning_check(&opts->tuning, opts->format ? pac_options_tree(opts) : opts->tree,
			     err) != 0) {
		return err->code;
	}
	if (opts->format ? opts->inspect || opts->repair || opts->adopt != PAC_ADOPT_NONE :
			   opts->inspect && opts->repair) {
		return pac_error_set(err, PAC_E_INVALID, "%s",
				     opts->format ?
					     "a format cannot also inspect, repair or adopt" :
					     "an inspection writes nothing, so cannot repair");
	}
	if (opts->derive != PAC_DERIVE_NONE &&
	    (opts->format || opts->inspect || opts->repair || opts->adopt != PAC_ADOPT_NONE)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "a clone or a revert starts from a snapshot, so cannot also "
				     "format, inspect, repair or adopt");
	}
	if (opts->read_only && (opts->format || opts->repair || opts->adopt != PAC_ADOPT_NONE ||
				opts->derive != PAC_DERIVE_NONE)) {
		return pac_error_set_parameter(
			err, PAC_E_INVALID, "read_only",
			"read_only writes nothing, so it cannot make or change a volume: leave it "
			"out for this call");
	}
	if (opts->force && !opts->format) {
		return pac_error_set_parameter(
			err, PAC_E_INVALID, "force",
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
	return pac_error_set_parameter(err, PAC_E_INVALID, choice->parameter,
				       "%s must be one of %s, not '%s'", choice->parameter, list,
				       word);
}
