/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Errors that reach an operator: a stable code for scripts, and a sentence for people. */

#ifndef PAC_ERROR_H
#define PAC_ERROR_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

/* The codes are part of the interface: they are the JSON-RPC error codes. */
#define PAC_E_INVALID	     (-EINVAL) /* a parameter is malformed or out of range */
#define PAC_E_NO_MEMORY	     (-ENOMEM)
#define PAC_E_IO	     (-EIO) /* the base reported an error */
#define PAC_E_NO_DEVICE	     (-ENODEV) /* no bdev or volume has that name */
#define PAC_E_NAME_TAKEN     (-EEXIST) /* the very volume that was asked for is there already */
#define PAC_E_CONFLICT	     (-ENOTUNIQ) /* something else has that name or uuid */
#define PAC_E_BASE_CLAIMED   (-EPERM) /* something else writes to the base */
#define PAC_E_BASE_TOO_SMALL (-ENOSPC)
#define PAC_E_BASE_NOT_BLANK (-ENOTEMPTY) /* formatting needs force */
#define PAC_E_UNSUPPORTED    (-ENOTSUP) /* the base, the CPU or the format version */
#define PAC_E_NOT_A_VOLUME   (-EMEDIUMTYPE)
#define PAC_E_NO_KEY	     (-ENOKEY) /* the keyring has no such key, or cannot read it */
#define PAC_E_KEY_MALFORMED  (-EILSEQ)
#define PAC_E_WRONG_KEY	     (-EKEYREJECTED)
#define PAC_E_HEADER	     (-EBADMSG) /* the header was altered */
#define PAC_E_ROLLBACK	     (-ESTALE) /* the base does not hold the sealed state */
#define PAC_E_IN_USE	     (-EBUSY) /* the anchor has another owner */
#define PAC_E_ANCHOR_MISSING (-ENOENT)
#define PAC_E_ANCHOR_FOREIGN (-EXDEV) /* the anchor is another volume's */
#define PAC_E_ANCHOR_TAKEN   (-EADDRINUSE) /* formatting would replace a volume's anchor */
#define PAC_E_ANCHOR_BEHIND  (-ETIME) /* the anchor is older than the base */
#define PAC_E_ANCHOR_DAMAGED (-EUCLEAN) /* what it holds is no anchor record */
#define PAC_E_ANCHOR_DOWN    (-EHOSTDOWN) /* it failed, or did not answer in time */
#define PAC_E_UNFINISHED     (-EINPROGRESS) /* formatting was interrupted */
#define PAC_E_BAD_PAGE	     (-EROFS) /* a tree page failed verification */
#define PAC_E_BUSY	     (-EAGAIN) /* other work on the volume has to end first */
#define PAC_E_UNDECIDED	     (-EALREADY) /* a change may or may not have reached the anchor */
#define PAC_E_DESTROYED	     (-EIDRM) /* opening has finished an interrupted destroy */
#define PAC_E_ANCHOR_MOVED   (-EREMCHG) /* a move to another anchor was interrupted */
#define PAC_E_UNFENCED	     (-ENOLCK) /* the last owner may still write to the base */
#define PAC_E_CLIENTS	     (-ENOTCONN) /* clients that outlived the last owner are kept out */
#define PAC_E_READ_ONLY	     (-EACCES) /* the volume was opened with read_only */
#define PAC_E_SNAPSHOT	     (-ETXTBSY) /* the anchor is a snapshot's, or is not, against the call */
#define PAC_E_THAWED	     (-ETIMEDOUT) /* the freeze ended early, so a copy may be of no use */

struct pac_error {
	int code;
	/* Names the cause and the next step. Always valid UTF-8 if its arguments were. */
	char message[768];
	/* The RPC parameter that the user has to change, or NULL. The string is static. */
	const char *parameter;
};

/* Fill in the error, and return its code. */
int pac_error_set_parameter(struct pac_error *err, int code, const char *parameter,
			    const char *format, ...) __attribute__((format(printf, 4, 5)));

/* The same, for an error that is not about one parameter. */
#define pac_error_set(err, code, ...) pac_error_set_parameter(err, code, NULL, __VA_ARGS__)

bool pac_error_is_about(const struct pac_error *err, const char *parameter);

/* Fail with "cannot ACTION PATH: " and what errno says. */
int pac_error_from_errno(struct pac_error *err, const char *action, const char *path);

#endif
