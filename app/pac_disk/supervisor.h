/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * pac_disk's first process. It starts the worker, which has SPDK and the volume, and starts it
 * again when it dies. systemd restarts nothing once a shutdown has begun, when the most is at
 * stake.
 */

#ifndef PAC_DISK_SUPERVISOR_H
#define PAC_DISK_SUPERVISOR_H

#include "../common/disk_device.h"
#include "../common/disk_state.h"

/* Memory that the worker shares with the supervisor. */
struct disk_report {
	/* The volume's, for the device. */
	struct disk_shape shape;
	/* Why the worker has exited. A code of 0 says that the volume is sealed and closed. */
	struct pac_error outcome;
};

typedef void (*disk_worker_fn)(const struct disk_state *state, struct disk_report *report);

/* Returns the exit status, once the volume is closed or given up. The worker must not return. */
int disk_supervise(const struct disk_state *state, disk_worker_fn worker);

/* In the worker: the device has a new socket, or the report has a new shape. */
void disk_supervisor_notify(void);

#endif
