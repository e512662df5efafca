/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * One line in SPDK's log. Names and paths are the user's, so control characters appear as \xNN,
 * and cannot start a line or drive a terminal. The format has no newline of its own.
 */

#ifndef SPDK_VBDEV_PAC_LOG_H
#define SPDK_VBDEV_PAC_LOG_H

#include "spdk/log.h"

#define VBDEV_PAC_ERRLOG(...) \
	vbdev_pac_log(SPDK_LOG_ERROR, __FILE__, __LINE__, __func__, __VA_ARGS__)
#define VBDEV_PAC_NOTICELOG(...) \
	vbdev_pac_log(SPDK_LOG_NOTICE, __FILE__, __LINE__, __func__, __VA_ARGS__)

void vbdev_pac_log(enum spdk_log_level level, const char *file, int line, const char *func,
		   const char *format, ...) __attribute__((format(printf, 5, 6)));

#endif
