/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "loop.h"

#include "util/util.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* So many requests can wait at once. */
#define MAX_THREADS 128

/* Waking a sleeping CPU takes longer than most requests, above all in a virtual machine. */
#define SPIN_NS 100000

static struct {
	struct fuse_session *session;
	/* Readable once a signal has come, and once the session has ended. */
	int signalled, ended;
	pthread_mutex_t turn;
	/* The threads that are ready to take the turn. */
	atomic_uint idle;
	/* These belong to the thread that has the turn. */
	pthread_t threads[MAX_THREADS];
	size_t count;
	bool spins;
	int error;
} g_loop = { .turn = PTHREAD_MUTEX_INITIALIZER };

static __thread bool t_has_turn;

static void *loop_thread(void *arg);

static bool
thread_add(void)
{
	g_loop.idle++;
	if (g_loop.count < MAX_THREADS &&
	    pthread_create(&g_loop.threads[g_loop.count], NULL, loop_thread, NULL) == 0) {
		g_loop.count++;
		return true;
	}
	g_loop.idle--;
	return false;
}

void
cli_loop_pass_turn(void)
{
	if (t_has_turn) {
		if (g_loop.idle == 0) {
			thread_add();
		}
		t_has_turn = false;
		pthread_mutex_unlock(&g_loop.turn);
	}
}

/* Returns the request's size, 0 at the end, or a negative errno. Spins only while that pays. */
static int
request_await(struct fuse_buf *buffer)
{
	struct pollfd events[] = { { fuse_session_fd(g_loop.session), POLLIN },
				   { g_loop.ended, POLLIN } };
	uint64_t began = pac_clock_ns();
	int rc;

	while ((rc = fuse_session_receive_buf(g_loop.session, buffer)) == -EAGAIN || rc == -EINTR) {
		if (g_loop.spins && pac_clock_ns() - began < SPIN_NS) {
			sched_yield();
		} else if (poll(events, PAC_COUNTOF(events), -1) > 0 && events[1].revents != 0) {
			return 0;
		}
	}
	g_loop.spins = pac_clock_ns() - began < 2 * SPIN_NS;
	return rc;
}

static void
loop_end(void)
{
	fuse_session_exit(g_loop.session);
	eventfd_write(g_loop.ended, 1);
}

static void *
loop_thread(void *arg)
{
	struct fuse_buf buffer = {};

	for (;;) {
		int rc;

		if (!t_has_turn) {
			pthread_mutex_lock(&g_loop.turn);
			t_has_turn = true;
			g_loop.idle--;
		}
		rc = fuse_session_exited(g_loop.session) ? 0 : request_await(&buffer);
		if (rc <= 0) {
			g_loop.error = g_loop.error ?: rc;
			break;
		}
		fuse_session_process_buf(g_loop.session, &buffer);
		g_loop.idle += !t_has_turn;
	}
	loop_end();
	pthread_mutex_unlock(&g_loop.turn);
	free(buffer.mem);
	return NULL;
}

/* A signal that the parent ignores, as nohup does, stays ignored. */
int
cli_loop_prepare(void)
{
	static const int ending[] = { SIGINT, SIGTERM, SIGHUP };
	struct sigaction inherited;
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < PAC_COUNTOF(ending); i++) {
		if (sigaction(ending[i], NULL, &inherited) == 0 &&
		    inherited.sa_handler != SIG_IGN) {
			sigaddset(&signals, ending[i]);
		}
	}
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	g_loop.signalled = signalfd(-1, &signals, SFD_CLOEXEC);
	g_loop.ended = eventfd(0, EFD_CLOEXEC);
	return g_loop.signalled < 0 || g_loop.ended < 0 ? -errno : 0;
}

int
cli_loop_run(struct fuse_session *session)
{
	struct pollfd events[] = { { g_loop.signalled, POLLIN }, { g_loop.ended, POLLIN } };
	size_t count;
	bool started;

	g_loop.session = session;
	if (fcntl(fuse_session_fd(session), F_SETFL, O_NONBLOCK) != 0) {
		return -errno;
	}
	pthread_mutex_lock(&g_loop.turn);
	started = thread_add();
	pthread_mutex_unlock(&g_loop.turn);
	if (!started) {
		return -EAGAIN;
	}
	while (poll(events, PAC_COUNTOF(events), -1) < 0) {
	}
	loop_end();
	/* Whoever has the turn after this takes no request, and so adds no thread. */
	pthread_mutex_lock(&g_loop.turn);
	count = g_loop.count;
	pthread_mutex_unlock(&g_loop.turn);
	while (count > 0) {
		pthread_join(g_loop.threads[--count], NULL);
	}
	return g_loop.error;
}
