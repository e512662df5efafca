/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Recorded traces. Their timestamps are checked but not used: a replay runs at full speed. */

#include "trace.h"

#include "must.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define CSV_LAYOUT	"device_id,opcode,offset,length,timestamp"
#define FIELDS		5

struct reader {
	struct trace *trace;
	const char *path;
	struct pac_error *err;
	uint64_t line;
	/* 0 for a CSV. */
	uint64_t fio_version;
	const char *wanted_device;
	char *first_device;
};

/* A line, and its fields. count may be more than are kept. */
struct row {
	char text[96];
	char *fields[FIELDS];
	uint32_t count;
};

static int __attribute__((format(printf, 2, 3)))
refuse(const struct reader *reader, const char *format, ...)
{
	char reason[sizeof(reader->err->message)];
	va_list args;

	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	return pac_error_set(reader->err, PAC_E_INVALID, "%s, line %" PRIu64 ": %s", reader->path,
			     reader->line, reason);
}

static char *
trim(char *text, const char *padding)
{
	size_t length;

	text += strspn(text, padding);
	for (length = strlen(text); length > 0 && strchr(padding, text[length - 1]); length--) {
		text[length - 1] = '\0';
	}
	return text;
}

static void
row_split(struct row *row, char *text, bool csv)
{
	char *field;

	*row = (struct row){};
	snprintf(row->text, sizeof(row->text), "%s", text);
	while ((field = strsep(&text, csv ? "," : " \t")) != NULL) {
		if ((csv || field[0] != '\0') && row->count++ < FIELDS) {
			row->fields[row->count - 1] = csv ? trim(field, " \t\"") : field;
		}
	}
}

static bool
is_one_of(const char *word, const char *const *words)
{
	while (*words != NULL && strcasecmp(word, *words) != 0) {
		words++;
	}
	return *words != NULL;
}

#define IS_ONE_OF(word, ...) is_one_of(word, (const char *const[]){ __VA_ARGS__, NULL })

static int
number_parse(const struct reader *reader, const char *name, const char *text, uint64_t max,
	     uint64_t *value)
{
	char *end;

	errno = 0;
	*value = strtoull(text, &end, 10);
	if (!isdigit((unsigned char)text[0]) || *end != '\0' || errno != 0 || *value > max) {
		return refuse(reader,
			      "%s is '%.64s', but must be a whole number from 0 to %" PRIu64
			      ", in plain digits",
			      name, text, max);
	}
	return 0;
}

static int
io_add(struct reader *reader, const char *device, enum access_type type, char *const range[2])
{
	uint64_t size = reader->trace->size ?: TRACE_MAX_BYTES, offset, length;

	if (number_parse(reader, "offset", range[0], TRACE_MAX_BYTES, &offset) != 0 ||
	    number_parse(reader, "length", range[1], UINT32_MAX, &length) != 0) {
		return PAC_E_INVALID;
	}
	if (reader->first_device == NULL) {
		reader->first_device = must_have(strdup(device));
	}
	if (strcmp(device, reader->wanted_device ?: reader->first_device) != 0) {
		return reader->wanted_device != NULL ?
			       0 :
			       refuse(reader,
				      "the trace has several devices, among them '%s' and '%s': "
				      "choose one with --device",
				      reader->first_device, device);
	}
	if (offset + length > size) {
		return refuse(reader,
			      "offset %" PRIu64 " and length %" PRIu64
			      " end past the volume's %" PRIu64
			      " bytes: raise --size, or leave it out",
			      offset, length, size);
	}
	if (length > 0) {
		trace_add(reader->trace, type, offset, length);
	}
	return 0;
}

/* The timestamp's name is not checked, since the traces' own schema misspells it. */
static int
csv_header(const struct reader *reader, const struct row *row)
{
	static const char *const names[] = { "device_id", "opcode", "offset", "length" };

	for (uint32_t i = 0; i < PAC_COUNTOF(names); i++) {
		if (strcasecmp(row->fields[i], names[i]) != 0) {
			return refuse(reader,
				      "column %u is '%.64s', but the columns must be " CSV_LAYOUT,
				      i + 1, row->fields[i]);
		}
	}
	return 0;
}

static int
csv_row(struct reader *reader, const struct row *row)
{
	char *const *fields = row->fields;
	uint64_t id, timestamp;
	char device[24];

	if (row->count != FIELDS) {
		return refuse(reader, "'%s' is not a row of " CSV_LAYOUT "%s", row->text,
			      reader->first_device == NULL ? ", nor 'fio version 2 iolog' or 3" :
							     "");
	}
	if (isalpha((unsigned char)fields[0][0]) && isalpha((unsigned char)fields[2][0])) {
		return csv_header(reader, row);
	}
	if (number_parse(reader, "device_id", fields[0], UINT32_MAX, &id) != 0 ||
	    number_parse(reader, "timestamp", fields[4], UINT64_MAX, &timestamp) != 0) {
		return PAC_E_INVALID;
	}
	if (!IS_ONE_OF(fields[1], "R", "W")) {
		return refuse(reader, "opcode is '%.64s', but must be R or W", fields[1]);
	}
	snprintf(device, sizeof(device), "%" PRIu64, id);
	return io_add(reader, device, IS_ONE_OF(fields[1], "R") ? ACCESS_VERIFY : ACCESS_UPDATE,
		      &fields[2]);
}

/* fio appends to a log that exists, so this line can come again. */
static int
fio_header(struct reader *reader, const struct row *row)
{
	if (row->count != 4 || !IS_ONE_OF(row->fields[2], "2", "3") ||
	    !IS_ONE_OF(row->fields[3], "iolog")) {
		return refuse(reader, "'%s' is neither 'fio version 2 iolog' nor version 3",
			      row->text);
	}
	reader->fio_version = row->fields[2][0] - '0';
	return 0;
}

static int
fio_row(struct reader *reader, const struct row *row)
{
	bool timed = reader->fio_version == 3;
	char *const *fields = row->fields + timed;
	uint32_t count = row->count - timed;
	uint64_t timestamp;

	if (timed &&
	    number_parse(reader, "timestamp", row->fields[0], UINT64_MAX, &timestamp) != 0) {
		return PAC_E_INVALID;
	}
	if (count == 2 && IS_ONE_OF(fields[1], "add", "open", "close")) {
		return 0;
	}
	if (count != 4) {
		return refuse(reader,
			      "'%s' is not '%sFILE ACTION OFFSET LENGTH', nor an add, open or "
			      "close",
			      row->text, timed ? "TIMESTAMP " : "");
	}
	if (IS_ONE_OF(fields[1], "sync", "datasync", "sync_file_range", "wait")) {
		return 0;
	}
	if (!IS_ONE_OF(fields[1], "read", "write", "trim")) {
		return refuse(reader,
			      "action is '%.64s', but must be read, write, trim, sync, "
			      "datasync, sync_file_range or wait",
			      fields[1]);
	}
	return io_add(reader, fields[0],
		      IS_ONE_OF(fields[1], "read") ? ACCESS_VERIFY : ACCESS_UPDATE, &fields[2]);
}

static int
line_parse(struct reader *reader, char *text, size_t length)
{
	struct row row;
	bool header;

	if (strlen(text) != length) {
		return refuse(reader,
			      "this is not UTF-8 text: decompress the file, or save it as UTF-8");
	}
	if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0) {
		text += strlen(BYTE_ORDER_MARK);
	}
	text = trim(text, " \t\r\n");
	if (strchr(text, '\r') != NULL) {
		return refuse(reader, "lines end in CR alone: save the file with LF or CRLF");
	}
	/* A spreadsheet saves an empty row as its commas. */
	if (text[strspn(text, ", \t")] == '\0') {
		return 0;
	}

	header = strncasecmp(text, "fio version", strlen("fio version")) == 0;
	row_split(&row, text, !header && reader->fio_version == 0);
	if (header) {
		return fio_header(reader, &row);
	}
	return reader->fio_version != 0 ? fio_row(reader, &row) : csv_row(reader, &row);
}

static int
lines_parse(struct reader *reader, FILE *file)
{
	char *text = NULL;
	size_t capacity = 0;
	ssize_t length;
	int rc = 0;

	while (rc == 0 && (length = getline(&text, &capacity, file)) >= 0) {
		reader->line++;
		rc = line_parse(reader, text, length);
	}
	if (rc == 0 && !feof(file)) {
		rc = pac_error_set(reader->err, PAC_E_INVALID, "cannot read %s: %s", reader->path,
				   strerror(errno));
	}
	free(text);
	return rc;
}

static int
reader_finish(const struct reader *reader)
{
	struct trace *trace = reader->trace;

	if (trace->ios == 0 && reader->wanted_device != NULL && reader->first_device != NULL) {
		return pac_error_set(reader->err, PAC_E_INVALID,
				     "%s has no I/O of device '%s': its first device is '%s'",
				     reader->path, reader->wanted_device, reader->first_device);
	}
	if (trace->ios == 0) {
		return pac_error_set(reader->err, PAC_E_INVALID, "%s has no reads or writes",
				     reader->path);
	}
	if (trace->ios <= trace->warmup_ios) {
		return pac_error_set(reader->err, PAC_E_INVALID,
				     "%s has %" PRIu64
				     " I/Os, and the warm-up takes them all: lower "
				     "--warmup",
				     reader->path, trace->ios);
	}
	trace_finish(trace);
	return 0;
}

int
trace_read(struct trace *trace, const char *path, const char *device, struct pac_error *err)
{
	struct reader reader = {
		.trace = trace, .path = path, .err = err, .wanted_device = device
	};
	FILE *file = fopen(path, "r");
	int rc;

	if (file == NULL) {
		return pac_error_set(err, PAC_E_INVALID, "cannot open %s: %s", path,
				     strerror(errno));
	}
	rc = lines_parse(&reader, file) ?: reader_finish(&reader);
	fclose(file);
	free(reader.first_device);
	return rc;
}
