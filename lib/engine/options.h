/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* How a volume is made and tuned. */

#ifndef PAC_OPTIONS_H
#define PAC_OPTIONS_H

#include "util/error.h"

#include <stdbool.h>
#include <stdint.h>

#define PAC_UUID_SIZE 16

/* What a flush waits for. */
enum pac_seal_mode {
	PAC_SEAL_JOURNAL, /* a seal */
	PAC_SEAL_ROOT, /* a checkpoint */
};

/* What a write waits for. */
enum pac_write_mode {
	PAC_WRITE_JOURNALED, /* its data and its journal record */
	PAC_WRITE_BACK, /* its data */
	PAC_WRITE_THROUGH, /* a seal */
};

/*
 * Sizes that operators do not choose. The simulator shrinks them, so that rare events become
 * common. They are not checked.
 */
struct pac_limits {
	/* Used by format. */
	uint64_t blocks; /* if not 0, replaces size_mib */
	uint32_t journal_blocks; /* if not 0, replaces a size that suits the volume; at least 2 */
	uint32_t spare_floor; /* the fewest spare places; at least 33 */
	uint32_t generation_shift; /* a data key encrypts 2^shift blocks; 4 to 32 */

	uint32_t cache_pages; /* if not 0, replaces cache_mib; raised to what the tree needs */
	uint32_t unsealed_blocks; /* a seal starts here, and writes wait at twice it; 33 or more */
	uint32_t touched_leaves; /* a checkpoint starts here; at least 1 */
	uint32_t journal_window; /* records between being filled and being written; at least 1 */
	uint32_t channel_ops; /* pieces of I/O that a channel works on at once; 2 to 250 */
	uint32_t channel_buffers; /* DMA memory of a channel, in units of 64 blocks; 1 to 64 */
};

/* The fields are the RPC's parameters, and docs/rpc.md describes them. */
struct pac_options {
	bool format;
	bool force;

	/*
	 * Fixed at format. Zero asks for the default then, and for the header's value at open,
	 * where any other value must be the header's.
	 */
	uint64_t size_mib;
	uint8_t uuid[PAC_UUID_SIZE];
	uint32_t block_size;

	/* Used by format only. */
	uint32_t spare_percent;

	bool read_only;
	enum pac_seal_mode seal_mode;
	enum pac_write_mode write_mode;
	uint32_t anchor_timeout_ms;
	uint32_t cache_mib;
	uint32_t queue_size; /* entries in the pending table */
	uint32_t high_watermark; /* percent of queue_size */
	uint32_t low_watermark;
	uint32_t update_rate; /* entries a second, below the low watermark */
	uint32_t seal_interval_ms; /* 0 for no timed seals */

	struct pac_limits limits;
};

void pac_options_init(struct pac_options *opts);

/* Fails with PAC_E_INVALID, and names the parameter and its range. */
int pac_options_check(const struct pac_options *opts, struct pac_error *err);

const char *pac_seal_mode_name(enum pac_seal_mode mode);
const char *pac_write_mode_name(enum pac_write_mode mode);

/* These ignore letter case, and fail with PAC_E_INVALID and a list of the choices. */
int pac_seal_mode_parse(const char *name, enum pac_seal_mode *mode, struct pac_error *err);
int pac_write_mode_parse(const char *name, enum pac_write_mode *mode, struct pac_error *err);

#endif
