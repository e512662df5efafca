/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "crypto/cpu.h"

#include <cpuid.h>
#include <pthread.h>

/* CPUID traps in a virtual machine, so it is asked once. */
static pthread_once_t g_probe_once = PTHREAD_ONCE_INIT;
static unsigned int g_features;

static void
cpu_probe(void)
{
	unsigned int eax, ebx = 0, ecx = 0, edx;

	__builtin_cpu_init();
	if (__builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul") &&
	    __builtin_cpu_supports("sse4.2")) {
		g_features |= PAC_CPU_AESNI;
	}
	if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
		g_features |= PAC_CPU_AVX2;
	}
	if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
	    __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
	    __builtin_cpu_supports("avx512vl")) {
		g_features |= PAC_CPU_AVX512;
	}

	/* clang's builtin has no name for these. */
	__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
	if ((ecx & bit_VAES) && (ecx & bit_VPCLMULQDQ)) {
		g_features |= PAC_CPU_VAES;
	}
	if (ebx & bit_SHA) {
		g_features |= PAC_CPU_SHANI;
	}
}

bool
pac_cpu_has(unsigned int features)
{
	pthread_once(&g_probe_once, cpu_probe);
	return (g_features & features) == features;
}
