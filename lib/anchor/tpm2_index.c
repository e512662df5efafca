/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/tpm2_index.h"
#include "crypto/key.h"
#include "util/util.h"

#define PASSWORD_LABEL "bdev_pac tpm2 index"

_Static_assert(PAC_ANCHOR_SECRET_SIZE == PAC_KEY_SIZE, "the secret is used as a key");

/*
 * Without NO_DA, each loss of power would count as a wrong password, and lead to a lockout. With
 * ORDERLY, it would lose writes. The policy is TPM2_PolicyCommandCode(TPM_CC_NV_Read).
 */
static const TPMS_NV_PUBLIC g_public = {
	.nameAlg = TPM2_ALG_SHA256,
	.attributes = TPMA_NV_AUTHWRITE | TPMA_NV_WRITEALL | TPMA_NV_AUTHREAD | TPMA_NV_POLICYREAD |
		      TPMA_NV_OWNERREAD | TPMA_NV_NO_DA,
	.authPolicy = { TPM2_SHA256_DIGEST_SIZE,
			"\x47\xce\x30\x32\xd8\xba\xd1\xf3\x08\x9c\xb0\xc0\x90\x88\xde\x43"
			"\x50\x14\x91\xd4\x60\x40\x2b\x90\xcd\x1b\x7f\xc0\xb6\x8c\xa9\x2f" },
	.dataSize = PAC_ANCHOR_SIZE,
};

static enum pac_tpm2_state
index_classify(const TPMS_NV_PUBLIC *public)
{
	if (public->nameAlg != g_public.nameAlg || public->dataSize != g_public.dataSize ||
	    (public->attributes & ~TPMA_NV_WRITTEN) != g_public.attributes ||
	    public->authPolicy.size != g_public.authPolicy.size ||
	    memcmp(public->authPolicy.buffer, g_public.authPolicy.buffer,
		   g_public.authPolicy.size) != 0) {
		return PAC_TPM2_FOREIGN;
	}
	return (public->attributes & TPMA_NV_WRITTEN) != 0 ? PAC_TPM2_WRITTEN : PAC_TPM2_BLANK;
}

/* A TPM also denies having the indexes of a hierarchy that is disabled. */
static int
index_confirm_absent(struct pac_tpm2_link *link)
{
	uint32_t enabled;
	int rc = pac_tpm2_link_get_property(link, TPM2_PT_STARTUP_CLEAR, &enabled);

	if (rc == 0 && (enabled & TPMA_STARTUP_CLEAR_SHENABLE) == 0) {
		return pac_tpm2_link_check(link, "find", TPM2_RC_HIERARCHY);
	}
	return rc;
}

int
pac_tpm2_index_find(struct pac_tpm2_index *index, struct pac_tpm2_link *link)
{
	TPM2B_NV_PUBLIC *public;
	TSS2_RC rc;

	*index = (struct pac_tpm2_index){ .link = link, .state = PAC_TPM2_ABSENT };
	rc = Esys_TR_FromTPMPublic(link->esys, link->uri->index, PAC_TPM2_NO_SESSION,
				   &index->handle);
	if (rc == (TPM2_RC_HANDLE | TPM2_RC_1)) {
		return index_confirm_absent(link);
	}
	rc = rc	   ?:
		     Esys_NV_ReadPublic(link->esys, index->handle, PAC_TPM2_NO_SESSION, &public,
					NULL);
	if (rc == TSS2_RC_SUCCESS) {
		index->state = index_classify(&public->nvPublic);
		Esys_Free(public);
	}
	return pac_tpm2_link_check(link, "find", rc);
}

static TSS2_RC
index_read(struct pac_tpm2_index *index, uint8_t record[PAC_ANCHOR_SIZE])
{
	TPM2B_MAX_NV_BUFFER *data;
	TSS2_RC rc = Esys_NV_Read(index->link->esys, index->handle, index->handle,
				  PAC_TPM2_SESSION(index->link), PAC_ANCHOR_SIZE, 0, &data);

	if (rc == TSS2_RC_SUCCESS) {
		memcpy(record, data->buffer, PAC_ANCHOR_SIZE);
		rc = data->size == PAC_ANCHOR_SIZE ? rc : TSS2_ESYS_RC_MALFORMED_RESPONSE;
		Esys_Free(data);
	}
	return rc;
}

int
pac_tpm2_index_read(struct pac_tpm2_index *index, uint8_t record[PAC_ANCHOR_SIZE])
{
	struct pac_tpm2_link *link = index->link;
	TSS2_RC rc;

	if (pac_tpm2_link_start_session(link, PAC_TPM2_SESSION_POLICY) != 0) {
		return link->err->code;
	}
	rc = Esys_PolicyCommandCode(link->esys, link->session, PAC_TPM2_NO_SESSION,
				    TPM2_CC_NV_Read);
	return pac_tpm2_link_check(link, "read", rc ?: index_read(index, record));
}

/* tpm2-tss does not wipe its copies of a password, so it never gets the secret itself. */
static TSS2_RC
index_derive_password(const uint8_t secret[PAC_ANCHOR_SECRET_SIZE], TPM2B_AUTH *password)
{
	password->size = PAC_KEY_SIZE;
	return pac_key_derive(secret, NULL, 0, PASSWORD_LABEL, 0, password->buffer) == 0 ?
		       TSS2_RC_SUCCESS :
		       TSS2_ESYS_RC_MEMORY;
}

int
pac_tpm2_index_read_verified(struct pac_tpm2_index *index,
			     const uint8_t secret[PAC_ANCHOR_SECRET_SIZE],
			     uint8_t record[PAC_ANCHOR_SIZE])
{
	struct pac_tpm2_link *link = index->link;
	TPM2B_AUTH password = {};
	TSS2_RC rc;

	if (pac_tpm2_link_start_session(link, PAC_TPM2_SESSION_HMAC) != 0) {
		return link->err->code;
	}
	rc = index_derive_password(secret, &password);
	rc = rc ?: Esys_TR_SetAuth(link->esys, index->handle, &password);
	pac_wipe(&password, sizeof(password));
	rc = rc ?: index_read(index, record);
	if (rc == (TPM2_RC_BAD_AUTH | TPM2_RC_S | TPM2_RC_1)) {
		return PAC_E_ANCHOR_FOREIGN;
	}
	return pac_tpm2_link_check(link, "read", rc);
}

int
pac_tpm2_index_write(struct pac_tpm2_index *index, const uint8_t record[PAC_ANCHOR_SIZE])
{
	struct pac_tpm2_link *link = index->link;
	TPM2B_MAX_NV_BUFFER data = { .size = PAC_ANCHOR_SIZE };

	memcpy(data.buffer, record, PAC_ANCHOR_SIZE);
	return pac_tpm2_link_check(link, "write",
				   Esys_NV_Write(link->esys, index->handle, index->handle,
						 PAC_TPM2_SESSION(link), &data, 0));
}

static int
index_become_owner(struct pac_tpm2_link *link)
{
	TPM2B_AUTH password = {};
	int rc = pac_tpm2_uri_read_owner_auth(link->uri, &password, link->err);

	rc = rc	   ?:
		     pac_tpm2_link_check(link, "authorise",
					 Esys_TR_SetAuth(link->esys, ESYS_TR_RH_OWNER, &password));
	pac_wipe(&password, sizeof(password));
	return rc ?: pac_tpm2_link_start_session(link, PAC_TPM2_SESSION_SALTED);
}

int
pac_tpm2_index_undefine(struct pac_tpm2_index *index)
{
	struct pac_tpm2_link *link = index->link;
	int rc = index_become_owner(link);

	assert(index->state != PAC_TPM2_FOREIGN);
	if (rc != 0 || index->state == PAC_TPM2_ABSENT) {
		return rc;
	}
	return pac_tpm2_link_check(link, "remove",
				   Esys_NV_UndefineSpace(link->esys, ESYS_TR_RH_OWNER,
							 index->handle, PAC_TPM2_SESSION(link)));
}

int
pac_tpm2_index_define(struct pac_tpm2_index *index, const uint8_t secret[PAC_ANCHOR_SECRET_SIZE])
{
	struct pac_tpm2_link *link = index->link;
	TPM2B_NV_PUBLIC public = { .nvPublic = g_public };
	TPM2B_AUTH password = {};
	TSS2_RC rc;

	if (pac_tpm2_index_undefine(index) != 0) {
		return link->err->code;
	}
	public.nvPublic.nvIndex = link->uri->index;
	rc = index_derive_password(secret, &password);
	/* This is the one time that the password travels, so the session encrypts it. */
	rc = rc	   ?:
		     Esys_TRSess_SetAttributes(link->esys, link->session, TPMA_SESSION_DECRYPT,
					       TPMA_SESSION_DECRYPT);
	rc = rc	   ?:
		     Esys_NV_DefineSpace(link->esys, ESYS_TR_RH_OWNER, PAC_TPM2_SESSION(link),
					 &password, &public, &index->handle);
	pac_wipe(&password, sizeof(password));
	return pac_tpm2_link_check(link, "define", rc);
}
