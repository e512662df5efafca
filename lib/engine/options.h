/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* How a volume is made and tuned. */

#ifndef PAC_OPTIONS_H
#define PAC_OPTIONS_H

#include "engine/field.h"
#include "util/error.h"

#define PAC_UUID_SIZE 16

/* With the announcements of those that write, these fit in PAC_CHANNEL_MSGS. */
#define PAC_MAX_CHANNEL_OPS  144
#define PAC_MAX_WIPE_SEGMENT (1u << 18)

/* The values of the next three enums are stored in the header. */
enum pac_cipher_type {
	PAC_CIPHER_AES_256_GCM = 1,
	PAC_CIPHER_AES_128_GCM,
	PAC_CIPHER_NONE,
};

enum pac_tree_type {
	PAC_TREE_BALANCED = 1,
	PAC_TREE_DMT,
};

/* What proves a leaf to its parent: the tag of its ciphertext, or the hash of its clear bytes. */
enum pac_leaf_type {
	PAC_LEAVES_AES_GCM = 1,
	PAC_LEAVES_SHA_256,
};

/* Whether the root is updated after a write completes, or before. */
enum pac_update_mode {
	PAC_UPDATE_ASYNC,
	PAC_UPDATE_SYNC,
};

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

/* Which of the base's two checkpoints to trust, in place of an anchor that is lost or behind. */
enum pac_adopt {
	PAC_ADOPT_NONE,
	PAC_ADOPT_NEWEST,
	PAC_ADOPT_PREVIOUS,
};

/* What an open makes of a base that is a writable copy of a snapshot. */
enum pac_derive {
	PAC_DERIVE_NONE,
	/* A volume with its own uuid and keys. Its anchor must be new. */
	PAC_DERIVE_CLONE,
	/* The snapshot's own volume again. Its anchor must be new, or that volume's. */
	PAC_DERIVE_REVERT,
};

/*
 * Limits that operators do not choose. The simulator shrinks them, so that rare events become
 * common. pac_options_check() does not check them.
 */
struct pac_limits {
	/* Used by format. */
	uint32_t format_version;
	uint64_t blocks; /* if not 0, replaces size_mib */
	uint32_t journal_blocks; /* if not 0, replaces a size that suits the volume; at least 2 */
	uint32_t spare_floor; /* the fewest spare physical blocks; at least 33 */
	uint32_t generation_shift; /* a data key encrypts 2^shift blocks; 4 to 32 */

	uint32_t mib_pages; /* cache frames per MiB of cache_mib; the tree may need more in all */
	uint32_t unsealed_blocks; /* a seal starts here, and writes wait at double; at least 33 */
	uint32_t touched_leaves; /* a checkpoint starts here; at least 1 */
	uint32_t journal_window; /* the most records that are filled but unwritten; at least 1 */
	uint32_t wipe_margin; /* more physical blocks than can be allocated between two seals */
	uint32_t end_blocks; /* at each end of a base, blank before a format; at least 32 */
	uint32_t outage_ms; /* how long I/O waits for a base that fails everything */
	uint32_t checkpoint_ms; /* the least time after which a change starts a checkpoint */
	uint32_t seal_grace_ms; /* writes wait once a timed seal is overdue by this much */
	uint32_t anchor_check_ms; /* how often an idle anchor is checked; 0 for never */
	uint32_t data_lag_us; /* how long a written record waits for the data that it names */
	uint32_t idle_ms; /* how long clients must have been quiet before compaction starts by
			     itself */
	uint32_t moves_per_block; /* what that compaction may write for each block that needs it */
	uint32_t wipe_segment; /* blocks that a wipe works on at once; a multiple of 128 */
	uint32_t channel_ops; /* ops that a channel works on at once; 2 to PAC_MAX_CHANNEL_OPS */
	uint32_t channel_buffers; /* DMA memory of a channel, in units of 64 blocks; 1 to 64 */
};

/* What can change while I/O runs. */
struct pac_tuning {
	uint32_t cache_mib; /* 0 for the default, as far as the process's memory allows */
	uint32_t queue_size;
	uint32_t high_watermark;
	uint32_t low_watermark;
	uint32_t update_rate;
	uint32_t seal_interval_ms;
	bool auto_compact;
	bool splay_window;
	double splay_probability;
	/* The operator gave splay_window or splay_probability, which only a DMT uses. */
	bool splay_given;
};

/* pac_option_fields describes the fields that users can set. */
struct pac_options {
	bool format;
	bool force;

	/*
	 * Fixed at format, where zero asks for the default. At open, zero accepts the header's
	 * value, and any other value must match the header. A clone takes uuid as a format does.
	 * The open of a snapshot ignores uuid, which the host may give to the snapshot's bdev.
	 */
	uint64_t size_mib;
	uint8_t uuid[PAC_UUID_SIZE];
	uint32_t block_size;
	enum pac_cipher_type cipher;
	enum pac_tree_type tree;
	uint32_t arity;
	enum pac_leaf_type leaves;

	/* Used by format only. */
	uint32_t spare_percent;

	/* The operator's statements about the last owner. They hold for this open only. */
	bool base_fenced;
	bool clients_restarted;

	/* The host serves the snapshot's anchor too: see pac_anchor_call.of_snapshot. */
	enum pac_derive derive;

	/*
	 * Write nothing, to the bases or to the anchor. Only such an open, or one with inspect,
	 * takes a snapshot's anchor, which it shares. Any other anchor is owned as usual.
	 */
	bool read_only;
	bool discard_passdown;
	enum pac_seal_mode seal_mode;
	enum pac_write_mode write_mode;
	enum pac_update_mode update_mode;
	uint32_t anchor_timeout_ms;
	uint32_t lease_ms; /* for the host, which makes the anchor */

	/* For offline tools; no RPC sets these. */

	/* Serve the tool's own I/O while clients are kept out. They stay out for the next owner. */
	bool offline;
	/* Write nothing, to the bases or to the anchor. Reads see what a recovery would keep. */
	bool inspect;
	/* Give up the blocks beneath bad tree pages as lost, and rebuild the bitmaps. */
	bool repair;
	/*
	 * Do without sealed records that are damaged, and trust the pages beneath a branch that
	 * cannot be rebuilt. Any block may then be stale.
	 */
	bool accept_rollback;
	/* Load every branch, so that any that is damaged or lacks an outline is written again. */
	bool visit_branches;
	/* To adopt, the anchor must have no record, or a record of this volume. */
	enum pac_adopt adopt;

	struct pac_tuning tuning;
	struct pac_limits limits;
};

extern const struct pac_field pac_option_fields[];

void pac_options_init(struct pac_options *opts);

/* Fails with PAC_E_INVALID, and names the parameter and its range. */
int pac_options_check(const struct pac_options *opts, struct pac_error *err);

/* Like pac_options_check(), for the tuning alone. tree is 0 if it is not known yet. */
int pac_tuning_check(const struct pac_tuning *tuning, enum pac_tree_type tree,
		     struct pac_error *err);

/* The tree, the arity and the leaves that a format with these options makes. */
enum pac_tree_type pac_options_tree(const struct pac_options *opts);
uint32_t pac_options_arity(const struct pac_options *opts);
enum pac_leaf_type pac_options_leaves(const struct pac_options *opts);

#define PAC_LEAST_DEFAULT_CACHE_MIB 64

/* 0.15% of the volume, which is enough for the hints of every leaf. */
uint32_t pac_default_cache_mib(uint64_t blocks);

extern const struct pac_choice pac_ciphers, pac_trees, pac_leaf_types, pac_update_modes,
	pac_seal_modes, pac_write_modes;

/* Returns the value, ignoring letter case, or fails with PAC_E_INVALID and a list of the words. */
int pac_choice_parse(const struct pac_choice *choice, const char *word, struct pac_error *err);

/* The option that a command line calls flag, with hyphens for underscores, or NULL. */
const struct pac_field *pac_option_of_flag(const char *flag);

/* Set a choice, a number or a boolean from a command line's text. NULL is true. */
int pac_option_parse(struct pac_options *opts, const struct pac_field *field, const char *flag,
		     const char *text, struct pac_error *err);

#endif
