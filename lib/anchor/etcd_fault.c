/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/etcd_fault.h"
#include "crypto/key.h"
#include "crypto/secret_file.h"
#include "util/util.h"

#include <stdio.h>

/* Holds a bundle of every public authority. */
#define PEM_FILE_MAX (1 << 20)

static const struct {
	const char *cause;
	const char *remedy;
} g_faults[] = {
	[PAC_ETCD_UNREACHABLE] = { "cannot be reached",
				   "Check the addresses and the network, and start the members" },
	[PAC_ETCD_CLOSED] = { "closed the connection",
			      "Check that the member runs and trusts cert, "
			      "and use insecure=1 only if it has no TLS" },
	[PAC_ETCD_SILENT] = { "does not answer in time",
			      "Check the network, the members' disks, and that a majority runs" },
	[PAC_ETCD_NOT_ETCD] = { "does not answer as etcd's JSON gateway does",
				"Name the client port of etcd 3.4 or later, with "
				"--enable-grpc-gateway on, and use insecure=1 only if it has no "
				"TLS" },
	[PAC_ETCD_GRPC_ONLY] = { "serves only gRPC on this port",
				 "Name the port that the member has in --listen-client-http-urls" },
	[PAC_ETCD_TLS] = { "failed at TLS",
			   "Check that ca signed the member's certificate, which must name that "
			   "host and permit client authentication too, that the member trusts "
			   "cert, and that neither has expired. A cluster without TLS needs "
			   "insecure=1" },
	[PAC_ETCD_NO_QUORUM] = { "has no quorum, or is not ready",
				 "Bring back a majority of its members" },
	[PAC_ETCD_TOKEN] = { "refuses the tokens that it has just given out",
			     "Give all members the same --auth-token, and check their clocks" },
	[PAC_ETCD_TLS_FILES] = { "was not asked, for a TLS file is unusable",
				 "Give as ca and cert PEM certificates. The key must be the "
				 "certificate's" },
	[PAC_ETCD_COMMON_NAME] = { "has users, and so refuses a certificate with a common name",
				   "Give as cert one whose subject has no CN, and log in with user "
				   "and password_file" },
	[PAC_ETCD_NO_USER] = { "has users, and the anchor names none",
			       "Add &user=NAME&password_file=/PATH to the anchor" },
	[PAC_ETCD_PERMISSION] = { "denies permission",
				  "Give the anchor's user a role with readwrite on the anchor's "
				  "KEY, and on the prefix 'KEY?'. A snapshot's reader needs only "
				  "read on KEY" },
	[PAC_ETCD_FULL] = { "is full, and has raised its NOSPACE alarm",
			    "Run etcdctl compact, defrag and alarm disarm, and start the members "
			    "with --auto-compaction-retention=5m" },
};

/* etcd's own clients tell its refusals apart by their text too. */
static const struct {
	const char *text;
	enum pac_etcd_fault fault;
} g_refusals[] = {
	{ "database space exceeded", PAC_ETCD_FULL },
	{ "permission denied", PAC_ETCD_PERMISSION },
	{ "CommonName", PAC_ETCD_COMMON_NAME },
	{ "user name is empty", PAC_ETCD_TOKEN },
	{ "invalid auth token", PAC_ETCD_TOKEN },
	{ "revision of auth store is old", PAC_ETCD_TOKEN },
	{ "revision in header is old", PAC_ETCD_TOKEN },
	/* The gateway is a client of its own member, which may refuse it. */
	{ "tls:", PAC_ETCD_TLS },
	{ "x509:", PAC_ETCD_TLS },
};

enum pac_etcd_fault
pac_etcd_fault_of_transfer(CURLcode rc, const char *detail)
{
	switch (rc) {
	case CURLE_OPERATION_TIMEDOUT:
		return PAC_ETCD_SILENT;
	case CURLE_SSL_CACERT_BADFILE:
	case CURLE_SSL_CERTPROBLEM:
		return PAC_ETCD_TLS_FILES;
	case CURLE_SSL_CONNECT_ERROR:
	case CURLE_PEER_FAILED_VERIFICATION:
		return PAC_ETCD_TLS;
	case CURLE_UNSUPPORTED_PROTOCOL:
	case CURLE_WEIRD_SERVER_REPLY:
	case CURLE_WRITE_ERROR:
		return PAC_ETCD_NOT_ETCD;
	case CURLE_GOT_NOTHING:
	case CURLE_SEND_ERROR:
	case CURLE_RECV_ERROR:
		/* TLS 1.3 refuses a client's certificate only after the handshake. */
		return strstr(detail, "alert") != NULL ? PAC_ETCD_TLS : PAC_ETCD_CLOSED;
	default:
		return PAC_ETCD_UNREACHABLE;
	}
}

enum pac_etcd_fault
pac_etcd_fault_of_refusal(const struct json_object *status, const char *text)
{
	for (size_t i = 0; i < PAC_COUNTOF(g_refusals); i++) {
		if (strstr(text, g_refusals[i].text) != NULL) {
			return g_refusals[i].fault;
		}
	}
	return status != NULL ? PAC_ETCD_NO_QUORUM : PAC_ETCD_NOT_ETCD;
}

bool
pac_etcd_fault_passes(enum pac_etcd_fault fault)
{
	return fault == PAC_ETCD_SILENT || fault == PAC_ETCD_NO_QUORUM || fault == PAC_ETCD_TOKEN;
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

/* label ends the first line of what the file should hold. Returns what is wrong, or NULL. */
static const char *
pem_find_problem(const char *text, const char *label)
{
	if (strstr(text, "-----BEGIN ") == NULL) {
		return "is not in PEM form: convert it with openssl, or decode it if it is base64";
	}
	if (strstr(text, label) == NULL) {
		return "holds the wrong kind of thing: ca and cert take certificates, and key "
		       "takes a private key";
	}
	if (strstr(text, "ENCRYPTED") != NULL) {
		return "has a passphrase: make a copy without one, with 'openssl pkey'";
	}
	return NULL;
}

/* libcurl says only that it cannot use a file. Returns 0 if nothing is seen to be wrong. */
static int
tls_file_explain(const char *path, const char *option, const char *label, struct pac_error *err)
{
	char *text = path != NULL ? pac_secret_alloc(PEM_FILE_MAX) : NULL;
	struct pac_error cause = {};
	const char *problem;

	if (text == NULL) {
		return 0;
	}
	if (pac_secret_file_read(path, "TLS file", text, PEM_FILE_MAX - 1, &cause) >= 0 &&
	    (problem = pem_find_problem(text, label)) != NULL) {
		pac_error_set(&cause, PAC_E_INVALID, "the TLS file '%s' %s", path, problem);
	}
	pac_secret_free(text, PEM_FILE_MAX);
	if (cause.code == 0) {
		return 0;
	}
	return pac_error_set(err, PAC_E_ANCHOR_DOWN, "The anchor's %s is unusable: %s.", option,
			     cause.message);
}

int
pac_etcd_fault_report(const struct pac_etcd_attempt *attempt, const struct pac_etcd_uri *uri,
		      struct pac_error *err)
{
	char detail[CURL_ERROR_SIZE];

	assert(attempt->fault != PAC_ETCD_ANSWERED && attempt->fault != PAC_ETCD_PASSWORD_FILE);
	if (attempt->fault == PAC_ETCD_TLS_FILES &&
	    (tls_file_explain(uri->ca, "ca", "CERTIFICATE-----", err) != 0 ||
	     tls_file_explain(uri->cert, "cert", "CERTIFICATE-----", err) != 0 ||
	     tls_file_explain(uri->cert_key, "key", "PRIVATE KEY-----", err) != 0)) {
		return err->code;
	}
	if (attempt->fault == PAC_ETCD_PASSWORD) {
		return pac_error_set(
			err, PAC_E_ANCHOR_DOWN,
			"The anchor's etcd cluster refuses the login: the password in '%s' is "
			"wrong, or there is no user '%s'. Put that user's password alone in the "
			"file, or set it with 'etcdctl user passwd'.",
			uri->password_file, uri->user);
	}
	return pac_error_set(err, PAC_E_ANCHOR_DOWN, "The anchor's etcd cluster %s (%s: %s). %s.",
			     g_faults[attempt->fault].cause, attempt->endpoint,
			     pac_etcd_printable(detail, sizeof(detail), attempt->detail),
			     g_faults[attempt->fault].remedy);
}
