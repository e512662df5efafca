/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Options as the command-line tools are given them. */

#include "engine/options.h"

#include <ctype.h>
#include <inttypes.h>

const struct pac_field *
pac_option_of_flag(const char *flag)
{
	char name[32] = "";

	for (size_t i = 0; i < sizeof(name) - 1 && flag[i] != '\0'; i++) {
		name[i] = flag[i] == '-' ? '_' : flag[i];
	}
	return pac_field_find(pac_option_fields, name);
}

static int
number_parse(struct pac_options *opts, const struct pac_field *field, const char *flag,
	     const char *text, struct pac_error *err)
{
	char *end;
	uintmax_t value = strtoumax(text, &end, 10);

	if (!isdigit((unsigned char)text[0]) || *end != '\0') {
		return pac_error_set_parameter(
			err, PAC_E_INVALID, field->name,
			"--%s needs a whole number, without a unit, not '%s'", flag, text);
	}
	/* The engine would take a zero for an option that was left out. */
	if (value > UINT32_MAX || (value == 0 && (field->flags & PAC_FIELD_IN_HEADER))) {
		return pac_error_set_parameter(err, PAC_E_INVALID, field->name,
					       "--%s cannot be as %s as %s", flag,
					       value == 0 ? "small" : "large", text);
	}
	pac_field_set(field, opts, value);
	return 0;
}

static int
fraction_parse(struct pac_options *opts, const struct pac_field *field, const char *flag,
	       const char *text, struct pac_error *err)
{
	char *end;
	double value = strtod(text, &end);

	if (end == text || *end != '\0') {
		return pac_error_set_parameter(err, PAC_E_INVALID, field->name,
					       "--%s needs a number such as 0.01, not '%s'", flag,
					       text);
	}
	pac_field_set(field, opts, value);
	return 0;
}

int
pac_option_parse(struct pac_options *opts, const struct pac_field *field, const char *flag,
		 const char *text, struct pac_error *err)
{
	const struct pac_choice truths = { field->name, { "false", "true" } };
	int value;

	if (field->type == PAC_FIELD_FRACTION) {
		return fraction_parse(opts, field, flag, text, err);
	}
	if (field->type != PAC_FIELD_BOOL && field->choice == NULL) {
		return number_parse(opts, field, flag, text, err);
	}
	value = pac_choice_parse(field->choice ?: &truths, text ?: "true", err);
	pac_field_set(field, opts, PAC_MAX(value, 0));
	return PAC_MIN(value, 0);
}
