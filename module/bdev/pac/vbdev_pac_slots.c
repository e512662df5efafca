/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_slots.h"
#include "vbdev_pac_credentials.h"

#include "spdk/keyring.h"

struct search {
	const struct vbdev_pac *pac;
	const struct pac_key_id *id;
	char *name;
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

	if (search->name == NULL &&
	    vbdev_pac_slots_get_id(search->pac, key_name, &id, &ignored) == 0 &&
	    memcmp(&id, search->id, sizeof(id)) == 0) {
		search->name = strdup(key_name);
	}
}

static void
search_visit(void *ctx, struct spdk_key *key)
{
	search_try(ctx, spdk_key_get_name(key));
}

char *
vbdev_pac_slots_find_name(const struct vbdev_pac *pac, const struct pac_key_id *id)
{
	struct search search = { pac, id };

	search_try(&search, pac->config.key_name);
	spdk_keyring_for_each_key(NULL, &search, search_visit, 0);
	return search.name;
}

void
vbdev_pac_slots_write(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac,
		      const struct pac_info *info)
{
	char text[PAC_KEY_ID_TEXT_SIZE];

	spdk_json_write_array_begin(w);
	for (const struct pac_key_id *id = info->key_ids; id < info->key_ids + info->key_count;
	     id++) {
		char *name = vbdev_pac_slots_find_name(pac, id);

		pac_key_id_format(id, text);
		spdk_json_write_object_begin(w);
		spdk_json_write_named_string(w, "key_id", text);
		if (name != NULL) {
			spdk_json_write_named_string(w, "key_name", name);
		}
		spdk_json_write_named_bool(w, "in_use",
					   memcmp(id, &info->own_key_id, sizeof(*id)) == 0);
		spdk_json_write_object_end(w);
		free(name);
	}
	spdk_json_write_array_end(w);
}
