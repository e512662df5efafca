/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "header.h"

#include "anchor.h"
#include "cache_loss.h"
#include "config.h"
#include "disk.h"
#include "leftovers.h"
#include "medium.h"
#include "model.h"

#include "engine/volume/volume.h"

#define MAX_END_BLOCKS 32

struct header_version {
	struct pac_header header;
	struct pac_layout layout;
	uint8_t key[PAC_KEY_SIZE];
	enum pac_update_kind made_by;
	bool key_is_fresh;
	/* A base had lied to the boot that wrote it, and so may have hidden blocks from a wipe. */
	bool after_lie;
	/*
	 * The anchor's secret, if a re-encryption that must replace it is under way; else zeroes.
	 */
	uint8_t old_secret[PAC_ANCHOR_SECRET_SIZE];
};

/* The next header is the last one that a header update has sent to the base. */
static struct header_version g_current, g_next;
static uint8_t g_old_key[PAC_KEY_SIZE];
/* A header update may have been answered, as undecided, before its header is written. */
static uint8_t g_asked_key[PAC_KEY_SIZE];
static enum pac_update_kind g_asked_kind;

/* What the anchor demanded before its latest change. */
static uint8_t g_last_secret[PAC_ANCHOR_SECRET_SIZE];

/* Whether the anchor has a destroy's mark, and whether a base has lied, or been reset, since. */
static bool g_destroying, g_lied_to_destroy, g_reset_in_destroy;
/* The blocks of the ends on which a failed write could still land when the anchor got that mark. */
static bool g_uncancelled[PAC_DEVS][2 * MAX_END_BLOCKS];

static void
past_forget(void)
{
	g_destroying = g_lied_to_destroy = g_reset_in_destroy = false;
	memset(g_uncancelled, 0, sizeof(g_uncancelled));
	memset(&g_next.header, 0, sizeof(g_next.header));
	memset(g_old_key, 0, sizeof(g_old_key));
}

void
header_reset(void)
{
	struct pac_error err;

	past_forget();
	leftovers_reset();
	memset(&g_current.header, 0, sizeof(g_current.header));
	memset(g_current.old_secret, 0, sizeof(g_current.old_secret));
	g_current.key_is_fresh = true;
	g_current.header.version = g_config.opts.limits.format_version;
	memcpy(g_current.key, g_config.key, PAC_KEY_SIZE);
	SIM_CHECK(pac_layout_plan(&g_current.layout, &g_config.opts, g_config.dev_blocks, &err) ==
			  0,
		  "simulator", "%s", err.message);
	config_set_size(g_current.layout.blocks);
}

const struct pac_layout *
header_layout(void)
{
	return &g_current.layout;
}

uint32_t
header_ancestors(void)
{
	return g_current.header.ancestors;
}

const uint8_t *
header_old_key(void)
{
	return pac_is_zero(g_old_key, sizeof(g_old_key)) ? NULL : g_old_key;
}

bool
header_key_is_fresh(void)
{
	return g_current.key_is_fresh;
}

void
header_note_update(void)
{
	const struct pac_header_update *update = g_sim.vol->header_updater.current;
	const struct pac_header_update *drop = &g_sim.vol->reencryption.drop;

	g_lied_to_destroy |= g_destroying && (g_sim.excuses & SIM_EXCUSE_LIE);
	g_reset_in_destroy |= g_destroying && ((g_faults.base_reset != 0 && disk_was_reset()) ||
					       cache_loss_happened());
	SIM_CHECK(!g_sim.vol->reencryption.dropping || update == drop ||
			  STAILQ_FIRST(&g_sim.vol->header_updater.queue) == &drop->request,
		  "drop-order", "a drop waits behind an update that may bring more work");
	if (update != NULL) {
		memcpy(g_asked_key, update->kind == PAC_UPDATE_REKEY ? update->key : g_config.key,
		       PAC_KEY_SIZE);
		g_asked_kind = update->kind;
	}
}

/* A power loss could take the uuid in a header's first sector, and leave the keys in its second. */
static void
check_wipe_order(const struct pac_dev_io *io)
{
	if (!g_destroying || g_lied_to_destroy || (g_sim.excuses & SIM_EXCUSE_LIE) ||
	    io->dev != g_current.layout.meta ||
	    (io->block != PAC_HEADER_BLOCK(0) && io->block != PAC_HEADER_BLOCK(1)) ||
	    !pac_is_zero(io->iov->iov_base, SIM_SECTOR)) {
		return;
	}
	SIM_CHECK(memcmp(medium_read_durable(io->dev, io->block), &g_current.header,
			 PAC_BLOCK_SIZE) != 0,
		  "destroy-order", "a destroy zeroes a header that is still whole");
}

void
header_note_write(const struct pac_dev_io *io)
{
	const struct pac_header_updater *updater = &g_sim.vol->header_updater;
	/* The latest header update that has written the old header's first copy again. */
	static struct pac_hash refreshed;
	struct pac_error err;

	check_wipe_order(io);
	if (updater->state == PAC_UPDATER_REFRESH && io->dev == g_current.layout.meta &&
	    io->block == PAC_HEADER_BLOCK(0)) {
		refreshed = updater->header.digest;
	}
	if (updater->state != PAC_UPDATER_SPARE_COPY || io->dev != g_current.layout.meta ||
	    (io->block != PAC_HEADER_BLOCK(0) && io->block != PAC_HEADER_BLOCK(1)) ||
	    pac_hash_equal(&updater->header.digest, &g_next.header.digest)) {
		return;
	}
	SIM_CHECK(pac_hash_equal(&refreshed, &updater->header.digest), "header-unrefreshed",
		  "a header update relies on a first copy that it has not written again");
	memcpy(&g_next.header, io->iov->iov_base, PAC_BLOCK_SIZE);
	SIM_CHECK(pac_header_parse(&g_next.header, &g_next.layout, &err) == 0, "bad-header", "%s",
		  err.message);
	g_next.after_lie = (g_sim.excuses & SIM_EXCUSE_LIE) || model_is_damaged();
	memcpy(g_next.key, g_asked_key, PAC_KEY_SIZE);
	g_next.made_by = g_asked_kind;
}

static void
count_change(void)
{
	const struct pac_layout *old = &g_current.layout, *layout = &g_next.layout;

	g_count.upgrades += g_next.header.version > g_current.header.version;
	if (g_current.header.converting && !g_next.header.converting) {
		g_count.conversions++;
		g_count.converted_trees += g_next.header.leaves == PAC_LEAVES_AES_GCM;
	}
	g_count.clone_growths += g_next.header.ancestors > 0 && layout->blocks > old->blocks;
	g_count.growths += layout->blocks > old->blocks;
	g_count.taller_trees += layout->tree.height > old->tree.height;
	g_count.taller_bitmaps += layout->bitmaps[PAC_BITMAP_ALLOCATED].height >
				  old->bitmaps[PAC_BITMAP_ALLOCATED].height;
	g_count.moved_journals += layout->journal_start != old->journal_start;
}

static void
follow_secret(void)
{
	const uint8_t *secret = g_anchor_store.secret;
	bool begins = g_next.header.key_number != g_current.header.key_number;

	memcpy(g_next.old_secret,
	       begins && g_next.header.version >= 2 ? g_last_secret : g_current.old_secret,
	       PAC_ANCHOR_SECRET_SIZE);
	if (!g_next.header.reencrypting &&
	    !pac_is_zero(g_next.old_secret, PAC_ANCHOR_SECRET_SIZE)) {
		SIM_CHECK(memcmp(g_next.old_secret, secret, PAC_ANCHOR_SECRET_SIZE) != 0,
			  "old-secret", "a re-encryption ends, and the anchor has its old secret");
		memset(g_next.old_secret, 0, PAC_ANCHOR_SECRET_SIZE);
		g_count.new_secrets++;
	}
}

/* Beside the key that the simulator opens with, a volume may have the spare key. */
static void
follow_spare_key(void)
{
	bool had = g_current.header.key_table.count > 1, has = g_next.header.key_table.count > 1;

	SIM_CHECK(had == has ||
			  g_next.made_by == (has ? PAC_UPDATE_ADD_KEY : PAC_UPDATE_REMOVE_KEY),
		  "spare-key", "a header update that was not about the spare key has %s it",
		  has ? "added" : "removed");
	SIM_CHECK(has || !had || g_next.header.key_number != g_current.header.key_number,
		  "removed-key", "a removed key still unwraps the volume key, from the old header");
	g_count.removed_keys += had && !has;
}

static void
follow_ancestors(void)
{
	bool reencrypted = g_current.header.reencrypting && !g_next.header.reencrypting;

	SIM_CHECK(g_next.header.ancestors == (reencrypted ? 0 : g_current.header.ancestors),
		  "ancestors", "a header update leaves %u of %u ancestors", g_next.header.ancestors,
		  g_current.header.ancestors);
	g_count.unshared_clones += reencrypted && g_current.header.ancestors > 0;
}

static void
follow_header(void)
{
	SIM_TRACE("the anchor names header %" PRIu64, g_next.header.revision);
	SIM_CHECK(g_sim.vol->rt.phase != PAC_PHASE_OPEN || g_config.opts.adopt != PAC_ADOPT_NONE ||
			  (g_sim.excuses & SIM_EXCUSE_LIE),
		  "unsealed-header", "an open goes on from a header that the anchor never took");
	count_change();
	follow_secret();
	follow_spare_key();
	follow_ancestors();
	g_next.key_is_fresh =
		g_next.header.key_number != g_current.header.key_number ||
		(g_current.key_is_fresh && memcmp(g_next.key, g_config.key, PAC_KEY_SIZE) == 0);
	if (memcmp(g_next.key, g_config.key, PAC_KEY_SIZE) != 0) {
		memcpy(g_old_key, g_config.key, PAC_KEY_SIZE);
		memcpy(g_config.key, g_next.key, PAC_KEY_SIZE);
		g_count.rekeys++;
	}
	g_count.fresh_keys += g_next.header.key_number != g_current.header.key_number;
	if (pac_reencrypt_is_owed(&g_current.header) && !pac_reencrypt_is_owed(&g_next.header) &&
	    !g_next.after_lie && !model_is_damaged()) {
		leftovers_check(&g_next.header);
	}
	g_current = g_next;
}

/* A clone keeps its origin's layout. Its origin's key is now a wrong one. */
static void
follow_clone(void)
{
	SIM_TRACE("the anchor names the clone's header");
	g_current.header = g_sim.vol->sb.header;
	g_current.key_is_fresh = true;
	memset(g_current.old_secret, 0, PAC_ANCHOR_SECRET_SIZE);
	memcpy(g_old_key, g_config.key, PAC_KEY_SIZE);
	memcpy(g_current.key, g_config.clone_key, PAC_KEY_SIZE);
	memcpy(g_config.key, g_config.clone_key, PAC_KEY_SIZE);
}

/* The index counts through the volume's first end on a base, and then through its last. */
static uint64_t
end_block(enum pac_dev dev, uint64_t index)
{
	uint64_t length = g_config.opts.limits.end_blocks;

	assert(length <= MAX_END_BLOCKS);
	return index < length ? index : g_current.layout.needs[dev] - 2 * length + index;
}

static void
note_uncancelled(void)
{
	for (enum pac_dev dev = 0; dev <= g_current.layout.meta; dev++) {
		for (uint64_t i = 0; i < 2 * g_config.opts.limits.end_blocks; i++) {
			g_uncancelled[dev][i] = disk_has_uncancelled_write(dev, end_block(dev, i));
		}
	}
}

void
header_anchor_changed(const struct pac_seal *seal)
{
	if (!g_destroying && seal->state == PAC_SEAL_DESTROYING) {
		note_uncancelled();
	}
	g_destroying = seal->state == PAC_SEAL_DESTROYING;
	if (g_config.opts.derive == PAC_DERIVE_CLONE && seal->state != PAC_SEAL_CLONING &&
	    !pac_hash_equal(&seal->header_digest, &g_current.header.digest)) {
		SIM_CHECK(seal->checkpoint.number >
				  anchor_seal(&g_snapshot_store).checkpoint.number,
			  "clone-too-early", "a clone is ready, and has no checkpoint of its own");
		follow_clone();
	}
	if (pac_hash_equal(&seal->header_digest, &g_next.header.digest) &&
	    !pac_hash_equal(&seal->header_digest, &g_current.header.digest)) {
		follow_header();
	}
	memcpy(g_last_secret, g_anchor_store.secret, PAC_ANCHOR_SECRET_SIZE);
}

bool
header_has_torn_copy(void)
{
	bool torn = false;

	for (int i = 0; i < 2 * MEDIUM_LEGS; i++) {
		torn |= !pac_header_is_whole((const struct pac_header *)medium_read_leg(
			g_current.layout.meta, PAC_HEADER_BLOCK(i % 2), i / 2));
	}
	return torn;
}

void
header_check_copies(void)
{
	for (int copy = 0; copy < 2 && g_sim.excuses == 0; copy++) {
		const uint8_t *stored =
			medium_read_durable(g_current.layout.meta, PAC_HEADER_BLOCK(copy));

		SIM_CHECK(memcmp(stored, &g_sim.vol->sb.header, PAC_BLOCK_SIZE) == 0, "old-header",
			  "a rekey or an open has succeeded, and copy %d of the header differs",
			  copy);
	}
}

static bool
is_blank(const uint8_t *bytes)
{
	for (uint32_t i = 0; i < PAC_BLOCK_SIZE; i++) {
		if (bytes[i] != bytes[i - i % SIM_SECTOR] || (bytes[i] != 0 && bytes[i] != 0xff)) {
			return false;
		}
	}
	return true;
}

static void
check_ends(enum pac_dev dev)
{
	for (uint64_t i = 0; i < 2 * g_config.opts.limits.end_blocks; i++) {
		uint64_t block = end_block(dev, i);

		SIM_CHECK(g_uncancelled[dev][i] || is_blank(medium_read_durable(dev, block)),
			  "destroy-wipes",
			  "the anchor's record goes while base %d block %" PRIu64 " is not blank",
			  dev, block);
	}
}

/* The bases are larger than the volume, but might have ended where it does. */
void
header_check_wiped(void)
{
	const struct pac_layout *layout = &g_current.layout;

	if (g_lied_to_destroy || (g_sim.excuses & SIM_EXCUSE_LIE)) {
		return;
	}
	for (int copy = 0; copy < 2; copy++) {
		const struct pac_header *header = (const struct pac_header *)medium_read_durable(
			layout->meta, PAC_HEADER_BLOCK(copy));

		SIM_CHECK(pac_is_zero(header->key_slots, sizeof(header->key_slots)),
			  "destroy-wipes",
			  "the anchor's record goes while copy %d of the header has a key", copy);
	}
	/* A failed write can land at any time if the reset that was to stop it has failed too. */
	if (pac_alloc_has_late_writes(&g_sim.vol->allocator)) {
		return;
	}
	/* What an earlier try left in a cache reads as blank, and a reset may bring it back. */
	for (enum pac_dev dev = 0; dev <= layout->meta && !g_reset_in_destroy; dev++) {
		check_ends(dev);
	}
}

struct header_version *
header_save(void)
{
	return memcpy(sim_realloc(NULL, sizeof(g_current)), &g_current, sizeof(g_current));
}

void
header_restore(const struct header_version *saved)
{
	past_forget();
	g_current = *saved;
	memcpy(g_config.key, g_current.key, PAC_KEY_SIZE);
	config_set_size(g_current.layout.blocks);
}
