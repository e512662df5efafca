/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the files that manage volumes share. Everything here belongs to the app thread. */

#ifndef SPDK_VBDEV_PAC_VOLUME_H
#define SPDK_VBDEV_PAC_VOLUME_H

#include "vbdev_pac.h"
#include "vbdev_pac_app.h"
#include "vbdev_pac_freeze.h"
#include "vbdev_pac_io.h"
#include "vbdev_pac_key_watch.h"
#include "vbdev_pac_snapshot.h"

/* A volume's next step, taken once it has no holds. The states are in their usual order. */
enum vbdev_pac_state {
	VBDEV_PAC_CLAIM,
	VBDEV_PAC_WAIT, /* for a base, whose arrival leads back to CLAIM */
	VBDEV_PAC_REGISTER,
	VBDEV_PAC_ANNOUNCE,
	VBDEV_PAC_SERVE,
	VBDEV_PAC_UNREGISTER, /* wait for the bdev layer to call destruct */
	VBDEV_PAC_DRAIN,
	VBDEV_PAC_CLOSE,
	VBDEV_PAC_RELEASE,
};

enum vbdev_pac_reopen_stage {
	VBDEV_PAC_REOPEN_NONE,
	VBDEV_PAC_REOPEN_HOLD_IO,
	VBDEV_PAC_REOPEN_AWAIT_REQUESTS,
	VBDEV_PAC_REOPEN_REPLACE, /* close, open, and let the I/O go on */
};

struct vbdev_pac_deleter {
	pac_done_fn done;
	void *arg;
	STAILQ_ENTRY(vbdev_pac_deleter) link;
};

struct vbdev_pac_header_update;

/* Belongs to the app thread. */
struct vbdev_pac {
	struct vbdev_pac_disk disk;
	struct vbdev_pac_config config;
	struct vbdev_pac_base bases[PAC_DEVS];
	struct pac_info info;
	struct vbdev_pac_credentials *credentials; /* for the open that is about to begin */
	struct vbdev_pac_key_watch key_watch; /* runs from the open until the release */
	struct spdk_thread *thread; /* from vbdev_pac_thread_get() */
	uint64_t id;
	/* From vbdev_pac_accept() until the release, and otherwise nil. */
	struct spdk_uuid reserved_uuid;
	bool persistent;
	bool reconfiguring; /* only one VBDEV_PAC_REQUEST_RECONFIG may be outstanding */

	enum vbdev_pac_state state;
	/* Outstanding callbacks. The state does not advance while there are any. */
	uint32_t holds;
	uint32_t requests; /* the holds that are requests to the engine */
	/*
	 * The volume is to be removed, or with config.offline only closed. An open in progress may
	 * have formatted, so it ends first.
	 */
	bool stopping;
	bool destroying; /* destroy instead of close */
	/* The bdev layer waits for examine_done, or for destruct_done. */
	bool examining;
	bool destructing;

	struct spdk_poller *examine_poller; /* while the volume waits for other modules */
	uint64_t examine_end_ns; /* when it waits no longer, if it has its bases */
	struct spdk_poller *base_poller; /* from the first wait until the bdev is registered */
	/* The bases on which an open failed. No new open starts by itself until one is removed. */
	struct spdk_bdev_desc *rejected[PAC_DEVS];
	/* The exception: when to try again after a cause that may pass, on pac_clock_ns(), or 0. */
	uint64_t repeat_ns;
	uint64_t refused_since_ns;
	bool keys_swapped; /* this open tries other_key_name */

	/* The header update that the engine is running, and the queue of those that wait. */
	struct vbdev_pac_header_update *header_update;
	STAILQ_HEAD(, vbdev_pac_header_update) header_updates;
	/* A header update that ended with PAC_E_UNDECIDED, and may yet take effect. */
	struct vbdev_pac_header_update *undecided;

	struct vbdev_pac_freezer freezer;
	struct vbdev_pac_snapshot snapshot;

	/* For a reopen, in VBDEV_PAC_SERVE. A shut volume has a bdev, but no open engine. */
	bool shut;
	struct {
		enum vbdev_pac_reopen_stage stage;
		bool new_key; /* the credentials are those of the undecided rekey */
	} reopen;

	/* A client's reset of the bdev. The bdev layer passes down one at a time. */
	struct {
		struct spdk_bdev_io *bdev_io; /* NULL if there is none */
		struct vbdev_pac_request request;
		bool failed;
	} reset;

	struct pac_error open_err; /* why the last attempt to open failed */
	time_t open_err_time; /* when that attempt ended */
	/* Why a volume that has no bdev did not open. Unlike open_err, it lasts through the next
	 * try. */
	struct pac_error refusal;
	struct pac_error missing; /* from vbdev_pac_explain_missing() */
	struct pac_error close_err;
	vbdev_pac_create_fn create_done; /* NULL once it has been called */
	void *create_arg;
	pac_done_fn retry_done; /* NULL unless a bdev_pac_retry waits for the open */
	void *retry_arg;
	STAILQ_HEAD(, vbdev_pac_deleter) deleters;
	TAILQ_ENTRY(vbdev_pac) link;
};

TAILQ_HEAD(vbdev_pac_list, vbdev_pac);

/* vbdev_pac.c */

extern struct vbdev_pac_list g_pac_volumes;

/* Advance the volume's state until a hold stops it. May free the volume. */
void vbdev_pac_step(struct vbdev_pac *pac);

/* Drop a hold, and call vbdev_pac_step(). The argument is the volume. */
void vbdev_pac_resume(void *ctx);

/* Consumes pac->credentials. done's argument is the volume. */
void vbdev_pac_open_engine(struct vbdev_pac *pac, pac_done_fn done);

/* Log the outcome of a close, and keep it for whoever deletes the volume. err may be NULL. */
void vbdev_pac_note_close(struct vbdev_pac *pac, const struct pac_error *err);

/* Read the key and set up the anchor. Returns NULL, with open_err, on failure. */
struct vbdev_pac_credentials *vbdev_pac_load_credentials(struct vbdev_pac *pac);

void vbdev_pac_answer_create(struct vbdev_pac *pac);
void vbdev_pac_release(struct vbdev_pac *pac);

/* vbdev_pac_app.c */

/* NULL unless the application keeps a config. */
extern const struct vbdev_pac_app_ops *g_pac_app_ops;

void vbdev_pac_config_changed(void);

/* vbdev_pac_delete.c */

/* A volume that was stopping has been released. Frees it, unless it is to stay offline. */
void vbdev_pac_retire(struct vbdev_pac *pac);

/* vbdev_pac_query.c */

/* Why a volume that takes no requests is not open. The code is 0 if nothing has gone wrong. */
const struct pac_error *vbdev_pac_get_refusal(const struct vbdev_pac *pac);

/* Make sure that the message says which volume it is about. */
void vbdev_pac_name_volume(const char *name, struct pac_error *err);

/* vbdev_pac_header_update.c */

/* The anchor has taken a new header. The argument is the volume. */
void vbdev_pac_header_updated(void *ctx);

/* The name of the new key if a rekey is undecided, or else NULL. */
char *vbdev_pac_get_undecided_key(const struct vbdev_pac *pac);

/* The name of a key that may have replaced the config's by the next open, or NULL. */
const char *vbdev_pac_get_other_key(const struct vbdev_pac *pac);

/* A reopen has shown what became of an undecided rekey or growth. */
void vbdev_pac_resolve_undecided(struct vbdev_pac *pac, bool has_new_key);

/* Whether vbdev_pac_prepare_stop() has been called. */
bool vbdev_pac_app_stops(void);

/* Needs a volume that has closed, or never opened. */
void vbdev_pac_header_update_fini(struct vbdev_pac *pac);

/* vbdev_pac_bdev.c */

/* Fill in the bdev of a volume that has opened. */
void vbdev_pac_describe(struct vbdev_pac *pac);

/* Write the bdev_pac_create call that reopens the volume, unless it cannot be reopened. */
void vbdev_pac_write_config(const struct vbdev_pac *pac, struct spdk_json_write_ctx *w);

/* vbdev_pac_identity.c */

/* Fails with PAC_E_CONFLICT if the volume's name is taken, or the uuid, which may be nil. */
int vbdev_pac_check_identity(const struct vbdev_pac *pac, const struct spdk_uuid *uuid,
			     struct pac_error *err);

/*
 * The last chance to refuse an open, before it writes. ctx is the volume. After a success, no other
 * volume can take its name or its uuid.
 */
int vbdev_pac_accept(void *ctx, const struct pac_info *info, struct pac_error *err);

/*
 * The answer to a bdev_pac_create whose name this volume has. Scripts take PAC_E_NAME_TAKEN for a
 * success, so it is given only if the volume is what the call would have made.
 */
int vbdev_pac_refuse_repeat(const struct vbdev_pac *pac, const struct vbdev_pac_config *config,
			    struct pac_error *err);

/* vbdev_pac_module.c */

extern struct spdk_bdev_module g_pac_if;

bool vbdev_pac_module_is_stopping(void);
void vbdev_pac_module_check_settled(void);

/* A volume has closed without sealing its last writes. */
void vbdev_pac_module_note_unsealed(void);

/* vbdev_pac_reopen.c */

/*
 * Needs a volume that is open or shut. Returns 0, and vbdev_pac_end_attempt() follows later; or the
 * code in err, and the volume is as it was.
 */
int vbdev_pac_reopen(struct vbdev_pac *pac, struct pac_error *err);

/* Call when a request has ended, because a reopen waits for all requests. */
void vbdev_pac_reopen_step(struct vbdev_pac *pac);

/* vbdev_pac_reset.c */

/* Carry out and complete a reset of a volume's bdev. The argument is the spdk_bdev_io. */
void vbdev_pac_reset(void *ctx);

/* vbdev_pac_retry.c */

/* Whether the volume is not open, and no open or close is under way. */
bool vbdev_pac_awaits_retry(const struct vbdev_pac *pac);

/* Call after an open, with open_err set. Answers a retry, and clears the one-time options. */
void vbdev_pac_end_attempt(struct vbdev_pac *pac);

/* vbdev_pac_wait.c */

/* Hold the volume until other modules have finished examining. Returns 0 or a negated errno. */
int vbdev_pac_await_examine(struct vbdev_pac *pac);

/* Enter VBDEV_PAC_CLAIM, whose work is done later. Returns 0 or a negated errno. */
int vbdev_pac_start_claim(struct vbdev_pac *pac);

/* Claim each base that exists. Fails with PAC_E_NO_DEVICE if the only fault is a missing base. */
int vbdev_pac_claim_bases(struct vbdev_pac *pac);

/* Poll for the bases from now until the bdev is registered. Returns 0 or a negated errno. */
int vbdev_pac_watch_bases(struct vbdev_pac *pac);

/* Whether a waiting volume is about to try an open by itself. */
bool vbdev_pac_is_due_to_open(const struct vbdev_pac *pac);

/* Start to wait for a missing base. Returns the volume's next state. */
enum vbdev_pac_state vbdev_pac_start_waiting(struct vbdev_pac *pac);

/* After a failed open and a release: the volume is refused, and stays in the stats and config. */
void vbdev_pac_give_up(struct vbdev_pac *pac);
void vbdev_pac_forget_rejected(struct vbdev_pac *pac);

/* A volume has claimed more memory, so have idle volumes check the size of their caches too. */
void vbdev_pac_rebalance_caches(void);

#endif
