/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Memory for tables that may take gigabytes. A table starts as zeroes, is aligned to a cache line,
 * and is resident only where it has been written. No call takes time in proportion to its size.
 */

#ifndef PAC_TABLE_H
#define PAC_TABLE_H

#include "util/util.h"

/* For a table that fills from its start. Returns NULL if the system could never hold it all. */
void *pac_table_alloc(size_t count, size_t size);

/*
 * For one that may stay nearly empty, and so may be larger than the machine's memory. It gets no
 * huge pages. Returns NULL without address space.
 */
void *pac_table_alloc_sparse(size_t count, size_t size);

/*
 * Make one table of two: it has the contents of the first, and the size of the second, which has
 * never been written. Nobody may be reading either. Cannot fail.
 */
void *pac_table_enlarge(void *table, void *larger);

/* Takes NULL. A large table's memory goes back to the system a little later, on another thread. */
void pac_table_free(void *table);

#endif
