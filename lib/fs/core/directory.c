/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/directory.h"

#include <dirent.h>

/* The offsets 1 and 2 follow "." and "..". */
#define DOTS 2

static struct pacfs_key
entry_key(uint64_t directory, uint64_t serial)
{
	return pacfs_key(directory, PACFS_ENTRY, 0, serial);
}

static struct pacfs_key
hash_key(const struct pacfs_name *name, uint64_t serial)
{
	return pacfs_key(name->directory->number, PACFS_NAME, name->hash, serial);
}

int
pacfs_name_find(struct pacfs *fs, struct pacfs_inode *directory, const char *text,
		struct pacfs_name *name, struct pacfs_inode *inode)
{
	struct pacfs_key key;
	int rc;

	if (!S_ISDIR(directory->at.mode) || strlen(text) > NAME_MAX) {
		return S_ISDIR(directory->at.mode) ? -ENAMETOOLONG : -ENOTDIR;
	}
	*name = (struct pacfs_name){ directory, pacfs_name_hash(fs, text) };
	for (key = hash_key(name, 0);
	     (rc = pacfs_catalog_next(&fs->catalog, &key, hash_key(name, UINT64_MAX), NULL, 0)) ==
	     0;
	     key.serial++) {
		if (pacfs_catalog_get(&fs->catalog, entry_key(directory->number, key.serial),
				      &name->entry, sizeof(name->entry)) != 0 ||
		    !pacfs_entry_is_valid(&name->entry)) {
			return -EIO;
		}
		if (strcmp(name->entry.name, text) == 0) {
			name->serial = key.serial;
			return pacfs_inode_get(fs, name->entry.inode, inode);
		}
	}
	name->entry = (struct pacfs_entry){};
	memcpy(name->entry.name, text, strlen(text));
	return rc == -ENOENT ? 0 : rc;
}

int
pacfs_name_prepare(struct pacfs *fs, const struct pacfs_name *name)
{
	uint64_t serial = name->directory->at.last_serial + 1;

	if (name->serial != 0 || name->directory->at.links == 0) {
		return name->serial != 0 ? -EEXIST : -ENOENT;
	}
	return pacfs_catalog_look(&fs->catalog, hash_key(name, serial)) ?:
		       pacfs_catalog_look(&fs->catalog, entry_key(name->directory->number, serial));
}

/* A subdirectory counts as one of its parent's links. */
int
pacfs_name_set(struct pacfs *fs, struct pacfs_name *name, const struct pacfs_inode *inode)
{
	struct pacfs_attributes *at = &name->directory->at;
	int rc = 0;

	if (name->serial == 0) {
		name->serial = ++at->last_serial;
		at->size++;
		rc = pacfs_catalog_put(&fs->catalog, hash_key(name, name->serial), NULL, 0);
	}
	at->links += S_ISDIR(inode->at.mode) - (name->entry.type == DT_DIR);
	name->entry.inode = inode->number;
	name->entry.type = IFTODT(inode->at.mode);
	pacfs_inode_stamp(name->directory, true);
	return rc    ?:
		       pacfs_catalog_put(&fs->catalog,
					 entry_key(name->directory->number, name->serial),
					 &name->entry, sizeof(name->entry));
}

int
pacfs_name_remove(struct pacfs *fs, const struct pacfs_name *name)
{
	name->directory->at.size--;
	name->directory->at.links -= name->entry.type == DT_DIR;
	pacfs_inode_stamp(name->directory, true);
	return pacfs_catalog_delete(&fs->catalog, hash_key(name, name->serial)) ?:
		       pacfs_catalog_delete(&fs->catalog,
					    entry_key(name->directory->number, name->serial));
}

int
pacfs_entry_next(struct pacfs *fs, uint64_t directory, uint64_t *serial, struct pacfs_entry *entry)
{
	struct pacfs_key key = entry_key(directory, *serial ?: UINT64_MAX);
	int rc = pacfs_catalog_previous(&fs->catalog, &key, entry_key(directory, 1), entry,
					sizeof(*entry));

	*serial = key.serial;
	return rc ?: pacfs_entry_is_valid(entry) ? 0 : -EIO;
}

int
pacfs_lookup(struct pacfs *fs, uint64_t number, const char *text, struct stat *status)
{
	struct pacfs_inode directory, inode;
	struct pacfs_name name;
	int rc = pacfs_enter(fs, PACFS_READS, number, &directory);

	rc = rc ?: pacfs_name_find(fs, &directory, text, &name, &inode);
	rc = rc ?: name.serial != 0 ? 0 : -ENOENT;
	if (rc == 0) {
		pacfs_inode_describe(&inode, status);
	}
	return pacfs_leave(fs, rc);
}

static int
entries_list(struct pacfs *fs, const struct pacfs_inode *directory, uint64_t offset, bool whole,
	     pacfs_list_fn take, void *arg)
{
	struct stat status = { .st_mode = S_IFDIR };
	struct pacfs_entry entry;
	int rc;

	for (; offset < DOTS; offset++) {
		status.st_ino = offset == 0 ? directory->number : directory->at.parent;
		if (!take(arg, offset == 0 ? "." : "..", &status, false, offset + 1)) {
			return 0;
		}
	}
	offset -= DOTS;
	while ((rc = pacfs_entry_next(fs, directory->number, &offset, &entry)) == 0) {
		struct pacfs_inode inode;
		bool known = whole && pacfs_inode_get(fs, entry.inode, &inode) == 0;

		status = (struct stat){ .st_ino = entry.inode, .st_mode = DTTOIF(entry.type) };
		if (known) {
			pacfs_inode_describe(&inode, &status);
		}
		if (!take(arg, entry.name, &status, known, offset + DOTS)) {
			break;
		}
		pacfs_cache_trim(&fs->cache);
	}
	return rc == -ENOENT ? 0 : rc;
}

int
pacfs_list(struct pacfs *fs, uint64_t number, uint64_t offset, bool whole, pacfs_list_fn take,
	   void *arg)
{
	struct pacfs_inode directory;
	int rc = pacfs_enter(fs, PACFS_READS, number, &directory);

	rc = rc ?: S_ISDIR(directory.at.mode) ? 0 : -ENOTDIR;
	return pacfs_leave(fs, rc ?: entries_list(fs, &directory, offset, whole, take, arg));
}
