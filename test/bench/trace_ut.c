/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "trace.h"
#include "ut.h"

#include <math.h>
#include <stdio.h>

/* The accesses of a file, as in "w0 r2", or the message that refuses it. */
static const char *
outcome(const char *text, size_t length, const char *device, struct trace trace)
{
	static struct pac_error result;
	static unsigned int files;
	const char *path;
	char name[32];
	int used = 0;

	snprintf(name, sizeof(name), "trace%u", files++);
	path = ut_path(name);
	ut_write_file(path, text, length);
	if (trace_read(&trace, path, device, &result) == 0) {
		for (size_t i = trace.first_counted; i < trace.count; i++) {
			const struct access *access = &trace.accesses[i];

			CU_ASSERT(trace.leaves[access->slot] == access->leaf);
			CU_ASSERT(access->leaf < trace_volume_leaves(&trace));
			used += snprintf(result.message + used, sizeof(result.message) - used,
					 "%s%c%u", used > 0 ? " " : "",
					 access->type == ACCESS_UPDATE ? 'w' : 'r', access->leaf);
		}
	} else {
		CU_ASSERT(result.code == PAC_E_INVALID && strstr(result.message, path) != NULL);
	}
	trace_free(&trace);
	return result.message;
}

#define OUTCOME(text, device, ...) \
	outcome(text, sizeof(text) - 1, device, (struct trace){ __VA_ARGS__ })
#define CHECK_READS(text, accesses)  CU_ASSERT_STRING_EQUAL(OUTCOME(text, NULL, 0), accesses)
#define CHECK_REFUSED(text, message) CU_ASSERT(strstr(OUTCOME(text, NULL, 0), message) != NULL)

#define FIO_2 "fio version 2 iolog\n"
#define FIO_3 "fio version 3 iolog\n"

/* A leaf covers 393,216 bytes. */
static void
test_csv(void)
{
	CHECK_READS("7,W,0,4096,1\n7,R,786432,512,2", "w0 r2");
	CHECK_READS("7,W,389120,4096,1\n7,W,393215,2,2\n7,R,0,0,3\n", "w0 w0 w1");
	CHECK_READS("7,R,393216000000,786433,1577808000000000\n", "r1000000 r1000001 r1000002");
	CHECK_READS("\xef\xbb\xbf"
		    "Device_ID,Opcode,Offset,Length,Timestamp\r\n\r\n"
		    "7, w, 0, 4096, 1\r\n,,,,\r\n\"07\",\"r\",\"786432\",\"512\",\"2\"\r\n",
		    "w0 r2");
}

static void
test_iolog(void)
{
	CHECK_READS(FIO_2 "a,b add\na,b open\na,b write 0 4096\na,b sync 0 0\na,b wait 500 0\n"
			  "a,b read 786432 512\na,b trim 393216 4096\na,b close\n",
		    "w0 r2 w1");
	CHECK_READS(FIO_3 "0 f add\n5 f open\n9 f write 0 4096\n" FIO_3 "2 f read 786432 512\n",
		    "w0 r2");
	CHECK_READS("\xef\xbb\xbf\r\nFIO Version 2 IOLOG\r\n\r\nf\tWRITE  0 4096 \r\n", "w0");
}

static void
test_a_malformed_row_is_named(void)
{
	CHECK_REFUSED("7,W,0,4096,1\n\n7,X,0,4096,1\n", "line 3: opcode is 'X'");
	CHECK_REFUSED("7,W,-4096,4096,1\n", "line 1: offset is '-4096'");
	CHECK_REFUSED("7,W,1.2E+11,4096,1\n", "line 1: offset is '1.2E+11'");
	CHECK_REFUSED("7,W,99999999999999999999,1,1\n", "offset is '99999999999999999999'");
	CHECK_REFUSED("7,W,0,4294967296,1\n", "length is '4294967296'");
	CHECK_REFUSED("7,W,0,,1\n", "length is ''");
	CHECK_REFUSED("7,W,0,4096,noon\n", "timestamp is 'noon'");
	CHECK_REFUSED("sda,W,0,4096,1\n", "device_id is 'sda'");
	CHECK_REFUSED("7,W,0,4096,1\n7,W,0,40", "line 2: '7,W,0,40' is not a row");
	CHECK_REFUSED("7,W,0,4096,1,1\n", "line 1: '7,W,0,4096,1,1' is not a row");
	CHECK_REFUSED("device_id,opcode,length,offset,timestamp\n", "line 1: column 3 is 'length'");
	CHECK_REFUSED("\xff\xfe"
		      "7\0,\0",
		      "line 1: this is not UTF-8");

	CHECK_REFUSED("7,W,0,1,1\r7,W,0,1,2\r", "line 1: lines end in CR alone");
	CHECK_REFUSED("fio version 4 iolog\n", "line 1: 'fio version 4 iolog' is neither");
	CHECK_REFUSED("f write 0 4096\n", "nor 'fio version 2 iolog'");
	CHECK_REFUSED(FIO_2 "f erase 0 4096\n", "line 2: action is 'erase'");
	CHECK_REFUSED(FIO_2 "f write 0\n", "line 2: 'f write 0' is not");
	CHECK_REFUSED(FIO_2 "f write 0 4k\n", "line 2: length is '4k'");
	CHECK_REFUSED(FIO_2 "1 f write 0 4096\n", "line 2: '1 f write 0 4096' is not");
	CHECK_REFUSED(FIO_3 "f write 0 4096\n", "line 2: timestamp is 'f'");
	CHECK_REFUSED(FIO_3 "12\n", "line 2: '12' is not");

	CHECK_REFUSED("", "has no reads or writes");
	CHECK_REFUSED(FIO_2 "f add\n", "has no reads or writes");
}

#define TWO_DEVICES "7,W,0,4096,1\n9,R,786432,512,2\n"
#define TWO_FILES   FIO_2 "f write 0 4096\ng read 786432 512\n"

static void
test_devices(void)
{
	CHECK_REFUSED(TWO_DEVICES, "line 2: the trace has several devices, among them '7' and '9'");
	CHECK_REFUSED(TWO_FILES, "choose one with --device");
	CU_ASSERT_STRING_EQUAL(OUTCOME(TWO_DEVICES, "7", .size = 4096), "w0");
	CU_ASSERT_STRING_EQUAL(OUTCOME(TWO_DEVICES, "9", 0), "r2");
	CU_ASSERT_STRING_EQUAL(OUTCOME(TWO_FILES, "g", 0), "r2");
	CU_ASSERT(strstr(OUTCOME(TWO_DEVICES, "8", 0), "no I/O of device '8'") != NULL);
}

static void
test_size_and_warm_up(void)
{
	struct trace trace = {};
	struct pac_error err;

	CU_ASSERT(strstr(OUTCOME("7,W,1,4096,1", NULL, .size = 4096), "raise --size") != NULL);
	CU_ASSERT_STRING_EQUAL(OUTCOME("7,W,0,400000,1\n7,R,0,1,2", NULL, .warmup_ios = 1), "r0");
	CU_ASSERT(strstr(OUTCOME("7,W,0,1,1", NULL, .warmup_ios = 1), "lower --warmup") != NULL);
	CU_ASSERT(trace_read(&trace, ut_path("absent"), NULL, &err) == PAC_E_INVALID);
	CU_ASSERT(strstr(err.message, strerror(ENOENT)) != NULL);
	CU_ASSERT(trace_read(&trace, ut_path("."), NULL, &err) == PAC_E_INVALID);
	CU_ASSERT(strstr(err.message, strerror(EISDIR)) != NULL);
}

static struct trace
generated(enum workload_type type, double theta, uint64_t seed)
{
	const struct workload workload = { type, theta, 40000, 25, seed };
	struct trace trace = { .size = 1ULL << 30 };

	trace_generate(&trace, &workload);
	return trace;
}

/* The share of the accesses that go to the hottest leaf. */
static double
hottest_share(struct trace trace)
{
	uint32_t counts[2731] = {}, most = 0, reads = 0;

	for (size_t i = 0; i < trace.count; i++) {
		UT_REQUIRE(trace.accesses[i].leaf < PAC_COUNTOF(counts));
		counts[trace.accesses[i].leaf]++;
		most = PAC_MAX(most, counts[trace.accesses[i].leaf]);
		reads += trace.accesses[i].type == ACCESS_VERIFY;
	}
	CU_ASSERT_DOUBLE_EQUAL((double)reads / trace.count, 0.25, 0.01);
	trace_free(&trace);
	return (double)most / trace.count;
}

static void
test_generated_distributions(void)
{
	struct trace trace = generated(WORKLOAD_SEQUENTIAL, 0, 1);

	for (size_t i = 0; i < trace.count; i++) {
		UT_REQUIRE(trace.accesses[i].leaf == i % 32768 / 12);
	}
	trace_free(&trace);
	CU_ASSERT(hottest_share(generated(WORKLOAD_UNIFORM, 0, 1)) < 0.001);

	for (int halves = 0; halves <= 6; halves++) {
		double theta = halves / 2.0, sum = 0;

		for (int rank = 1; rank <= 32768; rank++) {
			sum += pow(rank, -theta);
		}
		CU_ASSERT_DOUBLE_EQUAL(hottest_share(generated(WORKLOAD_ZIPF, theta, 1)), 1 / sum,
				       0.008);
	}
}

static void
test_the_seed_fixes_the_trace(void)
{
	struct trace traces[] = { generated(WORKLOAD_ZIPF, 2.5, 1),
				  generated(WORKLOAD_ZIPF, 2.5, 1),
				  generated(WORKLOAD_ZIPF, 2.5, 2) };
	size_t size = traces[0].count * sizeof(struct access);

	CU_ASSERT(memcmp(traces[0].accesses, traces[1].accesses, size) == 0);
	CU_ASSERT(memcmp(traces[0].accesses, traces[2].accesses, size) != 0);
	for (size_t i = 0; i < PAC_COUNTOF(traces); i++) {
		trace_free(&traces[i]);
	}
}

UT_SUITE(UT_TEST(test_csv), UT_TEST(test_iolog), UT_TEST(test_a_malformed_row_is_named),
	 UT_TEST(test_devices), UT_TEST(test_size_and_warm_up),
	 UT_TEST(test_generated_distributions), UT_TEST(test_the_seed_fixes_the_trace));
