/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "control.h"

#include "commands.h"

#include <fcntl.h>
#include <json-c/json.h>
#include <stdio.h>
#include <unistd.h>

static int
control_call(const char *mountpoint, unsigned long request, void *arg, struct pac_error *err)
{
	int fd = open(mountpoint, O_RDONLY | O_DIRECTORY), rc = 0;

	if (fd < 0 && errno == ENOTCONN) {
		return pac_error_set(err, PAC_E_NO_DEVICE,
				     "the process that served %s has died: run pacfs mount again",
				     mountpoint);
	}
	if (fd < 0) {
		return pac_error_from_errno(err, "open", mountpoint);
	}
	if (ioctl(fd, request, arg) != 0) {
		rc = errno == ENOTTY || errno == ENOSYS ?
			     pac_error_set(err, PAC_E_NO_DEVICE, "pacfs is not mounted on %s",
					   mountpoint) :
			     pac_error_from_errno(err, "control", mountpoint);
	}
	close(fd);
	return rc;
}

bool
cli_is_in_pacfs(const char *directory)
{
	struct pacfs_status status;
	struct pac_error err;

	return control_call(directory, CLI_IOCTL_STATUS, &status, &err) == 0;
}

static void
field_add(struct json_object *object, const struct pac_field *field, const void *owner)
{
	long double number = pac_field_get(field, owner);
	struct json_object *value;
	char text[32];

	if (field->choice != NULL) {
		value = json_object_new_string(
			field->choice->words[(size_t)number % PAC_COUNTOF(field->choice->words)] ?:
				"");
	} else if (field->type == PAC_FIELD_BOOL) {
		value = json_object_new_boolean(number != 0);
	} else if (field->type == PAC_FIELD_FRACTION) {
		snprintf(text, sizeof(text), "%Lg", number);
		value = json_object_new_double_s(number, text);
	} else {
		value = json_object_new_uint64(number);
	}
	json_object_object_add(object, field->name, value);
}

int
cli_status(const struct cli_args *args, struct pac_error *err)
{
	static const char *const tunable[] = { "cache_mib", "seal_interval_ms", "splay_window",
					       "splay_probability" };
	struct pacfs_status status;
	struct pac_options opts = {};
	struct json_object *object;

	if (control_call(args->mountpoint, CLI_IOCTL_STATUS, &status, err) != 0) {
		return err->code;
	}
	object = json_object_new_object();
	opts.tuning = status.tuning;
	for (size_t i = 0; i < PAC_COUNTOF(tunable); i++) {
		field_add(object, pac_field_find(pac_option_fields, tunable[i]), &opts);
	}
	PAC_FOREACH_FIELD(field, pacfs_status_fields) {
		field_add(object, field, &status);
	}
	puts(json_object_to_json_string_ext(object,
					    JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED));
	json_object_put(object);
	return 0;
}

int
cli_tune(const struct cli_args *args, struct pac_error *err)
{
	struct pacfs_status status;
	struct pac_options opts;

	if (control_call(args->mountpoint, CLI_IOCTL_STATUS, &status, err) != 0) {
		return err->code;
	}
	pac_options_init(&opts);
	opts.tuning = status.tuning;
	opts.tree = status.tree == PAC_TREE_BALANCED ? PAC_TREE_BALANCED : PAC_TREE_DMT;
	return cli_args_apply(args, &opts, err) ?:
		       control_call(args->mountpoint, CLI_IOCTL_TUNE, &opts.tuning, err);
}
