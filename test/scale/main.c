/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What each operation on a large volume costs the engine, and how long it keeps its thread. */

#include "rig.h"

#include <err.h>
#include <stdio.h>

#define TARGET_CALL_MS 100

/* The wipe reads every slot of the tree, and each segment costs the same. */
#define WIPED_SLOTS (2 * PAC_MAX_WIPE_SEGMENT)

static const char *g_title;
static uint64_t g_longest_ns;

/* Report what has happened since the last row. */
static void
row(const char *operation, int rc)
{
	const struct rig_meter *meter = &g_rig.meter;

	if (rc != 0) {
		errx(EXIT_FAILURE, "%s: %s", operation, g_rig.error.message);
	}
	printf("%-16s %-26s %9.3f %9" PRIu64 " %11.1f %13llu\n", g_title, operation,
	       meter->total_ns / 1e9, meter->polls, meter->longest_ns / 1e6,
	       rig_resident() / RIG_MIB);
	fflush(stdout);
	g_longest_ns = PAC_MAX(g_longest_ns, meter->longest_ns);
	g_rig.meter = (struct rig_meter){ 0 };
}

static void
measure_empty(uint64_t mib)
{
	row("format half the size", rig_format(mib / 2));
	row("grow", rig_grow(mib));
	row("destroy", rig_destroy());
	g_rig.opts.force = true;
	row("format", rig_format(mib));
	g_rig.opts.force = false;
	row("close", rig_close());
	row("open", rig_open());
	rig_discard_all();
	row("discard everything", 0);
	row("scrub and compact", rig_scrub(true));
}

static void
measure_recovery(const struct rig_scatter *scatter, uint64_t versions, const char *operation)
{
	for (uint64_t version = 1; version <= versions; version++) {
		rig_write(scatter, version);
	}
	rig_crash();
	row("write, and crash", 0);
	row(operation, rig_open());
	if (!rig_holds(scatter, versions)) {
		errx(EXIT_FAILURE, "the recovery has lost a write");
	}
	g_rig.meter = (struct rig_meter){ 0 };
}

static void
measure_written(uint64_t mib, bool full)
{
	/* Nearly as many leaves as start a checkpoint. Eight passes make nearly as many records. */
	struct rig_scatter scatter = { 16000, 4, mib * PAC_MIB_BLOCKS };
	uint64_t largest = PAC_MAX_BLOCKS / PAC_MIB_BLOCKS;

	g_rig.opts.tuning.seal_interval_ms = 0;
	row("format", rig_format(mib));
	if (full) {
		rig_pretend_full();
		row("close", rig_close());
		row("open", rig_open());
	}
	measure_recovery(&scatter, 1, "recover unsealed writes");
	measure_recovery(&scatter, 8, "recover after overwrites");
	if (mib < largest) {
		row("grow to twice the size", rig_grow(PAC_MIN(2 * mib, largest)));
	}
	row("set cache_mib", rig_resize_cache(32));
	row("scrub and compact", rig_scrub(true));
	if (!full) {
		row("re-encrypt, in part", rig_reencrypt(WIPED_SLOTS));
	}
	rig_discard_all();
	row("discard everything", rig_checkpoint());
	row("destroy", rig_destroy());
}

static void
measure(const char *word)
{
	char state[16], title[48];
	unsigned tib;

	if (sscanf(word, "%15[a-z]:%u", state, &tib) != 2 || tib < 1 ||
	    tib > PAC_MAX_BLOCKS / PAC_MIB_BLOCKS / RIG_TIB_MIBS) {
		errx(EXIT_FAILURE, "'%s' is not STATE:TIB, with 1 to 1024 TiB", word);
	}
	snprintf(title, sizeof(title), "%u TiB, %s", tib, state);
	g_title = title;
	rig_init();
	/* The rig has no limit on memory, so nothing would bound the default cache. */
	g_rig.opts.tuning.cache_mib = 64;
	if (strcmp(state, "empty") == 0) {
		measure_empty(tib * RIG_TIB_MIBS);
	} else if (strcmp(state, "sparse") == 0 || strcmp(state, "full") == 0) {
		measure_written(tib * RIG_TIB_MIBS, strcmp(state, "full") == 0);
	} else {
		errx(EXIT_FAILURE, "'%s' is not a state: use empty, sparse or full", state);
	}
	rig_fini();
	g_title = NULL;
}

int
main(int argc, char **argv)
{
	if (argc < 2) {
		errx(EXIT_FAILURE, "name volumes as STATE:TIB, such as empty:64 sparse:64 full:16");
	}
	printf("%-16s %-26s %9s %9s %11s %13s\n", "volume", "operation", "CPU s", "polls",
	       "longest ms", "resident MiB");
	for (int i = 1; i < argc; i++) {
		measure(argv[i]);
	}
	printf("The longest call took %.1f ms. The target is %d: %s.\n", g_longest_ns / 1e6,
	       TARGET_CALL_MS, g_longest_ns <= TARGET_CALL_MS * PAC_NS_PER_MS ? "met" : "missed");
	return 0;
}
