/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What lies above and below a bdev. The bdev layer does not know what a virtual bdev is made of,
 * but each one names its bases in its description. Descriptions belong to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_STACK_H
#define SPDK_VBDEV_PAC_STACK_H

#include "spdk/bdev_module.h"
#include "spdk/json.h"

/* How far down a stack of virtual bdevs is followed. */
#define VBDEV_PAC_MAX_STACK_DEPTH 16

#define VBDEV_PAC_FOREACH_BDEV(bdev) \
	for (struct spdk_bdev *bdev = spdk_bdev_first(); bdev != NULL; bdev = spdk_bdev_next(bdev))

/* A bdev's driver_specific object, parsed. */
struct vbdev_pac_description {
	struct spdk_bdev *bdev;
	char *text;
	size_t length;
	struct spdk_json_val *values;
	ssize_t count;
};

/* Fails only for lack of memory. The description must be freed, after a failure too. */
bool vbdev_pac_description_load(struct vbdev_pac_description *description, struct spdk_bdev *bdev);
/* To parse any other JSON, write it between these two calls. Either fails without memory. */
struct spdk_json_write_ctx *vbdev_pac_description_begin(struct vbdev_pac_description *description);
bool vbdev_pac_description_end(struct vbdev_pac_description *description,
			       struct spdk_json_write_ctx *w);
void vbdev_pac_description_free(struct vbdev_pac_description *description);

/* The value of the first member with this name, at any depth, or NULL. */
struct spdk_json_val *vbdev_pac_description_find(const struct vbdev_pac_description *description,
						 const char *name);

/* The bdev that a value of a description names, or NULL. The value may be NULL. */
struct spdk_bdev *vbdev_pac_description_bdev(struct spdk_json_val *val);

/* Each call gives one more of the bdev's bases, and the last gives NULL. *cursor starts at 0. */
struct spdk_bdev *vbdev_pac_description_next_base(const struct vbdev_pac_description *description,
						  ssize_t *cursor);

/* Needs a raid's description. Whether the raid can go on without one of its members. */
bool vbdev_pac_description_is_mirror(const struct vbdev_pac_description *raid);

/* The module that has claimed the bdev in order to write to it, or NULL. */
struct spdk_bdev_module *vbdev_pac_stack_claimer(struct spdk_bdev *bdev);

/*
 * Whether this module has an exclusive claim or, for NULL, whether there is no claim at all. It
 * takes no lock, so it suits the I/O path.
 */
bool vbdev_pac_stack_is_held_by(const struct spdk_bdev *bdev,
				const struct spdk_bdev_module *module);

#endif
