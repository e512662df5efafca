/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "packing.h"

#include "util/util.h"

#include <magic.h>
#include <strings.h>

/* Every signature lies well within this. */
#define HEAD_BYTES 4096

#define MAGIC_FLAGS                                                                                \
	(MAGIC_NO_CHECK_COMPRESS | MAGIC_NO_CHECK_ELF | MAGIC_NO_CHECK_TEXT | MAGIC_NO_CHECK_CDF | \
	 MAGIC_NO_CHECK_ENCODING)

#define PIPED(command) "run '" command " | pacctl import ... -'"
#define CONVERTED(name)                                   \
	"if you trust it, run 'qemu-img convert -f " name \
	" -O qcow2 IMAGE new.qcow2', and import that"
#define EXTRACTED(command) "take the disk out with '" command " IMAGE', and import that"

#define IF_RAW "If it is a raw disk, such as one from 'pacctl export', "

static const struct ctl_packing g_packings[] = {
	{ "raw", CTL_READER_RAW, NULL, NULL, NULL, NULL },
	{ "qcow", CTL_READER_NONE, NULL, "QEMU QCOW Image (v1)", NULL, CONVERTED("qcow") },
	{ "qcow2", CTL_READER_QEMU, ".qcow2", "QEMU QCOW", NULL, "qemu-utils" },
	{ "vmdk", CTL_READER_QEMU, ".vmdk", "VMware", "# Disk DescriptorFile", "qemu-utils" },
	{ "vhdx", CTL_READER_QEMU, ".vhdx", NULL, "vhdxfile", "qemu-utils" },
	{ "gzip", CTL_READER_FILTER, ".gz", "gzip compressed", NULL, "gzip" },
	{ "xz", CTL_READER_FILTER, ".xz", "XZ compressed", NULL, "xz-utils" },
	{ "zstd", CTL_READER_FILTER, ".zst", "Zstandard compressed", NULL, "zstd" },
	{ "bzip2", CTL_READER_FILTER, ".bz2", "bzip2 compressed", NULL, "bzip2" },

	/* QEMU reads a vdi that is cut short, or a vhd without its parent, and says nothing. */
	{ "vdi", CTL_READER_NONE, NULL, "VirtualBox Disk Image", NULL, CONVERTED("vdi") },
	/* One of fixed size has only a footer, so its name must tell. */
	{ "vhd", CTL_READER_NONE, ".vhd", "Microsoft Disk Image,", NULL, CONVERTED("vpc") },
	{ "qed", CTL_READER_NONE, NULL, "QEMU QED", NULL, CONVERTED("qed") },
	{ "parallels", CTL_READER_NONE, NULL, NULL, "WithoutFreeSpace", CONVERTED("parallels") },
	{ "parallels", CTL_READER_NONE, NULL, NULL, "WithouFreSpacExt", CONVERTED("parallels") },
	{ "lz4", CTL_READER_NONE, NULL, "LZ4 compressed", NULL, PIPED("lz4 -dc IMAGE") },
	{ "lzma", CTL_READER_NONE, NULL, "LZMA compressed", NULL, PIPED("xz -dc IMAGE") },
	{ "lzip", CTL_READER_NONE, NULL, "lzip compressed", NULL, PIPED("lzip -dc IMAGE") },
	{ "lzop", CTL_READER_NONE, NULL, "lzop compressed", NULL, PIPED("lzop -dc IMAGE") },
	{ "compress", CTL_READER_NONE, NULL, "compress'd", NULL, PIPED("gzip -dc IMAGE") },
	{ "tar", CTL_READER_NONE, ".ova", "POSIX tar archive", NULL, EXTRACTED("tar -xf") },
	{ "tar", CTL_READER_NONE, NULL, "tar archive", NULL, EXTRACTED("tar -xf") },
	{ "zip", CTL_READER_NONE, NULL, "Zip archive", NULL, EXTRACTED("unzip") },
	{ "7z", CTL_READER_NONE, NULL, "7-zip archive", NULL, EXTRACTED("7z x") },
	{ "rar", CTL_READER_NONE, NULL, "RAR archive", NULL, EXTRACTED("unrar x") },
	{},
};

static bool
begins_with(const char *text, size_t length, const char *prefix)
{
	return prefix != NULL && length >= strlen(prefix) &&
	       strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static bool
ends_with(const char *text, const char *suffix)
{
	return suffix != NULL && strlen(text) >= strlen(suffix) &&
	       strcasecmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

static int
unreadable_refuse(const struct ctl_packing *packing, const char *path, struct pac_error *err)
{
	return pac_error_set(err, PAC_E_INVALID,
			     "'%s' looks like a %s file, which pacctl does not read: %s. " IF_RAW
			     "add --image-format raw",
			     path, packing->name, packing->remedy);
}

int
ctl_packing_choose(const struct ctl_packing **packing, const char *word, const char *path,
		   struct pac_error *err)
{
	for (const struct ctl_packing *each = g_packings; each->name != NULL; each++) {
		if (word != NULL ? strcasecmp(word, each->name) == 0 :
				   ends_with(path, each->suffix)) {
			*packing = each;
			return each->reader != CTL_READER_NONE ? 0 :
								 unreadable_refuse(each, path, err);
		}
	}
	if (word != NULL) {
		return pac_error_set(err, PAC_E_INVALID,
				     "--image-format needs raw, qcow2, vmdk, vhdx, gzip, xz, "
				     "zstd or bzip2, not '%s'",
				     word);
	}
	*packing = &g_packings[0];
	return 0;
}

/* *found stays NULL for a raw disk. */
static int
packing_recognise(const struct ctl_packing **found, const void *head, size_t length,
		  struct pac_error *err)
{
	magic_t magic = magic_open(MAGIC_FLAGS);
	const char *description = NULL;

	if (magic != NULL && magic_load(magic, NULL) == 0) {
		description = magic_buffer(magic, head, PAC_MIN(length, HEAD_BYTES));
	}
	if (description == NULL) {
		pac_error_set(err, PAC_E_UNSUPPORTED,
			      "libmagic cannot tell what the image is (%s): name its format with "
			      "--image-format",
			      magic != NULL ? magic_error(magic) : strerror(errno));
	}
	for (const struct ctl_packing *each = g_packings; description != NULL && each->name != NULL;
	     each++) {
		if (begins_with(description, strlen(description), each->described) ||
		    begins_with(head, length, each->signature)) {
			*found = each;
		}
	}
	magic_close(magic);
	return description != NULL ? 0 : err->code;
}

int
ctl_packing_check_raw(const struct ctl_packing *outer, const char *path, const void *head,
		      size_t length, struct pac_error *err)
{
	const struct ctl_packing *inner = NULL;
	int rc = packing_recognise(&inner, head, length, err);

	if (inner == NULL) {
		return rc;
	}
	if (outer->reader == CTL_READER_FILTER) {
		return pac_error_set(err, PAC_E_INVALID,
				     "what %s unpacks from '%s' looks like a %s file: run '%s -dc "
				     "IMAGE > NEW', and import NEW. " IF_RAW
				     "run '%s -dc IMAGE | pacctl import --image-format raw ... -'",
				     outer->name, path, inner->name, outer->name, outer->name);
	}
	if (inner->reader == CTL_READER_NONE) {
		return unreadable_refuse(inner, path, err);
	}
	return pac_error_set(err, PAC_E_INVALID,
			     "'%s' looks like a %s file, but its name does not end in %s. If it is "
			     "one, add --image-format %s%s. " IF_RAW "add --image-format raw",
			     path, inner->name, inner->suffix, inner->name,
			     inner->reader == CTL_READER_QEMU ? ", and give it as a file" : "");
}
