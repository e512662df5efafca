/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The engine, as its host sees it.
 *
 * The pac_volume_* functions belong to the update thread. That role may move to another thread
 * between calls, as long as the volume has no I/O or anchor call outstanding, which holds from
 * the callback of pac_volume_open() until the next poll. The pac_channel_* functions belong to
 * the channel's reactor.
 *
 * Callbacks run from pac_volume_poll(), pac_channel_receive() or a pac_dev_io's completion,
 * never from the call that asked for them.
 */

#ifndef PAC_H
#define PAC_H

#include "crypto/hash.h"
#include "engine/host.h"
#include "engine/options.h"

#include <sys/queue.h>

/* A write of up to this many bytes is whole or absent after a crash. */
#define PAC_ATOMIC_BYTES (128u * 1024)

#define PAC_RECENT_VIOLATIONS 8
#define PAC_NEVER	      UINT64_MAX

struct pac_volume;
struct pac_channel;

/* err is NULL on success, and is valid only during the call. */
typedef void (*pac_done_fn)(void *arg, const struct pac_error *err);

enum pac_state {
	PAC_STATE_OPENING,
	PAC_STATE_ONLINE,
	/* The tree cannot be updated. Writes fail; what was written is still sealed. */
	PAC_STATE_READ_ONLY,
	/* Opened with inspect. Reads work; nothing is written or sealed. */
	PAC_STATE_INSPECTED,
	/*
	 * A base has lost writes, or has been failing for outage_ms. Reads work if it serves them;
	 * nothing is written or sealed. The second ends by itself.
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

/* What the header says. */
struct pac_info {
	uint32_t format; /* the version of the header and of the anchor's record */
	uint8_t uuid[PAC_UUID_SIZE];
	uint64_t size; /* bytes */
	uint32_t block_size;
	uint64_t spare_blocks;
	enum pac_cipher_type cipher;
	enum pac_tree_type tree;
	uint32_t arity;
	uint32_t growths;
	uint64_t revision; /* counts changes of the header */
};

/* Neighbouring blocks. */
struct pac_range {
	uint64_t block;
	uint64_t count;
};

#define PAC_LISTED_RANGES 64

enum pac_task_state {
	PAC_TASK_NONE, /* it has not run since the volume opened */
	PAC_TASK_RUNNING,
	PAC_TASK_FINISHED,
	PAC_TASK_STOPPED,
	/* The volume has stopped; or blocks that cannot be read keep the old key in use. */
	PAC_TASK_FAILED,
};

/* A scrub or a re-encryption. */
struct pac_progress {
	enum pac_task_state state;
	/* "metadata", "data" and "compact"; or "data" and "wipe"; "" unless it is running. */
	const char *phase;
	/* How far the phase has come. The ratio never falls within a phase. */
	uint64_t done;
	uint64_t total;
	uint64_t elapsed_ms;
	uint64_t verified_blocks;
	uint64_t rewritten_blocks;
	/*
	 * Headers, markers and pages that are held in memory and were wrong on the base, and those
	 * written again. Any other bad page shows as the bad blocks beneath it.
	 */
	uint64_t bad_metadata;
	uint64_t mended_metadata;
	/* Blocks that cannot be read, lost ones included. The list has the first that were found.
	 */
	uint64_t bad_blocks;
	uint32_t bad_range_count;
	struct pac_range bad_ranges[PAC_LISTED_RANGES];
};

/* Counts start at open. Blocks are 4 KiB. */
struct pac_stats {
	struct pac_info info;
	enum pac_state state;
	/* Why the state is not online, else the latest trouble with a base or the anchor, or "". */
	struct pac_error last_error;
	/* The state is failed only because of an outage, and ends with it. */
	bool waits_for_base;

	/* While this is not NONE and the state is online, last_error has PAC_E_CLIENTS. */
	enum pac_kept_out kept_out;

	uint64_t seal_counter; /* in the anchor; never restarts */
	/*
	 * After an open with adopt: the last seal that the adopted state on the base knows of, and
	 * the counter that the anchor held, or 0 if it held none.
	 */
	uint64_t disk_counter;
	uint64_t anchor_counter;
	struct pac_hash root; /* of the last checkpoint */
	uint64_t seals;
	uint64_t checkpoints;
	uint64_t unsealed_blocks;
	uint64_t unsealed_age_ms;
	uint64_t seal_latency_last_us;
	uint64_t seal_latency_max_us;
	uint64_t seal_latency_total_us;

	bool anchor_healthy;
	uint64_t anchor_errors;
	/* For how long the lease still holds: 0 while it is unconfirmed, PAC_NEVER without one. */
	uint64_t lease_left_ms;
	uint64_t io_errors;
	uint64_t integrity_errors;
	uint64_t lost_blocks; /* given up by a repair, and not written since; never restarts */
	/* Bad sectors that cost nothing: what they held was rebuilt, or was not needed. */
	uint64_t repaired_metadata;
	/* Blocks beneath bad leaves that were written since, and so have only the journal's entry.
	 */
	uint64_t parked_blocks;
	uint32_t violation_count;
	struct pac_violation violations[PAC_RECENT_VIOLATIONS]; /* newest first */

	uint64_t queue_depth; /* entries in the pending table */
	uint64_t overrides;
	uint64_t throttles; /* how often the high watermark was reached */
	uint64_t journal_records;

	uint64_t free_blocks; /* places that can be handed out now */
	/* The share of the free places that lie in no aligned free run of 32 KiB. */
	uint32_t fragmentation_percent;
	uint64_t quarantined_blocks; /* places of failed writes */
	uint64_t unmapped_blocks; /* passed down to the base */

	uint64_t cache_hits;
	uint64_t cache_misses;
	uint64_t prefetches; /* leaves fetched ahead of sequential reads */
	uint64_t splays; /* branches that a sample reshaped */
	uint64_t hashes;
	uint64_t data_bytes_written;
	uint64_t meta_bytes_written;

	/* What opening found in the journal, and the blocks of the unsealed writes it dropped. */
	uint64_t recovered_records;
	uint64_t dropped_records;
	uint64_t dropped_blocks;
	/* With accept_rollback: sealed records that were missing, and branches taken on trust. */
	uint64_t unknown_records;
	uint64_t unverified_branches;
	uint64_t position; /* the last record that the volume holds; never restarts */

	struct pac_progress scrub;
	struct pac_progress reencrypt;
};

const char *pac_state_name(enum pac_state state);
const char *pac_kept_out_name(enum pac_kept_out kept_out);
const char *pac_task_state_name(enum pac_task_state state);

/* Copies its arguments. opts has passed pac_options_check(). Returns NULL, with err, on failure. */
struct pac_volume *pac_volume_create(const struct pac_host *host, const struct pac_options *opts,
				     const uint8_t key[PAC_KEY_SIZE], struct pac_error *err);

/*
 * Format or recover the volume. After a failure, it can only be freed. A refusal has changed
 * neither the bases nor the anchor.
 */
void pac_volume_open(struct pac_volume *vol, pac_done_fn done, void *arg);

/*
 * Wait for the channels to close, then checkpoint. Fails if a completed write is left unsealed,
 * or if the anchor turns out to hold another record. Either way no I/O to a base is outstanding
 * afterwards, and the volume can only be freed.
 */
void pac_volume_close(struct pac_volume *vol, pac_done_fn done, void *arg);

/* A close is to follow, so from now on I/O waits no longer for a failing base than a close does. */
void pac_volume_hurry(struct pac_volume *vol);

/*
 * In place of a close: wipe the headers and remove the anchor's record. If that is cut short,
 * the volume is whole, or the next open finishes the work and fails with PAC_E_DESTROYED.
 */
void pac_volume_destroy(struct pac_volume *vol, pac_done_fn done, void *arg);

/*
 * Release everything, channels included. Not from a callback. The host must deliver nothing
 * more, so freeing a volume that is still open is a crash, which the simulator uses.
 */
void pac_volume_free(struct pac_volume *vol);

/*
 * Do a short slice of work. Call it after anything was delivered to the volume or asked of it,
 * again while it returns true, and when pac_volume_deadline() has passed. More often is harmless.
 */
bool pac_volume_poll(struct pac_volume *vol);

/* When, on the host's clock, a poll is next needed with nothing delivered; or PAC_NEVER. */
uint64_t pac_volume_deadline(const struct pac_volume *vol);

void pac_volume_receive(struct pac_volume *vol, struct pac_msg *msg);
void pac_volume_anchor_done(struct pac_volume *vol, const struct pac_anchor_call *outcome);

/*
 * The outcome of the host's fence(). err is NULL unless the attempt failed, which fails the open.
 * fenced is true only if no earlier owner, on any machine, can write to any of the bases.
 */
void pac_volume_fence_done(struct pac_volume *vol, bool fenced, const struct pac_error *err);

/*
 * On any thread: a base may have lost the writes that were in its cache, as in a reset, an abort
 * or a reconnect. Call it once no further write can be lost with them, before completing the I/O
 * that showed this, and before completing any flush that the base answered afterwards. The next
 * seal first verifies and writes again all that was written since the last good flush.
 */
void pac_volume_base_reset(struct pac_volume *vol);

/* The operator states that no client has outlived the last owner, so all are let in. */
void pac_volume_clients_restarted(struct pac_volume *vol);

/* What clients have been told, for a host that opens a volume again while they stay connected. */
struct pac_legacy {
	uint8_t owner[PAC_OWNER_SIZE];
	struct pac_witness witness;
	bool unsealed; /* a completed write is in no seal */
	bool strays[PAC_DEVS]; /* a failed write may still land */
};

/* After a close or a failed open. Only strays changes, unless the volume has owned the anchor. */
void pac_volume_bequeath(const struct pac_volume *vol, struct pac_legacy *legacy);

/*
 * Before an open. Unless clients_restarted is given, it keeps every client out if they could see
 * older data than they wrote, with any anchor and whoever has had the volume in between. It uses
 * no base until those with strays have been reset.
 */
void pac_volume_inherit(struct pac_volume *vol, const struct pac_legacy *legacy);

/* An operator's request to the update thread. The caller fills in done and arg. */
struct pac_request {
	pac_done_fn done;
	void *arg;

	uint64_t target;
	STAILQ_ENTRY(pac_request) link;
};

/* Checkpoint, so that the root in the stats covers every write completed so far. */
void pac_volume_seal(struct pac_volume *vol, struct pac_request *req);

/* Reset the data base if a write to it has failed, and take that write's places back. */
void pac_volume_reset(struct pac_volume *vol, struct pac_request *req);

/*
 * Change the tuning, wholly or not at all. One change may be outstanding. For a new cache_mib or
 * queue_size, writes wait while the tree is brought up to date, and the cache starts empty.
 */
void pac_volume_tune(struct pac_volume *vol, const struct pac_tuning *tuning,
		     struct pac_request *req);

/* A change of the header. The caller fills it in, and keeps it until request.done. */
struct pac_amendment {
	struct pac_request request;

	/* Convert the volume to the newest format. The other fields are then unused. */
	bool upgrade;

	/* For a rekey: the user's new key. NULL to grow. */
	const uint8_t *key;
	bool reencrypt;
	/*
	 * Makes a rekey cheap to repeat: if no user's key but this one has had the volume key, no
	 * new re-encryption begins, though one that has failed is restarted.
	 */
	bool if_new_key;

	/* For growth: the new size, or 0 for all that fits, and the bases' present sizes. */
	uint64_t size_mib;
	uint64_t dev_blocks[PAC_DEVS];
};

/*
 * Rekey, grow or upgrade. Any number may be outstanding, and they are made in order. One that asks
 * for what is so already succeeds at once. Writes wait for two checkpoints, and reads go on.
 *
 * A failure has changed nothing, but for PAC_E_UNDECIDED: the anchor or a base failed in the
 * middle. Then the host's amended() is called if the change still takes effect, and the next open
 * finds the old header or the new.
 *
 * With reencrypt it ends when new writes use the fresh key. The rest goes on in the background,
 * and after every open until it has finished. Repeating the call restarts one that has failed.
 * Another re-encryption fails with PAC_E_BUSY until then.
 */
void pac_volume_amend(struct pac_volume *vol, struct pac_amendment *amendment);

struct pac_scrub_options {
	/* MiB a second. With 0 there is no limit, but for PAC_BUSY_RATE_MIB while clients do I/O.
	 */
	uint32_t rate_mib;
	bool compact;
	/* Told of all blocks that cannot be read, in no order. May be NULL. */
	void (*bad)(void *arg, const struct pac_range *range);
	void *arg;
};

#define PAC_BUSY_RATE_MIB 128

/*
 * Start a scrub, whose progress is in the stats. One that is running goes on, with these options.
 * Returns 0 or the code in err.
 */
int pac_volume_scrub_start(struct pac_volume *vol, const struct pac_scrub_options *opts,
			   struct pac_error *err);

/* Does nothing if none is running. The I/O in flight ends a little later. */
void pac_volume_scrub_stop(struct pac_volume *vol);

/* The rest need a volume that has opened. */

/* The first block from this one on that may have been written, or the volume's end. */
uint64_t pac_volume_skip_blank(const struct pac_volume *vol, uint64_t block);

/* What pac_anchor_call.secret is for this volume, while no rekey is outstanding. */
void pac_volume_anchor_secret(const struct pac_volume *vol, uint8_t secret[PAC_ANCHOR_SECRET_SIZE]);

void pac_volume_get_info(const struct pac_volume *vol, struct pac_info *info);
void pac_volume_get_stats(const struct pac_volume *vol, struct pac_stats *stats);

enum pac_io_type {
	PAC_IO_READ,
	PAC_IO_WRITE,
	PAC_IO_ZERO, /* unmap and write-zeroes */
	PAC_IO_FLUSH,
};

/* A client's I/O. */
struct pac_io {
	enum pac_io_type type;
	/* Seal before completing. */
	bool fua;
	/* The client may be on another machine, and so may outlive this one. */
	bool remote;
	/* Bytes, in whole client blocks, inside the volume. A flush has none. */
	uint64_t offset;
	uint64_t length;
	/* For a read or write: at least length bytes, in any layout. No base ever sees them. */
	const struct iovec *iov;
	/*
	 * Status is 0, -EBADMSG for a violation, -EROFS for a write to a volume that takes none,
	 * or -EIO. A failed read leaves no unverified bytes. A failed write may have been applied.
	 */
	void (*done)(struct pac_io *io, int status);

	/* The engine's own. */
	uint64_t issued;
	struct pac_iov_cursor cursor;
	uint32_t ops;
	int status;
	STAILQ_ENTRY(pac_io) link;
};

/* Needs a volume that has opened and is not closing. Returns NULL without memory. */
struct pac_channel *pac_channel_open(struct pac_volume *vol, void *channel_ctx);

/*
 * Needs every I/O to have completed, and not from an I/O's callback. channel_ctx is not used
 * again. The update thread frees the channel.
 */
void pac_channel_close(struct pac_channel *ch);

/*
 * Refuses, with no callback, an I/O that is not in whole client blocks inside the volume (-EINVAL),
 * and one from a client that is kept out (-EIO). Otherwise returns 0, and the I/O waits inside the
 * channel for whatever it needs.
 */
int pac_channel_submit(struct pac_channel *ch, struct pac_io *io);

void pac_channel_receive(struct pac_msg *msg);

#endif
