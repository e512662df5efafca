/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The command line. */

#ifndef CTL_ARGS_H
#define CTL_ARGS_H

#include "engine/options.h"
#include "util/util.h"

enum ctl_option {
	CTL_OPT_BASE,
	CTL_OPT_META,
	CTL_OPT_KEY_FILE,
	CTL_OPT_ANCHOR,
	CTL_OPT_SNAPSHOT_ANCHOR,
	CTL_OPT_NEW_KEY_FILE,
	CTL_OPT_NEW_ANCHOR,
	CTL_OPT_TO,
	CTL_OPT_TO_FOLDER,
	CTL_OPT_FROM,
	CTL_OPT_FULL,
	CTL_OPT_ALLOW_PLAINTEXT,
	CTL_OPT_KEY_ID,
	CTL_OPT_SIZE_MIB,
	CTL_OPT_SPARE_PERCENT,
	CTL_OPT_TREE,
	CTL_OPT_ARITY,
	CTL_OPT_LEAVES,
	CTL_OPT_TWO_BASES,
	CTL_OPT_CIPHER,
	CTL_OPT_BLOCK_SIZE,
	CTL_OPT_UUID,
	CTL_OPT_CREATE,
	CTL_OPT_IMAGE_FORMAT,
	CTL_OPT_SECTOR_SIZE,
	CTL_OPT_ALLOW_OTHER_FILES,
	CTL_OPT_FORMAT,
	CTL_OPT_SCRATCH,
	CTL_OPT_TRUST_ANCHOR_FILE,
	CTL_OPT_READ_ONLY,
	CTL_OPT_DISCARD_PASSDOWN,
	CTL_OPT_CACHE_MIB,
	CTL_OPT_NETDEV,
	CTL_OPT_UNIT,
	CTL_OPT_GENERATE,
	CTL_OPT_FORCE,
	CTL_OPT_MARK_LOST,
	CTL_OPT_ZERO_BAD,
	CTL_OPT_ACCEPT_ROLLBACK,
	CTL_OPT_PREVIOUS,
	CTL_OPT_BASE_FENCED,
	CTL_OPT_ANCHOR_TIMEOUT_MS,
	CTL_OPT_LEASE_MS,
	CTL_OPT_SOCKET,
	CTL_OPT_JSON,
	CTL_OPT_HELP,
	CTL_OPTS,
};

#define CTL_BIT(name) (1ULL << CTL_OPT_##name)
static_assert(CTL_OPTS <= 64, "a mask has a bit for each option");

struct ctl_args {
	/* Each option's text: NULL if it was not given, and "" for a flag. */
	const char *text[CTL_OPTS];
	const char *operand;
	/* The defaults, and the options that have the names of an RPC's parameters. */
	struct pac_options opts;
};

struct ctl_command {
	const char *name; /* one word or two */
	/* Returns 0 or the code in err. The values that it has reported are printed either way. */
	int (*run)(const struct ctl_args *args, struct pac_error *err);
	/* Masks of options. Every command takes --json and --help. */
	uint64_t required;
	uint64_t optional;
	/* The name of its one operand, in brackets if it is optional, or NULL. */
	const char *operand;
	const char *summary;
	const char *details;
	const char *examples;
};

/* argv[0] is the command. Parsing continues after an error, so that --json still applies. */
int ctl_args_parse(struct ctl_args *args, const struct ctl_command *command, int argc, char **argv,
		   struct pac_error *err);

/* Add an option, as if it had been on the command line. value is NULL for a flag, and is kept. */
int ctl_args_set(struct ctl_args *args, enum ctl_option option, const char *value,
		 struct pac_error *err);

/* Fails unless each option in the mask was given. */
int ctl_args_require(const struct ctl_args *args, uint64_t mask, struct pac_error *err);

/* Without its dashes. */
const char *ctl_option_name(enum ctl_option option);

void ctl_args_print_help(const struct ctl_command *command);

static inline bool
ctl_args_has(const struct ctl_args *args, enum ctl_option option)
{
	return args->text[option] != NULL;
}

#endif
