/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "rpc_server.h"

#include "spdk/stdinc.h"

#include "spdk/rpc.h"
#include "spdk/thread.h"

#include <sys/epoll.h>

#define POLL_PERIOD_US 4000
/* How many polls pass between two looks for a client. */
#define POLLS_PER_LOOK 64
/* The process has a few dozen descriptors, and a new one gets the lowest free number. */
#define MAX_DESCRIPTORS 256

static const char *g_path;
static struct spdk_rpc_server *g_server;
static struct spdk_interrupt *g_interrupt;
static struct spdk_poller *g_poller;
static uint32_t g_polls;

/* SPDK does not tell its server's descriptors, but each of them has the server's address. */
static int
socket_find(bool listening)
{
	for (int fd = 0; fd < MAX_DESCRIPTORS; fd++) {
		struct sockaddr_un address = {};
		socklen_t address_size = sizeof(address) - 1, flag_size = sizeof(int);
		int listens;

		if (getsockname(fd, (struct sockaddr *)&address, &address_size) == 0 &&
		    address.sun_family == AF_UNIX && strcmp(address.sun_path, g_path) == 0 &&
		    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &flag_size) == 0 &&
		    (listens != 0) == listening) {
			return fd;
		}
	}
	return -1;
}

static int
server_poll(void *ctx)
{
	spdk_rpc_server_accept(g_server);
	if (++g_polls % POLLS_PER_LOOK == 0 && socket_find(false) < 0) {
		spdk_poller_unregister(&g_poller);
	}
	return SPDK_POLLER_BUSY;
}

static int
server_wake(void *ctx)
{
	if (g_poller == NULL) {
		g_poller = SPDK_POLLER_REGISTER(server_poll, NULL, POLL_PERIOD_US);
	}
	spdk_rpc_server_accept(g_server);
	return SPDK_POLLER_BUSY;
}

int
disk_rpc_server_start(const char *path, struct pac_error *err)
{
	g_path = path;
	g_server = spdk_rpc_server_listen(path);
	if (g_server != NULL) {
		/* By edge, because a server that is full leaves a new client waiting. */
		g_interrupt = SPDK_INTERRUPT_REGISTER_FOR_EVENTS(
			socket_find(true), EPOLLIN | EPOLLET, server_wake, NULL);
	}
	if (g_interrupt == NULL) {
		return pac_error_set(err, PAC_E_IO, "cannot listen on '%s'", path);
	}
	return 0;
}

void
disk_rpc_server_stop(void)
{
	spdk_poller_unregister(&g_poller);
	spdk_interrupt_unregister(&g_interrupt);
	if (g_server != NULL) {
		spdk_rpc_server_close(g_server);
		g_server = NULL;
	}
}
