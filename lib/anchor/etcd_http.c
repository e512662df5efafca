/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/etcd_http.h"
#include "util/util.h"

#include <stdio.h>

/* Holds the largest value that etcd accepts by default. */
#define REPLY_MAX (4 << 20)

void
pac_etcd_http_close(struct pac_etcd_http *http)
{
	curl_easy_cleanup(http->curl);
	curl_slist_free_all(http->headers);
	free(http->reply);
}

/* Without memory a header is left out, and the member then answers as it does to such a request. */
void
pac_etcd_http_set_token(struct pac_etcd_http *http, const char *token)
{
	char *line;

	curl_slist_free_all(http->headers);
	/* A member without a leader then refuses at once, instead of waiting for one. */
	http->headers = curl_slist_append(NULL, "Grpc-Metadata-Hasleader: true");
	if (token != NULL &&
	    asprintf(&line, "Authorization: %.*s", (int)strcspn(token, "\r\n"), token) >= 0) {
		http->headers = curl_slist_append(http->headers, line) ?: http->headers;
		free(line);
	}
}

static size_t
http_receive(const char *data, size_t size __attribute__((unused)), size_t count, void *arg)
{
	struct pac_etcd_http *http = arg;
	size_t total = http->reply_size + count;
	char *reply = total <= REPLY_MAX ? realloc(http->reply, total + 1) : NULL;

	if (reply == NULL) {
		return 0;
	}
	memcpy(reply + http->reply_size, data, count);
	reply[total] = '\0';
	http->reply = reply;
	http->reply_size = total;
	return count;
}

/* libcurl's first use reads files, so it is left to the thread that may block. */
static CURLcode
http_prepare(struct pac_etcd_http *http)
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
		{ CURLOPT_CAINFO, http->uri->ca },
		{ CURLOPT_SSLCERT, http->uri->cert },
		{ CURLOPT_SSLKEY, http->uri->cert_key },
		{ CURLOPT_CAPATH, "/dev/null" },
		{ CURLOPT_KEYPASSWD, "" },
		{ CURLOPT_PROXY, "" },
	};
	CURL *curl = curl_easy_init();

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
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, http_receive);
	http->curl = curl;
	pac_etcd_http_set_token(http, NULL);
	return CURLE_OK;
}

static CURLcode
http_perform(struct pac_etcd_http *http, struct pac_etcd_attempt *attempt, const char *path,
	     const char *body, uint64_t wait_ms)
{
	char url[PAC_ETCD_ENDPOINT_MAX + 64];
	CURLcode rc;

	snprintf(url, sizeof(url), "%s://%s/%s", http->uri->ca != NULL ? "https" : "http",
		 attempt->endpoint, path);
	rc = curl_easy_setopt(http->curl, CURLOPT_URL, url);
	if (rc != CURLE_OK) {
		return rc;
	}
	curl_easy_setopt(http->curl, CURLOPT_POSTFIELDS, body);
	curl_easy_setopt(http->curl, CURLOPT_HTTPGET, (long)(body == NULL));
	curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, http->headers);
	curl_easy_setopt(http->curl, CURLOPT_TIMEOUT_MS, (long)wait_ms);
	curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, http);
	curl_easy_setopt(http->curl, CURLOPT_ERRORBUFFER, attempt->detail);
	rc = curl_easy_perform(http->curl);
	curl_easy_setopt(http->curl, CURLOPT_ERRORBUFFER, NULL);
	return rc;
}

bool
pac_etcd_http_send(struct pac_etcd_http *http, struct pac_etcd_attempt *attempt, const char *path,
		   const char *body, uint64_t wait_ms)
{
	CURLcode rc = http->curl == NULL ? http_prepare(http) : CURLE_OK;

	free(http->reply);
	http->reply = NULL;
	http->reply_size = 0;
	*attempt = (struct pac_etcd_attempt){ .endpoint = attempt->endpoint };
	rc = rc ?: http_perform(http, attempt, path, body, wait_ms);
	attempt->replied = rc == CURLE_OK;
	if (attempt->replied) {
		return true;
	}
	if (attempt->detail[0] == '\0') {
		snprintf(attempt->detail, sizeof(attempt->detail), "%s", curl_easy_strerror(rc));
	}
	attempt->fault = pac_etcd_fault_of_transfer(rc, attempt->detail);
	return false;
}

bool
pac_etcd_http_finds_grpc(const struct pac_etcd_http *http, const char *endpoint, uint64_t wait_ms)
{
	struct pac_etcd_http probe = { .uri = http->uri };
	struct pac_etcd_attempt attempt = { .endpoint = endpoint };
	const char *type = NULL;
	bool found;

	if (http_prepare(&probe) == CURLE_OK &&
	    curl_easy_setopt(probe.curl, CURLOPT_HTTP_VERSION,
			     (long)CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE) == CURLE_OK) {
		http_perform(&probe, &attempt, "version", NULL, wait_ms);
		curl_easy_getinfo(probe.curl, CURLINFO_CONTENT_TYPE, &type);
	}
	found = type != NULL && strcmp(type, "application/grpc") == 0;
	pac_etcd_http_close(&probe);
	return found;
}
