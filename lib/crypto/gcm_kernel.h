/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The kernels behind gcm.h, for tests and benchmarks that run each one. */

#ifndef PAC_GCM_KERNEL_H
#define PAC_GCM_KERNEL_H

#include "crypto/gcm.h"

#include <intel-ipsec-mb.h>

struct pac_gcm_direction {
	aes_gcm_enc_dec_t whole;
	aes_gcm_enc_dec_update_t update;
	aes_gcm_enc_dec_finalize_t finalize;
};

/* A kernel's functions for one key size. */
struct pac_gcm_calls {
	aes_gcm_pre_t expand;
	aes_gcm_init_t init;
	struct pac_gcm_direction enc;
	struct pac_gcm_direction dec;
};

/* A function is NULL if the IPsec-MB that was linked lacks it. */
struct pac_gcm_kernel {
	const char *name;
	unsigned int cpu_features;
	struct pac_gcm_calls calls[PAC_GCM_SIZES];
	struct {
		aes_gmac_init_t init;
		aes_gmac_update_t update;
		aes_gmac_finalize_t finalize;
	} mac;
};

#define PAC_GCM_KERNELS 5

/* The fastest comes first. */
extern const struct pac_gcm_kernel pac_gcm_kernels[PAC_GCM_KERNELS];

/* Whether the library has all of the kernel. */
bool pac_gcm_kernel_is_linked(const struct pac_gcm_kernel *kernel);

/* Whether the kernel, which this CPU must be able to run, passes the known-answer test. */
bool pac_gcm_kernel_is_correct(const struct pac_gcm_kernel *kernel);

/* Expand a key that will use this kernel, whichever one pac_gcm_init() chose. */
void pac_gcm_kernel_expand(const struct pac_gcm_kernel *kernel, struct pac_gcm_key *key,
			   const uint8_t raw[PAC_KEY_SIZE], enum pac_gcm_size size);

#endif
