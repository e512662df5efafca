/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* An SPDK target. Its subsystems and modules, bdev_pac included, register when they are loaded. */

#include "spdk/stdinc.h"

#include "spdk/config.h"
#include "spdk/event.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "spdk/thread.h"

#include "client.h"
#include "keeper.h"
#include "lvol_call.h"
#include "proxy.h"
#include "vhost_drain.h"

#include "../../module/bdev/pac/vbdev_pac_log.h"

#ifdef SPDK_CONFIG_VHOST
#include "spdk/vhost.h"
#endif
#ifdef SPDK_CONFIG_VFIO_USER
#include "spdk/vfu_target.h"
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <dlfcn.h>
#include <systemd/sd-daemon.h>

/* The exit status if a volume's last seal failed. It differs from that of a failed start. */
#define TGT_EXIT_UNSEALED 2

#define TGT_STOP_PERIOD_US 1000

static struct spdk_poller *g_stop_timer;
static const char *g_pid_file;
static const char *g_kept_config;

/* SPDK's own long options have lower values. */
#define TGT_OPTION_KEEP_CONFIG 0x1000

static const struct option g_long_options[] = {
	{ "keep-config", required_argument, NULL, TGT_OPTION_KEEP_CONFIG },
	{},
};

/* SPDK and DPDK are compiled for SSE 4.2, which QEMU's default CPU model lacks. */
static void
tgt_check_cpu(void)
{
	__builtin_cpu_init();
	if (!__builtin_cpu_supports("sse4.2")) {
		fputs("pac_tgt: This CPU lacks SSE 4.2. Use one that has it and AES-NI, or enable "
		      "both in the virtual machine's CPU model.\n",
		      stderr);
		_exit(EXIT_FAILURE);
	}
}

/* Check before the constructors of SPDK and DPDK, which would hit an illegal instruction. */
static void (*const g_check_cpu)(void)
	__attribute__((section(".preinit_array"), used)) = tgt_check_cpu;

static bool
tgt_has_flag(int argc, char **argv, const char *flag)
{
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], flag) == 0) {
			return true;
		}
	}
	return false;
}

#ifdef TGT_LOADS_ISCSI
/*
 * SPDK's iSCSI target polls on every core, with or without a portal, so no reactor could sleep
 * beside it. Loading it registers its log flags, which the command line may name: so load it before
 * parsing the command line.
 */
static bool
tgt_load_iscsi(int argc, char **argv)
{
	if (tgt_has_flag(argc, argv, "--interrupt-mode")) {
		return true;
	}
	/* The second library needs the first, and cannot find it by itself. */
	return dlopen("libspdk_iscsi.so", RTLD_NOW | RTLD_GLOBAL) != NULL &&
	       dlopen("libspdk_event_iscsi.so", RTLD_NOW | RTLD_GLOBAL) != NULL;
}
#endif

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

static void
tgt_usage(void)
{
	printf("     --keep-config <file>  load this config, and save each change to it\n");
	printf(" -f <file>                 write the process id to this file\n");
	printf(" -S <dir>                  where vhost and vfio-user sockets go (default: here)\n");
}

static int
tgt_set_socket_dir(const char *dir)
{
	int rc = 0;

#ifdef SPDK_CONFIG_VHOST
	rc |= spdk_vhost_set_socket_path(dir);
#endif
#ifdef SPDK_CONFIG_VFIO_USER
	rc |= spdk_vfu_set_socket_path(dir);
#endif
	return rc;
}

static int
tgt_parse_option(int option, char *arg)
{
	switch (option) {
	case TGT_OPTION_KEEP_CONFIG:
		g_kept_config = arg;
		return 0;
	case 'f':
		g_pid_file = arg;
		return 0;
	case 'S':
		return tgt_set_socket_dir(arg);
	default:
		return -EINVAL;
	}
}

static bool
tgt_write_pid(const char *path)
{
	FILE *file = fopen(path, "w");

	if (file == NULL) {
		return false;
	}
	fprintf(file, "%d\n", getpid());
	return fclose(file) == 0;
}

static void
tgt_started(void *ctx)
{
	if (g_pid_file != NULL && !tgt_write_pid(g_pid_file)) {
		SPDK_ERRLOG("cannot write the process id to '%s': %s\n", g_pid_file,
			    spdk_strerror(errno));
		tgt_client_stop();
		spdk_app_stop(EXIT_FAILURE);
		return;
	}
	tgt_keeper_start();
}

static void
tgt_ready(void)
{
	sd_notify(0, "READY=1");
}

static int
tgt_stop(void *ctx)
{
	if (vbdev_pac_prepare_stop() > 0 || !tgt_keeper_stop() || !tgt_lvol_calls_have_ended() ||
	    !tgt_vhost_drain()) {
		return SPDK_POLLER_IDLE;
	}
	spdk_poller_unregister(&g_stop_timer);
	spdk_app_stop(0);
	return SPDK_POLLER_BUSY;
}

static void
tgt_shutdown(void)
{
	if (tgt_stop(NULL) == SPDK_POLLER_IDLE &&
	    (g_stop_timer = SPDK_POLLER_REGISTER(tgt_stop, NULL, TGT_STOP_PERIOD_US)) == NULL) {
		spdk_app_stop(0);
	}
}

/*
 * Exit without running destructors. DPDK's destructor unmaps memory that its vhost thread, which
 * nothing stops, reads once a second. A clean shutdown would sometimes crash.
 */
static void __attribute__((noreturn)) tgt_exit(int status)
{
#ifdef __SANITIZE_ADDRESS__
	__lsan_do_leak_check();
#endif
	tgt_proxy_fini();
	/* Not every stream: a thread that waits for a reply holds its stream's lock. */
	fflush(stdout);
	_exit(status);
}

int
main(int argc, char **argv)
{
	struct spdk_app_opts opts;
	struct pac_error err;
	int rc;

#ifdef TGT_LOADS_ISCSI
	if (!tgt_load_iscsi(argc, argv)) {
		SPDK_ERRLOG("cannot load the iSCSI subsystem: %s\n", dlerror());
		return EXIT_FAILURE;
	}
#endif
	/* SPDK then prints its own version. */
	if (tgt_has_flag(argc, argv, "--version") || tgt_has_flag(argc, argv, "-v")) {
		printf("pac_tgt %s\n", PAC_VERSION);
	}
	spdk_app_opts_init(&opts, sizeof(opts));
	opts.name = "pac_tgt";
	opts.shutdown_cb = tgt_shutdown;
	if (tgt_stderr_is_journal()) {
		/* SPDK starts to use opts.log only after its first lines. */
		opts.log = tgt_log_to_journal;
		spdk_log_open(opts.log);
	}
	/* A core dump would hold clients' plaintext, and the keyring's leftovers of a key file. */
	opts.enable_coredump = false;
	/* Linux ignores a limit of 0 when it pipes cores to a program, but not one of 1. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 });
	rc = spdk_app_parse_args(argc, argv, &opts, "f:S:", g_long_options, tgt_parse_option,
				 tgt_usage);
	if (rc != SPDK_APP_PARSE_ARGS_SUCCESS) {
		return rc == SPDK_APP_PARSE_ARGS_HELP ? EXIT_SUCCESS : EXIT_FAILURE;
	}
	/* SPDK's own default is this core as a mask, which makes DPDK warn. */
	if (opts.reactor_mask == NULL && opts.lcore_map == NULL) {
		opts.reactor_mask = "[0]";
	}
	/* SPDK would set this only once it starts, after the config has been read. */
	spdk_log_set_print_level(opts.print_level);
	if (tgt_keeper_init(&opts, g_kept_config, tgt_ready, &err) != 0 ||
	    tgt_proxy_init(&opts, &err) != 0) {
		VBDEV_PAC_ERRLOG("%s", err.message);
		tgt_exit(EXIT_FAILURE);
	}
	rc = spdk_app_start(&opts, tgt_started, NULL);
	tgt_client_stop();
	spdk_app_fini();
	if (vbdev_pac_left_unsealed()) {
		tgt_exit(TGT_EXIT_UNSEALED);
	}
	tgt_exit(rc == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
