/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/runtime/health.h"

#include "engine/runtime/runtime.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define WARNING_QUIET_NS (60 * PAC_NS_PER_S)

#define DAMAGED_PAGE                                                                              \
	"a page of the tree is damaged, so of the blocks beneath it only those that are written " \
	"anew can be read; if the base does not heal, give up the others with pacctl recover "    \
	"--mark-lost"

static const struct {
	int code;
	const char *text;
} g_warnings[PAC_WARNINGS] = {
	[PAC_WARNING_READ] = { PAC_E_IO, "the base failed a read" },
	[PAC_WARNING_DATA_WRITE] = { PAC_E_IO, "the base failed a write of data, or is full" },
	[PAC_WARNING_META_WRITE] = { PAC_E_IO, "the base failed a write of metadata, or is full" },
	[PAC_WARNING_FLUSH] = { PAC_E_IO, "the base failed a flush" },
	[PAC_WARNING_RESET] = { PAC_E_IO, "the base failed a reset" },
	[PAC_WARNING_UNMAP] = { PAC_E_IO, "the base failed an unmap; unless it is having an "
					  "outage, no more are passed down" },
	[PAC_WARNING_MEMORY] = { PAC_E_NO_MEMORY, "there was no memory to derive a data key" },
	[PAC_WARNING_ANCHOR] = { PAC_E_ANCHOR_DOWN, "nothing is sealed until the anchor works" },
	[PAC_WARNING_RECORD_GONE] = { PAC_E_ANCHOR_MISSING,
				      "the anchor's record had been deleted, and is stored again: "
				      "find out what deleted it" },
	[PAC_WARNING_ALTERED_PAGE] = { PAC_E_BAD_PAGE, DAMAGED_PAGE },
	[PAC_WARNING_UNREADABLE_PAGE] = { PAC_E_IO, DAMAGED_PAGE },
	[PAC_WARNING_LEASE] = { PAC_E_ANCHOR_DOWN, "all I/O fails until the anchor confirms the "
						   "lease: fix its store, or the way to it" },
	[PAC_WARNING_WIPE] = { PAC_E_IO, "the base keeps failing writes, or being reset, so old "
					 "ciphertext cannot be wiped: fix it, then repeat the "
					 "rekey or the upgrade" },
};

void
pac_log(struct pac_runtime *rt, enum pac_log_level level, const char *format, ...)
{
	char message[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	rt->host.ops->log(rt->host.ctx, level, message);
}

void
pac_health_note(struct pac_runtime *rt, enum pac_warning warning, const struct pac_error *err)
{
	struct pac_warned *warned = &rt->health.warnings[warning];

	warned->error = *err;
	warned->time = rt->host.ops->now(rt->host.ctx);
	if (pac_can_update_tree(rt) || pac_serves_reads(rt)) {
		rt->health.last_error = *err;
		rt->health.last_error_time = warned->time;
	}
}

void
pac_warn(struct pac_runtime *rt, enum pac_warning warning, const char *detail)
{
	struct pac_warned *warned = &rt->health.warnings[warning];
	struct pac_error err;

	pac_error_set(&err, g_warnings[warning].code, "%s%s%s", g_warnings[warning].text,
		      detail ? ": " : "", detail ? detail : "");
	pac_health_note(rt, warning, &err);
	if (warned->time >= warned->quiet_until) {
		pac_log(rt, PAC_LOG_ERROR, "%s", err.message);
	}
	warned->quiet_until = warned->time + WARNING_QUIET_NS;
}

static void
state_worsen(struct pac_runtime *rt, enum pac_state state, const struct pac_error *err)
{
	if (state <= rt->state) {
		return;
	}
	rt->state = state;
	pac_health_show(rt, err);
	pac_store(&rt->shared.stopped, true);
	if (state == PAC_STATE_FENCED) {
		pac_store(&rt->shared.lookups_paused, true);
	}
	/* A failed open reports the error in its reply instead. */
	if (rt->phase != PAC_PHASE_OPEN || pac_can_write(rt)) {
		pac_log(rt, PAC_LOG_ERROR, "%s", err->message);
	}
}

void
pac_stop(struct pac_runtime *rt, enum pac_state state, int code, const char *format, ...)
{
	struct pac_error err;
	char reason[2 * sizeof(err.message)];
	va_list args;

	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	pac_error_set(&err, code, "%s", reason);
	state_worsen(rt, state, &err);
}

void
pac_fail(struct pac_runtime *rt, const struct pac_error *err)
{
	state_worsen(rt, PAC_STATE_FAILED, err);
}

void
pac_stop_no_memory(struct pac_runtime *rt)
{
	PAC_REFUSE(rt, PAC_E_NO_MEMORY,
		   "there is not enough memory for the volume: lower cache_mib or queue_size, or "
		   "give the target more");
}

void
pac_stop_unreadable(struct pac_runtime *rt)
{
	PAC_REFUSE(rt, PAC_E_IO, "the base keeps failing a read: fix it, then try again");
}

void
pac_stop_rolled_back(struct pac_runtime *rt, const char *part)
{
	PAC_REFUSE(rt, PAC_E_ROLLBACK,
		   "rollback or tampering: the %s on the base is not the one that the anchor "
		   "sealed (seal %" PRIu64 "); %s",
		   part, rt->sb->anchored.counter, pac_base_advice(rt, PAC_ROLLBACK_ADVICE));
}

const char *
pac_base_advice(const struct pac_runtime *rt, const char *advice)
{
	return rt->sb->anchored.state != PAC_SEAL_SNAPSHOT ?
		       advice :
		       "the anchor is a snapshot's, so name a whole copy that was taken with it";
}

void
pac_stop_unwrap(struct pac_runtime *rt, int rc)
{
	if (rc == PAC_E_WRONG_KEY && rt->sb->anchored.state == PAC_SEAL_SNAPSHOT) {
		PAC_REFUSE(rt, rc, "wrong key: %s must be one that the volume had at the snapshot",
			   rt->opts.derive == PAC_DERIVE_CLONE ? "the origin's key" : "the key");
	} else if (rc == PAC_E_WRONG_KEY) {
		PAC_REFUSE(rt, rc,
			   "wrong key: it does not unlock this volume; name one of the volume's "
			   "present keys");
	} else {
		pac_stop_no_memory(rt);
	}
}

void
pac_health_show(struct pac_runtime *rt, const struct pac_error *err)
{
	rt->health.last_error = *err;
	rt->health.last_error_time = rt->now;
}

void
pac_health_set_outage(struct pac_runtime *rt, const struct pac_error *err)
{
	rt->health.outage = err;
	pac_store(&rt->shared.stopped, err != NULL || !pac_can_update_tree(rt));
}

void
pac_health_set_anchor_delay(struct pac_runtime *rt, const struct pac_error *err)
{
	rt->health.anchor_delay = err;
}

const struct pac_error *
pac_seal_blocking_error(const struct pac_runtime *rt)
{
	static const struct pac_error lapsed = {
		PAC_E_ANCHOR_DOWN,
		"the anchor has not confirmed the lease within lease_ms, so the volume does no "
		"I/O: fix its store, or the way to it",
	};
	static const struct pac_error read_only = {
		PAC_E_READ_ONLY,
		"the volume was opened with read_only, so it writes nothing: open it without",
	};

	if (!pac_can_write(rt)) {
		return pac_serves_reads(rt) ? &read_only : &rt->health.last_error;
	}
	if (rt->lease.lapsed) {
		return &lapsed;
	}
	if (pac_base_is_overdue(rt)) {
		return rt->health.outage;
	}
	return PAC_MUTATE("overdue-flush-fails", rt->health.anchor_delay, NULL);
}

const struct pac_error *
pac_checkpoint_blocking_error(const struct pac_runtime *rt)
{
	return rt->state == PAC_STATE_READ_ONLY ? &rt->health.last_error :
						  pac_seal_blocking_error(rt);
}

int
pac_change_refusal(const struct pac_runtime *rt)
{
	if (pac_only_reads(rt) || rt->state == PAC_STATE_READ_ONLY) {
		return -EROFS;
	}
	if (rt->state != PAC_STATE_ONLINE || rt->lease.lapsed || pac_base_is_overdue(rt)) {
		return -EIO;
	}
	return 0;
}
