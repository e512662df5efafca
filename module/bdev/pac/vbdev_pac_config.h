/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* RPC parameters: reading them with errors that name the culprit, and writing them back. */

#ifndef SPDK_VBDEV_PAC_CONFIG_H
#define SPDK_VBDEV_PAC_CONFIG_H

#include "spdk/cpuset.h"
#include "spdk/json.h"
#include "spdk/notify.h"

#include "engine/pac.h"

/* A notification carries the volume's name. */
#define VBDEV_PAC_MAX_NAME_LENGTH (SPDK_NOTIFY_MAX_CTX_SIZE - 1)

/* The parameters of bdev_pac_create. Only the tuning changes once the volume has opened. */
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

/* Write, as members of an open object, the parameters that are chosen anew at each open. */
void vbdev_pac_config_write(const struct vbdev_pac_config *config, struct spdk_json_write_ctx *w);

/* Read the parameters of bdev_pac_set_options over tuning. After a success the caller frees name.
 */
int vbdev_pac_tuning_decode(const struct spdk_json_val *params, struct pac_tuning *tuning,
			    char **name, struct pac_error *err);

/* Read the parameters of an RPC that takes only a name. The caller frees it; it may be NULL. */
int vbdev_pac_name_decode(const struct spdk_json_val *params, bool required, char **name,
			  struct pac_error *err);

#endif
