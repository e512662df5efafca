/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_barrier_io.h"
#include "vbdev_pac_client.h"

#include "spdk/likely.h"

/* An I/O with more iovecs than this allocates its array. */
#define INLINE_IOVS 4

/* One thread's way to a barrier's volumes. */
struct route {
	struct vbdev_pac_tickets *tickets;
	struct spdk_io_channel *volumes[VBDEV_PAC_BARRIER_MAX_VOLUMES];
};

/* Belongs to one thread. */
struct barrier_channel {
	struct vbdev_pac_clients clients;
	struct spdk_io_channel *base;
	struct route route;
};

/* A flush of all of a barrier's volumes at once. */
struct flush {
	struct vbdev_pac_barrier *barrier;
	struct route *route;
	void (*done)(struct flush *flush);
	struct vbdev_pac_ticket ticket;
	struct iovec iov;
	struct spdk_bdev_io_wait_entry wait;
	int submitted;
	int ended;
	bool ok;
};

/* The driver_ctx of a client's I/O. */
struct barrier_io {
	struct barrier_channel *ch;
	struct vbdev_pac_needs needs;
	union {
		struct {
			struct iovec *iovs; /* NULL unless the I/O has a ticket */
			struct vbdev_pac_ticket ticket;
			struct iovec inline_iovs[INLINE_IOVS];
			struct spdk_bdev_io_wait_entry wait;
		};
		struct flush flush;
	};
};

/* A bdev that is being destructed can have no channel. */
struct last_flush {
	struct route route;
	struct flush flush;
	vbdev_pac_barrier_sealed_fn done;
};

static void
route_close(struct route *route)
{
	for (size_t i = 0; i < SPDK_COUNTOF(route->volumes) && route->volumes[i] != NULL; i++) {
		spdk_put_io_channel(route->volumes[i]);
	}
	vbdev_pac_tickets_put(route->tickets);
}

/* route must be zeroed. Returns false if out of memory. */
static bool
route_open(struct route *route, const struct vbdev_pac_barrier *barrier)
{
	route->tickets = vbdev_pac_tickets_get();
	for (int i = 0; route->tickets != NULL && i < barrier->volume_count; i++) {
		route->volumes[i] = spdk_bdev_get_io_channel(barrier->volumes[i]);
		if (route->volumes[i] == NULL) {
			route_close(route);
			return false;
		}
	}
	return route->tickets != NULL;
}

/* Call when the bdev layer has no I/O structure left. fn runs once there is one. */
static void
retry_later(struct spdk_bdev_io_wait_entry *wait, struct spdk_bdev_desc *desc,
	    struct spdk_io_channel *ch, spdk_bdev_io_wait_cb fn, void *arg)
{
	*wait = (struct spdk_bdev_io_wait_entry){
		.bdev = spdk_bdev_desc_get_bdev(desc),
		.cb_fn = fn,
		.cb_arg = arg,
	};
	if (spdk_bdev_queue_io_wait(wait->bdev, ch, wait) != 0) {
		spdk_thread_send_msg(spdk_get_thread(), fn, arg);
	}
}

static void
flush_count(struct flush *flush, bool ok)
{
	flush->ok &= ok;
	if (++flush->ended == flush->barrier->volume_count) {
		vbdev_pac_ticket_revoke(flush->route->tickets, &flush->ticket);
		flush->done(flush);
	}
}

static void
flush_volume_done(struct spdk_bdev_io *volume_io, bool success, void *flush)
{
	spdk_bdev_free_io(volume_io);
	flush_count(flush, success);
}

static void
flush_submit(void *ctx)
{
	struct flush *flush = ctx;
	int count = flush->barrier->volume_count;

	for (int i = flush->submitted; i < count; i++) {
		struct spdk_bdev_desc *volume = flush->barrier->volumes[i];
		int rc = spdk_bdev_readv_blocks(volume, flush->route->volumes[i], &flush->iov, 1, 0,
						0, flush_volume_done, flush);

		if (rc == -ENOMEM) {
			flush->submitted = i;
			retry_later(&flush->wait, volume, flush->route->volumes[i], flush_submit,
				    flush);
			return;
		}
		if (rc != 0) {
			flush_count(flush, false);
		}
	}
}

static void
flush_start(struct flush *flush, struct vbdev_pac_barrier *barrier, struct route *route,
	    bool remote, void (*done)(struct flush *flush))
{
	*flush = (struct flush){
		.barrier = barrier,
		.route = route,
		.done = done,
		.ticket = { .iovs = &flush->iov, .remote = remote, .flush = true },
		/* Without an address, the bdev layer would look for a buffer. */
		.iov.iov_base = flush,
		.ok = true,
	};
	vbdev_pac_ticket_issue(route->tickets, &flush->ticket);
	flush_submit(flush);
}

static void
last_flush_done(struct flush *flush)
{
	struct last_flush *last = SPDK_CONTAINEROF(flush, struct last_flush, flush);

	route_close(&last->route);
	last->done(flush->barrier, flush->ok);
	free(last);
}

void
vbdev_pac_barrier_io_seal(struct vbdev_pac_barrier *barrier, vbdev_pac_barrier_sealed_fn done)
{
	struct last_flush *last = calloc(1, sizeof(*last));

	if (last == NULL || !route_open(&last->route, barrier)) {
		free(last);
		done(barrier, false);
		return;
	}
	last->done = done;
	flush_start(&last->flush, barrier, &last->route, false, last_flush_done);
}

static void
io_flushed(struct flush *flush)
{
	struct barrier_io *io = SPDK_CONTAINEROF(flush, struct barrier_io, flush);
	struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);
	bool wanted = bdev_io->type == SPDK_BDEV_IO_TYPE_FLUSH || io->needs.fua;

	if (flush->ok && io->needs.stacked) {
		__atomic_store_n(&flush->barrier->unstacked_changes, false, __ATOMIC_RELAXED);
	}
	spdk_bdev_io_complete(bdev_io, flush->ok || !wanted ? SPDK_BDEV_IO_STATUS_SUCCESS :
							      SPDK_BDEV_IO_STATUS_FAILED);
}

static void
io_flush(struct barrier_io *io)
{
	flush_start(&io->flush, spdk_bdev_io_from_ctx(io)->bdev->ctxt, &io->ch->route,
		    io->needs.remote, io_flushed);
}

static void
io_drop_ticket(struct barrier_io *io)
{
	if (io->iovs == NULL) {
		return;
	}
	vbdev_pac_ticket_revoke(io->ch->route.tickets, &io->ticket);
	if (spdk_unlikely(io->iovs != io->inline_iovs)) {
		free(io->iovs);
	}
}

static void
io_done(struct spdk_bdev_io *base_io, bool success, void *ctx)
{
	struct barrier_io *io = ctx;
	struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);
	struct vbdev_pac_barrier *barrier = bdev_io->bdev->ctxt;

	io_drop_ticket(io);
	if (bdev_io->type == SPDK_BDEV_IO_TYPE_READ && success &&
	    spdk_unlikely(vbdev_pac_read_needs_seal(&io->needs, &barrier->unstacked_changes))) {
		spdk_bdev_free_io(base_io);
		io_flush(io);
		return;
	}
	spdk_bdev_io_complete_base_io_status(bdev_io, base_io);
	spdk_bdev_free_io(base_io);
}

static int
io_submit_to(struct barrier_io *io, struct spdk_bdev_desc *base)
{
	struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);
	const struct spdk_bdev_io_block_params *params = &bdev_io->u.bdev;
	struct spdk_io_channel *ch = io->ch->base;

	switch (bdev_io->type) {
	case SPDK_BDEV_IO_TYPE_READ:
		return spdk_bdev_readv_blocks(base, ch, io->iovs, params->iovcnt,
					      params->offset_blocks, params->num_blocks, io_done,
					      io);
	case SPDK_BDEV_IO_TYPE_WRITE:
		return spdk_bdev_writev_blocks(base, ch, io->iovs, params->iovcnt,
					       params->offset_blocks, params->num_blocks, io_done,
					       io);
	case SPDK_BDEV_IO_TYPE_UNMAP:
		return spdk_bdev_unmap_blocks(base, ch, params->offset_blocks, params->num_blocks,
					      io_done, io);
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		return spdk_bdev_write_zeroes_blocks(base, ch, params->offset_blocks,
						     params->num_blocks, io_done, io);
	case SPDK_BDEV_IO_TYPE_RESET:
		return spdk_bdev_reset(base, ch, io_done, io);
	default:
		return -ENOTSUP;
	}
}

static void
io_pass_down(void *ctx)
{
	struct barrier_io *io = ctx;
	struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);
	struct vbdev_pac_barrier *barrier = bdev_io->bdev->ctxt;
	int rc = io_submit_to(io, barrier->base);

	if (spdk_unlikely(rc == -ENOMEM)) {
		retry_later(&io->wait, barrier->base, io->ch->base, io_pass_down, io);
	} else if (spdk_unlikely(rc != 0)) {
		io_drop_ticket(io);
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_FAILED);
	}
}

/* The client's own array will not do for a ticket: the client may submit it elsewhere too. */
static void
io_start_with_ticket(struct spdk_io_channel *io_ch, struct spdk_bdev_io *bdev_io, bool has_buffer)
{
	struct barrier_io *io = (struct barrier_io *)bdev_io->driver_ctx;
	struct vbdev_pac_barrier *barrier = bdev_io->bdev->ctxt;
	bool write = bdev_io->type == SPDK_BDEV_IO_TYPE_WRITE;
	int count = bdev_io->u.bdev.iovcnt;

	if (spdk_likely(has_buffer)) {
		io->iovs =
			count <= INLINE_IOVS ? io->inline_iovs : malloc(count * sizeof(*io->iovs));
	}
	if (spdk_unlikely(io->iovs == NULL)) {
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_FAILED);
		return;
	}
	for (int i = 0; i < count; i++) {
		io->iovs[i] = bdev_io->u.bdev.iovs[i];
	}
	io->needs = vbdev_pac_clients_get_needs(&io->ch->clients, bdev_io);
	if (write) {
		vbdev_pac_note_change(&io->needs, &barrier->unstacked_changes);
	}
	io->ticket = (struct vbdev_pac_ticket){
		.iovs = io->iovs,
		.fua = write && io->needs.fua,
		.remote = io->needs.remote,
		.stacked = io->needs.stacked,
	};
	vbdev_pac_ticket_issue(io->ch->route.tickets, &io->ticket);
	io_pass_down(io);
}

void
vbdev_pac_barrier_io_submit(struct spdk_io_channel *io_ch, struct spdk_bdev_io *bdev_io)
{
	struct barrier_io *io = (struct barrier_io *)bdev_io->driver_ctx;

	io->ch = spdk_io_channel_get_ctx(io_ch);
	io->iovs = NULL;
	switch (bdev_io->type) {
	case SPDK_BDEV_IO_TYPE_READ:
		spdk_bdev_io_get_buf(bdev_io, io_start_with_ticket,
				     bdev_io->u.bdev.num_blocks * bdev_io->bdev->blocklen);
		break;
	case SPDK_BDEV_IO_TYPE_WRITE:
		io_start_with_ticket(io_ch, bdev_io, true);
		break;
	case SPDK_BDEV_IO_TYPE_FLUSH:
		io->needs = vbdev_pac_clients_get_needs(&io->ch->clients, bdev_io);
		io_flush(io);
		break;
	default:
		/* An unmap or a write-zeroes can bear no ticket, so the volume seals it. */
		io_pass_down(io);
		break;
	}
}

static int
channel_create(void *io_device, void *ctx)
{
	struct vbdev_pac_barrier *barrier = io_device;
	struct barrier_channel *ch = ctx;

	if (!route_open(&ch->route, barrier)) {
		return -ENOMEM;
	}
	ch->base = spdk_bdev_get_io_channel(barrier->base);
	if (ch->base != NULL) {
		if (vbdev_pac_clients_init(&ch->clients, &barrier->bdev) == 0) {
			return 0;
		}
		spdk_put_io_channel(ch->base);
	}
	route_close(&ch->route);
	return -ENOMEM;
}

static void
channel_destroy(void *io_device, void *ctx)
{
	struct barrier_channel *ch = ctx;

	vbdev_pac_clients_fini(&ch->clients);
	spdk_put_io_channel(ch->base);
	route_close(&ch->route);
}

void
vbdev_pac_barrier_io_register(struct vbdev_pac_barrier *barrier)
{
	spdk_io_device_register(barrier, channel_create, channel_destroy,
				sizeof(struct barrier_channel), barrier->bdev.name);
}

int
vbdev_pac_barrier_io_get_ctx_size(void)
{
	return sizeof(struct barrier_io);
}
