/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/seal.h"

#include "fs/core/inode.h"

#include <unistd.h>

#define RETRY_US 100000

static const uint64_t *
lease_of(const struct pacfs *fs)
{
	return fs->sealer.creating ? NULL : pac_anchor_lease_end(fs->anchor.store);
}

/* Unlike pacfs_has_lease(), this needs no lock. */
static bool
lease_holds(const uint64_t *lease)
{
	return lease == NULL || pac_clock_ns() < pac_load(lease);
}

/* A process that was paused finds its lease over although all is well, so it waits a while. */
bool
pacfs_has_lease(void *arg)
{
	struct pacfs *fs = arg;
	const uint64_t *lease = lease_of(fs);

	for (uint64_t waited_us = 0; !lease_holds(lease);) {
		if (pac_load(lease) == PAC_LEASE_LOST) {
			pacfs_stop(&fs->health, "keep the anchor", "another owner has taken it");
		}
		if (fs->health.stopped || fs->lease_lapsed) {
			return false;
		}
		if (waited_us >= fs->opts.lease_ms * 1000ULL) {
			pacfs_log(&fs->health,
				  "calls fail until the anchor confirms the lease again");
			fs->lease_lapsed = true;
		}
		usleep(RETRY_US);
		waited_us += RETRY_US;
	}
	fs->lease_lapsed = false;
	return true;
}

bool
pacfs_is_alive(struct pacfs *fs)
{
	return pacfs_has_lease(fs) && !fs->health.stopped;
}

static int
trees_write(struct pacfs *fs)
{
	const struct pacfs_frame *frame;
	int rc = 0;

	while (rc == 0 && (frame = TAILQ_FIRST(&fs->cache.dirty_trees)) != NULL) {
		struct pacfs_inode inode;

		rc = pacfs_inode_get(fs, frame->owner, &inode);
		if (rc == 0) {
			rc = pacfs_tree_write(&fs->trees, &inode);
			assert(rc != 0 || !frame->dirty);
			rc = pacfs_inode_put(fs, &inode) == 0 ? rc : -EIO;
		}
	}
	return rc;
}

static int
chunks_save(struct pacfs *fs)
{
	int rc = 0;

	for (uint32_t index = 0; index < fs->area.count && rc == 0; index++) {
		struct pacfs_key key = pacfs_key(0, PACFS_CHUNK, index + 1, 0);
		uint64_t trees[PACFS_SPAN_WORDS];

		if (!fs->area.chunks[index].stale) {
			continue;
		}
		/* The put may add a chunk, which moves them all. */
		memcpy(trees, fs->area.chunks[index].trees, sizeof(trees));
		fs->area.chunks[index].stale = false;
		rc = pac_is_zero(trees, sizeof(trees)) ?
			     pacfs_catalog_delete(&fs->catalog, key) :
			     pacfs_catalog_put(&fs->catalog, key, trees, sizeof(trees));
	}
	return rc;
}

int
pacfs_write_back(struct pacfs *fs)
{
	int rc = trees_write(fs);

	rc = rc ?: pacfs_objects_save(&fs->objects);
	rc = rc ?: chunks_save(fs);
	return rc ?: pacfs_catalog_write(&fs->catalog);
}

static int
seal_begin(struct pacfs *fs)
{
	struct pacfs_sealer *sealer = &fs->sealer;
	int rc = pacfs_write_back(fs);

	if (rc != 0 || fs->health.stopped) {
		return rc ?: -EIO;
	}
	fs->record.counter++;
	fs->record.catalog = fs->catalog.root;
	fs->record.last_object = fs->objects.last_number;
	pacfs_record_checksum(&fs->record);
	sealer->next.record = fs->record;
	sealer->next.mac = pacfs_stamp_mac(&fs->record, fs->hasher);
	sealer->next_changes = fs->catalog.changes;
	sealer->began_blocks = fs->store.blocks_written;
	sealer->began_ms = pac_clock_ms();

	pacfs_area_seal_begin(&fs->area);
	pacfs_objects_seal_begin(&fs->objects);
	pacfs_store_flush_begin(&fs->store, &sealer->flush);
	return 0;
}

/* A swap whose outcome is unknown is repeated with the same record. */
static int
anchor_swap(struct pacfs *fs, struct pac_error *err)
{
	struct pac_anchor_call call = { .type = PAC_ANCHOR_SWAP, .create = fs->sealer.creating };
	uint64_t deadline = pac_clock_ns() + fs->anchor.timeout_ns;

	memcpy(call.secret, fs->keys->anchor_secret, sizeof(call.secret));
	memcpy(call.expected, &fs->sealer.anchored, sizeof(call.expected));
	for (;;) {
		if (fs->anchor.outstanding) {
			pac_posix_anchor_wait(&fs->anchor, 0);
		}
		memcpy(call.record, &fs->sealer.next.record, sizeof(call.record));
		if (pac_posix_anchor_call(&fs->anchor, &call, err) != PAC_E_ANCHOR_DOWN ||
		    pac_clock_ns() >= deadline || call.create) {
			break;
		}
		usleep(RETRY_US);
	}
	pac_wipe(call.secret, sizeof(call.secret));
	return err->code;
}

/* An adoption learns from these two seals' stamps whether a machine holds the store. */
static bool
is_first_or_last(const struct pacfs_sealer *sealer)
{
	const struct pacfs_record *next = &sealer->next.record;

	return !(next->flags & PACFS_RECORD_MOUNTED) ||
	       memcmp(next->owner, sealer->anchored.owner, sizeof(next->owner)) != 0;
}

/* This runs without the lock. The stamp is only a hint, so a failure to write it is no failure. */
static void
seal_persist(struct pacfs *fs)
{
	struct pacfs_sealer *sealer = &fs->sealer;

	sealer->flush_error = pacfs_flush_run(&sealer->flush);
	if (sealer->flush_error == 0 && anchor_swap(fs, &sealer->anchor_error) == 0 &&
	    lease_holds(lease_of(fs)) &&
	    pwrite(fs->lock_fd, &sealer->next, sizeof(sealer->next), 0) > 0 &&
	    is_first_or_last(sealer)) {
		fdatasync(fs->lock_fd);
	}
}

/* After a failed sync the kernel may have dropped the data, and a second sync would succeed. */
static void
seal_end(struct pacfs *fs)
{
	struct pacfs_sealer *sealer = &fs->sealer;
	const struct pac_error *err = &sealer->anchor_error;

	sealer->running = false;
	pthread_cond_broadcast(&sealer->ended);
	if (sealer->flush_error != 0) {
		pacfs_stop(&fs->health, "sync the store", strerror(sealer->flush_error));
	} else if (err->code == PAC_E_ANCHOR_DOWN) {
		sealer->undecided = true;
		if (sealer->started) {
			pacfs_log(&fs->health, "changes fail until the anchor answers: %s",
				  err->message);
		}
	} else if (err->code != 0) {
		pacfs_stop(&fs->health, "write the anchor", err->message);
	} else {
		if (err->message[0] != '\0') {
			pacfs_log(&fs->health, "%s", err->message);
		}
		sealer->undecided = sealer->creating = false;
		sealer->anchored = sealer->next.record;
		sealer->sealed_changes = sealer->next_changes;
		pacfs_area_seal_end(&fs->area);
		pacfs_objects_seal_end(&fs->objects);
	}
}

/* Whichever thread gets the lock first ends the seal. */
static void
seal_await(struct pacfs *fs, bool keeps_lock)
{
	struct pacfs_sealer *sealer = &fs->sealer;

	if (keeps_lock) {
		pthread_mutex_lock(&sealer->busy);
		pthread_mutex_unlock(&sealer->busy);
		seal_end(fs);
	} else {
		pthread_cond_wait(&sealer->ended, &fs->lock);
	}
}

static void
seal_run(struct pacfs *fs, bool keeps_lock)
{
	struct pacfs_sealer *sealer = &fs->sealer;
	uint64_t run = ++sealer->runs;

	sealer->running = true;
	pthread_mutex_lock(&sealer->busy);
	if (!keeps_lock) {
		pthread_mutex_unlock(&fs->lock);
	}
	seal_persist(fs);
	pthread_mutex_unlock(&sealer->busy);
	if (!keeps_lock) {
		pthread_mutex_lock(&fs->lock);
	}
	if (sealer->running && sealer->runs == run) {
		seal_end(fs);
	}
}

int
pacfs_seal(struct pacfs *fs, bool keeps_lock)
{
	struct pacfs_sealer *sealer = &fs->sealer;
	int rc = pacfs_is_alive(fs) ? pacfs_objects_save(&fs->objects) : -EIO;
	uint64_t wanted = fs->catalog.changes;

	while (rc == 0 && sealer->sealed_changes < wanted) {
		if (sealer->running) {
			seal_await(fs, keeps_lock);
		} else {
			rc = sealer->undecided ? 0 : seal_begin(fs);
			if (rc != 0) {
				break;
			}
			seal_run(fs, keeps_lock);
		}
		if (sealer->sealed_changes < wanted && (sealer->undecided || !pacfs_is_alive(fs))) {
			rc = -EIO;
		}
	}
	if (fs->health.stopped && !sealer->running &&
	    (sealer->flush_error == ENOSPC || sealer->flush_error == EDQUOT)) {
		return -ENOSPC;
	}
	return rc;
}
