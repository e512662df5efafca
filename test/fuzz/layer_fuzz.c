/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A backup's layer: its header and its index, which come from untrusted storage. */

#include "../../app/pacctl/layer.h"
#include "fuzz.h"

#include <unistd.h>

/* Enough runs for three windows: every fourth block of one base, and pairs on the other. */
#define BASE_BLOCKS 1200
#define EXTENTS	    (BASE_BLOCKS / 4 * PAC_DEVS)

/* The parts of a layer that are parsed. */
struct parts {
	struct ctl_extent index[EXTENTS + 1];
	struct ctl_layer_header header;
};

static char g_path[] = "/tmp/layer_fuzz.XXXXXX";
static int g_fd = -1;
static struct parts g_valid;
static off_t g_index_at;

static bool
is_stored(uint64_t address)
{
	return address % CTL_BASE_SPAN < BASE_BLOCKS && address % 4 <= address / CTL_BASE_SPAN;
}

static void
file_remove(void)
{
	unlink(g_path);
}

static void
valid_make(void)
{
	struct ctl_layer_header header = { .base_blocks = { BASE_BLOCKS, BASE_BLOCKS },
					   .record.state = PAC_SEAL_SNAPSHOT };
	FILE *file = fmemopen(&g_valid, sizeof(g_valid), "r+");
	struct pac_bitset sets[PAC_DEVS];

	for (enum pac_dev dev = 0; dev < PAC_DEVS; dev++) {
		assert(pac_bitset_init(&sets[dev], BASE_BLOCKS));
		for (uint64_t block = 0; block < BASE_BLOCKS; block++) {
			if (is_stored(ctl_address(dev, block))) {
				pac_bitset_add(&sets[dev], block);
			}
		}
	}
	pac_seal_checksum(&header.record);
	ctl_layer_write_index(file, sets);
	ctl_layer_write_header(file, &header, sets);
	assert(fclose(file) == 0 && header.extents == EXTENTS);
	for (enum pac_dev dev = 0; dev < PAC_DEVS; dev++) {
		pac_bitset_fini(&sets[dev]);
	}
	g_index_at = (1 + header.blocks) * PAC_BLOCK_SIZE;
	g_fd = mkstemp(g_path);
	atexit(file_remove);
}

/* Every answer makes progress and lies among the file's blocks. An unpatched layer's is right. */
static void
lookup_check(struct ctl_layer *layer, uint64_t address, bool is_valid)
{
	uint64_t count = 8, offset;
	struct pac_error err;
	int rc = ctl_layer_find(layer, address, &count, &offset, &err);

	if (rc != 0) {
		assert(!is_valid);
		fuzz_check_error(rc, &err, PAC_E_ROLLBACK, PAC_E_ROLLBACK);
		return;
	}
	assert(count >= 1 && count <= 8 && offset % PAC_BLOCK_SIZE == 0);
	assert(offset == 0 || offset / PAC_BLOCK_SIZE + count <= 1 + layer->header.blocks);
	for (uint64_t i = 0; is_valid && i < count; i++) {
		assert((offset != 0) == is_stored(address + i));
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	struct ctl_layer layer;
	struct pac_error err;
	struct parts parts;
	int rc;

	if (g_fd < 0) {
		valid_make();
	}
	parts = g_valid;
	fuzz_patch(&parts, offsetof(struct parts, header.reserved2), input, size);
	pac_sha256(&parts.header, offsetof(struct ctl_layer_header, digest), &parts.header.digest);
	assert(pwrite(g_fd, &parts.header, PAC_BLOCK_SIZE, 0) == PAC_BLOCK_SIZE);
	assert(pwrite(g_fd, parts.index, sizeof(parts.index), g_index_at) == sizeof(parts.index));

	rc = ctl_layer_open(&layer, g_path, &err);
	if (rc != 0) {
		assert(size > 0);
		fuzz_check_error(rc, &err, PAC_E_ROLLBACK, PAC_E_UNSUPPORTED);
	}
	for (enum pac_dev dev = 0; dev < PAC_DEVS && rc == 0; dev++) {
		for (uint64_t block = 0; block < BASE_BLOCKS + 300; block += size == 0 ? 1 : 299) {
			lookup_check(&layer, ctl_address(dev, block), size == 0);
		}
	}
	ctl_layer_close(&layer);
	return 0;
}
