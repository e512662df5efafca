/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/options.h"

#include <math.h>

static bool
is_refused(const struct pac_options *opts, const char *field)
{
	const char *dot = strchr(field, '.'), *name = dot != NULL ? dot + 1 : field;
	struct pac_error err = {};

	return pac_options_check(opts, &err) == PAC_E_INVALID &&
	       strstr(err.message, name) != NULL && err.parameter != NULL &&
	       strstr(err.message, err.parameter) == err.message;
}

/* With the other options at their defaults, good is accepted, and bad is refused by name. */
#define CHECK_EDGE(field, good, bad)                            \
	do {                                                    \
		struct pac_options opts;                        \
		struct pac_error err;                           \
		pac_options_init(&opts);                        \
		opts.field = (good);                            \
		CU_ASSERT(pac_options_check(&opts, &err) == 0); \
		opts.field = (bad);                             \
		CU_ASSERT(is_refused(&opts, #field));           \
	} while (0)

static void
test_ranges(void)
{
	CHECK_EDGE(size_mib, 1ULL << 30, (1ULL << 30) + 1);
	CHECK_EDGE(size_mib, 0, UINT64_MAX);
	CHECK_EDGE(block_size, 512, 520);
	CHECK_EDGE(block_size, 4096, 1024);
	CHECK_EDGE(spare_percent, 100, 101);
	CHECK_EDGE(anchor_timeout_ms, 1, 0);

	CHECK_EDGE(tuning.cache_mib, 65536, UINT32_MAX);
	CHECK_EDGE(tuning.queue_size, 64, 63);
	CHECK_EDGE(tuning.queue_size, 1048576, 1048577);
	CHECK_EDGE(tuning.high_watermark, 100, 101);
	CHECK_EDGE(tuning.update_rate, 0, UINT32_MAX);
	CHECK_EDGE(tuning.seal_interval_ms, 0, UINT32_MAX);
	CHECK_EDGE(tuning.splay_probability, 0, -0.001);
	CHECK_EDGE(tuning.splay_probability, 1, 1.001);
	CHECK_EDGE(tuning.splay_probability, 0.5, NAN);
}

static void
test_range_errors_give_the_exact_value(void)
{
	struct pac_options opts;
	struct pac_error err;

	pac_options_init(&opts);
	opts.tuning.splay_probability = 1.01;
	CU_ASSERT(pac_tuning_check(&opts.tuning, 0, &err) == PAC_E_INVALID);
	CU_ASSERT_STRING_EQUAL(err.message, "splay_probability is 1.01, but must be from 0 to 1");
	opts.size_mib = UINT64_MAX;
	CU_ASSERT(pac_options_check(&opts, &err) == PAC_E_INVALID);
	CU_ASSERT_STRING_EQUAL(
		err.message, "size_mib is 18446744073709551615, but must be from 1 to 1073741824");
	CU_ASSERT_STRING_EQUAL(err.parameter, "size_mib");
}

static void
test_options_that_depend_on_others(void)
{
	CHECK_EDGE(tuning.low_watermark, opts.tuning.high_watermark - 1,
		   opts.tuning.high_watermark);
	CHECK_EDGE(tuning.high_watermark, opts.tuning.low_watermark + 1, opts.tuning.low_watermark);
	CHECK_EDGE(force, false, true);
}

static void
test_defaults_are_safe(void)
{
	struct pac_options opts;

	memset(&opts, 0xff, sizeof(opts));
	pac_options_init(&opts);
	CU_ASSERT(!opts.format && !opts.force);
	CU_ASSERT(opts.write_mode == PAC_WRITE_JOURNALED && opts.seal_mode == PAC_SEAL_JOURNAL);
	CU_ASSERT(opts.tuning.seal_interval_ms > 0);
	CU_ASSERT(opts.limits.generation_shift <= 32);
}

static void
test_splay_options_need_a_dmt(void)
{
	struct pac_options opts;
	struct pac_error err;

	pac_options_init(&opts);
	opts.tuning.splay_given = true;
	/* An open does not know the tree until it has read the header. */
	CU_ASSERT(pac_options_check(&opts, &err) == 0);
	CU_ASSERT(pac_tuning_check(&opts.tuning, PAC_TREE_BALANCED, &err) == PAC_E_INVALID);
	CU_ASSERT(pac_tuning_check(&opts.tuning, PAC_TREE_DMT, &err) == 0);

	opts.format = true;
	opts.tree = PAC_TREE_BALANCED;
	CU_ASSERT(is_refused(&opts, "splay_probability") && is_refused(&opts, "splay_window"));
	opts.tree = PAC_TREE_DMT;
	CU_ASSERT(pac_options_check(&opts, &err) == 0);
}

static void
test_arities(void)
{
	struct pac_options opts;
	struct pac_error err;

	pac_options_init(&opts);
	opts.format = true;
	for (opts.arity = 1; opts.arity <= 512; opts.arity++) {
		bool power = __builtin_popcount(opts.arity) == 1;

		opts.tree = PAC_TREE_BALANCED;
		CU_ASSERT(power && opts.arity >= 2 && opts.arity <= 128 ?
				  pac_options_check(&opts, &err) == 0 :
				  is_refused(&opts, "arity"));
		opts.tree = PAC_TREE_DMT;
		CU_ASSERT(opts.arity == 2 ? pac_options_check(&opts, &err) == 0 :
					    is_refused(&opts, "arity"));
	}
	opts.arity = 0;
	CU_ASSERT(pac_options_arity(&opts) == 2 && pac_options_check(&opts, &err) == 0);
}

static void
test_choices(void)
{
	static const struct {
		const struct pac_choice *choice;
		const char *word;
		int value;
	} words[] = {
		{ &pac_ciphers, "aes-256-gcm", PAC_CIPHER_AES_256_GCM },
		{ &pac_ciphers, "AES-128-GCM", PAC_CIPHER_AES_128_GCM },
		{ &pac_ciphers, "none", PAC_CIPHER_NONE },
		{ &pac_trees, "balanced", PAC_TREE_BALANCED },
		{ &pac_trees, "DMT", PAC_TREE_DMT },
		{ &pac_update_modes, "async", PAC_UPDATE_ASYNC },
		{ &pac_update_modes, "sync", PAC_UPDATE_SYNC },
		{ &pac_seal_modes, "journal", PAC_SEAL_JOURNAL },
		{ &pac_seal_modes, "Root", PAC_SEAL_ROOT },
		{ &pac_write_modes, "journaled", PAC_WRITE_JOURNALED },
		{ &pac_write_modes, "write_back", PAC_WRITE_BACK },
		{ &pac_write_modes, "write_through", PAC_WRITE_THROUGH },
	};
	struct pac_error err;

	for (size_t i = 0; i < PAC_COUNTOF(words); i++) {
		const struct pac_choice *choice = words[i].choice;

		CU_ASSERT(pac_choice_parse(choice, words[i].word, &err) == words[i].value);
		CU_ASSERT(pac_choice_parse(choice, "", &err) == PAC_E_INVALID);
		CU_ASSERT(pac_choice_parse(choice, "roo", &err) == PAC_E_INVALID);
		CU_ASSERT(strstr(err.message, choice->parameter) && strstr(err.message, "'roo'"));
		CU_ASSERT(strcasestr(err.message, words[i].word) != NULL);
	}
}

static void
test_only_the_default_tree_has_encrypted_leaves_unasked(void)
{
	const struct {
		struct pac_options opts;
		enum pac_leaf_type leaves;
	} cases[] = {
		{ {}, PAC_LEAVES_AES_GCM },
		{ { .tree = PAC_TREE_BALANCED, .arity = 128 }, PAC_LEAVES_AES_GCM },
		{ { .arity = 64 }, PAC_LEAVES_SHA_256 },
		{ { .tree = PAC_TREE_DMT }, PAC_LEAVES_SHA_256 },
		{ { .tree = PAC_TREE_DMT, .leaves = PAC_LEAVES_AES_GCM }, PAC_LEAVES_AES_GCM },
		{ { .leaves = PAC_LEAVES_SHA_256 }, PAC_LEAVES_SHA_256 },
	};

	for (size_t i = 0; i < PAC_COUNTOF(cases); i++) {
		CU_ASSERT(pac_options_leaves(&cases[i].opts) == cases[i].leaves);
	}
}

UT_SUITE(UT_TEST(test_only_the_default_tree_has_encrypted_leaves_unasked), UT_TEST(test_ranges),
	 UT_TEST(test_range_errors_give_the_exact_value),
	 UT_TEST(test_options_that_depend_on_others), UT_TEST(test_defaults_are_safe),
	 UT_TEST(test_splay_options_need_a_dmt), UT_TEST(test_arities), UT_TEST(test_choices));
