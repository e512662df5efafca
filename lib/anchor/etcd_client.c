/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/etcd_client.h"
#include "util/util.h"

#include <stdio.h>
#include <unistd.h>

#define PATIENCE_MIN_MS	  500
#define FIRST_WAIT_MIN_MS 200
#define FIRST_WAIT_MAX_MS 2000
#define ROUND_PAUSE_US	  50000
/* Holds the largest value that etcd accepts by default. */
#define REPLY_MAX (4 << 20)

/* Why a member gave no answer. If members differ, the fault that is listed last is reported. */
enum fault {
	FAULT_NONE,
	FAULT_UNREACHABLE,
	FAULT_CLOSED,
	FAULT_SILENT,
	FAULT_NOT_ETCD,
	FAULT_TLS,
	FAULT_NO_QUORUM,
	FAULT_TLS_FILES,
	FAULT_PERMISSION,
	FAULT_FULL,
};

static const struct {
	const char *cause;
	const char *remedy;
	/* A leader election may cure the fault, so the members are asked again. */
	bool passing;
} g_faults[] = {
	[FAULT_UNREACHABLE] = { "cannot be reached",
				"Check the addresses and the network, and start the members",
				false },
	[FAULT_CLOSED] = { "closed the connection",
			   "Check that the member runs and trusts cert, "
			   "and use insecure=1 only if it has no TLS",
			   false },
	[FAULT_SILENT] = { "does not answer in time",
			   "Check the network, the members' disks, and that a majority runs",
			   true },
	[FAULT_NOT_ETCD] = { "does not answer as etcd's JSON gateway does",
			     "Name the client port of etcd 3.4 or later, with "
			     "--enable-grpc-gateway on, and use insecure=1 only if it has no TLS",
			     false },
	[FAULT_TLS] = { "failed at TLS",
			"Check that ca signed the member's certificate, which must name that host "
			"and permit client authentication too, that the member trusts cert, and "
			"that neither has expired. A cluster without TLS needs insecure=1",
			false },
	[FAULT_NO_QUORUM] = { "has no quorum, or is not ready",
			      "Bring back a majority of its members", true },
	[FAULT_TLS_FILES] = { "was not asked, for a TLS file is unusable",
			      "Give as ca, cert and key PEM files that this user may read. The key "
			      "must be the certificate's, and have no passphrase",
			      false },
	[FAULT_PERMISSION] = { "denies permission",
			       "Its gateway takes no user from a certificate: use a cluster with "
			       "'auth disable', and admit clients with --client-cert-auth",
			       false },
	[FAULT_FULL] = { "is full, and has raised its NOSPACE alarm",
			 "Run etcdctl compact, defrag and alarm disarm, and start the members with "
			 "--auto-compaction-retention",
			 false },
};

/* gRPC's status codes. */
enum {
	GRPC_PERMISSION_DENIED = 7,
	GRPC_UNAUTHENTICATED = 16,
};

/* One request to one member. */
struct attempt {
	const char *endpoint;
	enum fault fault;
	char detail[CURL_ERROR_SIZE];
	char *reply;
	size_t reply_size;
};

int
pac_etcd_client_open(struct pac_etcd_client *client, const char *address,
		     const struct pac_anchor_opts *opts, struct pac_error *err)
{
	/* A job ends early enough for the volume to hear the reason before it gives up. */
	uint64_t patience_ms = opts->timeout_ms - PAC_MIN(opts->timeout_ms / 4, 1000);
	/* A member that hangs must cost neither the lease nor the call. */
	uint64_t wait_ms = PAC_MIN(opts->lease_ms, patience_ms) / 5;

	client->patience_ms = PAC_MAX(patience_ms, PATIENCE_MIN_MS);
	client->first_wait_ms = PAC_MIN(PAC_MAX(wait_ms, FIRST_WAIT_MIN_MS), FIRST_WAIT_MAX_MS);
	return pac_etcd_uri_parse(&client->uri, address, err);
}

void
pac_etcd_client_close(struct pac_etcd_client *client)
{
	json_object_put(client->answer);
	curl_easy_cleanup(client->curl);
	curl_slist_free_all(client->headers);
}

void
pac_etcd_client_begin(struct pac_etcd_client *client, struct pac_error *err)
{
	client->patience =
		pac_timeout_begin(pac_clock_ns(), client->patience_ms * PAC_ETCD_NS_PER_MS);
	client->err = err;
}

void
pac_etcd_client_sleep(struct pac_etcd_client *client, uint32_t us)
{
	usleep(us);
	pac_timeout_look(&client->patience, pac_clock_ns(), us * 1000ULL);
}

const char *
pac_etcd_printable(char *buffer, size_t size, const char *text)
{
	snprintf(buffer, size, "%s", text != NULL ? text : "");
	buffer[strcspn(buffer, "\r\n")] = '\0';
	for (char *c = buffer; *c != '\0'; c++) {
		*c = *c >= ' ' && *c <= '~' ? *c : '?';
	}
	return buffer;
}

static size_t
attempt_receive(const char *data, size_t size __attribute__((unused)), size_t count, void *arg)
{
	struct attempt *attempt = arg;
	size_t total = attempt->reply_size + count;
	char *reply = total <= REPLY_MAX ? realloc(attempt->reply, total + 1) : NULL;

	if (reply == NULL) {
		return 0;
	}
	memcpy(reply + attempt->reply_size, data, count);
	reply[total] = '\0';
	attempt->reply = reply;
	attempt->reply_size = total;
	return count;
}

/* libcurl's first use reads files, so it is left to the thread that may block. */
static CURLcode
client_prepare(struct pac_etcd_client *client)
{
	/*
	 * Do not use the system's certificate authorities, a terminal's prompt or the environment's
	 * proxy. From libcurl 8.21 on, a NULL folder means the system's, so name a path that can
	 * hold nothing.
	 */
	const struct {
		CURLoption option;
		const char *value;
	} strings[] = {
		{ CURLOPT_CAINFO, client->uri.ca },
		{ CURLOPT_SSLCERT, client->uri.cert },
		{ CURLOPT_SSLKEY, client->uri.cert_key },
		{ CURLOPT_CAPATH, "/dev/null" },
		{ CURLOPT_KEYPASSWD, "" },
		{ CURLOPT_PROXY, "" },
	};
	CURL *curl;

	if (client->headers == NULL) {
		/* A member without a leader then refuses at once, instead of waiting for one. */
		client->headers = curl_slist_append(NULL, "Grpc-Metadata-Hasleader: true");
	}
	curl = client->headers != NULL ? curl_easy_init() : NULL;
	if (curl == NULL) {
		return CURLE_OUT_OF_MEMORY;
	}
	for (size_t i = 0; i < PAC_COUNTOF(strings); i++) {
		CURLcode rc = curl_easy_setopt(curl, strings[i].option, strings[i].value);

		if (rc != CURLE_OK) {
			curl_easy_cleanup(curl);
			return rc;
		}
	}
	/* Each connection reads the files anew, so certificates can be renewed in place. */
	curl_easy_setopt(curl, CURLOPT_CA_CACHE_TIMEOUT, 0L);
	curl_easy_setopt(curl, CURLOPT_SSL_SESSIONID_CACHE, 0L);
	/* With HTTP/1.1, a request that times out also closes its connection. */
	curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	/* A timeout must not wait for a name server. */
	curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->headers);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, attempt_receive);
	client->curl = curl;
	return CURLE_OK;
}

static CURLcode
attempt_send(struct attempt *attempt, struct pac_etcd_client *client, const char *method,
	     const char *request, uint64_t wait_ms)
{
	char url[PAC_ETCD_ENDPOINT_MAX + 64];
	CURLcode rc = client->curl == NULL ? client_prepare(client) : CURLE_OK;

	snprintf(url, sizeof(url), "%s://%s/v3/%s", client->uri.ca != NULL ? "https" : "http",
		 attempt->endpoint, method);
	if (rc == CURLE_OK) {
		rc = curl_easy_setopt(client->curl, CURLOPT_URL, url);
	}
	if (rc != CURLE_OK) {
		return rc;
	}
	curl_easy_setopt(client->curl, CURLOPT_POSTFIELDS, request);
	curl_easy_setopt(client->curl, CURLOPT_TIMEOUT_MS, (long)wait_ms);
	curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, attempt);
	curl_easy_setopt(client->curl, CURLOPT_ERRORBUFFER, attempt->detail);
	rc = curl_easy_perform(client->curl);
	curl_easy_setopt(client->curl, CURLOPT_ERRORBUFFER, NULL);
	return rc;
}

static enum fault
fault_of_transfer(CURLcode rc, const char *detail)
{
	switch (rc) {
	case CURLE_OPERATION_TIMEDOUT:
		return FAULT_SILENT;
	case CURLE_SSL_CACERT_BADFILE:
	case CURLE_SSL_CERTPROBLEM:
		return FAULT_TLS_FILES;
	case CURLE_SSL_CONNECT_ERROR:
	case CURLE_PEER_FAILED_VERIFICATION:
		return FAULT_TLS;
	case CURLE_UNSUPPORTED_PROTOCOL:
	case CURLE_WEIRD_SERVER_REPLY:
	case CURLE_WRITE_ERROR:
		return FAULT_NOT_ETCD;
	case CURLE_GOT_NOTHING:
	case CURLE_SEND_ERROR:
	case CURLE_RECV_ERROR:
		/* TLS 1.3 refuses a client's certificate only after the handshake. */
		return strstr(detail, "alert") != NULL ? FAULT_TLS : FAULT_CLOSED;
	default:
		return FAULT_UNREACHABLE;
	}
}

/* The status is NULL if the reply is none of gRPC's. */
static enum fault
fault_of_refusal(const struct json_object *status, const char *text)
{
	int code = json_object_get_int(json_object_object_get(status, "code"));

	if (strstr(text, "database space exceeded") != NULL) {
		return FAULT_FULL;
	}
	if (code == GRPC_PERMISSION_DENIED || code == GRPC_UNAUTHENTICATED ||
	    strstr(text, "user name is empty") != NULL || strstr(text, "CommonName") != NULL) {
		return FAULT_PERMISSION;
	}
	/* The gateway is a client of its own member, which may refuse it. */
	if (strstr(text, "tls:") != NULL || strstr(text, "x509:") != NULL) {
		return FAULT_TLS;
	}
	return status != NULL ? FAULT_NO_QUORUM : FAULT_NOT_ETCD;
}

static struct json_object *
json_unwrap(struct json_object *object, const char *name)
{
	struct json_object *inner = json_object_object_get(object, name);

	return json_object_is_type(inner, json_type_object) ? inner : object;
}

/* A streaming method wraps its answer as "result", and its refusal as "error". */
static enum fault
attempt_parse(struct attempt *attempt, struct pac_etcd_client *client, const char *harmless)
{
	const char *text = attempt->reply != NULL ? attempt->reply : "an empty reply";
	struct json_object *reply = json_tokener_parse(text);
	struct json_object *answer = json_unwrap(reply, "result");
	struct json_object *header = json_object_object_get(answer, "header");
	struct json_object *status = json_unwrap(reply, "error");
	const char *message = json_object_get_string(json_object_object_get(status, "message"));
	enum fault fault = FAULT_NONE;

	client->view.member = json_object_get_uint64(json_object_object_get(header, "member_id"));
	client->view.term = json_object_get_uint64(json_object_object_get(header, "raft_term"));
	if (client->view.member != 0) {
		client->answer = json_object_get(answer);
	} else if (harmless == NULL || message == NULL || strstr(message, harmless) == NULL) {
		snprintf(attempt->detail, sizeof(attempt->detail), "%s",
			 message != NULL ? message : text);
		fault = fault_of_refusal(message != NULL ? status : NULL, attempt->detail);
	}
	json_object_put(reply);
	return fault;
}

static void
attempt_run(struct attempt *attempt, struct pac_etcd_client *client, const char *method,
	    const char *request, const char *harmless, uint64_t wait_ms)
{
	CURLcode rc;

	*attempt = (struct attempt){ .endpoint = client->uri.endpoints[client->endpoint] };
	rc = attempt_send(attempt, client, method, request, wait_ms);
	if (rc == CURLE_OK) {
		attempt->fault = attempt_parse(attempt, client, harmless);
	} else {
		if (attempt->detail[0] == '\0') {
			snprintf(attempt->detail, sizeof(attempt->detail), "%s",
				 curl_easy_strerror(rc));
		}
		attempt->fault = fault_of_transfer(rc, attempt->detail);
	}
	free(attempt->reply);
	attempt->reply = NULL;
}

static uint64_t
client_time_left_ms(const struct pac_etcd_client *client)
{
	return client->patience.left / PAC_ETCD_NS_PER_MS;
}

int
pac_etcd_client_post(struct pac_etcd_client *client, const char *method, const char *request,
		     const char *harmless)
{
	struct attempt attempt, worst = { .fault = FAULT_NONE };
	uint64_t wait_ms = client->first_wait_ms;
	size_t asked = 0;
	bool passing = false, silent = false;
	char detail[CURL_ERROR_SIZE];

	json_object_put(client->answer);
	client->answer = NULL;
	do {
		uint64_t limit_ms = PAC_MIN(wait_ms, client_time_left_ms(client) + 1);

		attempt_run(&attempt, client, method, request, harmless, limit_ms);
		/* A member may hang up while this process is paused, so ask again after a pause. */
		passing |= pac_timeout_look(&client->patience, pac_clock_ns(),
					    limit_ms * PAC_ETCD_NS_PER_MS);
		if (attempt.fault == FAULT_NONE) {
			return 0;
		}
		if (attempt.fault > worst.fault) {
			worst = attempt;
		}
		passing |= g_faults[attempt.fault].passing;
		silent |= attempt.fault == FAULT_SILENT;
		client->endpoint = (client->endpoint + 1) % client->uri.endpoint_count;

		if (++asked % client->uri.endpoint_count == 0) {
			if (!passing) {
				break;
			}
			/* The cluster may just be slow. */
			wait_ms = silent ? PAC_MIN(2 * wait_ms, client->patience_ms) : wait_ms;
			passing = silent = false;
			pac_etcd_client_sleep(client, ROUND_PAUSE_US);
		}
	} while (worst.fault != FAULT_FULL && client_time_left_ms(client) > 0);

	return pac_error_set(client->err, PAC_E_ANCHOR_DOWN,
			     "The anchor's etcd cluster %s (%s: %s). %s.",
			     g_faults[worst.fault].cause, worst.endpoint,
			     pac_etcd_printable(detail, sizeof(detail), worst.detail),
			     g_faults[worst.fault].remedy);
}
