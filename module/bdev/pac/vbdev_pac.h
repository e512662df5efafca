/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Volumes, by name. Everything here belongs to the app thread. */

#ifndef SPDK_VBDEV_PAC_H
#define SPDK_VBDEV_PAC_H

#include "vbdev_pac_update.h"

struct vbdev_pac;

/* err is NULL on success. */
typedef void (*vbdev_pac_create_fn)(void *arg, const char *name, const struct pac_error *err);

/*
 * Takes ownership of the strings in config. done is called, perhaps before this returns, once the
 * bdev is usable or is waiting for a base, or once a failed create has been undone. With
 * in_background or offline, it is called as soon as the volume is listed.
 */
void vbdev_pac_create(struct vbdev_pac_config *config, vbdev_pac_create_fn done, void *arg);

/*
 * Open a waiting volume, reopen a stopped one, or admit the clients that are kept out. args has
 * key_name, anchor, base_fenced and clients_restarted. done may be called before this returns.
 */
void vbdev_pac_retry(struct vbdev_pac *pac, const struct vbdev_pac_args *args, pac_done_fn done,
		     void *arg);

/* done is called, perhaps before this returns, once the name, bases and anchor are free. */
void vbdev_pac_delete(struct vbdev_pac *pac, pac_done_fn done, void *arg);

/* Like vbdev_pac_delete(), but the volume stays listed, with its settings, until a retry. */
void vbdev_pac_take_offline(struct vbdev_pac *pac, pac_done_fn done, void *arg);

/*
 * Delete the volume, and erase its headers and its anchor record. stats come from a request that
 * has not been ended yet, and may be NULL if the volume is not open.
 */
void vbdev_pac_destroy(struct vbdev_pac *pac, const struct spdk_uuid *uuid,
		       const struct pac_stats *stats, pac_done_fn done, void *arg);

/* After a failure, only outcome->err is valid. */
typedef void (*vbdev_pac_header_fn)(void *arg, const struct vbdev_pac_request *outcome);

/*
 * Queue a header update, other than an upgrade, for an open volume.
 * Returns 0 and calls done later, or returns the code in err.
 */
int vbdev_pac_update_header(struct vbdev_pac *pac, enum pac_update_kind kind,
			    const struct vbdev_pac_args *args, vbdev_pac_header_fn done, void *arg,
			    struct pac_error *err);

/* The volume that these two functions return stays valid until the caller returns to SPDK. */
struct vbdev_pac *vbdev_pac_find(const char *name, struct pac_error *err);

/* Returns the first volume whose id is above *id, and updates *id. Ids rise with each create. */
struct vbdev_pac *vbdev_pac_next(uint64_t *id);

/* NULL if the volume takes requests. Otherwise its state, such as "waiting" or "refused". */
const char *vbdev_pac_get_phase(const struct vbdev_pac *pac);

/* Fails with PAC_E_NO_DEVICE unless the volume takes requests. */
int vbdev_pac_check_open(const struct vbdev_pac *pac, struct pac_error *err);

/* Keeps the volume open until vbdev_pac_request_end(), which must follow request->done. */
void vbdev_pac_request_start(struct vbdev_pac *pac, struct vbdev_pac_request *request);
void vbdev_pac_request_end(struct vbdev_pac *pac, const struct vbdev_pac_request *request);

#endif
