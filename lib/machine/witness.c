/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Witnesses as mapped files. A store to one is in the kernel's memory at once, so it outlives the
 * process at no cost.
 */

#include "machine/machine.h"

#include "crypto/hash.h"
#include "util/util.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define BOOT_ID_LENGTH 36
#define LOCKS_NAME     "locks"
#define ID_NAME	       "id"

struct location {
	char folder[PATH_MAX];
	bool is_default;
	int folder_fd;
	char name[2 * PAC_OWNER_SIZE + sizeof(".") + BOOT_ID_LENGTH];
};

static int
folder_fail(const struct location *at, const char *cause, struct pac_error *err)
{
	return pac_error_set(err, PAC_E_INVALID,
			     "the folder '%s' cannot hold the volume's witness: %s; set "
			     "PAC_RUNTIME_DIR to a folder in memory that only this user can write",
			     at->folder, cause);
}

static int
boot_id_read(char id[BOOT_ID_LENGTH + 1], struct pac_error *err)
{
	int fd = open(PAC_BOOT_ID_PATH, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, id, BOOT_ID_LENGTH);

	id[BOOT_ID_LENGTH] = '\0';
	if (length != BOOT_ID_LENGTH) {
		pac_error_set(err, PAC_E_INVALID, "cannot read " PAC_BOOT_ID_PATH ": %s",
			      strerror(errno));
	}
	if (fd >= 0) {
		close(fd);
	}
	return length == BOOT_ID_LENGTH ? 0 : err->code;
}

/*
 * The name has the boot's id, so that a folder on a disk does no harm: after a power loss, what it
 * has kept of a witness is out of date.
 */
static int
name_make(struct location *at, const uint8_t owner[PAC_OWNER_SIZE], struct pac_error *err)
{
	char *end = &at->name[0];

	for (int i = 0; i < PAC_OWNER_SIZE; i++) {
		end += sprintf(end, "%02x", owner[i]);
	}
	*end++ = '.';
	return boot_id_read(end, err);
}

/* Makes the folder if it is missing. After a success the caller closes folder_fd. */
static int
folder_open(struct location *at, struct pac_error *err)
{
	const char *given = getenv("PAC_RUNTIME_DIR");
	int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	struct stat status;

	at->is_default = given == NULL || given[0] == '\0';
	if (!at->is_default) {
		snprintf(at->folder, sizeof(at->folder), "%s", given);
	} else if (geteuid() == 0) {
		strcpy(at->folder, "/run/bdev_pac");
	} else {
		/* Any user can create this name, so do not follow a symbolic link there. */
		sprintf(at->folder, "/dev/shm/bdev_pac-%u", geteuid());
		flags |= O_NOFOLLOW;
	}
	if (mkdir(at->folder, 0700) != 0 && errno != EEXIST) {
		return folder_fail(at, strerror(errno), err);
	}
	at->folder_fd = open(at->folder, flags);
	if (at->folder_fd < 0) {
		return folder_fail(at, strerror(errno), err);
	}
	if (fstat(at->folder_fd, &status) != 0 || status.st_uid != geteuid() ||
	    status.st_mode & (S_IWGRP | S_IWOTH)) {
		close(at->folder_fd);
		return folder_fail(at, "another user can change it", err);
	}
	return 0;
}

static int
location_open(struct location *at, const uint8_t owner[PAC_OWNER_SIZE], struct pac_error *err)
{
	return name_make(at, owner, err) != 0 ? err->code : folder_open(at, err);
}

int
pac_machine_open_locks(struct pac_error *err)
{
	struct location at;
	int fd;

	if (folder_open(&at, err) != 0) {
		return err->code;
	}
	fd = openat(at.folder_fd, LOCKS_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0) {
		fd = folder_fail(&at, strerror(errno), err);
	}
	close(at.folder_fd);
	return fd;
}

/* The id is a random number in a link's text, so that it appears whole and only once. */
static int
folder_identify(const struct location *at, uint64_t *id, struct pac_error *err)
{
	char text[2 * sizeof(*id) + 1];

	if (getentropy(id, sizeof(*id)) != 0) {
		return folder_fail(at, strerror(errno), err);
	}
	sprintf(text, "%016" PRIx64, *id);
	if ((symlinkat(text, at->folder_fd, ID_NAME) != 0 && errno != EEXIST) ||
	    readlinkat(at->folder_fd, ID_NAME, text, sizeof(text) - 1) < 0) {
		return folder_fail(at, strerror(errno), err);
	}
	*id = strtoull(text, NULL, 16);
	return 0;
}

/*
 * By naming a folder in PAC_RUNTIME_DIR, the operator promises that the folder lasts as long as any
 * local client. All such folders have the id 0.
 */
static int
witness_locate(struct pac_witness_home *home, struct pac_error *err)
{
	char boot_id[BOOT_ID_LENGTH + 1];
	struct location at;
	struct pac_hash hash;
	int rc;

	if (boot_id_read(boot_id, err) != 0 || folder_open(&at, err) != 0) {
		return err->code;
	}
	pac_sha256(boot_id, BOOT_ID_LENGTH, &hash);
	memcpy(&home->boot, &hash, sizeof(home->boot));
	home->folder = 0;
	rc = at.is_default ? folder_identify(&at, &home->folder, err) : 0;
	close(at.folder_fd);
	return rc;
}

static int
witness_read(const uint8_t owner[PAC_OWNER_SIZE], struct pac_witness *witness,
	     struct pac_error *err)
{
	struct location at;
	int fd, rc = 1;

	if (location_open(&at, owner, err) != 0) {
		return err->code;
	}
	fd = openat(at.folder_fd, at.name, O_RDONLY | O_CLOEXEC);
	if (fd < 0) {
		rc = errno == ENOENT ? 0 : folder_fail(&at, strerror(errno), err);
	} else {
		/* A damaged witness must not count as absent, so assume the worst. */
		if (read(fd, witness, sizeof(*witness)) != sizeof(*witness)) {
			*witness = (struct pac_witness){ .position = UINT64_MAX };
		}
		close(fd);
	}
	close(at.folder_fd);
	return rc;
}

/* No anchor names the owner yet, so nobody reads a file that a crash leaves half made. */
static struct pac_witness *
witness_create(const uint8_t owner[PAC_OWNER_SIZE], const struct pac_witness *contents,
	       struct pac_error *err)
{
	void *memory = MAP_FAILED;
	struct location at;
	int fd;

	if (location_open(&at, owner, err) != 0) {
		return NULL;
	}
	fd = openat(at.folder_fd, at.name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd >= 0 && write(fd, contents, sizeof(*contents)) == sizeof(*contents)) {
		memory = mmap(NULL, sizeof(*contents), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	}
	if (memory == MAP_FAILED) {
		folder_fail(&at, strerror(errno), err);
		unlinkat(at.folder_fd, at.name, 0);
	}
	if (fd >= 0) {
		close(fd);
	}
	close(at.folder_fd);
	return memory != MAP_FAILED ? memory : NULL;
}

static void
witness_unmap(struct pac_witness *witness)
{
	munmap(witness, sizeof(*witness));
}

/* A witness that cannot be removed costs a page of memory, and does no other harm. */
static void
witness_remove(const uint8_t owner[PAC_OWNER_SIZE])
{
	struct pac_error ignored;
	struct location at;

	if (location_open(&at, owner, &ignored) == 0) {
		unlinkat(at.folder_fd, at.name, 0);
		close(at.folder_fd);
	}
}

const struct pac_witness_ops pac_machine_witnesses = {
	.locate = witness_locate,
	.read = witness_read,
	.create = witness_create,
	.unmap = witness_unmap,
	.remove = witness_remove,
};
