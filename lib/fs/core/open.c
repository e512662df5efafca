/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Making, opening and closing a file system. */

#include "engine/ondisk/slots.h"
#include "fs/core/identity.h"
#include "fs/core/orphan.h"
#include "fs/core/pack.h"
#include "fs/core/seal.h"
#include "fs/core/space.h"
#include "fs/core/status.h"
#include "fs/core/takeover.h"
#include "fs/core/timer.h"
#include "posix/host.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

static int
no_memory(struct pac_error *err)
{
	return pac_error_set(err, PAC_E_NO_MEMORY, "there is not enough memory");
}

static void
fs_free(struct pacfs *fs)
{
	pac_posix_anchor_close(&fs->anchor);
	pacfs_objects_fini(&fs->objects);
	pacfs_cache_fini(&fs->cache);
	pacfs_area_fini(&fs->area);
	pacfs_store_fini(&fs->store);
	/* Last, since whoever waits for the lock needs the anchor next. */
	pacfs_lock_release(fs);
	pac_hasher_free(fs->hasher);
	pac_meta_cipher_free(fs->cache.cipher);
	pac_cipher_free(fs->cipher);
	pac_keys_free(fs->keys);
	free(fs);
}

static void
parts_connect(struct pacfs *fs, const struct pacfs_params *params, int folder)
{
	pthread_mutex_init(&fs->lock, NULL);
	pthread_mutex_init(&fs->sealer.busy, NULL);
	pthread_cond_init(&fs->sealer.ended, NULL);
	pthread_cond_init(&fs->sealer.wake, NULL);
	fs->opts = params->opts;
	fs->read_only = params->opts.read_only;
	fs->health.log = params->log;
	fs->lock_fd = -1;
	pacfs_store_init(&fs->store, &fs->health, folder, !fs->read_only);
	fs->store.is_owned = pacfs_has_lease;
	fs->store.owner = fs;
	fs->area.store = &fs->store;
	fs->cache = (struct pacfs_cache){ &fs->health, &fs->store, &fs->area,
					  .nonces = &fs->record.nonces };
	pacfs_cache_init(&fs->cache);
	fs->catalog.cache = &fs->cache;
	fs->objects = (struct pacfs_objects){ &fs->store, &fs->catalog };
	pacfs_objects_init(&fs->objects);
	fs->trees.cache = &fs->cache;
	fs->trees.eager = params->opts.update_mode == PAC_UPDATE_SYNC;
}

/* Returns NULL on failure. */
static struct pacfs *
fs_alloc(const struct pacfs_params *params, struct pac_error *err)
{
	struct pacfs *fs;
	int folder, rc;

	if (pac_gcm_init(err) != 0) {
		return NULL;
	}
	folder = open(params->store, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder < 0) {
		pac_error_from_errno(err, "open the store", params->store);
		return NULL;
	}
	fs = pac_zalloc_lines(1, sizeof(*fs));
	if (fs == NULL) {
		close(folder);
		no_memory(err);
		return NULL;
	}
	parts_connect(fs, params, folder);
	fs->keys = pac_secret_alloc(sizeof(*fs->keys));
	rc = fs->keys == NULL ? no_memory(err) :
				pac_posix_anchor_open(&fs->anchor, params->anchor, &fs->opts, err);
	if (rc != 0) {
		fs_free(fs);
		return NULL;
	}
	memcpy(fs->keys->user, params->key, PAC_KEY_SIZE);
	return fs;
}

/* Once the volume key is known. Each open counts its nonces from a new random one. */
static int
keys_use(struct pacfs *fs, const struct pac_header *header, struct pac_error *err)
{
	struct pac_keys *keys = fs->keys;

	pac_wipe(keys->user, sizeof(keys->user));
	keys->cipher = header->cipher;
	keys->generation_shift = header->generation_shift;
	pac_posix_random(NULL, keys->first_nonce, sizeof(keys->first_nonce));
	if (pac_keys_derive_secret(keys, header) != 0 || pac_keys_derive_metadata(keys) != 0) {
		return no_memory(err);
	}
	fs->cipher = pac_cipher_create(keys, fs->record.nonces);
	fs->cache.cipher = pac_meta_cipher_create(keys);
	fs->trees.hasher = fs->hasher = pac_keys_tree_hasher(keys);
	if (!fs->cipher || !fs->cache.cipher || !fs->hasher) {
		return no_memory(err);
	}
	fs->opts.tree = header->tree;
	fs->trees.kind = pac_tree_kind(header->tree);
	return pacfs_tuning_apply(fs, &fs->opts.tuning, err);
}

/* Seal, even if nothing has changed, and say whether the store is about to be in use. */
static int
owner_seal(struct pacfs *fs, uint32_t flags, struct pac_error *err)
{
	int rc;

	fs->record.flags = flags;
	pacfs_takeover_record(fs, flags & PACFS_RECORD_MOUNTED);
	fs->catalog.changes++;
	rc = pacfs_seal(fs, true);
	if (rc != 0 && fs->sealer.anchor_error.code != 0) {
		*err = fs->sealer.anchor_error;
		return err->code;
	}
	return rc == 0 ? 0 :
			 pac_error_set(err, PAC_E_IO, "cannot seal the store: %s", strerror(-rc));
}

static int
anchor_load(struct pacfs *fs, struct pac_error *err)
{
	struct pac_anchor_call call = { .type = PAC_ANCHOR_LOAD };
	int rc = pac_posix_anchor_call(&fs->anchor, &call, err);

	if (rc == 0) {
		memcpy(&fs->sealer.anchored, call.record, sizeof(call.record));
	}
	return rc;
}

static int
store_check_empty(const struct pacfs *fs, const char *path, struct pac_error *err)
{
	const struct dirent *entry;
	DIR *folder;
	int rc = 0;

	if (pacfs_header_exists(fs)) {
		return pac_error_set(err, PAC_E_BASE_NOT_BLANK,
				     "%s is not empty: it holds a file system already", path);
	}
	folder = opendir(path);
	if (folder == NULL) {
		return pac_error_from_errno(err, "list the store", path);
	}
	while (rc == 0 && (entry = readdir(folder)) != NULL) {
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
		    strcmp(entry->d_name, "lost+found") != 0) {
			rc = pac_error_set(
				err, PAC_E_BASE_NOT_BLANK,
				"%s is not empty: it has '%s'. Name a new folder inside it", path,
				entry->d_name);
		}
	}
	closedir(folder);
	return rc;
}

static int
anchor_check_free(struct pacfs *fs, struct pac_error *err)
{
	int rc = anchor_load(fs, err);

	if (rc == 0) {
		return pac_error_set(
			err, PAC_E_ANCHOR_TAKEN,
			"the anchor already belongs to a file system or a volume: name a "
			"new one");
	}
	fs->sealer.creating = true;
	return rc == PAC_E_ANCHOR_MISSING ? 0 : rc;
}

static int
fs_format(struct pacfs *fs, struct pac_error *err)
{
	struct pacfs_inode root = {
		PACFS_ROOT_INODE,
		{ S_IFDIR | 0755, geteuid(), getegid(), .links = 2, .parent = PACFS_ROOT_INODE,
		  .layout = PACFS_INODE_LAYOUT },
	};
	struct pac_header header;
	int rc = pacfs_header_create(fs, &header, err) ?: keys_use(fs, &header, err);

	if (rc != 0) {
		return rc;
	}
	memcpy(fs->record.uuid, header.uuid, sizeof(header.uuid));
	fs->record.header_digest = header.digest;
	fs->record.last_inode = fs->record.inodes = PACFS_ROOT_INODE;
	pacfs_inode_stamp(&root, true);
	root.at.accessed = root.at.changed;
	rc = pacfs_area_reserve(&fs->area, pacfs_pages_needed(fs, false)) ?:
		     pacfs_inode_put(fs, &root);
	if (rc != 0) {
		return pac_error_set(err, PAC_E_IO, "cannot write to the store: %s", strerror(-rc));
	}
	return owner_seal(fs, 0, err);
}

/* The anchor is written last. If it may have the record, the store stays as it is. */
int
pacfs_create(const struct pacfs_params *params, struct pac_error *err)
{
	struct pacfs *fs = fs_alloc(params, err);
	int rc;

	if (fs == NULL) {
		return err->code;
	}
	rc = store_check_empty(fs, params->store, err) ?: anchor_check_free(fs, err);
	rc = rc ?: pacfs_lock_take(fs, err);
	if (rc == 0 && pacfs_header_exists(fs)) {
		/* Another init has had the lock meanwhile. */
		rc = store_check_empty(fs, params->store, err);
	} else if (rc == 0) {
		rc = fs_format(fs, err);
		if (rc != 0 && (!fs->sealer.undecided ||
				anchor_load(fs, &(struct pac_error){}) == PAC_E_ANCHOR_MISSING)) {
			pacfs_store_clear(fs);
		}
	}
	fs_free(fs);
	return rc;
}

/* Until this has passed, whoever controls the link to a TPM could have made up the record. */
static int
anchor_verify(struct pacfs *fs, struct pac_error *err)
{
	struct pac_anchor_call call = { .type = PAC_ANCHOR_VERIFY };
	int rc;

	memcpy(call.secret, fs->keys->anchor_secret, sizeof(call.secret));
	memcpy(call.expected, &fs->sealer.anchored, sizeof(call.expected));
	rc = pac_posix_anchor_call(&fs->anchor, &call, err);
	pac_wipe(call.secret, sizeof(call.secret));
	return rc;
}

static int
keys_open(struct pacfs *fs, const struct pac_header *header, struct pac_error *err)
{
	int rc = pacfs_header_parse(header, err);

	if (rc != 0) {
		return rc;
	}
	rc = pac_slots_open(fs->keys, header);
	if (rc == PAC_E_WRONG_KEY) {
		return pac_error_set(err, rc, "the key does not open this file system");
	}
	return rc != 0 ? no_memory(err) : keys_use(fs, header, err);
}

static int
record_from_anchor(struct pacfs *fs, const struct pac_header headers[2],
		   const struct pac_header **header, struct pac_error *err)
{
	int rc = pacfs_takeover_peek(fs, err) ?: anchor_load(fs, err);

	rc = rc ?: pacfs_record_parse(&fs->sealer.anchored, err);
	if (rc == PAC_E_ANCHOR_MISSING) {
		return pac_error_set(err, rc,
				     "the anchor does not exist: check its name, and that its disk "
				     "is mounted. If it is lost, see pacfs adopt");
	}
	if (rc != 0) {
		return rc;
	}
	fs->record = fs->sealer.anchored;
	*header = pacfs_header_choose(fs, headers, err);
	return *header == NULL ? err->code : keys_open(fs, *header, err) ?: anchor_verify(fs, err);
}

/* For an adoption: only the key vouches for the stamp, so it may be of any age. */
static int
record_from_stamp(struct pacfs *fs, const struct pac_header headers[2],
		  const struct pac_header **header, struct pac_error *err)
{
	struct pacfs_stamp stamp;
	int rc;

	*header = &headers[!pacfs_header_is_whole(&headers[0])];
	rc = anchor_check_free(fs, err) ?: keys_open(fs, *header, err);
	if (rc != 0) {
		return rc;
	}
	if (!pacfs_stamp_read(fs, &stamp) ||
	    !pac_hash_equal(&stamp.record.header_digest, &(*header)->digest)) {
		return pac_error_set(err, PAC_E_HEADER,
				     "the store's file 'stamp' is missing or damaged, and only "
				     "that can replace the anchor: adopt a backup of the store");
	}
	fs->record = stamp.record;
	return pacfs_record_parse(&fs->record, err);
}

/* A mount would take a newer store's blocks for free ones, so an old anchor is refused. */
static int
root_check(struct pacfs *fs, struct pac_error *err)
{
	struct pacfs_stamp stamp;
	bool stamped = pacfs_stamp_read(fs, &stamp);
	int rc;

	if (stamped && stamp.record.counter > fs->record.counter &&
	    memcmp(&stamp.record.catalog, &fs->record.catalog, sizeof(fs->record.catalog)) != 0) {
		return pac_error_set(
			err, PAC_E_ANCHOR_BEHIND,
			"the anchor is older than the store: use the latest anchor, or "
			"see pacfs adopt");
	}
	if (!stamped && fs->read_only) {
		pacfs_log(&fs->health, "the store's file 'stamp' is missing or damaged. Only pacfs "
				       "adopt needs it, and the next mount writes it again");
	}
	fs->catalog.root = fs->record.catalog;
	fs->objects.last_number = fs->record.last_object;
	rc = pacfs_catalog_check_root(&fs->catalog);
	if (rc == -EIO && fs->health.io_errors > 0) {
		return pac_error_set(err, PAC_E_IO,
				     "cannot read the store: mend that, and try again");
	}
	if (rc == -EIO) {
		return pac_error_set(err, PAC_E_ROLLBACK,
				     "the store does not hold the sealed state: it %s. Put back "
				     "its latest version. A backup opens with the anchor that was "
				     "saved with it, or see pacfs adopt",
				     stamped && stamp.record.counter < fs->record.counter ?
					     "has been rolled back to an older one" :
					     "is damaged, or has been rolled back");
	}
	return rc != 0 ? no_memory(err) : 0;
}

/* The new owner's seal fails any later seal of the last owner. No space is reused before it. */
static int
owner_begin(struct pacfs *fs, struct pac_error *err)
{
	bool crashed = fs->record.flags & PACFS_RECORD_MOUNTED;
	int rc = pacfs_space_load(fs);

	if (rc == -EIO && !fs->sealer.creating && fs->health.io_errors == 0) {
		pacfs_log(&fs->health, "the file system is read-only, because part of its metadata "
				       "is damaged or cannot be written: run pacfs verify");
		fs->read_only = true;
		return 0;
	}
	if (rc != 0) {
		return pac_error_set(err, rc, "cannot read the metadata: %s", strerror(-rc));
	}
	pac_posix_random(NULL, fs->record.owner, sizeof(fs->record.owner));
	rc = owner_seal(fs, PACFS_RECORD_MOUNTED, err);
	if (rc == 0 && crashed) {
		pacfs_space_recover(fs);
	}
	if (rc == 0) {
		pacfs_orphans_finish(fs);
	}
	return rc;
}

int
pacfs_open(const struct pacfs_params *params, struct pacfs **result, struct pac_error *err)
{
	struct pacfs *fs = fs_alloc(params, err);
	const struct pac_header *header = NULL;
	struct pac_header headers[2];
	int rc;

	if (fs == NULL) {
		return err->code;
	}
	rc = pacfs_headers_read(fs, params->store, headers, err) ?: pacfs_lock_take(fs, err);
	if (rc == 0) {
		rc = params->opts.adopt != PAC_ADOPT_NONE ?
			     record_from_stamp(fs, headers, &header, err) :
			     record_from_anchor(fs, headers, &header, err);
	}
	rc = rc ?: pacfs_takeover_check(fs, &fs->record, err);
	rc = rc ?: root_check(fs, err);
	if (rc == 0) {
		pacfs_headers_repair(fs, headers, header);
		rc = fs->read_only ? 0 : owner_begin(fs, err);
	}
	if (rc != 0) {
		fs_free(fs);
		return rc;
	}
	*result = fs;
	return 0;
}

/* The first seal frees space, and the second one says that all of it has been given back. */
int
pacfs_close(struct pacfs *fs, struct pac_error *err)
{
	int rc = 0;

	pacfs_lock_announce_close(fs);
	pacfs_timer_end(fs);
	pac_idmap_free(&fs->holds);
	if (!fs->read_only) {
		pacfs_orphans_finish(fs);
		rc = pacfs_space_reclaim(fs, PACFS_IDLE, true);
		if (rc == 0) {
			pacfs_pack(fs, true);
		}
		rc = owner_seal(fs, rc == 0 ? 0 : PACFS_RECORD_MOUNTED, err);
	}
	fs_free(fs);
	return rc;
}
