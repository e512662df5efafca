/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Placeholders, so that hosts link while these parts of the engine are being written. */

#include "engine/volume.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

const char *
pac_task_state_name(enum pac_task_state state)
{
	return "none";
}
void
pac_volume_destroy(struct pac_volume *vol, pac_done_fn done, void *arg)
{
	abort();
}
void
pac_volume_amend(struct pac_volume *vol, struct pac_amendment *amendment)
{
	abort();
}
int
pac_volume_scrub_start(struct pac_volume *vol, const struct pac_scrub_options *opts,
		       struct pac_error *err)
{
	abort();
}
void
pac_volume_scrub_stop(struct pac_volume *vol)
{
	abort();
}
uint64_t
pac_volume_skip_blank(const struct pac_volume *vol, uint64_t block)
{
	abort();
}
int
pac_volume_anchor_secret(const struct pac_volume *vol, uint8_t secret[PAC_ANCHOR_SECRET_SIZE])
{
	abort();
}
