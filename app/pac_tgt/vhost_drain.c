/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vhost_drain.h"
#include "../common/client.h"

#include <stdatomic.h>

#define QUIET_MS   500
#define MAX_ROUNDS 60

static atomic_bool g_drained;

/* 0 if SPDK has no vhost, or does not answer. */
static uint64_t
sessions_count(void)
{
	json_object *controllers = NULL;
	struct pac_error ignored;
	uint64_t count = 0;

	tgt_client_call(tgt_call_create("vhost_get_controllers", NULL, NULL), &controllers,
			&ignored);
	for (size_t i = 0; controllers != NULL && i < json_object_array_length(controllers); i++) {
		json_object *sessions = json_object_object_get(
			json_object_array_get_idx(controllers, i), "sessions");

		count += sessions != NULL ? json_object_array_length(sessions) : 0;
	}
	json_object_put(controllers);
	return count;
}

static void *
drain_main(void *arg)
{
	uint64_t before = 0, count;

	for (int round = 0; round < MAX_ROUNDS && (count = sessions_count()) != before && count > 0;
	     round++) {
		before = count;
		poll(NULL, 0, QUIET_MS);
	}
	g_drained = true;
	return NULL;
}

bool
tgt_vhost_drain(void)
{
	static bool started;

	if (!started && tgt_thread_start("pac_drain", drain_main, NULL) != 0) {
		g_drained = true;
	}
	started = true;
	return g_drained;
}
