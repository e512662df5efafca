/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * How a target's own threads reach SPDK: by RPC, over SPDK's socket, or by a message to the app
 * thread. These functions block, so no reactor may call them.
 */

#ifndef PAC_CLIENT_H
#define PAC_CLIENT_H

#include "spdk/stdinc.h"

#include "util/error.h"

#include "../../module/bdev/pac/vbdev_pac_app.h"

#include <json-c/json.h>

/* The path is SPDK's RPC socket, and must stay valid. */
void tgt_client_init(const char *path);

/* Call on the app thread before spdk_app_stop(). Whoever is about to call SPDK checks for this. */
void tgt_client_stop(void);
bool tgt_client_has_stopped(void);

/* Send a request on a connection of its own. Returns that, or NULL with errno. */
FILE *tgt_client_send_text(const char *request, size_t length);

/* The next reply, which is one line, or NULL. The caller frees it. */
char *tgt_client_receive_text(FILE *connection);

/* A call with one parameter, or with none if key is NULL. Returns NULL without memory. */
json_object *tgt_call_create(const char *method, const char *key, const char *value);

/* Send a call, which may be NULL for lack of memory. Returns the connection, or NULL with err. */
FILE *tgt_client_send(json_object *call, struct pac_error *err);

/* Wait for the next reply. result may be NULL. Returns 0 or err's code. */
int tgt_client_receive(FILE *connection, json_object **result, struct pac_error *err);

/* Send, receive and close. Takes over the reference to the call. */
int tgt_client_call(json_object *call, json_object **result, struct pac_error *err);

/* Run fn on the app thread, and wait for it. The caller holds off the stop, as the keeper does. */
void tgt_client_run(void (*fn)(void *arg), void *arg);

enum vbdev_pac_presence tgt_client_get_presence(const char *bdev);

/* Start a detached thread. Returns 0 or an errno. */
int tgt_thread_start(const char *name, void *(*fn)(void *arg), void *arg);

#endif
