/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What is stored on the bases and in the anchor, apart from journal records, and the checks
 * that untrusted bytes pass before anything uses them. docs/format.md describes each field.
 *
 * Every check takes a private copy, which a base cannot change under it.
 */

#ifndef PAC_FORMAT_H
#define PAC_FORMAT_H

#include "crypto/exchange.h"
#include "engine/ondisk/layout.h"
#include "engine/stats.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "structs are stored as they are");

/* The newest version. Every earlier one is read and written too. */
#define PAC_FORMAT_VERSION    2
#define PAC_MAGIC_SIZE	      8
#define PAC_HEADER_MAGIC      "PACHEAD"
#define PAC_LABEL_MAGIC	      "PACDATA"
#define PAC_STAMP_MAGIC	      "PACSTMP"
#define PAC_CKPT_RECORD_MAGIC "PACCKPT"
#define PAC_SEAL_MAGIC	      "PACSEAL"

/* What kind of object a keyed hash, or an envelope, covers. */
enum pac_domain {
	PAC_DOMAIN_TREE = 1,
	PAC_DOMAIN_RECORD,
	PAC_DOMAIN_CKPT_RECORD,
	PAC_DOMAIN_LABEL,
	PAC_DOMAIN_BITMAP, /* plus the enum pac_bitmap_id */
};

/* Locates and verifies one logical block. All zero for a block that reads as zeroes. */
struct pac_entry {
	uint8_t tag[PAC_TAG_SIZE];
	uint8_t nonce[PAC_NONCE_SIZE];
	uint32_t generation;
	uint64_t pblock;
};
static_assert(sizeof(struct pac_entry) == 40, "on-disk size");

/* This bit of a generation is the parity of the key_number that the data key derives from. */
#define PAC_GENERATION_PARITY (1u << 31)

/* The physical block of a lost block, which a repair gave up. The rest of the entry is zero. */
#define PAC_PBLOCK_LOST UINT64_MAX

/* What decrypts and verifies a leaf or a record. A leaf's envelope is its hash in its parent. */
struct pac_envelope {
	uint8_t tag[PAC_TAG_SIZE];
	uint8_t nonce[PAC_NONCE_SIZE];
	uint32_t generation;
};
static_assert(sizeof(struct pac_envelope) == sizeof(struct pac_hash), "on-disk size");

/*
 * The shape of a DMT's branch: its nodes in preorder, as a one for each node and a zero for each
 * child. It is a hint for a rebuild, and no hash covers it. Format 1 stores none.
 */
struct pac_outline {
	uint64_t bits[2];
};

union pac_page {
	uint64_t words[PAC_BLOCK_SIZE / 8]; /* the lowest level of a bitmap */
	struct pac_entry entries[PAC_LEAF_ENTRIES]; /* a leaf */
	struct pac_hash children[PAC_MAX_FANOUT]; /* a branch of a balanced tree */
	struct {
		struct pac_hash children[64];
		uint8_t depths[64];
		struct pac_outline outlines[64]; /* of the children, if those are branches */
		uint8_t reserved[960];
	} dmt; /* a branch of a DMT */
	struct {
		struct pac_hash children[PAC_BITMAP_ARITY];
		uint64_t slots[4]; /* a bit for each child: the slot that holds it */
	} bitmap; /* the upper levels of a bitmap */
};
static_assert(sizeof(union pac_page) == PAC_BLOCK_SIZE, "on-disk size");

#define PAC_FEATURE_TWO_BASES (1u << 0)
#define PAC_FORMAT1_SLOTS     4

/* Flags in the header's reencrypting. Some blocks may still be under the previous volume key. */
#define PAC_REENCRYPTING 1u
/* The user's key changed meanwhile, so an earlier one unwraps the present volume key too. */
#define PAC_REENCRYPTING_REKEYED 2u

/* Format 1: the volume key, encrypted under a user's key. */
struct pac_format1_slot {
	uint32_t used;
	uint8_t nonce[PAC_NONCE_SIZE];
	uint8_t tag[PAC_TAG_SIZE];
	uint8_t wrapped[PAC_KEY_SIZE];
	uint8_t reserved[32];
};

/* The volume key, encrypted for the public key that derives from a user's key. */
struct pac_key_slot {
	uint8_t tag[PAC_TAG_SIZE];
	uint8_t wrapped[PAC_KEY_SIZE];
};

/* Whose the slots are. The first count slots are in use. */
struct pac_key_table {
	uint32_t count;
	uint8_t nonce[PAC_NONCE_SIZE];
	struct pac_public_key ephemeral; /* fresh each time that the slots are written */
	struct pac_key_id ids[PAC_MAX_KEYS];
	/* The users' public keys, under a key that derives from the volume key. */
	uint8_t tag[PAC_TAG_SIZE];
	uint8_t wrapped[PAC_MAX_KEYS * sizeof(struct pac_public_key)];
};

/* The lasting key and the previous volume key, under a key that derives from the volume key. */
struct pac_kept_keys {
	uint8_t nonce[PAC_NONCE_SIZE];
	uint8_t tag[PAC_TAG_SIZE];
	uint32_t reserved;
	uint8_t wrapped[2 * PAC_KEY_SIZE];
};

#define PAC_MAX_ANCESTORS     16
#define PAC_MAX_CLONE_GROWTHS 70

/* A volume that a clone descends from. The clone's blocks of generations below end are its work. */
struct pac_ancestor {
	uint8_t uuid[PAC_UUID_SIZE];
	uint32_t end;
};

/* A clone's ancestors, oldest first. Each has a volume key for each parity of a generation. */
struct pac_lineage {
	/* The number of the clone's first checkpoint. */
	uint64_t born;
	struct pac_ancestor ancestors[PAC_MAX_ANCESTORS];
	uint8_t tag[PAC_TAG_SIZE];
	uint8_t wrapped[PAC_MAX_ANCESTORS * 2 * PAC_KEY_SIZE];
};

struct pac_header {
	char magic[PAC_MAGIC_SIZE];
	uint32_t version;
	uint32_t features; /* a reader must know every bit that is set */
	uint8_t uuid[PAC_UUID_SIZE];
	uint64_t blocks;
	uint64_t pblocks;
	uint32_t journal_blocks;
	uint32_t block_size;
	uint32_t cipher;
	uint32_t tree;
	uint32_t arity;
	uint32_t generation_shift;
	uint32_t spare_percent;
	uint32_t growths;
	uint64_t revision;
	/* How often the volume key was replaced, and whether the previous one is still in use. */
	uint32_t key_number;
	uint32_t reencrypting;
	/* Since format 2: the first key_number whose anchor secret derives from its volume key. */
	uint32_t secret_from;
	/* Since format 2: 1 if an earlier user's key may have wrapped this volume key too. */
	uint32_t rewrapped;
	/* Since format 2: the enum pac_leaf_type. */
	uint32_t leaves;
	/* Since format 2: 1 while the bases may hold leaves or records that format 1 wrote. */
	uint32_t converting;
	/* Since format 2: for a clone, the uuid of the volume that made the tree; else zeroes. */
	uint8_t tree_uuid[PAC_UUID_SIZE];
	union {
		struct pac_format1_slot format1_slots[PAC_FORMAT1_SLOTS];
		struct pac_key_slot key_slots[PAC_MAX_KEYS];
	};
	struct pac_kept_keys kept;
	union {
		/* The size before each growth. */
		struct pac_size earlier[PAC_MAX_GROWTHS];
		/* While the volume has ancestors. */
		struct {
			struct pac_size clone_earlier[PAC_MAX_CLONE_GROWTHS];
			struct pac_lineage lineage;
		};
	};
	/* Since format 2. */
	struct pac_key_table key_table;
	uint32_t ancestors;
	uint8_t reserved[20];
	struct pac_hash digest; /* SHA-256 of all before it */
};
static_assert(sizeof(struct pac_header) == PAC_BLOCK_SIZE, "on-disk size");
static_assert(offsetof(struct pac_header, lineage) == 2288, "on-disk offset");

/*
 * A stub is the start of a header, up to the uuid, followed by zeroes. It holds no key, and lies in
 * one sector. A format writes a stub before the header, and a destroy writes one before the zeroes,
 * so that whatever a torn write leaves can be recognised as the volume's.
 */
#define PAC_HEADER_STUB_SIZE (offsetof(struct pac_header, uuid) + PAC_UUID_SIZE)

/* Marks the data base of a volume that has two. */
struct pac_label {
	char magic[PAC_MAGIC_SIZE];
	uint8_t uuid[PAC_UUID_SIZE];
	struct pac_hash mac;
};
static_assert(sizeof(struct pac_label) == 56, "on-disk size");

/*
 * On a data base that has no metadata: the base has seen this seal. A stamp
 * guards against an operator's mistake, not against the disk, so it has no MAC.
 */
struct pac_stamp {
	char magic[PAC_MAGIC_SIZE];
	uint8_t uuid[PAC_UUID_SIZE];
	uint64_t counter;
	uint64_t complement; /* of the counter, so that a bad sector shows no later seal */
};

/* A point in the journal. */
struct pac_position {
	uint64_t seq;
	/* The MAC of record seq, or the epoch: the random value at which an open starts a chain. */
	struct pac_hash chain;
};

/* The state of the tree and the bitmaps, with exactly the records up to the cut applied. */
struct pac_checkpoint {
	uint64_t number;
	struct pac_position cut;
	struct pac_hash root;
	struct pac_hash bitmap_roots[PAC_BITMAPS];
	uint64_t bitmap_slots; /* a bit for each bitmap: the slot that holds its root */
	uint64_t lost_blocks;
};
static_assert(sizeof(struct pac_checkpoint) == 192, "on-disk size");

/*
 * A checkpoint's copy on the base. It shows whether the disk or the anchor is out of date, and has
 * what an adoption needs to make a new anchor record.
 */
struct pac_ckpt_record {
	char magic[PAC_MAGIC_SIZE];
	uint64_t counter; /* of the last seal that was acknowledged when this was written */
	uint64_t nonces;
	uint64_t high_water;
	struct pac_hash header_digest;
	struct pac_checkpoint checkpoint;
	struct pac_hash mac;
	struct pac_outline root_outline;
};
static_assert(sizeof(struct pac_ckpt_record) == 304, "on-disk size");

enum pac_seal_state {
	PAC_SEAL_FORMATTING = 1,
	PAC_SEAL_READY,
	/* Ready, and no record past the sealed position may be replayed. */
	PAC_SEAL_JOURNAL_CLOSED,
	/* The volume is gone, but its headers may not be wiped yet. */
	PAC_SEAL_DESTROYING,
	/* The record never changes and has no owner, and its base holds no later record. */
	PAC_SEAL_SNAPSHOT,
	/* A clone has claimed the anchor, and the base is still the snapshot. */
	PAC_SEAL_CLONING,
};

/* A flag in the state: the record is being moved to another anchor, and opens nothing here. */
#define PAC_SEAL_MOVING 0x100

/* The owner has not closed the volume, and so may still write to the bases. */
#define PAC_SEAL_OWNED (1u << 0)
/* A client on another machine may count on writes that no seal covers. */
#define PAC_SEAL_REMOTE (1u << 1)

/* The anchor's record. It has the version of the header that it names. */
struct pac_seal {
	char magic[PAC_MAGIC_SIZE];
	uint32_t version;
	uint32_t state;
	uint8_t uuid[PAC_UUID_SIZE];
	uint8_t owner[PAC_OWNER_SIZE]; /* random, from the latest open */
	uint64_t counter; /* counts seals; a change of owner is not one */
	uint64_t nonces; /* how many were handed out, which paces the key generations */
	struct pac_hash header_digest;
	struct pac_checkpoint checkpoint;
	struct pac_position sealed;
	uint64_t header_revision;
	uint64_t high_water; /* of allocation, in blocks from the start of the data area */
	/* Since format 2. */
	uint32_t flags;
	uint32_t reserved1;
	uint8_t machine[PAC_MACHINE_SIZE]; /* the owner's */
	/* Zeroes unless the state has PAC_SEAL_MOVING: the token of the move's destination. */
	uint8_t move_token[PAC_OWNER_SIZE];
	/* Where the owner's witness is. Zeroes if no local client depends on the witness. */
	struct pac_witness_home home;
	uint8_t reserved2[80];
	struct pac_hash digest; /* SHA-256 of all before it */
};
static_assert(sizeof(struct pac_seal) == PAC_ANCHOR_SIZE, "on-disk size");

/* Fill in the magic and the digest. A version of 0 becomes the newest. */
void pac_header_checksum(struct pac_header *header);
void pac_seal_checksum(struct pac_seal *seal);

/* Whether a header has the magic and matches its own digest. Only an anchor makes it trusted. */
bool pac_header_is_whole(const struct pac_header *header);

bool pac_header_has_ancestor(const struct pac_header *header, const uint8_t uuid[PAC_UUID_SIZE]);

/* Whether a header claims to be one revision from another, as in a header update or a cloning. */
bool pac_header_is_neighbour(const struct pac_header *header, const struct pac_header *other);

/* Whether an earlier user's key may unwrap the volume key, from an earlier header. */
bool pac_header_is_rewrapped(const struct pac_header *header);

/* The papers' trees keep the papers' leaves. Only the default tree has encrypted ones. */
static inline enum pac_leaf_type
pac_default_leaves(enum pac_tree_type tree, uint32_t arity)
{
	return tree == PAC_TREE_BALANCED && arity == PAC_MAX_FANOUT ? PAC_LEAVES_AES_GCM :
								      PAC_LEAVES_SHA_256;
}

static inline enum pac_leaf_type
pac_header_leaves(const struct pac_header *header)
{
	return header->version >= 2 ? header->leaves : PAC_LEAVES_SHA_256;
}

/* Convert a header of an earlier format, and mark the rest of the volume as yet to follow. */
void pac_header_upgrade(struct pac_header *header);

/* Check a whole header's fields. Fails with PAC_E_UNSUPPORTED or PAC_E_HEADER. */
int pac_header_parse(const struct pac_header *header, struct pac_layout *layout,
		     struct pac_error *err);

/* What a header says, for the host. */
void pac_header_describe(const struct pac_header *header, struct pac_info *info);

/* The record of a snapshot of the state that a seal names. */
void pac_seal_snapshot(const struct pac_seal *seal, struct pac_seal *snapshot);

/* Add to info what an anchor's record says. */
void pac_seal_describe(const struct pac_seal *seal, struct pac_info *info);

/* Fails with PAC_E_ANCHOR_DAMAGED or PAC_E_UNSUPPORTED. */
int pac_seal_parse(const struct pac_seal *seal, struct pac_error *err);

void pac_label_make(struct pac_label *label, const uint8_t uuid[PAC_UUID_SIZE],
		    struct pac_hasher *hasher);
bool pac_label_verify(const struct pac_label *label, struct pac_hasher *hasher);

/* Fill in the magic and the MAC. */
void pac_ckpt_record_sign(struct pac_ckpt_record *record, struct pac_hasher *hasher);
bool pac_ckpt_record_verify(const struct pac_ckpt_record *record, struct pac_hasher *hasher);

/* Whether a checkpoint record is genuine, and describes this checkpoint. */
bool pac_ckpt_record_is_for(const struct pac_ckpt_record *record,
			    const struct pac_checkpoint *checkpoint, struct pac_hasher *hasher);

/* Whether a leaf has an entry, and each is zero, is lost, or names a physical block. */
bool pac_leaf_is_valid(const union pac_page *leaf, const struct pac_layout *layout);

/* The request that hashes a page. A page that is all zero has the zero hash instead. */
struct pac_hash_request pac_page_request(uint32_t domain, uint32_t level, uint64_t index,
					 const union pac_page *page);

/* Given a page's completed request: whether the page has the expected hash, and is valid. */
bool pac_page_verify(const struct pac_hash_request *req, const struct pac_hash *expected,
		     const struct pac_layout *layout);

static inline bool
pac_hash_is_zero(const struct pac_hash *hash)
{
	return pac_is_zero(hash, sizeof(*hash));
}

#endif
