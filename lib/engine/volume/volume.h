/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A volume: every part of the engine, and the state of its open and its close. Only this layer sees
 * the whole. parts.c gives each part pointers to the others that it needs.
 *
 * A write passes through write.c, route.c, admit.c, journal.c, publish.c and seal.c, and later
 * apply.c, tree.c and checkpoint.c. A read passes through read.c and lookup.c.
 */

#ifndef PAC_VOLUME_H
#define PAC_VOLUME_H

#include "engine/alloc/allocator.h"
#include "engine/alloc/ceiling.h"
#include "engine/alloc/reuse.h"
#include "engine/alloc/unmap.h"
#include "engine/commit/admit.h"
#include "engine/commit/checkpoint.h"
#include "engine/commit/owner.h"
#include "engine/commit/publish.h"
#include "engine/commit/seal.h"
#include "engine/device/alarm.h"
#include "engine/device/anchor_client.h"
#include "engine/device/flush.h"
#include "engine/device/outage.h"
#include "engine/maintenance/auto_compact.h"
#include "engine/maintenance/compact.h"
#include "engine/maintenance/freeze.h"
#include "engine/maintenance/header_update.h"
#include "engine/maintenance/headroom.h"
#include "engine/maintenance/leaf_sweep.h"
#include "engine/maintenance/meta_scrub.h"
#include "engine/maintenance/reconfigure.h"
#include "engine/maintenance/reencrypt.h"
#include "engine/maintenance/scrub.h"
#include "engine/maintenance/stamp.h"
#include "engine/maintenance/wipe.h"
#include "engine/mapping/apply.h"
#include "engine/mapping/parking.h"
#include "engine/merkle/tree.h"
#include "engine/volume/destroy.h"

struct pac_opening;

/* What the open found. */
struct pac_recovery {
	uint64_t disk_counter;
	uint64_t anchor_counter;
	uint64_t recovered_records;
	uint64_t dropped_records;
	uint64_t dropped_blocks;
	uint64_t unknown_records;
	/* The pending table's count of overrides during the replay, which the stats leave out. */
	uint64_t overrides;
	/* The open has gone on to its checkpoint with entries still pending. */
	bool apply_is_left;
};

struct pac_volume {
	struct pac_runtime rt;
	struct pac_superblock sb;

	/* device */
	struct pac_disk disk;
	struct pac_flusher flusher;
	struct pac_outage outage;
	struct pac_alarm alarm;
	struct pac_anchor_client anchor;
	/* merkle */
	struct pac_bitmap bitmaps[PAC_BITMAPS];
	struct pac_tree tree;
	/* journal */
	struct pac_journal journal;
	struct pac_pending pending;
	/* alloc */
	struct pac_space space;
	struct pac_ceiling ceiling;
	struct pac_reuse reuse;
	struct pac_allocator allocator;
	struct pac_unmapper unmapper;
	/* mapping */
	struct pac_parking parking;
	struct pac_applier applier;
	struct pac_lookup lookup;
	/* commit */
	struct pac_admission admission;
	struct pac_publisher publisher;
	struct pac_checkpointer checkpointer;
	struct pac_sealer sealer;
	struct pac_owner owner;
	/* maintenance */
	struct pac_headroom headroom;
	struct pac_reconfig reconfig;
	struct pac_header_updater header_updater;
	struct pac_stamper stamper;
	struct pac_freezer freezer;
	struct pac_reencryption reencryption;
	struct pac_leaf_sweep leaf_sweep;
	struct pac_wiper wiper;
	struct pac_scrub scrub;
	struct pac_meta_scrub meta_scrub;
	struct pac_compaction compaction;
	struct pac_auto_compactor auto_compactor;

	/* The callback and the outcome of the open or the close that is under way. */
	pac_done_fn done;
	void *done_arg;
	struct pac_error outcome;
	struct pac_opening *opening;
	struct pac_recovery recovery;
	struct pac_stage stage;
	struct pac_destroyer destroyer;

	/* When the open ended. */
	uint64_t opened;
	/* admission.confirmed when a write of data last failed. */
	uint64_t confirmed_at_failed_write;
};

/* condition.c: fill in the state, the last error and anchor_healthy. Needs lease_left_ms. */
void pac_condition_describe(const struct pac_volume *vol, struct pac_stats *stats, uint64_t now);

/* parts.c */

void pac_parts_connect(struct pac_volume *vol);

/* Set up what needs no header. Returns false without memory. */
bool pac_parts_create(struct pac_volume *vol);

/* Set up what depends on the header and the volume key. A failure stops the volume. */
void pac_parts_init(struct pac_volume *vol);

void pac_parts_free(struct pac_volume *vol);

/* One slice of the work on the bases' I/O. can_serve is as for pac_outage_poll(). */
bool pac_parts_poll_disk(struct pac_volume *vol, bool can_serve);

/* One slice of the work of an open volume, which recovery uses too. */
bool pac_parts_poll(struct pac_volume *vol);

/* route.c: the dispatcher's two functions. */
void pac_route_message(void *vol, struct pac_msg *msg);
void pac_route_release(void *vol, struct pac_op *op);

/* close.c */

/* End an open or a close. */
void pac_volume_finish(struct pac_volume *vol, enum pac_phase phase, const struct pac_error *err);

/* Called when a close has been asked for, or the volume is leaving, and there is no other work. */
bool pac_close_poll(struct pac_volume *vol);

/* End the open or the close with this outcome, once the bases and the lease are released. */
void pac_volume_leave(struct pac_volume *vol, const struct pac_error *err);

/* Whether no I/O to a base is outstanding or can still land. Starts any resets that this needs. */
bool pac_volume_quiesce(struct pac_volume *vol);

/*
 * open.c: an open on a base that has no room for the open's checkpoint. The volume can serve reads
 * once the recovered state is sealed. The open is unfinished until the anchor has that checkpoint.
 */
bool pac_open_can_serve(const struct pac_volume *vol);
bool pac_open_finish_late(struct pac_volume *vol);

/* Whether the bases and the anchor have nothing outstanding. */
static inline bool
pac_volume_is_idle(const struct pac_volume *vol)
{
	return pac_disk_is_idle(&vol->disk) && pac_anchor_client_is_idle(&vol->anchor);
}

/* Whether the operator's consent has let recovery keep entries that may be stale. */
static inline bool
pac_volume_may_be_stale(const struct pac_volume *vol)
{
	return vol->recovery.unknown_records + vol->tree.unverified_branches > 0;
}

#endif
