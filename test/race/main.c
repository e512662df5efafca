/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "race.h"

#include "anchor/anchor.h"

#include <pthread.h>
#include <sanitizer/common_interface_defs.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* Each tree at each block size, twice. */
#define ROUNDS	 8
#define ROUND_NS 1500000000ULL

/* On a busy machine a round goes on until it has seen this much. */
#define MIN_READS   1000
#define MIN_RESIZES 5

#define HANG_SECONDS	 120
#define READS_PER_TUNING 100

struct race_round g_round;

static const uint8_t g_key[PAC_KEY_SIZE] = { 1 };
static uint64_t g_seed = 1;
static uint32_t g_passed;

/* The update thread owns this. */
static struct {
	bool waiting;
	struct pac_request request;
	struct pac_tuning tuning;
	uint64_t next_tuning;
	uint64_t calls;
	uint64_t resizes;
	struct pac_header_update update;
	struct pac_stats stats;
} g_operator;

const char *__tsan_default_options(void);

const char *
__tsan_default_options(void)
{
	return "halt_on_error=1";
}

static void
report_failure(void)
{
	printf("again, though threads may interleave differently: make test-race SEED=%" PRIu64
	       "\n",
	       g_seed);
	printf("race: %u passed, 1 failed\n", race_load(&g_passed));
	fflush(stdout);
}

void
race_fail(const char *format, ...)
{
	va_list args;

	printf("FAILED: ");
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
	report_failure();
	_exit(1);
}

/* Not safe in a handler, but the process is ending. */
static void
report_hang(int number)
{
	(void)number;
	race_fail("a round did not end in %d s", HANG_SECONDS);
}

static void
call_done(void *what, const struct pac_error *err)
{
	if (err != NULL) {
		race_fail("%s failed: %s", (const char *)what, err->message);
	}
	g_operator.waiting = false;
}

static void
updater_step(void)
{
	if (!race_poll_updater() || race_below(&g_round.updater, 32) == 0) {
		sched_yield();
	}
}

static void
call_wait(void)
{
	while (g_operator.waiting) {
		updater_step();
	}
}

static void
tuning_choose(struct pac_tuning *tuning)
{
	struct race_thread *updater = &g_round.updater;

	tuning->cache_mib = 1 + race_below(updater, 5);
	tuning->queue_size = 64 << race_below(updater, 3);
	tuning->high_watermark = 50 + race_below(updater, 51);
	tuning->low_watermark = race_below(updater, 50);
	tuning->update_rate = race_below(updater, 2) * 100000;
	tuning->seal_interval_ms = race_below(updater, 2) * 5;
	tuning->splay_probability = race_below(updater, 3) / 4.0;
}

static void
options_choose(struct pac_options *opts, uint32_t round)
{
	struct race_thread *updater = &g_round.updater;

	pac_options_init(opts);
	opts->format = true;
	opts->tree = round & 1 ? PAC_TREE_DMT : PAC_TREE_BALANCED;
	opts->arity = round & 1 ? 2 : 16;
	opts->leaves = round % 3 ? PAC_LEAVES_AES_GCM : PAC_LEAVES_SHA_256;
	opts->block_size = round & 2 ? 512 : PAC_BLOCK_SIZE;
	opts->update_mode =
		round >= 4 && race_below(updater, 2) ? PAC_UPDATE_SYNC : PAC_UPDATE_ASYNC;
	opts->cipher = PAC_CIPHER_AES_256_GCM + race_below(updater, 3);
	opts->write_mode = race_below(updater, 2) ? PAC_WRITE_JOURNALED : PAC_WRITE_BACK;
	opts->seal_mode = race_below(updater, 4) ? PAC_SEAL_JOURNAL : PAC_SEAL_ROOT;
	opts->discard_passdown = race_below(updater, 2);
	opts->spare_percent = 1;
	tuning_choose(&opts->tuning);

	opts->limits.blocks = RACE_BLOCKS;
	opts->limits.journal_blocks = 64;
	opts->limits.spare_floor = round < 4 ? 200 : 64;
	opts->limits.generation_shift = round < 4 ? 32 : 12;
	opts->limits.mib_pages = 6;
	opts->limits.unsealed_blocks = 256;
	opts->limits.channel_ops = 16;
	opts->limits.channel_buffers = 1;
}

/* The clients keep to the first size, so growth shows only in the tables that it exchanges. */
static void
upkeep_ask(void)
{
	const struct pac_scrub_options scrub = { .compact = g_round.opts.limits.spare_floor > 128 };
	struct pac_header_update *update = &g_operator.update;
	uint64_t mib = g_operator.stats.info.size / PAC_BLOCK_SIZE / 256 + 1;
	struct pac_error err;

	*update = (struct pac_header_update){ .request = { .done = call_done,
							   .arg = "a header update" },
					      .dev_blocks = { RACE_BASE_BLOCKS } };
	if (race_below(&g_round.updater, 2) && mib <= 10) {
		update->size_mib = mib;
	} else {
		update->kind = PAC_UPDATE_REKEY;
		update->key = g_key;
		update->reencrypt = true;
	}
	g_operator.waiting = true;
	pac_volume_update_header(g_round.vol, update);
	if (pac_volume_scrub_start(g_round.vol, &scrub, &err) != 0) {
		race_fail("%s", err.message);
	}
}

static void
operator_step(void)
{
	struct pac_tuning old = g_operator.tuning;
	uint64_t reads = race_load(&g_round.reads);

	if (race_below(&g_round.updater, 16) == 0) {
		pac_volume_get_stats(g_round.vol, &g_operator.stats);
	}
	if (g_operator.waiting || reads < g_operator.next_tuning) {
		return;
	}
	g_operator.next_tuning = reads + READS_PER_TUNING;
	if (g_operator.calls++ % 3 == 1) {
		pac_volume_get_stats(g_round.vol, &g_operator.stats);
		upkeep_ask();
		return;
	}
	tuning_choose(&g_operator.tuning);
	g_operator.resizes += g_operator.tuning.cache_mib != old.cache_mib ||
			      g_operator.tuning.queue_size != old.queue_size;
	g_operator.waiting = true;
	g_operator.request = (struct pac_request){ .done = call_done, .arg = "a tuning" };
	pac_volume_reconfigure(g_round.vol, &g_operator.tuning, &g_operator.request);
}

static void
volume_open(uint32_t round)
{
	struct pac_error err;

	memset(&g_round, 0, sizeof(g_round));
	memset(&g_operator, 0, sizeof(g_operator));
	race_erase_base();
	g_round.updater.random = g_seed * ROUNDS + round;
	options_choose(&g_round.opts, round);
	g_operator.tuning = g_round.opts.tuning;

	if (pac_options_check(&g_round.opts, &err) != 0 ||
	    (g_round.anchor = pac_anchor_create(
		     "memory:", &(struct pac_anchor_opts){ 10000, 20000 }, &err)) == NULL ||
	    (g_round.vol = pac_volume_create(&g_race_host, &g_round.opts, g_key, &err)) == NULL) {
		race_fail("%s", err.message);
	}
	g_operator.waiting = true;
	pac_volume_open(g_round.vol, call_done, "the format");
	call_wait();
}

static void
volume_serve(void)
{
	uint64_t end = race_now() + ROUND_NS;
	pthread_t threads[RACE_REACTORS];

	for (int i = 0; i < RACE_REACTORS; i++) {
		struct race_thread *reactor = &g_round.reactors[i];

		reactor->random = race_below(&g_round.updater, UINT64_MAX);
		if (pthread_create(&threads[i], NULL, race_reactor_main, reactor) != 0) {
			race_fail("a reactor cannot be started");
		}
	}
	while (race_load(&g_round.stopped) < RACE_REACTORS) {
		operator_step();
		updater_step();
		if (race_now() > end && race_load(&g_round.reads) >= MIN_READS &&
		    g_operator.resizes >= MIN_RESIZES) {
			race_store(&g_round.stop, true);
		}
	}
	call_wait();
	pac_volume_get_stats(g_round.vol, &g_operator.stats);

	/* Joining would order the close after everything that the reactors did. */
	g_operator.waiting = true;
	pac_volume_close(g_round.vol, call_done, "the close");
	call_wait();
	pac_volume_free(g_round.vol);
	pac_anchor_release(g_round.anchor);
	for (int i = 0; i < RACE_REACTORS; i++) {
		pthread_join(threads[i], NULL);
	}
}

static void
round_report(void)
{
	const struct pac_options *opts = &g_round.opts;
	const struct pac_stats *stats = &g_operator.stats;

	printf("%-8s %4u %-5s %-11s %" PRIu64 " reads, %" PRIu64 " changes, %" PRIu64
	       " flushes, %" PRIu64 " channels, %" PRIu64 " resizes, %" PRIu64 " splays, %" PRIu64
	       " headers\n",
	       pac_trees.words[opts->tree], opts->block_size,
	       pac_update_modes.words[opts->update_mode], pac_ciphers.words[opts->cipher],
	       g_round.reads, g_round.changes, g_round.flushes, g_round.channels,
	       g_operator.resizes, stats->splays, stats->info.revision);
	fflush(stdout);
	if (stats->state != PAC_STATE_ONLINE || stats->integrity_errors + stats->io_errors != 0) {
		race_fail("the volume is %s: %s", pac_state_name(stats->state),
			  stats->last_error.message);
	}
	if (stats->info.revision == 0) {
		race_fail("the header never changed");
	}
	if (stats->cache_hits == 0 || stats->cache_misses == 0) {
		race_fail("the reactors never used the cache, or never missed it");
	}
}

int
main(int argc, char **argv)
{
	char *end = "";

	if (argc == 2) {
		g_seed = strtoull(argv[1], &end, 10);
	}
	if (argc > 2 || *end != '\0') {
		fprintf(stderr, "usage: %s [SEED]\n", argv[0]);
		return 2;
	}
	__sanitizer_set_death_callback(report_failure);
	signal(SIGALRM, report_hang);

	for (uint32_t round = 0; round < ROUNDS; round++) {
		alarm(HANG_SECONDS);
		volume_open(round);
		volume_serve();
		round_report();
		race_count(&g_passed);
	}
	printf("race: %u passed, 0 failed\n", g_passed);
	return 0;
}
