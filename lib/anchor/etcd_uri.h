/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What an operator says about a cluster: HOST:PORT[,HOST:PORT]/KEY?OPTION[&OPTION]. */

#ifndef PAC_ETCD_URI_H
#define PAC_ETCD_URI_H

#include "util/error.h"

#include <stddef.h>
#include <stdint.h>

#define PAC_ETCD_URI_MAX       4096
#define PAC_ETCD_KEY_MAX       256
#define PAC_ETCD_ENDPOINT_MAX  261
#define PAC_ETCD_ENDPOINTS_MAX 16

/* By default an anchor leaves as much history as Kubernetes keeps for its watches. */
#define PAC_ETCD_HISTORY_S     300
#define PAC_ETCD_HISTORY_MAX_S 86400

/* The strings point into text, so it cannot be copied. */
struct pac_etcd_uri {
	const char *endpoints[PAC_ETCD_ENDPOINTS_MAX];
	size_t endpoint_count;
	/* Has no question mark. */
	const char *key;
	/* NULL for plain HTTP. */
	const char *ca;
	/* Both NULL if the client has no certificate. */
	const char *cert;
	const char *cert_key;
	/* Both NULL if the client does not log in. */
	const char *user;
	const char *password_file;
	/* History that is younger than this is never compacted. */
	uint32_t history_s;
	char text[PAC_ETCD_URI_MAX + 1];
};

/* Returns 0 or PAC_E_INVALID. The URI must start out zeroed. */
int pac_etcd_uri_parse(struct pac_etcd_uri *uri, const char *address, struct pac_error *err);

#endif
