/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A host's reset of a volume. It resets the bases that have commands outstanding, waits for the
 * clients' I/O, and lets the engine take back the quarantined blocks.
 *
 * All of it runs on the app thread. The volume stays, because the host has its bdev open.
 */

#include "vbdev_pac_volume.h"

/* Skip the request unless the volume is open. The watchdog's timeout is then short anyway. */
static void
reset_ask(struct vbdev_pac *pac, enum vbdev_pac_request_type type, spdk_msg_fn answered,
	  spdk_msg_fn skipped)
{
	if (vbdev_pac_get_phase(pac) != NULL) {
		skipped(pac);
		return;
	}
	pac->reset.request.type = type;
	pac->reset.request.done = answered;
	pac->reset.request.ctx = pac;
	vbdev_pac_request_start(pac, &pac->reset.request);
}

static void
reset_take_answer(struct vbdev_pac *pac)
{
	pac->reset.failed |= pac->reset.request.err.code != 0;
	vbdev_pac_request_end(pac, &pac->reset.request);
}

static void
reset_succeed(void *bdev_io)
{
	spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_SUCCESS);
}

static void
reset_fail(void *bdev_io)
{
	spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_FAILED);
}

static void
reset_end(void *ctx)
{
	struct vbdev_pac *pac = ctx;
	struct spdk_bdev_io *bdev_io = pac->reset.bdev_io;

	pac->reset.bdev_io = NULL;
	spdk_thread_send_msg(spdk_bdev_io_get_thread(bdev_io),
			     pac->reset.failed ? reset_fail : reset_succeed, bdev_io);
}

static void
reset_engine_done(void *pac)
{
	reset_take_answer(pac);
	reset_end(pac);
}

static void
reset_drained(struct spdk_io_channel_iter *iter, int status)
{
	reset_ask(spdk_io_channel_iter_get_ctx(iter), VBDEV_PAC_REQUEST_RESET, reset_engine_done,
		  reset_end);
}

static void
reset_drain(void *ctx)
{
	struct vbdev_pac *pac = ctx;

	vbdev_pac_io_drain(&pac->disk, reset_drained, pac);
}

static void
reset_bases_done(void *pac)
{
	reset_take_answer(pac);
	reset_drain(pac);
}

void
vbdev_pac_reset(void *ctx)
{
	struct spdk_bdev_io *bdev_io = ctx;
	struct vbdev_pac *pac = bdev_io->bdev->ctxt;

	pac->reset.bdev_io = bdev_io;
	pac->reset.failed = false;
	reset_ask(pac, VBDEV_PAC_REQUEST_RESET_BASES, reset_bases_done, reset_drain);
}
