/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "contract.h"

#include "anchor.h"
#include "cache_loss.h"
#include "config.h"
#include "disk.h"
#include "freezes.h"
#include "invariants.h"
#include "late_writes.h"
#include "leftovers.h"
#include "medium.h"

#include "engine/volume/open.h"

static void
check_transfer(const struct pac_dev_io *io)
{
	uint64_t size = g_config.dev_blocks[io->dev];
	uint64_t bytes = 0;

	SIM_CHECK(io->count > 0 && io->block < size && io->count <= size - io->block,
		  "host-contract", "I/O to blocks %" PRIu64 "+%u of a base of %" PRIu64, io->block,
		  io->count, size);
	for (int i = 0; i < io->iovcnt; i++) {
		invariants_check_buffer(io->iov[i].iov_base, io->iov[i].iov_len);
		bytes += io->iov[i].iov_len;
	}
	SIM_CHECK(bytes == (uint64_t)io->count * PAC_BLOCK_SIZE, "host-contract",
		  "iovecs of %" PRIu64 " bytes for %u blocks", bytes, io->count);
}

void
contract_check_io(const struct pac_dev_io *io)
{
	const struct pac_opening *opening = g_sim.vol->opening;

	SIM_CHECK(g_config.dev_blocks[io->dev] != 0, "host-contract", "I/O to an absent base");
	SIM_CHECK(io->type == PAC_DEV_READ || !g_config.opts.read_only, "read-only-wrote",
		  "a read-only volume submits a %s", disk_type_name(io));
	/* The loss that this prevents needs a kill and then a lost cache, which seldom meet. */
	SIM_CHECK(io->type != PAC_DEV_READ || opening == NULL || !opening->finishes_destroy ||
			  g_sim.vol->flusher.wanted > 0,
		  "destroy-unflushed",
		  "an open reads what a destroy has left, and has asked for no flush");
	if (io->type == PAC_DEV_READ || io->type == PAC_DEV_WRITE) {
		check_transfer(io);
	}
	if (io->type == PAC_DEV_WRITE) {
		leftovers_check_write(io);
	}
}

void
contract_check_pair(const struct pac_dev_io *io, const struct pac_dev_io *other,
		    enum sim_thread other_thread)
{
	SIM_CHECK(other != io, "host-contract", "an I/O was submitted twice");
	if (other->dev != io->dev) {
		return;
	}
	SIM_CHECK(other_thread != SIM_UPDATER || scheduler_thread() != SIM_UPDATER ||
			  (io->type != PAC_DEV_RESET && other->type != PAC_DEV_RESET),
		  "host-contract", "the update thread has I/O outstanding beside a reset");
	SIM_CHECK(!disk_is_change(io) || !disk_is_change(other) ||
			  !sim_overlap(io->block, io->count, other->block, other->count),
		  "written-twice", "a %s and a %s of base %d block %" PRIu64 " are in flight",
		  disk_type_name(other), disk_type_name(io), io->dev,
		  PAC_MAX(io->block, other->block));
}

/* An open sees whether a base takes writes, with a block that holds nothing and stays as it is. */
static bool
is_probe(const struct pac_dev_io *io)
{
	return io->type == PAC_DEV_WRITE && io->block == PAC_SCRATCH_BLOCK && io->count == 1 &&
	       ((g_sim.excuses & SIM_EXCUSE_LIE) || cache_loss_happened() ||
		medium_holds(io->dev, io->block, io->iov->iov_base));
}

void
contract_check_change(const struct pac_dev_io *io)
{
	SIM_CHECK(anchor_is_owned() || is_probe(io), "write-before-owner",
		  "a base is written before the anchor names its new owner");
	SIM_CHECK(!late_writes_exist_from(LATE_WRITES_FOREIGN), "unfenced-takeover",
		  "a base is written while its last owner's writes can still land");
	SIM_CHECK(!late_writes_exist_from(LATE_WRITES_HANDED_OVER), "late-write-reopen",
		  "a base is written while the last open's failed writes can still land");
	SIM_CHECK(!anchor_has_fenced(), "fenced", "a fenced volume starts a write to a base");
	SIM_CHECK(anchor_lease_holds(), "lease", "a base is written without a lease");
	freezes_check_change(io);
}

void
contract_check_released(void)
{
	disk_check_idle();
	SIM_CHECK(!late_writes_are_local() || disk_has_failed_reset(), "late-write",
		  "a failed write can still land, under whoever opens the volume next");
}
