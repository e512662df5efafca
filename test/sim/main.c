/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Run seeds, in one process or several, and say what they covered. */

#include "scenario.h"

#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MAX_JOBS	 1024
#define PROGRESS_SECONDS 30
/* With --coverage, a run may take this many times its crash points to meet the rarest events. */
#define COVERAGE_FACTOR 10

/* Not on the heap, so that a fault which has corrupted that can still be reported. */
static char g_output[BUFSIZ];

struct plan {
	uint64_t seed;
	uint64_t crashes;
	uint64_t seconds;
	uint64_t jobs;
	bool coverage;
};

/* Shared by the jobs. Each takes every jobs-th seed, and a share of the crash points. */
struct results {
	bool stop;
	struct sim_counts counts[MAX_JOBS];
};

static void
usage(FILE *out)
{
	fprintf(out,
		"usage: %s [--seed N] [--crashes N] [--seconds N] [--jobs N] [--coverage] "
		"[--trace] [--mutant NAME]\n"
		"  --seed N     the first seed (1); the only one, without --crashes or --seconds\n"
		"  --crashes N  stop after N crash points\n"
		"  --seconds N  stop after N seconds\n"
		"  --jobs N     run N processes (1)\n"
		"  --coverage   go on until every kind of event has happened, or else fail\n"
		"  --trace      print every event\n"
		"  --mutant NAME  break a rule of rules.tsv; only pac_sim_mutants has them\n",
		g_sim.program);
}

static uint64_t
parse_number(const char *name, uint64_t min, uint64_t max)
{
	uint64_t value;
	char *end;

	errno = 0;
	value = strtoull(optarg, &end, 10);
	if (*optarg < '0' || *optarg > '9' || *end != '\0' || errno != 0 || value < min ||
	    value > max) {
		fprintf(stderr, "--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'\n",
			name, min, max, optarg);
		exit(2);
	}
	return value;
}

/* A rule may have several switches. A build without mutants has none. */
static void
mutant_switch_on(const char *name)
{
	extern struct pac_mutant __start_pac_mutants[] __attribute__((weak));
	extern struct pac_mutant __stop_pac_mutants[] __attribute__((weak));
	/* For the command that replays a failure. */
	static char program[512];
	bool found = false;

	for (struct pac_mutant *site = __start_pac_mutants; site != __stop_pac_mutants; site++) {
		if (strcmp(site->name, name) == 0) {
			site->on = found = true;
		}
	}
	if (!found) {
		fprintf(stderr, "this build has no mutant named '%s'\n", name);
		exit(2);
	}
	snprintf(program, sizeof(program), "%s --mutant %s", g_sim.program, name);
	g_sim.program = program;
}

static struct plan
parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{ "seed", required_argument, NULL, 's' },
		{ "crashes", required_argument, NULL, 'c' },
		{ "seconds", required_argument, NULL, 'd' },
		{ "jobs", required_argument, NULL, 'j' },
		{ "coverage", no_argument, NULL, 'v' },
		{ "trace", no_argument, NULL, 't' },
		{ "mutant", required_argument, NULL, 'm' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL, 0, NULL, 0 },
	};
	struct plan plan = { .seed = 1, .jobs = 1 };
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		switch (option) {
		case 's':
			plan.seed = parse_number("seed", 0, UINT64_MAX);
			break;
		case 'c':
			plan.crashes = parse_number("crashes", 1, INT64_MAX);
			break;
		case 'd':
			plan.seconds = parse_number("seconds", 1, UINT32_MAX);
			break;
		case 'j':
			plan.jobs = parse_number("jobs", 1, MAX_JOBS);
			break;
		case 'v':
			plan.coverage = true;
			break;
		case 't':
			g_sim.trace = true;
			break;
		case 'm':
			mutant_switch_on(optarg);
			break;
		default:
			usage(option == 'h' ? stdout : stderr);
			exit(option == 'h' ? 0 : 2);
		}
	}
	if (optind < argc) {
		usage(stderr);
		exit(2);
	}
	if (plan.crashes == 0 && plan.seconds == 0) {
		plan.jobs = 1;
	}
	return plan;
}

static double
wall_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static bool
is_covered(const struct sim_counts *counts)
{
	bool covered = true;

#define CHECK(name) covered &= counts->name != 0;
	SIM_COUNTERS(CHECK)
#undef CHECK
	return covered;
}

static bool
is_finished(const struct plan *plan, double elapsed)
{
	uint64_t share = PAC_DIV_UP(plan->crashes, plan->jobs);

	if (plan->crashes == 0 && plan->seconds == 0) {
		return true;
	}
	if (plan->coverage && !is_covered(&g_count)) {
		share *= COVERAGE_FACTOR;
	}
	return (share != 0 && g_count.crashes >= share) ||
	       (plan->seconds != 0 && elapsed >= plan->seconds);
}

static void
run_job(const struct plan *plan, uint64_t job, struct results *results)
{
	uint64_t seed = plan->seed + job;
	double start = wall_seconds();

	sim_catch_signals();
	do {
		scenario_run(seed);
		results->counts[job] = g_count;
		seed += plan->jobs;
	} while (!is_finished(plan, wall_seconds() - start) &&
		 !__atomic_load_n(&results->stop, __ATOMIC_RELAXED));
	alarm(0);
}

static void
print_progress(const struct plan *plan, const struct results *results)
{
	uint64_t crashes = 0;

	for (uint64_t job = 0; job < plan->jobs; job++) {
		crashes += results->counts[job].crashes;
	}
	printf("%" PRIu64 " crash points so far\n", crashes);
	fflush(stdout);
}

/* Returns how many failed. The others then stop after their current seed. */
static uint32_t
await_jobs(const struct plan *plan, struct results *results)
{
	double last_report = wall_seconds();
	uint32_t failed = 0;
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, WNOHANG)) >= 0) {
		if (pid == 0) {
			usleep(10000);
		} else if (status != 0) {
			if (WIFSIGNALED(status)) {
				printf("FAILED [signal] a job ended with: %s\n",
				       strsignal(WTERMSIG(status)));
			}
			__atomic_store_n(&results->stop, true, __ATOMIC_RELAXED);
			failed++;
		}
		if (wall_seconds() - last_report >= PROGRESS_SECONDS) {
			last_report += PROGRESS_SECONDS;
			print_progress(plan, results);
		}
	}
	return failed;
}

/* Each job is a process, so that a failure ends only that one. Returns how many failed. */
static uint32_t
run_jobs(const struct plan *plan, struct results *results)
{
	fflush(stdout);
	for (uint64_t job = 0; job < plan->jobs; job++) {
		pid_t pid = fork();

		if (pid == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			run_job(plan, job, results);
			exit(0);
		}
		if (pid < 0) {
			perror("fork");
			exit(2);
		}
	}
	return await_jobs(plan, results);
}

static void
print_counts(const struct sim_counts *total)
{
	uint32_t column = 0;

#define PRINT(name) printf("%20s %-10" PRIu64 "%s", #name, total->name, ++column % 3 ? "" : "\n");
	SIM_COUNTERS(PRINT)
#undef PRINT
	if (column % 3 != 0) {
		putchar('\n');
	}
}

int
main(int argc, char **argv)
{
	struct sim_counts total = { 0 };
	double start = wall_seconds();
	struct results *results;
	struct pac_error err;
	uint32_t failed = 0;
	struct plan plan;

	setvbuf(stdout, g_output, _IOLBF, sizeof(g_output));
	g_sim.program = argv[0];
	plan = parse_arguments(argc, argv);
	results = mmap(NULL, sizeof(*results), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	if (results == MAP_FAILED || pac_gcm_init(&err) != 0) {
		fprintf(stderr, "%s\n", results == MAP_FAILED ? strerror(errno) : err.message);
		return 2;
	}
	/* Every boot frees its memory and asks for it again. Keep it from the kernel. */
	mallopt(M_MMAP_THRESHOLD, 32 << 20);
	mallopt(M_TRIM_THRESHOLD, 1 << 30);

	if (plan.crashes == 0 && plan.seconds == 0) {
		/* In this process, for the sake of a debugger. */
		run_job(&plan, 0, results);
	} else {
		failed = run_jobs(&plan, results);
	}
	for (uint64_t job = 0; job < plan.jobs; job++) {
#define ADD(name) total.name += results->counts[job].name;
		SIM_COUNTERS(ADD)
#undef ADD
	}
	if (failed == 0) {
		print_counts(&total);
	}
	if (failed == 0 && plan.coverage && !is_covered(&total)) {
		printf("FAILED [coverage] the kinds of event with a count of 0 never happened\n");
		failed++;
	}
	printf("%" PRIu64 " crash points in %" PRIu64 " seeds from %" PRIu64 ", in %.1f s\n",
	       total.crashes, total.seeds, plan.seed, wall_seconds() - start);
	printf("sim: %" PRIu64 " passed, %u failed\n", total.crashes, failed);
	return failed != 0;
}
