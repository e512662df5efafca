/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* pacctl key add, list and remove, and pacctl rekey. */

#include "commands.h"
#include "volume.h"

#include "crypto/key.h"

#define REMOVAL_UNFINISHED                                                                        \
	"a removed key is not revoked until the re-encryption ends, so repeat this command with " \
	"a key that stays"
#define REKEY_UNFINISHED                                                                           \
	"the re-encryption is unfinished, so repeat this command with the key that now opens the " \
	"volume"

static void
id_report(const char *name, const struct pac_key_id *id)
{
	char text[PAC_KEY_ID_TEXT_SIZE];

	pac_key_id_format(id, text);
	ctl_report_text(name, text);
}

static void
keys_report(const struct pac_info *info, const struct pac_key_id *subject)
{
	char texts[PAC_MAX_KEYS][PAC_KEY_ID_TEXT_SIZE];
	const char *lines[PAC_MAX_KEYS];

	for (uint32_t i = 0; i < info->key_count; i++) {
		pac_key_id_format(&info->key_ids[i], texts[i]);
		lines[i] = texts[i];
	}
	ctl_report_uuid(info->uuid);
	id_report("key_id", subject);
	ctl_report_lines("key_ids", lines, info->key_count);
}

/* The caller frees *key with pac_secret_free(), after a failure too. */
static int
key_load(const char *path, uint8_t **key, struct pac_error *err)
{
	*key = ctl_must(pac_secret_alloc(PAC_KEY_SIZE));
	return pac_process_guard(err) ?: pac_key_file_read(path, *key, err);
}

int
ctl_key_list(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix_peek peek;
	struct pac_header header;
	struct pac_info info;
	uint8_t *key;
	int rc = key_load(args->text[CTL_OPT_KEY_FILE], &key, err);

	rc = rc ?: ctl_volume_peek(&peek, &header, args, key, err);
	if (rc == 0) {
		pac_header_describe(&header, &info);
		rc = pac_key_get_id(key, info.uuid, &info.own_key_id, err);
	}
	if (rc == 0) {
		if (info.format < 2) {
			info.key_ids[0] = info.own_key_id;
		}
		keys_report(&info, &info.own_key_id);
		ctl_report_flag("reencrypting", info.reencrypting);
		ctl_report_number("ancestors", info.ancestors);
		ctl_report_snapshot(&peek.seal);
	}
	pac_secret_free(key, PAC_KEY_SIZE);
	return rc;
}

int
ctl_key_add(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_header_update update = { .kind = PAC_UPDATE_ADD_KEY };
	struct pac_posix volume = {};
	uint8_t *key;
	int rc = key_load(args->operand, &key, err);

	update.key = key;
	rc = rc ?: pac_key_check_random(key, err);
	rc = rc ?: pac_key_file_sync(args->operand, err);
	rc = rc ?: ctl_volume_start(&volume, args, &args->opts, err);
	rc = rc ?: pac_key_get_id(key, volume.info.uuid, &update.key_id, err);
	rc = rc ?: pac_posix_update_header(&volume, &update, err);
	if (rc == 0) {
		keys_report(&volume.info, &update.key_id);
	}
	rc = pac_posix_detach(&volume, rc, err);
	pac_secret_free(key, PAC_KEY_SIZE);
	return rc;
}

/* unfinished says what a failure means, and what to do. */
static int
reencryption_finish(struct pac_posix *volume, const char *unfinished, struct pac_error *err)
{
	struct pac_error cause;

	if (pac_posix_await_reencryption(volume, ctl_volume_watch, &cause) != 0) {
		return pac_error_set(err, cause.code, "%s: %s", unfinished, cause.message);
	}
	return 0;
}

/* First finish what an earlier command has left. A key that is not listed is an error even so. */
static int
reencryption_run(struct pac_posix *volume, struct pac_header_update *update, const char *unfinished,
		 struct pac_error *err)
{
	int rc = reencryption_finish(volume, unfinished, err);

	rc = rc ?: pac_posix_update_header(volume, update, err);
	return rc ?: reencryption_finish(volume, unfinished, err);
}

int
ctl_key_remove(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_header_update update = { .kind = PAC_UPDATE_REMOVE_KEY };
	const char *id = args->text[CTL_OPT_KEY_ID];
	struct pac_posix volume = {};
	uint8_t *key = NULL;
	int rc;

	if ((id == NULL) == (args->operand == NULL)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "name the key either by its FILE or with --key-id");
	}
	rc = id != NULL ? pac_key_id_parse(id, &update.key_id, err) :
			  key_load(args->operand, &key, err);
	rc = rc ?: ctl_volume_start(&volume, args, &args->opts, err);
	if (rc == 0 && key != NULL) {
		rc = pac_key_get_id(key, volume.info.uuid, &update.key_id, err);
	}
	pac_secret_free(key, PAC_KEY_SIZE);
	rc = rc ?: reencryption_run(&volume, &update, REMOVAL_UNFINISHED, err);
	if (rc == 0) {
		keys_report(&volume.info, &update.key_id);
	}
	return pac_posix_detach(&volume, rc, err);
}

int
ctl_rekey(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_header_update update = { .kind = PAC_UPDATE_REKEY, .reencrypt = true };
	struct pac_posix volume;
	int rc = ctl_volume_attach(&volume, args, true, err);

	update.key = volume.new_key ?: volume.key;
	rc = rc ?: ctl_volume_check_new_key(&volume, args, err);
	rc = rc ?: pac_posix_open(&volume, &volume.anchor, &args->opts, err);
	rc = rc ?: reencryption_run(&volume, &update, REKEY_UNFINISHED, err);
	if (rc == 0) {
		ctl_report_uuid(volume.info.uuid);
		id_report("key_id", &volume.info.own_key_id);
		ctl_report_number("ancestors", volume.info.ancestors);
	}
	return pac_posix_detach(&volume, rc, err);
}
