/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Reading everything that the anchor vouches for. */

#include "fs/core/data.h"
#include "fs/core/directory.h"

/* A directory that is being listed. Its path is the first length bytes of the walk's. */
struct level {
	uint64_t inode;
	uint64_t serial;
	size_t length;
};

/* Directories can be nested without limit, so the walk keeps its own stack. */
struct walk {
	struct pacfs *fs;
	void (*report)(void *arg, const char *path);
	void *arg;
	struct pacfs_findings *findings;
	struct level *levels;
	size_t depth, room;
	char *path;
};

static int
contents_verify(struct pacfs *fs, const struct pacfs_inode *inode)
{
	uint64_t block = 0, end = PAC_DIV_UP(inode->at.size, PAC_BLOCK_SIZE);
	int rc;

	while ((rc = pacfs_tree_seek(&fs->trees, inode, true, &block)) == 0 && block < end) {
		uint32_t count = PAC_MIN(end - block, PAC_LEAF_ENTRIES);

		rc = pacfs_data_read(fs, inode, block, count, fs->buffer, NULL);
		if (rc != 0) {
			break;
		}
		block += count;
	}
	return rc;
}

static int
xattrs_verify(struct pacfs *fs, uint64_t inode)
{
	struct pacfs_key key = pacfs_key(inode, PACFS_XATTR, 0, 0);
	int rc;

	for (; (rc = pacfs_catalog_next(&fs->catalog, &key, pacfs_key_after(inode, PACFS_XATTR),
					fs->buffer, PACFS_XATTR_PIECE)) == 0;
	     key.serial++) {
		pacfs_cache_trim(&fs->cache);
	}
	return rc == -ENOENT ? 0 : rc;
}

static void
damage_report(struct walk *walk, size_t length)
{
	walk->path[length] = '\0';
	walk->findings->damaged++;
	walk->report(walk->arg, length > 0 ? walk->path : "/");
}

static int
level_push(struct walk *walk, uint64_t inode, size_t length)
{
	if (walk->depth == walk->room) {
		size_t room = 2 * walk->room + 16;
		struct level *levels = reallocarray(walk->levels, room, sizeof(*levels));
		char *path;

		if (levels == NULL) {
			return -ENOMEM;
		}
		walk->levels = levels;
		path = reallocarray(walk->path, room + 1, NAME_MAX + 1);
		if (path == NULL) {
			return -ENOMEM;
		}
		walk->path = path;
		walk->room = room;
	}
	walk->levels[walk->depth++] = (struct level){ inode, 0, length };
	return 0;
}

/* A name is looked up as a program would, so that a lost index counts as damage too. */
static int
entry_verify(struct walk *walk, struct level parent, const struct pacfs_entry *entry)
{
	size_t length = parent.length + 1 + strlen(entry->name);
	struct pacfs_inode directory, inode;
	struct pacfs_name name;
	int rc = pacfs_step(walk->fs, PACFS_READS, parent.inode, &directory);

	walk->findings->files++;
	walk->path[parent.length] = '/';
	memcpy(walk->path + parent.length + 1, entry->name, strlen(entry->name));
	rc = rc ?: pacfs_name_find(walk->fs, &directory, entry->name, &name, &inode);
	rc = rc ?: name.serial == parent.serial ? 0 : -EIO;
	rc = rc ?: inode.at.xattr_bytes > 0 ? xattrs_verify(walk->fs, inode.number) : 0;
	if (rc == 0) {
		rc = S_ISDIR(inode.at.mode) ? level_push(walk, inode.number, length) :
					      contents_verify(walk->fs, &inode);
	}
	if (rc != 0 && rc != -ENOMEM) {
		damage_report(walk, length);
	}
	return rc == -ENOMEM ? rc : 0;
}

int
pacfs_verify(struct pacfs *fs, void (*report)(void *arg, const char *path), void *arg,
	     struct pacfs_findings *findings)
{
	struct walk walk = { fs, report, arg, findings };
	int rc = level_push(&walk, PACFS_ROOT_INODE, 0);

	pthread_mutex_lock(&fs->lock);
	*findings = (struct pacfs_findings){ .files = 1 };
	/* What the open has cached was read from one copy only. */
	pacfs_cache_trim_to(&fs->cache, 0);
	fs->cache.checks_copies = true;
	findings->catalog_damaged = rc == 0 && pacfs_catalog_walk(&fs->catalog, 0, NULL, NULL) != 0;
	while (rc == 0 && walk.depth > 0) {
		struct level *level = &walk.levels[walk.depth - 1];
		struct pacfs_entry entry;
		int next = pacfs_entry_next(fs, level->inode, &level->serial, &entry);

		if (next == 0) {
			rc = entry_verify(&walk, *level, &entry);
			continue;
		}
		if (next != -ENOENT) {
			damage_report(&walk, level->length);
		}
		walk.depth--;
	}
	fs->cache.checks_copies = false;
	findings->bad_copies = fs->health.bad_copies > 0;
	free(walk.levels);
	free(walk.path);
	return pacfs_leave(fs, rc);
}
