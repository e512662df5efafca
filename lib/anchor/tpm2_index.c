/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/tpm2_index.h"
#include "crypto/key.h"
#include "util/util.h"

#define PASSWORD_LABEL "bdev_pac tpm2 index"
#define ACTION_CHANGE  "change the password of"

/* What the session does in a look at the index, and in the change that follows it. */
#define SESSION_LOOK   (TPMA_SESSION_AUDIT | TPMA_SESSION_AUDITRESET)
#define SESSION_CHANGE (TPMA_SESSION_AUDIT | TPMA_SESSION_AUDITEXCLUSIVE)

_Static_assert(PAC_ANCHOR_SECRET_SIZE == PAC_KEY_SIZE, "the secret is used as a key");

/*
 * The digests of the two ways to meet the index's policy: PolicyCommandCode(NV_Read); and
 * PolicySecret(TPM_RH_OWNER), then PolicyCommandCode(NV_ChangeAuth).
 */
static const TPML_DIGEST g_branches = {
	.count = 2,
	.digests[0] = { TPM2_SHA256_DIGEST_SIZE,
			"\x47\xce\x30\x32\xd8\xba\xd1\xf3\x08\x9c\xb0\xc0\x90\x88\xde\x43"
			"\x50\x14\x91\xd4\x60\x40\x2b\x90\xcd\x1b\x7f\xc0\xb6\x8c\xa9\x2f" },
	.digests[1] = { TPM2_SHA256_DIGEST_SIZE,
			"\xe0\xf5\xc3\xb1\x71\x4f\x18\x55\xfd\x8e\x79\x52\x4a\x45\x41\x32"
			"\xfc\x15\x94\x35\x26\xa1\x83\x2f\xda\xda\x6f\x2e\x6e\xbf\xa4\x01" },
};

/*
 * Without NO_DA, each loss of power would count as a wrong password, and lead to a lockout. With
 * ORDERLY, it would lose writes. The policy is PolicyOR(g_branches).
 */
static const TPMS_NV_PUBLIC g_public = {
	.nameAlg = TPM2_ALG_SHA256,
	.attributes = TPMA_NV_AUTHWRITE | TPMA_NV_WRITEALL | TPMA_NV_AUTHREAD | TPMA_NV_POLICYREAD |
		      TPMA_NV_OWNERREAD | TPMA_NV_NO_DA,
	.authPolicy = { TPM2_SHA256_DIGEST_SIZE,
			"\x21\xed\x1f\x47\xe1\x12\x81\x09\xd4\xb5\xe5\x61\xf6\x16\x9e\x84"
			"\x49\xa8\x0a\xe2\xb0\xec\xcc\xa5\x46\x57\xc7\x96\x99\xe1\xde\x19" },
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
	if (rc == TSS2_RC_SUCCESS) {
		rc = Esys_NV_ReadPublic(link->esys, index->handle, PAC_TPM2_NO_SESSION, &public,
					NULL);
	}
	if (rc == TSS2_RC_SUCCESS) {
		index->state = index_classify(&public->nvPublic);
		Esys_Free(public);
	}
	return pac_tpm2_link_check(link, "find", rc);
}

static TSS2_RC
index_read(struct pac_tpm2_index *index, ESYS_TR session, uint8_t record[PAC_ANCHOR_SIZE])
{
	TPM2B_MAX_NV_BUFFER *data;
	TSS2_RC rc = Esys_NV_Read(index->link->esys, index->handle, index->handle,
				  PAC_TPM2_SESSION(session), PAC_ANCHOR_SIZE, 0, &data);

	if (rc == TSS2_RC_SUCCESS) {
		memcpy(record, data->buffer, PAC_ANCHOR_SIZE);
		rc = data->size == PAC_ANCHOR_SIZE ? rc : TSS2_ESYS_RC_MALFORMED_RESPONSE;
		Esys_Free(data);
	}
	return rc;
}

/* The steps that end either branch of the policy. */
static TSS2_RC
index_meet_policy(struct pac_tpm2_link *link, TPM2_CC command)
{
	TSS2_RC rc = Esys_PolicyCommandCode(link->esys, link->policy, PAC_TPM2_NO_SESSION, command);

	return rc ?: Esys_PolicyOR(link->esys, link->policy, PAC_TPM2_NO_SESSION, &g_branches);
}

int
pac_tpm2_index_read(struct pac_tpm2_index *index, uint8_t record[PAC_ANCHOR_SIZE])
{
	struct pac_tpm2_link *link = index->link;
	TSS2_RC rc = pac_tpm2_link_start_session(link, PAC_TPM2_SESSION_POLICY);

	rc = rc ?: index_meet_policy(link, TPM2_CC_NV_Read);
	rc = rc ?: index_read(index, link->policy, record);
	return pac_tpm2_link_check(link, "read", rc);
}

/* tpm2-tss does not wipe its copies of a password, so it never gets the secret itself. */
static TSS2_RC
index_derive_password(const struct pac_tpm2_index *index,
		      const uint8_t secret[PAC_ANCHOR_SECRET_SIZE], TPM2B_AUTH *password)
{
	int rc = pac_key_derive(secret, NULL, 0, PASSWORD_LABEL, index->link->uri->index,
				password->buffer);

	password->size = PAC_KEY_SIZE;
	return rc == 0 ? TSS2_RC_SUCCESS : TSS2_ESYS_RC_MEMORY;
}

int
pac_tpm2_index_use_secret(struct pac_tpm2_index *index,
			  const uint8_t secret[PAC_ANCHOR_SECRET_SIZE])
{
	struct pac_tpm2_link *link = index->link;
	/* A blank index cannot be read, so its first write needs index_look(). */
	enum pac_tpm2_session kind =
		index->state == PAC_TPM2_BLANK ? PAC_TPM2_SESSION_SALTED : PAC_TPM2_SESSION_HMAC;
	TPM2B_AUTH password = {};
	TSS2_RC rc = index_derive_password(index, secret, &password);

	rc = rc ?: Esys_TR_SetAuth(link->esys, index->handle, &password);
	pac_wipe(&password, sizeof(password));
	rc = rc ?: pac_tpm2_link_start_session(link, kind);
	return pac_tpm2_link_check(link, "reach", rc);
}

/* Check the result of a command that was authorised with the secret. */
static int
index_check_access(struct pac_tpm2_link *link, const char *action, TSS2_RC rc)
{
	if (rc != (TPM2_RC_BAD_AUTH | TPM2_RC_S | TPM2_RC_1)) {
		return pac_tpm2_link_check(link, action, rc);
	}
	return pac_error_set(
		link->err, PAC_E_ANCHOR_FOREIGN,
		"The NV index %#x of the TPM at %s does not accept this volume's secret: "
		"something else has set it up, and its record may be an old one. Find "
		"out what. To trust the base as it is, remove the index with tpm2_nvundefine and "
		"run pacctl adopt.",
		link->uri->index, link->uri->tcti);
}

int
pac_tpm2_index_read_verified(struct pac_tpm2_index *index, uint8_t record[PAC_ANCHOR_SIZE])
{
	struct pac_tpm2_link *link = index->link;
	TSS2_RC rc = pac_tpm2_link_use_session(link, SESSION_LOOK);

	return index_check_access(link, "read", rc ?: index_read(index, link->session, record));
}

/*
 * A look that needs no password. The session must be salted: a TPM ignores the demand for an
 * exclusive audit in a session's first command, so the answer has to prove that this one ran.
 */
static TSS2_RC
index_look(struct pac_tpm2_index *index)
{
	struct pac_tpm2_link *link = index->link;
	TSS2_RC rc = pac_tpm2_link_use_session(link, SESSION_LOOK);

	return rc    ?:
		       Esys_NV_ReadPublic(link->esys, index->handle,
					  PAC_TPM2_SESSION(link->session), NULL, NULL);
}

int
pac_tpm2_index_write(struct pac_tpm2_index *index, const uint8_t record[PAC_ANCHOR_SIZE])
{
	struct pac_tpm2_link *link = index->link;
	TPM2B_MAX_NV_BUFFER data = { .size = PAC_ANCHOR_SIZE };
	TSS2_RC rc = index->state == PAC_TPM2_BLANK ? index_look(index) : TSS2_RC_SUCCESS;

	memcpy(data.buffer, record, PAC_ANCHOR_SIZE);
	rc = rc ?: pac_tpm2_link_use_session(link, SESSION_CHANGE);
	if (rc == TSS2_RC_SUCCESS) {
		rc = Esys_NV_Write(link->esys, index->handle, index->handle,
				   PAC_TPM2_SESSION(link->session), &data, 0);
	}
	if (rc == TSS2_RC_SUCCESS) {
		index->state = PAC_TPM2_WRITTEN;
	}
	return index_check_access(link, "write", rc);
}

int
pac_tpm2_index_learn_salt_name(struct pac_tpm2_index *index)
{
	return pac_tpm2_link_check(index->link, "reach",
				   pac_tpm2_link_learn_salt_name(index->link, index->handle));
}

/* From here on, link->session can authorise for the TPM's owner. */
static int
index_become_owner(struct pac_tpm2_link *link)
{
	TPM2B_AUTH password = {};
	TSS2_RC rc;

	if (pac_tpm2_uri_read_owner_auth(link->uri, &password, link->err) != 0) {
		return link->err->code;
	}
	rc = Esys_TR_SetAuth(link->esys, ESYS_TR_RH_OWNER, &password);
	pac_wipe(&password, sizeof(password));
	rc = rc ?: pac_tpm2_link_start_session(link, PAC_TPM2_SESSION_SALTED);
	return pac_tpm2_link_check(link, "reach", rc);
}

static int
index_check_size(struct pac_tpm2_link *link)
{
	uint32_t limit;
	int rc = pac_tpm2_link_get_property(link, TPM2_PT_NV_BUFFER_MAX, &limit);

	if (rc != 0 || limit == 0 || limit >= PAC_ANCHOR_SIZE) {
		return rc;
	}
	return pac_error_set(
		link->err, PAC_E_UNSUPPORTED,
		"The TPM at %s writes at most %u bytes at once (TPM2_PT_NV_BUFFER_MAX), "
		"and a record of %d must not be torn. Use another TPM, or another kind "
		"of anchor.",
		link->uri->tcti, limit, PAC_ANCHOR_SIZE);
}

int
pac_tpm2_index_define(struct pac_tpm2_index *index, const uint8_t secret[PAC_ANCHOR_SECRET_SIZE])
{
	struct pac_tpm2_link *link = index->link;
	TPM2B_NV_PUBLIC public = { .nvPublic = g_public };
	TPM2B_AUTH password = {};
	TSS2_RC rc;

	if (index_check_size(link) != 0 || index_become_owner(link) != 0) {
		return link->err->code;
	}
	public.nvPublic.nvIndex = link->uri->index;
	rc = index_derive_password(index, secret, &password);
	/* The password is the first parameter, which this encrypts. */
	rc = rc ?: pac_tpm2_link_use_session(link, TPMA_SESSION_DECRYPT);
	if (rc == TSS2_RC_SUCCESS) {
		rc = Esys_NV_DefineSpace(link->esys, ESYS_TR_RH_OWNER,
					 PAC_TPM2_SESSION(link->session), &password, &public,
					 &index->handle);
	}
	if (rc == TSS2_RC_SUCCESS) {
		index->state = PAC_TPM2_BLANK;
	}
	pac_wipe(&password, sizeof(password));
	return pac_tpm2_link_check(link, "define", rc);
}

int
pac_tpm2_index_permit_change(struct pac_tpm2_index *index)
{
	struct pac_tpm2_link *link = index->link;
	TSS2_RC rc;

	if (index_become_owner(link) != 0) {
		return link->err->code;
	}
	rc = pac_tpm2_link_start_session(link, PAC_TPM2_SESSION_POLICY);
	if (rc == TSS2_RC_SUCCESS) {
		rc = Esys_PolicySecret(link->esys, ESYS_TR_RH_OWNER, link->policy,
				       PAC_TPM2_SESSION(link->session), NULL, NULL, NULL, 0, NULL,
				       NULL);
	}
	rc = rc ?: index_meet_policy(link, TPM2_CC_NV_ChangeAuth);
	return pac_tpm2_link_check(link, ACTION_CHANGE, rc);
}

/* To remove the index and define it again would lose its record to a power cut in between. */
int
pac_tpm2_index_change_secret(struct pac_tpm2_index *index,
			     const uint8_t secret[PAC_ANCHOR_SECRET_SIZE])
{
	struct pac_tpm2_link *link = index->link;
	TPM2B_AUTH password = {};
	TSS2_RC rc = index_derive_password(index, secret, &password);

	rc = rc ?: pac_tpm2_link_use_session(link, SESSION_CHANGE | TPMA_SESSION_DECRYPT);
	if (rc == TSS2_RC_SUCCESS) {
		rc = Esys_NV_ChangeAuth(link->esys, index->handle, link->policy, link->session,
					ESYS_TR_NONE, &password);
	}
	pac_wipe(&password, sizeof(password));
	return pac_tpm2_link_check(link, ACTION_CHANGE, rc);
}

int
pac_tpm2_index_take_over(struct pac_tpm2_index *index, const uint8_t secret[PAC_ANCHOR_SECRET_SIZE])
{
	int rc = pac_tpm2_index_permit_change(index);

	rc = rc ?: pac_tpm2_link_check(index->link, ACTION_CHANGE, index_look(index));
	return rc ?: pac_tpm2_index_change_secret(index, secret);
}

int
pac_tpm2_index_undefine(struct pac_tpm2_index *index)
{
	struct pac_tpm2_link *link = index->link;
	TSS2_RC rc;

	if (index_become_owner(link) != 0) {
		return link->err->code;
	}
	rc = index_look(index);
	rc = rc ?: pac_tpm2_link_use_session(link, SESSION_CHANGE);
	if (rc == TSS2_RC_SUCCESS) {
		rc = Esys_NV_UndefineSpace(link->esys, ESYS_TR_RH_OWNER, index->handle,
					   PAC_TPM2_SESSION(link->session));
	}
	return pac_tpm2_link_check(link, "remove", rc);
}
