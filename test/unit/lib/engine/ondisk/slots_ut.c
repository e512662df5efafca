/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/ondisk/slots.h"

struct volume {
	struct pac_keys keys;
	struct pac_header header;
	struct pac_key_list list;
	uint8_t users[PAC_MAX_KEYS][PAC_KEY_SIZE];
};

static void
host_random(void *ctx, void *buf, size_t len)
{
	(void)ctx;
	ut_random_fill(buf, len);
}

static const struct pac_host g_host = { .ops = &(struct pac_host_ops){ .random = host_random } };

static void
volume_store(struct volume *vol)
{
	UT_REQUIRE(pac_slots_fill(&g_host, &vol->keys, &vol->list, &vol->header) == 0);
	UT_REQUIRE(pac_slots_keep(&g_host, &vol->keys, &vol->header) == 0);
}

static void
volume_make(struct volume *vol, uint32_t version, uint32_t count)
{
	struct pac_error err;

	UT_REQUIRE(pac_gcm_init(&err) == 0);
	*vol = (struct volume){ .header.version = version, .list.count = count };
	ut_random_fill(vol->users, sizeof(vol->users));
	ut_random_fill(vol->keys.volume, PAC_KEY_SIZE);
	ut_random_fill(&vol->keys.kept, sizeof(vol->keys.kept));
	ut_random_fill(vol->keys.uuid, PAC_UUID_SIZE);
	memcpy(vol->header.uuid, vol->keys.uuid, PAC_UUID_SIZE);
	memcpy(vol->keys.user, vol->users[0], PAC_KEY_SIZE);
	for (uint32_t i = 0; i < count; i++) {
		UT_REQUIRE(pac_slots_identify(vol->users[i], vol->keys.uuid, &vol->list.each[i]) ==
			   0);
	}
	volume_store(vol);
}

static bool
opens(const struct volume *vol, const struct pac_header *header, const uint8_t *user)
{
	struct pac_keys keys = {};
	int rc;

	memcpy(keys.user, user, PAC_KEY_SIZE);
	rc = pac_slots_open(&keys, header);
	CU_ASSERT(rc == 0 || rc == PAC_E_WRONG_KEY);
	return rc == 0 && memcmp(keys.volume, vol->keys.volume, PAC_KEY_SIZE) == 0 &&
	       memcmp(&keys.kept, &vol->keys.kept, sizeof(keys.kept)) == 0;
}

static bool
shows(const struct pac_header *header, const void *secret)
{
	return memmem(header, sizeof(*header), secret, 8) != NULL;
}

static void
test_each_key_opens_and_no_other(void)
{
	for (uint32_t count = 0; count <= PAC_MAX_KEYS; count++) {
		struct volume vol;

		/* The first round is format 1. */
		volume_make(&vol, count == 0 ? 1 : 2, count ?: 1);
		for (uint32_t i = 0; i < PAC_MAX_KEYS; i++) {
			CU_ASSERT(opens(&vol, &vol.header, vol.users[i]) == (i < vol.list.count));
			CU_ASSERT(i >= vol.list.count || !shows(&vol.header, &vol.list.each[i]));
		}
		CU_ASSERT(!shows(&vol.header, vol.keys.volume));
		CU_ASSERT(!shows(&vol.header, vol.keys.kept.lasting));
		vol.header.uuid[0] ^= 1;
		CU_ASSERT(!opens(&vol, &vol.header, vol.users[0]));
	}
}

static void
test_a_new_volume_key_reaches_absent_keys_but_not_a_removed_one(void)
{
	struct pac_header old, mixed;
	struct volume vol;

	volume_make(&vol, 2, 3);
	old = vol.header;
	memset(&vol.list, 0, sizeof(vol.list));
	UT_REQUIRE(pac_slots_list(&vol.keys, &vol.header, &vol.list) == 0 && vol.list.count == 3);
	vol.list.count--;
	pac_wipe(vol.keys.user, PAC_KEY_SIZE);
	ut_random_fill(vol.keys.volume, PAC_KEY_SIZE);
	volume_store(&vol);

	CU_ASSERT(opens(&vol, &vol.header, vol.users[0]) && opens(&vol, &vol.header, vol.users[1]));
	CU_ASSERT(!opens(&vol, &vol.header, vol.users[2]) && !opens(&vol, &old, vol.users[2]));
	/* Nor does it help to claim another key's slot. */
	mixed = vol.header;
	mixed.key_table.ids[0] = old.key_table.ids[2];
	CU_ASSERT(!opens(&vol, &mixed, vol.users[2]));
}

static void
test_a_key_has_another_id_on_each_volume(void)
{
	struct pac_public_key there;
	struct volume vol;

	volume_make(&vol, 2, 1);
	vol.keys.uuid[15] ^= 1;
	UT_REQUIRE(pac_slots_identify(vol.users[0], vol.keys.uuid, &there) == 0);
	CU_ASSERT(memcmp(&there, &vol.list.each[0], sizeof(there)) != 0);
}

/* With such a point, the shared secret would be zeroes, whatever the user's key. */
static void
test_an_ephemeral_key_of_low_order_is_refused(void)
{
	uint8_t shared[PAC_KEY_SIZE];
	struct pac_public_key own;
	struct volume vol;

	volume_make(&vol, 2, 1);
	memset(&vol.header.key_table.ephemeral, 0, sizeof(own));
	CU_ASSERT(pac_key_exchange(vol.users[0], &own, &vol.header.key_table.ephemeral, shared) ==
		  PAC_E_WRONG_KEY);
	CU_ASSERT(!opens(&vol, &vol.header, vol.users[0]));
}

static void
test_ancestors_keys_are_hidden_and_leave_no_trace(void)
{
	struct pac_heritage *heritage;
	struct pac_keys opened = {};
	struct volume vol;

	volume_make(&vol, 2, 1);
	heritage = &vol.keys.heritage;
	ut_random_fill(heritage, sizeof(*heritage));
	heritage->count = PAC_MAX_ANCESTORS;
	volume_store(&vol);
	memcpy(opened.user, vol.users[0], PAC_KEY_SIZE);
	CU_ASSERT(pac_slots_open(&opened, &vol.header) == 0);
	CU_ASSERT(memcmp(&opened.heritage, heritage, offsetof(struct pac_heritage, metadata)) == 0);
	for (uint32_t i = 0; i < PAC_MAX_ANCESTORS; i++) {
		CU_ASSERT(!shows(&vol.header, heritage->volume[i][0]) &&
			  !shows(&vol.header, heritage->volume[i][1]));
	}
	vol.header.lineage.wrapped[0] ^= 1;
	CU_ASSERT(!opens(&vol, &vol.header, vol.users[0]));

	heritage->count = 0;
	volume_store(&vol);
	CU_ASSERT(vol.header.ancestors == 0 && opens(&vol, &vol.header, vol.users[0]));
	CU_ASSERT(pac_is_zero(vol.header.earlier, sizeof(vol.header.earlier)));
}

UT_SUITE(UT_TEST(test_ancestors_keys_are_hidden_and_leave_no_trace),
	 UT_TEST(test_each_key_opens_and_no_other),
	 UT_TEST(test_a_new_volume_key_reaches_absent_keys_but_not_a_removed_one),
	 UT_TEST(test_a_key_has_another_id_on_each_volume),
	 UT_TEST(test_an_ephemeral_key_of_low_order_is_refused));
