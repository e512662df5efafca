/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "medium.h"

#include "config.h"

#include "engine/volume/volume.h"

#define INDEX_SIZE   (1u << 18)
#define THIN_SLOTS   (1u << 14)
#define BOTH_LEGS    3
#define FILLED_WORDS (1u << 14)

/* Shared, and never changed once filled. NULL stands for zeroes. */
struct contents {
	uint8_t bytes[PAC_BLOCK_SIZE];
	uint32_t refs;
	struct contents *next_free;
};

/* A block that was written at some time. */
struct slot {
	enum pac_dev dev;
	uint64_t block;
	uint32_t bucket;
	uint32_t cached_writes;
	struct contents *durable[MEDIUM_LEGS];
	struct contents *visible[MEDIUM_LEGS];
	struct contents *past[MEDIUM_PAST];
};

struct cached_write {
	uint32_t slot;
	uint8_t sectors;
	uint8_t legs;
	/* Reads see it, but no flush takes it to the medium. */
	bool stranded;
	bool unmaps;
	struct contents *contents;
	/* Not 0 while the write is in flight. */
	uint64_t ticket;
	uint64_t completed;
};

struct medium_image {
	uint32_t count;
	struct contents *blocks[];
};

static struct {
	/* A slot keeps its number until the bases are erased. The index holds numbers plus one. */
	struct slot slots[INDEX_SIZE / 2];
	uint32_t slot_count;
	uint32_t index[INDEX_SIZE];
	/* A repair that has lost the leaf bitmap may write every leaf, and so pass THIN_SLOTS. */
	bool repaired;

	/*
	 * A mirror's wipe fills far more untouched blocks than there are slots. Each of those is a
	 * bit here until it gets a slot, and is durable at once. The key of a word in use is not 0.
	 */
	struct filled {
		uint64_t key;
		uint64_t bits;
	} filled[FILLED_WORDS];
	uint32_t filled_count;

	/* Oldest first. */
	struct cached_write *cache;
	uint32_t cache_count;
	uint32_t cache_capacity;
	uint64_t clock;
	/* A leg, as a bit, that writes do not reach. */
	uint8_t cut_off;

	struct contents *free;
} g_medium;

static const uint8_t g_zeroes[PAC_BLOCK_SIZE];

static const uint8_t *
bytes_of(const struct contents *contents)
{
	return contents ? contents->bytes : g_zeroes;
}

static void
assign(struct contents **holder, struct contents *contents)
{
	struct contents *old = *holder;

	if (contents != NULL) {
		contents->refs++;
	}
	if (old != NULL && --old->refs == 0) {
		old->next_free = g_medium.free;
		g_medium.free = old;
	}
	*holder = contents;
}

static void
copy_sectors(uint8_t *dst, const uint8_t *src, uint8_t sectors)
{
	uint32_t i;

	if (sectors == MEDIUM_ALL_SECTORS) {
		memcpy(dst, src, PAC_BLOCK_SIZE);
		return;
	}
	PAC_FOREACH_BIT(i, sectors) {
		memcpy(dst + i * SIM_SECTOR, src + i * SIM_SECTOR, SIM_SECTOR);
	}
}

/* Replace what the holder has with a copy that takes the given sectors from data. */
static void
overlay(struct contents **holder, const uint8_t *data, uint8_t sectors)
{
	struct contents *merged = g_medium.free;

	if (merged != NULL) {
		g_medium.free = merged->next_free;
	} else {
		merged = sim_realloc(NULL, sizeof(*merged));
	}
	merged->refs = 0;
	copy_sectors(merged->bytes, bytes_of(*holder), ~sectors);
	copy_sectors(merged->bytes, data, sectors);
	assign(holder, merged);
}

/* The same for some legs of a block, which share the result where they can. */
static void
overlay_legs(struct contents **holders, uint8_t legs, const uint8_t *data, uint8_t sectors)
{
	if (legs == BOTH_LEGS && (holders[0] == holders[1] || sectors == MEDIUM_ALL_SECTORS)) {
		overlay(&holders[0], data, sectors);
		assign(&holders[1], holders[0]);
		return;
	}
	for (int leg = 0; leg < MEDIUM_LEGS; leg++) {
		if (legs >> leg & 1) {
			overlay(&holders[leg], data, sectors);
		}
	}
}

static struct filled *
find_filled(enum pac_dev dev, uint64_t block, bool create)
{
	uint64_t key = 1 + block / 64 * PAC_DEVS + dev;
	struct filled *filled = &g_medium.filled[sim_mix(key) % FILLED_WORDS];

	while (filled->key != 0 && filled->key != key) {
		filled = &g_medium.filled[(filled - g_medium.filled + 1) % FILLED_WORDS];
	}
	if (create && filled->key == 0) {
		SIM_CHECK(++g_medium.filled_count < FILLED_WORDS, "thin-base",
			  "the wipe has filled far more blocks than the volume has used");
		filled->key = key;
	}
	return filled;
}

/* What a block holds if it has no slot. */
static const uint8_t *
untouched_bytes(enum pac_dev dev, uint64_t block)
{
	static const uint8_t filler[] = { [0 ... PAC_BLOCK_SIZE - 1] = PAC_FILLER };

	return g_medium.filled_count != 0 &&
			       find_filled(dev, block, false)->bits >> block % 64 & 1 ?
		       filler :
		       g_zeroes;
}

static struct slot *
find_slot(enum pac_dev dev, uint64_t block, bool create)
{
	uint32_t bucket = sim_mix(block * PAC_DEVS + dev) % INDEX_SIZE;
	struct slot *slot;

	for (; g_medium.index[bucket] != 0; bucket = (bucket + 1) % INDEX_SIZE) {
		slot = &g_medium.slots[g_medium.index[bucket] - 1];
		if (slot->block == block && slot->dev == dev) {
			return slot;
		}
	}
	if (!create) {
		return NULL;
	}
	g_medium.repaired |= g_config.opts.repair && g_sim.vol != NULL &&
			     g_sim.vol->bitmaps[PAC_BITMAP_LEAVES].damaged;
	SIM_CHECK(g_medium.slot_count <
			  (g_medium.repaired ? PAC_COUNTOF(g_medium.slots) : THIN_SLOTS),
		  "thin-base", "the engine wrote far more blocks than the workload keeps alive");
	slot = &g_medium.slots[g_medium.slot_count++];
	*slot = (struct slot){ .dev = dev, .block = block, .bucket = bucket };
	g_medium.index[bucket] = g_medium.slot_count;
	if (untouched_bytes(dev, block) != g_zeroes) {
		overlay_legs(slot->durable, BOTH_LEGS, untouched_bytes(dev, block),
			     MEDIUM_ALL_SECTORS);
		assign(&slot->visible[0], slot->durable[0]);
		assign(&slot->visible[1], slot->durable[1]);
	}
	return slot;
}

/* Remove the cached writes that have no sectors left. */
static void
compact_cache(void)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < g_medium.cache_count; i++) {
		struct cached_write *write = &g_medium.cache[i];

		if (write->sectors != 0) {
			g_medium.cache[kept++] = *write;
		} else {
			g_medium.slots[write->slot].cached_writes--;
			assign(&write->contents, NULL);
		}
	}
	g_medium.cache_count = kept;
}

/* Give a block contents that no power loss changes. Call compact_cache() afterwards. */
static void
force(struct slot *slot, struct contents *contents)
{
	for (uint32_t i = 0; slot->cached_writes != 0 && i < g_medium.cache_count; i++) {
		if (&g_medium.slots[g_medium.cache[i].slot] == slot) {
			g_medium.cache[i].sectors = 0;
		}
	}
	for (int leg = 0; leg < MEDIUM_LEGS; leg++) {
		assign(&slot->durable[leg], contents);
		assign(&slot->visible[leg], contents);
	}
}

/* A base that showed lost bytes once more could not be said to heal afterwards. */
static void
forget_past(struct slot *slot)
{
	for (int age = 0; age < MEDIUM_PAST; age++) {
		assign(&slot->past[age], NULL);
	}
}

void
medium_erase(void)
{
	for (uint32_t i = 0; i < g_medium.cache_count; i++) {
		g_medium.cache[i].sectors = 0;
	}
	compact_cache();
	for (uint32_t i = 0; i < g_medium.slot_count; i++) {
		struct slot *slot = &g_medium.slots[i];

		force(slot, NULL);
		forget_past(slot);
		g_medium.index[slot->bucket] = 0;
	}
	g_medium.slot_count = 0;
	g_medium.repaired = false;
	if (g_medium.filled_count != 0) {
		memset(g_medium.filled, 0, sizeof(g_medium.filled));
		g_medium.filled_count = 0;
	}
}

const uint8_t *
medium_read_leg(enum pac_dev dev, uint64_t block, int leg)
{
	const struct slot *slot = find_slot(dev, block, false);

	if (slot == NULL) {
		return untouched_bytes(dev, block);
	}
	g_count.split_reads += leg != 0 && slot->visible[0] != slot->visible[1];
	return bytes_of(slot->visible[leg]);
}

const uint8_t *
medium_read(enum pac_dev dev, uint64_t block)
{
	return medium_read_leg(dev, block, 0);
}

const uint8_t *
medium_read_durable(enum pac_dev dev, uint64_t block)
{
	const struct slot *slot = find_slot(dev, block, false);

	return slot ? bytes_of(slot->durable[0]) : untouched_bytes(dev, block);
}

const uint8_t *
medium_read_past(enum pac_dev dev, uint64_t block, uint32_t age)
{
	const struct slot *slot = find_slot(dev, block, false);

	return bytes_of(slot ? slot->past[age] : NULL);
}

bool
medium_holds(enum pac_dev dev, uint64_t block, const void *bytes)
{
	const struct slot *slot = find_slot(dev, block, false);
	uint32_t matching = 0;

	/* A read may take each sector from another leg. */
	for (int leg = 0; leg < MEDIUM_LEGS; leg++) {
		const uint8_t *held =
			slot ? bytes_of(slot->visible[leg]) : untouched_bytes(dev, block);

		for (uint32_t at = 0; at < PAC_BLOCK_SIZE; at += SIM_SECTOR) {
			bool same = memcmp((const uint8_t *)bytes + at, held + at, SIM_SECTOR) == 0;

			matching |= (uint32_t)same << (at / SIM_SECTOR);
		}
	}
	return matching == MEDIUM_ALL_SECTORS;
}

bool
medium_was_written(enum pac_dev dev, uint64_t block)
{
	return find_slot(dev, block, false) != NULL;
}

uint32_t
medium_written_count(void)
{
	return g_medium.slot_count;
}

bool
medium_written_block(uint32_t index, enum pac_dev *dev, uint64_t *block)
{
	if (index >= g_medium.slot_count) {
		return false;
	}
	*dev = g_medium.slots[index].dev;
	*block = g_medium.slots[index].block;
	return true;
}

static bool
fills_mirror(const uint8_t *data, uint8_t sectors)
{
	const uint8_t *sector = data + __builtin_ctz(sectors) * SIM_SECTOR;

	return g_config.mirrored && sector[0] == PAC_FILLER &&
	       memcmp(sector, sector + 1, SIM_SECTOR - 1) == 0;
}

void
medium_write(enum pac_dev dev, uint64_t block, const uint8_t *data, uint8_t sectors,
	     uint64_t ticket)
{
	struct slot *slot = find_slot(dev, block, !fills_mirror(data, sectors));
	uint8_t legs = BOTH_LEGS & ~g_medium.cut_off;
	struct cached_write *write;

	if (slot == NULL) {
		find_filled(dev, block, true)->bits |= 1ULL << block % 64;
		return;
	}
	for (int age = MEDIUM_PAST - 1; age > 0; age--) {
		assign(&slot->past[age], slot->past[age - 1]);
	}
	assign(&slot->past[0], slot->visible[0]);
	overlay_legs(slot->visible, legs, data, sectors);

	SIM_RESERVE(g_medium.cache, g_medium.cache_count, g_medium.cache_capacity);
	write = &g_medium.cache[g_medium.cache_count++];
	*write = (struct cached_write){
		.slot = slot - g_medium.slots,
		.sectors = sectors,
		.legs = legs,
		.unmaps = data == g_zeroes,
		.ticket = ticket,
		.completed = g_medium.clock,
	};
	assign(&write->contents, slot->visible[!(legs & 1)]);
	slot->cached_writes++;
}

void
medium_unmap(uint64_t block, uint32_t count, bool whole, uint64_t ticket)
{
	for (; count > 0; block++, count--) {
		const struct slot *slot = find_slot(PAC_DEV_DATA, block, false);
		uint8_t sectors;

		if (slot == NULL || (slot->visible[0] == slot->visible[1] &&
				     pac_is_zero(bytes_of(slot->visible[0]), PAC_BLOCK_SIZE))) {
			continue;
		}
		sectors = whole ? MEDIUM_ALL_SECTORS : medium_some_sectors();
		if (sectors != 0) {
			medium_write(PAC_DEV_DATA, block, g_zeroes, sectors, ticket);
		}
	}
}

void
medium_complete(uint64_t ticket)
{
	for (uint32_t i = 0; i < g_medium.cache_count; i++) {
		if (g_medium.cache[i].ticket == ticket) {
			g_medium.cache[i].ticket = 0;
			g_medium.cache[i].completed = g_medium.clock;
		}
	}
}

void
medium_cut_off_leg(int leg)
{
	g_medium.cut_off = 1u << leg;
}

void
medium_restart(void)
{
	g_medium.cut_off = 0;
	for (uint32_t i = 0; i < g_medium.cache_count; i++) {
		g_medium.cache[i].ticket = 0;
	}
}

bool
medium_is_flushed(void)
{
	return g_medium.cache_count == 0;
}

bool
medium_is_cached(enum pac_dev dev, uint64_t block)
{
	const struct slot *slot = find_slot(dev, block, false);

	return slot != NULL && slot->cached_writes != 0;
}

uint64_t
medium_flush_start(void)
{
	return g_medium.clock++;
}

static void
persist(const struct cached_write *write, uint8_t legs, uint8_t sectors)
{
	struct contents **durable = g_medium.slots[write->slot].durable;

	for (int leg = 0; sectors == MEDIUM_ALL_SECTORS && leg < MEDIUM_LEGS; leg++) {
		if (legs >> leg & 1) {
			assign(&durable[leg], write->contents);
		}
	}
	if (sectors != 0 && sectors != MEDIUM_ALL_SECTORS) {
		overlay_legs(durable, legs, write->contents->bytes, sectors);
	}
}

void
medium_flush_end(enum pac_dev dev, uint64_t mark)
{
	for (uint32_t i = 0; i < g_medium.cache_count; i++) {
		struct cached_write *write = &g_medium.cache[i];
		const struct slot *slot = &g_medium.slots[write->slot];

		if (slot->dev != dev || write->ticket != 0 || write->completed > mark ||
		    write->stranded) {
			continue;
		}
		persist(write, write->legs, write->sectors);
		/* What this write replaced in the cache can no longer reach the medium. */
		for (uint32_t older = 0; slot->cached_writes > 1 && older < i; older++) {
			if (g_medium.cache[older].slot == write->slot) {
				g_medium.cache[older].sectors &= ~write->sectors;
			}
		}
		write->sectors = 0;
	}
	compact_cache();
}

uint8_t
medium_some_sectors(void)
{
	if (g_config.small_sectors && sim_one_in(2)) {
		return sim_random();
	}
	return sim_one_in(2) ? MEDIUM_ALL_SECTORS : 0;
}

/* Returns whether these legs have lost anything. */
static bool
legs_lose_cache(enum pac_dev dev, uint8_t legs)
{
	/* Losing a single write among many finds what losing most of them hides. */
	uint32_t harm_odds = SIM_PICK(0, 1, 1, 3, 10, g_medium.cache_count);
	bool drop_all = sim_one_in(5), lost = false;

	for (uint32_t i = 0; i < g_medium.cache_count; i++) {
		const struct cached_write *write = &g_medium.cache[i];
		struct slot *slot = &g_medium.slots[write->slot];
		uint8_t kept = drop_all ? 0 : write->sectors;

		if (slot->dev != dev || !(write->legs & legs)) {
			continue;
		}
		if (sim_one_in(harm_odds)) {
			kept &= medium_some_sectors();
		}
		if (kept != write->sectors) {
			SIM_TRACE("base %d block %" PRIu64 " keeps sectors %02x of %02x on legs %u",
				  dev, slot->block, kept, write->sectors, legs);
			g_count.dropped_sectors += __builtin_popcount(kept ^ write->sectors);
			g_count.torn_blocks += kept != 0;
			forget_past(slot);
			lost = true;
		}
		persist(write, write->legs & legs, kept);
	}
	return lost;
}

bool
medium_lose_cache(enum pac_dev dev)
{
	bool lost = legs_lose_cache(dev, g_config.mirrored ? 1 : BOTH_LEGS);

	lost |= g_config.mirrored && legs_lose_cache(dev, 2);
	for (uint32_t i = 0; i < g_medium.cache_count; i++) {
		struct slot *slot = &g_medium.slots[g_medium.cache[i].slot];

		if (slot->dev == dev) {
			assign(&slot->visible[0], slot->durable[0]);
			assign(&slot->visible[1], slot->durable[1]);
			g_medium.cache[i].sectors = 0;
		}
	}
	compact_cache();
	return lost;
}

void
medium_strand_cache(enum pac_dev dev)
{
	uint32_t odds = SIM_PICK(1, 1, 3);

	for (uint32_t i = 0; i < g_medium.cache_count; i++) {
		struct cached_write *write = &g_medium.cache[i];

		/* Behind a stranded unmap, a base would keep a copy that no read shows. */
		if (g_medium.slots[write->slot].dev == dev && !write->unmaps && sim_one_in(odds)) {
			write->stranded = true;
			g_count.stranded_writes++;
		}
	}
}

void
medium_resync(void)
{
	for (uint32_t i = 0; i < g_medium.slot_count; i++) {
		struct slot *slot = &g_medium.slots[i];

		assign(&slot->visible[1], slot->visible[0]);
		assign(&slot->durable[1], slot->durable[0]);
	}
	for (uint32_t i = 0; i < g_medium.cache_count; i++) {
		struct cached_write *write = &g_medium.cache[i];

		write->sectors = write->legs & 1 ? write->sectors : 0;
		write->legs = BOTH_LEGS;
		write->stranded = false;
	}
	compact_cache();
}

void
medium_replace(enum pac_dev dev, uint64_t block, const uint8_t *data)
{
	struct contents *contents = NULL;

	overlay(&contents, data, MEDIUM_ALL_SECTORS);
	force(find_slot(dev, block, true), contents);
	assign(&contents, NULL);
	compact_cache();
}

struct medium_image *
medium_save(bool durable)
{
	struct medium_image *image =
		sim_realloc(NULL, sizeof(*image) + g_medium.slot_count * sizeof(image->blocks[0]));

	image->count = g_medium.slot_count;
	for (uint32_t i = 0; i < image->count; i++) {
		const struct slot *slot = &g_medium.slots[i];

		image->blocks[i] = NULL;
		assign(&image->blocks[i], durable ? slot->durable[0] : slot->visible[0]);
	}
	return image;
}

void
medium_restore(const struct medium_image *image, bool data, bool meta)
{
	for (uint32_t i = 0; i < g_medium.slot_count; i++) {
		struct slot *slot = &g_medium.slots[i];

		if (slot->dev == PAC_DEV_DATA ? data : meta) {
			force(slot, i < image->count ? image->blocks[i] : NULL);
			forget_past(slot);
		}
	}
	compact_cache();
}

void
medium_image_free(struct medium_image *image)
{
	for (uint32_t i = 0; image != NULL && i < image->count; i++) {
		assign(&image->blocks[i], NULL);
	}
	free(image);
}
