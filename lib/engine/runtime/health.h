/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Whether a volume works, why not, and the log that tells the operator. */

#ifndef PAC_HEALTH_H
#define PAC_HEALTH_H

#include "engine/stats.h"

struct pac_runtime;

/* Failures that do not stop the volume. volume/condition.c says how long each one's cause holds. */
enum pac_warning {
	PAC_WARNING_READ,
	PAC_WARNING_DATA_WRITE,
	PAC_WARNING_META_WRITE,
	PAC_WARNING_FLUSH,
	PAC_WARNING_RESET,
	PAC_WARNING_UNMAP,
	PAC_WARNING_MEMORY,
	PAC_WARNING_ANCHOR,
	PAC_WARNING_RECORD_GONE,
	PAC_WARNING_LEASE,
	PAC_WARNING_ALTERED_PAGE,
	PAC_WARNING_UNREADABLE_PAGE,
	PAC_WARNING_WIPE,
	PAC_WARNING_SECTOR, /* pac_sector_unreadable() has its text, and logs it */
	PAC_WARNINGS,
};

/* The latest warning of one kind. The error's code is 0 if there has been none. */
struct pac_warned {
	struct pac_error error;
	uint64_t time;
	/* Until when a repeat is not logged. */
	uint64_t quiet_until;
};

struct pac_health {
	/* Why the state is not online, else the latest warning. */
	struct pac_error last_error;
	uint64_t last_error_time;
	/* The errors for I/O while an outage, or a call to the anchor, is overdue. Else NULL. */
	const struct pac_error *outage;
	const struct pac_error *anchor_delay;

	uint64_t sector_window_end;
	uint32_t sectors_logged;

	uint64_t io_errors;
	uint64_t repaired_metadata;

	struct pac_warned warnings[PAC_WARNINGS];
};

#define PAC_ROLLBACK_ADVICE                                                                    \
	"attach the current disk, revert to a snapshot, restore a backup, or see the runbook " \
	"for pacctl recover and adopt"

void pac_log(struct pac_runtime *rt, enum pac_log_level level, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Show a warning in the stats, and log it only once while it recurs. detail may be NULL. */
void pac_warn(struct pac_runtime *rt, enum pac_warning warning, const char *detail);

/* Show a warning in the stats, with a text of the caller's own. */
void pac_health_note(struct pac_runtime *rt, enum pac_warning warning, const struct pac_error *err);

#define PAC_REFUSE(rt, code, ...) pac_stop(rt, PAC_STATE_FAILED, code, __VA_ARGS__)

/* Move to a worse state, with this error as the reason. Does nothing if state is no worse. */
void pac_stop(struct pac_runtime *rt, enum pac_state state, int code, const char *format, ...)
	__attribute__((format(printf, 4, 5)));

/* Fail the volume with an error that is already made. */
void pac_fail(struct pac_runtime *rt, const struct pac_error *err);

/* Common reasons to fail a volume. rc is what pac_slots_open() has returned. */
void pac_stop_no_memory(struct pac_runtime *rt);
void pac_stop_unreadable(struct pac_runtime *rt);
void pac_stop_rolled_back(struct pac_runtime *rt, const char *part);
void pac_stop_unwrap(struct pac_runtime *rt, int rc);

/* This advice about a base that fails its checks, unless it is a snapshot, which takes no repair.
 */
const char *pac_base_advice(const struct pac_runtime *rt, const char *advice);

/* Replace the error that says why the volume is not online. */
void pac_health_show(struct pac_runtime *rt, const struct pac_error *err);

/* Mark an outage, or a call to the anchor, as overdue; NULL clears the mark. err is not copied. */
void pac_health_set_outage(struct pac_runtime *rt, const struct pac_error *err);
void pac_health_set_anchor_delay(struct pac_runtime *rt, const struct pac_error *err);

/* Why a seal, or a checkpoint, cannot be made now. NULL if it can. */
const struct pac_error *pac_seal_blocking_error(const struct pac_runtime *rt);
const struct pac_error *pac_checkpoint_blocking_error(const struct pac_runtime *rt);

/* The error for a change that arrives now, or 0 if the volume takes changes. */
int pac_change_refusal(const struct pac_runtime *rt);

#endif
