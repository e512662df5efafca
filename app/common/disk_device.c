/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "disk_device.h"
#include "disk_state.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/nbd-netlink.h>
#include <linux/nbd.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <stdio.h>
#include <unistd.h>

/* Linux 6.11 has it, and earlier kernels ignore it. */
#ifndef NBD_FLAG_SEND_WRITE_ZEROES
#define NBD_FLAG_SEND_WRITE_ZEROES (1 << 6)
#endif

/* packaging/pac_disk.rules uses the identifier as the link's path under /dev. */
#define IDENTIFIER_PREFIX "pac/"
#define IDENTIFIER_SIZE	  (sizeof(IDENTIFIER_PREFIX) + DISK_NAME_MAX + 1)

/* How long I/O waits for a new socket before it fails. */
#define RECONNECT_TIMEOUT_S 600

/*
 * The kernel sends a request again only when the request's timer expires. With no NBD_ATTR_TIMEOUT,
 * an expiry does nothing else but log a line, so a short period harms no slow request.
 */
#define RESEND_PERIOD_MS "3000"

/* Linux 6.1 would send a discard whose length overflows the request's 32 bits. */
#define MAX_DISCARD_BYTES "268435456"

/* The most that a volume writes whole, and the size of the export's own buffers. */
#define MAX_REQUEST_KIB "128"

/* What to tell the kernel. A field that is 0 or NULL is left out. */
struct order {
	enum {
		CREATE = NBD_CMD_CONNECT,
		CHANGE = NBD_CMD_RECONFIGURE,
		ABANDON = NBD_CMD_DISCONNECT,
	} command;
	const struct disk_shape *shape;
	int socket;
	const uint64_t *client_flags;
};

bool
disk_device_find(struct disk_device *device, const char *name)
{
	char wanted[IDENTIFIER_SIZE], line[IDENTIFIER_SIZE];
	bool found = false;
	glob_t paths = {};

	*device = (struct disk_device){ .name = name };
	snprintf(wanted, sizeof(wanted), IDENTIFIER_PREFIX "%s\n", name);
	glob("/sys/block/nbd*/backend", 0, NULL, &paths);
	for (size_t i = 0; i < paths.gl_pathc && !found; i++) {
		FILE *file = fopen(paths.gl_pathv[i], "re");

		if (file == NULL) {
			continue;
		}
		found = fgets(line, sizeof(line), file) != NULL && strcmp(line, wanted) == 0 &&
			sscanf(paths.gl_pathv[i], "/sys/block/nbd%u", &device->index) == 1;
		fclose(file);
	}
	globfree(&paths);
	snprintf(device->path, sizeof(device->path), "/dev/nbd%u", device->index);
	return found;
}

bool
disk_device_exists(const char *name)
{
	struct disk_device device;

	return disk_device_find(&device, name);
}

/* A write may stop the device's I/O for a while, so there is none if the value shows already. */
static void
attribute_set(const struct disk_device *device, const char *attribute, const char *value)
{
	char path[64], shown[128] = "", chosen[32];
	int fd;

	snprintf(path, sizeof(path), "/sys/block/nbd%u/%s", device->index, attribute);
	snprintf(chosen, sizeof(chosen), "[%s]", value);
	fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0) {
		return;
	}
	if (read(fd, shown, sizeof(shown) - 1) >= 0) {
		shown[strcspn(shown, "\n")] = '\0';
	}
	if (strcmp(shown, value) != 0 && strstr(shown, chosen) == NULL) {
		dprintf(fd, "%s", value);
	}
	close(fd);
}

/* A message has a page, which is room enough. */
static void
message_fill(struct nl_msg *message, const struct disk_device *device, const struct order *order)
{
	char identifier[IDENTIFIER_SIZE];

	snprintf(identifier, sizeof(identifier), IDENTIFIER_PREFIX "%s", device->name);
	/* The kernel refuses to change a device that has another identifier by now. */
	nla_put_string(message, NBD_ATTR_BACKEND_IDENTIFIER, identifier);
	if (order->command == CREATE) {
		nla_put_u64(message, NBD_ATTR_DEAD_CONN_TIMEOUT, RECONNECT_TIMEOUT_S);
		nla_put_u64(message, NBD_ATTR_SERVER_FLAGS,
			    NBD_FLAG_HAS_FLAGS | NBD_FLAG_SEND_FLUSH |
				    (order->shape->read_only ?
					     NBD_FLAG_READ_ONLY :
					     NBD_FLAG_SEND_FUA | NBD_FLAG_SEND_TRIM |
						     NBD_FLAG_SEND_WRITE_ZEROES));
	} else {
		nla_put_u32(message, NBD_ATTR_INDEX, device->index);
	}
	if (order->shape != NULL) {
		nla_put_u64(message, NBD_ATTR_SIZE_BYTES, order->shape->bytes);
		nla_put_u64(message, NBD_ATTR_BLOCK_SIZE_BYTES, order->shape->block_size);
	}
	if (order->client_flags != NULL) {
		nla_put_u64(message, NBD_ATTR_CLIENT_FLAGS, *order->client_flags);
	}
	if (order->socket != 0) {
		struct nlattr *list = nla_nest_start(message, NBD_ATTR_SOCKETS);
		struct nlattr *item = nla_nest_start(message, NBD_SOCK_ITEM);

		nla_put_u32(message, NBD_SOCK_FD, order->socket);
		nla_nest_end(message, item);
		nla_nest_end(message, list);
	}
}

/* The reply to CREATE names the index, which disk_device_find() tells too. */
static int
reply_skip(struct nl_msg *message, void *arg)
{
	return NL_SKIP;
}

/* Returns 0 or one of libnl's codes. */
static int
order_send(struct nl_sock *link, struct nl_msg *message, const struct disk_device *device,
	   const struct order *order)
{
	int rc = genl_connect(link) ?: genl_ctrl_resolve(link, NBD_GENL_FAMILY_NAME);

	if (rc < 0) {
		return rc;
	}
	genlmsg_put(message, NL_AUTO_PORT, NL_AUTO_SEQ, rc, 0, 0, order->command, NBD_GENL_VERSION);
	message_fill(message, device, order);
	nl_socket_modify_cb(link, NL_CB_VALID, NL_CB_CUSTOM, reply_skip, NULL);
	rc = nl_send_auto(link, message);
	return rc < 0 ? rc : nl_wait_for_ack(link);
}

static int
order_give(const struct disk_device *device, const struct order *order, struct pac_error *err)
{
	struct nl_sock *link = nl_socket_alloc();
	struct nl_msg *message = nlmsg_alloc();
	int rc = link != NULL && message != NULL ? order_send(link, message, device, order) :
						   -NLE_NOMEM;

	nlmsg_free(message);
	nl_socket_free(link);
	if (rc == -NLE_OBJ_NOTFOUND) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "this kernel has no nbd driver: see why 'modprobe nbd' fails");
	}
	if (rc < 0) {
		return pac_error_set(err, rc == -NLE_NOMEM ? PAC_E_NO_MEMORY : PAC_E_NO_DEVICE,
				     "the kernel's nbd driver refuses the device (%s): see dmesg",
				     nl_geterror(rc));
	}
	return 0;
}

int
disk_device_create(struct disk_device *device, const struct disk_shape *shape, int socket,
		   struct pac_error *err)
{
	if (order_give(device, &(struct order){ CREATE, shape, socket }, err) != 0) {
		return err->code;
	}
	if (!disk_device_find(device, device->name)) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "the kernel's nbd driver does not name its devices: use Linux "
				     "6.1 or later");
	}
	return 0;
}

int
disk_device_reconnect(const struct disk_device *device, int socket, struct pac_error *err)
{
	return order_give(device, &(struct order){ CHANGE, .socket = socket }, err);
}

int
disk_device_fit(const struct disk_device *device, const struct disk_shape *shape,
		struct pac_error *err)
{
	int rc;

	attribute_set(device, "queue/io_timeout", RESEND_PERIOD_MS);
	/* A new size resets the limits, so it comes before them. */
	rc = order_give(device, &(struct order){ CHANGE, shape }, err);
	attribute_set(device, "queue/discard_max_bytes", MAX_DISCARD_BYTES);
	attribute_set(device, "queue/max_sectors_kb", MAX_REQUEST_KIB);
	/* A volume chooses where each block goes, so sorting requests would only cost time. */
	attribute_set(device, "queue/scheduler", "none");
	disk_device_announce(device);
	return rc;
}

int
disk_device_release(const struct disk_device *device, struct pac_error *err)
{
	const uint64_t flags = NBD_CFLAG_DISCONNECT_ON_CLOSE;
	/* The kernel acts only at a close, so there must be one. */
	int fd = open(device->path, O_RDONLY | O_CLOEXEC);
	int rc;

	if (fd < 0) {
		return pac_error_from_errno(err, "open", device->path);
	}
	rc = order_give(device, &(struct order){ CHANGE, .client_flags = &flags }, err);
	close(fd);
	return rc;
}

int
disk_device_keep(const struct disk_device *device, struct pac_error *err)
{
	return order_give(device, &(struct order){ CHANGE, .client_flags = &(uint64_t){ 0 } }, err);
}

void
disk_device_abandon(const struct disk_device *device)
{
	order_give(device, &(struct order){ ABANDON }, &(struct pac_error){});
}

void
disk_device_announce(const struct disk_device *device)
{
	attribute_set(device, "uevent", "change");
}
