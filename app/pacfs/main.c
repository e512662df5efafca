/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* pacfs: a file system in an untrusted folder. packaging/man/pacfs.1 describes its commands. */

#include "commands.h"
#include "posix/tool.h"

#include <stdio.h>

#define OPENS (CLI_BIT(KEY_FILE) | CLI_BIT(ANCHOR))
#define WAITS (CLI_BIT(ANCHOR_TIMEOUT_MS) | CLI_BIT(LEASE_MS))
#define TUNING                                                                    \
	(CLI_BIT(CACHE_MIB) | CLI_BIT(SEAL_INTERVAL_MS) | CLI_BIT(SPLAY_WINDOW) | \
	 CLI_BIT(SPLAY_PROBABILITY))

static const struct cli_command g_commands[] = {
	{ "init", cli_init, OPENS, WAITS | CLI_BIT(TREE), false,
	  "Make a file system in an empty, untrusted folder" },
	{ "mount", cli_mount, OPENS,
	  WAITS | TUNING | CLI_BIT(FOREGROUND) | CLI_BIT(READ_ONLY) | CLI_BIT(ALLOW_OTHER) |
		  CLI_BIT(UPDATE_MODE) | CLI_BIT(STORE_FENCED),
	  true, "Mount it; fusermount3 -u seals and ends it" },
	{ "verify", cli_verify, OPENS, WAITS | CLI_BIT(REPAIR) | CLI_BIT(STORE_FENCED), false,
	  "Check everything, and list the damaged files" },
	{ "adopt", cli_adopt, OPENS, WAITS | CLI_BIT(ACCEPT_ROLLBACK) | CLI_BIT(STORE_FENCED),
	  false, "Trust the store as it is, and give it a new anchor" },
	{ "status", cli_status, 0, 0, true, "Print a mounted file system's state, as JSON" },
	{ "tune", cli_tune, 0, TUNING, true, "Change a mounted file system's cache and splaying" },
};

static int
program_run(const char *word, struct pac_error *err)
{
	if (strcmp(word, "--version") == 0) {
		puts("pacfs " PAC_VERSION);
		return 0;
	}
	if (strcmp(word, "--help") != 0 && strcmp(word, "-h") != 0) {
		return pac_error_set(err, PAC_E_INVALID, "%s%s%s: see pacfs --help",
				     *word ? "'" : "a command is needed", word,
				     *word ? "' is not a command" : "");
	}
	puts("Usage: pacfs COMMAND [OPTION...]\n"
	     "An encrypted, tamper-evident and rollback-proof file system in an untrusted "
	     "folder.\n");
	for (size_t i = 0; i < PAC_COUNTOF(g_commands); i++) {
		printf("  %-8s %s\n", g_commands[i].name, g_commands[i].summary);
	}
	puts("\nEach command takes --help, and pacfs --version prints the release.\n"
	     "To unmount, run fusermount3 -u MOUNTPOINT.");
	return 0;
}

static int
command_run(int argc, char **argv, struct pac_error *err)
{
	for (size_t i = 0; argc > 0 && i < PAC_COUNTOF(g_commands); i++) {
		const struct cli_command *command = &g_commands[i];
		struct cli_args args;

		if (strcmp(argv[0], command->name) != 0) {
			continue;
		}
		if (cli_args_parse(&args, command, argc, argv, err) != 0) {
			return err->code;
		}
		if (args.text[CLI_HELP] != NULL) {
			cli_print_help(command);
			return 0;
		}
		return command->run(&args, err);
	}
	return program_run(argc > 0 ? argv[0] : "", err);
}

int
main(int argc, char **argv)
{
	struct pac_error err;
	int rc;

	pac_tool_prepare();
	rc = command_run(argc - 1, argv + 1, &err);
	if (fflush(stdout) != 0 && rc == 0) {
		rc = pac_error_from_errno(&err, "write to", "standard output");
	}
	if (rc != 0) {
		cli_log(err.message);
	}
	return pac_tool_status(rc);
}
