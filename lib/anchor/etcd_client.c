/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/etcd_client.h"
#include "anchor/password.h"
#include "crypto/key.h"
#include "util/util.h"

#include <stdio.h>
#include <unistd.h>

#define PATIENCE_MIN_MS	  500
#define FIRST_WAIT_MIN_MS 200
#define FIRST_WAIT_MAX_MS 2000
#define ROUND_PAUSE_US	  50000
/* Checking a password is slow by design, so a fleet that kept trying would overload the members. */
#define LOGIN_PAUSE_MS 2000

#define GRPC_INVALID_ARGUMENT 3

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
	client->http.uri = &client->uri;
	return pac_etcd_uri_parse(&client->uri, address, err);
}

void
pac_etcd_client_close(struct pac_etcd_client *client)
{
	json_object_put(client->answer);
	pac_etcd_http_close(&client->http);
}

void
pac_etcd_client_begin(struct pac_etcd_client *client, struct pac_error *err)
{
	client->patience = pac_timeout_begin(pac_clock_ns(), client->patience_ms * PAC_NS_PER_MS);
	client->err = err;
}

void
pac_etcd_client_sleep(struct pac_etcd_client *client, uint32_t us)
{
	usleep(us);
	pac_timeout_look(&client->patience, pac_clock_ns(), us * 1000ULL);
}

static uint64_t
client_time_left_ms(const struct pac_etcd_client *client)
{
	return client->patience.left / PAC_NS_PER_MS;
}

static uint64_t
client_limit_ms(const struct pac_etcd_client *client, uint64_t wait_ms)
{
	return PAC_MIN(wait_ms, client_time_left_ms(client) + 1);
}

static struct json_object *
json_unwrap(struct json_object *object, const char *name)
{
	struct json_object *inner = json_object_object_get(object, name);

	return json_object_is_type(inner, json_type_object) ? inner : object;
}

/* One request to one member, with all that follows from it. */
struct attempt {
	struct pac_etcd_attempt outcome;
	uint64_t wait_ms;
	/* gRPC's code for the latest refusal, or 0. */
	int code;
	/* The process was paused meanwhile. */
	bool paused;
};

/* A streaming method wraps its answer as "result", and its refusal as "error". */
static void
attempt_parse(struct attempt *attempt, struct pac_etcd_client *client, const char *harmless)
{
	struct pac_etcd_attempt *outcome = &attempt->outcome;
	const char *text = client->http.reply != NULL ? client->http.reply : "an empty reply";
	struct json_object *reply = json_tokener_parse(text);
	struct json_object *answer = json_unwrap(reply, "result");
	struct json_object *header = json_object_object_get(answer, "header");
	struct json_object *status = json_unwrap(reply, "error");
	const char *message = json_object_get_string(json_object_object_get(status, "message"));
	uint64_t revision = json_object_get_uint64(json_object_object_get(header, "revision"));

	client->view.member = json_object_get_uint64(json_object_object_get(header, "member_id"));
	client->view.term = json_object_get_uint64(json_object_object_get(header, "raft_term"));
	client->revision = revision ?: client->revision;
	if (client->view.member != 0) {
		client->answer = json_object_get(answer);
	} else if (harmless == NULL || message == NULL || strstr(message, harmless) == NULL) {
		snprintf(outcome->detail, sizeof(outcome->detail), "%s",
			 message != NULL ? message : text);
		outcome->fault =
			pac_etcd_fault_of_refusal(message != NULL ? status : NULL, outcome->detail);
		attempt->code = json_object_get_int(json_object_object_get(status, "code"));
	}
	json_object_put(reply);
}

static bool
attempt_send(struct attempt *attempt, struct pac_etcd_client *client, const char *path,
	     const char *body)
{
	uint64_t limit_ms = client_limit_ms(client, attempt->wait_ms);
	bool replied;

	json_object_put(client->answer);
	client->answer = NULL;
	attempt->code = 0;
	attempt->outcome.endpoint = client->uri.endpoints[client->endpoint];
	replied = pac_etcd_http_send(&client->http, &attempt->outcome, path, body, limit_ms);
	attempt->paused |=
		pac_timeout_look(&client->patience, pac_clock_ns(), limit_ms * PAC_NS_PER_MS);
	return replied;
}

static void
attempt_post(struct attempt *attempt, struct pac_etcd_client *client, const char *method,
	     const char *request, const char *harmless)
{
	char path[32];

	snprintf(path, sizeof(path), "v3/%s", method);
	if (attempt_send(attempt, client, path, request)) {
		attempt_parse(attempt, client, harmless);
	}
}

/* Returns NULL, with the client's error set. The file is read each time, so it can be renewed. */
static struct json_object *
login_make_request(struct pac_etcd_client *client)
{
	char password[PAC_PASSWORD_MAX];
	int length = pac_password_read(client->uri.password_file, "password_file", password,
				       sizeof(password), client->err);
	struct json_object *request = length < 0 ? NULL : json_object_new_object();

	if (request != NULL) {
		json_object_object_add(request, "name", json_object_new_string(client->uri.user));
		json_object_object_add(request, "password",
				       json_object_new_string_len(password, length));
	} else if (length >= 0) {
		pac_error_set(client->err, PAC_E_ANCHOR_DOWN, "There is no memory for the login.");
	}
	pac_wipe(password, sizeof(password));
	return request;
}

/* If the cluster has turned its users off meanwhile, the login succeeds with no token. */
static void
attempt_log_in(struct attempt *attempt, struct pac_etcd_client *client)
{
	struct pac_etcd_attempt *outcome = &attempt->outcome;
	struct json_object *request;

	pac_etcd_http_set_token(&client->http, NULL);
	if (client->uri.user == NULL || pac_clock_ns() < client->login_at) {
		outcome->fault = client->uri.user == NULL ? PAC_ETCD_NO_USER : PAC_ETCD_PASSWORD;
		return;
	}
	request = login_make_request(client);
	if (request == NULL) {
		outcome->fault = PAC_ETCD_PASSWORD_FILE;
		return;
	}
	attempt_post(attempt, client, "auth/authenticate", json_object_to_json_string(request),
		     "authentication is not enabled");
	json_object_put(request);

	/* This includes a password that is not text. That refusal quotes it, and is never shown. */
	if (attempt->code == GRPC_INVALID_ARGUMENT ||
	    strstr(outcome->detail, "authentication failed") != NULL) {
		outcome->fault = PAC_ETCD_PASSWORD;
		client->login_at = pac_clock_ns() + LOGIN_PAUSE_MS * PAC_NS_PER_MS;
	}
	pac_etcd_http_set_token(&client->http, json_object_get_string(json_object_object_get(
						       client->answer, "token")));
}

/* A token lapses with time, with a member's restart, and with any change of users or roles. */
static enum pac_etcd_fault
attempt_run(struct attempt *attempt, struct pac_etcd_client *client, const char *method,
	    const char *request, const char *harmless)
{
	attempt_post(attempt, client, method, request, harmless);
	if (attempt->outcome.fault == PAC_ETCD_TOKEN) {
		attempt_log_in(attempt, client);
		if (attempt->outcome.fault == PAC_ETCD_ANSWERED) {
			attempt_post(attempt, client, method, request, harmless);
		}
	}
	return attempt->outcome.fault;
}

static int
client_fail(struct pac_etcd_client *client, struct pac_etcd_attempt *worst)
{
	/* A cluster that was restored from a snapshot waits for ever on a token from before. */
	if (worst->fault == PAC_ETCD_SILENT) {
		pac_etcd_http_set_token(&client->http, NULL);
	}
	if (worst->fault == PAC_ETCD_PASSWORD_FILE) {
		return client->err->code;
	}
	if ((worst->fault == PAC_ETCD_CLOSED || worst->fault == PAC_ETCD_NOT_ETCD) &&
	    !worst->replied &&
	    pac_etcd_http_finds_grpc(&client->http, worst->endpoint,
				     client_limit_ms(client, client->first_wait_ms))) {
		worst->fault = PAC_ETCD_GRPC_ONLY;
	}
	return pac_etcd_fault_report(worst, &client->uri, client->err);
}

int
pac_etcd_client_post(struct pac_etcd_client *client, const char *method, const char *request,
		     const char *harmless)
{
	struct pac_etcd_attempt worst = { .fault = PAC_ETCD_ANSWERED };
	uint64_t wait_ms = client->first_wait_ms;
	size_t asked = 0;
	bool passing = false, silent = false;

	do {
		struct attempt attempt = { .wait_ms = wait_ms };
		enum pac_etcd_fault fault =
			attempt_run(&attempt, client, method, request, harmless);

		if (fault == PAC_ETCD_ANSWERED) {
			return 0;
		}
		if (fault > worst.fault) {
			worst = attempt.outcome;
		}
		/* A member may hang up while this process is paused, so ask again after a pause. */
		passing |= attempt.paused || pac_etcd_fault_passes(fault);
		silent |= fault == PAC_ETCD_SILENT;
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
	} while (worst.fault < PAC_ETCD_PASSWORD_FILE && client_time_left_ms(client) > 0);

	return client_fail(client, &worst);
}

enum pac_etcd_fault
pac_etcd_client_try(struct pac_etcd_client *client, const char *method, const char *request)
{
	struct attempt attempt = { .wait_ms = client->first_wait_ms };

	attempt_post(&attempt, client, method, request, NULL);
	return attempt.outcome.fault;
}

const char *
pac_etcd_client_try_page(struct pac_etcd_client *client, const char *path)
{
	struct attempt attempt = { .wait_ms = client->first_wait_ms };

	return attempt_send(&attempt, client, path, NULL) ? client->http.reply ?: "" : NULL;
}
