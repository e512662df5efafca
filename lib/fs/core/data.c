/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/data.h"

#include "fs/core/hold.h"

#include <inttypes.h>

#define PREFETCH_BLOCKS 256

static const uint8_t g_zeroes[PAC_BLOCK_SIZE];

static int
block_decrypt(struct pacfs *fs, uint64_t inode, uint64_t block, const struct pac_entry *entry,
	      uint8_t *bytes)
{
	struct iovec iov = { bytes, PAC_BLOCK_SIZE };
	struct pac_iov_cursor dst = { .iov = &iov };
	int rc = entry->pblock != 0 ? pac_cipher_decrypt(fs->cipher, entry, block, bytes, &dst) : 0;

	if (rc != -EBADMSG) {
		return rc;
	}
	fs->health.violations++;
	pacfs_log(&fs->health,
		  "integrity violation: block %" PRIu64 " of inode %" PRIu64
		  ", in %s, is not what was written",
		  block, inode,
		  pacfs_file_name(pacfs_object_file(entry->pblock / PACFS_SPAN)).text);
	return -EIO;
}

static int
entries_read(struct pacfs *fs, uint64_t inode, uint64_t first, const struct pac_entry *entries,
	     uint32_t count, uint8_t *buffer, struct pacfs_miss *miss)
{
	int rc = pacfs_objects_read(&fs->objects, buffer, entries, count, miss);

	for (size_t i = 0; i < count && rc == 0; i++) {
		rc = block_decrypt(fs, inode, first + i, &entries[i], buffer + i * PAC_BLOCK_SIZE);
	}
	return rc;
}

int
pacfs_data_read(struct pacfs *fs, const struct pacfs_inode *inode, uint64_t first, uint32_t count,
		uint8_t *buffer, struct pacfs_miss *miss)
{
	struct pac_entry entries[PACFS_IO_BLOCKS];
	int rc = pacfs_tree_get(&fs->trees, inode, first, count, entries);

	rc = rc ?: entries_read(fs, inode->number, first, entries, count, buffer, miss);
	if (rc != 0) {
		memset(buffer, 0, (size_t)count * PAC_BLOCK_SIZE);
	}
	return rc;
}

/*
 * Overwrites scatter a file, and the kernel's read-ahead cannot follow. So once a sequential read
 * has had to wait, ask for the blocks that come next.
 */
static void
read_ahead(struct pacfs *fs, const struct pacfs_inode *inode, struct pacfs_hold *hold,
	   uint64_t first, uint32_t count, bool waits)
{
	struct pac_entry entries[PREFETCH_BLOCKS];
	bool follows = first == hold->read_end && first > 0;

	hold->read_end = first + count;
	if (!follows || hold->prefetch_end < hold->read_end) {
		hold->prefetch_end = follows && waits ? hold->read_end : 0;
	}
	if (hold->prefetch_end > 0 && hold->prefetch_end < hold->read_end + 4 * PREFETCH_BLOCKS &&
	    pacfs_tree_get(&fs->trees, inode, hold->prefetch_end, PREFETCH_BLOCKS, entries) == 0) {
		pacfs_objects_prefetch(&fs->objects, entries, PREFETCH_BLOCKS);
		hold->prefetch_end += PREFETCH_BLOCKS;
	}
}

static int
read_try(struct pacfs *fs, uint64_t number, void *buffer, size_t size, uint64_t offset,
	 struct pacfs_miss *miss)
{
	struct pacfs_inode inode;
	int rc = pacfs_enter(fs, PACFS_READS, number, &inode);
	struct pacfs_hold *hold = pacfs_hold_find(fs, number);
	size_t skip = offset % PAC_BLOCK_SIZE, length, count;

	if (rc != 0 || offset >= inode.at.size) {
		return pacfs_leave(fs, rc);
	}
	length = PAC_MIN(PAC_MIN(size, PACFS_MAX_IO), inode.at.size - offset);
	count = PAC_DIV_UP(skip + length, PAC_BLOCK_SIZE);
	if (skip == 0 && count * PAC_BLOCK_SIZE <= size) {
		rc = pacfs_data_read(fs, &inode, offset / PAC_BLOCK_SIZE, count, buffer, miss);
	} else {
		rc = pacfs_data_read(fs, &inode, offset / PAC_BLOCK_SIZE, count, fs->buffer, NULL);
		memcpy(buffer, fs->buffer + skip, length);
	}
	if (hold != NULL) {
		hold->holes_are_cached |= pacfs_is_sparse(&inode);
	}
	if (hold != NULL && miss != NULL) {
		read_ahead(fs, &inode, hold, offset / PAC_BLOCK_SIZE, count, rc == -EAGAIN);
	}
	return pacfs_leave(fs, rc ?: (int)length);
}

/* Other calls go on during a wait for the disk. The read then starts over, since they may write. */
int
pacfs_read(struct pacfs *fs, uint64_t number, void *buffer, size_t size, uint64_t offset)
{
	struct pacfs_miss miss = { .fd = -1 };
	int rc = read_try(fs, number, buffer, size, offset, fs->before_wait ? &miss : NULL);

	if (rc != -EAGAIN) {
		return rc;
	}
	fs->before_wait();
	pacfs_miss_await(&miss, buffer);
	return read_try(fs, number, buffer, size, offset, NULL);
}

/* A file that gets a tree shares no object from then on, so that no other file's damage is its. */
static int
inline_move(struct pacfs *fs, struct pacfs_inode *inode)
{
	struct pac_entry entries[PACFS_INLINE_ENTRIES + 1] = {};
	struct pac_entry old[PACFS_INLINE_ENTRIES], moved[PACFS_INLINE_ENTRIES];
	uint32_t count = 0;
	int rc;

	for (uint32_t i = 0; i < PACFS_INLINE_ENTRIES; i++) {
		if (inode->at.entries[i].pblock != 0) {
			old[count] = moved[count] = inode->at.entries[i];
			count++;
		}
	}
	if (count == 0) {
		return 0;
	}
	rc = pacfs_objects_read(&fs->objects, fs->buffer, old, count, NULL) ?:
		     pacfs_objects_write(&fs->objects, inode->number, fs->buffer, moved, count);
	if (rc != 0) {
		return rc;
	}
	pacfs_objects_release(&fs->objects, old, count);
	for (uint32_t i = 0, next = 0; i < PACFS_INLINE_ENTRIES; i++) {
		if (inode->at.entries[i].pblock != 0) {
			entries[i] = moved[next++];
		}
	}
	return pacfs_tree_set(&fs->trees, inode, 0, PAC_COUNTOF(entries), entries);
}

/* Encrypt one block into dst, with some of its bytes replaced. */
static int
block_encrypt(struct pacfs *fs, uint64_t inode, uint64_t block, const struct pac_entry *old,
	      struct iovec bytes, size_t skip, uint8_t *dst, struct pac_entry *entry)
{
	struct pac_iov_cursor src = { .iov = &bytes };

	if (bytes.iov_len < PAC_BLOCK_SIZE) {
		int rc = entries_read(fs, inode, block, old, 1, dst, NULL);

		if (rc != 0) {
			return rc;
		}
		memcpy(dst + skip, bytes.iov_base, bytes.iov_len);
		bytes = (struct iovec){ dst, PAC_BLOCK_SIZE };
	}
	return pac_cipher_encrypt(fs->cipher, fs->record.nonces++, block, &src, dst, entry);
}

int
pacfs_data_write(struct pacfs *fs, struct pacfs_inode *inode, const uint8_t *bytes, size_t size,
		 uint64_t offset)
{
	struct pac_entry old[PACFS_IO_BLOCKS], entries[PACFS_IO_BLOCKS];
	size_t skip = offset % PAC_BLOCK_SIZE;
	uint64_t first = offset / PAC_BLOCK_SIZE;
	uint32_t count = PAC_DIV_UP(skip + size, PAC_BLOCK_SIZE);
	bool is_small = inode->at.height == 0 && first + count <= PACFS_INLINE_ENTRIES;
	uint64_t owner = is_small ? PACFS_SHARED : inode->number;
	int rc = inode->at.height == 0 && !is_small ? inline_move(fs, inode) : 0;

	assert(size > 0 && size <= PACFS_MAX_IO);
	rc = rc ?: pacfs_tree_get(&fs->trees, inode, first, count, old);
	for (size_t i = 0, done = 0; i < count && rc == 0; i++, skip = 0) {
		struct iovec part = { (void *)(bytes + done),
				      PAC_MIN(size - done, PAC_BLOCK_SIZE - skip) };

		rc = block_encrypt(fs, inode->number, first + i, &old[i], part, skip,
				   fs->buffer + i * PAC_BLOCK_SIZE, &entries[i]);
		done += part.iov_len;
	}
	rc = rc ?: pacfs_objects_write(&fs->objects, owner, fs->buffer, entries, count);
	rc = rc ?: pacfs_tree_set(&fs->trees, inode, first, count, entries);
	if (rc == 0) {
		inode->at.blocks += count - pacfs_objects_release(&fs->objects, old, count);
	}
	return rc;
}

/* Write and put the inode. On a full store, try again once the replaced blocks have been freed. */
static int
write_store(struct pacfs *fs, struct pacfs_inode *inode, const uint8_t *bytes, size_t size,
	    uint64_t offset, bool is_users)
{
	for (bool reclaimed = false;; reclaimed = true) {
		int rc = pacfs_data_write(fs, inode, bytes, size, offset);

		if (rc == 0 && is_users) {
			inode->at.size = PAC_MAX(inode->at.size, offset + size);
			pacfs_inode_stamp(inode, true);
		}
		if (pacfs_inode_put(fs, inode) != 0) {
			return -EIO;
		}
		if (rc != -ENOSPC || reclaimed) {
			return rc;
		}
		rc = pacfs_reclaim(fs) ?: pacfs_step(fs, PACFS_CHANGES, inode->number, inode);
		if (rc != 0) {
			return rc;
		}
	}
}

static int
blocks_clear(struct pacfs *fs, struct pacfs_inode *inode, uint64_t first, uint64_t end)
{
	static const struct pac_entry holes[PAC_LEAF_ENTRIES];
	struct pac_entry old[PAC_LEAF_ENTRIES];
	int rc;

	while ((rc = pacfs_tree_seek(&fs->trees, inode, true, &first)) == 0 && first < end) {
		uint32_t room = inode->at.height > 0 ? PAC_LEAF_ENTRIES : PACFS_INLINE_ENTRIES;
		uint32_t count = PAC_MIN(end - first, room - first % room);

		rc = pacfs_step(fs, PACFS_DELETES, inode->number, inode);
		rc = rc ?: pacfs_tree_get(&fs->trees, inode, first, count, old);
		rc = rc ?: pacfs_tree_set(&fs->trees, inode, first, count, holes);
		if (rc == 0) {
			inode->at.blocks -= pacfs_objects_release(&fs->objects, old, count);
			rc = pacfs_inode_put(fs, inode);
		}
		if (rc != 0) {
			break;
		}
	}
	return rc;
}

/* Zero a range within one block. */
static int
bytes_clear(struct pacfs *fs, struct pacfs_inode *inode, uint64_t offset, uint64_t end)
{
	struct pac_entry entry;
	int rc;

	if (offset >= end) {
		return 0;
	}
	rc = pacfs_step(fs, PACFS_CHANGES, inode->number, inode);
	rc = rc ?: pacfs_tree_get(&fs->trees, inode, offset / PAC_BLOCK_SIZE, 1, &entry);
	if (rc != 0 || entry.pblock == 0) {
		return rc;
	}
	return write_store(fs, inode, g_zeroes, end - offset, offset, false);
}

static int
range_clear(struct pacfs *fs, struct pacfs_inode *inode, uint64_t offset, uint64_t end)
{
	uint64_t first = PAC_DIV_UP(offset, PAC_BLOCK_SIZE);
	uint64_t last = PAC_MAX(end / PAC_BLOCK_SIZE, first);
	int rc = blocks_clear(fs, inode, first, last);

	rc = rc ?: bytes_clear(fs, inode, offset, PAC_MIN(first * PAC_BLOCK_SIZE, end));
	return rc ?: bytes_clear(fs, inode, last * PAC_BLOCK_SIZE, end);
}

int
pacfs_data_settle(struct pacfs *fs, struct pacfs_inode *inode)
{
	int rc;

	if (!(inode->at.flags & PACFS_INODE_RAGGED)) {
		return 0;
	}
	rc = range_clear(fs, inode, inode->at.size, PACFS_MAX_SIZE);
	rc = rc ?: pacfs_step(fs, PACFS_CHANGES, inode->number, inode);
	if (rc != 0) {
		return rc;
	}
	inode->at.flags &= ~PACFS_INODE_RAGGED;
	return pacfs_inode_put(fs, inode);
}

int
pacfs_data_trim(struct pacfs *fs, struct pacfs_inode *inode)
{
	int rc;

	if (inode->at.size > 0) {
		return blocks_clear(fs, inode, PAC_DIV_UP(inode->at.size, PAC_BLOCK_SIZE),
				    PAC_MAX_BLOCKS);
	}
	if (inode->at.height == 0) {
		pacfs_objects_release(&fs->objects, inode->at.entries, PACFS_INLINE_ENTRIES);
	}
	pacfs_tree_drop(&fs->trees, inode);
	inode->at.blocks = 0;
	inode->at.flags &= ~PACFS_INODE_RAGGED;
	rc = pacfs_inode_put(fs, inode);
	while (rc == 0 && (rc = pacfs_objects_release_one(&fs->objects, inode->number)) == 0) {
		rc = pacfs_step(fs, PACFS_DELETES, inode->number, inode);
	}
	return rc == -ENOENT ? 0 : rc;
}

int
pacfs_write(struct pacfs *fs, uint64_t number, const void *buffer, size_t size, uint64_t offset)
{
	struct pacfs_inode inode;
	int rc = pacfs_enter(fs, PACFS_CHANGES, number, &inode);

	if (rc != 0 || size == 0 || offset >= PACFS_MAX_SIZE) {
		return pacfs_leave(fs, rc ?: size > 0 ? -EFBIG : 0);
	}
	size = PAC_MIN(PAC_MIN(size, PACFS_MAX_IO), PACFS_MAX_SIZE - offset);
	rc = offset + size > inode.at.size ? pacfs_data_settle(fs, &inode) : 0;
	rc = rc ?: write_store(fs, &inode, buffer, size, offset, true);
	return pacfs_leave(fs, rc ?: (int)size);
}

int
pacfs_zero(struct pacfs *fs, uint64_t number, uint64_t offset, uint64_t length)
{
	struct pacfs_inode inode;
	int rc = pacfs_enter(fs, PACFS_DELETES, number, &inode);
	struct pacfs_hold *hold = pacfs_hold_find(fs, number);

	/* The kernel keeps a last page that the range does not cover to its end. */
	if (rc == 0 && hold != NULL && inode.at.size % PAC_BLOCK_SIZE != 0 &&
	    offset + length >= inode.at.size) {
		hold->holes_are_cached = true;
	}
	if (rc == 0 && offset < inode.at.size) {
		uint64_t end = length < inode.at.size - offset ? offset + length : PACFS_MAX_SIZE;

		pacfs_inode_stamp(&inode, true);
		rc = pacfs_inode_put(fs, &inode) ?: range_clear(fs, &inode, offset, end);
	}
	return pacfs_leave(fs, rc);
}

/* The kernel does not write a mapping back before it asks, and cp would copy the hole instead. */
static int
block_seek(struct pacfs *fs, const struct pacfs_inode *inode, bool data, uint64_t *block)
{
	const struct pacfs_hold *hold = pacfs_hold_find(fs, inode->number);

	if (hold != NULL && hold->mappers > 0 && hold->holes_are_cached) {
		*block = data ? *block : PAC_MAX_BLOCKS;
		return 0;
	}
	return pacfs_tree_seek(&fs->trees, inode, data, block);
}

int
pacfs_seek(struct pacfs *fs, uint64_t number, bool data, uint64_t *offset)
{
	struct pacfs_inode inode;
	uint64_t block = *offset / PAC_BLOCK_SIZE;
	int rc = pacfs_enter(fs, PACFS_READS, number, &inode);

	rc = rc ?: *offset < inode.at.size ? block_seek(fs, &inode, data, &block) : -ENXIO;
	if (rc == 0) {
		*offset = PAC_MIN(PAC_MAX(*offset, block * PAC_BLOCK_SIZE), inode.at.size);
		rc = data && *offset == inode.at.size ? -ENXIO : 0;
	}
	return pacfs_leave(fs, rc);
}
