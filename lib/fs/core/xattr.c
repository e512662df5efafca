/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Extended attributes. Each is a run of items under its name's hash: the name, and then the value.
 */

#include "fs/core/step.h"

#include <sys/xattr.h>

struct attribute {
	struct pacfs_inode inode;
	uint64_t hash;
	struct pacfs_xattr head;
	bool found;
	/* Another name has the same hash. */
	bool collides;
};

static struct pacfs_key
piece_key(const struct attribute *attribute, uint32_t piece)
{
	return pacfs_key(attribute->inode.number, PACFS_XATTR, attribute->hash, piece);
}

static uint32_t
pieces_of(size_t length)
{
	return PAC_DIV_UP(length, PACFS_XATTR_PIECE);
}

static bool
head_is_valid(const struct pacfs_xattr *head)
{
	return head->length <= XATTR_SIZE_MAX && head->name[XATTR_NAME_MAX] == '\0';
}

/* Takes the lock. Nothing would enforce an access control list, so none can be stored. */
static int
attribute_enter(struct pacfs *fs, enum pacfs_intent intent, uint64_t inode, const char *name,
		struct attribute *attribute)
{
	int rc = pacfs_enter(fs, intent, inode, &attribute->inode);

	attribute->found = attribute->collides = false;
	rc = rc ?: strncmp(name, "system.", strlen("system.")) == 0 ? -EOPNOTSUPP : 0;
	rc = rc ?: strlen(name) > XATTR_NAME_MAX ? -ERANGE : 0;
	if (rc != 0 || (attribute->inode.at.xattr_bytes == 0 && intent == PACFS_READS)) {
		return rc;
	}
	attribute->hash = pacfs_name_hash(fs, name);
	rc = pacfs_catalog_get(&fs->catalog, piece_key(attribute, 0), &attribute->head,
			       sizeof(attribute->head));
	if (rc != 0 || !head_is_valid(&attribute->head)) {
		return rc == -ENOENT ? 0 : rc ?: -EIO;
	}
	attribute->found = strcmp(attribute->head.name, name) == 0;
	attribute->collides = !attribute->found;
	return 0;
}

static int
value_read(struct pacfs *fs, const struct attribute *attribute, char *value, size_t size)
{
	size_t length = attribute->head.length;

	if (size > 0 && size < length) {
		return -ERANGE;
	}
	for (size_t done = 0; size > 0 && done < length; done += PACFS_XATTR_PIECE) {
		if (pacfs_catalog_get(&fs->catalog, piece_key(attribute, pieces_of(done) + 1),
				      value + done,
				      PAC_MIN(length - done, PACFS_XATTR_PIECE)) != 0) {
			return -EIO;
		}
	}
	return length;
}

int
pacfs_xattr_get(struct pacfs *fs, uint64_t inode, const char *name, void *value, size_t size)
{
	struct attribute attribute;
	int rc = attribute_enter(fs, PACFS_READS, inode, name, &attribute);

	return pacfs_leave(fs, rc		       ?:
				       attribute.found ? value_read(fs, &attribute, value, size) :
							 -ENODATA);
}

static int
names_read(struct pacfs *fs, uint64_t inode, char *list, size_t size)
{
	struct pacfs_key key = pacfs_key(inode, PACFS_XATTR, 0, 0);
	struct pacfs_xattr head;
	size_t length = 0;
	int rc;

	for (; (rc = pacfs_catalog_next(&fs->catalog, &key, pacfs_key_after(inode, PACFS_XATTR),
					&head, sizeof(head))) == 0;
	     key.part++) {
		if (!head_is_valid(&head) || length + strlen(head.name) >= size) {
			return -EIO;
		}
		length = stpcpy(list + length, head.name) + 1 - list;
		pacfs_cache_trim(&fs->cache);
	}
	return rc == -ENOENT ? (int)length : rc;
}

int
pacfs_xattr_list(struct pacfs *fs, uint64_t number, char *list, size_t size)
{
	struct pacfs_inode inode;
	int rc = pacfs_enter(fs, PACFS_READS, number, &inode);

	if (rc != 0 || size == 0 || inode.at.xattr_bytes == 0) {
		return pacfs_leave(fs, rc ?: (int)inode.at.xattr_bytes);
	}
	return pacfs_leave(fs, size < inode.at.xattr_bytes ? -ERANGE :
							     names_read(fs, number, list, size));
}

/* Store a value, or with NULL remove the attribute. */
static int
value_write(struct pacfs *fs, struct attribute *attribute, const char *name, const char *value,
	    size_t size)
{
	uint32_t pieces =
		PAC_MAX(pieces_of(size), attribute->found ? pieces_of(attribute->head.length) : 0);
	struct pacfs_xattr head = { .length = size };
	int rc = 0;

	memcpy(head.name, name, strlen(name));
	for (uint32_t piece = 0; piece <= pieces && rc == 0; piece++) {
		rc = pacfs_catalog_look(&fs->catalog, piece_key(attribute, piece));
	}
	for (uint32_t piece = 0; piece <= pieces && rc == 0; piece++) {
		struct pacfs_key key = piece_key(attribute, piece);

		if (value == NULL || piece > pieces_of(size)) {
			rc = pacfs_catalog_delete(&fs->catalog, key);
		} else if (piece == 0) {
			rc = pacfs_catalog_put(&fs->catalog, key, &head, sizeof(head));
		} else {
			size_t done = (piece - 1) * PACFS_XATTR_PIECE;

			rc = pacfs_catalog_put(&fs->catalog, key, value + done,
					       PAC_MIN(size - done, PACFS_XATTR_PIECE));
		}
	}
	attribute->inode.at.xattr_bytes +=
		((value != NULL) - attribute->found) * (strlen(name) + 1);
	pacfs_inode_stamp(&attribute->inode, false);
	return rc ?: pacfs_inode_put(fs, &attribute->inode);
}

static int
set_check(const struct attribute *attribute, const char *name, size_t size, int flags)
{
	if (flags & (attribute->found ? XATTR_CREATE : XATTR_REPLACE)) {
		return attribute->found ? -EEXIST : -ENODATA;
	}
	if (size > XATTR_SIZE_MAX) {
		return -E2BIG;
	}
	/* A longer list could not be read. */
	if (attribute->collides ||
	    (!attribute->found &&
	     attribute->inode.at.xattr_bytes + strlen(name) >= XATTR_LIST_MAX)) {
		return -ENOSPC;
	}
	return 0;
}

int
pacfs_xattr_set(struct pacfs *fs, uint64_t inode, const char *name, const void *value, size_t size,
		int flags)
{
	struct attribute attribute;
	int rc = attribute_enter(fs, PACFS_CHANGES, inode, name, &attribute);

	rc = rc ?: set_check(&attribute, name, size, flags);
	return pacfs_leave(fs, rc ?: value_write(fs, &attribute, name, value ?: "", size));
}

int
pacfs_xattr_remove(struct pacfs *fs, uint64_t inode, const char *name)
{
	struct attribute attribute;
	int rc = attribute_enter(fs, PACFS_DELETES, inode, name, &attribute);

	return pacfs_leave(fs, rc ?:
				       attribute.found ?
				       value_write(fs, &attribute, name, NULL, 0) :
				       -ENODATA);
}
