/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Everything that the engine needs from its host: the SPDK module, lib/posix or the simulator.
 *
 * The engine runs on two kinds of thread. A volume has one update thread, and any number of
 * channels, each on one reactor. The host's operations are called on the update thread, unless
 * their comments say otherwise. None may block, or call back into the engine before it returns.
 */

#ifndef PAC_HOST_H
#define PAC_HOST_H

#include "anchor/call.h"

#include <stddef.h>
#include <sys/uio.h>

/* The unit of encryption, of the tree's pages and of all I/O to a base. */
#define PAC_BLOCK_SIZE 4096u

/* The most messages that one channel has on their way to the update thread. */
#define PAC_CHANNEL_MSGS 256

enum pac_dev {
	PAC_DEV_DATA,
	PAC_DEV_META, /* used only when the volume has a second base */
	PAC_DEVS,
};

enum pac_dev_io_type {
	PAC_DEV_READ,
	PAC_DEV_WRITE,
	/* Make every completed write, from any thread, durable. Has no range. */
	PAC_DEV_FLUSH,
	/*
	 * Succeeds once no failed write can still land. Has no range. A reset may fail the
	 * channels' I/O; the update thread has no I/O outstanding.
	 */
	PAC_DEV_RESET,
	/* Only with discard_passdown. Has no iovecs. Like a write, it may fail and land later. */
	PAC_DEV_UNMAP,
};

struct pac_dev_io {
	enum pac_dev_io_type type;
	enum pac_dev dev;
	uint64_t block;
	uint32_t count;
	int iovcnt;
	struct iovec *iov;
	/* The host calls this on the submitting thread, with 0 or a negative errno. */
	void (*done)(struct pac_dev_io *io, int status);
	/* For the host's use, while it has the I/O. */
	struct pac_dev_io *host_next;
	void *host_ctx;
};

enum pac_log_level {
	PAC_LOG_NOTICE,
	PAC_LOG_ERROR,
};

/* Bytes from a base that failed verification. */
struct pac_violation {
	/* The logical blocks that cannot be read: one for data, more beneath a tree page. */
	uint64_t block;
	uint64_t count;
	bool in_tree;
	uint64_t time_ns;
	/* The block of the base that holds the data, or the page. */
	uint64_t sector;
};

struct pac_info;
struct pac_msg;

struct pac_host_ops {
	/* Start I/O to a base. A lack of resources is not a failure: the host queues the I/O. */
	void (*submit)(void *ctx, struct pac_dev_io *io);

	/* Start a channel's I/O, on its reactor. Only reads and writes of PAC_DEV_DATA. */
	void (*channel_submit)(void *channel_ctx, struct pac_dev_io *io);

	/*
	 * On a reactor: have the update thread call pac_volume_receive(). Cannot fail, and keeps
	 * each channel's messages in order. The host may gather messages until the reactor's next
	 * turn.
	 */
	void (*post)(void *channel_ctx, struct pac_msg *msg);

	/*
	 * On the update thread, or on the channel's own reactor: have that reactor call
	 * pac_channel_receive() later. Cannot fail.
	 */
	void (*reply)(void *channel_ctx, struct pac_msg *msg);

	/*
	 * Start a call to the anchor, and later pass its outcome to pac_volume_anchor_done(). At
	 * most one is outstanding. If the volume is freed first, the host drops the outcome. A call
	 * with of_snapshot, which is a peek or a verify, goes to the snapshot's anchor instead.
	 */
	void (*anchor)(void *ctx, const struct pac_anchor_call *call);

	/* A monotonic clock, in nanoseconds. With a lease, reactors call it too. */
	uint64_t (*now)(void *ctx);

	/* Secret random bytes. Cannot fail. */
	void (*random)(void *ctx, void *buf, size_t len);

	/* Memory that a base can reach, aligned to a block. On any thread. dma_free takes NULL. */
	void *(*dma_alloc)(void *ctx, size_t size);
	void (*dma_free)(void *ctx, void *buf);

	/* Log one line, which has no newline. The engine limits the rate. */
	void (*log)(void *ctx, enum pac_log_level level, const char *message);

	/* Notify whoever monitors the volume. Called only for the violations that are logged. */
	void (*violation)(void *ctx, const struct pac_violation *violation);

	/* The anchor has acknowledged a header update, such as a new size or key. May be NULL. */
	void (*header_updated)(void *ctx);

	/*
	 * Lets the host refuse a volume that a format or an open has identified, before anything is
	 * written. Returns 0, or the code in err. May be NULL.
	 */
	int (*accept)(void *ctx, const struct pac_info *info, struct pac_error *err);

	/*
	 * Shut earlier owners out of the bases, and later call pac_volume_fence_done(). Called once
	 * an open has passed its other checks, and never with inspect or for a snapshot. The engine
	 * has no I/O outstanding. NULL if the host cannot fence.
	 *
	 * With required, the open is refused unless every base is fenced. So a host that cannot
	 * fence one of them leaves the others alone.
	 */
	void (*fence)(void *ctx, bool required);
};

#define PAC_OWNER_SIZE	 16
#define PAC_MACHINE_SIZE 16

/* What an owner has reported as complete. A witness outlives the process, not the machine. */
struct pac_witness {
	/* The last journal record that a completed write may be in. */
	uint64_t position;
	/* The last seal that the anchor acknowledged. */
	uint64_t counter;
	/* An enum pac_kept_out: the clients that this owner never let in. */
	uint64_t kept_out;
};

/* Where a host keeps witnesses. If only the folder has changed, local clients may be alive. */
struct pac_witness_home {
	/* Tells this boot of the machine from all others. Never 0. */
	uint64_t boot;
	uint64_t folder;
};

/* Trusted memory that holds a witness for each owner. These calls may block briefly. */
struct pac_witness_ops {
	/* Returns 0 or the code in err. */
	int (*locate)(struct pac_witness_home *home, struct pac_error *err);

	/* Copy an owner's witness. Returns 1, 0 if there is none, or the code in err. */
	int (*read)(const uint8_t owner[PAC_OWNER_SIZE], struct pac_witness *witness,
		    struct pac_error *err);

	/*
	 * Atomically create an owner's witness with these contents. Returns a mapping of the
	 * witness, which the engine updates by plain stores; or NULL, with err.
	 */
	struct pac_witness *(*create)(const uint8_t owner[PAC_OWNER_SIZE],
				      const struct pac_witness *contents, struct pac_error *err);

	/* Release the mapping from create(). The witness stays. */
	void (*unmap)(struct pac_witness *witness);

	void (*remove)(const uint8_t owner[PAC_OWNER_SIZE]);
};

struct pac_host {
	const struct pac_host_ops *ops;
	void *ctx;
	/* The size of each base in blocks; 0 for PAC_DEV_META if there is only one. */
	uint64_t dev_blocks[PAC_DEVS];
	/* The host may learn of a base's reconnect only when it completes the next flush. */
	bool hides_resets;
	/* The base keeps several copies, which a crash can leave different, and reads any one. */
	bool mirrored[PAC_DEVS];
	/* NULL if the anchor ends with the process, so that nobody can open the volume later. */
	const struct pac_witness_ops *witnesses;
	/* How many bytes of memory this process can have. NULL if there is no limit. */
	uint64_t (*memory_limit)(void);
	/* Tells this machine from others, and stays the same across its reboots. */
	uint8_t machine[PAC_MACHINE_SIZE];
	/*
	 * NULL unless the anchor's ownership is a lease. Points to the time until which nobody else
	 * can own the volume: 0 before the first anchor call, and PAC_LEASE_LOST after a takeover.
	 * Any thread may store the time, with release ordering. While the time is in the past, the
	 * volume writes nothing and fails all I/O; it resumes if the lease is extended.
	 */
	const uint64_t *lease_end;
};

#endif
