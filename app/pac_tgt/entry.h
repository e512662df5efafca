/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A config is a list of entries, each of which is an RPC. This is what pac_tgt can tell from an
 * entry's text: what it makes, what it needs, and what undoes it.
 */

#ifndef PAC_ENTRY_H
#define PAC_ENTRY_H

#include "spdk/stdinc.h"

#include "spdk/queue.h"

#include "util/error.h"

#include <json-c/json.h>

#define TGT_CREATE	 "bdev_pac_create"
#define TGT_ISCSI_CREATE "iscsi_create_target_node"
#define TGT_ISCSI_ADD	 "iscsi_target_node_add_lun"

enum tgt_entry_state {
	TGT_ENTRY_WAITING, /* for a bdev, for another entry, or for another try */
	TGT_ENTRY_RUNNING,
	TGT_ENTRY_DONE,
	TGT_ENTRY_LIVE, /* done, and SPDK itself has listed it in its config */
	TGT_ENTRY_FOREIGN, /* for a subsystem that this run lacks; kept for a run that has it */
};

struct tgt_entry {
	char *subsystem;
	json_object *call;
	/* Parts of the call. params may be NULL. */
	const char *method;
	json_object *params;
	int line; /* in the file that was loaded, or 0 */

	enum tgt_entry_state state;
	/* SPDK keeps an empty shell of what this entry made, which has to be removed or refilled.
	 */
	bool has_shell;
	/* It was made before, so its module may bring it back unasked. */
	bool vanished;
	bool used_up; /* it must never run after a restart, so no file has it */
	bool rides_along; /* a LUN that is in the running call of its iSCSI target */
	bool wait_logged;
	/* For an operator's call: the keeper has added a parameter; a volume had the name that it
	 * gives. */
	bool amended;
	bool names_volume;
	FILE *reply; /* while it is running */
	struct pac_error err; /* of the last try */
	uint32_t failures;
	uint64_t next_try_ms;
	TAILQ_ENTRY(tgt_entry) link;
};

TAILQ_HEAD(tgt_entries, tgt_entry);

/* Takes a reference to the call, which must have a method. Returns NULL without memory. */
struct tgt_entry *tgt_entry_create(const char *subsystem, json_object *call);

/*
 * Append a call to a list. An iSCSI target's further LUNs become entries of their own, so that each
 * can wait alone. SPDK needs LUN 0 from the start. Returns false without memory.
 */
bool tgt_entries_append(struct tgt_entries *entries, const char *subsystem, json_object *call,
			enum tgt_entry_state state, int line);

void tgt_entry_free(struct tgt_entry *entry);
void tgt_entries_free(struct tgt_entries *entries);

static inline bool
tgt_entry_is_unfinished(const struct tgt_entry *entry)
{
	return entry->state == TGT_ENTRY_WAITING || entry->state == TGT_ENTRY_RUNNING;
}

static inline bool
tgt_entry_is(const struct tgt_entry *entry, const char *method)
{
	return strcmp(entry->method, method) == 0;
}

static inline bool
tgt_starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Give the entry these parameters in place of its own. Takes a reference to them. */
void tgt_entry_set_params(struct tgt_entry *entry, json_object *params);

/* Whether the entry creates the volume of this name, which may be NULL. */
bool tgt_entry_is_volume(const struct tgt_entry *entry, const char *name);

/* A parameter as text, from params or an object within it, or NULL. */
const char *tgt_entry_param(const struct tgt_entry *entry, const char *key);

/* Whether any parameter has this text, which may be NULL. */
bool tgt_entry_mentions(const struct tgt_entry *entry, const char *text);

/* Whether both make the same thing, though perhaps with other settings. */
bool tgt_entry_is_same(const struct tgt_entry *a, const struct tgt_entry *b);

/* The first entry that makes the same thing, or NULL. */
struct tgt_entry *tgt_entries_find_twin(const struct tgt_entries *entries,
					const struct tgt_entry *entry);

/*
 * Whether part is about the thing that whole names, or about something inside it, as a namespace
 * is inside an NVMe-oF subsystem. whole may be a call that removes the thing.
 */
bool tgt_entry_contains(const struct tgt_entry *whole, const struct tgt_entry *part);

/* The first bdev that the entry needs and for which test() holds, or NULL. */
const char *tgt_entry_find_bdev(const struct tgt_entry *entry,
				bool (*test)(const char *bdev, const void *arg), const void *arg);

/* Whether the entry makes a bdev on a file. pacctl refuses the file while that bdev exists. */
bool tgt_entry_opens_file(const struct tgt_entry *entry);

/* Whether what the entry makes outlives the bdevs that it needs, as an empty shell. */
bool tgt_entry_leaves_shell(const struct tgt_entry *entry);

/* The call that undoes one of those kinds of entry, but not an iSCSI target. NULL without memory.
 */
json_object *tgt_entry_undo(const struct tgt_entry *entry);

/* The call that gives LUN 0 back to the shell of an iSCSI target. Returns NULL without memory. */
json_object *tgt_entry_refill(const struct tgt_entry *entry);

/* Whether the entry must never run again, or has parameters that must not apply again. */
bool tgt_entry_is_once(const struct tgt_entry *entry);
void tgt_entry_drop_once_params(struct tgt_entry *entry);

/* The method, and what it is about. For the log. */
void tgt_entry_describe(const struct tgt_entry *entry, char *text, size_t size);

#endif
