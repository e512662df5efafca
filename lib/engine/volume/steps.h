/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Runs the tables of steps that make up an open, a format and a destroy. */

#ifndef PAC_STEPS_H
#define PAC_STEPS_H

#include "engine/volume/ends.h"

/* A failure in any of the functions stops the volume, and no later step runs. */
struct pac_volume_step {
	const char *name;
	/* Called until it returns done. If NULL, the step waits for the bases and the anchor. */
	enum pac_step (*run)(struct pac_volume *vol);
	/* Called once, when the step is done. */
	void (*then)(struct pac_volume *vol);
	/* If given, the step is skipped unless this holds. */
	bool (*only_if)(const struct pac_volume *vol);
	/* Instead of run: starts writes, or a pass over the ends. The step then flushes. */
	void (*write)(struct pac_volume *vol);
};

enum pac_stage_state {
	PAC_STAGE_BEGIN,
	PAC_STAGE_WRITE,
	PAC_STAGE_FLUSH,
};

/* How far a step with a write function has come. Nothing else may use the bases meanwhile. */
struct pac_stage {
	enum pac_stage_state state;
	struct pac_ends ends;
};

struct pac_cursor {
	uint32_t step;
	/* For a step that makes several passes. It starts at 0. */
	uint32_t pass;
};

/* Do a slice of the present step, in a table that ends with an unnamed step. */
enum pac_step pac_steps_run(struct pac_volume *vol, const struct pac_volume_step *steps,
			    struct pac_cursor *cursor);

#endif
