/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What every part of a volume is given: the host, the options, the superblock, the clock, the
 * lease, the health, the gate and the dispatcher. The runtime knows nothing of the parts. The
 * update thread owns all of it, apart from pac_shared.
 */

#ifndef PAC_RUNTIME_H
#define PAC_RUNTIME_H

#include "crypto/key.h"
#include "engine/ondisk/superblock.h"
#include "engine/runtime/dispatch.h"
#include "engine/runtime/gate.h"
#include "engine/runtime/health.h"
#include "engine/runtime/lease.h"

#define PAC_NS_PER_S 1000000000ULL

enum pac_phase {
	PAC_PHASE_NEW,
	PAC_PHASE_OPEN,
	PAC_PHASE_SERVE,
	PAC_PHASE_CLOSE, /* a close was asked for, and the channels have left */
	PAC_PHASE_DESTROY,
	PAC_PHASE_LEAVE, /* the outcome of a close, or of a failed open, is known */
	PAC_PHASE_ENDED,
};

struct pac_shared {
	/* A reactor adds its channel at the head. Only the update thread removes one. */
	struct pac_port *ports PAC_OWN_LINE;
	/*
	 * While this is set, lookups go to the update thread. A reactor sets its port's looking and
	 * then loads this flag. The update thread sets this flag and then loads looking. Both use
	 * sequential consistency, so at least one thread sees the other's store.
	 */
	bool lookups_paused;
	/* Reactors start no data write: their physical blocks may be another owner's by now. */
	bool stopped;
	/* The bytes that clients may address, and their unit. */
	uint64_t size;
	uint32_t block_size;
	enum pac_kept_out kept_out;
	/* A remote client has written; the anchor has PAC_SEAL_REMOTE, or is of format 1. */
	bool remote_seen;
	bool remote_recorded;
	/* How often a base may have lost its cache. Any thread may add to the count. */
	uint64_t resets;
	/* A transient I/O error has yet to be counted in resets. Any thread may set this. */
	bool transient_error;
	/* The chance, out of 2^32, that an access warms the tree. */
	uint64_t splay_odds;
	/*
	 * The sectors of the latest read that kept failing: bit i is for sector first + i. Any
	 * thread may clear a bit. A race with a new failure can cost only last_error_active.
	 */
	struct {
		uint64_t mask;
		uint64_t first;
		enum pac_dev dev;
	} unreadable PAC_OWN_LINE;
	/* How many nonces were handed out. Any thread may add to the count. */
	uint64_t nonces PAC_OWN_LINE;
	/* A copy of the journal's published.entries. */
	uint64_t published_entries PAC_OWN_LINE;
};

struct pac_runtime {
	/* Reactors read these. They are constant once the volume has opened, except the tuning. */
	struct pac_host host;
	struct pac_options opts;
	const struct pac_superblock *sb;

	struct pac_lease lease;
	struct pac_shared shared;

	enum pac_phase phase;
	enum pac_state state;
	/* An open or a close has been asked for, and has not ended. */
	bool transitioning;

	/* The time of this poll, and when the next is due. */
	uint64_t now;
	uint64_t deadline;

	struct pac_health health;
	struct pac_gate gate;
	struct pac_dispatcher dispatcher;
	uint64_t hashes;
	/* The range of nonce numbers that is left for leaves and records. */
	uint64_t next_nonce;
	uint64_t nonces_end;
};

static inline void
pac_runtime_init(struct pac_runtime *rt, const struct pac_host *host,
		 const struct pac_options *opts, const struct pac_superblock *sb)
{
	*rt = (struct pac_runtime){ .host = *host, .opts = *opts, .sb = sb, .deadline = PAC_NEVER };
	STAILQ_INIT(&rt->lease.deferred);
}

/* On any thread: whether nobody else can own the volume at this moment. */
static inline bool
pac_lease_holds(const struct pac_runtime *rt)
{
	return rt->lease.end == NULL || rt->host.ops->now(rt->host.ctx) < pac_load(rt->lease.end);
}

/* Whether another owner may have written to the bases, so that what they hold proves nothing. */
static inline bool
pac_may_be_taken(const struct pac_runtime *rt)
{
	return rt->state == PAC_STATE_FENCED || !pac_lease_holds(rt);
}

/* Whether the tree may still be changed. */
static inline bool
pac_can_update_tree(const struct pac_runtime *rt)
{
	return rt->state < PAC_STATE_READ_ONLY;
}

/* Whether the bases and the anchor may still be written. */
static inline bool
pac_can_write(const struct pac_runtime *rt)
{
	return rt->state < PAC_STATE_INSPECTED;
}

/* Whether this open writes nothing. Once it has ended, the state is PAC_STATE_INSPECTED. */
static inline bool
pac_only_reads(const struct pac_runtime *rt)
{
	return rt->opts.inspect || rt->opts.read_only;
}

/* Whether a volume with read_only has opened, and has not stopped. Users see that as online. */
static inline bool
pac_serves_reads(const struct pac_runtime *rt)
{
	return rt->state == PAC_STATE_INSPECTED && !rt->opts.inspect;
}

static inline void
pac_wake_at(struct pac_runtime *rt, uint64_t time)
{
	rt->deadline = PAC_MIN(rt->deadline, time);
}

/* Whether a time has come. If not, a poll is scheduled for that time. */
static inline bool
pac_is_due(struct pac_runtime *rt, uint64_t time)
{
	if (rt->now < time) {
		pac_wake_at(rt, time);
	}
	return rt->now >= time;
}

/* Hash pages of the tree or of a bitmap. */
static inline void
pac_hash_pages(struct pac_runtime *rt, struct pac_hash_request *reqs, uint32_t count)
{
	rt->hashes += count;
	pac_hasher_run(rt->sb->tree_hasher, reqs, count);
}

/* A nonce number for a leaf or a record. Ranges keep the update thread off the shared count. */
static inline uint64_t
pac_meta_nonce_take(struct pac_runtime *rt)
{
	const uint64_t range = 256;

	if (rt->next_nonce == rt->nonces_end) {
		rt->next_nonce = __atomic_fetch_add(&rt->shared.nonces, range, __ATOMIC_ACQ_REL);
		rt->nonces_end = rt->next_nonce + range;
	}
	return rt->next_nonce++;
}

static inline void
pac_dma_free(const struct pac_runtime *rt, void *buf)
{
	rt->host.ops->dma_free(rt->host.ctx, buf);
}

static inline void
pac_random(const struct pac_runtime *rt, void *buf, size_t len)
{
	rt->host.ops->random(rt->host.ctx, buf, len);
}

/* On any thread: a base may have lost the writes in its cache. */
static inline void
pac_note_base_reset(struct pac_runtime *rt)
{
	PAC_OMIT("reset-is-checked", __atomic_fetch_add(&rt->shared.resets, 1, __ATOMIC_ACQ_REL));
}

/* On any thread: a base has failed an I/O, and that may have been a short outage. */
static inline void
pac_note_transient_error(struct pac_runtime *rt)
{
	PAC_OMIT("transient-error-is-a-reset", pac_store(&rt->shared.transient_error, true));
}

/* On any thread: these sectors have been read or written, or hold nothing that is still needed. */
static inline void
pac_note_sectors_harmless(struct pac_runtime *rt, enum pac_dev dev, uint64_t block, uint32_t count)
{
	uint64_t mask = pac_load(&rt->shared.unreadable.mask), first;
	uint32_t i;

	if (mask == 0 || pac_load(&rt->shared.unreadable.dev) != dev) {
		return;
	}
	first = pac_load(&rt->shared.unreadable.first);
	PAC_FOREACH_BIT(i, mask) {
		if (first + i - block < count) {
			__atomic_fetch_and(&rt->shared.unreadable.mask, ~(1ULL << i),
					   __ATOMIC_ACQ_REL);
		}
	}
}

/* On any thread. Zeroed: the memory may have held plaintext, and a base sees a read's buffer. */
static inline void *
pac_dma_alloc(const struct pac_runtime *rt, size_t blocks)
{
	void *buf = rt->host.ops->dma_alloc(rt->host.ctx, blocks * PAC_BLOCK_SIZE);

	if (buf != NULL) {
		PAC_OMIT("dma-zeroed", pac_wipe(buf, blocks * PAC_BLOCK_SIZE));
	}
	return buf;
}

/* Whether the anchor has not answered within anchor_timeout_ms. I/O that needs it then fails. */
static inline bool
pac_anchor_is_overdue(const struct pac_runtime *rt)
{
	return rt->health.anchor_delay != NULL;
}

/* Whether an outage has lasted for outage_ms. I/O that needs the base then fails. */
static inline bool
pac_base_is_overdue(const struct pac_runtime *rt)
{
	return rt->health.outage != NULL;
}

/* Whether an open has ended without its checkpoint, for which the base had no room. */
static inline bool
pac_open_is_unfinished(const struct pac_runtime *rt)
{
	return rt->state == PAC_STATE_OPENING && pac_base_is_overdue(rt);
}

static inline void
pac_count_io_errors(struct pac_runtime *rt, uint64_t count)
{
	rt->health.io_errors += count;
}

/* Whether anybody has paused this activity at the gate. */
static inline bool
pac_is_paused(const struct pac_runtime *rt, enum pac_activity activity)
{
	return rt->gate.paused & activity;
}

#endif
