/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/etcd_uri.h"
#include "util/util.h"

#include <strings.h>

#define DIGITS	   "0123456789"
#define NAME_CHARS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"
#define IPV6_CHARS DIGITS "abcdefABCDEF:."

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

static const char **
uri_find_file(struct pac_etcd_uri *uri, const char *name)
{
	if (strcasecmp(name, "ca") == 0) {
		return &uri->ca;
	}
	if (strcasecmp(name, "cert") == 0) {
		return &uri->cert;
	}
	return strcasecmp(name, "key") == 0 ? &uri->cert_key : NULL;
}

static const char *
uri_parse_options(struct pac_etcd_uri *uri, char *rest)
{
	if (rest != NULL && strcasecmp(rest, "insecure=1") == 0) {
		return NULL;
	}
	while (rest != NULL) {
		char *value = strsep(&rest, "&");
		const char **file = uri_find_file(uri, strsep(&value, "="));

		if (file == NULL || *file != NULL) {
			return "takes ca, cert and key, once each, or else insecure=1 alone";
		}
		if (value == NULL || value[0] != '/') {
			return "takes as ca, cert and key the absolute paths of PEM files";
		}
		*file = value;
	}
	if (uri->ca == NULL) {
		return "needs ca, the authority that vouches for the members";
	}
	return (uri->cert == NULL) != (uri->cert_key == NULL) ? "needs cert and key together" :
								NULL;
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
