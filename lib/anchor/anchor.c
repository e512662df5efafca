/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/anchor.h"
#include "anchor/store.h"
#include "crypto/key.h"
#include "util/util.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <strings.h>

static const struct pac_anchor_store_ops *const g_stores[] = {
	&pac_anchor_etcd_ops,
	&pac_anchor_file_ops,
	&pac_anchor_memory_ops,
	&pac_anchor_tpm2_ops,
};

struct pac_anchor {
	const struct pac_anchor_store_ops *ops;
	void *store;
	pthread_t thread;

	/* The anchor's thread has seen the record and no other owner. Only it uses these two. */
	bool has_record;
	/* The record was found deleted, and no swap has succeeded since. */
	bool restoring;

	/*
	 * Posted for each call and for the release. A submit takes no lock, so that neither thread
	 * wakes the other only to make it wait.
	 */
	sem_t work;
	/* Orders a release with the thread. It is held during a callback, never during a call. */
	pthread_mutex_t lock;
	bool released;
	/* While this is set, the call belongs to the thread. */
	bool outstanding;
	struct pac_anchor_call call;
	pac_anchor_done_fn done;
	void *done_arg;
};

/* A release does not wait, so a store may be inside OpenSSL when the process exits. */
__attribute__((constructor)) static void
anchor_keep_openssl_at_exit(void)
{
	OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
}

static void
anchor_free(struct pac_anchor *anchor)
{
	anchor->ops->destroy(anchor->store);
	sem_destroy(&anchor->work);
	pthread_mutex_destroy(&anchor->lock);
	pac_secret_free(anchor, sizeof(*anchor));
}

static int
anchor_swap(struct pac_anchor *anchor, struct pac_anchor_call *call)
{
	int rc = anchor->ops->swap(anchor->store, call);

	if (rc == PAC_E_ANCHOR_MISSING && anchor->has_record && anchor->ops->restore != NULL) {
		anchor->restoring = true;
		rc = anchor->ops->restore(anchor->store, call);
	}
	if (rc == 0) {
		call->restored = anchor->restoring;
		anchor->restoring = false;
	}
	return rc == PAC_E_ANCHOR_MISSING ? PAC_E_IN_USE : rc;
}

static int
anchor_dispatch(struct pac_anchor *anchor, struct pac_anchor_call *call)
{
	const struct pac_anchor_store_ops *ops = anchor->ops;
	int rc;

	switch (call->type) {
	case PAC_ANCHOR_LOAD:
		rc = ops->load(anchor->store, call);
		break;
	case PAC_ANCHOR_SWAP:
		rc = anchor_swap(anchor, call);
		break;
	case PAC_ANCHOR_PEEK:
		return ops->peek(anchor->store, call);
	case PAC_ANCHOR_VERIFY:
		return ops->verify != NULL ? ops->verify(anchor->store, call) : 0;
	case PAC_ANCHOR_REMOVE:
		anchor->has_record = false;
		return ops->remove(anchor->store, call);
	default:
		return ops->release != NULL ? ops->release(anchor->store, call) : 0;
	}
	/* An outage does not show whether another owner has used the store. */
	if (rc != PAC_E_ANCHOR_DOWN) {
		anchor->has_record = rc == 0;
	}
	return rc;
}

static void
anchor_execute(struct pac_anchor *anchor)
{
	struct pac_anchor_call *call = &anchor->call;

	call->restored = false;
	call->warned = false;
	call->claimed = false;
	call->error.code = anchor_dispatch(anchor, call);
	if (call->error.code == 0 && !call->warned) {
		call->error.message[0] = '\0';
	}
	pac_wipe(call->secret, sizeof(call->secret));
	pac_wipe(call->previous_secret, sizeof(call->previous_secret));
}

/* Returns false once the anchor is released. */
static bool
anchor_await_call(struct pac_anchor *anchor)
{
	bool released;

	while (sem_wait(&anchor->work) != 0) {
		assert(errno == EINTR);
	}
	pthread_mutex_lock(&anchor->lock);
	released = anchor->released;
	pthread_mutex_unlock(&anchor->lock);
	return !released;
}

static void *
anchor_thread(void *arg)
{
	struct pac_anchor *anchor = arg;

	pthread_setname_np(pthread_self(), "pac_anchor");
	while (anchor_await_call(anchor)) {
		anchor_execute(anchor);
		pthread_mutex_lock(&anchor->lock);
		if (!anchor->released) {
			anchor->outstanding = false;
			anchor->done(anchor->done_arg, &anchor->call);
		}
		pthread_mutex_unlock(&anchor->lock);
	}

	/* A release during a call does not wait, and leaves this thread to free the anchor. */
	if (anchor->outstanding) {
		anchor_free(anchor);
	}
	return NULL;
}

/* Signals are for the application's threads, so this one starts with all of them blocked. */
static int
anchor_start_thread(struct pac_anchor *anchor)
{
	sigset_t all, previous;
	int rc;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	rc = pthread_create(&anchor->thread, NULL, anchor_thread, anchor);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	return rc;
}

static const struct pac_anchor_store_ops *
anchor_find_store(const char *uri)
{
	for (size_t i = 0; i < PAC_COUNTOF(g_stores); i++) {
		if (strncasecmp(uri, g_stores[i]->scheme, strlen(g_stores[i]->scheme)) == 0) {
			return g_stores[i];
		}
	}
	return NULL;
}

struct pac_anchor *
pac_anchor_create(const char *uri, const struct pac_anchor_opts *opts, struct pac_error *err)
{
	const struct pac_anchor_store_ops *ops = anchor_find_store(uri);
	struct pac_anchor *anchor;
	int rc;

	if (ops == NULL) {
		/* A password may have been put in a login or in the options by mistake. */
		int quoted = strpbrk(uri, "@?") != NULL ? strcspn(uri, ":?") : strlen(uri);

		pac_error_set(
			err, PAC_E_INVALID,
			"The anchor '%.*s' is of no known kind. Use file:/PATH for a file on a "
			"trusted disk, tpm2:INDEX for a TPM, etcd://HOST:PORT/KEY for an "
			"etcd cluster, or memory: for a scratch volume.",
			quoted, uri);
		return NULL;
	}
	anchor = pac_secret_alloc(sizeof(*anchor));
	if (anchor == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "There is no memory for the anchor.");
		return NULL;
	}
	anchor->ops = ops;
	anchor->store = ops->create(uri + strlen(ops->scheme), opts, err);
	if (anchor->store == NULL) {
		pac_secret_free(anchor, sizeof(*anchor));
		return NULL;
	}

	pthread_mutex_init(&anchor->lock, NULL);
	sem_init(&anchor->work, 0, 0);
	rc = anchor_start_thread(anchor);
	if (rc != 0) {
		pac_error_set(err, PAC_E_NO_MEMORY,
			      "Cannot start the anchor's thread: %s. Raise the limit on tasks.",
			      strerror(rc));
		anchor_free(anchor);
		return NULL;
	}
	return anchor;
}

bool
pac_anchor_is_persistent(const struct pac_anchor *anchor)
{
	return anchor->ops->persistent;
}

bool
pac_anchor_is_exclusive(const struct pac_anchor *anchor)
{
	return anchor->ops->exclusive;
}

const uint64_t *
pac_anchor_lease_end(const struct pac_anchor *anchor)
{
	return anchor->ops->lease_end != NULL ? anchor->ops->lease_end(anchor->store) : NULL;
}

void
pac_anchor_submit(struct pac_anchor *anchor, const struct pac_anchor_call *call,
		  pac_anchor_done_fn done, void *arg)
{
	assert(!anchor->outstanding);
	anchor->outstanding = true;
	anchor->call = *call;
	anchor->done = done;
	anchor->done_arg = arg;
	sem_post(&anchor->work);
}

void
pac_anchor_release(struct pac_anchor *anchor)
{
	pthread_t thread;
	bool outstanding;

	if (anchor == NULL) {
		return;
	}
	thread = anchor->thread;
	pthread_mutex_lock(&anchor->lock);
	outstanding = anchor->outstanding;
	anchor->released = true;
	sem_post(&anchor->work);
	pthread_mutex_unlock(&anchor->lock);

	if (outstanding) {
		pthread_detach(thread);
	} else {
		pthread_join(thread, NULL);
		anchor_free(anchor);
	}
}
