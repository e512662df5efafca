/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_blobstore.h"

#include "spdk/crc32.h"
#include "spdk/endian.h"
#include "spdk/util.h"

#define PAGE	VBDEV_PAC_BLOB_PAGE_SIZE
#define VERSION 3
#define NO_PAGE UINT32_MAX

#define CLUSTERS_PER_PAGE 512
/* In the first byte of a blob's flags. */
#define FLAG_THIN 1

/* Offsets in the first page. */
enum {
	SUPER_VERSION = 8,
	SUPER_CLEAN = 16,
	SUPER_CLUSTER_SIZE = 28,
	SUPER_MD_START = 48,
	SUPER_MD_LEN = 52,
	SUPER_TYPE = 56,
	SUPER_SIZE = 80,
	SUPER_PAGE_SIZE = 92,
};

/* Offsets in a metadata page. A blob's first page has its own index in the blob's id. */
enum {
	PAGE_SEQUENCE = 8,
	PAGE_DESCRIPTORS = 16,
	PAGE_NEXT = PAGE - 8,
	PAGE_CRC = PAGE - 4,
};

/* A descriptor is a type of one byte, a length of four, and a body. */
enum descriptor_type {
	DESCRIPTOR_PADDING = 0,
	DESCRIPTOR_XATTR = 2,
	DESCRIPTOR_FLAGS = 3,
	DESCRIPTOR_INTERNAL_XATTR = 4,
	DESCRIPTOR_EXTENT_TABLE = 5,
	DESCRIPTOR_EXTENT_PAGE = 6,
};
#define DESCRIPTOR_HEAD 5

struct descriptor {
	enum descriptor_type type;
	uint8_t *body;
	uint32_t length;
};

/*
 * Called for each cluster of the blob that begins at first. entry is in the extent page, and holds
 * the cluster's number, or 0 for none.
 */
typedef void (*cluster_fn)(struct vbdev_pac_blobstore *store, struct vbdev_pac_blob_page *first,
			   struct vbdev_pac_blob_page *page, uint8_t *entry);

static uint32_t
page_crc(const uint8_t *page)
{
	return ~spdk_crc32c_update(page, PAGE_CRC, UINT32_MAX);
}

static void
page_changed(struct vbdev_pac_blob_page *page)
{
	to_le32(page->bytes + PAGE_CRC, page_crc(page->bytes));
	page->changed = true;
}

static uint64_t
md_clusters(const struct vbdev_pac_blobstore *store)
{
	return spdk_divide_round_up(((uint64_t)store->md_start + store->md_len) * PAGE,
				    store->cluster_size);
}

bool
vbdev_pac_blob_page_is_super(const uint8_t *page)
{
	return memcmp(page, "SPDKBLOB", 8) == 0;
}

bool
vbdev_pac_blob_pages_list_same_range(const uint8_t *a, const uint8_t *b)
{
	const size_t first_cluster = PAGE_DESCRIPTORS + DESCRIPTOR_HEAD;

	/* Up to the descriptor's type, a page has only the blob's id and zeroes. */
	return a[PAGE_DESCRIPTORS] == DESCRIPTOR_EXTENT_PAGE && from_le64(a) >> 32 == 1 &&
	       memcmp(a, b, PAGE_DESCRIPTORS + 1) == 0 &&
	       from_le32(a + first_cluster) == from_le32(b + first_cluster);
}

bool
vbdev_pac_blobstore_init(struct vbdev_pac_blobstore *store, const uint8_t *super)
{
	uint32_t page_size = from_le32(super + SUPER_PAGE_SIZE);
	uint64_t clusters;

	*store = (struct vbdev_pac_blobstore){
		.md_start = from_le32(super + SUPER_MD_START),
		.md_len = from_le32(super + SUPER_MD_LEN),
		.cluster_size = from_le32(super + SUPER_CLUSTER_SIZE),
		.clean = from_le32(super + SUPER_CLEAN) != 0,
	};
	if (!vbdev_pac_blob_page_is_super(super) ||
	    memcmp(super + SUPER_TYPE, "LVOLSTORE", 10) != 0 ||
	    page_crc(super) != from_le32(super + PAGE_CRC) ||
	    from_le32(super + SUPER_VERSION) != VERSION || (page_size != 0 && page_size != PAGE) ||
	    store->cluster_size == 0 || store->cluster_size % PAGE != 0) {
		return false;
	}
	clusters = from_le64(super + SUPER_SIZE) / store->cluster_size;
	store->clusters = clusters;
	return clusters < UINT32_MAX && md_clusters(store) <= clusters;
}

int
vbdev_pac_blobstore_add(struct vbdev_pac_blobstore *store, uint32_t index, const uint8_t *page)
{
	struct vbdev_pac_blob_page *pages = store->pages;

	/* No blob has the id 0, so most pages need no checksum. */
	if (from_le64(page) == 0 || page_crc(page) != from_le32(page + PAGE_CRC)) {
		return 0;
	}
	if (store->count == 0 || spdk_u64_is_pow2(store->count)) {
		pages = reallocarray(pages, 2 * store->count + 1, sizeof(*pages));
		if (pages == NULL) {
			return -ENOMEM;
		}
		store->pages = pages;
	}
	pages[store->count] = (struct vbdev_pac_blob_page){ .index = index };
	memcpy(pages[store->count++].bytes, page, PAGE);
	return 0;
}

static int
page_compare(const void *key, const void *item)
{
	uint32_t a = *(const uint32_t *)key, b = ((const struct vbdev_pac_blob_page *)item)->index;

	return (a > b) - (a < b);
}

static struct vbdev_pac_blob_page *
page_find(const struct vbdev_pac_blobstore *store, uint32_t index)
{
	return bsearch(&index, store->pages, store->count, sizeof(*store->pages), page_compare);
}

static uint64_t
blob_id(const struct vbdev_pac_blob_page *page)
{
	return from_le64(page->bytes);
}

static bool
begins_blob(const struct vbdev_pac_blob_page *page)
{
	return page != NULL && blob_id(page) == (UINT64_C(1) << 32 | page->index) &&
	       from_le32(page->bytes + PAGE_SEQUENCE) == 0;
}

/* A zeroed descriptor steps to the first. Returns 1, 0 at the end, or -EILSEQ. */
static int
descriptor_next(struct vbdev_pac_blob_page *page, struct descriptor *desc)
{
	uint8_t *at =
		desc->body != NULL ? desc->body + desc->length : page->bytes + PAGE_DESCRIPTORS;
	ptrdiff_t room = page->bytes + PAGE_NEXT - at - DESCRIPTOR_HEAD;

	if (room < 0) {
		return 0;
	}
	*desc = (struct descriptor){ at[0], at + DESCRIPTOR_HEAD, from_le32(at + 1) };
	if (desc->length > room) {
		return -EILSEQ;
	}
	return desc->type != DESCRIPTOR_PADDING || desc->length != 0;
}

/* The value of an internal attribute, or NULL. An lvol's attributes all fit in its first page. */
static const uint8_t *
blob_attribute(struct vbdev_pac_blob_page *first, const char *name)
{
	struct descriptor desc = {};
	size_t length = strlen(name);

	/* The body is the lengths of the name and of the value, and then those two. */
	while (descriptor_next(first, &desc) > 0) {
		if (desc.type == DESCRIPTOR_INTERNAL_XATTR &&
		    desc.length >= 4 + length + sizeof(uint64_t) &&
		    from_le16(desc.body) == length && memcmp(desc.body + 4, name, length) == 0) {
			return desc.body + 4 + length;
		}
	}
	return NULL;
}

/* A clone of a bdev outside the store still names the snapshot that it had in between. */
static bool
blob_has_parent(struct vbdev_pac_blob_page *first, uint64_t id)
{
	const uint8_t *parent = blob_attribute(first, "SNAP");

	return parent != NULL && from_le64(parent) == id &&
	       blob_attribute(first, "EXTSNAP") == NULL;
}

/* The body is the first cluster's index in the blob, and then the clusters, with 0 for none. */
static int
extent_page_visit(struct vbdev_pac_blobstore *store, struct vbdev_pac_blob_page *first,
		  uint32_t index, uint64_t blob_size, cluster_fn fn)
{
	struct vbdev_pac_blob_page *page = page_find(store, index);
	struct descriptor desc = {};
	uint32_t length;

	if (page == NULL || descriptor_next(page, &desc) <= 0 ||
	    desc.type != DESCRIPTOR_EXTENT_PAGE || desc.length < 4 || desc.length % 4 != 0 ||
	    from_le32(desc.body) % CLUSTERS_PER_PAGE != 0 || from_le32(desc.body) >= blob_size) {
		return -EILSEQ;
	}
	/* A page that is too long stays so: lvol takes the blob to have grown, and may have used
	 * it. */
	length = 4 + 4 * spdk_min(blob_size - from_le32(desc.body), CLUSTERS_PER_PAGE);
	if (desc.length < length) {
		memset(desc.body + desc.length, 0, length - desc.length);
		desc.length = length;
		to_le32(desc.body - 4, length);
		page_changed(page);
	}
	for (uint32_t at = 4; at + 4 <= desc.length; at += 4) {
		if (from_le32(desc.body + at) >= store->clusters) {
			return -EILSEQ;
		}
		fn(store, first, page, desc.body + at);
	}
	return descriptor_next(page, &desc) == 0 ? 0 : -EILSEQ;
}

/* An extent table is the blob's size, and then pairs of an extent page, or 0, and a count. */
static int
descriptor_visit(struct vbdev_pac_blobstore *store, struct vbdev_pac_blob_page *first,
		 const struct descriptor *desc, cluster_fn fn)
{
	int rc = 0;

	switch (desc->type) {
	case DESCRIPTOR_EXTENT_TABLE:
		for (uint32_t at = 8; rc == 0 && at + 8 <= desc->length; at += 8) {
			uint32_t index = from_le32(desc->body + at);

			if (index != 0) {
				rc = extent_page_visit(store, first, index, from_le64(desc->body),
						       fn);
			}
		}
		return rc;
	case DESCRIPTOR_PADDING:
	case DESCRIPTOR_XATTR:
	case DESCRIPTOR_FLAGS:
	case DESCRIPTOR_INTERNAL_XATTR:
		return 0;
	default:
		return -EILSEQ;
	}
}

static int
blob_visit(struct vbdev_pac_blobstore *store, struct vbdev_pac_blob_page *first, cluster_fn fn)
{
	struct vbdev_pac_blob_page *page = first;

	for (uint32_t sequence = 0; page != NULL && blob_id(page) == blob_id(first) &&
				    from_le32(page->bytes + PAGE_SEQUENCE) == sequence;
	     sequence++) {
		uint32_t next = from_le32(page->bytes + PAGE_NEXT);
		struct descriptor desc = {};
		int rc;

		while ((rc = descriptor_next(page, &desc)) > 0 &&
		       (rc = descriptor_visit(store, first, &desc, fn)) == 0) {
		}
		if (rc != 0 || next == NO_PAGE) {
			return rc;
		}
		page = page_find(store, next);
	}
	return -EILSEQ;
}

/* lvol opens no thick blob that lacks a cluster, as one does after half of a shrink. */
static void
blob_make_thin(struct vbdev_pac_blob_page *first)
{
	struct descriptor desc = {};

	if (descriptor_next(first, &desc) > 0 && desc.type == DESCRIPTOR_FLAGS && desc.length > 0 &&
	    !(desc.body[0] & FLAG_THIN)) {
		desc.body[0] |= FLAG_THIN;
		page_changed(first);
	}
}

static void
cluster_mark(struct vbdev_pac_blobstore *store, struct vbdev_pac_blob_page *first,
	     struct vbdev_pac_blob_page *page, uint8_t *entry)
{
	if (from_le32(entry) != 0) {
		spdk_bit_array_set(store->used, from_le32(entry));
	} else {
		blob_make_thin(first);
	}
}

static void
cluster_drop_if_marked(struct vbdev_pac_blobstore *store, struct vbdev_pac_blob_page *first,
		       struct vbdev_pac_blob_page *page, uint8_t *entry)
{
	if (spdk_bit_array_get(store->used, from_le32(entry))) {
		to_le32(entry, 0);
		page_changed(page);
	}
}

/*
 * While a snapshot is being made or deleted, it names its lvol. As in SPDK, the snapshot stays only
 * if it is that lvol's parent. An lvol that a delete has begun to give clusters then gives them
 * back.
 */
static int
snapshot_repair(struct vbdev_pac_blobstore *store, struct vbdev_pac_blob_page *snapshot)
{
	const uint8_t *id =
		blob_attribute(snapshot, "SNAPRM") ?: blob_attribute(snapshot, "SNAPTMP");
	struct vbdev_pac_blob_page *lvol = id != NULL ? page_find(store, from_le32(id)) : NULL;

	if (!begins_blob(lvol)) {
		return 0;
	}
	if (!blob_has_parent(lvol, blob_id(snapshot))) {
		memset(snapshot->bytes, 0, PAGE);
		snapshot->changed = true;
		return 0;
	}
	spdk_bit_array_clear_mask(store->used);
	return blob_visit(store, snapshot, cluster_mark) ?:
		       blob_visit(store, lvol, cluster_drop_if_marked);
}

int
vbdev_pac_blobstore_repair(struct vbdev_pac_blobstore *store)
{
	int rc = 0;

	store->used = spdk_bit_array_create(store->clusters);
	if (store->used == NULL) {
		return -ENOMEM;
	}
	for (size_t i = 0; rc == 0 && i < store->count; i++) {
		rc = begins_blob(&store->pages[i]) ? snapshot_repair(store, &store->pages[i]) : 0;
	}
	spdk_bit_array_clear_mask(store->used);
	for (size_t i = 0; rc == 0 && i < store->count; i++) {
		rc = begins_blob(&store->pages[i]) ?
			     blob_visit(store, &store->pages[i], cluster_mark) :
			     0;
	}
	for (uint32_t cluster = 0; cluster < md_clusters(store); cluster++) {
		spdk_bit_array_set(store->used, cluster);
	}
	return rc;
}

void
vbdev_pac_blobstore_free(struct vbdev_pac_blobstore *store)
{
	spdk_bit_array_free(&store->used);
	free(store->pages);
}
