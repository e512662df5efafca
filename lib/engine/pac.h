/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The engine, as its host sees it.
 *
 * Call the pac_volume_* functions on the update thread. Another thread may take over that role
 * between calls, while the volume has no I/O or anchor call outstanding. That is the case from the
 * callback of pac_volume_open() until the next poll. Call the pac_channel_* functions on the
 * channel's reactor.
 *
 * Callbacks run from pac_volume_poll(), pac_channel_receive() or a pac_dev_io's completion, never
 * from the call that asked for them.
 */

#ifndef PAC_H
#define PAC_H

#include "crypto/hash.h"
#include "engine/host.h"
#include "engine/options.h"
#include "engine/stats.h"

#include <sys/queue.h>

/* A write of up to this many bytes is whole or absent after a crash. */
#define PAC_ATOMIC_BYTES (128u * 1024)

struct pac_volume;
struct pac_channel;

/* err is NULL on success, and is valid only during the call. */
typedef void (*pac_done_fn)(void *arg, const struct pac_error *err);

/* Copies its arguments. opts has passed pac_options_check(). Returns NULL, with err, on failure. */
struct pac_volume *pac_volume_create(const struct pac_host *host, const struct pac_options *opts,
				     const uint8_t key[PAC_KEY_SIZE], struct pac_error *err);

/* For PAC_DERIVE_CLONE, before the open: the clone's key. The volume's key opens the snapshot. */
void pac_volume_set_clone_key(struct pac_volume *vol, const uint8_t key[PAC_KEY_SIZE]);

/*
 * Format or recover the volume. After a failure, the volume can only be freed. A refused open has
 * changed neither the bases nor the anchor.
 */
void pac_volume_open(struct pac_volume *vol, pac_done_fn done, void *arg);

/*
 * Wait for the channels to close, then checkpoint. Fails if a completed write is left unsealed,
 * or if the anchor turns out to hold another record. Either way no I/O to a base is outstanding
 * afterwards, and the volume can only be freed.
 */
void pac_volume_close(struct pac_volume *vol, pac_done_fn done, void *arg);

/* Announce a close. From now on, I/O waits for a failing base only as long as a close would. */
void pac_volume_hurry(struct pac_volume *vol);

/*
 * Instead of a close: wipe the headers and remove the anchor's record. After an interruption,
 * either the volume is whole, or the next open finishes the work and fails with PAC_E_DESTROYED.
 */
void pac_volume_destroy(struct pac_volume *vol, pac_done_fn done, void *arg);

/*
 * Release everything, channels included, but not from a callback. The host must deliver nothing
 * afterwards. Freeing an open volume has the effect of a crash, which the simulator uses.
 */
void pac_volume_free(struct pac_volume *vol);

/*
 * Do a short slice of work. Poll after anything was delivered to the volume or asked of it, again
 * while the result is true, and when pac_volume_deadline() has passed. Extra polls are harmless.
 */
bool pac_volume_poll(struct pac_volume *vol);

/* When the next poll is due on the host's clock, if nothing is delivered first; or PAC_NEVER. */
uint64_t pac_volume_deadline(const struct pac_volume *vol);

/* A host that has several messages saves time by announcing them all before it delivers them. */
void pac_volume_expect(const struct pac_msg *msg);
void pac_volume_receive(struct pac_volume *vol, struct pac_msg *msg);
void pac_volume_anchor_done(struct pac_volume *vol, const struct pac_anchor_call *outcome);

/*
 * The outcome of the host's fence(). err is NULL unless the attempt failed, which fails the open.
 * fenced is true only if no earlier owner, on any machine, can write to any of the bases.
 */
void pac_volume_fence_done(struct pac_volume *vol, bool fenced, const struct pac_error *err);

/*
 * On any thread: a base may have lost the writes in its cache, as in a reset, an abort or a
 * reconnect. Call this once the event can lose no further write, but before completing the I/O that
 * revealed the event, or any flush that the base answered after the event. The next seal first
 * verifies and rewrites all that was written since the last good flush.
 */
void pac_volume_base_reset(struct pac_volume *vol);

/* The operator states that no client has outlived the last owner, so all are let in. */
void pac_volume_clients_restarted(struct pac_volume *vol);

/* What clients have been told, for a host that opens a volume again while they stay connected. */
struct pac_handover {
	uint8_t owner[PAC_OWNER_SIZE];
	struct pac_witness witness;
	bool unsealed; /* a completed write is in no seal */
	bool late_writes[PAC_DEVS]; /* a failed write may still land */
};

/* After a close or a failed open. Changes only late_writes if the volume was never the owner. */
void pac_volume_hand_over(const struct pac_volume *vol, struct pac_handover *handover);

/*
 * Call before an open. Unless clients_restarted is given, the open keeps every client out if one
 * could see older data than it wrote, with any anchor and whoever has had the volume in between.
 * The open uses no base until the bases with late writes have been reset.
 */
void pac_volume_take_over(struct pac_volume *vol, const struct pac_handover *handover);

/* An operator's request to the update thread. The caller fills in done and arg. */
struct pac_request {
	pac_done_fn done;
	void *arg;

	uint64_t target;
	STAILQ_ENTRY(pac_request) link;
};

/* Checkpoint, so that the root in the stats covers every write completed so far. */
void pac_volume_seal(struct pac_volume *vol, struct pac_request *req);

/* Reset the data base if a write to it has failed, and free the quarantined physical blocks. */
void pac_volume_reset(struct pac_volume *vol, struct pac_request *req);

/*
 * Change the tuning, wholly or not at all. One change may be outstanding. For a new cache_mib or
 * queue_size, writes wait while the tree is brought up to date, and the cache starts empty.
 */
void pac_volume_reconfigure(struct pac_volume *vol, const struct pac_tuning *tuning,
			    struct pac_request *req);

/* The caller fills in request and timeout_ms, and keeps the struct until request.done is called. */
struct pac_freeze {
	struct pac_request request;
	/* The most time for which clients' writes wait, from this request on. */
	uint32_t timeout_ms;
	/*
	 * After a success: the call that puts the snapshot's record into a new anchor. It holds a
	 * secret, so wipe it afterwards.
	 */
	struct pac_anchor_call store;
	/* After a success: the snapshot has no data at or past this block of the data base. */
	uint64_t data_end;
};

/*
 * Seal, and then hold the bases still. Changes wait; reads and flushes go on. A copy of the
 * bases that is taken between a success and the thaw is a snapshot. The freeze ends by itself after
 * timeout_ms, or when a close is announced. Fails with PAC_E_BUSY during another freeze, and with
 * PAC_E_THAWED if the time runs out first. A failure leaves the volume thawed.
 */
void pac_volume_freeze(struct pac_volume *vol, struct pac_freeze *freeze);

/*
 * End the latest freeze that succeeded. Returns 0 if the bases were held still throughout, or else
 * PAC_E_THAWED in err. A repeat gives the same result. Fails with PAC_E_INVALID if there is no such
 * freeze, and with PAC_E_BUSY while a request for one is outstanding.
 */
int pac_volume_thaw(struct pac_volume *vol, struct pac_error *err);

/* A header update. The caller fills in the struct, and keeps it until request.done is called. */
enum pac_update_kind {
	PAC_UPDATE_GROW,
	/*
	 * Convert the volume to the newest format. The leaves and the journal follow in the
	 * background, as a re-encryption, until info.converting is false.
	 */
	PAC_UPDATE_UPGRADE,
	/* Put key in the place of the volume's own key. Its other keys stay. */
	PAC_UPDATE_REKEY,
	PAC_UPDATE_ADD_KEY,
	/* Remove the key with key_id, and re-encrypt. */
	PAC_UPDATE_REMOVE_KEY,
};

struct pac_header_update {
	struct pac_request request;
	enum pac_update_kind kind;

	const uint8_t *key;
	struct pac_key_id key_id;

	/* For a rekey. */
	bool reencrypt;
	/*
	 * Makes a rekey cheap to repeat. If only this user's key has ever wrapped the volume key,
	 * and the volume has no ancestors, no new re-encryption begins. One that failed is
	 * restarted.
	 */
	bool if_new_key;

	/* For growth: the new size, or 0 for all that fits, and the bases' present sizes. */
	uint64_t size_mib;
	uint64_t dev_blocks[PAC_DEVS];
};

/*
 * Change keys, grow or upgrade. Any number of updates may be outstanding, and they run in order. An
 * update that would change nothing succeeds at once. Writes wait for two checkpoints; reads go on.
 *
 * A failed update has changed nothing, except with PAC_E_UNDECIDED: the anchor or a base failed
 * midway. The host's header_updated() is then called if the update still takes effect, and the next
 * open finds either the old header or the new one.
 *
 * With reencrypt, the request completes when new writes use the fresh key. The re-encryption goes
 * on in the background, and after every open, until it has finished. Until then, a request for
 * another one fails with PAC_E_BUSY. Repeating the call restarts a re-encryption that has failed.
 */
void pac_volume_update_header(struct pac_volume *vol, struct pac_header_update *update);

/*
 * Why clients are kept out, and how to let them in; kept_out must not be none. An offline tool's
 * own I/O is let in, so its last_error does not tell this.
 */
void pac_volume_explain_kept_out(const struct pac_volume *vol, struct pac_error *err);

/* The id that a user's key has on the volume with this uuid. Any thread may call this. */
int pac_key_get_id(const uint8_t *key, const uint8_t uuid[PAC_UUID_SIZE], struct pac_key_id *id,
		   struct pac_error *err);

struct pac_scrub_options {
	/* MiB a second. 0 means no limit, except for PAC_BUSY_RATE_MIB while clients do I/O. */
	uint32_t rate_mib;
	bool compact;
	/* Called for each range of blocks that cannot be read, in no order. May be NULL. */
	void (*bad)(void *arg, const struct pac_range *range);
	void *arg;
};

#define PAC_BUSY_RATE_MIB 128

/*
 * Start a scrub, whose progress is in the stats. A scrub that is already running goes on, with
 * these options. Returns 0 or the code in err.
 */
int pac_volume_scrub_start(struct pac_volume *vol, const struct pac_scrub_options *opts,
			   struct pac_error *err);

/* Does nothing if no scrub is running. The scrub's I/O in flight ends a little later. */
void pac_volume_scrub_stop(struct pac_volume *vol);

/* The functions below need a volume that has opened. */

/* The first block from this one on that may have been written, or the volume's end. */
uint64_t pac_volume_skip_blank(const struct pac_volume *vol, uint64_t block);

/* The volume's pac_anchor_call.secret. Valid only while no rekey is outstanding. */
void pac_volume_anchor_secret(const struct pac_volume *vol, uint8_t secret[PAC_ANCHOR_SECRET_SIZE]);

void pac_volume_get_info(const struct pac_volume *vol, struct pac_info *info);
void pac_volume_get_stats(const struct pac_volume *vol, struct pac_stats *stats);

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

	/* Private to the engine. */
	uint64_t issued;
	struct pac_iov_cursor cursor;
	uint32_t ops;
	int status;
	STAILQ_ENTRY(pac_io) link;
};

/* Needs a volume that has opened and is not closing. Returns NULL without memory. */
struct pac_channel *pac_channel_open(struct pac_volume *vol, void *channel_ctx);

/*
 * Call once every I/O has completed, but not from an I/O's callback. channel_ctx is not used again.
 * The update thread frees the channel.
 */
void pac_channel_close(struct pac_channel *ch);

/*
 * Refuses, with no callback, an I/O that is not in whole client blocks inside the volume (-EINVAL),
 * and one from a client that is kept out (-EIO). Otherwise returns 0, and the I/O waits inside the
 * channel for whatever it needs.
 */
int pac_channel_submit(struct pac_channel *ch, struct pac_io *io);

void pac_channel_receive(struct pac_msg *msg);

/* Add an I/O that has ended to the stats. Only the host knows since when the client has waited. */
void pac_channel_count(struct pac_channel *ch, enum pac_io_type type, uint64_t bytes,
		       uint64_t latency_ns);

#endif
