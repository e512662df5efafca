/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A folder of backups. A chain is a full layer and the layers that were put on top of it, one after
 * another. A newer layer's blocks override an older one's.
 *
 * A layer's name says which volume, chain and place in the chain it has. So the name of the layer
 * beneath is computed and never read, and a chain can neither loop nor leave the folder.
 */

#ifndef CTL_CHAIN_H
#define CTL_CHAIN_H

#include "layer.h"

/* Each layer of an open chain takes a file descriptor, and a step of each lookup. */
#define CTL_CHAIN_LAYERS 100

/* A name has six digits for the chain. */
#define CTL_LAST_CHAIN 999999

struct ctl_layer_name {
	uint8_t uuid[PAC_UUID_SIZE];
	uint32_t chain; /* from 1 */
	uint32_t depth; /* 0 for the full layer */
	uint8_t id[8]; /* how the snapshot's id begins */
};

/* Zeroed apart from the folder, it has no layers. */
struct ctl_chain {
	const char *folder;
	uint32_t count;
	struct ctl_layer *layers[CTL_CHAIN_LAYERS];
};

/* What a folder's names say about one snapshot's volume. A name with a chain of 0 is none. */
struct ctl_survey {
	struct ctl_layer_name own;
	struct ctl_layer_name newest;
	bool has_other_volumes;
};

int ctl_folder_survey(const char *folder, const struct pac_seal *record, struct ctl_survey *survey,
		      struct pac_error *err);

/* The caller frees the path. */
char *ctl_folder_path(const char *folder, const struct ctl_layer_name *name);

/*
 * Create a file for a layer that is being written, and remove any that an earlier backup of the
 * volume has left. The caller frees *path.
 */
int ctl_folder_create_partial(const char *folder, const uint8_t uuid[PAC_UUID_SIZE], char **path,
			      FILE **file, struct pac_error *err);

/* Open a layer and those beneath it. Close the chain even if this fails. */
int ctl_chain_open(struct ctl_chain *chain, struct ctl_layer_name top, struct pac_error *err);

/* Open the chain whose top is the backup of this snapshot. Close the chain even if this fails. */
int ctl_chain_open_snapshot(struct ctl_chain *chain, const struct pac_seal *record,
			    struct pac_error *err);

/* Put a layer on top of a chain that has room for one. */
int ctl_chain_push(struct ctl_chain *chain, const char *path, struct pac_error *err);

void ctl_chain_close(struct ctl_chain *chain);

/*
 * Read blocks as the chain's lowest layers show them. A block that none has reads as zeroes. With a
 * buf of NULL, only have the kernel start to fetch them.
 */
int ctl_chain_read(const struct ctl_chain *chain, uint32_t layers, uint64_t address, uint64_t count,
		   void *buf, struct pac_error *err);

#endif
