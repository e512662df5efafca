/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What pacfs keeps in its store and in its anchor, and the checks that those bytes pass before
 * anything uses them. docs/format.md describes each field.
 */

#ifndef PACFS_FORMAT_H
#define PACFS_FORMAT_H

#include "engine/ondisk/branch.h"

#include <limits.h>

#define PACFS_VERSION	   2
#define PACFS_HEADER_MAGIC "PACFSHD"
#define PACFS_RECORD_MAGIC "PACFSRC"

/* The most blocks in one file of the store. An address is that file's number, and a block in it. */
#define PACFS_SPAN	 2048
#define PACFS_SPAN_WORDS (PACFS_SPAN / 64)

#define PACFS_ROOT_INODE     1
#define PACFS_MAX_SIZE	     (PAC_MAX_BLOCKS * PAC_BLOCK_SIZE)
#define PACFS_FANOUT	     PAC_BRANCH_NESTED_CHILDREN
#define PACFS_MAX_HEIGHT     7
#define PACFS_INLINE_ENTRIES 32
#define PACFS_XATTR_PIECE    1320

/* These go on from enum pac_domain. */
enum pacfs_domain {
	PACFS_DOMAIN_NODE = 16,
	PACFS_DOMAIN_LEAF,
	PACFS_DOMAIN_BRANCH,
	PACFS_DOMAIN_NAME,
	PACFS_DOMAIN_STAMP,
};

/* Finds and verifies a page. The address is 0 if there is no page. */
struct pacfs_pointer {
	uint64_t address;
	/* A branch's hash, or any other page's envelope. Zero until the page is first written. */
	struct pac_hash hash;
};

#define PACFS_PAGE_BYTES (PAC_BLOCK_SIZE - sizeof(struct pac_envelope))

struct pacfs_stored_page {
	uint8_t contents[PACFS_PAGE_BYTES];
	struct pac_envelope envelope;
};

/* The contents of a branch. It begins as a volume's branch does. */
struct pacfs_branch {
	struct pac_hash children[PACFS_FANOUT];
	uint8_t depths[PACFS_FANOUT];
	uint64_t addresses[PACFS_FANOUT];
};

/* What a key of the catalog names. The comments give the key's id, number and serial. */
enum pacfs_kind {
	PACFS_INODE, /* inode, 0, 0 */
	PACFS_XATTR, /* inode, the name's hash, piece */
	PACFS_FULL, /* owner, object, 0: the owner has this object */
	PACFS_ROOMY, /* the same, for an object with room for more */
	PACFS_NAME, /* directory, the name's hash, the entry's serial */
	PACFS_ENTRY, /* directory, 0, serial */
	PACFS_OBJECT, /* 0, object, 0 */
	PACFS_CHUNK, /* 0, chunk, 0: the bits of the pages that files' trees use */
	PACFS_ORPHAN, /* 0, inode, 0: the inode has space to give back */
};

#define PACFS_NUMBER_BITS 60
#define PACFS_NUMBER_MASK ((1ULL << PACFS_NUMBER_BITS) - 1)

struct pacfs_key {
	uint64_t id;
	/* The kind, above the number. */
	uint64_t part;
	uint64_t serial;
} __attribute__((packed));

static inline struct pacfs_key
pacfs_key(uint64_t id, enum pacfs_kind kind, uint64_t number, uint64_t serial)
{
	return (struct pacfs_key){ id, (uint64_t)kind << PACFS_NUMBER_BITS | number, serial };
}

/* The key that follows all of one kind. */
static inline struct pacfs_key
pacfs_key_after(uint64_t id, enum pacfs_kind kind)
{
	return pacfs_key(id, kind + 1, 0, 0);
}

static inline uint64_t
pacfs_key_number(const struct pacfs_key *key)
{
	return key->part & PACFS_NUMBER_MASK;
}

static inline bool
pacfs_key_less(const struct pacfs_key *a, const struct pacfs_key *b)
{
	if (a->id != b->id) {
		return a->id < b->id;
	}
	return a->part != b->part ? a->part < b->part : a->serial < b->serial;
}

struct pacfs_time {
	int64_t seconds;
	uint32_t nanoseconds;
} __attribute__((packed));

/* The file was shortened, and may hold bytes beyond its size. They must go before it grows. */
#define PACFS_INODE_RAGGED 1

#define PACFS_INODE_LAYOUT 1

struct pacfs_attributes {
	uint32_t mode;
	uint32_t uid;
	uint32_t gid;
	uint32_t links;
	uint64_t size;
	uint64_t blocks;
	/* Of a directory. */
	uint64_t parent;
	union {
		uint64_t last_serial; /* of a directory */
		uint64_t device;
	};
	struct pacfs_time accessed, modified, changed;
	/* The length of the list of extended attributes' names. */
	uint32_t xattr_bytes;
	/* 0: the entries are here, and the blocks in shared objects. 1: the root is a leaf. */
	uint32_t height;
	uint8_t flags;
	uint8_t reserved[2];
	/* Never zero, so that no change to the fields above makes the stored inode longer. */
	uint8_t layout;
	union {
		struct pac_entry entries[PACFS_INLINE_ENTRIES];
		struct pacfs_pointer root;
	};
};
static_assert(offsetof(struct pacfs_attributes, root) == 96, "on-disk offset");

/* The name is stored without its terminator. */
struct pacfs_entry {
	uint64_t inode;
	uint8_t type; /* the mode's top four bits */
	char name[NAME_MAX + 1];
} __attribute__((packed));

/* Piece 0 of an extended attribute. The value is in the pieces from 1 on. */
struct pacfs_xattr {
	uint32_t length;
	char name[XATTR_NAME_MAX + 1];
};

struct pacfs_object_item {
	/* An inode, or 0 for an object that small files share. */
	uint64_t owner;
	uint64_t live[PACFS_SPAN_WORDS];
};

/* The file system was not unmounted, so the store may hold what no seal names. */
#define PACFS_RECORD_MOUNTED 1

/* Where the file system is mounted, if its anchor has a lease. Otherwise zeroes. */
struct pacfs_holder {
	uint8_t machine[PAC_MACHINE_SIZE];
	uint64_t boot;
};

/* The anchor's record. */
struct pacfs_record {
	char magic[PAC_MAGIC_SIZE];
	uint32_t version;
	uint32_t flags;
	uint8_t uuid[PAC_UUID_SIZE];
	uint8_t owner[PAC_OWNER_SIZE]; /* random, from the latest mount */
	uint64_t counter;
	uint64_t nonces;
	struct pac_hash header_digest;
	struct pacfs_pointer catalog;
	uint64_t last_inode;
	uint64_t last_object;
	uint64_t inodes;
	struct pacfs_holder holder;
	uint8_t reserved[296];
	struct pac_hash digest; /* SHA-256 of all before it */
};
static_assert(sizeof(struct pacfs_record) == PAC_ANCHOR_SIZE, "on-disk size");

/* The store's copy of the latest record. It shows whether the store or the anchor is the older. */
struct pacfs_stamp {
	struct pacfs_record record;
	struct pac_hash mac;
};

/* The numbered files of the store. A chunk of pages has two copies. */
enum pacfs_file_kind {
	PACFS_FILE_DATA,
	PACFS_FILE_COPY_A,
	PACFS_FILE_COPY_B,
	PACFS_FILE_KINDS,
};

struct pacfs_file {
	uint64_t number;
	enum pacfs_file_kind kind;
};

struct pacfs_file_name {
	char text[24];
};

struct pacfs_file_name pacfs_file_name(struct pacfs_file file);

/* False unless pacfs_file_name() could have made the name. */
bool pacfs_file_name_parse(const char *name, struct pacfs_file *file);

/* Fill in the magic, the version and the digest. */
void pacfs_header_checksum(struct pac_header *header);
void pacfs_record_checksum(struct pacfs_record *record);

/* Whether a header has the magic and matches its own digest. Only an anchor makes it trusted. */
bool pacfs_header_is_whole(const struct pac_header *header);

/* Check a whole header's fields. Fails with PAC_E_UNSUPPORTED. */
int pacfs_header_parse(const struct pac_header *header, struct pac_error *err);

/* Fails with PAC_E_ANCHOR_FOREIGN, PAC_E_ANCHOR_DAMAGED or PAC_E_UNSUPPORTED. */
int pacfs_record_parse(const struct pacfs_record *record, struct pac_error *err);

struct pac_hash pacfs_stamp_mac(const struct pacfs_record *record, struct pac_hasher *hasher);

bool pacfs_attributes_are_valid(const struct pacfs_attributes *attributes);

/* For an entry that was read into zeroes. */
bool pacfs_entry_is_valid(const struct pacfs_entry *entry);

#endif
