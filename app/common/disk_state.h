/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What pacctl and pac_disk both know about an open volume. All of it is in memory that only root
 * can reach, and lasts from the open until the close or a reboot, whatever happens to pac_disk.
 */

#ifndef PAC_DISK_STATE_H
#define PAC_DISK_STATE_H

#include "crypto/key.h"

struct json_object;

#define DISK_NAME_MAX 63
#define DISK_RUN      "/run/pac_disk"
#define DISK_LINKS    "/dev/pac"

/* pac_disk's exit status after a failure that another start would not mend. */
#define DISK_EXIT_FINAL 78

/* Each fits a socket's address. */
struct disk_path {
	char text[108];
};

struct disk_state {
	const char *name;
	/* The block device, for its users. udev makes it. */
	struct disk_path link;
	/* systemd makes this folder, and removes it once no further start of pac_disk will follow.
	 */
	struct disk_path service;
	struct disk_path socket;
	/* The description of the key in the kernel's keyring, which is never swapped out. */
	struct disk_path key;

	/* The rest is in this folder. */
	struct disk_path folder;
	/* "calls" lists the RPCs that open the volume. The first open adds "once" to the last one.
	 */
	struct disk_path plan;
	/* It exists once the volume has had its block device. */
	struct disk_path served;
	/* How pac_disk ended. */
	struct disk_path outcome;
	/* A scratch volume's. */
	struct disk_path anchor;
};

/* Fails with PAC_E_INVALID unless the name suits a file, a unit and udev alike. Keeps the name. */
int disk_state_init(struct disk_state *state, const char *name, struct pac_error *err);

/* Begin afresh, with a folder that holds nothing, and with this key. */
int disk_state_create(const struct disk_state *state, const uint8_t key[PAC_KEY_SIZE],
		      struct pac_error *err);

void disk_state_drop_key(const struct disk_state *state);
void disk_state_remove(const struct disk_state *state);

/* Replace a file of the folder in one step. Takes over the reference to the value. */
int disk_state_write(const struct disk_path *path, struct json_object *value,
		     struct pac_error *err);

/* A code of 0 says that the volume is sealed and closed. */
void disk_state_set_outcome(const struct disk_state *state, const struct pac_error *outcome);

/* Returns false if pac_disk has left none. */
bool disk_state_get_outcome(const struct disk_state *state, struct pac_error *outcome);

#endif
