/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_stack.h"
#include "vbdev_pac_nvme.h"

static int
description_append(void *ctx, const void *data, size_t size)
{
	struct vbdev_pac_description *description = ctx;
	char *text = realloc(description->text, description->length + size);

	if (text == NULL) {
		return -ENOMEM;
	}
	memcpy(text + description->length, data, size);
	description->text = text;
	description->length += size;
	return 0;
}

struct spdk_json_write_ctx *
vbdev_pac_description_begin(struct vbdev_pac_description *description)
{
	*description = (struct vbdev_pac_description){};
	return spdk_json_write_begin(description_append, description, 0);
}

bool
vbdev_pac_description_end(struct vbdev_pac_description *description, struct spdk_json_write_ctx *w)
{
	ssize_t count;

	if (spdk_json_write_end(w) != 0) {
		return false;
	}

	count = spdk_json_parse(description->text, description->length, NULL, 0, NULL, 0);
	description->values = count > 0 ? calloc(count, sizeof(*description->values)) : NULL;
	if (description->values == NULL) {
		return false;
	}
	description->count =
		spdk_json_parse(description->text, description->length, description->values, count,
				NULL, SPDK_JSON_PARSE_FLAG_DECODE_IN_PLACE);
	return description->count == count;
}

bool
vbdev_pac_description_load(struct vbdev_pac_description *description, struct spdk_bdev *bdev)
{
	struct spdk_json_write_ctx *w = vbdev_pac_description_begin(description);

	description->bdev = bdev;
	if (w == NULL) {
		return false;
	}
	spdk_json_write_object_begin(w);
	if (!vbdev_pac_nvme_is_leaving(bdev)) {
		spdk_bdev_dump_info_json(bdev, w);
	}
	spdk_json_write_object_end(w);
	return vbdev_pac_description_end(description, w);
}

void
vbdev_pac_description_free(struct vbdev_pac_description *description)
{
	free(description->values);
	free(description->text);
}

static bool
is_member(const struct spdk_json_val *key, const char *name)
{
	return key->type == SPDK_JSON_VAL_NAME && spdk_json_strequal(key, name);
}

struct spdk_json_val *
vbdev_pac_description_find(const struct vbdev_pac_description *description, const char *name)
{
	for (ssize_t i = 0; i + 1 < description->count; i++) {
		if (is_member(&description->values[i], name)) {
			return &description->values[i + 1];
		}
	}
	return NULL;
}

struct spdk_bdev *
vbdev_pac_description_bdev(struct spdk_json_val *val)
{
	char *name;

	if (val == NULL || val->type != SPDK_JSON_VAL_STRING) {
		return NULL;
	}
	/* The terminator overwrites the closing quote. */
	name = val->start;
	name[val->len] = '\0';
	return spdk_bdev_get_by_name(name);
}

struct spdk_bdev *
vbdev_pac_description_next_base(const struct vbdev_pac_description *description, ssize_t *cursor)
{
	while (*cursor + 1 < description->count) {
		struct spdk_json_val *key = &description->values[(*cursor)++];
		struct spdk_bdev *base;

		if (!is_member(key, "name") && !is_member(key, "base_bdev") &&
		    !is_member(key, "base_bdev_name")) {
			continue;
		}
		base = vbdev_pac_description_bdev(key + 1);
		if (base != NULL && base != description->bdev) {
			return base;
		}
	}
	return NULL;
}

bool
vbdev_pac_description_is_mirror(const struct vbdev_pac_description *raid)
{
	const struct spdk_json_val *level = vbdev_pac_description_find(raid, "raid_level");

	return level == NULL ||
	       !(spdk_json_strequal(level, "raid0") || spdk_json_strequal(level, "concat"));
}

/* SPDK has no API that returns the holder of a claim. */
struct spdk_bdev_module *
vbdev_pac_stack_claimer(struct spdk_bdev *bdev)
{
	struct spdk_bdev_module *module = NULL;
	const struct spdk_bdev_module_claim *claim;

	spdk_spin_lock(&bdev->internal.spinlock);
	switch (bdev->internal.claim_type) {
	case SPDK_BDEV_CLAIM_NONE:
	case SPDK_BDEV_CLAIM_READ_MANY_WRITE_NONE:
		break;
	case SPDK_BDEV_CLAIM_EXCL_WRITE:
		module = bdev->internal.claim.v1.module;
		break;
	default:
		/* A claim that ends during an examine stays in the list, without its module. */
		TAILQ_FOREACH(claim, &bdev->internal.claim.v2.claims, link) {
			module = module != NULL ? module : claim->module;
		}
	}
	spdk_spin_unlock(&bdev->internal.spinlock);
	return module;
}

bool
vbdev_pac_stack_is_held_by(const struct spdk_bdev *bdev, const struct spdk_bdev_module *module)
{
	enum spdk_bdev_claim_type type =
		__atomic_load_n(&bdev->internal.claim_type, __ATOMIC_RELAXED);

	if (module == NULL) {
		return type == SPDK_BDEV_CLAIM_NONE;
	}
	return type == SPDK_BDEV_CLAIM_EXCL_WRITE &&
	       __atomic_load_n(&bdev->internal.claim.v1.module, __ATOMIC_RELAXED) == module;
}
