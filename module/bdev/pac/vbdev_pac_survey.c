/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_survey.h"
#include "vbdev_pac_nvme.h"
#include "vbdev_pac_stack.h"

#include "spdk/module/bdev/nvme.h"

enum role {
	/* A module that is not listed. It may report flushes that it never makes, as FTL does. */
	ROLE_UNKNOWN,
	/* These pass each flush on to their bases. */
	ROLE_FILTER,
	ROLE_PARTITION,
	ROLE_RAID,
	/* lvol drops flushes. Flushing its base is not enough: it never orders its metadata. */
	ROLE_LVOL,
	/* These are media. */
	ROLE_MEMORY,
	ROLE_FILE,
	ROLE_NVME,
	/* A device whose flush, if it has one, is real, and that loses no cache silently. */
	ROLE_DEVICE,
};

static const struct {
	const char *module;
	enum role role;
} g_roles[] = {
	{ "aio", ROLE_FILE },		{ "crypto", ROLE_FILTER },   { "delay", ROLE_FILTER },
	{ "error", ROLE_FILTER },	{ "gpt", ROLE_PARTITION },   { "lvol", ROLE_LVOL },
	{ "malloc", ROLE_MEMORY },	{ "nvme", ROLE_NVME },	     { "pac", ROLE_DEVICE },
	{ "pac_barrier", ROLE_DEVICE }, { "passthru", ROLE_FILTER }, { "raid", ROLE_RAID },
	{ "rbd", ROLE_DEVICE },		{ "split", ROLE_PARTITION }, { "uring", ROLE_FILE },
	{ "virtio_blk", ROLE_DEVICE },
};

/* The state of the walk down a stack: what is known from the layers above a bdev. */
struct descent {
	struct vbdev_pac_survey *survey;
	struct spdk_bdev *base;
	int depth;
	bool shared;
	bool in_raid;
	bool mirrored;
};

static enum role
role_of(const struct spdk_bdev *bdev)
{
	for (size_t i = 0; i < SPDK_COUNTOF(g_roles); i++) {
		if (strcmp(spdk_bdev_get_module_name(bdev), g_roles[i].module) == 0) {
			return g_roles[i].role;
		}
	}
	return ROLE_UNKNOWN;
}

/* Record why the base may not be durable. Only the first reason is reported. */
static void
doubt(const struct descent *descent, const struct spdk_bdev *bdev, const char *cause,
      const char *remedy)
{
	if (descent->survey->doubt.code == 0) {
		pac_error_set(&descent->survey->doubt, PAC_E_UNSUPPORTED,
			      "base '%s' may not make writes durable, because %s bdev '%s' %s: %s, "
			      "or set assume_durable if a completed write to it survives a power "
			      "loss",
			      spdk_bdev_get_name(descent->base), spdk_bdev_get_module_name(bdev),
			      spdk_bdev_get_name(bdev), cause, remedy);
	}
}

static void
require_flush(const struct descent *descent, struct spdk_bdev *bdev)
{
	if (!spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH)) {
		doubt(descent, bdev, "has no flush", "use another base");
	}
}

bool
vbdev_pac_survey_nvme_drops_flush(struct spdk_bdev *bdev)
{
	struct spdk_bdev_nvme_opts opts;

	if (role_of(bdev) != ROLE_NVME) {
		return false;
	}
	spdk_bdev_nvme_get_opts(&opts, sizeof(opts));
	return !spdk_bdev_has_write_cache(bdev) || !opts.enable_flush;
}

static void
examine_nvme(const struct descent *descent, const struct vbdev_pac_description *description,
	     struct vbdev_pac_medium *medium)
{
	struct spdk_json_val *paths = vbdev_pac_description_find(description, "nvme");
	struct spdk_json_val *first = paths != NULL ? spdk_json_array_first(paths) : NULL;
	struct spdk_nvme_ns *ns = vbdev_pac_nvme_namespace(medium->bdev);
	bool cached = spdk_bdev_has_write_cache(medium->bdev);
	bool remote = ns == NULL || spdk_nvme_ctrlr_is_fabrics(spdk_nvme_ns_get_ctrlr(ns));

	descent->survey->changeable = true;
	medium->kind = remote ? VBDEV_PAC_MEDIUM_REMOTE_NVME : VBDEV_PAC_MEDIUM_LOCAL_NVME;
	medium->connection = ns != NULL ? vbdev_pac_nvme_connection(spdk_nvme_ns_get_ctrlr(ns)) : 0;
	/* A path whose namespace is gone is not listed. */
	medium->multipath = first != NULL && (ns == NULL || spdk_json_next(first) != NULL);

	/* A local drive knows its own cache. A remote target may repeat a raid's false "none". */
	if (remote && !cached && !vbdev_pac_nvme_is_leaving(medium->bdev)) {
		doubt(descent, medium->bdev,
		      "is remote and reports no write cache, which may only hide one",
		      "have the target report its cache");
	}
	/* A base that is the namespace itself gets its flushes as NVMe commands. */
	if (cached && descent->depth > 0 && vbdev_pac_survey_nvme_drops_flush(medium->bdev)) {
		doubt(descent, medium->bdev, "has a volatile cache and bdev_nvme drops its flushes",
		      "set enable_flush with bdev_nvme_set_options before any controller is "
		      "attached");
	}
	/* bdev_nvme gives access to the first path's controller only. */
	if (cached && medium->multipath) {
		doubt(descent, medium->bdev,
		      "has a volatile cache and several paths, which can reconnect unnoticed",
		      "attach the other paths with multipath=failover");
	}
}

static bool
examine_file(const struct descent *descent, const struct vbdev_pac_description *description,
	     struct vbdev_pac_medium *medium)
{
	const struct spdk_json_val *path = vbdev_pac_description_find(description, "filename");
	/* A read-only aio bdev claims to support writes, and then fails each one. */
	const struct spdk_json_val *readonly = vbdev_pac_description_find(description, "readonly");

	descent->survey->read_only |= readonly != NULL && readonly->type == SPDK_JSON_VAL_TRUE;
	if (descent->in_raid) {
		require_flush(descent, medium->bdev);
	} else if (!spdk_bdev_io_type_supported(medium->bdev, SPDK_BDEV_IO_TYPE_FLUSH)) {
		descent->survey->needs_sync = true;
	}
	medium->kind = VBDEV_PAC_MEDIUM_FILE;
	medium->path = path != NULL ? spdk_json_strdup(path) : NULL;
	return medium->path != NULL;
}

static bool
add_medium(const struct descent *descent, const struct vbdev_pac_description *description,
	   enum role role)
{
	struct vbdev_pac_survey *survey = descent->survey;
	struct vbdev_pac_medium *medium;

	medium = realloc(survey->media, (survey->count + 1) * sizeof(*medium));
	if (medium == NULL) {
		return false;
	}
	survey->media = medium;
	medium += survey->count++;
	*medium = (struct vbdev_pac_medium){
		.bdev = description->bdev,
		.uuid = *spdk_bdev_get_uuid(description->bdev),
		.shared = descent->shared,
		.mirrored = descent->mirrored,
	};

	switch (role) {
	case ROLE_MEMORY:
		medium->kind = VBDEV_PAC_MEDIUM_MEMORY;
		return true;
	case ROLE_FILE:
		return examine_file(descent, description, medium);
	case ROLE_NVME:
		examine_nvme(descent, description, medium);
		return true;
	case ROLE_DEVICE:
		require_flush(descent, medium->bdev);
		return true;
	default:
		require_flush(descent, medium->bdev);
		doubt(descent, medium->bdev, "is not known to pass each flush on to a disk",
		      "use another base");
		return true;
	}
}

/* Fails only for lack of memory. */
static bool
descend(const struct descent *descent, struct spdk_bdev *bdev)
{
	enum role role = descent->depth < VBDEV_PAC_MAX_STACK_DEPTH ? role_of(bdev) : ROLE_UNKNOWN;
	struct vbdev_pac_description description;
	bool ok = vbdev_pac_description_load(&description, bdev);
	struct descent below = *descent;
	struct spdk_bdev *lower;
	ssize_t cursor = 0;
	int bases = 0;

	below.depth++;
	below.shared |= role == ROLE_PARTITION || role == ROLE_LVOL;
	below.in_raid |= role == ROLE_RAID;
	below.mirrored |= ok && role == ROLE_RAID && vbdev_pac_description_is_mirror(&description);
	descent->survey->changeable |= role == ROLE_RAID;
	if (role == ROLE_LVOL) {
		doubt(descent, bdev, "has no flush", "use another base");
	}
	while (ok && role >= ROLE_FILTER && role <= ROLE_LVOL &&
	       (lower = vbdev_pac_description_next_base(&description, &cursor)) != NULL) {
		ok = descend(&below, lower);
		bases++;
	}
	/* A layer that names no base counts as an unknown medium. */
	if (ok && bases == 0) {
		ok = add_medium(descent, &description, role);
	}
	vbdev_pac_description_free(&description);
	return ok;
}

int
vbdev_pac_survey_make(struct vbdev_pac_survey *survey, struct spdk_bdev *base,
		      struct pac_error *err)
{
	const struct descent top = { .survey = survey, .base = base };

	*survey = (struct vbdev_pac_survey){
		.read_only = !spdk_bdev_io_type_supported(base, SPDK_BDEV_IO_TYPE_WRITE),
	};
	if (!descend(&top, base)) {
		return pac_error_set(err, PAC_E_NO_MEMORY,
				     "there is no memory to find out what lies beneath bdev '%s'",
				     spdk_bdev_get_name(base));
	}
	if (!survey->needs_sync) {
		require_flush(&top, base);
	}
	return 0;
}

void
vbdev_pac_survey_free(struct vbdev_pac_survey *survey)
{
	for (size_t i = 0; i < survey->count; i++) {
		free(survey->media[i].path);
	}
	free(survey->media);
	*survey = (struct vbdev_pac_survey){};
}

bool
vbdev_pac_survey_equal(const struct vbdev_pac_survey *a, const struct vbdev_pac_survey *b)
{
	bool equal = a->count == b->count;

	for (size_t i = 0; equal && i < a->count; i++) {
		equal = spdk_uuid_compare(&a->media[i].uuid, &b->media[i].uuid) == 0 &&
			a->media[i].connection == b->media[i].connection;
	}
	return equal;
}
