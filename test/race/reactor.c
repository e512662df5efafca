/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "race.h"

#include <sched.h>

#define DEPTH	  8
#define MAX_BYTES (12 * PAC_BLOCK_SIZE)

/* Most I/O goes to a few blocks. They move after so many reads, so that a DMT keeps splaying. */
#define HOT_BLOCKS 32
#define HOT_READS  100
#define HOT_STRIDE 470

/* A client block is zero, or a row of words. The first holds stamp and lba; each adds STEP. */
#define STEP	 0x9fb21c651e98df25ULL
#define LBA_BITS 20

struct client_io {
	struct pac_io io;
	struct iovec iov;
	struct reactor *reactor;
	bool busy;
	uint64_t words[MAX_BYTES / 8];
};

/* On its thread's stack. */
struct reactor {
	struct race_thread *thread;
	uint64_t stamp;
	uint32_t outstanding;
	/* The bytes that it has yet to write, so that the volume starts full. */
	uint64_t fill;
	uint64_t fill_end;
	struct client_io ios[DEPTH];
};

/* A client's buffer is one thread's alone, and watching these loops would take most of the time. */
static __attribute__((no_sanitize("thread"), noinline)) void
row_fill(uint64_t *words, uint32_t count, uint64_t first)
{
	for (uint32_t i = 0; i < count; i++) {
		words[i] = first + i * STEP;
	}
}

static __attribute__((no_sanitize("thread"), noinline)) bool
row_is_whole(const uint64_t *words, uint32_t count)
{
	uint64_t step = words[0] != 0 ? STEP : 0;

	for (uint32_t i = 1; i < count; i++) {
		if (words[i] != words[0] + i * step) {
			return false;
		}
	}
	return true;
}

static void
read_check(const struct client_io *cio)
{
	uint32_t size = g_round.opts.block_size;

	for (uint64_t at = 0; at < cio->io.length; at += size) {
		const uint64_t *words = &cio->words[at / 8];
		uint64_t lba = (cio->io.offset + at) / size;

		if (!row_is_whole(words, size / 8)) {
			race_fail("a read of block %" PRIu64 " is torn", lba);
		}
		if (words[0] != 0 && (words[0] & pac_mask(0, LBA_BITS)) != lba) {
			race_fail("a read of block %" PRIu64 " has another block's bytes", lba);
		}
	}
}

static void
io_done(struct pac_io *io, int status)
{
	struct client_io *cio = PAC_OWNER(io, struct client_io, io);

	if (status != 0) {
		race_fail("an I/O of type %d failed with %d", io->type, status);
	}
	if (io->type == PAC_IO_READ) {
		read_check(cio);
		race_count(&g_round.reads);
	} else {
		race_count(io->type == PAC_IO_FLUSH ? &g_round.flushes : &g_round.changes);
	}
	cio->busy = false;
	cio->reactor->outstanding--;
}

static void
io_choose(struct race_thread *thread, struct pac_io *io)
{
	uint64_t size = g_round.opts.block_size, per_block = PAC_BLOCK_SIZE / size;
	uint64_t hot =
		race_load(&g_round.reads) / HOT_READS * HOT_STRIDE % (RACE_BLOCKS - 2 * HOT_BLOCKS);
	uint64_t rng = race_below(thread, 100);
	uint64_t most = race_below(thread, 4) == 0 ? MAX_BYTES / size : 2 * per_block;
	uint64_t count = 1 + race_below(thread, most);
	uint64_t lba = race_below(thread, 3) == 0 ?
			       race_below(thread, RACE_BLOCKS * per_block - count + 1) :
			       hot * per_block + race_below(thread, HOT_BLOCKS * per_block);

	if (rng < 2) {
		io->type = PAC_IO_FLUSH;
		return;
	}
	io->type = rng < 6 ? PAC_IO_ZERO : rng < 40 ? PAC_IO_WRITE : PAC_IO_READ;
	io->fua = rng == 6;
	io->offset = lba * size;
	io->length = count * size;
}

static void
io_submit(struct reactor *reactor, struct pac_channel *ch, struct client_io *cio)
{
	uint32_t size = g_round.opts.block_size;
	struct pac_io *io = &cio->io;

	*io = (struct pac_io){ .done = io_done };
	if (reactor->fill < reactor->fill_end) {
		io->type = PAC_IO_WRITE;
		io->offset = reactor->fill;
		io->length = PAC_MIN(MAX_BYTES, reactor->fill_end - reactor->fill);
		reactor->fill += io->length;
	} else {
		io_choose(reactor->thread, io);
	}

	if (io->type == PAC_IO_READ || io->type == PAC_IO_WRITE) {
		/* What a read leaves untouched then looks like the next block's bytes. */
		uint64_t first = (reactor->stamp += RACE_REACTORS) << LBA_BITS |
				 (io->offset / size + (io->type == PAC_IO_READ));

		for (uint64_t at = 0; at < io->length; at += size) {
			row_fill(&cio->words[at / 8], size / 8, first++);
		}
		cio->iov = (struct iovec){ cio->words, io->length };
		io->iov = &cio->iov;
	}
	cio->reactor = reactor;
	cio->busy = true;
	reactor->outstanding++;
	pac_channel_submit(ch, io);
}

static void
channel_run(struct reactor *reactor)
{
	struct race_thread *thread = reactor->thread;
	struct pac_channel *ch = pac_channel_open(g_round.vol, thread);
	uint32_t depth = 1 + race_below(thread, DEPTH);
	uint32_t left = 1 + race_below(thread, 200);

	if (ch == NULL) {
		race_fail("there is no memory for a channel");
	}
	while (left > 0 || reactor->outstanding > 0) {
		/* With few cores, threads overlap only where one gives way in mid-work. */
		if (!race_poll_reactor(thread) || race_below(thread, 16) == 0) {
			sched_yield();
		}
		for (uint32_t i = 0; i < depth && left > 0; i++) {
			if (!reactor->ios[i].busy) {
				io_submit(reactor, ch, &reactor->ios[i]);
				left--;
			}
		}
	}
	pac_channel_close(ch);
	race_count(&g_round.channels);
}

void *
race_reactor_main(void *thread)
{
	uint64_t index = (struct race_thread *)thread - g_round.reactors;
	struct reactor reactor = {
		.thread = thread,
		.stamp = index,
		.fill = RACE_BLOCKS * index / RACE_REACTORS * PAC_BLOCK_SIZE,
		.fill_end = RACE_BLOCKS * (index + 1) / RACE_REACTORS * PAC_BLOCK_SIZE,
	};

	while (!race_load(&g_round.stop)) {
		channel_run(&reactor);
	}
	race_count(&g_round.stopped);
	return NULL;
}
