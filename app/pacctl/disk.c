/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "disk.h"

#include "anchor/anchor.h"
#include "crypto/hash.h"

#include <stdio.h>
#include <strings.h>

/* The NV indexes that the TCG's registry leaves to a TPM's owner. */
#define OWNER_INDEX_FIRST 0x1800000
#define OWNER_INDEXES	  0x400000
#define DEFAULT_TPM	  "/dev/tpmrm0"

/* Enough for the leaves of 5 GiB of data, in a process that stays small at any size of volume. */
#define DEFAULT_CACHE_MIB 64

#define NOT_FOR_SCRATCH                                                             \
	(CTL_BIT(KEY_FILE) | CTL_BIT(ANCHOR) | CTL_BIT(META) | CTL_BIT(READ_ONLY) | \
	 CTL_BIT(FORMAT) | CTL_BIT(UUID))

uint32_t
ctl_disk_number(const char *name)
{
	struct pac_hash hash;
	uint32_t number;

	pac_sha256(name, strlen(name), &hash);
	memcpy(&number, &hash, sizeof(number));
	return be32toh(number);
}

int
ctl_disk_check_path(const char *path, struct pac_error *err)
{
	if (path != NULL &&
	    (strpbrk(path, "\n\r") != NULL || mbstowcs(NULL, path, 0) == SIZE_MAX)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "a path has a line break or is not UTF-8, and systemd takes "
				     "neither: rename the file");
	}
	return 0;
}

static bool
has_scheme(const char *uri, const char *scheme)
{
	return strncasecmp(uri, scheme, strlen(scheme)) == 0;
}

static int
options_refuse(const struct ctl_args *args, uint64_t mask, const char *reason,
	       struct pac_error *err)
{
	enum ctl_option option;

	PAC_FOREACH_BIT(option, mask) {
		if (ctl_args_has(args, option)) {
			return pac_error_set(err, PAC_E_INVALID, "--%s %s", ctl_option_name(option),
					     reason);
		}
	}
	return 0;
}

static int
options_check(const struct ctl_args *args, struct pac_error *err)
{
	if (ctl_args_has(args, CTL_OPT_SCRATCH)) {
		return ctl_args_require(args, CTL_BIT(BASE), err) ?:
			       options_refuse(args, NOT_FOR_SCRATCH,
					      "does not go with a scratch volume, which is new and "
					      "empty at each open",
					      err);
	}
	return ctl_args_require(args, CTL_BIT(BASE) | CTL_BIT(KEY_FILE), err) ?:
		       ctl_args_has(args, CTL_OPT_FORMAT) ?
		       options_refuse(args, CTL_BIT(READ_ONLY), "does not go with --format", err) :
		       options_refuse(args, CTL_SHAPE_OPTIONS | CTL_BIT(UUID) | CTL_BIT(FORCE),
				      "is for a new volume, and needs --format", err);
}

/*
 * Whether this machine is a confidential VM is the host's to say, so the rule for files holds on
 * every machine.
 */
static int
anchor_check(const struct ctl_args *args, struct pac_error *err)
{
	const char *uri = args->text[CTL_OPT_ANCHOR];
	struct pac_posix_anchor anchor = {};
	int rc = pac_posix_anchor_open(&anchor, uri, &args->opts, err);

	pac_posix_anchor_close(&anchor);
	if (rc == 0 && ctl_anchor_path(uri) != NULL &&
	    !ctl_args_has(args, CTL_OPT_TRUST_ANCHOR_FILE)) {
		return pac_error_set(
			err, PAC_E_UNCONFIRMED,
			"the anchor is a file. A host that can roll back the file's disk can roll "
			"back the volume with it, unnoticed. Name no anchor, to use this machine's "
			"TPM. If the file is out of the host's reach, add --trust-anchor-file");
	}
	return rc;
}

int
ctl_disk_init(struct ctl_disk *disk, const char *name, const struct ctl_args *args,
	      struct pac_error *err)
{
	const char *uri = args->text[CTL_OPT_ANCHOR], *tpm;
	enum ctl_option option;

	*disk = (struct ctl_disk){ .args = *args };
	if (disk_state_init(&disk->state, name, err) != 0 || options_check(args, err) != 0 ||
	    (uri != NULL && anchor_check(args, err) != 0)) {
		return err->code;
	}
	PAC_FOREACH_BIT(option, CTL_VOLUME_REQUIRED | CTL_BIT(META)) {
		if (ctl_disk_check_path(args->text[option], err) != 0) {
			return err->code;
		}
	}
	/*
	 * The index comes from the name and not from the base, or the host could choose among the
	 * volumes that one key opens.
	 */
	if (ctl_args_has(args, CTL_OPT_SCRATCH)) {
		snprintf(disk->anchor, sizeof(disk->anchor), "file:%s", disk->state.anchor.text);
	} else {
		snprintf(disk->anchor, sizeof(disk->anchor), "tpm2:%#x?tcti=device:" DEFAULT_TPM,
			 OWNER_INDEX_FIRST + ctl_disk_number(name) % OWNER_INDEXES);
	}
	uri = disk->args.text[CTL_OPT_ANCHOR] = uri ?: disk->anchor;
	if (has_scheme(uri, "tpm2:") && (tpm = strstr(uri, "=device:")) != NULL) {
		sscanf(tpm, "=device:%31[^&]", disk->tpm);
	}
	disk->needs_network = ctl_args_has(args, CTL_OPT_NETDEV) || has_scheme(uri, "etcd:");
	disk->args.opts.tuning.cache_mib = args->opts.tuning.cache_mib ?: DEFAULT_CACHE_MIB;
	return 0;
}
