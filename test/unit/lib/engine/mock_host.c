/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "mock_host.h"

#include "ut.h"

struct mock_host g_host;

static void
host_submit(void *ctx, struct pac_dev_io *io)
{
	(void)ctx;
	assert(g_host.io_count < MOCK_MAX_IOS && io->dev == PAC_DEV_DATA);
	assert(io->block + io->count <= g_host.block_count);
	g_host.ios[g_host.io_count++] = io;
	g_host.submitted[io->type]++;
}

static void
host_anchor(void *ctx, const struct pac_anchor_call *call)
{
	(void)ctx;
	assert(!g_host.call_outstanding && call->type == PAC_ANCHOR_SWAP);
	g_host.call = *call;
	g_host.call_outstanding = true;
	g_host.calls++;
}

static uint64_t
host_now(void *ctx)
{
	(void)ctx;
	return g_host.now;
}

static void
host_random(void *ctx, void *buf, size_t len)
{
	(void)ctx;
	ut_random_fill(buf, len);
}

static void *
host_dma_alloc(void *ctx, size_t size)
{
	(void)ctx;
	return aligned_alloc(PAC_BLOCK_SIZE, size);
}

static void
host_dma_free(void *ctx, void *buf)
{
	(void)ctx;
	free(buf);
}

static void
host_log(void *ctx, enum pac_log_level level, const char *message)
{
	(void)ctx, (void)level, (void)message;
}

static void
host_violation(void *ctx, const struct pac_violation *violation)
{
	(void)ctx;
	g_host.violation = *violation;
	g_host.violations++;
}

const struct pac_host_ops g_mock_host_ops = {
	.submit = host_submit,
	.anchor = host_anchor,
	.now = host_now,
	.random = host_random,
	.dma_alloc = host_dma_alloc,
	.dma_free = host_dma_free,
	.log = host_log,
	.violation = host_violation,
};

void
mock_host_init(uint64_t blocks)
{
	g_host = (struct mock_host){
		.now = 1,
		.blocks = calloc(blocks, sizeof(*g_host.blocks)),
		.block_writes = calloc(blocks, sizeof(*g_host.block_writes)),
		.block_count = blocks,
	};
	assert(g_host.blocks != NULL && g_host.block_writes != NULL);
}

void
mock_host_fini(void)
{
	free(g_host.blocks);
	free(g_host.block_writes);
}

void
mock_host_complete(uint32_t index)
{
	struct pac_dev_io *io;

	UT_REQUIRE(index < g_host.io_count);
	io = g_host.ios[index];
	g_host.io_count--;
	memmove(&g_host.ios[index], &g_host.ios[index + 1], (g_host.io_count - index) * sizeof(io));

	if (io->type == PAC_DEV_READ) {
		memcpy(io->iov->iov_base, &g_host.blocks[io->block], io->iov->iov_len);
	} else if (io->type == PAC_DEV_WRITE) {
		memcpy(&g_host.blocks[io->block], io->iov->iov_base, io->iov->iov_len);
		for (uint32_t i = 0; i < io->count; i++) {
			g_host.block_writes[io->block + i]++;
		}
	}
	io->done(io, 0);
}

void
mock_host_compare_and_swap(void)
{
	struct pac_anchor_call *call = &g_host.call;

	UT_REQUIRE(g_host.call_outstanding);
	if (memcmp(&g_host.record, call->expected, PAC_ANCHOR_SIZE) == 0 ||
	    memcmp(&g_host.record, call->record, PAC_ANCHOR_SIZE) == 0) {
		memcpy(&g_host.record, call->record, PAC_ANCHOR_SIZE);
		call->error.code = 0;
	} else {
		pac_error_set(&call->error, PAC_E_IN_USE, "the anchor holds another record");
	}
}
