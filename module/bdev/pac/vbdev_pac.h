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
 * Takes over what config points to. done is called, perhaps before this returns, once the bdev
 * is usable or is waiting for a base, or once everything has been undone.
 */
void vbdev_pac_create(struct vbdev_pac_config *config, vbdev_pac_create_fn done, void *arg);

/*
 * Open a volume that waits, reopen one that has stopped, or let in clients that are kept out, with
 * the operator's statements in args. done is called, perhaps before this returns, with the outcome.
 */
void vbdev_pac_retry(struct vbdev_pac *pac, const struct vbdev_pac_args *args, pac_done_fn done,
		     void *arg);

/* done is called, perhaps before this returns, once the name, bases and anchor are free. */
void vbdev_pac_delete(struct vbdev_pac *pac, pac_done_fn done, void *arg);

/*
 * Like a delete, but the volume does not come back. stats are those of a request that has not been
 * ended yet, and may be NULL if the volume is not open.
 */
void vbdev_pac_destroy(struct vbdev_pac *pac, const struct spdk_uuid *uuid,
		       const struct pac_stats *stats, pac_done_fn done, void *arg);

/* Only err is valid in the outcome of a failure. */
typedef void (*vbdev_pac_header_fn)(void *arg, const struct vbdev_pac_request *outcome);

/*
 * Rekey an open volume if args has a key_name, or else grow it, after those that were asked for
 * earlier. Returns 0 and calls done later, or the code in err.
 */
int vbdev_pac_update_header(struct vbdev_pac *pac, const struct vbdev_pac_args *args,
		    vbdev_pac_header_fn done, void *arg, struct pac_error *err);

/* A volume found by these stays until the caller returns to SPDK. */
struct vbdev_pac *vbdev_pac_find(const char *name, struct pac_error *err);

/* Volumes have rising ids. Returns the first volume with one above *id, and updates *id. */
struct vbdev_pac *vbdev_pac_next(uint64_t *id);

const char *vbdev_pac_get_name(const struct vbdev_pac *pac);

/* NULL if the volume takes requests. Otherwise "waiting", "opening", "closing" or "failed". */
const char *vbdev_pac_get_phase(const struct vbdev_pac *pac);

/* Fails with PAC_E_NO_DEVICE unless the volume takes requests. */
int vbdev_pac_check_open(const struct vbdev_pac *pac, struct pac_error *err);

/* Why the last try did not open a waiting or a failed volume. Its code may be 0. */
const struct pac_error *vbdev_pac_get_error(const struct vbdev_pac *pac);

/* If the volume is open, see now whether the keyring still gives its key. */
void vbdev_pac_check_key(struct vbdev_pac *pac);

/* What the last such check found wrong. Its code may be 0. */
const struct pac_error *vbdev_pac_get_key_error(const struct vbdev_pac *pac);

const struct pac_tuning *vbdev_pac_get_tuning(const struct vbdev_pac *pac);

/* Whether a VBDEV_PAC_REQUEST_RECONFIG is outstanding, so that no other may start. */
bool vbdev_pac_is_reconfiguring(const struct vbdev_pac *pac);

/* The volume then stays open until vbdev_pac_request_end(), which follows request->done. */
void vbdev_pac_request_start(struct vbdev_pac *pac, struct vbdev_pac_request *request);
void vbdev_pac_request_end(struct vbdev_pac *pac, const struct vbdev_pac_request *request);

#endif
