/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Decoding RPC parameters, with errors that name the bad one, and writing them back as JSON. */

#ifndef SPDK_VBDEV_PAC_CONFIG_H
#define SPDK_VBDEV_PAC_CONFIG_H

#include "spdk/cpuset.h"
#include "spdk/json.h"
#include "spdk/notify.h"
#include "spdk/uuid.h"

#include "engine/pac.h"

/* SPDK's notifications must be able to carry the volume's name. */
#define VBDEV_PAC_MAX_NAME_LENGTH (SPDK_NOTIFY_MAX_CTX_SIZE - 1)

/* The parameters of bdev_pac_create. Once the volume is open, key_name and the tuning change. */
struct vbdev_pac_config {
	char *name;
	char *base_names[PAC_DEVS]; /* NULL for PAC_DEV_META if there is one base */
	char *key_name;
	char *other_key_name; /* to try if key_name does not open the volume, or NULL */
	char *anchor;
	/* The snapshot's anchor for opts.derive, and a clone's means to open that snapshot. */
	char *clone_of;
	char *revert_to;
	char *origin_key_name;
	char *update_cpumask; /* NULL to let the module choose */
	bool wait_for_base;
	bool in_background;
	bool offline;
	bool assume_durable;
	struct pac_options opts;
};

/* After a failure there is nothing to free. */
int vbdev_pac_config_decode(const struct spdk_json_val *params, struct vbdev_pac_config *config,
			    struct pac_error *err);

void vbdev_pac_config_free(struct vbdev_pac_config *config);

/* Make the next open an ordinary one, which neither clones nor reverts. */
void vbdev_pac_config_forget_origin(struct vbdev_pac_config *config);

/* Whether the open formats or clones, so that a new volume comes to depend on key_name. */
bool vbdev_pac_config_makes_volume(const struct vbdev_pac_config *config);

/* Whether SPDK's event framework runs the application, so that a thread can be given a core. */
bool vbdev_pac_has_reactors(void);

/* Parse update_cpumask. Fails if the application has reactors, but not on every named core. */
int vbdev_pac_config_cpumask(const struct vbdev_pac_config *config, struct spdk_cpuset *cpumask,
			     struct pac_error *err);

/*
 * Write the parameters that each open chooses anew, as members of an open JSON object. Leaves out
 * base_fenced and clients_restarted, which are statements about one past owner only.
 */
void vbdev_pac_config_write(const struct vbdev_pac_config *config, struct spdk_json_write_ctx *w);

/* Write a field as a member of an open object. A NULL string and PAC_NEVER are left out. */
void vbdev_pac_write_field(struct spdk_json_write_ctx *w, const struct pac_field *field,
			   const void *owner);

/*
 * Like spdk_json_decode_object(), but the error says what was wrong. The table's fields go into
 * owner. If opts is not NULL, engine options that have all of the given flags go into opts. The
 * caller frees the strings, after a failure too.
 */
int vbdev_pac_params_decode(const struct spdk_json_val *params, const struct pac_field *table,
			    void *owner, struct pac_options *opts, unsigned int flags,
			    struct pac_error *err);

/* The JSON key of the first member of params that has this name, or NULL. */
const struct spdk_json_val *vbdev_pac_params_find(const struct spdk_json_val *params,
						  const char *name);

/* The parameters of the RPCs other than bdev_pac_create. An omitted parameter is zero. */
struct vbdev_pac_args {
	char *name;
	char *key_name;
	char *key_id;
	char *anchor;
	char *snapshot_anchor;
	struct spdk_uuid uuid;
	uint64_t size_mib;
	uint32_t rate_mib;
	uint32_t timeout_ms;
	bool reencrypt;
	bool compact;
	bool base_fenced;
	bool clients_restarted;
	const struct spdk_json_val *params; /* valid until the RPC's handler returns */
};

#endif
