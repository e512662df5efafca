/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_client.h"
#include "vbdev_pac_barrier.h"
#include "vbdev_pac_stack.h"
#include "vbdev_pac_volume.h"

#include "spdk/nvme_spec.h"

#define NVMF_MODULE_NAME "NVMe-oF Target"

/* The usual cases take no lock: there is no claim, or it is the NVMe-oF target's. */
static const struct spdk_bdev_module *
get_claimant(const struct vbdev_pac_clients *clients, struct spdk_bdev *bdev)
{
	if (vbdev_pac_stack_is_held_by(bdev, clients->nvmf_module)) {
		return clients->nvmf_module;
	}
	return vbdev_pac_stack_is_held_by(bdev, NULL) ? NULL : vbdev_pac_stack_claimer(bdev);
}

static bool
is_nvmf(const struct spdk_bdev_module *module)
{
	return strcmp(module->name, NVMF_MODULE_NAME) == 0;
}

static bool
take_fua(struct spdk_bdev_io *bdev_io)
{
	uint32_t *cdw12 = &bdev_io->u.bdev.nvme_cdw12.raw;
	bool fua = *cdw12 & SPDK_NVME_IO_FLAGS_FORCE_UNIT_ACCESS;

	/* spdk_bdev_write() does not reset this field, so a stale flag would force a seal. */
	*cdw12 &= ~SPDK_NVME_IO_FLAGS_FORCE_UNIT_ACCESS;
	return fua;
}

/* Whether an export of this kind passes on every flush and FUA flag, with no bdev in between. */
static bool
passes_durability(enum vbdev_pac_export_kind kind, bool nvmf_claim)
{
	switch (kind) {
	case VBDEV_PAC_EXPORT_LOCAL:
		return true;
	case VBDEV_PAC_EXPORT_OTHER:
		/* A program may run the NVMe-oF target on threads of its own. */
		return !nvmf_claim;
	default:
		/* SPDK's SCSI layer drops FUA, and any flush of a multiple of 2^32 blocks. */
		return false;
	}
}

static struct vbdev_pac_needs
needs_without_ticket(struct vbdev_pac_clients *clients, struct spdk_bdev_io *bdev_io)
{
	const struct spdk_bdev_module *claimant = get_claimant(clients, bdev_io->bdev);
	enum vbdev_pac_export_kind kind = vbdev_pac_export_get_kind(clients->export);
	bool fua = bdev_io->type == SPDK_BDEV_IO_TYPE_WRITE && take_fua(bdev_io);
	bool change =
		bdev_io->type != SPDK_BDEV_IO_TYPE_READ && bdev_io->type != SPDK_BDEV_IO_TYPE_FLUSH;
	bool nvmf_claim, stacked;

	/* A pac volume on top flushes before each seal, and keeps out its own clients. */
	if (claimant == &g_pac_if) {
		return (struct vbdev_pac_needs){};
	}
	if (claimant != NULL && claimant != clients->nvmf_module && is_nvmf(claimant)) {
		clients->nvmf_module = claimant;
	}
	nvmf_claim = claimant != NULL && claimant == clients->nvmf_module;
	stacked = claimant != NULL && !nvmf_claim;

	/* The claim is exclusive, so nothing can sit between the target and the volume. */
	if (nvmf_claim && kind == VBDEV_PAC_EXPORT_NVMF) {
		struct vbdev_pac_nvmf_command command =
			vbdev_pac_nvmf_get_command(&clients->connections, bdev_io);

		return (struct vbdev_pac_needs){ .fua = command.fua, .remote = command.remote };
	}
	if (!stacked && passes_durability(kind, nvmf_claim)) {
		return (struct vbdev_pac_needs){ .fua = fua };
	}
	/* The client's connection cannot be seen from here, so any network may have brought it. */
	return (struct vbdev_pac_needs){
		.fua = change,
		.remote = kind != VBDEV_PAC_EXPORT_LOCAL && kind != VBDEV_PAC_EXPORT_VIRTIO_SCSI,
		.stacked = stacked,
	};
}

struct vbdev_pac_needs
vbdev_pac_clients_get_needs(struct vbdev_pac_clients *clients, struct spdk_bdev_io *bdev_io)
{
	const struct vbdev_pac_ticket *ticket = vbdev_pac_ticket_find(clients->tickets, bdev_io);

	if (ticket == NULL) {
		return needs_without_ticket(clients, bdev_io);
	}
	return (struct vbdev_pac_needs){
		.fua = ticket->fua,
		.remote = ticket->remote,
		.stacked = ticket->stacked,
		.ticketed = true,
		.flush = ticket->flush,
	};
}

static bool
is_stack(const struct spdk_bdev_module *claimant)
{
	return claimant != NULL && claimant != &g_pac_if && !is_nvmf(claimant);
}

/* What may drop the flushes of a volume's or a barrier's clients, or "". */
static const char *
dropper_on(struct spdk_bdev *bdev)
{
	const struct spdk_bdev_module *claimant = vbdev_pac_stack_claimer(bdev);

	if (claimant == &g_pac_if) {
		return "";
	}
	if (is_stack(claimant)) {
		return claimant->name;
	}
	if (vbdev_pac_export_exists(bdev, VBDEV_PAC_EXPORT_ISCSI)) {
		return "iscsi";
	}
	return vbdev_pac_export_exists(bdev, VBDEV_PAC_EXPORT_VIRTIO_SCSI) ? "vhost_scsi" : "";
}

/* Whether the bdev's writes reach the volume with no barrier and no other volume on the way. */
static bool
reaches_bare(struct spdk_bdev *bdev, const struct spdk_bdev *volume, int depth)
{
	struct vbdev_pac_description description;
	struct spdk_bdev *base;
	bool found = false;
	ssize_t cursor = 0;

	if (bdev->module == &g_pac_if || vbdev_pac_barrier_of(bdev) != NULL) {
		return bdev == volume;
	}
	if (vbdev_pac_description_load(&description, bdev) && depth < VBDEV_PAC_MAX_STACK_DEPTH) {
		while (!found &&
		       (base = vbdev_pac_description_next_base(&description, &cursor)) != NULL) {
			found = reaches_bare(base, volume, depth + 1);
		}
	}
	vbdev_pac_description_free(&description);
	return found;
}

/* Whether the stack on a volume has a top that takes writes, and is no barrier. */
static bool
has_bare_top(const struct spdk_bdev *volume)
{
	VBDEV_PAC_FOREACH_BDEV(top) {
		/* The bdev layer does not notice when an lvol becomes read-only. */
		if (top->internal.status == SPDK_BDEV_STATUS_READY &&
		    !is_stack(vbdev_pac_stack_claimer(top)) &&
		    top->fn_table->io_type_supported(top->ctxt, SPDK_BDEV_IO_TYPE_WRITE) &&
		    reaches_bare(top, volume, 0)) {
			return true;
		}
	}
	return false;
}

const char *
vbdev_pac_get_write_through_for(const struct vbdev_pac *pac)
{
	struct spdk_bdev *volume = spdk_bdev_get_by_name(pac->config.name);
	const char *on_barriers = NULL;

	if (volume != &pac->disk.bdev) {
		return "";
	}
	VBDEV_PAC_FOREACH_BDEV(bdev) {
		const struct vbdev_pac_barrier *barrier = vbdev_pac_barrier_of(bdev);

		if (barrier != NULL && vbdev_pac_barrier_rests_on(barrier, volume) &&
		    (on_barriers == NULL || on_barriers[0] == '\0')) {
			on_barriers = dropper_on(bdev);
		}
	}
	return on_barriers == NULL || has_bare_top(volume) ? dropper_on(volume) : on_barriers;
}

int
vbdev_pac_clients_init(struct vbdev_pac_clients *clients, struct spdk_bdev *bdev)
{
	if (is_stack(vbdev_pac_stack_claimer(bdev))) {
		vbdev_pac_nvmf_note_stack();
	}
	clients->tickets = vbdev_pac_tickets_get();
	if (clients->tickets == NULL) {
		return -ENOMEM;
	}
	clients->export = vbdev_pac_export_open(bdev);
	if (clients->export == NULL) {
		vbdev_pac_tickets_put(clients->tickets);
		return -ENOMEM;
	}
	return 0;
}

void
vbdev_pac_clients_fini(struct vbdev_pac_clients *clients)
{
	vbdev_pac_export_close(clients->export);
	vbdev_pac_tickets_put(clients->tickets);
}
