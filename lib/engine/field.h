/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Tables that describe options and statistics: a row for each field that users know by name. */

#ifndef PAC_FIELD_H
#define PAC_FIELD_H

#include "crypto/hash.h"
#include "engine/traffic.h"
#include "util/util.h"

/* The numeric types come first, up to PAC_FIELD_FRACTION. */
enum pac_field_type {
	PAC_FIELD_BOOL,
	PAC_FIELD_UINT32, /* also the enum of a choice */
	PAC_FIELD_UINT64,
	PAC_FIELD_FRACTION,
	PAC_FIELD_STRING,
	PAC_FIELD_UUID,
	PAC_FIELD_HASH,
	PAC_FIELD_HISTOGRAM,
};

enum pac_field_flags {
	PAC_FIELD_REQUIRED = 1 << 0,
	/* The header holds the value. A zero in the field means that the user left it out. */
	PAC_FIELD_IN_HEADER = 1 << 1,
	PAC_FIELD_SAVED = 1 << 2, /* a saved config includes the option */
	PAC_FIELD_TUNABLE = 1 << 3, /* the option can change while I/O runs */
	PAC_FIELD_DMT_ONLY = 1 << 4,
	PAC_FIELD_COUNTER = 1 << 5, /* a statistic that only rises; the others are gauges */
	/* The engine chooses the value. A zero in the field means that the user left it out. */
	PAC_FIELD_AUTOMATIC = 1 << 6,
};

/* A parameter that is one of a few words. Each word's index is its value in the enum. */
struct pac_choice {
	const char *parameter;
	const char *words[4];
};

/* A table of these ends with a row whose name is NULL. */
struct pac_field {
	const char *name;
	size_t offset;
	enum pac_field_type type;
	unsigned int flags;
	const char *description;
	double preset; /* an option's default */
	uint64_t min, max; /* an option's range, unless max is 0 */
	const char *unit; /* an option's; a statistic's name ends with its unit */
	const struct pac_choice *choice;
	const char *metric; /* replaces the name that pac_exporter would derive */
	uint64_t (*compute)(const void *owner); /* gives the value, in place of the field */
};

/* The row for a member of struct owner. The other arguments fill in the row, from flags on. */
/* clang-format off */
#define PAC_FIELD(label, owner, member, ...)							\
	{ .name = label, .offset = offsetof(struct owner, member),				\
	  .type = _Generic((struct owner){}.member, bool: PAC_FIELD_BOOL,			\
			   uint32_t: PAC_FIELD_UINT32, uint64_t: PAC_FIELD_UINT64,		\
			   double: PAC_FIELD_FRACTION, char *: PAC_FIELD_STRING,		\
			   uint8_t *: PAC_FIELD_UUID, struct pac_hash: PAC_FIELD_HASH,		\
			   struct pac_histogram: PAC_FIELD_HISTOGRAM),				\
	  __VA_ARGS__ }
/* clang-format on */

#define PAC_FOREACH_FIELD(field, table) \
	for (const struct pac_field *field = (table); field->name != NULL; field++)

/* Returns NULL if the table has no such row. */
static inline const struct pac_field *
pac_field_find(const struct pac_field *table, const char *name)
{
	PAC_FOREACH_FIELD(field, table) {
		if (strcmp(field->name, name) == 0) {
			return field;
		}
	}
	return NULL;
}

/* Get or set a boolean, a number or a choice. A long double holds any uint64_t exactly. */
static inline long double
pac_field_get(const struct pac_field *field, const void *owner)
{
	const void *at = (const char *)owner + field->offset;

	if (field->compute != NULL) {
		return field->compute(owner);
	} else if (field->type == PAC_FIELD_BOOL) {
		return *(const bool *)at;
	} else if (field->type == PAC_FIELD_UINT32) {
		return *(const uint32_t *)at;
	} else if (field->type == PAC_FIELD_UINT64) {
		return *(const uint64_t *)at;
	}
	assert(field->type == PAC_FIELD_FRACTION);
	return *(const double *)at;
}

static inline void
pac_field_set(const struct pac_field *field, void *owner, long double value)
{
	void *at = (char *)owner + field->offset;

	if (field->type == PAC_FIELD_BOOL) {
		*(bool *)at = value;
	} else if (field->type == PAC_FIELD_UINT32) {
		*(uint32_t *)at = value;
	} else if (field->type == PAC_FIELD_UINT64) {
		*(uint64_t *)at = value;
	} else {
		assert(field->type == PAC_FIELD_FRACTION);
		*(double *)at = value;
	}
}

#endif
