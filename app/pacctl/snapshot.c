/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Making and deleting a snapshot's anchor, and making a volume from a snapshot. */

#include "snapshot.h"

#include "commands.h"

#define CLONE_SHARING \
	"the clone shares its origin's volume key until it is re-encrypted: see 'pacctl rekey'"

static int
anchors_check_distinct(const struct ctl_args *args, struct pac_error *err)
{
	if (strcmp(args->text[CTL_OPT_ANCHOR], args->text[CTL_OPT_SNAPSHOT_ANCHOR]) == 0) {
		return pac_error_set(err, PAC_E_INVALID,
				     "--anchor and --snapshot-anchor are the same: a snapshot has "
				     "an anchor of its own");
	}
	return 0;
}

static int
volume_inspect(struct pac_posix *volume, struct pac_posix_anchor *anchor,
	       const struct ctl_args *args, struct pac_error *err)
{
	struct pac_options opts = args->opts;

	opts.inspect = true;
	return pac_posix_open(volume, anchor, &opts, err);
}

/* Fails unless the record of the inspected volume covers all that its next owner would find. */
static int
volume_check_at_rest(const struct pac_posix *volume, struct pac_error *err)
{
	const struct pac_seal *seal = &volume->host.record;
	struct pac_stats stats;

	if (seal->state & PAC_SEAL_MOVING) {
		return pac_error_set(err, PAC_E_ANCHOR_MOVED,
				     "the anchor was being moved: repeat pacctl move-anchor, then "
				     "name the new one");
	}
	pac_volume_get_stats(volume->host.vol, &stats);
	if ((seal->flags & PAC_SEAL_OWNED) || stats.position != seal->sealed.seq ||
	    stats.dropped_records > 0 || stats.info.revision != seal->header_revision) {
		return pac_error_set(err, PAC_E_BUSY,
				     "the volume's last owner did not close it: run pacctl "
				     "recover, then repeat this");
	}
	return 0;
}

/*
 * Close the inspected volume, and open its sealed state as a snapshot under the anchor given. The
 * volume's own anchor stays owned, so no writer can come in between.
 */
static int
volume_reopen_as_snapshot(struct pac_posix *volume, struct pac_posix_anchor *given,
			  const struct ctl_args *args, struct pac_error *err)
{
	struct pac_seal snapshot;
	int rc = volume_check_at_rest(volume, err);

	pac_seal_snapshot(&volume->host.record, &snapshot);
	pac_posix_anchor_give(given, (const uint8_t *)&snapshot);
	rc = pac_posix_close(volume, rc, err);
	return rc ?: volume_inspect(volume, given, args, err);
}

/* A state always gives the same record, so a repeat finds its own work and succeeds. */
static int
record_store(struct pac_posix *volume, struct pac_error *err)
{
	struct pac_posix_peek peek;
	int rc = pac_posix_peek_anchor(&peek, &volume->snapshot, err);

	if (rc == PAC_E_ANCHOR_MISSING ||
	    (rc == 0 && memcmp(&peek.seal, &volume->host.record, sizeof(peek.seal)) == 0)) {
		return pac_posix_copy_snapshot_record(volume, &volume->snapshot, err);
	}
	if (rc == PAC_E_ANCHOR_DOWN) {
		return rc;
	}
	return pac_error_set(err, PAC_E_ANCHOR_TAKEN,
			     "the anchor in --snapshot-anchor exists already, and is never "
			     "replaced: name one that does not exist");
}

int
ctl_snapshot(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix volume = {};
	struct pac_posix_anchor given;
	int rc = anchors_check_distinct(args, err);

	rc = rc ?: ctl_volume_attach(&volume, args, false, err);
	rc = rc ?: volume_inspect(&volume, &volume.anchor, args, err);
	if (rc == 0 && !volume.info.snapshot) {
		rc = volume_reopen_as_snapshot(&volume, &given, args, err);
	}
	rc = rc ?: record_store(&volume, err);
	if (rc == 0) {
		ctl_report_info(&volume.info);
		ctl_report_number("seal_counter", volume.host.record.counter);
		ctl_report_snapshot(&volume.host.record);
	}
	return pac_posix_detach(&volume, rc, err);
}

/* Only a peek looks at the record, so that a live volume's owner is not even challenged. */
static int
record_delete(struct pac_posix_anchor *anchor, struct pac_error *err)
{
	struct pac_anchor_call remove = { .type = PAC_ANCHOR_REMOVE };
	struct pac_posix_peek peek;
	int rc = pac_posix_peek_anchor(&peek, anchor, err);

	if (rc == PAC_E_ANCHOR_MISSING) {
		return pac_error_set(err, rc,
				     "the anchor in --snapshot-anchor does not exist: it has been "
				     "deleted already, or its name is wrong");
	}
	if (rc != 0) {
		return rc;
	}
	if (peek.seal.state != PAC_SEAL_SNAPSHOT) {
		return pac_error_set(err, PAC_E_SNAPSHOT,
				     "the anchor is a volume's, not a snapshot's, and was left "
				     "alone: check --snapshot-anchor");
	}
	memcpy(remove.expected, &peek.seal, sizeof(remove.expected));
	if (pac_posix_anchor_call(anchor, &remove, err) != 0) {
		return err->code;
	}
	ctl_report_uuid(peek.seal.uuid);
	ctl_report_snapshot(&peek.seal);
	ctl_report_flag("deleted", true);
	return 0;
}

int
ctl_delete_snapshot(const struct ctl_args *args, struct pac_error *err)
{
	const char *uri = args->text[CTL_OPT_SNAPSHOT_ANCHOR];
	struct pac_posix_anchor anchor = {};
	int rc = pac_posix_anchor_open(&anchor, uri, &args->opts, err);

	rc = rc ?: record_delete(&anchor, err);
	pac_posix_anchor_close(&anchor);
	return rc;
}

int
ctl_snapshot_peek(struct pac_posix_peek *peek, struct pac_posix_anchor *anchor,
		  struct pac_error *err)
{
	int rc = pac_posix_peek_anchor(peek, anchor, err);

	if (rc == PAC_E_ANCHOR_MISSING) {
		return pac_error_set(
			err, rc,
			"the anchor in --snapshot-anchor does not exist: check its name "
			"and its store. If it is lost, use another snapshot or backup");
	}
	if (rc == 0 && peek->seal.state != PAC_SEAL_SNAPSHOT) {
		return pac_error_set(err, PAC_E_SNAPSHOT,
				     "--snapshot-anchor names a volume's own anchor: name the one "
				     "that the snapshot or the backup was given");
	}
	return rc;
}

static const char *
outcome_describe(enum pac_derive derive, bool had_anchor)
{
	if (derive == PAC_DERIVE_CLONE) {
		return "the base is now a clone, which opens with the new key and anchor";
	}
	return had_anchor ? "the volume has gone back to the earlier state. Restart its clients, "
			    "and let them in with clients_restarted" :
			    "the base is now the volume, under a new anchor. Restart its clients, "
			    "and destroy its old base and anchor if they survive";
}

int
ctl_snapshot_derive(struct pac_posix *volume, const struct ctl_args *args, enum pac_derive derive,
		    bool had_anchor, struct pac_error *err)
{
	struct pac_options opts = args->opts;

	opts.derive = derive;
	if (pac_posix_open(volume, &volume->anchor, &opts, err) != 0) {
		return err->code;
	}
	ctl_report_text("result", outcome_describe(derive, had_anchor));
	ctl_volume_report(volume);
	if (derive == PAC_DERIVE_CLONE) {
		ctl_report_text("advice", CLONE_SHARING);
	}
	return pac_posix_check_online(volume, err);
}

/* This comes before the base is locked, whose being in use would hide the real mistake. */
static int
source_check(const struct ctl_args *args, struct pac_error *err)
{
	const char *uri = args->text[CTL_OPT_SNAPSHOT_ANCHOR];
	struct pac_posix_anchor anchor = {};
	struct pac_posix_peek peek;
	int rc = pac_posix_anchor_open(&anchor, uri, &args->opts, err);

	rc = rc ?: ctl_snapshot_peek(&peek, &anchor, err);
	pac_posix_anchor_close(&anchor);
	return rc;
}

/* A mistyped --anchor would make a second volume with the uuid, and leave the first as it is. */
static int
revert_check_anchor(struct pac_posix *volume, const struct ctl_args *args, bool *exists,
		    struct pac_error *err)
{
	struct pac_posix_peek peek;
	int rc = pac_posix_peek_anchor(&peek, &volume->anchor, err);

	*exists = rc == 0;
	if (rc != PAC_E_ANCHOR_MISSING) {
		return rc;
	}
	if (ctl_args_has(args, CTL_OPT_NEW_ANCHOR)) {
		return 0;
	}
	return pac_error_set(
		err, PAC_E_UNCONFIRMED,
		"the anchor in --anchor does not exist: name the volume's own. If that "
		"is lost, add --new-anchor");
}

static int
derive_run(const struct ctl_args *args, enum pac_derive derive, struct pac_error *err)
{
	struct pac_posix volume = {};
	bool had_anchor = false;
	int rc = anchors_check_distinct(args, err);

	rc = rc ?: source_check(args, err);
	rc = rc ?: ctl_volume_attach(&volume, args, true, err);
	rc = rc ?: ctl_volume_check_new_key(&volume, args, err);
	if (rc == 0 && derive == PAC_DERIVE_REVERT) {
		rc = revert_check_anchor(&volume, args, &had_anchor, err);
	}
	rc = rc ?: ctl_snapshot_derive(&volume, args, derive, had_anchor, err);
	return pac_posix_detach(&volume, rc, err);
}

int
ctl_clone(const struct ctl_args *args, struct pac_error *err)
{
	return derive_run(args, PAC_DERIVE_CLONE, err);
}

int
ctl_revert(const struct ctl_args *args, struct pac_error *err)
{
	return derive_run(args, PAC_DERIVE_REVERT, err);
}
