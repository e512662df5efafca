/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Removing a volume's block device. pac_disk then seals the volume and ends by itself. */

#include "commands.h"
#include "presence.h"
#include "progress.h"
#include "units.h"

#include "../common/disk_device.h"

#include <fcntl.h>
#include <unistd.h>

/* udev has the device open while it probes it, and takes a moment to remove a link. */
#define UDEV_PATIENCE_MS 5000

static int
device_remove(const struct disk_state *state, const struct disk_device *device,
	      struct pac_error *err)
{
	int fd = open(device->path, O_RDONLY | O_EXCL | O_CLOEXEC);

	if (fd < 0 && errno == EBUSY) {
		return pac_error_set(err, PAC_E_IN_USE,
				     "'%s' or a partition of it is mounted, or is part of another "
				     "device: unmount it first. 'lsblk %s' shows where",
				     state->link.text, state->link.text);
	}
	close(fd);
	/* Both calls fail for a device that is on its way out already. */
	disk_device_release(device, err);
	if (!ctl_presence_await(ctl_device_is_gone, state, UDEV_PATIENCE_MS)) {
		disk_device_keep(device, err);
	}
	if (ctl_device_is_gone(state)) {
		disk_device_announce(device);
		return 0;
	}
	if (ctl_interrupt_check(err) != 0) {
		return err->code;
	}
	return pac_error_set(err, PAC_E_IN_USE, "a program has '%s' open: end it first",
			     state->link.text);
}

int
ctl_close(const struct ctl_args *args, struct pac_error *err)
{
	bool in_unit = ctl_args_has(args, CTL_OPT_UNIT);
	const char *name = args->operand;
	struct disk_device device;
	struct disk_state state;

	if (strncmp(name, DISK_LINKS "/", strlen(DISK_LINKS "/")) == 0) {
		name += strlen(DISK_LINKS "/");
	}
	if (disk_state_init(&state, name, err) != 0 || ctl_name_lock(name, err) != 0) {
		return err->code;
	}
	if (disk_device_find(&device, name)) {
		if (device_remove(&state, &device, err) != 0) {
			return err->code;
		}
	} else if (access(state.folder.text, F_OK) != 0) {
		return in_unit ? 0 :
				 pac_error_set(err, PAC_E_NO_DEVICE, "no volume named '%s' is open",
					       name);
	}
	if (!ctl_presence_await(ctl_service_is_gone, &state, 0)) {
		return ctl_interrupt_check(err);
	}
	if (!disk_state_get_outcome(&state, err)) {
		pac_error_set(
			err, PAC_E_IO,
			"the device is gone, but its target ended without a last seal. The next "
			"open recovers the volume");
	}
	disk_state_remove(&state);
	ctl_presence_await(ctl_link_is_gone, &state, UDEV_PATIENCE_MS);
	ctl_name_unlock();
	if (!in_unit) {
		ctl_unit_follow(name, "stop");
	}
	return err->code;
}
