/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fixture.h"

#include "engine/ondisk/record.h"

/* Parts that report progress for longer than this are spinning. */
#define MAX_POLLS 100000

struct pac_runtime g_rt;
struct pac_superblock g_sb;
struct pac_disk g_disk;
struct pac_flusher g_flusher;
struct pac_alarm g_alarm;
struct pac_anchor_client g_anchor;

static struct pac_outage g_outage;
static struct pac_keys g_keys = { .generation_shift = 32 };
static bool (*g_poll)(void);
static uint64_t g_entries;

static void
devices_init(const struct pac_options *opts)
{
	const struct pac_host host = { .ops = &g_mock_host_ops };

	pac_runtime_init(&g_rt, &host, opts, &g_sb);
	g_rt.phase = PAC_PHASE_SERVE;
	g_rt.state = PAC_STATE_ONLINE;
	g_rt.now = g_host.now;
	g_sb.anchored = g_host.record;
	ut_random_fill(g_keys.first_nonce, sizeof(g_keys.first_nonce));

	g_disk = (struct pac_disk){ &g_rt, &g_sb, &g_flusher, &g_outage };
	g_flusher = (struct pac_flusher){ &g_rt, &g_sb, &g_disk, &g_outage };
	g_outage = (struct pac_outage){ &g_rt, &g_disk, &g_flusher };
	g_alarm = (struct pac_alarm){ &g_rt, &g_sb, &g_flusher };
	g_anchor =
		(struct pac_anchor_client){ &g_rt, &g_sb, .exists = true, .held = g_host.record };
	UT_REQUIRE(pac_disk_init(&g_disk) && pac_outage_init(&g_outage) &&
		   pac_flush_init(&g_flusher));
}

static void
devices_fini(void)
{
	pac_flush_fini(&g_flusher);
	pac_outage_fini(&g_outage);
	pac_disk_fini(&g_disk);
}

static struct pac_hasher *
hasher_create(void)
{
	uint8_t key[PAC_KEY_SIZE];
	struct pac_hasher *hasher;

	ut_random_fill(key, sizeof(key));
	hasher = pac_hasher_create(key);
	UT_REQUIRE(hasher != NULL);
	return hasher;
}

static void
superblock_init(const struct pac_options *opts)
{
	const uint64_t dev_blocks[PAC_DEVS] = { 2 * opts->limits.blocks };
	struct pac_error err;

	g_sb = (struct pac_superblock){
		.keys = &g_keys,
		.header = { .version = PAC_FORMAT_VERSION,
			    .blocks = opts->limits.blocks,
			    .tree = pac_options_tree(opts),
			    .arity = pac_options_arity(opts),
			    .leaves = pac_options_leaves(opts) },
		.next_header = &g_sb.header,
	};
	g_sb.tree_hasher = hasher_create();
	g_sb.journal_hasher = hasher_create();
	ut_random_fill(g_keys.metadata, sizeof(g_keys.metadata));
	g_sb.meta_cipher = pac_meta_cipher_create(&g_keys);
	UT_REQUIRE(g_sb.meta_cipher != NULL);
	pac_header_checksum(&g_sb.header);
	UT_REQUIRE(pac_layout_plan(&g_sb.layout, opts, dev_blocks, &err) == 0);
}

void
fixture_start(enum pac_tree_type tree, bool (*poll)(void))
{
	struct pac_options opts;
	struct pac_error err;

	UT_REQUIRE(pac_gcm_init(&err) == 0);
	pac_options_init(&opts);
	opts.tree = tree;
	opts.tuning.seal_interval_ms = 0;
	opts.tuning.update_rate = 0;
	opts.limits.anchor_check_ms = 0;
	opts.limits.blocks = FIXTURE_LEAVES * PAC_LEAF_ENTRIES;
	opts.limits.journal_blocks = FIXTURE_JOURNAL_BLOCKS;
	superblock_init(&opts);

	/* No data is written, so the disk ends where the physical blocks begin. */
	mock_host_init(g_sb.layout.first_pblock);
	g_host.record.state = PAC_SEAL_READY;
	ut_random_fill(&g_host.record.sealed.chain, sizeof(g_host.record.sealed.chain));
	g_host.record.checkpoint.cut = g_host.record.sealed;
	pac_seal_checksum(&g_host.record);

	g_poll = poll;
	g_entries = 0;
	devices_init(&opts);
}

void
fixture_stop(void)
{
	devices_fini();
	pac_hasher_free(g_sb.tree_hasher);
	pac_hasher_free(g_sb.journal_hasher);
	pac_meta_cipher_free(g_sb.meta_cipher);
	mock_host_fini();
}

void
fixture_restart(void)
{
	const struct pac_options opts = g_rt.opts;

	g_host.io_count = 0;
	g_host.call_outstanding = false;
	devices_fini();
	devices_init(&opts);
}

void
fixture_poll(void)
{
	bool progress = true;

	for (int polls = 0; progress; polls++) {
		assert(polls < MAX_POLLS);
		g_rt.now = g_host.now;
		g_rt.deadline = PAC_NEVER;
		progress = pac_outage_poll(&g_outage, false);
		progress |= pac_disk_poll(&g_disk);
		progress |= pac_flush_poll(&g_flusher);
		progress |= pac_alarm_poll(&g_alarm);
		progress |= pac_anchor_client_poll(&g_anchor);
		progress |= g_poll != NULL && g_poll();
	}
}

void
fixture_complete(uint32_t index)
{
	mock_host_complete(index);
	fixture_poll();
}

void
fixture_complete_all(void)
{
	fixture_poll();
	while (g_host.io_count > 0) {
		fixture_complete(ut_random_below(g_host.io_count));
	}
}

void fixture_run(enum pac_step (*step)(void))
{
	enum pac_step outcome;

	while ((outcome = step()) != PAC_STEP_DONE) {
		if (outcome == PAC_STEP_WAIT) {
			UT_REQUIRE(g_host.io_count > 0);
			mock_host_complete(ut_random_below(g_host.io_count));
		}
	}
	fixture_poll();
}

void
fixture_advance_ms(uint64_t ms)
{
	uint64_t end = g_host.now + ms * PAC_NS_PER_MS;

	fixture_poll();
	while (g_host.now < end) {
		g_host.now = PAC_MIN(PAC_MAX(g_rt.deadline, g_host.now + 1), end);
		fixture_poll();
	}
}

static void
anchor_call_end(void)
{
	UT_REQUIRE(g_host.call_outstanding);
	g_host.call_outstanding = false;
	pac_anchor_client_done(&g_anchor, &g_host.call);
	fixture_poll();
}

void
fixture_anchor_answer(void)
{
	mock_host_compare_and_swap();
	anchor_call_end();
}

void
fixture_anchor_lose_answer(void)
{
	pac_error_set(&g_host.call.error, PAC_E_ANCHOR_DOWN, "the answer was lost");
	anchor_call_end();
}

void
fixture_seal(const struct pac_position *sealed, const struct pac_checkpoint *checkpoint)
{
	struct pac_seal next = g_sb.anchored;

	next.counter++;
	next.sealed = *sealed;
	next.checkpoint = *checkpoint;
	pac_anchor_client_store(&g_anchor, &next);
	fixture_anchor_answer();
}

const struct pac_record *
fixture_record(uint64_t seq)
{
	static struct pac_record record;

	memcpy(&record, &g_host.blocks[pac_layout_record_block(&g_sb.layout, seq)], sizeof(record));
	pac_record_decrypt(&record, g_sb.meta_cipher);
	return &record;
}

struct pac_entry
fixture_entry(void)
{
	struct pac_entry entry = { .pblock = g_sb.layout.first_pblock + g_entries++ };

	ut_random_fill(entry.tag, sizeof(entry.tag));
	return entry;
}
