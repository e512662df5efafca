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

#include "keeper.h"
#include "lvol_call.h"
#include "proxy.h"
#include "vhost_drain.h"

#include "../common/client.h"
#include "../common/process.h"
#include "../../module/bdev/pac/vbdev_pac_log.h"

#ifdef SPDK_CONFIG_VHOST
#include "spdk/vhost.h"
#endif
#ifdef SPDK_CONFIG_VFIO_USER
#include "spdk/vfu_target.h"
#endif

#include <dlfcn.h>
#include <systemd/sd-daemon.h>

/* The exit status if a volume's last seal failed. It differs from that of a failed start. */
#define TGT_EXIT_UNSEALED 2

#define TGT_STOP_PERIOD_US 1000

static struct spdk_poller *g_stop_timer;
static const char *g_pid_file;
static const char *g_kept_config;
static bool g_on_demand;

/* SPDK's own long options have lower values. */
#define TGT_OPTION_KEEP_CONFIG 0x1000
#define TGT_OPTION_ON_DEMAND   0x1001

static const struct option g_long_options[] = {
	{ "keep-config", required_argument, NULL, TGT_OPTION_KEEP_CONFIG },
	{ "on-demand", no_argument, NULL, TGT_OPTION_ON_DEMAND },
	{},
};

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

static void
tgt_usage(void)
{
	printf("     --keep-config <file>  load this config, and save each change to it\n");
	printf("     --on-demand           until that file exists, start only at the first RPC\n");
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
	case TGT_OPTION_ON_DEMAND:
		g_on_demand = true;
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

static void __attribute__((noreturn)) tgt_exit(int status)
{
	tgt_proxy_fini();
	tgt_process_exit(status);
}

static void
tgt_end_asleep(int signal)
{
	tgt_proxy_fini();
	_exit(EXIT_SUCCESS);
}

/* Until SPDK starts, the process takes no core and little memory. SPDK replaces the handlers. */
static void
tgt_sleep_until_called(void)
{
	signal(SIGTERM, tgt_end_asleep);
	signal(SIGINT, tgt_end_asleep);
	SPDK_NOTICELOG("There is no config yet, so SPDK starts at the first RPC.\n");
	tgt_ready();
	tgt_proxy_await_call();
}

int
main(int argc, char **argv)
{
	struct spdk_app_opts opts;
	struct pac_error err;
	bool asleep;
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
	tgt_process_prepare(&opts);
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
	asleep = g_on_demand && g_kept_config != NULL && opts.rpc_addr != NULL &&
		 access(g_kept_config, F_OK) != 0;
	if (tgt_keeper_init(&opts, g_kept_config, tgt_ready, &err) != 0 ||
	    tgt_proxy_init(&opts, asleep, &err) != 0) {
		VBDEV_PAC_ERRLOG("%s", err.message);
		tgt_exit(EXIT_FAILURE);
	}
	if (asleep) {
		tgt_sleep_until_called();
	}
	rc = spdk_app_start(&opts, tgt_started, NULL);
	tgt_client_stop();
	spdk_app_fini();
	if (vbdev_pac_left_unsealed()) {
		tgt_exit(TGT_EXIT_UNSEALED);
	}
	tgt_exit(rc == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
