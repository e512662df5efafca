/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "args.h"

#include <getopt.h>
#include <stdio.h>

#define FIRST_LONG 256

/* An option with the name of a volume's is parsed as that one is. */
static const struct {
	const char *name;
	char letter;
	const char *value;
	const char *help;
} g_options[CLI_OPTIONS] = {
	[CLI_KEY_FILE] = { "key-file", 'k', "KEY", "the file that holds the key" },
	[CLI_ANCHOR] = { "anchor", 'a', "ANCHOR",
			 "file:/PATH, tpm2:INDEX or etcd://HOST:PORT/KEY" },
	[CLI_TREE] = { "tree", 0, "KIND", "dmt (the default) or balanced" },
	[CLI_FOREGROUND] = { "foreground", 'f', NULL, "stay in the foreground" },
	[CLI_READ_ONLY] = { "read-only", 0, NULL, "write nothing, to the store or to the anchor" },
	[CLI_ALLOW_OTHER] = { "allow-other", 0, NULL, "let other users in, as files' modes allow" },
	[CLI_CACHE_MIB] = { "cache-mib", 0, "N", "memory for verified pages (default: 64)" },
	[CLI_SEAL_INTERVAL_MS] = { "seal-interval-ms", 0, "N",
				   "seal changes this soon; 0 for no timer (default: 5000)" },
	[CLI_SPLAY_WINDOW] = { "splay-window", 0, "BOOL", "whether trees adapt (default: true)" },
	[CLI_SPLAY_PROBABILITY] = { "splay-probability", 0, "P",
				    "the share of accesses sampled (default: 0.01)" },
	[CLI_UPDATE_MODE] = { "update-mode", 0, "MODE",
			      "async (the default), or sync to hash at each write" },
	[CLI_REPAIR] = { "repair", 0, NULL, "replace bad copies of metadata with the good ones" },
	[CLI_ACCEPT_ROLLBACK] = { "accept-rollback", 0, NULL,
				  "confirm that the state may be an old one" },
	[CLI_STORE_FENCED] = { "store-fenced", 0, NULL,
			       "confirm that the last machine to mount it is off" },
	[CLI_ANCHOR_TIMEOUT_MS] = { "anchor-timeout-ms", 0, "N",
				    "how long to wait for the anchor (default: 20000)" },
	[CLI_LEASE_MS] = { "lease-ms", 0, "N", "an etcd anchor's lease (default: 10000)" },
	[CLI_HELP] = { "help", 'h', NULL, "print this text" },
};

static int
value_of(enum cli_option option)
{
	return g_options[option].letter ?: FIRST_LONG + (int)option;
}

static int
option_take(struct cli_args *args, const struct cli_command *command, int value,
	    struct pac_error *err)
{
	enum cli_option option = 0;

	while (value_of(option) != value) {
		option++;
	}
	if (!((command->required | command->optional | CLI_BIT(HELP)) & 1u << option)) {
		return pac_error_set(err, PAC_E_INVALID, "%s does not take --%s", command->name,
				     g_options[option].name);
	}
	if (args->text[option] != NULL) {
		return pac_error_set(err, PAC_E_INVALID, "--%s is given twice",
				     g_options[option].name);
	}
	args->text[option] = g_options[option].value != NULL ? optarg : "";
	return 0;
}

static const char *
operands_of(const struct cli_command *command)
{
	if (!(command->required & CLI_BIT(ANCHOR))) {
		return "MOUNTPOINT";
	}
	return command->has_mountpoint ? "STORE MOUNTPOINT" : "STORE";
}

static int
rest_take(struct cli_args *args, const struct cli_command *command, int count, char **operands,
	  struct pac_error *err)
{
	bool has_store = command->required & CLI_BIT(ANCHOR);

	for (enum cli_option option = 0; option < CLI_OPTIONS; option++) {
		if (command->required & 1u << option && args->text[option] == NULL) {
			return pac_error_set(err, PAC_E_INVALID, "%s needs --%s: %s", command->name,
					     g_options[option].name, g_options[option].help);
		}
	}
	if (count != has_store + command->has_mountpoint) {
		return pac_error_set(err, PAC_E_INVALID, "%s takes %s, and was given %d argument%s",
				     command->name, operands_of(command), count,
				     count == 1 ? "" : "s");
	}
	args->store = has_store ? operands[0] : NULL;
	args->mountpoint = command->has_mountpoint ? operands[has_store] : NULL;
	return 0;
}

int
cli_args_parse(struct cli_args *args, const struct cli_command *command, int argc, char **argv,
	       struct pac_error *err)
{
	struct option longs[CLI_OPTIONS + 1] = {};
	int value, rc = 0;

	*args = (struct cli_args){};
	for (enum cli_option option = 0; option < CLI_OPTIONS; option++) {
		longs[option] =
			(struct option){ g_options[option].name, g_options[option].value != NULL,
					 NULL, value_of(option) };
	}
	while (rc == 0 && (value = getopt_long(argc, argv, ":k:a:fh", longs, NULL)) != -1) {
		if (value == '?' || value == ':') {
			const char letter[] = { '-', optopt, '\0' };
			bool is_short = optopt > 0 && optopt < FIRST_LONG && value == '?';

			return pac_error_set(err, PAC_E_INVALID, "'%s' %s: see pacfs %s --help",
					     is_short ? letter : argv[optind - 1],
					     value == '?' ? "is not an option" : "needs a value",
					     command->name);
		}
		rc = option_take(args, command, value, err);
	}
	if (rc != 0 || args->text[CLI_HELP] != NULL) {
		return rc;
	}
	return rest_take(args, command, argc - optind, argv + optind, err);
}

int
cli_args_apply(const struct cli_args *args, struct pac_options *opts, struct pac_error *err)
{
	for (enum cli_option option = 0; option < CLI_OPTIONS; option++) {
		const struct pac_field *field = pac_option_of_flag(g_options[option].name);

		if (field == NULL || args->text[option] == NULL) {
			continue;
		}
		opts->tuning.splay_given |= (field->flags & PAC_FIELD_DMT_ONLY) != 0;
		if (pac_option_parse(opts, field, g_options[option].name,
				     g_options[option].value != NULL ? args->text[option] : NULL,
				     err) != 0) {
			return err->code;
		}
	}
	return pac_options_check(opts, err);
}

void
cli_print_help(const struct cli_command *command)
{
	printf("Usage: pacfs %s%s [OPTION...] %s\n%s.\n\n", command->name,
	       command->required & CLI_BIT(ANCHOR) ? " -k KEY -a ANCHOR" : "", operands_of(command),
	       command->summary);
	for (enum cli_option option = 0; option < CLI_OPTIONS; option++) {
		char letter = g_options[option].letter;

		if ((command->required | command->optional | CLI_BIT(HELP)) & 1u << option) {
			printf("  %c%c%c --%s %-*s %s\n", letter ? '-' : ' ', letter ?: ' ',
			       letter ? ',' : ' ', g_options[option].name,
			       20 - (int)strlen(g_options[option].name),
			       g_options[option].value ?: "", g_options[option].help);
		}
	}
}
