/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* RPC parameters: reading them with errors that name the culprit, and writing them back. */

#ifndef SPDK_VBDEV_PAC_CONFIG_H
#define SPDK_VBDEV_PAC_CONFIG_H

#include "spdk/cpuset.h"
#include "spdk/json.h"
#include "spdk/notify.h"
#include "spdk/uuid.h"

#include "engine/pac.h"

/* A notification carries the volume's name. */
#define VBDEV_PAC_MAX_NAME_LENGTH (SPDK_NOTIFY_MAX_CTX_SIZE - 1)

/* The parameters of bdev_pac_create. Once the volume is open, key_name and the tuning change. */
struct vbdev_pac_config {
	char *name;
	char *base_names[PAC_DEVS]; /* NULL for PAC_DEV_META if there is one base */
	char *key_name;
	char *anchor;
	char *update_cpumask; /* NULL to let the module choose */
	bool wait_for_base;
	bool assume_durable;
	struct pac_options opts;
};

/* After a failure there is nothing to free. */
int vbdev_pac_config_decode(const struct spdk_json_val *params, struct vbdev_pac_config *config,
			    struct pac_error *err);

void vbdev_pac_config_free(struct vbdev_pac_config *config);

/* Whether SPDK's event framework runs the application, so that a thread can be given a core. */
bool vbdev_pac_has_reactors(void);

/* The cores that update_cpumask names. Fails if there are reactors, but not on all of them. */
int vbdev_pac_config_cpumask(const struct vbdev_pac_config *config, struct spdk_cpuset *cpumask,
			     struct pac_error *err);

/*
 * Write, as members of an open object, the parameters that are chosen anew at each open. Never
 * base_fenced or clients_restarted: they are true of one past owner, not of the next.
 */
void vbdev_pac_config_write(const struct vbdev_pac_config *config, struct spdk_json_write_ctx *w);

/* Write a field as a member of an open object. A NULL string and PAC_NEVER are left out. */
void vbdev_pac_write_field(struct spdk_json_write_ctx *w, const struct pac_field *field,
			   const void *owner);

/*
 * Like spdk_json_decode_object(), which cannot say what was wrong. The table's fields go into
 * owner. Unless opts is NULL, it takes those of the engine's options that have all of the flags.
 * The caller frees the strings, after a failure too.
 */
int vbdev_pac_params_decode(const struct spdk_json_val *params, const struct pac_field *table,
			    void *owner, struct pac_options *opts, unsigned int flags,
			    struct pac_error *err);

/* The name of the first member of params that gives this parameter, or NULL. */
const struct spdk_json_val *vbdev_pac_params_find(const struct spdk_json_val *params,
						  const char *name);

/* The parameters of the other calls. What was left out is zero. */
struct vbdev_pac_args {
	char *name;
	char *key_name;
	struct spdk_uuid uuid;
	uint64_t size_mib;
	uint32_t rate_mib;
	bool reencrypt;
	bool compact;
	bool base_fenced;
	bool clients_restarted;
	const struct spdk_json_val *params; /* valid until the RPC's handler returns */
};

#endif
