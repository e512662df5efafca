/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A file system under test, beside a plain folder to which the same operations are applied. */

#ifndef TEST_MODEL_H
#define TEST_MODEL_H

#include "disk.h"

#include <limits.h>

#define MODEL_PATH 1024
#define MODEL_OPS  4096

#define LEAF_BYTES ((uint64_t)PAC_LEAF_ENTRIES * PAC_BLOCK_SIZE)

enum op_type {
	OP_CREATE,
	OP_MKDIR,
	OP_SYMLINK,
	OP_LINK,
	OP_RENAME,
	OP_UNLINK,
	OP_RMDIR,
	OP_WRITE,
	OP_TRUNCATE,
	OP_ZERO,
	OP_CHMOD,
	OP_SETXATTR,
	OP_REMOVEXATTR,
};

/* Paths begin with a slash. */
struct op {
	enum op_type type;
	char path[MODEL_PATH], other[MODEL_PATH];
	uint64_t offset, length;
	/* Chooses the contents, the flags or the mode. */
	uint32_t choice;
};

struct model {
	struct pacfs_params params;
	struct pacfs *fs;
	char store[PATH_MAX], reference[PATH_MAX];
	/* The operations that took effect, and how many of them a sync has covered. */
	struct op ops[MODEL_OPS];
	uint32_t count, synced;
};

extern struct model g_model;

/* Make and open a file system, with options that the seed chooses. */
void model_begin(uint64_t seed);

/* Delete all files, and check that this leaves nothing behind. */
void model_end(void);

void model_open(void);
void model_close(void);

/* Choose an operation that suits what the reference holds. */
void model_choose(struct op *op);

/* Each returns 0 or a negative errno. */
int model_apply(const struct op *op);
int model_apply_to_reference(const struct op *op);

/* Apply to both, and require the same result. */
void model_do(const struct op *op);

/* Make the reference hold the result of the first count operations. */
void model_replay(uint32_t count);

/* What a comparison found. A path whose call gave EIO is neither the same nor different. */
struct verdict {
	bool differs;
	uint32_t failed;
	/* The sum of the hashes of the paths that failed, and the inodes that they had. */
	uint64_t failed_paths;
	uint64_t lowest_failed, highest_failed;
};

struct verdict model_compare(void);

uint64_t model_path_hash(const char *path);

/* Remove a folder's contents. */
void model_empty_folder(const char *path);

#endif
