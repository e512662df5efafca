/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "plan.h"

#include <json-c/json.h>

#define KEY_NAME "key"

/* SPDK finds the sector size of a block device, but must be told a file's. */
#define FILE_SECTOR_SIZE 512

static void
add(struct json_object *object, const char *name, struct json_object *value)
{
	json_object_object_add(object, name, ctl_must(value));
}

/* Returns the call's parameters. */
static struct json_object *
call_add(struct json_object *calls, const char *method, const char *name)
{
	struct json_object *call = ctl_must(json_object_new_object());
	struct json_object *params = json_object_new_object();

	json_object_array_add(calls, call);
	add(call, "method", json_object_new_string(method));
	add(call, "params", params);
	add(params, "name", json_object_new_string(name));
	return params;
}

/* The bdev has the path as its name, which no volume can have, so messages name the disk. */
static void
base_add(struct json_object *calls, const char *path, const struct pac_options *opts)
{
	struct json_object *params = call_add(calls, "bdev_aio_create", path);
	struct stat file;

	add(params, "filename", json_object_new_string(path));
	add(params, "readonly", json_object_new_boolean(opts->read_only));
	add(params, "fallocate", json_object_new_boolean(opts->discard_passdown));
	if (stat(path, &file) == 0 && S_ISREG(file.st_mode)) {
		add(params, "block_size", json_object_new_int(FILE_SECTOR_SIZE));
	}
}

static struct json_object *
calls_make(const struct ctl_disk *disk)
{
	const struct pac_options *opts = &disk->args.opts;
	const char *const *text = disk->args.text;
	struct json_object *calls = ctl_must(json_object_new_array());
	struct json_object *params = call_add(calls, "keyring_pac_add_key", KEY_NAME);

	add(params, "kernel_key", json_object_new_string(disk->state.key.text));
	base_add(calls, text[CTL_OPT_BASE], opts);
	if (text[CTL_OPT_META] != NULL) {
		base_add(calls, text[CTL_OPT_META], opts);
	}
	params = call_add(calls, "bdev_pac_create", disk->state.name);
	add(params, "base_bdev_name", json_object_new_string(text[CTL_OPT_BASE]));
	if (text[CTL_OPT_META] != NULL) {
		add(params, "meta_bdev_name", json_object_new_string(text[CTL_OPT_META]));
	}
	add(params, "key_name", json_object_new_string(KEY_NAME));
	add(params, "anchor", json_object_new_string(text[CTL_OPT_ANCHOR]));
	add(params, "read_only", json_object_new_boolean(opts->read_only));
	add(params, "discard_passdown", json_object_new_boolean(opts->discard_passdown));
	add(params, "cache_mib", json_object_new_uint64(opts->tuning.cache_mib));
	add(params, "anchor_timeout_ms", json_object_new_uint64(opts->anchor_timeout_ms));
	add(params, "lease_ms", json_object_new_uint64(opts->lease_ms));
	return calls;
}

int
ctl_plan_write(const struct ctl_disk *disk, struct pac_error *err)
{
	struct json_object *plan = ctl_must(json_object_new_object());
	struct json_object *once = json_object_new_object();

	add(plan, "calls", calls_make(disk));
	add(plan, "once", once);
	/* A new device has no user who could remember a write that was lost. */
	add(once, "clients_restarted", json_object_new_boolean(true));
	/*
	 * Whoever last had this machine's TPM was this machine, even if its host name was another.
	 * An owner that still runs holds the anchor's lock.
	 */
	add(once, "base_fenced",
	    json_object_new_boolean(disk->args.opts.base_fenced || disk->tpm[0] != '\0'));
	return disk_state_write(&disk->state.plan, plan, err);
}
