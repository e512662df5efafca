/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What every kind of anchor must do. It runs on file: and memory:, or on the one URI in
 * PAC_UT_ANCHOR, which must hold no record and is left with none.
 */

#include "calls.h"
#include "util/util.h"

#include <limits.h>
#include <stdio.h>

/* The anchor under test. */
static const char *g_uri;

static void
run_check(const char *uri, void (*check)(struct pac_anchor *anchor))
{
	struct pac_anchor *anchor = anchor_create(uri);
	int left;

	g_uri = uri;
	if (anchor_load(anchor) != PAC_E_ANCHOR_MISSING) {
		printf("%s is not empty: %s\n", uri, g_outcome.error.message);
		UT_REQUIRE(false);
	}
	anchor_close(anchor);

	anchor = anchor_create(uri);
	check(anchor);
	anchor_close(anchor);

	anchor = anchor_create(uri);
	left = anchor_load(anchor);
	CU_ASSERT(left == PAC_E_ANCHOR_MISSING || anchor_remove(anchor, left) == 0);
	anchor_close(anchor);
}

/* Run a check on an empty anchor of each kind. */
static void
for_each_kind(void (*check)(struct pac_anchor *anchor))
{
	char file[PATH_MAX];

	if (getenv("PAC_UT_ANCHOR") != NULL) {
		run_check(getenv("PAC_UT_ANCHOR"), check);
		return;
	}
	snprintf(file, sizeof(file), "file:%s", ut_path("anchor"));
	run_check(file, check);
	run_check("memory:", check);
	run_check("memory:?delay_ms=1", check);
}

static void
check_only_create_creates(struct pac_anchor *anchor)
{
	CU_ASSERT(anchor_load(anchor) == PAC_E_ANCHOR_MISSING);
	CU_ASSERT(anchor_swap(anchor, 0, 1) == PAC_E_IN_USE);
	CU_ASSERT(anchor_swap(anchor, 0, 0) == PAC_E_IN_USE);
	CU_ASSERT(anchor_load(anchor) == PAC_E_ANCHOR_MISSING);
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0);
	CU_ASSERT(anchor_load(anchor) == 1);
}

static void
test_only_create_creates(void)
{
	for_each_kind(check_only_create_creates);
}

static void
check_swap_compares(struct pac_anchor *anchor)
{
	struct pac_anchor_call call = swap_call(2, 3);

	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 3) == PAC_E_IN_USE);

	call.create = true;
	CU_ASSERT(anchor_call(anchor, &call) == PAC_E_IN_USE);
	call.create = false;
	call.expected[PAC_ANCHOR_SIZE - 1] ^= 1;
	CU_ASSERT(anchor_call(anchor, &call) == PAC_E_IN_USE);
	CU_ASSERT(anchor_load(anchor) == 2);
}

static void
test_swap_compares(void)
{
	for_each_kind(check_swap_compares);
}

static void
check_calls_can_be_repeated(struct pac_anchor *anchor)
{
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0);
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0);
	CU_ASSERT(anchor_load(anchor) == 2);
	CU_ASSERT(anchor_load(anchor) == 2);
}

static void
test_calls_can_be_repeated(void)
{
	for_each_kind(check_calls_can_be_repeated);
}

static void
check_every_byte_is_kept(struct pac_anchor *anchor)
{
	struct pac_anchor_call call = swap_call(NONE, 0);

	for (size_t i = 0; i < PAC_ANCHOR_SIZE; i++) {
		call.record[i] = i * 7 + i / 256;
	}
	CU_ASSERT(anchor_call(anchor, &call) == 0);
	CU_ASSERT(anchor_call(anchor, &(struct pac_anchor_call){ .type = PAC_ANCHOR_LOAD }) == 0);
	CU_ASSERT(memcmp(g_outcome.record, call.record, PAC_ANCHOR_SIZE) == 0);

	call = swap_call(0, 1);
	memcpy(call.expected, g_outcome.record, PAC_ANCHOR_SIZE);
	CU_ASSERT(anchor_call(anchor, &call) == 0);
}

static void
test_every_byte_is_kept(void)
{
	for_each_kind(check_every_byte_is_kept);
}

static void
check_remove_compares(struct pac_anchor *anchor)
{
	CU_ASSERT(anchor_remove(anchor, 1) == 0);
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0);
	CU_ASSERT(anchor_remove(anchor, 2) == PAC_E_IN_USE);
	CU_ASSERT(anchor_load(anchor) == 1);

	CU_ASSERT(anchor_remove(anchor, 1) == 0);
	CU_ASSERT(anchor_remove(anchor, 1) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_IN_USE);
	CU_ASSERT(anchor_load(anchor) == PAC_E_ANCHOR_MISSING);
	CU_ASSERT(anchor_swap(anchor, NONE, 3) == 0);
	CU_ASSERT(anchor_load(anchor) == 3);
}

static void
test_remove_compares(void)
{
	for_each_kind(check_remove_compares);
}

/* call swaps record 1 for 2, and gives the store a reason to take another secret. */
static void
check_secret_changes(struct pac_anchor *anchor, struct pac_anchor_call call)
{
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0);
	call.secret[0] ^= 1;
	CU_ASSERT(anchor_call(anchor, &call) == 0);
	CU_ASSERT(anchor_call(anchor, &call) == 0);

	call = swap_call(2, 3);
	call.secret[0] ^= 1;
	CU_ASSERT(anchor_call(anchor, &call) == 0);
	CU_ASSERT(anchor_load(anchor) == 3);
}

static void
check_secret_can_be_replaced(struct pac_anchor *anchor)
{
	struct pac_anchor_call call = swap_call(1, 2);

	call.new_secret = true;
	check_secret_changes(anchor, call);
}

static void
test_secret_can_be_replaced(void)
{
	for_each_kind(check_secret_can_be_replaced);
}

static void
check_secret_follows_its_previous_one(struct pac_anchor *anchor)
{
	struct pac_anchor_call call = swap_call(1, 2);

	memcpy(call.previous_secret, call.secret, sizeof(call.secret));
	check_secret_changes(anchor, call);
}

static void
test_secret_follows_its_previous_one(void)
{
	for_each_kind(check_secret_follows_its_previous_one);
}

static void
check_swap_for_itself_compares(struct pac_anchor *anchor)
{
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0 && !g_outcome.restored);
	CU_ASSERT(anchor_swap(anchor, 1, 1) == 0 && !g_outcome.restored);
	CU_ASSERT(anchor_swap(anchor, 2, 2) == PAC_E_IN_USE);
	CU_ASSERT(anchor_load(anchor) == 1);
}

static void
test_swap_for_itself_compares(void)
{
	for_each_kind(check_swap_for_itself_compares);
}

static void
check_one_owner_at_a_time(struct pac_anchor *anchor)
{
	struct pac_anchor *first = anchor_create(g_uri);
	struct pac_anchor *rival = anchor_create(g_uri);
	bool persistent = pac_anchor_is_persistent(anchor);

	CU_ASSERT(anchor_swap(first, NONE, 1) == 0);
	CU_ASSERT(anchor_load(rival) == (persistent ? PAC_E_IN_USE : PAC_E_ANCHOR_MISSING));
	CU_ASSERT(anchor_swap(rival, 1, 9) == PAC_E_IN_USE);
	CU_ASSERT(anchor_remove(rival, 1) == (persistent ? PAC_E_IN_USE : 0));
	anchor_close(rival);

	CU_ASSERT(anchor_swap(first, 1, 2) == 0);
	anchor_close(first);
	CU_ASSERT(anchor_load(anchor) == (persistent ? 2 : PAC_E_ANCHOR_MISSING));
}

static void
test_one_owner_at_a_time(void)
{
	for_each_kind(check_one_owner_at_a_time);
}

static int
anchor_verify(struct pac_anchor *anchor, int expected)
{
	struct pac_anchor_call call = swap_call(expected, 0);

	call.type = PAC_ANCHOR_VERIFY;
	return anchor_call(anchor, &call);
}

static void
check_peek_finds_the_record(struct pac_anchor *anchor)
{
	CU_ASSERT(anchor_peek(anchor) == PAC_E_ANCHOR_MISSING);
	CU_ASSERT(anchor_load(anchor) == PAC_E_ANCHOR_MISSING);
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0);
	CU_ASSERT(anchor_peek(anchor) == 1);
	CU_ASSERT(anchor_verify(anchor, 1) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0);
	CU_ASSERT(anchor_peek(anchor) == 2);
}

static void
test_peek_finds_the_record(void)
{
	for_each_kind(check_peek_finds_the_record);
}

static void
check_peek_leaves_the_owner_alone(struct pac_anchor *owner)
{
	struct pac_anchor *reader, *rival;

	if (!pac_anchor_is_persistent(owner)) {
		return;
	}
	reader = anchor_create(g_uri);
	CU_ASSERT(anchor_swap(owner, NONE, 1) == 0);
	CU_ASSERT(anchor_peek(reader) == 1);
	CU_ASSERT(anchor_verify(reader, 1) == 0);
	CU_ASSERT(anchor_swap(owner, 1, 2) == 0);
	CU_ASSERT(anchor_peek(reader) == 2);
	anchor_close(reader);

	/* Neither the reader's release nor the owner's own peek has ended the ownership. */
	CU_ASSERT(anchor_peek(owner) == 2);
	rival = anchor_create(g_uri);
	CU_ASSERT(anchor_peek(rival) == 2);
	CU_ASSERT(anchor_load(rival) == PAC_E_IN_USE);
	anchor_close(rival);
	CU_ASSERT(anchor_swap(owner, 2, 3) == 0);
}

static void
test_peek_leaves_the_owner_alone(void)
{
	for_each_kind(check_peek_leaves_the_owner_alone);
}

/* Store a record as a snapshot's is stored. */
static void
record_leave(int record)
{
	struct pac_anchor *writer = anchor_create(g_uri);

	CU_ASSERT(anchor_swap(writer, NONE, record) == 0);
	anchor_close(writer);
}

static void
check_peek_takes_no_ownership(struct pac_anchor *anchor)
{
	struct pac_anchor *reader;

	if (!pac_anchor_is_persistent(anchor)) {
		return;
	}
	record_leave(1);
	reader = anchor_create(g_uri);
	CU_ASSERT(anchor_peek(reader) == 1);
	CU_ASSERT(anchor_verify(reader, 1) == 0);
	CU_ASSERT(anchor_peek(anchor) == 1);
	CU_ASSERT(anchor_load(anchor) == 1);
	CU_ASSERT(anchor_load(reader) == PAC_E_IN_USE);

	/* Only an owner restores a record that was deleted. */
	CU_ASSERT(anchor_peek(reader) == 1);
	CU_ASSERT(anchor_remove(anchor, 1) == 0);
	CU_ASSERT(anchor_swap(reader, 1, 1) == PAC_E_IN_USE);
	CU_ASSERT(anchor_peek(reader) == PAC_E_ANCHOR_MISSING);
	anchor_close(reader);
}

static void
test_peek_takes_no_ownership(void)
{
	for_each_kind(check_peek_takes_no_ownership);
}

static void
check_create_spares_a_record_without_owner(struct pac_anchor *anchor)
{
	struct pac_anchor_call call = swap_call(NONE, 2);

	if (!pac_anchor_is_persistent(anchor)) {
		return;
	}
	record_leave(1);
	CU_ASSERT(anchor_call(anchor, &call) == PAC_E_IN_USE);
	call.secret[0] ^= 1;
	CU_ASSERT(anchor_call(anchor, &call) == PAC_E_IN_USE);
	CU_ASSERT(anchor_peek(anchor) == 1);
	CU_ASSERT(anchor_verify(anchor, 1) == 0);
	/* The refusals have left no owner, and a repeat of the first create succeeds. */
	record_leave(1);
}

static void
test_create_spares_a_record_without_owner(void)
{
	for_each_kind(check_create_spares_a_record_without_owner);
}

struct reader {
	struct pac_anchor *anchor;
	sem_t done;
	int code;
};

static void
reader_done(void *arg, const struct pac_anchor_call *outcome)
{
	struct reader *reader = arg;

	reader->code = outcome->error.code;
	sem_post(&reader->done);
}

static void
check_readers_overlap(struct pac_anchor *anchor)
{
	struct pac_anchor_call call = swap_call(1, 0);
	struct reader readers[8];

	if (!pac_anchor_is_persistent(anchor)) {
		return;
	}
	record_leave(1);
	for (size_t i = 0; i < PAC_COUNTOF(readers); i++) {
		readers[i].anchor = anchor_create(g_uri);
		sem_init(&readers[i].done, 0, 0);
	}
	for (int round = 0; round < 2; round++) {
		call.type = round == 0 ? PAC_ANCHOR_PEEK : PAC_ANCHOR_VERIFY;
		for (size_t i = 0; i < PAC_COUNTOF(readers); i++) {
			pac_anchor_submit(readers[i].anchor, &call, reader_done, &readers[i]);
		}
		for (size_t i = 0; i < PAC_COUNTOF(readers); i++) {
			sem_wait(&readers[i].done);
			CU_ASSERT(readers[i].code == 0);
		}
	}
	for (size_t i = 0; i < PAC_COUNTOF(readers); i++) {
		anchor_close(readers[i].anchor);
	}
}

static void
test_readers_overlap(void)
{
	for_each_kind(check_readers_overlap);
}

UT_SUITE(UT_TEST(test_only_create_creates), UT_TEST(test_swap_compares),
	 UT_TEST(test_calls_can_be_repeated), UT_TEST(test_every_byte_is_kept),
	 UT_TEST(test_remove_compares), UT_TEST(test_secret_can_be_replaced),
	 UT_TEST(test_secret_follows_its_previous_one), UT_TEST(test_swap_for_itself_compares),
	 UT_TEST(test_one_owner_at_a_time), UT_TEST(test_peek_finds_the_record),
	 UT_TEST(test_peek_leaves_the_owner_alone), UT_TEST(test_peek_takes_no_ownership),
	 UT_TEST(test_create_spares_a_record_without_owner), UT_TEST(test_readers_overlap));
