/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Why a member of a cluster gave no answer, and what to tell an operator about it. */

#ifndef PAC_ETCD_FAULT_H
#define PAC_ETCD_FAULT_H

#include "anchor/etcd_uri.h"

#include <curl/curl.h>
#include <json-c/json.h>

/* If members differ, the fault that is listed last is reported. */
enum pac_etcd_fault {
	PAC_ETCD_ANSWERED,
	PAC_ETCD_UNREACHABLE,
	PAC_ETCD_CLOSED,
	PAC_ETCD_SILENT,
	PAC_ETCD_NOT_ETCD,
	PAC_ETCD_GRPC_ONLY,
	PAC_ETCD_TLS,
	PAC_ETCD_NO_QUORUM,
	/* The request had no token, or one that has lapsed. */
	PAC_ETCD_TOKEN,
	PAC_ETCD_TLS_FILES,
	PAC_ETCD_COMMON_NAME,
	PAC_ETCD_NO_USER,
	PAC_ETCD_PERMISSION,
	/* No other member would answer differently from here on. */
	PAC_ETCD_PASSWORD_FILE,
	PAC_ETCD_PASSWORD,
	PAC_ETCD_FULL,
};

/* How one request to one member ended. */
struct pac_etcd_attempt {
	const char *endpoint;
	enum pac_etcd_fault fault;
	/* A reply came in HTTP, whatever it held. */
	bool replied;
	char detail[CURL_ERROR_SIZE];
};

enum pac_etcd_fault pac_etcd_fault_of_transfer(CURLcode rc, const char *detail);

/* The status is NULL if the reply is none of gRPC's. */
enum pac_etcd_fault pac_etcd_fault_of_refusal(const struct json_object *status, const char *text);

/* Whether an election or a new login may cure the fault, so that the members are asked again. */
bool pac_etcd_fault_passes(enum pac_etcd_fault fault);

/* Returns PAC_E_ANCHOR_DOWN. It may read the URI's TLS files, to find the one at fault. */
int pac_etcd_fault_report(const struct pac_etcd_attempt *attempt, const struct pac_etcd_uri *uri,
			  struct pac_error *err);

/* Text from the network, made fit for a message. Never NULL; lasts as long as the buffer. */
const char *pac_etcd_printable(char *buffer, size_t size, const char *text);

#endif
