/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Checks that the bases work, before a volume is closed for a reopen. On the update thread. */

#include "vbdev_pac_host.h"

#include "spdk/env.h"

struct probe {
	struct vbdev_pac_update *update;
	struct pac_dev_io io;
	struct iovec iov;
	bool flush;
	pac_done_fn done;
	void *arg;
};

static void probe_answered(struct pac_dev_io *io, int status);

static void
probe_send(struct probe *probe, enum pac_dev_io_type type, enum pac_dev dev, uint64_t block)
{
	probe->io = (struct pac_dev_io){
		.type = type,
		.dev = dev,
		.block = block,
		.count = 1,
		.iov = &probe->iov,
		.iovcnt = 1,
		.done = probe_answered,
	};
	vbdev_pac_queue_submit(&probe->update->queue, &probe->io);
}

static void
probe_end(struct probe *probe, const struct pac_error *err)
{
	probe->done(probe->arg, err);
	spdk_dma_free(probe->iov.iov_base);
	free(probe);
}

static void
probe_answered(struct pac_dev_io *io, int status)
{
	struct probe *probe = SPDK_CONTAINEROF(io, struct probe, io);
	const struct vbdev_pac_base *bases = probe->update->bases;
	bool read = io->type == PAC_DEV_READ;
	struct pac_error err;

	if (status != 0 && read && io->block == 0) {
		/* Block 0 may be a bad sector, which an open tolerates, so try the last block. */
		probe_send(probe, PAC_DEV_READ, io->dev,
			   vbdev_pac_base_blocks(&bases[io->dev]) - 1);
	} else if (status != 0) {
		pac_error_set(
			&err, PAC_E_IO,
			"base '%s' still fails %s, so volume '%s' could not open, and is left "
			"as it is: fix the base, then repeat this call",
			spdk_bdev_get_name(bases[io->dev].bdev), read ? "reads" : "flushes",
			probe->update->config->name);
		probe_end(probe, &err);
	} else if (read && probe->flush) {
		probe_send(probe, PAC_DEV_FLUSH, io->dev, 0);
	} else if (io->dev == PAC_DEV_DATA && bases[PAC_DEV_META].desc != NULL) {
		probe_send(probe, PAC_DEV_READ, PAC_DEV_META, 0);
	} else {
		probe_end(probe, NULL);
	}
}

void
vbdev_pac_probe_bases(struct vbdev_pac_update *update, bool flush, pac_done_fn done, void *arg)
{
	struct probe *probe = malloc(sizeof(*probe));
	void *block = spdk_dma_zmalloc(PAC_BLOCK_SIZE, PAC_BLOCK_SIZE, NULL);
	struct pac_error err;

	if (probe == NULL || block == NULL) {
		free(probe);
		spdk_dma_free(block);
		pac_error_set(&err, PAC_E_NO_MEMORY, "there is no memory for the call");
		done(arg, &err);
		return;
	}
	*probe = (struct probe){
		.update = update,
		.iov = { block, PAC_BLOCK_SIZE },
		.flush = flush,
		.done = done,
		.arg = arg,
	};
	probe_send(probe, PAC_DEV_READ, PAC_DEV_DATA, 0);
}
