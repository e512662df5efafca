/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "report.h"

#include "progress.h"
#include "util/util.h"

#include <inttypes.h>
#include <json-c/json.h>
#include <stdio.h>
#include <uuid/uuid.h>
#include <wchar.h>

#define LAST_CHARACTER 0x10ffff
#define JSON_STYLE \
	(JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE)

/* By the exit status that pac_tool_status() gives. */
static const char *const g_statuses[] = {
	"success",
	"an I/O error, or any failure not listed here",
	"bad usage, or a path that is missing, too small or no volume",
	"the volume or a file is in use, or its last owner may still write",
	"the key is unreadable, malformed, not random or wrong",
	"the anchor is down, missing, damaged, taken, foreign, behind, moving or a snapshot's",
	"the base was rolled back, or both headers or a sealed record were altered",
	"the volume opens, but blocks or metadata are damaged",
	"nothing was done, because it needs a confirmation or would overwrite something",
};

static struct json_object *g_result;
static bool g_stdout_yielded;

void *
ctl_must(void *allocated)
{
	if (allocated == NULL) {
		ctl_warn("out of memory");
		exit(EXIT_FAILURE);
	}
	return allocated;
}

static struct json_object *
result(void)
{
	if (g_result == NULL) {
		g_result = ctl_must(json_object_new_object());
	}
	return g_result;
}

static void
member_add(struct json_object *object, const char *name, struct json_object *value)
{
	json_object_object_add(object, name, ctl_must(value));
}

/* A path may hold any bytes, and JSON only UTF-8. */
static struct json_object *
text_new(const char *text)
{
	char *copy = ctl_must(strdup(text));
	struct json_object *string;

	for (char *at = copy; *at != '\0';) {
		wchar_t character;
		ssize_t length = mbrtowc(&character, at, strlen(at), &(mbstate_t){});

		if (length < 0 || character > LAST_CHARACTER) {
			*at++ = '?';
		} else {
			at += length;
		}
	}
	string = json_object_new_string(copy);
	free(copy);
	return string;
}

void
ctl_report_number(const char *name, uint64_t value)
{
	member_add(result(), name, json_object_new_uint64(value));
}

void
ctl_report_text(const char *name, const char *value)
{
	member_add(result(), name, text_new(value));
}

void
ctl_report_lines(const char *name, const char *const *lines, size_t count)
{
	struct json_object *list = ctl_must(json_object_new_array());

	for (size_t i = 0; i < count; i++) {
		json_object_array_add(list, ctl_must(text_new(lines[i])));
	}
	member_add(result(), name, list);
}

void
ctl_report_flag(const char *name, bool value)
{
	member_add(result(), name, json_object_new_boolean(value));
}

void
ctl_report_json(const char *name, struct json_object *value)
{
	member_add(result(), name, value);
}

void
ctl_report_uuid(const uint8_t uuid[PAC_UUID_SIZE])
{
	char text[UUID_STR_LEN];

	uuid_unparse_lower(uuid, text);
	ctl_report_text("uuid", text);
}

void
ctl_report_snapshot(const struct pac_seal *seal)
{
	char id[2 * sizeof(seal->digest) + 1] = "";

	ctl_report_flag("snapshot", seal->state == PAC_SEAL_SNAPSHOT);
	if (seal->state == PAC_SEAL_SNAPSHOT) {
		for (size_t i = 0; i < sizeof(seal->digest); i++) {
			snprintf(&id[2 * i], 3, "%02x", ((const uint8_t *)&seal->digest)[i]);
		}
		ctl_report_text("snapshot_id", id);
	}
}

/* Adds the statistics with these names, which must be numbers or choices. */
static void
report_stats(const struct pac_stats *stats, const char *const *names)
{
	for (; *names != NULL; names++) {
		const struct pac_field *field = pac_field_find(pac_stat_fields, *names);
		uint64_t value = pac_field_get(field, stats);

		member_add(result(), *names,
			   field->choice != NULL ? text_new(field->choice->words[value]) :
						   json_object_new_uint64(value));
	}
}

#define REPORT_STATS(stats, ...) report_stats(stats, (const char *[]){ __VA_ARGS__, NULL })

void
ctl_report_info(const struct pac_info *info)
{
	ctl_report_uuid(info->uuid);
	REPORT_STATS(&(struct pac_stats){ .info = *info }, "format", "size_mib", "block_size",
		     "spare_blocks", "cipher", "tree", "arity", "leaves", "growths",
		     "header_revision");
	ctl_report_number("ancestors", info->ancestors);
}

void
ctl_report_stale(const struct pac_stats *stats)
{
	if (stats->unknown_records + stats->unverified_branches > 0) {
		ctl_report_number("unknown_records", stats->unknown_records);
		ctl_report_number("unverified_branches", stats->unverified_branches);
		ctl_report_text(
			"warning",
			"any block may be stale: it may hold older data than was flushed, or "
			"fail its reads. Restart the clients, and check their file systems");
	}
}

void
ctl_report_recovery(const struct pac_volume *vol)
{
	struct pac_error cause;
	struct pac_stats stats;

	pac_volume_get_stats(vol, &stats);
	REPORT_STATS(&stats, "journal_position", "recovered_records", "dropped_records",
		     "dropped_blocks", "lost_blocks", "repaired_metadata");
	ctl_report_stale(&stats);
	/* Only an owner reads the last owner's witness. */
	if (stats.state != PAC_STATE_INSPECTED) {
		ctl_report_text("kept_out", pac_kept_out_name(stats.kept_out));
	}
	if (stats.kept_out != PAC_KEPT_OUT_NONE) {
		pac_volume_explain_kept_out(vol, &cause);
		ctl_report_text("kept_out_cause", cause.message);
	}
}

void
ctl_ranges_add(struct ctl_ranges *ranges, const struct pac_range *range)
{
	if (ranges->count > 0) {
		struct pac_range *last = &ranges->items[ranges->count - 1];

		if (last->block + last->count == range->block) {
			last->count += range->count;
			return;
		}
	}
	if (ranges->count == ranges->capacity) {
		ranges->capacity = 2 * ranges->capacity + 16;
		ranges->items =
			ctl_must(reallocarray(ranges->items, ranges->capacity, sizeof(*range)));
	}
	ranges->items[ranges->count++] = *range;
}

static int
range_compare(const void *left, const void *right)
{
	const struct pac_range *a = left, *b = right;

	return (a->block > b->block) - (a->block < b->block);
}

uint64_t
ctl_report_bad_blocks(struct ctl_ranges *ranges)
{
	struct json_object *list = ctl_must(json_object_new_array());
	uint64_t total = 0;

	if (ranges->count > 0) {
		qsort(ranges->items, ranges->count, sizeof(*ranges->items), range_compare);
	}
	for (size_t i = 0; i < ranges->count;) {
		struct json_object *item = ctl_must(json_object_new_object());
		uint64_t first = ranges->items[i].block, end = first;

		for (; i < ranges->count && ranges->items[i].block <= end; i++) {
			end = PAC_MAX(end, ranges->items[i].block + ranges->items[i].count);
		}
		member_add(item, "block", json_object_new_uint64(first));
		member_add(item, "count", json_object_new_uint64(end - first));
		json_object_array_add(list, item);
		total += end - first;
	}
	ctl_report_number("bad_blocks", total);
	member_add(result(), "bad_ranges", list);
	free(ranges->items);
	*ranges = (struct ctl_ranges){};
	return total;
}

void
ctl_report_yield_stdout(void)
{
	g_stdout_yielded = true;
}

static void
value_print(FILE *out, const char *name, struct json_object *value)
{
	if (json_object_is_type(value, json_type_array)) {
		for (size_t i = 0; i < json_object_array_length(value); i++) {
			value_print(out, name, json_object_array_get_idx(value, i));
		}
	} else if (json_object_is_type(value, json_type_object)) {
		/* The only objects are ranges of blocks. */
		uint64_t first = json_object_get_uint64(json_object_object_get(value, "block"));
		uint64_t count = json_object_get_uint64(json_object_object_get(value, "count"));

		fprintf(out, "  %" PRIu64 "-%" PRIu64 "\n", first, first + count - 1);
	} else {
		fprintf(out, "%s: %*s%s\n", name, PAC_MAX(18 - (int)strlen(name), 0), "",
			json_object_get_string(value));
	}
}

static void
result_print(FILE *out)
{
	struct json_object_iter member;

	json_object_object_foreachC(result(), member) {
		value_print(out, member.key, member.val);
	}
}

/* The engine's messages name RPC parameters, so point to the matching flags. */
static void
hint_print(const struct pac_error *err, const char *command)
{
	if (pac_error_is_about(err, "meta_bdev_name")) {
		fputs("In pacctl, meta_bdev_name is --meta.\n", stderr);
	} else if (err->code == PAC_E_UNFENCED) {
		fputs("In pacctl, base_fenced is --base-fenced.\n", stderr);
	} else if (err->code == PAC_E_INVALID) {
		fprintf(stderr, "See 'pacctl %s%s--help'.\n", command, *command != '\0' ? " " : "");
	}
}

int
ctl_report_finish(const struct pac_error *err, const char *command, bool json)
{
	FILE *out = g_stdout_yielded ? stderr : stdout;
	int status = err != NULL ? pac_tool_status(err->code) : EXIT_SUCCESS;

	ctl_progress_end();
	if (json && err != NULL) {
		struct json_object *error = ctl_must(json_object_new_object());

		member_add(error, "code", json_object_new_int(err->code));
		member_add(error, "message", text_new(err->message));
		member_add(result(), "error", error);
	}
	if (json) {
		fprintf(out, "%s\n", json_object_to_json_string_ext(result(), JSON_STYLE));
	} else {
		result_print(out);
	}
	json_object_put(g_result);

	if (fflush(out) != 0 || ferror(out)) {
		ctl_warn("cannot print the result: %s", strerror(errno));
		status = status ?: EXIT_FAILURE;
	}
	if (!json && err != NULL) {
		ctl_warn("%s", err->message);
		hint_print(err, command);
	}
	return status;
}

void
ctl_report_print_statuses(void)
{
	for (size_t status = 0; status < PAC_COUNTOF(g_statuses); status++) {
		printf("  %zu  %s\n", status, g_statuses[status]);
	}
}
