/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_key_watch.h"
#include "vbdev_pac_log.h"

#include "spdk/thread.h"
#include "spdk/util.h"

#define CHECK_PERIOD_US (10 * SPDK_SEC_TO_USEC)

#define ADVICE                                                                                 \
	" The volume will not open again without its key, so keep it open. Put the key back, " \
	"or make a new key with 'pacctl keygen' and change to it with bdev_pac_rekey."

static bool
watch_matches(const struct vbdev_pac_key_watch *watch,
	      const struct vbdev_pac_fingerprint *fingerprint)
{
	return memcmp(&watch->fingerprint, fingerprint, sizeof(*fingerprint)) == 0;
}

static void
watch_record(struct vbdev_pac_key_watch *watch, const struct pac_error *found)
{
	if (found->code == 0 && watch->err.code != 0) {
		VBDEV_PAC_NOTICELOG("%s: the keyring has the volume's key again",
				    watch->config->name);
	} else if (found->code != watch->err.code) {
		VBDEV_PAC_ERRLOG("%s: %s", watch->config->name, found->message);
		watch->err_time = time(NULL);
	}
	watch->err = *found;
}

void
vbdev_pac_key_watch_check(struct vbdev_pac_key_watch *watch)
{
	const char *key_name = watch->config->key_name;
	struct pac_error cause, found = {};
	struct vbdev_pac_credentials *credentials = vbdev_pac_credentials_get_key(key_name, &cause);

	watch->at_hand = credentials != NULL && watch_matches(watch, &credentials->fingerprint);
	if (watch->at_hand) {
		const struct pac_error *source = vbdev_pac_key_check_source(key_name);

		if (source != NULL) {
			pac_error_set(&found, source->code,
				      "Key '%s' is only in this target's memory, so do not restart "
				      "it. Mend the key's source, or change to another key with "
				      "bdev_pac_rekey. The cause: %s",
				      key_name, source->message);
		}
	} else if (credentials != NULL) {
		pac_error_set(&found, PAC_E_WRONG_KEY, "Key '%s' was replaced by another." ADVICE,
			      key_name);
	} else if (cause.code == PAC_E_NO_KEY || cause.code == PAC_E_KEY_MALFORMED) {
		pac_error_set(&found, cause.code, "Key '%s' is lost." ADVICE " The cause: %s",
			      key_name, cause.message);
	} else {
		/* The next open would fail in this way too, as when swap has been turned on. */
		found = cause;
	}
	vbdev_pac_credentials_free(credentials);
	watch_record(watch, &found);
}

static int
watch_poll(void *ctx)
{
	vbdev_pac_key_watch_check(ctx);
	return SPDK_POLLER_BUSY;
}

int
vbdev_pac_key_watch_start(struct vbdev_pac_key_watch *watch, const struct vbdev_pac_config *config,
			  const struct vbdev_pac_fingerprint *fingerprint, struct pac_error *err)
{
	assert(watch->poller == NULL);
	*watch = (struct vbdev_pac_key_watch){
		.config = config,
		.fingerprint = *fingerprint,
		.at_hand = true,
		.poller = SPDK_POLLER_REGISTER(watch_poll, watch, CHECK_PERIOD_US),
	};
	if (watch->poller == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the volume");
	}
	return 0;
}

void
vbdev_pac_key_watch_stop(struct vbdev_pac_key_watch *watch)
{
	spdk_poller_unregister(&watch->poller);
	*watch = (struct vbdev_pac_key_watch){};
}

int
vbdev_pac_key_watch_admit(const struct vbdev_pac_key_watch *watch,
			  const struct vbdev_pac_credentials *credentials, struct pac_error *err)
{
	bool is_new = !watch_matches(watch, &credentials->fingerprint);

	return is_new ? pac_key_check_random(credentials->key, err) : 0;
}

void
vbdev_pac_key_watch_expect(struct vbdev_pac_key_watch *watch,
			   const struct vbdev_pac_fingerprint *fingerprint)
{
	watch->fingerprint = *fingerprint;
	vbdev_pac_key_watch_check(watch);
}
