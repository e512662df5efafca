/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The CPU's features that decide which crypto kernels can run, and which run best. */

#ifndef PAC_CPU_H
#define PAC_CPU_H

#include <stdbool.h>

enum pac_cpu_feature {
	PAC_CPU_AESNI = 1 << 0, /* with PCLMULQDQ and SSE 4.2 */
	PAC_CPU_AVX2 = 1 << 1, /* with BMI2 */
	PAC_CPU_AVX512 = 1 << 2, /* F, BW, CD, DQ and VL */
	PAC_CPU_VAES = 1 << 3, /* with VPCLMULQDQ */
	PAC_CPU_SHANI = 1 << 4,
};

/* Whether the CPU has all of these features, and the operating system has enabled them. */
bool pac_cpu_has(unsigned int features);

#endif
