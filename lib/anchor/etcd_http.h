/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* HTTP and TLS to the members of a cluster. */

#ifndef PAC_ETCD_HTTP_H
#define PAC_ETCD_HTTP_H

#include "anchor/etcd_fault.h"

#include <stdint.h>

/* Starts out zeroed, but for uri. */
struct pac_etcd_http {
	const struct pac_etcd_uri *uri;
	CURL *curl;
	struct curl_slist *headers;
	/* The body of the latest reply, followed by a zero. NULL if it had none. */
	char *reply;
	size_t reply_size;
};

void pac_etcd_http_close(struct pac_etcd_http *http);

/* Send this token with each request from now on, or none if it is NULL. */
void pac_etcd_http_set_token(struct pac_etcd_http *http, const char *token);

/*
 * Send a POST to the attempt's member or, without a body, a GET. Returns whether a reply came,
 * with whatever status. If none did, the attempt says why.
 */
bool pac_etcd_http_send(struct pac_etcd_http *http, struct pac_etcd_attempt *attempt,
			const char *path, const char *body, uint64_t wait_ms);

/* Whether that port answers in gRPC. To HTTP/1.1, such a port just hangs up. */
bool pac_etcd_http_finds_grpc(const struct pac_etcd_http *http, const char *endpoint,
			      uint64_t wait_ms);

#endif
