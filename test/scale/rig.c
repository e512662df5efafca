/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "rig.h"

#include <err.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define BASE_BLOCKS (2 * PAC_MAX_BLOCKS)
#define DEPTH	    64
#define BLOCK_WORDS (PAC_BLOCK_SIZE / 8)

#define TIMED(call)                           \
	do {                                  \
		uint64_t start_ = cpu_ns();   \
		call;                         \
		meter_add(cpu_ns() - start_); \
	} while (0)

struct queue {
	struct pac_msg *slots[2 * PAC_CHANNEL_MSGS];
	uint32_t head;
	uint32_t tail;
};

struct rig g_rig;

static struct {
	int fd;
	uint8_t key[PAC_KEY_SIZE];
	bool anchored;
	uint8_t record[PAC_ANCHOR_SIZE];
} g_store;

/* What a crash forgets. */
static struct {
	struct pac_dev_io *submitted;
	bool anchor_called;
	struct pac_anchor_call call;
	struct queue posts;
	struct queue replies;
	uint32_t awaited;
} g_host;

static uint64_t
cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * PAC_NS_PER_S + now.tv_nsec;
}

static void
meter_add(uint64_t ns)
{
	g_rig.meter.total_ns += ns;
	g_rig.meter.longest_ns = PAC_MAX(g_rig.meter.longest_ns, ns);
}

static void
queue_push(struct queue *queue, struct pac_msg *msg)
{
	queue->slots[queue->tail++ % PAC_COUNTOF(queue->slots)] = msg;
}

static struct pac_msg *
queue_pop(struct queue *queue)
{
	return queue->slots[queue->head++ % PAC_COUNTOF(queue->slots)];
}

static void
op_submit(void *ctx, struct pac_dev_io *io)
{
	(void)ctx;
	io->host_next = g_host.submitted;
	g_host.submitted = io;
}

static void
op_post(void *ctx, struct pac_msg *msg)
{
	(void)ctx;
	queue_push(&g_host.posts, msg);
}

static void
op_reply(void *ctx, struct pac_msg *msg)
{
	(void)ctx;
	queue_push(&g_host.replies, msg);
}

static void
op_anchor(void *ctx, const struct pac_anchor_call *call)
{
	(void)ctx;
	g_host.call = *call;
	g_host.call.error.code = 0;
	g_host.anchor_called = true;
	if (call->type == PAC_ANCHOR_LOAD) {
		memcpy(g_host.call.record, g_store.record, PAC_ANCHOR_SIZE);
		g_host.call.error.code = g_store.anchored ? 0 : PAC_E_ANCHOR_MISSING;
	} else if (call->type == PAC_ANCHOR_SWAP || call->type == PAC_ANCHOR_REMOVE) {
		memcpy(g_store.record, call->record, PAC_ANCHOR_SIZE);
		g_store.anchored = call->type == PAC_ANCHOR_SWAP;
	}
}

static uint64_t
op_now(void *ctx)
{
	(void)ctx;
	return pac_clock_ns();
}

static void
op_random(void *ctx, void *buf, size_t len)
{
	(void)ctx;
	if (getentropy(buf, len) != 0) {
		err(EXIT_FAILURE, "cannot get random bytes");
	}
}

static void *
op_dma_alloc(void *ctx, size_t size)
{
	(void)ctx;
	return aligned_alloc(PAC_BLOCK_SIZE, size);
}

static void
op_dma_free(void *ctx, void *buf)
{
	(void)ctx;
	free(buf);
}

static void
op_log(void *ctx, enum pac_log_level level, const char *message)
{
	(void)ctx;
	if (level == PAC_LOG_ERROR) {
		warnx("%s", message);
	}
}

static void
op_violation(void *ctx, const struct pac_violation *violation)
{
	(void)ctx;
	errx(EXIT_FAILURE, "block %" PRIu64 " fails verification", violation->block);
}

static uint64_t
op_memory_limit(void)
{
	return g_rig.memory_limit ?: UINT64_MAX;
}

static const struct pac_host_ops g_ops = {
	.submit = op_submit,
	.channel_submit = op_submit,
	.post = op_post,
	.reply = op_reply,
	.anchor = op_anchor,
	.now = op_now,
	.random = op_random,
	.dma_alloc = op_dma_alloc,
	.dma_free = op_dma_free,
	.log = op_log,
	.violation = op_violation,
};

static void
base_transfer(const struct pac_dev_io *io)
{
	if ((io->type == PAC_DEV_READ || io->type == PAC_DEV_WRITE) &&
	    (io->type == PAC_DEV_READ ? preadv : pwritev)(g_store.fd, io->iov, io->iovcnt,
							  io->block * PAC_BLOCK_SIZE) !=
		    (ssize_t)io->count * PAC_BLOCK_SIZE) {
		err(EXIT_FAILURE, "the base, which is in memory, has failed");
	}
}

/* What a reactor does in one go. What it starts is left for the next. */
static void
deliver_and_poll(struct pac_dev_io *io)
{
	for (struct pac_dev_io *next; io != NULL; io = next) {
		next = io->host_next;
		io->done(io, 0);
	}
	if (g_host.anchor_called) {
		const struct pac_anchor_call outcome = g_host.call;

		g_host.anchor_called = false;
		pac_volume_anchor_done(g_rig.vol, &outcome);
	}
	while (g_host.replies.head != g_host.replies.tail) {
		pac_channel_receive(queue_pop(&g_host.replies));
	}
	while (g_host.posts.head != g_host.posts.tail) {
		pac_volume_receive(g_rig.vol, queue_pop(&g_host.posts));
	}
	pac_volume_poll(g_rig.vol);
	g_rig.meter.polls++;
}

static void
turn(void)
{
	struct pac_dev_io *ios = g_host.submitted;
	uint64_t surveyed = g_rig.vol->space.surveyed;

	g_host.submitted = NULL;
	for (const struct pac_dev_io *io = ios; io != NULL; io = io->host_next) {
		base_transfer(io);
	}
	TIMED(deliver_and_poll(ios));
	g_rig.meter.surveys += g_rig.vol->space.surveyed != surveyed;
}

static void
request_done(void *arg, const struct pac_error *error)
{
	(void)arg;
	g_rig.error = error != NULL ? *error : (struct pac_error){ 0 };
	g_host.awaited--;
}

static int
request_await(void)
{
	for (g_host.awaited++; g_host.awaited > 0;) {
		turn();
	}
	return g_rig.error.code;
}

void
rig_init(void)
{
	memset(&g_rig, 0, sizeof(g_rig));
	memset(&g_store, 0, sizeof(g_store));
	pac_options_init(&g_rig.opts);
	op_random(NULL, g_store.key, PAC_KEY_SIZE);
	g_store.fd = memfd_create("base", MFD_CLOEXEC);
	if (g_store.fd < 0 || ftruncate(g_store.fd, BASE_BLOCKS * PAC_BLOCK_SIZE) != 0) {
		err(EXIT_FAILURE, "cannot make a sparse file in memory");
	}
}

void
rig_fini(void)
{
	rig_crash();
	close(g_store.fd);
}

void
rig_crash(void)
{
	if (g_rig.vol != NULL) {
		TIMED(pac_volume_free(g_rig.vol));
	}
	g_rig.vol = NULL;
	g_rig.channel = NULL;
	memset(&g_host, 0, sizeof(g_host));
}

static int
volume_start(const struct pac_options *opts)
{
	const struct pac_host host = {
		.ops = &g_ops,
		.dev_blocks = { [PAC_DEV_DATA] = BASE_BLOCKS },
		.memory_limit = op_memory_limit,
	};

	TIMED(g_rig.vol = pac_volume_create(&host, opts, g_store.key, &g_rig.error));
	if (g_rig.vol == NULL) {
		return g_rig.error.code;
	}
	pac_volume_open(g_rig.vol, request_done, NULL);
	if (request_await() != 0) {
		rig_crash();
		return g_rig.error.code;
	}
	TIMED(g_rig.channel = pac_channel_open(g_rig.vol, NULL));
	if (g_rig.channel == NULL) {
		errx(EXIT_FAILURE, "there is no memory for a channel");
	}
	return 0;
}

int
rig_format(uint64_t size_mib)
{
	struct pac_options opts = g_rig.opts;

	opts.format = true;
	opts.size_mib = size_mib;
	return volume_start(&opts);
}

int
rig_open(void)
{
	return volume_start(&g_rig.opts);
}

static int
volume_end(void (*end)(struct pac_volume *vol, pac_done_fn done, void *arg))
{
	pac_channel_close(g_rig.channel);
	end(g_rig.vol, request_done, NULL);
	request_await();
	rig_crash();
	return g_rig.error.code;
}

int
rig_close(void)
{
	return volume_end(pac_volume_close);
}

int
rig_destroy(void)
{
	return volume_end(pac_volume_destroy);
}

static int
volume_update_header(struct pac_header_update update)
{
	update.request.done = request_done;
	pac_volume_update_header(g_rig.vol, &update);
	return request_await();
}

int
rig_grow(uint64_t size_mib)
{
	return volume_update_header((struct pac_header_update){
		.size_mib = size_mib,
		.dev_blocks = { [PAC_DEV_DATA] = BASE_BLOCKS },
	});
}

int
rig_resize_cache(uint32_t cache_mib)
{
	struct pac_request req = { .done = request_done };
	struct pac_tuning tuning = g_rig.vol->rt.opts.tuning;

	tuning.cache_mib = cache_mib;
	pac_volume_reconfigure(g_rig.vol, &tuning, &req);
	return request_await();
}

int
rig_checkpoint(void)
{
	struct pac_request req = { .done = request_done };

	pac_volume_seal(g_rig.vol, &req);
	return request_await();
}

static int
task_outcome(const struct pac_task *task)
{
	g_rig.error = g_rig.vol->rt.health.last_error;
	return task->progress.state == PAC_TASK_FAILED ? PAC_E_IO : 0;
}

int
rig_scrub(bool compact)
{
	const struct pac_scrub_options opts = { .rate_mib = 1u << 20, .compact = compact };
	const struct pac_task *task = &g_rig.vol->scrub.task;
	int rc;

	TIMED(rc = pac_volume_scrub_start(g_rig.vol, &opts, &g_rig.error));
	while (rc == 0 && task->progress.state == PAC_TASK_RUNNING) {
		turn();
	}
	return rc ?: task_outcome(task);
}

int
rig_reencrypt(uint64_t slots)
{
	const struct pac_reencryption *reencryption = &g_rig.vol->reencryption;
	int rc = volume_update_header((struct pac_header_update){
		.kind = PAC_UPDATE_REKEY, .key = g_store.key, .reencrypt = true });

	while (rc == 0 && reencryption->task.progress.state == PAC_TASK_RUNNING &&
	       !(reencryption->wiper->area == PAC_WIPE_SLOTS &&
		 reencryption->wiper->first >= slots)) {
		turn();
	}
	return rc ?: task_outcome(&reencryption->task);
}

static void
io_done(struct pac_io *io, int status)
{
	if (status != 0) {
		errx(EXIT_FAILURE, "I/O at byte %" PRIu64 " has failed: %s", io->offset,
		     strerror(-status));
	}
	g_host.awaited--;
}

static void
ios_run(struct pac_io *ios, uint32_t count)
{
	g_host.awaited = count;
	for (struct pac_io *io = ios; io < ios + count; io++) {
		io->done = io_done;
		if (pac_channel_submit(g_rig.channel, io) != 0) {
			io_done(io, -EINVAL);
		}
	}
	while (g_host.awaited > 0) {
		turn();
	}
}

/* A leaf's blocks are neighbours, and are written far apart in time, so they need compaction. */
static uint64_t
scatter_block(const struct rig_scatter *scatter, uint64_t index)
{
	uint64_t stride = scatter->span / PAC_LEAF_ENTRIES / scatter->leaves;

	return index % scatter->leaves * stride * PAC_LEAF_ENTRIES + index / scatter->leaves;
}

static void
content_make(uint64_t words[BLOCK_WORDS], uint64_t offset, uint64_t version)
{
	for (uint32_t i = 0; i < BLOCK_WORDS; i++) {
		words[i] = version * (offset + i + 1);
	}
}

/* Returns whether the buffers have the version's bytes afterwards. */
static bool
scatter_run(const struct rig_scatter *scatter, enum pac_io_type type, uint64_t version)
{
	static uint64_t buffers[DEPTH][BLOCK_WORDS];
	uint64_t total = scatter->leaves * scatter->blocks_each, expected[BLOCK_WORDS];
	struct pac_io ios[DEPTH];
	struct iovec iovs[DEPTH];
	bool matches = true;

	for (uint64_t first = 0; first < total; first += DEPTH) {
		uint32_t count = PAC_MIN(total - first, DEPTH);

		for (uint32_t i = 0; i < count; i++) {
			iovs[i] = (struct iovec){ buffers[i], PAC_BLOCK_SIZE };
			ios[i] = (struct pac_io){
				.type = type,
				.offset = scatter_block(scatter, first + i) * PAC_BLOCK_SIZE,
				.length = PAC_BLOCK_SIZE,
				.iov = &iovs[i],
			};
			content_make(buffers[i], ios[i].offset, version + (type == PAC_IO_READ));
		}
		ios_run(ios, count);
		for (uint32_t i = 0; i < count; i++) {
			content_make(expected, ios[i].offset, version);
			matches &= memcmp(buffers[i], expected, PAC_BLOCK_SIZE) == 0;
		}
	}
	return matches;
}

void
rig_write(const struct rig_scatter *scatter, uint64_t version)
{
	scatter_run(scatter, PAC_IO_WRITE, version);
}

bool
rig_holds(const struct rig_scatter *scatter, uint64_t version)
{
	return scatter_run(scatter, PAC_IO_READ, version);
}

void
rig_discard_all(void)
{
	struct pac_io io = { .type = PAC_IO_ZERO, .length = g_rig.vol->rt.shared.size };

	ios_run(&io, 1);
}

void
rig_pretend_full(void)
{
	struct pac_bitmap *bitmap = &g_rig.vol->bitmaps[PAC_BITMAP_ALLOCATED];
	uint64_t *words = (uint64_t *)bitmap->pages, rng = 1;

	for (uint64_t word = 0; word < g_rig.vol->sb.layout.regions[0].pblocks / 64; word++) {
		uint64_t holes = UINT64_MAX;

		for (int i = 0; i < 4; i++) {
			pac_chance(&rng, 0);
			holes &= rng ^ rng >> 32;
		}
		words[word] |= ~holes;
		pac_bitset_add(&bitmap->dirty, word * 64 / PAC_BITMAP_BITS);
	}
	pac_checkpoint_order(&g_rig.vol->checkpointer);
}

static uint64_t
status_read(const char *key)
{
	FILE *file = fopen("/proc/self/status", "re");
	char line[256];

	while (file != NULL && fgets(line, sizeof(line), file) != NULL) {
		if (strncmp(line, key, strlen(key)) == 0) {
			fclose(file);
			return strtoull(line + strlen(key), NULL, 10);
		}
	}
	errx(EXIT_FAILURE, "/proc/self/status has no line for %s", key);
}

uint64_t
rig_resident(void)
{
	while (status_read("Threads:") > 1) {
		usleep(1000);
	}
	malloc_trim(0);
	return status_read("RssAnon:") * 1024;
}
