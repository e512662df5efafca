/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * One conversation with a TPM: the connection, the host's locks, sessions, and what to tell an
 * operator when a command fails.
 *
 * A link lasts for one attempt at one call. So nothing goes stale when a TPM restarts, one that
 * serves a single client is free between calls, and there is nothing to wait for at the end.
 *
 * Functions that return an int give 0, or a code that they have also put in link->err.
 */

#ifndef PAC_TPM2_LINK_H
#define PAC_TPM2_LINK_H

#include "anchor/tpm2_uri.h"
#include "util/timeout.h"

#include <stdbool.h>
#include <tss2/tss2_esys.h>

/* The three sessions of a command that needs at most one. */
#define PAC_TPM2_SESSION(session) (session), ESYS_TR_NONE, ESYS_TR_NONE
#define PAC_TPM2_NO_SESSION	  ESYS_TR_NONE, ESYS_TR_NONE, ESYS_TR_NONE

#define PAC_TPM2_ID_SIZE 33

/* Belongs to the anchor's thread. */
struct pac_tpm2_link {
	const struct pac_tpm2_uri *uri;
	struct pac_error *err;
	/* Of the last command that failed, without the number of the handle or session to blame. */
	TSS2_RC failure;
	/* Hex digits that tell this TPM from others, until it is cleared. */
	char id[PAC_TPM2_ID_SIZE];
	/* Unless it is empty, the name of the only key to which a session's salt may be sent. */
	TPM2B_NAME salt_name;

	TSS2_TCTI_CONTEXT *tcti;
	ESYS_CONTEXT *esys;
	ESYS_TR session;
	ESYS_TR policy;
	int turn_fd;
};

enum pac_tpm2_session {
	/* Proves knowledge of a password that is too strong to guess, and checks the answers. */
	PAC_TPM2_SESSION_HMAC,
	/* The same under a key agreed with the TPM, which hides even a weak password. */
	PAC_TPM2_SESSION_SALTED,
	PAC_TPM2_SESSION_POLICY,
};

/* Connect, and learn the id. The link must be closed even if this fails. */
int pac_tpm2_link_open(struct pac_tpm2_link *link, const struct pac_tpm2_uri *uri,
		       struct pac_error *err);
void pac_tpm2_link_close(struct pac_tpm2_link *link);

/* Lock the index on this host until *fd is closed. Fails with PAC_E_IN_USE if it is locked. */
int pac_tpm2_link_lock_index(struct pac_tpm2_link *link, int *fd);

/*
 * Wait, while the patience lasts, for the other anchors on this host to finish with the
 * TPM, and keep them out until the link is closed. The functions below need that.
 */
int pac_tpm2_link_take_turn(struct pac_tpm2_link *link, struct pac_timeout *patience);

/* Replace link->session, or for a policy link->policy. */
TSS2_RC pac_tpm2_link_start_session(struct pac_tpm2_link *link, enum pac_tpm2_session kind);

/* Set what link->session does in the commands that follow, besides staying open. */
TSS2_RC pac_tpm2_link_use_session(struct pac_tpm2_link *link, TPMA_SESSION attributes);

/*
 * Set link->salt_name from an answer that only a TPM with this entity's password can give. The
 * name lasts until the TPM is reset. Replaces link->session.
 */
TSS2_RC pac_tpm2_link_learn_salt_name(struct pac_tpm2_link *link, ESYS_TR entity);

/* The value is 0 if the TPM lacks the property. */
int pac_tpm2_link_get_property(struct pac_tpm2_link *link, TPM2_PT property, uint32_t *value);

/* Pass on a command's success, or fail with PAC_E_ANCHOR_DOWN. The action is a verb. */
int pac_tpm2_link_check(struct pac_tpm2_link *link, const char *action, TSS2_RC rc);

/* Whether a retry may succeed: the cause is temporary, or ends when the link is closed. */
bool pac_tpm2_link_should_retry(const struct pac_tpm2_link *link);

#endif
