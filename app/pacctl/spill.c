/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "spill.h"

#include "report.h"
#include "util/table.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* O_TMPFILE would leave no name after a kill either, but NFS does not have it. */
int
ctl_spill_open(struct ctl_spill *spill, const char *folder, struct pac_error *err)
{
	char *path;
	int fd;

	ctl_must(asprintf(&path, "%s/.spill.XXXXXX", folder) >= 0 ? path : NULL);
	fd = mkostemp(path, O_CLOEXEC);
	if (fd >= 0) {
		unlink(path);
		*spill = (struct ctl_spill){ .file = { .path = folder, .fd = fd } };
	} else {
		pac_error_from_errno(err, "make a spill file in", folder);
	}
	free(path);
	return fd >= 0 ? 0 : err->code;
}

void
ctl_spill_set_sizes(struct ctl_spill *spill, const uint64_t blocks[PAC_DEVS])
{
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		spill->places[dev] =
			ctl_must(pac_table_alloc_sparse(blocks[dev], sizeof(*spill->places[dev])));
	}
}

void
ctl_spill_close(struct ctl_spill *spill)
{
	if (spill->file.path != NULL) {
		close(spill->file.fd);
	}
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		pac_table_free(spill->places[dev]);
	}
}

static int
spill_transfer(const struct ctl_spill *spill, bool write, uint64_t place, uint64_t count, void *buf,
	       struct pac_error *err)
{
	const struct iovec iov = { buf, count * PAC_BLOCK_SIZE };
	int rc = place + count > UINT32_MAX ? -EFBIG :
					      pac_posix_device_transfer(&spill->file, write, &iov,
									1, place * PAC_BLOCK_SIZE);

	if (rc == 0) {
		return 0;
	}
	return pac_error_set(err, PAC_E_IO,
			     "cannot %s the spill file in '%s': %s. That folder needs room for "
			     "the blocks that the volume overwrites meanwhile",
			     write ? "write" : "read", spill->file.path, strerror(-rc));
}

int
ctl_spill_keep(struct ctl_spill *spill, enum pac_dev dev, uint64_t block, uint32_t count, void *buf,
	       struct pac_error *err)
{
	int rc = spill_transfer(spill, true, spill->blocks, count, buf, err);

	for (uint32_t i = 0; i < count && rc == 0; i++) {
		spill->places[dev][block + i] = ++spill->blocks;
	}
	return rc;
}

int
ctl_spill_restore(const struct ctl_spill *spill, enum pac_dev dev, uint64_t block, uint32_t count,
		  void *buf, struct pac_error *err)
{
	int rc = 0;

	for (uint32_t i = 0; i < count && rc == 0; i++) {
		uint32_t place = spill->places[dev][block + i];

		if (place != 0) {
			rc = spill_transfer(spill, false, place - 1, 1,
					    (uint8_t *)buf + i * PAC_BLOCK_SIZE, err);
		}
	}
	return rc;
}
