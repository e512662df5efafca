/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "crypto/key_command.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define HEX	    "9f3c51e7a2b8d046c1f5e9370b6da48e5d72e0b9c3a6184fe8d1720c96b5f34a"
#define PATIENCE_MS 60000

static atomic_bool g_stop;
static struct pac_error g_err;

static int
run_argv(char *const argv[], uint32_t timeout_ms)
{
	uint8_t key[PAC_KEY_SIZE] = {};
	int rc = pac_key_command_run(argv, timeout_ms, &g_stop, key, &g_err);

	CU_ASSERT(rc == 0 ? ut_equals_hex(key, HEX) : pac_is_zero(key, sizeof(key)));
	CU_ASSERT(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
	return rc;
}

/* The script finds the key in the file $0. */
static int
run(const char *script, uint32_t timeout_ms)
{
	ut_write_file(ut_path("key"), HEX "\n", strlen(HEX) + 1);
	return run_argv((char *[]){ "/bin/sh", "-c", (char *)script, (char *)ut_path("key"), NULL },
			timeout_ms);
}

static bool
says(const char *words)
{
	return strstr(g_err.message, words) != NULL;
}

static bool
fails(const char *script, const char *words)
{
	return run(script, PATIENCE_MS) == PAC_E_NO_KEY && says(words);
}

static void
test_output_in_any_pace(void)
{
	CU_ASSERT(run("cat $0", PATIENCE_MS) == 0);
	CU_ASSERT(run("head -c 9 $0; sleep 0.05; tail -c +10 $0", PATIENCE_MS) == 0);
	/* More than a pipe holds. */
	CU_ASSERT(run("head -c 200000 /dev/zero >&2; cat $0", PATIENCE_MS) == 0);
	/* An agent keeps the pipes until the test lets it go. */
	CU_ASSERT(run("cat $0; (while test -e $0; do sleep 0.05; done) &", PATIENCE_MS) == 0);
}

static void
test_it_inherits_nothing(void)
{
	int disk = open("/dev/zero", O_RDONLY), copy = dup2(disk, 900);
	sigset_t blocked;

	sigemptyset(&blocked);
	sigaddset(&blocked, SIGUSR1);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
	signal(SIGUSR2, SIG_IGN);
	setenv("NOTIFY_SOCKET", "withheld", 1);
	setenv("KEY_SERVER", "passed", 1);

	CU_ASSERT(fails("ls -l /proc/$$/fd/ | grep -c zero >&2", "error: 0"));
	CU_ASSERT(fails("readlink /proc/$$/fd/0 >&2", "/dev/null"));
	CU_ASSERT(fails("echo \"<$NOTIFY_SOCKET$KEY_SERVER>\" >&2", "<passed>"));
	CU_ASSERT(fails("kill -USR1 $$", "signal 10"));
	CU_ASSERT(fails("kill -USR2 $$", "signal 12"));
	close(copy);
	close(disk);
}

static void
test_failure_is_quoted_without_the_key(void)
{
	CU_ASSERT(fails("cat $0; printf 'no\\n  \"r\\303\\251ply\"\\n' >&2; exit 7",
			"status 7. Its standard error: no \"réply\""));
	CU_ASSERT(fails("true", "printed nothing"));
	CU_ASSERT(fails("yes noise | head -99999 >&2; echo why >&2; false", "noise why"));
	CU_ASSERT(fails("key=$(cat $0); set -x; false \"$key\"", "+ false [hidden]"));
	CU_ASSERT(fails("base64 $0 >&2; false", "[hidden]"));
	CU_ASSERT(fails("fold -w 2 $0 >&2; echo why >&2; false", "error: [hidden] why"));
	CU_ASSERT(fails("(fold -w 60 $0; echo; echo why) >&2; false", "error: [hidden] why"));
	CU_ASSERT(fails("(printf K=; fold -w 60 $0; echo; echo why) >&2; false",
			"error: [hidden] why"));
	CU_ASSERT(fails("sed 's/../ &/g' $0 >&2; false", "error: [hidden]"));
	CU_ASSERT(fails("printf 'q7Zb0KxLm2Pw\\nR9tYvC3nH8sJ\\n' >&2; false", "[hidden] [hidden]"));
	CU_ASSERT(fails("echo 'curl: (22) error: 404 at /v1/keys/k0' >&2; false",
			"(22) error: 404 at /v1/keys/k0"));
	CU_ASSERT(fails("printf 'raw\\237<Q' >&2; false", "not shown") && !says("raw"));
	CU_ASSERT(run("echo '<html>'", PATIENCE_MS) == PAC_E_KEY_MALFORMED && !says("html"));
	CU_ASSERT(run("echo " HEX, PATIENCE_MS) == PAC_E_INVALID && says("arguments"));
}

static void
test_limits(void)
{
	CU_ASSERT(fails("exec yes", "more than 4096 bytes"));
	CU_ASSERT(run("cat $0; exec sleep 100", 50) == PAC_E_NO_KEY && says("within timeout_ms"));
	CU_ASSERT(run("exec yes >&2", 50) == PAC_E_NO_KEY && says("within timeout_ms"));
	CU_ASSERT(run("exec sleep 100 >&- 2>&-", 50) == PAC_E_NO_KEY && says("within timeout_ms"));
	g_stop = true;
	CU_ASSERT(fails("exec sleep 100", "the target stops"));
	g_stop = false;
}

static bool
does_not_start(const char *text, mode_t mode, const char *words)
{
	const char *path = ut_path("program");

	ut_write_file(path, text, strlen(text));
	UT_REQUIRE(chmod(path, mode) == 0);
	return run_argv((char *[]){ (char *)path, NULL }, PATIENCE_MS) == PAC_E_NO_KEY &&
	       says(words);
}

static void
test_programs_that_do_not_start(void)
{
	CU_ASSERT(does_not_start("#!/bin/sh\n", 0600, "may execute"));
	CU_ASSERT(does_not_start("echo no shell runs this\n", 0700, "#!/bin/sh"));
	CU_ASSERT(does_not_start("#!/bin/sh\r\n", 0700, "carriage return"));
	CU_ASSERT(run_argv((char *[]){ "cat", NULL }, 1) == PAC_E_INVALID && says("absolute"));
	CU_ASSERT(run_argv((char *[]){ "/bin/cat key", NULL }, 1) != 0 && says("no shell"));
}

UT_SUITE(UT_TEST(test_output_in_any_pace), UT_TEST(test_it_inherits_nothing),
	 UT_TEST(test_failure_is_quoted_without_the_key), UT_TEST(test_limits),
	 UT_TEST(test_programs_that_do_not_start));
