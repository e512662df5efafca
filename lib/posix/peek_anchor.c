/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Each kind of anchor's record, read without the ownership that a load takes. */

#include "posix/peek.h"

#include "anchor/etcd_kv.h"
#include "anchor/store.h"
#include "anchor/tpm2_steps.h"

#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

static int
file_peek(struct pac_posix_peek *peek, const char *path, struct pac_error *err)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
	ssize_t length = fd >= 0 ? pread(fd, &peek->seal, sizeof(peek->seal), 0) : -1;
	int rc = 0;

	if (length < 0) {
		rc = pac_error_set(err, errno == ENOENT ? PAC_E_ANCHOR_MISSING : PAC_E_ANCHOR_DOWN,
				   "cannot read the anchor '%s': %s", path, strerror(errno));
	}
	close(fd);
	return rc;
}

static int
etcd_peek(struct pac_posix_peek *peek, const char *address, const struct pac_anchor_opts *opts,
	  struct pac_error *err)
{
	struct pac_etcd_client client = {};
	struct pac_etcd_value record, owner;
	int rc = pac_etcd_client_open(&client, address, opts, err);

	if (rc == 0) {
		pac_etcd_client_begin(&client, err);
		rc = pac_etcd_get(&client, PAC_ETCD_RECORD, &record);
		rc = rc ?: pac_etcd_get(&client, PAC_ETCD_OWNER, &owner);
	}
	if (rc == 0 && record.created == 0) {
		rc = pac_error_set(err, PAC_E_ANCHOR_MISSING,
				   "the anchor %s does not exist in etcd: check the key",
				   client.uri.key);
	}
	if (rc == 0) {
		memcpy(&peek->seal, record.bytes, sizeof(peek->seal));
		/* A claim is a JSON object. A release leaves a word in its place. */
		peek->claimed = owner.created != 0 && owner.bytes[0] == '{';
	}
	pac_etcd_client_close(&client);
	return rc;
}

static int
tpm2_peek(struct pac_posix_peek *peek, const char *address, const struct pac_anchor_opts *opts,
	  struct pac_error *err)
{
	struct pac_timeout patience =
		pac_timeout_begin(pac_clock_ns(), opts->timeout_ms * PAC_NS_PER_MS);
	struct pac_anchor_call call = { .type = PAC_ANCHOR_LOAD };
	struct pac_tpm2_index index;
	struct pac_tpm2_link link;
	struct pac_tpm2_uri uri = {};
	int rc = pac_tpm2_uri_parse(&uri, address, err);

	if (rc != 0) {
		return rc;
	}
	rc = pac_tpm2_link_open(&link, &uri, &call.error);
	rc = rc ?: pac_tpm2_link_take_turn(&link, &patience);
	rc = rc ?: pac_tpm2_index_find(&index, &link);
	rc = rc ?: pac_tpm2_step_load(&index, &call, NULL);
	pac_tpm2_link_close(&link);
	memcpy(&peek->seal, call.record, sizeof(peek->seal));
	peek->unproven = call.guarded;
	*err = call.error;
	return rc;
}

/* The rest of the URI if it is of this kind, or NULL. */
static const char *
address_in(const char *uri, const struct pac_anchor_store_ops *kind)
{
	size_t length = strlen(kind->scheme);

	return strncasecmp(uri, kind->scheme, length) == 0 ? uri + length : NULL;
}

static int
record_read(struct pac_posix_peek *peek, const char *uri, const struct pac_options *opts,
	    struct pac_error *err)
{
	const struct pac_anchor_opts anchor_opts = { .lease_ms = opts->lease_ms,
						     .timeout_ms = opts->anchor_timeout_ms };
	const char *address;

	*peek = (struct pac_posix_peek){};
	if ((address = address_in(uri, &pac_anchor_etcd_ops)) != NULL) {
		return etcd_peek(peek, address, &anchor_opts, err);
	}
	if ((address = address_in(uri, &pac_anchor_tpm2_ops)) != NULL) {
		return tpm2_peek(peek, address, &anchor_opts, err);
	}
	return file_peek(peek, address_in(uri, &pac_anchor_file_ops), err);
}

int
pac_posix_peek_anchor(struct pac_posix_peek *peek, const char *uri, const struct pac_options *opts,
		      struct pac_error *err)
{
	int rc, tries = 0;

	/* A read of a file can overlap its owner's write. */
	do {
		rc = record_read(peek, uri, opts, err);
		rc = rc ?: pac_seal_parse(&peek->seal, err);
	} while (rc == PAC_E_ANCHOR_DAMAGED && ++tries < PAC_POSIX_PEEK_TRIES);
	return rc;
}

int
pac_posix_peek_claim(const char *uri, const struct pac_options *opts, struct pac_error *err)
{
	struct pac_posix_peek peek = {};
	int rc = address_in(uri, &pac_anchor_etcd_ops) != NULL ?
			 record_read(&peek, uri, opts, err) :
			 0;

	if (peek.claimed) {
		return pac_error_set(err, PAC_E_IN_USE, "the anchor has an owner");
	}
	return rc == PAC_E_ANCHOR_MISSING ? 0 : rc;
}
