/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What the promises allow, judged only from what clients did and saw.
 *
 * A cell is a client block in one of the windows. Every write has a stamp of its own, which its
 * bytes carry; zeroes have stamp 0. Times are ticks, which order what clients saw.
 */

#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include "sim.h"

#define MODEL_MAX_CELLS 4096
#define MODEL_NO_CELL	UINT32_MAX

/* Instead of a stamp: the read failed. */
#define MODEL_UNREAD UINT32_MAX

/* In a set of clients: those on the volume's machine, and those on another. */
#define MODEL_LOCAL  1u
#define MODEL_REMOTE 2u

/* A copy of all that the model knows. Release it with free(). */
struct model_state;
struct model_state *model_save(void);
void model_restore(const struct model_state *state);

/* A blank volume. */
void model_reset(void);

/* The cells from first up to end were never written. */
void model_blank(uint32_t first, uint32_t end);

uint32_t model_tick(void);

/* The cell of a client block, or MODEL_NO_CELL. */
uint32_t model_cell(uint64_t lba);

/* A write, or with stamp 0 a write of zeroes, starts. Returns its number. */
uint32_t model_write_start(uint64_t lba, uint64_t count, uint32_t stamp, bool remote);
void model_write_end(uint32_t number, bool succeeded, bool sealed);

/* Every write that completed before this tick is sealed. */
void model_seal(uint32_t tick);

/* P1: judge a block of a read that ran between two ticks, and learn from it. */
void model_read(uint64_t lba, uint32_t stamp, uint32_t start, uint32_t end);

/* The same for a read of every cell at this very moment. */
void model_read_all(const uint32_t *found);

/* Completed writes that are not sealed may be gone after the next restart. */
void model_allow_loss(void);
bool model_may_lose(void);

/* The volume runs again, but nobody has seen what it kept. So its seals prove nothing of that. */
void model_postpone(void);

/* The medium has been altered, so that anything may fail from now on, though nothing may lie. */
void model_damage(void);
void model_heal(void);
bool model_is_damaged(void);

/* Whether only one state is possible. */
bool model_is_certain(void);

/* Whether a write was sealed, and then one that started after that, since the last restart. */
bool model_sealed_twice(void);

/*
 * P2 and P3: judge what each cell held after a restart, then make that the sealed state. Returns
 * the clients that have lost a completed write.
 */
uint32_t model_recover(const uint32_t *found);

/* Make this the sealed state, without judging it. */
void model_adopt(const uint32_t *found);

#endif
