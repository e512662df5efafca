/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The least that the engine needs: a temporary file as its base, and an anchor that agrees. */

#ifndef PAC_BENCH_HOST_H
#define PAC_BENCH_HOST_H

#include "engine/volume/volume.h"

struct host {
	struct pac_volume *vol;
	bool opened;
	int fd;
	/* I/O that has been done, and that the engine has yet to hear of. */
	struct pac_dev_io *finished;
	bool anchor_called;
	struct pac_anchor_call call;
	struct pac_fetch fetch;
	bool fetched;
};

/* Format a volume of opts->size_mib. Here, as after, any failure ends the program. */
void host_format(struct host *host, const struct pac_options *opts);

/* A leaf, cached, with room to change it. Nothing of the volume is polled but its tree. */
struct pac_frame *host_leaf(struct host *host, uint64_t leaf);

/* Write every changed page, and then drop all but the root from the cache. */
void host_save_and_forget(struct host *host);

void host_free(struct host *host);

uint64_t host_now_ns(void);

#endif
