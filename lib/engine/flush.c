/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

bool
pac_flush_init(struct pac_volume *vol)
{
	const struct pac_limits *limits = &vol->opts.limits;
	struct pac_flusher *flusher = &vol->disk.flusher;

	/* Each unsealed block is listed when it is written and when it is freed. */
	flusher->max_others = limits->unsealed_blocks;
	flusher->capacity = 2 * 2 * limits->unsealed_blocks + flusher->max_others +
			    PAC_MAX(limits->journal_window, PAC_ERASE_BLOCKS);
	flusher->list = malloc((size_t)flusher->capacity * sizeof(*flusher->list));
	return flusher->list != NULL;
}

bool
pac_flush_equip(struct pac_volume *vol)
{
	vol->disk.flusher.cipher = pac_cipher_create(vol->keys, vol->anchored.nonces);
	return vol->disk.flusher.cipher != NULL;
}

void
pac_flush_fini(struct pac_flusher *flusher)
{
	pac_cipher_free(flusher->cipher);
	free(flusher->list);
}

void
pac_volume_base_reset(struct pac_volume *vol)
{
	PAC_OMIT("reset-is-checked", __atomic_fetch_add(&vol->shared.resets, 1, __ATOMIC_ACQ_REL));
}

void
pac_flush_note_falter(struct pac_volume *vol)
{
	PAC_OMIT("falter-is-a-reset", pac_store(&vol->shared.faltered, true));
}

static void
falter_count(struct pac_volume *vol)
{
	if (pac_load(&vol->shared.faltered) && vol->disk.flusher.falters < PAC_MAX_FALTERS) {
		pac_store(&vol->shared.faltered, false);
		vol->disk.flusher.falters++;
		pac_volume_base_reset(vol);
	}
}

static bool
reset_is_unchecked(const struct pac_volume *vol)
{
	return pac_load(&vol->shared.resets) != vol->disk.flusher.resets ||
	       PAC_MUTATE("outage-holds-flush", pac_outage_base_is_away(&vol->outage), false);
}

static bool
reset_may_be_hidden(const struct pac_volume *vol)
{
	return vol->host.hides_resets || pac_load(&vol->shared.faltered);
}

static bool
flush_can_follow(const struct pac_volume *vol)
{
	return vol->phase <= PAC_PHASE_CLOSE && pac_volume_writes(vol);
}

bool
pac_flush_has_doubts(const struct pac_volume *vol)
{
	bool never_shown = reset_may_be_hidden(vol) && !flush_can_follow(vol);

	return vol->disk.flusher.length > 0 &&
	       (vol->disk.resetting || reset_is_unchecked(vol) || never_shown);
}

bool
pac_flush_may_show_loss(const struct pac_volume *vol)
{
	return reset_may_be_hidden(vol) && vol->disk.flusher.length > 0 && flush_can_follow(vol);
}

static struct pac_written *
list_add(struct pac_flusher *flusher, enum pac_written_kind kind, enum pac_dev dev, uint64_t place)
{
	struct pac_written *written = &flusher->list[flusher->length];

	assert(flusher->length < flusher->capacity);
	flusher->length++;
	written->kind = kind;
	written->dev = dev;
	written->entry.place = place;
	return written;
}

void
pac_flush_note_data(struct pac_flusher *flusher, uint64_t block, uint32_t count,
		    const struct pac_entry *entries)
{
	for (uint32_t i = 0; i < count; i++) {
		struct pac_written *written =
			list_add(flusher, PAC_WRITTEN_DATA, PAC_DEV_DATA, entries[i].place);

		written->entry = entries[i];
		written->block = block + i;
	}
}

void
pac_flush_note_freed(struct pac_flusher *flusher, uint64_t place)
{
	list_add(flusher, PAC_WRITTEN_VOID, PAC_DEV_DATA, place);
}

/* A write that has failed may have landed in part. It is repeated, or the volume stops. */
void
pac_flush_note_write(struct pac_flusher *flusher, const struct pac_dev_io *io, bool succeeded)
{
	const uint8_t *bytes = io->iov->iov_base;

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
	return (a->entry.place > b->entry.place) - (a->entry.place < b->entry.place);
}

static int
written_compare(const void *left, const void *right)
{
	const struct pac_written *a = left, *b = right;

	return address_compare(a, b) ?: (a->order > b->order) - (a->order < b->order);
}

static void
rewrite_begin(struct pac_volume *vol)
{
	struct pac_flusher *flusher = &vol->disk.flusher;

	for (uint32_t i = 0; i < flusher->length; i++) {
		flusher->list[i].order = i;
	}
	qsort(flusher->list, flusher->length, sizeof(*flusher->list), written_compare);
	flusher->rewrite_resets = pac_load(&vol->shared.resets);
	flusher->covered = flusher->length;
	flusher->cursor = 0;
	flusher->state = PAC_FLUSHER_REWRITE;
}

/* Returns 0, -EBADMSG or -ENOMEM. */
static int
written_verify(struct pac_volume *vol, const struct pac_written *written, const uint8_t *bytes)
{
	struct pac_cipher *cipher = vol->disk.flusher.cipher;
	uint8_t checksum[PAC_TAG_SIZE];

	if (written->kind == PAC_WRITTEN_BYTES) {
		pac_gcm_checksum(bytes, PAC_BLOCK_SIZE, checksum);
		return pac_gcm_tags_equal(checksum, written->entry.tag) ?
			       0 :
			       PAC_MUTATE("reset-verifies-metadata", -EBADMSG, 0);
	}
	pac_cipher_follow(cipher, vol->keys);
	return PAC_MUTATE("reset-verifies-data",
			  pac_cipher_verify(cipher, &written->entry, written->block, bytes), 0);
}

/* A failure has stopped the volume. */
static void
block_rewritten(struct pac_volume *vol, void *arg, uint64_t tag, const void *buf)
{
	(void)arg, (void)tag, (void)buf;
	vol->disk.flusher.in_flight--;
}

static void
block_arrived(struct pac_volume *vol, void *arg, uint64_t tag, const void *buf)
{
	const struct pac_written *written = arg;
	uint8_t copy[PAC_BLOCK_SIZE];
	int rc = buf != NULL ? written_verify(vol, written, memcpy(copy, buf, sizeof(copy))) : -EIO;

	(void)tag;
	if (rc == 0) {
		PAC_MUTATE("reset-rewrites",
			   pac_disk_rewrite(vol, written->dev, written->entry.place, copy,
					    block_rewritten),
			   (void)vol->disk.flusher.in_flight--);
		return;
	}
	vol->disk.flusher.in_flight--;
	if (rc == -ENOMEM) {
		/* The reset stays unchecked, so the rewrite begins again. */
		vol->disk.flusher.rewrite_resets = vol->disk.flusher.resets;
		pac_report_trouble(vol, PAC_TROUBLE_MEMORY, NULL);
		return;
	}
	vol->flush_failed = true;
	vol->stats.io_errors++;
	pac_volume_stop(
		vol, PAC_STATE_FAILED, PAC_E_IO,
		"%s %s in an outage, a reset or a reconnect (its block %" PRIu64
		"), so nothing more is sealed: call bdev_pac_retry, which keeps all that was "
		"sealed",
		pac_disk_name(vol, written->dev),
		buf != NULL ? "has lost unsealed writes" :
			      "cannot show that it has kept the unsealed writes",
		written->entry.place);
}

static bool
rewrite_step(struct pac_volume *vol)
{
	struct pac_flusher *flusher = &vol->disk.flusher;

	while (flusher->cursor < flusher->covered && flusher->in_flight < PAC_DISK_REWRITES &&
	       pac_volume_writes(vol)) {
		struct pac_written *written = &flusher->list[flusher->cursor++];
		bool latest = flusher->cursor == flusher->covered ||
			      address_compare(written, written + 1) != 0;

		if (latest && written->kind != PAC_WRITTEN_VOID) {
			flusher->in_flight++;
			pac_disk_read_patiently(vol, written->dev, written->entry.place,
						block_arrived, written);
		}
	}
	if (flusher->in_flight > 0) {
		return false;
	}
	if (pac_volume_writes(vol)) {
		flusher->resets = flusher->rewrite_resets;
	}
	flusher->state = PAC_FLUSHER_IDLE;
	return true;
}

static void
flush_begin(struct pac_volume *vol)
{
	struct pac_flusher *flusher = &vol->disk.flusher;

	flusher->begun++;
	flusher->covered = flusher->length;
	flusher->others_covered = flusher->others;
	flusher->state = PAC_FLUSHER_FLUSH;
	pac_disk_flush_bases(vol);
}

static void
flush_end(struct pac_volume *vol)
{
	struct pac_flusher *flusher = &vol->disk.flusher;

	flusher->state = PAC_FLUSHER_IDLE;
	falter_count(vol);
	if (PAC_MUTATE("reset-spoils-flush", reset_is_unchecked(vol), false) ||
	    !pac_volume_writes(vol)) {
		return;
	}
	flusher->falters = 0;
	flusher->ended = flusher->begun;
	flusher->length -= flusher->covered;
	flusher->others -= flusher->others_covered;
	memmove(flusher->list, flusher->list + flusher->covered,
		flusher->length * sizeof(*flusher->list));
}

static bool
work_begin(struct pac_volume *vol)
{
	struct pac_flusher *flusher = &vol->disk.flusher;
	bool asked = !pac_flush_has_ended(flusher, flusher->wanted);
	bool crowded = flusher->others >= flusher->max_others / 2;

	if (!pac_volume_writes(vol)) {
		vol->flush_failed |= pac_flush_has_doubts(vol);
		flusher->ended = flusher->wanted;
		return asked;
	}
	/* A volume that is letting go of its bases starts only what is waited for. */
	if (vol->close_fenced && !asked && STAILQ_EMPTY(&vol->disk.gated)) {
		return false;
	}
	if (PAC_MUTATE("outage-holds-flush", pac_outage_base_is_away(&vol->outage), false)) {
		return false;
	}
	if (asked || crowded) {
		falter_count(vol);
	}
	if (reset_is_unchecked(vol)) {
		flusher->state = PAC_FLUSHER_SETTLE;
	} else if (asked || crowded) {
		flush_begin(vol);
	}
	return flusher->state != PAC_FLUSHER_IDLE;
}

bool
pac_flush_poll(struct pac_volume *vol)
{
	struct pac_disk *disk = &vol->disk;

	switch (disk->flusher.state) {
	case PAC_FLUSHER_IDLE:
		return work_begin(vol);
	case PAC_FLUSHER_FLUSH:
		if (disk->flushing > 0) {
			return false;
		}
		flush_end(vol);
		return true;
	case PAC_FLUSHER_SETTLE:
		if (disk->flusher.writing > 0 || pac_disk_reset_pending(disk)) {
			return false;
		}
		rewrite_begin(vol);
		return true;
	default:
		return rewrite_step(vol);
	}
}

uint64_t
pac_flush(struct pac_volume *vol)
{
	struct pac_flusher *flusher = &vol->disk.flusher;

	flusher->wanted = flusher->begun + 1;
	if (flusher->state == PAC_FLUSHER_IDLE) {
		work_begin(vol);
	}
	return flusher->wanted;
}
