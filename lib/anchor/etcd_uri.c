/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/etcd_uri.h"
#include "util/util.h"

#include <strings.h>

#define DIGITS	   "0123456789"
#define NAME_CHARS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"
#define IPV6_CHARS DIGITS "abcdefABCDEF:."

#define RELATIVE(option) "has a relative path as " option ": give the absolute path of the file"

/* Nothing that passes can change the meaning of the URL that it is put into. */
static bool
uri_is_endpoint(const char *text)
{
	bool ipv6 = text[0] == '[';
	size_t host = ipv6 ? strspn(text + 1, IPV6_CHARS) : strspn(text, NAME_CHARS);
	const char *separator = ipv6 ? "]:" : ":";
	const char *port = text + ipv6 + host;
	unsigned long number;

	if (host == 0 || strlen(text) > PAC_ETCD_ENDPOINT_MAX ||
	    strncmp(port, separator, strlen(separator)) != 0) {
		return false;
	}
	port += strlen(separator);
	number = strtoul(port, NULL, 10);
	return port[strspn(port, DIGITS)] == '\0' && number >= 1 && number <= UINT16_MAX;
}

/* These return what is wrong, or NULL. */
static const char *
uri_parse_endpoints(struct pac_etcd_uri *uri, char *rest)
{
	while (rest != NULL) {
		const char *endpoint = strsep(&rest, ",");

		if (strchr(endpoint, '@') != NULL) {
			return "takes no login before a member: add &user=NAME&password_file=/PATH";
		}
		if (!uri_is_endpoint(endpoint)) {
			return "needs each member as HOST:PORT, with an IPv6 address in brackets";
		}
		if (uri->endpoint_count == PAC_ETCD_ENDPOINTS_MAX) {
			return "names more than 16 members";
		}
		uri->endpoints[uri->endpoint_count++] = endpoint;
	}
	return NULL;
}

/* The options that the URI does not keep as text. */
struct options {
	const char *insecure;
	const char *history_s;
};

static const char *
uri_split_options(struct pac_etcd_uri *uri, struct options *options, char *rest)
{
	const struct {
		const char *name;
		const char **value;
		/* NULL unless the value is a path. */
		const char *if_relative;
	} known[] = {
		{ "ca", &uri->ca, RELATIVE("ca") },
		{ "cert", &uri->cert, RELATIVE("cert") },
		{ "key", &uri->cert_key, RELATIVE("key") },
		{ "password_file", &uri->password_file, RELATIVE("password_file") },
		{ "user", &uri->user, NULL },
		{ "insecure", &options->insecure, NULL },
		{ "history_s", &options->history_s, NULL },
	};

	while (rest != NULL) {
		char *value = strsep(&rest, "&");
		const char *name = strsep(&value, "=");
		size_t i = 0;

		if (strcasecmp(name, "password") == 0) {
			return "takes no password, which would end up in logs and configs: put it "
			       "in a file, and name that as password_file";
		}
		while (i < PAC_COUNTOF(known) && strcasecmp(name, known[i].name) != 0) {
			i++;
		}
		if (i == PAC_COUNTOF(known) || *known[i].value != NULL) {
			return "takes ca, cert, key, user, password_file, history_s and insecure, "
			       "once each";
		}
		*known[i].value = value != NULL ? value : "";
		if (known[i].if_relative != NULL && (*known[i].value)[0] != '/') {
			return known[i].if_relative;
		}
	}
	return NULL;
}

static const char *
uri_check_tls(const struct pac_etcd_uri *uri, const char *insecure)
{
	if (insecure != NULL) {
		return strcmp(insecure, "1") == 0 && uri->ca == NULL && uri->cert == NULL &&
				       uri->cert_key == NULL ?
			       NULL :
			       "takes either TLS files, or insecure=1 alone";
	}
	if (uri->ca == NULL) {
		return "needs ca, the authority that vouches for the members";
	}
	return (uri->cert == NULL) != (uri->cert_key == NULL) ? "needs cert and key together" :
								NULL;
}

static const char *
uri_parse_history(struct pac_etcd_uri *uri, const char *text)
{
	unsigned long seconds = text != NULL ? strtoul(text, NULL, 10) : PAC_ETCD_HISTORY_S;

	if (seconds < 1 || seconds > PAC_ETCD_HISTORY_MAX_S ||
	    (text != NULL && text[strspn(text, DIGITS)] != '\0')) {
		return "takes as history_s a number of seconds from 1 to 86400";
	}
	uri->history_s = seconds;
	return NULL;
}

static const char *
uri_parse_options(struct pac_etcd_uri *uri, char *rest)
{
	struct options options = {};
	const char *problem = uri_split_options(uri, &options, rest);

	if (problem == NULL && ((uri->user == NULL) != (uri->password_file == NULL) ||
				(uri->user != NULL && uri->user[0] == '\0'))) {
		return "needs user and password_file together";
	}
	return problem					    ?:
		       uri_check_tls(uri, options.insecure) ?:
		       uri_parse_history(uri, options.history_s);
}

static const char *
uri_parse(struct pac_etcd_uri *uri, const char *address)
{
	char *options = uri->text, *key, *endpoints;
	const char *problem;

	if (strlen(address) > PAC_ETCD_URI_MAX) {
		return "is longer than 4096 bytes";
	}
	if (strncmp(address, "//", 2) != 0) {
		return "needs two slashes after etcd:";
	}
	strcpy(uri->text, address + 2);
	key = strsep(&options, "?");
	endpoints = strsep(&key, "/");
	problem = uri_parse_endpoints(uri, endpoints);
	if (problem != NULL) {
		return problem;
	}
	if (key == NULL || key[0] == '\0' || strlen(key) > PAC_ETCD_KEY_MAX) {
		return "needs a key of 1 to 256 bytes";
	}
	uri->key = key;
	return uri_parse_options(uri, options);
}

int
pac_etcd_uri_parse(struct pac_etcd_uri *uri, const char *address, struct pac_error *err)
{
	const char *problem = uri_parse(uri, address);

	if (problem == NULL) {
		return 0;
	}
	/* The URI is not quoted, since a password may have been put in it by mistake. */
	return pac_error_set(err, PAC_E_INVALID,
			     "The etcd anchor %s. Write it as "
			     "etcd://HOST:PORT,HOST:PORT/KEY?ca=/PATH&cert=/PATH&key=/PATH, or end "
			     "it with ?insecure=1 for plain HTTP.",
			     problem);
}
