/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A key that a command prints. The first run's key is held in secret memory, so that using it needs
 * neither a wait nor the key's server. Later runs only check that the command still gives that key,
 * as it must at the next start. Everything but the read belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_KEY_COMMAND_H
#define SPDK_VBDEV_PAC_KEY_COMMAND_H

#include "engine/pac.h"

#define VBDEV_PAC_KEY_COMMAND_MAX_WORDS 64

struct vbdev_pac_key_command_opts {
	char *argv[VBDEV_PAC_KEY_COMMAND_MAX_WORDS + 1];
	uint32_t timeout_ms;
	uint32_t check_interval_s; /* 0 for never */
};

struct vbdev_pac_key_command;

/* Calls pac_process_guard(). Takes the strings from opts, unless it returns NULL with err. */
struct vbdev_pac_key_command *vbdev_pac_key_command_create(struct vbdev_pac_key_command_opts *opts,
							   struct pac_error *err);

/* Wipes the key once no run is left. Accepts NULL. */
void vbdev_pac_key_command_release(struct vbdev_pac_key_command *command);

const struct vbdev_pac_key_command_opts *
vbdev_pac_key_command_get_opts(const struct vbdev_pac_key_command *command);

/* Run it on a worker. Returns 0 and calls done later, unless that is NULL, or the code in err. */
int vbdev_pac_key_command_run(struct vbdev_pac_key_command *command, pac_done_fn done, void *arg,
			      struct pac_error *err);

/* Give the key that is held, as a key file's text. Returns its length or the code in err. */
int vbdev_pac_key_command_read(const struct vbdev_pac_key_command *command, void *buffer,
			       size_t size, struct pac_error *err);

/* Start a run if one is due. Returns what the last run found wrong, or NULL. */
const struct pac_error *vbdev_pac_key_command_check(struct vbdev_pac_key_command *command);

/* Kill the commands that run, and wait for their workers. No more can start. */
void vbdev_pac_key_commands_stop(void);

#endif
