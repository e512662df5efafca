/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "pactab.h"

#include "commands.h"
#include "progress.h"
#include "units.h"

#include <stdio.h>
#include <unistd.h>

#define MAX_TABLE_SIZE (64 * 1024)
#define BLANKS	       " \t"
#define LINE_ENDS      "\r\n"
#define UTF8_MARK      "\xef\xbb\xbf"

enum column {
	NAME,
	BASE,
	KEY,
	ANCHOR,
	OPTIONS,
	COLUMNS
};

struct line {
	unsigned number;
	/* One more than there may be. A column that is left out is NULL. */
	char *columns[COLUMNS + 1];
};

/* The lines that are neither blank nor comments. Each needs two bytes at least. */
static struct {
	const char *path;
	char text[MAX_TABLE_SIZE + 1];
	struct line lines[MAX_TABLE_SIZE / 2 + 1];
	size_t count;
} g_table;

static void
table_split(char *rest)
{
	for (unsigned number = 1; rest != NULL; number++) {
		struct line *line = &g_table.lines[g_table.count];
		bool crlf = strncmp(rest + strcspn(rest, LINE_ENDS), "\r\n", 2) == 0;
		char *text = strsep(&rest, LINE_ENDS), *position, *word;
		size_t column = 0;

		rest = crlf ? rest + 1 : rest;
		while (column <= COLUMNS && (word = strtok_r(text, BLANKS, &position)) != NULL &&
		       word[0] != '#') {
			line->columns[column++] = word;
			text = NULL;
		}
		line->number = number;
		g_table.count += column > 0;
	}
}

static int
table_read(const char *path, struct pac_error *err)
{
	FILE *file = fopen(path, "re");
	size_t size = file != NULL ? fread(g_table.text, 1, sizeof(g_table.text), file) : 0;
	int rc = 0;

	g_table.path = path;
	if (file == NULL || ferror(file)) {
		rc = pac_error_from_errno(err, "read", path);
	} else if (size > MAX_TABLE_SIZE) {
		rc = pac_error_set(err, PAC_E_INVALID, "'%s' is larger than %d KiB", path,
				   MAX_TABLE_SIZE / 1024);
	} else if (strlen(g_table.text) < size) {
		rc = pac_error_set(err, PAC_E_INVALID,
				   "'%s' has zero bytes, as UTF-16 does: save it as UTF-8", path);
	} else {
		table_split(g_table.text + (strncmp(g_table.text, UTF8_MARK, 3) == 0 ? 3 : 0));
	}
	if (file != NULL) {
		fclose(file);
	}
	return rc;
}

static const struct line *
table_find(const char *name)
{
	for (size_t i = 0; i < g_table.count; i++) {
		if (strcmp(g_table.lines[i].columns[NAME], name) == 0) {
			return &g_table.lines[i];
		}
	}
	return NULL;
}

static bool
is_given(const char *column)
{
	return column != NULL && strcmp(column, "-") != 0 && strcmp(column, "none") != 0;
}

/* As in fstab, a backslash and three octal digits stand for a byte. */
static void
value_unescape(char *text)
{
	char *to = text;

	for (; *text != '\0'; to++) {
		if (text[0] == '\\' && strspn(text + 1, "01234567") >= 3 && text[1] <= '3' &&
		    strncmp(text + 1, "000", 3) != 0) {
			*to = (text[1] - '0') << 6 | (text[2] - '0') << 3 | (text[3] - '0');
			text += 4;
		} else {
			*to = *text++;
		}
	}
	*to = '\0';
}

static int
value_take(struct ctl_args *args, enum ctl_option option, char *text, struct pac_error *err)
{
	bool is_path =
		option == CTL_OPT_BASE || option == CTL_OPT_META || option == CTL_OPT_KEY_FILE;

	if (text != NULL) {
		value_unescape(text);
	}
	if (text != NULL && is_path && text[0] != '/') {
		return pac_error_set(
			err, PAC_E_INVALID, "the %s must be an absolute path%s",
			option == CTL_OPT_KEY_FILE ? "key" : "base",
			option == CTL_OPT_KEY_FILE ?
				", of a file that holds it" :
				", such as one in /dev/disk/by-id, and without quotes");
	}
	if (text != NULL && is_path &&
	    (strstr(text, "/./") != NULL || strstr(text, "/../") != NULL)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "systemd takes no path with '.' or '..' in it");
	}
	return ctl_args_set(args, option, text, err);
}

static int
option_take(struct ctl_args *args, struct ctl_boot *boot, char *value, struct pac_error *err)
{
	const char *name = strsep(&value, "=");
	enum ctl_option option;

	if (value == NULL && (strcmp(name, "noauto") == 0 || strcmp(name, "nofail") == 0)) {
		boot->wanted &= strcmp(name, "noauto") != 0;
		boot->awaited = false;
		return 0;
	}
	PAC_FOREACH_BIT(option, CTL_DISK_OPTIONS) {
		if (strcmp(name + (name[0] == '_'), ctl_option_name(option)) == 0) {
			return value_take(args, option, value, err);
		}
	}
	return pac_error_set(err, PAC_E_INVALID, "'%s' is not an option: 'man pactab' lists them",
			     name);
}

static int
columns_take(const struct line *line, struct ctl_args *args, struct ctl_boot *boot,
	     struct pac_error *err)
{
	static const enum ctl_option options[COLUMNS] = {
		[BASE] = CTL_OPT_BASE, [KEY] = CTL_OPT_KEY_FILE, [ANCHOR] = CTL_OPT_ANCHOR
	};
	const struct line *twin = table_find(line->columns[NAME]);
	char *const *columns = line->columns;
	char *position, *word;
	int rc = 0;

	if (twin != line) {
		return pac_error_set(err, PAC_E_INVALID, "line %u has this name already",
				     twin->number);
	}
	if (columns[KEY] == NULL || columns[COLUMNS] != NULL) {
		return pac_error_set(err, PAC_E_INVALID,
				     "write it as NAME BASE KEY [ANCHOR [OPTIONS]], with commas "
				     "between options, and \\040 for a space in a path");
	}
	if (is_given(columns[ANCHOR]) && strchr(columns[ANCHOR], ':') == NULL) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"the fourth column is the anchor, and options are in the fifth: "
			"for the default anchor, write '-'");
	}
	for (enum column column = BASE; column <= ANCHOR && rc == 0; column++) {
		if (is_given(columns[column])) {
			rc = value_take(args, options[column], columns[column], err);
		}
	}
	for (char *text = is_given(columns[OPTIONS]) ? columns[OPTIONS] : "";
	     rc == 0 && (word = strtok_r(text, ",", &position)) != NULL; text = NULL) {
		rc = option_take(args, boot, word, err);
	}
	return rc ?: pac_options_check(&args->opts, err);
}

/* A line can be taken only once. */
static int
line_take(const struct line *line, struct ctl_args *args, struct ctl_disk *disk,
	  struct ctl_boot *boot, struct pac_error *err)
{
	struct pac_error cause;

	*boot = (struct ctl_boot){ .wanted = true, .awaited = true };
	if (disk_state_init(&disk->state, line->columns[NAME], &cause) == 0 &&
	    columns_take(line, args, boot, &cause) == 0 &&
	    ctl_disk_init(disk, line->columns[NAME], args, &cause) == 0) {
		return 0;
	}
	pac_error_set(err, cause.code, "%s, line %u: %s", g_table.path, line->number,
		      cause.message);
	pac_text_make_printable(err->message);
	return err->code;
}

int
ctl_pactab_lookup(const char *name, struct ctl_args *args, struct pac_error *err)
{
	const struct line *line;
	struct ctl_disk disk;
	struct ctl_boot boot;
	int rc = table_read(CTL_PACTAB, err);

	if (rc != 0 && rc != PAC_E_NO_DEVICE) {
		return rc;
	}
	line = table_find(name);
	if (line == NULL) {
		return pac_error_set(
			err, PAC_E_INVALID,
			CTL_PACTAB " has no line for '%.100s': add one, or give --base", name);
	}
	return line_take(line, args, &disk, &boot, err);
}

/* Returns whether the line is good. With a folder, it writes the line's units there. */
static bool
line_check(const struct line *line, const char *folder)
{
	const char *name = line->columns[NAME];
	struct ctl_args args = {};
	enum ctl_option option;
	struct pac_error err;
	struct ctl_disk disk;
	struct ctl_boot boot;

	pac_options_init(&args.opts);
	if (line_take(line, &args, &disk, &boot, &err) != 0) {
		ctl_warn("%s", err.message);
		if (folder != NULL && table_find(name) == line) {
			ctl_unit_generate_refusal(folder, name, &err);
		}
		return false;
	}
	if (folder != NULL && ctl_unit_generate(folder, &disk, &boot, &err) != 0) {
		ctl_warn("%s, line %u: %s", g_table.path, line->number, err.message);
		return false;
	}
	/* The boot may bring a disk or mount a key that is not there now. */
	PAC_FOREACH_BIT(option, CTL_BIT(BASE) | CTL_BIT(META) | CTL_BIT(KEY_FILE)) {
		if (folder == NULL && ctl_args_has(&args, option) &&
		    access(args.text[option], F_OK) != 0 && errno == ENOENT) {
			ctl_warn("%s, line %u: warning: its --%s does not exist now", g_table.path,
				 line->number, ctl_option_name(option));
		}
	}
	ctl_report_text(name, ctl_args_has(&args, CTL_OPT_SCRATCH) ?
				      "scratch" :
				      disk.args.text[CTL_OPT_ANCHOR]);
	return true;
}

int
ctl_pactab(const struct ctl_args *args, struct pac_error *err)
{
	const char *folder = args->text[CTL_OPT_GENERATE];
	int rc = table_read(args->operand ?: CTL_PACTAB, err);
	size_t faults = 0;

	for (size_t i = 0; i < g_table.count; i++) {
		faults += !line_check(&g_table.lines[i], folder);
	}
	if (faults > 0) {
		rc = pac_error_set(err, PAC_E_INVALID, "'%s' has %zu faulty line%s", g_table.path,
				   faults, faults > 1 ? "s" : "");
	}
	/* Nobody sees what a generator prints. */
	return rc != 0 && folder != NULL ? ctl_unit_generate_check(folder, err) : rc;
}
