/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Prints the tables of options and of statistics as JSON, for test_declarations.py. */

/* The table of the module's own options is static. */
#include "vbdev_pac_config.c"

#include <json-c/json.h>

static struct json_object *
default_new(const struct pac_field *field)
{
	if (field->choice != NULL) {
		return json_object_new_string(field->choice->words[(int)field->preset] ?: "");
	}
	if (field->type == PAC_FIELD_BOOL) {
		return json_object_new_boolean(field->preset != 0);
	}
	if (field->type > PAC_FIELD_FRACTION ||
	    (field->preset == 0 && (field->flags & (PAC_FIELD_IN_HEADER | PAC_FIELD_AUTOMATIC)))) {
		return NULL;
	}
	return field->type == PAC_FIELD_FRACTION ? json_object_new_double(field->preset) :
						   json_object_new_uint64(field->preset);
}

static struct json_object *
row_new(const struct pac_field *field)
{
	static const struct {
		const char *name;
		unsigned int flag;
	} flags[] = {
		{ "required", PAC_FIELD_REQUIRED }, { "in_header", PAC_FIELD_IN_HEADER },
		{ "saved", PAC_FIELD_SAVED },	    { "tunable", PAC_FIELD_TUNABLE },
		{ "dmt_only", PAC_FIELD_DMT_ONLY },
	};
	struct json_object *row = json_object_new_object(), *words = json_object_new_array();

	for (size_t i = 0; i < PAC_COUNTOF(flags); i++) {
		json_object_object_add(
			row, flags[i].name,
			json_object_new_boolean((field->flags & flags[i].flag) != 0));
	}
	for (size_t i = 0; field->choice != NULL && i < PAC_COUNTOF(field->choice->words); i++) {
		if (field->choice->words[i] != NULL) {
			json_object_array_add(words,
					      json_object_new_string(field->choice->words[i]));
		}
	}
	json_object_object_add(row, "words", words);
	json_object_object_add(row, "default", default_new(field));
	json_object_object_add(row, "min", json_object_new_uint64(field->min));
	json_object_object_add(row, "max", json_object_new_uint64(field->max));
	json_object_object_add(row, "unit", json_object_new_string(field->unit ?: ""));
	return row;
}

static struct json_object *
rows_add(struct json_object *rows, const struct pac_field *table)
{
	PAC_FOREACH_FIELD(field, table) {
		assert(!json_object_object_get_ex(rows, field->name, NULL));
		json_object_object_add(rows, field->name, row_new(field));
	}
	return rows;
}

int
main(void)
{
	struct json_object *tables = json_object_new_object();
	struct json_object *options = rows_add(json_object_new_object(), g_config_fields);

	json_object_object_add(tables, "options", rows_add(options, pac_option_fields));
	json_object_object_add(tables, "stats",
			       rows_add(json_object_new_object(), pac_stat_fields));
	json_object_object_add(tables, "progress",
			       rows_add(json_object_new_object(), pac_progress_fields));
	puts(json_object_to_json_string(tables));
	json_object_put(tables);
	return 0;
}
