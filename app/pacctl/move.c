/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Moving a volume's record to another anchor.
 *
 *   after      the old anchor holds   the new anchor holds   the volume opens with
 *   (start)    the record             nothing                the old
 *   RESERVE    the record             a reservation          the old
 *   RETIRE     the record, MOVING     a reservation          neither
 *   ACTIVATE   the record, MOVING     the record             the new
 *   REMOVE     nothing                the record             the new
 *
 * Each step is one atomic call, and a repeat finds its row from what the anchors hold. The
 * reservation proves that the new store takes writes before the old is given up. Its owner is a
 * random token, which the retired record repeats. So a retired record can be activated in one
 * place only, even if the command is repeated with another destination.
 *
 * The record arrives unchanged. What it says of its last owner still holds for the next open: that
 * the owner may need fencing, and which witness tells whether clients must be kept out.
 */

#include "commands.h"
#include "volume.h"

#include "crypto/key.h"

#include <unistd.h>

/* A reservation holds none of the volume's state, so it can never open a volume. */
#define RESERVED (PAC_SEAL_FORMATTING | PAC_SEAL_MOVING)

enum move_step {
	MOVE_RESERVE,
	MOVE_RETIRE,
	MOVE_ACTIVATE,
	MOVE_REMOVE,
	MOVE_DONE,
};

struct move_end {
	struct pac_posix_anchor *anchor;
	bool exists;
	struct pac_seal seal;
};

struct move {
	struct move_end from;
	struct move_end to;
	enum move_step next;
	uint8_t secret[PAC_ANCHOR_SECRET_SIZE];
};

static int
end_load(struct move_end *end, enum ctl_option option, struct pac_error *err)
{
	int rc = ctl_anchor_load(end->anchor, &end->seal, err);

	end->exists = rc == 0;
	if (end->exists && end->seal.state == PAC_SEAL_SNAPSHOT) {
		return pac_error_set(err, PAC_E_SNAPSHOT,
				     "--%s names a snapshot's anchor, which never changes. 'pacctl "
				     "snapshot' can copy its record to a further anchor",
				     ctl_option_name(option));
	}
	return rc == PAC_E_ANCHOR_MISSING ? 0 : rc;
}

/* Store a record, or with NULL remove the present one. */
static int
end_replace(const struct move *move, struct move_end *end, struct pac_seal *seal,
	    struct pac_error *err)
{
	struct pac_anchor_call call = { .type = PAC_ANCHOR_REMOVE };
	int rc;

	if (end->exists) {
		memcpy(call.expected, &end->seal, sizeof(call.expected));
	}
	if (seal != NULL) {
		pac_seal_checksum(seal);
		call.type = PAC_ANCHOR_SWAP;
		call.create = !end->exists;
		memcpy(call.record, seal, sizeof(call.record));
		memcpy(call.secret, move->secret, sizeof(call.secret));
		end->seal = *seal;
	}
	end->exists = seal != NULL;
	rc = pac_posix_anchor_call(end->anchor, &call, err);
	pac_wipe(&call, sizeof(call));
	return rc;
}

/* The first release stored the move's token in the owner field. */
static bool
retired_is_for(const struct pac_seal *retired, const struct pac_seal *reservation)
{
	bool has_token = !pac_is_zero(retired->move_token, PAC_OWNER_SIZE);

	return memcmp(has_token ? retired->move_token : retired->owner, reservation->owner,
		      PAC_OWNER_SIZE) == 0;
}

/* Work out the next step from what the two anchors hold: see the table above. */
static int
move_locate(struct move *move, struct pac_error *err)
{
	const struct pac_seal *from = &move->from.seal, *to = &move->to.seal;
	bool ours = move->to.exists && memcmp(from->uuid, to->uuid, PAC_UUID_SIZE) == 0;
	bool active = move->to.exists && !(to->state & PAC_SEAL_MOVING);
	bool reserved = ours && to->state == RESERVED;

	if (!move->from.exists) {
		/* Without either record, opening the volume will say that the old is missing. */
		move->next = active ? MOVE_DONE : MOVE_RESERVE;
	} else if (from->state == RESERVED) {
		return pac_error_set(
			err, PAC_E_ANCHOR_MOVED,
			"--anchor names the destination of an interrupted move: repeat "
			"that move, with this anchor as --to");
	} else if (!(from->state & PAC_SEAL_MOVING)) {
		if (move->to.exists && !reserved) {
			return pac_error_set(
				err, PAC_E_ANCHOR_TAKEN,
				"the anchor in --to already holds a record of %s volume: "
				"name one that does not exist",
				ours ? "this" : "another");
		}
		move->next = MOVE_RESERVE;
	} else if (reserved && retired_is_for(from, to)) {
		move->next = MOVE_ACTIVATE;
	} else if (ours && active && to->counter >= from->counter) {
		move->next = MOVE_REMOVE;
	} else {
		return pac_error_set(
			err, PAC_E_ANCHOR_MOVED,
			"an interrupted move of this anchor had another destination: "
			"repeat it with that --to. If that anchor is lost, see 'pacctl "
			"adopt --help'");
	}
	return 0;
}

/* Check that the record which the move keeps opens the volume with this key. */
static int
move_prove(struct move *move, struct pac_posix *volume, const struct ctl_args *args,
	   struct pac_error *err)
{
	const struct move_end *current = move->next > MOVE_ACTIVATE ? &move->to : &move->from;
	struct pac_options opts = args->opts;
	int rc = 0;

	opts.inspect = true;
	if (pac_posix_open(volume, current->anchor, &opts, err) != 0) {
		return err->code;
	}
	pac_volume_anchor_secret(volume->host.vol, move->secret);
	if (volume->info.revision != current->seal.header_revision) {
		rc = pac_error_set(err, PAC_E_BUSY,
				   "a rekey was interrupted: run pacctl recover, then repeat this");
	}
	return pac_posix_close(volume, rc, err);
}

static int
move_step(struct move *move, struct pac_error *err)
{
	struct pac_seal seal = move->from.seal;

	switch (move->next) {
	case MOVE_RESERVE:
		/* An earlier attempt's reservation may be under a secret that has been replaced. */
		if (move->to.exists && end_replace(move, &move->to, NULL, err) != 0) {
			return err->code;
		}
		seal = (struct pac_seal){ .version = seal.version, .state = RESERVED };
		memcpy(seal.uuid, move->from.seal.uuid, PAC_UUID_SIZE);
		if (getentropy(seal.owner, sizeof(seal.owner)) != 0) {
			return pac_error_from_errno(err, "call", "getentropy");
		}
		return end_replace(move, &move->to, &seal, err);
	case MOVE_RETIRE:
		seal.state |= PAC_SEAL_MOVING;
		memcpy(seal.move_token, move->to.seal.owner, sizeof(seal.move_token));
		return end_replace(move, &move->from, &seal, err);
	case MOVE_ACTIVATE:
		seal.state &= ~PAC_SEAL_MOVING;
		memset(seal.move_token, 0, sizeof(seal.move_token));
		return end_replace(move, &move->to, &seal, err);
	default:
		return end_replace(move, &move->from, NULL, err);
	}
}

static int
move_finish(struct move *move, struct pac_error *err)
{
	struct pac_error cause;

	for (; move->next != MOVE_DONE; move->next++) {
		if (move_step(move, &cause) != 0) {
			return pac_error_set(
				err, cause.code, "%s: %s",
				move->next == MOVE_RESERVE ?
					"the volume keeps its old anchor" :
					"the move is unfinished, so repeat this command",
				cause.message);
		}
	}
	ctl_report_uuid(move->to.seal.uuid);
	ctl_report_number("seal_counter", move->to.seal.counter);
	return 0;
}

int
ctl_move_anchor(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix volume;
	struct pac_posix_anchor destination = {};
	struct move move = { .from.anchor = &volume.anchor, .to.anchor = &destination };
	int rc;

	if (strcmp(args->text[CTL_OPT_ANCHOR], args->text[CTL_OPT_TO]) == 0) {
		return pac_error_set(err, PAC_E_INVALID, "--anchor and --to are the same");
	}
	rc = ctl_volume_attach(&volume, args, false, err);
	rc = rc ?: pac_posix_anchor_open(&destination, args->text[CTL_OPT_TO], &args->opts, err);
	rc = rc ?: end_load(&move.from, CTL_OPT_ANCHOR, err);
	rc = rc ?: end_load(&move.to, CTL_OPT_TO, err);
	rc = rc ?: move_locate(&move, err);
	rc = rc ?: move_prove(&move, &volume, args, err);
	rc = rc ?: move_finish(&move, err);
	pac_wipe(move.secret, sizeof(move.secret));
	pac_posix_anchor_close(&destination);
	return pac_posix_detach(&volume, rc, err);
}
