/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The commands, each as ctl_command.run. main.c says what they do. */

#ifndef CTL_COMMANDS_H
#define CTL_COMMANDS_H

#include "args.h"

int ctl_keygen(const struct ctl_args *args, struct pac_error *err);
int ctl_key_add(const struct ctl_args *args, struct pac_error *err);
int ctl_key_list(const struct ctl_args *args, struct pac_error *err);
int ctl_key_remove(const struct ctl_args *args, struct pac_error *err);
int ctl_rekey(const struct ctl_args *args, struct pac_error *err);
int ctl_size(const struct ctl_args *args, struct pac_error *err);
int ctl_format(const struct ctl_args *args, struct pac_error *err);
int ctl_open(const struct ctl_args *args, struct pac_error *err);
int ctl_close(const struct ctl_args *args, struct pac_error *err);
int ctl_pactab(const struct ctl_args *args, struct pac_error *err);
int ctl_info(const struct ctl_args *args, struct pac_error *err);
int ctl_status(const struct ctl_args *args, struct pac_error *err);
int ctl_verify(const struct ctl_args *args, struct pac_error *err);
int ctl_recover(const struct ctl_args *args, struct pac_error *err);
int ctl_adopt(const struct ctl_args *args, struct pac_error *err);
int ctl_upgrade(const struct ctl_args *args, struct pac_error *err);
int ctl_move_anchor(const struct ctl_args *args, struct pac_error *err);
int ctl_snapshot(const struct ctl_args *args, struct pac_error *err);
int ctl_delete_snapshot(const struct ctl_args *args, struct pac_error *err);
int ctl_clone(const struct ctl_args *args, struct pac_error *err);
int ctl_revert(const struct ctl_args *args, struct pac_error *err);
int ctl_import(const struct ctl_args *args, struct pac_error *err);
int ctl_export(const struct ctl_args *args, struct pac_error *err);
int ctl_backup(const struct ctl_args *args, struct pac_error *err);
int ctl_verify_backup(const struct ctl_args *args, struct pac_error *err);
int ctl_restore(const struct ctl_args *args, struct pac_error *err);

#endif
