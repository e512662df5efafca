/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * RPCs for what no network transport can do or see, to be preloaded into a target.
 *
 * probe_io reads or writes a bdev with exactly the iovecs that a test names. A file stands for
 * the client's memory: it is loaded before the I/O, and stored after it.
 */

#include "spdk/bdev_module.h"
#include "spdk/env.h"
#include "spdk/nvme.h"
#include "spdk/rpc.h"
#include "spdk/string.h"
#include "spdk/thread.h"
#include "spdk/util.h"

#define MAX_IOVS    1024
#define MAX_NUMBERS 1024
#define PAGE	    4096

/* Belongs to the app thread. */
struct probe {
	char *name;
	char *path;
	bool write;
	uint64_t offset;
	/* Until the memory is loaded, each iov_base is an offset into it. */
	struct iovec iovs[MAX_IOVS];
	size_t iovcnt;

	struct spdk_jsonrpc_request *request;
	int fd;
	uint8_t *memory;
	ssize_t size;
	struct spdk_bdev_desc *desc;
	struct spdk_io_channel *channel;
};

/* Each three numbers are an iovec's offset and length, and how many times in a row it comes. */
static int
decode_pieces(const struct spdk_json_val *val, void *out)
{
	struct probe *probe = SPDK_CONTAINEROF(out, struct probe, iovs);
	uint64_t numbers[MAX_NUMBERS];
	size_t count;

	if (spdk_json_decode_array(val, spdk_json_decode_uint64, numbers, MAX_NUMBERS, &count,
				   sizeof(*numbers)) != 0) {
		return -EINVAL;
	}
	for (const uint64_t *piece = numbers; piece + 3 <= numbers + count; piece += 3) {
		if (piece[2] > MAX_IOVS - probe->iovcnt) {
			return -EINVAL;
		}
		for (uint64_t i = 0; i < piece[2]; i++) {
			probe->iovs[probe->iovcnt++] = (struct iovec){ (void *)piece[0], piece[1] };
		}
	}
	return 0;
}

static const struct spdk_json_object_decoder g_decoders[] = {
	{ "name", offsetof(struct probe, name), spdk_json_decode_string, false },
	{ "memory", offsetof(struct probe, path), spdk_json_decode_string, false },
	{ "write", offsetof(struct probe, write), spdk_json_decode_bool, false },
	{ "offset", offsetof(struct probe, offset), spdk_json_decode_uint64, false },
	{ "pieces", offsetof(struct probe, iovs), decode_pieces, false },
};

static void
probe_end(struct probe *probe, int rc)
{
	if (rc == 0) {
		spdk_jsonrpc_send_bool_response(probe->request, true);
	} else {
		spdk_jsonrpc_send_error_response(probe->request, rc, spdk_strerror(-rc));
	}
	if (probe->channel != NULL) {
		spdk_put_io_channel(probe->channel);
	}
	if (probe->desc != NULL) {
		spdk_bdev_close(probe->desc);
	}
	if (probe->fd >= 0) {
		close(probe->fd);
	}
	spdk_dma_free(probe->memory);
	free(probe->name);
	free(probe->path);
	free(probe);
}

static void
probe_done(struct spdk_bdev_io *bdev_io, bool success, void *ctx)
{
	struct probe *probe = ctx;

	spdk_bdev_free_io(bdev_io);
	if (pwrite(probe->fd, probe->memory, probe->size, 0) != probe->size) {
		probe_end(probe, -ENOSPC);
		return;
	}
	probe_end(probe, success ? 0 : -EIO);
}

static int
probe_load(struct probe *probe)
{
	probe->fd = open(probe->path, O_RDWR | O_CLOEXEC);
	if (probe->fd < 0) {
		return -errno;
	}
	probe->size = lseek(probe->fd, 0, SEEK_END);
	probe->memory = spdk_dma_malloc(probe->size, PAGE, NULL);
	if (probe->memory == NULL) {
		return -ENOMEM;
	}
	return pread(probe->fd, probe->memory, probe->size, 0) == probe->size ? 0 : -ENODATA;
}

/* A removal waits for probe_end(), which comes anyway. */
static void
probe_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *ctx)
{
}

static int
probe_submit(struct probe *probe)
{
	uint64_t length = 0;
	int rc;

	for (size_t i = 0; i < probe->iovcnt; i++) {
		probe->iovs[i].iov_base = probe->memory + (uintptr_t)probe->iovs[i].iov_base;
		length += probe->iovs[i].iov_len;
	}
	rc = spdk_bdev_open_ext(probe->name, probe->write, probe_event, NULL, &probe->desc);
	if (rc != 0) {
		return rc;
	}
	probe->channel = spdk_bdev_get_io_channel(probe->desc);
	if (probe->channel == NULL) {
		return -ENOMEM;
	}
	return (probe->write ? spdk_bdev_writev : spdk_bdev_readv)(
		probe->desc, probe->channel, probe->iovs, probe->iovcnt, probe->offset, length,
		probe_done, probe);
}

static void
rpc_probe_io(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct probe *probe = calloc(1, sizeof(*probe));
	int rc;

	assert(probe != NULL);
	probe->request = request;
	probe->fd = -1;
	if (spdk_json_decode_object(params, g_decoders, SPDK_COUNTOF(g_decoders), probe) != 0) {
		probe_end(probe, -EINVAL);
		return;
	}
	rc = probe_load(probe);
	if (rc == 0) {
		rc = probe_submit(probe);
	}
	if (rc != 0) {
		probe_end(probe, rc);
	}
}
SPDK_RPC_REGISTER("probe_io", rpc_probe_io, SPDK_RPC_RUNTIME)

/* The bdevs that report one. NVMe-oF tells its hosts of a cache whatever the bdev says. */
static void
rpc_probe_write_caches(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

	spdk_json_write_array_begin(w);
	for (struct spdk_bdev *bdev = spdk_bdev_first(); bdev; bdev = spdk_bdev_next(bdev)) {
		if (spdk_bdev_has_write_cache(bdev)) {
			spdk_json_write_string(w, spdk_bdev_get_name(bdev));
		}
	}
	spdk_json_write_array_end(w);
	spdk_jsonrpc_end_result(request, w);
}
SPDK_RPC_REGISTER("probe_write_caches", rpc_probe_write_caches, SPDK_RPC_RUNTIME)

/* Each NVMe controller gets one fixed host id at its next reset. No RPC of SPDK's sets the id. */
static void
rpc_probe_fix_host_id(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	for (struct spdk_bdev *bdev = spdk_bdev_first(); bdev; bdev = spdk_bdev_next(bdev)) {
		if (strcmp(spdk_bdev_get_module_name(bdev), "nvme") == 0) {
			struct spdk_nvme_ns *ns = bdev->fn_table->get_module_ctx(bdev->ctxt);
			const struct spdk_nvme_ctrlr_opts *opts =
				spdk_nvme_ctrlr_get_opts(spdk_nvme_ns_get_ctrlr(ns));

			memset((void *)opts->extended_host_id, 1, sizeof(opts->extended_host_id));
		}
	}
	spdk_jsonrpc_send_bool_response(request, true);
}
SPDK_RPC_REGISTER("probe_fix_host_id", rpc_probe_fix_host_id, SPDK_RPC_RUNTIME)
