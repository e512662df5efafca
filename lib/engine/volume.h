/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A volume: the parts of the engine, and what they offer each other. The update thread owns it,
 * apart from what shared.h lists. The host and the options but for the tuning are constant
 * once it has opened, and reactors read them freely. They read the layout only during a lookup, and
 * load the pointer to the keys.
 *
 * A write passes through write.c, admit.c, journal.c and seal.c, and later drain.c, tree.c and
 * checkpoint.c. A read passes through read.c and lookup.c.
 */

#ifndef PAC_VOLUME_H
#define PAC_VOLUME_H

#include "engine/admit.h"
#include "engine/amend.h"
#include "engine/checkpoint.h"
#include "engine/destroy.h"
#include "engine/drain.h"
#include "engine/grant.h"
#include "engine/journal.h"
#include "engine/lease.h"
#include "engine/map.h"
#include "engine/outage.h"
#include "engine/owner.h"
#include "engine/parking.h"
#include "engine/pending.h"
#include "engine/reencrypt.h"
#include "engine/report.h"
#include "engine/scrub.h"
#include "engine/seal.h"
#include "engine/sector.h"
#include "engine/space.h"
#include "engine/swap.h"
#include "engine/tune.h"
#include "engine/unmap.h"

#include <inttypes.h>

#define PAC_NS_PER_MS 1000000ULL
#define PAC_NS_PER_S  1000000000ULL

/* How far ahead of a sequential read leaves are fetched: 6 MiB of data. */
#define PAC_PREFETCH_LEAVES 16

enum pac_phase {
	PAC_PHASE_NEW,
	PAC_PHASE_OPEN,
	PAC_PHASE_SERVE,
	PAC_PHASE_CLOSE, /* asked for, and the channels have left */
	PAC_PHASE_DESTROY,
	PAC_PHASE_LEAVE, /* the outcome of a close, or of a failed open, is known */
	PAC_PHASE_ENDED,
};

struct pac_shared {
	/* A reactor adds its channel at the head. Only the update thread removes one. */
	struct pac_channel *channels PAC_OWN_LINE;
	/*
	 * Reactors leave all lookups to the update thread. A reactor sets its channel's looking and
	 * then loads this, and the update thread does the reverse, both in sequential consistency,
	 * so one of them sees the other.
	 */
	bool detour;
	/* Reactors start no data write: their places may be another owner's by now. */
	bool stopped;
	/* The bytes that clients may address, and their unit. */
	uint64_t size;
	uint32_t block_size;
	enum pac_kept_out kept_out;
	/* A remote client has written without a seal; the next owner will know, or need not. */
	bool remote_seen;
	bool remote_recorded;
	/* How often a base may have lost its cache. Any thread adds to it. */
	uint64_t resets;
	/* A failed I/O has yet to be counted among them. Any thread sets it. */
	bool faltered;
	/* The chance, out of 2^32, that an access warms the tree. */
	uint64_t splay_odds;
	/* How many nonces were handed out. Channels add to it. */
	uint64_t nonces PAC_OWN_LINE;
	/* Follows journal.published.entries. */
	uint64_t published_entries PAC_OWN_LINE;
};

struct pac_opening;

struct pac_volume {
	struct pac_host host;
	struct pac_options opts;
	struct pac_keys *keys;
	struct pac_lease lease;
	struct pac_layout layout;
	/* The one that the anchor names. */
	struct pac_header header;

	struct pac_shared shared;
	struct pac_pending pending;
	struct pac_parking parking;
	struct pac_map maps[PAC_MAPS];
	struct pac_tree tree;

	enum pac_phase phase;
	enum pac_state state;
	/* A base has lost writes, or may have, and has owned up to it. */
	bool flush_failed;
	/* Of the open or the close that was asked for. */
	pac_done_fn done;
	void *done_arg;
	struct pac_error outcome;
	struct pac_opening *opening;
	bool close_fenced; /* closing has asked for the resets that it needs */

	/* The time of this poll, and when the next is due. */
	uint64_t now;
	uint64_t deadline;

	/* The last record that the anchor acknowledged. */
	struct pac_seal anchored;
	struct pac_hasher *tree_hasher;
	struct pac_hasher *journal_hasher;
	struct pac_channel *with_replies;
	uint64_t client_messages;

	struct pac_admission admission;
	struct pac_journal journal;
	struct pac_space space;
	struct pac_granter granter;
	struct pac_drain drain;
	struct pac_checkpointer checkpointer;
	struct pac_sealer sealer;
	struct pac_swap swap;
	struct pac_owner owner;
	struct pac_disk disk;
	struct pac_outage outage;
	struct pac_tuner tuner;
	struct pac_unmapper unmapper;
	struct pac_amender amender;
	struct pac_reencryption reencryption;
	struct pac_scrub scrub;
	struct pac_destroyer destroyer;
	uint64_t prefetching; /* a bit for each of these in use */
	struct pac_fetch prefetches[PAC_PREFETCH_LEAVES];
	struct pac_reporter reporter;
	struct pac_stats stats;
};

/* volume.c */

/* Make what depends on the header and the volume key. A failure stops the volume. */
void pac_volume_equip(struct pac_volume *vol);

/* Move to a worse state, for a reason. A state that is no worse changes nothing. */
void pac_volume_stop(struct pac_volume *vol, enum pac_state state, int code, const char *format,
		     ...) __attribute__((format(printf, 4, 5)));

/* One slice of the work of an open volume, which recovery uses too. */
bool pac_volume_work(struct pac_volume *vol);

/* On any thread. Zeroed: it may have held plaintext, and a base sees what it is to read into. */
void *pac_dma_alloc(const struct pac_volume *vol, size_t blocks);

/* End an open or a close. */
void pac_volume_finish(struct pac_volume *vol, enum pac_phase phase, const struct pac_error *err);

/* close.c */

/* Called when a close has been asked for, or the volume is leaving, and there is no other work. */
bool pac_close_poll(struct pac_volume *vol);

/* End the open or the close with this outcome, once the bases and the lease are let go. */
void pac_volume_leave(struct pac_volume *vol, const struct pac_error *err);

/* Whether no I/O to a base is outstanding, or can still land. Asks for the resets that takes. */
bool pac_volume_quiesce(struct pac_volume *vol);

/* Ask for a reset of each base on which a failed write can still land. */
void pac_volume_fence_strays(struct pac_volume *vol);

/* Whether a write has failed, and no reset since has kept it from landing: on one base, or any. */
bool pac_volume_has_strays_on(const struct pac_volume *vol, enum pac_dev dev);
bool pac_volume_has_stray_writes(const struct pac_volume *vol);

/* open.c: reasons for an open to fail. */
void pac_volume_stop_unreadable(struct pac_volume *vol);
void pac_volume_stop_rolled_back(struct pac_volume *vol, const char *part);

/*
 * open.c: an open on a base that has no room for its checkpoint. Once what recovery has kept is
 * sealed it can serve reads, and it is unfinished until the anchor has that checkpoint.
 */
bool pac_open_can_serve(const struct pac_volume *vol);
bool pac_open_finish_late(struct pac_volume *vol);

static inline bool
pac_open_is_unfinished(const struct pac_volume *vol)
{
	return vol->state == PAC_STATE_OPENING && vol->outage.overdue;
}

/* front.c: another, for what pac_keys_unwrap() has returned. */
void pac_volume_stop_locked(struct pac_volume *vol, int rc);

/* Start to write the data base's label. done may be NULL. */
void pac_label_write(struct pac_volume *vol, pac_block_fn done, void *arg);

/* mail.c */

void pac_msg_reply(struct pac_volume *vol, struct pac_msg *msg, int status);

/* Take back the places and the reservation that an op may have. */
void pac_op_release(struct pac_volume *vol, struct pac_op *op);

/* Send an op back. If status ends it, it is released first. */
void pac_op_reply(struct pac_volume *vol, struct pac_op *op, int status);

/* Fail every op in a queue. Returns whether there was any. */
bool pac_ops_fail(struct pac_volume *vol, struct pac_msg_queue *queue, int status);

/* Hand the replies so far to the host, one message for each channel. */
void pac_mail_send(struct pac_volume *vol);

/* lookup.c */

/*
 * On any thread: for each bit i of want, find the entry of block + i. Returns the bits that need
 * the update thread. There, those are the ones whose leaf has to be fetched.
 */
uint64_t pac_lookup(const struct pac_volume *vol, uint64_t block, uint64_t want,
		    struct pac_entry *entries);

/* On any thread: whether a sequential read that has reached block will soon miss a leaf. */
bool pac_lookup_wants_prefetch(const struct pac_volume *vol, uint64_t block);

/* Answer a PAC_MSG_LOOKUP. */
void pac_lookup_serve(struct pac_volume *vol, struct pac_op *op);

/* The first leaf from this one up to limit that may have a published entry, else limit. */
uint64_t pac_lookup_next_leaf(const struct pac_volume *vol, uint64_t leaf, uint64_t limit);

/*
 * Hold back lookups that need the tables to stay where they are, or let them go on. The tables may
 * be exchanged once those under way have ended.
 */
void pac_lookups_hold(struct pac_volume *vol, bool held);
bool pac_lookups_have_ended(struct pac_volume *vol);

/* Whether changes wait, and the tree is left alone, because tables are about to be exchanged. */
static inline bool
pac_volume_holds_changes(const struct pac_volume *vol)
{
	return pac_tune_resizing(&vol->tuner) || vol->amender.state != PAC_AMENDER_IDLE;
}

/* On any thread: whether nobody else can own the volume at this moment. */
static inline bool
pac_lease_holds(const struct pac_volume *vol)
{
	return vol->lease.end == NULL ||
	       vol->host.ops->now(vol->host.ctx) < pac_load(vol->lease.end);
}

/* Whether another owner may have written to the bases, so that what they hold proves nothing. */
static inline bool
pac_volume_may_be_taken(const struct pac_volume *vol)
{
	return vol->state == PAC_STATE_FENCED || !pac_lease_holds(vol);
}

/* How far behind the first place any has ever been handed out, but for those a crash forgot. */
static inline uint64_t
pac_volume_reach(const struct pac_volume *vol)
{
	return PAC_MAX(vol->anchored.reach, vol->space.reach);
}

/* Whether the tree may still be changed. */
static inline bool
pac_volume_updates(const struct pac_volume *vol)
{
	return vol->state < PAC_STATE_READ_ONLY;
}

/* Whether the bases and the anchor may still be written. */
static inline bool
pac_volume_writes(const struct pac_volume *vol)
{
	return vol->state < PAC_STATE_INSPECTED;
}

static inline void
pac_volume_wake_at(struct pac_volume *vol, uint64_t time)
{
	vol->deadline = PAC_MIN(vol->deadline, time);
}

/* Whether a time has come. If not, there will be a poll when it does. */
static inline bool
pac_volume_is_due(struct pac_volume *vol, uint64_t time)
{
	if (vol->now < time) {
		pac_volume_wake_at(vol, time);
	}
	return vol->now >= time;
}

/* Hash pages of the tree or of a map. */
static inline void
pac_volume_hash(struct pac_volume *vol, struct pac_hash_job *jobs, uint32_t count)
{
	vol->stats.hashes += count;
	pac_hasher_run(vol->tree_hasher, jobs, count);
}

static inline void
pac_dma_free(const struct pac_volume *vol, void *buf)
{
	vol->host.ops->dma_free(vol->host.ctx, buf);
}

static inline void
pac_random(const struct pac_volume *vol, void *buf, size_t len)
{
	vol->host.ops->random(vol->host.ctx, buf, len);
}

#endif
