/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Destroying a volume. The anchor says DESTROYING from before the headers are wiped until that is
 * flushed, so a destroy that was cut short is never taken for a volume, and an open finishes it.
 */

#ifndef PAC_DESTROY_H
#define PAC_DESTROY_H

#include "engine/step.h"
#include "util/util.h"

struct pac_volume;

enum pac_destroy_state {
	PAC_DESTROY_MARK,
	PAC_DESTROY_WIPE,
	PAC_DESTROY_FLUSH,
	PAC_DESTROY_REMOVE,
	PAC_DESTROY_DONE,
};

struct pac_destroyer {
	bool asked;
	enum pac_destroy_state state;
	/* An open wipes only what is the volume's, since it may have been given the wrong base. */
	bool spare_headers;
	bool spare_label;
};

/* The caller looks out for the volume's stopping, and for an anchor that is overdue. */
enum pac_step pac_destroy_step(struct pac_volume *vol);

#endif
