/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* pacctl works on a volume in a file or a block device, with the engine and without SPDK. */

#include "commands.h"
#include "disk.h"
#include "format.h"
#include "progress.h"
#include "volume.h"

#include <stdio.h>

/* For the commands that become the owner of a volume that exists. */
#define OWNER_OPTIONS (CTL_VOLUME_OPTIONAL | CTL_BIT(BASE_FENCED))

/* The volume of the examples. */
#define VOLUME	 " -b disk -k pac0.key -a file:/var/lib/pac/pac0"
#define SNAPSHOT "      --snapshot-anchor file:/var/lib/pac/monday"

static const struct ctl_command g_commands[] = {
	{
		.name = "keygen",
		.run = ctl_keygen,
		.operand = "FILE",
		.summary = "Write a new random key to a file",
		.details = "Only its owner can read the file. One that exists is never replaced.\n",
		.examples = "  pacctl keygen pac0.key\n",
	},
	{
		.name = "key add",
		.run = ctl_key_add,
		.required = CTL_VOLUME_REQUIRED,
		.optional = OWNER_OPTIONS,
		.operand = "FILE",
		.summary = "Let a further key open a volume",
		.details = "FILE holds the new key. A volume can have eight.\n",
		.examples = "  pacctl keygen recovery.key\n"
			    "  pacctl key add" VOLUME " recovery.key\n",
	},
	{
		.name = "key list",
		.run = ctl_key_list,
		.required = CTL_VOLUME_REQUIRED,
		.optional = CTL_VOLUME_OPTIONAL,
		.summary = "Show the ids of a volume's keys",
		.details = "key_id is that of the key that you give. The volume may be open "
			   "elsewhere.\n",
		.examples = "  pacctl key list" VOLUME "\n",
	},
	{
		.name = "key remove",
		.run = ctl_key_remove,
		.required = CTL_VOLUME_REQUIRED,
		.optional = OWNER_OPTIONS | CTL_BIT(KEY_ID),
		.operand = "[FILE]",
		.summary = "Revoke a key, and re-encrypt the volume",
		.details = "Name the key by its FILE or with --key-id. The other keys need not be "
			   "present.\n"
			   "If it is cut short, repeat it with a key that stays.\n",
		.examples = "  pacctl key remove" VOLUME " old.key\n"
			    "  pacctl key remove" VOLUME " \\\n"
			    "      --key-id 5f0c6e1d9a2b7c34\n",
	},
	{
		.name = "rekey",
		.run = ctl_rekey,
		.required = CTL_VOLUME_REQUIRED,
		.optional = OWNER_OPTIONS | CTL_BIT(NEW_KEY_FILE),
		.summary = "Re-encrypt a volume under a fresh volume key",
		.details = "Afterwards it shares no volume key with a clone or an origin.\n"
			   "With --new-key-file, that key also replaces the one in --key-file.\n"
			   "If it is cut short, repeat it with the key that opens the volume.\n",
		.examples = "  pacctl rekey" VOLUME "\n"
			    "  pacctl rekey" VOLUME " \\\n"
			    "      --new-key-file next.key\n",
	},
	{
		.name = "size",
		.run = ctl_size,
		.required = CTL_BIT(SIZE_MIB),
		.optional = CTL_SHAPE_OPTIONS | CTL_BIT(TWO_BASES),
		.summary = "Tell how large a base a volume needs",
		.details = "Give it the options that format will get.\n",
		.examples = "  pacctl size --size-mib 1024\n"
			    "  pacctl size --size-mib 4194304 --tree dmt --two-bases\n",
	},
	{
		.name = "format",
		.run = ctl_format,
		.required = CTL_VOLUME_REQUIRED,
		.optional =
			CTL_VOLUME_OPTIONAL | CTL_SHAPE_OPTIONS | CTL_BIT(UUID) | CTL_BIT(FORCE),
		.summary = "Make a new, empty volume",
		.details = "Without --size-mib it is as large as fits. A base whose first or "
			   "last MiB is\n"
			   "not blank needs --force. Another volume's anchor is never replaced.\n",
		.examples = "  truncate -s 1129M disk\n"
			    "  pacctl format" VOLUME " --size-mib 1024\n",
	},
	{
		.name = "open",
		.run = ctl_open,
		.optional = CTL_VOLUME_REQUIRED | CTL_DISK_OPTIONS | CTL_BIT(BASE_FENCED) |
			    CTL_BIT(UNIT) | CTL_BIT(FORMAT) | CTL_SHAPE_OPTIONS | CTL_BIT(UUID) |
			    CTL_BIT(FORCE),
		.operand = "NAME",
		.summary = "Make a volume the block device /dev/pac/NAME",
		.details = "The anchor is by default in this machine's TPM, at an index that goes "
			   "with\n"
			   "NAME. A file: anchor needs --trust-anchor-file. Without --base, the "
			   "volume's\n"
			   "line in /etc/pactab applies. It needs root, systemd and udev.\n",
		.examples = "  pacctl open --format -b /dev/vdb -k data.key data\n"
			    "  pacctl open -b /dev/vdb -k data.key data\n"
			    "  pacctl open --scratch -b /dev/vdc layer\n",
	},
	{
		.name = "close",
		.run = ctl_close,
		.optional = CTL_BIT(UNIT),
		.operand = "NAME",
		.summary = "Seal a volume, and remove its block device",
		.details = "It refuses while the device is mounted, or open in a program.\n",
		.examples = "  pacctl close data\n",
	},
	{
		.name = "pactab",
		.run = ctl_pactab,
		.optional = CTL_BIT(GENERATE),
		.operand = "[FILE]",
		.summary = "Check /etc/pactab, the volumes that open at boot",
		.details = "It shows the anchor of each good line, and names each faulty one. It "
			   "opens\n"
			   "nothing.\n",
		.examples = "  pacctl pactab /etc/pactab\n",
	},
	{
		.name = "info",
		.run = ctl_info,
		.optional = CTL_VOLUME_REQUIRED | CTL_VOLUME_OPTIONAL,
		.summary = "Describe a volume, a base or an anchor",
		.details = "With a base, a key and an anchor it checks that they open the volume. "
			   "With only\n"
			   "--base or only --anchor it shows what that one claims. It writes "
			   "nothing.\n"
			   "Of a volume that is open elsewhere, it checks only the header.\n",
		.examples = "  pacctl info" VOLUME "\n"
			    "  pacctl info -b disk --json\n",
	},
	{
		.name = "status",
		.run = ctl_status,
		.optional = CTL_BIT(SOCKET),
		.summary = "Show each volume of a running target in a line",
		.details = "It watches the load for a second. The socket is by default "
			   "/run/pac/rpc.sock,\n"
			   "or /var/tmp/spdk.sock if only that one exists. Without --socket it "
			   "also shows\n"
			   "the volumes in /dev/pac.\n",
		.examples = "  pacctl status\n"
			    "  pacctl status -s /var/tmp/spdk.sock --json\n",
	},
	{
		.name = "verify",
		.run = ctl_verify,
		.required = CTL_VOLUME_REQUIRED,
		.optional = CTL_VOLUME_OPTIONAL,
		.summary = "Check every header, page and written block",
		.details = "It lists the 4 KiB blocks that cannot be read, and writes nothing.\n",
		.examples = "  pacctl verify" VOLUME "\n",
	},
	{
		.name = "recover",
		.run = ctl_recover,
		.required = CTL_VOLUME_REQUIRED,
		.optional = OWNER_OPTIONS | CTL_BIT(MARK_LOST) | CTL_BIT(ACCEPT_ROLLBACK),
		.summary = "Replay the journal after a crash, and repair damage",
		.details =
			"By itself it repairs all that costs nothing. The two flags cannot be "
			"undone.\n"
			"After --mark-lost, reads of the blocks that it lists fail until they are "
			"written\n"
			"again. --accept-rollback does without a damaged journal record, or a "
			"branch that\n"
			"cannot be rebuilt. Any block may then be stale.\n",
		.examples = "  pacctl recover" VOLUME "\n"
			    "  pacctl recover" VOLUME " --mark-lost\n",
	},
	{
		.name = "adopt",
		.run = ctl_adopt,
		.required = CTL_VOLUME_REQUIRED,
		.optional = OWNER_OPTIONS | CTL_BIT(ACCEPT_ROLLBACK) | CTL_BIT(PREVIOUS),
		.summary = "Trust the base as it is, after a lost anchor or a restore",
		.details = "This gives up the proof that the state is the latest. The anchor must "
			   "be missing,\n"
			   "or this volume's. Without --accept-rollback it only shows what it "
			   "would adopt.\n",
		.examples = "  pacctl adopt" VOLUME "\n"
			    "  pacctl adopt" VOLUME " --accept-rollback\n",
	},
	{
		.name = "upgrade",
		.run = ctl_upgrade,
		.required = CTL_VOLUME_REQUIRED,
		.optional = OWNER_OPTIONS,
		.summary = "Convert a volume to the newest format",
		.details = "Earlier releases cannot open it afterwards. 'pacctl info' tells what "
			   "the present\n"
			   "format lacks. If the upgrade is cut short, repeat it.\n",
		.examples = "  pacctl upgrade" VOLUME "\n",
	},
	{
		.name = "move-anchor",
		.run = ctl_move_anchor,
		.required = CTL_VOLUME_REQUIRED | CTL_BIT(TO),
		.optional = CTL_VOLUME_OPTIONAL,
		.summary = "Move a volume to another anchor",
		.details = "The old anchor is removed, and no guarantee is given up. If the move "
			   "is cut\n"
			   "short, repeat the same command.\n",
		.examples = "  pacctl move-anchor" VOLUME " \\\n"
			    "      --to 'tpm2:0x1500020?tcti=device:/dev/tpmrm0'\n",
	},
	{
		.name = "snapshot",
		.run = ctl_snapshot,
		.required = CTL_VOLUME_REQUIRED | CTL_BIT(SNAPSHOT_ANCHOR),
		.optional = CTL_VOLUME_OPTIONAL,
		.summary = "Make a snapshot's anchor for a closed volume",
		.details =
			"It writes only the new anchor. The base, and any copy of it, is then the\n"
			"snapshot until it is next opened for writing. If --anchor is a "
			"snapshot's\n"
			"already, its record is copied.\n",
		.examples = "  pacctl snapshot" VOLUME " \\\n" SNAPSHOT "\n"
			    "  cp disk monday.img\n",
	},
	{
		.name = "delete-snapshot",
		.run = ctl_delete_snapshot,
		.required = CTL_BIT(SNAPSHOT_ANCHOR),
		.optional = CTL_BIT(ANCHOR_TIMEOUT_MS) | CTL_BIT(LEASE_MS),
		.summary = "Delete a snapshot's anchor",
		.details = "The snapshot's copies and backups no longer open with it. Its clones "
			   "are not\n"
			   "affected. Any other record is refused.\n",
		.examples = "  pacctl delete-snapshot \\\n" SNAPSHOT "\n",
	},
	{
		.name = "clone",
		.run = ctl_clone,
		.required = CTL_VOLUME_REQUIRED | CTL_BIT(SNAPSHOT_ANCHOR) | CTL_BIT(NEW_KEY_FILE),
		.optional = CTL_VOLUME_OPTIONAL | CTL_BIT(UUID),
		.summary = "Turn a copy of a snapshot into a volume of its own",
		.details = "--base becomes the clone and is no longer the snapshot, so give it a "
			   "copy.\n"
			   "--key-file opens the snapshot. The clone gets the key in "
			   "--new-key-file, and\n"
			   "the new anchor in --anchor. No data is rewritten. If it is cut short, "
			   "repeat it.\n",
		.examples = "  cp monday.img vm1.img\n"
			    "  pacctl keygen vm1.key\n"
			    "  pacctl clone -b vm1.img -k pac0.key -a file:/var/lib/pac/vm1 "
			    "\\\n" SNAPSHOT " --new-key-file vm1.key\n",
	},
	{
		.name = "revert",
		.run = ctl_revert,
		.required = CTL_VOLUME_REQUIRED | CTL_BIT(SNAPSHOT_ANCHOR),
		.optional = OWNER_OPTIONS | CTL_BIT(NEW_ANCHOR),
		.summary = "Return a volume to one of its snapshots",
		.details =
			"--base is a copy of the snapshot, and becomes the volume's base. "
			"Everything that\n"
			"was written since is given up. --anchor is the volume's own: if that is "
			"lost,\n"
			"add --new-anchor. Restart the volume's clients afterwards.\n",
		.examples = "  cp monday.img disk\n"
			    "  pacctl revert" VOLUME " \\\n" SNAPSHOT "\n",
	},
	{
		.name = "import",
		.run = ctl_import,
		.required = CTL_VOLUME_REQUIRED,
		.optional = OWNER_OPTIONS | CTL_SHAPE_OPTIONS | CTL_BIT(UUID) | CTL_BIT(CREATE) |
			    CTL_BIT(IMAGE_FORMAT) | CTL_BIT(SECTOR_SIZE) |
			    CTL_BIT(ALLOW_OTHER_FILES) | CTL_BIT(FORCE),
		.operand = "IMAGE",
		.summary = "Fill a volume from a disk image",
		.details =
			"IMAGE is a file, a device, a pipe, or - for standard input. Its format "
			"is\n"
			"raw, qcow2, vmdk, vhdx, gzip, xz, zstd or bzip2. Past its end the volume\n"
			"reads as zeroes. A volume that holds data needs --force. With --create, "
			"the\n"
			"size and the block size are by default the image's, and a base that does "
			"not\n"
			"exist is made as a file.\n",
		.examples = "  pacctl import --create" VOLUME " guest.qcow2\n"
			    "  pacctl import" VOLUME " guest.raw.xz\n"
			    "  pacctl import" VOLUME " --force \\\n"
			    "      --image-format raw exported.raw\n",
	},
	{
		.name = "export",
		.run = ctl_export,
		.required = CTL_VOLUME_REQUIRED,
		.optional = CTL_VOLUME_OPTIONAL | CTL_BIT(FORCE) | CTL_BIT(ZERO_BAD) |
			    CTL_BIT(ACCEPT_ROLLBACK),
		.operand = "IMAGE",
		.summary = "Write a volume out as a raw image, verified and decrypted",
		.details = "IMAGE is a file, a device, a pipe, or - for standard output. A file is "
			   "sparse,\n"
			   "and gets its name only once it is whole. The volume is not changed.\n",
		.examples = "  pacctl export" VOLUME " guest.raw\n"
			    "  pacctl export" VOLUME " - | xz > guest.raw.xz\n",
	},
	{
		.name = "backup",
		.run = ctl_backup,
		.required = CTL_BIT(KEY_FILE) | CTL_BIT(SNAPSHOT_ANCHOR) | CTL_BIT(TO_FOLDER),
		.optional = CTL_VOLUME_REQUIRED | CTL_VOLUME_OPTIONAL | CTL_BIT(FULL) |
			    CTL_BIT(ALLOW_PLAINTEXT) | CTL_BIT(SOCKET),
		.operand = "[NAME]",
		.summary = "Back up a volume to a folder, encrypted",
		.details = "NAME is a running volume. For a closed one or a snapshot, give --base "
			   "and\n"
			   "--anchor instead. Only what has changed since the folder's last backup "
			   "is\n"
			   "stored. --snapshot-anchor is a new anchor, which names and proves the "
			   "backup.\n"
			   "If it is cut short, repeat it.\n",
		.examples = "  pacctl backup Pac0 -k pac0.key --to /backup/pac0 \\\n" SNAPSHOT "\n",
	},
	{
		.name = "verify-backup",
		.run = ctl_verify_backup,
		.required = CTL_BIT(KEY_FILE) | CTL_BIT(SNAPSHOT_ANCHOR) | CTL_BIT(FROM),
		.optional = CTL_BIT(ANCHOR_TIMEOUT_MS),
		.summary = "Check every block of a backup",
		.details = "It lists the files that the backup needs, and writes nothing.\n",
		.examples =
			"  pacctl verify-backup --from /backup/pac0 -k pac0.key \\\n" SNAPSHOT "\n",
	},
	{
		.name = "restore",
		.run = ctl_restore,
		.required = CTL_VOLUME_REQUIRED | CTL_BIT(SNAPSHOT_ANCHOR) | CTL_BIT(FROM),
		.optional = OWNER_OPTIONS | CTL_BIT(NEW_KEY_FILE) | CTL_BIT(FORCE) |
			    CTL_BIT(ACCEPT_ROLLBACK),
		.summary = "Make a volume from a backup",
		.details = "A base that does not exist is made as a file. The volume's own\n"
			   "anchor needs --accept-rollback, which covers its own base too. Any\n"
			   "other base that is not blank needs --force. With --new-key-file the\n"
			   "result is a clone, which can run beside the original. If it is cut\n"
			   "short, repeat it.\n",
		.examples = "  pacctl restore --from /backup/pac0 \\\n     " VOLUME " \\\n" SNAPSHOT
			    "\n",
	},
};

static void
overview_print(void)
{
	puts("Usage: pacctl COMMAND [OPTION]...\n\n"
	     "Work on a bdev_pac volume in a file or a block device. Only info, status,\n"
	     "key list, backup and verify-backup work while a target has the volume. Readers\n"
	     "can share a snapshot.\n\n"
	     "Commands:");
	for (size_t i = 0; i < PAC_COUNTOF(g_commands); i++) {
		printf("  %-16s %s\n", g_commands[i].name, g_commands[i].summary);
	}
	puts("\nExamples:\n"
	     "  pacctl keygen pac0.key\n"
	     "  pacctl import --create" VOLUME " guest.qcow2\n"
	     "  pacctl verify" VOLUME " --json\n\n"
	     "Exit status:");
	ctl_report_print_statuses();
	puts("\nSee also 'pacctl COMMAND --help', 'pacctl --version' and 'man pacctl'.");
}

/* *words is how many arguments its name takes. */
static const struct ctl_command *
command_find(int argc, char **argv, int *words)
{
	for (size_t i = 0; argc > 1 && i < PAC_COUNTOF(g_commands); i++) {
		const char *name = g_commands[i].name, *space = strchrnul(name, ' ');

		*words = *space != '\0' ? 2 : 1;
		if (strncmp(argv[1], name, space - name) == 0 && argv[1][space - name] == '\0' &&
		    (*words == 1 || (argc > 2 && strcmp(argv[2], space + 1) == 0))) {
			return &g_commands[i];
		}
	}
	return NULL;
}

static int
command_run(const struct ctl_command *command, int argc, char **argv)
{
	struct pac_error err;
	struct ctl_args args;
	int rc = ctl_args_parse(&args, command, argc, argv, &err);

	if (ctl_args_has(&args, CTL_OPT_HELP)) {
		ctl_args_print_help(command);
		return ctl_report_finish(NULL, command->name, false);
	}
	rc = rc ?: command->run(&args, &err);
	return ctl_report_finish(rc != 0 ? &err : NULL, command->name,
				 ctl_args_has(&args, CTL_OPT_JSON));
}

/* Handles a command line that does not begin with a command. */
static int
program_run(int argc, char **argv)
{
	const char *word = argc > 1 ? argv[1] : "";
	struct pac_error err;
	bool json = false;

	if (strcmp(word, "--version") == 0) {
		puts("pacctl " PAC_VERSION);
		return ctl_report_finish(NULL, "", false);
	}
	if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
		overview_print();
		return ctl_report_finish(NULL, "", false);
	}
	for (int i = 1; i < argc; i++) {
		json |= strcmp(argv[i], "--json") == 0;
	}
	if (word[0] == '\0' || word[0] == '-') {
		pac_error_set(&err, PAC_E_INVALID, "a command must come first");
	} else if (strcmp(word, "key") == 0) {
		pac_error_set(&err, PAC_E_INVALID, "add, list or remove must follow 'key'");
	} else {
		pac_error_set(&err, PAC_E_INVALID, "'%s' is not a command", word);
	}
	return ctl_report_finish(&err, "", json);
}

int
main(int argc, char **argv)
{
	int status, words;
	const struct ctl_command *command = command_find(argc, argv, &words);

	pac_tool_prepare();
	ctl_interrupt_catch();
	status = command != NULL ? command_run(command, argc - words, argv + words) :
				   program_run(argc, argv);
	ctl_interrupt_deliver();
	return status;
}
