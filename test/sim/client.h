/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* One I/O of a client, from its submission to the model's judgement of its outcome. */

#ifndef SIM_CLIENT_H
#define SIM_CLIENT_H

#include "sim.h"

struct client_request {
	enum pac_io_type type;
	bool fua;
	bool remote;
	/* In client blocks. A write stays inside a window. */
	uint64_t lba;
	uint64_t count;
	/* If set, a read is not judged, but leaves each cell's stamp or MODEL_UNREAD here. */
	uint32_t *found;
	void (*done)(void *arg, const struct client_request *request, int status);
	void *arg;
};

/* Start the stamps of a new volume. */
void client_reset(void);

/* Returns false, with no callback, for a client that is kept out. */
bool client_submit(struct pac_channel *ch, const struct client_request *request);

/* Fail if an I/O that was submitted before this time is still waiting. */
void client_check_ended(uint64_t time);
/* The same, during an outage of a base. */
void client_check_outlasted(uint64_t time);
/* The same, for reads and flushes during a freeze, and for every I/O after its timeout. */
void client_check_served(uint64_t time);
void client_check_resumed(uint64_t time);

/* Free the I/Os that a crash has cut short. */
void client_stop(void);

#endif
