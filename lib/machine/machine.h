/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What a host on Linux tells the engine about the machine that it runs on. */

#ifndef PAC_MACHINE_H
#define PAC_MACHINE_H

#include "engine/host.h"

#define PAC_BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"

/* For pac_host.machine. A machine with no lasting id gets a new identity at each reboot. */
void pac_machine_identify(uint8_t machine[PAC_MACHINE_SIZE]);

/* Tells this boot of the kernel from all others. 0 if it is not known. */
uint64_t pac_machine_identify_boot(void);

/* For pac_host.memory_limit: the lower of the two that follow. */
uint64_t pac_machine_memory_limit(void);

/* The machine's memory without its huge pages, from the meminfo in proc, or else UINT64_MAX. */
uint64_t pac_machine_ordinary_memory(const char *proc);

/*
 * The lowest memory limit of a process's cgroup and of those above it, in version 1 or 2, or
 * UINT64_MAX. proc is the process's folder in /proc.
 */
uint64_t pac_machine_cgroup_limit(const char *proc);

/*
 * For pac_host.witnesses: a small file for each owner, in the folder that PAC_RUNTIME_DIR names.
 * The default is /run/bdev_pac for root, and /dev/shm/bdev_pac-UID for another user.
 */
extern const struct pac_witness_ops pac_machine_witnesses;

/*
 * An empty file in that folder, whose bytes stand in for bases that cannot be locked themselves.
 * Returns a new descriptor that is open for writing, or the code in err.
 */
int pac_machine_open_locks(struct pac_error *err);

#endif
