/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/tpm2_steps.h"
#include "util/util.h"

static int
tpm2_refuse(const struct pac_tpm2_index *index, struct pac_anchor_call *call, int code,
	    const char *why)
{
	return pac_error_set(&call->error, code, "The NV index %#x of the TPM at %s %s",
			     index->link->uri->index, index->link->uri->tcti, why);
}

static int
tpm2_refuse_unexpected(const struct pac_tpm2_index *index, struct pac_anchor_call *call)
{
	if (call->type == PAC_ANCHOR_SWAP && call->create) {
		return tpm2_refuse(index, call, PAC_E_IN_USE,
				   "exists already. Name an index that is not defined.");
	}
	return tpm2_refuse(
		index, call, PAC_E_IN_USE,
		"was removed or overwritten while its volume was open. Find out by what, "
		"then close the volume and open it with its latest anchor.");
}

static bool
records_equal(const uint8_t *a, const uint8_t *b)
{
	return memcmp(a, b, PAC_ANCHOR_SIZE) == 0;
}

int
pac_tpm2_step_load(struct pac_tpm2_index *index, struct pac_anchor_call *call,
		   TPM2B_NAME *salt_name __attribute__((unused)))
{
	switch (index->state) {
	case PAC_TPM2_WRITTEN:
		call->guarded = true;
		return pac_tpm2_index_read(index, call->record);
	case PAC_TPM2_FOREIGN:
		return tpm2_refuse(
			index, call, PAC_E_ANCHOR_DAMAGED,
			"is not an anchor: its size or attributes are another program's. "
			"Check the index. For a new volume, name one that is not defined.");
	default:
		return tpm2_refuse(
			index, call, PAC_E_ANCHOR_MISSING,
			"holds no record. Check the index and the tcti, and whether the TPM "
			"was cleared. If a volume's own anchor is lost, see pacctl adopt. Only a "
			"new volume needs format.");
	}
}

static int
read_with_secret(struct pac_tpm2_index *index, const uint8_t *secret, uint8_t *found)
{
	int rc = pac_tpm2_index_use_secret(index, secret);

	return rc ?: pac_tpm2_index_read_verified(index, found);
}

/* A verified read under whichever of the call's secrets the index has. */
static int
read_with_either_secret(struct pac_tpm2_index *index, const struct pac_anchor_call *call,
			uint8_t *found, bool *has_previous)
{
	int rc = read_with_secret(index, call->secret, found);

	*has_previous = rc == PAC_E_ANCHOR_FOREIGN &&
			!pac_is_zero(call->previous_secret, sizeof(call->previous_secret));
	return *has_previous ? read_with_secret(index, call->previous_secret, found) : rc;
}

/* After a verified read, so that the owner's password goes to the TPM that had the secret. */
static int
change_permit(struct pac_tpm2_index *index)
{
	return pac_tpm2_index_learn_salt_name(index) ?: pac_tpm2_index_permit_change(index);
}

int
pac_tpm2_step_verify(struct pac_tpm2_index *index, struct pac_anchor_call *call,
		     TPM2B_NAME *salt_name __attribute__((unused)))
{
	uint8_t found[PAC_ANCHOR_SIZE];

	/* Anyone can set up an index whose password comes from zeroes. */
	if (pac_is_zero(call->secret, sizeof(call->secret))) {
		return tpm2_refuse(index, call, PAC_E_ANCHOR_FOREIGN,
				   "cannot be believed without the volume's key.");
	}
	if (index->state == PAC_TPM2_WRITTEN) {
		int rc = read_with_secret(index, call->secret, found);

		if (rc != 0) {
			return rc;
		}
		if (records_equal(found, call->expected)) {
			return call->new_secret ? change_permit(index) : 0;
		}
	}
	return tpm2_refuse(
		index, call, PAC_E_ANCHOR_DAMAGED,
		"does not hold the record that was just read from it, so that one may be "
		"forged or old. Find out what changes the index or answers for the TPM.");
}

/* A verified read that must find this record. */
static int
swap_expect(struct pac_tpm2_index *index, struct pac_anchor_call *call, const uint8_t *record)
{
	uint8_t found[PAC_ANCHOR_SIZE];
	int rc = pac_tpm2_index_read_verified(index, found);

	return rc != 0 || records_equal(found, record) ? rc : tpm2_refuse_unexpected(index, call);
}

static int
swap_with_new_secret(struct pac_tpm2_index *index, struct pac_anchor_call *call)
{
	int rc = pac_tpm2_index_take_over(index, call->secret);

	if (index->state == PAC_TPM2_WRITTEN) {
		rc = rc ?: swap_expect(index, call, call->expected);
	}
	return rc ?: pac_tpm2_index_write(index, call->record);
}

/*
 * The secret goes first. If an open ever accepted the new record under the previous secret, whoever
 * knows that one could bring the record back at any later time.
 */
static int
swap_from_previous_secret(struct pac_tpm2_index *index, struct pac_anchor_call *call,
			  const uint8_t *found)
{
	int rc = change_permit(index);

	rc = rc ?: swap_expect(index, call, found);
	rc = rc ?: pac_tpm2_index_change_secret(index, call->secret);
	rc = rc ?: pac_tpm2_index_use_secret(index, call->secret);
	rc = rc ?: swap_expect(index, call, found);
	return rc ?: pac_tpm2_index_write(index, call->record);
}

/* Under another secret, only what the index holds can tell a rival from a lost secret. */
static int
swap_foreign(struct pac_tpm2_index *index, struct pac_anchor_call *call)
{
	uint8_t found[PAC_ANCHOR_SIZE];
	int rc = pac_tpm2_index_read(index, found);

	if (rc != 0) {
		return rc;
	}
	if (call->create || !records_equal(found, call->expected)) {
		return tpm2_refuse_unexpected(index, call);
	}
	return call->new_secret ? swap_with_new_secret(index, call) : PAC_E_ANCHOR_FOREIGN;
}

static int
swap_written(struct pac_tpm2_index *index, struct pac_anchor_call *call)
{
	uint8_t found[PAC_ANCHOR_SIZE];
	bool has_previous, stored;
	int rc = read_with_either_secret(index, call, found, &has_previous);

	if (rc != 0) {
		return rc == PAC_E_ANCHOR_FOREIGN ? swap_foreign(index, call) : rc;
	}
	stored = records_equal(found, call->record);
	if (!stored && (call->create || !records_equal(found, call->expected))) {
		return tpm2_refuse_unexpected(index, call);
	}
	if (has_previous) {
		return swap_from_previous_secret(index, call, found);
	}
	return stored ? 0 : pac_tpm2_index_write(index, call->record);
}

/* A blank index is from a call that was cut short, perhaps under another secret. */
static int
write_first_record(struct pac_tpm2_index *index, const struct pac_anchor_call *call)
{
	int rc = index->state == PAC_TPM2_ABSENT ? pac_tpm2_index_define(index, call->secret) :
						   pac_tpm2_index_use_secret(index, call->secret);

	return rc ?: pac_tpm2_index_write(index, call->record);
}

/* Undo a create whose write failed. If this fails too, the next create takes the blank index. */
static void
discard_blank(struct pac_tpm2_index *index)
{
	struct pac_error cause = *index->link->err;

	pac_tpm2_index_undefine(index);
	*index->link->err = cause;
}

static int
swap_unwritten(struct pac_tpm2_index *index, struct pac_anchor_call *call)
{
	bool absent = index->state == PAC_TPM2_ABSENT;
	int rc;

	if (!call->create) {
		tpm2_refuse_unexpected(index, call);
		return PAC_E_ANCHOR_MISSING;
	}
	rc = write_first_record(index, call);
	if (absent && index->state == PAC_TPM2_BLANK && !pac_tpm2_link_should_retry(index->link)) {
		discard_blank(index);
		return rc;
	}
	return rc == PAC_E_ANCHOR_FOREIGN ? swap_with_new_secret(index, call) : rc;
}

int
pac_tpm2_step_swap(struct pac_tpm2_index *index, struct pac_anchor_call *call,
		   TPM2B_NAME *salt_name)
{
	int rc;

	switch (index->state) {
	case PAC_TPM2_FOREIGN:
		return tpm2_refuse_unexpected(index, call);
	case PAC_TPM2_WRITTEN:
		rc = swap_written(index, call);
		break;
	default:
		rc = swap_unwritten(index, call);
	}
	/* A reset of the TPM changes the name, so each check of the record learns it again. */
	if (rc == 0 && (salt_name->size == 0 || records_equal(call->expected, call->record))) {
		rc = pac_tpm2_index_learn_salt_name(index);
		if (rc == 0) {
			*salt_name = index->link->salt_name;
		}
	}
	return rc;
}

/*
 * Anyone on the link can claim that the index is gone. So the password goes only to the TPM that
 * was seen to have it, and the record is never one that was merely loaded.
 */
int
pac_tpm2_step_restore(struct pac_tpm2_index *index, struct pac_anchor_call *call,
		      TPM2B_NAME *salt_name)
{
	int rc;

	if (salt_name->size == 0) {
		return tpm2_refuse_unexpected(index, call);
	}
	if (index->state != PAC_TPM2_ABSENT && index->state != PAC_TPM2_BLANK) {
		return pac_tpm2_step_swap(index, call, salt_name);
	}
	index->link->salt_name = *salt_name;
	rc = write_first_record(index, call);
	return rc == PAC_E_ANCHOR_FOREIGN ? tpm2_refuse_unexpected(index, call) : rc;
}

int
pac_tpm2_step_remove(struct pac_tpm2_index *index, struct pac_anchor_call *call,
		     TPM2B_NAME *salt_name __attribute__((unused)))
{
	uint8_t found[PAC_ANCHOR_SIZE];
	int rc;

	switch (index->state) {
	case PAC_TPM2_ABSENT:
		return 0;
	case PAC_TPM2_BLANK:
		return pac_tpm2_index_undefine(index);
	case PAC_TPM2_WRITTEN:
		rc = pac_tpm2_index_read(index, found);
		if (rc != 0 || records_equal(found, call->expected)) {
			return rc ?: pac_tpm2_index_undefine(index);
		}
		return tpm2_refuse_unexpected(index, call);
	default:
		return tpm2_refuse_unexpected(index, call);
	}
}
