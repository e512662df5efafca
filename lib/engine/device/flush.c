/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/device/flush.h"

#include "engine/device/outage.h"
#include "engine/ondisk/keys.h"
#include "engine/runtime/sector.h"

#include <inttypes.h>

bool
pac_flush_init(struct pac_flusher *flusher)
{
	const struct pac_limits *limits = &flusher->rt->opts.limits;

	/* Each unsealed block is listed when it is written and when it is freed. */
	flusher->max_others = limits->unsealed_blocks;
	flusher->capacity = 2 * 2 * limits->unsealed_blocks + flusher->max_others +
			    PAC_MAX(limits->journal_window, PAC_DISK_RUN_BLOCKS);
	flusher->list = malloc((size_t)flusher->capacity * sizeof(*flusher->list));
	return flusher->list != NULL;
}

bool
pac_flush_init_cipher(struct pac_flusher *flusher)
{
	flusher->cipher = pac_cipher_create(flusher->sb->keys, flusher->sb->anchored.nonces);
	return flusher->cipher != NULL;
}

void
pac_flush_fini(struct pac_flusher *flusher)
{
	pac_cipher_free(flusher->cipher);
	free(flusher->list);
}

static void
transient_error_to_reset(struct pac_flusher *flusher)
{
	if (pac_load(&flusher->rt->shared.transient_error) &&
	    flusher->transient_errors < PAC_MAX_TRANSIENT_ERRORS) {
		pac_store(&flusher->rt->shared.transient_error, false);
		flusher->transient_errors++;
		pac_note_base_reset(flusher->rt);
	}
}

static bool
reset_is_unchecked(const struct pac_flusher *flusher)
{
	return pac_load(&flusher->rt->shared.resets) != flusher->resets ||
	       PAC_MUTATE("outage-holds-flush", pac_outage_base_is_down(flusher->outage), false);
}

static bool
reset_may_be_hidden(const struct pac_flusher *flusher)
{
	return flusher->rt->host.hides_resets || pac_load(&flusher->rt->shared.transient_error);
}

static bool
flush_can_follow(const struct pac_flusher *flusher)
{
	return flusher->rt->phase <= PAC_PHASE_CLOSE && pac_can_write(flusher->rt);
}

bool
pac_flush_has_doubts(const struct pac_flusher *flusher)
{
	bool stays_hidden = reset_may_be_hidden(flusher) && !flush_can_follow(flusher);

	return flusher->length > 0 &&
	       (flusher->disk->resetting || reset_is_unchecked(flusher) || stays_hidden);
}

bool
pac_flush_may_show_loss(const struct pac_flusher *flusher)
{
	return reset_may_be_hidden(flusher) && flusher->length > 0 && flush_can_follow(flusher);
}

static struct pac_written *
list_add(struct pac_flusher *flusher, enum pac_written_kind kind, enum pac_dev dev, uint64_t pblock)
{
	struct pac_written *written = &flusher->list[flusher->length];

	assert(flusher->length < flusher->capacity);
	flusher->length++;
	written->kind = kind;
	written->dev = dev;
	written->entry.pblock = pblock;
	return written;
}

void
pac_flush_note_data(struct pac_flusher *flusher, uint64_t block, uint32_t count,
		    const struct pac_entry *entries)
{
	for (uint32_t i = 0; i < count; i++) {
		struct pac_written *written =
			list_add(flusher, PAC_WRITTEN_DATA, PAC_DEV_DATA, entries[i].pblock);

		written->entry = entries[i];
		written->block = block + i;
	}
}

void
pac_flush_note_freed(struct pac_flusher *flusher, uint64_t pblock)
{
	list_add(flusher, PAC_WRITTEN_VOID, PAC_DEV_DATA, pblock);
}

/* A failed write may have landed in part. The write is repeated, or the volume stops. */
void
pac_flush_note_write(struct pac_flusher *flusher, const struct pac_dev_io *io, bool succeeded,
		     bool repeated)
{
	const uint8_t *bytes = io->iov->iov_base;

	flusher->writing -= io->count;
	if (repeated && !succeeded) {
		return;
	}
	flusher->others += io->count;
	for (uint32_t i = 0; i < io->count; i++) {
		struct pac_written *written =
			list_add(flusher, succeeded ? PAC_WRITTEN_BYTES : PAC_WRITTEN_VOID, io->dev,
				 io->block + i);

		pac_gcm_checksum(bytes + i * PAC_BLOCK_SIZE, PAC_BLOCK_SIZE, written->entry.tag);
	}
}

static int
address_compare(const struct pac_written *a, const struct pac_written *b)
{
	if (a->dev != b->dev) {
		return a->dev - b->dev;
	}
	return (a->entry.pblock > b->entry.pblock) - (a->entry.pblock < b->entry.pblock);
}

static int
written_compare(const void *left, const void *right)
{
	const struct pac_written *a = left, *b = right;

	return address_compare(a, b) ?: (a->order > b->order) - (a->order < b->order);
}

static void
rewrite_begin(struct pac_flusher *flusher)
{
	for (uint32_t i = 0; i < flusher->length; i++) {
		flusher->list[i].order = i;
	}
	qsort(flusher->list, flusher->length, sizeof(*flusher->list), written_compare);
	flusher->rewrite_resets = pac_load(&flusher->rt->shared.resets);
	flusher->covered = flusher->length;
	flusher->cursor = 0;
	flusher->state = PAC_FLUSHER_REWRITE;
}

/* Returns 0, -EBADMSG or -ENOMEM. */
static int
written_verify(struct pac_flusher *flusher, const struct pac_written *written, const uint8_t *bytes)
{
	struct pac_cipher *cipher = flusher->cipher;
	uint8_t checksum[PAC_TAG_SIZE];

	if (written->kind == PAC_WRITTEN_BYTES) {
		pac_gcm_checksum(bytes, PAC_BLOCK_SIZE, checksum);
		return pac_gcm_tags_equal(checksum, written->entry.tag) ?
			       0 :
			       PAC_MUTATE("reset-verifies-metadata", -EBADMSG, 0);
	}
	pac_cipher_follow(cipher, flusher->sb->keys);
	return PAC_MUTATE("reset-verifies-data",
			  pac_cipher_verify(cipher, &written->entry, written->block, bytes), 0);
}

/* A rewrite fails only if the volume has stopped, so there is no error to handle. */
static void
block_rewritten(void *arg, uint64_t tag, const void *buf)
{
	struct pac_flusher *flusher = arg;

	(void)tag, (void)buf;
	flusher->in_flight--;
}

static void
block_arrived(void *arg, uint64_t tag, const void *buf)
{
	struct pac_flusher *flusher = arg;
	const struct pac_written *written = &flusher->list[tag];
	uint8_t copy[PAC_BLOCK_SIZE];
	int rc = buf != NULL ? written_verify(flusher, written, memcpy(copy, buf, sizeof(copy))) :
			       -EIO;

	if (rc == 0) {
		PAC_MUTATE("reset-rewrites",
			   pac_disk_rewrite(flusher->disk, written->dev, written->entry.pblock,
					    copy, block_rewritten, flusher),
			   (void)flusher->in_flight--);
		return;
	}
	flusher->in_flight--;
	if (rc == -ENOMEM) {
		/* The reset stays unchecked, so the rewrite begins again. */
		flusher->rewrite_resets = flusher->resets;
		pac_warn(flusher->rt, PAC_WARNING_MEMORY, NULL);
		return;
	}
	flusher->lost_writes = true;
	pac_count_io_errors(flusher->rt, 1);
	PAC_REFUSE(flusher->rt, PAC_E_IO,
		   "%s %s in an outage, a reset or a reconnect (its block %" PRIu64
		   "), so nothing more is sealed: "
		   "call bdev_pac_retry, which keeps all that was sealed",
		   pac_base_name(flusher->rt, written->dev),
		   buf != NULL ? "has lost unsealed writes" :
				 "cannot show that it has kept the unsealed writes",
		   written->entry.pblock);
}

static bool
rewrite_step(struct pac_flusher *flusher)
{
	while (flusher->cursor < flusher->covered && flusher->in_flight < PAC_DISK_REWRITES &&
	       pac_can_write(flusher->rt)) {
		struct pac_written *written = &flusher->list[flusher->cursor++];
		bool latest = flusher->cursor == flusher->covered ||
			      address_compare(written, written + 1) != 0;

		if (latest && written->kind != PAC_WRITTEN_VOID) {
			flusher->in_flight++;
			pac_disk_read_background(flusher->disk, written->dev, written->entry.pblock,
						 block_arrived, flusher, written - flusher->list);
		}
	}
	if (flusher->in_flight > 0) {
		return false;
	}
	if (pac_can_write(flusher->rt)) {
		flusher->resets = flusher->rewrite_resets;
	}
	flusher->state = PAC_FLUSHER_IDLE;
	return true;
}

static void
flush_begin(struct pac_flusher *flusher)
{
	flusher->begun++;
	flusher->covered = flusher->length;
	flusher->others_covered = flusher->others;
	flusher->state = PAC_FLUSHER_FLUSH;
	pac_disk_flush_bases(flusher->disk);
}

static void
flush_end(struct pac_flusher *flusher)
{
	flusher->state = PAC_FLUSHER_IDLE;
	transient_error_to_reset(flusher);
	if (PAC_MUTATE("reset-spoils-flush", reset_is_unchecked(flusher), false) ||
	    !pac_can_write(flusher->rt)) {
		return;
	}
	flusher->transient_errors = 0;
	flusher->ended = flusher->begun;
	flusher->length -= flusher->covered;
	flusher->others -= flusher->others_covered;
	memmove(flusher->list, flusher->list + flusher->covered,
		flusher->length * sizeof(*flusher->list));
}

static bool
work_begin(struct pac_flusher *flusher)
{
	bool asked = !pac_flush_has_ended(flusher, flusher->wanted);
	bool crowded = flusher->others >= flusher->max_others / 2;

	if (!pac_can_write(flusher->rt)) {
		flusher->lost_writes |= pac_flush_has_doubts(flusher);
		flusher->ended = flusher->wanted;
		return asked;
	}
	if ((flusher->winding_down && !asked && STAILQ_EMPTY(&flusher->disk->gated)) ||
	    PAC_MUTATE("outage-holds-flush", pac_outage_base_is_down(flusher->outage), false)) {
		return false;
	}
	if (asked || crowded) {
		transient_error_to_reset(flusher);
	}
	if (reset_is_unchecked(flusher)) {
		flusher->state = PAC_FLUSHER_SETTLE;
	} else if (asked || crowded) {
		flush_begin(flusher);
	}
	return flusher->state != PAC_FLUSHER_IDLE;
}

bool
pac_flush_poll(struct pac_flusher *flusher)
{
	switch (flusher->state) {
	case PAC_FLUSHER_IDLE:
		return work_begin(flusher);
	case PAC_FLUSHER_FLUSH:
		if (flusher->disk->flushing > 0) {
			return false;
		}
		flush_end(flusher);
		return true;
	case PAC_FLUSHER_SETTLE:
		if (flusher->writing > 0 || pac_disk_reset_pending(flusher->disk)) {
			return false;
		}
		rewrite_begin(flusher);
		return true;
	default:
		return rewrite_step(flusher);
	}
}

uint64_t
pac_flush(struct pac_flusher *flusher)
{
	flusher->wanted = flusher->begun + 1;
	if (flusher->state == PAC_FLUSHER_IDLE) {
		work_begin(flusher);
	}
	return flusher->wanted;
}
