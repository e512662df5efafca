/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "chain.h"

#include "report.h"

#include <dirent.h>
#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>
#include <uuid/uuid.h>

#define NAME_SIZE	128
#define PARTIAL_SUFFIX	".partial"
#define PARTIAL_PATTERN ".XXXXXX" PARTIAL_SUFFIX

/* The start of a snapshot's id, as a number that prints as a name has it. */
static uint64_t
id_number(const void *id)
{
	uint64_t start;

	memcpy(&start, id, sizeof(start));
	return be64toh(start);
}

static void
name_print(const struct ctl_layer_name *name, char text[NAME_SIZE])
{
	char uuid[UUID_STR_LEN];

	uuid_unparse_lower(name->uuid, uuid);
	snprintf(text, NAME_SIZE, "%s.%06u.%02u.%016" PRIx64 ".layer", uuid, name->chain,
		 name->depth, id_number(name->id));
}

/* Accepts only what name_print() makes. */
static bool
name_parse(const char *text, struct ctl_layer_name *name)
{
	char uuid[UUID_STR_LEN], printed[NAME_SIZE];
	uint64_t id;

	if (sscanf(text, "%36s.%6u.%2u.%16" SCNx64, uuid, &name->chain, &name->depth, &id) != 4 ||
	    uuid_parse(uuid, name->uuid) != 0) {
		return false;
	}
	id = htobe64(id);
	memcpy(name->id, &id, sizeof(id));
	name_print(name, printed);
	return strcmp(text, printed) == 0 && name->chain > 0 && name->depth < CTL_CHAIN_LAYERS;
}

static void
name_keep_newer(struct ctl_layer_name *kept, const struct ctl_layer_name *name)
{
	if (name->chain > kept->chain ||
	    (name->chain == kept->chain && name->depth > kept->depth)) {
		*kept = *name;
	}
}

static char *
path_join(const char *folder, const char *name, const char *suffix)
{
	const char *last = strrchr(folder, '/');
	const char *slash = last != NULL && last[1] == '\0' ? "" : "/";
	char *path;
	int length = asprintf(&path, "%s%s%s%s", folder, slash, name, suffix);

	return ctl_must(length >= 0 ? path : NULL);
}

char *
ctl_folder_path(const char *folder, const struct ctl_layer_name *name)
{
	char text[NAME_SIZE];

	name_print(name, text);
	return path_join(folder, text, "");
}

int
ctl_folder_survey(const char *folder, const struct pac_seal *record, struct ctl_survey *survey,
		  struct pac_error *err)
{
	DIR *dir = opendir(folder);
	const struct dirent *entry;
	int rc;

	*survey = (struct ctl_survey){};
	if (dir == NULL) {
		return pac_error_from_errno(err, "open the folder", folder);
	}
	for (errno = 0; (entry = readdir(dir)) != NULL; errno = 0) {
		struct ctl_layer_name name;

		if (!name_parse(entry->d_name, &name)) {
			continue;
		}
		if (memcmp(name.uuid, record->uuid, PAC_UUID_SIZE) != 0) {
			survey->has_other_volumes = true;
			continue;
		}
		name_keep_newer(&survey->newest, &name);
		if (memcmp(name.id, &record->digest, sizeof(name.id)) == 0) {
			name_keep_newer(&survey->own, &name);
		}
	}
	rc = errno != 0 ? pac_error_from_errno(err, "read the folder", folder) : 0;
	closedir(dir);
	return rc;
}

/* A backup that is still writing one of these fails at its rename, and so reports no success. */
static void
partials_remove(const char *folder, const char *uuid)
{
	DIR *dir = opendir(folder);
	const struct dirent *entry;

	while (dir != NULL && (entry = readdir(dir)) != NULL) {
		const char *name = entry->d_name;

		if (strlen(name) == strlen(uuid) + strlen(PARTIAL_PATTERN) &&
		    strncmp(name, uuid, strlen(uuid)) == 0 &&
		    strcmp(strrchr(name, '.') ?: "", PARTIAL_SUFFIX) == 0) {
			unlinkat(dirfd(dir), name, 0);
		}
	}
	if (dir != NULL) {
		closedir(dir);
	}
}

int
ctl_folder_create_partial(const char *folder, const uint8_t uuid[PAC_UUID_SIZE], char **path,
			  FILE **file, struct pac_error *err)
{
	char text[UUID_STR_LEN];
	int fd;

	uuid_unparse_lower(uuid, text);
	partials_remove(folder, text);
	*path = path_join(folder, text, PARTIAL_PATTERN);
	fd = mkostemps(*path, strlen(PARTIAL_SUFFIX), O_CLOEXEC);
	if (fd < 0) {
		pac_error_from_errno(err, "create a file in", folder);
		free(*path);
		*path = NULL;
		return err->code;
	}
	*file = ctl_must(fdopen(fd, "w"));
	return 0;
}

static int
layer_add(struct ctl_chain *chain, uint32_t depth, const char *path, struct pac_error *err)
{
	chain->count = PAC_MAX(chain->count, depth + 1);
	chain->layers[depth] = ctl_must(malloc(sizeof(struct ctl_layer)));
	return ctl_layer_open(chain->layers[depth], path, err);
}

int
ctl_chain_push(struct ctl_chain *chain, const char *path, struct pac_error *err)
{
	assert(chain->count < CTL_CHAIN_LAYERS);
	return layer_add(chain, chain->count, path, err);
}

static int
layer_check_name(const struct ctl_layer *layer, const struct ctl_layer_name *name,
		 struct pac_error *err)
{
	const struct pac_seal *record = &layer->header.record;

	if (memcmp(record->uuid, name->uuid, PAC_UUID_SIZE) != 0) {
		return pac_error_set(err, PAC_E_ROLLBACK, "'%s' holds a backup of another volume",
				     layer->path);
	}
	if (memcmp(&record->digest, name->id, sizeof(name->id)) != 0 ||
	    pac_hash_is_zero(&layer->header.parent) != (name->depth == 0)) {
		return pac_error_set(
			err, PAC_E_ROLLBACK,
			"'%s' holds another backup than its name says, with the id %016" PRIx64,
			layer->path, id_number(&record->digest));
	}
	return 0;
}

int
ctl_chain_open(struct ctl_chain *chain, struct ctl_layer_name name, struct pac_error *err)
{
	for (;; name.depth--) {
		char *path = ctl_folder_path(chain->folder, &name);
		int rc = layer_add(chain, name.depth, path, err);

		free(path);
		rc = rc ?: layer_check_name(chain->layers[name.depth], &name, err);
		if (rc != 0 || name.depth == 0) {
			return rc;
		}
		memcpy(name.id, &chain->layers[name.depth]->header.parent, sizeof(name.id));
	}
}

int
ctl_chain_open_snapshot(struct ctl_chain *chain, const struct pac_seal *record,
			struct pac_error *err)
{
	const struct ctl_layer *top;
	struct ctl_survey survey;

	if (ctl_folder_survey(chain->folder, record, &survey, err) != 0) {
		return err->code;
	}
	if (survey.own.chain == 0) {
		return pac_error_set(err, PAC_E_ROLLBACK,
				     "'%s' has no file whose name ends with .%016" PRIx64
				     ".layer, and holds %s of that volume",
				     chain->folder, id_number(&record->digest),
				     survey.newest.chain != 0 ? "only other backups" : "no backup");
	}
	if (ctl_chain_open(chain, survey.own, err) != 0) {
		return err->code;
	}
	top = chain->layers[chain->count - 1];
	if (memcmp(&top->header.record, record, sizeof(*record)) != 0) {
		return pac_error_set(err, PAC_E_ROLLBACK,
				     "'%s' holds another backup than the snapshot's anchor names",
				     top->path);
	}
	return 0;
}

void
ctl_chain_close(struct ctl_chain *chain)
{
	for (uint32_t i = 0; i < chain->count; i++) {
		if (chain->layers[i] != NULL) {
			ctl_layer_close(chain->layers[i]);
			free(chain->layers[i]);
		}
	}
	*chain = (struct ctl_chain){ .folder = chain->folder };
}

/* Whether the address is in the range. Lowers *count, so that the same holds for as many. */
static bool
range_has(uint64_t first, uint64_t size, uint64_t address, uint64_t *count)
{
	if (address >= first + size) {
		return false;
	}
	*count = PAC_MIN(*count, (address < first ? first : first + size) - address);
	return address >= first;
}

/*
 * The lowest layer to look in for an address. Each layer has its own header area and journal. After
 * a return to a snapshot, an older layer's records could seem to be later than the top layer's.
 */
static uint32_t
depth_limit(const struct ctl_chain *chain, uint32_t layers, uint64_t address, uint64_t *count)
{
	const struct ctl_layer_header *top = &chain->layers[layers - 1]->header;
	bool own = range_has(0, PAC_HEADER_AREA_BLOCKS, address % CTL_BASE_SPAN, count) ||
		   range_has(top->journal_start, top->journal_blocks, address, count);

	return own ? layers - 1 : 0;
}

/* Read as many of the blocks as lie together, and lower *count to their number. */
static int
run_read(const struct ctl_chain *chain, uint32_t layers, uint64_t address, uint64_t *count,
	 void *buf, struct pac_error *err)
{
	for (uint32_t lowest = depth_limit(chain, layers, address, count); layers-- > lowest;) {
		struct ctl_layer *layer = chain->layers[layers];
		uint64_t offset;

		if (ctl_layer_find(layer, address, count, &offset, err) != 0) {
			return err->code;
		}
		if (offset != 0 && buf != NULL) {
			return ctl_layer_read(layer, buf, offset, *count * PAC_BLOCK_SIZE, err);
		}
		if (offset != 0) {
			posix_fadvise(layer->fd, offset, *count * PAC_BLOCK_SIZE,
				      POSIX_FADV_WILLNEED);
			return 0;
		}
	}
	if (buf != NULL) {
		memset(buf, 0, *count * PAC_BLOCK_SIZE);
	}
	return 0;
}

int
ctl_chain_read(const struct ctl_chain *chain, uint32_t layers, uint64_t address, uint64_t count,
	       void *buf, struct pac_error *err)
{
	for (uint64_t done = 0, run; done < count; done += run) {
		run = count - done;
		if (run_read(chain, layers, address + done, &run,
			     buf != NULL ? (uint8_t *)buf + done * PAC_BLOCK_SIZE : NULL,
			     err) != 0) {
			return err->code;
		}
	}
	return 0;
}
