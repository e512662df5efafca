/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/space.h"

/* Freeing this many takes about 100 microseconds. */
#define SLICE_PLACES (1u << 18)

static_assert(PAC_RUN_BLOCKS == 8, "a run is one byte of the free set");

bool
pac_space_reserve(struct pac_space *space, uint32_t max_replaced)
{
	struct pac_replaced *replaced;

	if (max_replaced > space->replaced_capacity) {
		replaced = realloc(space->replaced, max_replaced * sizeof(*replaced));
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
	uint64_t span = layout->place_span;

	*space = (struct pac_space){ .first_place = layout->first_place, .span = span };
	return pac_space_reserve(space, max_replaced) && pac_bitset_init(&space->free, span) &&
	       pac_bitset_init(&space->runs, PAC_DIV_UP(span, PAC_RUN_BLOCKS)) &&
	       pac_bitset_init(&space->quarantine, span) &&
	       pac_bitset_init(&space->discarded, span) && pac_bitset_init(&space->fenced, span);
}

void
pac_space_fini(struct pac_space *space)
{
	free(space->replaced);
	pac_bitset_fini(&space->free);
	pac_bitset_fini(&space->runs);
	pac_bitset_fini(&space->quarantine);
	pac_bitset_fini(&space->discarded);
	pac_bitset_fini(&space->fenced);
}

/* Bit i of the result says whether byte i has all its bits set. */
static uint64_t
full_bytes(uint64_t bits)
{
	bits &= bits >> 4;
	bits &= bits >> 2;
	bits &= bits >> 1;
	return (bits & 0x0101010101010101ULL) * 0x0102040810204080ULL >> 56;
}

/* The one place where the free set changes. */
static void
word_put(struct pac_space *space, uint64_t word, uint64_t bits)
{
	uint64_t old = pac_bitset_word(&space->free, word);
	uint64_t flipped = full_bytes(old) ^ full_bytes(bits);

	space->free_count += __builtin_popcountll(bits) - __builtin_popcountll(old);
	pac_bitset_put_word(&space->free, word, bits);
	if (flipped != 0) {
		space->run_count += __builtin_popcountll(full_bytes(bits)) -
				    __builtin_popcountll(full_bytes(old));
		pac_bitset_put_word(&space->runs, word / 8,
				    pac_bitset_word(&space->runs, word / 8) ^
					    flipped << word % 8 * 8);
	}
}

static void
word_free(struct pac_space *space, uint64_t word, uint64_t bits)
{
	uint64_t old = pac_bitset_word(&space->free, word);

	if (word - space->fence_word < space->fence_words) {
		pac_bitset_put_word(&space->fenced, word,
				    pac_bitset_word(&space->fenced, word) | bits);
		space->fenced_count += __builtin_popcountll(bits);
		return;
	}
	assert((old & bits) == 0);
	word_put(space, word, old | bits);
}

static void
range_free(struct pac_space *space, uint64_t place, uint32_t count)
{
	uint64_t index = place - space->first_place;

	while (count > 0) {
		uint32_t span = PAC_MIN(count, 32 - index % 32);

		word_free(space, index / 64, pac_mask(index % 64, span));
		index += span;
		count -= span;
	}
}

/* Free the places from index up to end, but for those whose bit is set in used, if given. */
static void
span_free(struct pac_space *space, uint64_t index, uint64_t end, const uint64_t *used)
{
	while (index < end) {
		uint64_t word = index / 64, count = PAC_MIN(end - index, 64 - index % 64);
		uint64_t bits = UINT64_MAX >> (64 - count) << index % 64;

		index += count;
		if (used != NULL && used[word] != 0) {
			bits &= ~used[word];
			space->reach = index;
		}
		word_free(space, word, bits);
	}
}

void
pac_space_start(struct pac_space *space, const struct pac_layout *layout, const uint64_t *used,
		uint64_t sealed_seq)
{
	for (uint32_t region = 0; region < layout->region_count; region++) {
		uint64_t index = layout->regions[region].first_place - space->first_place;

		span_free(space, index, index + layout->regions[region].places, used);
	}
	space->sealed_seq = sealed_seq;
	space->started = true;
}

void
pac_space_grow(struct pac_space *space, struct pac_space *larger, const struct pac_layout *layout)
{
	pac_bitset_enlarge(&space->free, &larger->free);
	pac_bitset_enlarge(&space->runs, &larger->runs);
	pac_bitset_enlarge(&space->quarantine, &larger->quarantine);
	pac_bitset_enlarge(&space->discarded, &larger->discarded);
	pac_bitset_enlarge(&space->fenced, &larger->fenced);
	space->span = larger->span;
	assert(space->added == space->added_end);
	space->added_end = space->span;
	space->added = space->span - layout->regions[layout->region_count - 1].places;
	pac_space_poll(space);
}

bool
pac_space_poll(struct pac_space *space)
{
	uint64_t start = space->added;

	if (start == space->added_end) {
		return false;
	}
	space->added = PAC_MIN(start + SLICE_PLACES, space->added_end);
	span_free(space, start, space->added, NULL);
	return true;
}

void
pac_space_lend(struct pac_space *space, enum pac_stock_kind kind, uint64_t *places, uint32_t count)
{
	assert(count <= space->free_count);
	space->lent_count += count;

	while (count > 0) {
		uint64_t run =
			kind == PAC_STOCK_RUNS ? pac_bitset_next(&space->runs, 0) : PAC_BITSET_END;
		uint64_t word, bits, offered;
		uint32_t i;

		if (run != PAC_BITSET_END) {
			word = run / 8;
			offered = pac_mask(run % 8 * 8, PAC_RUN_BLOCKS);
		} else {
			word = pac_bitset_next(&space->free, 0) / 64;
			offered = UINT64_MAX;
		}
		bits = pac_bitset_word(&space->free, word);
		PAC_FOREACH_BIT(i, bits & offered) {
			*places++ = space->first_place + word * 64 + i;
			bits &= ~(1ULL << i);
			if (--count == 0) {
				break;
			}
		}
		word_put(space, word, bits);
		space->reach = PAC_MAX(space->reach, word * 64 + 64);
	}
}

uint32_t
pac_space_lend_group(struct pac_space *space, uint64_t place, uint64_t *places)
{
	uint64_t index = place - space->first_place, word = index / 64;
	uint64_t bits = pac_bitset_word(&space->free, word), group = pac_mask(index % 64, 32);
	uint64_t fenced = pac_bitset_word(&space->fenced, word);
	uint32_t count = 0, i;

	PAC_FOREACH_BIT(i, (bits | fenced) & group) {
		places[count++] = space->first_place + word * 64 + i;
	}
	word_put(space, word, bits & ~group);
	pac_bitset_put_word(&space->fenced, word, fenced & ~group);
	space->fenced_count -= __builtin_popcountll(fenced & group);
	space->lent_count += count;
	return count;
}

void
pac_space_fence(struct pac_space *space, uint64_t start, uint64_t length)
{
	uint64_t index;

	space->fence_words = space->fenced_count = 0;
	while ((index = pac_bitset_next(&space->fenced, 0)) != PAC_BITSET_END) {
		word_free(space, index / 64, pac_bitset_word(&space->fenced, index / 64));
		pac_bitset_put_word(&space->fenced, index / 64, 0);
	}

	space->fence_word = start / 64;
	space->fence_words = length / 64;
	while ((index = pac_bitset_next(&space->free, start)) < start + length) {
		uint64_t bits = pac_bitset_word(&space->free, index / 64);

		word_put(space, index / 64, 0);
		word_free(space, index / 64, bits);
		length -= index - start;
		start = index;
	}
}

bool
pac_space_lend_fenced(struct pac_space *space, uint64_t *cursor, uint64_t *places, uint32_t count)
{
	for (uint32_t found = 0; found < count;) {
		uint64_t next = pac_bitset_next(&space->fenced, *cursor + found);

		if (next == PAC_BITSET_END) {
			return false;
		}
		if (next != *cursor + found) {
			*cursor = next;
			found = 0;
		}
		found++;
	}
	for (uint32_t i = 0; i < count; i++) {
		pac_bitset_remove(&space->fenced, *cursor + i);
		places[i] = space->first_place + *cursor + i;
	}
	space->fenced_count -= count;
	space->lent_count += count;
	space->reach = PAC_MAX(space->reach, *cursor + count);
	return true;
}

static bool
place_is_free(const struct pac_space *space, uint64_t place)
{
	uint64_t index = place - space->first_place;

	return index < space->span && pac_bitset_has(&space->free, index);
}

uint32_t
pac_space_lend_discarded(struct pac_space *space, uint64_t *places)
{
	uint64_t index, place;
	uint32_t count = 0;

	do {
		index = pac_bitset_next(&space->discarded, 0);
		if (index == PAC_BITSET_END) {
			return 0;
		}
		pac_bitset_remove(&space->discarded, index);
		place = space->first_place + index;
	} while (!place_is_free(space, place));

	while (place % PAC_UNMAP_BLOCKS != 0 && place_is_free(space, place - 1)) {
		place--;
	}
	do {
		index = place - space->first_place;
		word_put(space, index / 64,
			 pac_bitset_word(&space->free, index / 64) & ~(1ULL << index % 64));
		pac_bitset_remove(&space->discarded, index);
		places[count++] = place++;
	} while (place % PAC_UNMAP_BLOCKS != 0 && place_is_free(space, place));

	space->lent_count += count;
	return count;
}

void
pac_space_use(struct pac_space *space, uint32_t count)
{
	assert(count <= space->lent_count);
	space->lent_count -= count;
}

void
pac_space_give_back(struct pac_space *space, const uint64_t *places, uint32_t count)
{
	pac_space_use(space, count);
	for (uint32_t i = 0; i < count; i++) {
		range_free(space, places[i], 1);
	}
}

void
pac_space_quarantine(struct pac_space *space, const uint64_t *places, uint32_t count)
{
	pac_space_use(space, count);
	for (uint32_t i = 0; i < count; i++) {
		pac_bitset_add(&space->quarantine, places[i] - space->first_place);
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
	range_free(space, run->place, run->count);
	for (uint32_t i = 0; run->discarded && i < run->count; i++) {
		pac_bitset_add(&space->discarded, run->place + i - space->first_place);
	}
}

void
pac_space_replace(struct pac_space *space, uint64_t place, uint64_t seq, bool discarded)
{
	const struct pac_replaced run = { place, seq, 1, discarded };
	struct pac_replaced *next = &space->replaced[space->replaced_length];

	if (!space->started) {
		return;
	}
	if (seq <= space->sealed_seq) {
		replaced_free(space, &run);
		return;
	}

	space->replaced_count++;
	if (space->replaced_length > 0 && next[-1].seq == seq && next[-1].discarded == discarded &&
	    next[-1].place + next[-1].count == place) {
		next[-1].count++;
	} else {
		assert(space->replaced_length < space->replaced_capacity);
		*next = run;
		space->replaced_length++;
	}
}

void
pac_space_sealed(struct pac_space *space, uint64_t seq)
{
	uint32_t kept = 0;

	space->sealed_seq = seq;
	for (uint32_t i = 0; i < space->replaced_length; i++) {
		const struct pac_replaced *run = &space->replaced[i];

		if (run->seq <= seq) {
			replaced_free(space, run);
			space->replaced_count -= run->count;
		} else {
			space->replaced[kept++] = *run;
		}
	}
	space->replaced_length = kept;
}
