/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "args.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <uuid/uuid.h>

#define ALWAYS	      (CTL_BIT(JSON) | CTL_BIT(HELP))
#define SHORT_OPTIONS "-:b:m:k:a:s:h"

/* What getopt_long() returns for an operand, and for the first option without a letter. */
#define OPERAND	   1
#define FIRST_LONG 256

/* A flag that is named after an option of the engine gets its type and default from there. */
static const struct {
	const char *name;
	char letter;
	const char *value; /* NULL for a flag */
	const char *help; /* NULL for the engine's description, or its list of words */
} g_options[CTL_OPTS] = {
	[CTL_OPT_BASE] = { "base", 'b', "PATH", "the file or block device that holds the volume" },
	[CTL_OPT_META] = { "meta", 'm', "PATH", "the second base, if the metadata has its own" },
	[CTL_OPT_KEY_FILE] = { "key-file", 'k', "FILE", "32 bytes: raw, in hex or in base64" },
	[CTL_OPT_ANCHOR] = { "anchor", 'a', "URI",
			     "file:/PATH, tpm2:INDEX or etcd://HOST:PORT/KEY" },
	[CTL_OPT_SNAPSHOT_ANCHOR] = { "snapshot-anchor", 0, "URI", "the snapshot's anchor" },
	[CTL_OPT_NEW_KEY_FILE] = { "new-key-file", 0, "FILE", "the key that will open the volume" },
	[CTL_OPT_NEW_ANCHOR] = { "new-anchor", 0, NULL, "make --anchor, if it does not exist" },
	[CTL_OPT_TO] = { "to", 0, "URI", "the new anchor" },
	[CTL_OPT_TO_FOLDER] = { "to", 0, "FOLDER", "the folder for the backup" },
	[CTL_OPT_FROM] = { "from", 0, "FOLDER", "the folder that holds the backup" },
	[CTL_OPT_FULL] = { "full", 0, NULL, "store every block, and begin a new chain" },
	[CTL_OPT_ALLOW_PLAINTEXT] = { "allow-plaintext", 0, NULL,
				      "back up a volume that has no cipher" },
	[CTL_OPT_KEY_ID] = { "key-id", 0, "ID", "the key to remove, as 'key list' shows it" },
	[CTL_OPT_SIZE_MIB] = { "size-mib", 0, "N", NULL },
	[CTL_OPT_SPARE_PERCENT] = { "spare-percent", 0, "N", NULL },
	[CTL_OPT_TREE] = { "tree", 0, "KIND", NULL },
	[CTL_OPT_ARITY] = { "arity", 0, "N", "of a balanced tree: 2, 4, ... 128 (default)" },
	[CTL_OPT_LEAVES] = { "leaves", 0, "KIND", "aes-gcm (default at arity 128) or sha-256" },
	[CTL_OPT_TWO_BASES] = { "two-bases", 0, NULL, "the metadata will have its own base" },
	[CTL_OPT_CIPHER] = { "cipher", 0, "NAME", NULL },
	[CTL_OPT_BLOCK_SIZE] = { "block-size", 0, "N", "as clients see it: 4096 (default) or 512" },
	[CTL_OPT_UUID] = { "uuid", 0, "UUID", "the volume's identity (default: random)" },
	[CTL_OPT_CREATE] = { "create", 0, NULL, "first make a volume that suits the image" },
	[CTL_OPT_IMAGE_FORMAT] = { "image-format", 0, "NAME",
				   "how to read IMAGE (default: by its name)" },
	[CTL_OPT_SECTOR_SIZE] = { "sector-size", 0, "N",
				  "the image's: 512 or 4096 (default: detected)" },
	[CTL_OPT_ALLOW_OTHER_FILES] = { "allow-other-files", 0, NULL,
					"read any file that the image names" },
	[CTL_OPT_FORMAT] = { "format", 0, NULL, "first make a new, empty volume" },
	[CTL_OPT_SCRATCH] = { "scratch", 0, NULL, "a new volume, which is lost when it closes" },
	[CTL_OPT_TRUST_ANCHOR_FILE] = { "trust-anchor-file", 0, NULL,
					"confirm that the host cannot roll it back" },
	[CTL_OPT_READ_ONLY] = { "read-only", 0, NULL, NULL },
	[CTL_OPT_DISCARD_PASSDOWN] = { "discard-passdown", 0, NULL, NULL },
	[CTL_OPT_CACHE_MIB] = { "cache-mib", 0, "N", "memory for the tree (default: 64)" },
	[CTL_OPT_NETDEV] = { "netdev", 0, NULL, "the base is reached over the network" },
	[CTL_OPT_UNIT] = { "unit", 0, NULL, "for the units that /etc/pactab makes" },
	[CTL_OPT_GENERATE] = { "generate", 0, "FOLDER", "write systemd's units there" },
	[CTL_OPT_FORCE] = { "force", 0, NULL, "overwrite what is there" },
	[CTL_OPT_MARK_LOST] = { "mark-lost", 0, NULL, "give up the blocks beneath bad tree pages" },
	[CTL_OPT_ZERO_BAD] = { "zero-bad", 0, NULL,
			       "write zeroes for unreadable blocks; list them" },
	[CTL_OPT_ACCEPT_ROLLBACK] = { "accept-rollback", 0, NULL,
				      "confirm that the state may be an old one" },
	[CTL_OPT_PREVIOUS] = { "previous", 0, NULL, "start from the older of the two checkpoints" },
	[CTL_OPT_BASE_FENCED] = { "base-fenced", 0, NULL, NULL },
	[CTL_OPT_ANCHOR_TIMEOUT_MS] = { "anchor-timeout-ms", 0, "N", NULL },
	[CTL_OPT_LEASE_MS] = { "lease-ms", 0, "N", "of a network anchor" },
	[CTL_OPT_SOCKET] = { "socket", 's', "PATH", "the target's RPC socket" },
	[CTL_OPT_JSON] = { "json", 0, NULL, "print the result or the error as one JSON object" },
	[CTL_OPT_HELP] = { "help", 'h', NULL, "print this text" },
};

/* The engine's option of that name, or NULL. Each command gives --force its own meaning. */
static const struct pac_field *
option_field(enum ctl_option option)
{
	return option != CTL_OPT_FORCE ? pac_option_of_flag(g_options[option].name) : NULL;
}

const char *
ctl_option_name(enum ctl_option option)
{
	return g_options[option].name;
}

static const char *
option_help(enum ctl_option option)
{
	return g_options[option].help ?: option_field(option)->description;
}

static int
value_parse(struct pac_options *opts, enum ctl_option option, const char *text,
	    struct pac_error *err)
{
	const struct pac_field *field = option_field(option);

	if (field == NULL) {
		return 0;
	} else if (field->type == PAC_FIELD_UUID) {
		if (uuid_parse(text, opts->uuid) != 0 || uuid_is_null(opts->uuid)) {
			return pac_error_set_parameter(
				err, PAC_E_INVALID, field->name,
				"--uuid needs 32 hex digits, not all zero, grouped "
				"8-4-4-4-12, not '%s'",
				text);
		}
		return 0;
	}
	return pac_option_parse(opts, field, g_options[option].name, text, err);
}

int
ctl_args_set(struct ctl_args *args, enum ctl_option option, const char *value,
	     struct pac_error *err)
{
	const char *name = g_options[option].name;

	if ((value != NULL) != (g_options[option].value != NULL)) {
		return pac_error_set(err, PAC_E_INVALID, "--%s %s value", name,
				     value != NULL ? "takes no" : "needs a");
	}
	if (value != NULL && ctl_args_has(args, option)) {
		return pac_error_set(err, PAC_E_INVALID, "--%s is given twice", name);
	}
	args->text[option] = value ?: "";
	return value_parse(&args->opts, option, value, err);
}

static int
option_take(struct ctl_args *args, const struct ctl_command *command, enum ctl_option option,
	    struct pac_error *err)
{
	const char *name = g_options[option].name;

	if (!((command->required | command->optional | ALWAYS) & 1ULL << option)) {
		return pac_error_set(err, PAC_E_INVALID, "%s does not take --%s", command->name,
				     name);
	}
	return ctl_args_set(args, option, g_options[option].value != NULL ? optarg : NULL, err);
}

static int
operand_take(struct ctl_args *args, const struct ctl_command *command, const char *text,
	     struct pac_error *err)
{
	if (command->operand == NULL || args->operand != NULL) {
		return pac_error_set(err, PAC_E_INVALID, "'%s' is one argument too many for %s",
				     text, command->name);
	}
	args->operand = text;
	return 0;
}

static int
option_value(enum ctl_option option)
{
	return g_options[option].letter ?: FIRST_LONG + (int)option;
}

/* found is what getopt_long() has returned for the word. */
static int
word_take(struct ctl_args *args, const struct ctl_command *command, int found, const char *word,
	  struct pac_error *err)
{
	if (found == OPERAND) {
		return operand_take(args, command, word, err);
	}
	for (enum ctl_option option = 0; option < CTL_OPTS; option++) {
		if (found != option_value(option)) {
			continue;
		}
		/* An abbreviation could confirm something, and a new option would break it. */
		if (word[1] == '-' && strcspn(word + 2, "=") != strlen(g_options[option].name)) {
			return pac_error_set(err, PAC_E_INVALID, "write '%s' in full, as --%s",
					     word, g_options[option].name);
		}
		return option_take(args, command, option, err);
	}
	return pac_error_set(err, PAC_E_INVALID, "'%s' %s", word,
			     found == ':' ? "needs a value" : "is not an option");
}

int
ctl_args_require(const struct ctl_args *args, uint64_t mask, struct pac_error *err)
{
	enum ctl_option option;

	PAC_FOREACH_BIT(option, mask) {
		if (!ctl_args_has(args, option)) {
			return pac_error_set(err, PAC_E_INVALID, "--%s %s is missing (%s)",
					     g_options[option].name, g_options[option].value,
					     option_help(option));
		}
	}
	return 0;
}

int
ctl_args_parse(struct ctl_args *args, const struct ctl_command *command, int argc, char **argv,
	       struct pac_error *err)
{
	const uint64_t own = command->required | command->optional;
	struct option longs[CTL_OPTS + 1] = {};
	size_t front = 0, back = CTL_OPTS;
	struct pac_error later;
	int found, rc = 0;

	*args = (struct ctl_args){};
	pac_options_init(&args->opts);
	/* The command's own come first, because of two options with one name the first is found. */
	for (enum ctl_option option = 0; option < CTL_OPTS; option++) {
		longs[own & 1ULL << option ? front++ : --back] = (struct option){
			.name = g_options[option].name,
			.has_arg =
				g_options[option].value != NULL ? required_argument : no_argument,
			.val = option_value(option),
		};
	}

	for (int at = optind; (found = getopt_long(argc, argv, SHORT_OPTIONS, longs, NULL)) != -1;
	     at = optind) {
		int refused = word_take(args, command, found, argv[at], rc == 0 ? err : &later);

		rc = rc ?: refused;
	}
	while (rc == 0 && optind < argc) {
		rc = operand_take(args, command, argv[optind++], err);
	}

	rc = rc ?: ctl_args_require(args, command->required, err);
	if (rc == 0 && command->operand != NULL && command->operand[0] != '[' &&
	    args->operand == NULL) {
		return pac_error_set(err, PAC_E_INVALID, "%s is missing", command->operand);
	}
	return rc ?: pac_options_check(&args->opts, err);
}

static void
option_print_help(enum ctl_option option)
{
	const struct pac_field *field = option_field(option);

	if (field != NULL && field->choice != NULL) {
		const char *const *words = field->choice->words;
		int first = words[0] == NULL, last = PAC_COUNTOF(field->choice->words) - 1;

		while (words[last] == NULL) {
			last--;
		}
		for (int i = first; i <= last; i++) {
			printf("%s%s", words[i], i == field->preset ? " (default)" : "");
			fputs(i == last ? "\n" : i == last - 1 ? " or " : ", ", stdout);
		}
	} else if (field != NULL && field->preset != 0 && !(field->flags & PAC_FIELD_IN_HEADER)) {
		printf("%s (default: %.15g)\n", option_help(option), field->preset);
	} else {
		puts(option_help(option));
	}
}

void
ctl_args_print_help(const struct ctl_command *command)
{
	enum ctl_option option;

	printf("Usage: pacctl %s", command->name);
	PAC_FOREACH_BIT(option, command->required) {
		printf(" --%s %s", g_options[option].name, g_options[option].value);
	}
	printf(" [OPTION]...%s%s\n\n%s.\n%s\nOptions:\n", command->operand != NULL ? " " : "",
	       command->operand ?: "", command->summary, command->details);

	PAC_FOREACH_BIT(option, command->required | command->optional | ALWAYS) {
		char letter[] = { '-', g_options[option].letter, ',', '\0' };
		int width = printf("  %3s --%s %s", letter[1] != 0 ? letter : "",
				   g_options[option].name, g_options[option].value ?: "");

		printf("%*s", 29 - width, "");
		option_print_help(option);
	}
	printf("\nExamples:\n%s", command->examples);
}
