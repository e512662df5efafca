/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A deterministic host for the engine, with a model of its promises. One OS thread plays every
 * part, and every choice comes from one generator, so a seed replays a run exactly.
 *
 *   scenario.c     what happens to a volume: format, serve, crash, tamper, recover, verify
 *   opens.c        what an open that fails may have done
 *   config.c       the volume's shape and options, and each boot's faults
 *   scheduler.c    threads, events and the clock
 *   host.c         the engine's pac_host_ops, and the polling contract
 *   disk.c         I/O to the bases, with its errors; medium.c holds their bytes
 *   lies.c         what a read of a base returns; tamper.c makes up wrong contents
 *   cache_loss.c   when a base loses its cache
 *   contract.c     what I/O the engine may submit
 *   outages.c      bases that fail for a while, and what may come of that
 *   late_writes.c  writes that land after they have failed, or after their owner's end
 *   sectors.c      bad sectors that last, and what each may cost
 *   anchor.c       the anchor and its faults
 *   machine.c      the witnesses, moves to another machine, and the fence
 *   workload.c     the clients; buffer.c makes their iovecs and contents
 *   tuning.c       the operator's changes to the tuning
 *   upkeep.c       rekeys, growth and scrubs; header.c follows what the anchor makes of them
 *   freezes.c      freezes and thaws; snapshots.c reads what they leave, and copy.c holds it
 *   clones.c       clones and reverts; family.c, whose keys each volume may write with
 *   model.c        what a read may return; recovery.c, what a restart may hold
 *   survivors.c    what clients that outlive the process may find
 *   read_only.c    what a read-only boot leaves of the models
 *   invariants.c   nonces, plaintext and allocations; pblocks.c, what the sealed state needs
 *   announced.c    records that are written before their data
 *   trees.c        the hashes and the height of the tree, and lies about its pages
 *
 * This header has what they all use. Nothing here is thread-safe.
 */

#ifndef SIM_H
#define SIM_H

#include "engine/pac.h"

#include <inttypes.h>

#define SIM_SECTOR	  512u
#define SIM_BLOCK_SECTORS (PAC_BLOCK_SIZE / SIM_SECTOR)
#define SIM_US		  1000ULL
#define SIM_MS		  1000000ULL

/* Why the engine may fail something. With none of these, it may not. */
enum sim_excuse {
	SIM_EXCUSE_DISK = 1 << 0, /* a base reported an error */
	SIM_EXCUSE_ANCHOR = 1 << 1, /* the anchor failed or was late */
	SIM_EXCUSE_FENCED = 1 << 2, /* another owner took the anchor */
	SIM_EXCUSE_LIE = 1 << 3, /* a base returned wrong bytes, or holds them */
	SIM_EXCUSE_MEMORY = 1 << 4,
	SIM_EXCUSE_KEY = 1 << 5, /* there was no memory to derive a key, which I/O may need */
	SIM_EXCUSE_REJECTED = 1 << 6, /* the host did not accept the volume */
};

struct sim {
	uint64_t seed;
	uint64_t random;
	bool trace;
	const char *program;
	/* Of this boot. */
	uint32_t excuses;
	/* Those that were withdrawn when the faults stopped. */
	uint32_t past_excuses;
	struct pac_volume *vol;
};

extern struct sim g_sim;

/* A bijection that spreads each bit of its input over the result. */
static inline uint64_t
sim_mix(uint64_t x)
{
	x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93ULL;
	x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93ULL;
	return x ^ (x >> 32);
}

/* C leaves the order of operands open, so draw at most once between two sequence points. */
static inline uint64_t
sim_random(void)
{
	return sim_mix(g_sim.random += 0x9e3779b97f4a7c15ULL);
}

static inline uint64_t
sim_below(uint64_t limit)
{
	return ((unsigned __int128)sim_random() * limit) >> 64;
}

static inline uint64_t
sim_between(uint64_t low, uint64_t high)
{
	return low + sim_below(high - low + 1);
}

/* Never, if odds is 0. */
static inline bool
sim_one_in(uint32_t odds)
{
	return odds != 0 && sim_below(odds) == 0;
}

/* From 1 to limit, with small values the most likely. */
static inline uint64_t
sim_skewed(uint64_t limit)
{
	uint64_t bound = 1ULL << sim_below(65 - __builtin_clzll(limit));

	return 1 + sim_below(PAC_MIN(bound, limit));
}

static inline bool
sim_overlap(uint64_t a, uint64_t a_count, uint64_t b, uint64_t b_count)
{
	return a < b + b_count && b < a + a_count;
}

#define SIM_PICK(...) \
	(((const uint32_t[]){ __VA_ARGS__ })[sim_below(PAC_COUNTOF(((uint32_t[]){ __VA_ARGS__ })))])

/* The kinds of event that a run of any length must have seen. */
/* clang-format off */
#define SIM_COUNTERS(X) \
	X(seeds) X(crashes) X(kills) X(power_losses) X(swept_crashes) X(format_crashes) \
	X(recovery_crashes) X(clean_closes) X(read_only_opens) X(reads) X(writes) \
	X(partial_writes) X(large_writes) X(fua_writes) X(zeroes) X(huge_zeroes) X(flushes) \
	X(aliased_reads) X(concurrent_reads) X(seal_requests) X(reset_requests) X(channel_closes) \
	X(reader_preemptions) X(updater_preemptions) X(stalls) X(dropped_sectors) X(torn_blocks) \
	X(read_errors) X(write_errors) X(flush_errors) X(reset_errors) X(lost_caches) X(full_base) \
	X(resets) X(late_writes) X(failed_allocations) X(failed_derivations) X(lies) X(tamperings) \
	X(violations) X(refused_opens) X(anchor_failures) X(anchor_ambiguous) X(anchor_late) \
	X(anchor_overdue) X(takeovers) X(disk_restores) X(anchor_restores) X(full_restores) \
	X(failed_ios) X(resumed_service) X(turned_read_only) X(unsealed_kept) X(unsealed_dropped) \
	X(replayed_records) X(dropped_records) X(seals) X(checkpoints) X(overrides) X(throttles) \
	X(cache_misses) X(space_checks) X(nonces) X(mac_nonces) X(arity_2) X(arity_4) X(arity_8) \
	X(arity_16) X(arity_32) X(arity_64) X(arity_128) X(dmt) X(aes_256) X(aes_128) X(no_cipher) \
	X(sync_roots) X(splays) X(rotation_crashes) X(height_checks) X(tall_trees) X(stale_pages) \
	X(moved_pages) X(stale_children) X(moved_children) X(forged_depths) X(prefetches) \
	X(unmaps) X(unmap_errors) X(late_unmaps) X(reconfigs) X(bad_reconfigs) X(cache_resizes) \
	X(queue_resizes) X(starved_resizes) X(failed_resizes) X(resizes_held) X(taker_preemptions) \
	X(growths) X(taller_trees) X(taller_bitmaps) X(moved_journals) X(rekeys) X(removed_keys) X(fresh_keys) \
	X(undecided) X(header_update_crashes) X(reencryptions) X(resumed_reencryptions) \
	X(wipe_checks) X(scrubs) X(stopped_scrubs) X(scrub_checks) X(scrubbed_bad) X(repaired) \
	X(compacted) X(lapses) X(lost_leases) X(releases) X(destroys) X(finished_destroys) \
	X(inspections) X(adoptions) X(repairs) X(lost_blocks) X(follow_ups) X(bad_ranges) \
	X(own_resets) X(stranded_writes) X(split_reads) X(reboots) X(folder_changes) X(moves) \
	X(fences) X(unfenced_opens) X(rejections) X(local_survivors) X(remote_survivors) \
	X(kept_out_remote) X(kept_out_all) X(wronged_clients) X(format_1_opens) X(upgrades) \
	X(new_secrets) X(forged_records) X(restored_records) X(anchor_checks) \
	X(half_anchor_writes) X(bad_sectors) X(repaired_sectors) X(parked_states) \
	X(trusted_branches) X(bridged_holes) X(relocations) X(short_outages) X(long_outages) \
	X(paused_outages) X(outlived_outages) X(unfinished_opens) X(headroom_writes) \
	X(withdrawals) X(record_barriers) X(hinted_reads) X(wrong_hints) X(local_replies) \
	X(auto_compacted) X(cleared_windows) X(budget_resizes) \
	X(gcm_leaves) X(sha_leaves) X(repeated_nonces) X(conversions) X(converted_trees) \
	X(freezes) X(slow_freezes) X(long_freezes) X(thaws) X(late_thaws) X(frozen_closes) \
	X(frozen_crashes) X(snapshots) X(format_1_snapshots) X(mid_rekey_snapshots) \
	X(mid_upgrade_snapshots) X(refused_impostors) X(clones) X(clones_of_clones) X(reverts) \
	X(repeated_derives) X(refused_derives) X(refused_relatives) X(clone_growths) X(unshared_clones) \
	X(replaced_secrets) X(longest_lineages)
/* clang-format on */

struct sim_counts {
#define SIM_FIELD(name) uint64_t name;
	SIM_COUNTERS(SIM_FIELD)
#undef SIM_FIELD
};

extern struct sim_counts g_count;

/* Report that the named check failed, with the command that replays it, and exit. */
void sim_fail(const char *check, const char *format, ...)
	__attribute__((noreturn, format(printf, 2, 3)));

#define SIM_CHECK(condition, check, ...)                 \
	do {                                             \
		if (__builtin_expect(!(condition), 0)) { \
			sim_fail(check, __VA_ARGS__);    \
		}                                        \
	} while (0)

void sim_print(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The arguments must not draw random numbers. */
#define SIM_TRACE(...)                          \
	do {                                    \
		if (g_sim.trace) {              \
			sim_print(__VA_ARGS__); \
		}                               \
	} while (0)

/* Have a failed assert, a fault or an endless loop in the engine reported like a failed check. */
void sim_catch_signals(void);

/* The simulator's own memory, which never fails. */
void *sim_realloc(void *old, size_t size);

/* Make room in an array for the element at index count. */
#define SIM_RESERVE(array, count, capacity)                                          \
	do {                                                                         \
		if ((count) >= (capacity)) {                                         \
			(capacity) = 2 * (count) + 4;                                \
			(array) = sim_realloc(array, (capacity) * sizeof(*(array))); \
		}                                                                    \
	} while (0)

#endif
