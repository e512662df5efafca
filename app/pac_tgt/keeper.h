/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The keeper owns the target's config: it restores it at the start, goes on with the entries that
 * had to wait, and can keep a file of it current. It has a thread of its own, and one lock.
 */

#ifndef PAC_KEEPER_H
#define PAC_KEEPER_H

#include "entry.h"

#include "spdk/event.h"

/*
 * Call before spdk_app_start(). Takes over opts->json_config_file, or kept_path if that is not
 * NULL, and leaves to SPDK the entries that must precede its start. on_ready is called on the
 * keeper's thread, once each volume is open or refused. Returns 0 or the code in err.
 */
int tgt_keeper_init(struct spdk_app_opts *opts, const char *kept_path, void (*on_ready)(void),
		    struct pac_error *err);

/* SPDK has started. */
void tgt_keeper_start(void);

/* Call on the app thread until it returns true. The keeper then asks SPDK nothing more. */
bool tgt_keeper_stop(void);

/*
 * The rest may block, and is for an operator's call. Returns true if the keeper has answered the
 * call itself, with *result, which may be NULL, or with err. Otherwise the call goes to SPDK, and
 * tgt_keeper_end_call() must follow.
 */
bool tgt_keeper_begin_call(struct tgt_entry *call, json_object **result, struct pac_error *err);

enum tgt_verdict {
	TGT_VERDICT_AS_IT_IS, /* SPDK's reply stands */
	TGT_VERDICT_TRUE,
	TGT_VERDICT_ERROR, /* the error is in err */
};

/* When this returns, the kept file has the call's effect. */
enum tgt_verdict tgt_keeper_end_call(struct tgt_entry *call, bool succeeded, struct pac_error *err);

#endif
