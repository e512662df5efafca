/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The engine on one thread, with a sparse file in memory as its base, so that a volume can have any
 * size. Every call into the engine is timed. A failure that is not asked about ends the program.
 */

#ifndef PAC_SCALE_RIG_H
#define PAC_SCALE_RIG_H

#include "engine/volume/volume.h"

#include <inttypes.h>

#define RIG_MIB	     (1ULL << 20)
#define RIG_TIB_MIBS (1ULL << 20)

/* What has been spent since it was last zeroed. */
struct rig_meter {
	uint64_t polls;
	/* The polls in which an open has looked for free physical blocks. */
	uint64_t surveys;
	/* CPU time in the engine: in all, and in the longest call. */
	uint64_t total_ns;
	uint64_t longest_ns;
};

struct rig {
	struct pac_options opts;
	struct pac_volume *vol;
	struct pac_channel *channel;
	struct rig_meter meter;
	/* What the host says the process can have, or 0 for no limit. */
	uint64_t memory_limit;
	/* The outcome of the last request. */
	struct pac_error error;
};

extern struct rig g_rig;

/* Start afresh, with a blank base, no anchor and the default options. */
void rig_init(void);
void rig_fini(void);

/* These return 0 or the code in g_rig.error. */
int rig_format(uint64_t size_mib);
int rig_open(void);
int rig_grow(uint64_t size_mib);
int rig_resize_cache(uint32_t cache_mib);
int rig_checkpoint(void);
int rig_close(void);
int rig_destroy(void);

/* End the volume as a kill does. */
void rig_crash(void);

/* Scrub the whole volume. */
int rig_scrub(bool compact);

/* Re-encrypt, until the wipe has dealt with so many of the tree's slots, or with all. */
int rig_reencrypt(uint64_t slots);

/* The blocks that are scattered over the volume: so many leaves, and a few blocks in each. */
struct rig_scatter {
	uint64_t leaves;
	uint32_t blocks_each;
	/* The volume's blocks that they are spread over. */
	uint64_t span;
};

/* Write each once, with bytes that depend on the block and on the version, which is not 0. */
void rig_write(const struct rig_scatter *scatter, uint64_t version);

/* Whether each has that version. Version 0 is zeroes. */
bool rig_holds(const struct rig_scatter *scatter, uint64_t version);

void rig_discard_all(void);

/*
 * Store an allocation bitmap in which about 94% of the physical blocks are in use, at random, as in
 * a volume that is full and aged. No entry names them. The volume must then be opened again.
 */
void rig_pretend_full(void);

/* The process's anonymous memory, once the tables that were freed are gone. */
uint64_t rig_resident(void);

#endif
