/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_io.h"
#include "vbdev_pac_client.h"

#include "spdk/env.h"
#include "spdk/likely.h"
#include "spdk/nvme_spec.h"

/* Decrypting this much takes less time than the histograms' first bucket. */
#define CLOCK_SHARED_BYTES (32 * 1024)

/* Belongs to one thread. */
struct vbdev_pac_channel {
	struct vbdev_pac_port port;
	uint64_t outstanding; /* I/Os in the engine */
	/* The last reading of the clock; the I/O that has shared it, and how much may. */
	uint64_t now;
	uint64_t bytes_since_now;
	uint64_t shared_bytes;
	double ns_per_tick;
	struct spdk_io_channel_iter *reset; /* a reset that waits for those I/Os */
	struct spdk_io_channel_iter *closing; /* a gate change that waits for them too */
	enum vbdev_pac_gate gate;
	STAILQ_HEAD(vbdev_pac_ios, vbdev_pac_io) held;
	struct vbdev_pac_discards discards;
	struct vbdev_pac_clients clients;
};

/* The driver_ctx of a client's I/O. It belongs to that I/O's thread. */
struct vbdev_pac_io {
	struct pac_io engine;
	struct vbdev_pac_channel *ch;
	enum pac_io_type type; /* the client's; a flush may follow a read */
	struct vbdev_pac_needs needs;
	STAILQ_ENTRY(vbdev_pac_io) link; /* while the gate holds the I/O */
	bool from_stack; /* stack_io is in use */
	struct vbdev_pac_stack_io stack_io;
};

static struct vbdev_pac_disk *
io_disk(const struct spdk_bdev_io *bdev_io)
{
	return SPDK_CONTAINEROF(bdev_io->bdev, struct vbdev_pac_disk, bdev);
}

static void
io_report(struct spdk_bdev_io *bdev_io, int status)
{
	if (spdk_likely(status == 0)) {
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_SUCCESS);
	} else if (status == -EBADMSG) {
		spdk_bdev_io_complete_nvme_status(bdev_io, 0, SPDK_NVME_SCT_MEDIA_ERROR,
						  SPDK_NVME_SC_UNRECOVERED_READ_ERROR);
	} else if (status == -EROFS) {
		spdk_bdev_io_complete_nvme_status(bdev_io, 0, SPDK_NVME_SCT_COMMAND_SPECIFIC,
						  SPDK_NVME_SC_ATTEMPTED_WRITE_TO_RO_RANGE);
	} else if (status == -ECANCELED) {
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_ABORTED);
	} else {
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_FAILED);
	}
}

static void
io_complete(struct spdk_bdev_io *bdev_io, int status)
{
	struct vbdev_pac_io *io = (struct vbdev_pac_io *)bdev_io->driver_ctx;

	if (spdk_unlikely(io->from_stack)) {
		vbdev_pac_chain_answer(&io->stack_io, status);
	} else {
		io_report(bdev_io, status);
	}
}

/* Runs from a message, as an I/O's callback cannot close the port. Drops gate_visit()'s ref. */
static void
gate_drained(void *iter)
{
	struct spdk_io_channel *io_ch = spdk_io_channel_iter_get_channel(iter);
	struct vbdev_pac_disk *disk = spdk_io_channel_iter_get_io_device(iter);
	struct vbdev_pac_channel *ch = spdk_io_channel_get_ctx(io_ch);

	vbdev_pac_port_close(&ch->port, disk->update);
	spdk_put_io_channel(io_ch);
	spdk_for_each_channel_continue(iter, 0);
}

static void
channel_drained(struct vbdev_pac_channel *ch)
{
	if (spdk_unlikely(ch->reset != NULL)) {
		spdk_for_each_channel_continue(ch->reset, 0);
		ch->reset = NULL;
	}
	if (spdk_unlikely(ch->closing != NULL)) {
		spdk_thread_send_msg(spdk_get_thread(), gate_drained, ch->closing);
		ch->closing = NULL;
	}
}

/*
 * Reading the clock takes up to 20 ns, so small I/Os that end in one poll share a reading. The tick
 * that the thread has already will not do: the poll may have done all of an I/O's crypto since.
 */
static uint64_t
channel_now(struct vbdev_pac_channel *ch, uint64_t submitted, uint64_t bytes)
{
	uint64_t poll_began = spdk_thread_get_last_tsc(ch->port.origin.thread);

	ch->bytes_since_now += spdk_max(bytes, PAC_BLOCK_SIZE);
	if (ch->now <= spdk_max(poll_began, submitted) || ch->bytes_since_now > ch->shared_bytes) {
		ch->now = spdk_get_ticks();
		ch->bytes_since_now = 0;
	}
	return spdk_max(ch->now, submitted);
}

/* The start is the bdev layer's, so the time in its queues counts too. */
static void
io_count(struct vbdev_pac_io *io, int status)
{
	struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);
	uint64_t submitted = spdk_bdev_io_get_submit_tsc(bdev_io);
	uint64_t bytes = bdev_io->u.bdev.num_blocks * bdev_io->bdev->blocklen;
	int64_t ticks = channel_now(io->ch, submitted, bytes) - submitted;

	pac_channel_count(io->ch->port.engine, io->type, status == 0 ? bytes : 0,
			  (int64_t)(ticks * io->ch->ns_per_tick));
}

static void
io_done(struct pac_io *engine, int status)
{
	struct vbdev_pac_io *io = SPDK_CONTAINEROF(engine, struct vbdev_pac_io, engine);
	struct vbdev_pac_channel *ch = io->ch;

	ch->outstanding--;
	io_count(io, status);
	io_complete(spdk_bdev_io_from_ctx(io), status);
	if (ch->outstanding == 0) {
		channel_drained(ch);
	}
}

static bool
iovs_hold(const struct iovec *iovs, int iovcnt, uint64_t length)
{
	uint64_t total = 0;

	for (int i = 0; i < iovcnt; i++) {
		total += iovs[i].iov_len;
	}
	return total >= length;
}

static void
io_submit(struct vbdev_pac_io *io, enum pac_io_type type, void (*done)(struct pac_io *, int))
{
	const struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);
	const struct spdk_bdev_io_block_params *params = &bdev_io->u.bdev;
	struct pac_io *engine = &io->engine;
	int rc;

	*engine = (struct pac_io){
		.type = type,
		.fua = io->needs.fua && (type == PAC_IO_WRITE || type == PAC_IO_ZERO),
		.remote = io->needs.remote,
		.done = done,
	};
	/* A flush covers the whole volume, whatever range it names. */
	if (type != PAC_IO_FLUSH) {
		engine->offset = params->offset_blocks * bdev_io->bdev->blocklen;
		engine->length = params->num_blocks * bdev_io->bdev->blocklen;
	}
	if (type == PAC_IO_READ || type == PAC_IO_WRITE) {
		bool copied = io->from_stack && io->stack_io.page.iov_base != NULL;

		engine->iov = copied ? &io->stack_io.page : params->iovs;
	}
	rc = pac_channel_submit(io->ch->port.engine, engine);
	if (spdk_unlikely(rc != 0)) {
		io_done(engine, rc);
	}
}

static void
read_sealed(struct pac_io *engine, int status)
{
	struct vbdev_pac_io *io = SPDK_CONTAINEROF(engine, struct vbdev_pac_io, engine);

	if (status == 0 && io->needs.stacked) {
		__atomic_store_n(&io_disk(spdk_bdev_io_from_ctx(io))->unstacked_changes, false,
				 __ATOMIC_RELAXED);
	}
	/* A volume that can no longer seal still serves the reads that did not ask for a seal. */
	io_done(engine, io->needs.fua ? status : 0);
}

/* The seal comes second, so that it covers whatever the read has returned. */
static void
read_then_seal(struct pac_io *engine, int status)
{
	if (status != 0) {
		io_done(engine, status);
		return;
	}
	io_submit(SPDK_CONTAINEROF(engine, struct vbdev_pac_io, engine), PAC_IO_FLUSH, read_sealed);
}

/* Returns whether the I/O may enter the engine. The first I/O after a reopen opens the port. */
static bool
io_pass_gate(struct vbdev_pac_io *io)
{
	struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);
	struct vbdev_pac_channel *ch = io->ch;

	if (ch->gate == VBDEV_PAC_GATE_HOLD) {
		STAILQ_INSERT_TAIL(&ch->held, io, link);
		return false;
	}
	if (ch->gate == VBDEV_PAC_GATE_FAIL ||
	    vbdev_pac_port_open(&ch->port, io_disk(bdev_io)->update) != 0) {
		io_complete(bdev_io, -EIO);
		return false;
	}
	return true;
}

static void
io_start(struct vbdev_pac_io *io)
{
	struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);
	const struct spdk_bdev_io_block_params *params = &bdev_io->u.bdev;
	uint64_t length = params->num_blocks * bdev_io->bdev->blocklen;
	struct vbdev_pac_disk *disk = io_disk(bdev_io);
	enum pac_io_type type = io->type;

	if (spdk_unlikely(io->ch->gate != VBDEV_PAC_GATE_OPEN || io->ch->port.engine == NULL) &&
	    !io_pass_gate(io)) {
		return;
	}
	if (spdk_unlikely(length == 0 && type != PAC_IO_FLUSH)) {
		io_complete(bdev_io, 0);
		return;
	}
	if ((type == PAC_IO_READ || type == PAC_IO_WRITE) &&
	    spdk_unlikely(!iovs_hold(params->iovs, params->iovcnt, length))) {
		io_complete(bdev_io, -EINVAL);
		return;
	}
	if (type == PAC_IO_WRITE || type == PAC_IO_ZERO) {
		vbdev_pac_note_change(&io->needs, &disk->unstacked_changes);
	}
	io->ch->outstanding++;
	if (type == PAC_IO_READ &&
	    vbdev_pac_read_needs_seal(&io->needs, &disk->unstacked_changes)) {
		io_submit(io, type, read_then_seal);
	} else {
		io_submit(io, type, io_done);
	}
}

static void
io_accept(struct spdk_io_channel *io_ch, struct spdk_bdev_io *bdev_io, enum pac_io_type type)
{
	struct vbdev_pac_io *io = (struct vbdev_pac_io *)bdev_io->driver_ctx;

	io->ch = spdk_io_channel_get_ctx(io_ch);
	io->needs = vbdev_pac_clients_get_needs(&io->ch->clients, bdev_io);
	io->type = io->needs.flush ? PAC_IO_FLUSH : type;
	io->from_stack =
		io->needs.stacked || (io->needs.ticketed && (io->needs.fua || io->needs.flush));
	if (spdk_unlikely(io->from_stack)) {
		io->stack_io = (struct vbdev_pac_stack_io){
			.bdev_io = bdev_io,
			.chains = &io_disk(bdev_io)->chains,
			.discards = &io->ch->discards,
			.complete = io_report,
		};
		if (vbdev_pac_chain_accept(&io->stack_io, &io->needs) != 0) {
			io_complete(bdev_io, -ENOMEM);
			return;
		}
	}
	io_start(io);
}

static void
read_start(struct spdk_io_channel *io_ch, struct spdk_bdev_io *bdev_io, bool has_buffer)
{
	if (spdk_unlikely(!has_buffer)) {
		io_report(bdev_io, -ENOBUFS);
		return;
	}
	io_accept(io_ch, bdev_io, PAC_IO_READ);
}

static struct vbdev_pac_io *
held_take(struct vbdev_pac_channel *ch)
{
	struct vbdev_pac_io *io = STAILQ_FIRST(&ch->held);

	if (io != NULL) {
		STAILQ_REMOVE_HEAD(&ch->held, link);
	}
	return io;
}

static void
gate_visit(struct spdk_io_channel_iter *iter)
{
	struct spdk_io_channel *io_ch = spdk_io_channel_iter_get_channel(iter);
	struct vbdev_pac_disk *disk = spdk_io_channel_iter_get_io_device(iter);
	struct vbdev_pac_channel *ch = spdk_io_channel_get_ctx(io_ch);
	struct vbdev_pac_io *io;

	ch->gate = __atomic_load_n(&disk->gate, __ATOMIC_ACQUIRE);
	if (ch->gate != VBDEV_PAC_GATE_OPEN && ch->port.engine != NULL) {
		spdk_io_channel_ref(io_ch);
		ch->closing = iter;
		if (ch->outstanding == 0) {
			channel_drained(ch);
		}
		return;
	}
	while (ch->gate != VBDEV_PAC_GATE_HOLD && (io = held_take(ch)) != NULL) {
		io_start(io);
	}
	spdk_for_each_channel_continue(iter, 0);
}

void
vbdev_pac_io_set_gate(struct vbdev_pac_disk *disk, enum vbdev_pac_gate gate,
		      spdk_channel_for_each_cpl done, void *ctx)
{
	__atomic_store_n(&disk->gate, gate, __ATOMIC_RELEASE);
	spdk_for_each_channel(disk, gate_visit, ctx, done);
}

/* The bdev layer lets no new I/O through during a reset. */
static void
reset_drain(struct spdk_io_channel_iter *iter)
{
	struct spdk_io_channel *io_ch = spdk_io_channel_iter_get_channel(iter);
	struct vbdev_pac_channel *ch = spdk_io_channel_get_ctx(io_ch);
	struct vbdev_pac_io *io;

	while ((io = held_take(ch)) != NULL) {
		io_complete(spdk_bdev_io_from_ctx(io), -ECANCELED);
	}
	if (ch->outstanding > 0) {
		ch->reset = iter;
		return;
	}
	spdk_for_each_channel_continue(iter, 0);
}

void
vbdev_pac_io_drain(struct vbdev_pac_disk *disk, spdk_channel_for_each_cpl done, void *ctx)
{
	spdk_for_each_channel(disk, reset_drain, ctx, done);
}

void
vbdev_pac_io_submit(struct spdk_io_channel *io_ch, struct spdk_bdev_io *bdev_io)
{
	switch (bdev_io->type) {
	case SPDK_BDEV_IO_TYPE_READ:
		spdk_bdev_io_get_buf(bdev_io, read_start,
				     bdev_io->u.bdev.num_blocks * bdev_io->bdev->blocklen);
		break;
	case SPDK_BDEV_IO_TYPE_WRITE:
		io_accept(io_ch, bdev_io, PAC_IO_WRITE);
		break;
	case SPDK_BDEV_IO_TYPE_UNMAP:
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		io_accept(io_ch, bdev_io, PAC_IO_ZERO);
		break;
	case SPDK_BDEV_IO_TYPE_FLUSH:
		io_accept(io_ch, bdev_io, PAC_IO_FLUSH);
		break;
	default:
		io_report(bdev_io, -ENOTSUP);
		break;
	}
}

static int
channel_create(void *io_device, void *ctx)
{
	struct vbdev_pac_disk *disk = io_device;
	struct vbdev_pac_channel *ch = ctx;
	int rc = vbdev_pac_clients_init(&ch->clients, &disk->bdev);

	if (rc != 0) {
		return rc;
	}
	STAILQ_INIT(&ch->held);
	STAILQ_INIT(&ch->discards);
	ch->ns_per_tick = (double)SPDK_SEC_TO_NSEC / spdk_get_ticks_hz();
	/* A thread that runs on interrupts has no polls to tell that time has passed. */
	ch->shared_bytes = spdk_interrupt_mode_is_enabled() ? 0 : CLOCK_SHARED_BYTES;
	ch->gate = __atomic_load_n(&disk->gate, __ATOMIC_ACQUIRE);
	if (ch->gate == VBDEV_PAC_GATE_OPEN) {
		rc = vbdev_pac_port_open(&ch->port, disk->update);
	}
	if (rc != 0) {
		vbdev_pac_clients_fini(&ch->clients);
	}
	return rc;
}

static void
channel_destroy(void *io_device, void *ctx)
{
	struct vbdev_pac_disk *disk = io_device;
	struct vbdev_pac_channel *ch = ctx;

	assert(ch->outstanding == 0 && STAILQ_EMPTY(&ch->held));
	if (ch->port.engine != NULL) {
		vbdev_pac_port_close(&ch->port, disk->update);
	}
	vbdev_pac_clients_fini(&ch->clients);
}

void
vbdev_pac_io_device_register(struct vbdev_pac_disk *disk)
{
	spdk_io_device_register(disk, channel_create, channel_destroy,
				sizeof(struct vbdev_pac_channel), disk->bdev.name);
}

int
vbdev_pac_io_get_ctx_size(void)
{
	return sizeof(struct vbdev_pac_io);
}
