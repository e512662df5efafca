/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "sectors.h"

#include "report.h"

#include "crypto/key.h"
#include "util/util.h"

#include <blkid/blkid.h>
#include <sys/mman.h>
#include <unistd.h>

#define SMALL	      512
#define LARGE	      4096
#define GPT_SIGNATURE "EFI PART"

/* Partitioners begin at 1 MiB, which is this sector if sectors are large. */
#define LARGE_FIRST_SECTOR 256

/* A GPT's header is in the second sector. libblkid has to be told how large that is. */
static bool
has_gpt(const uint8_t *head, size_t length, size_t sector)
{
	return length >= 2 * sector &&
	       memcmp(head + sector, GPT_SIGNATURE, strlen(GPT_SIGNATURE)) == 0;
}

/* An MBR does not record its unit. Nearly all have small sectors, so large ones need proof. */
static uint32_t
mbr_sector_size(blkid_partlist list, const uint8_t *head, size_t length, uint64_t disk_size)
{
	const size_t small_start = LARGE_FIRST_SECTOR * SMALL;
	uint64_t first = UINT64_MAX, end = 0;

	for (int i = 0; i < blkid_partlist_numof_partitions(list); i++) {
		blkid_partition partition = blkid_partlist_get_partition(list, i);
		uint64_t start = blkid_partition_get_start(partition);

		first = PAC_MIN(first, start);
		end = PAC_MAX(end, start + blkid_partition_get_size(partition));
	}
	if (first == LARGE_FIRST_SECTOR && (disk_size == 0 || end * LARGE <= disk_size) &&
	    length >= 2 * small_start && pac_is_zero(head + small_start, small_start)) {
		return LARGE;
	}
	return SMALL;
}

static struct ctl_sectors
sectors_probe(blkid_probe probe, const uint8_t *head, size_t length, uint64_t disk_size)
{
	blkid_partlist list = blkid_probe_get_partitions(probe);
	const char *unit;

	if (list != NULL && blkid_partlist_numof_partitions(list) > 0 &&
	    strcmp(blkid_parttable_get_type(blkid_partlist_get_table(list)), "dos") == 0) {
		return (struct ctl_sectors){ mbr_sector_size(list, head, length, disk_size),
					     "MBR" };
	}
	if (has_gpt(head, length, SMALL) || has_gpt(head, length, LARGE)) {
		return (struct ctl_sectors){ has_gpt(head, length, SMALL) ? SMALL : LARGE, "GPT" };
	}
	/* A file system mounts only if the disk's sectors are no larger than its own unit. */
	if (blkid_do_probe(probe) == 0 &&
	    blkid_probe_lookup_value(probe, "BLOCK_SIZE", &unit, NULL) == 0 && atoi(unit) < LARGE) {
		return (struct ctl_sectors){ SMALL, "file system" };
	}
	return (struct ctl_sectors){};
}

/* libblkid reads only from a descriptor. The mapping locks the copy, like all other memory. */
int
ctl_sectors_detect(struct ctl_sectors *sectors, const uint8_t *head, size_t length,
		   uint64_t disk_size, struct pac_error *err)
{
	blkid_probe probe = ctl_must(blkid_new_probe());
	int fd = memfd_create("head", MFD_CLOEXEC), rc = 0;
	void *copy = MAP_FAILED;

	if (fd >= 0 && ftruncate(fd, length) == 0 && blkid_probe_set_device(probe, fd, 0, 0) == 0) {
		copy = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	}
	if (copy != MAP_FAILED) {
		memcpy(copy, head, length);
		*sectors = sectors_probe(probe, head, length, disk_size);
		pac_wipe(copy, length);
		munmap(copy, length);
	} else {
		rc = pac_error_from_errno(err, "look for partitions in", "the image");
	}
	blkid_free_probe(probe);
	close(fd);
	return rc;
}
