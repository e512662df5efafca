/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A line for each volume of a running target. A volume that is not open lacks most fields. */

#include "commands.h"
#include "progress.h"
#include "report.h"
#include "rpc.h"

#include "util/util.h"

#include "../common/disk_state.h"

#include <glob.h>
#include <inttypes.h>
#include <json-c/json.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

/* The time between the two samples that give the load. */
#define SAMPLE_S  1
#define CELL_SIZE 1024

/* One volume's statistics. Without an earlier sample, the counts run from its open. */
struct samples {
	struct json_object *before;
	struct json_object *after;
};

/* The field at a JSON pointer, or NULL. */
static struct json_object *
field(struct json_object *object, const char *pointer)
{
	struct json_object *found;

	return json_pointer_get(object, pointer, &found) == 0 ? found : NULL;
}

static uint64_t
number(struct json_object *object, const char *pointer)
{
	return json_object_get_uint64(field(object, pointer));
}

/* A counter that has fallen has restarted. */
static uint64_t
growth(const struct samples *samples, const char *pointer)
{
	uint64_t before = number(samples->before, pointer), after = number(samples->after, pointer);

	return after >= before ? after - before : after;
}

static void
row_copy(struct json_object *row, const char *name, struct json_object *value)
{
	if (value != NULL) {
		json_object_object_add(row, name, json_object_get(value));
	}
}

static void
row_add(struct json_object *row, const char *name, uint64_t value)
{
	json_object_object_add(row, name, ctl_must(json_object_new_uint64(value)));
}

static void
row_add_load(struct json_object *row, const struct samples *samples)
{
	static const char *const rates[][2] = {
		{ "reads_per_second", "/read_latency/count" },
		{ "writes_per_second", "/write_latency/count" },
		{ "read_bytes_per_second", "/bytes_read" },
		{ "written_bytes_per_second", "/bytes_written" },
	};
	uint64_t elapsed_ms = growth(samples, "/uptime_ms");
	/* An idle volume shows its hit rate since it opened. */
	const struct samples reads = { growth(samples, "/cache_lookups") > 0 ? samples->before :
									       NULL,
				       samples->after };
	uint64_t lookups = growth(&reads, "/cache_lookups");

	for (size_t i = 0; i < PAC_COUNTOF(rates) && elapsed_ms > 0; i++) {
		row_add(row, rates[i][0],
			PAC_DIV_UP(growth(samples, rates[i][1]) * 1000, elapsed_ms));
	}
	if (lookups > 0) {
		row_add(row, "cache_hit_percent",
			PAC_MIN(growth(&reads, "/cache_hits") * 100 / lookups, 100));
	}
}

static struct json_object *
row_make(const struct samples *samples)
{
	static const char *const leading[] = { "name",	   "state",  "size_mib",
					       "snapshot", "frozen", "ancestors" };
	static const char *const trailing[] = { "integrity_errors", "last_error", "last_error_code",
						"last_error_time", "last_error_active" };
	struct json_object *row = ctl_must(json_object_new_object()), *stats = samples->after;

	for (size_t i = 0; i < PAC_COUNTOF(leading); i++) {
		row_copy(row, leading[i], json_object_object_get(stats, leading[i]));
	}
	row_add_load(row, samples);
	if (number(stats, "/seals") > 0) {
		row_copy(row, "seal_latency_last_us", field(stats, "/seal_latency_last_us"));
	}
	for (size_t i = 0; i < PAC_COUNTOF(trailing); i++) {
		row_copy(row, trailing[i], json_object_object_get(stats, trailing[i]));
	}
	return row;
}

/* The same volume's sample in an earlier list, unless the volume has opened since. */
static struct json_object *
sample_find(struct json_object *list, struct json_object *stats)
{
	for (size_t i = 0; i < json_object_array_length(list); i++) {
		struct json_object *each = json_object_array_get_idx(list, i);

		if (json_object_equal(field(each, "/name"), field(stats, "/name")) &&
		    json_object_equal(field(each, "/uuid"), field(stats, "/uuid")) &&
		    number(each, "/uptime_ms") <= number(stats, "/uptime_ms")) {
			return each;
		}
	}
	return NULL;
}

static int
sample_take(const char *path, struct json_object **list, struct pac_error *err)
{
	if (ctl_interrupt_check(err) != 0 ||
	    ctl_rpc_call(path, "bdev_pac_get_stats", NULL, list, err) != 0) {
		return err->code;
	}
	if (!json_object_is_type(*list, json_type_array)) {
		return pac_error_set(err, PAC_E_IO, "the target at '%s' gave no list of volumes",
				     path);
	}
	return 0;
}

/* The volumes of every target that answers. One that is restarting is left out, with a warning. */
static int
sample_take_all(const char *socket, struct json_object **list, struct pac_error *err)
{
	glob_t disks = {};
	int rc = sample_take(socket ?: ctl_rpc_default_socket(NULL), list, err);

	if (socket != NULL || glob(DISK_RUN "/*/rpc.sock", 0, NULL, &disks) != 0) {
		return rc;
	}
	if (rc == PAC_E_NO_DEVICE) {
		*list = ctl_must(json_object_new_array());
		rc = 0;
	}
	for (size_t i = 0; i < disks.gl_pathc && rc == 0; i++) {
		struct json_object *own = NULL;

		if (sample_take(disks.gl_pathv[i], &own, err) != 0) {
			ctl_warn("%s", err->message);
		} else if (json_object_array_length(own) > 0) {
			json_object_array_add(*list,
					      json_object_get(json_object_array_get_idx(own, 0)));
		}
		json_object_put(own);
		rc = ctl_interrupt_check(err);
	}
	globfree(&disks);
	return rc;
}

/* Each of these fills a cell from a row that has the column's field. */
typedef void cell_fn(char *cell, struct json_object *value, struct json_object *row);

static void
cell_plain(char *cell, struct json_object *value, struct json_object *row)
{
	snprintf(cell, CELL_SIZE, "%s", json_object_get_string(value));
}

static void
cell_state(char *cell, struct json_object *value, struct json_object *row)
{
	snprintf(cell, CELL_SIZE, "%s%s%s%s", json_object_get_string(value),
		 json_object_get_boolean(field(row, "/snapshot")) ? ",snapshot" : "",
		 number(row, "/ancestors") > 0 ? ",clone" : "",
		 json_object_get_boolean(field(row, "/frozen")) ? ",frozen" : "");
}

static void
cell_size(char *cell, struct json_object *value, struct json_object *row)
{
	double size = json_object_get_double(value);
	const char *unit = "MGTP";

	for (; size >= 1024 && unit[1] != '\0'; unit++) {
		size /= 1024;
	}
	snprintf(cell, CELL_SIZE, "%.4g%c", size, *unit);
}

static void
cell_mib(char *cell, struct json_object *value, struct json_object *row)
{
	snprintf(cell, CELL_SIZE, "%.1f", json_object_get_double(value) / (1 << 20));
}

static void
cell_percent(char *cell, struct json_object *value, struct json_object *row)
{
	snprintf(cell, CELL_SIZE, "%d%%", json_object_get_int(value));
}

static void
cell_ms(char *cell, struct json_object *value, struct json_object *row)
{
	snprintf(cell, CELL_SIZE, "%.2f", json_object_get_double(value) / 1000);
}

static void
cell_error(char *cell, struct json_object *value, struct json_object *row)
{
	struct json_object *active = field(row, "/last_error_active");
	time_t when = number(row, "/last_error_time");
	char stamp[64] = "";
	struct tm local;

	if (when != 0 && localtime_r(&when, &local) != NULL) {
		strftime(stamp, sizeof(stamp), "%F %T ", &local);
	}
	if (json_object_get_string_len(value) > 0) {
		snprintf(cell, CELL_SIZE, "%s%s%s",
			 active == NULL			 ? "" :
			 json_object_get_boolean(active) ? "[active] " :
							   "[ended] ",
			 stamp, json_object_get_string(value));
	}
}

static const struct {
	const char *heading;
	const char *field;
	cell_fn *fill;
	bool is_number;
} g_columns[] = {
	{ "NAME", "name", cell_plain, false },
	{ "STATE", "state", cell_state, false },
	{ "SIZE", "size_mib", cell_size, true },
	{ "R/s", "reads_per_second", cell_plain, true },
	{ "W/s", "writes_per_second", cell_plain, true },
	{ "RMiB/s", "read_bytes_per_second", cell_mib, true },
	{ "WMiB/s", "written_bytes_per_second", cell_mib, true },
	{ "HITS", "cache_hit_percent", cell_percent, true },
	{ "SEAL-ms", "seal_latency_last_us", cell_ms, true },
	{ "BAD", "integrity_errors", cell_plain, true },
	{ "LAST-ERROR", "last_error", cell_error, false },
};

/* Line 0 has the headings. Returns the cell's width on a terminal. */
static int
cell_make(char *cell, struct json_object *rows, size_t line, size_t column)
{
	struct json_object *row = line > 0 ? json_object_array_get_idx(rows, line - 1) : NULL;
	struct json_object *value = json_object_object_get(row, g_columns[column].field);
	wchar_t wide[CELL_SIZE];

	strcpy(cell, line > 0 ? "-" : g_columns[column].heading);
	if (value != NULL) {
		g_columns[column].fill(cell, value, row);
	}
	pac_text_make_printable(cell);
	return wcswidth(wide, mbstowcs(wide, cell, CELL_SIZE));
}

static void
table_print(struct json_object *rows)
{
	const size_t lines = json_object_array_length(rows) + 1, last = PAC_COUNTOF(g_columns) - 1;
	int widths[PAC_COUNTOF(g_columns)] = {};
	char cell[CELL_SIZE];

	for (size_t line = 0; line < lines; line++) {
		for (size_t column = 0; column < last; column++) {
			int width = cell_make(cell, rows, line, column);

			widths[column] = PAC_MAX(widths[column], width);
		}
	}
	for (size_t line = 0; line < lines; line++) {
		for (size_t column = 0; column < last; column++) {
			int room = widths[column] - cell_make(cell, rows, line, column);
			int left = g_columns[column].is_number ? room : 0;

			printf("%*s%s%*s  ", left, "", cell, room - left, "");
		}
		cell_make(cell, rows, line, last);
		puts(cell);
	}
}

static const char *
row_name(const void *element)
{
	return json_object_get_string(field(*(struct json_object *const *)element, "/name")) ?: "";
}

static int
row_compare(const void *a, const void *b)
{
	return strverscmp(row_name(a), row_name(b));
}

int
ctl_status(const struct ctl_args *args, struct pac_error *err)
{
	const char *path = args->text[CTL_OPT_SOCKET];
	struct json_object *rows = ctl_must(json_object_new_array());
	struct json_object *before = NULL, *after = NULL;
	int rc = sample_take_all(path, &before, err);

	if (rc == 0 && json_object_array_length(before) > 0) {
		sleep(SAMPLE_S);
	}
	rc = rc ?: sample_take_all(path, &after, err);
	for (size_t i = 0; rc == 0 && i < json_object_array_length(after); i++) {
		struct json_object *stats = json_object_array_get_idx(after, i);

		json_object_array_add(
			rows, row_make(&(struct samples){ sample_find(before, stats), stats }));
	}
	json_object_array_sort(rows, row_compare);
	if (rc == 0 && ctl_args_has(args, CTL_OPT_JSON)) {
		ctl_report_json("volumes", json_object_get(rows));
	} else if (rc == 0) {
		table_print(rows);
	}
	json_object_put(rows);
	json_object_put(before);
	json_object_put(after);
	return rc;
}
