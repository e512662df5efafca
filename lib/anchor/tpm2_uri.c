/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/tpm2_uri.h"
#include "anchor/password.h"
#include "util/util.h"

#include <ctype.h>
#include <fnmatch.h>

/* The indexes above are the TCG's, for endorsement certificates and the like. */
#define INDEX_FIRST 0x1000000
#define INDEX_LAST  0x1bfffff

/*
 * Any other name would have tpm2-tss load that library or run that command for whoever can make
 * an RPC. With no name it would settle for any simulator that it finds. And it writes a command
 * into whatever file is named as a device, a disk included.
 */
static const char *const g_tctis[] = {
	"device:/dev/tpm?(rm)+([0-9])",
	"@(swtpm|mssim):?*",
	"tabrmd?(:*)",
};

/* The URI is not quoted, since a password may have been put in it by mistake. */
static int
uri_refuse(struct pac_error *err, const char *problem)
{
	return pac_error_set(
		err, PAC_E_INVALID,
		"The tpm2: anchor %s. Write it as tpm2:0x1500020?tcti=device:/dev/tpmrm0, "
		"and add &owner_auth=/PATH if the TPM's owner has a password.",
		problem);
}

static bool
uri_parse_index(const char *text, TPM2_HANDLE *index)
{
	char *end;
	unsigned long value = strtoul(text, &end, 0);

	*index = value;
	return isdigit((unsigned char)text[0]) && *end == '\0' && value >= INDEX_FIRST &&
	       value <= INDEX_LAST;
}

static bool
uri_take_option(const char *option, const char *prefix, const char **value)
{
	if (*value != NULL || strncasecmp(option, prefix, strlen(prefix)) != 0) {
		return false;
	}
	*value = option + strlen(prefix);
	return true;
}

static bool
uri_tcti_is_known(const char *tcti)
{
	for (size_t i = 0; i < PAC_COUNTOF(g_tctis); i++) {
		if (fnmatch(g_tctis[i], tcti, FNM_EXTMATCH) == 0) {
			return true;
		}
	}
	return false;
}

int
pac_tpm2_uri_parse(struct pac_tpm2_uri *uri, const char *address, struct pac_error *err)
{
	char *rest = uri->text;

	if (strlen(address) >= sizeof(uri->text)) {
		return uri_refuse(err, "is too long");
	}
	strcpy(uri->text, address);
	if (!uri_parse_index(strsep(&rest, "?"), &uri->index)) {
		return uri_refuse(err, "needs an NV index from 0x1000000 to 0x1bfffff");
	}
	while (rest != NULL) {
		const char *option = strsep(&rest, "&");

		if (!uri_take_option(option, "tcti=", &uri->tcti) &&
		    !uri_take_option(option, "owner_auth=", &uri->owner_auth)) {
			return uri_refuse(err, "takes only tcti and owner_auth, once each");
		}
	}
	if (uri->tcti == NULL || !uri_tcti_is_known(uri->tcti)) {
		return uri_refuse(err, "needs a tcti: device:/dev/tpmrmN, device:/dev/tpmN, "
				       "swtpm:ADDRESS, mssim:ADDRESS or tabrmd");
	}
	if (uri->owner_auth != NULL && uri->owner_auth[0] != '/') {
		return uri_refuse(err,
				  "takes as owner_auth the absolute path of a file that holds "
				  "the password, never a relative path or the password itself");
	}
	return 0;
}

int
pac_tpm2_uri_read_owner_auth(const struct pac_tpm2_uri *uri, TPM2B_AUTH *password,
			     struct pac_error *err)
{
	int length = 0;

	if (uri->owner_auth != NULL) {
		length = pac_password_read(uri->owner_auth, "owner_auth", password->buffer,
					   sizeof(password->buffer), err);
	}
	password->size = PAC_MAX(length, 0);
	return PAC_MIN(length, 0);
}
