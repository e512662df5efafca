/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Asking a target for a view, and getting the socket on which it serves the view. */

#ifndef CTL_VIEW_SOCKET_H
#define CTL_VIEW_SOCKET_H

#include "util/error.h"

/* After a success, the caller closes *fd. */
int ctl_view_connect(int *fd, const char *rpc_socket, const char *name, struct pac_error *err);

#endif
