/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_ticket.h"

#include "spdk/thread.h"

#define BUCKET_BITS 9

LIST_HEAD(bucket, vbdev_pac_ticket);

struct vbdev_pac_tickets {
	uint64_t count;
	struct bucket buckets[1 << BUCKET_BITS];
};

/* Its address is the io_device. An SPDK thread may move to another core, so TLS will not do. */
static char g_device;

static int
tickets_create(void *io_device, void *ctx)
{
	return 0;
}

static void
tickets_destroy(void *io_device, void *ctx)
{
	assert(((struct vbdev_pac_tickets *)ctx)->count == 0);
}

void
vbdev_pac_tickets_init(void)
{
	spdk_io_device_register(&g_device, tickets_create, tickets_destroy,
				sizeof(struct vbdev_pac_tickets), "pac_tickets");
}

void
vbdev_pac_tickets_fini(void)
{
	spdk_io_device_unregister(&g_device, NULL);
}

struct vbdev_pac_tickets *
vbdev_pac_tickets_get(void)
{
	struct spdk_io_channel *ch = spdk_get_io_channel(&g_device);

	return ch != NULL ? spdk_io_channel_get_ctx(ch) : NULL;
}

void
vbdev_pac_tickets_put(struct vbdev_pac_tickets *tickets)
{
	spdk_put_io_channel(spdk_io_channel_from_ctx(tickets));
}

/* The arrays lie at equal distances in a pool, and the factor spreads any such series evenly. */
static struct bucket *
bucket_of(struct vbdev_pac_tickets *tickets, const struct iovec *iovs)
{
	return &tickets->buckets[(uintptr_t)iovs * UINT64_C(0x9e3779b97f4a7c15) >>
				 (64 - BUCKET_BITS)];
}

void
vbdev_pac_ticket_issue(struct vbdev_pac_tickets *tickets, struct vbdev_pac_ticket *ticket)
{
	LIST_INSERT_HEAD(bucket_of(tickets, ticket->iovs), ticket, link);
	tickets->count++;
}

void
vbdev_pac_ticket_revoke(struct vbdev_pac_tickets *tickets, struct vbdev_pac_ticket *ticket)
{
	LIST_REMOVE(ticket, link);
	tickets->count--;
}

const struct vbdev_pac_ticket *
vbdev_pac_ticket_find(struct vbdev_pac_tickets *tickets, const struct spdk_bdev_io *bdev_io)
{
	const struct vbdev_pac_ticket *ticket;

	/* In other types of I/O, iovs may be left over from an earlier use of the structure. */
	if (tickets->count == 0 ||
	    (bdev_io->type != SPDK_BDEV_IO_TYPE_READ && bdev_io->type != SPDK_BDEV_IO_TYPE_WRITE)) {
		return NULL;
	}
	LIST_FOREACH(ticket, bucket_of(tickets, bdev_io->u.bdev.iovs), link) {
		if (ticket->iovs == bdev_io->u.bdev.iovs) {
			break;
		}
	}
	return ticket;
}
