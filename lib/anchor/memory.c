/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* memory:[?delay_ms=N], a record that lasts as long as its anchor. Nothing else can reach it. */

#include "anchor/store.h"
#include "util/util.h"

#include <time.h>

#define MEMORY_DELAY_OPTION "?delay_ms="
#define MEMORY_DELAY_MAX_MS 600000

struct memory_store {
	struct timespec delay;
	bool exists;
	uint8_t record[PAC_ANCHOR_SIZE];
};

static bool
memory_parse_delay(const char *address, unsigned long *delay_ms)
{
	const char *number;

	if (strncmp(address, MEMORY_DELAY_OPTION, strlen(MEMORY_DELAY_OPTION)) != 0) {
		return false;
	}
	number = address + strlen(MEMORY_DELAY_OPTION);
	*delay_ms = strtoul(number, NULL, 10);
	return number[0] != '\0' && number[strspn(number, "0123456789")] == '\0' &&
	       *delay_ms <= MEMORY_DELAY_MAX_MS;
}

static void *
memory_create(const char *address, const struct pac_anchor_opts *opts __attribute__((unused)),
	      struct pac_error *err)
{
	struct memory_store *memory;
	unsigned long delay_ms = 0;

	if (address[0] != '\0' && !memory_parse_delay(address, &delay_ms)) {
		pac_error_set(err, PAC_E_INVALID,
			      "The anchor 'memory:%s' is malformed. Use memory: alone, or "
			      "memory:?delay_ms=N with N from 0 to %d.",
			      address, MEMORY_DELAY_MAX_MS);
		return NULL;
	}
	memory = calloc(1, sizeof(*memory));
	if (memory == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "There is no memory for the anchor.");
		return NULL;
	}
	memory->delay.tv_sec = delay_ms / 1000;
	memory->delay.tv_nsec = delay_ms % 1000 * 1000000;
	return memory;
}

static void
memory_delay(const struct memory_store *memory)
{
	/* Even an empty sleep lasts as long as the timer's slack. */
	if (memory->delay.tv_sec != 0 || memory->delay.tv_nsec != 0) {
		nanosleep(&memory->delay, NULL);
	}
}

static bool
memory_holds(const struct memory_store *memory, const uint8_t record[PAC_ANCHOR_SIZE])
{
	return memory->exists && memcmp(memory->record, record, PAC_ANCHOR_SIZE) == 0;
}

static int
memory_load(void *store, struct pac_anchor_call *call)
{
	const struct memory_store *memory = store;

	memory_delay(memory);
	if (!memory->exists) {
		return pac_error_set(&call->error, PAC_E_ANCHOR_MISSING,
				     "A memory: anchor starts empty, so it cannot open a volume. "
				     "Give the volume's own anchor, or format a new volume.");
	}
	memcpy(call->record, memory->record, PAC_ANCHOR_SIZE);
	return 0;
}

static int
memory_swap(void *store, struct pac_anchor_call *call)
{
	struct memory_store *memory = store;
	bool as_expected = call->create ? !memory->exists : memory_holds(memory, call->expected);

	memory_delay(memory);
	if (!as_expected && !memory_holds(memory, call->record)) {
		return pac_error_set(&call->error, PAC_E_IN_USE,
				     "The memory: anchor does not hold the expected record.");
	}
	memcpy(memory->record, call->record, PAC_ANCHOR_SIZE);
	memory->exists = true;
	return 0;
}

static int
memory_remove(void *store, struct pac_anchor_call *call)
{
	struct memory_store *memory = store;

	memory_delay(memory);
	if (memory->exists && !memory_holds(memory, call->expected)) {
		return pac_error_set(&call->error, PAC_E_IN_USE,
				     "The memory: anchor does not hold the expected record.");
	}
	memory->exists = false;
	return 0;
}

const struct pac_anchor_store_ops pac_anchor_memory_ops = {
	.scheme = "memory:",
	.exclusive = true,
	.persistent = false,
	.create = memory_create,
	.load = memory_load,
	.peek = memory_load,
	.swap = memory_swap,
	.remove = memory_remove,
	.destroy = free,
};
