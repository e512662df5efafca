/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_barrier_io.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_stack.h"
#include "vbdev_pac_ticket.h"
#include "vbdev_pac_volume.h"

#include "spdk/string.h"

/* A barrier's uuid is made from this and its base's, so it is the same after a restart. */
#define UUID_NAMESPACE "6f1d52c4-0b7e-4a39-9d58-e3a7c1b04f26"

/*
 * These modules keep no cache, so a write that has completed has reached the volumes. They also
 * pass its iovecs on as they are, and never exchange a base for another.
 */
static bool
is_transparent(const struct vbdev_pac_description *description)
{
	static const char *const modules[] = {
		"delay", "error", "gpt", "lvol", "passthru", "split"
	};
	const char *module = spdk_bdev_get_module_name(description->bdev);

	for (size_t i = 0; i < SPDK_COUNTOF(modules); i++) {
		if (strcmp(module, modules[i]) == 0) {
			return true;
		}
	}
	return strcmp(module, "raid") == 0 && !vbdev_pac_description_is_mirror(description);
}

bool
vbdev_pac_barrier_rests_on(const struct vbdev_pac_barrier *barrier, const struct spdk_bdev *volume)
{
	for (int i = 0; i < barrier->volume_count; i++) {
		if (spdk_bdev_desc_get_bdev(barrier->volumes[i]) == volume) {
			return true;
		}
	}
	return false;
}

static void
barrier_close(struct vbdev_pac_barrier *barrier)
{
	for (int i = 0; i < barrier->volume_count; i++) {
		spdk_bdev_close(barrier->volumes[i]);
	}
	if (barrier->base != NULL) {
		spdk_bdev_close(barrier->base);
	}
}

static void
barrier_free(struct vbdev_pac_barrier *barrier)
{
	free(barrier->bdev.name);
	free(barrier);
}

static void
barrier_retire(void *io_device)
{
	struct vbdev_pac_barrier *barrier = io_device;
	const struct pac_error *err = &barrier->close_err;

	/* A shutdown goes on to the next bdev that has no claim. */
	barrier_close(barrier);
	spdk_bdev_destruct_done(&barrier->bdev, 0);
	if (barrier->delete_done != NULL) {
		barrier->delete_done(barrier->delete_arg, err->code != 0 ? err : NULL);
	}
	barrier_free(barrier);
}

static void
barrier_sealed(struct vbdev_pac_barrier *barrier, bool ok)
{
	if (!ok) {
		pac_error_set(&barrier->close_err, PAC_E_IO,
			      "barrier '%s' is gone, but the last writes through it could not be "
			      "sealed: bdev_pac_get_stats shows what is wrong with the volume",
			      barrier->bdev.name);
		VBDEV_PAC_ERRLOG("%s", barrier->close_err.message);
	}
	spdk_io_device_unregister(barrier, barrier_retire);
}

/* The base's next client may read what was written here, and then send a flush that is dropped. */
static int
barrier_destruct(void *ctx)
{
	struct vbdev_pac_barrier *barrier = ctx;

	if (__atomic_load_n(&barrier->unstacked_changes, __ATOMIC_RELAXED)) {
		vbdev_pac_barrier_io_seal(barrier, barrier_sealed);
	} else {
		barrier_sealed(barrier, true);
	}
	return 1;
}

static bool
barrier_is_registered(const struct vbdev_pac_barrier *barrier)
{
	return barrier->bdev.internal.status == SPDK_BDEV_STATUS_READY;
}

static void
barrier_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *ctx)
{
	struct vbdev_pac_barrier *barrier = ctx;

	if (!barrier_is_registered(barrier)) {
		return;
	}
	if (type == SPDK_BDEV_EVENT_REMOVE) {
		spdk_bdev_unregister(&barrier->bdev, NULL, NULL);
	} else if (type == SPDK_BDEV_EVENT_RESIZE &&
		   bdev == spdk_bdev_desc_get_bdev(barrier->base)) {
		spdk_bdev_notify_blockcnt_change(&barrier->bdev, bdev->blockcnt);
	}
}

static bool
barrier_io_type_supported(void *ctx, enum spdk_bdev_io_type type)
{
	const struct vbdev_pac_barrier *barrier = ctx;

	switch (type) {
	case SPDK_BDEV_IO_TYPE_FLUSH:
		return true;
	case SPDK_BDEV_IO_TYPE_READ:
	case SPDK_BDEV_IO_TYPE_WRITE:
	case SPDK_BDEV_IO_TYPE_UNMAP:
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
	case SPDK_BDEV_IO_TYPE_RESET:
		return spdk_bdev_io_type_supported(spdk_bdev_desc_get_bdev(barrier->base), type);
	default:
		return false;
	}
}

static struct spdk_io_channel *
barrier_get_io_channel(void *ctx)
{
	return spdk_get_io_channel(ctx);
}

/* An lvol's own name is its uuid, which a rename does not change. */
static void
barrier_write_params(const struct vbdev_pac_barrier *barrier, const char *key,
		     struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_object_begin(w, key);
	spdk_json_write_named_string(w, "name", barrier->bdev.name);
	spdk_json_write_named_string(w, "base_bdev_name",
				     spdk_bdev_desc_get_bdev(barrier->base)->name);
	spdk_json_write_object_end(w);
}

static int
barrier_dump_info_json(void *ctx, struct spdk_json_write_ctx *w)
{
	barrier_write_params(ctx, "pac_barrier", w);
	return 0;
}

static void
barrier_write_config_json(struct spdk_bdev *bdev, struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "method", "bdev_pac_barrier_create");
	barrier_write_params(bdev->ctxt, "params", w);
	spdk_json_write_object_end(w);
}

static const struct spdk_bdev_fn_table g_fn_table = {
	.destruct = barrier_destruct,
	.submit_request = vbdev_pac_barrier_io_submit,
	.io_type_supported = barrier_io_type_supported,
	.get_io_channel = barrier_get_io_channel,
	.dump_info_json = barrier_dump_info_json,
	.write_config_json = barrier_write_config_json,
};

static int
barrier_open(struct vbdev_pac_barrier *barrier, const char *name, struct spdk_bdev_desc **desc,
	     struct pac_error *err)
{
	int rc = spdk_bdev_open_ext(name, false, barrier_event, barrier, desc);

	if (rc == -ENODEV) {
		return pac_error_set(
			err, PAC_E_NO_DEVICE,
			"there is no bdev '%s': bdev_get_bdevs lists the bdevs, and an "
			"lvol's name is STORE/LVOL",
			name);
	}
	return rc != 0 ? pac_error_set(err, PAC_E_NO_MEMORY, "bdev '%s' cannot be opened: %s", name,
				       spdk_strerror(-rc)) :
			 0;
}

static int
barrier_add_volume(struct vbdev_pac_barrier *barrier, struct spdk_bdev *volume,
		   struct pac_error *err)
{
	int rc;

	if (vbdev_pac_barrier_rests_on(barrier, volume)) {
		return 0;
	}
	if (barrier->volume_count == VBDEV_PAC_BARRIER_MAX_VOLUMES) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "a barrier can have at most %d volumes beneath it: use fewer",
				     VBDEV_PAC_BARRIER_MAX_VOLUMES);
	}
	rc = barrier_open(barrier, volume->name, &barrier->volumes[barrier->volume_count], err);
	barrier->volume_count += rc == 0;
	return rc;
}

/* A write that a layer splits loses its ticket, so the barrier splits wherever a layer would. */
static void
barrier_add_boundary(struct vbdev_pac_barrier *barrier, const struct spdk_bdev *layer)
{
	uint32_t *own = &barrier->bdev.optimal_io_boundary;
	uint32_t other = layer->split_on_optimal_io_boundary ? layer->optimal_io_boundary : 0;

	/* The greatest common divisor. Transparent layers all have the same block size. */
	while (other != 0) {
		uint32_t rest = *own % other;

		*own = other;
		other = rest;
	}
	barrier->bdev.split_on_optimal_io_boundary = *own != 0;
}

static int
refuse_layer(const struct spdk_bdev *bdev, bool has_base, struct pac_error *err)
{
	if (!has_base) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"%s bdev '%s' is not a volume, and a barrier needs only volumes "
			"at the bottom of its stack: name an lvol whose store is on a "
			"volume",
			bdev->module->name, bdev->name);
	}
	return pac_error_set(
		err, PAC_E_UNSUPPORTED,
		"a barrier works only through lvol, passthru, split, gpt, delay, error, "
		"raid0 and concat, and not through %s bdev '%s': export the stack "
		"without a barrier, or move that layer beneath the volume",
		bdev->module->name, bdev->name);
}

/* Open the volumes beneath a bdev. */
static int
barrier_descend(struct vbdev_pac_barrier *barrier, struct spdk_bdev *bdev, int depth,
		struct pac_error *err)
{
	struct vbdev_pac_description description;
	struct spdk_bdev *base;
	ssize_t cursor = 0;
	int rc = 0;

	if (bdev->module == &g_pac_if) {
		return barrier_add_volume(barrier, bdev, err);
	}
	if (depth == VBDEV_PAC_MAX_STACK_DEPTH) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "a barrier can have at most %d layers beneath it: use fewer",
				     VBDEV_PAC_MAX_STACK_DEPTH);
	}
	barrier_add_boundary(barrier, bdev);
	if (!vbdev_pac_description_load(&description, bdev)) {
		rc = pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for a barrier");
	} else if ((base = vbdev_pac_description_next_base(&description, &cursor)) == NULL ||
		   !is_transparent(&description)) {
		rc = refuse_layer(bdev, base != NULL, err);
	} else {
		do {
			rc = barrier_descend(barrier, base, depth + 1, err);
		} while (rc == 0 &&
			 (base = vbdev_pac_description_next_base(&description, &cursor)) != NULL);
	}
	vbdev_pac_description_free(&description);
	return rc;
}

/* Unlike the older kind of claim, this one is refused while anyone has the base open to write. */
static int
barrier_claim(struct vbdev_pac_barrier *barrier, const char *base_name, struct pac_error *err)
{
	const struct spdk_bdev_module *claimer =
		vbdev_pac_stack_claimer(spdk_bdev_desc_get_bdev(barrier->base));

	if (claimer == NULL &&
	    spdk_bdev_module_claim_bdev_desc(barrier->base, SPDK_BDEV_CLAIM_READ_MANY_WRITE_ONE,
					     NULL, &g_pac_barrier_if) == 0) {
		return 0;
	}
	return pac_error_set(err, PAC_E_BASE_CLAIMED,
			     "bdev '%s' is in use by %s: remove that first, and then put it on "
			     "the barrier",
			     base_name, claimer != NULL ? claimer->name : "an export or a clone");
}

static int
barrier_register(struct vbdev_pac_barrier *barrier, struct pac_error *err)
{
	const struct spdk_bdev *base = spdk_bdev_desc_get_bdev(barrier->base);
	const struct spdk_bdev *volume = spdk_bdev_desc_get_bdev(barrier->volumes[0]);
	struct spdk_bdev *bdev = &barrier->bdev;
	struct spdk_uuid namespace;
	int rc;

	bdev->ctxt = barrier;
	bdev->product_name = "pac barrier";
	bdev->module = &g_pac_barrier_if;
	bdev->fn_table = &g_fn_table;
	/* Clients send flushes and FUA only to a device that reports a write cache. */
	bdev->write_cache = 1;
	bdev->blocklen = base->blocklen;
	bdev->blockcnt = base->blockcnt;
	bdev->numa = base->numa;
	bdev->phys_blocklen = volume->phys_blocklen;
	bdev->preferred_write_alignment = volume->preferred_write_alignment;
	bdev->preferred_write_granularity = volume->preferred_write_granularity;
	bdev->preferred_unmap_alignment = volume->preferred_unmap_alignment;
	bdev->preferred_unmap_granularity = volume->preferred_unmap_granularity;

	spdk_uuid_parse(&namespace, UUID_NAMESPACE);
	rc = spdk_uuid_generate_sha1(&bdev->uuid, &namespace, (const char *)&base->uuid,
				     sizeof(base->uuid));
	if (rc == 0) {
		vbdev_pac_barrier_io_register(barrier);
		rc = spdk_bdev_register(bdev);
		if (rc == 0) {
			return 0;
		}
		spdk_io_device_unregister(barrier, NULL);
	}
	return pac_error_set(err, rc == -EEXIST ? PAC_E_CONFLICT : PAC_E_NO_MEMORY,
			     "barrier '%s' cannot be registered, and the log says why: %s",
			     bdev->name, spdk_strerror(-rc));
}

static int
check_name(const char *name, const char *base_name, struct pac_error *err)
{
	const struct spdk_bdev *holder = spdk_bdev_get_by_name(name);
	const struct vbdev_pac_barrier *twin = holder != NULL ? vbdev_pac_barrier_of(holder) : NULL;

	if (strlen(name) > VBDEV_PAC_MAX_NAME_LENGTH) {
		return pac_error_set(err, PAC_E_INVALID, "name must be at most %d bytes long",
				     VBDEV_PAC_MAX_NAME_LENGTH);
	}
	if (twin != NULL && barrier_is_registered(twin) &&
	    spdk_bdev_desc_get_bdev(twin->base) == spdk_bdev_get_by_name(base_name)) {
		return pac_error_set(err, PAC_E_NAME_TAKEN, "barrier '%s' is on bdev '%s' already",
				     name, base_name);
	}
	if (holder != NULL || vbdev_pac_find(name, err) != NULL) {
		return pac_error_set(err, PAC_E_CONFLICT,
				     "another bdev or a volume answers to '%s' already: delete it, "
				     "or choose another name",
				     name);
	}
	return 0;
}

int
vbdev_pac_barrier_create(const char *name, const char *base_name, struct pac_error *err)
{
	struct vbdev_pac_barrier *barrier;

	if (check_name(name, base_name, err) != 0) {
		return err->code;
	}
	barrier = calloc(1, sizeof(*barrier));
	if (barrier == NULL || (barrier->bdev.name = strdup(name)) == NULL) {
		free(barrier);
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for a barrier");
	}
	if (barrier_open(barrier, base_name, &barrier->base, err) != 0 ||
	    barrier_descend(barrier, spdk_bdev_desc_get_bdev(barrier->base), 0, err) != 0 ||
	    barrier_claim(barrier, base_name, err) != 0 || barrier_register(barrier, err) != 0) {
		barrier_close(barrier);
		barrier_free(barrier);
		return err->code;
	}
	return 0;
}

void
vbdev_pac_barrier_delete(const char *name, pac_done_fn done, void *arg)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);
	struct vbdev_pac_barrier *barrier = bdev != NULL ? vbdev_pac_barrier_of(bdev) : NULL;
	struct pac_error err;

	if (barrier == NULL) {
		pac_error_set(&err, PAC_E_NO_DEVICE,
			      "there is no barrier '%s': bdev_get_bdevs lists the bdevs", name);
	} else if (!barrier_is_registered(barrier)) {
		pac_error_set(&err, PAC_E_BUSY,
			      "barrier '%s' is going already, once its clients have let go", name);
	} else {
		barrier->delete_done = done;
		barrier->delete_arg = arg;
		spdk_bdev_unregister(bdev, NULL, NULL);
		return;
	}
	done(arg, &err);
}

static int
module_init(void)
{
	vbdev_pac_tickets_init();
	return 0;
}

struct spdk_bdev_module g_pac_barrier_if = {
	.name = "pac_barrier",
	.module_init = module_init,
	.module_fini = vbdev_pac_tickets_fini,
	.get_ctx_size = vbdev_pac_barrier_io_get_ctx_size,
};

SPDK_BDEV_MODULE_REGISTER(pac_barrier, &g_pac_barrier_if);
