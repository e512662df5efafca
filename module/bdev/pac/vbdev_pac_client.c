/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_client.h"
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

struct vbdev_pac_needs
vbdev_pac_clients_get_needs(struct vbdev_pac_clients *clients, struct spdk_bdev_io *bdev_io)
{
	const struct spdk_bdev_module *claimant = get_claimant(clients, bdev_io->bdev);
	enum vbdev_pac_export_kind kind = vbdev_pac_export_get_kind(clients->export);
	bool fua = bdev_io->type == SPDK_BDEV_IO_TYPE_WRITE && take_fua(bdev_io);
	bool change =
		bdev_io->type != SPDK_BDEV_IO_TYPE_READ && bdev_io->type != SPDK_BDEV_IO_TYPE_FLUSH;
	bool nvmf_claim, stacked;

	/* A pac volume on top flushes before each seal, and keeps out its own clients. */
	if (claimant == bdev_io->bdev->module) {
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

const char *
vbdev_pac_get_write_through_for(const struct vbdev_pac *pac)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(pac->config.name);
	const struct spdk_bdev_module *claimant;

	if (bdev != &pac->disk.bdev) {
		return "";
	}
	claimant = vbdev_pac_stack_claimer(bdev);
	if (claimant == bdev->module) {
		return "";
	}
	if (claimant != NULL && !is_nvmf(claimant)) {
		return claimant->name;
	}
	if (vbdev_pac_export_exists(bdev, VBDEV_PAC_EXPORT_ISCSI)) {
		return "iscsi";
	}
	return vbdev_pac_export_exists(bdev, VBDEV_PAC_EXPORT_VIRTIO_SCSI) ? "vhost_scsi" : "";
}

int
vbdev_pac_clients_init(struct vbdev_pac_clients *clients, struct spdk_bdev *bdev)
{
	const struct spdk_bdev_module *claimant = vbdev_pac_stack_claimer(bdev);

	if (claimant != NULL && claimant != bdev->module && !is_nvmf(claimant)) {
		vbdev_pac_nvmf_note_stack();
	}
	clients->export = vbdev_pac_export_open(bdev);
	return clients->export != NULL ? 0 : -ENOMEM;
}

void
vbdev_pac_clients_fini(struct vbdev_pac_clients *clients)
{
	vbdev_pac_export_close(clients->export);
}
