/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_config.h"

#include "spdk/event.h"
#include "spdk/util.h"
#include "spdk/uuid.h"

/* How much of a wrong value an error shows. */
#define MAX_SHOWN_LENGTH 64

#define CONFIG(field, ...) PAC_FIELD(#field, vbdev_pac_config, field, __VA_ARGS__)
#define ESSENTIAL	   (PAC_FIELD_REQUIRED | PAC_FIELD_SAVED)

/* The parameters of bdev_pac_create that the engine never sees. pac_option_fields has the rest. */
static const struct pac_field g_config_fields[] = {
	CONFIG(name, ESSENTIAL, "the name of the new bdev"),
	PAC_FIELD("base_bdev_name", vbdev_pac_config, base_names[PAC_DEV_DATA], ESSENTIAL,
		  "the untrusted bdev that holds the data"),
	PAC_FIELD("meta_bdev_name", vbdev_pac_config, base_names[PAC_DEV_META], PAC_FIELD_SAVED,
		  "a second bdev, for everything but data"),
	CONFIG(key_name, ESSENTIAL, "a 256-bit key in SPDK's keyring"),
	CONFIG(other_key_name, 0, "a key to try if key_name does not open the volume"),
	CONFIG(anchor, ESSENTIAL, "the URI of the trusted store for seals"),
	CONFIG(clone_of, 0, "the anchor of a snapshot, whose copy becomes a new volume"),
	CONFIG(origin_key_name, 0, "the key that opens that snapshot"),
	CONFIG(revert_to, 0, "the anchor of a snapshot, whose copy becomes its volume again"),
	CONFIG(update_cpumask, PAC_FIELD_SAVED, "the cores on which the update thread may run"),
	CONFIG(assume_durable, PAC_FIELD_SAVED, "confirm that base writes survive a power loss"),
	CONFIG(wait_for_base, 0, "if a base is absent, return now and open when it appears"),
	CONFIG(in_background, 0, "return now, and keep the volume listed if it is refused"),
	CONFIG(offline, 0, "list the volume, and open it only for bdev_pac_retry"),
	{},
};

#define REFUSE(err, name, ...) pac_error_set_parameter(err, PAC_E_INVALID, name, __VA_ARGS__)

static int
refuse_value(const struct pac_field *field, const struct spdk_json_val *val, const char *expected,
	     struct pac_error *err)
{
	const char *quote = val->type == SPDK_JSON_VAL_STRING ? "\"" : "";
	const char *found = val->start;
	size_t length = val->len;

	if (val->type == SPDK_JSON_VAL_ARRAY_BEGIN || val->type == SPDK_JSON_VAL_OBJECT_BEGIN) {
		found = val->type == SPDK_JSON_VAL_ARRAY_BEGIN ? "an array" : "an object";
		length = strlen(found);
	} else if (length > MAX_SHOWN_LENGTH || memchr(found, '\0', length) != NULL) {
		quote = "";
		found = length > MAX_SHOWN_LENGTH ? "such a long value" : "text with a NUL in it";
		length = strlen(found);
	}
	return REFUSE(err, field->name, "%s must be %s, not %s%.*s%s", field->name, expected, quote,
		      (int)length, found, quote);
}

static int
decode_string(const struct pac_field *field, const struct spdk_json_val *val, char **text,
	      struct pac_error *err)
{
	if (val->len == 0 || spdk_json_decode_string(val, text) != 0) {
		return refuse_value(field, val, "a string that is not empty", err);
	}
	return 0;
}

static int
decode_choice(const struct pac_field *field, const struct spdk_json_val *val, void *owner,
	      struct pac_error *err)
{
	char *word = NULL;
	int rc = decode_string(field, val, &word, err);

	rc = rc ?: pac_choice_parse(field->choice, word, err);
	free(word);
	pac_field_set(field, owner, PAC_MAX(rc, 0));
	return PAC_MIN(rc, 0);
}

static int
decode_integer(const struct pac_field *field, const struct spdk_json_val *val, void *owner,
	       struct pac_error *err)
{
	uint64_t number;

	if (val->type != SPDK_JSON_VAL_NUMBER) {
		return refuse_value(field, val, "a number", err);
	}
	if (spdk_json_decode_uint64(val, &number) != 0 ||
	    (field->type == PAC_FIELD_UINT32 && number > UINT32_MAX)) {
		return refuse_value(field, val, "a whole number that is neither negative nor huge",
				    err);
	}
	if (number == 0 && (field->flags & (PAC_FIELD_IN_HEADER | PAC_FIELD_AUTOMATIC))) {
		return REFUSE(err, field->name, "%s cannot be 0: leave it out to get the default",
			      field->name);
	}
	pac_field_set(field, owner, number);
	return 0;
}

static int
decode_field(const struct pac_field *field, const struct spdk_json_val *val, void *owner,
	     struct pac_error *err)
{
	void *at = (char *)owner + field->offset;
	char text[MAX_SHOWN_LENGTH + 1];

	switch (field->type) {
	case PAC_FIELD_STRING:
		return decode_string(field, val, at, err);
	case PAC_FIELD_BOOL:
		if (spdk_json_decode_bool(val, at) != 0) {
			return refuse_value(field, val, "true or false", err);
		}
		return 0;
	case PAC_FIELD_UUID:
		SPDK_STATIC_ASSERT(sizeof(struct spdk_uuid) == PAC_UUID_SIZE, "Incorrect size");
		if (spdk_json_decode_uuid(val, at) != 0 || spdk_uuid_is_null(at)) {
			return refuse_value(
				field, val,
				"32 hex digits in groups of 8-4-4-4-12, at least one above zero",
				err);
		}
		return 0;
	case PAC_FIELD_FRACTION:
		/* SPDK has no decoder for a fraction. */
		if (val->type != SPDK_JSON_VAL_NUMBER || val->len > MAX_SHOWN_LENGTH) {
			return refuse_value(field, val, "a number from 0 to 1", err);
		}
		snprintf(text, sizeof(text), "%.*s", (int)val->len, (const char *)val->start);
		pac_field_set(field, owner, strtod(text, NULL));
		return 0;
	default:
		return field->choice != NULL ? decode_choice(field, val, owner, err) :
					       decode_integer(field, val, owner, err);
	}
}

/* Visits each member's name in an object, which may be NULL. The member's value is key + 1. */
#define FOREACH_MEMBER(key, object)                                                    \
	for (const struct spdk_json_val *key = (object) != NULL ? (object) + 1 : NULL; \
	     key != NULL && key->type != SPDK_JSON_VAL_OBJECT_END;                     \
	     key += 1 + spdk_json_val_len(key + 1))

const struct spdk_json_val *
vbdev_pac_params_find(const struct spdk_json_val *params, const char *name)
{
	FOREACH_MEMBER(key, params) {
		if (spdk_json_strequal(key, name)) {
			return key;
		}
	}
	return NULL;
}

static const struct pac_field *
field_find(const struct pac_field *table, const struct spdk_json_val *key)
{
	PAC_FOREACH_FIELD(field, table) {
		if (spdk_json_strequal(key, field->name)) {
			return field;
		}
	}
	return NULL;
}

static int
refuse_name(const struct spdk_json_val *key, struct pac_error *err)
{
	const struct pac_field *field =
		field_find(pac_option_fields, key) ?: field_find(g_config_fields, key);

	if (field == NULL) {
		return REFUSE(err, NULL, "there is no parameter '%.*s': check its spelling",
			      (int)key->len, (const char *)key->start);
	}
	return REFUSE(err, field->name, "this call does not take %s: %s does", field->name,
		      field->flags & PAC_FIELD_TUNABLE ? "bdev_pac_set_options" :
							 "bdev_pac_create");
}

int
vbdev_pac_params_decode(const struct spdk_json_val *params, const struct pac_field *table,
			void *owner, struct pac_options *opts, unsigned int flags,
			struct pac_error *err)
{
	if (params != NULL && params->type != SPDK_JSON_VAL_OBJECT_BEGIN) {
		return pac_error_set(err, PAC_E_INVALID, "params must be an object");
	}
	FOREACH_MEMBER(key, params) {
		const struct pac_field *own = field_find(table, key);
		const struct pac_field *field = own ?: field_find(pac_option_fields, key);

		if (own == NULL && (field == NULL || opts == NULL || (~field->flags & flags))) {
			return refuse_name(key, err);
		}
		if (vbdev_pac_params_find(params, field->name) != key) {
			return REFUSE(err, field->name, "%s is given twice", field->name);
		}
		if (decode_field(field, key + 1, own != NULL ? owner : opts, err) != 0) {
			return err->code;
		}
		if (field->flags & PAC_FIELD_DMT_ONLY) {
			opts->tuning.splay_given = true;
		}
	}
	PAC_FOREACH_FIELD(field, table) {
		if ((field->flags & PAC_FIELD_REQUIRED) &&
		    vbdev_pac_params_find(params, field->name) == NULL) {
			return REFUSE(err, field->name, "%s is required", field->name);
		}
	}
	return 0;
}

bool
vbdev_pac_has_reactors(void)
{
	return spdk_cpuset_count(spdk_app_get_core_mask()) > 0;
}

int
vbdev_pac_config_cpumask(const struct vbdev_pac_config *config, struct spdk_cpuset *cpumask,
			 struct pac_error *err)
{
	struct spdk_cpuset cores, usable;

	if (spdk_cpuset_parse(cpumask, config->update_cpumask) != 0) {
		return REFUSE(err, "update_cpumask",
			      "update_cpumask must be a mask such as 0x6 or a list such as "
			      "[1,2], not \"%s\"",
			      config->update_cpumask);
	}
	if (!vbdev_pac_has_reactors()) {
		return 0;
	}
	spdk_cpuset_copy(&cores, spdk_app_get_core_mask());
	spdk_cpuset_copy(&usable, cpumask);
	spdk_cpuset_and(&usable, &cores);
	if (spdk_cpuset_count(cpumask) == 0 || !spdk_cpuset_equal(&usable, cpumask)) {
		return REFUSE(err, "update_cpumask",
			      "update_cpumask must name one or more of this application's "
			      "cores, 0x%s, and no others, not \"%s\"",
			      spdk_cpuset_fmt(&cores), config->update_cpumask);
	}
	return 0;
}

/* The first parameter that a clone or a revert cannot take, or NULL. */
static const char *
origin_find_clash(const struct vbdev_pac_config *config)
{
	if (config->clone_of != NULL && config->revert_to != NULL) {
		return "revert_to";
	}
	if (config->opts.format) {
		return "format";
	}
	if (config->clone_of != NULL && config->other_key_name != NULL) {
		return "other_key_name";
	}
	return config->opts.read_only ? "read_only" : NULL;
}

static int
origin_check(const struct vbdev_pac_config *config, struct pac_error *err)
{
	const char *snapshot = config->clone_of ?: config->revert_to;
	const char *name = config->clone_of != NULL ? "clone_of" : "revert_to";
	const char *clash = origin_find_clash(config);

	if ((config->clone_of == NULL) != (config->origin_key_name == NULL)) {
		return REFUSE(err, "origin_key_name",
			      "clone_of and origin_key_name go together: origin_key_name opens the "
			      "snapshot, and key_name is the clone's own key");
	}
	if (snapshot != NULL && clash != NULL) {
		return REFUSE(err, clash, "%s and %s exclude each other: leave one out", name,
			      clash);
	}
	if (snapshot != NULL && strcmp(snapshot, config->anchor) == 0) {
		return REFUSE(err, "anchor",
			      "anchor must differ from %s, because a snapshot's anchor never "
			      "changes: give the volume an anchor of its own",
			      name);
	}
	return 0;
}

static int
config_check(const struct vbdev_pac_config *config, struct pac_error *err)
{
	const char *data = config->base_names[PAC_DEV_DATA];
	const char *meta = config->base_names[PAC_DEV_META];
	struct spdk_cpuset cpumask;

	if (strlen(config->name) > VBDEV_PAC_MAX_NAME_LENGTH) {
		return REFUSE(err, "name", "name must be at most %d bytes long",
			      VBDEV_PAC_MAX_NAME_LENGTH);
	}
	if (strcmp(config->name, data) == 0 || (meta != NULL && strcmp(config->name, meta) == 0)) {
		return pac_error_set_parameter(
			err, PAC_E_CONFLICT, "name",
			"'%s' is the name of a base: choose another name for the volume",
			config->name);
	}
	if (meta != NULL && strcmp(data, meta) == 0) {
		return REFUSE(err, "meta_bdev_name",
			      "meta_bdev_name must differ from base_bdev_name: leave it out "
			      "to keep everything on one base");
	}
	/* A saved mask may name a core that is gone. That refuses the volume, not the config. */
	if (config->update_cpumask != NULL && !config->in_background &&
	    vbdev_pac_config_cpumask(config, &cpumask, err)) {
		return err->code;
	}
	return origin_check(config, err) ?: pac_options_check(&config->opts, err);
}

int
vbdev_pac_config_decode(const struct spdk_json_val *params, struct vbdev_pac_config *config,
			struct pac_error *err)
{
	memset(config, 0, sizeof(*config));
	pac_options_init(&config->opts);
	if (vbdev_pac_params_decode(params, g_config_fields, config, &config->opts, 0, err) ||
	    config_check(config, err)) {
		vbdev_pac_config_free(config);
		return err->code;
	}
	if (config->clone_of != NULL) {
		config->opts.derive = PAC_DERIVE_CLONE;
	} else if (config->revert_to != NULL) {
		config->opts.derive = PAC_DERIVE_REVERT;
	}
	return 0;
}

void
vbdev_pac_config_forget_origin(struct vbdev_pac_config *config)
{
	free(config->clone_of);
	free(config->revert_to);
	free(config->origin_key_name);
	config->clone_of = config->revert_to = config->origin_key_name = NULL;
	config->opts.derive = PAC_DERIVE_NONE;
}

bool
vbdev_pac_config_makes_volume(const struct vbdev_pac_config *config)
{
	return config->opts.format || config->clone_of != NULL;
}

void
vbdev_pac_config_free(struct vbdev_pac_config *config)
{
	PAC_FOREACH_FIELD(field, g_config_fields) {
		if (field->type == PAC_FIELD_STRING) {
			free(*(char **)((char *)config + field->offset));
		}
	}
}

void
vbdev_pac_write_field(struct spdk_json_write_ctx *w, const struct pac_field *field,
		      const void *owner)
{
	const void *at = (const char *)owner + field->offset;
	char text[2 * PAC_HASH_SIZE + 1];

	if (field->choice != NULL) {
		spdk_json_write_named_string(w, field->name,
					     field->choice->words[*(const uint32_t *)at]);
	} else if (field->type == PAC_FIELD_STRING) {
		if (*(char *const *)at != NULL) {
			spdk_json_write_named_string(w, field->name, *(char *const *)at);
		}
	} else if (field->type == PAC_FIELD_UUID) {
		spdk_json_write_named_uuid(w, field->name, at);
	} else if (field->type == PAC_FIELD_HASH) {
		/* SPDK's own writer uses capitals. */
		for (int i = 0; i < PAC_HASH_SIZE; i++) {
			snprintf(&text[2 * i], 3, "%02x", ((const uint8_t *)at)[i]);
		}
		spdk_json_write_named_string(w, field->name, text);
	} else if (field->type == PAC_FIELD_BOOL) {
		spdk_json_write_named_bool(w, field->name, *(const bool *)at);
	} else if (field->type == PAC_FIELD_FRACTION) {
		spdk_json_write_name(w, field->name);
		spdk_json_write_val_raw(w, text,
					snprintf(text, sizeof(text), "%.15g", *(const double *)at));
	} else if (pac_field_get(field, owner) != PAC_NEVER) {
		spdk_json_write_named_uint64(w, field->name, pac_field_get(field, owner));
	}
}

static void
write_saved(struct spdk_json_write_ctx *w, const struct pac_field *table, const void *owner,
	    bool dmt)
{
	PAC_FOREACH_FIELD(field, table) {
		if ((field->flags & PAC_FIELD_SAVED) &&
		    (dmt || !(field->flags & PAC_FIELD_DMT_ONLY)) &&
		    (!(field->flags & PAC_FIELD_AUTOMATIC) || pac_field_get(field, owner) != 0)) {
			vbdev_pac_write_field(w, field, owner);
		}
	}
}

void
vbdev_pac_config_write(const struct vbdev_pac_config *config, struct spdk_json_write_ctx *w)
{
	write_saved(w, g_config_fields, config, false);
	write_saved(w, pac_option_fields, &config->opts, config->opts.tuning.splay_given);
}
