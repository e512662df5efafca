/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "opens.h"

#include "anchor.h"
#include "config.h"
#include "disk.h"
#include "machine.h"
#include "sectors.h"

static struct anchor_store g_anchor_at_open;

bool
opens_is_refusal(int code)
{
	return code != PAC_E_IO && code != PAC_E_ANCHOR_DOWN && code != PAC_E_IN_USE &&
	       code != PAC_E_NO_MEMORY;
}

void
opens_check_unchanged(const char *check)
{
	SIM_CHECK(disk_writes() == 0 &&
			  memcmp(&g_anchor_at_open, &g_anchor_store, sizeof(g_anchor_store)) == 0,
		  check, "a base or the anchor was changed: %s", boot_error());
}

int
opens_try(struct crash_plan crash)
{
	g_anchor_at_open = g_anchor_store;
	return boot_open(crash);
}

void
opens_check_failure(int code)
{
	uint32_t cause = SIM_EXCUSE_LIE;

	switch (code) {
	case PAC_E_IO:
		cause = SIM_EXCUSE_DISK;
		break;
	case PAC_E_ANCHOR_DOWN:
		cause = SIM_EXCUSE_ANCHOR;
		break;
	case PAC_E_IN_USE:
		cause = SIM_EXCUSE_FENCED;
		break;
	case PAC_E_NO_MEMORY:
		cause = SIM_EXCUSE_MEMORY;
		break;
	case PAC_E_NAME_TAKEN:
		cause = SIM_EXCUSE_REJECTED;
		break;
	}
	SIM_CHECK(code == PAC_E_UNFENCED ? machine_is_unfenced() : g_sim.excuses & cause,
		  "P3-reopen", "the open failed with %d: %s", code, boot_error());
	/*
	 * Amid other damage, a repair may find only as it goes that a branch needs consent. A clone
	 * finds a bad leaf only in its checkpoint.
	 */
	if (opens_is_refusal(code) &&
	    (code != PAC_E_BAD_PAGE ||
	     (sectors_enabled() && g_config.opts.derive != PAC_DERIVE_CLONE))) {
		opens_check_unchanged("refusal-wrote");
		g_count.refused_opens++;
	}
}

int
opens_try_calmly(void)
{
	int code;

	config_choose_tuning();
	config_choose_faults(0, true);
	code = opens_try((struct crash_plan){ .after = PAC_NEVER });
	if (code != 0) {
		boot_stop(0);
	}
	return code;
}

void
opens_forge_record(void)
{
	int code;

	SIM_TRACE("==== the anchor's record is forged on its way");
	anchor_forge_load();
	g_config.opts.inspect = g_config.opts.derive == PAC_DERIVE_NONE && sim_one_in(3);
	code = opens_try_calmly();
	SIM_CHECK(code != 0 && opens_is_refusal(code), "forged-record",
		  "an open with a forged record gave %d", code);
	opens_check_unchanged("forged-record");
	g_config.opts.inspect = false;
}
