/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Named switches that each break one safety rule, to show that the simulator notices.
 * test/sim/rules.tsv states the rule behind each name. Only pac_sim_mutants compiles the wrong
 * code. Every other build sees the right code alone.
 *
 *   PAC_MUTATE(name, right, wrong)   the expression right; the mutant evaluates wrong
 *   PAC_OMIT(name, statement)        the statement, which the mutant leaves out
 *   PAC_INJECT(name, statement)      nothing; the mutant runs the statement
 */

#ifndef PAC_MUTANT_H
#define PAC_MUTANT_H

#include <stdbool.h>

/* The linker gathers one of these for each use in the section pac_mutants. */
struct pac_mutant {
	const char *name;
	bool on;
} __attribute__((aligned(16)));

#ifdef PAC_MUTANTS

#define PAC_MUTANT_IS_ON(text)                                                            \
	({                                                                                \
		static struct pac_mutant site                                             \
			__attribute__((section("pac_mutants"), used)) = { .name = text }; \
		site.on;                                                                  \
	})

#define PAC_MUTATE(name, right, wrong) (PAC_MUTANT_IS_ON(name) ? (wrong) : (right))
#define PAC_OMIT(name, ...)                    \
	do {                                   \
		if (!PAC_MUTANT_IS_ON(name)) { \
			__VA_ARGS__;           \
		}                              \
	} while (0)
#define PAC_INJECT(name, ...)                 \
	do {                                  \
		if (PAC_MUTANT_IS_ON(name)) { \
			__VA_ARGS__;          \
		}                             \
	} while (0)

#else

#define PAC_MUTATE(name, right, wrong) (right)
#define PAC_OMIT(name, ...)	       __VA_ARGS__
#define PAC_INJECT(name, ...)	       ((void)0)

#endif

#endif
