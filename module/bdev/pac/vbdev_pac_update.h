/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The engine's host: it runs a volume's update thread, and gives it bases, an anchor and a clock.
 *
 * The app thread acts as the update thread at first, so that an open that fails leaves no thread
 * behind. Without reactors it keeps that role: SPDK's fio plugin would poll a new thread on the
 * same core anyway, and in 26.01 it crashes when a module creates one.
 *
 * Unless it says otherwise, a function here is called on the app thread, and so is its callback.
 */

#ifndef SPDK_VBDEV_PAC_UPDATE_H
#define SPDK_VBDEV_PAC_UPDATE_H

#include "vbdev_pac_credentials.h"
#include "vbdev_pac_watchdog.h"

#include "anchor/anchor.h"

/* The most threads that can do I/O to one volume. The ring has room for all that they send. */
#define VBDEV_PAC_MAX_CHANNELS 255

#define VBDEV_PAC_NOTIFY_VIOLATION "bdev_pac_violation"

struct vbdev_pac_update;

enum vbdev_pac_request_type {
	VBDEV_PAC_REQUEST_STATS,
	VBDEV_PAC_REQUEST_SEAL,
	VBDEV_PAC_REQUEST_RESET_BASES, /* only busy bases; the outcome has only err */
	VBDEV_PAC_REQUEST_RESET,
	VBDEV_PAC_REQUEST_RECONFIG,
	VBDEV_PAC_REQUEST_HEADER_UPDATE,
	VBDEV_PAC_REQUEST_SCRUB_START,
	VBDEV_PAC_REQUEST_SCRUB_STOP,
	VBDEV_PAC_REQUEST_RETRY, /* admit clients, or check that a reopen can work */
	VBDEV_PAC_REQUEST_FREEZE,
	VBDEV_PAC_REQUEST_THAW,
};

/* Belongs to the update thread from its submission until done is called. */
struct vbdev_pac_request {
	enum vbdev_pac_request_type type;
	void (*done)(void *ctx);
	void *ctx;
	union {
		struct pac_tuning tuning;
		struct pac_header_update header;
		struct pac_scrub_options scrub;
		bool clients_restarted; /* for a retry */
		struct pac_freeze *freeze;
	};

	/* The outcome, and the volume's state at completion. err.code is 0 on success. */
	struct pac_error err;
	struct pac_stats stats;
	uint64_t time_ns;
	uint32_t core;

	struct vbdev_pac_update *update;
	struct spdk_thread *origin;
	struct pac_request engine;
};

/* Callbacks to the volume that owns the update thread. */
struct vbdev_pac_update_ops {
	/* Before an open writes anything. Returns 0, or refuses the open with the code in err. */
	int (*accept)(void *ctx, const struct pac_info *info, struct pac_error *err);
	/* The anchor has taken a new header. */
	spdk_msg_fn header_updated;
	enum vbdev_pac_urgency (*urgency)(void *ctx);
};

/* The arguments must outlive the result. Returns NULL, with err, on failure. */
struct vbdev_pac_update *vbdev_pac_update_create(const struct vbdev_pac_config *config,
						 const struct vbdev_pac_base *bases,
						 const struct vbdev_pac_update_ops *ops, void *ctx,
						 struct pac_error *err);

/* Needs a volume that is neither open, nor opening or closing. Accepts NULL. */
void vbdev_pac_update_free(struct vbdev_pac_update *update);

/*
 * Open the volume with the current config, and take ownership of the credentials' anchors. done is
 * called later. By then a failed open has released the anchor, as a close does.
 *
 * A new open may follow either. It keeps clients out if they could see older data than before. An
 * anchor that is not persistent is never released, and is used instead of the new one.
 */
void vbdev_pac_update_open(struct vbdev_pac_update *update,
			   struct vbdev_pac_credentials *credentials, pac_done_fn done, void *arg);

/*
 * Move an open volume to another update thread. If that thread is NULL or cannot be set up, the
 * failure is logged and the volume stays on the app thread; done reports no error.
 */
void vbdev_pac_update_move(struct vbdev_pac_update *update, struct spdk_thread *thread,
			   pac_done_fn done, void *arg);

/* On any thread: have the engine polled, though nothing has been delivered to it. */
void vbdev_pac_update_nudge(struct vbdev_pac_update *update);

/* A close will follow, so end a freeze, and shorten clients' wait for a failing base. */
void vbdev_pac_update_hurry(struct vbdev_pac_update *update);

/* Needs every channel to have closed and every other call to have ended. */
void vbdev_pac_update_close(struct vbdev_pac_update *update, bool destroy, pac_done_fn done,
			    void *arg);

/* As of the open, or of the last new header. */
void vbdev_pac_update_get_info(struct vbdev_pac_update *update, struct pac_info *info);

/* On any thread, where done is then called. */
void vbdev_pac_update_request(struct vbdev_pac_update *update, struct vbdev_pac_request *request);

#define VBDEV_PAC_OUTBOX 8

/* One thread's access to the engine. It belongs to that thread; the update thread reads origin. */
struct vbdev_pac_port {
	struct vbdev_pac_origin origin;
	struct pac_channel *engine; /* NULL while the port is closed */
	const struct vbdev_pac_base *base;
	struct spdk_io_channel *base_channel;
	bool submitting;
	/* Messages that wait to enter the ring together, and whether a message to self will send
	 * them. */
	struct vbdev_pac_update *update;
	void *outbox[VBDEV_PAC_OUTBOX];
	uint32_t outbox_count;
	bool outbox_due;
	struct vbdev_pac_unanswered unanswered;
	LIST_ENTRY(vbdev_pac_port) link;
};

/* On the port's thread. */
int vbdev_pac_port_open(struct vbdev_pac_port *port, struct vbdev_pac_update *update);
void vbdev_pac_port_close(struct vbdev_pac_port *port, struct vbdev_pac_update *update);

#endif
