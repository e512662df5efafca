/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What an operator says about a TPM: INDEX?tcti=TCTI[&owner_auth=FILE], and that file. */

#ifndef PAC_TPM2_URI_H
#define PAC_TPM2_URI_H

#include "util/error.h"

#include <tss2/tss2_tpm2_types.h>

/* The strings point into text, so it cannot be copied. */
struct pac_tpm2_uri {
	TPM2_HANDLE index;
	const char *tcti;
	/* NULL if the owner has no password. */
	const char *owner_auth;
	/* Short enough that a message has room for the tcti and the remedy. */
	char text[400];
};

/* Returns 0 or PAC_E_INVALID. The URI must start out zeroed. */
int pac_tpm2_uri_parse(struct pac_tpm2_uri *uri, const char *address, struct pac_error *err);

/* Returns 0 or PAC_E_ANCHOR_DOWN. The caller wipes the password. */
int pac_tpm2_uri_read_owner_auth(const struct pac_tpm2_uri *uri, TPM2B_AUTH *password,
				 struct pac_error *err);

#endif
