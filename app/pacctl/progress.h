/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The user's view of long work: a bar, the messages that come between, and a way to stop it. */

#ifndef CTL_PROGRESS_H
#define CTL_PROGRESS_H

#include "util/error.h"
#include "util/text.h"

#include <stdint.h>

/* Draw a bar if standard error is a terminal. With a total of 0, done is shown as bytes. */
void ctl_progress_show(const char *label, uint64_t done, uint64_t total);

/* Erase the bar. */
void ctl_progress_end(void);

/* Print a line on standard error. */
void ctl_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* From now on, the first SIGINT, SIGTERM or SIGHUP only asks the work to stop. */
void ctl_interrupt_catch(void);

/* Fails with CTL_E_INTERRUPTED once such a signal has come. */
int ctl_interrupt_check(struct pac_error *err);

/* Die of that signal, if there was one, so that a shell's loop stops too. */
void ctl_interrupt_deliver(void);

#endif
