/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "units.h"

#include "child.h"
#include "pactab.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_ARGUMENTS 96

#define STRING(number) #number
#define NUMBER(macro)  STRING(macro)

/* Both units start before the ordinary ones, and stop after them. */
static const char *const g_early[] = {
	"DefaultDependencies=no",
	"IgnoreOnIsolate=yes",
	"Conflicts=umount.target",
	"Before=umount.target",
};

static const char *const g_service[] = {
	"Type=notify",
	/* This is for the supervisor, whose children end with it and need not be waited for. */
	"Restart=on-failure",
	"RestartForceExitStatus=SIGHUP SIGINT SIGTERM",
	"KillMode=process",
	"RestartSec=100ms",
	"RestartPreventExitStatus=" NUMBER(DISK_EXIT_FINAL),
	"StartLimitIntervalSec=0",
	"TimeoutStartSec=600",
	/* A stop waits for the device's last user, and would in the end kill it under that user. */
	"RefuseManualStop=yes",
	"TimeoutStopSec=600",
	"RuntimeDirectoryMode=0700",
	"RuntimeDirectoryPreserve=restart",
	"UMask=0077",
	"OOMScoreAdjust=-1000",
	"LimitMEMLOCK=infinity",
	"NoNewPrivileges=yes",
	"CollectMode=inactive-or-failed",
};

/* Print the name that systemd gives to a path's unit, without the suffix. systemd-run unescapes it.
 */
static void
print_escaped(FILE *out, const char *path, bool in_file)
{
	for (const char *at = path + 1; *at != '\0'; at++) {
		if (*at == '/') {
			fputs(at[-1] == '/' || at[1] == '\0' ? "" : "-", out);
		} else if (isascii(*at) && (isalnum(*at) || strchr(":_.", *at) != NULL)) {
			fputc(*at, out);
		} else {
			fprintf(out, "%sx%02x", in_file ? "\\" : "\\\\", (unsigned char)*at);
		}
	}
}

/* Print one word of a setting. Only in a file does systemd expand what follows a '%'. */
static void
print_quoted(FILE *out, const char *word, bool in_file)
{
	fputc('"', out);
	for (; *word != '\0'; word++) {
		fputs(strchr("\"\\", *word) != NULL ? "\\" :
		      in_file && *word == '%'	    ? "%" :
						      "",
		      out);
		fputc(*word, out);
	}
	fputc('"', out);
}

static void
print_unit_of(FILE *out, const char *before, const char *path, const char *after)
{
	fputs(before, out);
	print_escaped(out, path, true);
	fputs(after, out);
}

static bool
is_device(const char *path)
{
	return fnmatch("/dev/!(shm/*)", path, FNM_EXTMATCH) == 0;
}

static void
print_needs_mount(FILE *out, const char *path, bool in_file)
{
	if (path != NULL && !is_device(path)) {
		fputs("RequiresMountsFor=", out);
		print_quoted(out, path, in_file);
		fputc('\n', out);
	}
}

/* systemd orders each mount of the link after the link's blockdev@ target. */
static void
print_order(FILE *out, const struct ctl_disk *disk, bool in_file)
{
	const char *const *text = disk->args.text;

	for (size_t i = 0; i < PAC_COUNTOF(g_early); i++) {
		fprintf(out, "%s\n", g_early[i]);
	}
	for (int i = 0; i < 2; i++) {
		fputs(i == 0 ? "Wants=blockdev@" : "Before=blockdev@", out);
		print_escaped(out, disk->state.link.text, in_file);
		fputs(".target\n", out);
	}
	print_needs_mount(out, text[CTL_OPT_BASE], in_file);
	print_needs_mount(out, text[CTL_OPT_META], in_file);
	print_needs_mount(out, ctl_anchor_path(text[CTL_OPT_ANCHOR]), in_file);
	if (disk->needs_network) {
		fputs("Wants=network-online.target\n"
		      "After=network.target network-online.target remote-fs-pre.target\n",
		      out);
	}
}

/* The path of a program that is installed beside this one. */
static int
program_find(char path[PATH_MAX], const char *name, struct pac_error *err)
{
	char self[PATH_MAX] = "";

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0) {
		return pac_error_from_errno(err, "read", "/proc/self/exe");
	}
	snprintf(path, PATH_MAX, "%s/%s", dirname(self), name);
	return 0;
}

static int
tool_run(const char *const *argv, struct pac_error *err)
{
	const struct ctl_child_params params = { .argv = argv,
						 .image = open("/dev/null", O_RDONLY) };
	struct ctl_child child;
	int rc = ctl_child_start(&child, &params, err);

	close(params.image);
	if (rc == 0 && ctl_child_wait(&child) != 0) {
		rc = pac_error_set(err, PAC_E_IO, "%s failed: %s", argv[0], child.complaint);
	}
	return rc;
}

int
ctl_unit_load_driver(struct pac_error *err)
{
	if (access("/sys/module/nbd", F_OK) == 0) {
		return 0;
	}
	return tool_run((const char *[]){ "/sbin/modprobe", "nbd", NULL }, err);
}

int
ctl_unit_start(const struct ctl_disk *disk, struct pac_error *err)
{
	const char *argv[MAX_ARGUMENTS] = { "systemd-run", "--quiet", "--no-ask-password" };
	const char *name = disk->state.name;
	char program[PATH_MAX], *words, *rest;
	size_t size, count = 3;
	FILE *out;
	int rc;

	if (program_find(program, "pac_disk", err) != 0) {
		return err->code;
	}
	out = ctl_must(open_memstream(&words, &size));
	fprintf(out, "pac_disk@%s.service\n", name);
	fprintf(out, "Description=Block device %s\n", disk->state.link.text);
	fprintf(out, "RuntimeDirectory=%s\n", disk->state.service.text + strlen("/run/"));
	for (size_t i = 0; i < PAC_COUNTOF(g_service); i++) {
		fprintf(out, "%s\n", g_service[i]);
	}
	print_order(out, disk, false);
	fclose(out);

	rest = words;
	for (const char *flag = "--unit"; *rest != '\0'; flag = "--property") {
		assert(count + 4 < PAC_COUNTOF(argv));
		argv[count++] = flag;
		argv[count++] = strsep(&rest, "\n");
	}
	argv[count++] = program;
	argv[count++] = name;
	rc = tool_run(argv, err);
	free(words);
	return rc;
}

void
ctl_unit_signal(const char *name)
{
	char unit[NAME_MAX];

	snprintf(unit, sizeof(unit), "pac_disk@%s.service", name);
	tool_run((const char *[]){ "systemctl", "kill", "--kill-who=main", unit, NULL },
		 &(struct pac_error){});
}

void
ctl_unit_follow(const char *name, const char *verb)
{
	char unit[NAME_MAX];

	snprintf(unit, sizeof(unit), "pactab@%s.service", name);
	if (access(CTL_PACTAB, F_OK) == 0) {
		tool_run((const char *[]){ "systemctl", verb, unit, NULL }, &(struct pac_error){});
	}
}

/* The path of a file in one of a unit's folders, which this makes. The caller frees it. */
static char *
path_make(const char *folder, const char *unit, const char *suffix, const char *name)
{
	char *path = NULL;

	ctl_must(asprintf(&path, "%s/%s%s/%s", folder, unit, suffix, name) > 0 ? path : NULL);
	*strrchr(path, '/') = '\0';
	mkdir(path, 0755);
	path[strlen(path)] = '/';
	return path;
}

/* Have the unit pulled in by another, through a folder such as OTHER.wants. */
static int
link_make(const char *folder, const char *other, const char *suffix, const char *unit,
	  struct pac_error *err)
{
	char *path = path_make(folder, other, suffix, unit), target[PATH_MAX];
	int rc = 0;

	snprintf(target, sizeof(target), "../%s", unit);
	if (symlink(target, path) != 0) {
		rc = pac_error_from_errno(err, "create", path);
	}
	free(path);
	return rc;
}

/* Takes over the path and the text. */
static int
file_make(char *path, char *text, struct pac_error *err)
{
	FILE *file = fopen(path, "wx");
	int rc = 0;

	if (file == NULL || (fputs(text, file) < 0) + (fclose(file) != 0) > 0) {
		rc = pac_error_from_errno(err, "write", path);
	}
	free(path);
	free(text);
	return rc;
}

static void
print_heading(FILE *out, const char *description, const char *subject)
{
	fprintf(out,
		"# Made from " CTL_PACTAB " by pactab-generator.\n\n[Unit]\nDescription=%s %s\n"
		"Documentation=man:pactab(5)\nSourcePath=" CTL_PACTAB "\n",
		description, subject);
}

/* The program is an argument, because systemd allows fewer characters in a program's path. */
static void
print_command(FILE *out, const char *setting, const char *program, const char *verb,
	      const char *name)
{
	fprintf(out, "%s:/bin/sh -c 'exec \"$0\" \"$@\"' ", setting);
	print_quoted(out, program, true);
	fprintf(out, " %s %s\n", verb, name);
}

static void
print_needs_path(FILE *out, const char *path)
{
	if (path != NULL && is_device(path)) {
		print_unit_of(out, "Requires=", path, ".device\n");
		print_unit_of(out, "After=", path, ".device\n");
	}
}

/* As systemd-cryptsetup-generator does, but Debian 13 may lack cryptsetup.target. */
static void
print_boot_order(FILE *out, const struct ctl_disk *disk, const struct ctl_boot *boot)
{
	const char *const *text = disk->args.text;

	print_order(out, disk, true);
	fputs("After=cryptsetup-pre.target systemd-udevd.service\n", out);
	if (boot->awaited) {
		fputs(disk->needs_network ? "Before=remote-cryptsetup.target remote-fs.target\n" :
					    "Before=cryptsetup.target sysinit.target\n",
		      out);
	}
	print_needs_mount(out, text[CTL_OPT_KEY_FILE], true);
	print_needs_path(out, text[CTL_OPT_BASE]);
	print_needs_path(out, text[CTL_OPT_META]);
	if (disk->tpm[0] != '\0') {
		print_unit_of(out, "Wants=", disk->tpm, ".device\n");
		print_unit_of(out, "After=", disk->tpm, ".device\n");
	}
}

/* Without a disk, the unit has no needs, and its command says what is wrong. */
static int
volume_generate(const char *folder, const struct disk_state *state, const struct ctl_disk *disk,
		const struct ctl_boot *boot, struct pac_error *err)
{
	char program[PATH_MAX], unit[NAME_MAX], *device, *text;
	size_t size;
	FILE *out;
	int rc;

	if (program_find(program, "pacctl", err) != 0) {
		return err->code;
	}
	snprintf(unit, sizeof(unit), "pactab@%s.service", state->name);
	out = ctl_must(open_memstream(&text, &size));
	print_heading(out, "Volume", state->link.text);
	if (disk != NULL) {
		print_boot_order(out, disk, boot);
	} else {
		fputs("DefaultDependencies=no\n", out);
	}
	fputs("\n[Service]\nType=oneshot\nRemainAfterExit=yes\nTimeoutStopSec=600\n"
	      "SyslogIdentifier=pacctl\nStandardOutput=journal\nStandardError=journal+console\n",
	      out);
	print_command(out, "ExecStart=", program, "open --unit", state->name);
	/* If the device is still in use at a shutdown, pac_disk's own stop waits for it. */
	print_command(out, "ExecStop=-", program, "close --unit", state->name);
	fclose(out);
	rc = file_make(path_make(folder, ".", "", unit), text, err);

	out = ctl_must(open_memstream(&device, &size));
	print_unit_of(out, "", state->link.text, ".device");
	fclose(out);
	/* The device comes when the unit has opened it, or fails with the unit. */
	rc = rc ?: link_make(folder, device, ".requires", unit, err);
	rc = rc	   ?:
		     file_make(path_make(folder, device, ".d", "40-pactab.conf"),
			       ctl_must(strdup("[Unit]\nJobTimeoutSec=0\n")), err);
	if (rc == 0 && disk != NULL && boot->wanted) {
		rc = link_make(folder, disk->needs_network ? "remote-fs.target" : "sysinit.target",
			       ".wants", unit, err);
	}
	free(device);
	return rc;
}

int
ctl_unit_generate(const char *folder, const struct ctl_disk *disk, const struct ctl_boot *boot,
		  struct pac_error *err)
{
	return volume_generate(folder, &disk->state, disk, boot, err);
}

int
ctl_unit_generate_refusal(const char *folder, const char *name, struct pac_error *err)
{
	struct disk_state state;

	return disk_state_init(&state, name, err) ?:
						    volume_generate(folder, &state, NULL, NULL, err);
}

int
ctl_unit_generate_check(const char *folder, struct pac_error *err)
{
	char program[PATH_MAX], *text;
	size_t size;
	FILE *out;

	if (program_find(program, "pacctl", err) != 0) {
		return err->code;
	}
	out = ctl_must(open_memstream(&text, &size));
	print_heading(out, "Check of", CTL_PACTAB);
	fputs("DefaultDependencies=no\nAfter=systemd-journald.socket\n\n[Service]\nType=oneshot\n"
	      "SyslogIdentifier=pacctl\nStandardOutput=null\nStandardError=journal+console\n",
	      out);
	print_command(out, "ExecStart=", program, "pactab", CTL_PACTAB);
	fclose(out);
	return file_make(path_make(folder, ".", "", "pactab.service"), text, err) ?:
		       link_make(folder, "sysinit.target", ".wants", "pactab.service", err);
}
