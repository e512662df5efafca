/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_reservation.h"
#include "vbdev_pac_nvme.h"

#include "spdk/env.h"
#include "spdk/thread.h"

#include "util/util.h"

#define NS_PER_MS UINT64_C(1000000)

/* An open waits out a reconnect. A flush or a close must not wait that long for a lost leg. */
#define TAKE_TIMEOUT_NS	 (30000 * NS_PER_MS)
#define OTHER_TIMEOUT_NS (5000 * NS_PER_MS)
#define RETRY_PAUSE_NS	 (100 * NS_PER_MS)

/* Registering and acquiring are two changes. Many more mean that another host is competing. */
#define MAX_CHANGES 4
#define QUEUE_SIZE  8

/* Bits of a namespace's reservation capabilities. */
#define RESCAP_PERSISTS	       (1u << 0)
#define RESCAP_WRITE_EXCLUSIVE (1u << 1)

/* A reservation key encodes the machine, the harmless flag, the pid and the guarding flag. */
#define KEY_MACHINE_SHIFT 32
#define KEY_HARMLESS	  (UINT64_C(1) << 31)
#define KEY_PID_SHIFT	  1
#define KEY_GUARDING	  UINT64_C(1)

#define MAX_REGISTRANTS 63

union payload {
	struct {
		struct spdk_nvme_reservation_status_extended_data status;
		struct spdk_nvme_registered_ctrlr_extended_data registrants[MAX_REGISTRANTS];
	};
	struct spdk_nvme_reservation_register_data registration;
	struct spdk_nvme_reservation_acquire_data acquisition;
};

/* Alternates between a reservation report and one change, until the report shows the goal. */
struct session {
	struct vbdev_pac_reservation *reservation;
	enum vbdev_pac_reservation_goal goal;
	vbdev_pac_reservation_fn done;
	void *ctx;

	struct spdk_bdev_desc *desc;
	struct spdk_poller *poller;
	union payload *payload;
	uint64_t deadline;
	uint64_t retry_time;
	uint32_t changes;
	bool holder_judged;

	/* Valid while there is a queue. */
	struct spdk_nvme_qpair *qpair;
	struct spdk_nvme_ns *ns;
	uint64_t connection;

	/* The command that was sent last. */
	uint8_t opcode;
	bool answered;
	struct spdk_nvme_status answer;
};

static uint64_t
reservation_key(const struct vbdev_pac_reservation *reservation)
{
	return (uint64_t)reservation->claimant.machine << KEY_MACHINE_SHIFT |
	       (reservation->harmless ? KEY_HARMLESS : 0) | (uint64_t)getpid() << KEY_PID_SHIFT |
	       (reservation->guarding ? KEY_GUARDING : 0);
}

static bool
key_is_local(const struct vbdev_pac_reservation *reservation, uint64_t key)
{
	return key >> KEY_MACHINE_SHIFT == reservation->claimant.machine;
}

/* A claimant can cease to be harmless while it holds the reservation. */
static bool
key_is_own(const struct vbdev_pac_reservation *reservation, uint64_t key)
{
	return (key | KEY_HARMLESS) == (reservation_key(reservation) | KEY_HARMLESS);
}

/*
 * Work out what taking over from the holder of this key achieves. A reservation does not stop a
 * process with the same host id, and stops others only for as long as the target remembers it.
 */
static void
reservation_judge(struct vbdev_pac_reservation *reservation, uint64_t key, bool same_host_id,
		  bool persists)
{
	pid_t pid = (key & (KEY_HARMLESS - 1)) >> KEY_PID_SHIFT;
	/* A pid from another container proves nothing, so the local lock counts too. */
	bool ended = key_is_local(reservation, key) &&
		     (!reservation->local_rival || (key & KEY_GUARDING)) &&
		     (pid == getpid() || (kill(pid, 0) != 0 && errno == ESRCH));

	reservation->took_over = ended || (!same_host_id && (persists || (key & KEY_HARMLESS)));
	if (reservation->took_over || !reservation->must_take_over) {
		reservation->guarding =
			!reservation->claimant.alone && (!ended || (key & KEY_GUARDING));
	}
}

/* Whether the lease has run out, so that a newer owner may hold the reservation. */
static bool
reservation_is_stale(const struct vbdev_pac_reservation *reservation)
{
	uint64_t end = reservation->lease_end != NULL ?
			       __atomic_load_n(reservation->lease_end, __ATOMIC_ACQUIRE) :
			       0;

	/* A format reserves before it has a lease. */
	return end != 0 && pac_clock_ns() >= end;
}

static void
session_answered(void *ctx, const struct spdk_nvme_cpl *cpl)
{
	struct session *session = ctx;

	session->answered = true;
	session->answer = cpl->status;
}

/* This function and its callers return -EINPROGRESS if the session continues. */
static int
session_send(struct session *session, struct spdk_nvme_cmd *cmd, uint32_t length)
{
	int rc;

	cmd->nsid = spdk_nvme_ns_get_id(session->ns);
	session->opcode = cmd->opc;
	session->answered = false;
	rc = spdk_nvme_ctrlr_cmd_io_raw(spdk_nvme_ns_get_ctrlr(session->ns), session->qpair, cmd,
					session->payload, length, session_answered, session);
	return rc == 0 ? -EINPROGRESS : -ENXIO;
}

static int
session_report(struct session *session)
{
	struct spdk_nvme_cmd cmd = {
		.opc = SPDK_NVME_OPC_RESERVATION_REPORT,
		.cdw10 = sizeof(*session->payload) / sizeof(uint32_t) - 1,
		.cdw11_bits.resv_report.eds = 1,
	};

	memset(session->payload, 0, sizeof(*session->payload));
	return session_send(session, &cmd, sizeof(*session->payload));
}

static int
session_register(struct session *session, enum spdk_nvme_reservation_register_action action,
		 uint64_t old_key, uint64_t new_key)
{
	struct spdk_nvme_cmd cmd = {
		.opc = SPDK_NVME_OPC_RESERVATION_REGISTER,
		.cdw10_bits.resv_register.rrega = action,
	};

	if (spdk_nvme_ns_get_data(session->ns)->nsrescap.raw & RESCAP_PERSISTS) {
		cmd.cdw10_bits.resv_register.cptpl = SPDK_NVME_RESERVE_PTPL_PERSIST_POWER_LOSS;
	}
	session->payload->registration.crkey = old_key;
	session->payload->registration.nrkey = new_key;
	return session_send(session, &cmd, sizeof(session->payload->registration));
}

static int
session_acquire(struct session *session, enum spdk_nvme_reservation_acquire_action action,
		uint64_t holder_key)
{
	struct spdk_nvme_cmd cmd = {
		.opc = SPDK_NVME_OPC_RESERVATION_ACQUIRE,
		.cdw10_bits.resv_acquire = { .racqa = action,
					     .rtype = SPDK_NVME_RESERVE_WRITE_EXCLUSIVE },
	};

	session->payload->acquisition.crkey = reservation_key(session->reservation);
	session->payload->acquisition.prkey = holder_key;
	return session_send(session, &cmd, sizeof(session->payload->acquisition));
}

/* Make the next change that the report calls for. */
static int
session_decide(struct session *session)
{
	const struct spdk_nvme_ctrlr_opts *opts =
		spdk_nvme_ctrlr_get_opts(spdk_nvme_ns_get_ctrlr(session->ns));
	const struct spdk_nvme_reservation_status_data *status = &session->payload->status.data;
	const struct spdk_nvme_registered_ctrlr_extended_data *own = NULL, *holder = NULL;
	bool taking = session->goal == VBDEV_PAC_RESERVATION_TAKE;
	uint64_t key;

	for (int i = 0; i < spdk_min(status->regctl, MAX_REGISTRANTS); i++) {
		const struct spdk_nvme_registered_ctrlr_extended_data *host =
			&session->payload->registrants[i];

		if (memcmp(host->hostid, opts->extended_host_id, sizeof(host->hostid)) == 0) {
			own = host;
		}
		if (host->rcsts.status) {
			holder = host;
		}
	}
	/* A host with several controllers is listed once for each. */
	if (own != NULL && own->rcsts.status) {
		holder = own;
	}
	/* Another machine with this host id cannot be shut out. Its key stays, to show that. */
	if (holder != NULL && holder == own && !key_is_local(session->reservation, own->rkey) &&
	    !session->reservation->claimant.alone) {
		return taking && session->reservation->must_take_over ? -ENOLCK : 0;
	}
	if (taking && !session->holder_judged && holder != NULL) {
		reservation_judge(session->reservation, holder->rkey, holder == own, status->ptpls);
	}
	if (taking && session->reservation->must_take_over && !session->reservation->took_over) {
		return -ENOLCK;
	}
	session->holder_judged = true;
	key = reservation_key(session->reservation);

	if (session->goal == VBDEV_PAC_RESERVATION_RELEASE) {
		if (own == NULL || !key_is_own(session->reservation, own->rkey) ||
		    session->reservation->guarding) {
			return 0;
		}
	} else if (holder != NULL && holder == own && own->rkey == key &&
		   status->rtype == SPDK_NVME_RESERVE_WRITE_EXCLUSIVE) {
		return 0;
	} else if (holder != NULL && !taking &&
		   (holder != own || !key_is_own(session->reservation, own->rkey))) {
		return -EBUSY;
	} else if (reservation_is_stale(session->reservation)) {
		return -ETIMEDOUT;
	}

	if (session->changes++ == MAX_CHANGES) {
		return -EBUSY;
	}
	if (session->goal == VBDEV_PAC_RESERVATION_RELEASE) {
		/* A holder that unregisters releases the reservation too. */
		return session_register(session, SPDK_NVME_RESERVE_UNREGISTER_KEY, own->rkey, 0);
	}
	if (own == NULL) {
		return session_register(session, SPDK_NVME_RESERVE_REGISTER_KEY, 0, key);
	}
	if (own->rkey != key) {
		return session_register(session, SPDK_NVME_RESERVE_REPLACE_KEY, own->rkey, key);
	}
	return holder == NULL ?
		       session_acquire(session, SPDK_NVME_RESERVE_ACQUIRE, 0) :
		       session_acquire(session, SPDK_NVME_RESERVE_PREEMPT_ABORT, holder->rkey);
}

static int
session_connect(struct session *session, struct spdk_nvme_ns *ns)
{
	struct spdk_nvme_ctrlr *ctrlr = spdk_nvme_ns_get_ctrlr(ns);
	struct spdk_nvme_io_qpair_opts opts;

	if (!(spdk_nvme_ns_get_data(ns)->nsrescap.raw & RESCAP_WRITE_EXCLUSIVE)) {
		return -ENOTSUP;
	}
	spdk_nvme_ctrlr_get_default_io_qpair_opts(ctrlr, &opts, sizeof(opts));
	opts.io_queue_size = QUEUE_SIZE;
	opts.io_queue_requests = QUEUE_SIZE;
	opts.async_mode = true;
	session->qpair = spdk_nvme_ctrlr_alloc_io_qpair(ctrlr, &opts, sizeof(opts));
	if (session->qpair == NULL) {
		return -ENXIO;
	}
	session->ns = ns;
	session->connection = vbdev_pac_nvme_connection(spdk_nvme_ns_get_ctrlr(ns));
	return session_report(session);
}

static bool
session_answer_is(const struct session *session, enum spdk_nvme_generic_command_status_code code)
{
	return session->answer.sct == SPDK_NVME_SCT_GENERIC && session->answer.sc == code;
}

/* Returns -ENXIO if the connection is of no more use. */
static int
session_advance(struct session *session)
{
	struct spdk_nvme_ns *ns = vbdev_pac_nvme_namespace(spdk_bdev_desc_get_bdev(session->desc));

	if (ns == NULL) {
		return -ENXIO;
	}
	if (session->qpair == NULL) {
		return session_connect(session, ns);
	}
	/* The first test also drops a path that is being detached, before the path is freed. */
	if (vbdev_pac_nvme_connection(spdk_nvme_ns_get_ctrlr(ns)) != session->connection ||
	    spdk_nvme_qpair_process_completions(session->qpair, 0) < 0) {
		return -ENXIO;
	}
	if (!session->answered) {
		return -EINPROGRESS;
	}
	if (session_answer_is(session, SPDK_NVME_SC_INVALID_OPCODE)) {
		return -ENOTSUP;
	}
	/* After a conflict, the next report shows who came first. */
	if (!session_answer_is(session, SPDK_NVME_SC_SUCCESS) &&
	    !session_answer_is(session, SPDK_NVME_SC_RESERVATION_CONFLICT)) {
		return session->answer.dnr || session->answer.sct == SPDK_NVME_SCT_PATH ? -EIO :
											  -ENXIO;
	}
	if (session->opcode != SPDK_NVME_OPC_RESERVATION_REPORT) {
		return session_report(session);
	}
	return session_answer_is(session, SPDK_NVME_SC_SUCCESS) ? session_decide(session) : -EBUSY;
}

static void
session_free(struct session *session)
{
	spdk_poller_unregister(&session->poller);
	spdk_nvme_ctrlr_free_io_qpair(session->qpair);
	spdk_dma_free(session->payload);
	if (session->desc != NULL) {
		spdk_bdev_close(session->desc);
	}
	free(session);
}

static int
session_poll(void *arg)
{
	struct session *session = arg;
	vbdev_pac_reservation_fn done = session->done;
	void *ctx = session->ctx;
	uint64_t now = pac_clock_ns();
	int rc = now < session->retry_time ? -EINPROGRESS : session_advance(session);

	if (rc == -ENXIO && session->goal == VBDEV_PAC_RESERVATION_TAKE) {
		spdk_nvme_ctrlr_free_io_qpair(session->qpair);
		session->qpair = NULL;
		session->retry_time = now + RETRY_PAUSE_NS;
		rc = -EINPROGRESS;
	}
	if (rc == -EINPROGRESS && now < session->deadline) {
		return SPDK_POLLER_IDLE;
	}
	session_free(session);
	done(ctx, rc == -EINPROGRESS ? -ETIMEDOUT : rc);
	return SPDK_POLLER_BUSY;
}

static void
session_bdev_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *ctx)
{
	struct session *session = ctx;

	if (type == SPDK_BDEV_EVENT_REMOVE) {
		session->deadline = 0;
	}
}

int
vbdev_pac_reservation_seek(struct vbdev_pac_reservation *reservation, const char *bdev_name,
			   enum vbdev_pac_reservation_goal goal, vbdev_pac_reservation_fn done,
			   void *ctx)
{
	struct session *session = calloc(1, sizeof(*session));
	int rc = -ENOMEM;

	if (session == NULL) {
		return rc;
	}
	session->reservation = reservation;
	session->goal = goal;
	session->done = done;
	session->ctx = ctx;
	session->deadline =
		pac_clock_ns() +
		(goal == VBDEV_PAC_RESERVATION_TAKE ? TAKE_TIMEOUT_NS : OTHER_TIMEOUT_NS);
	session->payload = spdk_dma_zmalloc(sizeof(*session->payload), 0, NULL);
	session->poller = SPDK_POLLER_REGISTER(session_poll, session, 0);
	if (session->payload != NULL && session->poller != NULL) {
		rc = spdk_bdev_open_ext(bdev_name, false, session_bdev_event, session,
					&session->desc);
	}
	if (rc != 0) {
		session_free(session);
	}
	return rc;
}
