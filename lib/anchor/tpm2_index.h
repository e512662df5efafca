/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The NV index that holds a record. Anyone who can reach the TPM may read it. Only its password,
 * which comes from the volume's secret, writes it. The TPM's owner defines it, removes it or
 * replaces its password, but cannot learn a password, and so cannot put one back.
 *
 * Whoever controls the link can hold a command back, and deliver it for as long as its session
 * lives. So each command that changes an index follows a look at the index in the same session,
 * and demands that the session's audit is still exclusive. The TPM then refuses the command if it
 * has run any other since that look (TPM 2.0, part 1, "Exclusive Audit Session"). That makes a
 * read and a write one compare-and-swap, and every later read ends what was held back before it.
 *
 * The functions return 0, or a code that they have also put in link->err.
 */

#ifndef PAC_TPM2_INDEX_H
#define PAC_TPM2_INDEX_H

#include "anchor/call.h"
#include "anchor/tpm2_link.h"

enum pac_tpm2_state {
	PAC_TPM2_ABSENT,
	/* A bdev_pac index that has never been written. */
	PAC_TPM2_BLANK,
	PAC_TPM2_WRITTEN,
	/* Some other program's. */
	PAC_TPM2_FOREIGN,
};

/* Belongs to the anchor's thread, and lasts as long as its link. */
struct pac_tpm2_index {
	struct pac_tpm2_link *link;
	enum pac_tpm2_state state;
	ESYS_TR handle;
};

int pac_tpm2_index_find(struct pac_tpm2_index *index, struct pac_tpm2_link *link);

/* Read without the secret, and so without proof that the answer is the TPM's. */
int pac_tpm2_index_read(struct pac_tpm2_index *index, uint8_t record[PAC_ANCHOR_SIZE]);

/*
 * Call one of these two before the functions below, which need the secret. The functions below fail
 * with PAC_E_ANCHOR_FOREIGN if the index has a different secret.
 */
int pac_tpm2_index_use_secret(struct pac_tpm2_index *index,
			      const uint8_t secret[PAC_ANCHOR_SECRET_SIZE]);
int pac_tpm2_index_define(struct pac_tpm2_index *index,
			  const uint8_t secret[PAC_ANCHOR_SECRET_SIZE]);

/* Read, with proof that the answer is fresh and comes from an index that has the secret. */
int pac_tpm2_index_read_verified(struct pac_tpm2_index *index, uint8_t record[PAC_ANCHOR_SIZE]);

/* Unless the index is blank, this must directly follow a verified read. */
int pac_tpm2_index_write(struct pac_tpm2_index *index, const uint8_t record[PAC_ANCHOR_SIZE]);

/* Set link->salt_name, with the index's secret as the proof. Ends the session. */
int pac_tpm2_index_learn_salt_name(struct pac_tpm2_index *index);

/* Get the consent of the TPM's owner to one change of the secret. Changes nothing. */
int pac_tpm2_index_permit_change(struct pac_tpm2_index *index);

/* This needs that consent, and must directly follow a verified read. */
int pac_tpm2_index_change_secret(struct pac_tpm2_index *index,
				 const uint8_t secret[PAC_ANCHOR_SECRET_SIZE]);

/* Change the secret without knowing the present one. */
int pac_tpm2_index_take_over(struct pac_tpm2_index *index,
			     const uint8_t secret[PAC_ANCHOR_SECRET_SIZE]);

int pac_tpm2_index_undefine(struct pac_tpm2_index *index);

#endif
