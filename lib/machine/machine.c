/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "machine/machine.h"

#include "crypto/hash.h"

#include <stdio.h>
#include <sys/utsname.h>

#define LINE_SIZE 64

/* A file that is missing or unreadable gives an empty line. */
static void
line_read(const char *path, char line[LINE_SIZE])
{
	FILE *file = fopen(path, "re");

	if (file == NULL || fgets(line, LINE_SIZE, file) == NULL) {
		line[0] = '\0';
	}
	if (file != NULL) {
		fclose(file);
	}
}

/*
 * Machines that were cloned from one image may share the id and the name, but not the firmware's
 * uuid, which only root can read. A container may have neither id, and keep its name as it moves.
 */
void
pac_machine_identify(uint8_t machine[PAC_MACHINE_SIZE])
{
	char id[LINE_SIZE], firmware[LINE_SIZE], all[256];
	struct utsname names;
	struct pac_hash hash;

	line_read("/etc/machine-id", id);
	line_read("/sys/class/dmi/id/product_uuid", firmware);
	if (id[0] == '\0' && firmware[0] == '\0') {
		line_read(PAC_BOOT_ID_PATH, id);
	}
	uname(&names);
	pac_sha256(all, snprintf(all, sizeof(all), "%s/%s%s", id, names.nodename, firmware), &hash);
	memcpy(machine, &hash, PAC_MACHINE_SIZE);
}

uint64_t
pac_machine_identify_boot(void)
{
	char id[LINE_SIZE];
	struct pac_hash hash;
	uint64_t boot;

	line_read(PAC_BOOT_ID_PATH, id);
	pac_sha256(id, strlen(id), &hash);
	memcpy(&boot, &hash, sizeof(boot));
	return id[0] != '\0' ? boot : 0;
}
