/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * An image can name other files, and QEMU would read them into the disk. It has no switch against
 * that, and even 'qemu-img info' opens some of them. So the header is checked before QEMU sees it.
 * An image on a hostile disk could change after the check, so QEMU is confined too.
 */

#include "qemu.h"

#include "progress.h"
#include "report.h"
#include "util/util.h"

#include <endian.h>
#include <json-c/json.h>
#include <libnbd.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define QCOW2_MAGIC	       "QFI\xfb"
#define QCOW2_HAS_DATA_FILE    (1ULL << 2)
#define VMDK_MAGIC	       "KDMV"
#define VMDK_PARENT	       "parentFileNameHint"
#define HEADER_BYTES	       (16 * 1024)
#define STATUS_REQUEST_BYTES   (1u << 30)
#define CHECK_FOUND_ONLY_LEAKS 3
#define CHECK_NOT_OFFERED      63

union header {
	char bytes[HEADER_BYTES];
	struct {
		char magic[4];
		uint32_t version;
		uint64_t backing_file_offset;
		uint8_t others[56];
		uint64_t incompatible_features; /* since version 3 */
	} qcow2;
	struct __attribute__((packed)) {
		char magic[4];
		uint32_t version;
		uint32_t flags;
		/* If it is 0, or the magic is another, a descriptor lists the extents. */
		uint64_t capacity;
	} vmdk;
};

/* What the header refers to, or NULL. QEMU itself refuses a vhdx that has a parent. */
static const char *
header_reference(const union header *header, const char *driver)
{
	if (strcmp(driver, "qcow2") == 0 && memcmp(header->qcow2.magic, QCOW2_MAGIC, 4) == 0) {
		if (header->qcow2.backing_file_offset != 0) {
			return "a backing file";
		}
		if (be32toh(header->qcow2.version) >= 3 &&
		    (be64toh(header->qcow2.incompatible_features) & QCOW2_HAS_DATA_FILE)) {
			return "an external data file";
		}
	} else if (strcmp(driver, "vmdk") == 0) {
		if (memcmp(header->vmdk.magic, VMDK_MAGIC, 4) != 0 || header->vmdk.capacity == 0) {
			return "the extents that a descriptor lists";
		}
		if (memmem(header->bytes, HEADER_BYTES, VMDK_PARENT, strlen(VMDK_PARENT)) != NULL) {
			return "a backing file";
		}
	}
	return NULL;
}

static int
references_refuse(const struct ctl_qemu_image *image, struct pac_error *err)
{
	union header header = {};
	const char *reference;

	if (pread(image->fd, &header, sizeof(header), 0) < 0) {
		return pac_error_from_errno(err, "read", image->path);
	}
	reference = header_reference(&header, image->driver);
	if (reference == NULL) {
		return 0;
	}
	return pac_error_set(
		err, PAC_E_INVALID,
		"the %s image '%s' is not whole without %s, which could be any file on "
		"this machine. If you trust its maker, add --allow-other-files. If it "
		"is a raw disk, add --image-format raw",
		image->driver, image->path, reference);
}

/* QEMU would read zeroes for what a file that was cut short lacks. */
static int
image_check(struct ctl_qemu *qemu, struct ctl_child_params params, const char *driver,
	    const char *name, struct pac_error *err)
{
	int status;

	params.argv = (const char *[]){ "qemu-img", "check", "-q", "-f", driver, name, NULL };
	if (ctl_child_start(qemu->child, &params, err) != 0) {
		return err->code;
	}
	status = ctl_child_wait(qemu->child);
	return status == 0 || status == CHECK_FOUND_ONLY_LEAKS || status == CHECK_NOT_OFFERED ?
		       0 :
		       CTL_E_READER;
}

static struct json_object *
member(struct json_object *object, const char *key)
{
	return json_object_object_get(object, key);
}

/* No check covers a vmdk's flat extent, which is the disk's bytes as they are. */
static int
extents_check(struct json_object *layer, struct pac_error *err)
{
	struct json_object *extents =
		member(member(member(layer, "format-specific"), "data"), "extents");

	for (size_t i = 0; extents != NULL && i < json_object_array_length(extents); i++) {
		struct json_object *extent = json_object_array_get_idx(extents, i);
		const char *path = json_object_get_string(member(extent, "filename"));
		struct stat file;

		if (member(extent, "cluster-size") == NULL && path != NULL &&
		    stat(path, &file) == 0 && S_ISREG(file.st_mode) &&
		    file.st_size < json_object_get_int64(member(extent, "virtual-size"))) {
			return pac_error_set(err, PAC_E_IO,
					     "the image's extent '%s' is cut short: copy it again",
					     path);
		}
	}
	return 0;
}

/* Check the files that a trusted image names, which a check of the image itself leaves out. */
static int
other_files_check(struct ctl_qemu *qemu, struct ctl_child_params params, const char *driver,
		  const char *name, struct pac_error *err)
{
	struct ctl_child_params listing = params;
	struct json_object *chain = NULL;
	int rc;

	listing.argv = (const char *[]){
		"qemu-img", "info", "--backing-chain", "--output=json", "-f", driver, name, NULL
	};
	listing.output = memfd_create("chain", MFD_CLOEXEC);
	rc = listing.output < 0 ? pac_error_from_errno(err, "run", "qemu-img") :
				  ctl_child_start(qemu->child, &listing, err);
	if (rc == 0 && ctl_child_wait(qemu->child) == 0 &&
	    lseek(listing.output, 0, SEEK_SET) == 0) {
		chain = json_object_from_fd(listing.output);
	}
	close(listing.output);
	rc = rc ?: json_object_is_type(chain, json_type_array) ? 0 : CTL_E_READER;
	for (size_t i = 0; rc == 0 && i < json_object_array_length(chain); i++) {
		struct json_object *layer = json_object_array_get_idx(chain, i);

		rc = extents_check(layer, err);
		if (rc == 0 && i > 0) {
			rc = image_check(qemu, params,
					 json_object_get_string(member(layer, "format")),
					 json_object_get_string(member(layer, "filename")), err);
		}
	}
	json_object_put(chain);
	return rc;
}

/*
 * qemu-nbd wants a listening socket. This one has no file, and room for one connection. Either
 * that connection is ours or this fails, and no other can follow.
 */
static bool
sockets_make(int listener, int client)
{
	struct sockaddr_storage address = { .ss_family = AF_UNIX };
	socklen_t length = sizeof(address);

	return bind(listener, (struct sockaddr *)&address, sizeof(sa_family_t)) == 0 &&
	       getsockname(listener, (struct sockaddr *)&address, &length) == 0 &&
	       listen(listener, 0) == 0 &&
	       connect(client, (struct sockaddr *)&address, length) == 0 &&
	       shutdown(listener, SHUT_RD) == 0;
}

/* If the server has complained, it knows the cause better than the client does. */
static int
nbd_fail(struct ctl_qemu *qemu)
{
	struct ctl_child *child = qemu->child;

	ctl_child_stop(child);
	if (child->status < 0) {
		snprintf(child->complaint, sizeof(child->complaint), "%s", nbd_get_error());
		pac_text_make_printable(child->complaint);
	}
	return CTL_E_READER;
}

static int
server_connect(struct ctl_qemu *qemu, struct ctl_child_params params, const char *driver,
	       const char *name, struct pac_error *err)
{
	int client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
	int64_t size;
	int rc;

	params.argv = (const char *[]){ "qemu-nbd", "--read-only", "-f", driver, name, NULL };
	params.listener = socket(AF_UNIX, SOCK_STREAM, 0);
	rc = sockets_make(params.listener, client) ?
		     ctl_child_start(qemu->child, &params, err) :
		     pac_error_from_errno(err, "make a socket for", "qemu-nbd");
	close(params.listener);
	if (rc != 0) {
		close(client);
		return rc;
	}
	qemu->nbd = ctl_must(nbd_create());
	if (nbd_add_meta_context(qemu->nbd, LIBNBD_CONTEXT_BASE_ALLOCATION) != 0 ||
	    nbd_connect_socket(qemu->nbd, client) != 0 || (size = nbd_get_size(qemu->nbd)) < 0) {
		return nbd_fail(qemu);
	}
	qemu->size = size;
	return 0;
}

int
ctl_qemu_open(struct ctl_qemu *qemu, struct ctl_child *child, const struct ctl_qemu_image *image,
	      struct pac_error *err)
{
	const struct ctl_child_params params = { .image = image->fd, .confined = !image->trusted };
	char name[PATH_MAX + 2] = "/dev/stdin";
	int rc = 0;

	*qemu = (struct ctl_qemu){ .child = child };
	if (!image->trusted) {
		rc = references_refuse(image, err);
	} else if (strcmp(image->path, "-") != 0) {
		/* QEMU would take a name such as nbd:x or -x for a protocol or an option. */
		snprintf(name, sizeof(name), "%s%s", *image->path == '/' ? "" : "./", image->path);
	}
	rc = rc ?: image_check(qemu, params, image->driver, name, err);
	if (rc == 0 && image->trusted) {
		rc = other_files_check(qemu, params, image->driver, name, err);
	}
	return rc ?: server_connect(qemu, params, image->driver, name, err);
}

struct extent {
	uint32_t length;
	bool zero;
};

static int
extent_note(void *arg, const char *context, uint64_t offset, uint32_t *entries, size_t count,
	    int *error)
{
	if (count >= 2) {
		*(struct extent *)arg =
			(struct extent){ entries[0], entries[1] & LIBNBD_STATE_ZERO };
	}
	return 0;
}

int
ctl_qemu_skip_zeroes(struct ctl_qemu *qemu, uint64_t *offset, struct pac_error *err)
{
	while (*offset >= qemu->data_end && *offset < qemu->size) {
		uint32_t asked = PAC_MIN(qemu->size - *offset, STATUS_REQUEST_BYTES);
		struct extent extent = {};

		if (ctl_interrupt_check(err) != 0) {
			return err->code;
		}
		if (nbd_block_status(qemu->nbd, asked, *offset,
				     (nbd_extent_callback){ extent_note, &extent, NULL },
				     LIBNBD_CMD_FLAG_REQ_ONE) != 0) {
			return nbd_fail(qemu);
		}
		if (!extent.zero || extent.length == 0) {
			qemu->data_end = *offset + extent.length;
			break;
		}
		*offset += PAC_MIN(extent.length, asked);
	}
	return 0;
}

int
ctl_qemu_read(struct ctl_qemu *qemu, void *buf, size_t length, uint64_t offset,
	      struct pac_error *err)
{
	if (ctl_interrupt_check(err) != 0) {
		return err->code;
	}
	return length == 0 || nbd_pread(qemu->nbd, buf, length, offset, 0) == 0 ? 0 :
										  nbd_fail(qemu);
}

void
ctl_qemu_close(struct ctl_qemu *qemu)
{
	nbd_close(qemu->nbd);
	qemu->nbd = NULL;
}
