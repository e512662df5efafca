/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Memory for tables that may take gigabytes. A table starts as zeroes, is aligned to a cache line,
 * and is resident only where it has been written. No call takes longer for a larger table.
 */

#ifndef PAC_TABLE_H
#define PAC_TABLE_H

#include "util/util.h"

/* For a table that fills from its start. Returns NULL if the system could never hold it all. */
void *pac_table_alloc(size_t count, size_t size);

/*
 * For a table that may stay nearly empty, and so may be larger than the machine's memory. The table
 * gets no huge pages. Returns NULL if there is not enough address space.
 */
void *pac_table_alloc_sparse(size_t count, size_t size);

/*
 * Returns a table with the contents of table and the size of larger, which must never have been
 * written. Both arguments are consumed, so nobody may be reading either. Cannot fail.
 */
void *pac_table_enlarge(void *table, void *larger);

/* Takes NULL. A large table's memory goes back to the system a little later, on another thread. */
void pac_table_free(void *table);

#endif
