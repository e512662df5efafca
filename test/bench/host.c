/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "host.h"

#include "must.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

uint64_t
host_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * PAC_NS_PER_S + now.tv_nsec;
}

/* Nothing outlives the file, so a flush has nothing to do. */
static void
host_submit(void *ctx, struct pac_dev_io *io)
{
	struct host *host = ctx;

	if (io->type == PAC_DEV_READ || io->type == PAC_DEV_WRITE) {
		ssize_t done = (io->type == PAC_DEV_READ ? preadv : pwritev)(
			host->fd, io->iov, io->iovcnt, io->block * PAC_BLOCK_SIZE);

		/* Format looks at the end of the base, which lies far behind the file's. */
		if (io->type == PAC_DEV_READ && done == 0) {
			memset(io->iov->iov_base, 0, io->iov->iov_len);
		} else if (done != (ssize_t)io->count * PAC_BLOCK_SIZE) {
			errx(EXIT_FAILURE,
			     "the temporary file failed: %s. Set TMPDIR to a folder with "
			     "room for 1.1%% of the volume, or use --fill=trace",
			     strerror(done < 0 ? errno : ENOSPC));
		}
	}
	io->host_next = host->finished;
	host->finished = io;
}

static void
host_anchor(void *ctx, const struct pac_anchor_call *call)
{
	struct host *host = ctx;

	host->call = *call;
	host->call.error.code = call->type == PAC_ANCHOR_LOAD ? PAC_E_ANCHOR_MISSING : 0;
	host->anchor_called = true;
}

static uint64_t
host_now(void *ctx)
{
	(void)ctx;
	return host_now_ns();
}

static void
host_random(void *ctx, void *buf, size_t len)
{
	(void)ctx;
	if (getentropy(buf, len) != 0) {
		err(EXIT_FAILURE, "cannot get random bytes");
	}
}

static void *
host_dma_alloc(void *ctx, size_t size)
{
	(void)ctx;
	return aligned_alloc(PAC_BLOCK_SIZE, size);
}

static void
host_dma_free(void *ctx, void *buf)
{
	(void)ctx;
	free(buf);
}

static void
host_log(void *ctx, enum pac_log_level level, const char *message)
{
	(void)ctx;
	if (level == PAC_LOG_ERROR) {
		warnx("%s", message);
	}
}

static void
host_violation(void *ctx, const struct pac_violation *violation)
{
	(void)ctx;
	errx(EXIT_FAILURE, "the tree above block %" PRIu64 " fails verification", violation->block);
}

/* There are no channels. */
static const struct pac_host_ops g_ops = {
	.submit = host_submit,
	.anchor = host_anchor,
	.now = host_now,
	.random = host_random,
	.dma_alloc = host_dma_alloc,
	.dma_free = host_dma_free,
	.log = host_log,
	.violation = host_violation,
};

static void
host_complete(struct host *host)
{
	while (host->finished != NULL) {
		struct pac_dev_io *io = host->finished;

		host->finished = io->host_next;
		io->done(io, 0);
	}
}

static int
file_create(uint64_t blocks)
{
	const char *directory = getenv("TMPDIR") ?: P_tmpdir;
	char *path;
	int fd;

	if (asprintf(&path, "%s/pac_tree_bench.XXXXXX", directory) < 0 ||
	    (fd = mkstemp(path)) < 0 || unlink(path) != 0 ||
	    ftruncate(fd, blocks * PAC_BLOCK_SIZE) != 0) {
		err(EXIT_FAILURE, "cannot make a temporary file in %s (set TMPDIR)", directory);
	}
	free(path);
	return fd;
}

static void
host_opened(void *arg, const struct pac_error *error)
{
	struct host *host = arg;

	if (error != NULL) {
		errx(EXIT_FAILURE, "%s", error->message);
	}
	host->opened = true;
}

void
host_format(struct host *host, const struct pac_options *opts)
{
	const struct pac_host engine_host = {
		.ops = &g_ops,
		.ctx = host,
		.dev_blocks = { [PAC_DEV_DATA] = 2 * PAC_MAX_BLOCKS },
	};
	uint8_t key[PAC_KEY_SIZE];
	struct pac_layout layout;
	struct pac_error error;

	if (pac_options_check(opts, &error) != 0 ||
	    pac_layout_plan(&layout, opts, engine_host.dev_blocks, &error) != 0) {
		errx(EXIT_FAILURE, "%s", error.message);
	}
	/* No data is written, so the file ends where the physical blocks begin. */
	*host = (struct host){ .fd = file_create(layout.first_pblock) };
	host_random(host, key, sizeof(key));
	host->vol = pac_volume_create(&engine_host, opts, key, &error);
	if (host->vol == NULL) {
		errx(EXIT_FAILURE, "%s", error.message);
	}

	pac_volume_open(host->vol, host_opened, host);
	while (!host->opened) {
		host_complete(host);
		if (host->anchor_called) {
			host->anchor_called = false;
			pac_volume_anchor_done(host->vol, &host->call);
		}
		pac_volume_poll(host->vol);
	}
}

static void
tree_poll(struct host *host)
{
	host_complete(host);
	pac_tree_poll(&host->vol->tree);
}

/* An I/O error or a violation has ended the program before this. */
static void
leaf_fetched(struct pac_fetch *fetch, int status)
{
	assert(status == 0);
	PAC_OWNER(fetch, struct host, fetch)->fetched = true;
}

struct pac_frame *
host_leaf(struct host *host, uint64_t leaf)
{
	struct pac_tree *tree = &host->vol->tree;
	struct pac_frame *frame;

	do {
		tree_poll(host);
	} while (!pac_tree_can_change(&host->vol->tree, 1));

	if (pac_tree_leaf(tree, leaf) == NULL) {
		host->fetch = (struct pac_fetch){ .leaf = leaf, .done = leaf_fetched };
		host->fetched = false;
		pac_tree_fetch(tree, &host->fetch);
		while (!host->fetched) {
			tree_poll(host);
		}
	}
	frame = pac_tree_leaf(tree, leaf);
	/* As a reactor's lookup does. */
	pac_store(&frame->referenced, true);
	return frame;
}

void
host_save_and_forget(struct host *host)
{
	struct pac_volume *vol = host->vol;
	struct pac_cache cache;

	while (pac_tree_save(&vol->tree) != PAC_STEP_DONE) {
		host_complete(host);
	}
	if (!pac_tree_cache_init(&vol->tree, &vol->sb.layout, &cache,
				 vol->rt.opts.tuning.cache_mib)) {
		errx(EXIT_FAILURE, "out of memory: lower --cache-mib");
	}
	pac_tree_cache_exchange(&vol->tree, &cache);
	pac_cache_fini(&cache);
}

void
host_free(struct host *host)
{
	pac_volume_free(host->vol);
	close(host->fd);
}
