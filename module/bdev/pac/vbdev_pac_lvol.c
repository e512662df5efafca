/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_lvol.h"
#include "vbdev_pac_log.h"

#include "spdk/jsonrpc.h"
#include "spdk/rpc.h"
#include "spdk/string.h"
#include "spdk/util.h"

#define METHOD "bdev_lvol_get_lvstores"

/* SPDK puts the socket that loads a config in /var/tmp too. */
#define FOLDER "/var/tmp/bdev_pac.XXXXXX"
#define SOCKET "/rpc.sock"

/*
 * Limits the polls for a reply. lvol answers at once, and each poll moves kilobytes. But the reply
 * may never complete if a disk has given its store a name that is not UTF-8.
 */
#define MAX_TURNS 1000

static int
decode_base(const struct spdk_json_val *val, void *out)
{
	struct spdk_bdev **base = out;
	char *name = spdk_json_strdup(val);

	*base = name != NULL ? spdk_bdev_get_by_name(name) : NULL;
	free(name);
	return *base != NULL ? 0 : -1;
}

static int
decode_store(const struct spdk_json_val *val, void *out)
{
	static const struct spdk_json_object_decoder decoders[] = {
		{ "name", offsetof(struct vbdev_pac_lvol_store, name), spdk_json_decode_string,
		  false },
		{ "uuid", offsetof(struct vbdev_pac_lvol_store, uuid), spdk_json_decode_string,
		  false },
		{ "base_bdev", offsetof(struct vbdev_pac_lvol_store, base), decode_base, false },
	};

	return spdk_json_decode_object_relaxed(val, decoders, SPDK_COUNTOF(decoders), out);
}

static int
decode_stores(struct spdk_json_val *result, struct vbdev_pac_lvol_stores *stores)
{
	size_t count = 0;

	for (struct spdk_json_val *val = spdk_json_array_first(result); val != NULL;
	     val = spdk_json_next(val)) {
		count++;
	}
	stores->each = calloc(count + 1, sizeof(*stores->each));
	if (stores->each == NULL) {
		return -ENOMEM;
	}
	stores->count = count;
	if (spdk_json_decode_array(result, decode_store, stores->each, stores->count, &count,
				   sizeof(*stores->each)) != 0) {
		return -EBADMSG;
	}
	return 0;
}

static int
send_request(struct spdk_jsonrpc_client *client)
{
	struct spdk_jsonrpc_client_request *request = spdk_jsonrpc_client_create_request();
	struct spdk_json_write_ctx *w;

	if (request == NULL) {
		return -ENOMEM;
	}
	w = spdk_jsonrpc_begin_request(request, 1, METHOD);
	if (w == NULL) {
		spdk_jsonrpc_client_free_request(request);
		return -ENOMEM;
	}
	spdk_jsonrpc_end_request(request, w);
	return spdk_jsonrpc_client_send_request(client, request);
}

static int
exchange(struct spdk_rpc_server *server, struct spdk_jsonrpc_client *client,
	 struct vbdev_pac_lvol_stores *stores)
{
	struct spdk_jsonrpc_client_response *response;
	int rc = send_request(client);

	for (int turn = 0; turn < MAX_TURNS && rc == 0; turn++) {
		spdk_rpc_server_accept(server);
		rc = spdk_jsonrpc_client_poll(client, 0);
	}
	if (rc <= 0) {
		return rc < 0 ? rc : -EBADMSG;
	}
	response = spdk_jsonrpc_client_get_response(client);
	rc = response->result != NULL ? decode_stores(response->result, stores) : -EPERM;
	spdk_jsonrpc_client_free_response(response);
	return rc;
}

static int
ask_in(const char *folder, struct vbdev_pac_lvol_stores *stores)
{
	char path[sizeof(FOLDER SOCKET)];
	struct spdk_jsonrpc_client *client;
	struct spdk_rpc_server *server;
	int rc = -ENOTCONN;

	snprintf(path, sizeof(path), "%s" SOCKET, folder);
	server = spdk_rpc_server_listen(path);
	if (server == NULL) {
		return rc;
	}
	client = spdk_jsonrpc_client_connect(path, AF_UNIX);
	if (client != NULL) {
		rc = exchange(server, client, stores);
		spdk_jsonrpc_client_close(client);
	}
	spdk_rpc_server_close(server);
	return rc;
}

void
vbdev_pac_lvol_stores_load(struct vbdev_pac_lvol_stores *stores)
{
	char folder[] = FOLDER;
	int rc;

	*stores = (struct vbdev_pac_lvol_stores){};
	if (mkdtemp(folder) == NULL) {
		rc = -errno;
	} else {
		rc = ask_in(folder, stores);
		rmdir(folder);
	}
	stores->known = rc == 0;
	if (!stores->known) {
		vbdev_pac_lvol_stores_free(stores);
		VBDEV_PAC_ERRLOG(
			"the lvol stores cannot be listed (%s), so a store on an untrusted disk "
			"cannot be checked: allow " METHOD ", and a socket in /var/tmp",
			spdk_strerror(-rc));
	}
}

void
vbdev_pac_lvol_stores_free(struct vbdev_pac_lvol_stores *stores)
{
	for (size_t i = 0; i < stores->count; i++) {
		free(stores->each[i].name);
		free(stores->each[i].uuid);
	}
	free(stores->each);
	*stores = (struct vbdev_pac_lvol_stores){};
}

const struct vbdev_pac_lvol_store *
vbdev_pac_lvol_store_on(const struct vbdev_pac_lvol_stores *stores, const struct spdk_bdev *base)
{
	for (size_t i = 0; i < stores->count; i++) {
		if (stores->each[i].base == base) {
			return &stores->each[i];
		}
	}
	return NULL;
}
