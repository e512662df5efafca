/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Which blocks of the bases the sealed state needs, worked out from the journal records that
 * were written and the record that the anchor holds. Only this part reads the journal.
 */

#ifndef SIM_PBLOCKS_H
#define SIM_PBLOCKS_H

#include "sim.h"

/* A volume is about to be formatted. */
void pblocks_reset(void);

/* A process starts. */
void pblocks_boot(void);

/* The next open will go by this record. */
void pblocks_anchor_changed(const uint8_t *record);
void pblocks_lose_anchor(void);

/* Fail if a write, as it is submitted, would change something sealed. */
void pblocks_check_write(const struct pac_dev_io *io);

/* Fail if an unmap covers anything but physical blocks, or one that a record names and may need. */
void pblocks_check_unmap(const struct pac_dev_io *io);

/* Whether the anchor's checkpoint covers all that is sealed. */
bool pblocks_all_in_checkpoint(void);

/* The tree page that a block is a slot of, or UINT64_MAX. */
uint64_t pblocks_page_at(enum pac_dev dev, uint64_t block);

/* How many blocks the sealed state stores. */
uint32_t pblocks_live(void);

/* The sealed block in a physical block, or UINT64_MAX. */
uint64_t pblocks_block_at(uint64_t pblock);

/* The sealed record behind the cut that a block of the metadata base holds, or NULL. */
const struct pac_record *pblocks_record_at(uint64_t block);
uint64_t pblocks_cut(void);

/* Whether the journal holds no record behind the sealed position. */
bool pblocks_journal_is_sealed(void);

/* Whether a block is in the data area, or is a slot of a tree page other than the root. */
bool pblocks_is_deep(enum pac_dev dev, uint64_t block);

/* With everything sealed and no channel open, fail unless each physical block is in use or free. */
void pblocks_check_space(const struct pac_info *info, const struct pac_stats *stats);

/* As header_save() and header_restore(), which must come first. */
struct pblocks_state;
struct pblocks_state *pblocks_save(void);
void pblocks_restore(const struct pblocks_state *saved);

/* The last version of a record that this process has sent to the journal, or NULL. */
const struct pac_record *pblocks_sent_record(uint64_t seq);

#endif
