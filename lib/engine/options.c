/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/options.h"

#include "engine/layout.h"

#include <inttypes.h>
#include <strings.h>

static const char *const g_seal_modes[] = {
	[PAC_SEAL_JOURNAL] = "journal",
	[PAC_SEAL_ROOT] = "root",
};

static const char *const g_write_modes[] = {
	[PAC_WRITE_JOURNALED] = "journaled",
	[PAC_WRITE_BACK] = "write_back",
	[PAC_WRITE_THROUGH] = "write_through",
};

void
pac_options_init(struct pac_options *opts)
{
	*opts = (struct pac_options){
		.spare_percent = 5,
		.anchor_timeout_ms = 20000,
		.cache_mib = 64,
		.queue_size = 32768,
		.high_watermark = 100,
		.low_watermark = 25,
		.update_rate = 100000,
		.seal_interval_ms = 5000,
		.limits = {
			.spare_floor = 1024,
			.generation_shift = 32,
			.unsealed_blocks = 65536,
			.touched_leaves = 16384,
			.journal_window = 64,
			.channel_ops = 128,
			.channel_buffers = 16,
		},
	};
}

int
pac_options_check(const struct pac_options *opts, struct pac_error *err)
{
	const struct {
		const char *name;
		uint64_t value, min, max;
	} ranges[] = {
		{ "size_mib", opts->size_mib ? opts->size_mib : 1, 1,
		  PAC_MAX_BLOCKS / PAC_MIB_BLOCKS },
		{ "spare_percent", opts->spare_percent, 0, 100 },
		{ "anchor_timeout_ms", opts->anchor_timeout_ms, 1, 3600000 },
		{ "cache_mib", opts->cache_mib, 1, 1048576 },
		{ "queue_size", opts->queue_size, 64, 1048576 },
		{ "high_watermark", opts->high_watermark, 1, 100 },
		{ "low_watermark", opts->low_watermark, 0, 99 },
		{ "update_rate", opts->update_rate, 0, 1000000000 },
		{ "seal_interval_ms", opts->seal_interval_ms, 0, 86400000 },
	};

	for (size_t i = 0; i < PAC_COUNTOF(ranges); i++) {
		if (ranges[i].value < ranges[i].min || ranges[i].value > ranges[i].max) {
			return pac_error_set(
				err, PAC_E_INVALID,
				"%s is %" PRIu64 ", but must be from %" PRIu64 " to %" PRIu64,
				ranges[i].name, ranges[i].value, ranges[i].min, ranges[i].max);
		}
	}
	if (opts->low_watermark >= opts->high_watermark) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"low_watermark is %u, but must be below high_watermark, which is %u",
			opts->low_watermark, opts->high_watermark);
	}
	if (opts->block_size != 0 && !pac_block_size_valid(opts->block_size)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "block_size is %u, but must be 512 or 4096", opts->block_size);
	}
	if (opts->force && !opts->format) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"force has a meaning only with format: leave it out to open a volume");
	}
	return 0;
}

const char *
pac_seal_mode_name(enum pac_seal_mode mode)
{
	return g_seal_modes[mode];
}

const char *
pac_write_mode_name(enum pac_write_mode mode)
{
	return g_write_modes[mode];
}

static int
name_find(const char *const *names, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++) {
		if (strcasecmp(names[i], name) == 0) {
			return i;
		}
	}
	return -1;
}

int
pac_seal_mode_parse(const char *name, enum pac_seal_mode *mode, struct pac_error *err)
{
	int found = name_find(g_seal_modes, PAC_COUNTOF(g_seal_modes), name);

	if (found < 0) {
		return pac_error_set(err, PAC_E_INVALID,
				     "seal_mode must be journal or root, not '%s'", name);
	}
	*mode = found;
	return 0;
}

int
pac_write_mode_parse(const char *name, enum pac_write_mode *mode, struct pac_error *err)
{
	int found = name_find(g_write_modes, PAC_COUNTOF(g_write_modes), name);

	if (found < 0) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"write_mode must be write_back, journaled or write_through, not '%s'",
			name);
	}
	*mode = found;
	return 0;
}
