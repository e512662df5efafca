/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A view: the bases of a running volume as they were at one instant, served by its target.
 *
 * Before the volume overwrites a block, the target sends the old contents here. A thread puts them
 * in a spill file, so the caller may block for as long as it likes. The bytes are as untrusted as
 * any disk's. One thread at a time may call these functions. Blocks are 4 KiB blocks of a base.
 */

#ifndef CTL_VIEW_H
#define CTL_VIEW_H

#include "engine/host.h"
#include "posix/device.h"

/* This structure must not move in memory while the view is open. */
struct ctl_view {
	/* The snapshot's record, for pac_posix_anchor_give(). */
	uint8_t record[PAC_ANCHOR_SIZE];
	/*
	 * For struct pac_posix. The metadata base has a NULL path if the volume has only one base.
	 * Physical blocks past the record's high-water mark hold nothing, and read as anything.
	 */
	struct pac_posix_device bases[PAC_DEVS];
	struct ctl_view_link *link; /* NULL unless the view is open */
};

/*
 * Open a view of the volume that has this name on the target at rpc_socket. The spill file is made
 * in spill_folder, and has no name there. Close the view afterwards, even if this fails.
 */
int ctl_view_open(struct ctl_view *view, const char *rpc_socket, const char *name,
		  const char *spill_folder, struct pac_error *err);

/* For struct pac_posix. It is silent once a lost view, and not the base, has failed a read. */
void ctl_view_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * Read blocks[i] into the i-th block of buf, with many reads in flight. Neighbours are read
 * together, so ascending order is fastest. A large read of view->bases[dev] is as fast.
 */
int ctl_view_gather(struct ctl_view *view, enum pac_dev dev, const uint64_t *blocks, size_t count,
		    void *buf, struct pac_error *err);

/*
 * Promise not to read these blocks again, so that the volume's writes no longer wait for them. A
 * later read of one may return anything. The calls are cheap, and reach the target with the next
 * read. To keep only some blocks, forget each gap between them.
 */
void ctl_view_forget(struct ctl_view *view, enum pac_dev dev, uint64_t block, uint64_t count);

/*
 * End the view. If the view was lost before this call, fails with the cause, which replaces an
 * earlier error: a failed read of a base is only its symptom. Otherwise returns rc, and keeps err.
 * Accepts a zeroed view.
 */
int ctl_view_close(struct ctl_view *view, int rc, struct pac_error *err);

#endif
