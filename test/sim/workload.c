/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "workload.h"

#include "anchor.h"
#include "client.h"
#include "config.h"
#include "disk.h"
#include "freezes.h"
#include "header.h"
#include "host.h"
#include "model.h"
#include "survivors.h"
#include "tuning.h"
#include "upkeep.h"

#include "engine/volume/volume.h"

#define MAX_OPERATOR_REQUESTS 4
#define LARGE_BYTES	      (400 * 1024)

enum action {
	ACTION_READ,
	ACTION_WRITE,
	ACTION_ZERO,
	ACTION_FLUSH,
	ACTION_SEAL,
	ACTION_RESET,
	ACTION_LEAVE,
	ACTION_RECONFIG,
	ACTION_UPKEEP,
	ACTION_FREEZE,
	ACTION_STREAM,
	ACTION_BURST,
	ACTION_ADMIT,
	ACTIONS,
};

struct reactor {
	struct pac_channel *channel;
	uint32_t depth;
	uint32_t outstanding;
	bool leaving;
	bool queued;
	/* The blocks that a sequential read has yet to ask for. */
	uint64_t stream;
	uint64_t stream_end;
	/* How often it will yet read one client block, which earns that leaf a splay. */
	uint32_t burst;
	uint64_t burst_lba;
	/* A change that has failed, and that the next request follows up, unless its count is 0. */
	struct client_request failed;
};

struct operator_request {
	struct pac_request request;
	bool used;
	bool seal;
	uint32_t start;
};

static struct {
	struct reactor reactors[SIM_REACTORS];
	struct operator_request requests[MAX_OPERATOR_REQUESTS];
	bool hold;
	bool winding_down;

	uint32_t left;
	/* Reads and flushes that go ahead of those, however many requests are outstanding. */
	uint32_t extra;
	uint32_t weights[ACTIONS];
	uint32_t total_weight;
	uint32_t fua_odds;
	uint32_t large_odds;
	uint32_t remote_odds;
	uint32_t follow_odds;
	/* Requests crowd around one cell, so that they overlap. */
	uint32_t hot_cell;
	uint32_t hot_odds;
	uint32_t move_odds;

	/* A pass over the windows in order: a fill, or a full read if found is set. */
	uint32_t pass_cell;
	uint32_t pass_end;
	uint32_t *found;
	bool second_pass;
} g_work;

static void reactor_run(void *arg);

static void
reactor_wake(struct reactor *reactor)
{
	if (!reactor->queued) {
		uint64_t pause = reactor->failed.count > 0 ? anchor_lapse_left() : 0;

		reactor->queued = true;
		scheduler_add(reactor - g_work.reactors, pause + scheduler_delay(SIM_DELAY_CLIENT),
			      reactor_run, reactor);
	}
}

static void
operator_done(void *arg, const struct pac_error *err)
{
	struct operator_request *op = arg;

	SIM_TRACE("the operator's %s ends: %s", op->seal ? "seal" : "reset",
		  err ? err->message : "done");
	/* A reset does not wait for the end of an outage. */
	SIM_CHECK(err == NULL || (g_sim.excuses & ~SIM_EXCUSE_MEMORY) ||
			  (g_config.opts.read_only && err->code == PAC_E_READ_ONLY) ||
			  (!op->seal && disk_has_failed_reset()),
		  "P4-needless-error", "%s", err->message);
	if (err == NULL && op->seal) {
		model_seal(op->start);
	}
	op->used = false;
	scheduler_progress();
}

static void
operator_run(void *arg)
{
	struct operator_request *op = arg;

	op->request = (struct pac_request){ .done = operator_done, .arg = op };
	op->start = model_tick();
	SIM_TRACE("the operator asks for a %s at tick %u", op->seal ? "seal" : "reset", op->start);
	if (op->seal) {
		g_count.seal_requests++;
		pac_volume_seal(g_sim.vol, &op->request);
	} else {
		g_count.reset_requests++;
		pac_volume_reset(g_sim.vol, &op->request);
	}
	host_wake();
}

void
workload_start_request(bool seal)
{
	for (int i = 0; i < MAX_OPERATOR_REQUESTS && !g_work.winding_down; i++) {
		struct operator_request *op = &g_work.requests[i];

		if (!op->used) {
			op->used = true;
			op->seal = seal;
			scheduler_add(SIM_UPDATER, scheduler_delay(SIM_DELAY_MESSAGE), operator_run,
				      op);
			return;
		}
	}
}

static const struct sim_window *
window_of(uint32_t cell)
{
	const struct sim_window *window = g_config.windows;

	while (cell >= window->before + window->count) {
		window++;
	}
	return window;
}

static uint64_t
choose_count(void)
{
	uint32_t atomic = PAC_ATOMIC_BYTES / g_config.block_size;

	if (sim_one_in(200)) {
		return 0;
	}
	if (!sim_one_in(g_work.large_odds)) {
		return sim_skewed(atomic / 4);
	}
	if (sim_one_in(3)) {
		return atomic - sim_below(2);
	}
	return sim_between(1, LARGE_BYTES / g_config.block_size);
}

static void
choose_range(struct client_request *request)
{
	uint32_t per_block = PAC_BLOCK_SIZE / g_config.block_size;
	uint64_t size = g_config.blocks * per_block;
	uint32_t cell = sim_one_in(g_work.hot_odds) ?
				(g_work.hot_cell + sim_skewed(4 * per_block)) % g_config.cells :
				sim_below(g_config.cells);
	const struct sim_window *window = window_of(cell);
	uint64_t low = window->first, high = low + window->count;
	uint64_t lba = low + (cell - window->before);
	uint64_t count = choose_count();

	if (request->type != PAC_IO_WRITE && sim_one_in(3)) {
		low = 0;
		high = size;
		if (request->type == PAC_IO_ZERO && sim_one_in(3)) {
			count = sim_one_in(4) ? size : sim_skewed(size);
		}
	}
	count = PAC_MIN(count, high - low);
	lba -= sim_below(PAC_MIN(count, lba - low + 1));
	request->lba = PAC_MIN(lba, high - count);
	request->count = count;
	if (per_block > 1 && sim_one_in(3)) {
		request->lba -= request->lba % per_block;
		request->count = PAC_DIV_UP(count, per_block) * per_block;
	}
}

/* Take the next piece of a pass. The second pass of a full read asks only for what is missing. */
static bool
choose_pass_range(struct client_request *request)
{
	uint32_t most =
		(g_work.second_pass ? PAC_BLOCK_SIZE : PAC_ATOMIC_BYTES) / g_config.block_size;
	const struct sim_window *window;
	uint32_t skipped;

	while (g_work.second_pass && g_work.found[g_work.pass_cell] != MODEL_UNREAD) {
		if (++g_work.pass_cell == g_work.pass_end) {
			return false;
		}
	}
	window = window_of(g_work.pass_cell);
	skipped = g_work.pass_cell - window->before;
	request->type = g_work.found ? PAC_IO_READ : PAC_IO_WRITE;
	request->found = g_work.found ? g_work.found + g_work.pass_cell : NULL;
	request->lba = window->first + skipped;
	request->count = PAC_MIN(most, window->count - skipped);
	g_work.pass_cell += request->count;
	return true;
}

/* A stream long enough to be noticed, which enters a leaf some way before a window. */
static void
start_stream(struct reactor *reactor)
{
	uint64_t per_leaf = PAC_LEAF_ENTRIES * PAC_BLOCK_SIZE / g_config.block_size;
	uint64_t leaf = window_of(sim_below(g_config.cells))->first / per_leaf;

	leaf -= PAC_MIN(leaf, PAC_PREFETCH_LEAVES / 2 + 1);
	reactor->stream = leaf * PAC_LEAF_ENTRIES + sim_below(16);
	reactor->stream_end = reactor->stream + PAC_LEAF_ENTRIES * sim_between(1, 2);
	reactor->stream_end = PAC_MIN(reactor->stream_end, g_config.blocks);
}

static void
continue_stream(struct reactor *reactor, struct client_request *request)
{
	uint32_t per_block = PAC_BLOCK_SIZE / g_config.block_size;
	uint64_t count =
		PAC_MIN(reactor->stream_end - reactor->stream, PAC_ATOMIC_BYTES / PAC_BLOCK_SIZE);

	request->type = PAC_IO_READ;
	request->lba = reactor->stream * per_block;
	request->count = count * per_block;
	reactor->stream += count;
}

/* A change that has failed may still take effect, but not after one that comes on its heels. */
static void
follow_up(struct reactor *reactor, struct client_request *request)
{
	uint64_t atomic = PAC_ATOMIC_BYTES / g_config.block_size;
	uint64_t size = g_config.blocks * (PAC_BLOCK_SIZE / g_config.block_size);

	request->type = SIM_PICK(reactor->failed.type, PAC_IO_ZERO, PAC_IO_ZERO);
	request->lba = reactor->failed.lba;
	request->count = reactor->failed.count;
	if (request->type == PAC_IO_ZERO && !sim_one_in(3)) {
		uint64_t before = sim_below(4 * atomic);

		request->lba -= PAC_MIN(before, request->lba);
		request->count = PAC_MIN(request->count + 5 * atomic, size - request->lba);
	}
	reactor->failed.count = 0;
	g_count.follow_ups++;
}

static enum action
choose_action(void)
{
	uint32_t pick = sim_below(g_work.total_weight);
	enum action action = 0;

	while (pick >= g_work.weights[action]) {
		pick -= g_work.weights[action++];
	}
	return action;
}

/* Returns whether the action is an I/O. */
static bool
choose_request(struct reactor *reactor, struct client_request *request)
{
	enum action action = choose_action();

	/* So that one asks for a seal just behind the records that a header update carries. */
	if (g_sim.vol->parking.leaves > 0 && g_sim.vol->header_updater.state != PAC_UPDATER_IDLE &&
	    !sim_one_in(50)) {
		request->type = PAC_IO_FLUSH;
		return true;
	}
	if (reactor->burst > 0) {
		reactor->burst--;
		request->type = PAC_IO_READ;
		request->lba = reactor->burst_lba;
		request->count = 1;
		return true;
	}
	g_work.left--;
	if (reactor->failed.count > 0 && anchor_lapse_left() == 0) {
		follow_up(reactor, request);
		return true;
	}
	if (sim_one_in(g_work.move_odds)) {
		g_work.hot_cell = g_config.windows[sim_below(g_config.window_count)].before;
	}
	if (reactor->stream < reactor->stream_end) {
		continue_stream(reactor, request);
		return true;
	}
	switch (action) {
	case ACTION_RECONFIG:
		if (!g_work.winding_down) {
			tuning_start();
		}
		return false;
	case ACTION_UPKEEP:
		if (!g_work.winding_down) {
			upkeep_start();
		}
		return false;
	case ACTION_FREEZE:
		if (!g_work.winding_down) {
			freezes_start();
		}
		return false;
	case ACTION_BURST:
		reactor->burst = sim_between(4, 12);
		reactor->burst_lba = g_config.windows[sim_below(g_config.window_count)].first;
		return false;
	case ACTION_ADMIT:
		/* Only a full read lets everybody in, since it must first see what was kept. */
		if (survivors_admits(false) && !g_work.winding_down) {
			survivors_restart();
		}
		return false;
	case ACTION_STREAM:
		start_stream(reactor);
		return false;
	case ACTION_SEAL:
	case ACTION_RESET:
		workload_start_request(action == ACTION_SEAL);
		return false;
	case ACTION_LEAVE:
		reactor->leaving = true;
		return false;
	case ACTION_FLUSH:
		request->type = PAC_IO_FLUSH;
		return true;
	case ACTION_READ:
		request->type = PAC_IO_READ;
		break;
	default:
		request->type = action == ACTION_WRITE ? PAC_IO_WRITE : PAC_IO_ZERO;
		request->fua = sim_one_in(g_work.fua_odds);
		break;
	}
	choose_range(request);
	return true;
}

static bool
has_work(void)
{
	return g_work.left + g_work.extra > 0 || g_work.pass_cell < g_work.pass_end;
}

static bool
can_submit(const struct reactor *reactor)
{
	return has_work() && !reactor->leaving &&
	       (reactor->outstanding < reactor->depth || g_work.extra > 0) &&
	       (reactor->failed.count == 0 || anchor_lapse_left() == 0);
}

static void io_done(void *arg, const struct client_request *request, int status);

static bool
choose_next(struct reactor *reactor, struct client_request *request)
{
	if (g_work.extra > 0) {
		g_work.extra--;
		request->type = sim_one_in(3) ? PAC_IO_FLUSH : PAC_IO_READ;
		if (request->type == PAC_IO_READ) {
			choose_range(request);
		}
		return true;
	}
	return g_work.pass_cell < g_work.pass_end ? choose_pass_range(request) :
						    choose_request(reactor, request);
}

static void
submit_one(struct reactor *reactor)
{
	struct client_request request = { .done = io_done, .arg = reactor };

	if (choose_next(reactor, &request)) {
		request.remote = g_work.found == NULL && sim_one_in(g_work.remote_odds);
		reactor->outstanding += client_submit(reactor->channel, &request);
	}
}

static void
io_done(void *arg, const struct client_request *request, int status)
{
	struct reactor *reactor = arg;

	reactor->outstanding--;
	if (status != 0 && (request->type == PAC_IO_WRITE || request->type == PAC_IO_ZERO) &&
	    reactor->failed.count == 0 && sim_one_in(g_work.follow_odds)) {
		reactor->failed = *request;
	}
	if (g_work.found != NULL && !g_work.second_pass && !has_work() &&
	    reactor->outstanding == 0) {
		g_work.second_pass = true;
		g_work.pass_cell = 0;
	}
	if (can_submit(reactor) && sim_one_in(3)) {
		submit_one(reactor);
	}
	reactor_wake(reactor);
}

static void
reactor_run(void *arg)
{
	struct reactor *reactor = arg;

	reactor->queued = false;
	if (has_work() && reactor->failed.count > 0 && anchor_lapse_left() > 0) {
		reactor_wake(reactor);
	} else if (reactor->channel == NULL) {
		if (!can_submit(reactor) || g_work.winding_down) {
			return;
		}
		reactor->channel = host_channel_open();
		reactor_wake(reactor);
	} else if (can_submit(reactor)) {
		do {
			submit_one(reactor);
		} while (can_submit(reactor) && sim_one_in(2));
		reactor_wake(reactor);
	} else if (reactor->outstanding == 0 && (reactor->leaving || !g_work.hold)) {
		host_channel_close(reactor->channel);
		reactor->channel = NULL;
		reactor->leaving = false;
		reactor_wake(reactor);
	}
}

static void
choose_mix(void)
{
	uint32_t *weights = g_work.weights;

	weights[ACTION_READ] = SIM_PICK(0, 10, 40, 100);
	weights[ACTION_WRITE] = 60;
	weights[ACTION_ZERO] = SIM_PICK(0, 3, 10, 30);
	weights[ACTION_FLUSH] = SIM_PICK(0, 3, 10, 30);
	weights[ACTION_SEAL] = SIM_PICK(0, 0, 2);
	weights[ACTION_RESET] = SIM_PICK(0, 0, 2);
	weights[ACTION_LEAVE] = SIM_PICK(0, 0, 3);
	weights[ACTION_RECONFIG] = SIM_PICK(0, 0, 3, 15);
	weights[ACTION_UPKEEP] = SIM_PICK(0, 0, 3, 12);
	weights[ACTION_FREEZE] = g_config.freezes ? SIM_PICK(0, 3, 10, 30) : 0;
	if (g_config.breeds) {
		weights[ACTION_FREEZE] = 60;
		weights[ACTION_UPKEEP] = header_ancestors() == PAC_MAX_ANCESTORS ? 12 : 0;
	}
	weights[ACTION_STREAM] = g_config.window_count > 1 ? SIM_PICK(0, 0, 6) : 0;
	weights[ACTION_BURST] = config_can_rotate() ? SIM_PICK(0, 15, 50) : 0;
	if (g_config.target == SIM_TARGET_SHAPES) {
		weights[ACTION_BURST] = 50;
	}
	if (g_sim.vol->parking.leaves > 0 && sim_one_in(2)) {
		weights[ACTION_UPKEEP] = 40;
	}
	if (g_config.target == SIM_TARGET_SLOTS) {
		weights[ACTION_ZERO] = weights[ACTION_FLUSH] = 60;
	}
	weights[ACTION_ADMIT] = survivors_admits(true) ? 0 : SIM_PICK(0, 5, 100);
	g_work.total_weight = 0;
	for (int action = 0; action < ACTIONS; action++) {
		g_work.total_weight += weights[action];
	}
	g_work.fua_odds = SIM_PICK(0, 0, 4, 20);
	g_work.large_odds = SIM_PICK(0, 4, 20, 20);
	g_work.remote_odds = g_config.exported ? SIM_PICK(0, 1, 1, 4) : 0;
	g_work.follow_odds = SIM_PICK(0, 1, 1, 3);
	g_work.hot_cell = sim_below(g_config.cells);
	g_work.hot_odds = SIM_PICK(0, 1, 2, 4);
	g_work.move_odds = g_config.window_count > 1 ? SIM_PICK(0, 6, 20) : 0;
}

void
workload_start(uint32_t requests, bool fill)
{
	uint32_t reactors = sim_between(1, SIM_REACTORS);

	choose_mix();
	g_work.left = requests;
	g_work.found = NULL;
	g_work.second_pass = false;
	g_work.pass_cell = 0;
	g_work.pass_end = fill ? g_config.cells : 0;
	for (uint32_t i = 0; i < reactors; i++) {
		g_work.reactors[i].depth = sim_skewed(sim_one_in(8) ? 400 : 16);
		reactor_wake(&g_work.reactors[i]);
	}
}

void
workload_add_reads(uint32_t count)
{
	g_work.extra += count;
	for (int i = 0; i < SIM_REACTORS; i++) {
		if (g_work.reactors[i].depth > 0) {
			reactor_wake(&g_work.reactors[i]);
		}
	}
}

void
workload_start_full_read(uint32_t *found)
{
	g_work.found = found;
	g_work.second_pass = false;
	g_work.pass_cell = 0;
	g_work.pass_end = g_config.cells;
	g_work.reactors[0].depth = 2;
	reactor_wake(&g_work.reactors[0]);
}

bool
workload_is_full_read(void)
{
	return g_work.found != NULL;
}

void
workload_hold_channels(bool hold)
{
	g_work.hold = hold;
	for (int i = 0; i < SIM_REACTORS; i++) {
		if (g_work.reactors[i].channel != NULL) {
			reactor_wake(&g_work.reactors[i]);
		}
	}
}

void
workload_wind_down(void)
{
	g_work.winding_down = true;
	tuning_cancel();
	upkeep_cancel();
	freezes_cancel();
	for (int i = 0; i < MAX_OPERATOR_REQUESTS; i++) {
		if (scheduler_cancel(operator_run, &g_work.requests[i])) {
			g_work.requests[i].used = false;
		}
	}
	workload_hold_channels(false);
}

bool
workload_is_done(void)
{
	if (has_work() && !g_work.winding_down) {
		return false;
	}
	for (int i = 0; i < SIM_REACTORS; i++) {
		const struct reactor *reactor = &g_work.reactors[i];

		if (reactor->outstanding > 0 || (reactor->channel != NULL && !g_work.hold)) {
			return false;
		}
	}
	for (int i = 0; i < MAX_OPERATOR_REQUESTS; i++) {
		if (g_work.requests[i].used) {
			return false;
		}
	}
	return tuning_is_done() && upkeep_is_done() && freezes_are_done();
}

void
workload_stop(void)
{
	client_stop();
	tuning_stop();
	upkeep_stop();
	freezes_stop();
	memset(&g_work, 0, sizeof(g_work));
}
