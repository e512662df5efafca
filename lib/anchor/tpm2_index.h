/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The NV index that holds a record. Anyone who can reach the TPM may read it. Only its password,
 * which comes from the volume's secret, writes it. The TPM's owner defines it, removes it or
 * replaces its password, but cannot learn a password, and so cannot put one back.
 *
 * The functions return 0, or a code that they have also put in link->err.
 */

#ifndef PAC_TPM2_INDEX_H
#define PAC_TPM2_INDEX_H

#include "anchor/call.h"
#include "anchor/tpm2_link.h"

enum pac_tpm2_state {
	PAC_TPM2_ABSENT,
	/* Ours, but its first write never came. */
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
 * Each of these three lets the next two act with the secret. Those fail with PAC_E_ANCHOR_FOREIGN
 * if the index has another.
 */
int pac_tpm2_index_use_secret(struct pac_tpm2_index *index,
			      const uint8_t secret[PAC_ANCHOR_SECRET_SIZE]);
int pac_tpm2_index_define(struct pac_tpm2_index *index,
			  const uint8_t secret[PAC_ANCHOR_SECRET_SIZE]);
int pac_tpm2_index_change_secret(struct pac_tpm2_index *index,
				 const uint8_t secret[PAC_ANCHOR_SECRET_SIZE]);

/* Read, with proof that the answer is fresh and comes from an index that has the secret. */
int pac_tpm2_index_read_verified(struct pac_tpm2_index *index, uint8_t record[PAC_ANCHOR_SIZE]);
int pac_tpm2_index_write(struct pac_tpm2_index *index, const uint8_t record[PAC_ANCHOR_SIZE]);

int pac_tpm2_index_undefine(struct pac_tpm2_index *index);

#endif
