/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The command line. */

#ifndef PACFS_ARGS_H
#define PACFS_ARGS_H

#include "engine/options.h"

enum cli_option {
	CLI_KEY_FILE,
	CLI_ANCHOR,
	CLI_TREE,
	CLI_FOREGROUND,
	CLI_READ_ONLY,
	CLI_ALLOW_OTHER,
	CLI_CACHE_MIB,
	CLI_SEAL_INTERVAL_MS,
	CLI_SPLAY_WINDOW,
	CLI_SPLAY_PROBABILITY,
	CLI_UPDATE_MODE,
	CLI_REPAIR,
	CLI_ACCEPT_ROLLBACK,
	CLI_STORE_FENCED,
	CLI_ANCHOR_TIMEOUT_MS,
	CLI_LEASE_MS,
	CLI_HELP,
	CLI_OPTIONS,
};

#define CLI_BIT(name) (1u << CLI_##name)

struct cli_args {
	/* Each option's text: NULL if it was not given, and "" for a flag. */
	const char *text[CLI_OPTIONS];
	const char *store;
	const char *mountpoint;
};

struct cli_command {
	const char *name;
	/* Returns 0 or the code in err. */
	int (*run)(const struct cli_args *args, struct pac_error *err);
	/* Masks of options. A command that needs an anchor has the operand STORE. */
	uint32_t required, optional;
	bool has_mountpoint;
	const char *summary;
};

/* argv[0] is the command. */
int cli_args_parse(struct cli_args *args, const struct cli_command *command, int argc, char **argv,
		   struct pac_error *err);

/* Change opts by the options that were given. */
int cli_args_apply(const struct cli_args *args, struct pac_options *opts, struct pac_error *err);

void cli_print_help(const struct cli_command *command);

#endif
