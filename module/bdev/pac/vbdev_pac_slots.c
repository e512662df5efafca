/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_slots.h"
#include "vbdev_pac_credentials.h"

#include "spdk/keyring.h"

struct search {
	const struct vbdev_pac *pac;
	const struct pac_info *info;
	/* For each slot: the first key that was found to fit it, or NULL. */
	char *names[PAC_MAX_KEYS];
	uint32_t found;
};

int
vbdev_pac_slots_get_id(const struct vbdev_pac *pac, const char *key_name, struct pac_key_id *id,
		       struct pac_error *err)
{
	struct vbdev_pac_credentials *credentials = vbdev_pac_credentials_get_key(key_name, err);
	int rc = credentials != NULL ? pac_key_get_id(credentials->key, pac->info.uuid, id, err) :
				       err->code;

	vbdev_pac_credentials_free(credentials);
	return rc;
}

static void
search_try(struct search *search, const char *key_name)
{
	struct pac_error ignored;
	struct pac_key_id id;

	if (search->found == search->info->key_count ||
	    vbdev_pac_slots_get_id(search->pac, key_name, &id, &ignored) != 0) {
		return;
	}
	for (uint32_t i = 0; i < search->info->key_count; i++) {
		if (search->names[i] == NULL && pac_key_id_equal(&id, &search->info->key_ids[i])) {
			search->names[i] = strdup(key_name);
			search->found++;
		}
	}
}

static void
search_visit(void *ctx, struct spdk_key *key)
{
	search_try(ctx, spdk_key_get_name(key));
}

/* Each try reads a key on the reactor, so one pass serves all slots. The caller frees the names. */
static struct search
search_run(const struct vbdev_pac *pac, const struct pac_info *info)
{
	struct search search = { pac, info };

	search_try(&search, pac->config.key_name);
	spdk_keyring_for_each_key(NULL, &search, search_visit, 0);
	return search;
}

char *
vbdev_pac_slots_find_successor(const struct vbdev_pac *pac)
{
	const struct pac_info *info = &pac->info;
	struct search search = search_run(pac, info);
	char *successor = NULL;

	for (uint32_t i = 0; i < info->key_count; i++) {
		if (successor == NULL && !pac_key_id_equal(&info->key_ids[i], &info->own_key_id)) {
			successor = search.names[i];
		} else {
			free(search.names[i]);
		}
	}
	return successor;
}

void
vbdev_pac_slots_write(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac,
		      const struct pac_info *info)
{
	struct search search = search_run(pac, info);
	char text[PAC_KEY_ID_TEXT_SIZE];

	spdk_json_write_array_begin(w);
	for (uint32_t i = 0; i < info->key_count; i++) {
		const struct pac_key_id *id = &info->key_ids[i];
		char *name = search.names[i];

		pac_key_id_format(id, text);
		spdk_json_write_object_begin(w);
		spdk_json_write_named_string(w, "key_id", text);
		if (name != NULL) {
			spdk_json_write_named_string(w, "key_name", name);
		}
		spdk_json_write_named_bool(w, "in_use", pac_key_id_equal(id, &info->own_key_id));
		spdk_json_write_object_end(w);
		free(name);
	}
	spdk_json_write_array_end(w);
}
