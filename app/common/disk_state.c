/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "disk_state.h"

#include <fnmatch.h>
#include <ftw.h>
#include <json-c/json.h>
#include <keyutils.h>
#include <stdio.h>
#include <sys/stat.h>

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

#define PATH_SET(path, ...) snprintf((path).text, sizeof((path).text), __VA_ARGS__)

int
disk_state_init(struct disk_state *state, const char *name, struct pac_error *err)
{
	if (strlen(name) > DISK_NAME_MAX ||
	    fnmatch("[" ALPHANUMERIC "]*([" ALPHANUMERIC "_.-])", name, FNM_EXTMATCH) != 0) {
		return pac_error_set(err, PAC_E_INVALID,
				     "'%.100s' cannot name a volume: use up to %d ASCII letters, "
				     "digits, '_', '.' and '-', and begin with a letter or a digit",
				     name, DISK_NAME_MAX);
	}
	if (fnmatch("*-part+([0-9])", name, FNM_EXTMATCH) == 0) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"'%s' cannot name a volume, because partitions have such names", name);
	}
	state->name = name;
	PATH_SET(state->link, DISK_LINKS "/%s", name);
	PATH_SET(state->service, DISK_RUN "/%s", name);
	PATH_SET(state->socket, DISK_RUN "/%s/rpc.sock", name);
	PATH_SET(state->key, "pac_disk:%s", name);
	PATH_SET(state->folder, DISK_RUN "/.%s", name);
	PATH_SET(state->plan, DISK_RUN "/.%s/plan", name);
	PATH_SET(state->served, DISK_RUN "/.%s/served", name);
	PATH_SET(state->outcome, DISK_RUN "/.%s/outcome", name);
	PATH_SET(state->anchor, DISK_RUN "/.%s/anchor", name);
	return 0;
}

int
disk_state_create(const struct disk_state *state, const uint8_t key[PAC_KEY_SIZE],
		  struct pac_error *err)
{
	disk_state_remove(state);
	if (mkdir(state->folder.text, 0700) != 0) {
		return pac_error_from_errno(err, "create", state->folder.text);
	}
	if (add_key("user", state->key.text, key, PAC_KEY_SIZE, KEY_SPEC_USER_KEYRING) < 0) {
		return pac_error_set(err, PAC_E_NO_KEY,
				     "the kernel's keyring does not take the key: %s",
				     strerror(errno));
	}
	return 0;
}

void
disk_state_drop_key(const struct disk_state *state)
{
	long key = keyctl_search(KEY_SPEC_USER_KEYRING, "user", state->key.text, 0);

	if (key >= 0) {
		keyctl_unlink(key, KEY_SPEC_USER_KEYRING);
	}
}

static int
entry_remove(const char *path, const struct stat *file, int type, struct FTW *walk)
{
	return remove(path);
}

void
disk_state_remove(const struct disk_state *state)
{
	disk_state_drop_key(state);
	nftw(state->folder.text, entry_remove, 1, FTW_DEPTH | FTW_PHYS);
}

int
disk_state_write(const struct disk_path *path, struct json_object *value, struct pac_error *err)
{
	char next[sizeof(path->text) + sizeof(".new")];
	int rc = 0;

	snprintf(next, sizeof(next), "%s.new", path->text);
	if (json_object_to_file(next, value) != 0 || rename(next, path->text) != 0) {
		rc = pac_error_from_errno(err, "write", path->text);
	}
	json_object_put(value);
	return rc;
}

void
disk_state_set_outcome(const struct disk_state *state, const struct pac_error *outcome)
{
	struct json_object *value = json_object_new_object();

	if (value != NULL) {
		json_object_object_add(value, "code", json_object_new_int(outcome->code));
		json_object_object_add(value, "message", json_object_new_string(outcome->message));
		disk_state_write(&state->outcome, value, &(struct pac_error){});
	}
}

bool
disk_state_get_outcome(const struct disk_state *state, struct pac_error *outcome)
{
	struct json_object *value = json_object_from_file(state->outcome.text);

	if (value == NULL) {
		return false;
	}
	pac_error_set(outcome, json_object_get_int(json_object_object_get(value, "code")), "%s",
		      json_object_get_string(json_object_object_get(value, "message")) ?: "");
	json_object_put(value);
	return true;
}
