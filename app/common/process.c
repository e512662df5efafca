/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "process.h"

#include "spdk/log.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

/* SPDK and DPDK are compiled for SSE 4.2, which QEMU's default CPU model lacks. */
static void
tgt_check_cpu(int argc, char **argv)
{
	__builtin_cpu_init();
	if (!__builtin_cpu_supports("sse4.2")) {
		fprintf(stderr,
			"%s: This CPU lacks SSE 4.2. Use one that has it and AES-NI, or enable "
			"both in the virtual machine's CPU model.\n",
			basename(argv[0]));
		_exit(EXIT_FAILURE);
	}
}

/* Check before the constructors of SPDK and DPDK, which would hit an illegal instruction. */
static void (*const g_check_cpu)(int, char **)
	__attribute__((section(".preinit_array"), used)) = tgt_check_cpu;

/* Whether systemd has connected stderr to its journal. A child may inherit only the variable. */
static bool
tgt_stderr_is_journal(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	uintmax_t device, inode;
	struct stat file;

	return stream != NULL && sscanf(stream, "%ju:%ju", &device, &inode) == 2 &&
	       fstat(STDERR_FILENO, &file) == 0 && file.st_dev == device && file.st_ino == inode;
}

/* Whenever SPDK gives up an NVMe/TCP queue, it flushes the socket that it has just closed. */
static bool
tgt_is_false_alarm(const char *text)
{
	return strstr(text, "DISCONNECTING]") != NULL &&
	       strstr(text, "spdk_sock_flush() failed, rc -9:") != NULL;
}

/*
 * SPDK logs to both stderr and syslog, and the journal would get both. Use stderr alone, which the
 * journal ties to the unit even once the process has ended. The prefix gives the line's priority.
 */
static void
tgt_log_to_journal(int level, const char *file, const int line, const char *func,
		   const char *format, va_list args)
{
	char *text;

	if (level > spdk_log_get_print_level() || vasprintf(&text, format, args) < 0) {
		return;
	}
	/* SPDK's messages do not say what they are about, but their functions' names do. */
	if (!tgt_is_false_alarm(text)) {
		fprintf(stderr, "<%d>%s%s%s", spdk_log_to_syslog_level(level), func ?: "",
			func != NULL ? ": " : "", text);
	}
	free(text);
}

void
tgt_process_prepare(struct spdk_app_opts *opts)
{
	if (tgt_stderr_is_journal()) {
		/* SPDK starts to use opts.log only after its first lines. */
		opts->log = tgt_log_to_journal;
		spdk_log_open(opts->log);
	}
	/* A core dump would hold clients' plaintext, and the keyring's leftovers of a key file. */
	opts->enable_coredump = false;
	/* Linux ignores a limit of 0 when it pipes cores to a program, but not one of 1. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 });
}

void
tgt_process_exit(int status)
{
#ifdef __SANITIZE_ADDRESS__
	__lsan_do_leak_check();
#endif
	/* Not every stream: a thread that waits for a reply holds its stream's lock. */
	fflush(stdout);
	_exit(status);
}
