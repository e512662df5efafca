/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Lasting bad sectors, and what each may cost. One is bad at a time, across crashes, until it is
 * written or the next one replaces it. The medium keeps what was written, so the other checks
 * still see the truth.
 *
 *   a data block             that block
 *   a leaf                   its own blocks
 *   a sealed journal record  a refusal; after the repair, the blocks that it changed
 *   a branch of a DMT        nothing, but in format 1 perhaps a repair with accept_rollback
 *   anything else            nothing
 */

#ifndef SIM_SECTORS_H
#define SIM_SECTORS_H

#include "sim.h"

/* Begin a volume's life. In one with bad sectors, nothing else goes wrong but crashes. */
void sectors_reset(bool enabled);
bool sectors_enabled(void);

/* Perhaps let another sector go bad. The volume may be open or closed. */
void sectors_maybe_spoil(uint32_t odds);

/*
 * Follow a copy of the bases, and a return to it. A sector that only a repair gets past is good in
 * the copy. Release the copy with free().
 */
struct sectors_state;
struct sectors_state *sectors_save(void);
void sectors_restore(const struct sectors_state *saved);

/* No sector is bad any more. */
void sectors_heal(void);
bool sectors_are_good(void);

/* For the disk: whether a read fails, what it returns instead of truth, and a block's write. */
bool sectors_fail(const struct pac_dev_io *io);
const uint8_t *sectors_answer(enum pac_dev dev, uint64_t block, const uint8_t *truth,
			      uint8_t *scratch);
void sectors_written(enum pac_dev dev, uint64_t block);

/* These do nothing in other lives. The range is in bytes. */
void sectors_check_write(const struct pac_dev_io *io);
void sectors_check_failure(enum pac_io_type type, uint64_t offset, uint64_t length);
void sectors_check_state(const struct pac_stats *stats);

/* An open was refused. Set the options of the repair that the operator is told to make. */
void sectors_check_refusal(int code, const char *message);

/* An open is about to begin, or has ended well. */
void sectors_opening(void);
void sectors_opened(void);

/*
 * Whether a repair has gone without a record, and hide that record's cells from the next judgement.
 */
bool sectors_have_left_stale(void);
void sectors_mask_stale(uint32_t *found);

/*
 * Whether an open reads the unsealed record that the last owner's witness names. Chance alone would
 * seldom make that read keep failing.
 */
bool sectors_is_witnessed_record(const struct pac_dev_io *io);

#endif
