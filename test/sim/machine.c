/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "machine.h"

#include "anchor.h"
#include "config.h"
#include "disk.h"
#include "host.h"

/* The oldest make room, and no anchor names them by then. */
#define WITNESSES 256

struct folder {
	struct kept_witness {
		uint8_t owner[PAC_OWNER_SIZE];
		struct pac_witness witness;
	} witnesses[WITNESSES];
	uint32_t created;
};

static struct machine {
	struct folder folders[2];
	/* The one that processes are given. */
	uint8_t folder;
	uint32_t reboots;
} g_machines[2];

static struct {
	uint8_t here;
	/* The last owner ran on the other machine, and may not have let go. */
	bool foreign;
	bool stopped_other;
	/* Of this boot. */
	bool fenced;
	uint32_t mapped;
} g_site;

static void
folders_empty(struct machine *machine)
{
	machine->folders[0].created = machine->folders[1].created = 0;
}

void
machine_reset(void)
{
	memset(&g_site, 0, sizeof(g_site));
	for (struct machine *machine = g_machines; machine < g_machines + 2; machine++) {
		folders_empty(machine);
		machine->folder = machine->reboots = 0;
	}
}

static struct folder *
folder_in_use(void)
{
	struct machine *machine = &g_machines[g_site.here];

	return &machine->folders[machine->folder];
}

static struct kept_witness *
witness_find(const uint8_t *owner)
{
	struct folder *folder = folder_in_use();

	for (uint32_t i = 0; i < PAC_MIN(folder->created, WITNESSES); i++) {
		if (memcmp(folder->witnesses[i].owner, owner, PAC_OWNER_SIZE) == 0) {
			return &folder->witnesses[i];
		}
	}
	return NULL;
}

static bool
witness_fails(struct pac_error *err)
{
	if (!sim_one_in(g_faults.allocation)) {
		return false;
	}
	g_sim.excuses |= SIM_EXCUSE_MEMORY;
	pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for a witness");
	return true;
}

static int
witness_locate(struct pac_witness_home *home, struct pac_error *err)
{
	const struct machine *machine = &g_machines[g_site.here];

	if (witness_fails(err)) {
		return err->code;
	}
	home->boot = 1 + g_site.here + 2 * machine->reboots;
	home->folder = machine->folder;
	return 0;
}

static int
witness_read(const uint8_t owner[PAC_OWNER_SIZE], struct pac_witness *witness,
	     struct pac_error *err)
{
	const struct kept_witness *kept = witness_find(owner);

	if (witness_fails(err)) {
		return err->code;
	}
	if (kept != NULL) {
		*witness = kept->witness;
		SIM_TRACE("the witness has record %" PRIu64 ", seal %" PRIu64 ", kept_out %" PRIu64,
			  witness->position, witness->counter, witness->kept_out);
	}
	return kept != NULL;
}

static struct pac_witness *
witness_create(const uint8_t owner[PAC_OWNER_SIZE], const struct pac_witness *contents,
	       struct pac_error *err)
{
	struct folder *folder = folder_in_use();
	struct kept_witness *kept;

	if (witness_fails(err)) {
		return NULL;
	}
	kept = &folder->witnesses[folder->created++ % WITNESSES];
	memcpy(kept->owner, owner, PAC_OWNER_SIZE);
	kept->witness = *contents;
	g_site.mapped++;
	return &kept->witness;
}

static void
witness_unmap(struct pac_witness *witness)
{
	(void)witness;
	g_site.mapped--;
}

static void
witness_remove(const uint8_t owner[PAC_OWNER_SIZE])
{
	struct kept_witness *kept = witness_find(owner);

	if (kept != NULL) {
		memset(kept->owner, 0xff, PAC_OWNER_SIZE);
	}
}

static const struct pac_witness_ops g_witness_ops = {
	.locate = witness_locate,
	.read = witness_read,
	.create = witness_create,
	.unmap = witness_unmap,
	.remove = witness_remove,
};

static void
fence_ends(void *arg)
{
	static const struct pac_error error = { PAC_E_IO,
						"the base has failed an NVMe reservation" };
	bool fails = sim_one_in(g_faults.reset_error);

	(void)arg;
	g_site.fenced = !fails && !sim_one_in(4);
	SIM_TRACE("the fence %s", fails ? "fails" : g_site.fenced ? "holds" : "is not available");
	if (g_site.fenced) {
		g_count.fences += g_site.foreign;
		disk_fence();
	}
	g_sim.excuses |= fails ? SIM_EXCUSE_DISK : 0;
	pac_volume_fence_done(g_sim.vol, g_site.fenced, fails ? &error : NULL);
	host_wake();
}

static void
op_fence(void *ctx, bool required)
{
	(void)required;
	(void)ctx;
	SIM_CHECK(!g_config.opts.inspect, "inspection-wrote", "an inspection fences the bases");
	SIM_CHECK(!anchor_is_snapshot(), "snapshot-owned", "a snapshot's reader fences the bases");
	disk_check_idle();
	scheduler_add(SIM_UPDATER, scheduler_delay(SIM_DELAY_RESET), fence_ends, NULL);
}

void
machine_boot(struct pac_host *host, struct pac_host_ops *ops)
{
	SIM_CHECK(g_site.mapped == 0, "memory-leak", "the last process left a witness mapped");
	g_site.fenced = false;
	memset(host->machine, 1 + g_site.here, sizeof(host->machine));
	host->witnesses = &g_witness_ops;
	ops->fence = sim_one_in(2) ? op_fence : NULL;
	g_config.opts.base_fenced = g_site.stopped_other;
}

void
machine_reboot(void)
{
	SIM_TRACE("==== the machine restarts");
	folders_empty(&g_machines[g_site.here]);
	g_machines[g_site.here].reboots++;
	g_count.reboots++;
}

void
machine_change_folder(void)
{
	SIM_TRACE("==== the next process has the other folder of witnesses");
	g_machines[g_site.here].folder ^= 1;
	g_count.folder_changes++;
}

void
machine_move(bool owner_let_go)
{
	SIM_TRACE("==== the volume moves to the other machine");
	g_site.here ^= 1;
	g_site.foreign = !owner_let_go;
	g_count.moves++;
}

void
machine_claimed(void)
{
	g_site.foreign = g_site.stopped_other = false;
}

bool
machine_is_unfenced(void)
{
	return g_site.foreign && !g_site.fenced && !g_site.stopped_other;
}

void
machine_stop_other(void)
{
	SIM_TRACE("==== the operator stops the other machine");
	disk_fence();
	g_site.stopped_other = true;
}
