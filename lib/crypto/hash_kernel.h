/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The two paths behind pac_hasher_run(), for tests and benchmarks that run each one. */

#ifndef PAC_HASH_KERNEL_H
#define PAC_HASH_KERNEL_H

#include "crypto/hash.h"

/* One job after another, through OpenSSL. */
void pac_hasher_run_serial(struct pac_hasher *hasher, struct pac_hash_request *jobs,
			   uint32_t count);

/* Each job in a vector lane of its own, through isa-l_crypto. */
void pac_hasher_run_lanes(struct pac_hasher *hasher, struct pac_hash_request *jobs, uint32_t count);

#endif
