/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The tests with a cluster are in test/e2e. */

#include "ut.h"
#include "anchor/etcd_uri.h"

#include <stdio.h>

static struct pac_etcd_uri g_uri;
static struct pac_error g_err;

static int
parse(const char *address)
{
	g_uri = (struct pac_etcd_uri){};
	return pac_etcd_uri_parse(&g_uri, address, &g_err);
}

static bool
is_refused(const char *address, const char *problem)
{
	return parse(address) == PAC_E_INVALID && strstr(g_err.message, problem) != NULL;
}

static void
test_parts(void)
{
	UT_REQUIRE(parse("//a.example:1,[::1]:65535//pac/%41 \"&?Key=/k=1&CA=/a b&cert=/c?") == 0);
	CU_ASSERT(g_uri.endpoint_count == 2);
	CU_ASSERT_STRING_EQUAL(g_uri.endpoints[0], "a.example:1");
	CU_ASSERT_STRING_EQUAL(g_uri.endpoints[1], "[::1]:65535");
	CU_ASSERT_STRING_EQUAL(g_uri.key, "/pac/%41 \"&");
	CU_ASSERT_STRING_EQUAL(g_uri.ca, "/a b");
	CU_ASSERT_STRING_EQUAL(g_uri.cert, "/c?");
	CU_ASSERT_STRING_EQUAL(g_uri.cert_key, "/k=1");

	CU_ASSERT(parse("//h:1/k?ca=/a") == 0 && g_uri.cert == NULL);
	CU_ASSERT(parse("//h:1/k?insecure=1") == 0 && g_uri.ca == NULL);
	CU_ASSERT(g_uri.user == NULL && g_uri.history_s == 300);

	UT_REQUIRE(parse("//h:1/k?user=a \"b&insecure=1&password_file=/p=q&history_s=86400") == 0);
	CU_ASSERT_STRING_EQUAL(g_uri.user, "a \"b");
	CU_ASSERT_STRING_EQUAL(g_uri.password_file, "/p=q");
	CU_ASSERT(g_uri.history_s == 86400);
}

static void
test_malformed(void)
{
	static const char *const cases[][2] = {
		{ "", "two slashes" },
		{ "h:1/k?insecure=1", "two slashes" },
		{ "///k?insecure=1", "each member" },
		{ "//h/k?insecure=1", "each member" },
		{ "//h:/k?insecure=1", "each member" },
		{ "//h:0/k?insecure=1", "each member" },
		{ "//h:65536/k?insecure=1", "each member" },
		{ "//h:+1/k?insecure=1", "each member" },
		{ "//h:1,/k?insecure=1", "each member" },
		{ "//h#:1/k?insecure=1", "each member" },
		{ "//::1:1/k?insecure=1", "each member" },
		{ "//[::1:1/k?insecure=1", "each member" },
		{ "//user:hunter2@h:1/k?insecure=1", "password_file" },
		{ "//h:1?ca=/a", "needs a key" },
		{ "//h:1/?ca=/a", "needs a key" },
		{ "//h:1/k", "needs ca" },
		{ "//h:1/k?cert=/c&key=/k", "needs ca" },
		{ "//h:1/k?ca=/a&cert=/c", "together" },
		{ "//h:1/k?ca=/a&key=/k", "together" },
		{ "//h:1/k?ca=a", "relative path as ca" },
		{ "//h:1/k?ca", "absolute" },
		{ "//h:1/k?", "once each" },
		{ "//h:1/k?ca=/a&ca=/b", "once each" },
		{ "//h:1/k?insecure=0", "alone" },
		{ "//h:1/k?insecure=1&ca=/a", "alone" },
		{ "//h:1/k?ca=/a&password=hunter2", "put it in a file" },
		{ "//h:1/k?ca=/a&user=u&password_file=hunter2", "relative path as password_file" },
		{ "//h:1/k?ca=/a&user=u:hunter2", "together" },
		{ "//h:1/k?ca=/a&password_file=/p", "together" },
		{ "//h:1/k?ca=/a&user=&password_file=/p", "together" },
		{ "//h:1/k?ca=/a&history_s=0", "seconds" },
		{ "//h:1/k?ca=/a&history_s=5m", "seconds" },
		{ "//h:1/k?ca=/a&history_s=86401", "seconds" },
	};

	for (size_t i = 0; i < PAC_COUNTOF(cases); i++) {
		CU_ASSERT(is_refused(cases[i][0], cases[i][1]));
		CU_ASSERT(strstr(g_err.message, "hunter2") == NULL);
	}
}

static void
test_limits(void)
{
	char text[2 * PAC_ETCD_URI_MAX];

	for (int excess = 0; excess <= 1; excess++) {
		int length = sprintf(text, "//h:1");

		for (int i = 1; i < PAC_ETCD_ENDPOINTS_MAX + excess; i++) {
			length += sprintf(text + length, ",h:1");
		}
		strcat(text, "/k?ca=/a");
		CU_ASSERT(excess ? is_refused(text, "more than 16") : parse(text) == 0);
		sprintf(text, "//%0*d:1/k?ca=/a", PAC_ETCD_ENDPOINT_MAX - 2 + excess, 0);
		CU_ASSERT(excess ? is_refused(text, "each member") : parse(text) == 0);
		sprintf(text, "//h:1/%0*d?ca=/a", PAC_ETCD_KEY_MAX + excess, 0);
		CU_ASSERT(excess ? is_refused(text, "1 to 256") : parse(text) == 0);
		sprintf(text, "//h:1/k?ca=/%0*d", PAC_ETCD_URI_MAX - 12 + excess, 0);
		CU_ASSERT(excess ? is_refused(text, "longer than 4096") : parse(text) == 0);
	}
}

UT_SUITE(UT_TEST(test_parts), UT_TEST(test_malformed), UT_TEST(test_limits));
