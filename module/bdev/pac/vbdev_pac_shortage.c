/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_shortage.h"

/* A disk needs them only for the pieces of a split I/O, and takes those at once. */
#define AMPLE_FOR_MEDIUM 256
/* A virtual bdev may ask later, as a thin lvol does after it has allocated a cluster. */
#define AMPLE_FOR_STACK 4096

/* A medium of an unknown kind may be virtual, as a volume is. */
static bool
is_medium(const struct spdk_bdev *bdev, const struct vbdev_pac_survey *survey)
{
	return survey->media[0].bdev == bdev && survey->media[0].kind != VBDEV_PAC_MEDIUM_OTHER;
}

int
vbdev_pac_shortage_init(struct vbdev_pac_shortage *shortage, const struct spdk_bdev *base,
			const struct vbdev_pac_survey *survey, struct pac_error *err)
{
	char name[SPDK_MAX_MEMPOOL_NAME_LEN];

	shortage->ample = is_medium(base, survey) ? AMPLE_FOR_MEDIUM : AMPLE_FOR_STACK;
	/* The bdev layer has no call that tells how many are free. */
	snprintf(name, sizeof(name), "bdev_io_%d", getpid());
	shortage->pool = spdk_mempool_lookup(name);
	if (shortage->pool == NULL) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"base '%s' cannot be used, because this SPDK has no pool named "
			"'%s': build with a version that bdev_pac supports",
			spdk_bdev_get_name(base), name);
	}
	return 0;
}

uint32_t
vbdev_pac_shortage_cost(const struct spdk_bdev *base, uint64_t sector, uint64_t count)
{
	uint64_t boundary = base->split_on_optimal_io_boundary ? base->optimal_io_boundary : 0;
	uint32_t pieces = 1;

	if (boundary != 0) {
		pieces += (sector % boundary + count - 1) / boundary;
	}
	if (base->max_rw_size != 0) {
		pieces += (count - 1) / base->max_rw_size;
	}
	return pieces > 1 ? 1 + pieces : 1;
}
