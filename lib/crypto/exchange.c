/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "crypto/exchange.h"

#include <openssl/err.h>
#include <openssl/evp.h>

static int
shared_derive(EVP_PKEY *own, const struct pac_public_key *peer, uint8_t shared[PAC_KEY_SIZE])
{
	EVP_PKEY *other =
		EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, peer->bytes, sizeof(*peer));
	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(own, NULL);
	size_t length = PAC_KEY_SIZE;
	int rc = PAC_E_NO_MEMORY;

	if (other != NULL && context != NULL && EVP_PKEY_derive_init(context) == 1 &&
	    EVP_PKEY_derive_set_peer_ex(context, other, 0) == 1) {
		/* OpenSSL refuses the points that would make the secret all zeroes. */
		rc = EVP_PKEY_derive(context, shared, &length) == 1 ? 0 : PAC_E_WRONG_KEY;
	}
	EVP_PKEY_CTX_free(context);
	EVP_PKEY_free(other);
	return rc;
}

int
pac_key_exchange(const uint8_t secret[PAC_KEY_SIZE], struct pac_public_key *own,
		 const struct pac_public_key *peer, uint8_t shared[PAC_KEY_SIZE])
{
	EVP_PKEY *pair = EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, secret, PAC_KEY_SIZE);
	size_t length = sizeof(*own);
	int rc = PAC_E_NO_MEMORY;

	if (pair != NULL && EVP_PKEY_get_raw_public_key(pair, own->bytes, &length) == 1) {
		rc = peer != NULL ? shared_derive(pair, peer, shared) : 0;
	}
	EVP_PKEY_free(pair);
	/* SPDK's TLS sockets on this thread would take a leftover error for their own. */
	ERR_clear_error();
	return rc;
}
