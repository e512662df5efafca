/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/alloc/space.h"

/*
 * One slice of work covers this many words of the free set, or this many replaced runs, and takes a
 * few milliseconds at most. Runs cost more: each may be the first to touch a page of the set.
 */
#ifdef PAC_SIM
#define SLICE_WORDS 4
#define SLICE_RUNS  16
#else
#define SLICE_WORDS 32768
#define SLICE_RUNS  1024
#endif

#define ZONE_WORDS (PAC_ZONE_PBLOCKS / 64)

static_assert(PAC_RUN_BLOCKS == 8, "a run is one byte of the free set");

bool
pac_space_expand(struct pac_space *space, uint32_t max_replaced)
{
	if (max_replaced > space->replaced_capacity) {
		void *replaced = realloc(space->replaced, max_replaced * sizeof(*space->replaced));

		if (replaced == NULL) {
			return false;
		}
		space->replaced = replaced;
		space->replaced_capacity = max_replaced;
	}
	return true;
}

bool
pac_space_init(struct pac_space *space, const struct pac_layout *layout, uint32_t max_replaced)
{
	uint64_t span = layout->pblock_span;

	*space = (struct pac_space){ .first_pblock = layout->first_pblock, .span = span };
	space->first_blank = PAC_BITSET_END;
	return pac_space_expand(space, max_replaced) && pac_bitset_init(&space->free, span) &&
	       pac_bitset_init(&space->blank, PAC_DIV_UP(span, PAC_ZONE_PBLOCKS)) &&
	       pac_bitset_init(&space->runs, PAC_DIV_UP(span, PAC_RUN_BLOCKS)) &&
	       pac_bitset_init(&space->holes, PAC_DIV_UP(span, 64)) &&
	       pac_bitset_init(&space->quarantine, span) &&
	       pac_bitset_init(&space->discarded, span);
}

void
pac_space_fini(struct pac_space *space)
{
	free(space->replaced);
	pac_bitset_fini(&space->free);
	pac_bitset_fini(&space->runs);
	pac_bitset_fini(&space->holes);
	pac_bitset_fini(&space->quarantine);
	pac_bitset_fini(&space->discarded);
	pac_bitset_fini(&space->blank);
}

/* The lowest bit of each byte that has all its bits set. */
static uint64_t
full_byte_marks(uint64_t bits)
{
	bits &= bits >> 4;
	bits &= bits >> 2;
	return bits & bits >> 1 & 0x0101010101010101ULL;
}

/* Bit i of the result says whether byte i has all its bits set. */
static uint64_t
full_bytes(uint64_t bits)
{
	return full_byte_marks(bits) * 0x0102040810204080ULL >> 56;
}

static uint64_t
holes_of(uint64_t bits)
{
	return bits & ~(full_byte_marks(bits) * 0xff);
}

static bool
word_is_isolated(const struct pac_space *space, uint64_t word)
{
	return word - space->window_word < space->window_words;
}

/* Every change to the free set goes through here. The word must not be in a blank zone. */
static void
word_put(struct pac_space *space, uint64_t word, uint64_t bits)
{
	uint64_t old = pac_bitset_word(&space->free, word);
	uint64_t old_runs = full_bytes(old), runs = full_bytes(bits);
	bool isolated = word_is_isolated(space, word);

	*(isolated ? &space->isolated_count : &space->free_count) +=
		__builtin_popcountll(bits) - __builtin_popcountll(old);
	pac_bitset_put_word(&space->free, word, bits);
	if (holes_of(bits) != 0) {
		pac_bitset_add(&space->holes, word);
	} else if (holes_of(old) != 0) {
		pac_bitset_remove(&space->holes, word);
	}
	if (runs != old_runs) {
		uint64_t flip = (runs ^ old_runs) << word % 8 * 8, at = word / 8;

		*(isolated ? &space->isolated_runs : &space->run_count) +=
			__builtin_popcountll(runs) - __builtin_popcountll(old_runs);
		pac_bitset_put_word(&space->runs, at, pac_bitset_word(&space->runs, at) ^ flip);
	}
}

static void
word_free(struct pac_space *space, uint64_t word, uint64_t bits)
{
	uint64_t old = pac_bitset_word(&space->free, word);

	assert((old & bits) == 0);
	word_put(space, word, old | bits);
}

static void
first_blank_update(struct pac_space *space)
{
	uint64_t zone = pac_bitset_next(&space->blank, 0);

	space->first_blank = zone == PAC_BITSET_END ? zone : zone * PAC_ZONE_PBLOCKS;
}

static void
zones_free(struct pac_space *space, uint64_t zone, uint64_t end)
{
	space->free_count += (end - zone) * PAC_ZONE_PBLOCKS;
	space->run_count += (end - zone) * (PAC_ZONE_PBLOCKS / PAC_RUN_BLOCKS);
	while (zone < end) {
		uint64_t count = PAC_MIN(end - zone, 64 - zone % 64);

		pac_bitset_put_word(&space->blank, zone / 64,
				    pac_bitset_word(&space->blank, zone / 64) |
					    UINT64_MAX >> (64 - count) << zone % 64);
		zone += count;
	}
	first_blank_update(space);
}

/* A word of the free set. If its zone is blank, the zone is first entered block by block. */
static uint64_t
word_get(struct pac_space *space, uint64_t word)
{
	uint64_t zone = word / ZONE_WORDS;

	if (pac_bitset_has(&space->blank, zone)) {
		PAC_OMIT("zone-opens-once", pac_bitset_remove(&space->blank, zone));
		first_blank_update(space);
		space->free_count -= PAC_ZONE_PBLOCKS;
		space->run_count -= PAC_ZONE_PBLOCKS / PAC_RUN_BLOCKS;
		for (uint64_t i = 0; i < ZONE_WORDS; i++) {
			word_put(space, zone * ZONE_WORDS + i, UINT64_MAX);
		}
	}
	return pac_bitset_word(&space->free, word);
}

static void
range_free(struct pac_space *space, uint64_t pblock, uint32_t count)
{
	uint64_t index = pblock - space->first_pblock;

	while (count > 0) {
		uint32_t span = PAC_MIN(count, 32 - index % 32);

		word_free(space, index / 64, pac_mask(index % 64, span));
		index += span;
		count -= span;
	}
}

/* Free the blocks from index up to end, except those whose bit is set in used, if given. */
static void
words_free(struct pac_space *space, uint64_t index, uint64_t end, const uint64_t *used)
{
	while (index < end) {
		uint64_t word = index / 64, count = PAC_MIN(end - index, 64 - index % 64);
		uint64_t bits = UINT64_MAX >> (64 - count) << index % 64;

		index += count;
		if (used != NULL && used[word] != 0) {
			bits &= ~used[word];
			space->high_water = index;
		}
		if (bits != 0) {
			word_free(space, word, bits);
		}
	}
}

/* Free all the blocks from index up to end. Whole zones become blank. */
static void
span_free(struct pac_space *space, uint64_t index, uint64_t end)
{
	uint64_t first = PAC_DIV_UP(index, PAC_ZONE_PBLOCKS), last = end / PAC_ZONE_PBLOCKS;

	if (first >= last) {
		words_free(space, index, end, NULL);
		return;
	}
	words_free(space, index, first * PAC_ZONE_PBLOCKS, NULL);
	zones_free(space, first, last);
	words_free(space, last * PAC_ZONE_PBLOCKS, end, NULL);
}

/* Free the unused blocks from index up to end, which lie in one zone. */
static void
zone_survey(struct pac_space *space, uint64_t index, uint64_t end, const uint64_t *used)
{
	if (pac_is_zero(&used[index / 64], (PAC_DIV_UP(end, 64) - index / 64) * sizeof(*used))) {
		span_free(space, index, end);
	} else {
		PAC_MUTATE("blank-zone-is-unused", words_free(space, index, end, used),
			   span_free(space, index, end));
	}
}

bool
pac_space_survey(struct pac_space *space, const struct pac_layout *layout, const uint64_t *used,
		 uint64_t next_used)
{
	uint64_t index = space->surveyed, end, stop;
	uint32_t region = 0;

	if (index == space->span) {
		return false;
	}
	do {
		uint64_t start = layout->regions[region].first_pblock - space->first_pblock;

		index = PAC_MAX(index, start);
		end = start + layout->regions[region++].pblocks;
	} while (index >= end);

	stop = PAC_MIN(next_used / PAC_ZONE_PBLOCKS * PAC_ZONE_PBLOCKS, end);
	if (index < stop) {
		span_free(space, index, stop);
		index = stop;
	} else {
		for (uint32_t i = 0; i < SLICE_WORDS / ZONE_WORDS && index < end; i++) {
			stop = PAC_MIN((index / PAC_ZONE_PBLOCKS + 1) * PAC_ZONE_PBLOCKS, end);
			zone_survey(space, index, stop, used);
			index = stop;
		}
	}
	space->surveyed = index;
	return true;
}

void
pac_space_start(struct pac_space *space, const struct pac_layout *layout, const uint64_t *used,
		uint64_t sealed_seq)
{
	while (pac_space_survey(space, layout, used, 0)) {
	}
	space->sealed_seq = sealed_seq;
	space->started = true;
}

void
pac_space_withhold(struct pac_space *space, uint64_t pblock)
{
	uint64_t index = pblock - space->first_pblock;

	word_put(space, index / 64, word_get(space, index / 64) & ~(1ULL << index % 64));
	pac_space_raise_high_water(space, index + 1);
}

void
pac_space_grow(struct pac_space *space, struct pac_space *larger, const struct pac_layout *layout)
{
	pac_bitset_enlarge(&space->blank, &larger->blank);
	pac_bitset_enlarge(&space->free, &larger->free);
	pac_bitset_enlarge(&space->runs, &larger->runs);
	pac_bitset_enlarge(&space->holes, &larger->holes);
	pac_bitset_enlarge(&space->quarantine, &larger->quarantine);
	pac_bitset_enlarge(&space->discarded, &larger->discarded);
	space->span = larger->span;
	span_free(space, space->span - layout->regions[layout->region_count - 1].pblocks,
		  space->span);
}

/* The lowest member of a set outside the isolated window. Each member stands for unit blocks. */
static inline uint64_t
lowest_outside(const struct pac_space *space, const struct pac_bitset *set, uint32_t unit)
{
	uint64_t member = pac_bitset_next(set, 0);

	if (member != PAC_BITSET_END && word_is_isolated(space, member * unit / 64)) {
		member = pac_bitset_next(set,
					 (space->window_word + space->window_words) * (64 / unit));
	}
	return member;
}

uint64_t
pac_space_lowest_run(const struct pac_space *space)
{
	return lowest_outside(space, &space->runs, PAC_RUN_BLOCKS);
}

/* As lowest_outside(), and a blank zone that lies lower is brought into the set first. */
static inline uint64_t
lowest_find(struct pac_space *space, const struct pac_bitset *set, uint32_t unit)
{
	for (;;) {
		uint64_t member = lowest_outside(space, set, unit);

		if (space->first_blank == PAC_BITSET_END || member < space->first_blank / unit) {
			return member;
		}
		word_get(space, space->first_blank / 64);
	}
}

/* The lowest word with a hole outside the isolated window, or PAC_BITSET_END. */
static uint64_t
hole_find(const struct pac_space *space)
{
	uint64_t word = lowest_outside(space, &space->holes, 64);

	return PAC_MUTATE("holes-are-low", word < PAC_DIV_UP(space->high_water, 64), true) ?
		       word :
		       PAC_BITSET_END;
}

void
pac_space_reserve(struct pac_space *space, enum pac_pool_kind kind, uint64_t *pblocks,
		  uint32_t count)
{
	assert(count <= space->free_count);
	space->reserved_count += count;

	while (count > 0) {
		uint64_t run, word, bits, offered;
		uint32_t i;

		if (kind == PAC_POOL_RUNS &&
		    (run = lowest_find(space, &space->runs, PAC_RUN_BLOCKS)) != PAC_BITSET_END) {
			word = run / 8;
			offered = pac_mask(run % 8 * 8, PAC_RUN_BLOCKS);
		} else if ((word = hole_find(space)) != PAC_BITSET_END) {
			offered = holes_of(pac_bitset_word(&space->free, word));
		} else {
			word = lowest_find(space, &space->free, 1) / 64;
			offered = UINT64_MAX;
		}
		bits = pac_bitset_word(&space->free, word);
		PAC_FOREACH_BIT(i, bits & offered) {
			*pblocks++ = space->first_pblock + word * 64 + i;
			bits &= ~(1ULL << i);
			if (--count == 0) {
				break;
			}
		}
		word_put(space, word, bits);
		pac_space_raise_high_water(space, word * 64 + 64);
	}
}

uint32_t
pac_space_reserve_group(struct pac_space *space, uint64_t pblock, uint64_t *pblocks)
{
	uint64_t index = pblock - space->first_pblock, word = index / 64;
	uint64_t bits = word_get(space, word), group = pac_mask(index % 64, 32);
	uint32_t count = 0, i;

	PAC_FOREACH_BIT(i, bits & group) {
		pblocks[count++] = space->first_pblock + word * 64 + i;
	}
	word_put(space, word, bits & ~group);
	space->reserved_count += count;
	return count;
}

bool
pac_space_isolate(struct pac_space *space, uint64_t start, uint64_t length)
{
	uint64_t end = PAC_MIN((start + length) / 64, PAC_DIV_UP(space->span, 64));

	if (space->window_word != start / 64 || space->window_words > length / 64) {
		space->free_count += space->isolated_count;
		space->run_count += space->isolated_runs;
		space->window_word = start / 64;
		space->window_words = space->isolated_count = space->isolated_runs = 0;
	}
	for (uint32_t i = 0; space->window_word + space->window_words < end; i++) {
		uint64_t bits, count, runs;

		if (i == SLICE_WORDS) {
			return false;
		}
		bits = word_get(space, space->window_word + space->window_words);
		count = __builtin_popcountll(bits);
		runs = __builtin_popcountll(full_bytes(bits));
		space->free_count -= count;
		space->isolated_count += count;
		space->run_count -= runs;
		space->isolated_runs += runs;
		space->window_words++;
	}
	return true;
}

/* Bit i of the result says whether count blocks from the word's bit i on are free and isolated. */
static uint64_t
free_run_starts(const struct pac_space *space, uint64_t word, uint32_t count)
{
	unsigned __int128 bits =
		word_is_isolated(space, word + 1) ? pac_bitset_word(&space->free, word + 1) : 0;

	bits = bits << 64 | pac_bitset_word(&space->free, word);
	for (uint32_t length = 1, step; length < count; length += step) {
		step = PAC_MIN(length, count - length);
		bits &= bits >> step;
	}
	return bits;
}

bool
pac_space_reserve_isolated(struct pac_space *space, uint64_t *cursor, uint64_t *pblocks,
			   uint32_t count)
{
	uint64_t index = PAC_MAX(*cursor, space->window_word * 64), starts;

	for (uint32_t i = 0;; i++, index += 64 - index % 64) {
		*cursor = index = pac_bitset_next(&space->free, index);
		if (!word_is_isolated(space, index / 64)) {
			*cursor = PAC_BITSET_END;
			return false;
		}
		starts = free_run_starts(space, index / 64, count) >> index % 64;
		if (starts != 0) {
			break;
		}
		if (i == SLICE_WORDS) {
			return false;
		}
	}
	*cursor = index += __builtin_ctzll(starts);
	for (uint32_t i = 0; i < count; i++) {
		pblocks[i] = space->first_pblock + index + i;
		pac_space_withhold(space, pblocks[i]);
	}
	space->reserved_count += count;
	return true;
}

static bool
pblock_is_free(struct pac_space *space, uint64_t pblock)
{
	uint64_t index = pblock - space->first_pblock;

	return index < space->span && !word_is_isolated(space, index / 64) &&
	       word_get(space, index / 64) >> index % 64 & 1;
}

uint32_t
pac_space_reserve_discarded(struct pac_space *space, uint64_t *pblocks)
{
	uint64_t index, pblock;
	uint32_t count = 0;

	do {
		index = pac_bitset_next(&space->discarded, 0);
		if (index == PAC_BITSET_END) {
			return 0;
		}
		pac_bitset_remove(&space->discarded, index);
		pblock = space->first_pblock + index;
	} while (PAC_MUTATE("unmap-only-free", !pblock_is_free(space, pblock), false));

	while (pblock % PAC_UNMAP_BLOCKS != 0 &&
	       (pblock_is_free(space, pblock - 1) ||
		PAC_MUTATE("unmap-free-neighbours", false,
			   index > 0 && pblock == space->first_pblock + index))) {
		pblock--;
	}
	do {
		index = pblock - space->first_pblock;
		word_put(space, index / 64,
			 pac_bitset_word(&space->free, index / 64) & ~(1ULL << index % 64));
		pac_bitset_remove(&space->discarded, index);
		pblocks[count++] = pblock++;
	} while (pblock % PAC_UNMAP_BLOCKS != 0 && pblock_is_free(space, pblock));

	space->reserved_count += count;
	return count;
}

void
pac_space_use(struct pac_space *space, uint32_t count)
{
	assert(count <= space->reserved_count);
	space->reserved_count -= count;
}

void
pac_space_give_back(struct pac_space *space, const uint64_t *pblocks, uint32_t count)
{
	pac_space_use(space, count);
	for (uint32_t i = 0; i < count; i++) {
		range_free(space, pblocks[i], 1);
	}
}

void
pac_space_quarantine(struct pac_space *space, const uint64_t *pblocks, uint32_t count)
{
	pac_space_use(space, count);
	for (uint32_t i = 0; i < count; i++) {
		pac_bitset_add(&space->quarantine, pblocks[i] - space->first_pblock);
	}
	space->quarantine_count += count;
}

void
pac_space_lift_quarantine(struct pac_space *space)
{
	uint64_t index;

	while ((index = pac_bitset_next(&space->quarantine, 0)) != PAC_BITSET_END) {
		word_free(space, index / 64, pac_bitset_word(&space->quarantine, index / 64));
		pac_bitset_put_word(&space->quarantine, index / 64, 0);
	}
	space->quarantine_count = 0;
}

static void
replaced_free(struct pac_space *space, const struct pac_replaced *run)
{
	range_free(space, run->pblock, run->count);
	for (uint32_t i = 0; run->discarded && i < run->count; i++) {
		pac_bitset_add(&space->discarded, run->pblock + i - space->first_pblock);
	}
}

bool
pac_space_poll(struct pac_space *space)
{
	uint64_t seq = space->sealed_seq;
	uint32_t looked = 0;

	for (; space->unswept > 0 && looked < SLICE_RUNS; looked++) {
		struct pac_replaced *run = &space->replaced[--space->unswept];

		if (PAC_MUTATE("free-what-is-sealed", run->seq <= seq, true)) {
			replaced_free(space, run);
			space->replaced_count -= run->count;
			space->replaced_runs -= run->count / PAC_RUN_BLOCKS;
			*run = space->replaced[--space->replaced_length];
		}
	}
	return looked > 0;
}

void
pac_space_replace(struct pac_space *space, uint64_t pblock, uint64_t seq, bool discarded)
{
	const struct pac_replaced run = { pblock, seq, 1, discarded };
	struct pac_replaced *next;

	if (!space->started) {
		return;
	}
	if (PAC_MUTATE("free-after-seal", seq <= space->sealed_seq, true) ||
	    PAC_MUTATE("unmap-after-seal", false, discarded)) {
		replaced_free(space, &run);
		return;
	}

	while (space->replaced_length == space->replaced_capacity && pac_space_poll(space)) {
	}
	next = &space->replaced[space->replaced_length];
	space->replaced_count++;
	if (space->replaced_length > 0 && next[-1].seq == seq && next[-1].discarded == discarded &&
	    next[-1].pblock + next[-1].count == pblock) {
		space->replaced_runs += ++next[-1].count % PAC_RUN_BLOCKS == 0;
	} else {
		assert(space->replaced_length < space->replaced_capacity);
		*next = run;
		space->replaced_length++;
	}
}

void
pac_space_sealed(struct pac_space *space, uint64_t seq)
{
	space->sealed_seq = seq;
	space->unswept = space->replaced_length;
	pac_space_poll(space);
}
