/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The devices at the bottom of a base's stack, and whether a flush is known to reach them all.
 * Everything here belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_SURVEY_H
#define SPDK_VBDEV_PAC_SURVEY_H

#include "spdk/bdev_module.h"

#include "util/error.h"

enum vbdev_pac_medium_kind {
	VBDEV_PAC_MEDIUM_OTHER,
	VBDEV_PAC_MEDIUM_MEMORY,
	VBDEV_PAC_MEDIUM_FILE, /* or a block device of the kernel */
	VBDEV_PAC_MEDIUM_LOCAL_NVME,
	VBDEV_PAC_MEDIUM_REMOTE_NVME,
};

struct vbdev_pac_medium {
	/* Valid until the next poll. Use the uuid to recognise the medium later. */
	struct spdk_bdev *bdev;
	struct spdk_uuid uuid;
	enum vbdev_pac_medium_kind kind;
	/* The base is a partition or an lvol, so others may use the rest of the medium. */
	bool shared;
	/* The medium is a leg of a mirror. */
	bool mirrored;
	/* Only for a file. */
	char *path;
	/* Only for NVMe. See vbdev_pac_nvme_connection(); 0 while the namespace is gone. */
	uint64_t connection;
	bool multipath;
};

struct vbdev_pac_survey {
	struct vbdev_pac_medium *media;
	size_t count;
	/* A later survey may differ, because a member can leave or a controller can reconnect. */
	bool changeable;
	/* The one medium is a file that its bdev cannot flush, so the volume has to. */
	bool needs_sync;
	/* The base, or a file beneath it, takes no writes. */
	bool read_only;
	/* Why the base needs assume_durable. Its code is 0 if the base does not. */
	struct pac_error doubt;
};

/* Returns 0 or PAC_E_NO_MEMORY. The survey must be freed, after a failure too. */
int vbdev_pac_survey_make(struct vbdev_pac_survey *survey, struct spdk_bdev *base,
			  struct pac_error *err);
void vbdev_pac_survey_free(struct vbdev_pac_survey *survey);

/* Whether two surveys show the same media, each with the same connection. */
bool vbdev_pac_survey_equal(const struct vbdev_pac_survey *a, const struct vbdev_pac_survey *b);

/* Whether bdev_nvme completes this bdev's flushes without sending them. */
bool vbdev_pac_survey_nvme_drops_flush(struct spdk_bdev *bdev);

#endif
