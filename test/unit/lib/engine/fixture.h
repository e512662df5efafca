/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The engine's lowest layers on the mock host: the runtime, the superblock and the devices of a
 * small volume that is online. A suite builds the part that it tests on top of these.
 */

#ifndef PAC_UT_FIXTURE_H
#define PAC_UT_FIXTURE_H

#include "ut.h"
#include "mock_host.h"

#include "engine/device/alarm.h"
#include "engine/device/anchor_client.h"
#include "engine/device/flush.h"
#include "engine/device/outage.h"
#include "engine/runtime/runtime.h"

/* With so many leaves, either kind of tree has two levels of branches. */
#define FIXTURE_LEAVES	       300
#define FIXTURE_JOURNAL_BLOCKS 32

#define SAME_BYTES(a, b) (memcmp(&(a), &(b), sizeof(a)) == 0)

extern struct pac_runtime g_rt;
extern struct pac_superblock g_sb;
extern struct pac_disk g_disk;
extern struct pac_flusher g_flusher;
extern struct pac_alarm g_alarm;
extern struct pac_anchor_client g_anchor;

/*
 * Start with an empty volume, with no timer and no background work. A test may change g_rt.opts
 * before it builds its parts. poll is for those parts, and may be NULL.
 */
void fixture_start(enum pac_tree_type tree, bool (*poll)(void));
void fixture_stop(void);

/* Start again as after a crash: the disk, the anchor and the options stay, and the rest is lost. */
void fixture_restart(void);

/* Poll until nothing moves. Each of the calls below ends with this. */
void fixture_poll(void);

/* Complete g_host.ios[index]. */
void fixture_complete(uint32_t index);

/* Complete I/O, in a random order, until none is outstanding. The anchor does not answer. */
void fixture_complete_all(void);

/* Repeat a step until it is done, and complete one I/O whenever it waits. */
void fixture_run(enum pac_step (*step)(void));

/* Move the clock on, with a poll at each deadline on the way. */
void fixture_advance_ms(uint64_t ms);

/* The anchor carries out the outstanding write, and answers. */
void fixture_anchor_answer(void);

/* The outstanding anchor write ends with an unknown outcome. */
void fixture_anchor_lose_answer(void);

/* Stand in for a seal: put this position and this checkpoint into the anchor. */
void fixture_seal(const struct pac_position *sealed, const struct pac_checkpoint *checkpoint);

/* The disk's block for this record, decrypted. It is valid until the next call. */
const struct pac_record *fixture_record(uint64_t seq);

/* A random entry, with a physical block that no earlier one has. */
struct pac_entry fixture_entry(void);

#endif
