# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""The rules for large volumes."""

from rules import Rule

SCALE_RULES = [
    Rule(
        "blank-tract-is-unused",
        "a tract with a place in use is not blank",
        "space.c",
        "words_free(space, index, end, used);",
        "span_free(space, index, end);",
    ),
    Rule(
        "tract-opens-once",
        "a tract is no longer blank once it is in the sets",
        "space.c",
        "pac_bitset_remove(&space->blank, tract);",
        "",
    ),
    Rule(
        "search-sees-dirty-pages",
        "a search of a map sees the pages that are not stored yet",
        "map.c",
        "end = PAC_MIN(end, dirty);",
        "(void)dirty;",
    ),
    Rule(
        "search-sees-stored-pages",
        "only pages that are not stored are skipped",
        "map.c",
        "return pac_hash_is_zero(page_ref(map, ref->parent).hash) &&",
        "return ref->level == 0 &&",
    ),
    Rule(
        "chain-outlives-frame",
        "an eviction leaves the other frames of its bucket in the cache",
        "cache.c",
        "pac_store(link, frame->next);",
        "pac_store(link, 0);",
    ),
]
