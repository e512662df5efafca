/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Requests to a cluster's JSON gateway: logging in, and failover between members. */

#ifndef PAC_ETCD_CLIENT_H
#define PAC_ETCD_CLIENT_H

#include "anchor/call.h"
#include "anchor/etcd_http.h"
#include "util/timeout.h"

/* Who gave an answer, and under which leader. */
struct pac_etcd_view {
	uint64_t member;
	uint64_t term;
};

/* Belongs to one thread at a time. */
struct pac_etcd_client {
	struct pac_etcd_uri uri;
	/* How long a job may take, and how long a member gets before the next is asked. */
	uint64_t patience_ms;
	uint64_t first_wait_ms;

	/* Of the present job. */
	struct pac_timeout patience;
	struct pac_error *err;

	/* The latest answer, which lasts until the next request. */
	struct json_object *answer;
	struct pac_etcd_view view;
	/* The cluster's revision, from the latest answer that had one. */
	uint64_t revision;

	struct pac_etcd_http http;
	/* The member to ask first. */
	size_t endpoint;
	/* After a wrong password, no login is tried before this time. */
	uint64_t login_at;
};

/* Does not block. The client must start out zeroed, and be closed even if this fails. */
int pac_etcd_client_open(struct pac_etcd_client *client, const char *address,
			 const struct pac_anchor_opts *opts, struct pac_error *err);
void pac_etcd_client_close(struct pac_etcd_client *client);

/* Start a job: requests that share a timeout, and a place for their error. */
void pac_etcd_client_begin(struct pac_etcd_client *client, struct pac_error *err);

/* Sleep. The time counts against the job's timeout. */
void pac_etcd_client_sleep(struct pac_etcd_client *client, uint32_t us);

/*
 * Ask the members in turn until one answers, and log in whenever one demands that. Returns 0 or
 * PAC_E_ANCHOR_DOWN. A request may take effect more than once, and also after this has failed. A
 * refusal that has the text of harmless, which may be NULL, counts as an answer.
 */
int pac_etcd_client_post(struct pac_etcd_client *client, const char *method, const char *request,
			 const char *harmless);

/* For what a job can do without, these ask once, of the member that answered last. */
enum pac_etcd_fault pac_etcd_client_try(struct pac_etcd_client *client, const char *method,
					const char *request);
/* Returns the page, which lasts until the next request, or NULL if there was no reply. */
const char *pac_etcd_client_try_page(struct pac_etcd_client *client, const char *path);

#endif
