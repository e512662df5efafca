/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What a volume reports about itself. */

#ifndef PAC_STATS_H
#define PAC_STATS_H

#include "engine/host.h"
#include "engine/options.h"

#define PAC_RECENT_VIOLATIONS 8
#define PAC_NEVER	      UINT64_MAX

enum pac_state {
	PAC_STATE_OPENING,
	PAC_STATE_ONLINE,
	/* The tree cannot be updated. Writes fail; what was written is still sealed. */
	PAC_STATE_READ_ONLY,
	/* Opened with inspect; or with read_only, which shows as online. Nothing is written. */
	PAC_STATE_INSPECTED,
	/*
	 * A base has lost writes, or an outage has lasted for outage_ms. Reads work if the base
	 * serves them; nothing is written or sealed. After an outage the state ends by itself.
	 */
	PAC_STATE_FAILED,
	/* The anchor has another owner. All I/O fails. */
	PAC_STATE_FENCED,
};

/*
 * Which clients get errors, because they may have outlived the volume's last owner and could see
 * older data than they wrote.
 */
enum pac_kept_out {
	PAC_KEPT_OUT_NONE,
	/* Clients on other machines: nothing proves that their completed writes are all there. */
	PAC_KEPT_OUT_REMOTE,
	/* Every client: a completed write is known to be missing. */
	PAC_KEPT_OUT_ALL,
};

#define PAC_MAX_KEYS 8

/* Tells the keys of one volume apart. It is no secret. */
struct pac_key_id {
	uint8_t bytes[8];
};

#define PAC_SNAPSHOT_ID_SIZE 32

/* What the header and the anchor say. */
struct pac_info {
	uint32_t format; /* the version of the header and of the anchor's record */
	uint8_t uuid[PAC_UUID_SIZE];
	uint64_t size; /* bytes */
	uint32_t block_size;
	uint64_t spare_blocks;
	enum pac_cipher_type cipher;
	enum pac_tree_type tree;
	uint32_t arity;
	enum pac_leaf_type leaves;
	/* An upgrade has yet to rewrite or wipe what format 1 has left on the bases. */
	bool converting;
	/* Blocks may still be under the previous volume key. */
	bool reencrypting;
	uint32_t growths;
	uint64_t revision;
	/* For a clone: how many volumes' keys it still shares. A re-encryption makes this 0. */
	uint32_t ancestors;
	/* The anchor is a snapshot's. The id, which is its record's checksum, is otherwise zeroes.
	 */
	bool snapshot;
	uint8_t snapshot_id[PAC_SNAPSHOT_ID_SIZE];
	/* The users' keys that open the volume. A header of format 1 has one, and does not name it.
	 */
	uint32_t key_count;
	struct pac_key_id key_ids[PAC_MAX_KEYS];
	/* Of an open volume: the key that opened it, or that a rekey has put in that key's place.
	 */
	struct pac_key_id own_key_id;
};

/* Neighbouring blocks. */
struct pac_range {
	uint64_t block;
	uint64_t count;
};

#define PAC_LISTED_RANGES 64

enum pac_task_state {
	PAC_TASK_NONE, /* the task has not run since the volume opened */
	PAC_TASK_RUNNING,
	PAC_TASK_FINISHED,
	PAC_TASK_STOPPED,
	/* The volume has stopped; or blocks that cannot be read keep the old key in use. */
	PAC_TASK_FAILED,
};

/* A scrub or a re-encryption. */
struct pac_progress {
	enum pac_task_state state;
	/* Scrub: "metadata", "data", "compact". Re-encryption: "data", "wipe". Not running: "". */
	const char *phase;
	/* done / total never falls within a phase. */
	uint64_t done;
	uint64_t total;
	uint64_t elapsed_ms;
	uint64_t verified_blocks;
	uint64_t rewritten_blocks;
	/*
	 * Headers, checkpoint records and pages in memory whose copy on the base was wrong, and how
	 * many were repaired. Any other bad page shows as the bad blocks beneath it.
	 */
	uint64_t bad_metadata;
	uint64_t mended_metadata;
	uint64_t bad_blocks; /* lost ones included; bad_ranges has the first that were found */
	uint32_t bad_range_count;
	struct pac_range bad_ranges[PAC_LISTED_RANGES];
};

/* Counts start at open. Blocks are 4 KiB. pac_stat_fields says what most fields mean. */
struct pac_stats {
	struct pac_info info;
	enum pac_state state;
	/* All I/O fails until the anchor confirms the lease. The state is what follows then. */
	bool lease_lapsed;
	/*
	 * Why the state is not online; else the latest warning whose cause still holds; else the
	 * latest warning, which alone is not active; else "". The time is on the host's clock.
	 */
	struct pac_error last_error;
	uint64_t last_error_ns;
	bool last_error_active;
	/* The state is failed only because of an outage, and will end with the outage. */
	bool waits_for_base;
	/* A freeze holds the bases still. */
	bool frozen;

	/* While clients are kept out and the state is online, last_error has PAC_E_CLIENTS. */
	enum pac_kept_out kept_out;

	uint64_t uptime_ms;
	struct pac_traffic traffic[PAC_IO_TYPES];

	uint64_t seal_counter; /* never restarts */
	/*
	 * After an open with adopt: the last seal that the adopted state on the base knows of, and
	 * the counter that the anchor held, or 0 if it held none.
	 */
	uint64_t disk_counter;
	uint64_t anchor_counter;
	struct pac_hash root;
	uint64_t seals;
	uint64_t checkpoints;
	uint64_t unsealed_blocks;
	uint64_t unsealed_age_ms;
	uint64_t seal_latency_last_us;
	uint64_t seal_latency_max_us;
	uint64_t seal_latency_total_us;
	uint64_t seal_disk_last_us;
	uint64_t seal_disk_total_us;
	uint64_t seal_anchor_last_us;
	uint64_t seal_anchor_total_us;
	uint64_t freeze_last_us;

	bool anchor_healthy;
	uint64_t anchor_errors;
	/* How long the lease still holds: 0 while it is unconfirmed, PAC_NEVER without a lease. */
	uint64_t lease_left_ms;
	uint64_t io_errors;
	uint64_t integrity_errors;
	uint64_t lost_blocks; /* never restarts */
	uint64_t repaired_metadata;
	uint64_t parked_blocks;
	uint32_t violation_count;
	struct pac_violation violations[PAC_RECENT_VIOLATIONS]; /* newest first */

	uint64_t queue_depth;
	uint64_t overrides;
	uint64_t throttles;
	uint64_t journal_records;
	uint64_t withdrawn_writes;

	uint64_t free_blocks;
	uint32_t fragmentation_percent;
	uint64_t quarantined_blocks;
	uint64_t unmapped_blocks;

	uint64_t compacted_blocks;
	bool compacting;
	uint32_t cache_size_mib;
	uint64_t cache_lookups;
	uint64_t cache_hits;
	uint64_t cache_misses;
	uint64_t hinted_reads;
	uint64_t prefetches;
	uint64_t splays;
	uint64_t hashes;
	uint64_t data_bytes_written;
	uint64_t meta_bytes_written;

	uint64_t recovered_records;
	uint64_t dropped_records;
	uint64_t dropped_blocks;
	/* With accept_rollback: sealed records that were missing, and branches taken on trust. */
	uint64_t unknown_records;
	uint64_t unverified_branches;
	uint64_t position; /* never restarts */

	struct pac_progress scrub;
	struct pac_progress reencrypt;
};

/* The members of pac_stats and of pac_progress that bdev_pac_get_stats reports, in its order. */
extern const struct pac_field pac_stat_fields[], pac_progress_fields[];

const char *pac_state_name(enum pac_state state);
/* The state that users see, which is "lease_lapsed" while that lasts. */
const char *pac_stats_state_name(const struct pac_stats *stats);
const char *pac_kept_out_name(enum pac_kept_out kept_out);
const char *pac_task_state_name(enum pac_task_state state);

#define PAC_KEY_ID_TEXT_SIZE (2 * sizeof(struct pac_key_id) + 1)

void pac_key_id_format(const struct pac_key_id *id, char text[PAC_KEY_ID_TEXT_SIZE]);

/* Returns 0, or PAC_E_INVALID in err. */
int pac_key_id_parse(const char *text, struct pac_key_id *id, struct pac_error *err);

static inline bool
pac_key_id_equal(const struct pac_key_id *a, const struct pac_key_id *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

#endif
