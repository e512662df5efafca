/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "survivors.h"

#include "anchor.h"
#include "config.h"
#include "model.h"

/* Sets of clients are made of MODEL_LOCAL and MODEL_REMOTE. */
static struct {
	/* Those that have written, and have run ever since. */
	uint32_t alive;
	/*
	 * Those of them that the last open let in, and those that are known to have lost a write.
	 */
	uint32_t exposed;
	uint32_t wronged;

	enum pac_kept_out kept_out;
	/* The anchor may say that there are remote clients. */
	bool flagged;
	bool witness_lost;
	/*
	 * The anchor may say that local clients depend on a witness, and that one may be elsewhere.
	 */
	bool witness_needed;
	bool witness_elsewhere;
} g_clients, g_saved;

void
survivors_reset(void)
{
	memset(&g_clients, 0, sizeof(g_clients));
}

static void
clients_end(uint32_t clients)
{
	g_clients.alive &= ~clients;
	g_clients.wronged &= ~clients;
}

void
survivors_forget(void)
{
	clients_end(MODEL_LOCAL | MODEL_REMOTE);
	g_clients.kept_out = PAC_KEPT_OUT_ALL;
}

void
survivors_save(void)
{
	g_saved = g_clients;
}

void
survivors_restore(void)
{
	uint32_t ended = ~g_clients.alive;

	g_clients = g_saved;
	clients_end(ended);
}

void
survivors_boot(void)
{
	g_clients.witness_needed = true;
	g_config.opts.clients_restarted = sim_one_in(20);
	if (g_config.opts.clients_restarted) {
		SIM_TRACE("the clients were restarted");
		clients_end(MODEL_LOCAL | MODEL_REMOTE);
	}
}

/* The most that an open may keep out. */
static enum pac_kept_out
excusable(void)
{
	if (g_config.opts.clients_restarted) {
		return PAC_KEPT_OUT_NONE;
	}
	if (model_may_lose() || g_clients.witness_elsewhere) {
		return PAC_KEPT_OUT_ALL;
	}
	if (g_clients.kept_out == PAC_KEPT_OUT_NONE && g_clients.flagged &&
	    g_clients.witness_lost) {
		return PAC_KEPT_OUT_REMOTE;
	}
	return g_clients.kept_out;
}

static const char *
clients_name(uint32_t clients)
{
	return clients & MODEL_LOCAL ? "local" : "remote";
}

void
survivors_judge(uint32_t losers)
{
	SIM_CHECK(!(losers & g_clients.exposed), "survivor-misled",
		  "a %s client has outlived a write that it saw complete, and is let in",
		  clients_name(losers & g_clients.exposed));
	g_clients.wronged |= losers & g_clients.alive;
	g_count.wronged_clients += (losers & g_clients.alive) != 0;
}

void
survivors_opened(enum pac_kept_out kept_out)
{
	SIM_TRACE("kept out: %s", pac_kept_out_name(kept_out));
	SIM_CHECK(kept_out <= excusable(), "needless-lockout",
		  "%s clients are kept out, though none can have lost a write",
		  pac_kept_out_name(kept_out));
	g_clients.kept_out = kept_out;
	g_clients.flagged = kept_out != PAC_KEPT_OUT_NONE;
	g_clients.witness_lost = g_clients.witness_elsewhere = false;
	g_clients.exposed = g_clients.alive & ((survivors_admits(false) ? MODEL_LOCAL : 0) |
					       (survivors_admits(true) ? MODEL_REMOTE : 0));
	survivors_judge(g_clients.wronged);

	g_count.local_survivors += (g_clients.exposed & MODEL_LOCAL) != 0;
	g_count.remote_survivors += (g_clients.exposed & MODEL_REMOTE) != 0;
	g_count.kept_out_remote += kept_out == PAC_KEPT_OUT_REMOTE;
	g_count.kept_out_all += kept_out == PAC_KEPT_OUT_ALL;
}

void
survivors_restart(void)
{
	if (g_clients.kept_out == PAC_KEPT_OUT_NONE) {
		return;
	}
	SIM_TRACE("the operator restarts the clients that are kept out");
	clients_end(survivors_admits(false) ? MODEL_REMOTE : MODEL_LOCAL | MODEL_REMOTE);
	g_clients.kept_out = PAC_KEPT_OUT_NONE;
	pac_volume_clients_restarted(g_sim.vol);
}

bool
survivors_has_local(void)
{
	return g_clients.exposed & MODEL_LOCAL;
}

bool
survivors_admits(bool remote)
{
	return g_config.opts.inspect ||
	       g_clients.kept_out < (remote ? PAC_KEPT_OUT_REMOTE : PAC_KEPT_OUT_ALL);
}

void
survivors_note_change(bool remote)
{
	g_clients.alive |= remote ? MODEL_REMOTE : MODEL_LOCAL;
	g_clients.flagged |= remote;
}

void
survivors_closed(void)
{
	g_clients.flagged = g_clients.kept_out != PAC_KEPT_OUT_NONE;
	g_clients.witness_needed = g_clients.kept_out == PAC_KEPT_OUT_ALL;
}

void
survivors_lose_folder(void)
{
	/* Format 1 cannot tell this from a reboot. */
	if (anchor_format() < 2) {
		clients_end(MODEL_LOCAL | MODEL_REMOTE);
	}
	g_clients.witness_lost = true;
	g_clients.witness_elsewhere |= g_clients.witness_needed;
}

void
survivors_lose_machine(void)
{
	/* Format 1 has only the witness to protect remote clients. */
	clients_end(anchor_format() < 2 ? MODEL_LOCAL | MODEL_REMOTE : MODEL_LOCAL);
	g_clients.witness_lost = true;
}
