/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* pac_tree_bench: replay a trace through the trees alone, with no data, cipher or journal. */

#include "report.h"

#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#define EXIT_USAGE 2
#define MAX_IOS	   1e9

static const char g_usage[] =
	"Usage: pac_tree_bench [OPTION]...\n"
	"Replay a trace through the Merkle trees alone, updating the root after each write.\n"
	"\n"
	"A recorded trace:\n"
	"  --trace FILE            fio's iolog, version 2 or 3, or a CSV in Alibaba's layout:\n"
	"                          device_id,opcode,offset,length,timestamp\n"
	"  --device ID             the device_id, or fio's file name, if there are several\n"
	"Or a generated one, of 32 KiB I/Os:\n"
	"  --workload NAME         zipf (default), uniform, sequential, or moving: hot sets\n"
	"                          A and B, a uniform load, and hot set C\n"
	"  --theta X               Zipf's exponent (2.5)\n"
	"  --ios N                 I/Os counted; for moving, in each of its loads (100000)\n"
	"  --read-percent X        (1)\n"
	"Either:\n"
	"  --size N[M|G|T]         the volume; a plain number is MiB (1G, or what a file needs)\n"
	"  --warmup N              I/Os replayed first, not counted (100000; 0 for a file)\n"
	"  --fill all|trace        which leaves are written beforehand (all, which takes\n"
	"                          1.1% of the volume's size in TMPDIR)\n"
	"  --trees LIST            of 2, 4, 8, 16, 32, 64, 128, dmt and h-opt (all of them)\n"
	"  --cache-mib N           (the volume's default)\n"
	"  --splay-probability X   (the volume's default)\n"
	"  --seed N                of the workload and the splays (1)\n"
	"  --json                  print totals as JSON, instead of tables\n";

static const struct option g_long_options[] = {
	{ "trace", required_argument, NULL, 'T' },
	{ "device", required_argument, NULL, 'd' },
	{ "workload", required_argument, NULL, 'w' },
	{ "theta", required_argument, NULL, 'z' },
	{ "ios", required_argument, NULL, 'n' },
	{ "read-percent", required_argument, NULL, 'r' },
	{ "size", required_argument, NULL, 's' },
	{ "warmup", required_argument, NULL, 'W' },
	{ "fill", required_argument, NULL, 'f' },
	{ "trees", required_argument, NULL, 't' },
	{ "cache-mib", required_argument, NULL, 'c' },
	{ "splay-probability", required_argument, NULL, 'p' },
	{ "seed", required_argument, NULL, 'S' },
	{ "json", no_argument, NULL, 'j' },
	{ "help", no_argument, NULL, 'h' },
	{},
};

/* The options that only a generated trace has a use for. */
#define GENERATOR_OPTIONS "wznr"

static const struct pac_choice g_workloads = { "--workload",
					       { "zipf", "uniform", "sequential", "moving" } };
static const struct pac_choice g_fills = { "--fill", { "trace", "all" } };

struct arguments {
	const char *path;
	const char *device;
	const char *generator_option;
	struct workload workload;
	struct subject_options options;
	uint64_t size;
	int64_t warmup_ios; /* -1 for the default */
	uint32_t trees;
	bool json;
};

static double
number_parse(const char *name, const char *text, double min, double max, bool whole)
{
	char *end;
	double value = strtod(text, &end);

	if (end == text || *end != '\0' || !(value >= min && value <= max) ||
	    (whole && value != floor(value))) {
		errx(EXIT_USAGE, "--%s is '%s', but must be a %snumber from %.15g to %.15g", name,
		     text, whole ? "whole " : "", min, max);
	}
	return value;
}

static int
choice_parse(const struct pac_choice *choice, const char *word)
{
	struct pac_error error;
	int value = pac_choice_parse(choice, word, &error);

	if (value < 0) {
		errx(EXIT_USAGE, "%s", error.message);
	}
	return value;
}

static uint64_t
size_parse(const char *text)
{
	static const char units[] = "MGT";
	char *end;
	uint64_t value = strtoull(text, &end, 10);
	const char *unit = *end == '\0' ? units : strchr(units, toupper((unsigned char)*end++));
	uint32_t shift = unit != NULL ? 20 + 10 * (unit - units) : 0;

	if (unit == NULL || (*end != '\0' && strcasecmp(end, "iB") != 0) || value == 0 ||
	    value > TRACE_MAX_BYTES >> shift) {
		errx(EXIT_USAGE,
		     "--size is '%s', but must be a whole number of M, G or T, from 1M to "
		     "%lluT",
		     text, (unsigned long long)(TRACE_MAX_BYTES >> 40));
	}
	return value << shift;
}

/* A balanced tree goes by its arity, or by the name that the report gives it. */
static uint32_t
tree_parse(const char *word)
{
	for (uint32_t tree = 0; tree < BENCH_TREES; tree++) {
		const char *name = bench_tree_names[tree];

		if (strcasecmp(word, name) == 0 ||
		    (tree < BENCH_DMT && strcmp(word, strchr(name, '-') + 1) == 0)) {
			return tree;
		}
	}
	errx(EXIT_USAGE, "--trees has '%s', but takes 2, 4, 8, 16, 32, 64, 128, dmt and h-opt",
	     word);
}

static void
option_parse(struct arguments *args, int letter, const char *name, char *text)
{
	switch (letter) {
	case 'T':
		args->path = text;
		break;
	case 'd':
		args->device = text;
		break;
	case 'w':
		args->workload.type = choice_parse(&g_workloads, text);
		break;
	case 'z':
		args->workload.theta = number_parse(name, text, 0, 10, false);
		break;
	case 'n':
		args->workload.ios = number_parse(name, text, 1, MAX_IOS, true);
		break;
	case 'r':
		args->workload.read_percent = number_parse(name, text, 0, 100, false);
		break;
	case 's':
		args->size = size_parse(text);
		break;
	case 'W':
		args->warmup_ios = number_parse(name, text, 0, MAX_IOS, true);
		break;
	case 'f':
		args->options.fill_all = choice_parse(&g_fills, text);
		break;
	case 't':
		for (args->trees = 0; text != NULL;) {
			args->trees |= 1u << tree_parse(strsep(&text, ","));
		}
		break;
	case 'c':
		args->options.cache_mib = number_parse(name, text, 1, 1048576, true);
		break;
	case 'p':
		args->options.splay_probability = number_parse(name, text, 0, 1, false);
		break;
	case 'S':
		args->workload.seed = args->options.seed =
			number_parse(name, text, 0, UINT32_MAX, true);
		break;
	case 'j':
		args->json = true;
		break;
	case 'h':
		fputs(g_usage, stdout);
		exit(EXIT_SUCCESS);
	default:
		errx(EXIT_USAGE, "--help lists the options");
	}
}

static void
arguments_parse(struct arguments *args, int argc, char **argv)
{
	struct pac_options defaults;
	int letter, index = 0;

	pac_options_init(&defaults);
	*args = (struct arguments){
		.workload = { .theta = 2.5, .ios = 100000, .read_percent = 1, .seed = 1 },
		.options = {
			.cache_mib = PAC_LEAST_DEFAULT_CACHE_MIB,
			.splay_probability = defaults.tuning.splay_probability,
			.seed = 1,
			.fill_all = true,
		},
		.warmup_ios = -1,
		.trees = pac_mask(0, BENCH_TREES),
	};
	while ((letter = getopt_long(argc, argv, "h", g_long_options, &index)) != -1) {
		option_parse(args, letter, g_long_options[index].name, optarg);
		if (strchr(GENERATOR_OPTIONS, letter) != NULL) {
			args->generator_option = g_long_options[index].name;
		}
	}

	if (optind < argc) {
		errx(EXIT_USAGE, "'%s' is not an option: name a trace with --trace", argv[optind]);
	}
	if (args->path != NULL && args->generator_option != NULL) {
		errx(EXIT_USAGE, "--%s is for a generated trace: leave out either it or --trace",
		     args->generator_option);
	}
	if (args->path == NULL && args->device != NULL) {
		errx(EXIT_USAGE, "--device needs --trace");
	}
}

static void
trace_make(struct trace *trace, const struct arguments *args, char *source, size_t source_size)
{
	const struct workload *workload = &args->workload;
	struct pac_error error;

	if (args->path != NULL) {
		*trace = (struct trace){ .size = args->size,
					 .warmup_ios = PAC_MAX(args->warmup_ios, 0) };
		if (trace_read(trace, args->path, args->device, &error) != 0) {
			errx(EXIT_FAILURE, "%s", error.message);
		}
		snprintf(source, source_size, "file");
		return;
	}

	*trace = (struct trace){
		.size = args->size ?: 1ULL << 30,
		.warmup_ios = args->warmup_ios < 0 ? 100000 : args->warmup_ios,
	};
	trace_generate(trace, workload);
	if (workload->type == WORKLOAD_ZIPF || workload->type == WORKLOAD_MOVING) {
		snprintf(source, source_size, "%s(%g)", g_workloads.words[workload->type],
			 workload->theta);
	} else {
		snprintf(source, source_size, "%s", g_workloads.words[workload->type]);
	}
}

int
main(int argc, char **argv)
{
	struct arguments args;
	struct trace trace;
	struct report report = { .trace = &trace, .options = &args.options };
	uint32_t tree;

	arguments_parse(&args, argc, argv);
	trace_make(&trace, &args, report.source, sizeof(report.source));

	report.trees = args.trees;
	PAC_FOREACH_BIT(tree, report.trees) {
		replay(&trace, &args.options, tree, &report.results[tree]);
	}
	(args.json ? report_json : report_text)(&report);
	trace_free(&trace);
	if (fflush(stdout) != 0) {
		err(EXIT_FAILURE, "cannot write the report");
	}
	return EXIT_SUCCESS;
}
