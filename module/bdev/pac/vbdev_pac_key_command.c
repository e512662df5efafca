/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_key_command.h"
#include "vbdev_pac_worker.h"

#include "crypto/key_command.h"

#include "spdk/env.h"

#include <openssl/crypto.h>

/* After a failure, so that the alarm ends soon after its cause. */
#define RECHECK_S 60

/* Lives in secret memory. */
struct vbdev_pac_key_command {
	struct vbdev_pac_key_command_opts opts;
	uint8_t key[PAC_KEY_SIZE];
	bool has_key;
	bool released;
	unsigned runs;
	uint64_t check_tick;
	struct pac_error finding;
};

/* Lives in secret memory. */
struct run {
	struct vbdev_pac_key_command *command;
	uint8_t key[PAC_KEY_SIZE];
	struct pac_error err;
	pac_done_fn done;
	void *arg;
};

static atomic_bool g_stop;
static atomic_uint g_workers;

struct vbdev_pac_key_command *
vbdev_pac_key_command_create(struct vbdev_pac_key_command_opts *opts, struct pac_error *err)
{
	struct vbdev_pac_key_command *command;

	if (pac_process_guard(err) != 0) {
		return NULL;
	}
	command = pac_secret_alloc(sizeof(*command));
	if (command == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the key");
		return NULL;
	}
	command->opts = *opts;
	memset(opts->argv, 0, sizeof(opts->argv));
	return command;
}

static void
command_free_if_unused(struct vbdev_pac_key_command *command)
{
	if (!command->released || command->runs > 0) {
		return;
	}
	for (char **word = command->opts.argv; *word != NULL; word++) {
		free(*word);
	}
	pac_secret_free(command, sizeof(*command));
}

void
vbdev_pac_key_command_release(struct vbdev_pac_key_command *command)
{
	if (command != NULL) {
		command->released = true;
		command_free_if_unused(command);
	}
}

const struct vbdev_pac_key_command_opts *
vbdev_pac_key_command_get_opts(const struct vbdev_pac_key_command *command)
{
	return &command->opts;
}

static void
command_record(struct vbdev_pac_key_command *command, const struct pac_error *finding)
{
	uint64_t interval = command->opts.check_interval_s;

	/* With no later check to end it, an alarm would stay for ever. */
	if (interval == 0) {
		return;
	}
	command->finding = *finding;
	interval = finding->code != 0 ? PAC_MIN(interval, RECHECK_S) : interval;
	command->check_tick = spdk_get_ticks() + interval * spdk_get_ticks_hz();
}

static void
run_work(void *ctx)
{
	struct run *run = ctx;
	const struct vbdev_pac_key_command_opts *opts = &run->command->opts;

	pac_key_command_run(opts->argv, opts->timeout_ms, &g_stop, run->key, &run->err);
}

static void
run_ended(void *ctx)
{
	struct run *run = ctx;
	struct vbdev_pac_key_command *command = run->command;

	if (g_stop) {
		pac_error_set(&run->err, PAC_E_NO_KEY, "the target stops");
	} else if (run->err.code == 0 && !command->has_key) {
		memcpy(command->key, run->key, PAC_KEY_SIZE);
		command->has_key = true;
	} else if (run->err.code == 0 && CRYPTO_memcmp(command->key, run->key, PAC_KEY_SIZE) != 0) {
		pac_error_set(
			&run->err, PAC_E_WRONG_KEY,
			"the command '%s' now prints another key than it did at first, and a "
			"restart would get that one: make it print the same key each time, or "
			"add it again under a new name",
			command->opts.argv[0]);
	}
	command_record(command, &run->err);
	if (run->done != NULL) {
		run->done(run->arg, run->err.code != 0 ? &run->err : NULL);
	}
	pac_secret_free(run, sizeof(*run));
	command->runs--;
	command_free_if_unused(command);
}

int
vbdev_pac_key_command_run(struct vbdev_pac_key_command *command, pac_done_fn done, void *arg,
			  struct pac_error *err)
{
	struct run *run;

	if (g_stop) {
		return pac_error_set(err, PAC_E_NO_KEY, "the target stops");
	}
	run = pac_secret_alloc(sizeof(*run));
	if (run != NULL) {
		*run = (struct run){ .command = command, .done = done, .arg = arg };
		if (vbdev_pac_try_on_worker(run_work, run_ended, run, &g_workers)) {
			command->runs++;
			return 0;
		}
	}
	pac_secret_free(run, sizeof(*run));
	return pac_error_set(err, PAC_E_NO_MEMORY,
			     "there is no memory or no thread to run the key's command");
}

int
vbdev_pac_key_command_read(const struct vbdev_pac_key_command *command, void *buffer, size_t size,
			   struct pac_error *err)
{
	assert(command->has_key);
	if (!OPENSSL_buf2hexstr_ex(buffer, size, NULL, command->key, PAC_KEY_SIZE, '\0')) {
		return pac_error_set(err, PAC_E_KEY_MALFORMED, "the key is larger than %zu bytes",
				     size);
	}
	return 2 * PAC_KEY_SIZE;
}

const struct pac_error *
vbdev_pac_key_command_check(struct vbdev_pac_key_command *command)
{
	struct pac_error err;

	if (command->opts.check_interval_s > 0 && command->runs == 0 &&
	    spdk_get_ticks() >= command->check_tick &&
	    vbdev_pac_key_command_run(command, NULL, NULL, &err) != 0) {
		command_record(command, &err);
	}
	return command->finding.code != 0 ? &command->finding : NULL;
}

void
vbdev_pac_key_commands_stop(void)
{
	g_stop = true;
	while (g_workers > 0) {
		usleep(1000);
	}
}
