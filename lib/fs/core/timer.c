/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/timer.h"

#include "fs/core/orphan.h"
#include "fs/core/pack.h"
#include "fs/core/seal.h"
#include "fs/core/space.h"

#define MAX_TICK_MS 1000

static void
timer_sleep(struct pacfs *fs)
{
	uint64_t interval = fs->opts.tuning.seal_interval_ms;
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_nsec += (interval > 0 ? PAC_MIN(interval / 5 + 1, MAX_TICK_MS) : MAX_TICK_MS) *
			 PAC_NS_PER_MS;
	until.tv_sec += until.tv_nsec / (1000 * PAC_NS_PER_MS);
	until.tv_nsec %= 1000 * PAC_NS_PER_MS;
	pthread_cond_clockwait(&fs->sealer.wake, &fs->lock, CLOCK_MONOTONIC, &until);
}

/* A seal frees space, and a lapse of the lease can keep it from being given back. */
static uint64_t
untidy_events(const struct pacfs *fs)
{
	return fs->sealer.runs + fs->store.refusals;
}

static void *
timer_thread(void *arg)
{
	struct pacfs *fs = arg;
	uint64_t clean_ms = pac_clock_ms(), packed_at = 0;

	pthread_mutex_lock(&fs->lock);
	while (!fs->sealer.ending) {
		uint64_t interval = fs->opts.tuning.seal_interval_ms, now = pac_clock_ms();
		bool is_due =
			interval > 0 && now - PAC_MAX(clean_ms, fs->sealer.began_ms) >= interval;

		if (pacfs_is_unsealed(fs)) {
			if ((is_due || pacfs_has_much_unsealed(fs) || fs->sealer.undecided) &&
			    pacfs_space_reclaim(fs, PACFS_QUICK, false) == 0) {
				continue;
			}
		} else if (fs->has_orphans && pacfs_is_alive(fs)) {
			pacfs_orphans_finish(fs);
		} else {
			clean_ms = now;
			if (now - fs->sealer.began_ms >= MAX_TICK_MS &&
			    packed_at != untidy_events(fs) && pacfs_is_alive(fs)) {
				/* Both release the lock, and an event meanwhile needs another
				 * round. */
				packed_at = untidy_events(fs);
				pacfs_space_tidy(fs, PACFS_IDLE, false);
				pacfs_pack(fs, false);
			}
		}
		if (!fs->sealer.ending) {
			timer_sleep(fs);
		}
	}
	pthread_mutex_unlock(&fs->lock);
	return NULL;
}

int
pacfs_start(struct pacfs *fs, void (*before_wait)(void), struct pac_error *err)
{
	int rc = fs->read_only ? 0 : pthread_create(&fs->sealer.thread, NULL, timer_thread, fs);

	fs->before_wait = before_wait;
	fs->sealer.started = rc == 0 && !fs->read_only;
	return rc == 0 ? 0 :
			 pac_error_set(err, PAC_E_NO_MEMORY, "cannot start a thread: %s",
				       strerror(rc));
}

void
pacfs_timer_end(struct pacfs *fs)
{
	if (fs->sealer.started) {
		pthread_mutex_lock(&fs->lock);
		fs->sealer.ending = true;
		pthread_cond_signal(&fs->sealer.wake);
		pthread_mutex_unlock(&fs->lock);
		pthread_join(fs->sealer.thread, NULL);
	}
}
